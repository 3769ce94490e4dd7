"""Finds a preamble under any level, phase and short channel, and a range of carrier offsets."""

import math
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.bursts.confirmation import confirms
from unsmear.bursts.correlator import SPANS, Correlator, correlate
from unsmear.constellation import Signal
from unsmear.estimation.channel import WIDEST_OFFSET
from unsmear.jit.memory import Memory

_LONGEST_TEMPLATE = 128  # symbols: enough to find a burst at -5 dB, and the work grows with them
_FRAME = 512  # symbols that are searched at a time: each search goes over a template's length again, and adds latency
_FALSE_ALARMS = 3e-8  # for each symbol, span and frequency
_MOST_ASKED = 0.8  # of the power, or no burst at 6 dB could be found
_SAMPLES_A_TAP = 8  # complex ones: a longer channel would explain too much of anything
_SHORTEST_CHANNEL = 4  # taps that are tried however short the preamble is


class Finder:
    """A preamble is there if it explains, through a channel of a few taps, more of the power than chance would."""

    def __init__(self, points: Signal, complex_samples: bool) -> None:
        self._skipped = max(len(points) - _LONGEST_TEMPLATE, 0)  # a sync word comes at a preamble's end
        self._length = length = len(points) - self._skipped
        self.frame = self._skipped + _FRAME
        """The symbols that `search` takes."""
        reach = math.ceil(2 * length * WIDEST_OFFSET) * complex_samples
        frequencies = np.arange(-reach, reach + 1) / (2 * length)
        self._correlator = Memory(Correlator.of(points[self._skipped :], frequencies, _FRAME))
        self._templates = points[self._skipped :] * np.exp(2j * np.pi * np.outer(frequencies, np.arange(length)))
        freedom = 1 if complex_samples else 1 / 2
        spans = [span for span in SPANS if span <= max(length * freedom / _SAMPLES_A_TAP, _SHORTEST_CHANNEL)]
        self._chances = np.array([_chance(span * freedom) / freedom for span in spans])
        self._thresholds = np.minimum(self._chances / length, _MOST_ASKED)

    def compile(self) -> None:
        self.search(np.zeros((self.frame, 1)))
        confirms(np.zeros(self._length, complex), self._templates[0], self._chances[0])

    def search(self, frame: NDArray[Any]) -> tuple[int, bool]:
        """How many of a frame's first symbols start no burst, and whether the next one does.

        The frame has a row for each symbol, and a column for each of its samples. A burst's place is that of its
        strongest path.
        """
        streams, length = np.array(frame[self._skipped :].T, complex, order="C"), self._length
        width, places = self._correlator.state.width, _FRAME - length + 1 - SPANS[-1]
        shares, peaks = np.empty((len(streams), len(self._templates), width)), np.zeros((len(SPANS), width))
        first = correlate(self._correlator.root, streams, self._thresholds, places, shares, peaks)
        if first + length > places:  # part of a preamble that repeats itself can match before the whole does
            return first, False
        margins = peaks[: len(self._thresholds), first : first + length] - self._thresholds[:, None]
        row, later = divmod(int(margins.argmax()), length)
        place, span = first + later, SPANS[row]
        window = shares[..., place : place + span]
        stream, frequency, tap = np.unravel_index(window.argmax(), window.shape)
        samples = streams[stream, place : place + length + span - 1]
        found = confirms(samples, self._templates[frequency], self._chances[row])
        return place + (int(tap) if found else 1), found


def _chance(shape: float) -> float:
    """What a gamma variable of this shape exceeds as rarely as a false alarm may come."""
    return next(
        level
        for level in count(shape + 1, 0.25)
        if (shape - 1) * math.log(level) - level - math.lgamma(shape) < math.log(_FALSE_ALARMS)
    )
