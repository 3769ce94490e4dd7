"""Soft values for a slicer, which allow for error propagation."""

from typing import Final, Self

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import NO_LABEL, Reference
from unsmear.detectors.posteriors import GAUSSIAN, Posteriors, likelihood
from unsmear.jit.compiling import f32
from unsmear.jit.lanes import LANES, at_least, fma, lane_numbers, load, padded, spread, store, total, where_less
from unsmear.jit.parts import Floats, Scratch
from unsmear.jit.rails import clipped, rail_of, read
from unsmear.jit.sharing import Shared, shared
from unsmear.structures.geometry import Geometry, floats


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
    points: Final[Floats]
    """The labels' I rails, padded, then their Q rails."""
    present: Final[Floats]
    """Each label's prior, and zero for that padding."""
    energies: Final[Floats]
    """Where `levels` are not measured, what makes up for a least-squares filter's shrinking them."""
    levels: Floats
    """Like `points`, as the output has them."""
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
        shrunk = (constellation.is_shaped or not constellation.is_grid) and not shape.published
        return cls(
            posteriors=Posteriors.of(shape, width),
            rails=shape.rails,
            size=len(priors),
            count=count,
            points=np.concatenate([points.real, points.imag]),
            present=np.pad(priors / priors.max(), (0, width - len(priors))).astype(np.float32),
            energies=np.abs(points) ** 2 * np.float32(shrunk * shape.rails * -GAUSSIAN),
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
        for rail in range(self.rails):
            for label in range(self.size):
                self.levels[rail * self.posteriors.width + label] = measured[places[2 * label + rail]]
            for age in range(1, min(self.count, LANES) + 1):
                at = (2 * rail + 1) * LANES - age
                self.weights[at] = self.weights[at + LANES] = clipped(weights[end + rail * width - age], 100)

    @shared
    def weigh(self, first: int, last: int, outputs: Floats, targets: Floats, origin: int, known: Reference) -> None:
        """`known` has the symbols whose target was the one sent."""
        rails, width, noise = self.rails, self.posteriors.width, self.posteriors.noise
        for symbol in range(first, last):
            lane = symbol * rails & (LANES - 1)
            real, doubt = self._feed_back(0, lane)
            imaginary, more_doubt = self._feed_back(1, lane) if rails == 2 else (f32(0), f32(0))
            output = read(outputs, symbol * rails, rails) + complex(real, imaginary)
            variance, squares = noise + doubt + more_doubt, spread(0)
            scale = GAUSSIAN * f32(rails) / variance
            for at in range(0, width, LANES):
                along, across = load(self.levels, at) - output.real, load(self.levels, width + at) - output.imag
                distances = fma(along, along, across * across)
                weights = likelihood(fma(distances, scale, load(self.energies, at))) * load(self.present, at)
                store(self.probabilities, at, weights)
                squares = fma(weights, distances, squares)
            scale = f32(1) / self.posteriors.marginalize(symbol, self.probabilities, self.posteriors.bits, width)
            share = noise / variance
            squared_noise = noise * (f32(1) - share) + share * share * total(squares) * scale
            self.posteriors.expected_squares += clipped(squared_noise, 16)
            for rail in range(rails if self.count else 0):
                target, doubtful = targets[origin + symbol * rails + rail], known[symbol] == NO_LABEL
                self._update(
                    rail, lane + rail, rail_of(output, rail), target, variance / f32(rails), scale * f32(doubtful)
                )

    def _feed_back(self, rail: int, lane: int) -> tuple[float, float]:
        """The mean and variance of what the errors have taken from this rail."""
        first, gains = (2 * rail + 1) * LANES - lane, spread(0)
        for at in range(LANES):
            gains = fma(load(self.covariance, at * LANES), self.weights[first + at], gains)
        store(self.gains, rail * LANES, gains)
        weights = load(self.weights, first)
        return total(weights * load(self.means, 0)), at_least(total(weights * gains), 0)

    def _update(self, rail: int, lane: int, output: float, target: float, variance: float, scale: float) -> None:
        """Learn from one rail's output about the old errors, and put its own in place of the oldest."""
        means, squares, levels = spread(0), spread(0), spread(0)
        for at in range(0, self.posteriors.width, LANES):
            place, probabilities = rail * self.posteriors.width + at, load(self.probabilities, at) * scale
            errors = load(self.points, place) - target
            means, squares = fma(errors, probabilities, means), fma(errors * errors, probabilities, squares)
            levels = fma(load(self.levels, place) - output, probabilities, levels)
        mean = total(means)
        doubt = at_least(fma(-mean, mean, total(squares)), 0)
        own = where_less(abs(lane_numbers() - lane), 0.5, 1, 0)
        gains = load(self.gains, rail * LANES) / variance * (1 - own)
        store(self.gains, rail * LANES, gains * (doubt - variance))
        store(
            self.means,
            0,
            clipped(fma(gains, total(levels), fma(own, mean - load(self.means, 0), load(self.means, 0))), 4),
        )
        crossed = (gains + own) * doubt
        store(self.probabilities, self.posteriors.width, crossed)
        for at in range(LANES):
            row = fma(gains, self.gains[rail * LANES + at], load(self.covariance, at * LANES) * (1 - own))
            row = fma(own, self.probabilities[self.posteriors.width + at], row)
            store(self.covariance, at * LANES, where_less(abs(row), 1e-12, 0, clipped(row, 4)))
        store(self.covariance, lane * LANES, crossed)
