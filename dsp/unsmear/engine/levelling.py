"""Sets gain, offset and the oscillator from the raw samples that the engine keeps."""

import cmath
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unsmear.engine.carrier import FREQUENCY, PHASE
from unsmear.engine.engine import Engine
from unsmear.engine.level import MISSING
from unsmear.estimation.channel import sample_phases
from unsmear.estimation.evidence import SURE
from unsmear.structures.geometry import REVIEW, Geometry
from unsmear.structures.taps import LIVE

Doubles = NDArray[np.float64]

_IMPULSE = 16  # times the mean power: a sample beyond it does not count towards the level
_FAR_OFF = 8  # a power so many times too high or low hinders learning, or has samples taken for impulses
_LOWPASS = 3  # smearing makes the variance of a mean up to about this many times that of independent samples
_ROUNDING = 1e-28  # of a mean's power: the variance that float64 leaves of a constant
_FAINTEST = 1e-140  # variance, whose square float64 can still hold
_LEAST_USUAL = 1e-6  # variance of conditioned samples: their means in float32 tell of none smaller
_DATA_MEAN = 1 / 4  # of the variance: the power that the mean of one stride of smeared data may have
_GAUSSIAN_KURTOSIS, _KURTOSIS_VARIANCE = 3, 24  # and that of its estimate from one sample


class Reading(NamedTuple):
    mean: Doubles
    """On each channel."""
    variance: Doubles
    """For each channel, that of its whole input; zero for an input that is dead."""


def _measure_input(raw: Doubles) -> tuple[Doubles, float]:
    """Mean and variance."""
    raw = raw if raw.max(initial=0) < MISSING else raw[raw.max(axis=1) < MISSING]
    mean = np.zeros(raw.shape[1])
    while len(raw) > 1:
        mean = raw.sum(axis=0) / len(raw)
        powers = ((raw - mean) ** 2).sum(axis=1)
        variance = float(powers.sum()) / len(raw)
        if not variance > _ROUNDING * (mean @ mean) + _FAINTEST:
            break
        if powers.max() < _IMPULSE * variance:
            return mean, variance
        raw = raw[powers < _IMPULSE * variance]
    return mean, 0.0


