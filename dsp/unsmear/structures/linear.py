"""The linear path: a filter, a decision-feedback equalizer or a Volterra filter, and the base of other structures."""

from collections.abc import Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from unsmear.jit.compiling import f32, outline
from unsmear.jit.lanes import LANES, Lanes, at_least, fma, load, padded, spread, store, total
from unsmear.jit.parts import Floats, Scratch, Static
from unsmear.jit.rails import (
    STRIDE,
    ZERO,
    power,
    rail_of,
    rail_sums,
    read,
    scaled,
    sum_of_squares,
    totals,
    turned,
    write,
)
from unsmear.kinds import BLIND_RULES
from unsmear.settings import EqualizerSettings
from unsmear.structures.base import BLIND, HOLD, TRACK, TRAIN, Guess, Structure, Update, structure_fields
from unsmear.structures.blind import BlindRule, blind_step
from unsmear.structures.defaults import Resolved
from unsmear.structures.geometry import SMEAR, Geometry, floats, weights
from unsmear.structures.least_squares import LeastSquares
from unsmear.structures.pace import Pace
from unsmear.structures.sizes import FEEDBACK_TAPS, fill_sizes
from unsmear.structures.slicer import Slicer
from unsmear.structures.taps import INITIAL, LIVE, PUBLISHED, REVIEWED, Taps, Weights

LONGEST_ACQUISITION = 2**16
"""Known symbols after which least squares gives way to the rule, however long training lasts."""

TRUSTED_FOR = 500
"""Known symbols that weights from elsewhere count for. With fewer, least squares would stir up some that are right."""

_SKEWED = 0.15  # the improper part's size, which leaves less than -30 dB at the largest angle of a stride
_MOST_CORRECTED = f32(0.25)  # of a stride's errors, by their updates: random data take up a tenth at the most
_PRIOR = 30.0  # of each weight, for inputs of unit power: wide enough not to hold back a filter for a deep null
_OVERSAMPLED_PRIOR = 0.3  # outside the signal's band nothing else keeps the taps from amplifying what noise there is


