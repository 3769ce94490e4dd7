"""Holds the LLRs that have come for symbols which are yet to be given out."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.detectors.priors import PRIOR
from unsmear.fields import shaped
from unsmear.state.model import MOST_PENDING


class PriorQueue:
    def __init__(self, outputs: int, bits: int) -> None:
        self.rows = np.zeros((0, outputs, bits + 1), np.float32)
        """From the next symbol to be given out on, as `Priors` takes them."""
        self.first = 0

    def add(self, first: int, llrs: NDArray[Any], kind: int = PRIOR) -> None:
        """They replace any that there are for these symbols."""
        start, stop = first - self.first, first - self.first + len(llrs)
        self.rows = np.pad(self.rows, ((0, max(stop - len(self.rows), 0)), (0, 0), (0, 0)))
        self.rows[start:stop, :, :-1], self.rows[start:stop, :, -1] = llrs, kind * llrs.any(axis=-1)

    def floats(self, first: int, count: int) -> NDArray[np.float32]:
        """For at most so many symbols, with one output's after another."""
        return self.rows[first - self.first :][:count].swapaxes(0, 1).ravel()

    def drop(self, first: int) -> None:
        """Those before this symbol."""
        self.rows, self.first = self.rows[first - self.first :], first

    def install(self, rows: NDArray[np.float32], first: int) -> None:
        self.rows, self.first = shaped("priors", rows, range(4 * MOST_PENDING), *self.rows.shape[1:]).copy(), first
