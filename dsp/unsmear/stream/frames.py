"""Finds the frames in a stream and gives the engine their pilots. In fading it also detects between their probes."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import NO_LABEL, PILOT, Reference
from unsmear.detectors.priors import FINAL
from unsmear.engine.carrier import FREQUENCY
from unsmear.engine.past import recall, reviews_kept
from unsmear.engine.schedule import BLIND_MODE, FROZEN, MODES
from unsmear.estimation.blocks import fitting
from unsmear.estimation.channel import EARLY, SPAN
from unsmear.estimation.fading import CELL
from unsmear.fields import mismatch
from unsmear.frames.interpolation import between_probes
from unsmear.frames.search import FrameSearch
from unsmear.inputs import valid_labels
from unsmear.jit.lanes import padded
from unsmear.results import Block, Event
from unsmear.state import model as saved
from unsmear.state.saving import Saved
from unsmear.stream.core import Core
from unsmear.stream.holding import Holding
from unsmear.structures.geometry import REVIEW

_HOP = 1024  # symbols that are released at a time: each is looked at in a few windows
_SEARCHED, _LONGEST_SEARCH = 128, 4096  # known symbols that show a frame at 0 dB, and symbols in which to look for them
_PROBE = 8  # known symbols in a row, from which a channel can be measured
_WIDEST_GAP = 1024  # symbols between probes: a channel that they could follow is slow enough for the engine
_PROBES_AROUND, _LEAST_AROUND = 3, 256  # on each side of a hop; more gained nothing


class Frames(Holding):
    def __init__(self, core: Core) -> None:
        super().__init__(core)
        settings = core.settings
        self._frame = _shortest(
            valid_labels(np.array(settings.frame), settings.constellation).reshape(-1, settings.outputs)
        )
        self._search = FrameSearch(self._points(self._frame))
        known = (self._frame != NO_LABEL).any(axis=1)
        self._gap = _gap(known) if core.supervisors[0].controls.may_track else 0
        self._around = padded(max(_PROBES_AROUND * self._gap, _LEAST_AROUND)) if self._gap else 0
        self.latency = max(_HOP + self._around, min(int(_SEARCHED / known.mean()), _LONGEST_SEARCH))
        self._state, self._earlier = saved.FrameState(), self.samples

    def compile(self) -> None:
        if self._gap:
            known = np.resize(self._frame[:, 0], _HOP)
            fading = np.cos(np.arange(_HOP) / _HOP) * (self._points(known) + (known == NO_LABEL))
            between_probes(
                fading[:, None] + 0j, 0, known, slice(0, CELL), self._core.shape.constellation, self._gap, []
            )

    def _points(self, labels: Reference) -> NDArray[Any]:
        points = self._core.shape.points
        return np.asarray(points[labels % PILOT % len(points)] * (labels != NO_LABEL))

    def _rows(self, samples: NDArray[Any]) -> NDArray[Any]:
        """One for each whole symbol."""
        return samples[: len(samples) - len(samples) % self._spacing].reshape(-1, self._spacing * samples.shape[1])

    def _advance(self, is_last: bool) -> list[Block]:
        blocks = []
        while len(self.samples) >= (1 if is_last else self.latency) * self._spacing:
            with fitting():
                if self._state.start is None or not self._is_borne_out():
                    self._seek()
                blocks.append(self._hop(min(_HOP, len(self.labels))))
        if is_last:
            self._state, self._earlier = saved.FrameState(), self._earlier[:0]
        return blocks

    def _is_borne_out(self) -> bool:
        return all(engine.status.locked and engine.monitor.alignment.verdict > 0 for engine in self._core.engines)

    def _seek(self) -> None:
        """Whatever has trained the engine settles which path is the symbol's own: its labels, or else its decisions."""
        state, core, period = self._state, self._core, len(self._frame)
        found = self._search.find(self._rows(self.samples)[: self.latency])
        if state.start is not None:
            moved = None if found is None else (found - state.delay - state.start + EARLY) % period
            if moved is not None and moved >= EARLY + SPAN:  # or else another path has become the strongest
                state.start, state.is_news = (state.start + moved - EARLY) % period, True
            return
        trains = core.trains(self.labels[: self.latency])
        if trains.any():
            start = self._search.find(self._points(self.labels[: self.latency])[: np.nonzero(trains)[0][-1] + 1])
        else:
            start = self._among_decisions() if core.engine.schedule.trained and core.engine.status.locked else found
        if start is not None:
            delay = (found - start + EARLY) % period - EARLY if found is not None else 0
            state.start, state.delay, state.is_news = start, delay if delay < SPAN else 0, True

    def _among_decisions(self) -> int | None:
        core, count = self._core, reviews_kept(self._core.engine) * REVIEW
        if not count:
            return None
        pasts = [recall(core.shape, engine, count) for engine in core.engines]
        start = self._search.find(np.column_stack([past.beliefs[past.first :] for past in pasts]))
        first = core.engine.meter.symbols - core.engine.position - count
        return None if start is None else (first + start - core.started) % len(self._frame)

    def _pilots(self, first: int, last: int) -> Reference:
        """Of these symbols, counted from the first that is held."""
        return self._frame[(np.arange(first, last) - (self._state.start or 0)) % len(self._frame)]

    def _hop(self, count: int) -> Block:
        state, core, events = self._state, self._core, []
        if state.start is not None:
            pilots, schedule = self._pilots(0, count), core.engine.schedule
            np.copyto(self.labels[:count], pilots | PILOT, where=pilots != NO_LABEL)
            is_moving = state.interpolates or core.engine.tracker.active or not core.engine.status.locked
            may_fit = schedule.mode() not in (FROZEN, BLIND_MODE) and not len(core.engine.tracker.followed())
            state.interpolates = bool(self._gap and is_moving and may_fit)
            state.interpolates = state.interpolates and self._interpolate(count)
            if state.is_news and state.start < count:
                mode, state.is_news = cast(Any, MODES[schedule.mode()]), False
                events = [Event(core.started + state.start, "frame", mode, core.engine.status.locked)]
            state.start = (state.start - count) % len(self._frame)
        earlier = np.concatenate([self._earlier, self.samples[: count * self._spacing]])
        self._earlier, block = earlier[max(len(earlier) - self._around * self._spacing, 0) :], self._release(count)
        block.events = tuple(sorted([*block.events, *events], key=lambda event: event.symbol))
        return block

    def _interpolate(self, count: int) -> bool:
        """Have the engine give out what detection between the probes has found, if that suits the channel."""
        core, before, size = self._core, len(self._earlier) // self._spacing, _HOP + 2 * self._around
        rows = self._rows(np.concatenate([self._earlier, self.samples[: (_HOP + self._around) * self._spacing]]))
        samples = np.full((size, rows.shape[1]), np.nan, complex)
        samples[self._around - before :][: len(rows)] = rows
        frequency = core.engine.intake.carrier.motion.values.item(FREQUENCY)
        known, wanted = (
            self._pilots(-self._around, size - self._around)[:, 0],
            slice(self._around, self._around + count),
        )
        llrs = between_probes(
            samples, frequency, known, wanted, core.shape.constellation, self._gap, self._state.profiles
        )
        if llrs is not None:
            core.add_priors(core.started, np.nan_to_num(llrs)[:, None], FINAL)
        return llrs is not None

    def save(self, into: Saved) -> None:
        pending, earlier = self._saved(self.samples), self._saved(self._earlier)
        into.frames = saved.Frames(
            pending=pending, labels=self.labels.astype(np.int64), earlier=earlier, state=self._state
        )

    def load(self, source: Saved) -> None:
        model = source.frames
        if model is None or len(model.earlier) > self._around * self._spacing or len(model.earlier) % self._spacing:
            raise mismatch("frames")
        self._hold(model.pending, model.labels)
        self._earlier, self._state = self._loaded("frames.earlier", model.earlier), model.state


def _shortest(frame: Reference) -> Reference:
    """The part that it repeats, if it does."""
    lengths = (length for length in range(1, len(frame) + 1) if len(frame) % length == 0)
    return frame[: next(length for length in lengths if (frame[length:] == frame[: len(frame) - length]).all())]


def _gap(known: NDArray[np.bool_]) -> int:
    """The most symbols from one probe's start to the next, or zero if they are too few to follow a channel."""
    runs = np.convolve(np.resize(known, 2 * len(known) + _PROBE), np.ones(_PROBE), "valid") == _PROBE
    starts = np.flatnonzero(runs)
    gap = int(np.diff(starts).max()) + 2 * _PROBE if len(starts) > 1 and not known.all() else 0
    return gap if gap <= _WIDEST_GAP else 0
