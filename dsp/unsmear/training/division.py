"""Which known symbols train and which are scored. No symbol does both, and neither do two turns of a loop."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import binary_opening

from unsmear.constellation import NO_LABEL, Constellation, Labels, Reference
from unsmear.errors import UnsmearError
from unsmear.files.samples import Lazy, Sliceable, columns, cyclic, padded, side_by_side, spans
from unsmear.frames.search import FrameSearch
from unsmear.references.alignment import Alignment
from unsmear.references.patterns import Pattern
from unsmear.settings import SHORTEST_PREAMBLE

Mask = NDArray[np.bool_]

_COUNTED_AT_ONCE = 1 << 14  # labels: the usual training is in the first piece
_FRAME_SOUGHT = 1 << 17  # symbols of a reference: as many as the longest frame has


@dataclass(frozen=True)
class Training:
    """The labels to train on, from the recording's symbol `start` on. Several outputs are columns."""

    start: int
    labels: Reference
    distinct: int
    """How many of the known ones are no repeats."""

    @property
    def stop(self) -> int:
        return self.start + len(self.labels)

    @property
    def known(self) -> int:
        """How many symbols train each output, at the least."""
        return int(np.min(np.count_nonzero(self.labels != NO_LABEL, axis=0)))

    @property
    def outputs(self) -> list["Training"]:
        """That of each output by itself."""
        return [replace(self, labels=column[:]) for column in columns(self.labels)]

    @classmethod
    def join(cls, outputs: Sequence["Training"]) -> "Training":
        """The way back from `outputs`. They need not start or stop together."""
        start, stop = min(each.start for each in outputs), max(each.stop for each in outputs)
        labels = [each.within(range(start, stop)) for each in outputs]
        return cls(start, side_by_side(labels), min(each.distinct for each in outputs))

    def within(self, symbols: range) -> Reference:
        """The labels of these symbols of the recording, unknown where they lie outside it."""
        labels = self.labels[max(symbols.start - self.start, 0) : max(symbols.stop - self.start, 0)]
        before = min(self.start - symbols.start, len(symbols))
        return padded(labels, before, len(symbols) - len(labels) - max(before, 0), constant_values=NO_LABEL)

    @property
    def placed(self) -> Lazy:
        """The labels from the recording's start on."""
        return Lazy(self.stop, lambda start, stop: self.within(range(start, stop)))

    def backwards(self, symbols: int) -> "Training":
        """The same symbols in a recording of this many symbols that is played backwards."""
        return Training(symbols - self.stop, self.labels[::-1], self.distinct)


UNTRAINED = Training(0, np.zeros(0, np.int16), 0)


@dataclass(frozen=True)
class Sent:
    """A reference that has been found in a recording, and divided."""

    pattern: Pattern
    found: Alignment
    training: Training | None
    others: Sliceable | None
    """The pattern's labels, with unknown ones at the places that train; null if all are pilots."""
    pilot_labels: Sliceable | None = None
    """Those that train wherever they come, also beyond `training`."""
    cut_off: tuple[range, ...] = ()
    """Symbols that are not scored, since the recording holds only a part of their pulses."""

    @property
    def has_pilots(self) -> bool:
        return self.pilot_labels is not None

    @property
    def trains_whole(self) -> bool:
        """Whether it is a preamble: sent once, with nothing left to score."""
        is_held = isinstance(self.others, np.ndarray)
        return not self.found.is_loop and (
            self.others is None or (is_held and bool((self.others[:] == NO_LABEL).all()))
        )

    @property
    def learnable_span(self) -> int | None:
        """The fewest symbols from which a network could learn to predict the pattern instead of the channel."""
        return self.pattern.learnable_span(repeated=len(self.found.known) > self.pattern.period)

    def placed(self, labels: Sliceable, start: int, stop: int, offset: int) -> Reference:
        """For these symbols of the recording, the labels that start at `offset`: in a loop, or else only once."""
        placed = np.array(cyclic(labels, start - offset, stop - offset))
        if not self.found.is_loop:
            placed[: max(offset - start, 0)] = placed[max(offset + len(labels) - start, 0) :] = NO_LABEL
        return placed

    def scorable(self, start: int, stop: int, offset: int) -> Reference:
        """The labels of these symbols, if the pattern lies at `offset`: unknown unless they may be scored."""
        if self.others is None:
            return np.full(stop - start, NO_LABEL, np.int16)
        labels = self.placed(self.others, start, stop, offset)
        if self.training and start < self.training.stop:
            trained = self.training.start + np.flatnonzero(self.training.labels != NO_LABEL)
            labels[trained[(start <= trained) & (trained < stop)] - start] = NO_LABEL
        for edge in self.cut_off:
            labels[max(edge.start - start, 0) : max(edge.stop - start, 0)] = NO_LABEL
        return labels

    def pilots(self, symbols: int, goes_on: bool) -> Lazy:
        """The label of each symbol. With `goes_on`, the recording's `symbols` are only the head of a stream."""
        known = self.found.known
        end = sys.maxsize if goes_on and known.stop == symbols else known.stop

        def read(start: int, stop: int) -> Reference:
            labels = self.placed(self.pilot_labels or self.pattern.labels, start, stop, self.found.offset)
            labels[: max(known.start - start, 0)] = labels[max(end - start, 0) :] = NO_LABEL
            return labels

        return Lazy(sys.maxsize, read)


def unmistakable(labels: Reference, constellation: Constellation) -> Reference | Labels:
    """For an `Equalizer`, which refuses a run of 1 and -1 as the signs of two points."""
    return labels.astype(np.uint8) if len(constellation) == 2 else labels


