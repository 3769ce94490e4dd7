"""unsmear as a user calls it: gain control, supervisor and metrics on, every block's decisions returned."""

import numpy as np
from briefing import briefing
from harness import TRAINING_SYMBOLS, prior_llrs, serve, timed

from unsmear import Equalizer

BLOCK = 65_536


def equalize(job, samples, sent):
    """Each block is put away, outside the time, before the next comes."""
    settings, mode, reference = briefing(job, sent, TRAINING_SYMBOLS)
    equalizer, seconds, spacing = Equalizer(**settings), 0, job.samples_per_symbol
    equalizer.set_mode(mode)
    priors = prior_llrs(sent)[:, None] if job.link == "turbo" else None
    labels = equalizer.settings.constellation.nearest(sent)
    output, decisions = np.zeros_like(sent), labels.copy()
    for at in [*range(0, len(sent), BLOCK), None]:
        if at is None:
            block = equalizer.flush()
        else:
            more = {} if priors is None else {"prior_llrs": priors[at:][:BLOCK]}
            took, block = timed(
                equalizer.process, samples[at * spacing :][: BLOCK * spacing], reference[at:][:BLOCK], **more
            )
            seconds += took
        output[block.start :][: len(block.soft)], decisions[block.start :][: len(block.soft)] = (
            block.soft,
            block.decisions,
        )
    wrong = np.bitwise_count(decisions ^ labels)[TRAINING_SYMBOLS:][sent[TRAINING_SYMBOLS:] != 0]
    return seconds, output * (sent != 0), wrong.mean() / equalizer.settings.constellation.bits


serve(equalize, seconds_a_run=np.inf)  # the whole signal, since a training symbol costs more than the others
