"""Mends a recording of several samples a symbol from which a part of a symbol was dropped, or to which one was added.

Such a slip moves every later sample to another phase of its symbol. The filter that the training symbols give shows
which: its output lies on the constellation's circles at one phase only. No scored symbol is asked.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import Constellation
from unsmear.files.samples import CHUNK, Lazy, Sliceable, backwards, valid_mean
from unsmear.training.block_filter import trained_filter
from unsmear.training.division import Training

_PROBE = 384  # symbols, whose MSE is then known to a tenth
_SPACING = 1 << 13  # symbols between probes, so that a long recording is hardly slowed
_AS_TRAINED = 2.0  # times the MSE in training: the phase is right
_SPOILT = 1.5  # times the right phase's MSE, at once: a drifting clock gets there only by degrees
_LEAST_MSE = 1e-3  # a change below 30 dB harms no decision


def mended(
    samples: Sliceable, per_symbol: int, training: Training, constellation: Constellation
) -> tuple[Sliceable, list[int]]:
    """As many samples, all in the phase of the training sequence; and the symbols at which they were moved."""
    symbols = len(samples) // per_symbol
    later = _slips(samples, per_symbol, training, constellation)
    earlier = _slips(backwards(samples), per_symbol, training.backwards(symbols), constellation)
    if later:
        samples = _shifted(samples, per_symbol, later)
    if earlier:
        samples = backwards(_shifted(backwards(samples), per_symbol, earlier))
    return samples, sorted([symbols - symbol for symbol, _ in earlier] + [symbol for symbol, _ in later])


def _slips(
    samples: Sliceable, per_symbol: int, training: Training, constellation: Constellation
) -> list[tuple[int, int]]:
    """After the training sequence, each symbol from which on the samples lie late by another number of them."""
    symbols, slips = len(samples) // per_symbol, list[tuple[int, int]]()
    if symbols - training.stop < 2 * _PROBE:
        return slips
    taps = trained_filter(samples, per_symbol, training.start, training.labels[:_SPACING], constellation)
    radii = np.unique(np.abs(constellation.points).round(4))
    offset = valid_mean(samples[training.start * per_symbol : training.start * per_symbol + CHUNK])

    def errors(start: int, stop: int) -> NDArray[Any]:
        """The squared distances from the nearest circle: a row for each symbol, and a column for each phase."""
        received = np.nan_to_num(samples[start * per_symbol : stop * per_symbol] - offset, posinf=0, neginf=0)
        margin = (len(taps) - per_symbol) // 2
        output = np.convolve(received, taps[::-1])[len(taps) - 1 - margin :][: len(received)].reshape(-1, per_symbol)
        sizes = abs(output) / (output.std(axis=0) + np.finfo(float).tiny)
        nearest = radii[np.searchsorted((radii[1:] + radii[:-1]) / 2, sizes)]
        gain = (sizes * nearest).sum(axis=0) / (nearest**2).sum(axis=0)  # the power of so few symbols is not quite 1
        return np.asarray((sizes - gain * nearest) ** 2)

    edge = len(taps) // per_symbol // 2 + 1  # symbols at either end for which the filter lacks samples

    def mse(stop: int) -> NDArray[Any]:
        return np.asarray(errors(max(stop - _PROBE - edge, 0), min(stop + edge, symbols))[edge:-edge].mean(axis=0))

    late, since = 0, training.start + _PROBE
    usual = _AS_TRAINED * max(mse(since)[0], _LEAST_MSE)
    for probe in [*range(since + _SPACING, symbols, _SPACING), symbols]:
        now, old = mse(probe), late % per_symbol
        new = int(now.argmin())
        if now[new] < usual and now[old] > _SPOILT * now[new]:
            first = max(since - _PROBE, probe - _SPACING - _PROBE)
            between = errors(first, probe)
            cut = first + int(np.cumsum(between[:, old] - between[:, new]).argmin())
            before, after = mse(max(cut - edge, _PROBE)), mse(min(cut + edge + _PROBE, symbols))
            if before[old] < min(usual, before[new] / _SPOILT) and after[new] < min(usual, after[old] / _SPOILT):
                late += (new - old + per_symbol // 2) % per_symbol - per_symbol // 2
                slips.append((cut, late))
                since = cut + _PROBE
    return slips


def _shifted(samples: Sliceable, per_symbol: int, slips: list[tuple[int, int]]) -> Sliceable:
    cuts, lates = np.array([(0, 0), *slips]).T

    def read(start: int, stop: int) -> NDArray[Any]:
        places = np.arange(start, stop)
        places = (places + lates[np.searchsorted(cuts * per_symbol, places, "right") - 1]).clip(0, len(samples) - 1)
        first = places.min(initial=stop)
        return np.asarray(samples[first : places.max(initial=0) + 1][places - first])

    return Lazy(len(samples), read)
