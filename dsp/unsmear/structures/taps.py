"""Delay lines, and weights on a window that slides along one."""

from typing import Any

from numpy.typing import NDArray

from unsmear.jit.buffers import copy
from unsmear.jit.compiling import f32, outline
from unsmear.jit.lanes import LANES, Lanes, fma, load, spread, store
from unsmear.jit.parts import Doubles, Floats, Part, Size, Static
from unsmear.jit.rails import STRIDE, quarter_back, rail_of, turned_back, write

# Each array of weights holds these generations, one after another: the weights that learn; those that the detector
# works with during this stride; those of the last review; the latest snapshot and the one before; those that training
# left; and the first ones.
LIVE, PUBLISHED, REVIEWED, RECENT, TRUSTED, TRAINED, INITIAL = range(7)
GENERATIONS = 7

PENDING = 8
"""Slots in a ring of values that wait out the lag."""


class Weights(Part):
    """The weights in use, older copies to go back to, and those to start from."""

    size: Size
    values: Floats

    def copy(self, source: int, target: int) -> None:
        for at in range(0, self.size, LANES):
            store(self.values, target * self.size + at, load(self.values, source * self.size + at))

    def generations(self) -> NDArray[Any]:
        """In Python, a view with a row for each generation."""
        return self.values.reshape(GENERATIONS, -1)


