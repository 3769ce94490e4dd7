"""Which ports of a network are a channel's input and output. Frequencies are in symbol rates."""

from collections.abc import Sequence

import numpy as np

from unsmear.errors import UnsmearError
from unsmear.files.pulse import Floats, Response, delay_of

Ports = tuple[int, ...]
"""Counted from 0: in and out, or in+, in-, out+ and out-."""

LOW_BAND = 0.05
"""Up to here even a lossy line passes more than it couples. From further up, the response at 0 Hz cannot be told."""

_LEAST_THROUGH = 0.25  # somewhere in the low band: more than a tightly coupled pair's crosstalk
_MOST_CONVERTED = 0.1  # of a pair's differential energy, into the common mode: a skew of 0.4 symbols gives about this
_NEGLIGIBLE = 1e-4  # of the channel's energy: it moves a tap by a hundredth
_SHORTEST_TIMED = 8  # symbols of delay, below which the two ends' crosstalk arrives together
_MOST_LAGS = 64  # symbols by which a pair's two modes may differ in delay
_CLEARLY_FARTHER = 0.7  # between two values of `_farness`: most of the way from no evidence to certainty


class UnclearPortsError(UnsmearError):
    """The user must say."""

    def __init__(self, cause: str, option: str = "ports") -> None:
        super().__init__(f"{cause}: pass {option} as in,out or in+,in-,out+,out-, such as 1,3,2,4")
        self.cause = cause


def between(matrices: Response, ports: Sequence[int]) -> Response:
    """The response from one port to another, or the differential one from a pair to another."""
    half = len(ports) // 2
    signs = np.array([1, -1][:half])
    return np.asarray(signs @ matrices[:, ports[half:]][:, :, ports[:half]] @ signs / half)


def guessed_pairs(frequency: Floats, matrices: Response) -> Ports:
    """Of a single-ended 4-port whose port 1 is an input."""
    passed = abs(matrices[frequency <= LOW_BAND]).max(axis=0)
    out = 1 + int(passed[1:, 0].argmax())
    lower, upper = (port for port in (1, 2, 3) if port != out)
    lines = [(near, far) for near, far in ((lower, upper), (upper, lower)) if passed[far, near] > _LEAST_THROUGH]
    if passed[out, 0] <= _LEAST_THROUGH or not lines:
        raise UnclearPortsError("it has no two lines that run through, so it may be crosstalk")
    band = slice(int(np.searchsorted(frequency, 1 / 2)) + 1)
    frequency, matrices = frequency[band], matrices[band]
    usual, *other = choices = [(0, near, out, far) for near, far in lines]
    differential, widths = between(matrices, usual), np.gradient(frequency)
    energy = widths @ abs(differential) ** 2
    if other and widths @ abs(between(matrices, other[0]) - differential) ** 2 > _NEGLIGIBLE * energy:
        farness = [_farness(frequency, matrices[:, ports[3], 0], matrices[:, out, 0]) for ports in choices]
        if abs(farness[0] - farness[1]) < _CLEARLY_FARTHER:
            raise UnclearPortsError(f"it does not show whether port {lower + 1} or {upper + 1} is the second input")
        usual = choices[int(np.argmax(farness))]
    converted = matrices[:, usual[2:]][:, :, usual[:2]].sum(axis=1) @ [0.5, -0.5]
    if widths @ abs(converted) ** 2 > _MOST_CONVERTED * energy:
        raise UnclearPortsError("its two lines differ too much to be a pair, so it may be in mixed mode")
    return usual


def _farness(frequency: Floats, crosstalk: Response, through: Response) -> float:
    """1 for crosstalk that arrives with the signal, as at the far end; -1 for other; 0 where that cannot be told."""
    if (delay := delay_of(frequency, through)) < _SHORTEST_TIMED:
        return 0
    reach, widths = min(int(delay / 4), _MOST_LAGS), np.gradient(frequency)
    turns = np.exp(2j * np.pi * np.outer(np.arange(-reach, reach + 1), frequency))
    on_time = np.sum(abs(turns @ (widths * crosstalk * np.exp(-1j * np.angle(through)))) ** 2)
    whole = widths @ abs(crosstalk) ** 2
    return float((2 * on_time - whole) / (whole + _NEGLIGIBLE * widths @ abs(through) ** 2))
