"""Any constellation, laid out so that each lane of a vector tries a point."""

from typing import Final, Self

import numpy as np

from unsmear.estimation.evidence import GAUSSIAN, likelihood
from unsmear.jit.compiling import f32
from unsmear.jit.lanes import (
    LANES,
    Lanes,
    at_least,
    at_most,
    fma,
    lane_numbers,
    load,
    lowest,
    padded,
    spread,
    total,
    where_less,
)
from unsmear.jit.parts import Floats
from unsmear.jit.rails import power, scaled, totals
from unsmear.jit.sharing import Shared
from unsmear.structures.geometry import Geometry


def handicaps(shape: Geometry) -> Floats:
    """What each label's prior adds to its squared distance, in units of the noise's power."""
    priors = shape.constellation.priors
    return np.asarray(np.log(priors.max() / priors) * 2 / shape.rails, np.float32)


class Points(Shared):
    width: Final[int]
    """The labels, padded by repeating them."""
    values: Final[Floats]
    """Their I rails, then their Q rails."""
    handicaps: Final[Floats]
    """A least-squares filter shrinks its output as if the outer points were rare, so these make up for that too."""

    @classmethod
    def of(cls, shape: Geometry) -> Self:
        width = padded(len(shape.points))
        points = np.resize(shape.points, width)
        lowered = np.resize(handicaps(shape), width) - np.abs(points) ** 2 * (not shape.published)
        return cls(width=width, values=np.concatenate([points.real, points.imag]), handicaps=lowered)

    def at(self, label: int) -> complex:
        label &= self.width - 1
        return complex(self.values[label], self.values[self.width + label])

    def distances(self, first: int, output: complex) -> Lanes:
        along, across = load(self.values, first) - output.real, load(self.values, self.width + first) - output.imag
        return fma(along, along, across * across)

    def expect(self, output: complex, variance: float, rails: int, priors: Floats, first: int) -> tuple[complex, float]:
        """The mean and variance of the symbol, for a filter's output with this mean squared error.

        From `first` on, `priors` has a further handicap for each label.
        """
        weights, reals, imaginaries, squares = spread(0), spread(0), spread(0), spread(0)
        for at in range(0, self.width, LANES):
            costs = fma(self.distances(at, output), f32(1) / variance, load(self.handicaps, at))
            weight, along = likelihood(costs * (GAUSSIAN * f32(rails))), load(self.values, at)
            across = load(self.values, self.width + at)
            weight *= likelihood(load(priors, first + at) * (GAUSSIAN * f32(rails)))
            weights, reals, imaginaries = weights + weight, fma(weight, along, reals), fma(weight, across, imaginaries)
            squares = fma(weight, fma(along, along, across * across), squares)
        share = f32(1) / total(weights)
        mean = scaled(totals(reals, imaginaries, 2), share, 2)
        return mean, at_least(total(squares) * share - power(mean, 2), 0)

    def nearest(self, output: complex, variance: float) -> int:
        """The likeliest label for a filter's output with this mean squared error. With none, the nearest."""
        least, labels = spread(1e30), spread(0)
        for at in range(0, self.width, LANES):
            costs = fma(load(self.handicaps, at), variance, self.distances(at, output))
            least, labels = at_most(costs, least), where_less(costs, least, lane_numbers() + at, labels)
        return int(lowest(where_less(lowest(least), least, self.width, labels)))
