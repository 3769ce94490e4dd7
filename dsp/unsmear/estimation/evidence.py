"""Evidence, in nats: the logarithm of how many times likelier one model makes the samples than another does."""

import math

from unsmear.jit.arithmetic import exp2
from unsmear.jit.compiling import f32, inline
from unsmear.jit.lanes import Lanes, at_least, at_most
from unsmear.jit.parts import Part
from unsmear.jit.rails import clipped

SURE = f32(10)
"""The margin by which a model must lead. Chance gives it to a wrong one at most once in 22,000 times."""

UNLIKELY = f32(1e-10)
"""The least probability. Three of them multiply within float32's range, and it keeps every LLR within ±23."""

GAUSSIAN = f32(-0.5 / math.log(2))
"""Turns a squared distance on a rail, over its variance, into an exponent for `likelihood`."""

_LEAST_EXPONENT, _MOST_EXPONENT = math.log2(UNLIKELY), 12


@inline
def likelihood(exponent: Lanes) -> Lanes:
    """2 to this power, but at least `UNLIKELY`: any sample may be an outlier, which then tells nothing."""
    return exp2(at_most(at_least(exponent, _LEAST_EXPONENT), _MOST_EXPONENT))


@inline
def surprise(ratio: float, count: float) -> float:
    """The evidence against a variance, from so many real Gaussian values whose mean square is `ratio` times it."""
    return f32(count * f32(0.5) * (ratio - f32(1) - f32(math.log(ratio))))


class Odds(Part):
    """Page's cumulative sum: the evidence since it last stood at either margin."""

    nats: float = 0.0
    verdict: int = 0
    """The sign of the margin that it last reached, or zero if nothing is known."""
    is_news: bool = False

    def add(self, evidence: float) -> None:
        self.nats = clipped(self.nats + evidence, SURE)
        if abs(self.nats) == SURE and self.verdict * self.nats <= 0:
            self.verdict, self.is_news = 1 if self.nats > 0 else -1, True

    def relent(self) -> None:
        """Let evidence against fade a little, where none is coming that could outweigh it."""
        if self.nats < 0:
            self.nats = at_most(self.nats + f32(1), 0)
            self.verdict = max(self.verdict, 0) if self.nats == 0 else self.verdict

    def chance(self) -> float:
        """One, unless the evidence is against."""
        return f32(math.exp(self.nats)) if self.nats < 0 else f32(1)

    def settle(self, verdict: int) -> None:
        """In Python: take this as known."""
        self.nats, self.verdict, self.is_news = verdict * SURE, verdict, False
