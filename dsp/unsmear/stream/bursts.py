"""Cuts a stream into bursts, and starts the engine afresh on each."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.bursts.finder import Finder
from unsmear.constellation import NO_LABEL, PILOT, Reference
from unsmear.engine.level import LARGEST_SAMPLE, MISSING
from unsmear.fields import mismatch, shaped
from unsmear.inputs import check_length, valid_labels
from unsmear.results import Block
from unsmear.state import model as saved
from unsmear.stream.core import Core

_CHUNK = 1 << 16  # symbols that are copied at a time


class Bursts:
    """Holds samples back until the finder has seen them. Symbols between bursts get decisions too, so indices go on."""

    def __init__(self, core: Core) -> None:
        settings = core.settings
        assert settings.preamble is not None
        self._core, self._spacing = core, settings.samples_per_symbol
        preamble = valid_labels(np.array(settings.preamble), settings.constellation)
        self._preamble = preamble | PILOT
        self._points = settings.constellation.points[preamble[: settings.preamble_run]]
        self._finder = Finder(self._points, bool(settings.complex_samples))
        self.latency = self._finder.frame
        self.samples: NDArray[Any] = np.empty((0, settings.inputs), core.shape.number)
        self._labels: Reference = np.empty(0, np.int16)
        self._cleared = 0
        """Held symbols that start no burst."""
        self._since_start = len(preamble)

    def compile(self) -> None:
        Finder(self._points, False).compile()  # not this stream's, which may be at work

    def process(self, samples: NDArray[Any], labels: Reference) -> Block:
        spacing, blocks = self._spacing, []
        check_length(labels, len(samples), len(self.samples), spacing)
        for first in range(0, len(samples) or 1, _CHUNK * spacing):
            chunk = samples[first : first + _CHUNK * spacing].reshape(-1, self.samples.shape[1])
            self.samples = np.concatenate([self.samples, chunk], dtype=self.samples.dtype)
            starting = -(-len(self.samples) // spacing) - len(self._labels)
            known, labels = labels[:starting], labels[starting:]
            self._labels = np.concatenate([self._labels, known, np.full(starting - len(known), NO_LABEL, np.int16)])
            blocks += self._search(self._finder.frame)
        return Block.join(blocks)

    def flush(self) -> Block:
        blocks = self._search(len(self._points))
        self._cleared = len(self._labels)
        blocks += [self._release(), self._core.flush()]
        self._since_start = len(self._preamble)
        return Block.join(blocks)

    def _search(self, least: int) -> list[Block]:
        """Go on while so many symbols are yet to be searched."""
        blocks, spacing, size = [], self._spacing, self._finder.frame * self._spacing
        while len(frame := self.samples[self._cleared * spacing :][:size]) >= least * spacing:
            frame = np.pad(frame, ((0, size - len(frame)), (0, 0)), "edge") if len(frame) < size else frame
            passed, found = self._finder.search(frame.reshape(self._finder.frame, -1))
            self._cleared = min(self._cleared + passed, len(self.samples) // spacing)
            if found and len(self.samples) >= (self._cleared + len(self._points)) * spacing:
                blocks.append(self._release())
                if found := not self._core.explains_better(self.samples, self._points):
                    blocks.append(self._core.begin_burst(self.samples, self._points))
                    self._since_start = 0
                self._cleared += not found
            self._cleared += len(self._points) * found
        return [*blocks, self._release()]

    def _release(self) -> Block:
        count, self._cleared = self._cleared, 0
        labels, pilots = self._labels[:count], self._preamble[self._since_start :][:count]
        np.copyto(labels[: len(pilots)], pilots, where=pilots != NO_LABEL)
        block = self._core.process(self.samples[: count * self._spacing], labels)
        self.samples, self._labels = self.samples[count * self._spacing :], self._labels[count:]
        self._since_start += len(pilots)
        return block

    def to_model(self) -> saved.Bursts:
        floats = self.samples.view(float)
        pending = np.where(abs(floats) < LARGEST_SAMPLE, floats, MISSING)
        return saved.Bursts(pending=pending, labels=self._labels.astype(np.int64), since_start=self._since_start)

    def install(self, model: saved.Bursts | None) -> None:
        if model is None:
            raise mismatch("bursts")
        shape = self._core.shape
        pending = shaped("bursts.pending", model.pending, range(2 * saved.MOST_PENDING), shape.used)
        labels = shaped("bursts.labels", model.labels, -(-len(pending) // self._spacing))
        self.samples = np.ascontiguousarray(np.where(pending < MISSING, pending, np.nan)).view(shape.number)
        self._labels, self._since_start = valid_labels(labels, shape.constellation), model.since_start
