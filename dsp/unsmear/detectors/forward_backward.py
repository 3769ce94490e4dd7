"""The forward-backward algorithm (Bahl, Cocke, Jelinek and Raviv), which gives a trellis's soft values."""

from typing import Final, Self

import numpy as np

from unsmear.constellation import NO_LABEL, Reference
from unsmear.detectors.branches import Branches, at_origins
from unsmear.detectors.posteriors import Posteriors
from unsmear.estimation.evidence import GAUSSIAN, UNLIKELY, likelihood
from unsmear.jit.compiling import f32
from unsmear.jit.lanes import LANES, Lanes, add_pairs, at_most, fma, load, spread, store, total, where_less
from unsmear.jit.parts import Floats, Scratch, Size, Static
from unsmear.jit.rails import STRIDE, scaled, totals, write
from unsmear.jit.sharing import Shared, shared
from unsmear.structures.geometry import Geometry, floats

_FLOOR = f32(1e-13)  # of a state: two of them and a likelihood multiply within float32's range
_LARGEST_SQUARE = 16  # so that one outlier cannot sway the noise's estimate


class ForwardBackward(Shared):
    """Goes on through each symbol as it is received, and back from the newest for each group that is given out.

    A step's results are scaled by those of the step before, which are known sooner than their own.
    """

    posteriors: Posteriors
    branches: Branches
    rails: Static[int]
    bits: Size
    may_prune: Static[bool]
    states: Size
    """Unless the trellis is narrow."""
    latency: Size
    group: Size
    labels: Final[Floats]
    """The newest in each state."""
    forward: Floats
    """Before each of the last `STRIDE` symbols received, the weight of each state, given all earlier ones."""
    scales: Floats
    """One over their sum."""
    gates: Floats
    """For each of those symbols and each state that it leads to, that scale times the label's prior."""
    moments: Floats
    """And the misses of the branches that lead there, times their weights: squared, and on each rail."""
    likelihoods: Floats
    """For each of those symbols, by branch."""
    running: bool = False
    """Those are up to date."""
    innovations: Floats
    """For each symbol received, the miss to expect, given no later one. The carrier cannot wait for those."""
    joint: Scratch
    """The weight of each state after a symbol, given all others."""
    backward: Scratch
    """The likelihood of all later symbols, by state. Then room to work in."""

    @classmethod
    def of(cls, shape: Geometry, group: int) -> Self:
        states = shape.states
        return cls(
            posteriors=Posteriors.of(shape, states),
            branches=Branches.of(shape),
            rails=shape.rails,
            bits=shape.bits,
            may_prune=shape.may_prune,
            states=states,
            latency=shape.latency,
            group=group,
            labels=np.arange(states, dtype=np.float32) % len(shape.points),
            forward=floats(STRIDE * states),
            scales=floats(STRIDE),
            gates=floats(STRIDE * states),
            moments=floats(STRIDE * states * (1 + shape.rails)),
            likelihoods=floats(STRIDE * states << shape.bits),
            innovations=floats(2 * STRIDE * shape.rails),
            joint=floats(states),
            backward=floats(states + (states << shape.bits - 1)),
        )

    def start(self, first: int, state: int, states: int) -> None:
        """`state` is the one decided before symbol `first`."""
        for at in range(states):
            self.forward[(first & STRIDE - 1) * states + at] = 1 if at == state else UNLIKELY
        self.scales[first & STRIDE - 1], self.running = 1, True

    @shared
    def extend(self, first: int, last: int, known: Reference) -> None:
        """Take in these symbols. A `known` one has a prior that is certain."""
        if self.may_prune and not self.branches.is_narrow:
            self._extend(first, last, known, self.states, False)
        else:  # its loops over the states then compile away
            self._extend(first, last, known, LANES, self.may_prune)

    @shared
    def weigh(self, first: int) -> None:
        """The posteriors from `first` to the end of its group."""
        if self.may_prune and not self.branches.is_narrow:
            self._weigh(first, self.states)
        else:
            self._weigh(first, LANES)

    def _extend(self, first: int, last: int, known: Reference, states: int, narrow: bool) -> None:
        posteriors, precision = self.posteriors, f32(1) / self.posteriors.noise
        for symbol in range(first, last):
            label, scale = known[symbol], self.scales[symbol & STRIDE - 1]
            whole, unaided, reals, imaginaries = spread(-0.0), spread(-0.0), spread(-0.0), spread(-0.0)
            for state in range(0, states, LANES):
                reached, squares, real, imaginary = self._reach(symbol, state, states, precision, narrow)
                gates = posteriors.priors.weight(symbol, state) if posteriors.priors.active else spread(1)
                unaided = fma(reached, gates, unaided)
                if label != NO_LABEL:
                    gates = where_less(abs(load(self.labels, state) - label), 0.5, gates, 0)
                whole, gates, at = fma(reached, gates, whole), gates * scale, self._first_moment(symbol, states) + state
                store(self.forward, (symbol + 1 & STRIDE - 1) * states + state, fma(reached, gates, _FLOOR))
                store(self.gates, (symbol & STRIDE - 1) * states + state, gates)
                store(self.moments, at, squares * gates)
                store(self.moments, at + states, real * gates)
                if self.rails == 2:
                    store(self.moments, at + 2 * states, imaginary * gates)
                reals, imaginaries = fma(real, gates, reals), fma(imaginary, gates, imaginaries)
            weight = fma(total(whole), scale, _FLOOR * f32(states))
            self.scales[symbol + 1 & STRIDE - 1] = share = f32(1) / weight
            if posteriors.doubtful:
                either = weight if label == NO_LABEL else total(unaided) * scale
                posteriors.witness(either, weight, posteriors.noise, label)
                innovation = scaled(totals(reals, imaginaries, self.rails), share, self.rails)
                write(self.innovations, symbol * self.rails, self.rails, innovation)

    def _first_moment(self, symbol: int, states: int) -> int:
        """Where `moments` has this symbol's."""
        return (symbol & STRIDE - 1) * states * (1 + self.rails)

    def _reach(
        self, symbol: int, state: int, states: int, precision: float, narrow: bool
    ) -> tuple[Lanes, Lanes, Lanes, Lanes]:
        """The weight of the branches into a vector of states, and their misses times it: squared, and on each rail."""
        branches, count, unit = self.branches, states << self.bits, GAUSSIAN * f32(self.rails)
        reached, squares, reals, imaginaries = spread(-0.0), spread(-0.0), spread(-0.0), spread(-0.0)
        penalties = load(branches.penalties, 0) * unit
        for branch in range(state, count, states):
            real = self._miss(symbol, branch, 0, states, narrow)
            imaginary = self._miss(symbol, branch, 1, states, narrow) if self.rails == 2 else spread(0)
            square = fma(real, real, imaginary * imaginary) if self.rails == 2 else real * real
            if not narrow:
                square, penalties = square * load(branches.precisions, branch), load(branches.penalties, branch) * unit
            weights = likelihood(fma(square, precision * unit, penalties))
            store(self.likelihoods, (symbol & STRIDE - 1) * count + branch, weights)
            weights *= at_origins(self.forward, (symbol & STRIDE - 1) * states, branch, self.bits)
            reached, squares = reached + weights, fma(weights, square, squares)
            reals, imaginaries = fma(weights, real, reals), fma(weights, imaginary, imaginaries)
        return reached, squares, reals, imaginaries

    def _miss(self, symbol: int, branch: int, rail: int, states: int, narrow: bool) -> Lanes:
        """How far a rail of the symbol lies from a vector of branches."""
        branches, count = self.branches, states << self.bits
        if not self.may_prune:
            return branches.received[symbol] - branches.expected(rail, branch, count)
        if narrow:
            return branches.narrow_misses(symbol, rail, branch, self.rails, self.bits)
        received = at_origins(branches.completed, branches.row(symbol, rail, self.rails, states), branch, self.bits)
        return received - branches.expected(rail, (branches.older[symbol & STRIDE - 1] & -count) + branch, count)

    def _weigh(self, first: int, states: int) -> None:
        squares = spread(0)
        for at in range(0, states, LANES):
            store(self.backward, at, spread(self.scales[first + self.latency & STRIDE - 1]))
        for symbol in range(first + self.latency - 1, first | self.group - 1, -1):
            self._step_back(symbol, states)
        for symbol in range(first | self.group - 1, first - 1, -1):
            squares += self._combine(symbol, states)
            if symbol > first:
                self._step_back(symbol, states)
        self.posteriors.expected_squares += total(squares)

    def _step_back(self, symbol: int, states: int) -> None:
        backward, count = self.backward, states << self.bits
        for at in range(0, states, LANES):
            store(backward, at, load(backward, at) * load(self.gates, (symbol & STRIDE - 1) * states + at))
        for branch in range(0, count, 2 * LANES):  # neighbouring branches leave the same state
            pairs = add_pairs(self._onward(symbol, branch, states), self._onward(symbol, branch + LANES, states))
            store(backward, states + branch // 2, pairs)
        for level in range(2, self.bits + 1):
            for at in range(0, count >> level, LANES):
                pairs = add_pairs(load(backward, states + 2 * at), load(backward, states + 2 * at + LANES))
                store(backward, states + at, pairs)
        for at in range(0, states, LANES):
            store(backward, at, load(backward, states + at) + _FLOOR)

    def _onward(self, symbol: int, branch: int, states: int) -> Lanes:
        """The likelihood of a vector of branches and of all that follows."""
        likelihoods = load(self.likelihoods, ((symbol & STRIDE - 1) * states << self.bits) + branch)
        return likelihoods * load(self.backward, branch & states - 1)

    def _combine(self, symbol: int, states: int) -> Lanes:
        """Hand on the symbol's posteriors. Returns lanes that sum to the squared distance to expect of it."""
        posteriors, squares, reals, imaginaries = self.posteriors, spread(-0.0), spread(-0.0), spread(-0.0)
        for state in range(0, states, LANES):
            later, at = load(self.backward, state), self._first_moment(symbol, states) + state
            store(self.joint, state, load(self.forward, (symbol + 1 & STRIDE - 1) * states + state) * later)
            squares = fma(load(self.moments, at), later, squares)
            reals = fma(load(self.moments, at + states), later, reals)
            imaginaries = fma(load(self.moments, at + 2 * states), later, imaginaries) if self.rails == 2 else reals
        share = f32(1) / posteriors.marginalize(symbol, self.joint, self.bits, states)
        if posteriors.doubtful:
            error = scaled(totals(reals, imaginaries, self.rails), -share, self.rails)
            posteriors.believe(symbol, self.joint, states, share, error)
        return at_most(squares * share, _LARGEST_SQUARE)
