"""Finds the frequency of a spectral line in noise."""

import math
from typing import Final, Self

import numpy as np
from numpy.typing import NDArray

from unsmear.frontend.phasors import Ring, phasor, power, scaled
from unsmear.jit.parts import Double, Doubles, Floats, Part

_MEMORY = 16  # frames in the average that shows a line too weak for one frame
_NOISE_MARGIN = 7.0  # noise alone passes the threshold once in e⁷ frames, about a thousand
_FOLLOWED = 1.5  # bins within which a peak is the line being followed: the width of the window's main lobe
_NEW_LINE = 1.5  # thresholds: jumping to a line that is only noise costs far more than missing a frame
_AVERAGING_GAIN = 12  # how much lower the threshold is for the average, and half that for a new line
_MOST_WEIGHT = 3  # thresholds that a frame adds to the average: a strong burst must not mask a later one
_LEAST_GAIN = 0.1  # the share of a faint line's measured change of frequency that is believed
_TRUSTED_STRENGTH = 80  # from which all of it is
_CLIPPINGS = 3  # after which a line no longer lifts the floor
_CLIP = 3  # floors
_CLIPPED_MEAN = 0.95  # what clipping leaves of the mean of noise: 1 - exp(-_CLIP)


class LineFinder(Part):
    """The strongest line within `reach` bins of zero, in the periodogram of a frame or in the average of several.

    With no reach it finds none.
    """

    size: Final[int]
    reach: Final[int]
    threshold: Final[Double]
    """How far above the noise a frame's peak must stand."""
    roots: Final[Doubles]
    """exp(-2πjk / size), as pairs."""
    places: Final[NDArray[np.int32]]
    """Where the transform leaves each bin."""
    work: Final[Doubles]
    latest: Final[Doubles]
    average: Floats
    found: bool = False
    strength: Double = 0.0
    """The latest frame's peak over its floor."""
    frequency: Double = 0.0
    """Cycles a point. It holds while no line is found."""
    noise_share: Double = 0.0
    """The share of the frame's power that is not the line's."""

    @classmethod
    def of(cls, size: int, reach: int) -> Self:
        digits = size.bit_length() - 1
        return cls(
            size=size,
            reach=reach,
            threshold=_NOISE_MARGIN + round(math.log(2 * reach)) if reach else math.inf,
            roots=np.array([phasor(-k / size) for k in range(size)]).view(np.float64),
            places=np.array([int(f"{k:0{digits}b}"[::-1], 2) for k in range(size)], np.int32),
            work=np.zeros(2 * size),
            latest=np.zeros(size),
            average=np.zeros(size, np.float32),
        )

    def examine(self, points: Ring, start: int) -> None:
        """Look at the frame that begins at `points.get(start, 0)`."""
        self.transform(points, start)
        floor = self._floor(_CLIPPINGS)
        self.noise_share = floor / self._floor(0)
        peak = self.peak(self.latest)
        self.strength = strength = self.latest[peak & self.size - 1] / floor
        weight = min(1.0, _MOST_WEIGHT * self.threshold / (strength + 1)) / floor
        for k in range(self.size):
            self.average[k] += (self.latest[k] * weight - self.average[k]) / _MEMORY
        measured = self._interpolate(self.latest, peak)
        self.found = strength > self.threshold * (1 if self._is_followed(measured) else _NEW_LINE)
        if not self.found:
            peak = self.peak(self.average)
            measured = self._interpolate(self.average, peak)
            excess = self.average[peak & self.size - 1] - 1
            self.found = excess > self.threshold / (
                _AVERAGING_GAIN if self._is_followed(measured) else _AVERAGING_GAIN / 2
            )
        if self.found:
            self._approach(measured)

    def _approach(self, place: float) -> None:
        distance = place - self.frequency * self.size
        if self._is_followed(place):
            distance *= min(1.0, _LEAST_GAIN + (self.strength / _TRUSTED_STRENGTH) ** 2)
        self.frequency += distance / self.size

    def _is_followed(self, place: float) -> bool:
        return abs(place - self.frequency * self.size) < _FOLLOWED

    def transform(self, points: Ring, start: int) -> None:
        """Put the periodogram under a Hann window into `latest`, by a radix-2 FFT."""
        work, roots = self.work, self.roots
        for k in range(self.size):
            point = scaled(points.get(start + k, 0), 0.5 - 0.5 * roots[2 * k])
            work[2 * k], work[2 * k + 1] = point.real, point.imag
        half, stride = self.size, 2
        while half > 1:
            for first in range(0, 2 * self.size, 2 * half):
                for k in range(half // 2):
                    low, high = first + 2 * k, first + 2 * k + half
                    a, b = complex(work[low], work[low + 1]), complex(work[high], work[high + 1])
                    total, turned = a + b, (a - b) * complex(roots[k * stride], roots[k * stride + 1])
                    work[low], work[low + 1] = total.real, total.imag
                    work[high], work[high + 1] = turned.real, turned.imag
            half, stride = half // 2, stride * 2
        for k in range(self.size):
            self.latest[k] = power(complex(work[2 * self.places[k]], work[2 * self.places[k] + 1]))

    def _floor(self, clippings: int) -> float:
        """The mean of the bins, with the line clipped off ever lower."""
        floor = math.inf
        for _ in range(clippings + 1):
            total = 0.0
            for k in range(self.size):
                total += min(self.latest[k], _CLIP * floor)
            floor = total / (_CLIPPED_MEAN * self.size) + 1e-300
        return floor

    def peak(self, bins: Floats | Doubles) -> int:
        peak, highest = 0, bins[0]
        for k in range(-self.reach, self.reach):
            if bins[k & self.size - 1] > highest:
                peak, highest = k, bins[k & self.size - 1]
        return peak

    def _interpolate(self, bins: Floats | Doubles, peak: int) -> float:
        """The line's place between bins, by the formula that is exact for a Hann window."""
        mask = self.size - 1
        below, at, above = (
            math.sqrt(bins[peak - 1 & mask]),
            math.sqrt(bins[peak & mask]),
            math.sqrt(bins[peak + 1 & mask]),
        )
        return peak + 2 * (above - below) / (below + 2 * at + above + 1e-300)
