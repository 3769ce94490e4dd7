"""A second look at each output's phase, from the symbols on both sides and from the other outputs.

An engine's carrier loop knows only its own past. Its future and the other streams from the same laser each halve what
that leaves of the phase noise. How far to believe either is learnt, so outputs with carriers of their own lose nothing.
"""

from typing import Final, Self

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import NO_LABEL, Labels, Reference
from unsmear.detectors.soft_feedback import SoftFeedback
from unsmear.engine.carrier import phasor
from unsmear.engine.meter import Meter
from unsmear.jit.buffers import copy
from unsmear.jit.compiling import f32, inline, kernel, unsigned
from unsmear.jit.lanes import LANES, Lanes, at_least, at_most, complex_total, fma, load, spread
from unsmear.jit.parts import Floats, Part, Scratch
from unsmear.jit.rails import STRIDE, clipped, power, read, scaled, turned, write
from unsmear.structures.geometry import Geometry, floats
from unsmear.structures.slicer import Slicer, build_slicer

LOOKAHEAD = LANES
WINDOW = 2 * LOOKAHEAD
"""Symbols that are weighed: a symbol, the `LOOKAHEAD` after it, and the rest before."""

_TIME_CONSTANT = 7  # symbols: the best is 5 to 14 for any laser that a constellation can bear
_OFFSET_KEPT = f32(1 - 1 / 256)  # of the phase between two outputs: far slower than their loops
_AUDIT_PERIOD = 16  # strides
_SUDDEN = f32(2.5)  # a factor between a stride's errors and the usual ones that chance gives once in 200,000
_MOST_SHRINKING = f32(2.5)  # times the variance at which decisions come into doubt
_KEPT = f32(1 - 1 / 64)  # each stride: the shares of the two estimates are learnt over 2,000 symbols


def _with_turns(weights: NDArray[np.float64]) -> Floats:
    """A mean of the phases is one of the errors, plus each turn times the weight of the symbols beyond it."""
    weights = weights / weights.sum()
    return np.append(weights, (np.arange(WINDOW) >= LOOKAHEAD - 1) - np.cumsum(weights)).astype(np.float32)


@inline
def _weighed(weights: Floats, notes: Floats, first: int) -> Lanes:
    sums, turns = spread(0), len(notes) // 2
    for at in range(0, WINDOW, LANES):
        sums = fma(load(weights, at), load(notes, first + at), sums)
        sums = fma(load(weights, WINDOW + at), load(notes, turns + first + at), sums)
    return sums


