"""What a trellis's linear target makes of each branch, and of the labels before it."""

from typing import Final, Self

from unsmear.detectors.branches import labels_of
from unsmear.jit.compiling import f32
from unsmear.jit.integers import permuted
from unsmear.jit.lanes import LANE_BITS, LANES, Lanes, fma, load, padded, spread, store
from unsmear.jit.parts import Floats, Part, Scratch, Size
from unsmear.structures.geometry import Geometry, floats


class Target(Part):
    """A branch's mean is a share from its newest labels plus one from the others, and each has few values.

    The labels before a branch's are fed back by the survivor that leads to it, which is looked up in pieces.
    """

    branches: Size
    state_bits: Size
    """Those of the labels that the means take in, before the newest."""
    inputs: Size
    """Those of the feedback taps that lie within a branch."""
    newest: Size
    """Those among them whose labels make a branch's number modulo `period`."""
    period: Size
    digits: Final[Floats]
    """For each input, oldest first, its value on each branch."""
    older_shares: Scratch
    fed_back: Size
    """Inputs of the feedback taps that a survivor supplies."""
    piece_bits: Size
    piece_inputs: Size
    lookups: Size
    lookup_size: Size
    """The values of a piece, padded."""
    pieces: Final[Floats]
    """For each input in a piece, newest first, its value for each value of the piece."""
    tables: Floats
    """For each rail and piece, what each of its values feeds back."""

    @classmethod
    def of(cls, shape: Geometry, memory: int) -> Self:
        """A branch's mean takes in so many labels before its newest."""
        size, bits, rails, taps = len(shape.points), shape.bits, shape.rails, shape.settings.feedback_taps
        branches, labels = max(size ** (memory + 1), LANES), min(taps, memory) + 1
        newest, piece = -(-LANE_BITS // bits), max(LANE_BITS // bits, 1)  # labels that fill a vector, and that fit one
        period, fed_back = min(size**newest, branches), min(taps, shape.latency) + 1 - labels
        lookups, lookup_size = -(-fed_back // piece), padded(size**piece)
        return cls(
            branches=branches,
            state_bits=memory * bits,
            inputs=labels * rails,
            newest=min(newest, labels) * rails,
            period=period,
            digits=labels_of(shape, branches, labels).ravel(),
            older_shares=floats(padded(branches // period)),
            fed_back=fed_back * rails,
            piece_bits=piece * bits,
            piece_inputs=piece * rails,
            lookups=lookups,
            lookup_size=lookup_size,
            pieces=labels_of(shape, lookup_size, piece)[::-1].ravel(),
            tables=floats(rails * lookups * lookup_size),
        )

    def expect(self, weights: Floats, end: int, bias: float, offsets: Floats, means: Floats, rail: int) -> None:
        """Take up a rail's feedback weights, which stop at `end`, and fill in its `means` with these `offsets`."""
        for number in range(0, self.branches // self.period, LANES):
            shares = self._shares(weights, end - self.newest, self.inputs - self.newest, number)
            store(self.older_shares, number, shares + bias)
        for number in range(0, self.period, LANES):
            shares = self._shares(weights, end, self.newest, number)
            for older in range(self.branches // self.period):
                at = rail * self.branches + older * self.period + number
                store(means, at, load(offsets, at) - (shares + self.older_shares[older]))
        self._tabulate(weights, end - self.inputs, rail)

    def _shares(self, weights: Floats, end: int, count: int, number: int) -> Lanes:
        """What so many weights before `end` make of the labels that are the digits of a vector of numbers."""
        sums = spread(0)
        for back in range(count, 0, -1):
            sums = fma(load(self.digits, (self.inputs - back) * self.branches + number), weights[end - back], sums)
        return sums

    def _tabulate(self, weights: Floats, end: int, rail: int) -> None:
        size, inputs = self.lookup_size, self.piece_inputs
        for piece in range(self.lookups):
            for value in range(0, size, LANES):
                sums = spread(0)
                for at in range(min(inputs, self.fed_back - piece * inputs)):
                    sums = fma(load(self.pieces, at * size + value), weights[end - 1 - piece * inputs - at], sums)
                store(self.tables, (rail * self.lookups + piece) * size + value, sums)

    def completed(self, received: float, path: int, rail: int) -> float:
        """A rail of what is received, plus what this path feeds back."""
        other = f32(-0.0)  # they take turns, to halve the wait
        for piece in range(self.lookups):
            digits = path >> self.state_bits + piece * self.piece_bits & (1 << self.piece_bits) - 1
            received, other = other + self.tables[(rail * self.lookups + piece) * self.lookup_size + digits], received
        return f32(received + other)

    def completed_lanes(self, value: float, paths: Lanes, rail: int) -> Lanes:
        """The same for a vector of paths. A table repeats itself to fill its vector, so further digits do no harm."""
        received, other = spread(value), spread(-0.0)
        for piece in range(self.lookups):
            table = load(self.tables, (rail * self.lookups + piece) * LANES)
            received, other = other + permuted(table, paths >> self.state_bits + piece * self.piece_bits), received
        return received + other
