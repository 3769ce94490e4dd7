"""Chooses taps, delay and feedback from the training symbols, by least squares."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from unsmear.estimation.carrier import aided_carrier
from unsmear.estimation.least_squares import least_squares, solve
from unsmear.files.samples import Sliceable, excerpt, windows_of
from unsmear.settings import MAX_FEEDBACK_TAPS, MAX_TAPS

MOST_SYMBOLS = 6000
"""Training symbols beyond these tell no more about sizes."""

_STEPS = (0, 1, 2, 3, 4, 6, 8, 11, 15, 20, 28, 40, 56, 80, 100, 128, 160, 200, 250, 310)
_REACH = 320  # samples on either side of a symbol, of all inputs together
_WEIGHT_PRICE = 0.001  # the share of the MSE that a weight must save, to pay for the noise of adapting it
_FEEDBACK_PRICE = 0.03  # the same for using feedback at all, since wrong decisions come back through it
_USUAL_BONUS = 0.05  # the usual sizes also leave room for distortion and drift, which this fit cannot see
_NEAR_STEPS = 8  # of _STEPS: the delays tried from the window's far end
_SYMBOLS_PER_WEIGHT = 3  # with fewer, a fit says more about the noise than about the channel
_FIT_PRICE = 3  # Akaike's 2 for each weight and symbol, and 1 for choosing among many fits
_LEAST_MSE = 1e-4  # below 40 dB, more taps gain nothing that a decision shows
_PHASE_REACH = 8  # samples on either side, in a filter that keeps echoes from adding noise to the carrier's phase
_FEWEST_FOR_PHASE = 512  # known symbols: over fewer, the phase wanders less than its estimate would


class Sizes(NamedTuple):
    taps: int
    delay: int
    feedback_taps: int


class Sizer:
    """Rates sizes by the error that the best linear filter with feedback of those sizes would leave."""

    def __init__(self, samples: Sliceable, per_symbol: int, start: int, symbols: NDArray[Any], distinct: int) -> None:
        """`symbols` are the points sent from `start` on, zero if unknown; `distinct` of them are no repeats."""
        self._per_symbol, symbols = per_symbol, symbols[:MOST_SYMBOLS]
        known = symbols != 0
        self._count = int(known.sum())
        self._distinct = min(distinct, self._count)
        self._inputs = inputs = samples[:1].size
        self._reach = reach = _REACH // inputs
        received = excerpt(samples, start * per_symbol - reach, (start + len(symbols)) * per_symbol + reach)
        windows = windows_of(received, 2 * reach + per_symbol, per_symbol)
        if np.iscomplexobj(received) and self._count >= _FEWEST_FOR_PHASE:  # a wandering carrier would hide the rest
            near = windows[:, (reach - _PHASE_REACH) * inputs : (reach + _PHASE_REACH + 1) * inputs]
            rough = symbols * aided_carrier(windows[:, reach * inputs : (reach + per_symbol) * inputs], symbols)
            symbols = symbols * aided_carrier(near @ least_squares(near[known], rough[known]), symbols)
        past = sliding_window_view(np.pad(symbols, (MAX_FEEDBACK_TAPS, 0)), MAX_FEEDBACK_TAPS + 1)[:, ::-1]
        self._rails = 2 if np.iscomplexobj(received) else 1
        self._first_symbol = windows.shape[1]
        table = np.hstack([windows[known], past[known]]).view(np.float64)  # I and Q are separate inputs
        table -= table.mean(axis=0)
        self._gram = table.T @ table / self._count
        self._cost = cache(self._rate)

    def best(self, usual: Sizes, allowed: Callable[[Sizes], bool]) -> Sizes:
        """The best of the allowed sizes, searching along one at a time; `usual` unless others are clearly better."""

        def cost(sizes: Sizes) -> float:
            return self._cost(sizes) - _USUAL_BONUS * (sizes == usual) if allowed(sizes) else np.inf

        def descend(sizes: Sizes) -> Sizes:
            while (better := min([sizes, *self._neighbours(sizes)], key=cost)) != sizes:
                sizes = better
            return sizes

        # A filter with feedback and one without lie in different valleys.
        starts = [usual, usual._replace(feedback_taps=0), Sizes(self._per_symbol, 0, 0)]
        return min([usual, *map(descend, starts)], key=cost)

    def _neighbours(self, sizes: Sizes) -> Iterator[Sizes]:
        taps, delay, feedback = sizes
        for step in _STEPS:
            yield Sizes(taps + (step - delay) * self._per_symbol, step, feedback)
            yield Sizes((delay + 1 + step) * self._per_symbol, delay, feedback)
            yield Sizes(taps, step, feedback)
            yield Sizes(taps, delay, step)
        yield from (Sizes(taps, max(taps // self._per_symbol - step - 1, 0), feedback) for step in _STEPS[:_NEAR_STEPS])

    def _rate(self, sizes: Sizes) -> float:
        """The log of the MSE to expect on other symbols (after Akaike), plus the price of the weights."""
        stop, taps = (self._reach + (sizes.delay + 1) * self._per_symbol) * self._inputs, sizes.taps * self._inputs
        weights = (taps + sizes.feedback_taps) * self._rails
        fits = (
            sizes.delay * self._per_symbol < sizes.taps and taps <= min(stop, MAX_TAPS) and stop <= self._first_symbol
        )
        if not fits or sizes.feedback_taps > MAX_FEEDBACK_TAPS or _SYMBOLS_PER_WEIGHT * weights > self._distinct:
            return np.inf
        target = self._first_symbol * self._rails
        inputs = np.r_[
            (stop - taps) * self._rails : stop * self._rails,
            target + self._rails : target + (1 + sizes.feedback_taps) * self._rails,
        ]
        outputs = slice(target, target + self._rails)
        cross = self._gram[inputs, outputs]
        explained = cross.T @ solve(self._gram[np.ix_(inputs, inputs)], cross)
        error = max(np.trace(self._gram[outputs, outputs] - explained), _LEAST_MSE)
        price = weights * (_WEIGHT_PRICE / self._rails + _FIT_PRICE / self._distinct)
        return float(np.log(error) + price + _FEEDBACK_PRICE * (sizes.feedback_taps > 0))
