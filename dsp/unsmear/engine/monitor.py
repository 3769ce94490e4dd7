"""Weighs the evidence for the model in force, and calls the supervisor when that is not as expected.

It sees outputs, targets and the symbols that train, so a scored symbol cannot sway it.
"""

import math
from typing import Final, Self

from unsmear.constellation import PILOT, Labels, Reference
from unsmear.detectors.posteriors import DOUBTFUL
from unsmear.estimation.evidence import SURE, Odds, surprise
from unsmear.jit.compiling import f32, outline
from unsmear.jit.lanes import LANES, at_least, at_most, fma, highest, load, spread, store, total, where_less
from unsmear.jit.parts import Floats, Part, Scratch, Static
from unsmear.jit.rails import STRIDE, sum_of_squares
from unsmear.structures.geometry import REVIEW, Geometry, floats
from unsmear.structures.taps import Taps

MOSTLY_KNOWN = REVIEW // 2
"""Known symbols in a review, from which they outweigh its decisions."""

_ERRORS, _WEIGHTS, _OUTLIERS, _ENERGIES = range(0, 4 * LANES, LANES)
_LARGEST_ERROR = 4  # a whole gap, squared: a glitch counts for no more than a wrong decision
_OUTLIER = f32(3)  # nats for each error beyond that, so that known symbols which are nowhere near do not pass for a fit
_ERASED_WEIGHT = f32(1 / 64)  # so that symbols near an erased sample count only where there are no others
_HOPELESS = 3 * SURE  # no review counts for less, or a model would be judged by how it fails
_TOLL = f32(1)  # nats a review, or a model that has shrunk to nothing would tie with noise for ever
_SMOOTHING = f32(1 / 4)
_LEAST = 1e-12  # NMSE or power, for a signal with no noise and for silence
_LONGEST_PERIOD = 64  # symbols: a longer pattern excites the taps well enough
_REPEATED = f32(0.8)  # a correlation that 32 random symbols reach in one review of a thousand


