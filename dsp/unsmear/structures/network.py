"""The default multilayer perceptron: its linear path, and for a slicer its hidden layer. A trellis has its own."""

from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from unsmear.jit.compiling import f32, outline
from unsmear.jit.lanes import LANES, at_most, fma, load, store
from unsmear.jit.parts import Floats, Scratch
from unsmear.jit.rails import STRIDE, ZERO, any_above_zero, each_rail, power, read, scaled, write
from unsmear.jit.speculation import guessed
from unsmear.settings import EqualizerSettings
from unsmear.structures.base import BLIND, TRACK, TRAIN, Guess, Structure, Update
from unsmear.structures.defaults import Resolved
from unsmear.structures.geometry import LINEAR_SHARE, SMEAR, Geometry, floats
from unsmear.structures.hidden import HiddenLayer, hidden_layer
from unsmear.structures.linear import Linear, linear_fields
from unsmear.structures.sizes import FEEDBACK_TAPS, fill_sizes
from unsmear.structures.slicer import Slicer
from unsmear.structures.taps import INITIAL, LIVE

_HIDDEN = 16  # one vector
_SEEN_SYMBOLS = 7
_SEEN_BY_A_TRELLIS = 5  # symbols: a sixth cost more in noise than it explained, even on a fibre
_TRACKING_SCALE = 1 / 50  # of the training step
_FASTEST_LINEAR = f32(0.05)  # of the base step: the linear path must stay stable at the step that trains the layer
_OUTPUT_SHARE = 0.1  # of the step, for the output weights: their inputs have far more energy than a unit's error
_LARGEST_ERROR = 4  # squared, in half gaps: one glitch must not swing the rule's step

_ANCHORING = f32(0.04)  # the share of plain error beside the margin's, without which the output grows for ever
_NMSE_AT_FULL_WEIGHT = 0.3  # where the linear path alone fails
_SHARPEST = 2.5
_VERDICT_KEPT = f32(1 - 1 / 4096)


class Governed(Linear):
    """The linear path of a network, whose step follows the rule's. Ahead of a trellis it is the whole structure."""

    error_scale: Final[float]
    """Brings a squared error to units of the squared half gap, on one rail."""
    linear_share: Final[float]
    """The linear path's step for each unit of the rule's."""
    step: float
    """The rule's latest step."""

    def steps(self, symbol: int, error: complex, step_scale: float) -> tuple[float, float]:
        self.step = self._next_step(error)
        self.skipped += self.step == 0 and step_scale > 0
        return self.step * step_scale, self.linear_step(self.step * step_scale)

    def linear_step(self, step: float) -> float:
        return f32(at_most(step, self.rule.base_step * _FASTEST_LINEAR) * self.linear_share)

    def _next_step(self, error: complex) -> float:
        return self.rule.next_step(at_most(power(error, self.rails) * self.error_scale, _LARGEST_ERROR))


