"""Fits a fading channel to a block of samples, from the symbols on both sides of each moment.

Each tap is a Gaussian process with a Gaussian Doppler spectrum. The likelihood chooses the taps that there are, their
powers, the spread and the noise. Where a symbol is in doubt, what it sends counts as noise, so pilots weigh most.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from unsmear.estimation.channel import EARLY, SPAN, Doubles
from unsmear.estimation.cholesky import Complexes
from unsmear.estimation.evidence import SURE, surprise
from unsmear.estimation.least_squares import windows

CELL = 16
"""Symbols over which the taps are taken to stand still."""
DELAYS = np.arange(-EARLY, SPAN)

_SPREADS = 4e-3 * 2 ** (np.arange(-15, 1) / 2)  # cycles a symbol
_USUAL = 9  # the place among those of 5e-4, from which the search starts
_ALIASED = 0.3  # cycles from one probe to the next, from which they cannot tell how fast the taps move
_GROUP = 8  # cells over which a new tap is sought coherently
_ROUNDS = 12  # at the most: each may add taps, and lowers the noise that hides weaker ones
_NEARLY = 0.7  # of the best delay's evidence: less may be only a sidelobe of the probe
_SETTLED = 0.8  # a noise that falls by less is near its end
_FAINTEST_MODE, _LEAST_NOISE = 1e-6, 1e-5  # of a tap's power, and of the samples'


@lru_cache(64)
def _modes(cells: int, spread: float) -> Doubles:
    """A tap of unit power is the sum of these columns, each times an independent Gaussian."""
    times = np.arange(cells) * CELL * np.pi * spread
    powers, modes = np.linalg.eigh(np.exp(-0.5 * np.subtract.outer(times, times) ** 2))
    kept = powers > _FAINTEST_MODE * cells
    return np.asarray(modes[:, kept] * np.sqrt(powers[kept]))


def _delayed(values: NDArray[Any]) -> NDArray[Any]:
    """For each cell and each of its samples, the value at each of the `DELAYS`."""
    return windows(values, len(DELAYS))[:, ::-1].reshape(-1, CELL, len(DELAYS))


class Fading:
    """One stream's. The samples have unit power and fill whole cells, and symbols reach `DELAYS` beyond their ends."""

    def __init__(self, samples: Complexes, means: Complexes, variances: Doubles, gap: int) -> None:
        """Invalid samples are zero. The known symbols come at least once in each `gap`."""
        self.samples, self._cells = samples.reshape(-1, CELL).copy(), len(samples) // CELL
        self._fastest = max(int(np.searchsorted(_SPREADS, _ALIASED / gap)) - 1, 1)
        self._pace, self.noise, self._powers = min(self._fastest - 1, _USUAL), 1.0, np.zeros(len(DELAYS))
        self.taps, self._doubts = np.zeros((self._cells, len(DELAYS)), complex), np.zeros((self._cells, len(DELAYS)))
        """For each cell and delay, with their variances."""
        self._believe(means, variances)
        for _ in range(_ROUNDS):
            noise, grown = self.noise, self._add_taps()
            if not self._powers.any():
                return
            self._fit(searches=not grown)
            if not grown and self.noise > _SETTLED * noise:
                return
            self._unwind()

    @property
    def delays(self) -> NDArray[np.intp]:
        """Those of the `DELAYS` that have a tap, as indices."""
        return np.flatnonzero(self._powers)

    @property
    def moves(self) -> bool:
        return self._pace > 0

    @property
    def is_too_fast(self) -> bool:
        """For the known symbols."""
        return self._pace == self._fastest < len(_SPREADS) - 1

    def noises(self) -> Doubles:
        """In each cell, with what the doubt about the taps adds."""
        return np.asarray(self.noise + self._doubts.sum(axis=1))

    def refit(self, means: Complexes, variances: Doubles) -> None:
        """To better beliefs."""
        self._believe(means, variances)
        self._add_taps()
        if self._powers.any():
            self._fit(searches=True)

    def _believe(self, means: Complexes, variances: Doubles) -> None:
        """Only the cells in which something is known of the symbols are kept."""
        self._rows = np.flatnonzero(_delayed(means != 0).any(axis=(1, 2)))
        self._means, self._variances = _delayed(means)[self._rows], _delayed(variances)[self._rows]

    def _weights(self) -> Doubles:
        powers = (abs(self.taps) ** 2 + self._doubts)[self._rows, :, None]
        return np.asarray((self.samples[self._rows] != 0) / (self.noise + (self._variances @ powers)[..., 0]))

    def _misses(self) -> Complexes:
        return np.asarray(self.samples[self._rows] - (self._means @ self.taps[self._rows, :, None])[..., 0])

    def _add_taps(self) -> bool:
        """Where the symbols explain the misses nearly as well as at any delay, and surely better than by chance."""
        weights, starts = self._weights()[:, None], np.flatnonzero(np.diff(self._rows // _GROUP, prepend=-1))
        sums = np.add.reduceat(((weights * self._misses().conj()[:, None]) @ self._means)[:, 0], starts)
        energies = np.add.reduceat((weights @ abs(self._means) ** 2)[:, 0], starts) + 1e-9
        # Groups with few known symbols count for less, as they would in the likelihood of a weak tap.
        groups = energies.sum(axis=0) ** 2 / (energies**2).sum(axis=0)
        ratios = (abs(sums) ** 2).sum(axis=0) / energies.sum(axis=0) * (self._powers == 0)
        evidence = np.array([surprise(max(ratio, 1), 2 * count) for ratio, count in zip(ratios, groups, strict=True)])
        added = evidence > max(SURE, evidence.max() * _NEARLY)
        self._powers[added] = ((ratios - 1) * groups / energies.sum(axis=0))[added]
        self._doubts[:, added] = self._powers[added]
        return bool(added.any())

    def _fit(self, searches: bool) -> None:
        """If it `searches`, the spread moves to the nearest peak of the likelihood."""
        delays, weights = self.delays, self._weights()
        symbols = self._means[..., delays] * np.sqrt(self._powers[delays])
        adjoint = (symbols.conj() * weights[..., None]).mT
        grams, projections = adjoint @ symbols, (adjoint @ self.samples[self._rows, :, None])[..., 0]

        @lru_cache
        def solved(pace: int) -> tuple[float, NDArray[Any], NDArray[Any]]:
            modes = _modes(self._cells, _SPREADS[pace])[self._rows]
            pairs = (modes[:, :, None] * modes[:, None]).reshape(len(modes), -1)
            gram = (grams.reshape(len(modes), -1).T @ pairs).reshape(len(delays), len(delays), modes.shape[1], -1)
            gram = gram.swapaxes(1, 2).reshape(len(delays) * modes.shape[1], -1)
            factor = lapack.zpotrf(gram + np.eye(len(gram)), lower=True)[0]
            whitened = lapack.ztrtrs(factor, (projections.T @ modes).ravel(), lower=True)[0]
            return np.vdot(whitened, whitened).real - 2 * np.log(factor.diagonal().real).sum(), factor, whitened

        for step in (-1, 1) * searches:
            while 0 <= self._pace + step <= self._fastest and solved(self._pace + step)[0] > solved(self._pace)[0]:
                self._pace += step
        self._take(*solved(self._pace)[1:], weights)

    def _take(self, factor: Complexes, whitened: Complexes, weights: Doubles) -> None:
        """The posterior, given the Cholesky `factor` of its precision. Powers and noise follow MacKay's rules."""
        delays, modes = self.delays, _modes(self._cells, _SPREADS[self._pace])
        root = lapack.ztrtri(factor, lower=True)[0]
        amounts, root = (root.conj().T @ whitened).reshape(len(delays), -1), root.reshape(len(root), len(delays), -1)
        covariances = root.transpose(1, 2, 0).conj() @ root.swapaxes(0, 1)
        determined = modes.shape[1] - np.trace(covariances, axis1=1, axis2=2).real
        self.taps[:, delays] = modes @ amounts.T * np.sqrt(self._powers[delays])
        self._doubts[:, delays] = np.vecdot(modes @ covariances.real, modes).T * self._powers[delays]
        shares = weights * self.noise
        freedom = max(shares.sum() - determined.sum() * (shares**2).sum() / shares.sum(), 1)
        self.noise = max(float(np.vdot(shares**2, abs(self._misses()) ** 2)) / freedom, _LEAST_NOISE)
        self._powers[delays] *= (abs(amounts) ** 2).sum(axis=1) / determined * (determined > 1 / 2)
        self.taps[:, self._powers == 0] = self._doubts[:, self._powers == 0] = 0

    def _unwind(self) -> None:
        """Take the taps' common turning out of the samples, since it would pass for a wider spread."""
        rate = np.angle(np.vdot(self.taps[:-1], self.taps[1:])) / CELL
        turns = np.exp(-1j * rate * np.arange(self.samples.size)).reshape(self.samples.shape)
        self.samples *= turns
        self.taps *= turns[:, CELL // 2, None]
