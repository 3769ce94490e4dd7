"""The two multilayer perceptrons: the default, and the published one."""

from typing import Final

from unsmear.kernels.compiling import f32
from unsmear.kernels.hidden import HiddenLayer, LogisticLayer
from unsmear.kernels.lanes import at_least, at_most, fma
from unsmear.kernels.linear import Linear
from unsmear.kernels.rails import ZERO, clipped, power, scaled
from unsmear.kernels.slicer import Slicer
from unsmear.kernels.squashing import half_tanh
from unsmear.kernels.structure import BLIND, HOLD, Guess, Lesson, Structure
from unsmear.kernels.taps import INITIAL, LIVE

_ANCHORING = f32(0.04)  # the share of plain error beside the margin's, without which the output grows for ever
_BLUR_AT_FULL_WEIGHT = f32(0.3)
_SHARPEST = 2.5


class Network(Linear):
    """A hidden layer beside the linear path.

    The linear path minimises its own squared error, as a textbook DFE would. The layer learns only from symbols that
    come near a decision boundary, since lower squared error elsewhere would buy no fewer bit errors.
    """

    hidden: HiddenLayer
    channels: Final[int]
    """Floats in a sample."""
    error_scale: Final[float]
    """Brings a squared error to units of the squared half gap, on one rail."""
    linear_share: Final[float]
    """The linear path's step for each unit of the rule's."""
    step: float
    """The rule's latest step."""
    sharpness: float = 1.0
    softness: float = 1.0
    """The width of the margin, and the weight of the layer: both shrink where the linear path does well alone."""
    listening: bool = True
    """The layer learns. It waits while the linear path finds out which samples matter."""

    def guess(self, symbol: int, slicer: Slicer) -> Guess:
        linear, bend = self.weigh(symbol), self.hidden.forward_pass(symbol, self.forward, self.feedback)
        real = fma(bend.real, self.softness, linear.real)
        soft = complex(real, fma(bend.imag, self.softness, linear.imag) if self.rails == 2 else f32(0))
        return Guess(slicer.decide(soft), soft, linear)

    def learn(self, symbol: int, slicer: Slicer, guess: Guess, lesson: Lesson) -> float:
        linear, step = guess.output, self.step * lesson.pace
        error = lesson.target - linear
        self.adapt(
            symbol, linear, error, lesson.kind, at_most(step, self.rule.base_step * f32(0.05)) * self.linear_share
        )
        # The rule runs late as well. Its chain of arithmetic is as long as the guess's, and would hold up the next.
        output, target = self.defer(1, symbol, guess.soft), self.defer(2, symbol, lesson.target)
        pace = self.defer(3, symbol, complex(lesson.pace, f32(0))).real
        if pace > 0:
            self._backpropagate(symbol - self.lag, slicer, output, target, pace)
        return self.blind_step if lesson.kind == BLIND else step

    def _backpropagate(self, symbol: int, slicer: Slicer, output: complex, target: complex, pace: float) -> None:
        self.step = self.rule.next_step(at_most(power(target - output, self.rails) * self.error_scale, 4))
        if self.step == 0:
            self.skipped += 1
        elif self.listening:
            error = slicer.margin_error(output, target, self.sharpness) + scaled(
                target - output, _ANCHORING, self.rails
            )
            self.hidden.backward_pass(symbol, self.forward, self.feedback, scaled(error, self.step * pace, self.rails))

    def end_stride(self, learnt: int, training_blur: float) -> None:
        self.tidy(learnt)
        self.sharpness = at_most(at_least(_BLUR_AT_FULL_WEIGHT / training_blur, 1), _SHARPEST)
        self.softness = f32(1) / self.sharpness
        if not self.listening and not self.blind:
            self._focus()
            self.listening = not 0 < learnt < 4 * self.solver.count

    def _focus(self) -> None:
        """Centre the layer's view on the sample that the linear path weighs most."""
        weights, width, channels = self.forward.weights.values, self.forward.width, self.channels
        strongest, strength = 0, f32(0)
        for newer in range(self.forward.count):
            if abs(weights[width - 1 - newer]) > strength:
                strongest, strength = newer // channels, abs(weights[width - 1 - newer])
        self.hidden.focus = (strongest - self.hidden.seen // channels // 2) * channels

    def restart(self, blind: bool) -> None:
        self.restart_linear(blind)
        self.hidden.weights.copy(INITIAL, LIVE)
        self.listening = False

    def copy_weights(self, source: int, target: int) -> None:
        self.copy_linear(source, target)
        self.hidden.weights.copy(source, target)


class PaperNetwork(Structure):
    """The network of Choi, Ko and Hong: logistic units, and the output tanh(u/2) of their weighted sum u."""

    hidden: LogisticLayer
    peak: Final[float]
    """The constellation's outermost level, at which the output saturates."""
    calibration: float = 0.5
    """Scales u to the constellation, for the metrics alone."""

    def guess(self, symbol: int, slicer: Slicer) -> Guess:
        sums = self.hidden.forward_pass(symbol, self.forward, self.feedback)
        real = sums.real + self.hidden.output_bias(0)
        imaginary = sums.imag + self.hidden.output_bias(1) if self.rails == 2 else f32(0)
        soft = complex(self._squash(real), self._squash(imaginary) if self.rails == 2 else f32(0))
        return Guess(slicer.decide(soft), soft, scaled(complex(real, imaginary), self.calibration, self.rails))

    def _squash(self, value: float) -> float:
        return f32(self.peak * half_tanh(value))

    def learn(self, symbol: int, slicer: Slicer, guess: Guess, lesson: Lesson) -> float:
        error, step = lesson.target - guess.soft, f32(0)
        if lesson.kind != HOLD:
            step = self.rule.next_step(power(error, self.rails)) * lesson.pace
            self.skipped += step == 0
        deltas = complex(self._delta(guess.soft.real, error.real, step), self._delta(guess.soft.imag, error.imag, step))
        amount = self.defer(1, symbol, deltas)
        if amount != ZERO:
            self.hidden.backward_pass(symbol - self.lag, self.forward, self.feedback, amount)
            self.hidden.move_output_biases(amount)
        overshoot = clipped(guess.output.real * guess.point.real * f32(self.rails) - f32(1), 4)
        self.calibration = at_most(fma(overshoot, -self.calibration / f32(256), self.calibration), 100)
        return step

    def _delta(self, soft: float, error: float, step: float) -> float:
        """The output's slope times the error and the step, grouped so that little waits for `soft`."""
        return f32(fma(soft, -soft, self.peak * self.peak) * (error * (step * f32(0.5) / self.peak)))

    def copy_weights(self, source: int, target: int) -> None:
        self.hidden.weights.copy(source, target)
