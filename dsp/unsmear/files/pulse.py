"""A channel's taps from its frequency response, as an analyser sweeps it. Frequencies are in symbol rates."""

import math

import numpy as np
from numpy.typing import NDArray

from unsmear.errors import UnsmearError
from unsmear.link.settings import MAX_CHANNEL_TAPS

Floats = NDArray[np.float64]
Response = NDArray[np.complex128]

_OVERSAMPLING = 64  # points in a symbol, at which the pulse's peak is sought
_SYMBOLS = 8 * MAX_CHANNEL_TAPS  # in the inverse transform, so that no tail wraps round to the taps
_RISE_TIME = 0.2  # symbols, from 20% to 80%: a square pulse would ring at the file's last frequency
_DEVIATIONS_IN_RISE = 1.683  # of a Gaussian filter
_MOST_PRECURSORS = 32
_FAINTEST_TAP = 1e-3  # of the main cursor
_MOST_ENERGY_CUT = 1e-3  # share of the pulse's that may lie beyond the taps
_SLOWEST = 1 / (2 * MAX_CHANNEL_TAPS)  # the taps are too few to show what happens below this frequency
_BLOCKED = 0.9  # of the magnitude there: a line alone passes more below it, and not less
_FEWEST_FITTED = 16  # points from which the phase at 0 Hz is told
_FITTED_SPAN = 5  # or those up to so many times the first frequency, if they are more
_NEAR = 1.5  # times the first frequency: up to there the phase is all but straight
_MOST_TURNS = 4  # of the phase from one point of a sweep to the next
_USUAL_TURNS = 0.3  # a sweep that is fine enough for its delay has from 0 to 1, and mostly few
_INVERTED = 0.25  # turns from that, which are as unusual as a channel that inverts
_DOUBT = 20  # times the first frequency: the radians by which the fit may miss at 0 Hz, beside its standard error


def taps_of_response(frequency: Floats, response: Response) -> Floats:
    """The pulse response, one tap a symbol and through its peak."""
    pulse = _pulse(*_without_blocked_band(frequency, response))
    if not pulse.any():
        raise UnsmearError("nothing passes from its input to its output")
    cursors = np.roll(pulse, _MOST_PRECURSORS * _OVERSAMPLING - int(abs(pulse).argmax()))[::_OVERSAMPLING]
    taps, rest = cursors[:MAX_CHANNEL_TAPS], cursors[MAX_CHANNEL_TAPS:]
    if rest @ rest > _MOST_ENERGY_CUT * (cursors @ cursors):
        raise UnsmearError(f"at this symbol rate its pulse lasts longer than a channel's {MAX_CHANNEL_TAPS} taps")
    kept = np.flatnonzero(abs(taps) >= _FAINTEST_TAP * abs(taps).max())
    return taps[kept[0] : kept[-1] + 1]


def delay_of(frequency: Floats, response: Response) -> float:
    """In symbols."""
    frequency, response = _without_blocked_band(frequency, response)
    slope = np.polyfit(frequency, _phase(frequency, response)[0], 1, w=abs(response))[0]
    return float(-slope / (2 * np.pi))


def _without_blocked_band(frequency: Floats, response: Response) -> tuple[Floats, Response]:
    """Coupling capacitors block 0 Hz. Spread over a step of the sweep, that notch would be far wider than it is."""
    first = min(int(np.searchsorted(frequency, _SLOWEST)), len(frequency) - 2)
    is_blocked = (abs(response[:first]) < _BLOCKED * abs(response[first])).any()
    return (frequency[first:], response[first:]) if is_blocked else (frequency, response)


def _pulse(frequency: Floats, response: Response) -> Floats:
    """What becomes of one symbol."""
    phase, at_zero = _phase(frequency, response)
    if frequency[0] > 0:
        frequency, response, phase = (
            np.append(0, frequency),
            np.append(response[0], response),
            np.append(at_zero, phase),
        )
    grid = np.fft.rfftfreq(_SYMBOLS * _OVERSAMPLING, 1 / _OVERSAMPLING)
    channel = np.interp(grid, frequency, abs(response), right=0) * np.exp(1j * np.interp(grid, frequency, phase))
    edges = np.exp(-2 * (np.pi * grid * _RISE_TIME / _DEVIATIONS_IN_RISE) ** 2)
    return _OVERSAMPLING * np.fft.irfft(channel * edges * np.sinc(grid))


def _phase(frequency: Floats, response: Response) -> tuple[Floats, float]:
    """Unwrapped, and that at 0 Hz, where the response is real.

    Even steps hide the whole turns that a long delay makes in each. Only the right number leads back to a real value.
    """
    phase, step = _unwrapped(frequency, np.angle(response)), frequency[1] - frequency[0]
    fitted = slice(max(_FEWEST_FITTED, int(np.searchsorted(frequency, _FITTED_SPAN * frequency[0]))))
    if len(frequency) >= _FEWEST_FITTED and np.allclose(np.diff(frequency[fitted]), step, rtol=0.01, atol=0):
        # A delay turns the phase with the frequency, and the skin effect with its root.
        (slope, _, start), covariance = np.polyfit(np.sqrt(frequency[fitted]), phase[fitted], 2, cov=True)
        hidden = np.arange(_MOST_TURNS)
        starts = start + 2 * np.pi * hidden * frequency[0] / step
        half_turns = np.round(starts / np.pi)
        misses, is_inverted = abs(starts - np.pi * half_turns), half_turns % 2
        oddness = abs(hidden - slope * step / (2 * np.pi) - _USUAL_TURNS) + _INVERTED * is_inverted
        turns = np.argmin(misses + (_DOUBT * frequency[0] + 3 * np.sqrt(covariance[-1, -1])) * oddness)
        phase = phase - 2 * np.pi * turns * (frequency - frequency[0]) / step
    near = frequency <= max(frequency[1], _NEAR * frequency[0])
    at_zero = np.polyfit(frequency[near], phase[near], 1)[1]
    return phase, np.pi * round(at_zero / np.pi)


def _unwrapped(frequency: Floats, wrapped: Floats) -> Floats:
    """Each phase nearest to what the delay so far predicts: in a logarithmic sweep, one step spans many turns."""
    phase, slope = wrapped.copy(), 0.0
    for index in range(1, len(phase)):
        predicted = phase[index - 1] + slope * (frequency[index] - frequency[index - 1])
        phase[index] = predicted + math.remainder(wrapped[index] - predicted, 2 * math.pi)
        slope = (phase[index] - phase[0]) / (frequency[index] - frequency[0])
    return phase
