"""What is known of the bits from elsewhere, such as from a decoder."""

import math
from typing import Final, Self

import numpy as np

from unsmear.constellation import Labels
from unsmear.estimation.evidence import GAUSSIAN, likelihood
from unsmear.jit.compiling import f32, unsigned
from unsmear.jit.lanes import LANES, Lanes, fma, load, padded, spread, store
from unsmear.jit.parts import Floats
from unsmear.jit.rails import STRIDE, clipped
from unsmear.jit.sharing import Shared, shared
from unsmear.structures.geometry import Geometry, floats

NONE, PRIOR, FINAL = range(3)
"""What a symbol's LLRs are: absent; independent of the samples; or all that the samples say, so that they stand."""

_SUREST = 16  # LLR: a surer prior would leave the posteriors no range in which to show what the samples add


class Priors(Shared):
    """For the symbols of a stride and those ahead. A source has a row for each: its LLRs, and then their kind."""

    bits: Final[int]
    rails: Final[int]
    width: Final[int]
    """The labels, padded by repeating them."""
    masks: Final[Floats]
    """For each bit, its value in each label."""
    rows: Floats
    kinds: Labels
    costs: Floats
    """What the LLRs add to each label's squared distance, in units of the noise's power."""
    active: bool = False
    """Some have come. Until then they cost no time."""

    @classmethod
    def of(cls, shape: Geometry) -> Self:
        width = padded(len(shape.points))
        return cls(
            bits=shape.bits,
            rails=shape.rails,
            width=width,
            masks=(np.arange(width) >> np.arange(shape.bits)[::-1, None] & 1).astype(np.float32).ravel(),
            rows=floats(2 * STRIDE * (shape.bits + 1)),
            kinds=np.zeros(2 * STRIDE, np.uint8),
            costs=floats(2 * STRIDE * width),
        )

    def take(self, source: Floats, start: int, stop: int, first: int, last: int) -> None:
        """For these symbols, from the floats of `source` between `start` and `stop`. Those beyond have none."""
        size = self.bits + 1
        for at in range((last - first) * size):
            self.rows[first * size + at] = source[unsigned(start + at)] if start + at < stop else f32(0)
        self.price(first, last)

    @shared
    def price(self, first: int, last: int) -> None:
        for symbol in range(first, last):
            kind, common = self.rows[symbol * (self.bits + 1) + self.bits], f32(0)
            self.kinds[symbol] = FINAL if kind == FINAL else PRIOR if kind == PRIOR else NONE
            for bit in range(self.bits * (kind != NONE)):  # so that the labels' mean weight stays one
                common += f32(math.log(f32(0.5) + f32(0.5) * math.exp(-self.llr(symbol, bit))))
            for at in range(0, self.width, LANES):
                costs = spread(common)
                for bit in range(self.bits):
                    costs = fma(load(self.masks, bit * self.width + at), self.llr(symbol, bit), costs)
                store(self.costs, symbol * self.width + at, costs * (f32(2) / f32(self.rails)))

    def given(self, symbol: int, bit: int) -> float:
        return f32(self.rows[symbol * (self.bits + 1) + bit])

    def llr(self, symbol: int, bit: int) -> float:
        return f32(clipped(self.given(symbol, bit), _SUREST))

    def cost(self, symbol: int, label: int) -> Lanes:
        """Of a vector of labels."""
        return load(self.costs, symbol * self.width + (label & self.width - 1))

    def weight(self, symbol: int, label: int) -> Lanes:
        return likelihood(self.cost(symbol, label) * (GAUSSIAN * f32(self.rails)))
