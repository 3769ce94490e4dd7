"""A stage that holds symbols back from the engine until it has looked at those after them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import NO_LABEL, Reference
from unsmear.engine.level import LARGEST_SAMPLE, MISSING
from unsmear.fields import shaped
from unsmear.inputs import check_length, valid_labels
from unsmear.results import Block
from unsmear.state import model as saved
from unsmear.stream.core import Core

_CHUNK = 1 << 16  # symbols that are copied at a time


class Holding:
    latency: int
    """The most symbols that it holds."""

    def __init__(self, core: Core) -> None:
        self._core, self._spacing = core, core.shape.spacing
        self.samples: NDArray[Any] = np.empty((0, core.shape.inputs), core.shape.number)
        self.labels: Reference = np.empty((0, core.settings.outputs), np.int16)
        """One row for each symbol that starts in the samples."""

    def process(self, samples: NDArray[Any], labels: Reference) -> Block:
        spacing, blocks, labels = self._spacing, [], labels.reshape(-1, self.labels.shape[1])
        check_length(labels, len(samples), len(self.samples), spacing)
        for first in range(0, len(samples) or 1, _CHUNK * spacing):
            chunk = samples[first : first + _CHUNK * spacing].reshape(-1, self.samples.shape[1])
            self.samples = np.concatenate([self.samples, chunk], dtype=self.samples.dtype)
            starting = np.full((-(-len(self.samples) // spacing) - len(self.labels), labels.shape[1]), NO_LABEL)
            starting[: len(labels)], labels = labels[: len(starting)], labels[len(starting) :]
            self.labels = np.concatenate([self.labels, starting], dtype=np.int16)
            blocks += self._advance(is_last=False)
        return Block.join(blocks or [self._release(0)])

    def flush(self) -> Block:
        return Block.join([*self._advance(is_last=True), self._release(len(self.labels)), self._core.flush()])

    def _advance(self, is_last: bool) -> list[Block]:
        """Release what may go on."""
        raise NotImplementedError

    def _release(self, count: int) -> Block:
        block = self._core.process(self.samples[: count * self._spacing], self.labels[:count])
        self.samples, self.labels = self.samples[count * self._spacing :], self.labels[count:]
        return block

    def _saved(self, samples: NDArray[Any]) -> NDArray[np.float64]:
        return np.where(abs(floats := samples.view(float)) < LARGEST_SAMPLE, floats, MISSING)

    def _loaded(self, name: str, floats: NDArray[np.float64]) -> NDArray[Any]:
        floats = shaped(name, floats, range(4 * saved.MOST_PENDING), self._core.shape.used)
        return np.ascontiguousarray(np.where(floats < MISSING, floats, np.nan)).view(self._core.shape.number)

    def _hold(self, pending: NDArray[np.float64], labels: NDArray[Any]) -> None:
        """These, as they were saved."""
        self.samples, outputs = self._loaded("pending", pending), self.labels.shape[1]
        labels = shaped("labels", labels.ravel(), -(-len(self.samples) // self._spacing) * outputs)
        self.labels = valid_labels(labels, self._core.shape.constellation).reshape(-1, outputs)
