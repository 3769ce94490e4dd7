"""A linear filter fitted to a stretch of samples as a whole: a second opinion that can learn no pattern."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import NO_LABEL, Constellation, Labels, Reference
from unsmear.estimation.carrier import PHASE_WINDOW, aided_carrier, blind_carrier, unmodulated
from unsmear.estimation.least_squares import solve
from unsmear.files.samples import Sliceable, excerpt, windows_of

OPEN = 0.8
"""Of a closed eye's MSE: some 10% of the decisions on a rail are wrong, which still trains and steers."""
BLIND_REACH = 48
"""Symbols on either side that a blind filter sees, for long echoes. Its delay may be any within them."""

_SYMBOLS_PER_TAP = 24  # with fewer, a filter can bend noise into something like symbols
_MOST_TAPS = 192  # of all inputs together: the work grows with their square
_NOISE_FLOOR = 1e-3  # of the samples' power: directions weaker than this hold only noise
_REFITS = 8  # to the filter's own decisions, after which they hardly change
_CHECKING_REACH = 16  # symbols on either side
_CLEAN = 0.65  # of a closed eye's MSE: some 5% of the decisions on a rail are wrong
_BLIND_SYMBOLS = 24_000  # enough for a hundred taps on PAM-4
_SHORT_REACH = 3  # symbols: a shaped constellation is so like noise that it can settle only a few taps
_LINE_SNR = 40  # of the carrier's line in the window that gives its phase, which is then good to 0.03 rad
_BLIND_STEPS = 25  # the eye opens within ten, if at all


class BlockFilter:
    """The outputs that linear filters can give, for a window of samples around each of many symbols."""

    def __init__(self, windows: NDArray[Any]) -> None:
        self._windows = windows.astype(np.complex64 if np.iscomplexobj(windows) else np.float32, order="C")
        gram = self._windows.conj().T @ self._windows
        self._inverse = solve(gram, np.eye(len(gram)), _NOISE_FLOOR * len(windows)).astype(gram.dtype)

    def weights(self, target: NDArray[Any]) -> NDArray[Any]:
        """Those of the filter that comes closest to `target`, in the order of a window."""
        return np.asarray(self._inverse @ (target.conj().astype(self._windows.dtype) @ self._windows).conj())

    def fit(self, target: NDArray[Any]) -> NDArray[Any]:
        """That filter's output, at unit power."""
        output = self._windows @ self.weights(target)
        return np.asarray(output / (output.std() or 1))

    def refine(self, output: NDArray[Any], constellation: Constellation, carrier: NDArray[Any]) -> NDArray[Any]:
        """Fit to the output's own decisions again and again, and return it without its carrier."""
        for _ in range(_REFITS):
            steady = output / carrier
            turn = carrier * aided_carrier(steady, constellation.modulate(constellation.nearest(steady)))
            output = self.fit(constellation.modulate(constellation.nearest(output / turn)) * turn)
        output = output / turn
        return np.asarray(output if constellation.is_complex else output.real)


def closed_eye_mse(constellation: Constellation) -> float:
    """The MSE against the nearest points of values that are spread evenly between them."""
    return constellation.rails * constellation.half_gap**2 / 3


def _closure(output: NDArray[Any], constellation: Constellation) -> float:
    errors = output - constellation.modulate(constellation.nearest(output))
    return float(np.mean(abs(errors) ** 2)) / closed_eye_mse(constellation)


def clean_decisions(
    samples: Sliceable,
    per_symbol: int,
    start: int,
    guide: Labels | Reference,
    constellation: Constellation,
    period: int,
) -> Reference | None:
    """What the samples hold where `guide` roughly tells it, with doubtful ones unknown; null if the eye is closed.

    The symbols may repeat after `period`, and a long filter could bend those few into any others.
    """
    points, reach = constellation.modulate(guide), min(_CHECKING_REACH, period // _SYMBOLS_PER_TAP // 2)
    windows = _guided_windows(samples, per_symbol, start, points, reach)
    if np.iscomplexobj(windows):  # I and Q are separate inputs, or a skew between them would pass for other symbols
        windows = np.hstack([windows, windows.conj()])
    filters = BlockFilter(windows)
    output = filters.fit(points)
    output = filters.refine(output, constellation, aided_carrier(output, points))
    if _closure(output, constellation) > _CLEAN:
        return None
    labels = constellation.nearest(output).astype(np.int16)
    labels[abs(output - constellation.modulate(labels)) > constellation.half_gap / 2] = NO_LABEL
    return labels


def trained_filter(
    samples: Sliceable, per_symbol: int, start: int, labels: Reference, constellation: Constellation
) -> NDArray[Any]:
    """Weights for a window of samples that has a symbol's own in its middle, fitted to the labels from `start` on."""
    points = constellation.modulate(labels)
    return BlockFilter(_guided_windows(samples, per_symbol, start, points, _CHECKING_REACH)).weights(points)


def blind_decisions(samples: Sliceable, per_symbol: int, stretch: range, constellation: Constellation) -> Labels | None:
    """The first decisions of a stretch, from the filter whose output is least like noise; null if its eye is closed.

    This is the super-exponential algorithm of Shalvi and Weinstein. Unlike CMA's gradient, it is as fast on a narrow
    channel as on a flat one.
    """
    line, priors = unmodulated(constellation.points, constellation), constellation.priors
    faintness = float(priors @ abs(line) ** 2) / max(float(abs(priors @ line)) ** 2, _NOISE_FLOOR)
    window, best, least = max(round(_LINE_SNR * faintness), 2 * PHASE_WINDOW), None, OPEN
    for reach in (BLIND_REACH, _SHORT_REACH):
        windows, own = _windows(samples, per_symbol, stretch[:_BLIND_SYMBOLS], reach)
        filters = BlockFilter(windows)
        for output in own[:: max(per_symbol // 2, 1)]:
            for _ in range(_BLIND_STEPS):
                gaussian_share = 2 * output + np.mean(output**2) * output.conj()
                output = filters.fit(gaussian_share - abs(output) ** 2 * output)
            output = filters.refine(output, constellation, blind_carrier(output, constellation, window, sweeps=False))
            if (share := _closure(output, constellation)) < least:
                best, least = constellation.nearest(output), share
        if best is not None:
            break
    return best


def _guided_windows(samples: Sliceable, per_symbol: int, start: int, points: NDArray[Any], reach: int) -> NDArray[Any]:
    """The windows of the symbols from `start` on, without the carrier that their points show."""
    windows, own = _windows(samples, per_symbol, range(start, start + len(points)), reach)
    return np.asarray(windows * aided_carrier(own.T, points).conj()[:, None])


def _windows(samples: Sliceable, per_symbol: int, stretch: range, reach: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """A row for each symbol with the samples up to `reach` symbols around it; and a row for each of its own samples."""
    inputs = samples[:1].size
    side = min(reach * per_symbol, min(len(stretch) // _SYMBOLS_PER_TAP, _MOST_TAPS) // 2 // inputs)
    received = excerpt(samples, stretch.start * per_symbol - side, stretch.stop * per_symbol + side)
    windows = windows_of(received, 2 * side + per_symbol, per_symbol)
    return windows, windows[:, side * inputs : (side + per_symbol) * inputs].T