class Monitor(Part):
    """Errors are normalised MSEs (NMSE): on one rail, in units of the squared half gap between points.

    Evidence is the log-likelihood of the samples under the model, less that under Gaussian noise of the same spectrum.
    """

    rails: Static[int]
    error_scale: Final[float]
    """One over the squared half gap."""
    entropy: Final[float]
    """Of a symbol, in nats."""
    agreeing: Final[float]
    """The evidence of a decision that agrees with its pilot, that the two are aligned."""
    disagreeing: Final[float]
    weights: Scratch
    sums: Floats
    symbols: int = 0
    """In this review so far."""
    known: int = 0
    """Those among them that trained."""
    reviews: int = 0
    latest: float = 1.0
    """The NMSE of the last review."""
    smooth: float = 1.0
    """And of the last few."""
    usual: float = 0.0
    """And when the supervisor last looked."""
    held: float = 0.0
    """And while random symbols last came steadily, or zero."""
    pilots: int = 0
    """Symbols that trained in the last review."""
    evidence: float = 0.0
    """Its evidence, if the decisions were all right."""
    signal: Odds
    """That the model explains the samples better than noise does."""
    alignment: Odds
    """That the decisions are neither turned nor shifted."""
    repeating: bool = False
    """The review's targets repeat. Learning from them would fit the weights to the pattern instead of the channel."""
    floor: float = 0.0
    ceiling: float = 0.0
    """For `smooth`."""
    jump: float = 0.0
    """A ceiling for `latest`."""
    most_errors: int = 0
    """A ceiling for the scored bit errors, where those may start training again."""
    next_call: int = 1
    """The review after which the supervisor is called in any case."""
    due: bool = False

    @classmethod
    def of(cls, shape: Geometry) -> Self:
        # Decisions that are not in doubt agree with their pilots at least as often as the root of chance.
        chance = float(shape.constellation.priors @ shape.constellation.priors)
        return cls(
            rails=shape.rails,
            error_scale=shape.half_gap**-2,
            entropy=shape.constellation.entropy * math.log(2),
            agreeing=-math.log(chance) / 2,
            disagreeing=-math.log1p(math.sqrt(chance)),
            weights=floats(STRIDE * shape.rails),
            sums=floats(4 * LANES),
            signal=Odds(),
            alignment=Odds(verdict=1),
        )

    @outline
    def check(self, first: int, last: int, decisions: Labels, sent: Reference, spent: Labels) -> None:
        """Hold these decisions against the symbols that have trained."""
        for symbol in range(first, last):
            if spent[symbol]:
                self.alignment.add(self.agreeing if decisions[symbol] == sent[symbol] & PILOT - 1 else self.disagreeing)

    def take_in(self, outputs: Floats, targets: Taps, erased: Labels, any_erased: bool) -> None:
        for at in range(STRIDE * self.rails * any_erased):
            self.weights[at] = _ERASED_WEIGHT if erased[at // self.rails] else f32(1)
        errors, counts = load(self.sums, _ERRORS), load(self.sums, _WEIGHTS)
        outliers, energies = load(self.sums, _OUTLIERS), load(self.sums, _ENERGIES)
        for at in range(0, STRIDE * self.rails, LANES):
            target, weights = (
                load(targets.line, targets.origin + at),
                load(self.weights, at) if any_erased else spread(1),
            )
            squares = (load(outputs, at) - target) * (load(outputs, at) - target) * self.error_scale
            errors, counts = fma(at_most(squares, _LARGEST_ERROR), weights, errors), counts + weights
            outliers, energies = (
                outliers + where_less(squares, _LARGEST_ERROR, 0, weights),
                fma(target, target, energies),
            )
        for at, sums in ((_ERRORS, errors), (_WEIGHTS, counts), (_OUTLIERS, outliers), (_ENERGIES, energies)):
            store(self.sums, at, sums)
        self.symbols += STRIDE

    @outline
    def review(self, targets: Taps, bit_errors: int) -> bool:
        """Whether the errors are as the supervisor expects."""
        squares = total(load(self.sums, _ERRORS)) / total(load(self.sums, _WEIGHTS))
        self.latest = at_most(at_least(squares, _LEAST), _LARGEST_ERROR)
        self.smooth += (self.latest - self.smooth) * _SMOOTHING
        self.pilots, self.repeating = self.known, self._repeats(targets)
        self.evidence = self._evidence()
        for at in range(0, 4 * LANES, LANES):
            store(self.sums, at, spread(0))
        self.symbols = self.known = 0
        self.reviews += 1
        self.due = not self.is_calm() or self.reviews >= self.next_call or bit_errors > self.most_errors
        return self.is_calm()

    def is_calm(self) -> bool:
        return self.floor < self.smooth < self.ceiling and self.latest < self.jump

    def catch_up(self) -> None:
        """In Python. No chance takes a review below half the mean, so there is then no need to wait for that."""
        if self.latest < self.smooth / 2:
            self.smooth = self.latest

    def _is_pattern(self) -> bool:
        return self.repeating and self.pilots < MOSTLY_KNOWN

    def _evidence(self) -> float:
        """A pattern costs nothing to tell, but almost anything fits one, so it is held to the noise that was."""
        if self._is_pattern() and not self.held > 0:
            return -_HOPELESS
        nmse = self.held if self._is_pattern() else self.latest
        misfit = f32(REVIEW) * (self.latest / nmse + f32(math.log(nmse * f32(self.rails) / self.error_scale)))
        told = f32(0) if self._is_pattern() else self.entropy * f32(REVIEW - self.pilots)
        fit = (total(load(self.sums, _ENERGIES)) - misfit) * f32(self.rails / 2)
        return f32(fit - told - _OUTLIER * total(load(self.sums, _OUTLIERS)))

    @outline
    def weigh(self, soft_evidence: float, is_soft: bool, loudness: float) -> float:
        """Close the review, and return its evidence. `loudness` is the samples' power over what the model expects.

        The best path and the posteriors each give a lower bound. And noise may be as faint as it likes, since a missing
        signal could otherwise pass for a pattern that lies in a null of the channel.
        """
        evidence = self.evidence
        if not self._is_pattern():  # where the best path is in doubt, it alone cannot show that there is no signal
            evidence = at_least(evidence, soft_evidence if is_soft else -SURE)
        faintness = surprise(at_most(at_least(loudness, _LEAST), 1), f32(REVIEW * self.rails))
        evidence = at_least(evidence - at_least(faintness - SURE, 0), -_HOPELESS)
        self.signal.add(evidence - _TOLL)
        if not self.pilots:
            self.alignment.relent()
        self.due |= self.signal.is_news or self.alignment.is_news
        return f32(evidence)

    def is_doubtful(self) -> bool:
        """One review is enough to say so, but not to deny it unless it is far below: it may only have been lucky."""
        return self.latest > DOUBTFUL or (self.smooth > DOUBTFUL and self.latest > DOUBTFUL / 2)

    def _repeats(self, targets: Taps) -> bool:
        """Whether the last stride's targets mostly repeat earlier ones. Each lane tries a period."""
        first = targets.origin - STRIDE * self.rails
        energy = sum_of_squares(targets.line, first, targets.origin)
        found = False
        for back in range(4 * LANES, _LONGEST_PERIOD * self.rails + 1, 4 * LANES):
            found |= self._matches(targets.line, first, back, energy)
        return found

    def _matches(self, line: Floats, first: int, back: int, energy: float) -> bool:
        """Whether a period up to `back` floats does. It stops once the targets that are left could not make one."""
        one, two, three, four = spread(0), spread(0), spread(0), spread(0)  # so that no sum waits for itself
        needed = (_REPEATED - f32(1)) * energy
        for start in range(first, first + STRIDE * self.rails, 2 * LANES):
            for at in range(start, start + 2 * LANES):
                target, earlier = line[at], at - back
                one, two = fma(load(line, earlier), target, one), fma(load(line, earlier + LANES), target, two)
                three = fma(load(line, earlier + 2 * LANES), target, three)
                four = fma(load(line, earlier + 3 * LANES), target, four)
            needed += sum_of_squares(line, start, start + 2 * LANES)
            if not highest(at_least(at_least(one, two), at_least(three, four))) > needed:
                return False
        return True
