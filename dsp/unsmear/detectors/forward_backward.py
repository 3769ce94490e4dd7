"""The forward-backward algorithm (Bahl, Cocke, Jelinek and Raviv), which gives a trellis's soft values."""

from typing import Final, NamedTuple, Self

import numpy as np

from unsmear.constellation import NO_LABEL, Reference
from unsmear.detectors.branches import Branches
from unsmear.detectors.posteriors import Posteriors
from unsmear.estimation.evidence import GAUSSIAN, UNLIKELY, likelihood
from unsmear.jit.compiling import f32, inline
from unsmear.jit.integers import load_repeated, rough_reciprocal
from unsmear.jit.lanes import (
    LANES,
    Lanes,
    add_pairs,
    at_least,
    at_most,
    fma,
    highest,
    load,
    spread,
    store,
    total,
    where_less,
)
from unsmear.jit.parts import Floats, Scratch
from unsmear.jit.rails import STRIDE, scaled, totals, write
from unsmear.jit.sharing import Shared, shared
from unsmear.structures.geometry import Geometry, floats

_FLOOR = f32(1e-13)  # of a state: two of them and a likelihood multiply within float32's range
_LARGEST_SQUARE = 16  # so that one outlier cannot sway the noise's estimate


class _Sizes(NamedTuple):
    rails: int
    bits: int
    states: int
    prunes: bool
    doubtful: bool


