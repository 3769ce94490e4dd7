"""Holds each output's symbols back until its `Smoother` has those after them, from all the outputs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import Signal
from unsmear.engine.engine import Engine
from unsmear.engine.loop import ERROR, NOISE, NOTES, SENT, SPENT, TURN
from unsmear.fields import mismatch, shaped
from unsmear.inputs import valid_labels
from unsmear.jit.memory import Memory
from unsmear.jit.sharing import link
from unsmear.outputs.phase import LOOKAHEAD, WINDOW, Smoother, smooth
from unsmear.results import Block
from unsmear.state import model as saved
from unsmear.state.engine import counters_of, install_scores
from unsmear.structures.geometry import Geometry

_PAST = LOOKAHEAD - 1


def as_columns(rows: NDArray[Any]) -> NDArray[Any]:
    return np.stack(list(rows), axis=1)  # several times as fast as copying a transpose


class Smoothing:
    def __init__(self, shape: Geometry, engines: list[Engine]) -> None:
        self._shape, self._engines = shape, engines
        self.memories = [Memory(Smoother.of(shape)) for _ in engines]
        self.scores = [(memory.state.meter, memory.state.soft.posteriors) for memory in self.memories]
        self._notes = np.zeros((len(engines), NOTES, _PAST), np.float32)
        self._soft: Signal = np.empty((len(engines), 0), np.complex64)

    def process(self, soft: Signal, notes: NDArray[np.float32], priors: NDArray[np.float32], flush: bool) -> Block:
        """From the engines' soft outputs and their notes, with a row for each output."""
        shape, outputs = self._shape, len(self._engines)
        link(self.memories[0].state.soft)
        link(self.memories[0].state.soft.posteriors)
        padding = np.zeros((outputs, NOTES, LOOKAHEAD * flush), np.float32)
        notes = np.ascontiguousarray(np.concatenate([self._notes, notes, padding], axis=2))
        soft = np.ascontiguousarray(np.hstack([self._soft, soft]))
        count, start = max(notes.shape[2] - WINDOW + 1, 0), self.scores[0][0].symbols
        phases = notes[:, ERROR : TURN + 1].reshape(outputs, -1)
        decisions = np.empty((outputs, count), np.uint8)
        llrs = np.empty((outputs, count * shape.settings.llrs, shape.bits), np.float32)
        pooled = phases.sum(axis=0)
        for at, memory in enumerate(self.memories):
            others = (pooled - phases[at]) / np.float32(outputs - 1)
            sent, spent = notes[at, SENT, _PAST:].astype(np.int16), notes[at, SPENT, _PAST:].astype(np.uint8)
            noises, rails = notes[at, NOISE, _PAST:], soft[at].view(np.float32)
            own = priors.reshape(outputs, -1)[at] if len(priors) else priors
            smooth(memory.root, phases[at], others, sent, spent, noises, own, rails, decisions[at], llrs[at].ravel())
        self._notes = np.zeros_like(notes[..., :_PAST]) if flush else notes[..., count:].copy()
        self._soft, block = soft[:, count:].copy(), Block(start, as_columns(decisions), as_columns(soft[:, :count]))
        block.llrs = as_columns(llrs) if shape.settings.llrs else None
        return block

    def rewind(self) -> None:
        for meter, posteriors in self.scores:
            meter.clear()
            posteriors.clear()

    def to_model(self) -> saved.Smoothing:
        return saved.Smoothing(
            soft=np.stack([self._soft.real, self._soft.imag], axis=-1),
            turns=self._notes[:, TURN],
            errors=self._notes[:, ERROR],
            labels=self._notes[:, SENT, _PAST:].astype(np.int64),
            trained=self._notes[:, SPENT, _PAST:].astype(np.uint8),
            noises=self._notes[:, NOISE, _PAST:],
            counters=tuple(counters_of(e, *score) for e, score in zip(self._engines, self.scores, strict=True)),
        )

    def install(self, model: saved.Smoothing | None) -> None:
        outputs = len(self._engines)
        if model is None or len(model.counters) != outputs:
            raise mismatch("smoothing")
        soft = shaped("smoothing.soft", model.soft, outputs, range(saved.MOST_PENDING), 2)
        self._soft, count = np.clip(soft, -1e4, 1e4).view(np.complex64)[..., 0], soft.shape[1]
        self._notes = np.zeros((outputs, NOTES, _PAST + count), np.float32)
        for row, values in ((TURN, model.turns), (ERROR, model.errors)):
            self._notes[:, row] = np.clip(shaped("smoothing.phases", values, outputs, _PAST + count), -1e5, 1e5)
        labels = shaped("smoothing.labels", model.labels, outputs, count)
        self._notes[:, SENT, _PAST:] = valid_labels(labels, self._shape.constellation)
        self._notes[:, SPENT, _PAST:] = shaped("smoothing.trained", model.trained, outputs, count) > 0
        if model.noises is not None:
            self._notes[:, NOISE, _PAST:] = np.clip(shaped("smoothing.noises", model.noises, outputs, count), 0, 1e5)
        for score, counters in zip(self.scores, model.counters, strict=True):
            install_scores(*score, counters)
