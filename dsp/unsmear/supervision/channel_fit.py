"""Fits a short linear channel to the latest samples and targets, and says what an equalizer could make of it."""

import cmath
import math
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, reduce
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unsmear.bursts.finder import WIDEST_OFFSET
from unsmear.engine.cholesky import Complexes
from unsmear.engine.tracker import DECIDED, SPAN, Tracker
from unsmear.estimation.least_squares import windows
from unsmear.structures.geometry import HISTORY
from unsmear.supervision.sparsity import sparse_taps

PRECURSORS = (0, 3, 7)
"""The choices for how many symbols the channel starts before a symbol's own sample."""
LONGEST_FIT = HISTORY - SPAN

_EVIDENT = 8.0  # nats by which a frequency must explain more: chance reaches that once in 15,000 times
_EARLIER = 0.7  # an earlier start makes tracking later, so it must leave no more than this share of the noise
_WHITENER = 3  # taps: enough for a tone and the slope of a spectrum, and little to lengthen the channel
_STEPS_A_BIN = 8  # of the grid of frequencies: a parabola then finds the peak far within its noise
_RIDGE = 1e-3  # beside a symbol's power of one: it keeps equations solvable, and biases nothing
_LEAST_NOISE = 1e-9  # so that a signal with none still has an SNR
_LAYOUTS_KEPT = 256  # a service may be asked for any sizes
_FIRST_LOOP = 3  # of the tracker's bank: fast enough to make good what a short fit has missed
_UNSEEN_PATHS = 0.02  # of the channel's power: any tap may yet turn out to be a path, so each starts with this much


class Symbols:
    """What a fit needs of the targets, worked out once for a preamble that comes again and again."""

    def __init__(self, matrix: Complexes) -> None:
        """It has for each sample the `SPAN` symbols that make it, oldest first, and a column for the offset."""
        self.count, self.matrix, self.adjoint = len(matrix), matrix, matrix.conj().T
        self.gram = self.adjoint @ matrix

    @classmethod
    def of(cls, targets: Complexes) -> Self:
        """The first `SPAN - 1` targets come before the samples that are to be fitted."""
        matrix = np.ones((len(targets) - SPAN + 1, SPAN + 1), complex)
        matrix[:, :SPAN] = windows(targets, SPAN)
        return cls(matrix)

    def with_offset(self, column: Complexes) -> Self:
        matrix = self.matrix.copy()
        matrix[:, SPAN] = column
        return type(self)(matrix)

    @cached_property
    def inverse(self) -> NDArray[Any]:
        return np.linalg.inv(_ridged(self.gram))

    @cached_property
    def basis(self) -> NDArray[Any]:
        """Orthonormal rows that span the conjugate columns."""
        return np.linalg.inv(np.linalg.cholesky(_ridged(self.gram))) @ self.adjoint


