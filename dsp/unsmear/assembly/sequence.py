"""Builds the sequence detector."""

import numpy as np

from unsmear.assembly.geometry import Geometry, floats, weights
from unsmear.assembly.structures import linear_fields
from unsmear.assembly.trellis_design import TrellisDesign
from unsmear.kernels.engine import Engine
from unsmear.kernels.lanes import LANES
from unsmear.kernels.memory import Memory
from unsmear.kernels.parts import Floats
from unsmear.kernels.sequence import CELL, ROW, Record, Sequence
from unsmear.kernels.structure import Structure
from unsmear.kernels.viterbi import Viterbi

_MOST_RECORDED = 2**14


def build_sequence(shape: Geometry) -> Structure:
    size, rails, fields = len(shape.points), shape.rails, linear_fields(shape)
    states, capacity = size**shape.trellis_memory, min(shape.settings.training_symbols, _MOST_RECORDED)
    branches = size * states
    fields["feedback"].adapts[-rails:] = 0
    return Sequence(
        **fields,
        latency=shape.latency,
        own_sample=shape.sample_place(0),
        digits=_digits(shape).ravel(),
        viterbi=Viterbi(
            rails=rails,
            size=size,
            bits=shape.bits,
            states=states,
            newest_digit=float(size ** (shape.latency - shape.trellis_memory)),
            sources=(np.arange(branches) // size % LANES).astype(np.int32),
            means=floats(rails * branches),
            precisions=floats(branches),
            penalties=floats(branches),
            costs=floats(2 * states),
            survivors=floats(2 * states),
        ),
        table=weights(floats(CELL * branches)),
        offsets=floats(rails * branches),
        record=Record(capacity=capacity, rows=floats(capacity * ROW)),
    )


def _digits(shape: Geometry) -> Floats:
    """The value of each input of the feedback taps, oldest first, on each branch."""
    size, ages = len(shape.points), np.arange(shape.settings.feedback_taps, -1, -1)
    symbols = shape.points[np.arange(size ** (shape.trellis_memory + 1)) // size ** ages[:, None] % size]
    return np.stack([symbols.real, symbols.imag], axis=1)[:, : shape.rails].reshape(-1, symbols.shape[1])


def design_trellis(shape: Geometry, memory: Memory[Engine]) -> None:
    """Choose the filter and span. One raw sample can stand in for the filter only if it holds the whole symbol."""
    raw_places = {shift: shape.sample_place(shift) for shift in shape.shifts() if shape.advance == shape.rails}
    TrellisDesign(memory, _digits(shape), len(shape.points), shape.rails).apply(raw_places)
