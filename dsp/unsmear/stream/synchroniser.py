"""Keeps a front end on its signal: it acquires the head of each burst, and then steers by what the equalizer knows."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.acquisition.carrier import PowerLine, despun
from unsmear.acquisition.head import acquire
from unsmear.constellation import NO_LABEL, PILOT, Reference, Signal
from unsmear.engine.carrier import FREQUENCY
from unsmear.engine.past import Window, recall, reviews_kept
from unsmear.estimation.blocks import fitting
from unsmear.frontend.aided import FITTED, SPAN, AidedClock, Response
from unsmear.frontend.downconversion import OVERSAMPLING
from unsmear.frontend.front_end import Steps
from unsmear.frontend.raw_input import LONGEST_HEAD, RawInput
from unsmear.frontend.recovery import AHEAD, LATENCY
from unsmear.frontend.tracker import BLOCK
from unsmear.stream.core import Core
from unsmear.structures.geometry import REVIEW

Pieces = Iterator[tuple[Signal, Reference]]
"""Samples and their labels. The equalizer must have had each before the next is asked for."""

WITHIN_REACH = 0.03
"""Cycles a symbol that the matched filter passes unharmed, and that a trained equalizer can pull in."""

_FAR_OFF, _FASTEST_SWEEP = 0.1, 2e-5  # cycles a symbol, and those a symbol that take it out: more would overshoot
_BEHIND = 144  # symbols that have come out, from which a course goes on smoothly
_FOLLOWED = 16  # pauses with a steady line, after which the signal is no burst and its phase is left to the equalizer
_MOST_LOOKS = 16  # in a mean spectrum
_SURELY_OUT = AHEAD - BLOCK  # symbols of a whole head whose labels must have come with it


class Synchroniser:
    """With no `core` it only acquires, and the clock has its line alone."""

    def __init__(self, raw: RawInput, core: Core | None, head_symbols: int = LATENCY) -> None:
        self.raw, self.front_end, self._core = raw, raw.front_end, core
        self._constellation, self._tracker = raw.settings.constellation, raw.front_end.stages.clock.tracker
        self._head_length = min(math.ceil(head_symbols * self.front_end.ratio), LONGEST_HEAD // raw.settings.inputs)
        self._head_trains = False
        self.retuned = 0
        """How often the mixer has jumped since the head."""

    def process(self, samples: NDArray[Any], labels: Reference) -> Pieces:
        raw, rows = self.raw, samples.reshape(-1, self.front_end.inputs)
        raw.take(len(rows), labels)
        for start in range(0, len(rows) or 1, LONGEST_HEAD):
            some = rows[start : start + LONGEST_HEAD]
            yield from self._pass(raw.dispersion.process(some) if raw.dispersion else some, is_last=False)

    def flush(self) -> Pieces:
        raw = self.raw
        yield from self._pass(raw.dispersion.flush() if raw.dispersion else np.empty((0, self.front_end.inputs)), True)
        yield from self._steered(self.front_end.flush())
        raw.head, raw.aided, raw.labels, raw.unlabelled = bytearray(), AidedClock(), raw.labels[:0], 0

    def _pass(self, rows: NDArray[Any], is_last: bool) -> Pieces:
        raw = self.raw
        if len(raw.overdue):
            overdue, raw.overdue = raw.overdue, raw.overdue[:0]
            yield self._labelled(self.front_end.shaped(overdue))
        if raw.head is not None:
            raw.head += rows.astype(raw.number).tobytes()
            rows = np.frombuffer(raw.head, raw.number).reshape(-1, self.front_end.inputs)
            if len(rows) >= self._head_length or is_last:
                raw.head = None
                self._acquire(rows[: self._head_length], is_whole=len(rows) < self._head_length)
            else:
                rows = rows[:0].copy()
        yield from self._steered(self.front_end.steps(rows))

    def _steered(self, steps: Steps) -> Pieces:
        for output, pauses in steps:
            yield self._labelled(output)
            if pauses:
                self._steer()

    def _labelled(self, output: Signal) -> tuple[Signal, Reference]:
        step = self.front_end.samples_per_symbol
        output = despun(output, self.raw.symbols * step, step, self._constellation.spin)
        return output, self.raw.give(len(output) // step)

    def _acquire(self, head: NDArray[Any], is_whole: bool) -> None:
        """Only labels that train may steer, and only those that are in by now however the stream is split."""
        is_long = is_whole or len(head) >= LATENCY * self.front_end.ratio
        labels = np.full((_SURELY_OUT, self.raw.settings.outputs), NO_LABEL, np.int16)
        given = self.raw.labels[: _SURELY_OUT * is_long].reshape(-1, labels.shape[1])
        labels[: len(given)] = given
        trains = self._core.trains(labels) if self._core else labels >= PILOT
        self._head_trains = bool(trains.any())
        with fitting():
            acquire(self.raw, head, self._constellation.modulate(labels % PILOT) * trains, self._expected())

    @property
    def is_locked(self) -> bool:
        return bool(self._core and all(engine.status.locked for engine in self._core.engines))

    def _expected(self) -> float:
        """The carrier offset that the equalizer takes out, unless it is about to find one afresh."""
        core = self._core
        if not core or core.settings.preamble or not (core.engine.status.locked or core.engine.status.trusted):
            return 0.0
        frequency = core.engine.intake.carrier.motion.values.item(FREQUENCY)
        return frequency if abs(frequency) < 1 else 0.0

    def _steer(self) -> None:
        core, raw, front, locked = self._core, self.raw, self.front_end, self.is_locked
        is_training = core and core.engine.schedule.acquiring and core.engine.monitor.pilots and not locked
        if is_training or (self._head_trains and front.stages.clock.count <= OVERSAMPLING * LATENCY):
            return  # known symbols have set it up, and have yet to show how well
        # The mixer takes a small offset over so gently that the equalizer's loop never notices.
        sweep = _FASTEST_SWEEP * min(max(self._expected() / _FAR_OFF, -1), 1) ** 3 if locked else 0
        front.stages.mixer.sweep = sweep / front.ratio**2
        with fitting():
            if core and locked:
                raw.had_line, raw.looks = True, 0
                self._follow_clock(core)
            else:
                raw.aided.hand_back(self._tracker)
            if front.complex_output and (raw.following or not locked):
                self._seek_carrier()

    def _follow_clock(self, core: Core) -> None:
        """Each burst behind a preamble has a timing of its own, which only the line can give in time."""
        aided, monitor = self.raw.aided, core.engine.monitor
        mse = monitor.smooth * monitor.rails / monitor.error_scale  # not the meter's, which scored symbols move
        has_clock = self.front_end.ratio > 1 and not core.settings.preamble
        if has_clock and aided.is_due(self._tracker, mse) and reviews_kept(core.engine) * REVIEW >= FITTED:
            pasts = [recall(core.shape, engine, FITTED) for engine in core.engines]
            window = Window(core.shape, pasts, core.supervisors[0].leveller.levelled(pasts[0].samples))
            aided.follow(self._tracker, Response.of(window.fit_to_beliefs(span=SPAN)), mse)

    def _seek_carrier(self) -> None:
        """In the symbols that come next. Once known symbols have shown it, only a new or a distant carrier is news."""
        core, raw, front = self._core, self.raw, self.front_end
        knows = raw.settings.preamble or (core and core.engine.schedule.trained)
        is_on_it = knows and (raw.had_line or raw.settings.preamble)  # each preamble gives its own burst's offset
        line = PowerLine(front.around(_BEHIND), raw.settings, self._expected())
        course = None if knows else line.course(_BEHIND)
        if course and not course.is_steady:
            raw.following = _FOLLOWED
        else:
            raw.following = 0 if knows else max(raw.following - 1, 0)
        offset = course.frequency * (raw.following > 0) if course else self._faint_offset(line)
        if offset and not (is_on_it and abs(offset) < WITHIN_REACH):
            # Each burst then comes at the same phase, so that the equalizer is right for it at once.
            front.retune(offset, course.phases[_BEHIND:] if course else np.zeros(1))
            raw.looks, self.retuned = 0, self.retuned + 1
        raw.had_line = offset is not None

    def _faint_offset(self, line: PowerLine) -> float | None:
        """That of this look's line, or else of the one in the mean of several."""
        raw, spectra = self.raw, line.spectra()
        if (offset := line.offset(spectra)) is not None:
            return offset
        earlier = raw.spectra if raw.spectra is not None and raw.spectra.shape == spectra.shape else spectra
        raw.looks = min(raw.looks + 1, _MOST_LOOKS)
        raw.spectra = np.nan_to_num(earlier + (spectra - earlier) / raw.looks)
        return line.offset(raw.spectra, raw.looks)