class Linear(Structure):
    """A weighted sum of samples, past decisions, a constant and, for Volterra, products of samples."""

    has_products: Static[bool]
    recursive: Static[bool]
    """Least squares does all the learning: the rule is RLS."""
    acquires: Final[bool]
    """Least squares does the training."""
    is_complex: Final[bool]
    """Least squares fits one complex filter, as in the textbook, and not a real one for each rail."""
    blind_rule: BlindRule
    factors: Final[NDArray[np.int32]]
    """For each product, the places of its three factors in the forward window; -1 stands for a factor of one."""
    biases: Weights
    """One for each rail."""
    bias_input: Final[float]
    """One, or zero for the paper's filter, which has no bias."""
    products: Taps
    patient: Final[bool]
    """With a slicer, the tracking step is small enough to wait for the stride's end."""
    waiting_step: float = 0.0
    """The largest that waits."""
    filtered: Scratch
    """For each symbol of the stride, the samples' share of its sum."""
    slopes: Scratch
    """How that moves as complex samples are turned back."""
    solver: LeastSquares
    pace: Pace
    acquiring: bool
    blind: bool = False
    sure: bool = True
    """Otherwise only the forward taps learn: the feedback and the bias would learn to confirm doubtful decisions."""
    skewed: bool = True
    """The two rows are far from one complex filter, so turning the samples does more than turn the output."""

    def guess(self, symbol: int, slicer: Slicer, phasor: complex) -> Guess:
        output, filtered, slope = self.weigh(symbol, phasor)
        return Guess(slicer.decide(output), output, output, filtered, slope)

    def learn(self, symbol: int, slicer: Slicer, guess: Guess, update: Update) -> float:
        return self.learn_ahead(symbol, guess.output, update.target - guess.output, update)

    def look(self, symbol: int) -> None:
        self.look_linear(symbol)

    def look_linear(self, symbol: int) -> None:
        real, imaginary = self.sums(symbol, LIVE)
        filtered, slope = self.summed(symbol, LIVE, real, imaginary)
        write(self.filtered, symbol * self.rails, self.rails, filtered)
        if self.forward.turns:
            write(self.slopes, symbol * self.rails, self.rails, slope)

    def weigh(self, symbol: int, phasor: complex) -> tuple[complex, complex, complex]:
        """The whole sum, the samples' share, and its slope. Ahead of a trellis the sum has the target, negated."""
        filtered, slope = read(self.filtered, symbol * self.rails, self.rails), ZERO
        if self.forward.turns:
            slope = read(self.slopes, symbol * self.rails, self.rails)
            filtered, slope = turned(filtered, slope, phasor), turned(slope, -filtered, phasor)
        output = filtered + read(self.biases.values, 0, self.rails)
        if self.has_feedback:
            output += self.feedback.weigh_serially(symbol, LIVE, 0)
        return output, filtered, slope

    def filter(self, symbol: int) -> tuple[complex, complex]:
        """What a trellis receives: the samples' share of the sum by the published weights, as `summed` gives it."""
        real, imaginary = self.sums(symbol, PUBLISHED)
        return self.summed(symbol, PUBLISHED, real, imaginary)

    def sums(self, symbol: int, generation: int) -> tuple[Lanes, Lanes]:
        """The samples' share of each rail, lane by lane."""
        real, imaginary = self.forward.weigh(symbol, generation, spread(-0.0), spread(-0.0), False)
        if self.has_products:
            return self.products.weigh(symbol, generation, real, imaginary, False)
        return real, imaginary

    def summed(self, symbol: int, generation: int, real: Lanes, imaginary: Lanes) -> tuple[complex, complex]:
        """The total of these, and what it would be with complex samples turned back by a quarter."""
        whole = totals(real, imaginary, self.rails)
        if self.forward.turns and (self.rails == 1 or self.skewed):
            real, imaginary = self.forward.weigh(symbol, generation, spread(-0.0), spread(-0.0), True)
            return whole, totals(real, imaginary, self.rails)
        return whole, complex(whole.imag, -whole.real)

    def output_now(self, symbol: int, phasor: complex) -> complex:
        """For `learn_ahead`: the whole sum by the live weights."""
        self.look_linear(symbol)
        return self.weigh(symbol, phasor)[0]

    def learn_ahead(self, symbol: int, output: complex, error: complex, update: Update) -> float:
        """Adapt with the step that the rule gives, and return that step."""
        step, linear_step = self.steps(symbol, error, update.step_scale)
        self.adapt(symbol, output, error, update, linear_step)
        return self.blind_rule.step if update.kind == BLIND else step

    def steps(self, symbol: int, error: complex, step_scale: float) -> tuple[float, float]:
        """Have the rule take in this error. Returns its step, and the one that the linear weights take."""
        step = self.rule.next_step(power(error, self.rails)) * step_scale
        return step, self.rule.normalize(step, self._energy(symbol))

    @outline
    def track(self, errors: Floats, step_scales: Floats) -> float:
        """Learn from a stride of a trellis's decisions, each with its own step, which replaces its scale."""
        for symbol in range(STRIDE):
            error = read(errors, symbol * self.rails, self.rails)
            step_scales[symbol], linear_step = self.steps(symbol, error, step_scales[symbol])
            write(self.amounts, symbol * self.rails, self.rails, scaled(error, linear_step, self.rails))
        self.descend(self.pace.scale(f32(1), TRACK))
        return f32(step_scales[STRIDE - 1])

    @outline
    def descend(self, share: float) -> float:
        """Move the linear weights by this share of a stride's `amounts`, and return the squared length of the move."""
        sums = spread(0)
        for at in range(0, STRIDE * self.rails, LANES):
            amounts = load(self.amounts, at) * share
            store(self.amounts, at, amounts)
            sums += amounts
        squares = self.forward.descend(self.amounts)
        if self.sure and not self.blind:
            self._nudge_biases(rail_sums(sums, self.rails), self.bias_input)
            if self.has_feedback:
                squares += self.feedback.descend(self.amounts)
            if self.has_products:
                squares += self.products.descend(self.amounts)
        return f32(total(squares))

    @outline
    def _descend_safely(self) -> None:
        """Apply the updates that have waited. A tone or a run makes all windows alike, so that together they would
        overshoot. That shows in a move which is long for its amounts, and the excess is then taken back.
        """
        allowed = _MOST_CORRECTED * sum_of_squares(self.amounts, 0, STRIDE * self.rails)
        corrected = self.waiting_step * self.descend(f32(1)) if allowed > 0 else f32(0)
        if corrected > allowed:
            self.descend(allowed / corrected - f32(1))
        self.waiting_step = f32(0)
        for at in range(0, STRIDE * self.rails, LANES):
            store(self.amounts, at, spread(0))

    def _energy(self, symbol: int) -> float:
        """The inputs' energy, with each fed-back symbol counted at its mean."""
        sums = self.forward.energy(symbol, spread(0))
        energy: float = total(self.products.energy(symbol, sums) if self.has_products else sums)
        return energy + f32(1 + self.feedback.count // self.rails)

    def may_wait(self, kind: int) -> bool:
        return self.patient and (self.blind_rule.gentle if kind == BLIND else kind != TRAIN)

    def adapt(self, symbol: int, output: complex, error: complex, update: Update, step: float) -> None:
        """One update of the linear weights: by least squares, blindly or down the gradient."""
        amount, kind = scaled(error, self.pace.scale(step, update.kind), self.rails), update.kind
        if kind == BLIND:
            amount = scaled(output, self.blind_rule.pull(power(output, self.rails)), self.rails)
            step = self.blind_rule.step
        if update.waits:
            write(self.amounts, symbol * self.rails, self.rails, amount)
            self.waiting_step = at_least(step, self.waiting_step)
            return
        if kind != BLIND and kind != HOLD and (self.recursive or (kind == TRAIN and self.acquiring)):
            self._solve(symbol, error)
            amount = ZERO
        self._nudge(symbol, amount)

    @outline
    def catch_up(self, symbol: int) -> None:
        self._nudge(symbol, ZERO)

    def _nudge(self, symbol: int, amount: complex) -> None:
        """Queue this symbol's update, and apply the one that is due."""
        due, amount = symbol - self.lag, self.defer(0, symbol, amount)
        if amount != ZERO:
            self.forward.nudge(due, amount)
            # With more than the samples, CMA could keep the modulus and lose the signal.
            if self.blind or not self.sure:
                return
            self._nudge_biases(amount, self.bias_input)
            if self.has_feedback:
                self.feedback.nudge(due, amount)
            if self.has_products:
                self.products.nudge(due, amount)

    @outline
    def _solve(self, symbol: int, error: complex) -> None:
        inputs = self.solver.inputs
        at = self.feedback.gather(symbol, inputs, self.forward.gather(symbol, inputs, 0))
        at = self.products.gather(symbol, inputs, at)
        inputs[at] = self.bias_input
        self.solver.observe()
        self._move(error)
        if self.rails == 2 and self.is_complex:
            self.solver.observe_turned()
            self._move(complex(error.imag, -error.real))
            inputs[at + 1] = 0

    @outline
    def _move(self, error: complex) -> None:
        gains, amount = self.solver.gains, scaled(error, self.solver.factor, self.rails)
        at = self.feedback.scatter(gains, self.forward.scatter(gains, 0, amount), amount)
        self._nudge_biases(amount, f32(gains[self.products.scatter(gains, at, amount)]))

    def _nudge_biases(self, amount: complex, factor: float) -> None:
        for rail in range(self.rails):
            self.biases.values[rail] = fma(rail_of(amount, rail), factor, self.biases.values[rail])

    def prepare(self, first: int, last: int) -> None:
        if not self.has_products:
            return
        samples, count = self.forward.line, self.products.count
        for symbol in range(first, last):
            window, row = self.forward.start(symbol), self.products.start(symbol) + self.products.width - count
            for term in range(count):
                product = samples[window + self.factors[3 * term]] * samples[window + self.factors[3 * term + 1]]
                third = self.factors[3 * term + 2]
                # Scaled so that a product has no more power than a sample, or the gradient's step would have to shrink.
                self.products.line[row + term] = product * (
                    f32(0.5) if third < 0 else f32(0.25) * samples[window + third]
                )

    def end_stride(self, adapting: bool) -> None:
        self.tidy()

    def tidy(self) -> None:
        """The linear path's share of `end_stride`."""
        if self.patient:
            self._descend_safely()
        if self.solver.observed:
            self.solver.restrain()
        if self.has_products:
            self.products.shift(ZERO)
        if self.blind and self.rails == 2:  # left free, CMA may fill both rails from the same sent rail
            self.forward.couple_rails(LIVE, 0)

    def review(self, tracking: bool, sure: bool) -> None:
        self.pace.review(self.forward, tracking, sure)
        self.sure = sure

    def copy_weights(self, source: int, target: int) -> None:
        self.copy_linear(source, target)

    def copy_linear(self, source: int, target: int) -> None:
        self.forward.weights.copy(source, target)
        self.feedback.weights.copy(source, target)
        self.biases.copy(source, target)
        if self.has_products:
            self.products.weights.copy(source, target)

    # The supervisor calls the rest, in Python.

    def restart(self, blind: bool) -> None:
        if blind or self.blind or self.acquires:
            for learnt in (self.forward.weights, self.feedback.weights, self.biases, self.products.weights):
                learnt.generations()[LIVE] = learnt.generations()[INITIAL]
        self.blind, self.acquiring, self.skewed = blind, self.acquires, not blind
        self.solver.restart()
        self.pace.restart()

    def take_stock(self, learnt: int, nmse: float) -> None:
        self.acquiring &= learnt < LONGEST_ACQUISITION
        if self.rails == 2 and self.forward.turns:
            in_phase, quadrature = self.forward.weights.generations()[LIVE].view(np.complex64).reshape(2, -1)
            improper, proper = (np.linalg.norm(in_phase + sign * 1j * quadrature) for sign in (1, -1))
            self.skewed = not improper < _SKEWED * proper

    def set_blind(self, blind: bool) -> None:
        self.blind = blind

    def take_weights(self, forward: NDArray[Any], feedback: NDArray[Any], shape: Geometry, worth: int) -> None:
        self.forward.unpadded(shape.channels)[LIVE] = forward
        self.feedback.unpadded(shape.rails)[LIVE, :, int(shape.has_trellis) :] = feedback
        self.biases.generations()[LIVE] = self.products.weights.generations()[LIVE] = 0
        self.solver.restart(worth)
        self.pace.restart()
        self.forward.weights.generations()[REVIEWED] = self.forward.weights.generations()[LIVE]


def fill_defaults(values: dict[str, Any], given: EqualizerSettings) -> None:
    # A named textbook rule gets the textbook's plain filter, unless feedback is asked for.
    fill_sizes(values, given, feedback_taps=0 if given.rule else FEEDBACK_TAPS)
    rule, taps = values["rule"], values["taps"] * given.inputs
    inputs = 1 if rule in ("nlms", "rls") else taps + values["feedback_taps"] + 1  # which NLMS divides by itself
    tracking = (0.01 if given.has_trellis else 0.03) / inputs
    training = blind_step(given, taps) if rule in BLIND_RULES else tracking if values["least_squares"] else 6 * tracking
    values.setdefault("tracking_step", given.step or tracking)
    values.setdefault("step", training)


def build(shape: Geometry) -> Structure:
    return Linear(**linear_fields(shape))


def span(settings: Resolved) -> int:
    return int(settings.trellis_memory + 1 + SMEAR) if settings.has_trellis else 0


def linear_fields(shape: Geometry, factors: Sequence[tuple[int, ...]] = ()) -> dict[str, Any]:
    """The fields of `Linear`, which other structures extend."""
    settings, fields = shape.settings, structure_fields(shape)
    is_complex = settings.rule == "rls" and shape.rails == 2 and not (settings.supervised or factors)
    solves = settings.least_squares or settings.rule == "rls"
    inputs = fields["forward"].count + fields["feedback"].count + len(factors) + 1 + is_complex if solves else 0
    prior = _PRIOR if shape.spacing == 1 else _OVERSAMPLED_PRIOR
    hurried = settings.lag == 0 or settings.rule == "rls" or shape.is_nimble or settings.outputs > 1
    return fields | {
        "has_products": bool(factors),
        "recursive": settings.rule == "rls",
        "is_complex": is_complex,
        "patient": not (hurried or shape.has_trellis),
        "filtered": floats(STRIDE * shape.rails),
        "slopes": floats(STRIDE * shape.rails),
        "acquires": solves,
        "acquiring": solves,
        "blind_rule": BlindRule.of(shape),
        "pace": Pace.of(shape, fields["forward"]),
        "factors": np.array(factors, np.int32).ravel(),
        "biases": weights(floats(LANES)),
        "bias_input": 0.0 if shape.published else 1.0,
        "products": shape.taps(np.zeros((shape.rails, len(factors)), np.float32), padded(len(factors)), shape.latency),
        "solver": LeastSquares(
            count=inputs,
            width=padded(inputs),
            prior=prior,
            growth=1 / (settings.forgetting or 1),
            inputs=np.zeros(padded(inputs)),
            gains=np.zeros(padded(inputs)),
            inverse=prior * np.eye(inputs, padded(inputs)).ravel(),
        ),
    }
