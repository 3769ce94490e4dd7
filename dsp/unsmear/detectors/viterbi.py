"""The Viterbi algorithm for the usual binary trellis, whose 16 states fill one vector."""

from typing import Self

import numpy as np

from unsmear.detectors.branches import Branches
from unsmear.detectors.priors import Priors
from unsmear.jit.compiling import f32, outline
from unsmear.jit.integers import choose, lanes_within, lowest_bit, push_digit
from unsmear.jit.lanes import LANES, Lanes, at_most, fma, load, lower_half, lowest, store, unzipped, upper_half, zipped
from unsmear.jit.parts import Floats, Integers, Part, Static
from unsmear.structures.geometry import SURVIVOR_BITS, Geometry, floats

WORST = 1e30
"""The cost of a path that cannot be."""

_LARGEST_DRIFT = 16  # of the best cost from zero: float32 then still resolves the noise at 50 dB
_SQUARE, _LINEAR, _CONSTANT = range(0, 6 * LANES, 2 * LANES)


class Search(Part):
    """Finds the likeliest path through a trellis. A path is a number with a digit for each label, the newest lowest."""

    prunes: Static[bool]

    def start(self) -> None:
        """Begin after labels that were all zero."""
        raise NotImplementedError

    def adopt(self, branches: Branches) -> None:
        """Take up branches that have changed."""

    def make_room(self, looks_ahead: bool) -> None:
        """In Python. Paths that differ only in symbols whose main tap is yet to come are as good as each other."""

    def extend(self, branches: Branches, priors: Priors, first: int, last: int) -> None:
        """Take in these symbols. The `priors` matter only to survivors, since the posteriors then decide."""
        raise NotImplementedError

    def best_path(self, symbol: int) -> int:
        """The best of those that end just before `symbol`."""
        raise NotImplementedError

    def drop_dissenters(self, symbol: int, path: int) -> None:
        """Give up the paths that differ from this one in their oldest label, which has been decided.

        Where the data repeat near a null of the channel, a wrong path costs next to nothing to go on with. In time the
        least error in the channel's estimate would let it win, and it would stay wrong for as long as they repeat.
        """
        raise NotImplementedError


class Viterbi(Search):
    """Each lane is a state. The states that differ only in their oldest label lead to the same two, as a butterfly."""

    terms: Floats
    """Each branch's cost as a polynomial in what is received, in the order of the butterflies."""
    costs: Floats
    survivors: Integers
    """The labels before each state's."""

    @staticmethod
    def suits(shape: Geometry) -> bool:
        return shape.bits == shape.rails == 1 and shape.settings.feedback_taps <= shape.trellis_memory == 4

    @classmethod
    def of(cls) -> Self:
        return cls(prunes=False, terms=floats(6 * LANES), costs=floats(LANES), survivors=np.zeros(LANES, np.int32))

    def start(self) -> None:
        for state in range(LANES):
            self.costs[state], self.survivors[state] = WORST if state else 0, 0

    def adopt(self, branches: Branches) -> None:
        for branch in range(0, 2 * LANES, LANES):
            means, precisions = branches.expected(0, branch, 2 * LANES), load(branches.precisions, branch)
            store(self.terms, _SQUARE + branch, unzipped(precisions))
            store(self.terms, _LINEAR + branch, unzipped(-2 * means * precisions))
            constants = fma(means * precisions, means, load(branches.penalties, branch) * branches.noise)
            store(self.terms, _CONSTANT + branch, unzipped(constants))

    @outline
    def extend(self, branches: Branches, priors: Priors, first: int, last: int) -> None:
        costs, survivors = load(self.costs, 0), load(self.survivors, 0)
        for symbol in range(first, last):
            by_zero = self._cost(0, branches.received[symbol]) + lower_half(costs)
            by_one = self._cost(LANES, branches.received[symbol]) + upper_half(costs)
            zero, one = lower_half(push_digit(survivors, 1, 0)), upper_half(push_digit(survivors, 1, 1))
            costs, survivors = zipped(at_most(by_one, by_zero)), zipped(choose(by_one, by_zero, one, zero))
        store(self.costs, 0, costs)
        store(self.survivors, 0, survivors)

    def _cost(self, branch: int, received: float) -> Lanes:
        slopes = fma(load(self.terms, _SQUARE + branch), received, load(self.terms, _LINEAR + branch))
        return fma(slopes, received, load(self.terms, _CONSTANT + branch))

    def best_path(self, symbol: int) -> int:
        costs = load(self.costs, 0)
        least = lowest(costs)
        if not abs(least) < f32(_LARGEST_DRIFT):
            store(self.costs, 0, at_most(costs - least, WORST))
        state = lowest_bit(lanes_within(costs, least) | 1 << LANES - 1)
        return int((self.survivors[state] & ((1 << SURVIVOR_BITS) - 1)) * LANES + state)

    def drop_dissenters(self, symbol: int, path: int) -> None:
        for state in range(LANES):
            differs = (self.survivors[state] ^ path // LANES) >> SURVIVOR_BITS - 1 & 1
            self.costs[state] += WORST if differs else f32(0)
