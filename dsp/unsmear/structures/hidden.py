"""One hidden layer with its output weights, trained by backpropagation. Each lane of a vector is a unit."""

from typing import Any, Final, TypeVar

import numpy as np
from numpy.typing import NDArray

from unsmear.jit.arithmetic import half_tanh
from unsmear.jit.compiling import f32, outline
from unsmear.jit.lanes import LANES, Lanes, at_most, fma, load, padded, spread, store, total, where_less, with_sign
from unsmear.jit.parts import Floats, Part, Size, Static
from unsmear.jit.rails import STRIDE, rail_of, read, totals
from unsmear.structures.geometry import Geometry, floats, weights
from unsmear.structures.taps import Taps, Weights

_MEAN_ACTIVITY = 0.8  # that of |x| for a Gaussian of unit power
_CEILING = 3.0  # without one, a large step can set both layers growing without bound


class HiddenLayer(Part):
    """Units with the activation |x| - 0.8, which is cheap, has about zero mean, and bends where a folded channel does.

    For each vector of units, `weights` has one row for each rail's output weights, then one for the biases, one for
    each sample seen and one for each symbol fed back.
    """

    rails: Static[int]
    narrow: Static[bool]
    """The units fit one vector."""
    has_momentum: Static[bool]
    width: Size
    seen: Size
    """How many floats of the forward window are inputs."""
    fed_back: Size
    """And how many of the feedback's."""
    momentum: Final[float]
    output_shares: Final[Floats]
    """Each output weight's share of the step; zero for padding."""
    weights: Weights
    velocities: Floats
    sums: Floats
    """The units' weighted sums for the symbols whose updates are pending."""
    focus: int
    """How many floats of the forward window are newer than those seen."""

    def activate(self, sums: Lanes) -> Lanes:
        return at_most(abs(sums), _CEILING) - _MEAN_ACTIVITY

    def slope(self, sums: Lanes) -> Lanes:
        return where_less(abs(sums), _CEILING, with_sign(1, sums), 0)

    def weigh_samples(self, symbol: int, samples: Taps) -> None:
        """Start the units' sums."""
        for unit in range(0, self._span(), LANES):
            row = self._first_row(unit) + (self.rails + 1) * LANES
            biases, first = load(self.weights.values, row - LANES), self._first_sample(symbol, samples)
            store(self.sums, self._slot(symbol) + unit, self._add(biases, row, samples.line, first, self.seen))

    def weigh_past(self, symbol: int, past: Taps) -> None:
        """Complete them with the symbols fed back."""
        for unit in range(0, self._span(), LANES):
            row = self._first_row(unit) + (self.rails + 1 + self.seen) * LANES
            place, first = self._slot(symbol) + unit, past.end(symbol) - self.fed_back
            store(self.sums, place, self._add(load(self.sums, place), row, past.line, first, self.fed_back))

    def _add(self, sums: Lanes, row: int, line: Floats, first: int, count: int) -> Lanes:
        """`sums` plus so many inputs, weighted. Those two apart have a sum of their own, which halves the wait."""
        weights, other = self.weights.values, spread(-0.0)
        for at in range(0, count - 1, 2):
            other = fma(load(weights, row + at * LANES), line[first + at], other)
            sums = fma(load(weights, row + (at + 1) * LANES), line[first + at + 1], sums)
        if count & 1:
            other = fma(load(weights, row + (count - 1) * LANES), line[first + count - 1], other)
        return sums + other

    def output(self, symbol: int) -> complex:
        """From those sums."""
        real, imaginary = spread(-0.0), spread(-0.0)
        for unit in range(0, self._span(), LANES):
            row = self._first_row(unit)
            activity = self.activate(load(self.sums, self._slot(symbol) + unit))
            real = fma(load(self.weights.values, row), activity, real)
            if self.rails == 2:
                imaginary = fma(load(self.weights.values, row + LANES), activity, imaginary)
        return totals(real, imaginary, self.rails)

    def backward_pass(self, symbol: int, samples: Taps, past: Taps, amount: complex) -> None:
        """Move every weight down the gradient; `amount` is the step times the error at the output's sum."""
        self.move_outer(symbol, amount)
        for unit in range(0, self._span(), LANES):
            self._move_inner(symbol, unit, samples, past, (self._deltas(symbol, unit),))

    def move_outer(self, symbol: int, amount: complex) -> None:
        """The first half of that, which leaves each unit's delta in place of its sum."""
        for unit in range(0, self._span(), LANES):
            sums, pull, row = load(self.sums, self._slot(symbol) + unit), spread(-0.0), self._first_row(unit)
            for rail in range(self.rails):
                pull = fma(load(self.weights.values, row), rail_of(amount, rail), pull)
                row = self.move(row, self.activate(sums) * load(self.output_shares, unit), rail_of(amount, rail))
            deltas = pull * self.slope(sums)
            self.move(row, deltas, f32(1))
            store(self.sums, self._slot(symbol) + unit, deltas)

    def backward_stride(self, samples: Taps, past: Taps, amounts: Floats) -> None:
        """`backward_pass` for each symbol of a stride."""
        for symbol in range(STRIDE):
            self.move_outer(symbol, read(amounts, symbol * self.rails, self.rails))
        for unit in range(0, self._span(), LANES):
            for symbol in range(0, STRIDE, 4):
                self._move_inner_by_four(symbol, unit, samples, past)

    @outline
    def _move_inner_by_four(self, symbol: int, unit: int, samples: Taps, past: Taps) -> None:
        """Four symbols at a time save most of the loads and stores."""
        first, second = self._deltas(symbol, unit), self._deltas(symbol + 1, unit)
        deltas = first, second, self._deltas(symbol + 2, unit), self._deltas(symbol + 3, unit)
        self._move_inner(symbol, unit, samples, past, deltas)

    def _move_inner(self, symbol: int, unit: int, samples: Taps, past: Taps, deltas: tuple[Lanes, ...]) -> None:
        row = self._first_row(unit) + (self.rails + 1) * LANES
        self._move_rows(row, samples, self._first_sample(symbol, samples), self.seen, deltas)
        self._move_rows(row + self.seen * LANES, past, past.end(symbol) - self.fed_back, self.fed_back, deltas)

    def _move_rows(self, row: int, inputs: Taps, first: int, count: int, deltas: tuple[Lanes, ...]) -> None:
        for at in range(first, first + count):
            moved = self._start(row)
            for later in range(len(deltas)):
                moved = fma(deltas[later], inputs.line[at + later * inputs.advance], moved)
            row = self._finish(row, moved)

    def _deltas(self, symbol: int, unit: int) -> Lanes:
        return load(self.sums, self._slot(symbol) + unit)

    def _first_row(self, unit: int) -> int:
        return unit * (self.rails + 1 + self.seen + self.fed_back)

    def move(self, row: int, direction: Lanes, distance: float) -> int:
        """Update one row of weights, and return where the next starts."""
        return self._finish(row, fma(direction, distance, self._start(row)))

    def _start(self, row: int) -> Lanes:
        """What an update is added to."""
        return load(self.velocities, row) * self.momentum if self.has_momentum else load(self.weights.values, row)

    def _finish(self, row: int, moved: Lanes) -> int:
        if self.has_momentum:
            store(self.velocities, row, moved)
            moved += load(self.weights.values, row)
        store(self.weights.values, row, moved)
        return row + LANES

    def _first_sample(self, symbol: int, samples: Taps) -> int:
        return samples.end(symbol) - max(0, min(self.focus, samples.count - self.seen)) - self.seen

    def _span(self) -> int:
        return LANES if self.narrow else self.width

    def _slot(self, symbol: int) -> int:
        return (symbol & STRIDE - 1) * self._span()

    def rows(self) -> NDArray[Any]:
        """In Python, a view of the weights: (generations, rows, vectors of units, lanes)."""
        count = self.rails + 1 + self.seen + self.fed_back
        values = self.weights.generations()[:, : count * self.width]
        return values.reshape(len(values), -1, count, LANES).transpose(0, 2, 1, 3)


