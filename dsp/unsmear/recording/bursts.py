"""Recordings in which a preamble comes more than once, each time at the start of a burst."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from unsmear.bursts.finder import Finder
from unsmear.estimation.least_squares import least_squares, windows
from unsmear.estimation.search import match, strongest_path
from unsmear.files.samples import Sliceable, centred, held
from unsmear.references.alignment import Alignment
from unsmear.references.patterns import Pattern
from unsmear.results import Block
from unsmear.settings import MAX_PREAMBLE, EqualizerSettings

SEARCHED = 1 << 21
"""Symbols on either side of a preamble in which another is sought: a few seconds' work."""

_MOST_MEASURED = 256  # symbols of a preamble, over which a burst's carrier is steady
_SYMBOLS_PER_TAP = 5  # of the channel that is fitted to them
_MOST_TAPS = 24
_REFITS = 3  # of the carrier, whose first estimate the echoes bias
_LEAST_POWER = 1e-10  # keeps an SNR finite


@dataclass(frozen=True, slots=True)
class Burst:
    """One occurrence of the preamble."""

    start: int
    """The index in the decisions of the preamble's first symbol."""
    snr_db: float
    """The power of the channel's output over that of the noise, measured on the preamble's word at the best input."""


def with_preamble(settings: EqualizerSettings, pattern: Pattern) -> EqualizerSettings | None:
    """The settings for bursts that start with the pattern, or null if it cannot serve as their preamble."""
    if pattern.endless or len(pattern) > MAX_PREAMBLE:
        return None
    try:
        return settings.replace(preamble=pattern.labels[:])
    except ValidationError:
        return None


def occurrences(samples: Sliceable, settings: EqualizerSettings, stretch: range) -> Iterator[int]:
    """The symbols in the stretch at which the settings' preamble starts."""
    step, length = settings.samples_per_symbol, settings.preamble_word.stop
    finder, at = Finder(settings, np.iscomplexobj(samples[:1])), max(stretch.start, 0)
    last = min(stretch.stop, len(samples) // step - length + 1)
    while at < last:
        frame = held(samples, at * step, (at + finder.frame) * step).astype(np.result_type(samples[:1], float))
        passed, found = finder.search(frame.reshape(finder.frame, -1))
        if found and at + passed < last:
            yield at + passed
        at += passed + length * found


def placed(samples: Sliceable, settings: EqualizerSettings, start: int) -> Alignment:
    """The find of a preamble that is known to start at this symbol."""
    step, word = settings.samples_per_symbol, settings.preamble_word
    received = centred(samples[(start + word.start) * step : (start + word.stop) * step])
    phase, column, matched = strongest_path(received, _points(settings), step)
    present = range(start, min(start + len(settings.preamble or ()), len(samples) // step))
    return Alignment(start, phase, present, present, False, 0, False, matched.gain, column=column)


class BurstLog:
    """Lists the bursts that an equalizer announces, from the samples that go in and the blocks that come out."""

    def __init__(self, settings: EqualizerSettings) -> None:
        self.bursts: list[Burst] = []
        self._step, self._points = settings.samples_per_symbol, _points(settings)[:_MOST_MEASURED]
        self.lead = settings.preamble_word.start
        """Symbols of a burst that come before its word."""
        self._undecided: NDArray[Any] = np.zeros((0, settings.inputs))

    def add(self, samples: NDArray[Any], block: Block) -> None:
        waiting, step = np.concatenate([self._undecided, samples.reshape(-1, self._undecided.shape[1])]), self._step
        for start in (event.symbol for event in block.events if event.kind == "burst"):
            received = waiting[(start + self.lead - block.start) * step :][: len(self._points) * step]
            streams = [stream for phase in range(step) for stream in received[phase::step].T]
            self.bursts.append(Burst(start, max(_snr_db(stream, self._points) for stream in streams)))
        self._undecided = waiting[len(block.decisions) * step :]


def _snr_db(received: NDArray[Any], points: NDArray[Any]) -> float:
    """From what is left by the channel, offset and carrier that fit best."""
    taps = min(len(points) // _SYMBOLS_PER_TAP, _MOST_TAPS)
    rows = np.arange(len(points) - taps + 1) + taps - 1 - taps // 3
    valid = np.isfinite(received[rows])
    time = np.flatnonzero(valid) if valid.sum() > 2 * taps else np.arange(len(rows))
    wanted, neighbours = centred(received)[rows[time]], windows(points, taps)[time]
    frequency = match(centred(received), points).frequency
    for _ in range(_REFITS):
        carrier = np.exp(2j * np.pi * frequency * time) if np.iscomplexobj(wanted) else np.ones(len(time))
        inputs = np.column_stack([neighbours * carrier[:, None], np.ones(len(time))])
        fitted = inputs @ least_squares(inputs, wanted)
        inputs = np.column_stack([inputs, fitted * time])  # its weight shows by how much the frequency is off
        weights = least_squares(inputs, wanted)
        frequency += weights[-1].imag / (2 * np.pi)
    noise = np.linalg.norm(wanted - inputs @ weights) ** 2 / (len(time) - inputs.shape[1])
    return float(10 * np.log10(max(wanted.var() - noise, _LEAST_POWER) / max(noise, _LEAST_POWER)))


def _points(settings: EqualizerSettings) -> NDArray[Any]:
    return settings.constellation.points[list((settings.preamble or ())[settings.preamble_word])]
