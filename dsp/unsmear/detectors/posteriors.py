"""The probability of each bit, and what follows from it: LLRs, the BER to expect, and the GMI."""

import math
from typing import Final, Self

import numpy as np

from unsmear.constellation import NO_LABEL, Labels, Reference
from unsmear.jit.arithmetic import exp2, logarithm
from unsmear.jit.compiling import f32, inline
from unsmear.jit.lanes import LANES, Lanes, at_least, at_most, complex_total, fma, load, spread, store
from unsmear.jit.parts import Double, Floats, Scratch
from unsmear.jit.rails import STRIDE
from unsmear.jit.sharing import Shared, shared
from unsmear.structures.geometry import Geometry, floats

UNLIKELY = f32(1e-10)
"""The least probability. Three of them multiply within float32's range, and it keeps every LLR within ±23."""

GAUSSIAN = f32(-0.5 / math.log(2))
"""Turns a squared distance on a rail, over its variance, into an exponent for `likelihood`."""

_LEAST_EXPONENT, _MOST_EXPONENT = math.log2(UNLIKELY), 12
_VARIANCE_MEMORY = 32  # strides: the variance is then within 5%
_AUDIT_MEMORY = 512  # audited strides that the expected errors average
_LEAST_RATIO, _MOST_RATIO = 0.5, 2.0
_SMALLEST_PRODUCT = 1e-100


@inline
def likelihood(exponent: Lanes) -> Lanes:
    """2 to this power, but at least `UNLIKELY`: any sample may be an outlier, which then tells nothing."""
    return exp2(at_most(at_least(exponent, _LEAST_EXPONENT), _MOST_EXPONENT))


class Posteriors(Shared):
    """A detector works these out for every stride if LLRs are wanted, and otherwise for a few, as an audit."""

    bits: Final[int]
    width: Final[int]
    """How many probabilities a detector gives for each symbol, padded. Their index ends in the label."""
    masks: Final[Floats]
    """For each bit, its value at each index."""
    wanted: Final[bool]
    odds: Floats
    """For each bit of the stride, the weight of a 0; then, a stride on, that of a 1."""
    chances: Scratch
    """Those as probabilities."""
    llrs: Scratch
    auditing: bool = True
    variance: float = 1.0
    """Of the output about the targets. Wrong decisions make it too small."""
    strides: int = 0
    """How many it averages."""
    expected_squares: float = 0.0
    """A fading sum of the squared errors that the posteriors expect, which wrong decisions do not bias."""
    target_squares: float = 0.0
    """The same about the targets."""
    noise: float = 1.0
    """`variance`, corrected by the ratio of those two."""
    expected_errors: Double = 0.0
    audited_bits: Double = 0.0
    product: Double = 1.0
    """The probability given to the scored bits since `surprise` last took it in."""
    surprise: Double = 0.0
    """Minus the logarithm of that of all the earlier ones."""
    unjudged: int = 0
    """Scored symbols that neither covers."""

    @classmethod
    def of(cls, shape: Geometry, width: int) -> Self:
        masks = np.arange(width) >> np.arange(shape.bits)[::-1, None] & 1
        return cls(
            bits=shape.bits,
            width=width,
            masks=masks.astype(np.float32).ravel(),
            wanted=shape.settings.llrs,
            odds=floats(2 * STRIDE * shape.bits),
            chances=floats(2 * STRIDE * shape.bits),
            llrs=floats(STRIDE * shape.bits),
        )

    def marginalize(self, symbol: int, weights: Floats, bits: int, width: int) -> float:
        """Take the `width` weights of a symbol, and return their sum."""
        zero = one = f32(0)
        for bit in range(bits):
            zeros, ones = spread(-0.0), spread(-0.0)
            for at in range(0, width, LANES):
                mask, values = load(self.masks, bit * width + at), load(weights, at)
                zeros, ones = fma(values, 1 - mask, zeros), fma(values, mask, ones)
            sums = complex_total(zeros, ones)
            self.odds[symbol * bits + bit] = zero = sums.real
            self.odds[(STRIDE + symbol) * bits + bit] = one = sums.imag
        return zero + one

    @shared
    def report(self, first: int, last: int, decisions: Labels, sent: Reference, spent: Labels) -> None:
        """Judge these symbols' decisions, and make their LLRs."""
        bits, errors, product, size = self.bits, self.expected_errors, self.product, STRIDE * self.bits
        for at in range(first * bits & -LANES, last * bits, LANES):
            zeros, ones = load(self.odds, at), load(self.odds, size + at)
            share = 1 / (zeros + ones)
            zeros, ones = at_most(at_least(zeros * share, UNLIKELY), 1), at_most(at_least(ones * share, UNLIKELY), 1)
            store(self.chances, at, zeros)
            store(self.chances, size + at, ones)
            store(self.llrs, at, logarithm(zeros / ones))
        for symbol in range(first, last):
            for bit in range(bits):
                errors += self.chances[(~decisions[symbol] >> bits - 1 - bit & 1) * size + symbol * bits + bit]
            if self.wanted and not spent[symbol] and sent[symbol] != NO_LABEL:
                for bit in range(bits):
                    product *= self.chances[(sent[symbol] >> bits - 1 - bit & 1) * size + symbol * bits + bit]
                if product < _SMALLEST_PRODUCT:
                    self.surprise, product = self.surprise - math.log(product), 1.0
        self.expected_errors, self.product = errors, product
        self.audited_bits += (last - first) * bits

    def end_stride(self, squares: float, moving: bool) -> None:
        """`squares` is the stride's sum of squared errors. Where the channel is `moving`, so is the noise."""
        self.strides = min(max(self.strides, 0) + 1, 2 * _VARIANCE_MEMORY)
        share = f32(0.5) if moving else f32(2) / f32(self.strides + 1)
        self.variance = at_least(fma(share, squares / f32(STRIDE) - self.variance, self.variance), 1e-9)
        if self.auditing:
            keep = f32(1) - f32(2) / f32(self.strides + 1)
            self.expected_squares, self.target_squares = (
                self.expected_squares * keep,
                (self.target_squares + squares) * keep,
            )
            if self.audited_bits > _AUDIT_MEMORY * STRIDE * self.bits:
                self.expected_errors *= 1 - 1 / _AUDIT_MEMORY
                self.audited_bits *= 1 - 1 / _AUDIT_MEMORY
        ratio = (self.expected_squares + UNLIKELY) / (self.target_squares + UNLIKELY)
        self.noise = self.variance * at_most(at_least(ratio, _LEAST_RATIO), _MOST_RATIO)

    def forget(self) -> None:
        """In Python: the link has changed, so the figures start again."""
        self.strides = 0
        share = min(STRIDE / max(self.audited_bits, 1), 1)
        self.expected_errors, self.audited_bits = self.expected_errors * share, self.audited_bits * share

    def clear(self) -> None:
        """In Python: start the GMI again."""
        self.surprise, self.product, self.unjudged = 0, 1, 0
