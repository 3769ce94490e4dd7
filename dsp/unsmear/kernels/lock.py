"""The lock detector. It sees outputs and targets only, so a scored symbol cannot sway it."""

from typing import Final

from unsmear.kernels.compiling import f32, outline
from unsmear.kernels.lanes import LANES, at_least, at_most, fma, load, spread, store, total
from unsmear.kernels.parts import Floats, Part, Static
from unsmear.kernels.rails import STRIDE, cross, pair_sums
from unsmear.kernels.taps import Taps

REVIEW = 4
"""Strides between two verdicts."""
LONGEST_CYCLE = 16


class LockDetector(Part):
    """Judges by the blur: the squared error on a rail, in units of the squared half gap between points.

    An output that carries no symbols falls anywhere in its cell, which gives a blur of a third or more.
    """

    rails: Static[int]
    error_scale: Final[float]
    """One over the squared half gap."""
    limit: Final[float]
    """The blur above which lock is lost."""
    on_circle: Final[bool]
    """All points have one modulus. Spinning them leaves little error along the radius, so judge across it too."""
    graded: Final[bool]
    """Points have several moduli, so an output at the wrong scale can settle on some of them."""
    sums: Floats
    """Squared errors since the last verdict, their parts across the radius, and squared outputs."""
    locked: bool = False
    latest: float = 1.0
    """The blur in the last review."""
    blur: float = 1.0
    """The same over a few reviews."""
    usual: float = 1.0
    """And over many."""
    power: float = 1.0
    """The output's power over a few reviews."""
    cycling: int = 0
    """Reviews in a row that found a cycle."""
    reviews: int = 0

    def take_in(self, outputs: Floats, targets: Taps) -> None:
        errors, across, powers = load(self.sums, 0), load(self.sums, LANES), load(self.sums, 2 * LANES)
        for at in range(0, STRIDE * self.rails, LANES):
            output, target = load(outputs, at), load(targets.line, targets.origin + at)
            error = output - target
            errors += at_most(error * error * self.error_scale, 4)  # so that a glitch counts for little
            powers += at_most(output * output, 4)
            if self.rails == 2 and self.on_circle:
                turn = pair_sums(cross(output, target))
                across += at_most(turn * turn * self.error_scale, 4)
        store(self.sums, 0, errors)
        store(self.sums, LANES, across)
        store(self.sums, 2 * LANES, powers)

    def review(self, targets: Taps, coached: bool, clearest: float) -> None:
        """Give a verdict. `coached` says that the targets were mostly sent symbols, so that the errors are true ones.

        A link whose blur was never below `clearest` gets some more room: its decisions may be better than that.
        """
        errors = at_least(total(load(self.sums, 0)), total(load(self.sums, LANES)))
        self.latest = errors / f32(REVIEW * STRIDE * self.rails) + f32(1e-12)
        self.power += (total(load(self.sums, 2 * LANES)) / f32(REVIEW * STRIDE) - self.power) * f32(0.4)
        for at in range(0, 3 * LANES, LANES):
            store(self.sums, at, spread(0))
        self.blur += (self.latest - self.blur) * f32(0.25 if self.latest > f32(0.5) * self.limit else 0.75)
        self.usual += (self.blur - self.usual) * f32(1 / 16 if self.locked else 1)
        self.reviews = (self.reviews + 1) & 3
        suspect = not coached and (self.reviews == 0 or self.cycling > 0 or not self.locked)  # the test is not cheap
        self.cycling = min(self.cycling, 2) + 1 if suspect and self._repeats(targets) else 0
        limit = (
            self.limit * f32(1.6)
            if coached
            else at_most(at_least(f32(1.5) * clearest, self.limit), f32(1.35) * self.limit)
        )
        misscaled = (
            self.graded and not coached and self.latest > 0.1 and abs(self.power - 1) > (0.25 if self.locked else 0.15)
        )
        if misscaled or self.cycling >= (2 if self.locked else 1):
            self.locked = False
        elif self.locked:
            self.locked = self.blur < limit and self.latest < f32(1.8) * limit
        else:
            self.locked = at_least(self.blur, self.latest) < f32(0.8) * limit

    @outline
    def _repeats(self, targets: Taps) -> bool:
        """Whether this stride's decisions mostly follow from earlier ones, as a constant, a cycle or a tone does."""
        for period in range(1, LONGEST_CYCLE + 1):
            along = across = powers = spread(0)
            for at in range(targets.origin, targets.origin + STRIDE * self.rails, LANES):
                now, before = load(targets.line, at), load(targets.line, at - period * self.rails)
                along, powers = fma(now, before, along), fma(now, now, fma(before, before, powers))
                if self.rails == 2:
                    across += cross(now, before)
            if total(along) ** 2 + total(across) ** 2 > (f32(0.39) * total(powers)) ** 2:
                return True
        return False
