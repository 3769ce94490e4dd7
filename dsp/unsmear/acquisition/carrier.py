"""The carrier offset of a stretch of baseband samples, in cycles a symbol."""

from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads each of its parts at the first use
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from unsmear.estimation.carrier import moving_mean, unmodulated
from unsmear.estimation.evidence import SURE, surprise
from unsmear.estimation.spectrum import between_bins
from unsmear.settings import EqualizerSettings

_BANDS = 16  # a floor is measured over this part of a spectrum: a narrow channel colours the noise around a line
_NARROWEST_BAND = 256  # bins
_PADDING = 3  # of an FFT: a line between two bins then loses a tenth of its power
_ALIAS = 0.8  # of the best evidence: evenly spaced pilots fit such frequencies alike
_AS_GOOD = 0.5  # of a line's power: a carrier that keeps so much is right to within a fraction of a turn
_STEADY = 0.8  # of a line's power that one frequency holds: noise leaves more, and the edge of a burst less
_SEGMENT = 128  # symbols in which even a fast sweep leaves a line
_PHASE_SNR = 20  # of the line, in the window that gives its phase
_SILENCE = 1e-30
_LAGS = 8  # symbols on either side, by which the strongest path may miss its label
_WIDEST = 0.3  # beyond it the matched filter leaves too little of a signal


def despun(samples: NDArray[Any], first: int, per_symbol: int, spin: float) -> NDArray[Any]:
    """Without the turn from symbol to symbol that a constellation may have. They start at a stream's sample `first`."""
    if not spin:
        return samples
    period = round(per_symbol / spin)
    back = np.exp(-2j * np.pi * np.arange(period) / period).astype(np.complex64)
    return np.asarray((samples.T * back[(first % period + np.arange(len(samples))) % period]).T)


class Course(NamedTuple):
    """How a strong line has moved."""

    phases: NDArray[np.float64]
    """The carrier's at each symbol, in turns."""
    frequency: float
    """Where the line was last seen."""
    is_steady: bool
    """Whether it is there throughout, at the expected frequency."""


class PowerLine:
    """The spectral line that is left of a stretch when a power takes its modulation off."""

    def __init__(self, rows: NDArray[Any], settings: EqualizerSettings, expected: float) -> None:
        """`rows` has the shape (symbols, samples of a symbol, inputs). Offsets are counted from the `expected` one."""
        constellation = settings.constellation
        streams, self._order = np.ascontiguousarray(rows.transpose(1, 2, 0)), constellation.symmetry
        lines = unmodulated(streams / (abs(streams).max(axis=-1, keepdims=True) + _SILENCE), constellation)
        if settings.outputs > 1:  # a mix can cancel the line of every input, and leave it in the products of two
            lines = (lines * np.sign(streams).conj())[:, :, None] * np.sign(streams)[:, None]
        self._expected, turn = expected, self._order * (expected + constellation.spin) % 1
        self._lines = lines.reshape(-1, len(rows)) * (_phasors(-turn * np.arange(len(rows))) if turn else 1)

    def spectra(self) -> NDArray[np.float32]:
        """A periodogram for each sample of a symbol and each input."""
        return _over_the_floor(self._lines)

    def offset(self, spectra: NDArray[np.float32], averaged: int = 1) -> float | None:
        """From these `spectra`, or a mean of several; null if there is no line, and zero if that is about as good."""
        spectrum = spectra[spectra.max(axis=1).argmax()]
        place = int(spectrum.argmax())
        if self._order == 1 or not surprise(max(spectrum[place], 1), 2 * averaged) > SURE + np.log(spectra.size):
            return None
        return 0.0 if spectrum[0] > _AS_GOOD * spectrum[place] else between_bins(spectrum, place) / self._order

    def course(self, seam: int) -> Course | None:
        """Null unless the line is strong enough to follow. A signal that is already there keeps its phase at `seam`."""
        count = self._lines.shape[1]
        spectra = _over_the_floor(
            self._lines[:, : count // _SEGMENT * _SEGMENT].reshape(len(self._lines), -1, _SEGMENT)
        )
        peaks = spectra.max(axis=-1, initial=0)
        branch = int(peaks.sum(axis=1).argmax())
        if self._order == 1 or not len(seen := np.flatnonzero(peaks[branch] > SURE + np.log(spectra.size + 1))):
            return None
        frequencies = np.unwrap([between_bins(it, int(it.argmax())) for it in spectra[branch, seen]], period=1)
        turns = np.interp(np.arange(count), (seen + 0.5) * _SEGMENT, frequencies).cumsum()
        window = int(_SEGMENT * min(_PHASE_SNR / peaks[branch, seen].mean(), 1)) | 1
        line = moving_mean(self._lines[branch] * _phasors(-turns), window)
        phases = (turns + np.unwrap(np.angle(line)) / (2 * np.pi)) / self._order + self._expected * np.arange(count)
        phases -= round(phases[seam] * self._order) / self._order if seen[0] else phases[seam]
        end = max(seen[-1], 1) * _SEGMENT - 1  # the last segment may be partly silent
        frequency = float(phases[end] - phases[end + 1 - _SEGMENT]) / (_SEGMENT - 1)
        return Course(phases, frequency, abs(self._lines[branch].mean()) ** 2 > _STEADY * np.mean(abs(line) ** 2))


def _phasors(turns: NDArray[Any]) -> NDArray[np.complex64]:
    return np.asarray(np.exp(2j * np.pi * (turns % 1).astype(np.float32)))


def _over_the_floor(lines: NDArray[Any]) -> NDArray[np.float32]:
    """The periodograms along the last axis. A line hardly lifts a mean of moduli, so that gives the floor."""
    sizes = abs(scipy.fft.fft(lines, scipy.fft.next_fast_len(_PADDING * lines.shape[-1])))
    floors = (
        scipy.ndimage.uniform_filter1d(sizes, max(sizes.shape[-1] // _BANDS, _NARROWEST_BAND), mode="wrap") + _SILENCE
    )
    return np.asarray(np.pi / 4 * (sizes / floors) ** 2, np.float32)


def aided_offset(rows: NDArray[Any], points: NDArray[Any], guess: float) -> float | None:
    """That at which the known symbols show most strongly, or its alias that is nearest to `guess`; null if none does.

    `points` has a column for each output, with zero for an unknown symbol.
    """
    count = min(len(points), len(rows))
    rows = np.pad(rows[: count + _LAGS], ((_LAGS, max(count + _LAGS - len(rows), 0)), (0, 0), (0, 0)))
    rows = rows / np.sqrt(np.mean(abs(rows.astype(complex)) ** 2, axis=0) + 1e-300)
    size, shifted = scipy.fft.next_fast_len(_PADDING * count), sliding_window_view(rows, count, axis=0)
    evidence, frequencies = np.zeros(size), np.fft.fftfreq(size)
    for sent in points[:count].T:
        spectra = scipy.fft.fft((shifted * sent.conj()).astype(np.complex64), size).reshape(-1, size)
        evidence = np.maximum(evidence, abs(spectra).max(axis=0) ** 2 / (np.vdot(sent, sent).real or 1))
    evidence *= abs(frequencies) < _WIDEST
    if not evidence.max() > SURE + np.log(shifted.size * _PADDING):
        return None
    is_peak = (evidence >= np.roll(evidence, 1)) & (evidence >= np.roll(evidence, -1))
    peaks = np.flatnonzero(is_peak & (evidence > _ALIAS * evidence.max()))
    return between_bins(evidence, int(peaks[abs(frequencies[peaks] - guess).argmin()]))
