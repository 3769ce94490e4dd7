"""Finds where a pattern lies in a recording."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.estimation.search import COHERENT_SYMBOLS, MARGIN, Match, correlation, match, strongest_path
from unsmear.files.samples import Lazy, Sliceable, backwards, centred, columns, excerpt, spans
from unsmear.references.extent import EDGE, EndFinder
from unsmear.references.patterns import Pattern

_WINDOW = 1 << 17  # samples searched at once
_LEAST_PART = 400  # clean symbols that a part of a pattern must be worth: more than a shared header
_NEARLY_ALL = 0.9  # of the recording: a find that covers this much ends the search
_AS_GOOD = 0.8  # of the best peak: noise and fading make copies of one pattern differ this much
_IDENTICAL = 0.999  # the same, for shifts by a period of a pattern that repeats within itself
_CURSOR_REACH = 16  # symbols around a match in which a stronger one is sought
_TWIN_SYMBOLS = 512  # compared to tell whether two patterns are one: chance gives them a correlation of 0.2
_TWINS = 0.75  # a correlation: a PRBS on two rails reaches a half with itself elsewhere
_LEAST_TURN = 0.25  # cycles over the stretch that measured a carrier offset: less cannot be told from noise


@dataclass(frozen=True)
class Alignment:
    """Indices are those of the recording's symbols."""

    offset: int
    """Where the pattern's first symbol lies; negative if that was sent before the recording began."""
    phase: int
    """Which of a symbol's samples is its strongest."""
    present: range
    """Where the pattern is detected."""
    known: range
    """Where it was sent: also the parts of a message that cannot be detected."""
    is_loop: bool
    frequency: float
    """The carrier offset, in cycles a symbol."""
    mirrored: bool
    """Whether Q is inverted against I."""
    gain: complex
    """The correlation of the strongest samples with the symbols, whose angle is the rotation."""
    column: int = 0
    """The input that has those samples."""

    @property
    def weight(self) -> float:
        """How many symbols without noise or smear it is worth."""
        return len(self.present) * abs(self.gain) ** 2

    @property
    def turning(self) -> float:
        """`frequency`, or zero if that is too little to tell from noise."""
        return self.frequency * (abs(self.frequency) * min(len(self.present), COHERENT_SYMBOLS) >= _LEAST_TURN)


