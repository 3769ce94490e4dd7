"""Where known symbols lie in a block of samples, and whether chance could explain that. Unknown symbols are zero."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from unsmear.estimation.spectrum import spectral_line, spectrum

COHERENT_SYMBOLS = 2048
"""Over this many the carrier is taken to be steady."""

MARGIN = 9.0
"""Evidence to spare: chance alone then passes a test once in e⁹ recordings."""

_FEWEST_MATCHED = 8  # symbols: fewer leave no degree of freedom worth a test
_CORRELATED_LAGS = 64  # symbols over which neighbours may be alike
_PERFECT = 0.9999  # caps a squared correlation, so that the evidence stays finite


class Match(NamedTuple):
    """How well samples follow symbols, at the best carrier offset."""

    gain: complex
    """Their correlation coefficient."""
    frequency: float
    evidence: float
    """Minus the log of the chance that unrelated samples do as well."""


def correlation(samples: NDArray[Any], symbols: NDArray[Any], lags: range, step: int = 1) -> NDArray[Any]:
    """For each lag, the sum of `samples[lag + step * k] * symbols[k].conj()`. Samples beyond the ends are zero.

    Leading axes are separate problems.
    """
    pulses = np.zeros((*symbols.shape[:-1], symbols.shape[-1] * step), np.complex64)
    pulses[..., ::step] = symbols
    least = int(max(lags.stop + pulses.shape[-1], samples.shape[-1] - min(lags.start, 0)))
    # SciPy could choose the size, but importing its transforms would hold a stream up for a third of a second.
    size = min(odd << ((least - 1) // odd).bit_length() for odd in (1, 3, 5, 9, 15))
    product = np.fft.fft(samples.astype(np.complex64), size) * np.fft.fft(pulses, size).conj()
    return np.asarray(np.fft.ifft(product, out=product).take(np.arange(lags.start, lags.stop), -1, mode="wrap"))


def match(samples: NDArray[Any], symbols: NDArray[Any]) -> Match:
    """Compare one sample a symbol, without an offset, with the symbols."""
    known = symbols != 0
    symbols = (symbols - symbols[known].mean()) * known if known.any() else symbols
    count, energy = int(known.sum()), np.linalg.norm(symbols) ** 2
    scale = np.linalg.norm(samples[known]) * np.sqrt(energy)
    if count < _FEWEST_MATCHED or not scale:
        return Match(0, 0, 0)
    # Neighbours that are alike on both sides, as in long runs, make chance agreement likelier.
    own = [correlation(values, values, range(1, min(count // 8, _CORRELATED_LAGS))) for values in (samples, symbols)]
    independent = count / (1 + 2 * np.abs(own[0] * own[1]).sum() / (np.linalg.norm(samples) ** 2 * energy))
    gain, frequency = spectral_line(samples * symbols.conj() / scale)
    evidence = -(independent - 2) * np.log1p(-min(abs(gain) ** 2, _PERFECT))
    return Match(gain, frequency, evidence / 2 if np.isrealobj(samples) else evidence - np.log(2 * count))


def delay_profile(samples: NDArray[Any], symbols: NDArray[Any], step: int) -> NDArray[Any]:
    """The power of the mean of samples times conjugate symbols, at the carrier offset that gives one lag the most.

    It has a row for each lag at which the samples hold all the symbols, `step` apart, and a column for each input.
    """
    shifted = sliding_window_view(samples.reshape(len(samples), -1), len(symbols) * step - step + 1, axis=0)
    powers = abs(spectrum(shifted[..., ::step] * symbols.conj(), padding=2) / len(symbols)) ** 2
    return np.asarray(powers[..., powers.sum(axis=1).max(axis=0).argmax()])


def strongest_path(samples: NDArray[Any], symbols: NDArray[Any], step: int) -> tuple[int, int, Match]:
    """The lag and the input at the peak of the `delay_profile`, and the match there."""
    profile = delay_profile(samples, symbols, step)
    lag, column = divmod(int(profile.argmax()), profile.shape[1])
    return lag, column, match(samples.reshape(len(samples), -1)[lag::step, column][: len(symbols)], symbols)
