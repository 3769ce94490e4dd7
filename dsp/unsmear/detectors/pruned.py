"""The search of a large trellis, or of one whose target is longer than its states."""

from typing import Final, Self

import numpy as np
from numpy.typing import NDArray

from unsmear.detectors.branches import Branches, labels_of
from unsmear.detectors.priors import Priors
from unsmear.detectors.viterbi import WORST, Search
from unsmear.jit.compiling import f32, outline
from unsmear.jit.integers import count_bits, float_bits, lanes_within, lowest_bit, numbered
from unsmear.jit.lanes import LANES, at_most, fma, lane_numbers, load, lowest, padded, spread, store, where_less
from unsmear.jit.parts import Floats, Integers, Scratch, Size, Static
from unsmear.jit.rails import STRIDE, rail_of
from unsmear.structures.geometry import Geometry, floats

_FEWEST_KEPT = 32  # paths for which there is always room: more gained nothing even at a BER of 0.1
_NARROWING = f32(0.7)  # of the margin, while too many paths are within it
_MOST_NARROWINGS = 8  # paths that are still too many are all alike
_LANE_BITS = LANES.bit_length() - 1
_PATH_BITS = 48  # which hold a survivor and the largest state
_PATH_MASK = 2**_PATH_BITS - 1


class PrunedViterbi(Search):
    """Only the paths within `margin` of the best go on (Simmons's T-algorithm). On a good link that leaves one or two.

    Each survivor feeds back the labels that lie before its state's.
    """

    rails: Static[int]
    bits: Size
    memory: Size
    """Labels in a state."""
    states: Size
    capacity: Size
    fed_back: Size
    """Inputs of the feedback taps that a survivor supplies."""
    piece_bits: Size
    """A survivor is looked up in pieces of this size."""
    lookups: Size
    lookup_size: Size
    """The values of a piece, padded."""
    pieces: Final[Floats]
    """For each input in a piece, newest first, its value for each value of the piece."""
    tables: Floats
    """For each rail and piece, what each of its values feeds back."""
    paths: NDArray[np.int64]
    """Two sets of survivors, which take turns. The best comes first."""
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
    def of(cls, shape: Geometry, fed_back: int) -> Self:
        """`fed_back` counts labels."""
        size, piece = len(shape.points), max(4 // shape.bits, 1)  # labels whose values one vector can look up
        states, lookups, lookup_size = size**shape.trellis_memory, -(-fed_back // piece), padded(size**piece)
        capacity = max(_FEWEST_KEPT, states)
        return cls(
            prunes=True,
            rails=shape.rails,
            bits=shape.bits,
            memory=shape.trellis_memory,
            states=states,
            capacity=capacity,
            fed_back=fed_back * shape.rails,
            piece_bits=piece * shape.bits,
            lookups=lookups,
            lookup_size=lookup_size,
            pieces=labels_of(shape, lookup_size, piece)[::-1].ravel(),
            tables=floats(shape.rails * lookups * lookup_size),
            paths=np.zeros(2 * capacity, np.int64),
            costs=floats(2 * capacity),
            places=np.zeros(states, np.int32),
            room=max(_FEWEST_KEPT, states // 2),
            candidates=floats(capacity * padded(size)),
        )

    def start(self) -> None:
        self.count = 1
        for place in range(0, 2 * self.capacity, self.capacity):
            self.paths[place], self.costs[place] = 0, 0

    def make_room(self, looks_ahead: bool) -> None:
        self.room = self.capacity << self.bits if looks_ahead else max(_FEWEST_KEPT, self.states // 2)

    def tabulate(self, weights: Floats, end: int, rail: int) -> None:
        """Take up a rail's feedback weights, of which those for survivors stop at `end`."""
        size, inputs = self.lookup_size, self.piece_bits // self.bits * self.rails
        for piece in range(self.lookups):
            for value in range(0, size, LANES):
                sums = spread(0)
                for at in range(min(inputs, self.fed_back - piece * inputs)):
                    sums = fma(load(self.pieces, at * size + value), weights[end - 1 - piece * inputs - at], sums)
                store(self.tables, (rail * self.lookups + piece) * size + value, sums)

    def best_path(self, symbol: int) -> int:
        return int(self.paths[(symbol & 1) * self.capacity])

    def drop_dissenters(self, symbol: int, path: int) -> None:
        first = (symbol & 1) * self.capacity
        for place in range(first, first + min(self.count, self.capacity)):
            self.costs[place] += WORST if (self.paths[place] ^ path) >> _PATH_BITS - self.bits else f32(0)

    def extend(self, branches: Branches, priors: Priors, first: int, last: int) -> None:
        count = min(max(self.count, 1), self.capacity)
        for symbol in range(first, last):
            old = (symbol & 1) * self.capacity
            best = self._score(branches, priors, symbol, old, count)
            least = self.candidates[best]
            margin = self._narrowed(count, least) if count << self.bits > self.room else self.margin
            count = self._select(old, count, best, least + margin)
        self.count = count

    def _width(self) -> int:
        return max(1 << self.bits, LANES)

    def _score(self, branches: Branches, priors: Priors, symbol: int, old: int, count: int) -> int:
        """Work out the candidates, and return the place of the least. Each carries its own in its last bits."""
        places = self.capacity * self._width() - 1
        least = numbered(spread(2 * WORST), 0, places)
        for each in range(count):
            path = self.paths[old + each]
            received, first = self._complete(branches, symbol, path, each == 0), (path & self.states - 1) << self.bits
            for label in range(0, self._width(), LANES):
                branch, branch_count = first + label, self.states << self.bits
                distances = branches.distances(
                    (path << self.bits) + label, received.real, received.imag, self.rails, branch_count
                )
                before = fma(load(branches.penalties, branch), branches.noise, self.costs[old + each])
                if priors.active:
                    before = fma(priors.cost(symbol, label), branches.noise, before)
                costs = fma(distances, load(branches.precisions, branch), before)
                costs = where_less(lane_numbers(), 1 << self.bits, costs, WORST)
                store(self.candidates, each * self._width() + label, costs)
                least = at_most(numbered(costs, each * self._width() + label, places), least)
        return int(float_bits(lowest(least)) & places)

    def _complete(self, branches: Branches, symbol: int, path: int, is_best: bool) -> complex:
        """What is received, plus what this path feeds back. The best stands in for the states that have no survivor."""
        survivor = path >> self.memory * self.bits
        imaginary = self._fed_back(branches, symbol, survivor, 1) if self.rails == 2 else f32(0)
        received = complex(self._fed_back(branches, symbol, survivor, 0), imaginary)
        if branches.network.awake:
            received -= branches.network.echo(path, self.rails)
            if is_best:
                branches.older[symbol & STRIDE - 1] = (path & -self.states) << self.bits & branches.network.windows - 1
        for rail in range(self.rails):
            row = ((symbol & (STRIDE - 1)) * self.rails + rail) * self.states
            if is_best:
                for state in range(0, self.states, LANES):
                    store(branches.completed, row + state, spread(rail_of(received, rail)))
            else:
                branches.completed[row + (path & self.states - 1)] = rail_of(received, rail)
        return received

    def _fed_back(self, branches: Branches, symbol: int, survivor: int, rail: int) -> float:
        value, other = branches.received[symbol * self.rails + rail], f32(-0.0)  # they take turns, to halve the wait
        for piece in range(self.lookups):
            digits = survivor >> piece * self.piece_bits & ((1 << self.piece_bits) - 1)
            value, other = other + self.tables[(rail * self.lookups + piece) * self.lookup_size + digits], value
        return f32(value + other)

    @outline
    def _narrowed(self, count: int, least: float) -> float:
        """The margin within which the candidates fit."""
        margin = self.margin
        for _ in range(_MOST_NARROWINGS):
            within = 0
            for at in range(0, count * self._width(), LANES):
                within += count_bits(lanes_within(load(self.candidates, at), least + margin))
            if within <= self.room:
                break
            margin *= _NARROWING
        return margin

    def _select(self, old: int, count: int, best: int, limit: float) -> int:
        """Make the candidates within the limit the new survivors, and return how many they are."""
        new, least = self.capacity - old, self.candidates[best]
        kept = self._keep(new, 0, self._extended(old, best), f32(0))  # the next symbol waits for nothing else
        for at in range(0, count * self._width(), LANES):
            taken = int(at == best & -LANES) << (best & LANES - 1)
            close = lanes_within(load(self.candidates, at), limit) & ~taken
            while close and kept < self.capacity:
                candidate, close = at + lowest_bit(close), close & (close - 1)
                kept = self._keep(new, kept, self._extended(old, candidate), self.candidates[candidate] - least)
        return kept

    def _extended(self, old: int, candidate: int) -> int:
        """A candidate's path."""
        earlier = self.paths[old + (candidate >> max(self.bits, _LANE_BITS))]
        return int((earlier << self.bits | candidate & (1 << self.bits) - 1) & _PATH_MASK)

    def _keep(self, new: int, kept: int, path: int, cost: float) -> int:
        """Of two paths into one state, only the better survives. Returns the new count."""
        state = path & self.states - 1
        rival = self.places[state]
        if kept and 0 <= rival < kept and self.paths[new + rival] & self.states - 1 == state:
            if cost < self.costs[new + rival]:
                self.paths[new + rival], self.costs[new + rival] = path, cost
            return kept
        self.places[state], self.paths[new + kept], self.costs[new + kept] = kept, path, cost
        return kept + 1
