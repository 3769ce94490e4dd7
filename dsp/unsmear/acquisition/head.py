"""Sets a front end up from the head of a signal, so that it is right from the first symbol."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.acquisition.carrier import PowerLine, aided_offset
from unsmear.constellation import Signal
from unsmear.estimation.channel import EARLY, Symbols, fit_channel
from unsmear.estimation.least_squares import least_squares
from unsmear.frontend.aided import FITTED, SPAN, Response
from unsmear.frontend.downconversion import LARGEST_SAMPLE, OVERSAMPLING, TAPS
from unsmear.frontend.front_end import FrontEnd
from unsmear.frontend.raw_input import RawInput
from unsmear.frontend.recovery import AHEAD, STEP
from unsmear.frontend.tracker import BLOCK, POINT

_SPIKE = 10  # times the distance from the median that holds 99% of the samples
_FEWEST = 16  # symbols in which anything can be found
_EARLY = AHEAD - STEP // 2 + TAPS // 2 // OVERSAMPLING  # symbols that the clock has run by the first sample
_SILENCE = 1e-100
_FEWEST_FITS = 3  # for a drift and its error


def acquire(raw: RawInput, head: NDArray[Any], points: NDArray[Any], expected: float) -> None:
    """Learn the converters' offsets, the carrier and the clock. `head` is yet to go in.

    `points` are its first symbols, with a column for each output and zero where unknown. The equalizer takes out the
    `expected` carrier offset by itself.
    """
    front = raw.front_end
    if len(head) < _FEWEST * front.ratio:
        return
    _measure_offsets(front, head)
    points = points * np.exp(2j * np.pi * raw.settings.constellation.spin * np.arange(len(points)))[:, None]
    if front.complex_output:
        rows = _rehearsed(front, head).reshape(-1, front.samples_per_symbol, front.inputs)
        found = _carrier(raw, rows, points, expected)
        raw.had_line = found is not None
        front.retune(found or 0)
    if front.ratio > 1:
        _learn_line(front, head)
        _time_by_known_symbols(raw, head, points, expected)


def _measure_offsets(front: FrontEnd, head: NDArray[Any]) -> None:
    offset = front.stages.offset
    for index, column in enumerate(head.T.astype(complex)):
        if not offset.taken[index] and len(valid := column[abs(column) < LARGEST_SAMPLE]):
            distances = abs(valid - np.median(valid.real) - 1j * np.median(valid.imag))
            offset.means.view(complex)[index] = valid[distances <= _SPIKE * np.quantile(distances, 0.99)].mean()
            offset.swings[index], offset.taken[index] = np.median(distances), len(valid)


def _rehearsed(front: FrontEnd, head: NDArray[Any]) -> Signal:
    """What the front end would make of the head as it stands."""
    before = front.memory.snapshot()
    output = front.whole(head)
    front.memory.revert(before)
    return output


def _carrier(raw: RawInput, rows: NDArray[Any], points: NDArray[Any], expected: float) -> float | None:
    """Beyond the expected one. A line that is too faint for the first symbols may show in all of them."""
    lines = (PowerLine(some, raw.settings, expected) for some in (rows[:AHEAD], rows))
    blind = next((offset for line in lines if (offset := line.offset(line.spectra())) is not None), None)
    aided = aided_offset(rows, points, expected + (blind or 0)) if points.any() else None
    return blind if aided is None else aided - expected


def _learn_line(front: FrontEnd, head: NDArray[Any]) -> None:
    """Backwards, so as to end with the rate of the start; and conjugated, so that the carrier keeps its sign."""
    stages, before = front.stages, front.memory.snapshot()
    stages.offset.means[1::2] *= -1
    snrs = [stages.clock.tracker.snr for _ in front.steps(head[::-1].conj())]
    list(front.flush())
    front.memory.revert(before, ("offset.", "clock.tracker.blocks_seen", "clock.tracker.turns_seen"))
    stages.clock.tracker.snr = snrs[-1]


def _time_by_known_symbols(raw: RawInput, head: NDArray[Any], points: NDArray[Any], expected: float) -> None:
    """Let the aided detector start the clock, if the known symbols show its timing better than the line does."""
    tracker, responses = raw.front_end.stages.clock.tracker, _responses(raw.front_end, head, points, expected)
    if len(responses) < _FEWEST_FITS:
        return
    steps = [later.lateness(earlier.spectrum)[:2] for earlier, later in pairwise(responses.values())]
    latenesses, variances = np.cumsum([0, *(lateness for lateness, _ in steps)]), [variance for _, variance in steps]
    times = np.column_stack([np.ones(len(responses)), list(responses)])
    timing, drift = line = least_squares(times, latenesses)
    variance = float(np.float32(np.mean(variances) + np.mean((times @ line - latenesses) ** 2)))
    mse = min(response.noise for response in responses.values()) * FITTED / SPAN / raw.settings.outputs
    if raw.aided.is_needed(tracker, variance, mse):
        raw.aided.take_over(tracker, drift, variance * np.linalg.inv(times.T @ times))
        strongest = timing + next(iter(responses.values())).peak()
        raw.aided.jitter, tracker.nudge = variance, float(np.float32((drift * _EARLY - strongest) % 1))


def _responses(front: FrontEnd, head: NDArray[Any], points: NDArray[Any], expected: float) -> dict[int, Response]:
    """The channel around each of some symbols, on a clock that keeps the line's rate."""
    starts = np.linspace(SPAN, len(points) - FITTED, len(points) // FITTED + 1).astype(int).tolist()
    if not (starts := [start for start in starts if np.mean(points[start : start + FITTED] != 0) > 1 / 2]):
        return {}
    tracker = front.stages.clock.tracker
    tracker.is_aided, tracker.rate = True, tracker.finder.frequency * BLOCK / POINT
    samples, tracker.is_aided = _rehearsed(front, head).astype(complex).reshape(-1, front.inputs), False
    samples *= np.exp(-1j * np.pi * expected * np.arange(len(samples)))[:, None] / (samples.std(axis=0) + _SILENCE)
    rows, responses = samples.reshape(-1, 2 * front.inputs), {}
    for start in (start for start in starts if start + FITTED <= len(rows)):
        symbols = Symbols.of(points[start - SPAN + 1 : start + FITTED], span=SPAN)
        fit = fit_channel(rows[start - EARLY : start + FITTED], symbols, choices=(EARLY,))
        responses[start + FITTED // 2] = Response.of(fit)
    return responses
