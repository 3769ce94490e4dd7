"""Estimates a fading channel between probes and detects the data there, each in turn."""

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import NO_LABEL, Constellation, Reference
from unsmear.detectors.propagation import Propagation, Stream, normal_equations
from unsmear.estimation.channel import EARLY, SPAN
from unsmear.estimation.cholesky import Complexes
from unsmear.estimation.fading import CELL, DELAYS, Fading, Profile

_MARGIN = 4 * CELL  # symbols that are detected on either side of those wanted, since the ends lack neighbours
_PASSES = (3, 3, 6)  # of the detector, between which the channel is fitted again
_IMPULSE = 30  # times the mean power, which no fade reaches


def between_probes(
    samples: Complexes,
    frequency: float,
    known: Reference,
    wanted: slice,
    constellation: Constellation,
    gap: int,
    profiles: list[Profile],
) -> NDArray[np.float32] | None:
    """The LLRs of the `wanted` symbols, unless the channel stands still or is too fast for probes that are `gap` apart.

    `samples` has a row for each symbol and a column for each stream. The `profiles` are brought up to date.
    """
    labels = np.pad(known, (SPAN - 1, EARLY), constant_values=NO_LABEL)
    beliefs = Propagation(constellation, labels)
    streams = [stream for stream in map(_levelled, samples.T) if stream.any()]
    starts = profiles if len(profiles) == len(streams) else [None] * len(streams)
    tried = [
        Fading(stream, frequency, beliefs.means, beliefs.variances, gap, start)
        for stream, start in zip(streams, starts, strict=True)
    ]
    fits, profiles[:] = [fit for fit in tried if len(fit.delays)], []
    if not any(fit.moves for fit in fits) or any(fit.is_too_fast for fit in fits):
        return None
    first, last = max(wanted.start - _MARGIN, 0), min(wanted.stop + _MARGIN, len(known))
    near = slice(first, last + len(DELAYS) - 1)
    detector = Propagation(constellation, labels[near])
    for turn, passes in enumerate(_PASSES):
        for fit in fits * (turn > 0):
            beliefs.means[near], beliefs.variances[near] = detector.means, detector.variances
            fit.refit(beliefs.means, beliefs.variances)
        if detector.run(*normal_equations([_stream(fit, first, last) for fit in fits], len(DELAYS)), passes):
            break
    profiles[:] = [fit.profile for fit in tried]
    return detector.llrs()[wanted.start - first + SPAN - 1 :][: wanted.stop - wanted.start]


def _levelled(stream: Complexes) -> Complexes:
    """With no offset and unit power, and zero for samples that are missing or impulses."""
    valid = np.isfinite(stream)
    for _ in range(2):
        count = max(int(valid.sum()), 1)
        stream = np.where(valid, stream - stream[valid].sum() / count, 0)
        stream /= np.linalg.norm(stream) / count**0.5 or 1
        valid &= abs(stream) ** 2 < _IMPULSE
    return stream


def _stream(fit: Fading, first: int, last: int) -> Stream:
    times, cells = (np.arange(first, last) - (CELL - 1) / 2) / CELL, np.arange(len(fit.taps))
    samples = fit.samples.ravel()[first:last]
    taps = {delay: np.interp(times, cells, fit.taps[:, delay]) for delay in fit.delays.tolist()}
    return Stream(samples, (samples != 0) / np.interp(times, cells, fit.noises()), taps)
