"""A short word matches noise and data by chance, and says little of the channel. So the data around it are asked."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import NO_LABEL, Constellation, Reference, Signal
from unsmear.detectors.propagation import Propagation, Stream, normal_equations
from unsmear.estimation.cholesky import Complexes
from unsmear.estimation.evidence import SURE
from unsmear.estimation.least_squares import ridged, windows
from unsmear.estimation.search import match

_EARLY, _LATE = 3, 5  # taps on either side of the strongest
_POWERS = 0.25 ** abs(np.arange(-_EARLY, _LATE + 1)) + 0.005  # to be expected of them
_FIRST_REACH = 4  # symbols beyond the word over which its carrier holds. Each fit doubles that.
_FITS, _PASSES = 3, 4
_LEAST_NOISE = 5e-3  # of the power: the word alone may fit by luck
_BEYOND_CHANCE = 25  # nats, which other data reached about once in 200,000 symbols
_HOPELESS = 0.5  # of the power: a fit that leaves more is of noise, and reading on would only take time


class Reading(NamedTuple):
    """Of a burst's first symbols."""

    means: Signal
    llrs: NDArray[np.float32]


class _Channel:
    """A short one that stands still, for streams of unit power that share their carrier."""

    def __init__(self, streams: Complexes, word: slice, points: Signal) -> None:
        self._streams, self._times = streams, np.arange(streams.shape[1]) - (word.start + word.stop - 1) / 2
        best = max((match(each[word], points) for each in streams), key=lambda found: found.evidence)
        self._rails = 1 + bool(streams.imag.any())
        self._frequency = best.frequency * (self._rails - 1)
        self._taps = np.tile(np.sqrt(_POWERS / _POWERS.sum()), (len(streams), 1)) + 0j
        self._offsets = np.zeros((len(streams), 1), complex)
        self.noises, self.cost = np.full(len(streams), 0.1), 0.0

    def _turned_back(self, rows: slice) -> Complexes:
        samples = self._streams[:, rows] - self._offsets
        return np.asarray(samples * np.exp(-2j * np.pi * self._frequency * self._times[rows]))

    def fit(self, rows: slice, means: Complexes, variances: NDArray[np.float64]) -> None:
        """The symbols start `_LATE` before the samples, and end `_EARLY` after them."""
        sent, doubts = (windows(values, len(_POWERS))[rows, ::-1] for values in (means, variances))
        for _ in range(_FITS):
            samples = self._turned_back(rows)
            weights = 1 / (self.noises[:, None] + abs(self._taps) ** 2 @ doubts.T)
            adjoint = sent.conj().T * weights[:, None]
            covariances = np.linalg.inv(ridged(adjoint @ sent, 1 / _POWERS))
            self._taps = (covariances @ (adjoint @ samples[..., None]))[..., 0]
            expected, shares = self._taps @ sent.T, weights * self.noises[:, None]
            left = np.einsum("sii->si", covariances).real / _POWERS
            freedom = np.maximum(shares.sum(axis=1) - (1 - left).sum(axis=1) * shares.max(axis=1), 1)
            self.noises = np.maximum(np.vecdot(shares**2, abs(samples - expected) ** 2) / freedom, _LEAST_NOISE)
            turns = np.exp(2j * np.pi * self._frequency * self._times[rows])
            self._offsets += np.average((samples - expected) * turns, 1, weights, keepdims=True)
            energies = weights * abs(expected) ** 2
            times = self._times[rows] - np.sum(energies * self._times[rows]) / energies.sum()
            turning = np.sum(weights * times * (expected.conj() * samples).imag) / np.sum(energies * times**2)
            self._frequency, self.cost = self._frequency + turning / (2 * np.pi), -float(np.log(left).sum())

    def detect(self, rows: slice, labels: Reference, constellation: Constellation) -> Propagation:
        """For the symbols that reach these samples."""
        detector = Propagation(constellation, labels[rows.start : rows.stop + len(_POWERS) - 1])
        streams = [
            Stream(samples, np.full(len(samples), self._rails / 2 / noise), dict(enumerate(taps)))
            for samples, noise, taps in zip(self._turned_back(rows), self.noises, self._taps, strict=True)
        ]
        detector.run(*normal_equations(streams, len(_POWERS)), _PASSES)
        return detector

    def evidence(self, detector: Propagation) -> float:
        """A lower bound, but for what it takes to tell the symbols."""
        sent, doubts = (windows(values, len(_POWERS))[:, ::-1] for values in (detector.means, detector.variances))
        misses = abs(self._turned_back(slice(None)) - self._taps @ sent.T) ** 2 + abs(self._taps) ** 2 @ doubts.T
        return -float(np.log(misses.mean(axis=1)).sum() * len(sent) * self._rails / 2) - self.cost


def read_around(samples: Complexes, known: Reference, word: slice, constellation: Constellation) -> Reading | None:
    """If a burst with this word starts here. `samples` has a row for each of the `known` labels."""
    streams = np.nan_to_num(samples.T, posinf=0, neginf=0)
    streams = streams[streams.std(axis=1) > 0]
    streams = (streams - streams.mean(axis=1, keepdims=True)) / streams.std(axis=1, keepdims=True)
    labels = np.pad(known, (_LATE, _EARLY), constant_values=NO_LABEL)
    channel, beliefs = _Channel(streams, word, constellation.points[known[word]]), Propagation(constellation, labels)
    rows, reach = word, _FIRST_REACH
    while True:
        channel.fit(rows, beliefs.means, beliefs.variances)
        if not channel.noises.min() < _HOPELESS:
            return None
        if rows.stop - rows.start == len(known):
            break
        rows, reach = slice(max(word.start - reach, 0), min(word.stop + reach, len(known))), 2 * reach
        detector, near = channel.detect(rows, labels, constellation), slice(rows.start, rows.stop + len(_POWERS) - 1)
        beliefs.means[near], beliefs.variances[near] = detector.means, detector.variances
    # With the word taken for data, the samples must bear it out, and must be symbols at all.
    unaided = channel.detect(rows, np.full_like(labels, NO_LABEL), constellation)
    llrs = unaided.llrs()[_LATE:-_EARLY]
    signs = 1.0 - 2 * constellation.to_bits(known[word]).reshape(-1, constellation.bits)
    agreement = np.sum(math.log(2) - np.logaddexp(0, -signs * llrs[word]))
    told = np.sum(math.log(2) - np.logaddexp(0, -abs(llrs)) - abs(llrs) / (1 + np.exp(abs(llrs))))
    evidence = channel.evidence(unaided) - told + agreement
    if not (agreement > SURE and evidence > _BEYOND_CHANCE):
        return None
    return Reading(beliefs.means[_LATE:-_EARLY], llrs)
