"""A plain slicer, whose decisions stand in where the equalizer's are plainly wrong.

An adaptive filter needs time and a steady carrier. A short burst off the air gives it neither, and seldom needs it.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from unsmear.constellation import Constellation, Labels
from unsmear.estimation.carrier import blind_carrier, moving_mean
from unsmear.files.samples import Sliceable, spans
from unsmear.recording.decoding import part
from unsmear.references.conventions import bit_llrs, turned
from unsmear.results import Block

_LEVEL_WINDOW = 257  # symbols for gain and offset: a discriminator gives each burst an offset of its own
_LEVEL_REFITS = 2  # to the decisions, so that a surplus of ones is not taken for an offset
_PHASE_WINDOW = 17  # symbols for each bit of one: short enough for the chirp of a transmitter that has just been keyed
_EYE_WINDOW = 129
_OPEN = 0.16  # the variance on a rail, over the squared half gap, at which 6 decisions in 1,000 are wrong
_JUDGED = 65  # symbols over which the two are compared
_DECISIVE = 12.0  # nats in the slicer's favour: more than its own errors give where the equalizer is right
_SPREAD = 256  # symbols on either side of a failure, in which the equalizer is not to be trusted either
_CONTEXT = 1024  # symbols beyond a stretch that the windows above reach
_AT_ONCE = 1 << 16
_TINY = 1e-12  # of the power: keeps silence finite


class Sliced(NamedTuple):
    soft: NDArray[Any]
    decisions: Labels
    noise: NDArray[Any]
    """The local variance on a rail."""
    is_open: NDArray[np.bool_]


def sliced(samples: NDArray[Any], constellation: Constellation) -> Sliced:
    """Decide one sample a symbol, with gain, offset and the phase of PSK taken from the symbols on both sides."""
    values = samples.astype(complex if np.iscomplexobj(samples) else float)
    values[~np.isfinite(values)] = 0
    if np.isrealobj(values):
        values = values - values.mean()
    elif constellation.has_constant_modulus:
        window = _PHASE_WINDOW * constellation.bits | 1
        values *= blind_carrier(values, constellation, window, sweeps=True).conj()
    values = values if constellation.is_complex else values.real
    soft = _levelled(values, constellation, has_offset=np.isrealobj(samples))
    decisions = constellation.nearest(soft)
    noise = moving_mean(abs(soft - constellation.modulate(decisions)) ** 2, _EYE_WINDOW) / constellation.rails + _TINY
    return Sliced(soft, decisions, noise, noise < _OPEN * constellation.half_gap**2)


def open_symbols(samples: Sliceable, constellation: Constellation) -> int:
    """How many of the symbols, at one sample each, lie where the eye is open without an equalizer."""
    pieces = spans(0, len(samples), _AT_ONCE)
    return sum(int(sliced(samples[start:stop], constellation).is_open.sum()) for start, stop in pieces)


class Fallback:
    """Puts the slicer's output into blocks where it is needed. The phase runs on across each change."""

    def __init__(self, samples: Sliceable, constellation: Constellation, everywhere: bool) -> None:
        """`samples` has the strongest sample of each symbol."""
        self._samples, self._constellation, self._everywhere = samples, constellation, everywhere
        self._was_plain, self._turns = False, 0
        self.symbols = 0
        """How many decisions were the slicer's."""

    def apply(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """The same symbols, in other blocks."""
        waiting: list[Block] = []
        done = 0
        for block in blocks:
            waiting.append(block)
            stop = block.start + len(block.decisions)
            ready = stop if stop == len(self._samples) else stop - _CONTEXT
            if ready - done >= _AT_ONCE or done < ready == stop:
                joined = Block.join(waiting)
                for first, last in spans(done, ready, _AT_ONCE):
                    yield self._mended(part(joined, max(first - _CONTEXT, 0), min(last + _CONTEXT, stop)), first, last)
                waiting, done = [part(joined, max(ready - _CONTEXT, 0), stop)], ready

    def _mended(self, equalized: Block, start: int, stop: int) -> Block:
        constellation, first = self._constellation, equalized.start
        plain = sliced(self._samples[first : first + len(equalized.decisions)], constellation)
        points = constellation.modulate(equalized.decisions)
        # By how many steps of the symmetry the slicer is turned against the equalizer, around each symbol.
        angles = np.angle(moving_mean(plain.soft * points.conj(), _JUDGED)) / (2 * np.pi) * constellation.symmetry
        apart = np.rint(angles).astype(int) % constellation.symmetry
        excess = (
            abs(plain.soft - points * constellation.turn(apart)) ** 2
            - abs(plain.soft - constellation.modulate(plain.decisions)) ** 2
        )
        evidence = moving_mean(excess, _JUDGED) * _JUDGED / (2 * plain.noise)
        is_plain = maximum_filter1d(plain.is_open & (evidence > _DECISIVE), 2 * _SPREAD + 1) | self._everywhere
        changes = start + 1 + np.flatnonzero(np.diff(is_plain[start - first : stop - first]))
        pieces = []
        for begin, end in pairwise([start, *changes.tolist(), stop]):
            here, rows = bool(is_plain[begin - first]), slice(begin - first, end - first)
            if here != self._was_plain and plain.is_open[begin - first]:
                self._turns += -apart[begin - first] if here else apart[begin - first]
            elif here != self._was_plain:
                self._turns = 0
            self._was_plain, piece = here, part(equalized, begin, end)
            if here:
                self.symbols += end - begin
                piece = self._block(piece, plain.soft[rows], plain.noise[rows])
            pieces.append(turned(piece, constellation, self._turns))
        return Block.join(pieces)

    def _block(self, like: Block, soft: NDArray[Any], noise: NDArray[Any]) -> Block:
        distances = abs(soft[:, None] - self._constellation.points) ** 2 / (2 * noise[:, None])
        costs = (distances - np.log(self._constellation.priors)).astype(np.float32)
        llrs = None if like.llrs is None else bit_llrs(costs, self._constellation)
        return Block(like.start, self._constellation.nearest(soft), soft.astype(like.soft.dtype), llrs=llrs)


def _levelled(values: NDArray[Any], constellation: Constellation, has_offset: bool) -> NDArray[Any]:
    values = values / (values.std() or 1)
    mean = moving_mean(values, _LEVEL_WINDOW) if has_offset else 0
    soft: NDArray[Any] = (values - mean) / np.sqrt(abs(moving_mean(abs(values - mean) ** 2, _LEVEL_WINDOW)) + _TINY)
    for _ in range(_LEVEL_REFITS):
        points = constellation.modulate(constellation.nearest(soft)).astype(values.dtype)
        surplus = moving_mean(points, _LEVEL_WINDOW) if has_offset else 0
        spread = moving_mean(abs(points) ** 2, _LEVEL_WINDOW) - np.abs(surplus) ** 2
        covariance = moving_mean(values * points.conj(), _LEVEL_WINDOW) - mean * surplus
        soft = (values - mean) / (abs(covariance) / np.maximum(spread, _OPEN) + _TINY) + surplus
    return soft
