"""What a trellis's linear target makes of each branch."""

from typing import Final, Self

from unsmear.detectors.branches import labels_of
from unsmear.jit.lanes import LANES, Lanes, fma, load, padded, spread, store
from unsmear.jit.parts import Floats, Part, Scratch, Size
from unsmear.structures.geometry import Geometry, floats


class Target(Part):
    """A branch's mean is a share from its newest labels plus one from the others, and each has few values."""

    branches: Size
    inputs: Size
    """Those of the feedback taps that lie within a branch."""
    newest: Size
    """Those among them whose labels make a branch's number modulo `period`."""
    period: Size
    digits: Final[Floats]
    """For each input, oldest first, its value on each branch."""
    older_shares: Scratch

    @classmethod
    def of(cls, shape: Geometry, branches: int, labels: int) -> Self:
        newest = -(-(LANES.bit_length() - 1) // shape.bits)  # labels enough to fill whole vectors
        period = len(shape.points) ** newest
        return cls(
            branches=branches,
            inputs=labels * shape.rails,
            newest=min(newest, labels) * shape.rails,
            period=period,
            digits=labels_of(shape, branches, labels).ravel(),
            older_shares=floats(padded(branches // period)),
        )

    def expect(self, weights: Floats, end: int, bias: float, offsets: Floats, means: Floats, first: int) -> None:
        """Fill in a rail's `means` from `first` on, with these `offsets`. Its feedback weights stop at `end`."""
        for number in range(0, self.branches // self.period, LANES):
            shares = self._shares(weights, end - self.newest, self.inputs - self.newest, number)
            store(self.older_shares, number, shares + bias)
        for number in range(0, self.period, LANES):
            shares = self._shares(weights, end, self.newest, number)
            for older in range(self.branches // self.period):
                at = first + older * self.period + number
                store(means, at, load(offsets, at) - (shares + self.older_shares[older]))

    def _shares(self, weights: Floats, end: int, count: int, number: int) -> Lanes:
        """What so many weights before `end` make of the labels that are the digits of a vector of numbers."""
        sums = spread(0)
        for back in range(count, 0, -1):
            sums = fma(load(self.digits, (self.inputs - back) * self.branches + number), weights[end - back], sums)
        return sums