@dataclass
class ChannelFit:
    """A channel for each stream of samples: a column of each array."""

    gram: Complexes
    projections: Complexes
    """The two sides of the normal equations."""
    taps: Complexes
    """For the columns of `Symbols.matrix`."""
    misses: Complexes
    """What they leave of each sample."""
    noises: NDArray[np.float64]
    precursors: int
    frequency: float
    """In turns a symbol, or zero if none is evident. The samples were turned back by it."""

    def dfe_mse(self, ahead: int, behind: int, fed_back: int, rails: int, parts: int) -> float:
        """That of a DFE made for these taps, which sees so many symbols' samples on either side of a symbol's own.

        It is made for white noise and then tried on the noise that is there, which a matched filter has coloured.
        """
        places, inside, own = _dfe_layout(ahead, behind, fed_back, self.precursors)
        scales = (self.noises * (rails / parts)) ** -0.5
        rows = ((self.taps * scales).T[:, places] * inside).reshape(-1, len(own))
        gram = rows.conj().T @ rows
        # What the DFE leaves of each symbol, and its forward taps.
        left = np.linalg.solve(_ridged(gram if rails == 2 else gram.real, 1), own)
        forward, misses = (rows @ left).reshape(len(scales), -1), (self.misses * scales).T
        noise: Any = sum(np.correlate(*stream, "full") for stream in zip(misses, forward, strict=True))
        noise = noise if rails == 2 else noise.real
        return float(np.vdot(left, left).real + np.vdot(noise, noise).real / (len(self.misses) - SPAN - 1))

    @cached_property
    def sparse_taps(self) -> Complexes:
        scales = self.noises**-0.5  # so that a noisy stream does not hide the others' weak paths
        live = int(self.projections.any(axis=0).sum()) or 1
        return sparse_taps(self.gram, self.projections * scales, float(live), _RIDGE) / scales

    def response(self) -> tuple[Complexes, float]:
        """The taps at unit energy, in places that do not depend on `precursors`, and the noise in a place."""
        placed, energy = np.zeros((2 * SPAN, len(self.noises)), complex), _energies(self.taps[:SPAN]).sum()
        placed[self.precursors :][:SPAN] = self.taps[:SPAN] / math.sqrt(energy + _LEAST_NOISE)
        return placed, float(self.noises.sum() / (energy + _LEAST_NOISE)) / (len(self.misses) - SPAN - 1)

    @property
    def offsets(self) -> Complexes:
        """Of each stream, before it was turned back."""
        offsets: Complexes = self.sparse_taps[SPAN] * cmath.exp(-2j * math.pi * self.frequency * self.precursors)
        return offsets


