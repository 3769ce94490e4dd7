"""Late echoes: the few taps that matter among hundreds, each of which may move."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from unsmear.estimation.channel import EARLY, SPAN
from unsmear.estimation.cholesky import Complexes
from unsmear.estimation.evidence import SURE, surprise
from unsmear.estimation.least_squares import windows
from unsmear.estimation.search import correlation

MOST_ECHOES = 2 * SPAN
LATEST = 512
"""Symbols by which an echo may be late."""
REMEMBERED = LATEST + SPAN
"""Symbols that must be kept for that, whatever the precursors."""

_COHERENT = 128  # symbols over which a tap is taken to stand still, as it does up to the fastest fading
_SILENCE = 0.1  # the energy that stands for none, before the first symbol
_LOOPED = 0.8  # correlation of the symbols with their own past, from which they are a pattern


class Echoes(NamedTuple):
    delays: NDArray[np.int64]
    """From a symbol's own sample."""
    taps: Complexes
    """With a row for each, and a column for each stream."""
    symbols: Complexes
    """The latest before the time at which they have these taps."""

    @classmethod
    def none(cls, streams: int, symbols: Complexes) -> Self:
        return cls(np.empty(0, np.int64), np.empty((0, streams), complex), symbols)


def pursue(misses: Complexes, symbols: Complexes, kept: list[int]) -> tuple[dict[int, Complexes], Complexes]:
    """By matching pursuit. Returns for each lag beyond `SPAN` its first taps, and what they all add to the samples.

    The symbols start `REMEMBERED` before the misses. The lags that are `kept` count without evidence.
    """
    found: dict[int, Complexes] = {}
    kept = [lag for lag in kept if SPAN <= lag <= LATEST + EARLY]
    left, echoes = misses.T.reshape(misses.shape[1], -1, _COHERENT).copy(), np.zeros_like(misses)
    earlier = windows(symbols, REMEMBERED + _COHERENT)[::_COHERENT]
    if _is_looped(symbols):  # its past would tell the next symbol, and so flatter the decisions
        return found, echoes
    sums = np.cumsum(np.pad(abs(earlier) ** 2, ((0, 0), (1, 0))), axis=1)
    energies = (sums[:, _COHERENT:] - sums[:, :-_COHERENT])[:, ::-1][:, : LATEST + EARLY + 1] + _SILENCE
    for turn in range(MOST_ECHOES + SPAN):
        lag = kept[turn] if turn < len(kept) else _likeliest(left, earlier, energies)
        if lag is None or len(found) == MOST_ECHOES:
            break
        sent = earlier[:, REMEMBERED - lag :][:, :_COHERENT]
        taps = np.vecdot(sent, left) / energies[:, lag]
        left -= taps[..., None] * sent
        if lag >= SPAN:  # the others have moved, and would hide a weak echo
            found[lag] = found.get(lag, 0) + taps[:, np.argmax(energies[:, lag] > energies[:, lag].max() / 2)]
            echoes += (taps[..., None] * sent).reshape(len(left), -1).T
    return found, echoes


def _is_looped(symbols: Complexes) -> bool:
    likeness = abs(correlation(symbols, symbols[REMEMBERED:], range(REMEMBERED + 1)))
    count = max(int(np.count_nonzero(symbols)), LATEST + 1)
    return bool(likeness[:-1].max() > _LOOPED * likeness[-1] * (1 - LATEST / count))


def _likeliest(left: Complexes, earlier: Complexes, energies: NDArray[np.float64]) -> int | None:
    """The lag at which the symbols explain more of what is left than chance would at any."""
    live = left[left.any(axis=(1, 2))]
    live = live / live.std(axis=(1, 2), keepdims=True)
    powers = abs(correlation(earlier, live, range(REMEMBERED + 1))[..., ::-1][..., : energies.shape[1]]) ** 2
    ratios = powers.sum(axis=(0, 1)) / (energies.sum(axis=0) * len(live))
    lag, parts = int(ratios.argmax()), 1 + bool(live.imag.any())
    freedom = parts * len(live) * energies[:, lag].sum() ** 2 / (energies[:, lag] ** 2).sum()
    ratio = ratios[lag] / max(1, np.median(ratios))  # a tone or a colour raises them all
    return lag if ratio > 1 and surprise(ratio, freedom) > SURE + math.log(LATEST) else None
