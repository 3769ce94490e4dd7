"""The search of a wide trellis."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from unsmear.detectors.branches import Branches
from unsmear.detectors.priors import Priors
from unsmear.detectors.target import Target
from unsmear.detectors.viterbi import PATH_MASK, WORST, Search
from unsmear.jit.compiling import f32, outline
from unsmear.jit.integers import count_bits, float_bits, lane_indices, lanes_within, lowest_bit, numbered
from unsmear.jit.lanes import (
    LANES,
    at_most,
    fma,
    lane_numbers,
    load,
    lowest,
    spread,
    store,
    where_less,
)
from unsmear.jit.parts import Floats, Integers, Scratch, Size
from unsmear.jit.rails import STRIDE, rail_of, read
from unsmear.structures.geometry import Geometry, floats

_FEWEST_KEPT = 32  # paths for which there is always room: more gained nothing even at a BER of 0.1
_NARROWING = f32(0.7)  # of the margin, while too many paths are within it
_MOST_NARROWINGS = 8  # paths that are still too many are all alike


class PrunedViterbi(Search):
    """Only the paths within `margin` of the best go on (Simmons's T-algorithm): on a good link, one or two."""

    states: Size
    capacity: Size
    paths: NDArray[np.int64]
    """Two sets of survivors, which take turns. The best comes first. A last place takes the losers."""
    costs: Floats
    """Of each, over the best's."""
    places: Integers
    """Where each state's survivor was put last."""
    candidates: Scratch
    """For each survivor, the cost of going on with each label."""
    room: int
    """Candidates that may go on."""
    count: int = 1
    margin: float = 0.0

    @classmethod
    def of(cls, shape: Geometry) -> Self:
        size, states = len(shape.points), shape.states
        capacity = max(_FEWEST_KEPT, states)
        return cls(
            rails=shape.rails,
            bits=shape.bits,
            target=Target.of(shape, shape.trellis_memory),
            states=states,
            capacity=capacity,
            paths=np.zeros(2 * capacity + 1, np.int64),
            costs=floats(2 * capacity + 1),
            places=np.zeros(states, np.int32),
            room=max(_FEWEST_KEPT, states // 2),
            candidates=floats(capacity * size + LANES),
        )

    def start(self) -> None:
        self.count = 1
        for place in range(0, 2 * self.capacity, self.capacity):
            self.paths[place], self.costs[place] = 0, 0

    def make_room(self, looks_ahead: bool) -> None:
        """In Python. Paths that differ only in symbols whose main tap is yet to come are as good as each other."""
        self.room = self.capacity << self.bits if looks_ahead else max(_FEWEST_KEPT, self.states // 2)

    def best_path(self, symbol: int) -> int:
        return int(self.paths[(symbol & 1) * self.capacity])

    def drop_dissenters(self, symbol: int, path: int, age: int) -> None:
        first = (symbol & 1) * self.capacity
        for place in range(first, first + min(self.count, self.capacity)):
            self.costs[place] += (
                WORST if (self.paths[place] ^ path) >> age * self.bits & (1 << self.bits) - 1 else f32(0)
            )

    @outline
    def extend(self, branches: Branches, priors: Priors, first: int, last: int) -> None:
        count = min(max(self.count, 1), self.capacity)
        for symbol in range(first, last):
            old = (symbol & 1) * self.capacity
            best = self._score(branches, priors, symbol, old, count)
            least = self.candidates[best]
            margin = self._narrowed(count, least) if count << self.bits > self.room else self.margin
            count = self._select(old, count, best, least + margin)
        self.count = count

    def _score(self, branches: Branches, priors: Priors, symbol: int, old: int, count: int) -> int:
        """Work out the candidates, and return the place of the least. Each carries its own in its last bits."""
        places, size = (self.capacity << self.bits) - 1, 1 << self.bits
        least = numbered(spread(2 * WORST), lane_indices(), places)
        for each in range(count):
            path = self.paths[old + each]
            received, first = self._complete(branches, symbol, path, each == 0), (path & self.states - 1) << self.bits
            for label in range(0, size, LANES):
                branch, branch_count = first + label, self.states << self.bits
                distances = branches.distances((path << self.bits) + label, received, self.rails, branch_count)
                before = fma(load(branches.penalties, branch), branches.noise, self.costs[old + each])
                if priors.active:
                    before = fma(priors.cost(symbol, label), branches.noise, before)
                costs = fma(distances, load(branches.precisions, branch), before)
                costs = where_less(lane_numbers(), size, costs, WORST)
                store(self.candidates, each * size + label, costs)  # the next path's replace its padding
                least = at_most(numbered(costs, lane_indices() & size - 1 | each * size + label, places), least)
        return int(float_bits(lowest(least)) & places)

    def _complete(self, branches: Branches, symbol: int, path: int, is_best: bool) -> complex:
        """What is received, plus what this path feeds back. The best stands in for the states that have no survivor."""
        received = read(branches.received, symbol * self.rails, self.rails)
        imaginary = self.target.completed(received.imag, path, 1) if self.rails == 2 else f32(0)
        received = complex(self.target.completed(received.real, path, 0), imaginary)
        if branches.network.awake:
            received -= branches.network.echo(path)
            if is_best:
                branches.older[symbol & STRIDE - 1] = (path & -self.states) << self.bits & branches.network.windows - 1
        for rail in range(self.rails):
            row = branches.row(symbol, rail, self.rails, self.states)
            if is_best:
                for state in range(0, self.states, LANES):
                    store(branches.completed, row + state, spread(rail_of(received, rail)))
            else:
                branches.completed[row + (path & self.states - 1)] = rail_of(received, rail)
        return received

    @outline
    def _narrowed(self, count: int, least: float) -> float:
        """The margin within which the candidates fit."""
        margin = self.margin
        for _ in range(_MOST_NARROWINGS):
            within = 0
            for at in range(0, count << self.bits, LANES):
                within += count_bits(lanes_within(load(self.candidates, at), least + margin))
            if within <= self.room:
                break
            margin *= _NARROWING
        return margin

    def _select(self, old: int, count: int, best: int, limit: float) -> int:
        """Make the candidates within the limit the new survivors, and return how many they are."""
        new, least = self.capacity - old, self.candidates[best]
        kept, self.costs[new] = 1, 0
        self.paths[new] = path = self._extended(old, best)  # the next symbol waits for nothing else
        self.places[path & self.states - 1] = 0
        for at in range(0, count << self.bits, LANES):
            taken = int(at == best & -LANES) << (best & LANES - 1)
            close = lanes_within(load(self.candidates, at), limit) & ~taken
            while close and kept < self.capacity:
                candidate, close = at + lowest_bit(close), close & (close - 1)
                kept = self._keep(new, kept, self._extended(old, candidate), self.candidates[candidate] - least)
        return kept

    def _extended(self, old: int, candidate: int) -> int:
        """A candidate's path."""
        earlier = self.paths[old + (candidate >> self.bits)]
        return int((earlier << self.bits | candidate & (1 << self.bits) - 1) & PATH_MASK)

    def _keep(self, new: int, kept: int, path: int, cost: float) -> int:
        """Of two paths into one state, only the better survives. Returns the new count."""
        # With no branch, since the processor could not guess these.
        state = path & self.states - 1
        rival = self.places[state] & self.capacity - 1
        merges = (rival < kept) & (self.paths[new + rival] & self.states - 1 == state)
        place = kept + (rival - kept) * merges
        loses = merges & (self.costs[new + rival] <= cost)
        self.places[state], at = place, new + place + (2 * self.capacity - new - place) * loses
        self.paths[at], self.costs[at] = path, cost
        return int(kept + 1 - merges)
