"""The Viterbi algorithm for a narrow trellis, whose 16 states fill one vector."""

from typing import Self

import numpy as np

from unsmear.detectors.branches import Branches, at_origins
from unsmear.detectors.priors import Priors
from unsmear.detectors.target import Target
from unsmear.jit.compiling import f32, outline
from unsmear.jit.integers import as_integers, float_bits, lane_indices, numbered, permuted
from unsmear.jit.lanes import LANE_BITS, LANES, Lanes, at_most, fma, load, lowest, spread, store
from unsmear.jit.parts import Floats, Integers, Part, Size, Static
from unsmear.jit.rails import read
from unsmear.structures.geometry import Geometry, floats

WORST = 1e30
"""The cost of a path that cannot be."""
PATH_MASK = 2**48 - 1
"""It holds a survivor and the largest state."""

_LARGEST_DRIFT = 4  # of the best cost from zero: float32 then still resolves the noise at 50 dB
_WORD = 32  # bits


class Search(Part):
    """Finds the likeliest path through a trellis. A path is a number with a digit for each label, the newest lowest."""

    rails: Static[int]
    bits: Size
    target: Target

    def start(self) -> None:
        """Begin after labels that were all zero."""
        raise NotImplementedError

    def extend(self, branches: Branches, priors: Priors, first: int, last: int) -> None:
        """Take in these symbols. The `priors` matter only to survivors, since the posteriors then decide."""
        raise NotImplementedError

    def best_path(self, symbol: int) -> int:
        """The best of those that end just before `symbol`."""
        raise NotImplementedError

    def drop_dissenters(self, symbol: int, path: int, age: int) -> None:
        """Give up the paths that differ from this one in the label of this age, which has been decided.

        Where the data repeat near a null of the channel, a wrong path costs next to nothing to go on with. In time the
        least error in the channel's estimate would let it win, and it would stay wrong for as long as they repeat.
        """
        raise NotImplementedError


class Viterbi(Search):
    """Each lane is a state. Every path goes on, so the time does not depend on the noise."""

    has_survivors: Static[bool]
    """They feed something back, and their paths take two words."""
    costs: Floats
    paths: Integers
    """The newer words, and then the older."""

    @classmethod
    def of(cls, shape: Geometry) -> Self:
        return cls(
            rails=shape.rails,
            bits=shape.bits,
            target=Target.of(shape, 0 if shape.may_prune else shape.trellis_memory),
            has_survivors=shape.may_prune,
            costs=floats(LANES),
            paths=np.zeros(2 * LANES, np.int32),
        )

    def start(self) -> None:
        for state in range(LANES):
            self.costs[state], self.paths[state], self.paths[LANES + state] = WORST if state else 0, 0, 0

    @outline
    def extend(self, branches: Branches, priors: Priors, first: int, last: int) -> None:
        costs, newer, older = load(self.costs, 0), load(self.paths, 0), load(self.paths, LANES)
        for symbol in range(first, last):
            store(self.costs, 0, costs)
            for rail in range(self.rails * self.has_survivors):
                received = self.target.completed_lanes(branches.received[symbol * self.rails + rail], newer, rail)
                store(branches.completed, branches.row(symbol, rail, self.rails, LANES), received)
            even, odd = self._candidates(branches, symbol, 0, costs), self._candidates(branches, symbol, LANES, costs)
            for branch in range(2 * LANES, LANES << self.bits, 2 * LANES):  # in turns, to halve the wait
                even = at_most(self._candidates(branches, symbol, branch, costs), even)
                odd = at_most(self._candidates(branches, symbol, branch + LANES, costs), odd)
            costs = at_most(odd, even)
            origins = as_integers(costs)
            if self.has_survivors:
                older = permuted(older << self.bits | newer >> _WORD - self.bits, origins)
                handicaps = load(branches.penalties, 0) + (priors.cost(symbol, 0) if priors.active else spread(-0.0))
                costs = fma(handicaps, branches.noise, costs)
            newer = permuted(newer << self.bits, origins) | lane_indices() & (1 << self.bits) - 1
        store(self.costs, 0, costs)
        store(self.paths, 0, newer)
        store(self.paths, LANES, older)

    def _candidates(self, branches: Branches, symbol: int, branch: int, costs: Lanes) -> Lanes:
        """The cost of reaching each state by a vector of branches. Its last bits name the state that it comes from."""
        origins = (lane_indices() | branch) >> self.bits
        costs = at_origins(self.costs, 0, branch, self.bits) if self.bits >= LANE_BITS else permuted(costs, origins)
        if self.has_survivors:
            for rail in range(self.rails):
                misses = branches.narrow_misses(symbol, rail, branch, self.rails, self.bits)
                costs = fma(misses, misses, costs)
        else:
            distances = branches.distances(branch, read(branches.received, symbol, 1), 1, 2 * LANES)
            penalties = load(branches.penalties, branch) * branches.noise
            costs += fma(distances, load(branches.precisions, branch), penalties)
        return numbered(costs, origins, LANES - 1)

    def best_path(self, symbol: int) -> int:
        costs = load(self.costs, 0)
        least = lowest(numbered(costs, lane_indices(), LANES - 1))
        if not abs(least) < f32(_LARGEST_DRIFT):
            store(self.costs, 0, at_most(costs - least, WORST))
        return self._path(float_bits(least) & LANES - 1)

    def _path(self, state: int) -> int:
        newer = self.paths[state] & (1 << _WORD) - 1
        return int((newer | self.paths[LANES + state] << _WORD) & PATH_MASK if self.has_survivors else newer)

    def drop_dissenters(self, symbol: int, path: int, age: int) -> None:
        for state in range(LANES):
            differs = (self._path(state) ^ path) >> age * self.bits & (1 << self.bits) - 1
            self.costs[state] += WORST if differs else f32(0)
