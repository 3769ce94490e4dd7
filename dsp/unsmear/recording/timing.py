"""Clock recovery from training symbols and decisions, for signals whose power has no line at the symbol rate.

A model of the channel, fitted once to the training symbols, says what samples the decisions should have given. The
delay between those and the real ones is the maximum-likelihood timing error, and a Kalman filter follows it. The model
stays fixed, so the equalizer cannot hide a drift by adapting to it.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from unsmear.constellation import NO_LABEL, Reference
from unsmear.equalizer import Equalizer
from unsmear.estimation.least_squares import least_squares
from unsmear.files.samples import Lazy, Sliceable, Spool, backwards, centred, padded
from unsmear.recording.block_filter import OPEN, closed_eye_mse
from unsmear.recording.design import sized_filter
from unsmear.recording.training import Training, unmistakable
from unsmear.settings import EqualizerSettings

FEWEST_TRAINED = 64
"""Known symbols for a model of the two nearest symbols on either side."""
TRIAL = 1 << 15
"""The most symbols in a trial."""

_BLOCK = 512  # symbols for one measurement: Python's share is small, and the carrier's phase still steady
_TRAINED = 1024  # known symbols for the model: over more, a clock 500 ppm off would blur it
_MODEL_REACH = 24  # symbols on either side; what lies beyond only adds noise
_SYMBOLS_PER_WEIGHT = 8  # of the model
_HALF = 8  # taps on either side, in the interpolator and the differentiator: -60 dB up to 0.38 of the sample rate
_PHASES = 512  # of the interpolator: its timing error stays below -55 dB
_KAISER = 6.0
_FIRST_SPREAD = (0.2, 3e-4)  # of the timing in symbols, and of its rate: what crystals differ by
_WANDER = (1e-3, 2e-6)  # of the same two, in a block: several times a crystal's, to follow it closely
_MATCHING = 0.7  # of the share of the samples that the model explained in training: below it, the clock coasts
_STEADY = 0.9  # of the blocks must match
_FEWEST_BLOCKS = 4  # for a drift
_LEAST_VARIANCE = 1e-30  # of a timing, which has none without noise
_SURE = 5  # standard errors

_OFFSETS = np.arange(1 - _HALF, _HALF + 1) - np.arange(_PHASES + 1)[:, None] / _PHASES
_INTERPOLATOR = np.sinc(_OFFSETS) * np.i0(_KAISER * np.sqrt(1 - (_OFFSETS / _HALF) ** 2)) / np.i0(_KAISER)
_DIFFERENTIATOR = ((_INTERPOLATOR[1] - _INTERPOLATOR[0]) * _PHASES)[::-1]


class Trial(NamedTuple):
    """What following the clock shows on the symbols after the training sequence."""

    mse: float
    """Of a linear equalizer with feedback."""
    is_steady: bool
    """Whether the eye was open and the model of the channel held, for as long as it was seen."""
    lasts: bool
    """Whether it was seen to the trial's end."""
    timing: float
    """By how many symbols the first training symbol is late."""
    rate: float
    """By how much each symbol is later than the one before, at that symbol."""
    drift: float
    """The same over the whole trial: zero unless it is beyond doubt."""
    excursion: float
    """Symbols between the earliest timing and the latest."""


