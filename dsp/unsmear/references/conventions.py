"""Other ways in which senders turn labels into points, and the way back from decisions to their labels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unsmear.constellation import NO_LABEL, Constellation, Labels, Reference
from unsmear.files.samples import Lazy, Sliceable, cyclic
from unsmear.results import Block

_GNU_RADIO_8PSK = (0, 3, 7, 4, 1, 2, 6, 5)  # each label's place round the circle
_GNU_RADIO_16QAM = (1 - 1j, -1 - 1j, 3 - 3j, -3 - 3j, -3 - 1j, 3 - 1j, -1 - 3j, 1 - 3j,
                    -3 + 3j, 3 + 3j, -1 + 1j, 1 + 1j, 1 + 3j, -1 + 3j, 3 + 1j, -3 + 1j)  # fmt: skip
_SUMMED_AT_ONCE = 1 << 18  # symbols between the precoder's states that are remembered; even, to keep the sign


@dataclass(frozen=True, eq=False)
class Convention:
    """A label stands for a number, to which a precoder may add the number last sent. The sum picks the point."""

    name: str
    numbers: NDArray[np.intp]
    """For each of the sender's labels."""
    order: NDArray[np.intp]
    """For each number, the constellation's own label of its point."""
    feedback: int = 0
    """The factor of the number last sent: -1 for 1/(1+D) precoding, 1 for differential coding."""

    @property
    def states(self) -> range:
        """The precoder's first states that a search must try. Those of differential coding are mere rotations."""
        return range(len(self.order) if self.feedback < 0 else 1)

    def encode(self, labels: Sliceable, state: int = 0) -> Sliceable:
        """The constellation's labels of the points that are sent. With feedback, every label must be known."""
        if not self.feedback:
            table = with_unknown(self.order[self.numbers])
            return Lazy(len(labels), lambda start, stop: table[labels[start:stop]])

        def signs(start: int, stop: int) -> NDArray[np.intp]:
            return self.feedback ** (np.arange(start, stop) & 1)

        def terms(start: int, stop: int) -> NDArray[np.intp]:
            return np.asarray(self.numbers[cyclic(labels, start, stop)] * signs(start, stop))

        @cache
        def total(piece: int) -> int:
            return int(terms(piece * _SUMMED_AT_ONCE, (piece + 1) * _SUMMED_AT_ONCE).sum())

        def read(start: int, stop: int) -> Reference:
            if start > len(labels) // 2 and stop - start < len(labels) // 2:  # the end of a loop comes before its start
                start, stop = start - len(labels), stop - len(labels)
            piece = start // _SUMMED_AT_ONCE
            earlier = sum(map(total, range(piece))) - sum(map(total, range(piece, 0)))
            sums = state + earlier + terms(piece * _SUMMED_AT_ONCE, start).sum() + terms(start, stop).cumsum()
            return np.asarray(self.order[sums * signs(start, stop) % len(self.order)], np.int16)

        return Lazy(len(labels), read)

    def decode(self, labels: Labels | Reference, previous: int = NO_LABEL) -> Reference:
        """The sender's labels for the constellation's. With feedback, one that follows an unknown one is unknown."""
        numbers = with_unknown(np.argsort(self.order))[np.append(previous, labels)].astype(np.intp)
        unknown = numbers[1:] == NO_LABEL
        if self.feedback:
            unknown |= numbers[:-1] == NO_LABEL
        decoded = np.argsort(self.numbers)[(numbers[1:] - self.feedback * numbers[:-1]) % len(self.order)]
        return np.where(unknown, NO_LABEL, decoded).astype(np.int16)


