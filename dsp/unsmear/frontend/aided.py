"""The clock's aided detector, which uses known symbols and decisions. It needs no excess bandwidth.

The channel is fitted to the latest symbols and compared with an earlier fit, the anchor. The delay between the two is
the timing error, and a Kalman filter follows it. The anchor stays, so the equalizer cannot hide a drift by adapting.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from unsmear.estimation.channel import ChannelFit
from unsmear.estimation.cholesky import Complexes
from unsmear.fields import Count, NonNegative, Real, Reals
from unsmear.frontend.recovery import STEP
from unsmear.frontend.tracker import BLOCK, POINT, LineTracker

FITTED = 256
"""Symbols in a fit: the carrier's phase is steady over them."""
SPAN = 20
"""Symbols that the fitted channel lasts. What lies beyond only adds noise."""

_FREQUENCIES = 2 * np.fft.fftfreq(4 * SPAN)  # cycles a symbol
_NEWTON_STEPS = 3
_FREEDOM = 8  # taps over which a misfit is taken to be spread: noise reaches all of them, but fading only the paths
_MOVED = 3  # times the misfit that noise explains: the channel has changed, and needs a new anchor
_UNKNOWN = 1 / 12  # the variance of a timing that may be anything
_HARMLESS = 1 / 25  # of the equalizer's MSE: a variance of the timing that adds an eighth to that
_SURE_LINE = 5e-4  # the variance of a line that stands 14 dB above its noise: a fainter one may slip
_FIRST_SPREAD = np.diag([0.1, 2e-4]) ** 2  # of the timing in symbols, and of its rate: what crystals differ by
_WANDER = np.diag([1e-3, 3e-6]) ** 2  # of the same two, in a step: several times a crystal's, to follow it closely
_MEMORY = 8  # measurements over which the two detectors are compared
_LONGEST_WAIT = 7  # steps between measurements, while those show nothing harmful