class SlicedNetwork(Governed):
    """For a slicer, a hidden layer on the samples and the past decisions learns what the linear path leaves.

    It learns only from symbols that come near a decision boundary, since lower squared error elsewhere would buy no
    fewer bit errors. Its margin and its `gain` shrink where the linear path does well alone.
    """

    hidden: HiddenLayer
    channels: Final[int]
    """Floats in a sample."""
    nimble: Final[bool]
    """Even decisions teach the layer at once. Otherwise they wait for the stride's end, which is faster."""
    errors: Floats
    gradients: Floats
    step_scales: Floats
    """Of each symbol of the stride, if it waits."""
    taken: Scratch
    """And its step."""
    gain: float = 1.0
    """The weight of the layer's output."""
    listening: bool = True
    """The layer learns. It waits while the linear path finds out which samples matter."""
    sharpness: float = 1.0
    wins: float = 0.0
    """Recent training symbols that the layer has put right."""
    losses: float = 0.0

    def look(self, symbol: int) -> None:
        self.look_linear(symbol)
        self.hidden.weigh_samples(symbol, self.forward)

    def bend(self, symbol: int) -> complex:
        self.hidden.weigh_past(symbol, self.feedback)
        return self.hidden.output(symbol)

    def guess(self, symbol: int, slicer: Slicer, phasor: complex) -> Guess:
        (linear, filtered, slope), bend = self.weigh(symbol, phasor), self.bend(symbol)
        real = fma(bend.real, self.gain, linear.real)
        soft = complex(real, fma(bend.imag, self.gain, linear.imag) if self.rails == 2 else f32(0))
        # The layer seldom changes a decision, and takes far longer than a second look at a sign.
        point = guessed(slicer.decide(soft), slicer.decide(linear)) if slicer.binary else slicer.decide(soft)
        return Guess(point, soft, linear, filtered, slope)

    def learn(self, symbol: int, slicer: Slicer, guess: Guess, update: Update) -> float:
        step = self.step * update.step_scale
        self.adapt(symbol, guess.output, update.target - guess.output, update, self.linear_step(step))
        if not update.waits and update.kind == TRAIN:
            self._compare(guess.point == update.target, slicer.decide(guess.output) == update.target)
        error, step_scale = update.target - guess.soft, update.step_scale
        gradient = slicer.margin_error(guess.soft, update.target, self.sharpness) + scaled(
            error, _ANCHORING, self.rails
        )
        if not update.waits and (update.kind != TRACK or (self.nimble and self.sure)):
            if step_scale > 0:
                self.learn_layer(symbol, error, gradient, step_scale)
            error, step_scale = ZERO, f32(0)
        write(self.errors, symbol * self.rails, self.rails, error)
        write(self.gradients, symbol * self.rails, self.rails, gradient)
        self.step_scales[symbol] = step_scale
        return self.blind_rule.step if update.kind == BLIND else step

    @outline
    def learn_layer(self, symbol: int, error: complex, gradient: complex, step_scale: float) -> None:
        """Backpropagate one gradient at once, with the step that the rule gives for its error."""
        self.step = self._next_step(error)
        self.skipped += self.step == 0
        if self.step != 0 and self.listening:
            amount = scaled(gradient, self.step * step_scale, self.rails)
            self.hidden.backward_pass(symbol, self.forward, self.feedback, amount)

    def end_stride(self, adapting: bool) -> None:
        self.tidy()
        if adapting and any_above_zero(self.step_scales):
            for symbol in range(STRIDE):
                error = read(self.errors, symbol * self.rails, self.rails)
                self.taken[symbol] = self.steps(symbol, error, self.step_scales[symbol])[0]
            if self.listening and self.sure:  # from soft decisions it would learn to hide the noise
                for at in range(0, STRIDE * self.rails, LANES):
                    store(self.gradients, at, load(self.gradients, at) * each_rail(self.taken, at, self.rails))
                self.hidden.backward_stride(self.forward, self.feedback, self.gradients)

    def copy_weights(self, source: int, target: int) -> None:
        self.copy_linear(source, target)
        if self.listening:  # or else all generations are alike
            self.hidden.weights.copy(source, target)

    def _compare(self, right: bool, right_without: bool) -> None:
        self.wins = fma(self.wins, _VERDICT_KEPT, f32(right and not right_without) + f32(1e-9))
        self.losses = fma(self.losses, _VERDICT_KEPT, f32(right_without and not right) + f32(1e-9))

    # The supervisor calls the rest, in Python.

    def restart(self, blind: bool) -> None:
        Linear.restart(self, blind)
        self.hidden.weights.generations()[:INITIAL] = self.hidden.weights.generations()[INITIAL]
        self.listening = False

    def take_weights(self, forward: NDArray[Any], feedback: NDArray[Any], shape: Geometry, worth: int) -> None:
        Linear.take_weights(self, forward, feedback, shape, worth)
        self.hidden.rows()[LIVE, : self.rails] = 0

    def end_training(self) -> bool:
        """A layer that has not proved its worth has learnt only noise, which the tracking step would never clear."""
        proved: bool = self.wins - self.losses > abs(self.wins + self.losses) ** 0.5 + 1
        if not proved:
            self.hidden.rows()[LIVE, : self.rails] = 0
        return proved

    def take_stock(self, learnt: int, nmse: float) -> None:
        Linear.take_stock(self, learnt, nmse)
        if not (self.listening or self.blind) and not 0 < learnt < 2 * self.solver.count:
            # Centre the layer's view on the sample that the linear path weighs most.
            strongest = int(np.nan_to_num(abs(self.forward.unpadded(self.channels)[LIVE, 0])).max(axis=1).argmax())
            self.hidden.focus = (strongest - self.hidden.seen // self.channels // 2) * self.channels
            self.listening = True
        self.sharpness = min(max(_NMSE_AT_FULL_WEIGHT / max(nmse, 1e-9), 1), _SHARPEST)
        self.gain = 1 / self.sharpness


def fill_defaults(values: dict[str, Any], given: EqualizerSettings) -> None:
    fill_sizes(values, given, FEEDBACK_TAPS)
    values.setdefault("hidden", _HIDDEN)
    seen = _SEEN_BY_A_TRELLIS if given.has_trellis else max(_SEEN_SYMBOLS // (given.inputs * given.outputs), 1)
    values["hidden_taps"] = min(given.hidden_taps or seen * given.samples_per_symbol, values["taps"])
    step = values.setdefault("step", 0.5 if values["rule"] in ("cil", "coil") else 0.1)
    values.setdefault("tracking_step", step * _TRACKING_SCALE)


def build(shape: Geometry) -> Structure:
    settings = shape.settings
    fields: dict[str, Any] = linear_fields(shape) | {
        "error_scale": shape.half_gap**-2 / shape.rails,
        "linear_share": LINEAR_SHARE / (settings.taps * shape.inputs + settings.feedback_taps + 1),
        "step": settings.step,
    }
    if shape.has_trellis:
        return Governed(**fields)
    return SlicedNetwork(
        **fields,
        hidden=hidden_layer(shape, HiddenLayer, _OUTPUT_SHARE),
        channels=shape.channels,
        listening=settings.initial_taps is not None,
        taken=floats(STRIDE + LANES),
        gradients=floats(STRIDE * shape.rails),
        nimble=shape.is_nimble or settings.lag == 0,
        errors=floats(STRIDE * shape.rails),
        step_scales=floats(STRIDE),
    )


def span(settings: Resolved) -> int:
    seen = -(-min(settings.taps, settings.hidden_taps) // settings.samples_per_symbol)
    if settings.has_trellis:
        return int(max(seen + 2 * SMEAR, settings.trellis_memory + 1 + SMEAR))
    return int(max(seen + 2 * SMEAR, seen // 2 + SMEAR + 1 + settings.feedback_taps))
