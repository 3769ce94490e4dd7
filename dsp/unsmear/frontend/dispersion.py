"""Undoes a fibre's chromatic dispersion, by overlap-save.

The fibre is taken to multiply the spectrum by exp(-jπ D λ² f² / c), where f is the frequency in NumPy's FFT. This is
the sign of Agrawal's book and of OptiCommPy. A mirrored spectrum needs the opposite D.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.errors import UnsmearError
from unsmear.frontend.downconversion import LARGEST_SAMPLE
from unsmear.settings import EqualizerSettings

MAX_TAPS = 1 << 15
"""For all inputs together: 25,000 km of standard fibre, with two polarisations at 32 GBd and two samples a symbol."""
CARRIER_ROOM = 0.125
"""Symbol rates by which the carrier may be off."""

_LIGHT_SPEED = 299_792_458.0
_SKIRT = 0.2  # symbol rates beyond that, over which the response falls to nothing
_RINGING = 32  # symbols on either side of the longest delay, after which the response has died away


def spread_of(wavelength: float, symbol_rate: float) -> float:
    """Symbols by which 1 ps/nm parts two frequencies that are one symbol rate apart."""
    metres = wavelength * 1e-9
    return 1e-3 * metres * metres / _LIGHT_SPEED * symbol_rate * symbol_rate


def widest_spread(settings: EqualizerSettings, ratio: float) -> float:
    """The most that the filter can undo, with a hundredth to spare."""
    return 0.99 * (MAX_TAPS // settings.inputs / 2 / ratio - _RINGING) / _band(settings, ratio)


def _band(settings: EqualizerSettings, ratio: float) -> float:
    """The highest frequency that the filter passes at all, in symbol rates."""
    return min((1 + settings.rolloff) / 2 + CARRIER_ROOM + _SKIRT, ratio / 2)


class DispersionFilter:
    """Its output lies where its input did. Blocks lie on a fixed grid, so no split of the input changes a bit."""

    def __init__(self, settings: EqualizerSettings, ratio: float) -> None:
        sample_rate, passed = settings.sample_rate or 1, (1 + settings.rolloff) / 2 + CARRIER_ROOM
        spread = (settings.dispersion or 0) * spread_of(settings.wavelength, sample_rate / ratio)
        reach = (abs(spread) * _band(settings, ratio) + _RINGING) * ratio
        if not 2 * reach < (most := MAX_TAPS // settings.inputs):
            raise UnsmearError(
                f"a dispersion of {settings.dispersion:,.6g} ps/nm needs {2 * reach:,.6g} taps at these rates, and "
                f"the most is {most:,}: check the units, or lower the sample rate"
            )
        self._reach = math.ceil(reach)
        self.smear = round(abs(spread) * (1 + settings.rolloff) / 2)
        """Symbols by which the fibre spreads a pulse to either side."""
        self.size = 1 << (3 * self._reach).bit_length()
        """Of the FFT, of which a third or more is new samples. Fewer than so many are held back."""
        cycles = np.fft.fftfreq(self.size) - (settings.carrier_frequency or 0) / sample_rate
        frequency = (cycles - np.rint(cycles)) * ratio
        skirt = np.cos(np.pi / 2 * np.clip((abs(frequency) - passed) / _SKIRT, 0, 1)) ** 2
        taps = np.fft.ifft(skirt * np.exp(1j * np.pi * spread * frequency**2))
        taps[self._reach + 1 : -self._reach] = 0
        self._response = np.fft.fft(taps)[:, None]
        self.held = self._silence = np.zeros((self._reach, settings.inputs), complex)
        """The samples that later outputs depend on. It is replaced, and never written to."""

    def process(self, samples: NDArray[Any]) -> NDArray[np.complex128]:
        """The outputs that are ready. An invalid sample counts as silence, and gives an invalid output in its place."""
        held, hop = np.concatenate([self.held, samples], dtype=complex), self.size - 2 * self._reach
        starts = range(0, len(held) - self.size + 1, hop)
        blocks = [self._filtered(held[start : start + self.size]) for start in starts]
        self.held = held[len(starts) * hop :].copy()
        return np.concatenate([held[:0], *blocks])

    def flush(self) -> NDArray[np.complex128]:
        """The rest. What follows is a new burst."""
        count = max(len(self.held) - self._reach, 0)
        rest, self.held = self.process(np.zeros((self.size, self.held.shape[1])))[:count], self._silence
        return rest

    def _filtered(self, block: NDArray[np.complex128]) -> NDArray[np.complex128]:
        with np.errstate(over="ignore"):
            valid = abs(block.real) + abs(block.imag) < LARGEST_SAMPLE
        output = np.fft.ifft(np.fft.fft(np.where(valid, block, 0), axis=0) * self._response, axis=0)
        return np.where(valid, output, np.nan)[self._reach : -self._reach]
