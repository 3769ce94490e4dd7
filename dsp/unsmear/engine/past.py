"""An engine's history as Python reads it, and the channel that it shows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import Reference
from unsmear.engine.loop import Engine
from unsmear.jit.rails import STRIDE
from unsmear.structures.geometry import Geometry


class Past(NamedTuple):
    """The last `count` symbols of whole strides, from row `first` on. The rows before lead up to them."""

    first: int
    count: int
    samples: NDArray[np.float64]
    """As they came, with a row for each sample and a column for each channel."""
    beliefs: NDArray[np.complex128]
    labels: Reference
    turns: NDArray[np.float64]
    """The carrier's phase at each symbol."""
    frequency: float
    """At symbol `first`."""
    doubt: float
    evidence: float


def recall(shape: Geometry, engine: Engine, count: int) -> Past:
    history = engine.history
    strides = min(max(history.strides, 0), history.capacity, -(-(count + shape.lead // shape.advance) // STRIDE))
    rows = np.arange(history.strides - strides, history.strides) % history.capacity
    first = strides - count // STRIDE

    def in_order(values: NDArray[Any]) -> NDArray[Any]:
        return values.reshape(history.capacity, -1)[rows].ravel()

    phases, frequencies = history.phases[rows], history.frequencies[rows]
    ends = np.append(phases, phases[-1:] + frequencies[-1:] * STRIDE)
    return Past(
        first=first * STRIDE,
        count=count,
        samples=in_order(history.samples).reshape(-1, shape.channels),
        beliefs=np.nan_to_num(in_order(history.beliefs).view(shape.points.dtype).astype(complex)),
        labels=in_order(history.labels),
        turns=np.interp(np.arange(strides * STRIDE) / STRIDE, np.arange(strides + 1), ends),
        frequency=float(frequencies[first]),
        doubt=float(history.doubts[rows[first:]].sum()),
        evidence=history.evidence_of(count),
    )
