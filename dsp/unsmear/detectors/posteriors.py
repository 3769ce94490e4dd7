"""The probability of each label, and what follows from it: LLRs, soft symbols, the noise and the evidence."""

import math
from typing import Final, Self

import numpy as np

from unsmear.constellation import NO_LABEL, Labels, Reference
from unsmear.detectors.priors import FINAL, NONE, PRIOR, Priors
from unsmear.estimation.evidence import UNLIKELY
from unsmear.jit.arithmetic import logarithm
from unsmear.jit.compiling import f32
from unsmear.jit.lanes import LANES, at_least, at_most, complex_total, fma, load, spread, store, total
from unsmear.jit.parts import Double, Floats, Scratch, Size
from unsmear.jit.rails import STRIDE, clipped, power, scaled, write
from unsmear.jit.sharing import Shared, shared
from unsmear.structures.geometry import Geometry, floats

DOUBTFUL = 0.2
"""The NMSE at which a slicer gets one decision in forty wrong. Below it, soft and hard learning are much the same."""

_VARIANCE_MEMORY = 32  # strides: the variance is then within 5%
_AUDIT_MEMORY = 512  # audited strides that the expected errors average
_LEAST_RATIO, _MOST_RATIO = 0.5, 1.5  # while decisions are not in doubt; after that they can hide any noise
_ANOTHER_LINK = f32(2)  # a factor on the variance, beyond which the errors of the past say nothing of the present
_LOUDEST = 8  # noise: no error counts for more
_SMALLEST_PRODUCT = 1e-100
_SUREST = -math.log(UNLIKELY)
_STRAY_PILOT = f32(4)  # nats: one pilot in fifty may be hit by something that the model does not know


