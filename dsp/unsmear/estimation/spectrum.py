"""A spectral line in noise. Frequencies are in cycles a value."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_ZERO_PADDING = 16  # places a frequency to within a thirty-second of a turn over the block


def spectrum(line: NDArray[Any], padding: int) -> NDArray[Any]:
    """The sums along the last axis, with each frequency of an FFT taken out. Real values have only the first, zero."""
    if np.isrealobj(line):
        return np.asarray(line.sum(axis=-1, keepdims=True))
    return np.fft.fft(line.astype(np.complex64), padding * line.shape[-1])


def spectral_line(line: NDArray[Any]) -> tuple[complex, float]:
    """The peak of the `spectrum`, whose angle is the first phase; and its frequency, which is the likeliest."""
    sums = spectrum(line, _ZERO_PADDING)
    peak = int(abs(sums).argmax())
    return sums[peak].item(), (peak / len(sums) + 0.5) % 1 - 0.5


def between_bins(powers: NDArray[Any], peak: int) -> float:
    """The frequency of a peak in a padded periodogram, from a parabola through it and its neighbours."""
    before, at, after = np.sqrt(powers.take([peak - 1, peak, peak + 1], mode="wrap")).tolist()
    return (float(peak + (after - before) / (2 * (2 * at - before - after) or 1)) / len(powers) + 0.5) % 1 - 0.5
