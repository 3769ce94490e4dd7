"""The default multilayer perceptron: a hidden layer beside the linear path, for a slicer or ahead of a trellis."""

from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from unsmear.jit.compiling import f32, inline, outline
from unsmear.jit.lanes import LANES, Lanes, at_most, fma, load, spread, store, total, where_less
from unsmear.jit.parts import Floats, Scratch
from unsmear.jit.rails import STRIDE, ZERO, any_above_zero, clipped, each_rail, power, read, scaled, totals, write
from unsmear.jit.speculation import guessed
from unsmear.settings import EqualizerSettings
from unsmear.structures.base import BLIND, TRACK, TRAIN, Guess, Structure, Update
from unsmear.structures.defaults import Resolved
from unsmear.structures.geometry import LINEAR_SHARE, SMEAR, Geometry, floats
from unsmear.structures.hidden import HiddenLayer, hidden_layer
from unsmear.structures.linear import Linear, linear_fields
from unsmear.structures.sizes import FEEDBACK_TAPS, fill_sizes
from unsmear.structures.slicer import Slicer
from unsmear.structures.taps import INITIAL, LIVE, PUBLISHED, TRAINED

_HIDDEN = 16  # one vector
_SEEN_SYMBOLS = 7
_TRACKING_SCALE = 1 / 50  # of the training step
_FASTEST_LINEAR = f32(0.05)  # of the base step: the linear path must stay stable at the step that trains the layer
# The output weights take a small share of the step: their inputs have far more energy than a hidden unit's error.
_OUTPUT_SHARE_AHEAD, _OUTPUT_SHARE_SLICED = 0.015, 0.1
_LARGEST_ERROR = 4  # squared, in half gaps: one glitch must not swing the rule's step

_ANCHORING = f32(0.04)  # the share of plain error beside the margin's, without which the output grows for ever
_NMSE_AT_FULL_WEIGHT = 0.3  # where the linear path alone fails
_SHARPEST = 2.5
_VERDICT_KEPT = f32(1 - 1 / 4096)

_LEAK = 1 / 128  # each stride: the layer can then stray only as far as 4,096 symbols take it


