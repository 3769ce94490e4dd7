"""Expectation propagation: detects a block of any constellation, at a cost of the channel's length squared.

Each symbol has a Gaussian stand-in for its constellation. A pass solves the linear model for all of them at once, and
then moves each stand-in to where it gives the mean and the variance that the points themselves would.
"""

from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import NO_LABEL, Constellation, Reference
from unsmear.estimation.channel import Doubles
from unsmear.estimation.cholesky import Complexes, square
from unsmear.estimation.evidence import GAUSSIAN, likelihood
from unsmear.jit.compiling import f32, inline, kernel
from unsmear.jit.lanes import LANES, at_most, fma, load, lowest, padded, spread, store, total
from unsmear.jit.parts import Floats

_DAMPING = 0.6  # of each move
_WARINESS = 0.25  # of the samples' variance, which a stand-in keeps: a surer one would settle on a wrong point
_CERTAIN = 1e-5  # the variance of a symbol that is known
_SETTLED = 1e-3  # a variance below which no further pass changes a symbol


class Stream(NamedTuple):
    """One sample for each symbol, and its channel."""

    samples: Complexes
    precisions: Doubles
    """Of each sample's noise."""
    taps: dict[int, Any]
    """By delay: a number, or one for each sample."""


def normal_equations(streams: list[Stream], span: int) -> tuple[Complexes, Complexes]:
    """For `Propagation.run`. The symbols start `span - 1` before the samples, and every delay is less than `span`."""
    count = len(streams[0].samples) + span - 1
    width = max(max(stream.taps, default=0) - min(stream.taps, default=0) for stream in streams) + 1
    band, matched = np.zeros((count, width), complex), np.zeros(count, complex)
    for samples, precisions, taps in streams:
        for delay, tap in taps.items():
            rows, weighted = slice(span - 1 - delay, count - delay), np.conj(tap) * precisions
            matched[rows] += weighted * samples
            for later in (later for later in taps if later >= delay):
                band[rows, later - delay] += weighted * taps[later]
    return band, matched


class Propagation:
    """Its results are for each symbol, whose `known` label is a prior that is certain."""

    def __init__(self, constellation: Constellation, known: Reference) -> None:
        width, is_known = padded(len(constellation)), known != NO_LABEL
        self._constellation, self._is_known = constellation, is_known
        points, handicaps = np.resize(constellation.points, width), np.full(width, 1e9)
        handicaps[: len(constellation)] = -np.log(constellation.priors + 1e-30)
        self._points: Final = np.concatenate([points.real, points.imag, handicaps]).astype(np.float32)
        self.means = np.where(is_known, constellation.points[known % len(constellation)], 0).astype(complex)
        self.variances = np.where(is_known, 0.0, 1.0)
        self._stand_ins, self._spreads = self.means.copy(), np.where(is_known, _CERTAIN, 1.0)
        self._weights, self._sums = np.zeros((2, len(known), width), np.float32)

    def run(self, band: Complexes, matched: Complexes, passes: int) -> bool:
        """For the likelihood exp(2 Re zᴴx - xᴴGx), with z `matched` and G[t, t - k] at `band[t, k]`. It uses those up.

        Returns whether every symbol has settled.
        """
        rails, width = self._constellation.rails, band.shape[1]
        if rails == 1:
            band.imag, matched.imag = 0, 0
        _take_out_known(band, matched, self._is_known, self.means)
        # Symbols with enough known ones between them have nothing to do with each other, and most settle early.
        unknown = np.flatnonzero(~self._is_known)
        starts, ends = (
            np.diff(unknown, **{side: edge}) >= width
            for side, edge in (("prepend", -width), ("append", len(band) + width))
        )
        stretches = np.column_stack([unknown[starts], unknown[ends] + 1])
        state = self._stand_ins, self._spreads, self.means, self.variances, self._weights, self._sums
        scratch = np.zeros_like(matched), np.zeros_like(band), np.zeros_like(band)
        _propagate(self._points, rails / 2, self._is_known, band, matched, stretches, passes, *state, *scratch)
        return bool(self.variances.max(initial=0) < _SETTLED)

    def llrs(self) -> NDArray[np.float32]:
        """Zero for a known symbol. Each pass has a say, since the last alone is too sure of what it has got wrong."""
        ones = (np.arange(self._weights.shape[1])[:, None] >> np.arange(self._constellation.bits)[::-1] & 1).astype("f")
        return np.asarray(np.log((self._sums @ (1 - ones) + 1e-30) / (self._sums @ ones + 1e-30)))


@kernel
def _take_out_known(band: Complexes, matched: Complexes, known: NDArray[np.bool_], means: Complexes) -> None:
    for row in range(len(band)):
        for back in range(1, min(band.shape[1], row + 1)):
            if known[row] or known[row - back]:
                matched[row] -= band[row, back] * means[row - back] * known[row - back]
                matched[row - back] -= band[row, back].conjugate() * means[row] * known[row]
                band[row, back] = 0