class LogisticLayer(HiddenLayer):
    """The published network's units. A last row of `weights` for each rail sums to that output's bias."""

    def activate(self, sums: Lanes) -> Lanes:
        return fma(half_tanh(sums), 0.5, 0.5)

    def slope(self, sums: Lanes) -> Lanes:
        activity = self.activate(sums)
        return activity * (1 - activity)

    def output_bias(self, rail: int) -> float:
        return f32(total(load(self.weights.values, self._bias_row(rail))))

    def move_output_biases(self, amount: complex) -> None:
        for rail in range(self.rails):
            self.move(self._bias_row(rail), spread(1 / LANES), rail_of(amount, rail))

    def _bias_row(self, rail: int) -> int:
        return self.weights.size - (self.rails - rail) * LANES


Layer = TypeVar("Layer", bound=HiddenLayer)


def hidden_layer(shape: Geometry, layer: type[Layer], output_share: float) -> Layer:
    """`output_share` is the share of the step that the output weights take."""
    settings, rails, random = shape.settings, shape.rails, np.random.default_rng(shape.settings.seed)
    width, seen = padded(settings.hidden), settings.hidden_taps * shape.channels
    fed_back = settings.feedback_taps * rails
    inputs, present = seen + fed_back, np.arange(width) < settings.hidden
    rows = random.uniform(-1, 1, (rails + 1 + inputs, width)) * present
    if not shape.published:
        rows[:rails] = 0  # so that the network starts as its linear path
        rows[rails + 1 :] *= np.sqrt(3 * shape.parts / inputs)  # and each unit's sum has about unit power
    values = rows.reshape(len(rows), -1, LANES).transpose(1, 0, 2).ravel()
    if shape.published:
        values = np.append(values, np.repeat(random.uniform(-1, 1, rails) / LANES, LANES))
    return layer(
        rails=rails,
        narrow=width == LANES,
        has_momentum=bool(settings.momentum),
        width=width,
        seen=seen,
        fed_back=fed_back,
        momentum=settings.momentum or 0.0,
        output_shares=(present * output_share).astype(np.float32),
        weights=weights(values),
        velocities=floats(len(values) if settings.momentum else 0),
        sums=floats(STRIDE * width),
        focus=settings.delay * shape.advance - settings.hidden_taps // 2 * shape.channels,
    )
