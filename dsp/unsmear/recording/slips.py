"""Scores the decisions that are given out, and aligns the reference again where symbols were lost or added."""

import math
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import NO_LABEL, Labels, Reference
from unsmear.errors import UnsmearError
from unsmear.estimation.search import correlation
from unsmear.files.samples import Lazy, Sliceable, cyclic
from unsmear.recording.decoding import of_outputs, outputs_of, part
from unsmear.recording.scoring import Score, most_wrong
from unsmear.references.alignment import align
from unsmear.references.conventions import Decoder, turned, turned_labels, with_unknown
from unsmear.references.extent import EDGE
from unsmear.references.patterns import Pattern
from unsmear.results import Block
from unsmear.training.block_filter import clean_decisions
from unsmear.training.division import Sent

LONGEST_SLIP = 1 << 16
"""Symbols by which a slip is sought: a driver's whole buffer."""

_CELL = 256  # symbols judged together: longer than a burst of errors
_FEWEST_JUDGED = 64  # known symbols in a cell
_PROBE = 2 * _CELL  # decisions sought in the pattern: chance matches three quarters of them once in 1e29 places
_REACHES = (1 << 10, LONGEST_SLIP)  # the usual few symbols first, which is much quicker
_HELD = 4 * _CELL  # symbols that wait for those after them, so that a slip can be dated back
_BACKOFF = 4  # the next probe comes after a quarter of the symbols already lost, so that a long gap costs little
_AS_GOOD = 0.99  # of the best match: a pattern that repeats has several, and the nearest is taken
_JUDGED_AT_ONCE = 1 << 16  # symbols, so that many slips in one block do not cost a pass over it each
_LONG_LOSS = 2048  # symbols without a match that are worth asking what they hold instead


class Slip(NamedTuple):
    """From `symbol` on, the reference lies `shift` symbols later than before, and is turned by a share of a circle.

    Samples that were lost or added take the carrier's phase with them, so that turn is taken out of the output.
    A turn with no shift is the receiver's own, and stays in it.
    """

    symbol: int
    shift: int
    turn: float


def places(slips: Sequence[Slip], mended_at: Sequence[int]) -> tuple[int, ...]:
    """Where whole symbols or single samples slipped. A loss of both at once counts once."""
    whole = list({slip.symbol for slip in slips if slip.shift})
    return tuple(sorted(whole + [at for at in mended_at if all(abs(at - other) > _CELL for other in whole)]))


class _Pose(NamedTuple):
    offset: int
    turns: int
    """In steps of the constellation's symmetry."""


class _Reading:
    """The equalizer's output, turned back by `turns` and put into the reference's convention; and the score of that."""

    def __init__(self, pattern: Pattern, symbols: int) -> None:
        self.turns, self.score = 0, Score(symbols, pattern.constellation)
        self._constellation, self._decoder = pattern.constellation, Decoder(pattern.convention, pattern.constellation)

    def read(self, block: Block, labels: Reference) -> Block:
        block = self._decoder(turned(block, self._constellation, -self.turns))
        self.score.add(block.start, block.decisions, labels, block.llrs)
        return block


