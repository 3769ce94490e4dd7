"""The linear path: a filter, a decision-feedback equalizer or a Volterra filter, and the base of other structures."""

from typing import Final

import numpy as np
from numpy.typing import NDArray

from unsmear.kernels.compiling import f32, outline
from unsmear.kernels.lanes import LANES, fma, load, spread, store, swap_rails, total
from unsmear.kernels.least_squares import LeastSquares
from unsmear.kernels.parts import Static
from unsmear.kernels.rails import RAIL_SIGNS, ZERO, clipped, power, rail_of, scaled
from unsmear.kernels.slicer import Slicer
from unsmear.kernels.structure import BLIND, HOLD, TRAIN, Guess, Lesson, Structure
from unsmear.kernels.taps import INITIAL, LIVE, Taps, Weights

LONGEST_ACQUISITION = 2**16
"""Known symbols after which least squares gives way to the rule, however long training lasts."""


class Linear(Structure):
    """A weighted sum of samples, past decisions, a constant and, for Volterra, products of samples."""

    has_products: Static[bool]
    recursive: Static[bool]
    """Least squares does all the learning: the rule is RLS."""
    acquires: Final[bool]
    """Least squares does the training."""
    modulus: Final[float]
    """CMA's target for the output's power."""
    blind_step: Final[float]
    factors: Final[NDArray[np.int32]]
    """For each product, the places of its three factors in the forward window; -1 stands for a factor of one."""
    biases: Weights
    """One for each rail."""
    bias_input: Final[float]
    """One, or zero for the paper's filter, which has no bias."""
    products: Taps
    solver: LeastSquares
    acquiring: bool
    blind: bool = False

    def guess(self, symbol: int, slicer: Slicer) -> Guess:
        output = self.weigh(symbol)
        return Guess(slicer.decide(output), output, output)

    def learn(self, symbol: int, slicer: Slicer, guess: Guess, lesson: Lesson) -> float:
        return self.follow_rule(symbol, guess.output, lesson.target - guess.output, lesson)

    def weigh(self, symbol: int) -> complex:
        return complex(self._weigh_rail(symbol, 0), self._weigh_rail(symbol, 1) if self.rails == 2 else f32(0))

    def _weigh_rail(self, symbol: int, rail: int) -> float:
        sums = self.forward.weigh(symbol, rail, spread(0))
        weighed: float = total(self.products.weigh(symbol, rail, sums) if self.has_products else sums)
        weighed += f32(self.biases.values[rail])
        return weighed + self.feedback.weigh_serially(symbol, rail) if self.has_feedback else weighed

    def follow_rule(self, symbol: int, output: complex, error: complex, lesson: Lesson) -> float:
        """Adapt with the step that the rule gives, and return that step."""
        step = self.rule.next_step(power(error, self.rails)) * lesson.pace
        self.adapt(symbol, output, error, lesson.kind, self.rule.normalize(step, self._energy(symbol)))
        return self.blind_step if lesson.kind == BLIND else step

    def _energy(self, symbol: int) -> float:
        """The inputs' energy, with each fed-back symbol counted at its mean."""
        sums = self.forward.energy(symbol, spread(0))
        energy: float = total(self.products.energy(symbol, sums) if self.has_products else sums)
        return energy + f32(1 + self.feedback.count // self.rails)

    def adapt(self, symbol: int, output: complex, error: complex, kind: int, step: float) -> None:
        """One update of the linear weights: by least squares, by CMA or down the gradient."""
        amount = scaled(error, step, self.rails)
        if kind == BLIND:
            amount = scaled(output, self.blind_step * clipped(self.modulus - power(output, self.rails), 2), self.rails)
        elif kind != HOLD and (self.recursive or (kind == TRAIN and self.acquiring)):
            self._solve(symbol, error)
            amount = ZERO
        due, amount = symbol - self.lag, self.defer(0, symbol, amount)
        if amount != ZERO:
            self.forward.nudge(due, amount)
            if self.blind:  # with anything but the samples, CMA could keep the modulus and lose the signal
                return
            self._nudge_biases(amount, self.bias_input)
            if self.has_feedback:
                self.feedback.nudge(due, amount)
            if self.has_products:
                self.products.nudge(due, amount)

    @outline
    def _solve(self, symbol: int, error: complex) -> None:
        inputs, gains = self.solver.inputs, self.solver.gains
        at = self.feedback.gather(symbol, inputs, self.forward.gather(symbol, inputs, 0))
        inputs[self.products.gather(symbol, inputs, at)] = self.bias_input
        amount = scaled(error, f32(self.solver.observe(self.solver.growth)), self.rails)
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

    def end_stride(self, learnt: int, training_blur: float) -> None:
        self.tidy(learnt)

    def tidy(self, learnt: int) -> None:
        """The linear path's share of `end_stride`."""
        self.acquiring &= learnt < LONGEST_ACQUISITION
        if self.solver.observed:
            self.solver.restrain()
        if self.has_products:
            self.products.shift()
        if self.blind and self.rails == 2:
            self._couple_rails()

    def _couple_rails(self) -> None:
        """Make the forward filter a complex one. Left free, CMA may fill both rails from the same sent rail."""
        weights, width, signs = self.forward.weights.values, self.forward.width, load(RAIL_SIGNS, 0)
        for at in range(0, width, LANES):
            in_phase = (load(weights, at) + swap_rails(load(weights, width + at)) * signs) * 0.5
            store(weights, at, in_phase)
            store(weights, width + at, swap_rails(in_phase) * -signs)

    def restart(self, blind: bool) -> None:
        self.restart_linear(blind)

    @outline
    def restart_linear(self, blind: bool) -> None:
        if blind or self.blind:
            self.copy_linear(INITIAL, LIVE)
        self.blind, self.acquiring = blind, self.acquires
        self.solver.restart()

    def end_blind(self) -> None:
        self.blind = False

    def copy_weights(self, source: int, target: int) -> None:
        self.copy_linear(source, target)

    @outline
    def copy_linear(self, source: int, target: int) -> None:
        self.forward.weights.copy(source, target)
        self.feedback.weights.copy(source, target)
        self.biases.copy(source, target)
        self.products.weights.copy(source, target)
