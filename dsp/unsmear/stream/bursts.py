"""Cuts a stream into bursts, and starts the engine afresh on each."""

import numpy as np

from unsmear.bursts.finder import Finder
from unsmear.constellation import NO_LABEL, PILOT, Signal
from unsmear.detectors.priors import FINAL
from unsmear.fields import mismatch
from unsmear.inputs import valid_labels
from unsmear.results import Block
from unsmear.state import model as saved
from unsmear.state.saving import Saved
from unsmear.stream.core import Core
from unsmear.stream.holding import Holding


class Bursts(Holding):
    """Symbols between bursts get decisions too, so that indices go on."""

    def __init__(self, core: Core) -> None:
        super().__init__(core)
        settings = core.settings
        preamble = valid_labels(np.array(settings.preamble), settings.constellation)
        self._preamble = preamble[:, None] | PILOT
        self._finder = Finder(settings, bool(settings.complex_samples))
        self.latency = self._finder.frame
        self._since_start = len(preamble)

    def compile(self) -> None:
        Finder(self._core.settings, False).compile()  # not this stream's, which may be at work

    def flush(self) -> Block:
        block, self._since_start = super().flush(), len(self._preamble)
        return block

    def _advance(self, is_last: bool) -> list[Block]:
        blocks, spacing, finder = [], self._spacing, self._finder
        cleared, least, size = 0, finder.word.stop if is_last else finder.frame, finder.frame * spacing
        while len(frame := self.samples[cleared * spacing :][:size]) >= least * spacing:
            frame = np.pad(frame, ((0, size - len(frame)), (0, 0)), "edge") if len(frame) < size else frame
            passed, found = finder.search(frame.reshape(finder.frame, -1))
            cleared = min(cleared + passed, len(self.samples) // spacing)
            if found and len(self.samples) >= (cleared + finder.word.stop) * spacing:
                blocks.append(self._release(cleared))
                points = finder.points[: len(self.samples) // spacing]
                if found := not self._core.explains_better(self.samples, points):
                    blocks.append(self._begin(points))
                cleared = int(not found)
            cleared += finder.word.stop * found
        return [*blocks, self._release(cleared)]

    def _begin(self, points: Signal) -> Block:
        core, finder, self._since_start = self._core, self._finder, 0
        block = core.begin_burst(self.samples, points)
        if len(finder.llrs):
            core.add_priors(core.started, finder.llrs[:, None], FINAL)
        return block

    def _release(self, count: int) -> Block:
        pilots = self._preamble[self._since_start :][:count]
        np.copyto(self.labels[: len(pilots)], pilots, where=pilots != NO_LABEL)
        self._since_start += len(pilots)
        return super()._release(count)

    def save(self, into: Saved) -> None:
        labels = self.labels.ravel().astype(np.int64)
        into.bursts = saved.Bursts(pending=self._saved(self.samples), labels=labels, since_start=self._since_start)

    def load(self, source: Saved) -> None:
        if source.bursts is None:
            raise mismatch("bursts")
        self._hold(source.bursts.pending, source.bursts.labels)
        self._since_start = source.bursts.since_start