@kernel
def _propagate(
    points: Floats,
    half: float,
    known: NDArray[np.bool_],
    band: Complexes,
    matched: Complexes,
    stretches: NDArray[np.intp],
    passes: int,
    stand_ins: Complexes,
    spreads: Doubles,
    means: Complexes,
    variances: Doubles,
    weights: Floats,
    sums: Floats,
    estimates: Complexes,
    factor: Complexes,
    inverse: Complexes,
) -> None:
    """`half` is that of the rails, which turns a precision into the inverse of a variance."""
    for stretch in range(len(stretches)):
        first, last = stretches[stretch, 0], stretches[stretch, 1]
        for left in range(passes, 0, -1):
            for at in range(first, last):
                estimates[at], factor[at, 0] = matched[at] + stand_ins[at] * (half / spreads[at]), half / spreads[at]
            _solve(band[first:last], estimates[first:last], factor[first:last], inverse[first:last])
            doubt = 0.0
            for at in range(first, last):
                if not known[at]:
                    moved = _match(
                        points, half, estimates[at], inverse[at, 0].real, stand_ins[at], spreads[at], weights[at]
                    )
                    stand_ins[at], spreads[at], means[at], variances[at] = moved
                    doubt = max(variances[at], doubt)
            say = f32(left if doubt < _SETTLED else 1)  # that of the passes which it spares, too
            for at in range(first * weights.shape[1], last * weights.shape[1], LANES):
                store(sums, at, fma(load(weights, at), say, load(sums, at)))
            if doubt < _SETTLED:
                break


@kernel
def _solve(band: Complexes, values: Complexes, factor: Complexes, inverse: Complexes) -> None:
    """With A = G + R = L D Lᴴ, turn `values` into A⁻¹ times them, and find A⁻¹'s band (Takahashi).

    `factor[t, 0]` brings the diagonal R. `factor[t, k]` becomes L[t, t - k], with 1 / D in place of the ones, and
    `inverse[t, k]` A⁻¹[t + k, t].
    """
    count, width = band.shape
    for row in range(count):
        ridge = factor[row, 0].real
        pivot = band[row, 0].real + ridge
        for back in range(min(width - 1, row), 0, -1):
            entry = band[row, back]
            for further in range(back + 1, min(width, row + 1)):
                entry -= inverse[0, further] * factor[row - back, further - back].conjugate()
            inverse[0, back], factor[row, back] = entry, entry * factor[row - back, 0].real
            pivot -= square(entry) * factor[row - back, 0].real
            values[row] -= factor[row, back] * values[row - back]
        factor[row, 0] = 1 / max(pivot, ridge)
    for row in range(count - 1, -1, -1):
        reach, own, value = min(width, count - row), factor[row, 0].real, values[row] * factor[row, 0].real
        for ahead in range(1, reach):
            entry = 0j
            for other in range(1, ahead + 1):
                entry -= inverse[row + other, ahead - other] * factor[row + other, other]
            for other in range(ahead + 1, reach):
                entry -= inverse[row + ahead, other - ahead].conjugate() * factor[row + other, other]
            inverse[row, ahead] = entry
            own -= (factor[row + ahead, ahead].conjugate() * entry).real
            value -= factor[row + ahead, ahead].conjugate() * values[row + ahead]
        inverse[row, 0], values[row] = own, value


@inline
def _moments(points: Floats, centre: complex, precision: float, weights: Floats) -> tuple[complex, float]:
    """The mean and the variance of a point, under a Gaussian. `weights` gets each one's probability."""
    width, least = len(weights), spread(1e30)
    for at in range(0, width, LANES):
        along, across = load(points, at) - centre.real, load(points, width + at) - centre.imag
        store(weights, at, fma(fma(along, along, across * across), precision, load(points, 2 * width + at)))
        least = at_most(load(weights, at), least)
    best, whole, reals, imaginaries, squares = lowest(least), spread(0), spread(0), spread(0), spread(0)
    for at in range(0, width, LANES):
        weight = likelihood((load(weights, at) - best) * (f32(2) * GAUSSIAN))
        along, across = load(points, at), load(points, width + at)
        whole, reals, imaginaries = whole + weight, fma(weight, along, reals), fma(weight, across, imaginaries)
        squares = fma(weight, fma(along, along, across * across), squares)
        store(weights, at, weight)
    for at in range(0, width, LANES):
        store(weights, at, load(weights, at) / total(whole))
    mean = complex(total(reals) / total(whole), total(imaginaries) / total(whole))
    return mean, total(squares) / total(whole) - square(mean)


@inline
def _match(
    points: Floats, half: float, estimate: complex, doubt: float, stand_in: complex, spread_out: float, weights: Floats
) -> tuple[complex, float, complex, float]:
    """A symbol's next stand-in with its spread, and its mean and variance."""
    own = half / spread_out
    precision = max(1 / doubt - own, 1e-6)  # of what the samples and the other symbols say
    pull = estimate * (1 / doubt) - stand_in * own
    mean, variance = _moments(points, pull * (1 / precision), precision, weights)
    variance = max(variance, _CERTAIN)
    wary = half / (variance + _WARINESS / precision)
    needed = wary - precision
    if needed > half:
        stand_in += _DAMPING * ((mean * wary - pull) * (1 / needed) - stand_in)
        spread_out += _DAMPING * (half / needed - spread_out)
    return stand_in, spread_out, mean, variance