class Taps(Part):
    """A line of inputs, and for each output rail a row of weights on a window of it, oldest input first.

    The line holds one stride's inputs from `origin` on, and before that as many older ones as a window needs. Windows
    are padded to whole vectors on their old side, so nothing is read that has not arrived yet.
    """

    rails: Static[int]
    turns: Static[bool]
    """The inputs are complex samples, which follow the carrier's phase."""
    known_width: Static[int]
    """`width` where that is a few vectors, so that its loops compile away; otherwise zero."""
    count: Size
    width: Size
    """`count`, padded."""
    advance: Size
    """Inputs that each symbol adds to the line."""
    origin: Size
    first_end: Size
    """Where in the line the window of a stride's first symbol ends."""
    line: Floats
    adapts: Floats
    """One for each weight that learns; zero for padding."""
    weights: Weights

    def span(self) -> int:
        return self.known_width or self.width

    def end(self, symbol: int) -> int:
        """Where the window of this symbol of the stride ends."""
        return self.first_end + symbol * self.advance

    def start(self, symbol: int) -> int:
        """Where it starts, padding included."""
        return self.end(symbol) - self.span()

    def row(self, generation: int, rail: int) -> int:
        """Where a rail's weights start."""
        return (generation * self.rails + rail) * self.span()

    def push(self, symbol: int, value: complex) -> None:
        write(self.line, self.origin + symbol * self.rails, self.rails, value)

    def weigh(self, symbol: int, generation: int, real: Lanes, imaginary: Lanes, turned: bool) -> tuple[Lanes, Lanes]:
        """These plus each rail of the weighted window, lane by lane. It may be `turned` back by a quarter first."""
        start, row = self.start(symbol), self.row(generation, 0)
        for at in range(0, self.span(), LANES):
            inputs = quarter_back(load(self.line, start + at)) if turned else load(self.line, start + at)
            real = fma(load(self.weights.values, row + at), inputs, real)
            if self.rails == 2:
                imaginary = fma(load(self.weights.values, row + self.span() + at), inputs, imaginary)
        return real, imaginary

    def weigh_serially(self, symbol: int, generation: int, newest: int) -> complex:
        """The weighted window less its `newest` inputs, which may only just be stored: a vector load would stall."""
        start, row, real, imaginary = self.start(symbol), self.row(generation, 0), f32(0), f32(0)
        for at in range(self.span() - self.count, self.span() - newest, self.rails):
            for place in range(at, at + self.rails):
                real = fma(self.weights.values[row + place], self.line[start + place], real)
                if self.rails == 2:
                    imaginary = fma(self.weights.values[row + self.span() + place], self.line[start + place], imaginary)
        return complex(real, imaginary)

    def energy(self, symbol: int, sums: Lanes) -> Lanes:
        """`sums` plus the squares of the window, lane by lane."""
        start = self.start(symbol)
        for at in range(0, self.span(), LANES):
            inputs = load(self.line, start + at)
            sums = fma(inputs * load(self.adapts, at), inputs, sums)
        return sums

    def nudge(self, symbol: int, amount: complex) -> None:
        """Add the window, times each rail of `amount`, to that rail's weights."""
        start, weights = self.start(symbol), self.weights.values
        for at in range(0, self.span(), LANES):
            inputs = load(self.line, start + at) * load(self.adapts, at)
            for rail in range(self.rails):
                place = rail * self.span() + at
                store(weights, place, fma(rail_of(amount, rail), inputs, load(weights, place)))

    def descend(self, amounts: Floats) -> Lanes:
        """`nudge` for each symbol of the stride, with the sums kept in registers. Returns the squares of the moves."""
        weights, squares = self.weights.values, spread(0)
        for at in range(0, self.span(), LANES):
            real, imaginary = self._gradients(at, amounts)
            for rail in range(self.rails):
                move, place = (imaginary if rail else real) * load(self.adapts, at), rail * self.span() + at
                store(weights, place, load(weights, place) + move)
                squares = fma(move, move, squares)
        return squares

    def _gradients(self, at: int, amounts: Floats) -> tuple[Lanes, Lanes]:
        """For each rail, one vector of the windows times the amounts. Sums take turns, so that none waits long."""
        first, second, third, fourth = spread(0), spread(0), spread(0), spread(0)
        for place in range(0, STRIDE * self.rails, 4):
            first = fma(self._inputs(at, place), amounts[place], first)
            second = fma(self._inputs(at, place + 1), amounts[place + 1], second)
            third = fma(self._inputs(at, place + 2), amounts[place + 2], third)
            fourth = fma(self._inputs(at, place + 3), amounts[place + 3], fourth)
        real, imaginary = first + third, second + fourth
        return (real, imaginary) if self.rails == 2 else (real + imaginary, real)

    def _inputs(self, at: int, place: int) -> Lanes:
        return load(self.line, self.start(place >> self.rails - 1) + at)

    @outline
    def gather(self, symbol: int, inputs: Doubles, first: int) -> int:
        """Copy the window into `inputs` from `first` on, and return where it ends."""
        start, padding = self.start(symbol), self.width - self.count
        for at in range(padding, self.width):
            inputs[first + at - padding] = self.line[start + at] * self.adapts[at]
        return first + self.count

    @outline
    def scatter(self, gains: Doubles, first: int, amount: complex) -> int:
        """Add `gains` from `first` on, times each rail of `amount`, to the weights, and return where they end."""
        for rail in range(self.rails):
            row = (rail + 1) * self.width - self.count
            for at in range(self.count):
                self.weights.values[row + at] += f32(gains[first + at]) * rail_of(amount, rail)
        return first + self.count

    def couple_rails(self, since: int, share: float) -> None:
        """Of what no complex filter can express in the live weights, keep that of generation `since` and this share of
        the rest. With `since` live too, keep only the share.
        """
        rows, width, old = self.weights.values, self.width, self.row(since, 0)
        for at in range(0, width, LANES):
            in_phase, quadrature = load(rows, at), quarter_back(load(rows, width + at))
            kept = (load(rows, old + at) - quarter_back(load(rows, old + width + at))) * f32(since != LIVE)
            improper, proper = fma(in_phase - quadrature - kept, share, kept) * 0.5, (in_phase + quadrature) * 0.5
            store(rows, at, proper + improper)
            store(rows, width + at, quarter_back(improper - proper))

    def shift(self, phasor: complex) -> None:
        """Make room for the next stride. Complex samples that stay are turned back by `phasor`."""
        if self.turns:
            for at in range(0, self.origin, LANES):
                inputs = load(self.line, at + STRIDE * self.advance)
                store(self.line, at, turned_back(inputs, phasor.real, phasor.imag))
        else:
            copy(self.line, 0, self.line, STRIDE * self.advance, self.origin)

    def clear(self) -> None:
        for at in range(0, self.origin, LANES):
            store(self.line, at, spread(0))

    def unpadded(self, floats_each: int) -> NDArray[Any]:
        """In Python, a view of the weights: (generations, rails, inputs, floats_each), the newest input's first."""
        rows = self.weights.values.reshape(GENERATIONS, self.rails, self.width)[..., self.width - self.count :]
        return rows.reshape(GENERATIONS, self.rails, -1, floats_each)[:, :, ::-1]