class Decoder:
    """Turns consecutive blocks into the sender's labels, with the LLRs of the sender's bits."""

    def __init__(self, convention: Convention | None, constellation: Constellation) -> None:
        self._convention, self._constellation = convention, constellation
        self._previous, self._previous_costs = 0, np.zeros((1, len(constellation)), np.float32)

    def __call__(self, block: Block) -> Block:
        if not (convention := self._convention):
            return block
        decisions = convention.decode(block.decisions, self._previous).astype(np.uint8)
        self._previous = int(np.append(self._previous, block.decisions[-1:])[-1])
        llrs = None if block.llrs is None else self._llrs(block.llrs, convention)
        return replace(block, decisions=decisions, llrs=llrs)

    def _llrs(self, llrs: NDArray[np.float32], convention: Convention) -> NDArray[np.float32]:
        size = len(self._constellation)
        costs = label_costs(llrs, self._constellation)[:, convention.order]
        if convention.feedback:
            both = np.vstack([self._previous_costs, costs])
            self._previous_costs = both[-1:]
            paths = (both[:-1, [last]] + np.roll(costs, -convention.feedback * last, axis=1) for last in range(size))
            costs = np.min(list(paths), axis=0)
        return bit_llrs(costs[:, convention.numbers], self._constellation)


def turned(block: Block, constellation: Constellation, steps: int) -> Block:
    """The block of a receiver whose output is turned anticlockwise by so many steps of the constellation's symmetry."""
    if not steps % constellation.symmetry:
        return block
    turn, table, llrs = constellation.turn(steps), turned_labels(constellation, steps), block.llrs
    if llrs is not None:
        llrs = bit_llrs(label_costs(llrs, constellation)[:, np.argsort(table)], constellation)
    return Block(block.start, table[block.decisions], (block.soft * turn).astype(block.soft.dtype), llrs=llrs)


def turned_labels(constellation: Constellation, steps: int) -> Labels:
    """For each label, the one that such a turn makes of it."""
    return constellation.nearest(constellation.points * constellation.turn(steps))


def label_costs(llrs: NDArray[np.float32], constellation: Constellation) -> NDArray[np.float32]:
    """Minus the log of each label's probability, up to a constant, taking a symbol's bits to be independent."""
    return llrs @ constellation.to_bits(np.arange(len(constellation))).T.astype(np.float32)


def bit_llrs(costs: NDArray[np.float32], constellation: Constellation) -> NDArray[np.float32]:
    """The way back from `label_costs`, by the likeliest label on each side (max-log)."""
    planes = constellation.to_bits(np.arange(len(constellation))).T.astype(bool)
    return np.column_stack([costs[:, ones].min(axis=1) - costs[:, ~ones].min(axis=1) for ones in planes])


def conventions(constellation: Constellation) -> Iterator[Convention]:
    """The usual ones, but for those that a rotation or a mirror turns into the constellation's own."""
    points, counted = constellation.points, np.arange(len(constellation))
    if not constellation.takes_any_bits:
        return
    if len(points) == 2:
        yield Convention("differential coding, in which 1 is a change", counted, counted, 1)
        yield Convention("NRZI, in which 0 is a change", counted[::-1], counted, 1)
    elif not constellation.is_complex:
        rising = np.argsort(points)
        reversed_bits = constellation.to_bits(counted) @ (1 << np.arange(constellation.bits))
        yield Convention("natural binary, with levels in rising order", counted, rising)
        yield Convention("Gray coding with the least significant bit first", reversed_bits, counted)
        yield Convention(f"Gray coding with 1/(1+D) mod {len(points)} precoding", np.argsort(rising), rising, -1)
    elif constellation.has_constant_modulus:
        circle = np.argsort(np.angle(points / points[0]).round(3) % (2 * np.pi))
        yield Convention("natural binary, counted round the circle", counted, circle)
        yield Convention("differential coding, counted round the circle", counted, circle, 1)
        yield Convention("differential Gray coding", np.argsort(circle), circle, 1)
        if len(points) == len(_GNU_RADIO_8PSK):
            yield Convention("GNU Radio's constellation_8psk", np.array(_GNU_RADIO_8PSK), circle)
    elif constellation.is_grid:
        yield Convention("natural binary, in rising order on each rail", counted, np.argsort(points.round(3)))
        if len(points) == len(_GNU_RADIO_16QAM):
            labels = constellation.nearest(np.array(_GNU_RADIO_16QAM) * constellation.half_gap)
            yield Convention("GNU Radio's constellation_16qam", counted, labels.astype(np.intp))


def with_unknown(table: ArrayLike) -> Reference:
    """A table of labels in which `NO_LABEL`, as the last index, stands for itself."""
    return np.append(table, NO_LABEL).astype(np.int16)