class Posteriors(Shared):
    """A detector works these out while decisions are in doubt or LLRs are wanted, and otherwise now and then."""

    bits: Size
    rails: Size
    width: Size
    """How many probabilities a detector gives for each symbol, padded. Their index ends in the label."""
    masks: Final[Floats]
    """For each bit, its value at each index."""
    points: Final[Floats]
    """The I rail at each index, and then the Q rail."""
    shaping: Final[Floats]
    """The constellation's prior at each index, over the largest."""
    largest_prior: Final[float]
    clear_variance: Final[float]
    """The variance up to which decisions are not in doubt."""
    wanted: Final[bool]
    priors: Priors
    odds: Floats
    """For each bit of the stride, the weight of a 0; then, a stride on, that of a 1."""
    chances: Scratch
    """Those as probabilities."""
    llrs: Scratch
    auditing: bool = True
    """They are being worked out."""
    doubtful: bool = False
    """So many decisions are wrong that the rest of this is needed, up to `evidence`."""
    errors: Floats
    """For each symbol of the stride, the error to expect of the output: what learning follows."""
    beliefs: Floats
    """And the symbol's own mean."""
    doubt: float = 0.0
    """The sum of the symbols' variances."""
    likelihood: Double = 1.0
    """Of the stride's outputs, over that which Gaussian noise would give them."""
    evidence: float = 0.0
    """Its logarithm, summed since the last review."""
    agreement: float = 0.0
    """The evidence that this stride's outputs have something to do with its pilots."""
    trust: float = 1.0
    """The probability that the symbols are not turned or shifted, as far as pilots say that they are."""
    variance: float = 1.0
    """Of the output about the targets. Wrong decisions make it too small."""
    strides: int = 0
    """How many it averages."""
    expected_squares: float = 0.0
    """A fading sum of the squared errors that the posteriors expect, which wrong decisions do not bias."""
    target_squares: float = 0.0
    """The same about the targets."""
    ratio: float = 1.0
    noise: float = 1.0
    """`variance`, corrected by the ratio of those two."""
    expected_errors: Double = 0.0
    audited_bits: Double = 0.0
    audited_variance: float = 1.0
    """The variance when those two began."""
    product: Double = 1.0
    """The probability given to the scored bits since `surprise` last took it in."""
    surprise: Double = 0.0
    """Minus the logarithm of that of all the earlier ones."""
    unjudged: int = 0
    """Scored symbols that neither covers."""

    @classmethod
    def of(cls, shape: Geometry, width: int) -> Self:
        masks = np.arange(width) >> np.arange(shape.bits)[::-1, None] & 1
        points, priors = np.resize(shape.points, width), shape.constellation.priors
        return cls(
            bits=shape.bits,
            rails=shape.rails,
            points=np.concatenate([points.real, points.imag]),
            priors=Priors.of(shape),
            shaping=np.resize(priors / priors.max(), width).astype(np.float32),
            largest_prior=priors.max(),
            clear_variance=DOUBTFUL * shape.rails * shape.half_gap**2,
            errors=floats(STRIDE * shape.rails),
            beliefs=floats(STRIDE * shape.rails),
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
                mask, values = load(self.masks, bit * self.width + at), load(weights, at)
                zeros, ones = fma(values, 1 - mask, zeros), fma(values, mask, ones)
            sums = complex_total(zeros, ones)
            self.odds[symbol * bits + bit] = zero = sums.real
            self.odds[(STRIDE + symbol) * bits + bit] = one = sums.imag
        return zero + one

    def believe(self, symbol: int, weights: Floats, width: int, share: float, error: complex) -> None:
        """Keep what a symbol teaches. Its `width` weights times `share` sum to one."""
        real, imaginary, squares = spread(0), spread(0), spread(0)
        for at in range(0, width, LANES):
            along, across, values = load(self.points, at), load(self.points, self.width + at), load(weights, at)
            real, imaginary = fma(values, along, real), fma(values, across, imaginary)
            squares = fma(values, fma(along, along, across * across), squares)
        belief = scaled(complex_total(real, imaginary), share, 2)
        self.doubt += at_least(total(squares) * share - power(belief, 2), 0)
        write(self.beliefs, symbol * self.rails, self.rails, belief)
        write(self.errors, symbol * self.rails, self.rails, error)

    def witness(self, weight: float, allowed: float, variance: float, label: int) -> None:
        """Take in a symbol's likelihood from the sum of its weights, and of those that its label has `allowed`."""
        prior = self.largest_prior
        if label != NO_LABEL:
            prior = f32(1) / self.shaping[label & self.width - 1]
            self.agreement += at_least(f32(math.log(allowed / weight * prior / self.largest_prior)), -_STRAY_PILOT)
        self.likelihood *= allowed * prior / (variance if self.rails == 2 else math.sqrt(variance))
        if not _SMALLEST_PRODUCT < self.likelihood < 1 / _SMALLEST_PRODUCT:
            self.take_evidence()

    def take_evidence(self) -> None:
        self.evidence += f32(math.log(self.likelihood if self.likelihood > 0 else _SMALLEST_PRODUCT))
        self.likelihood = 1.0

    @shared
    def overrule(self, first: int, last: int, decisions: Labels, known: Reference, every: bool) -> None:
        """Decide each bit by its own odds, in `every` symbol or in those with priors, which then leave the odds.

        Known symbols keep the decisions that were made without knowing them.
        """
        priors, odds, size = self.priors, self.odds, STRIDE * self.bits
        for symbol in range(first, last):
            label, kind = 0, priors.kinds[symbol]
            for bit in range(self.bits):
                at = symbol * self.bits + bit
                if kind == FINAL:
                    odds[at], odds[size + at] = math.exp(clipped(priors.given(symbol, bit), _SUREST)), 1
                label = 2 * label + (odds[size + at] > odds[at])
                if kind == PRIOR:
                    odds[size + at] *= math.exp(priors.llr(symbol, bit))
            if known[symbol] == NO_LABEL and (every or kind != NONE):
                decisions[symbol] = label

    @shared
    def report(self, first: int, last: int, decisions: Labels, sent: Reference, spent: Labels) -> None:
        """Judge these symbols' decisions, and make their LLRs."""
        bits, errors, product, size = self.bits, self.expected_errors, self.product, STRIDE * self.bits
        for at in range(first * bits & -LANES, last * bits, LANES):
            zeros, ones = load(self.odds, at), load(self.odds, size + at)
            share, guess = self.trust / (zeros + ones), (f32(1) - self.trust) * f32(0.5)
            zeros = at_most(at_least(fma(zeros, share, guess), UNLIKELY), 1)
            ones = at_most(at_least(fma(ones, share, guess), UNLIKELY), 1)
            store(self.chances, at, zeros)
            store(self.chances, size + at, ones)
            store(self.llrs, at, logarithm(zeros / ones))
        for symbol in range(first, last):
            for bit in range(bits):
                other = ~decisions[symbol] >> bits - 1 - bit & 1
                chance = self.chances[other * size + symbol * bits + bit]
                if self.priors.kinds[symbol] == PRIOR:  # the decision has had the benefit of that
                    against = math.exp(self.priors.llr(symbol, bit) * f32(2 * other - 1))
                    chance /= fma(self.chances[(1 - other) * size + symbol * bits + bit], against, chance)
                errors += chance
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
        if not (
            moving or self.audited_variance / _ANOTHER_LINK < self.variance < self.audited_variance * _ANOTHER_LINK
        ):
            self.expected_errors, self.audited_bits, self.audited_variance = 0.0, 0.0, self.variance
        if self.auditing:
            self.target_squares += squares
            self.ratio = (self.expected_squares + UNLIKELY) / (self.target_squares + UNLIKELY)
            self.expected_squares *= f32(1) - share
            self.target_squares *= f32(1) - share
            if self.audited_bits > _AUDIT_MEMORY * STRIDE * self.bits:
                self.expected_errors *= 1 - 1 / _AUDIT_MEMORY
                self.audited_bits *= 1 - 1 / _AUDIT_MEMORY
        ratio = self.ratio if self.doubtful else at_most(self.ratio, _MOST_RATIO)
        self.noise = at_most(self.variance * at_least(ratio, _LEAST_RATIO), _LOUDEST)
        self.doubt = self.agreement = f32(0)

    def forget(self, noise: float | None = None) -> None:
        """In Python: the link has changed, so the figures start again, from this noise if it is known."""
        self.strides = self.expected_squares = self.target_squares = self.expected_errors = self.audited_bits = 0
        self.noise, self.variance = (noise, noise) if noise else (self.noise, self.variance)

    def clear(self) -> None:
        """In Python: start the GMI again."""
        self.surprise, self.product, self.unjudged = 0, 1, 0