class Follower:
    """Takes one output's blocks in order, and gives them out as it has scored them."""

    def __init__(self, sent: Sent, symbols: int, goes_on: bool, settles: bool) -> None:
        """With `goes_on`, the `symbols` are only a stream's head. If it `settles`, a first turn is no error."""
        self._sent, self._constellation = sent, sent.pattern.constellation
        self._settles = settles
        self._tolerance = most_wrong(self._constellation)
        self._pose = _Pose(sent.found.offset, 0)
        self.offset = sent.found.offset
        """Where the pattern's first symbol lies, before any slip."""
        self.slips: list[Slip] = []
        self._unmatched: tuple[int, int, Labels] | None = None  # the start, offset and decisions of the first long loss
        self.scored = Lazy(symbols, self._scored_within_loop)
        """The labels that may be scored, as they are aligned now."""
        self.counted = 0
        """How many symbols are ready to be given out."""
        self._readings = [_Reading(sent.pattern, symbols)]  # and a second that follows the receiver's own turns
        self._at_end: list[Score] | None = None
        self._waiting: list[Block] = []
        self._ready: list[Block] = []
        self._previous, self._matched = NO_LABEL, False
        self._lost_since: int | None = None
        self._lost = np.zeros(0, np.uint8)
        # A loop is scored from where it is first seen to where it is last seen, and a slip may show more of it.
        self._begin = sent.found.known.start if sent.found.is_loop else 0
        has_ended = sent.found.is_loop and not (goes_on and sent.found.known.stop == symbols)
        self._end = sent.found.known.stop if has_ended else math.inf

    def add(self, block: Block) -> None:
        """Take more of the equalizer's output. Once the reference is past, none of it waits."""
        self._waiting.append(block)
        is_past = not self._sent.found.is_loop and self.counted >= self._pose.offset + len(self._sent.pattern)
        held = 0 if is_past else _HELD
        if block.start + len(block.decisions) - self.counted >= 2 * held:
            self._follow(held)

    def finish(self) -> None:
        """Count what still waits."""
        self._follow(0)

    def give(self, stop: int) -> Block:
        """The symbols that have not been given out yet, up to `stop` of those `counted`."""
        block = Block.join(self._ready) if len(self._ready) > 1 else self._ready[0]
        self._ready = [part(block, stop, self.counted)] if stop < self.counted else []
        return part(block, block.start, stop)

    @property
    def scores(self) -> list[Score]:
        """That of what was given out; and last, what it would be without the receiver's own turns."""
        return self._at_end or [reading.score for reading in self._readings]

    def check_loss(self, samples: Sliceable, per_symbol: int) -> list[str]:
        """Notes on a long stretch without the reference. Noise there counts as errors, and other data is refused."""
        if not self._unmatched:
            return []
        start, offset, decisions = self._unmatched
        notes = [f"Around symbol {start:,} the reference is lost, and is scored all the same."]
        is_kept = (start + len(decisions)) * per_symbol <= len(samples)  # a stream keeps only its head
        period = self._sent.pattern.period
        if not is_kept or clean_decisions(samples, per_symbol, start, decisions, self._constellation, period) is None:
            return notes
        near = cyclic(self._sent.pattern.labels, start - offset - LONGEST_SLIP, start - offset + LONGEST_SLIP)
        stretch = samples[start * per_symbol : (start + len(decisions)) * per_symbol]
        if not align(stretch, per_symbol, Pattern(near, self._constellation)):  # or else the equalizer is at fault
            raise UnsmearError(
                f"the reference fits the recording only in part: around symbol {start:,}, clean decisions disagree "
                f"with it. Pass only the part of the reference or of the recording that belongs to the other"
            )
        return notes

    def _follow(self, held: int) -> None:
        block = Block.join(self._waiting)
        decisions = block.decisions
        first, stop, at = block.start, block.start + len(decisions), block.start
        while (lost := self._first_lost(decisions[at - first :], at, held)) is not None:
            since = lost if self._lost_since is None else self._lost_since
            probe = max(min(lost + _CELL + (lost - since) // _BACKOFF, stop - _PROBE), self.counted)
            doubtful = max(min(lost - _CELL, probe), self.counted)
            self._count(block, doubtful)
            at = min(probe + _PROBE, stop)
            pose = self._find(decisions[probe - first : at - first], probe)
            if not pose and lost == since and (pose := self._find(decisions[lost - first :][:_CELL], lost)):
                probe, at = lost, lost + _CELL  # a short piece, as before a slip near the start
            if pose:
                change = self._change(decisions[doubtful - first : at - first], doubtful, pose)
                self._count(block, doubtful + (0 if self._is_start(pose) else change))
                self._realign(pose, probe)
            else:
                self._lose(since, decisions[lost - first : at - first], at)
        if not held:
            self._end_recording(decisions[-EDGE:], stop)
        self._count(block, max(stop - held, self.counted))
        self._waiting = [part(block, self.counted, stop)]

    def _first_lost(self, decisions: Labels, start: int, held: int) -> int | None:
        """Where the first cell lies that does not match, before the last `held` symbols."""
        for first in range(0, len(decisions) - held, _JUDGED_AT_ONCE):
            some = decisions[first : first + _JUDGED_AT_ONCE]
            labels = self._labels(start + first, start + first + len(some))
            cells = np.arange(0, min(_JUDGED_AT_ONCE, len(decisions) - held - first), _CELL)
            wrong, known = (_by_cell(flags)[: len(cells)] for flags in (some != labels, labels != NO_LABEL))
            wrong -= _by_cell(labels == NO_LABEL)[: len(cells)]
            judged = known >= _FEWEST_JUDGED
            lost = judged & (wrong > self._tolerance * known)
            if len(matched := np.flatnonzero(judged[: lost.argmax() if lost.any() else None])):
                self._note_match(start + first + int(cells[matched[-1]]))
            if lost.any():
                return start + first + int(cells[lost.argmax()])
        return None

    def _is_lost(self, decisions: Labels, labels: Reference, fewest: int) -> bool:
        known = labels != NO_LABEL
        return bool(known.sum() >= fewest and np.mean(decisions[known] != labels[known]) > self._tolerance)

    def _find(self, decisions: Labels, start: int) -> _Pose | None:
        """The nearest pose in which the pattern matches these decisions, unless that is the present one."""
        points, order = self._constellation.modulate(decisions), self._constellation.symmetry
        if points.var() < 1 / 2:  # a stuck output would match any long run
            return None
        for reach in _REACHES:
            place = start - self._pose.offset
            around = self._sent.pattern.symbols(place - reach, place + len(points) + reach)
            match = correlation(around, points - points.mean(), range(2 * reach + 1))[::-1].conj()
            peaks = np.flatnonzero(abs(match) >= _AS_GOOD * abs(match).max())
            peak = int(peaks[abs(peaks - reach).argmin()])
            pose = _Pose(self._pose.offset + peak - reach, round(np.angle(match[peak]) / (2 * np.pi) * order) % order)
            labels = self._labels(start, start + len(points), pose)
            if np.count_nonzero(labels != NO_LABEL) >= _CELL and not self._is_lost(decisions, labels, _CELL):
                return None if pose == self._pose else pose
        return None

    def _change(self, decisions: Labels, start: int, pose: _Pose) -> int:
        """After how many of the decisions the new pose most likely takes over."""
        old, new = (decisions == self._labels(start, start + len(decisions), each) for each in (self._pose, pose))
        return int(np.append(0, np.cumsum(old.astype(int) - new)).argmax())

    def _is_start(self, pose: _Pose) -> bool:
        """Whether it is no slip, but how the output has lain all along."""
        return not self._matched and (pose.offset != self._pose.offset or self._settles)

    def _realign(self, pose: _Pose, probe: int) -> None:
        shift, order = pose.offset - self._pose.offset, self._constellation.symmetry
        is_start = self._is_start(pose)
        if shift or is_start:
            self._readings[0].turns = pose.turns
        elif len(self._readings) == 1:
            self._readings.append(deepcopy(self._readings[0]))
        self._readings[-1].turns = pose.turns
        if not is_start:
            self.slips.append(Slip(self.counted, shift, (pose.turns - self._pose.turns) % order / order))
        else:
            self.offset += shift
        self._pose, self._begin = pose, min(self._begin, probe)
        self._note_match(probe)

    def _note_match(self, symbol: int) -> None:
        self._matched, self._lost_since = True, None
        if symbol >= self._end:
            self._at_end, self._end = None, math.inf

    def _lose(self, since: int, decisions: Labels, stop: int) -> None:
        earlier = self._lost[:0] if self._lost_since is None else self._lost
        self._lost_since, self._lost = since, np.append(earlier, decisions)[-_LONG_LOSS:]
        self._end_loop(since - _CELL)
        if len(self._lost) == _LONG_LOSS and self._begin <= since and stop <= self._end and not self._unmatched:
            self._unmatched = stop - _LONG_LOSS, self._pose.offset, self._lost

    def _end_loop(self, symbol: int) -> None:
        if self._sent.found.is_loop and self._end == math.inf:
            self._end = max(symbol, self.counted)

    def _end_recording(self, last: Labels, stop: int) -> None:
        """A loop may have stopped within the `last` decisions, which are too few to tell. So they are never scored."""
        if self._is_lost(last, self._labels(stop - len(last), stop), EDGE):
            self._end_loop(stop - _CELL)
        if self._sent.found.is_loop:
            self._end = min(self._end, max(stop - EDGE, self.counted))

    def _count(self, block: Block, stop: int) -> None:
        """Score up to `stop`. The score at a loop's end is kept aside, and stands unless the loop is seen again."""
        if self._at_end is None and self._end < stop:
            self._count(block, int(self._end))
            self._at_end = deepcopy(self.scores)
        if stop <= self.counted:
            return
        counted, labels = part(block, self.counted, stop), self._scored(self.counted, stop)
        previous, self._previous = self._previous, int(labels[-1])
        if convention := self._sent.pattern.convention:
            labels = convention.decode(labels, previous)
        given_out, *_ = [reading.read(counted, labels) for reading in self._readings]
        self._ready.append(given_out)
        self.counted = stop

    def _labels(self, start: int, stop: int, pose: _Pose | None = None) -> Reference:
        pose = pose or self._pose
        return self._turned(self._sent.placed(self._sent.pattern.labels, start, stop, pose.offset), pose.turns)

    def _scored(self, start: int, stop: int) -> Reference:
        labels = self._sent.scorable(start, stop, self._pose.offset)
        labels[: max(self._begin - start, 0)] = NO_LABEL
        return labels

    def _scored_within_loop(self, start: int, stop: int) -> Reference:
        labels = self._turned(self._scored(start, stop), self._readings[0].turns)
        labels[int(max(min(self._end, stop) - start, 0)) :] = NO_LABEL
        return labels

    def _turned(self, labels: Reference, turns: int) -> Reference:
        return with_unknown(turned_labels(self._constellation, turns))[labels] if turns else labels


def followed(blocks: Iterable[Block], followers: Sequence[Follower]) -> Iterator[Block]:
    """The blocks as they are scored, with a follower for each output."""
    given = 0
    for block in chain(blocks, [None]):
        for output, follower in enumerate(followers):
            if block:
                follower.add(outputs_of(block)[output])
            else:
                follower.finish()
        if (stop := min(follower.counted for follower in followers)) > given:
            yield of_outputs([follower.give(stop) for follower in followers])
            given = stop


def _by_cell(flags: NDArray[np.bool_]) -> NDArray[np.int32]:
    return np.add.reduceat(flags, np.arange(0, len(flags), _CELL), dtype=np.int32)
