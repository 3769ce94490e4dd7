"""The latest symbols with their samples, on which rival models are tried."""

from typing import Self

import numpy as np

from unsmear.constellation import NO_LABEL, PILOT, Labels, Reference
from unsmear.estimation.cholesky import Complexes
from unsmear.jit.buffers import copy
from unsmear.jit.parts import Double, Doubles, Floats, Part, Size, Static
from unsmear.jit.rails import STRIDE
from unsmear.structures.geometry import Geometry, floats

_MOST_STRIDES = 64  # they hold 64 pilots of the sparsest usual kind, which is enough to fit a channel
_MOST_SAMPLES = 2**16
_BELIEVED = 2 * _MOST_STRIDES  # strides: late echoes reach back beyond the oldest sample


class History(Part):
    """A ring of strides. Each symbol has its own samples beside it."""

    rails: Static[int]
    advance: Size
    prior_floats: Size
    """In a stride."""
    capacity: Size
    """Strides: a power of two."""
    samples: Doubles
    beliefs: Floats
    """Each symbol's mean, in a longer ring."""
    labels: Reference
    """Of those that trained."""
    priors: Floats
    doubts: Floats
    """For each stride, the sum of its symbols' variances."""
    phases: Doubles
    """The carrier's turns at its first symbol."""
    frequencies: Doubles
    evidence: Floats
    """That of the review which it ended, or zero."""
    strides: int = 0
    """Of the latest burst."""
    ended: bool = False

    @classmethod
    def of(cls, shape: Geometry) -> Self:
        strides = min(_MOST_STRIDES, _MOST_SAMPLES // STRIDE >> (shape.advance - 1).bit_length())
        return cls(
            rails=shape.rails,
            advance=shape.advance,
            prior_floats=STRIDE * (shape.bits + 1),
            capacity=strides,
            priors=floats(strides * STRIDE * (shape.bits + 1)),
            samples=np.zeros(strides * STRIDE * shape.advance),
            beliefs=floats(_BELIEVED * STRIDE * shape.rails),
            labels=np.zeros(strides * STRIDE, np.int16),
            doubts=floats(strides),
            phases=np.zeros(strides),
            frequencies=np.zeros(strides),
            evidence=floats(strides),
        )

    def add_samples(self, raw: Doubles, first: int, phase: Double, frequency: Double) -> None:
        """Begin a stride."""
        self.strides, self.ended = 1 if self.ended else max(self.strides, 0) + 1, False
        row = self._row()
        copy(self.samples, row * STRIDE * self.advance, raw, first, STRIDE * self.advance)
        self.phases[row], self.frequencies[row], self.evidence[row] = phase, frequency, 0

    def add_symbols(self, beliefs: Floats, first: int, doubt: float, labels: Reference, spent: Labels) -> None:
        row, known = self._row(), self.labels
        copy(
            self.beliefs, (self.strides - 1 & _BELIEVED - 1) * STRIDE * self.rails, beliefs, first, STRIDE * self.rails
        )
        self.doubts[row] = doubt
        for symbol in range(STRIDE):
            known[row * STRIDE + symbol] = labels[symbol] & PILOT - 1 if spent[symbol] else NO_LABEL

    def add_priors(self, rows: Floats) -> None:
        copy(self.priors, self._row() * self.prior_floats, rows, 0, self.prior_floats)

    def add_evidence(self, evidence: float) -> None:
        self.evidence[self._row()] = evidence

    def evidence_of(self, symbols: int) -> float:
        """In Python: that of the last so many."""
        return float(self.evidence[np.arange(self.strides - symbols // STRIDE, self.strides) % self.capacity].sum())

    def believed(self, symbols: int) -> Complexes:
        """In Python: the last so many, with silence before the burst."""
        places = np.arange(self.strides * STRIDE - symbols, self.strides * STRIDE)
        rails = self.beliefs.reshape(-1, self.rails)[places % (_BELIEVED * STRIDE)]
        return np.asarray(np.nan_to_num(rails @ np.array([1, 1j])[: self.rails]) * (places >= 0))

    def _row(self) -> int:
        return self.strides - 1 & self.capacity - 1
