"""Fits a fading channel to a block of samples, from the symbols on both sides of each moment.

Each tap is a Gaussian process with a Gaussian Doppler spectrum. The likelihood chooses the taps that there are, their
powers, the spread and the noise. Where a symbol is in doubt, what it sends counts as noise, so pilots weigh most.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import scipy  # which loads each of its parts at the first use
from numpy.typing import NDArray

from unsmear.estimation.channel import EARLY, SPAN, Doubles
from unsmear.estimation.cholesky import Complexes, square
from unsmear.estimation.evidence import SURE, surprise
from unsmear.fields import Count, Positive, Reals
from unsmear.jit.compiling import kernel, unsigned
from unsmear.jit.lanes import LANES, fma, load, padded, store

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


@lru_cache(8)
def _mode_pairs(cells: int, spread: float) -> Doubles:
    """A row for the product of each two modes."""
    modes = _modes(cells, spread).T
    return np.asarray(modes[:, None] * modes).reshape(-1, cells)


@dataclass
class Profile:
    """What lasts of a fading channel from one block to the next."""

    powers: Reals
    """For each of the `DELAYS`."""
    pace: Count
    """The place of its spread among those that are tried."""
    noise: Positive


class Fading:
    """One stream's. The samples have unit power and fill whole cells, and symbols reach `DELAYS` beyond their ends."""

    def __init__(
        self,
        samples: Complexes,
        frequency: float,
        means: Complexes,
        variances: Doubles,
        gap: int,
        start: Profile | None,
    ) -> None:
        """Invalid samples are zero. The known symbols come at least once in each `gap`. The `start` saves rounds."""
        self.samples, self._cells = samples.reshape(-1, CELL).copy(), len(samples) // CELL
        self._constant = (self.samples != 0).astype(complex)
        """What has become of an offset in the samples."""
        self._fastest = max(int(np.searchsorted(_SPREADS, _ALIASED / gap)) - 1, 1)
        self._pace, self.noise, self._powers = min(self._fastest - 1, _USUAL), 1.0, np.zeros(len(DELAYS))
        self.taps, self._doubts = np.zeros((self._cells, len(DELAYS)), complex), np.zeros((self._cells, len(DELAYS)))
        """For each cell and delay, with their variances."""
        self._means, self._variances = means, variances
        self._turn_back(2 * np.pi * frequency)
        if start:
            self._pace, self.noise = min(self._fastest - 1, start.pace), min(start.noise, 1)
            self._doubts[:] = self._powers[:] = np.resize(start.powers, len(DELAYS)).clip(0, 1)
        if self._powers.any():
            self._fit(searches=False)
            self._unwind()
        for _ in range(_ROUNDS):
            noise, before, grown = self.noise, self._powers > 0, self._add_taps()
            if not self._powers.any():
                return
            self._fit(searches=not grown)
            if not self._powers[~before].any() and self.noise > _SETTLED * noise:
                return
            self._unwind()

    @property
    def delays(self) -> NDArray[np.intp]:
        """Those of the `DELAYS` that have a tap, as indices."""
        return self._powers.nonzero()[0]

    @property
    def profile(self) -> Profile:
        return Profile(self._powers.astype(np.float32).astype(float), self._pace, float(np.float32(self.noise)))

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
        self._means, self._variances = means, variances
        self._add_taps()
        if self._powers.any():
            self._fit(searches=True)

    def _residuals(self) -> tuple[Doubles, Complexes]:
        """Each sample's weight, and its miss."""
        weights, misses = np.empty(self.samples.shape), np.empty_like(self.samples)
        _weigh(
            self.samples,
            self._means,
            self._variances,
            self.taps,
            self._doubts,
            self.delays,
            self.noise,
            weights,
            misses,
        )
        return weights, misses

    def _add_taps(self) -> bool:
        """Where the symbols explain the misses nearly as well as at any delay, and surely better than by chance."""
        weights, misses = self._residuals()
        shape = -(-self._cells // _GROUP), padded(len(DELAYS))
        real, imaginary, energies = np.zeros((3, *shape))
        rails = np.concatenate([self._means.real, self._means.imag, np.zeros(shape[1])])
        _correlate(weights.ravel(), misses.ravel(), rails, len(self._means), real, imaginary, energies)
        sums, energies = (each[:, len(DELAYS) - 1 :: -1] for each in (real + 1j * imaginary, energies + 1e-9))
        # Groups with few known symbols count for less, as they would in the likelihood of a weak tap.
        groups = energies.sum(axis=0) ** 2 / (energies**2).sum(axis=0)
        ratios = (abs(sums) ** 2).sum(axis=0) / energies.sum(axis=0) * (self._powers == 0)
        evidence = np.array(
            [
                surprise(ratio, 2 * count) if ratio > 1 else 0
                for ratio, count in zip(ratios.tolist(), groups.tolist(), strict=True)
            ]
        )
        added = evidence > max(SURE, evidence.max() * _NEARLY)
        self._powers[added] = ((ratios - 1) * groups / energies.sum(axis=0))[added]
        self._doubts[:, added] = self._powers[added]
        return bool(added.any())

    def _fit(self, searches: bool) -> None:
        """If it `searches`, the spread moves to the nearest peak of the likelihood."""
        delays, weights = self.delays, self._residuals()[0]
        grams, projections = (
            np.zeros((self._cells, len(delays), len(delays)), complex),
            np.zeros((self._cells, len(delays)), complex),
        )
        _sum_cells(self.samples, self._means, weights, delays, np.sqrt(self._powers[delays]), grams, projections)

        @lru_cache
        def solved(pace: int) -> tuple[float, NDArray[Any], NDArray[Any]]:
            modes = _modes(self._cells, _SPREADS[pace])
            gram = (_mode_pairs(self._cells, _SPREADS[pace]) @ grams.reshape(self._cells, -1).view(float)).view(complex)
            gram = gram.reshape(modes.shape[1], -1, len(delays), len(delays))
            gram = gram.transpose(2, 0, 3, 1).reshape(len(delays) * modes.shape[1], -1)
            gram.flat[:: len(gram) + 1] += 1
            factor = scipy.linalg.lapack.zpotrf(gram, lower=True)[0]
            whitened = scipy.linalg.lapack.ztrtrs(factor, (projections.T @ modes).ravel(), lower=True)[0]
            return np.vdot(whitened, whitened).real - 2 * np.log(factor.diagonal().real).sum(), factor, whitened

        for step in (-1, 1) * searches:
            while 0 <= self._pace + step <= self._fastest and solved(self._pace + step)[0] > solved(self._pace)[0]:
                self._pace += step
        self._take(*solved(self._pace)[1:], weights)

    def _take(self, factor: Complexes, whitened: Complexes, weights: Doubles) -> None:
        """The posterior, given the Cholesky `factor` of its precision. Powers and noise follow MacKay's rules."""
        delays, modes = self.delays, _modes(self._cells, _SPREADS[self._pace])
        root = scipy.linalg.lapack.ztrtri(factor, lower=True)[0]
        amounts, root = (root.conj().T @ whitened).reshape(len(delays), -1), root.reshape(len(root), len(delays), -1)
        covariances = root.transpose(1, 2, 0).conj() @ root.swapaxes(0, 1)
        determined = modes.shape[1] - np.trace(covariances, axis1=1, axis2=2).real
        self.taps[:, delays] = modes @ amounts.T * np.sqrt(self._powers[delays])
        self._doubts[:, delays] = np.vecdot(modes @ covariances.real, modes).T * self._powers[delays]
        shares = weights * self.noise
        freedom = max(shares.sum() - determined.sum() * (shares**2).sum() / shares.sum(), 1)
        misses = self._residuals()[1]
        # The samples' mean has been taken out, but a part of that was the signal's.
        offset = self._constant * (np.vdot(self._constant * weights, misses) / weights.sum())
        self.samples -= offset
        self.noise = max(float(np.vdot(shares**2, abs(misses - offset) ** 2)) / freedom, _LEAST_NOISE)
        # A tap's evidence is how much less likely it has become that it is zero (Savage and Dickey).
        evidence = np.vecdot(amounts, np.linalg.solve(covariances, amounts[..., None])[..., 0]).real
        evidence += np.linalg.slogdet(covariances)[1]
        self._powers[delays] *= np.where(evidence > SURE, (abs(amounts) ** 2).sum(axis=1) / determined, 0)
        self.taps[:, self._powers == 0] = self._doubts[:, self._powers == 0] = 0

    def _unwind(self) -> None:
        """Take the taps' common turning out of the samples, since it would pass for a wider spread."""
        self._turn_back(float(np.angle(np.vdot(self.taps[:-1], self.taps[1:]))) / CELL)

    def _turn_back(self, radians: float) -> None:
        """By so many a symbol."""
        turns = np.exp(-1j * radians * CELL * np.arange(self._cells))[:, None] * np.exp(-1j * radians * np.arange(CELL))
        self.samples *= turns
        self._constant *= turns
        self.taps *= turns[:, CELL // 2, None]


@kernel
def _weigh(
    samples: Complexes,
    means: Complexes,
    variances: Doubles,
    taps: Complexes,
    doubts: Doubles,
    delays: NDArray[np.intp],
    noise: float,
    weights: Doubles,
    misses: Complexes,
) -> None:
    for cell in range(len(samples)):
        for at in range(CELL):
            weights[cell, at], misses[cell, at] = noise, samples[cell, at]
        for delay in delays:
            tap, first = taps[cell, delay], cell * CELL + len(DELAYS) - 1 - delay
            for at in range(CELL):
                weights[cell, at] += variances[unsigned(first + at)] * (square(tap) + doubts[cell, delay])
                misses[cell, at] -= means[unsigned(first + at)] * tap
        for at in range(CELL):
            weights[cell, at] = (samples[cell, at] != 0) / weights[cell, at]


@kernel
def _correlate(
    weights: Doubles,
    misses: Complexes,
    rails: Doubles,
    count: int,
    real: Doubles,
    imaginary: Doubles,
    energies: Doubles,
) -> None:
    """For each group of cells and each delay, the latest first. `rails` has the I of `count` means, then their Q."""
    for sample in range(len(misses)):
        miss, row = misses[sample] * weights[sample], sample // (_GROUP * CELL) * real.shape[1]
        for at in range(0, real.shape[1], LANES):
            along, across = load(rails, sample + at), load(rails, count + sample + at)
            store(real, row + at, load(real, row + at) + fma(along, miss.real, across * miss.imag))
            store(imaginary, row + at, load(imaginary, row + at) + fma(across, miss.real, along * -miss.imag))
            store(
                energies, row + at, fma(fma(along, along, across * across), weights[sample], load(energies, row + at))
            )


@kernel
def _sum_cells(
    samples: Complexes,
    means: Complexes,
    weights: Doubles,
    delays: NDArray[np.intp],
    sizes: Doubles,
    grams: Complexes,
    projections: Complexes,
) -> None:
    """The normal equations of each cell, for taps in units of their `sizes`. Only the lower triangles are filled."""
    for cell in range(len(samples)):
        for at in range(CELL):
            newest = cell * CELL + at + len(DELAYS) - 1
            for row in range(len(delays)):
                weighted = means[unsigned(newest - delays[row])].conjugate() * (weights[cell, at] * sizes[row])
                projections[cell, row] += weighted * samples[cell, at]
                for column in range(row + 1):
                    grams[cell, row, column] += weighted * (means[unsigned(newest - delays[column])] * sizes[column])