class DecisionClock:
    """Samples symbol after symbol from the training sequence on, at the times that the decisions show."""

    def __init__(self, samples: Sliceable, training: Training, settings: EqualizerSettings) -> None:
        known = np.flatnonzero(training.outputs[0].labels != NO_LABEL)[:_TRAINED]
        self._training = Training(training.start, training.labels[: known[-1] + 1], min(training.distinct, len(known)))
        self._samples, self._per_symbol = samples, settings.samples_per_symbol
        self._settings = sized_filter(samples, self._training, settings).replace(training_symbols=self._training.known)
        self._reach = min(_MODEL_REACH, self._training.distinct // _SYMBOLS_PER_WEIGHT // 2 // 2 // settings.outputs)
        received = centred(samples[training.start * self._per_symbol : self._training.stop * self._per_symbol])
        points = settings.constellation.modulate(self._training.labels)
        inputs, wanted = self._neighbours(points), self._inner(received)
        self._channels = [least_squares(inputs, each) for each in wanted]
        pairs = zip(wanted, self._channels, strict=True)
        self._explained = [1 - (each - inputs @ channel).var() / (each.var() or 1) for each, channel in pairs]
        self._measured: list[tuple[float, float]] = []
        self._squared_evms: list[float] = []

    @cached_property
    def trial(self) -> Trial:
        """Follow the clock for up to `TRIAL` symbols."""
        blocks = sum(1 for _ in zip(range(TRIAL // _BLOCK), self._run(0, 0, record=True), strict=False))
        if len(self._measured) < _FEWEST_BLOCKS:
            return Trial(np.inf, False, False, 0, 0, 0, 0)
        places, timings = np.array(self._measured).T
        seen = int(places[-1] // _BLOCK) + 1
        (drift, _), covariance = np.polyfit(places, timings, 1, cov=True)
        drift *= abs(drift) > _SURE * np.sqrt(covariance[0, 0])
        rate, timing = np.polyfit(places[:_FEWEST_BLOCKS], timings[:_FEWEST_BLOCKS], 1)
        mse = float(np.mean(self._squared_evms[len(self._training.labels) // _BLOCK :] or self._squared_evms))
        return Trial(
            mse, len(places) >= _STEADY * seen, seen >= _STEADY * blocks, timing, rate, drift, float(np.ptp(timings))
        )

    def retimed(self, progress: Callable[[float], None]) -> tuple[Sliceable, int, float]:
        """The whole recording on the sender's clock; by how many symbols that moves the training; and the ppm."""
        step, training, symbols = self._per_symbol, self._training, len(self._samples) // self._per_symbol
        trial = self.trial
        reverse = DecisionClock(backwards(self._samples), training.backwards(symbols), self._settings)
        earlier, later = Spool(), Spool()
        for block in reverse._run(-trial.timing - trial.rate * len(training.labels), trial.rate):
            earlier.append(block)
        for block in self._run(trial.timing, trial.rate):
            later.append(block)
            progress((len(earlier) + len(later)) / (len(self._samples) + len(training.labels) * step))
        before = max(len(earlier) - len(training.labels) * step, 0)

        def read(start: int, stop: int) -> NDArray[Any]:
            head = backwards(earlier)[min(start, before) : min(stop, before)]
            return np.concatenate([head, later[max(start - before, 0) : max(stop - before, 0)]])

        return Lazy(before + len(later), read), before // step - training.start, -1e6 * self._mean_rate

    def _run(self, timing: float, rate: float, record: bool = False) -> Iterator[NDArray[Any]]:
        """Blocks of samples, from the first training symbol to the end of the recording."""
        step, labels, equalizer = self._per_symbol, self._training.labels, Equalizer(self._settings)
        state, covariance = np.array([timing, rate]), np.diag(_FIRST_SPREAD) ** 2
        ahead, ramp = np.array([[1, _BLOCK], [0, 1]]), np.arange(_BLOCK * step) / step
        waiting, applied, done, first_timing = self._samples[:0], np.zeros(0), 0, timing
        while True:
            state, covariance = ahead @ state, ahead @ covariance @ ahead.T + np.diag(_WANDER) ** 2
            timings = timing + (state[0] - timing) * ramp / _BLOCK  # a ramp, so that no correction is a jump
            times = (self._training.start + done + ramp + timings) * step
            whole = int(np.count_nonzero(times[::step] < len(self._samples) - step / 2))
            if not whole:
                return
            received = _interpolated(self._samples, times[: whole * step])
            block = equalizer.process(received, unmistakable(labels[done : done + whole], self._settings.constellation))
            waiting, applied = np.concatenate([waiting, received]), np.append(applied, timings[: whole * step : step])
            timing, done, decided = state[0], done + _BLOCK, len(block.decisions)
            self._mean_rate = (timing - first_timing) / done
            given = padded(labels[block.start :][:decided], 0, decided, constant_values=NO_LABEL)[:decided]
            if error := self._error(waiting[: decided * step], np.where(given == NO_LABEL, block.decisions, given)):
                middle, measured = block.start + decided / 2, applied[:decided].mean() - error[0]
                row = np.array([1, middle - done])
                gain = covariance @ row / (row @ covariance @ row + error[1])
                state, covariance = (
                    state + gain * (measured - row @ state),
                    covariance - np.outer(gain, row @ covariance),
                )
                if record and equalizer.metrics.evm**2 < OPEN * closed_eye_mse(self._settings.constellation):
                    self._measured.append((middle, measured))
            if record:
                self._squared_evms.append(equalizer.metrics.evm**2)
            waiting, applied = waiting[decided * step :], applied[decided:]
            yield received

    def _error(self, received: NDArray[Any], labels: Reference) -> tuple[float, float] | None:
        """By how many symbols the samples were taken late, and the variance of that; null if no model fits."""
        if len(labels) < _BLOCK // 2:
            return None
        neighbours = self._neighbours(self._settings.constellation.modulate(labels))
        inputs = zip(self._inner(received), self._channels, self._explained, strict=True)
        errors = [self._lateness(each, (neighbours @ channel).ravel(), share) for each, channel, share in inputs]
        if not any(errors):
            return None
        lateness, variances = np.array([error for error in errors if error]).T
        weights = 1 / np.maximum(variances, _LEAST_VARIANCE)
        return float(np.average(lateness, weights=weights)), float(1 / weights.sum())

    def _lateness(self, received: NDArray[Any], model: NDArray[Any], explained: float) -> tuple[float, float] | None:
        """The same for one input."""
        slope = np.convolve(model, _DIFFERENTIATOR, "valid") * self._per_symbol
        inner = slice(_HALF - 1, -_HALF)
        inputs, wanted = np.column_stack([model[inner], slope]), np.nan_to_num(received.ravel()[inner])
        inputs, wanted = inputs - inputs.mean(axis=0), wanted - wanted.mean()
        gain, lean = least_squares(inputs, wanted)
        noise = (wanted - inputs @ [gain, lean]).var()
        if not gain or noise >= (1 - _MATCHING * explained) * wanted.var():
            return None
        return float((lean / gain).real), float(self._per_symbol * noise / np.linalg.norm(gain * inputs[:, 1]) ** 2)

    def _neighbours(self, points: NDArray[Any]) -> NDArray[Any]:
        """For each symbol but the outermost, those around it. I and Q are separate, as offset QPSK needs."""
        rails = (
            np.column_stack([points.real, points.imag]) if np.iscomplexobj(points) else points.reshape(len(points), -1)
        )
        return sliding_window_view(rails, 2 * self._reach + 1, axis=0).reshape(len(points) - 2 * self._reach, -1)

    def _inner(self, received: NDArray[Any]) -> NDArray[Any]:
        """For each input the samples of the same symbols, a row for each."""
        inputs = self._settings.inputs
        return received.reshape(-1, self._per_symbol, inputs)[self._reach : -self._reach].transpose(2, 0, 1)


def _interpolated(samples: Sliceable, times: NDArray[np.float64]) -> NDArray[Any]:
    """The samples at these rising times, with the first and the last held beyond the ends."""
    whole = np.floor(times).astype(np.intp)
    first, last = whole[0] + 1 - _HALF, whole[-1] + 1 + _HALF
    near = padded(samples[max(first, 0) : max(last, 1)], -first, 2 * _HALF + _BLOCK, mode="edge")
    weights = _INTERPOLATOR[np.rint((times - whole) * _PHASES).astype(np.intp)]
    windows = sliding_window_view(near, 2 * _HALF, axis=0)[whole - whole[0]]
    return np.asarray((np.einsum("i...j,ij->...i", windows, weights) / weights.sum(axis=1)).T)
