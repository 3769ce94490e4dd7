"""unsmear as a user calls it: gain control, supervisor and metrics on, every block's decisions returned."""

import numpy as np
from harness import TRAINING_SYMBOLS, serve, timed

from unsmear import Equalizer

BLOCK = 65_536


def stream(equalizer, samples, reference):
    """The last two blocks of the stream."""
    previous = latest = equalizer.process(samples[:BLOCK], reference)
    for start in range(BLOCK, len(samples), BLOCK):
        previous, latest = latest, equalizer.process(samples[start : start + BLOCK])
    return [previous, latest]


def equalize(job, samples, sent):
    equalizer = Equalizer(
        modulation=job.modulation,
        samples_per_symbol=job.samples_per_symbol,
        training_symbols=TRAINING_SYMBOLS,
        **job.settings,
    )
    seconds, blocks = timed(stream, equalizer, samples, None if job.kind == "cma" else sent[:TRAINING_SYMBOLS])
    output = np.zeros_like(sent)
    for block in [*blocks, equalizer.flush()]:
        output[block.start : block.start + len(block.soft)] = block.soft
    return seconds, output


serve(equalize, seconds_a_run=np.inf)  # the whole signal, since a training symbol costs more than the others
