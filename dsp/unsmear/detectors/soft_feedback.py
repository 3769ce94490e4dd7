"""Soft values for a slicer, which allow for error propagation."""

from typing import Final, Self

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import NO_LABEL, Reference
from unsmear.detectors.posteriors import Posteriors
from unsmear.estimation.evidence import GAUSSIAN, likelihood
from unsmear.jit.compiling import f32
from unsmear.jit.lanes import LANES, at_least, fma, lane_numbers, load, padded, spread, store, total, where_less
from unsmear.jit.parts import Floats, Scratch
from unsmear.jit.rails import clipped, rail_of, read, scaled, totals
from unsmear.jit.sharing import Shared, shared
from unsmear.structures.geometry import Geometry, floats

_LEAST_GAIN = 0.1  # of the levels: the output has then next to no signal


class SoftFeedback(Shared):
    """Posteriors for a slicer. Where a past decision is in doubt, so is what its feedback took from this output.

    A Kalman filter keeps the mean and covariance of the errors of the latest `LANES` floats fed back, each in the lane
    of its number. They correct each output and add to its noise, and the output in turn tells something about them.
    """

    posteriors: Posteriors
    rails: Final[int]
    size: Final[int]
    count: Final[int]
    """Floats fed back."""
    present: Final[Floats]
    """Each label's prior, and zero for the padding."""
    energies: Final[Floats]
    """What makes up for a least-squares filter's shrinking the points."""
    levels: Floats
    """The labels' I rails, padded, then their Q rails: as the output has them, but for that shrinking."""
    weights: Floats
    """For each rail, the feedback's, oldest input first, twice over."""
    means: Floats
    covariance: Floats
    gains: Scratch
    """For each rail, the covariance of the errors with what they add to the output."""
    probabilities: Floats

    @classmethod
    def of(cls, shape: Geometry, count: int) -> Self:
        constellation, width = shape.constellation, padded(len(shape.points))
        points, priors = np.resize(shape.points, width), constellation.priors
        return cls(
            posteriors=Posteriors.of(shape, width),
            rails=shape.rails,
            size=len(priors),
            count=count,
            present=np.pad(priors / priors.max(), (0, width - len(priors))).astype(np.float32),
            energies=np.abs(points) ** (0 if shape.published else 2) * np.float32(shape.rails * -GAUSSIAN),
            levels=floats(2 * width),
            weights=floats(4 * LANES),
            means=floats(LANES),
            covariance=floats(LANES * LANES),
            gains=floats(2 * LANES),
            probabilities=floats(width + LANES),
        )

    @shared
    def adopt(self, measured: Floats, places: NDArray[np.int32], weights: Floats, end: int, width: int) -> None:
        """Take the slicer's levels, and the feedback's rows, of which the first ends at `end`."""
        posteriors, gain = self.posteriors, f32(0)
        for rail in range(self.rails):
            for label in range(self.size):
                at = rail * posteriors.width + label
                self.levels[at] = measured[places[2 * label + rail]]
                gain = fma(self.levels[at] * posteriors.points[at], self.present[label], gain)
            for age in range(1, min(self.count, LANES) + 1):
                at = (2 * rail + 1) * LANES - age
                self.weights[at] = self.weights[at + LANES] = clipped(weights[end + rail * width - age], 100)
        for at in range(0, 2 * posteriors.width, LANES):
            store(self.levels, at, load(self.levels, at) / at_least(gain * posteriors.largest_prior, _LEAST_GAIN))

    @shared
    def weigh(self, first: int, last: int, outputs: Floats, targets: Floats, origin: int, known: Reference) -> None:
        """`known` has the symbols whose target was the one sent."""
        posteriors, rails, width = self.posteriors, self.rails, self.posteriors.width
        for symbol in range(first, last):
            lane = symbol * rails & (LANES - 1)
            real, doubt = self._feed_back(0, lane)
            imaginary, more_doubt = self._feed_back(1, lane) if rails == 2 else (f32(0), f32(0))
            output = read(outputs, symbol * rails, rails) + complex(real, imaginary)
            variance = posteriors.noise + doubt + more_doubt
            for at in range(0, width, LANES):
                along, across = load(self.levels, at) - output.real, load(self.levels, width + at) - output.imag
                squares = fma(along, along, across * across)
                weights = likelihood(fma(squares, GAUSSIAN * f32(rails) / variance, load(self.energies, at)))
                if posteriors.priors.active:
                    weights *= posteriors.priors.weight(symbol, at)
                store(self.probabilities, at, weights * load(self.present, at))
            weight = whole = posteriors.marginalize(symbol, self.probabilities, posteriors.bits, width)
            if known[symbol] != NO_LABEL:
                weight = self.probabilities[known[symbol] & self.size - 1]
                for at in range(0, width, LANES):
                    store(self.probabilities, at, spread(0))
                self.probabilities[known[symbol] & self.size - 1] = weight
            error, share = self._expect(output, f32(1) / weight, variance), posteriors.noise / variance
            if posteriors.doubtful:
                posteriors.witness(whole, weight, variance, known[symbol])
                posteriors.believe(symbol, self.probabilities, width, f32(1) / weight, scaled(error, share, 2))
            for rail in range(rails if self.count else 0):
                target = targets[origin + symbol * rails + rail]
                self._update(rail, lane + rail, rail_of(error, rail), target, variance / f32(rails), f32(1) / weight)

    def _expect(self, output: complex, scale: float, variance: float) -> complex:
        """The error to expect of this output. Its square goes to the noise, but for the feedback's share."""
        posteriors, squares, reals, imaginaries = self.posteriors, spread(0), spread(0), spread(0)
        for at in range(0, posteriors.width, LANES):
            along, across = load(self.levels, at) - output.real, load(self.levels, posteriors.width + at) - output.imag
            weights = load(self.probabilities, at) * scale
            reals, imaginaries = fma(weights, along, reals), fma(weights, across, imaginaries)
            squares = fma(weights, fma(along, along, across * across), squares)
        share = posteriors.noise / variance
        posteriors.expected_squares += clipped(posteriors.noise * (f32(1) - share) + share * share * total(squares), 16)
        return totals(reals, imaginaries, 2)

    def _feed_back(self, rail: int, lane: int) -> tuple[float, float]:
        """The mean and variance of what the errors have taken from this rail."""
        first, gains = (2 * rail + 1) * LANES - lane, spread(0)
        for at in range(LANES):
            gains = fma(load(self.covariance, at * LANES), self.weights[first + at], gains)
        store(self.gains, rail * LANES, gains)
        weights = load(self.weights, first)
        return total(weights * load(self.means, 0)), at_least(total(weights * gains), 0)

    def _update(self, rail: int, lane: int, error: float, target: float, variance: float, scale: float) -> None:
        """Learn from one rail's error about the old errors, and put its own in place of the oldest."""
        means, squares = spread(0), spread(0)
        for at in range(0, self.posteriors.width, LANES):
            place, probabilities = rail * self.posteriors.width + at, load(self.probabilities, at) * scale
            errors = load(self.posteriors.points, place) - target
            means, squares = fma(errors, probabilities, means), fma(errors * errors, probabilities, squares)
        mean = total(means)
        doubt = at_least(fma(-mean, mean, total(squares)), 0)
        own = where_less(abs(lane_numbers() - lane), 0.5, 1, 0)
        gains = load(self.gains, rail * LANES) / variance * (1 - own)
        store(self.gains, rail * LANES, gains * (doubt - variance))
        kept = fma(own, mean - load(self.means, 0), load(self.means, 0))
        store(self.means, 0, clipped(fma(gains, error, kept), 4))
        crossed = (gains + own) * doubt
        store(self.probabilities, self.posteriors.width, crossed)
        for at in range(LANES):
            row = fma(gains, self.gains[rail * LANES + at], load(self.covariance, at * LANES) * (1 - own))
            row = fma(own, self.probabilities[self.posteriors.width + at], row)
            store(self.covariance, at * LANES, where_less(abs(row), 1e-12, 0, clipped(row, 4)))
        store(self.covariance, lane * LANES, crossed)