def fit_channel(samples: Complexes, symbols: Symbols, spacing: int, with_frequency: bool) -> ChannelFit:
    """`samples` has a row for each of the symbols', after as many more as the largest of `PRECURSORS`."""
    count, streams = symbols.count, samples.shape[1]
    frequency = _frequency(symbols, samples[:, : streams // spacing]) if with_frequency else 0.0
    choices = samples.take(_choices(count), axis=0)
    if frequency:
        times = np.arange(-count, 0)[:, None] + np.arange(streams) // (streams // spacing) / spacing
        back = np.exp(-2j * np.pi * frequency * times)
        choices *= back * np.exp(2j * np.pi * frequency * np.array(PRECURSORS))[:, None, None]
        symbols = symbols.with_offset(back[:, 0])
    projections = symbols.adjoint @ choices
    taps = symbols.inverse @ projections
    misses = choices - symbols.matrix @ taps
    noises = _energies(misses) / (count - SPAN - 1) + _LEAST_NOISE
    live = int(samples.any(axis=0).sum()) or 1
    left, best = (noises ** (1 / live)).prod(axis=1).tolist(), 0  # a sum would be the noisiest stream's alone
    for other in range(1, len(PRECURSORS)):
        best = other if left[other] < _EARLIER * left[best] else best
    chosen = projections[best], taps[best], misses[best], noises[best]
    return ChannelFit(symbols.gram, *chosen, PRECURSORS[best], frequency)


def _frequency(symbols: Symbols, samples: Complexes) -> float:
    """That at which the symbols explain most of these inputs' samples, if it is evidently not zero."""
    count, live = symbols.count, [each for each in samples.T if each.any()]
    if not live:
        return 0.0
    left = reduce(np.multiply, (_unexplained(symbols, each) ** (1 / len(live)) for each in live)).min(axis=0)
    peak, zero = min(max(int(left.argmin()), 1), len(left) - 2), len(left) // 2
    before, at, after = left[peak - 1 : peak + 2].tolist()
    if not (count - SPAN) * len(live) * math.log(left[zero] / at) > _EVIDENT or min(before, after) <= at:
        return 0.0
    return float((peak - zero + (before - after) / (before + after - 2 * at) / 2) / (_STEPS_A_BIN * count))


def _unexplained(symbols: Symbols, samples: Complexes) -> NDArray[np.float64]:
    """The energy that a fit leaves, for each choice of precursors and each frequency.

    The samples are whitened first. That takes out an offset, which does not turn with the carrier, and a tone, which
    random symbols can seem to explain.
    """
    count = symbols.count
    past = windows(np.concatenate([np.zeros(_WHITENER), samples - samples.sum() / len(samples)]), _WHITENER + 1).copy()
    whitener = np.linalg.inv(_ridged(past.conj().T @ past))[:, -1]
    choices = (past @ (whitener / whitener[-1]))[_choices(count)]
    # Three real products, since BLAS would share one complex one among threads, which then spin between bursts.
    explained = ((choices[:, None] * symbols.basis).view(float) @ _phasors(count)).view(complex)
    left: NDArray[np.float64] = _energies(choices.T)[:, None] - _energies(explained)
    return np.maximum(left, _LEAST_NOISE)


def _energies(values: Complexes) -> NDArray[np.float64]:
    """Of each column."""
    energies: NDArray[np.float64] = np.vecdot(values.mT, values.mT).real
    return energies


def _ridged(gram: NDArray[Any], ridges: Any = _RIDGE) -> NDArray[Any]:
    ridged = gram.copy()
    ridged.ravel()[:: len(gram) + 1] += ridges
    return ridged


@cache
def _choices(count: int) -> NDArray[np.intp]:
    """The rows of the samples that are fitted, for each of `PRECURSORS`."""
    return np.array([np.arange(count) + PRECURSORS[-1] - early for early in PRECURSORS])


@cache
def _phasors(count: int) -> NDArray[np.float64]:
    """A column for each frequency of the grid, as a real matrix on interleaved parts."""
    reach = math.ceil(WIDEST_OFFSET * _STEPS_A_BIN * count) + 1  # a peak needs a neighbour on either side
    phasors = np.exp(-2j * np.pi * np.outer(np.arange(count), np.arange(-reach, reach + 1)) / (_STEPS_A_BIN * count))
    return np.stack([phasors, 1j * phasors], axis=1).view(float).reshape(2 * count, -1)


@lru_cache(_LAYOUTS_KEPT)
def _dfe_layout(ahead: int, behind: int, fed_back: int, precursors: int) -> tuple[NDArray[Any], ...]:
    """For each sample that a DFE sees and each symbol that it does not feed back, the tap between them and whether
    there is one. And last, which of those symbols is to be decided.
    """
    symbols = np.arange(-behind - SPAN + 1, ahead + precursors + 1)
    symbols = symbols[(symbols >= 0) | (symbols < -fed_back)]
    lags = np.subtract.outer(np.arange(-behind, ahead + 1) + precursors, symbols)
    return (SPAN - 1 - lags) % SPAN, (lags >= 0) & (lags < SPAN), (symbols == 0).astype(float)


def start_tracker(
    tracker: Tracker, taps: Complexes, noises: NDArray[np.float64], targets: Complexes, position: int
) -> None:
    """Have it go on from these taps, after these targets, at this symbol of the stride."""
    loops, powers = tracker.taps.reshape(-1, tracker.streams, 2, SPAN), abs(taps.T.ravel()) ** 2
    loops[:, :, 0], loops[:, :, 1] = taps.real.T, taps.imag.T
    tracker.powers[:] = powers + _UNSEEN_PATHS * powers.sum() / tracker.streams
    tracker.noises[:], tracker.errors[:] = noises, noises.sum()
    tracker.targets.reshape(2, DECIDED)[:, position : position + SPAN] = targets[-SPAN:].real, targets[-SPAN:].imag
    tracker.slopes[:] = tracker.offsets[:] = tracker.feedback[:] = 0
    tracker.active, tracker.best, tracker.count, tracker.gain = True, _FIRST_LOOP, 0, 0
    tracker.turning = tracker.strength = 0
