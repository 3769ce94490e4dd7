"""What was sent: bits, labels or levels, turned into a pattern of labels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unsmear.constellation import NO_LABEL, UNKNOWN, Constellation, Labels, Reference
from unsmear.errors import UnsmearError
from unsmear.files.samples import Lazy, Sliceable, cyclic
from unsmear.files.table import ChoiceNeededError
from unsmear.references import prbs
from unsmear.references.conventions import Convention
from unsmear.settings import MAX_OUTPUTS

ReferenceKind = Literal["bits", "labels", "levels"]

SHORTEST = 16
"""The fewest symbols that a reference can have."""

_LONGEST_MEMORISED = 4096  # a network of a few hundred weights cannot learn a longer loop by heart
_LONGEST_HELD = 23  # bits in the register of a PRBS that is kept in memory: 16 MB
_RECURRENCE_CHECKED = 2048  # symbols: more than the search for a recurrence reads


@dataclass(frozen=True)
class Pattern:
    """The labels of a preamble, a message or one turn of a loop."""

    labels: Sliceable
    constellation: Constellation
    endless: bool = False
    """Whether it has no start of its own, like a PRBS."""
    convention: Convention | None = None
    """How the reference's labels became these, which are the constellation's own."""

    @classmethod
    def of_prbs(
        cls, name: str, constellation: Constellation, seed: Labels | None = None, inverted: bool = False
    ) -> Self:
        """The labels of a PRBS, from `seed` or else from its run of ones."""
        if name not in prbs.NAMES:
            raise ChoiceNeededError(f"{name!r} is no known PRBS", "reference", list(prbs.NAMES))
        _check_bits(constellation)
        if name in prbs.QUATERNARY and (len(constellation) != 4 or constellation.is_complex):
            raise UnsmearError(f"{name} is a pattern for pam4, and the modulation is {constellation}")
        name, is_inverted = prbs.QUATERNARY.get(name, (name, False))
        lags, width = prbs.POLYNOMIALS[name], constellation.bits
        first = np.ones(lags[0], np.uint8) if seed is None else seed

        def read(start: int, stop: int) -> Reference:
            bits = prbs.extend(prbs.advance(first, lags, start * width), lags, (stop - start) * width)
            return _pack(bits ^ np.uint8(inverted != is_inverted), width)

        labels = Lazy(2 ** lags[0] - 1, read)
        return cls(labels[:] if lags[0] <= _LONGEST_HELD else labels, constellation, endless=True)

    def sent_in(self, convention: Convention) -> Iterator[Self]:
        """What a sender with this convention makes of the pattern, from each state that its precoder can start in."""
        source, is_held = self.labels, isinstance(self.labels, np.ndarray)
        if convention.feedback and is_held and NO_LABEL in source[:]:
            return
        if convention.feedback and self.endless:  # the precoder is back in its first state after two turns
            source = Lazy(2 * len(source), partial(cyclic, source))
        for state in convention.states:
            labels = convention.encode(source, state)
            yield replace(self, labels=labels[:] if is_held else labels, convention=convention)

    def __len__(self) -> int:
        return len(self.labels)

    def symbols(self, start: int, stop: int) -> NDArray[Any]:
        """Constellation points from the pattern sent in a loop, with zero for an unknown one."""
        return self.constellation.modulate(cyclic(self.labels, start, stop))

    @cached_property
    def period(self) -> int:
        """The length of the shortest piece that the labels repeat, or their whole length."""
        if not isinstance(self.labels, np.ndarray):
            return len(self)
        text = self.labels.astype(np.uint8).tobytes()
        shift = text.find(text[: max(len(text) // 4, SHORTEST)], 1)
        return shift if shift > 0 and text.startswith(text[shift:]) else len(text)

    @cached_property
    def known_share(self) -> float:
        """Of its symbols. One that is too long to hold is a PRBS, of which all are known."""
        return float(np.mean(self.labels != NO_LABEL)) if isinstance(self.labels, np.ndarray) else 1.0

    def learnable_span(self, repeated: bool) -> int | None:
        """The fewest symbols from which a network could learn to predict the pattern instead of the channel."""
        known = self.labels[:_RECURRENCE_CHECKED]
        if self.convention and NO_LABEL not in known:
            known = self.convention.decode(known)[1:]
        spans = [prbs.recurrence_span(self.constellation.to_bits(known))] if NO_LABEL not in known else []
        if repeated and self.period <= _LONGEST_MEMORISED:
            spans.append(-(-self.period.bit_length() // self.constellation.bits))
        return min(filter(None, spans), default=None)


def interpret(reference: ArrayLike, constellation: Constellation, kind: ReferenceKind | None = None) -> Pattern:
    """The pattern in an array. Unless `kind` says otherwise, integers are labels and other numbers are levels."""
    values = np.asarray(reference)
    values = values.ravel() if kind == "bits" else values.squeeze()
    if values.dtype.kind not in "biufc" or values.ndim != 1:
        raise UnsmearError(f"the reference must be a vector of numbers, not {values.dtype} of shape {values.shape}")
    if len(values) < SHORTEST or not np.isfinite(values).all():
        raise UnsmearError(f"the reference must hold at least {SHORTEST} symbols, and no NaN or infinity")
    if (values == values[0]).all():
        raise UnsmearError("the reference is one value throughout, which cannot be found in a recording")
    readers = {"bits": _from_bits, "labels": _from_labels, "levels": _from_levels}
    kind = kind or evident_kind(values, constellation)
    if kind not in readers:
        raise ChoiceNeededError(f"{kind!r} is no kind of reference", "reference_kind", list(readers))
    return Pattern(readers[kind](values, constellation), constellation)


def as_gray_prbs(pattern: Pattern) -> list[Pattern]:
    """What the pattern is if its labels are really the ranks of PAM levels, provided that this makes it a PRBS.

    IEEE 802.3 prints its test patterns so, as 0 to 3. As labels, they would have their errors counted in other bits.
    """
    constellation, ranks = pattern.constellation, pattern.labels[:]
    if constellation.is_complex or constellation.bits == 1 or not constellation.takes_any_bits or NO_LABEL in ranks:
        return []
    labels = np.argsort(constellation.points).astype(np.int16)
    first_bits = constellation.to_bits(labels[ranks[: prbs.BITS_CHECKED]]).ravel()
    return [replace(pattern, labels=labels[ranks])] if prbs.is_prbs(first_bits) else []


def as_written(values: NDArray[Any]) -> NDArray[Any]:
    """Values from a file, as integers if they all are: text and MATLAB store labels as floats."""
    if np.iscomplexobj(values) and values.imag.any():
        return values
    is_whole = (values.real == np.round(values.real)).all() and (abs(values) < 2**31).all()
    return values.real.astype(np.int32) if values.dtype.kind in "fc" and is_whole else values.real


def are_rails(values: NDArray[Any], constellation: Constellation) -> bool:
    """Whether real columns are I and Q in turn, and not each the labels of an output."""
    is_real_table = values.dtype.kind in "iuf" and values.ndim == 2
    if not (constellation.is_complex and is_real_table and values.shape[1] in range(2, 2 * MAX_OUTPUTS + 1, 2)):
        return False
    are_signs = (abs(values) == 1).all()
    return bool(are_signs or not np.isin(values, [NO_LABEL, UNKNOWN, *range(len(constellation))]).all())


def evident_kind(values: NDArray[Any], constellation: Constellation) -> ReferenceKind:
    size = len(constellation)
    if size > 2 and _all_below(values, 2):
        question = f"the reference is all 0 and 1, which may be bits or labels of {constellation}"
        raise ChoiceNeededError(question, "reference_kind", ["bits", "labels"])
    if values.dtype.kind in "fc":
        return "levels"
    if values.min() == NO_LABEL and values.max() < size:  # whole numbers that make one level for each point are levels
        return "levels" if not constellation.is_complex and len(np.unique(values)) == size else "labels"
    known = values[values != UNKNOWN]
    if size == 2 and len(known) < len(values) and len(np.unique(known)) == 1:
        return "levels"  # a converter's two extremes
    return "labels" if _all_below(known, size) or constellation.is_complex else "levels"


def _all_below(values: NDArray[Any], size: int) -> bool:
    return bool(np.isin(values, np.arange(size)).all())


def _check_bits(constellation: Constellation) -> None:
    if not constellation.takes_any_bits:
        raise UnsmearError(
            f"bits do not fill {len(constellation)} labels evenly: give the labels or levels that were sent"
        )


def _pack(bits: Labels, width: int) -> Reference:
    labels = np.zeros(len(bits) // width, np.int16)
    for place in range(width):
        labels = labels + labels + bits[place::width][: len(labels)]
    return labels


def _from_bits(values: NDArray[Any], constellation: Constellation) -> Reference:
    if not _all_below(values, 2):
        raise UnsmearError("a reference of bits must hold only 0 and 1")
    _check_bits(constellation)
    bits, width = values.real.astype(np.uint8), constellation.bits
    # Bits that fill no whole number of symbols can only be a loop, whose symbols repeat after several turns.
    return _pack(np.tile(bits, width // np.gcd(len(bits), width)), width)


def _from_labels(values: NDArray[Any], constellation: Constellation) -> Reference:
    size = len(constellation)
    unknown = (values == NO_LABEL) | ((values == UNKNOWN) & (size <= UNKNOWN))
    if not _all_below(values[~unknown], size):
        raise UnsmearError(f"a reference of {constellation} labels must hold only 0 to {size - 1}, or -1 for unknown")
    return np.where(unknown, NO_LABEL, values.real.astype(np.int16))


def _from_levels(values: NDArray[Any], constellation: Constellation) -> Reference:
    """Padding with zeros, and a preamble at another level, are taken as unknown."""
    labels, sent = np.full(len(values), NO_LABEL, np.int16), np.flatnonzero(values)
    for rows, payload in ((np.arange(len(values)), 0), (sent, 0), (sent, len(sent) // 2)):
        for points in _scaled(values[rows], payload, constellation):
            nearest = constellation.nearest(points)
            strays = np.flatnonzero(abs(points - constellation.points[nearest]) >= constellation.half_gap / 2)
            if (first := strays.max(initial=-1) + 1) <= payload:
                labels[rows[first:]] = nearest[first:]
                return labels
    count = len(np.unique(values))
    raise UnsmearError(f"the reference has {count:,} different values, which are not {constellation}: check modulation")


def _scaled(values: NDArray[Any], payload: int, constellation: Constellation) -> Iterator[NDArray[Any]]:
    """The values on each scale at which those from `payload` on may be the constellation's points."""
    table = constellation.points
    if not constellation.is_complex:
        levels = np.unique(values[payload:].real)
        if len(levels) == len(table) and not values.imag.any():  # in any spacing, as for an optical modulator
            yield np.where(np.isin(values, levels), np.interp(values.real, levels, np.sort(table)), np.inf)
        values = values - (float(levels[0]) + float(levels[-1])) / 2
    sizes, radii = abs(values[payload:]).astype(float), np.abs(table)
    if sizes.any():
        yield (fitted := values * (radii.max() / sizes.max()))
        if constellation.has_constant_modulus:
            yield fitted * np.exp(1j * np.pi / len(table))
    if constellation.is_shaped and sizes.min():  # the outermost points may be too rare to have been sent
        yield values * (radii.min() / sizes.min())
    yield constellation.rescaled(values)