class ForwardBackward(Shared):
    """Goes on through each symbol as it is received, and back from the newest for each group that is given out.

    A step's results are scaled by those of the step before, which are known sooner than their own.
    """

    posteriors: Posteriors
    branches: Branches
    rails: Final[int]
    states: Final[int]
    prunes: Final[bool]
    latency: Final[int]
    group: Final[int]
    labels: Final[Floats]
    """The newest in each state."""
    forward: Floats
    """Before each of the last `STRIDE` symbols received, the weight of each state, given all earlier ones."""
    scales: Floats
    """One over their sum."""
    likelihoods: Floats
    """For each of those symbols, by branch."""
    running: bool = False
    """Those are up to date."""
    innovations: Floats
    """For each symbol received, the miss to expect, given no later one. The carrier cannot wait for those."""
    joint: Scratch
    """The weight of each state after a symbol, given all others."""
    backward: Scratch
    """The likelihood of all later symbols, by state. Two sets take turns, each with room to work in."""

    @classmethod
    def of(cls, shape: Geometry, prunes: bool, group: int) -> Self:
        states = len(shape.points) ** shape.trellis_memory
        return cls(
            posteriors=Posteriors.of(shape, states),
            branches=Branches.of(shape, prunes),
            rails=shape.rails,
            states=states,
            prunes=prunes,
            latency=shape.latency,
            group=group,
            labels=np.arange(states, dtype=np.float32) % len(shape.points),
            forward=floats(STRIDE * states),
            scales=floats(STRIDE),
            likelihoods=floats(STRIDE * states << shape.bits),
            innovations=floats(2 * STRIDE * shape.rails),
            joint=floats(states),
            backward=floats(states << shape.bits),
        )

    def start(self, first: int, state: int) -> None:
        """`state` is the one decided before symbol `first`."""
        for at in range(self.states):
            self.forward[(first & STRIDE - 1) * self.states + at] = 1 if at == state else UNLIKELY
        self.scales[first & STRIDE - 1], self.running = 1, True

    @shared
    def extend(self, first: int, last: int, known: Reference) -> None:
        """Take in these symbols. A `known` one has a prior that is certain."""
        for symbol in range(first, last):
            if self.prunes:
                self._step_on(symbol, known[symbol], self._sizes())
            else:  # the sizes are then known, and their loops compile away
                self._step_on(symbol, known[symbol], _Sizes(1, 1, LANES, False, self.posteriors.doubtful))

    @shared
    def weigh(self, first: int) -> None:
        """The posteriors from `first` to the end of its group."""
        if self.prunes:
            self._weigh(first, self._sizes())
        else:
            self._weigh(first, _Sizes(1, 1, LANES, False, self.posteriors.doubtful))

    def _sizes(self) -> _Sizes:
        return _Sizes(self.rails, self.posteriors.bits, self.states, True, self.posteriors.doubtful)

    def _weigh(self, first: int, sizes: _Sizes) -> None:
        newest, squares = first + self.latency - 1, spread(0)
        for at in range(0, sizes.states, LANES):
            store(self.backward, self._turn(newest, sizes) + at, spread(1))
        for symbol in range(newest, first - 1, -1):
            if symbol <= first | self.group - 1:
                squares += self._combine(symbol, sizes)
            self._step_back(symbol, sizes)
        self.posteriors.expected_squares += total(squares)

    def _turn(self, symbol: int, sizes: _Sizes) -> int:
        """Where `backward` has what follows this symbol."""
        return (symbol & 1) * sizes.states << sizes.bits - 1

    def _row(self, symbol: int, sizes: _Sizes) -> int:
        """Where `likelihoods` has this symbol's."""
        return (symbol & (STRIDE - 1)) * sizes.states << sizes.bits

    def _misses(self, symbol: int, branch: int, sizes: _Sizes) -> tuple[Lanes, Lanes, Lanes]:
        """How far the symbol lies from a vector of branches on each rail, and the square in units of their variance."""
        branches, count = self.branches, sizes.states << sizes.bits
        row = (symbol & (STRIDE - 1)) * sizes.rails * sizes.states + (branch >> sizes.bits)
        real = load_repeated(branches.completed, row, sizes.bits) if sizes.prunes else spread(branches.received[symbol])
        window = (branches.older[symbol & STRIDE - 1] & -count) + branch if sizes.prunes else branch
        real, imaginary = real - branches.expected(0, window, count), spread(0)
        if sizes.rails == 2:
            imaginary = load_repeated(branches.completed, row + sizes.states, sizes.bits)
            imaginary -= branches.expected(1, window, count)
        return real, imaginary, fma(real, real, imaginary * imaginary) * load(branches.precisions, branch)

    def _before(self, symbol: int, branch: int, sizes: _Sizes) -> Lanes:
        """The weights of the states that a vector of branches leaves."""
        return load_repeated(self.forward, (symbol & STRIDE - 1) * sizes.states + (branch >> sizes.bits), sizes.bits)

    def _step_on(self, symbol: int, label: int, sizes: _Sizes) -> None:
        states, posteriors, scale = sizes.states, self.posteriors, self.scales[symbol & STRIDE - 1]
        whole, unaided, reals, imaginaries = spread(0), spread(0), spread(0), spread(0)
        precision = f32(1) / posteriors.noise
        for state in range(0, states, LANES):
            allowed = spread(1) if label == NO_LABEL else where_less(abs(load(self.labels, state) - label), 0.5, 1, 0)
            reached = spread(-0.0)
            prior = posteriors.priors.weight(symbol, state) if posteriors.priors.active else spread(1)
            for branch in range(state, states << sizes.bits, states):
                real, imaginary, squares = self._misses(symbol, branch, sizes)
                costs = fma(squares, precision, load(self.branches.penalties, branch))
                weights = likelihood(costs * (GAUSSIAN * f32(sizes.rails))) * prior
                store(self.likelihoods, self._row(symbol, sizes) + branch, weights * allowed)
                weights *= self._before(symbol, branch, sizes)
                reached += weights
                if sizes.doubtful:
                    weights *= allowed
                    reals, imaginaries = fma(weights, real, reals), fma(weights, imaginary, imaginaries)
            unaided, reached = unaided + reached, fma(reached, allowed * scale, _FLOOR)
            store(self.forward, (symbol + 1 & STRIDE - 1) * states + state, reached)
            whole += reached
        weight = total(whole)
        self.scales[symbol + 1 & STRIDE - 1] = f32(1) / weight
        if sizes.doubtful:
            posteriors.witness(total(unaided) * scale, weight, posteriors.noise, label)
            innovation = scaled(totals(reals, imaginaries, sizes.rails), scale / weight, sizes.rails)
            write(self.innovations, symbol * sizes.rails, sizes.rails, innovation)

    def _step_back(self, symbol: int, sizes: _Sizes) -> None:
        states, backward, count = sizes.states, self.backward, sizes.states << sizes.bits
        later, earlier = self._turn(symbol, sizes), self._turn(symbol - 1, sizes)
        scale, row = _scale(backward, later, states), self._row(symbol, sizes)
        for branch in range(0, count, 2 * LANES):  # neighbouring branches leave the same state
            low = load(self.likelihoods, row + branch) * load(backward, later + (branch & states - 1))
            high = load(self.likelihoods, row + branch + LANES)
            high *= load(backward, later + (branch + LANES & states - 1))
            store(backward, earlier + branch // 2, fma(add_pairs(low, high), scale, _FLOOR))
        for level in range(2, sizes.bits + 1):
            for at in range(0, count >> level, LANES):
                pairs = add_pairs(load(backward, earlier + 2 * at), load(backward, earlier + 2 * at + LANES))
                store(backward, earlier + at, pairs)

    def _combine(self, symbol: int, sizes: _Sizes) -> Lanes:
        """Hand on the symbol's posteriors. Returns lanes that sum to the squared distance to expect of it."""
        states, count, posteriors = sizes.states, sizes.states << sizes.bits, self.posteriors
        for state in range(0, states, LANES):
            after = load(self.forward, (symbol + 1 & STRIDE - 1) * states + state)
            store(self.joint, state, after * load(self.backward, self._turn(symbol, sizes) + state))
        share = f32(1) / posteriors.marginalize(symbol, self.joint, sizes.bits, states)
        expected, reals, imaginaries = spread(0), spread(0), spread(0)
        for state in range(0, states, LANES):
            later = load(self.backward, self._turn(symbol, sizes) + state) * (share * self.scales[symbol & STRIDE - 1])
            for branch in range(state, count, states):
                real, imaginary, squares = self._misses(symbol, branch, sizes)
                weights = load(self.likelihoods, self._row(symbol, sizes) + branch) * later
                weights *= self._before(symbol, branch, sizes)
                expected = fma(weights, squares, expected)
                if sizes.doubtful:
                    reals, imaginaries = fma(weights, real, reals), fma(weights, imaginary, imaginaries)
        if sizes.doubtful:
            posteriors.believe(symbol, self.joint, share, -totals(reals, imaginaries, sizes.rails))
        return at_most(expected, _LARGEST_SQUARE)


@inline
def _scale(values: Floats, first: int, count: int) -> Lanes:
    """About one over the largest of them."""
    largest = load(values, first)
    for at in range(first + LANES, first + count, LANES):
        largest = at_least(load(values, at), largest)
    return rough_reciprocal(spread(highest(largest)))
