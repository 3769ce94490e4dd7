"""The network on the symbols' side of a trellis, where it predicts the distortion in what is received.

It never sees a sample, so it cannot learn to hide noise: its least squares is maximum likelihood, and it may learn from
decisions for as long as the link runs. A *window* is a run of labels, as a number whose lowest digit is the newest.
"""

from typing import Final, Self

import numpy as np

from unsmear.jit.buffers import copy
from unsmear.jit.compiling import f32, inline
from unsmear.jit.integers import lane_indices, permuted
from unsmear.jit.lanes import LANES, Lanes, fma, load, padded, spread, square_root, store, total
from unsmear.jit.parts import Floats, Integers, Scratch, Size, Static
from unsmear.jit.rails import STRIDE, ZERO, clipped, rail_of, read, totals, write
from unsmear.jit.sharing import Shared, shared
from unsmear.structures.geometry import Geometry, floats

TAIL = 4
"""Outputs that reach one sample through the filter after the distortion. More gained nothing."""

_CHORD = 0.7  # a unit's slope at its usual level, which is taken out: what is linear would only slow the learning
_INNER_ENERGY = f32(0.1)  # of each input to the inner weights, for output weights of unit energy
_LEAST_ENERGY = f32(0.03)  # of the output weights, as far as the inner step is concerned
_LARGEST = 2  # error or output: a glitch must not swing the weights
_REFRESH = 2  # symbols for each window, from one tabulation to the next


@inline
def straighten(values: Floats, count: int, points: Floats, bits: int, rails: int, symbols: int) -> None:
    """From a table of `count` windows for each rail, take what is linear in the newest `symbols` of these points."""
    for line in range(symbols * rails * rails):
        first, axis, shift = line % rails * count, line // rails % rails << bits, line // (rails * rails) * bits
        products, energies = spread(0), spread(1e-9)
        for window in range(0, count, LANES):
            sent = _points_in(points, axis, window, shift, bits)
            products, energies = fma(load(values, first + window), sent, products), fma(sent, sent, energies)
        slope = total(products) / total(energies)
        for window in range(0, count, LANES):
            sent = _points_in(points, axis, window, shift, bits)
            store(values, first + window, fma(sent, -slope, load(values, first + window)))


@inline
def _points_in(points: Floats, axis: int, window: int, shift: int, bits: int) -> Lanes:
    """A rail of the symbol whose label starts at bit `shift`, in a vector of windows."""
    labels = (lane_indices() | window) >> shift & (1 << bits) - 1
    return permuted(load(points, axis + (window >> shift & (1 << bits) - 1 & -LANES)), labels)


def centred_points(shape: Geometry) -> Floats:
    """Each rail of the points, less their mean. A vector may start at the last rail."""
    points = shape.points - shape.points.mean()
    return np.concatenate([points.real, points.imag, floats(LANES)])


