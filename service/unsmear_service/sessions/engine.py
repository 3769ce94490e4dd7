"""Everything of a session that decides its output. It does no I/O, and one caller at a time may use it."""

import math
import time
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unsmear import Equalizer, Link
from unsmear.link.settings import taps_of
from unsmear.results import Block, Metrics
from unsmear_client.protocol.cost import samples_per_symbol, worst_seconds_per_symbol
from unsmear_client.protocol.rest import SessionInfo
from unsmear_service.sessions.record import Change, Checkpoint, Record, SavedHistory
from unsmear_service.sessions.slicing import SlicedBlock
from unsmear_service.viewing.history import History
from unsmear_service.viewing.recent import Recent

_TURN_SECONDS = 0.02  # after which no further slice is begun: long against a hop to a thread, short for a person
_SLICE_SECONDS = 0.025  # at worst
_QUICK_SLICE_SECONDS = 0.005  # at the measured pace: long against the 0.15 ms for which each slice holds the GIL
_MOST_STRETCH = 4  # of a slice, so that work which turns dear without warning is still soon interrupted
_FADING_TAP_SECONDS = 50e-9  # a symbol, in the fastest fading; the rest of a link costs next to nothing
_SHORTEST_SLICE = 4  # symbols
_SLICE_GROWTH = 8  # a slice is at most this fraction of the symbols since the start or the last change
_NO_SAMPLES = np.empty(0, np.float32)


class Output(NamedTuple):
    """A block, and how things stood right after it."""

    block: Block
    metrics: Metrics
    position: int


