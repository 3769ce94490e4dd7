"""Finds a fibre's dispersion from the signal alone.

The two edges of a pulse train's spectrum carry the same symbols, one symbol rate apart. Dispersion delays one edge
against the other, so the delay at which they agree measures it.
"""

import math
from typing import Any

import numpy as np
import scipy  # which loads each of its parts at the first use
from numpy.typing import NDArray

from unsmear.estimation.evidence import SURE, surprise
from unsmear.estimation.spectrum import between_bins
from unsmear.frontend.dispersion import CARRIER_ROOM, spread_of, widest_spread
from unsmear.settings import EqualizerSettings

SEARCHED = 1 << 14
"""Symbols: they show the edges at a roll-off of 0.02."""
SLOWEST_DISPERSED = 1e9
"""Symbols a second, below which no fibre spreads a pulse by more than an equalizer takes out."""

_HARMLESS = 3  # symbols of spread, which the equalizer takes out by itself
_CLOCK_RANGE = 5e-4  # of the symbol rate: what crystals differ by
_PADDING = 4


def refined_dispersion(samples: NDArray[Any], settings: EqualizerSettings, ratio: float) -> float | None:
    """In ps/nm: that of the settings, unless these samples, with a column for each input, surely show another."""
    given, sample_rate = settings.dispersion, settings.sample_rate or 0
    scale, is_field = spread_of(settings.wavelength, sample_rate / ratio), np.iscomplexobj(samples)
    widest = widest_spread(settings, ratio)
    if given == 0 or ratio <= 1 or not (is_field or settings.carrier_frequency):
        return given
    symbols, spectra = len(samples) / ratio, scipy.fft.fft(samples.T.astype(np.complex64), 2 * len(samples))
    reach = math.ceil(2 * symbols * (settings.rolloff / 2 + CARRIER_ROOM))
    lower = round(2 * len(samples) * ((settings.carrier_frequency or 0) / sample_rate % 1) - symbols)
    bins, size = lower + np.arange(-reach, reach), scipy.fft.next_fast_len(_PADDING * reach)
    spreads, shifts = np.fft.fftfreq(size, 1 / (2 * symbols)), math.ceil(2 * symbols * _CLOCK_RANGE)
    best = np.zeros(size)
    for apart in round(2 * symbols) + np.arange(-shifts, shifts + 1):
        products = spectra.take(bins + apart, 1, mode="wrap")[:, None] * spectra.take(bins, 1, mode="wrap").conj()
        powers = (abs(scipy.fft.ifft(products.reshape(-1, len(bins)), size)) ** 2).sum(axis=0)
        best = max(best, powers * (abs(spreads) < widest) / (powers.mean() or 1), key=np.max)
    # A record that is padded to twice its length has its noise at half of the delays.
    if not surprise(max(best.max() / 2, 1), 2) > SURE + math.log(size * shifts):
        return given
    spread = between_bins(best, int(best.argmax())) * 2 * symbols
    return given if abs(spread - (given or 0) * scale) < _HARMLESS else float(f"{spread / scale:.4g}")