class Network(Shared):
    """One hidden layer, with a unit in each lane. Its outputs are tabulated, so that the search never runs it.

    A unit has a sum s on each rail and gives s / √(1 + |s|²), which squeezes the modulus and keeps the phase.
    """

    rails: Static[int]
    bits: Size
    span: Size
    """Symbols in a window."""
    windows: Size
    width: Size
    """Units, padded."""
    lags: Size
    """Of the tail, the output's own included."""
    linear_symbols: Size
    """Those whose linear share the trellis's target has."""
    step_share: Final[float]
    points: Final[Floats]
    inner: Floats
    """For each rail of the sums, a row of biases and one for each rail of each symbol, the newest first."""
    outer: Floats
    """For each rail of the output, a row for each rail of the units."""
    tail: Floats
    """For each lag, a matrix from the output's rails to those received. The first is the identity."""
    outputs: Floats
    """For each rail and window, without what is linear."""
    awake: bool = False
    due: int = 0
    """Symbols until those are tabulated again."""
    taken_out: float = 0.0
    """The mean squared error by which it did better than a linear model, when it was fitted."""
    history: Floats
    """For each symbol of the stride and the few before, how far the output has moved from the table's."""
    errors: Scratch
    sums: Scratch
    """For each symbol of the stride, the units' sums on each rail and then their squeeze."""

    @classmethod
    def of(cls, shape: Geometry) -> Self:
        settings, rails = shape.settings, shape.rails
        span, width = shape.trellis_memory + 1, padded(settings.hidden or 0)
        span = max(span, shape.network_span) if shape.may_prune else span
        windows = len(shape.points) ** span
        return cls(
            rails=rails,
            bits=shape.bits,
            span=span,
            windows=windows,
            width=width,
            lags=TAIL if shape.may_prune else 1,  # or else there are no survivors to feed a tail back
            linear_symbols=min(span, settings.feedback_taps + 1),
            step_share=1 / (1 - (settings.momentum or 0)),  # which is all that momentum comes to over a stride
            points=centred_points(shape),
            inner=floats(rails * (1 + span * rails) * width),
            outer=floats(rails * rails * width),
            tail=np.pad(np.eye(rails, dtype=np.float32).ravel(), (0, (TAIL - 1) * rails * rails)),
            outputs=floats((rails * windows + LANES) * (width > 0)),
            history=floats((TAIL + STRIDE) * rails),
            errors=floats((STRIDE + TAIL) * rails),
            sums=floats(STRIDE * (rails + 1) * width),
        )

    def output(self, window: int) -> complex:
        window &= self.windows - 1
        return complex(self.outputs[window], self.outputs[self.windows + window] if self.rails == 2 else f32(0))

    def echo(self, earlier: int) -> complex:
        """What these labels leave, through the tail, in the sample of the next."""
        echo = ZERO
        for lag in range(1, self.lags):
            echo += self._through(lag, self.output(earlier >> (lag - 1) * self.bits), False)
        return echo

    def expect(self, window: int) -> complex:
        return self.output(window) + self.echo(window >> self.bits)

    def _through(self, lag: int, value: complex, backwards: bool) -> complex:
        if self.rails == 1:
            return complex(self.tail[lag] * value.real, f32(0))
        tail, at = self.tail, 4 * lag
        real = fma(tail[at + 1 + backwards], value.imag, tail[at] * value.real)
        return complex(real, fma(tail[at + 2 - backwards], value.real, tail[at + 3] * value.imag))

    def _input(self, window: int, at: int) -> float:
        label = window >> (at >> self.rails - 1) * self.bits & (1 << self.bits) - 1
        return f32(self.points[((at & self.rails - 1) << self.bits) + label])

    def _forward(self, window: int, symbol: int) -> tuple[complex, Lanes]:
        """The output, and the squares of the units."""
        rails, width, rows = self.rails, self.width, 1 + self.span * self.rails
        real, imaginary, squares = spread(0), spread(0), spread(0)
        for unit in range(0, width, LANES):
            along, across = load(self.inner, unit), load(self.inner, rows * width + unit) if rails == 2 else spread(0)
            for at in range(rows - 1):
                value, row = self._input(window, at), (1 + at) * width + unit
                along = fma(load(self.inner, row), value, along)
                across = fma(load(self.inner, rows * width + row), value, across) if rails == 2 else across
            squeeze = 1 / square_root(fma(along, along, fma(across, across, 1)))
            store(self.sums, (symbol * (rails + 1) + rails) * width + unit, squeeze)
            for rail in range(rails):
                store(self.sums, (symbol * (rails + 1) + rail) * width + unit, across if rail else along)
                activity = (across if rail else along) * (squeeze - _CHORD)
                real, squares = (
                    fma(load(self.outer, rail * width + unit), activity, real),
                    fma(activity, activity, squares),
                )
                imaginary = (
                    fma(load(self.outer, (2 + rail) * width + unit), activity, imaginary) if rails == 2 else real
                )
        return totals(real, imaginary, rails), squares

    @shared
    def tabulate(self) -> None:
        rails, outputs, count = self.rails, self.outputs, self.windows
        for window in range(count):
            output = self._forward(window, 0)[0]
            for rail in range(rails):
                outputs[rail * count + window] = clipped(rail_of(output, rail), 4 * _LARGEST)
        straighten(outputs, count, self.points, self.bits, rails, self.linear_symbols)
        for first in range(0, rails * count, count):
            sums = spread(0)
            for at in range(first, first + count, LANES):
                sums += load(outputs, at)
            for at in range(first, first + count, LANES):
                store(outputs, at, load(outputs, at) - total(sums) / f32(count))
        self.due = max(_REFRESH * count, 8 * STRIDE)

    @shared
    def learn(self, windows: Integers, misses: Floats, steps: Floats, first: int) -> None:
        """Backpropagate the error of each of a stride of symbols with its own step. `misses` are those of the table."""
        rails, squares, spread_out = self.rails, spread(0), f32(0)
        copy(self.history, 0, self.history, STRIDE * rails, TAIL * rails)
        for symbol in range(STRIDE):
            window, error = windows[first + symbol], read(misses, (first + symbol) * rails, rails)
            output, units = self._forward(window, symbol)
            write(self.history, (TAIL + symbol) * rails, rails, output - self.output(window))
            for lag in range(self.lags):
                error -= self._through(lag, read(self.history, (TAIL + symbol - lag) * rails, rails), False)
            for rail in range(rails):
                self.errors[symbol * rails + rail] = clipped(rail_of(error, rail), _LARGEST) * steps[first + symbol]
            squares += units
        for at in range(self.lags * rails * rails):
            spread_out = fma(self.tail[at], self.tail[at], spread_out)
        self.due -= STRIDE
        # Each layer's step is divided by the energy of its gradient, so that one step suits any link.
        share, weights = self.step_share * f32(rails) / spread_out, spread(0)
        for at in range(0, rails * rails * self.width, LANES):
            weights = fma(load(self.outer, at), load(self.outer, at), weights)
        outer_share = share * f32(STRIDE) / (total(squares) + f32(1))
        inner_share = share / (_INNER_ENERGY * f32(1 + self.span * rails) * (total(weights) + _LEAST_ENERGY))
        for symbol in range(STRIDE):
            gradient = ZERO
            for lag in range(min(self.lags, STRIDE - symbol)):
                gradient += self._through(lag, read(self.errors, (symbol + lag) * rails, rails), True)
            self._backward(windows[first + symbol], symbol, gradient, outer_share, inner_share)

    def _backward(self, window: int, symbol: int, gradient: complex, outer: float, inner: float) -> None:
        rails, width, rows = self.rails, self.width, 1 + self.span * self.rails
        for unit in range(0, width, LANES):
            place = symbol * (rails + 1) * width + unit
            squeeze, along = load(self.sums, place + rails * width), load(self.sums, place)
            across = load(self.sums, place + width) if rails == 2 else spread(0)
            pull = self._pull(unit, along * (squeeze - _CHORD) * outer, gradient)
            other = self._pull(width + unit, across * (squeeze - _CHORD) * outer, gradient) if rails == 2 else pull
            bend = fma(pull, along, other * across) * squeeze * squeeze * squeeze
            for rail in range(rails):
                deltas = ((other if rail else pull) * (squeeze - _CHORD) - (across if rail else along) * bend) * inner
                row = rail * rows * width + unit
                store(self.inner, row, load(self.inner, row) + deltas)
                for at in range(rows - 1):
                    row += width
                    store(self.inner, row, fma(deltas, self._input(window, at), load(self.inner, row)))

    def _pull(self, row: int, direction: Lanes, gradient: complex) -> Lanes:
        """Move the output weights of one rail of some units, and return the gradient that they pass back."""
        rails, pull = self.rails, spread(0)
        for rail in range(rails):
            weights = load(self.outer, row + rail * rails * self.width)
            store(self.outer, row + rail * rails * self.width, fma(direction, rail_of(gradient, rail), weights))
            pull = fma(weights, rail_of(gradient, rail), pull)
        return pull
