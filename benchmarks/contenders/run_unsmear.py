"""unsmear as a user calls it: gain control, supervisor and metrics on, every block's decisions returned."""

import numpy as np
from briefing import briefing
from harness import TRAINING_SYMBOLS, serve, timed

from unsmear import Equalizer

BLOCK = 65_536


def stream(equalizer, samples, reference):
    """The last blocks of the stream, or all those of several outputs."""
    blocks, size = [], BLOCK * equalizer.settings.samples_per_symbol
    for at in range(0, len(samples), size):
        known = reference[at // size * BLOCK :][:BLOCK]
        blocks = [*blocks[-1 if samples.ndim == 1 else 0 :], equalizer.process(samples[at : at + size], known)]
    return blocks


def equalize(job, samples, sent):
    settings, mode, reference = briefing(job, sent, TRAINING_SYMBOLS)
    equalizer = Equalizer(**settings)
    equalizer.set_mode(mode)
    seconds, blocks = timed(stream, equalizer, samples, reference)
    output = np.zeros_like(sent)
    for block in [*blocks, equalizer.flush()]:
        output[block.start : block.start + len(block.soft)] = block.soft
    return seconds, output * (sent != 0)


serve(equalize, seconds_a_run=np.inf)  # the whole signal, since a training symbol costs more than the others
