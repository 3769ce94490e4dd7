"""Watches the errors, and calls the supervisor when they leave the band that it has set.

It sees outputs and targets only, so a scored symbol cannot sway it.
"""

from typing import Final

from unsmear.constellation import Labels
from unsmear.jit.compiling import f32, outline
from unsmear.jit.lanes import LANES, Lanes, at_least, at_most, fma, highest, load, spread, store, total
from unsmear.jit.parts import Floats, Part, Scratch, Static
from unsmear.jit.rails import STRIDE, cross, pair_sums, power, rail_sums, sum_of_squares
from unsmear.structures.geometry import HISTORY
from unsmear.structures.taps import Taps

REVIEW = 4 * STRIDE
"""Symbols from one look at the errors to the next."""
MOSTLY_KNOWN = REVIEW // 2
"""Known symbols in a review, from which they outweigh its decisions."""

_ERRORS, _TURNS, _WEIGHTS = range(0, 3 * LANES, LANES)
_LARGEST_ERROR = 4  # a whole gap, squared: a glitch counts for no more than a wrong decision
_ERASED_WEIGHT = f32(1 / 64)  # so that symbols near an erased sample count only where there are no others
_SMOOTHING = f32(1 / 4)
_LONGEST_PERIOD = 64  # symbols: a longer pattern excites the taps well enough
_REPEATED = f32(0.8)  # a correlation that 32 random symbols reach in one review of a thousand
_BIASED, _UNBIASED = f32(0.7), f32(0.9)  # variances of the targets: random ones give one, within 0.08


class Monitor(Part):
    """Errors are normalised MSEs (NMSE): on one rail, in units of the squared half gap between points.

    An output that carries no symbols falls anywhere in its cell, which gives an NMSE of a third or more.
    """

    rails: Static[int]
    error_scale: Final[float]
    """One over the squared half gap."""
    on_circle: Final[bool]
    """All points have one modulus. Spinning them leaves little error along the radius, so judge across it too."""
    weights: Scratch
    sums: Floats
    symbols: int = 0
    """In this review so far."""
    known: int = 0
    """Those among them that trained."""
    reviews: int = 0
    latest: float = 1.0
    """The NMSE of the last review."""
    previous: float = 1.0
    """Of the one before."""
    smooth: float = 1.0
    """And of the last few."""
    pilots: int = 0
    """Symbols that trained in the last review."""
    repeating: bool = False
    """Its targets repeat. Learning from them would fit the weights to the pattern instead of the channel."""
    hides_runs: bool = False
    """The channel passes so little of a constant that a run at the wrong level fits nearly as well as the right one."""
    biased: bool = False
    """It does, and most targets are one symbol. Each wrong run would then teach the weights to make more."""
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
    compared: int = 0
    """Symbols on which the structure has trained while the channel tracker decided, and each one's squared errors."""
    structure_squares: float = 0.0
    tracker_squares: float = 0.0

    def compare(self, structure_error: complex, tracker_error: complex) -> None:
        self.compared += 1
        self.structure_squares += at_most(power(structure_error, self.rails), _LARGEST_ERROR)
        self.tracker_squares += at_most(power(tracker_error, self.rails), _LARGEST_ERROR)

    def take_in(self, outputs: Floats, targets: Taps, erased: Labels, any_erased: bool) -> None:
        for at in range(STRIDE * self.rails * any_erased):
            self.weights[at] = _ERASED_WEIGHT if erased[at // self.rails] else f32(1)
        for at in range(0, STRIDE * self.rails, LANES):
            output, target = load(outputs, at), load(targets.line, targets.origin + at)
            weights = load(self.weights, at) if any_erased else spread(1)
            self._add(_ERRORS, output - target, weights)
            store(self.sums, _WEIGHTS, load(self.sums, _WEIGHTS) + weights)
            if self.rails == 2 and self.on_circle:
                self._add(_TURNS, pair_sums(cross(output, target)), weights)
        self.symbols += STRIDE

    def _add(self, place: int, errors: Lanes, weights: Lanes) -> None:
        squares = at_most(errors * errors * self.error_scale, _LARGEST_ERROR)
        store(self.sums, place, fma(squares, weights, load(self.sums, place)))

    @outline
    def review(self, targets: Taps, bit_errors: int) -> bool:
        """Whether all is as the supervisor expects."""
        squares = at_least(total(load(self.sums, _ERRORS)), total(load(self.sums, _TURNS)))
        self.previous = self.latest
        self.latest = at_most(at_least(squares / total(load(self.sums, _WEIGHTS)), 1e-12), _LARGEST_ERROR)
        self.smooth += (self.latest - self.smooth) * _SMOOTHING
        for at in range(0, 3 * LANES, LANES):
            store(self.sums, at, spread(0))
        was_repeating, self.pilots, self.repeating = self.repeating, self.known, self._repeats(targets)
        self.biased = self.hides_runs and self._variance(targets) < (_UNBIASED if self.biased else _BIASED)
        self.symbols = self.known = 0
        self.reviews += 1
        calm: bool = self.floor < self.smooth < self.ceiling and self.latest < self.jump
        self.due = (
            not calm
            or self.reviews >= self.next_call
            or (self.repeating and not was_repeating)
            or bit_errors > self.most_errors
        )
        return calm

    def _variance(self, targets: Taps) -> float:
        sums, squares = spread(0), spread(0)
        for at in range(targets.origin - HISTORY * self.rails, targets.origin, LANES):
            sums, squares = sums + load(targets.line, at), fma(load(targets.line, at), load(targets.line, at), squares)
        return f32((total(squares) - power(rail_sums(sums, self.rails), self.rails) / f32(HISTORY)) / f32(HISTORY))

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