class Network(Linear):
    """The linear path minimises its own squared error, as a textbook DFE would, and the layer learns what is left."""

    hidden: HiddenLayer
    channels: Final[int]
    """Floats in a sample."""
    error_scale: Final[float]
    """Brings a squared error to units of the squared half gap, on one rail."""
    linear_share: Final[float]
    """The linear path's step for each unit of the rule's."""
    taken: Scratch
    """The step of each symbol of a stride."""
    gradients: Floats
    """And its gradient at the layer's output."""
    step: float
    """The rule's latest step."""
    gain: float = 1.0
    """The weight of the layer's output."""
    listening: bool = True
    """The layer learns. It waits while the linear path finds out which samples matter, and while it is `resting`."""
    resting: bool = False
    """Training has shown the channel to be linear."""

    def look(self, symbol: int) -> None:
        self.look_linear(symbol)
        self.hidden.weigh_samples(symbol, self.forward, LIVE)

    def bend(self, symbol: int) -> complex:
        self.hidden.weigh_past(symbol, self.feedback, LIVE)
        real, imaginary = self.hidden.outputs(symbol, LIVE, spread(-0.0), spread(-0.0))
        return totals(real, imaginary, self.rails)

    def adapt_linear(self, symbol: int, output: complex, error: complex, update: Update) -> float:
        """Returns the step in force."""
        step = self.step * update.step_scale
        self.adapt(symbol, output, error, update, self.linear_step(step))
        return self.blind_rule.step if update.kind == BLIND else step

    def linear_step(self, step: Lanes) -> Lanes:
        return at_most(step, self.rule.base_step * _FASTEST_LINEAR) * self.linear_share

    def _next_step(self, error: complex) -> float:
        return self.rule.next_step(at_most(power(error, self.rails) * self.error_scale, _LARGEST_ERROR))

    @outline
    def learn_layer(self, symbol: int, error: complex, gradient: complex, step_scale: float) -> None:
        """Backpropagate one gradient at once, with the step that the rule gives for its error."""
        self.step = self._next_step(error)
        self.skipped += self.step == 0
        if self.step != 0 and self.listening:
            amount = scaled(gradient, self.step * step_scale, self.rails)
            self.hidden.backward_pass(symbol, self.forward, self.feedback, amount)

    def track_layer(self, errors: Floats, step_scales: Floats) -> None:
        """Backpropagate a stride's `gradients`, each with the step that the rule gives for its error."""
        for symbol in range(STRIDE):
            self.step = self._next_step(read(errors, symbol * self.rails, self.rails))
            self.taken[symbol] = self.step * step_scales[symbol]
        skipped = spread(0)
        for at in range(0, STRIDE, LANES):
            skipped += where_less(0, load(self.taken, at), 0, where_less(0, load(step_scales, at), 1, 0))
        self.skipped += int(total(skipped))
        if self.listening and self.sure:  # from soft decisions it would learn to hide the noise
            for at in range(0, STRIDE * self.rails, LANES):
                store(self.gradients, at, load(self.gradients, at) * each_rail(self.taken, at, self.rails))
            self.hidden.backward_stride(self.forward, self.feedback, self.gradients)

    def copy_weights(self, source: int, target: int) -> None:
        self.copy_linear(source, target)
        if self.listening:  # or else all generations are alike
            self.hidden.weights.copy(source, target)

    # The supervisor calls the rest, in Python.

    def restart(self, blind: bool) -> None:
        Linear.restart(self, blind)
        self.hidden.weights.generations()[:INITIAL] = self.hidden.weights.generations()[INITIAL]
        self.listening = self.resting = False

    def take_weights(self, forward: NDArray[Any], feedback: NDArray[Any], shape: Geometry, worth: int) -> None:
        Linear.take_weights(self, forward, feedback, shape, worth)
        self.hidden.rows()[LIVE, : self.rails] = 0

    def take_stock(self, learnt: int, nmse: float) -> None:
        Linear.take_stock(self, learnt, nmse)
        if not (self.listening or self.resting or self.blind) and not 0 < learnt < 2 * self.solver.count:
            # Centre the layer's view on the sample that the linear path weighs most.
            strongest = int(np.nan_to_num(abs(self.forward.unpadded(self.channels)[LIVE, 0])).max(axis=1).argmax())
            self.hidden.focus = (strongest - self.hidden.seen // self.channels // 2) * self.channels
            self.listening = True


class SlicedNetwork(Network):
    """For a slicer. The layer learns only from symbols that come near a decision boundary, since lower squared error
    elsewhere would buy no fewer bit errors. Its margin and its `gain` shrink where the linear path does well alone.
    """

    nimble: Final[bool]
    """Even decisions teach the layer at once. Otherwise they wait for the stride's end, which is faster."""
    errors: Floats
    step_scales: Floats
    """Of each symbol of the stride, if it waits."""
    sharpness: float = 1.0
    wins: float = 0.0
    """Recent training symbols that the layer has put right."""
    losses: float = 0.0

    def guess(self, symbol: int, slicer: Slicer, phasor: complex) -> Guess:
        (linear, filtered, slope), bend = self.weigh(symbol, phasor), self.bend(symbol)
        real = fma(bend.real, self.gain, linear.real)
        soft = complex(real, fma(bend.imag, self.gain, linear.imag) if self.rails == 2 else f32(0))
        # The layer seldom changes a decision, and takes far longer than a second look at a sign.
        point = guessed(slicer.decide(soft), slicer.decide(linear)) if slicer.binary else slicer.decide(soft)
        return Guess(point, soft, linear, filtered, slope)

    def learn(self, symbol: int, slicer: Slicer, guess: Guess, update: Update) -> float:
        step = self.adapt_linear(symbol, guess.output, update.target - guess.output, update)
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
        return step

    def end_stride(self, adapting: bool) -> None:
        self.tidy()
        if adapting and any_above_zero(self.step_scales):
            self.track_layer(self.errors, self.step_scales)

    def _compare(self, right: bool, right_without: bool) -> None:
        self.wins = fma(self.wins, _VERDICT_KEPT, f32(right and not right_without) + f32(1e-9))
        self.losses = fma(self.losses, _VERDICT_KEPT, f32(right_without and not right) + f32(1e-9))

    def end_training(self) -> bool:
        """A layer that has not proved its worth has learnt only noise, which the tracking step would never clear."""
        proved: bool = self.wins - self.losses > abs(self.wins + self.losses) ** 0.5 + 1
        if not proved:
            self.hidden.rows()[LIVE, : self.rails] = 0
        return proved

    def take_stock(self, learnt: int, nmse: float) -> None:
        Network.take_stock(self, learnt, nmse)
        self.sharpness = min(max(_NMSE_AT_FULL_WEIGHT / max(nmse, 1e-9), 1), _SHARPEST)
        self.gain = 1 / self.sharpness


@inline
def _gradient(error: Lanes) -> Lanes:
    """Twice the error, for the inner weights' sake, and no more than a unit of it."""
    return clipped(error + error, 2)


class NetworkAhead(Network):
    """Ahead of a trellis, where the layer takes out distortion that has more memory than the trellis.

    Left to itself it would also learn to push samples towards the nearest target. That lowers the squared error and
    raises the BER, since it hides how doubtful a sample is. So its `gain` is zero until the trellis's design has seen
    what it has learnt, and from then on it leaks back to the weights that the design approved. Where the design has
    found no distortion at all, the layer has nothing to add, and rests until the errors grow.
    """

    def prepare(self, first: int, last: int) -> None:
        for symbol in range(first, last * self.listening):
            self.hidden.weigh_samples(symbol, self.forward, PUBLISHED)

    def filter(self, symbol: int) -> tuple[complex, complex]:
        real, imaginary = self.sums(symbol, PUBLISHED)
        if self.gain and self.listening:
            real, imaginary = self.hidden.outputs(symbol, PUBLISHED, real, imaginary)
        return self.summed(symbol, PUBLISHED, real, imaginary)

    def errors_now(self, symbol: int, phasor: complex, offset: complex) -> tuple[complex, complex]:
        self.look(symbol)
        error, bend = offset - self.weigh(symbol, phasor)[0], self.bend(symbol)
        return error - scaled(bend, self.gain, self.rails), error - bend

    def learn_ahead(self, symbol: int, output: complex, error: complex, layer_error: complex, update: Update) -> float:
        step = self.adapt_linear(symbol, output, error, update)
        if update.step_scale > 0:
            gradient = complex(_gradient(layer_error.real), _gradient(layer_error.imag))
            self.learn_layer(symbol, layer_error, gradient, update.step_scale)
        return step

    @outline
    def track(self, errors: Floats, step_scales: Floats) -> float:
        for at in range(0, STRIDE * self.rails, LANES):
            store(self.gradients, at, _gradient(load(errors, at)) * self.gain)
        self.track_layer(errors, step_scales)
        for at in range(0, STRIDE * self.rails, LANES):
            store(self.amounts, at, load(errors, at) * self.linear_step(each_rail(self.taken, at, self.rails)))
        self.descend(self.pace.scale(f32(1), TRACK))
        return f32(self.taken[STRIDE - 1])

    def end_stride(self, adapting: bool) -> None:
        self.tidy()
        self.hidden.first_slot ^= STRIDE
        weights, size = self.hidden.weights.values, self.hidden.weights.size
        for at in range(0, size * (adapting and self.listening), LANES):
            live = load(weights, at)
            store(weights, at, fma(load(weights, TRAINED * size + at) - live, self.gain * f32(_LEAK), live))

    def restart(self, blind: bool) -> None:
        Network.restart(self, blind)
        self.gain = 0.0

    def wake(self) -> None:
        if self.resting:
            self.listening, self.resting = True, False

    def approve(self, gain: float, rest: bool) -> None:
        """In Python: let the layer count from now on with this weight, or with none as it was before it learnt."""
        generations = self.hidden.weights.generations()
        self.hidden.rows()[LIVE, : self.rails] *= gain
        generations[:INITIAL] = generations[LIVE if gain else INITIAL]
        self.gain, self.resting, self.listening = 1.0, rest, self.listening and not rest


def fill_defaults(values: dict[str, Any], given: EqualizerSettings) -> None:
    fill_sizes(values, given, FEEDBACK_TAPS)
    values.setdefault("hidden", _HIDDEN)
    seen = max(_SEEN_SYMBOLS // (given.inputs * given.outputs), 1) * given.samples_per_symbol
    values["hidden_taps"] = min(given.hidden_taps or seen, values["taps"])
    step = values.setdefault("step", 0.5 if values["rule"] in ("cil", "coil") else 0.1)
    values.setdefault("tracking_step", step * _TRACKING_SCALE)


def build(shape: Geometry) -> Structure:
    settings = shape.settings
    fields: dict[str, Any] = linear_fields(shape) | {
        "taken": floats(STRIDE + LANES),
        "gradients": floats(STRIDE * shape.rails),
        "channels": shape.channels,
        "error_scale": shape.half_gap**-2 / shape.rails,
        "linear_share": LINEAR_SHARE / (settings.taps * shape.inputs + settings.feedback_taps + 1),
        "step": settings.step,
        "listening": settings.initial_taps is not None,
    }
    if shape.has_trellis:
        return NetworkAhead(**fields, hidden=hidden_layer(shape, HiddenLayer, _OUTPUT_SHARE_AHEAD), gain=0.0)
    return SlicedNetwork(
        **fields,
        hidden=hidden_layer(shape, HiddenLayer, _OUTPUT_SHARE_SLICED),
        nimble=shape.is_nimble or settings.lag == 0,
        errors=floats(STRIDE * shape.rails),
        step_scales=floats(STRIDE),
    )


def span(settings: Resolved) -> int:
    seen = -(-min(settings.taps, settings.hidden_taps) // settings.samples_per_symbol)
    if settings.has_trellis:
        return int(max(seen + 2 * SMEAR, settings.trellis_memory + 1 + SMEAR))
    return int(max(seen + 2 * SMEAR, seen // 2 + SMEAR + 1 + settings.feedback_taps))