class Smoother(Part):
    """Turns an engine's soft outputs by the phase that it has missed, and decides and scores them anew."""

    own_weights: Final[Floats]
    """On the window's phase errors and then on its turns, leaving out the symbol's own error."""
    other_weights: Final[Floats]
    slicer: Slicer
    meter: Meter
    soft: SoftFeedback
    sent: Reference
    spent: Labels
    pilots: Reference
    angles: Scratch
    """The corrections for a run of symbols."""
    squares: float = 0.0
    """The sum of this stride's squared errors about the decisions."""
    position: int = 0
    offset: float = 0.0
    """The other outputs' phase less this one's, beyond what it has long been."""
    own_share: float = 0.5
    other_share: float = 0.25
    own_pull: float = 0.0
    other_pull: float = 0.0
    """This stride's gradient on each share."""
    power: float = 20.0
    """A fading sum of that of the two estimates."""

    @classmethod
    def of(cls, shape: Geometry) -> Self:
        distances = np.arange(WINDOW) - (LOOKAHEAD - 1)
        weights = (1 - 1 / _TIME_CONSTANT) ** abs(distances) * (distances < LOOKAHEAD)
        return cls(
            own_weights=_with_turns(weights * (distances != 0)),
            other_weights=_with_turns(weights),
            slicer=build_slicer(shape),
            meter=Meter.of(shape),
            soft=SoftFeedback.of(shape, 0),
            sent=np.zeros(STRIDE, np.int16),
            spent=np.zeros(STRIDE, np.uint8),
            pilots=np.zeros(STRIDE, np.int16),
            angles=floats(STRIDE),
        )

    def correction(self, own: Floats, others: Floats, first: int) -> float:
        """The angle that the symbol with the window from `first` on has yet to be turned back by."""
        middle, turns = unsigned(first + LOOKAHEAD - 1), unsigned(len(own) // 2)
        both = complex_total(_weighed(self.own_weights, own, first), _weighed(self.other_weights, others, first))
        by_itself, by_others = clipped(both.real, 1), clipped(clipped(both.imag, 1) + self.offset, 1)
        angle = clipped(fma(self.own_share, by_itself, self.other_share * by_others), 1)
        self.offset = clipped(fma(self.offset, _OFFSET_KEPT, others[turns + middle] - own[turns + middle]), 4)
        miss = own[middle] - angle
        self.own_pull, self.other_pull = fma(miss, by_itself, self.own_pull), fma(miss, by_others, self.other_pull)
        self.power += fma(by_itself, by_itself, by_others * by_others)
        return f32(angle)

    def decide(self, symbol: int, output: complex) -> None:
        # A least-squares filter shrinks its output by its mean squared error. Without a cap, a large one would stretch
        # the outputs so far that their errors kept it large.
        slicer, noise = (
            self.slicer,
            at_most(self.soft.posteriors.noise, _MOST_SHRINKING * self.soft.posteriors.clear_variance),
        )
        slicer.variance = noise
        point = slicer.decide(scaled(output, f32(1) / fma(-noise, f32(slicer.measuring), 1), 2))
        self.meter.note(symbol, point, output, output)
        self.squares += at_most(power(output - point, 2), 4)

    def score(self, first: int, last: int) -> None:
        meter, posteriors = self.meter, self.soft.posteriors
        if posteriors.auditing:
            self.soft.adopt(self.slicer.measured.values, self.slicer.places, meter.softs, 0, 0)
            for symbol in range(first, last):
                self.pilots[symbol] = self.sent[symbol] if self.spent[symbol] else NO_LABEL
            self.soft.weigh(first, last, meter.softs, meter.softs, 0, self.pilots)
            posteriors.overrule(first, last, meter.decisions, self.pilots, False)
            posteriors.report(first, last, meter.decisions, self.sent, self.spent)
        meter.score(first, last, self.slicer, self.sent, self.spent)

    def end_stride(self) -> None:
        posteriors = self.soft.posteriors
        if not f32(1) / _SUDDEN < self.squares / (posteriors.variance * f32(STRIDE)) < _SUDDEN:
            posteriors.strides = 0  # no supervisor tells it when the link has changed
        posteriors.end_stride(self.squares, False)
        self.meter.take_in(STRIDE)
        posteriors.auditing = posteriors.wanted or self.meter.symbols // STRIDE % _AUDIT_PERIOD == 0
        step = f32(2) / at_least(self.power, 1e-3)
        self.own_share = at_most(at_least(fma(step, self.own_pull, self.own_share), 0), 1)
        self.other_share = at_most(at_least(fma(step, self.other_pull, self.other_share), 0), 1)
        self.power = at_most(fma(self.power, _KEPT, 1e-9), 1e4)
        self.squares = self.own_pull = self.other_pull = f32(0)


@kernel
def smooth(
    smoother: Smoother,
    own: Floats,
    others: Floats,
    sent: Reference,
    spent: Labels,
    noises: Floats,
    priors: Floats,
    soft: Floats,
    decisions: Labels,
    llrs: Floats,
) -> None:
    """Work on `soft` in place. `own` has the phase errors of all the windows, then their turns; `others` the mean.

    `noises` has the engine's where its decisions were in doubt: these here would hide it.
    """
    done, bits = 0, smoother.soft.posteriors.bits
    while done < len(decisions):
        first = smoother.position & (STRIDE - 1)
        count = min(STRIDE - first, len(decisions) - done)
        if first == 0 and noises[done] > 0:
            smoother.soft.posteriors.noise = noises[done]
        # Short loops, in none of which a symbol waits long for the one before.
        for at in range(count):
            smoother.angles[at] = smoother.correction(own, others, done + at)
        for at in range(count):
            output = read(soft, 2 * (done + at), 2)
            output = turned(output, complex(output.imag, -output.real), phasor(smoother.angles[at]))
            write(smoother.meter.softs, 2 * (first + at), 2, output)
        for symbol in range(first, first + count):
            smoother.decide(symbol, read(smoother.meter.softs, 2 * symbol, 2))
        for symbol in range(first, first + count):
            smoother.meter.decisions[symbol] = smoother.slicer.label(read(smoother.meter.truths, 2 * symbol, 2))
        copy(soft, 2 * done, smoother.meter.softs, 2 * first, 2 * count)
        copy(smoother.sent, first, sent, done, count)
        copy(smoother.spent, first, spent, done, count)
        if smoother.soft.posteriors.priors.active:
            smoother.soft.posteriors.priors.take(priors, done * (bits + 1), len(priors), first, first + count)
        smoother.score(first, first + count)
        copy(decisions, done, smoother.meter.decisions, first, count)
        if len(llrs):
            copy(llrs, done * bits, smoother.soft.posteriors.llrs, first * bits, count * bits)
        smoother.position, done = (first + count) & (STRIDE - 1), done + count
        if smoother.position == 0:
            smoother.end_stride()
    smoother.meter.summarize(smoother.position & (STRIDE - 1))
