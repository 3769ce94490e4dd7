"""Checks the rates that were given against the recording's spectrum, to tell the user what may be wrong.

The power of a pulse train rises and falls once a symbol, and so has a spectral line at the symbol rate.
"""

from typing import Any

import numpy as np
import scipy  # which loads `signal` only when it is used: that takes over half a second
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from unsmear.files.samples import Sliceable, centred, columns
from unsmear.settings import EqualizerSettings

CLOCK_RANGE = 0.007
"""The share of the symbol rate within which the front end finds a clock."""

_FEWEST_SAMPLES = 4096  # with fewer, no line stands out
_MOST_SAMPLES = 1 << 17  # from the middle of a recording: a tenth of a second's work
_SEGMENT = 1024  # samples for each estimate of the signal's own spectrum
_SLOWEST, _FASTEST = 0.25, 8  # symbol rates that a bandwidth allows, over it: wide pulses, and a very lossy channel
_FLOOR_BINS = 255  # around a line, whose median is the floor
_PROMINENT = 40  # times the floor: noise gets there in one bin of 1e12
_STRONG = 0.1  # of the strongest line's power
_MOST_LINES = 3  # more are the comb of a short pattern, which says nothing about the clock
_CARRIER_RANGE = 0.1  # symbol rates, in twice the carrier
_HOLLOW = 0.1  # of the spectrum's peak: a real signal with less than this near zero is on a carrier
_NEAR_ZERO = 1 / 16  # of the bandwidth


def ratio_of(settings: EqualizerSettings) -> float:
    """Raw samples a symbol."""
    if settings.sample_rate and settings.symbol_rate:
        return settings.sample_rate / settings.symbol_rate
    return settings.samples_per_symbol


def other_rate(raw: Sliceable, given: EqualizerSettings) -> str | None:
    """A sentence that names the symbol rate in the spectrum, unless that is the given one or there is none."""
    start = max(len(raw) - _MOST_SAMPLES, 0) // 2
    samples = centred(columns(raw)[0][start : start + _MOST_SAMPLES])
    if len(samples) < _FEWEST_SAMPLES or not samples.any():
        return None
    frequencies, density = scipy.signal.welch(samples, nperseg=_SEGMENT, detrend=False, return_onesided=False)
    bandwidth = density.sum() ** 2 / (density**2).sum() / _SEGMENT
    is_hollow = density[abs(frequencies) <= _NEAR_ZERO * bandwidth].mean() < _HOLLOW * density.max()
    is_on_carrier = np.isrealobj(samples) and bool(given.carrier_frequency or is_hollow)
    envelope = scipy.signal.hilbert(samples) if is_on_carrier else samples  # or twice the carrier would be a line
    lines, rate = _lines(envelope, _SLOWEST * bandwidth, _FASTEST * bandwidth), 1 / ratio_of(given)
    if given.carrier_frequency and given.sample_rate:  # which may also be off, and leaves a line at its double
        double = abs((2 * given.carrier_frequency / given.sample_rate + 0.5) % 1 - 0.5)
        lines = lines[(abs(lines - double) > _CARRIER_RANGE * rate) | (abs(lines - rate) < CLOCK_RANGE * rate)]
    is_other = len(lines) and abs(lines - min(rate, 1 - rate)).min() > CLOCK_RANGE * rate
    lacks_carrier = len(lines) and is_on_carrier and not given.carrier_frequency
    if not (is_other or lacks_carrier):
        return None
    if not given.sample_rate:
        return f"The spectrum suggests {1 / lines[0]:.4g} samples a symbol: give sample_rate and symbol_rate."
    centre = np.average(abs(frequencies), weights=density**2) * given.sample_rate
    carrier = f" and a carrier_frequency of {centre:.3g}" if lacks_carrier else ""
    return f"The spectrum suggests a symbol_rate of {lines[0] * given.sample_rate:.5g}{carrier}."


def _lines(samples: NDArray[Any], lowest: float, highest: float) -> NDArray[np.float64]:
    """The rising frequencies, in cycles a sample, of the strong lines in the power of the signal's changes.

    The signal's own power would not do, since that of rectangular pulses is constant.
    """
    frequencies, spectrum = scipy.signal.periodogram(abs(np.diff(samples)) ** 2, window="hann")
    spectrum = np.append(spectrum, 0)  # lets the last bin be a peak, as it is at two samples a symbol
    peaks = scipy.signal.find_peaks(spectrum, _PROMINENT * median_filter(spectrum, _FLOOR_BINS))[0]
    peaks = peaks[(lowest < frequencies[peaks]) & (frequencies[peaks] < highest)]
    strong = peaks[spectrum[peaks] >= _STRONG * spectrum[peaks].max(initial=0)]
    return np.asarray(frequencies[strong if len(strong) <= _MOST_LINES else strong[:0]])
