"""Counts errors along a recording, and measures what its LLRs are worth."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unsmear.analysis.intervals import ber_interval
from unsmear.constellation import NO_LABEL, Constellation, Labels, Reference
from unsmear.estimation.least_squares import least_squares
from unsmear.files.samples import Sliceable, centred, spans
from unsmear.recording.fec import FecMargin, fec_margins

BURST_GUARD = 4
"""So many symbols without an error end a burst: one error event of a trellis or of feedback has shorter gaps."""

_MOST_STRETCHES = 256  # enough for a plot, and for the variance behind the BER's interval
_SHORTEST_STRETCH = 512  # symbols: longer than a burst of errors
_MOST_SLICED = 1 << 19  # symbols scored without the equalizer, which errs often enough for these to do
_STEADY_GAIN = 4096  # symbols that share one gain, phase and offset when there is no equalizer
_LEAST_FITTED = 9  # known symbols: with fewer, the fit of gain and offset would flatter them
_SURE_LLR = 40  # a right bit surer than this loses nothing, and exp is slow on the way to zero


@dataclass(frozen=True)
class ErrorRate:
    """A BER with its counts and its 95% interval, which allows for errors coming in bursts."""

    ber: float
    bit_errors: int
    bits: int
    interval: tuple[float, float]
    ber_by_bit: tuple[float, ...]
    """For each bit of a label, the most significant first."""
    error_bursts: dict[int, int]
    """How many bursts there were of each length, in symbols from the first error to the last."""
    fec_margins: dict[str, FecMargin]
    """The margin to each of `KP4` and `HD-FEC`."""


class Score:
    """Errors and scored bits in each of some hundreds of equal stretches, which widen if `symbols` is outrun."""

    def __init__(self, symbols: int, constellation: Constellation) -> None:
        self.stretch = max(-(-symbols // _MOST_STRETCHES), _SHORTEST_STRETCH)
        self.errors, self.bits = np.zeros((2, -(-symbols // self.stretch)), np.int64)
        self.symbol_errors = 0
        self._constellation, self._bursts = constellation, _Bursts()
        self._errors_by_bit = np.zeros(constellation.bits, np.int64)
        self._signs = 2 * constellation.to_bits(np.arange(len(constellation))).astype(np.float32) - 1
        self._nats_lost, self._soft_symbols = 0.0, 0

    @classmethod
    def total(cls, scores: Sequence[Self]) -> Self:
        """Of several outputs together, whose scores were made for equally many symbols."""
        symbols = max(score.stretch * len(score.bits) for score in scores)
        total = deepcopy(scores[0])
        total._make_room(symbols)
        for score in deepcopy(scores[1:]):
            score._make_room(symbols)
            total.errors += score.errors
            total.bits += score.bits
            total.symbol_errors += score.symbol_errors
            total._errors_by_bit += score._errors_by_bit
            total._nats_lost += score._nats_lost
            total._soft_symbols += score._soft_symbols
            total._bursts.ended.update(score._bursts.lengths())
        return total

    def add(
        self, start: int, decisions: Labels | Reference, labels: Reference, llrs: NDArray[np.float32] | None = None
    ) -> None:
        """Count the decisions from symbol `start` on against those labels that are known. Blocks come in order."""
        self._make_room(start + len(labels))
        known = labels != NO_LABEL
        for index in range(start // self.stretch, -(-(start + len(labels)) // self.stretch)):
            part = slice(max(index * self.stretch - start, 0), (index + 1) * self.stretch - start)
            self.bits[index] += np.count_nonzero(known[part]) * self._constellation.bits
        wrong = np.flatnonzero((decisions != labels) & known)
        flipped = self._constellation.to_bits(decisions[wrong] ^ labels[wrong]).astype(np.int64)
        np.add.at(self.errors, (start + wrong) // self.stretch, flipped.sum(axis=1))
        self._errors_by_bit += flipped.sum(axis=0)
        self.symbol_errors += len(wrong)
        self._bursts.add(start + wrong)
        if llrs is not None:
            self._add_llrs(*((labels, llrs) if known.all() else (labels[known], llrs.compress(known, axis=0))))

    def _add_llrs(self, labels: Reference, llrs: NDArray[np.float32]) -> None:
        """Sum log(1 + exp(x)), where x is each LLR's lean towards the wrong bit."""
        leaning = self._signs.take(labels, axis=0) * llrs
        doubt = np.log1p(np.exp(-np.minimum(abs(leaning), _SURE_LLR)))
        self._nats_lost += float((np.maximum(leaning, 0) + doubt).sum())
        self._soft_symbols += len(labels)

    def _make_room(self, symbols: int) -> None:
        while symbols > self.stretch * _MOST_STRETCHES:
            pairs = np.arange(0, len(self.bits), 2)
            self.errors, self.bits = np.add.reduceat([self.errors, self.bits], pairs, axis=1)
            self.stretch *= 2
        if (missing := -(-symbols // self.stretch) - len(self.bits)) > 0:
            self.errors, self.bits = np.pad([self.errors, self.bits], ((0, 0), (0, missing)))

    def rate(self) -> ErrorRate | None:
        """Null while no symbol is scored."""
        errors, bits = int(self.errors.sum()), int(self.bits.sum())
        if not bits:
            return None
        ber, interval = errors / bits, ber_interval(self.errors, self.bits)
        by_bit = tuple((self._errors_by_bit * self._constellation.bits / bits).tolist())
        return ErrorRate(ber, errors, bits, interval, by_bit, self._bursts.lengths(), fec_margins(ber, interval[1]))

    def gmi(self) -> float | None:
        """Generalised mutual information of the LLRs as they stand, in bits a symbol; null if none was scored."""
        if not self._soft_symbols:
            return None
        return self._constellation.entropy - self._nats_lost / self._soft_symbols / math.log(2)


class _Bursts:
    """Counts bursts of errors by their length, wherever the blocks are cut."""

    def __init__(self) -> None:
        self.ended: Counter[int] = Counter()
        self._latest = range(0)

    def add(self, wrong: NDArray[np.intp]) -> None:
        """Take the rising indices of more wrong symbols."""
        if not len(wrong):
            return
        places = np.append(self._latest[-1], wrong) if self._latest else wrong
        gaps = np.flatnonzero(np.diff(places) > BURST_GUARD)
        firsts = np.append(self._latest.start if self._latest else wrong[0], places[gaps + 1])
        lengths, counts = np.unique(places[gaps] + 1 - firsts[:-1], return_counts=True)
        self.ended.update(dict(zip(lengths.tolist(), counts.tolist(), strict=True)))
        self._latest = range(firsts[-1], wrong[-1] + 1)

    def lengths(self) -> dict[int, int]:
        return dict(sorted((self.ended + Counter([len(self._latest)] if self._latest else [])).items()))


def normalised_gmi(gmi: float | None, constellation: Constellation) -> float | None:
    """One less what the LLRs leave unknown of each bit, which also holds for a shaped constellation."""
    return None if gmi is None else 1 - (constellation.entropy - gmi) / constellation.bits


def most_wrong(constellation: Constellation) -> float:
    """The share of wrong symbols up to which decisions follow a reference: half of what chance gets wrong."""
    return float(1 - constellation.priors @ constellation.priors) / 2


def unequalized(
    strongest: Sliceable,
    scored: Sliceable,
    known: range,
    constellation: Constellation,
    relabel: Callable[[Labels | Reference], Reference],
) -> Score:
    """The errors of each symbol's strongest sample, given the best gain, phase and offset in each stretch."""
    score = Score(min(len(scored), _MOST_SLICED), constellation)
    for start, stop in spans(known.start, known.start + min(len(known), _MOST_SLICED), _STEADY_GAIN):
        labels = scored[start:stop]
        if np.count_nonzero(labels != NO_LABEL) >= _LEAST_FITTED:
            levelled = level(strongest[start:stop], labels, constellation)
            score.add(start - known.start, relabel(constellation.nearest(levelled)), relabel(labels))
    return score


def level(samples: NDArray[Any], labels: Reference, constellation: Constellation) -> NDArray[Any]:
    """The samples on the constellation's scale, by a straight line through those whose labels are known."""
    samples, known = centred(samples), labels != NO_LABEL
    inputs = np.column_stack([constellation.modulate(labels[known]), np.ones(known.sum())])
    gain, offset = least_squares(inputs, samples[known])
    return np.asarray((samples - offset) / (gain or 1))
