"""The clock's blind detector: it follows the phase of the spectral line at the symbol rate.

A loop needs time to pull in and loses the start of every burst. This looks ahead instead. It finds the line's frequency
in a frame of 64 blocks, then measures the phase at each of the central 16 blocks from the blocks on both sides.
"""

from typing import Final, Self

import numpy as np

from unsmear.frontend.phasors import Ring, angle, clamp, phasor, power, scaled, wrap
from unsmear.frontend.spectrum import LineFinder
from unsmear.jit.parts import Double, Doubles, Part

POINT = 16
"""Symbols summed into one value of the signal that has the line."""
BLOCK = 2 * POINT
FRAME = 64
HOP = 16
"""Blocks from one frame to the next."""
LOOKAHEAD = (FRAME - HOP) // 2
"""Blocks that have come in after the last one whose phase is known."""

_POINTS = BLOCK // POINT
_TRUSTED = 12.0  # the line's SNR from which a phase is taken as measured: it is then good to a thirtieth of a turn
_DETECTED = 4.0  # an SNR that noise alone seldom reaches
_NOISE_SNR = 2  # what the best of several windows shows in noise alone
_FORGETTING = 0.995  # for each block without the line: after some 200, the old phase says nothing
_NARROWEST = LOOKAHEAD // 8  # blocks on either side
_AGREEMENT = 3  # variances within which a wider window must stay of a narrower one


class LineTracker(Part):
    """Takes one point at a time, and after every `HOP` blocks gives how far the line turned in each."""

    finder: LineFinder
    points: Ring
    sums: Ring
    energies: Final[Doubles]
    advances: Final[Doubles]
    """The result, in turns."""
    count: int = 0
    phase: Double = 0.0
    settled: Double = 0.0
    """For about how many blocks the line has been detected. While they are few, there is little to average with."""
    blocks_seen: Double = 0.0
    """How many blocks held the line, those with a weak one counting for less, and how far it turned in them."""
    turns_seen: Double = 0.0
    snr: Double = 0.0
    """The line's, over the last hop; zero if it was not found."""
    is_aided: bool = False
    """The other detector steers, by `rate` and `nudge`, and the line is only watched."""
    rate: Double = 0.0
    """In turns a block."""
    nudge: Double = 0.0
    """Turns that are added once."""

    @classmethod
    def of(cls, reach: int) -> Self:
        return cls(
            finder=LineFinder.of(FRAME * _POINTS, reach),
            points=Ring.of(FRAME * _POINTS, np.float64),
            sums=Ring.of(FRAME, np.float64),
            energies=np.zeros(FRAME),
            advances=np.zeros(HOP),
        )

    def push(self, point: complex) -> bool:
        """Whether this point ends a hop, so that `measure` is due."""
        self.points.put(self.count, 0, point)
        self.count += 1
        return self.count & HOP * _POINTS - 1 == 0

    def measure(self) -> None:
        self.finder.examine(self.points, self.count)
        frequency = self.finder.frequency
        self._sum_blocks(frequency)
        expected, self.snr = self.rate if self.is_aided else frequency * _POINTS, 0.0
        for index in range(HOP):
            boundary = LOOKAHEAD + index + 1
            line, snr = self._line_at(boundary)
            gain = clamp((snr - _NOISE_SNR) / _TRUSTED, 0.0, 1.0) if self.finder.found else 0.0
            measured = angle(line) + frequency * (boundary * _POINTS - 0.5)
            self.settled = self.settled + 1 if snr > _DETECTED else _FORGETTING * self.settled
            pull = max(gain * gain, 2 / (2 + self.settled)) if gain > 0 and snr > _DETECTED else gain * gain
            correction = pull * wrap(measured - self.phase - expected)
            if self.is_aided:
                gain, correction, self.nudge = 1.0, self.nudge, 0.0
            self.snr += snr / HOP if self.finder.found else 0.0
            advance = expected + correction
            self.advances[index] = advance
            self.phase = wrap(self.phase + advance)
            self.blocks_seen += gain
            self.turns_seen += gain * expected

    def _sum_blocks(self, frequency: float) -> None:
        """The energy of each block, and its sum with the line brought to zero frequency."""
        step = phasor(-frequency)
        for index in range(FRAME):
            first = index * _POINTS
            turn, total, energy = phasor(-frequency * first), 0j, 1e-300
            for k in range(first, first + _POINTS):
                point = self.points.get(self.count + k, 0)
                total += point * turn
                energy += power(point)
                turn *= step
            self.sums.put(index, 0, total)
            self.energies[index] = energy

    def _line_at(self, boundary: int) -> tuple[complex, float]:
        """The line and its SNR, from the widest triangular window that agrees with the narrower ones (Lepski's rule).

        So a steady, weak line gets a long average, and a sweep or the edge of a burst a short one.
        """
        line, variance, width = 0j, np.inf, _NARROWEST
        while width <= LOOKAHEAD:
            total, energy = 0j, 0.0
            for k in range(width):
                late, early, weight = boundary + k, boundary - 1 - k, width - k - 0.5
                total += scaled(self.sums.get(late, 0) + self.sums.get(early, 0), weight)
                energy += (self.energies[late] + self.energies[early]) * weight * weight
            wider = scaled(total, 1 / width**2)
            if power(wider - line) > _AGREEMENT * variance:
                break
            line, variance = wider, self.finder.noise_share * energy / width**4
            width *= 2
        return line, power(line) / variance
