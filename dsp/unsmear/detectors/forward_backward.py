"""The forward-backward algorithm (Bahl, Cocke, Jelinek and Raviv), which gives a trellis's soft values."""

from typing import Final, NamedTuple, Self

from unsmear.detectors.branches import Branches
from unsmear.detectors.posteriors import GAUSSIAN, UNLIKELY, Posteriors, likelihood
from unsmear.jit.compiling import f32, inline
from unsmear.jit.integers import load_repeated, rough_reciprocal
from unsmear.jit.lanes import LANES, Lanes, add_pairs, at_least, at_most, fma, highest, load, spread, store, total
from unsmear.jit.parts import Floats, Scratch
from unsmear.jit.rails import STRIDE
from unsmear.jit.sharing import Shared, shared
from unsmear.structures.geometry import Geometry, floats

_FLOOR = f32(1e-13)  # of a state: two of them and a likelihood multiply within float32's range
_LARGEST_SQUARE = 16  # so that one outlier cannot sway the noise's estimate


class _Sizes(NamedTuple):
    rails: int
    bits: int
    states: int
    prunes: bool


class ForwardBackward(Shared):
    """Goes on through a group of the oldest symbols, and meanwhile back from the newest; then back through the group.

    A step's results are scaled to the largest of the step before, which is known sooner than their own.
    """

    posteriors: Posteriors
    branches: Branches
    rails: Final[int]
    states: Final[int]
    prunes: Final[bool]
    latency: Final[int]
    group: Final[int]
    forward: Floats
    """The probability of each state before the next symbol, given all earlier ones."""
    likelihoods: Floats
    """For each of the last `STRIDE` symbols received, by branch."""
    running: bool = False
    """Those two are up to date."""
    reached: Scratch
    """As `forward`, before each symbol of the group, and after the last."""
    squares: Scratch
    """After each, that times the squared distance to expect of the symbol."""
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
            forward=floats(states),
            reached=floats((group + 1) * states),
            squares=floats(group * states),
            likelihoods=floats(STRIDE * states << shape.bits),
            backward=floats(states << shape.bits),
        )

    @shared
    def weigh(self, first: int, state: int) -> None:
        """The posteriors from `first` to the end of its group. `state` is the one decided before it."""
        if not self.running:
            for at in range(self.states):
                self.forward[at] = 1 if at == state else UNLIKELY
        if self.prunes:
            self._weigh(first, _Sizes(self.rails, self.posteriors.bits, self.states, True))
        else:  # the sizes are then known, and their loops compile away
            self._weigh(first, _Sizes(1, 1, LANES, False))
        self.running = True

    def _weigh(self, first: int, sizes: _Sizes) -> None:
        count, newest, states = self.group - (first & (self.group - 1)), first + self.latency - 1, sizes.states
        for symbol in range(max(newest + 1 - self.group, first) if self.running else first, newest + 1):
            self._take_in(symbol, sizes)
        for at in range(0, states, LANES):
            store(self.reached, at, load(self.forward, at))
            store(self.backward, self._turn(newest, sizes) + at, spread(1))
        scale = _scale(self.reached, 0, states)
        for step in range(max(count, self.latency - count)):
            if step < count:
                self._step_on(first + step, step, scale, sizes)
                scale = _scale(self.reached, (step + 1) * states, states)
            if step < self.latency - count:
                self._step_back(newest - step, sizes)
        for at in range(0, states, LANES):
            store(self.forward, at, load(self.reached, count * states + at))
        squares = spread(0)
        for slot in range(count - 1, -1, -1):
            squares += self._combine(first + slot, slot, sizes)
            self._step_back(first + slot, sizes)
        self.posteriors.expected_squares += total(squares)

    def _turn(self, symbol: int, sizes: _Sizes) -> int:
        """Where `backward` has what follows this symbol."""
        return (symbol & 1) * sizes.states << sizes.bits - 1

    def _row(self, symbol: int, sizes: _Sizes) -> int:
        """Where `likelihoods` has this symbol's."""
        return (symbol & (STRIDE - 1)) * sizes.states << sizes.bits

    def _take_in(self, symbol: int, sizes: _Sizes) -> None:
        scale = GAUSSIAN * f32(sizes.rails) / self.posteriors.noise
        for branch in range(0, sizes.states << sizes.bits, LANES):
            exponents = (self._distances(symbol, branch, sizes) + load(self.branches.penalties, branch)) * scale
            store(self.likelihoods, self._row(symbol, sizes) + branch, likelihood(exponents))

    def _distances(self, symbol: int, branch: int, sizes: _Sizes) -> Lanes:
        """The symbol's squared distances from a vector of branches, each in units of its own variance."""
        branches = self.branches
        if sizes.prunes:
            row = (symbol & (STRIDE - 1)) * sizes.rails * sizes.states + (branch >> sizes.bits)
            real = load_repeated(branches.completed, row, sizes.bits)
            imaginary = load_repeated(branches.completed, row + (sizes.rails - 1) * sizes.states, sizes.bits)
        else:
            real = imaginary = spread(branches.received[symbol])
        distances = branches.distances(branch, real, imaginary, sizes.rails, sizes.states << sizes.bits)
        return distances * load(branches.precisions, branch)

    def _step_on(self, symbol: int, slot: int, scale: Lanes, sizes: _Sizes) -> None:
        states, bits = sizes.states, sizes.bits
        for state in range(0, states, LANES):
            reached, squares = spread(-0.0), spread(-0.0)
            for branch in range(state, states << bits, states):
                weights = load(self.likelihoods, self._row(symbol, sizes) + branch)
                weights *= load_repeated(self.reached, slot * states + (branch >> bits), bits)
                reached, squares = reached + weights, fma(weights, self._distances(symbol, branch, sizes), squares)
            store(self.reached, (slot + 1) * states + state, fma(reached, scale, _FLOOR))
            store(self.squares, slot * states + state, squares * scale)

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

    def _combine(self, symbol: int, slot: int, sizes: _Sizes) -> Lanes:
        """Hand on the symbol's posteriors. Returns lanes that sum to the squared distance to expect of it."""
        squares, first = spread(-0.0), (slot + 1) * sizes.states
        for state in range(0, sizes.states, LANES):
            later = load(self.backward, self._turn(symbol, sizes) + state)
            store(self.reached, state, load(self.reached, first + state) * later)
            squares = fma(load(self.squares, slot * sizes.states + state), later, squares)
        whole = self.posteriors.marginalize(symbol, self.reached, sizes.bits, sizes.states)
        return at_most(squares * (f32(1) / whole), _LARGEST_SQUARE)


@inline
def _scale(values: Floats, first: int, count: int) -> Lanes:
    """About one over the largest of them."""
    largest = load(values, first)
    for at in range(first + LANES, first + count, LANES):
        largest = at_least(load(values, at), largest)
    return rough_reciprocal(spread(highest(largest)))
