"""The published network and filter, with nothing added."""

from typing import Any, Final

from unsmear.jit.arithmetic import half_tanh
from unsmear.jit.compiling import f32
from unsmear.jit.lanes import at_most, fma
from unsmear.jit.rails import ZERO, clipped, power, scaled
from unsmear.kinds import STRUCTURES
from unsmear.settings import MAX_TAPS, EqualizerSettings
from unsmear.structures import linear, network
from unsmear.structures.base import HOLD, Guess, Structure, Update, structure_fields
from unsmear.structures.defaults import Resolved
from unsmear.structures.geometry import Geometry
from unsmear.structures.hidden import LogisticLayer, hidden_layer
from unsmear.structures.slicer import Slicer

_CALIBRATION_MEMORY = f32(256)  # symbols: quick enough to follow the output as training makes it grow
_LARGEST_CALIBRATION = 100  # silence would raise it for ever


class PaperNetwork(Structure):
    """The network of Choi, Ko and Hong: logistic units, and the output tanh(u/2) of their weighted sum u."""

    hidden: LogisticLayer
    peak: Final[float]
    """The constellation's outermost level, at which the output saturates."""
    calibration: float = 0.5
    """Scales u to the constellation, for the metrics alone."""

    def look(self, symbol: int) -> None:
        self.hidden.weigh_samples(symbol, self.forward)

    def guess(self, symbol: int, slicer: Slicer, phasor: complex) -> Guess:
        self.hidden.weigh_past(symbol, self.feedback)
        sums = self.hidden.output(symbol)
        real = sums.real + self.hidden.output_bias(0)
        imaginary = sums.imag + self.hidden.output_bias(1) if self.rails == 2 else f32(0)
        soft = complex(self._squash(real), self._squash(imaginary) if self.rails == 2 else f32(0))
        output = scaled(complex(real, imaginary), self.calibration, self.rails)
        return Guess(slicer.decide(soft), soft, output, ZERO, ZERO)

    def _squash(self, value: float) -> float:
        return f32(self.peak * half_tanh(value))

    def learn(self, symbol: int, slicer: Slicer, guess: Guess, update: Update) -> float:
        error, step = update.target - guess.soft, f32(0)
        if update.kind != HOLD:
            step = self.rule.next_step(power(error, self.rails)) * update.step_scale
            self.skipped += step == 0
        deltas = complex(self._delta(guess.soft.real, error.real, step), self._delta(guess.soft.imag, error.imag, step))
        amount = self.defer(1, symbol, deltas)
        if amount != ZERO:
            self.hidden.backward_pass(symbol - self.lag, self.forward, self.feedback, amount)
            self.hidden.move_output_biases(amount)
        overshoot = clipped(guess.output.real * guess.point.real * f32(self.rails) - f32(1), 4)
        self.calibration = at_most(
            fma(overshoot, -self.calibration / _CALIBRATION_MEMORY, self.calibration), _LARGEST_CALIBRATION
        )
        return step

    def _delta(self, soft: float, error: float, step: float) -> float:
        """The output's slope times the error and the step, grouped so that little waits for `soft`."""
        return f32(fma(soft, -soft, self.peak * self.peak) * (error * (step * f32(0.5) / self.peak)))

    def copy_weights(self, source: int, target: int) -> None:
        self.hidden.weights.copy(source, target)


def fill_defaults(values: dict[str, Any], given: EqualizerSettings) -> None:
    spacing = given.samples_per_symbol
    taps = values.setdefault("taps", min(max(4, (given.delay or 0) + 2) * spacing, MAX_TAPS))
    published = {"delay": taps // spacing // 2, "feedback_taps": 0, "lag": 0, "least_squares": False}
    values["supervised"] = False
    if STRUCTURES[given.structure].has_hidden_layer:
        published["hidden"] = 16
        values["hidden_taps"] = min(given.hidden_taps or taps, taps)
    for name, value in published.items():
        values.setdefault(name, value)
    values.setdefault("tracking_step", values.setdefault("step", 1.0 if values["rule"] in ("cil", "coil") else 0.01))


def build(shape: Geometry) -> Structure:
    if not shape.settings.hidden:
        return linear.build(shape)
    peak = float(shape.points.real.max())
    return PaperNetwork(**structure_fields(shape), hidden=hidden_layer(shape, LogisticLayer, 1.0), peak=peak)


def span(settings: Resolved) -> int:
    return network.span(settings) if settings.hidden else 0