class Leveller:
    def __init__(self, shape: Geometry, engine: Engine) -> None:
        self.shape, self._engine, self._intake, self._level = shape, engine, engine.intake, engine.intake.level
        self._raw = engine.intake.raw.reshape(-1, shape.channels)
        generations = self._level.settings.generations()
        self._gains, self._offsets = generations.reshape(len(generations), 2, -1, shape.channels).swapaxes(0, 1)
        self._means, self._powers = self._level.usual.generations()[LIVE].reshape(2, -1, shape.channels)
        self._motion = engine.intake.carrier.motion.generations()

    @property
    def gains(self) -> Doubles:
        """On each channel. They are set apart only when the level is acquired, and otherwise move together."""
        gains: Doubles = self._gains[LIVE, 0]
        return gains

    def measure(self, raw: Doubles) -> Reading | None:
        """Of the samples that are neither missing nor impulses, or None if they do not vary."""
        parts = self.shape.parts
        means, variances = zip(
            *(_measure_input(raw[:, first : first + parts]) for first in range(0, raw.shape[1], parts)), strict=True
        )
        if not any(variances):
            return None
        return Reading(np.concatenate(means), np.array(variances).repeat(parts))

    def _power(self, variance: Doubles, gains: Doubles) -> Any:
        """Of all inputs together, at these gains."""
        return variance @ gains**2 / self.shape.parts

    def raw(self, start: int, stop: int) -> Doubles:
        """The samples of these symbols, counted from the next to be decided."""
        shape = self.shape
        first = shape.lead // shape.channels + (self._engine.position - shape.reach) * shape.spacing
        return self._raw[max(first + start * shape.spacing, 0) : first + stop * shape.spacing]

    def latest(self) -> Reading | None:
        """Of the newest samples that are in, however the stream was split into blocks."""
        return self.measure(self.raw(self.shape.reach - REVIEW, self.shape.reach))

    def behind(self, symbols: int) -> Reading | None:
        """Of the last so many symbols decided."""
        return self.measure(self.raw(-symbols, 0))

    def phasor(self) -> complex:
        """The oscillator's, at the next symbol to be decided."""
        return cmath.exp(2j * math.pi * self._phase(0))

    def _phase(self, symbols: Any) -> Any:
        """In turns, so many symbols after that."""
        phase, frequency = self._motion.item(LIVE, PHASE), self._motion.item(LIVE, FREQUENCY)
        return phase % 1 + frequency * (self._engine.position - self.shape.reach + symbols)

    def conditioned(self, start: int, stop: int) -> NDArray[np.complex128]:
        """As the line has them, with a row for each symbol."""
        shape, samples = self.shape, self.levelled(self.raw(start, stop))
        phases, frequency = self._phase(start + np.arange(len(samples))), self._motion.item(LIVE, FREQUENCY)
        samples *= np.exp(-2j * np.pi * sample_phases(phases, frequency, shape.spacing, shape.slots))
        return samples

    def levelled(self, raw: Doubles) -> NDArray[np.complex128]:
        """With a row for each symbol, and not yet turned back."""
        shape = self.shape
        samples = (raw - self._offsets[LIVE, 0]) * self.gains
        samples = samples.view(complex) if shape.is_complex else samples.astype(complex)
        samples[~(abs(samples) < math.sqrt(self._level.limit))] = 0
        return np.asarray(samples).reshape(-1, shape.spacing * shape.slots)

    def acquire(self, reading: Reading | None) -> None:
        """Aim at unit power. A small mean is more likely the data's than an offset, and is left to the bias."""
        if reading:
            parts, live = self.shape.parts, reading.variance > 0
            power = (reading.mean**2).reshape(-1, parts).sum(axis=1).repeat(parts)
            shifted = power > _DATA_MEAN * reading.variance
            power = reading.variance + power * ~shifted
            self._set(1 / np.sqrt(np.where(live, power, power.max())), reading.mean * shifted)
        self._level.acquired, self._level.reviews, self._level.limit, self._level.power = True, 0, self._level.crest, 1
        self._means[:], self._powers[:], self._level.sums[:] = 0, 1 / self.shape.parts, 0
        self._intake.recondition()

    def acquire_first(self) -> None:
        """From the first stride, which waits for this."""
        self.acquire(self.measure(self._raw))

    def is_far_off(self, reading: Reading | None) -> bool:
        if not reading:
            return False
        shift, power = (reading.mean - self._offsets[LIVE, 0]) * self.gains, self._power(reading.variance, self.gains)
        return bool(not 1 / _FAR_OFF < power < _FAR_OFF * self.shape.inputs or shift @ shift > _FAR_OFF * power)

    def correct(self, reading: Reading | None) -> bool:
        """Acquire this level if the one in use is far off, and say whether it was."""
        if far_off := self.is_far_off(reading):
            self.acquire(reading)
        return far_off

    def match(self, reading: Reading, symbols: int) -> None:
        """Give samples like these the usual mean and power. The mean of so few symbols counts only if it is far off."""
        usual_mean = self._means.mean(axis=0, dtype=float)
        usual_variance = max(self._powers.mean(axis=0, dtype=float).sum() - (usual_mean**2).sum(), _LEAST_USUAL)
        gains = self.gains * np.sqrt(usual_variance / self._power(reading.variance, self.gains))
        shift = (reading.mean - self._offsets[LIVE, 0]) * gains - usual_mean
        moved = symbols * (shift @ shift) / (2 * _LOWPASS * usual_variance) > SURE
        self._set(gains, self._offsets[LIVE, 0] + shift / gains * moved)
        self._level.limit = self._level.crest * max(self._powers.mean(axis=0, dtype=float).sum() / self.shape.inputs, 1)
        self._intake.recondition()

    def looks_modulated(self, raw: Doubles) -> bool:
        """Whether these samples are surely not Gaussian noise: smeared symbols have a lower kurtosis."""
        rails = self.levelled(raw).view(float)
        squares = (rails - rails.mean(axis=0))[:, rails.std(axis=0) > 0] ** 2
        shortfall = _GAUSSIAN_KURTOSIS - np.mean(squares**2) / np.mean(squares) ** 2 if squares.size else 0
        return bool(shortfall > math.sqrt(2 * SURE * _KURTOSIS_VARIANCE / len(rails)))

    def take_offsets(self, offsets: NDArray[np.complex128]) -> None:
        """Take those of a fit from the samples too. The oscillator would turn them into a tone."""
        rounded = offsets.reshape(self.shape.spacing, -1).mean(axis=0).astype(np.complex64)
        amount = (rounded.view(np.float32) if self.shape.is_complex else rounded.real).astype(float)
        self._set(self.gains, self._offsets[LIVE, 0] + amount / self.gains)
        self._powers += amount * (amount - 2 * self._means)
        self._means -= amount
        self._intake.recondition()

    def tune(self, phase: float, frequency: float) -> None:
        """Set the oscillator, in turns at the next symbol to be decided and in turns a symbol."""
        motion, frequency = self._motion[LIVE], float(np.float32(frequency))
        phase = math.floor(phase) + float(np.float32(phase % 1))
        motion[PHASE], motion[FREQUENCY] = phase - frequency * (self._engine.position - self.shape.reach), frequency
        self._intake.recondition()

    def retune(self, frequency: float) -> None:
        """Add this to its frequency, from the next symbol to be decided on."""
        motion, frequency = self._motion[LIVE], float(np.float32(frequency))
        motion[FREQUENCY] += frequency
        motion[PHASE] -= frequency * (self._engine.position - self.shape.reach)
        self._intake.recondition()

    def _set(self, gain: Doubles, offset: Doubles) -> None:
        self._gains[LIVE], self._offsets[LIVE] = gain, offset
