"""The carrier loop for complex samples.

An oscillator turns the samples back as they come in. It cannot follow a laser's phase, since a sample is decided long
after that, so the filter's output is turned by a further small `angle`, which the oscillator takes over each stride.
"""

import math
from typing import Final

import numpy as np

from unsmear.jit.arithmetic import sine
from unsmear.jit.compiling import f32, inline, outline
from unsmear.jit.lanes import Lanes, at_least, at_most, fma, load, rail_signs, swap_rails, where_less
from unsmear.jit.parts import Floats, Part, Static
from unsmear.jit.rails import STRIDE, clipped, turned_back
from unsmear.structures.taps import Weights

GROUP = 4
"""Symbols whose phase errors make one correction, unless the phase is restless and each can be followed at once."""
PHASE, FREQUENCY, TIME = range(3)
PULL_IN_GAIN = 0.05
"""The loop gain for a phase that may be anywhere."""

_LEAST_GAIN, _MOST_GAIN = 0.0005, 0.2
_RESTLESS = 0.02  # a gain from which waiting for a group costs a hundredth of a dB
_QUIET = _RESTLESS / 8  # and one below which waiting for four costs half of that
_GAIN_STEP = f32(0.1)  # the gain then jitters by a sixth, and settles within a few thousand symbols
_DAMPING = 40  # ten times critical: phase noise is a random walk, which a frequency cannot predict
_AVERAGING = 1.5  # times the weight of a plain mean, so as to forget the first turns
_SOFTEST = 0.1  # of the true phase error, which a soft one still has where a code of rate 1/2 runs
_WANDER = 4e-5  # square radians a symbol: a half or twice this lost up to twice as much on coded links
_LARGEST_ERROR = 0.8  # radians


@inline
def phasor(angle: float) -> complex:
    """exp(j angle), within 2e-3 up to a radian."""
    square = angle * angle
    return complex(fma(fma(square, 1 / 24, -1 / 2), square, 1), angle * fma(fma(square, 1 / 120, -1 / 6), square, 1))


class Loop(Part):
    """A loop's gain, which moves to where it leaves the errors uncorrelated."""

    gain: float = PULL_IN_GAIN
    """For each symbol."""
    trend: float = 0.0
    """How the phase would have moved with more gain."""
    correlation: float = 0.0
    error_power: float = 0.0
    trend_power: float = 0.0

    def respond(self, error: float, symbols: int) -> float:
        """The turn for the summed errors of so many symbols."""
        self.correlation = fma(error, self.trend, self.correlation)
        self.error_power = fma(error, error, self.error_power)
        self.trend_power = fma(self.trend, self.trend, self.trend_power)
        self.trend = fma(self.trend, f32(1) - self.gain * f32(symbols), error + f32(1e-12))
        return self.gain * error

    def adapt(self) -> None:
        agreement = clipped(self.correlation / math.sqrt(self.error_power * self.trend_power + f32(1e-30)), 1)
        self.gain = at_most(at_least(fma(self.gain * _GAIN_STEP, agreement, self.gain), _LEAST_GAIN), _MOST_GAIN)
        self.correlation = self.error_power = self.trend_power = f32(0)


class Carrier(Loop):
    """A second-order loop on the decisions' errors.

    With several outputs it runs on their mean error, and `apart` on what this one has beyond that. Where they share a
    laser, the second gain falls to nothing by itself.
    """

    is_shared: Static[bool]
    samples_per_symbol: Final[int]
    lane_times: Final[Floats]
    """Which sample of a vector each lane belongs to."""
    motion: Weights
    """The oscillator's phase at the start of this stride, in turns; its turns a symbol; and the symbols so far."""
    closed: bool = False
    """Otherwise the oscillator coasts."""
    apart: Loop
    errors: float = 0.0
    """The sum of the phase errors since the last correction."""
    angle: float = 0.0
    """In radians."""
    cosine: float = 1.0
    sine: float = 0.0
    pull: float = 0.0
    """What this stride's errors add to the frequency."""
    age: float = 0.0
    """Symbols since the frequency was last set."""

    def derotate(self, samples: Lanes, first: int) -> Lanes:
        """Turn back the samples that start `first` samples into the stride."""
        speed = self.motion.values[FREQUENCY] / self.samples_per_symbol
        start = self.motion.values[PHASE] + speed * first
        turns, signs = fma(load(self.lane_times, 0), speed, start - np.floor(start)), rail_signs()
        phasors = sine(turns + at_least(signs, 0) * 0.25)  # the cosine on the I lanes
        others = swap_rails(phasors)
        return turned_back(samples, where_less(signs, 0, others, phasors), where_less(signs, 0, phasors, others))

    def phasor(self) -> complex:
        return complex(self.cosine, self.sine)

    def group(self) -> int:
        """Symbols from one correction to the next, for a detector that can follow each."""
        return 1 if self.is_shared or self.gain > _RESTLESS else GROUP if self.gain > _QUIET else 4 * GROUP

    def error(self, symbols: int, energy: float) -> float:
        """The sum for the last so many symbols, in radians. `energy` is that of the filter's output."""
        return f32(clipped(self.errors * (f32(1) / energy), _LARGEST_ERROR * symbols))

    def correct(self, symbols: int, common: float, own: float) -> float:
        """Move the angle by the outputs' common error and by this one's own, and return how far."""
        turn = self.respond(common, symbols)
        if self.is_shared:
            turn += self.apart.respond(own - common, symbols)
        self._turn(clipped(self.angle + turn, 1))
        self.pull, self.errors = fma(self.gain, turn, self.pull), f32(0)
        return turn

    @outline
    def correct_once(self, errors: float) -> None:
        """By a whole stride's errors, as far as so late a correction is stable."""
        self.gain, error = at_most(self.gain, f32(0.5 / STRIDE)), clipped(errors, _LARGEST_ERROR * STRIDE)
        self.correct(STRIDE, error, error)

    def speed_up(self, radians: float) -> None:
        self.motion.values[FREQUENCY] = min(max(self.motion.values[FREQUENCY] + radians / (2 * math.pi), -0.5), 0.5)

    def _turn(self, angle: float) -> None:
        turn = phasor(angle)
        self.angle, self.cosine, self.sine = angle, turn.real, turn.imag

    @outline
    def advance(self, symbols: int, noise: float) -> None:
        """Move on by so many symbols, and hand the angle to the oscillator.

        `noise` is zero unless the errors are soft. Those are only a small part of the true ones, and say little of the
        best gain. So the frequency is then a mean of the turns so far, and the gain at least a usual oscillator's.
        """
        motion = self.motion.values
        motion[PHASE] += motion[FREQUENCY] * symbols + self.angle / (2 * math.pi)
        self.age = at_most(self.age + f32(symbols), 1e9)
        share = at_most(at_least(f32(_DAMPING * _AVERAGING) / (self.gain * self.age), _SOFTEST), 1) if noise else f32(1)
        self.speed_up(self.pull * share / _DAMPING)
        motion[TIME] += symbols
        self.adapt()
        if noise:
            self.gain = at_most(at_least(self.gain, math.sqrt(_WANDER / (_SOFTEST * noise))), _MOST_GAIN)
        if self.is_shared:
            self.apart.adapt()
        self.pull = f32(0)
        self._turn(f32(0))
