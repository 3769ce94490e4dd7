"""Finds a preamble under any level, phase and short channel, and a range of carrier offsets."""

import math
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.bursts.confirmation import confirms
from unsmear.bursts.correlator import SPANS, Correlator, correlate
from unsmear.bursts.words import read_around
from unsmear.constellation import NO_LABEL
from unsmear.estimation.blocks import fitting
from unsmear.estimation.channel import WIDEST_OFFSET
from unsmear.inputs import valid_labels
from unsmear.jit.memory import Memory
from unsmear.settings import SHORTEST_PREAMBLE, EqualizerSettings

_LONGEST_TEMPLATE = 128  # symbols: enough to find a burst at -5 dB, and the work grows with them
_FRAME = 512  # symbols that are searched at a time: each search goes over a template's length again, and adds latency
_FALSE_ALARMS = 3e-8  # for each symbol, span and frequency
_CANDIDATES = 1e-4  # the same, where the data are to confirm a match
_LENIENCE = 0.6  # on what least squares must then confirm, since the data at the word's ends are noise to it
_DATA = 32  # symbols after the word that they have for that
_MOST_ASKED = 0.8  # of the power, or no burst at 6 dB could be found
_SAMPLES_A_TAP = 8  # complex ones: a longer channel would explain too much of anything
_SHORTEST_CHANNEL = 4  # taps that are tried however short the preamble is


class Finder:
    """A preamble is there if it explains, through a channel of a few taps, more of the power than chance would."""

    def __init__(self, settings: EqualizerSettings, complex_samples: bool) -> None:
        self._constellation, self.word = settings.constellation, settings.preamble_word
        known = valid_labels(np.array(settings.preamble), self._constellation)
        self.points = self._constellation.points[known[self.word]]
        """What the latest burst starts with: its word, or what has been read around that."""
        self.llrs = np.empty((0, self._constellation.bits), np.float32)
        """Of its data ahead of the word."""
        self._needs_data = self.word.start > 0 or len(self.points) < SHORTEST_PREAMBLE
        self._known = np.append(known, [NO_LABEL] * _DATA)[: self.word.stop + _DATA].astype(np.int16)
        self._length = length = min(len(self.points), _LONGEST_TEMPLATE)
        self._skipped = self.word.stop - length  # a sync word comes at a preamble's end
        template = self.points[-length:]
        self.frame = self._skipped + _FRAME + _DATA * self._needs_data
        """The symbols that `search` takes."""
        reach = math.ceil(2 * length * WIDEST_OFFSET) * complex_samples
        frequencies = np.arange(-reach, reach + 1) / (2 * length)
        self._correlator = Memory(Correlator.of(template, frequencies, _FRAME))
        self._templates = template * np.exp(2j * np.pi * np.outer(frequencies, np.arange(length)))
        freedom = 1 if complex_samples else 1 / 2
        spans = [span for span in SPANS if span <= max(length * freedom / _SAMPLES_A_TAP, _SHORTEST_CHANNEL)]
        rate = _CANDIDATES if self._needs_data else _FALSE_ALARMS
        self._chances = np.array([_chance(span * freedom, rate) / freedom for span in spans])
        shares = -np.expm1(-self._chances / length) if self._needs_data else self._chances / length
        self._thresholds = np.minimum(shares, _MOST_ASKED)

    def compile(self) -> None:
        self.search(np.zeros((self.frame, 1)))
        confirms(np.zeros(self._length, complex), self._templates[0], self._chances[0])
        if self._needs_data:
            self._read(self._constellation.points[self._known][:, None])

    def search(self, frame: NDArray[Any]) -> tuple[int, bool]:
        """How many of a frame's first symbols start no burst, and whether the next one does.

        The frame has a row for each symbol, and a column for each of its samples. A burst's place is that of its
        strongest path.
        """
        streams, length = np.array(frame[self._skipped :][:_FRAME].T, complex, order="C"), self._length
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
        start = place + int(tap)
        found = confirms(
            samples, self._templates[frequency], self._chances[row] * (_LENIENCE if self._needs_data else 1)
        )
        if found and self._needs_data:
            found = self._read(frame[start:][: len(self._known)])
        return start if found else place + 1, found

    def _read(self, samples: NDArray[Any]) -> bool:
        with fitting():
            reading = read_around(samples.astype(complex), self._known, self.word, self._constellation)
        if reading:
            self.points = reading.means
            self.llrs = (reading.llrs * (self._known == NO_LABEL)[:, None])[: self.word.start]
        return reading is not None


def _chance(shape: float, rate: float) -> float:
    """What a gamma variable of this shape exceeds at this rate."""
    return next(
        level
        for level in count(shape + 1, 0.25)
        if (shape - 1) * math.log(level) - level - math.lgamma(shape) < math.log(rate)
    )