class Response(NamedTuple):
    """A channel's spectrum, with a column for each path from an output to an input."""

    spectrum: Complexes
    noise: float
    """The share of its energy that is the fit's error."""

    @classmethod
    def of(cls, fit: ChannelFit) -> Self:
        """From a fit to two samples a symbol."""
        symbols, streams = fit.symbols, len(fit.noises)
        taps = (symbols.inverse @ fit.projections)[:-1].reshape(-1, SPAN, 2, streams // 2)[:, ::-1]
        taps = taps.transpose(1, 2, 0, 3).reshape(2 * SPAN, -1) * np.resize(_weights(fit), taps[:, 0, 0].size)
        error = symbols.inverse.diagonal().real[:-1].sum() * (fit.noises.reshape(2, -1) * _weights(fit) ** 2).sum()
        return cls(np.fft.fft(taps, len(_FREQUENCIES), axis=0), float(error / np.vdot(taps, taps).real))

    def peak(self) -> float:
        """The delay of the strongest path, in symbols."""
        padded = np.insert(self.spectrum, 2 * SPAN, np.zeros((60 * SPAN, 1)), axis=0)
        return float((abs(np.fft.ifft(padded, axis=0)) ** 2).sum(axis=1).argmax() / 32)

    def lateness(self, anchor: Complexes) -> tuple[float, float, bool]:
        """By how many symbols it lags the anchor; the variance of that; and whether it has changed in other ways."""
        cross, delay = np.vecdot(anchor, self.spectrum), 0.0
        sizes = abs(cross)
        slopes = 2 * np.pi * (_FREQUENCIES - _FREQUENCIES @ sizes / sizes.sum())
        curvature = slopes**2 @ sizes / sizes.sum()
        for _ in range(_NEWTON_STEPS):
            turned = cross * np.exp(1j * slopes * delay)
            delay -= (slopes @ turned / turned.sum()).imag / curvature
        misfit = np.vdot(anchor, anchor).real * np.vdot(self.spectrum, self.spectrum).real / abs(turned.sum()) ** 2 - 1
        variance = max(misfit, self.noise) / (_FREEDOM * curvature)
        if not (variance < _UNKNOWN and abs(delay) < 1):
            return 0.0, _UNKNOWN, True
        return float(np.float32(delay)), float(np.float32(variance)), misfit > _MOVED * 2 * self.noise


def _weights(fit: ChannelFit) -> Reals:
    """For each input, so that all have the same noise."""
    return np.asarray(fit.noises.reshape(2, -1).mean(axis=0) ** -0.5)


def line_variance(tracker: LineTracker) -> float:
    """Of the timing that the blind detector gives, in square symbols."""
    return 1 / max(8 * np.pi**2 * tracker.snr, 1 / _UNKNOWN)


@dataclass(kw_only=True)
class AidedClock:
    """It takes over from the blind detector while that one's jitter is harmful, and larger than its own."""

    anchor: Reals | None = None
    """A `Response`'s spectrum, with I and Q in turn."""
    anchor_lateness: Real = 0.0
    covariance: Reals = field(default_factory=_FIRST_SPREAD.copy)
    """Of the timing and its rate, once the last measurement had been acted on."""
    jitter: NonNegative = 0.0
    """The mean square of its timing errors."""
    wait: Count = 0
    waited: Count = 0
    """Steps that are to pass between measurements, and that have."""

    @staticmethod
    def is_needed(tracker: LineTracker, variance: float, mse: float) -> bool:
        """Whether the line jitters by more than this, and harms an equalizer with this MSE."""
        return line_variance(tracker) > max(variance, min(_HARMLESS * mse, _SURE_LINE))

    def is_due(self, tracker: LineTracker, mse: float) -> bool:
        """Call in each pause while the equalizer is locked."""
        self.waited += 1
        if not (tracker.is_aided or self.is_needed(tracker, 0, mse)):
            self.anchor = None
            return False
        return self.waited > self.wait

    def follow(self, tracker: LineTracker, response: Response, mse: float) -> None:
        """Act on the response of the latest symbols."""
        elapsed, self.waited = self.waited, 0
        if self.anchor is None or self.anchor.shape != response.spectrum.view(float).shape:
            self._anchor(response, 0.0)
            return
        lateness, variance, has_moved = response.lateness(self.anchor.view(complex))
        lateness = lateness + self.anchor_lateness if tracker.is_aided else 0.0
        self.jitter += (variance + lateness**2 - self.jitter) / (_MEMORY if self.jitter else 1)
        if has_moved or not tracker.is_aided:
            self._anchor(response, lateness)
        if tracker.is_aided:
            self._correct(tracker, lateness, variance, elapsed)
        is_better = self.jitter < line_variance(tracker)
        is_calm = is_better == tracker.is_aided and lateness**2 < max(_HARMLESS * mse / _MEMORY, variance)
        self.wait = min(self.wait + 1, _LONGEST_WAIT) if is_calm else 0
        if is_better and not tracker.is_aided:
            self.take_over(tracker, 0.0, _FIRST_SPREAD)
        elif tracker.is_aided and not is_better:
            self.hand_back(tracker)

    def take_over(self, tracker: LineTracker, drift: float, covariance: Reals) -> None:
        """At the line's rate, less the `drift` of the symbols at that rate."""
        tracker.is_aided, tracker.rate = True, (tracker.finder.frequency / POINT - float(np.float32(drift))) * BLOCK
        self.covariance = covariance.astype(np.float32).astype(float)

    def hand_back(self, tracker: LineTracker) -> None:
        """To the blind detector, which coasts at the present rate unless it has a line."""
        if tracker.is_aided and not tracker.finder.found:
            tracker.finder.frequency = tracker.rate * POINT / BLOCK
        tracker.is_aided, self.anchor = False, None

    def _anchor(self, response: Response, lateness: float) -> None:
        self.anchor, self.anchor_lateness = response.spectrum.astype(np.complex64).astype(complex).view(float), lateness

    def _correct(self, tracker: LineTracker, lateness: float, variance: float, steps: int) -> None:
        ahead, measured = np.array([[1, steps * STEP], [0, 1]]), np.array([1, -FITTED / 2])
        covariance = ahead @ self.covariance @ ahead.T + steps * _WANDER
        gain = covariance @ measured / (measured @ covariance @ measured + variance)
        self.covariance = (covariance - np.outer(gain, measured @ covariance)).astype(np.float32).astype(float)
        timing, drift = np.nan_to_num(gain * lateness).astype(np.float32).tolist()
        tracker.nudge, tracker.rate = -timing, tracker.rate - drift * BLOCK
        tracker.turns_seen -= timing
