"""Finds where a frame starts, at any level, phase and carrier offset, from known symbols that may be scattered."""

import math
from typing import Any

import numpy as np
import scipy  # which loads each of its parts at the first use
from numpy.typing import NDArray

from unsmear.estimation.channel import SPAN
from unsmear.estimation.evidence import SURE
from unsmear.estimation.search import match

_LAGS, _LONGEST_LAG = 16, 256  # symbols: over more, a fading channel is no longer the same
_CANDIDATES = 3
_PIECE = 32  # known symbols that show a path by themselves


class FrameSearch:
    """A sample times the conjugate of an earlier one has no carrier, so such products can be summed over a whole block.
    They point to a few places, and the samples themselves then say whether the frame is there.
    """

    def __init__(self, points: NDArray[Any]) -> None:
        """They have a column for each output, and are zero where unknown."""
        self._points, known = points, points != 0
        lags = np.arange(1, _LONGEST_LAG + 1)
        pairs = np.array([np.count_nonzero(known & np.roll(known, lag, axis=0)) for lag in lags])
        self._lags = [int(lags[at]) for at in np.argsort(-pairs, kind="stable")[:_LAGS] if pairs[at]]
        products = np.stack([points * np.roll(points, lag, axis=0).conj() for lag in self._lags])
        self._spectra = scipy.fft.fft(products.astype(np.complex64), axis=1).conj()

    def find(self, streams: NDArray[Any]) -> int | None:
        """The row at which the strongest path has a frame's first symbol, if there is surely one."""
        period, streams = len(self._points), np.nan_to_num(streams, posinf=0, neginf=0)
        streams = streams[:, streams.any(axis=0)]
        streams = streams / np.abs(streams).max(axis=0, initial=0)
        streams = (streams - streams.mean(axis=0)) / (streams.std(axis=0) + 1e-30)
        if not streams.size:
            return None
        scores, found = np.sum([self._scores(stream) for stream in streams.T], axis=0), list[tuple[float, int]]()
        while len(found) < _CANDIDATES and scores.any():
            place = int(scores.argmax())
            found.append((self._evidence(streams, place), place))
            scores[(place + np.arange(1 - SPAN, SPAN)) % period] = 0
        *others, (evidence, place) = sorted([(0.0, 0), *found])
        # Part of a frame may look the same at several places.
        is_clear = len(streams) >= period or evidence > 2 * max(others, default=(0.0, 0))[0]
        return place if is_clear and evidence > SURE + math.log(period * streams.shape[1]) else None

    def _scores(self, stream: NDArray[Any]) -> NDArray[np.float64]:
        period = len(self._points)
        products = np.zeros((len(self._lags), -(-len(stream) // period) * period), np.complex64)
        for row, lag in zip(products, self._lags, strict=True):
            if lag < len(stream):
                row[lag : len(stream)] = stream[lag:] * stream[:-lag].conj()
                row[lag : len(stream)] -= row[lag : len(stream)].mean()  # which smeared data have too
        spectra = scipy.fft.fft(products.reshape(len(products), -1, period).sum(axis=1))[..., None] * self._spectra
        return np.asarray((abs(scipy.fft.ifft(spectra, axis=1)) ** 2).sum(axis=(0, 2)), float)

    def _evidence(self, streams: NDArray[Any], place: int) -> float:
        """On the best stream: of the whole block, or of its pieces if the channel moves."""
        best = 0.0
        for points in self._points[(np.arange(len(streams)) - place) % len(self._points)].T:
            known = np.flatnonzero(points)
            runs = np.array_split(known, max(len(known) // _PIECE, 1))
            pieces = [slice(run[0], run[-1] + 1) for run in runs if len(run)]
            for stream in streams.T:
                apart = sum(match(stream[piece], points[piece]).evidence - 1 for piece in pieces)
                best = max(best, apart, match(stream, points).evidence)
        return best
