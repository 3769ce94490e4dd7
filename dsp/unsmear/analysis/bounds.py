"""Yardsticks that are told the channel: no equalizer, the best linear filter, the MAP detector, the matched filter."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, Self, get_args

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from unsmear.analysis.map_detector import map_decisions
from unsmear.constellation import Constellation, Labels, Signal
from unsmear.estimation.least_squares import solve
from unsmear.link.channel import distort
from unsmear.link.link import Link
from unsmear.link.settings import Distortion, LinkSettings, gain_of, taps_of

Yardstick = Literal["no equalizer", "best linear", "optimum", "matched filter"]

MAX_BRANCHES = 4096
"""The largest trellis for which the MAP detector is quick enough to sweep."""
EDGE = 1024
"""Symbols at either end of a run that are not scored, since detectors lack samples there."""

_FITTED_SYMBOLS = 200_000  # leave the longest Wiener filter within half a percent of the least MSE
_FITTING_BLOCK = 4000  # windows copied at a time
# The filter reaches this far to each side, since the inverse of a channel is several times as long as the channel.
_LEAST_REACH, _REACH_PER_TAP, _MOST_REACH = 16, 4, 256
_HIGHEST_SNR_DB = 100  # beyond that, float32's rounding is the noise
_NEGLIGIBLE_DISTANCE = 16  # squared deviations beyond the nearest error event: e⁻⁸ times as likely
_MOST_PATH_DRAWS = 2**22  # in a run; the energy of many paths varies little, so their draws can be used again
# A quick measurement of the optimum: a few runs, each bounded in symbols and in branch metrics.
_QUICK_RUNS, _QUICK_SYMBOLS, _QUICK_BRANCH_METRICS = 8, 2**17, 2**22
_AMPLE_ERRORS, _FEWEST_ERRORS = 1000, 50  # a BER good to about 3%, and to 15%


def yardsticks_for(link: LinkSettings) -> tuple[Yardstick, ...]:
    """Those that exist for this link. A channel that moves has no one best filter or trellis."""
    is_shaped = link.constellation.is_shaped  # which the bounds' detectors do not use, so a receiver could beat them
    if link.outputs > 1:
        return tuple(name for name in yardsticks_for(_unmixed(link)) if name != "no equalizer")
    if link.fading is not None or link.inputs > 1:
        is_plain = link.drift_to is None and link.after is None and link.distortion == "none"
        return ("matched filter",) if is_plain and not is_shaped else ()
    if link.drift_to is not None:
        return ("no equalizer",)
    if is_shaped or link.pilots_per_period or branches(link) > MAX_BRANCHES:  # pilots too can beat the optimum
        return ("no equalizer", "best linear")
    return ("no equalizer", "best linear", "optimum")


def _unmixed(link: LinkSettings) -> LinkSettings:
    """What one stream meets. A unitary mix of two polarisations can be undone at no loss, as the noise stays white."""
    return link.replace(inputs=1, outputs=1, rotation_rate=0, complex_samples=True) if link.outputs > 1 else link


def branches(link: LinkSettings) -> int:
    """How many windows of symbols the channel can tell apart."""
    return int(len(link.constellation.points) ** len(np.trim_zeros(_linear_response(link))))


def _linear_response(link: LinkSettings) -> NDArray[np.complex128]:
    return np.convolve(taps_of(link.channel), link.after_taps)


def yardstick_errors(yardstick: Yardstick, link: LinkSettings, symbols: int) -> int:
    """The bit errors that a yardstick makes in so many symbols. Each is told the carrier's phase."""
    link = _unmixed(link)
    if yardstick == "matched filter":
        return _matched_filter_errors(link, symbols)
    link = link.replace(carrier_offset=0, linewidth=0, complex_samples=link.is_complex)
    samples, labels = Link(link).generate(symbols + 2 * EDGE)
    if yardstick == "optimum":
        decisions = Trellis.of(link).decide(samples)
    else:
        decisions = _wiener_filter(link.replace(seed=0), single_tap=yardstick == "no equalizer").decide(samples)
    return bit_errors(decisions[EDGE : EDGE + symbols], labels[EDGE : EDGE + symbols])