def shared_stretch(places: Sequence[Alignment], wanted: int, first: int) -> range:
    """Where the references of all outputs are detected, so that they can train together; from `first` on."""
    shared = range(max(place.present.start for place in places), min(place.present.stop for place in places))
    if len(shared) < min(wanted, *(len(place.present) // 2 for place in places)):
        found = ", ".join(f"{place.present.start:,} to {place.present.stop:,}" for place in places)
        raise UnsmearError(f"the outputs train together, but their references hardly overlap: they lie at {found}")
    return range(max(shared.start, first), shared.stop) or shared


def as_pilots(pattern: Pattern, found: Alignment, wanted: int, shared: range, mask: Mask | None = None) -> Sent:
    """Let every known symbol train, or those of the `mask`. The first `wanted` in `shared` also choose the sizes."""

    def chosen(train: bool) -> Lazy:
        def read(start: int, stop: int) -> Reference:
            is_chosen = train if mask is None else cyclic(mask, start, stop) == train
            return np.where(is_chosen, pattern.labels[start:stop], NO_LABEL)

        return Lazy(len(pattern), read)

    first, pilots = shared.start - found.offset, chosen(True)
    sent = Lazy(len(shared), lambda start, stop: cyclic(pilots, first + start, first + stop))
    labels = sent[: _length_holding(wanted, sent)]
    # An equalizer starts from each end of these, and takes up a channel that moves only from a preamble.
    preambles = np.flatnonzero(binary_opening(labels != NO_LABEL, np.ones(SHORTEST_PREAMBLE, bool)))
    skipped, stop = (int(preambles[0]), int(preambles[-1]) + 1) if len(preambles) else (0, len(labels))
    labels = labels[skipped:stop]
    distinct = int(np.count_nonzero(labels[: pattern.period] != NO_LABEL))
    return Sent(
        pattern,
        found,
        _trimmed(shared.start + skipped, labels, distinct),
        None if mask is None else chosen(False),
        pilots,
    )


def divide(
    pattern: Pattern, found: Alignment, symbols: int, wanted: int, is_default: bool, shared: range | None = None
) -> Sent:
    """Choose what trains, in a recording of this many symbols. With other outputs, it lies in `shared`."""
    shared = shared or found.present
    is_payload = len(found.known) > symbols / 2 or len(found.present) >= 2 * wanted
    usable = shared[: len(shared) // 2] if is_payload and is_default else shared
    first = shared.start - found.offset

    def sent(start: int, stop: int) -> Reference:
        return cyclic(pattern.labels, start - found.offset, stop - found.offset)

    width = _length_holding(wanted, Lazy(len(usable), lambda a, b: sent(usable.start + a, usable.start + b)))
    if is_payload and len(found.known) > pattern.period:
        width = min(width, pattern.period // 2)

    def in_period(start: int, stop: int) -> Reference:
        mask = np.zeros(stop - start, np.int16)
        for begin in (first % len(pattern) % pattern.period - turn - start for turn in (0, pattern.period)):
            mask[max(begin, 0) : max(begin + width, 0)] = NO_LABEL
        return mask

    # NO_LABEL at each place of the pattern that trains. It is all ones, so `|` makes a label unknown.
    trains = Lazy(len(pattern), lambda start, stop: cyclic(Lazy(pattern.period, in_period), start, stop))

    def trained(start: int, stop: int) -> Reference:
        mask: Reference = cyclic(trains, first + start, first + stop)
        return sent(usable.start + start, usable.start + stop) | ~mask

    untrained: Sliceable = Lazy(len(pattern), lambda start, stop: pattern.labels[start:stop] | trains[start:stop])
    untrained = untrained[:] if isinstance(pattern.labels, np.ndarray) else untrained

    labels = trained(0, _length_holding(wanted, Lazy(len(usable), trained)))
    return Sent(pattern, found, _trimmed(usable.start, labels, width), untrained)


def as_frame(sent: Sequence[Sent]) -> Reference | None:
    """The references as a frame, if they are pilots that repeat with data between them."""
    if len({(len(each.pattern), each.found.offset) for each in sent}) > 1:
        return None
    repeats = all(each.others is None and each.found.is_loop and each.pattern.known_share < 1 for each in sent)
    return side_by_side([each.pattern.labels[:] for each in sent]) if repeats else None


def beside_frame(sent: Sent, frame: Reference) -> Sent:
    """Without the known symbols of this frame among those that are scored, since they train."""
    others, pattern = sent.others, sent.pattern
    search = FrameSearch(pattern.constellation.modulate(frame)[:, None])
    if others is None or (start := search.find(pattern.symbols(0, min(len(pattern), _FRAME_SOUGHT))[:, None])) is None:
        return sent

    def read(first: int, stop: int) -> Reference:
        return np.where(cyclic(frame, first - start, stop - start) == NO_LABEL, others[first:stop], NO_LABEL)

    return replace(sent, others=Lazy(len(others), read))


def _trimmed(start: int, labels: Reference, distinct: int) -> Training | None:
    known = np.flatnonzero(labels != NO_LABEL)
    return Training(start + int(known[0]), labels[known[0] : known[-1] + 1], distinct) if len(known) else None


def _length_holding(count: int, labels: Sliceable) -> int:
    """How many labels it takes to have `count` known ones, or all of them."""
    for start, stop in spans(0, len(labels) if count else 0, _COUNTED_AT_ONCE):
        known = np.flatnonzero(labels[start:stop] != NO_LABEL)
        if len(known) >= count:
            return start + int(known[count - 1]) + 1
        count -= len(known)
    return len(labels) if count else 0
