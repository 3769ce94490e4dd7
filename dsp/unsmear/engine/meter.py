"""The figures that users read. Nothing here feeds back into a decision."""

from typing import Any, Self

import numpy as np

from unsmear.constellation import NO_LABEL, PILOT, Labels, Reference
from unsmear.jit.compiling import f32, unsigned
from unsmear.jit.lanes import LANES, Lanes, at_least, fma, lane_numbers, load, store, total, where_less
from unsmear.jit.parts import Double, Floats, Part, Static
from unsmear.jit.rails import STRIDE, clipped, write
from unsmear.structures.geometry import Geometry, floats
from unsmear.structures.slicer import Slicer

_ONES = np.bitwise_count(np.arange(256)).astype(np.int64)
_LARGEST_OUTPUT = 1e4
_RECENT_SYMBOLS = 4096
LONGEST_MEMORY = 1024  # symbols


class Meter(Part):
    """Counts errors, and keeps running means whose memory starts short, so that convergence shows."""

    rails: Static[int]
    decisions: Labels
    softs: Floats
    outputs: Floats
    """This stride's outputs before saturation."""
    truths: Floats
    """This stride's sent points where known, else its decided ones."""
    sums: Floats
    """Fading sums, by lane: the squared errors of `softs`, those of `outputs`, and the count."""
    symbols: int = 0
    scored: int = 0
    bit_errors: int = 0
    symbol_errors: int = 0
    recent_errors: Double = 0.0
    recent_symbols: Double = 0.0
    mse: float = 0.0
    unsaturated_mse: float = 0.0

    @classmethod
    def of(cls, shape: Geometry) -> Self:
        strides: dict[str, Any] = {name: floats(STRIDE * shape.rails) for name in ("softs", "outputs", "truths")}
        return cls(rails=shape.rails, decisions=np.zeros(STRIDE, np.uint8), sums=floats(3 * LANES), **strides)

    def note(self, symbol: int, point: complex, soft: complex, output: complex) -> None:
        write(self.softs, symbol * self.rails, self.rails, soft)
        write(self.outputs, symbol * self.rails, self.rails, output)
        write(self.truths, symbol * self.rails, self.rails, point)

    def score(self, first: int, last: int, slicer: Slicer, sent: Reference, spent: Labels) -> None:
        """Compare the symbols just decided with those that are known. Those `spent` on training are not scored."""
        decisions, truths, rails, keep = self.decisions, self.truths, self.rails, 1 - 1 / _RECENT_SYMBOLS
        recent_errors, recent_symbols = self.recent_errors, self.recent_symbols
        scored, bit_errors, symbol_errors = self.scored, self.bit_errors, self.symbol_errors
        for symbol in range(first, last):
            if sent[symbol] != NO_LABEL:
                write(truths, symbol * rails, rails, slicer.point(sent[symbol]))
                wrong, counts = _ONES[unsigned((decisions[symbol] ^ sent[symbol]) & (PILOT - 1))], 1 - spent[symbol]
                scored += counts
                if wrong:
                    bit_errors, symbol_errors = bit_errors + wrong * counts, symbol_errors + counts
                recent_errors = recent_errors * keep + (wrong + 1e-30)  # which keeps it from going subnormal
                recent_symbols = recent_symbols * keep + 1
        self.recent_errors, self.recent_symbols = recent_errors, recent_symbols
        self.scored, self.bit_errors, self.symbol_errors = scored, bit_errors, symbol_errors
        self.symbols += last - first
        # Outputs stay finite, whatever a step that is far too large has done to the weights.
        for at in range(0, STRIDE * rails, LANES):
            store(self.softs, at, clipped(load(self.softs, at), _LARGEST_OUTPUT))
            store(self.outputs, at, clipped(load(self.outputs, at), _LARGEST_OUTPUT))

    def _with(self, count: int) -> tuple[Lanes, Lanes, Lanes]:
        """The fading sums after the first `count` symbols of this stride."""
        memory = min(self.symbols // 4, LONGEST_MEMORY)
        keep = f32(memory) / f32(max(memory + count, 1)) if count else f32(1)
        softs, outputs, weights = (
            load(self.sums, 0) * keep,
            load(self.sums, LANES) * keep,
            load(self.sums, 2 * LANES) * keep,
        )
        for at in range(0, STRIDE * self.rails, LANES):
            present, truths = where_less(lane_numbers(), count * self.rails - at, 1, 0), load(self.truths, at)
            soft, output = (load(self.softs, at) - truths) * present, (load(self.outputs, at) - truths) * present
            softs, outputs, weights = fma(soft, soft, softs), fma(output, output, outputs), weights + present
        return softs + 1e-20, outputs + 1e-20, weights

    def take_in(self, count: int) -> None:
        """Close a stride of `count` symbols."""
        softs, outputs, weights = self._with(count)
        store(self.sums, 0, softs)
        store(self.sums, LANES, outputs)
        store(self.sums, 2 * LANES, weights)

    def summarize(self, count: int) -> None:
        """Bring the running means up to date, `count` symbols into a stride."""
        softs, outputs, weights = self._with(count)
        symbols = at_least(total(weights) / f32(self.rails), 1e-6)
        self.mse, self.unsaturated_mse = total(softs) / symbols, total(outputs) / symbols

    def clear(self) -> None:
        """In Python."""
        self.symbols = self.scored = self.bit_errors = self.symbol_errors = 0
        self.recent_errors = self.recent_symbols = self.mse = self.unsaturated_mse = 0.0
        self.sums[:] = 0