def _matched_filter_errors(link: LinkSettings, symbols: int) -> int:
    """With every other symbol known, a symbol meets no interference, and has the energy of all paths and antennas.

    Fading paths are drawn anew for each symbol, which gives the mean over all fades however slow the link's own are.
    """
    taps, constellation = taps_of(link.channel), link.constellation
    powers = np.tile(abs(taps[taps != 0] / gain_of(taps)) ** 2, link.inputs)
    rng = np.random.default_rng(link.seed)
    energy = np.zeros(min(symbols, _MOST_PATH_DRAWS // len(powers)))
    for power in powers:
        energy += power if link.fading is None else rng.exponential(power, len(energy))
    flat = Link(channel=[1], modulation=link.modulation, snr_db=link.snr_db, seed=link.seed, complex_samples=True)
    samples, labels = flat.generate(symbols)
    sent = constellation.points[labels]
    return bit_errors(constellation.nearest(sent + (samples - sent) / np.resize(np.sqrt(energy), symbols)), labels)


def bit_errors(decisions: Labels, labels: Labels) -> int:
    wrong = decisions ^ labels
    return int(np.bitwise_count(wrong[wrong != 0]).sum())


def _rails(signal: Signal) -> NDArray[np.float32]:
    return signal.view(np.float32).reshape(len(signal), -1).T


@dataclass(frozen=True)
class LinearFilter:
    """A fixed filter with a bias, which takes I and Q as separate inputs."""

    weights: NDArray[Any]
    """Of shape (rails, taps)."""
    bias: complex
    lead: int
    """The window of symbol k starts at sample k + lead."""
    constellation: Constellation

    def decide(self, samples: Signal) -> Labels:
        rails = np.roll(_rails(samples), -self.lead, axis=1)
        shares = [np.convolve(rail, weights[::-1], "valid") for rail, weights in zip(rails, self.weights, strict=True)]
        return self.constellation.nearest(np.sum(shares, axis=0) + self.bias)


@lru_cache(maxsize=256)
def _wiener_filter(link: LinkSettings, single_tap: bool) -> LinearFilter:
    """The unbiased filter of least squared error, fitted to a long run. A single tap only sets gain and phase."""
    taps, count = _linear_response(link), _FITTED_SYMBOLS
    reach = 0 if single_tap else min(_LEAST_REACH + _REACH_PER_TAP * len(taps), _MOST_REACH)
    lead = int(abs(taps).argmax()) - reach
    samples, labels = Link(link).generate(count + 2 * EDGE)
    rails = _rails(samples).astype(float)
    centre = rails.mean(axis=1)
    windows = sliding_window_view((rails - centre[:, None]).T, 2 * reach + 1, axis=0)[EDGE + lead :][:count]
    sent = link.constellation.points[labels[EDGE:][:count]]

    covariance = cross = np.zeros(())
    for start in range(0, count, _FITTING_BLOCK):
        inputs = windows[start:][:_FITTING_BLOCK].reshape(_FITTING_BLOCK, -1)
        covariance, cross = covariance + inputs.T @ inputs, cross + sent[start:][:_FITTING_BLOCK] @ inputs
    weights = solve(covariance, cross)
    weights *= np.vdot(sent, sent).real / np.vdot(cross, weights).real  # least squares shrinks the constellation
    weights = weights.reshape(len(rails), -1)
    return LinearFilter(weights.astype(sent.dtype), (-centre @ weights.sum(axis=1)).item(), lead, link.constellation)


@dataclass(frozen=True)
class Trellis:
    """The noiseless sample for every window of symbols, numbered as in `map_decisions`."""

    means: NDArray[np.complex128]
    size: int
    variance: float
    """Of the noise on each rail."""
    lag: int
    """Zero taps before the channel's first."""

    @classmethod
    def of(cls, link: LinkSettings) -> Self:
        constellation, taps = link.constellation.points, taps_of(link.channel)
        gain, size = gain_of(taps), len(constellation)
        filtered = np.zeros(1, np.complex64)
        for tap in np.trim_zeros(taps)[::-1] / gain:
            filtered = (filtered[:, None] + tap * constellation).ravel().astype(np.complex64)
        bent = _rails(filtered).copy()
        distort(bent, get_args(Distortion).index(link.distortion))
        after = np.trim_zeros(link.after_taps)
        windows = np.arange(branches(link))[:, None] // size ** np.arange(len(after)) % len(filtered)
        means = (bent[0] + 1j * bent[1])[windows] @ after
        snr = 10 ** (min(link.snr_db, _HIGHEST_SNR_DB) / 10)
        return cls(
            means=gain * (means if link.is_complex else means.real).astype(complex),
            size=size,
            variance=gain**2 / snr / (2 if link.is_complex else 1),
            lag=int(np.flatnonzero(_linear_response(link))[0]),
        )

    def decide(self, samples: Signal) -> Labels:
        return map_decisions(samples[self.lag :].astype(complex), self.means, self.size, self.variance)

    def union_bound(self, starts: int = 2048, longest: int = 48, beam: int = 200_000) -> float:
        """The BER at high SNR: the sum, over the error events of the trellis, of chance times bit errors.

        The sum is averaged over random messages, and leaves out the paths that are far from mattering.
        """
        states, labels = len(self.means) // self.size, np.arange(self.size)
        starts = starts * 2 // self.size
        rng = np.random.default_rng(0)
        sent = rng.integers(len(self.means), size=starts)
        message, competitor, distance, errors = np.arange(starts), sent // self.size, np.zeros(starts), np.zeros(starts)
        total, nearest = 0.0, np.inf
        for _ in range(longest):
            branch = competitor[:, None] * self.size + labels
            truth = sent[message, None]
            distance = distance[:, None] + abs(self.means[branch] - self.means[truth]) ** 2 / (4 * self.variance)
            errors = errors[:, None] + np.bitwise_count(labels ^ truth % self.size)
            merged = branch % states == truth % states
            if (events := merged & (errors > 0)).any():
                total += np.sum(errors[events] * scipy.special.ndtr(-np.sqrt(distance[events])))
                nearest = min(nearest, distance[events].min())
            row, column = np.nonzero(~merged & (distance < nearest + _NEGLIGIBLE_DISTANCE))
            if len(row) > (room := beam // self.size):
                closest = np.argpartition(distance[row, column], room)[:room]
                row, column = row[closest], column[closest]
            message, competitor = message[row], branch[row, column] % states
            distance, errors = distance[row, column], errors[row, column]
            sent = sent % states * self.size + rng.integers(self.size, size=starts)
        return float(total / starts / (self.size - 1).bit_length())


def optimum_ber(link: LinkSettings) -> float | None:
    """The lowest BER possible on a link, roughly and quickly; null where `yardsticks_for` has no optimum.

    The MAP detector is measured where errors are frequent enough to count. Elsewhere the union bound stands in.
    """
    link = _unmixed(link)
    return _optimum_ber(link.replace(seed=0, symbol_rate=None)) if "optimum" in yardsticks_for(link) else None


@lru_cache(maxsize=1024)
def _optimum_ber(link: LinkSettings) -> float:
    symbols = min(_QUICK_BRANCH_METRICS // branches(link), _QUICK_SYMBOLS)
    errors = bits = 0
    for seed in range(_QUICK_RUNS):
        errors += yardstick_errors("optimum", link.replace(seed=seed), symbols)
        bits += symbols * link.constellation.bits
        if errors >= _AMPLE_ERRORS:
            break
    return errors / bits if errors >= _FEWEST_ERRORS else Trellis.of(link).union_bound()