def align(
    samples: Sliceable,
    per_symbol: int,
    pattern: Pattern,
    within: int | None = None,
    progress: Callable[[float], None] = lambda _: None,
    avoided: Sequence[int] = (),
) -> Alignment | None:
    """The first place where the pattern is detected, whatever its polarity, rotation and carrier offset; or null.

    `within` ends the search after that many symbols. What is found there is followed beyond them.
    At the `avoided` offsets, the pattern belongs to another output.
    """
    threshold = MARGIN + np.log(len(samples) + per_symbol * len(pattern))
    # A pattern too long to hold has been made to start where the recording shows it.
    searched = len(pattern) if isinstance(pattern.labels, np.ndarray) else _WINDOW
    overlap, symbols = min(len(pattern), COHERENT_SYMBOLS) * per_symbol, len(samples) // per_symbol
    end, inputs = min(len(samples), (within or len(samples)) * per_symbol), columns(samples)
    for start, stop in spans(0, end, max(_WINDOW, 8 * overlap) // per_symbol * per_symbol):
        windows = [centred(column[start : stop + overlap]) for column in inputs]
        found = []
        for first, last in spans(0, searched, 2 * _WINDOW):
            sent, taken = pattern.symbols(first, last), [(offset + first) * per_symbol - start for offset in avoided]
            for column, window in enumerate(windows):
                for lag, mirrored in _candidates(window, per_symbol, sent, pattern, taken):
                    offset, phase = divmod(start + lag - first * per_symbol, per_symbol)
                    trial = _Trial(inputs[column], per_symbol, pattern, offset, phase, mirrored)
                    shared = range(max(offset + first, start // per_symbol), min(offset + last, len(trial.samples)))
                    if detected := trial.first_match(shared[: len(window) // per_symbol], threshold):
                        stretch, matched = detected
                        moved, there = trial.strongest(stretch)
                        if _AS_GOOD * abs(there.gain) > abs(matched.gain):  # an echo matched, as it may before a slip
                            trial, matched = moved, there
                        found.append(replace(trial.extend(stretch, matched), column=column))
            if any(len(place.present) > _NEARLY_ALL * symbols for place in found):
                break
        # Pieces of a PRBS resemble each other, and messages share headers: a short part of a long pattern is no find.
        whole = min(len(pattern), symbols)
        if found := [place for place in found if len(place.present) > whole / 2 or place.weight > _LEAST_PART]:
            # Of finds that are about as good, the earliest in the list: coherent ones place it most exactly.
            best = max(place.weight for place in found)
            return next(place for place in found if place.weight > _AS_GOOD * best)
        progress(stop / len(samples))
    return None


def matched_in(stretch: range, samples: Sliceable, per_symbol: int, pattern: Pattern, place: Alignment) -> Match:
    """How well the pattern, if it lies at `place`, explains the samples of its known symbols in a stretch."""
    trial = _Trial(columns(samples)[place.column], per_symbol, pattern, place.offset, place.phase, place.mirrored)
    return trial.match(stretch)


def twins(pattern: Pattern, other: Pattern, place: Alignment) -> list[int]:
    """The offsets at which a pattern would tell the same stream as another, which was found at `place`."""
    stretch = place.present[:_TWIN_SYMBOLS]
    told = other.symbols(stretch.start - place.offset, stretch.stop - place.offset)
    offsets, least = set[int](), _TWINS * np.vdot(told, told).real
    for first, last in spans(0, pattern.period):
        symbols = pattern.symbols(first, last + len(told) - 1)
        likeness = abs(correlation(symbols, np.array([told, told.conj()]), range(last - first))).max(axis=0)
        offsets.update((stretch.start - first - np.flatnonzero(likeness > least)).tolist())
    return sorted(offsets)


def through_fades(samples: Sliceable, per_symbol: int, pattern: Pattern, found: Alignment) -> Alignment:
    """The find, reaching each end at which the pattern arrives by any path: the one that was followed may fade."""
    symbols = len(samples) // per_symbol
    whole = range(symbols) if found.is_loop else found.known
    trials = [_Trial(it, per_symbol, pattern, found.offset, found.phase, found.mirrored) for it in columns(samples)]
    threshold = MARGIN + np.log(2 * _CURSOR_REACH * per_symbol * len(trials))

    def arrives(stretch: range) -> bool:
        return any(trial.strongest(stretch)[1].evidence > threshold for trial in trials)

    start = whole.start if arrives(whole[:COHERENT_SYMBOLS]) else found.present.start
    stop = whole.stop if arrives(whole[-COHERENT_SYMBOLS:]) else found.present.stop
    return replace(found, present=range(start, stop), known=range(start, stop) if found.is_loop else found.known)


def _candidates(
    window: NDArray[Any], per_symbol: int, symbols: NDArray[Any], pattern: Pattern, taken: Sequence[int]
) -> Iterator[tuple[int, bool]]:
    """Lags in samples at which the symbols may start, away from the `taken` ones; and whether mirrored."""
    pairs = [(window, symbols)]
    if np.iscomplexobj(window):  # the product of neighbours does not turn with the carrier
        pairs.append((window[per_symbol:] * window[:-per_symbol].conj(), symbols[1:] * symbols[:-1].conj()))
    for received, sent in pairs:
        if not len(received) or not len(sent):
            continue
        overlapping = range(-len(sent) * per_symbol, len(received))
        lags = np.arange(overlapping.start, overlapping.stop)
        is_free, echoes = np.ones(len(lags), bool), (_CURSOR_REACH + 1) * per_symbol
        for lag in taken:
            is_free &= (lags - lag + echoes) % (pattern.period * per_symbol) > 2 * echoes
        if not is_free.any():
            return
        templates = np.array([sent - sent.mean(), np.conj(sent - sent.mean())][: pattern.constellation.rails])
        strengths = abs(correlation(received - received.mean(), templates, overlapping, per_symbol)) * is_free
        for mirrored, strength in zip((False, True), strengths, strict=False):
            # The first of several copies; but a pattern that repeats within itself also fits well a period away.
            tolerance = _AS_GOOD if pattern.period == len(pattern) else _IDENTICAL
            peaks = lags[strength >= tolerance * strength.max()]
            reach = min(EDGE, pattern.period // 2) * per_symbol
            near = peaks[abs(peaks - peaks[abs(peaks).argmin()]) <= reach]
            for lag in dict.fromkeys([near[strength[near - lags[0]].argmax()], lags[strength.argmax()]]):
                yield int(lag), mirrored


class _Trial:
    """The recording at one sample a symbol, beside the pattern looped at one offset."""

    def __init__(
        self, samples: Sliceable, per_symbol: int, pattern: Pattern, offset: int, phase: int, mirrored: bool
    ) -> None:
        def strongest(start: int, stop: int) -> NDArray[Any]:
            values = samples[start * per_symbol : stop * per_symbol][phase::per_symbol]
            return values.conj() if mirrored else values

        self.samples = Lazy(len(samples) // per_symbol, strongest)
        self.symbols = Lazy(len(self.samples), lambda start, stop: pattern.symbols(start - offset, stop - offset))
        self.pattern, self.offset, self.phase, self.mirrored = pattern, offset, phase, mirrored
        self._received, self._per_symbol = samples, per_symbol

    def match(self, stretch: range) -> Match:
        return match(centred(self.samples[stretch.start : stretch.stop]), self.symbols[stretch.start : stretch.stop])

    def first_match(self, shared: range, threshold: float) -> tuple[range, Match] | None:
        """The first stretch in which the pattern is detected, or the one after if that holds more of it."""
        starts = shared[::COHERENT_SYMBOLS]
        stretches = [range(start, min(start + COHERENT_SYMBOLS, shared.stop)) for start in starts]
        matches = ((stretch, self.match(stretch)) for stretch in stretches)
        first = next((item for item in matches if item[1].evidence > threshold), None)
        return first and max(first, next(matches, first), key=lambda item: item[1].evidence)

    def strongest(self, stretch: range) -> "tuple[_Trial, Match]":
        """The trial at the strongest sample nearby, and its match."""
        symbols, step = self.symbols[stretch.start : stretch.stop], self._per_symbol
        first, reach = stretch.start * step + self.phase, min(_CURSOR_REACH, self.pattern.period // 2) * step
        near = excerpt(self._received, first - reach, first + reach + len(symbols) * step)
        lag, _, matched = strongest_path(near.conj() if self.mirrored else near, symbols, step)
        offset, phase = divmod(self.offset * step + self.phase + lag - reach, step)
        return _Trial(self._received, step, self.pattern, offset, phase, self.mirrored), matched

    def extend(self, stretch: range, matched: Match) -> Alignment:
        """Follow the pattern in both directions from a stretch in which it is detected."""
        count, length = len(self.samples), len(self.pattern)
        copy = self.offset + (stretch.start - self.offset) // length * length
        middle = (stretch.start + stretch.stop) // 2
        ahead = EndFinder(self.samples, self.symbols, abs(matched.gain), self.pattern)
        behind = EndFinder(backwards(self.samples), backwards(self.symbols), abs(matched.gain), self.pattern)
        present = range(count - behind.end(count - middle, count - copy), ahead.end(middle, copy + length))
        is_loop = self.pattern.endless or present.start < copy or present.stop > copy + length
        known = present if is_loop else range(max(copy, 0), min(copy + length, count))
        offset = present.start + (copy - present.start) % length if is_loop else copy
        offset -= length if offset >= count else 0
        return Alignment(offset, self.phase, present, known, is_loop, matched.frequency, self.mirrored, matched.gain)