class Engine:
    """An equalizer, its link if it has one, its history, and the changes that it has yet to reach.

    Its plain attributes and `info` do not touch the equalizer, so they can be read while a thread is at work.
    """

    def __init__(self, checkpoint: Checkpoint, changes: Iterable[Change]) -> None:
        self.position = checkpoint.position
        self.changes_applied = checkpoint.changes_applied
        self.link = None if checkpoint.link is None else Link.from_bytes(checkpoint.link)
        self.unfinished: SlicedBlock | None = None
        """A pushed block that is between two of its slices."""
        self._complex_samples = checkpoint.complex_samples
        self._install(Equalizer.from_bytes(checkpoint.equalizer), checkpoint.history)
        self._note_conditions()
        self.schedule(changes)

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(
            position=self.position,
            changes_applied=self.changes_applied,
            complex_samples=self._complex_samples,
            equalizer=self.equalizer.to_bytes(),
            link=None if self.link is None else self.link.to_bytes(),
            history=self.history.saved(),
        )

    def info(self, session_id: str, record: Record, failure: str | None, *, streaming: bool) -> SessionInfo:
        """The session, with the settings that the record's changes will lead to."""
        settings, mode, link = self.settings, self._mode, self.link and self.link.settings
        for change in record.changes:
            if change.number > self.changes_applied:
                settings, link = change.settings or settings, change.link or link
                mode = "auto" if change.reset else change.mode or mode
        return SessionInfo(
            id=session_id,
            name=record.name,
            equalizer=settings,
            link=link,
            running=record.running and failure is None,
            while_watched=record.while_watched,
            mode=mode,
            streaming=streaming,
            samples=self._samples_taken,
            metrics=self.metrics,
            failure=failure,
            race=record.race,
            created=record.created,
        )

    @property
    def next_boundary(self) -> int:
        """The first position at which a change can still apply."""
        return self.position + (self.unfinished is not None)

    @property
    def is_steady(self) -> bool:
        """Whether the next block cannot end in the building of an equalizer, nor begin with the loading of a kernel."""
        return self.has_run and not self._pending

    def schedule(self, changes: Iterable[Change], *, at_once: bool = False) -> None:
        """Take these as the session's changes, and apply all of them or those that are due."""
        self._pending = deque(change for change in changes if change.number > self.changes_applied)
        if at_once:
            self.apply_pending()
        self._apply_due()

    def apply_pending(self) -> None:
        """Apply every change now, and drop what is left of a block: no client is there to continue."""
        self.unfinished = None
        while self._pending:
            self._apply(self._pending.popleft())

    def pace_slices(self, seconds_per_sample: float) -> None:
        """Stretch the slices of work that is far quicker than its worst case."""
        quick = int(_QUICK_SLICE_SECONDS / (seconds_per_sample * self._spacing)) if seconds_per_sample > 0 else 0
        self._slice_symbols = min(max(quick, self._safe_symbols), _MOST_STRETCH * self._safe_symbols)
        self._uncut_samples = self._longest_uncut()

    def push(self, samples: NDArray[Any] | None, reference: NDArray[Any] | None) -> Output | None:
        """Process a client's block, or flush if there are no samples. Without an output, `go_on` does the rest."""
        if samples is None:
            return self._advance(self._noted(_NO_SAMPLES, None, self.equalizer.flush()), 1)
        if len(samples) <= self._uncut_samples:
            return self._advance(self._noted(samples, reference, self.equalizer.process(samples, reference)), 1)
        return self._take_turn(SlicedBlock(self.equalizer, samples, reference))

    def go_on(self) -> Output | None:
        """Process more of the unfinished block."""
        assert self.unfinished is not None
        return self._take_turn(self.unfinished)

    def simulate(self, count: int) -> Output:
        """Process the link's next symbols: at most `count`, for at most a turn, and not past the next change."""
        assert self.link is not None
        count = left = int(min(count, self._next_change - self.position))
        deadline = time.perf_counter() + _TURN_SECONDS
        blocks: list[Block] = []
        while not blocks or (left and time.perf_counter() < deadline):
            samples, labels = self.link.generate(self.history.cut(self.metrics.symbols, min(left, self._slice_symbols)))
            block = self.equalizer.process(samples, labels, self.link.pilots(len(labels)))
            blocks.append(self._noted(samples, labels, block))
            left -= len(labels)
        return self._advance(blocks[0] if len(blocks) == 1 else Block.join(blocks), count - left)

    def _install(self, equalizer: Equalizer, history: SavedHistory) -> None:
        self.equalizer = equalizer
        self.settings, self.metrics, self.kernel_name = equalizer.settings, equalizer.metrics, equalizer.kernel_name
        self._mode, self._samples_taken = equalizer.mode_setting, equalizer.samples_taken
        self.history = History(history)
        self.recent = Recent()
        self.has_run = False
        self._changed_at = 0
        self._size_slices()

    def _size_slices(self) -> None:
        settings = self.settings
        self._spacing = samples_per_symbol(settings)
        seconds = worst_seconds_per_symbol(settings)
        if self.link is not None and (link := self.link.settings).fading is not None:
            taps = len(taps_of(link.channel)) + len(taps_of(link.drift_to or ()))
            seconds += _FADING_TAP_SECONDS * taps * link.inputs
        self._slice_symbols = self._safe_symbols = math.ceil(_SLICE_SECONDS / seconds)
        self._uncut_samples = self._longest_uncut()
        self.short_samples = (self._safe_symbols - self.equalizer.latency) * self._spacing
        """A block below this takes at most a slice's time, even if it releases every symbol that is held back."""

    def _take_turn(self, sliced: SlicedBlock) -> Output | None:
        deadline = time.perf_counter() + _TURN_SECONDS
        while len(sliced.samples):
            if self.unfinished is not None and time.perf_counter() > deadline:
                return None
            self._noted(*sliced.process(self._next_slice()))
            self.unfinished = sliced
        self.unfinished = None
        self._uncut_samples = self._longest_uncut()
        return self._advance(Block.join(sliced.outputs), 1)

    def _next_slice(self) -> int:
        """Slices start short after a change, when neither their cost nor the metrics have settled, and then grow."""
        if self.settings.has_front_end:  # which gives out its symbols in batches
            return self._slice_symbols
        steady = self.metrics.symbols - self._changed_at
        return min(self._slice_symbols, max(_SHORTEST_SLICE, steady // _SLICE_GROWTH))

    def _longest_uncut(self) -> float:
        """In samples. A block that is not much longer than a growing slice gives the history its point by ending."""
        return min(2 * self._next_slice(), self._slice_symbols) * self._spacing

    def _noted(self, samples: NDArray[Any], reference: NDArray[Any] | None, block: Block) -> Block:
        """Keep up with the equalizer, which has just made this block of these samples."""
        settings = self.settings = self.equalizer.settings
        first_symbol = -(-self._samples_taken // settings.samples_per_symbol)
        self.recent.add(samples, None if settings.has_front_end else reference, first_symbol, block)
        self._samples_taken += len(samples)
        self.metrics = self.equalizer.metrics
        self.history.note(self.metrics, block.events)
        if not self.has_run and len(samples):
            self.has_run = True
            self._size_slices()  # the first samples may have made the equalizer complex
        return block

    @property
    def _next_change(self) -> float:
        position = self._pending[0].position if self._pending else None
        return math.inf if position is None else position

    def _advance(self, block: Block, steps: int) -> Output:
        self.position += steps
        output = Output(block, self.metrics, self.position)
        self._apply_due()
        return output

    def _apply_due(self) -> None:
        while self._pending and self._next_change <= self.position:
            self._apply(self._pending.popleft())

    def _apply(self, change: Change) -> None:
        if change.reset:
            history = SavedHistory.from_seeds(None if self.link is None else self.link.settings)
            self._install(Equalizer(self.settings.replace(complex_samples=self._complex_samples)), history)
            self.link = None if self.link is None else Link(self.link.settings)
        if change.state is not None:
            self._install(Equalizer.from_bytes(change.state), SavedHistory())
            self._complex_samples = self.settings.complex_samples
        if change.mode is not None:
            self.equalizer.set_mode(change.mode)
            self._mode = change.mode
        if change.link is not None and self.link is not None:
            self.link.update(**dict(change.link))
        self.metrics = self.equalizer.metrics
        self.history.refine(self.metrics.symbols)
        self.changes_applied, self._changed_at = change.number, self.metrics.symbols
        self._size_slices()
        self._note_conditions()

    def _note_conditions(self) -> None:
        if self.link is not None:
            self.history.conditions.note(self._samples_taken, self.link.settings, self._mode)
