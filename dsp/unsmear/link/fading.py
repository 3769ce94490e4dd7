"""Rayleigh fading with a Gaussian Doppler spectrum, as in Watterson's model of an HF path.

A tap's gain is a sum of Gaussian pulses, one at each knot of a slow clock, with independent complex Gaussian weights.
Its spectrum is therefore the pulse's. Between two knots the sum is evaluated as a polynomial (Farrow's structure).
The Doppler spread sets only the pace of the clock, so it can change without a jump in the channel.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32, int32, int64, uint64
from numpy.typing import NDArray

from unsmear.jit.compiling import kernel
from unsmear.link.randomness import polynomial, random_normals, random_word

KNOT = 2**48
"""Ticks of the clock from one knot to the next. They are whole numbers, so that any split adds up the same."""

# The pulse is exp(-t²/2), with t in knots: wide enough that the mean power ripples by only 1e-4 between them.
_KNOTS_PER_CYCLE = math.pi * math.sqrt(2)  # of the Doppler spread
_SPAN = 10  # pulses summed; those left out are below 4e-6
_TERMS = 8  # of the polynomial, which is then good to 1e-5


def _pulse_series() -> NDArray[float32]:
    """Taylor's series of each pulse about the middle of an interval, highest power first, for a gain of unit power."""
    times = _SPAN / 2 - 0.5 - np.arange(_SPAN)
    terms = [np.zeros(_SPAN), np.array([math.exp(-time * time / 2) for time in times])]
    for power in range(1, _TERMS):
        terms.append(-(times * terms[-1] + terms[-2]) / power)  # since p'(t) = -t p(t)
    return np.array(np.array(terms[:0:-1]) / math.sqrt(2 * math.sqrt(math.pi)), float32)


_SERIES = _pulse_series()
_MIDDLE = _SERIES[-1].copy()
_TO_UNIT_GAIN = (_MIDDLE / math.fsum(_MIDDLE * _MIDDLE)).astype(float32)


class Fading(NamedTuple):
    """The fading of all taps, as numbers."""

    key: uint64
    clock: NDArray[int64]
    """The knot last passed, and the ticks since."""
    step: int
    """Ticks a symbol."""
    onset: int
    """Half a knot after this one, which is past, every gain is 1: fading set in there. Negative if it never did."""


def clock_step(spread: float) -> int:
    """Ticks a symbol for this Doppler spread, in cycles a symbol."""
    return round(spread * _KNOTS_PER_CYCLE * KNOT)


@kernel
def advance(fading: Fading, symbols: int) -> None:
    """Move the clock on, or back, by a chunk of symbols."""
    ticks = fading.clock[1] + symbols * fading.step
    fading.clock[0] += ticks // KNOT
    fading.clock[1] = ticks % KNOT


@kernel
def draw_gains(fading: Fading, lag: int, gains: NDArray[float32]) -> None:
    """Fill `gains`, of shape (2, symbols), with I and Q of one tap's gain from the clock's time on."""
    count, ticks, step = gains.shape[1], fading.clock[1], fading.step
    intervals = (ticks + (count - 1) * step) // KNOT + 1
    for rail in range(2):
        key = random_word(fading.key, 2 * lag + rail)
        weights = random_normals(key, fading.clock[0], intervals + _SPAN)
        if fading.onset >= 0 and fading.clock[0] < fading.onset + _SPAN:
            _condition(key, fading.onset, float32(1 - rail), fading.clock[0], weights)
        series = _series(weights, intervals)
        start = 0
        for interval in range(intervals):
            stop = count if interval == intervals - 1 else ((interval + 1) * KNOT - ticks - 1) // step + 1
            _evaluate(series, interval, ticks + start * step - interval * KNOT, step, gains[rail, start:stop])
            start = stop


@kernel
def _condition(key: uint64, onset: int, wanted: float32, first: int, weights: NDArray[float32]) -> None:
    """Change a rail's weights, from knot `first` on, by the least that gives it the `wanted` value at the onset."""
    drawn = random_normals(key, onset, _SPAN)
    for pulse in range(_SPAN):
        wanted -= _MIDDLE[pulse] * drawn[pulse]
    for pulse in range(max(first - onset, 0), _SPAN):
        weights[onset + pulse - first] += wanted * _TO_UNIT_GAIN[pulse]


@kernel
def _series(weights: NDArray[float32], intervals: int) -> NDArray[float32]:
    """The polynomial of each interval, as a column."""
    series = np.zeros((_TERMS, intervals), float32)
    for term in range(_TERMS):
        for pulse in range(_SPAN):
            share, row, later = _SERIES[term, pulse], series[term], weights[pulse:]
            for interval in range(intervals):
                row[interval] += share * later[interval]
    return series


@kernel
def _evaluate(series: NDArray[float32], interval: int, ticks: int, step: int, values: NDArray[float32]) -> None:
    column = series[:, interval]
    terms = (column[0], column[1], column[2], column[3], column[4], column[5], column[6], column[7])  # in registers
    for k in range(len(values)):
        since_knot = float32(int32((ticks + k * step) // (KNOT // 2**24))) * float32(2.0**-24)
        values[k] = polynomial(terms, since_knot - float32(0.5))
