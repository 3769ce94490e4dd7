"""The simulated link's signal path. Its only state is two whole numbers: the carrier's phase and the fading's clock."""

from typing import NamedTuple

import numpy as np
from numpy import float32, int64, uint64
from numpy.typing import NDArray

from unsmear.jit.compiling import kernel
from unsmear.link.fading import Fading, advance, draw_gains
from unsmear.link.randomness import phasor, polynomial, random_bytes, random_normals, random_word, turns_of

Rails = NDArray[float32]
"""A signal of shape (rails, length): I, then Q if there is one."""

UNDISTORTED, CUBIC, SATURATING, FOLDED, AMPLIFIER = range(5)

_CHUNK = 1024  # short enough that every pass over it stays in the first-level cache
_LEAST_POWER = float32(1e-6)  # halfway between two opposite channels, nothing is left to scale
_TANH_SATURATED = float32(9)  # from here on tanh is 1 in float32
# The distortions usual in papers on neural equalizers: x + 0.2x² - 0.1x³, and that plus 0.5 cos πx.
_FOLD_DEPTH = float32(0.5)
_CUBIC = (float32(-0.1), float32(0.2), float32(1), float32(0))
# A solid-state amplifier: Rapp's curve of smoothness 2 for the modulus, and the form of Saleh's for the phase.
_SATURATED_POWER = float32(2)  # a back-off of 3 dB, which bends the corners of 16-QAM well out of their cells
_SATURATED_TURN = float32(1 / 12)  # 30°, of which half is reached where the input has the saturated power
_TANH_NUMERATOR = (float32(1), float32(378), float32(17325), float32(135135))
_TANH_DENOMINATOR = (float32(28), float32(3150), float32(62370), float32(135135))


class LinkPlan(NamedTuple):
    """A link's settings, as numbers. Phases count 2⁶⁴ to the turn, so they wrap exactly for ever."""

    symbol_key: uint64
    noise_key: uint64
    points: Rails
    label_bounds: NDArray[uint64]
    """The least random word that draws each label, or empty if random bits make one."""
    taps: Rails
    """Of unit gain."""
    drift_taps: Rails
    """Of unit gain, or empty."""
    drift_overlap: float32
    """The inner product of the two sets of taps."""
    drift_phase: uint64
    drift_step: uint64
    distortion: int
    after_taps: Rails
    """Or empty."""
    carrier_phase: NDArray[uint64]
    """One number, extrapolated back to symbol 0, to which the phase noise is added as it is drawn."""
    carrier_step: uint64
    phase_noise_key: uint64
    phase_noise_deviation: float32
    """Of a symbol's step, in turns."""
    gain: float32
    noise_deviation: float32
    """On each rail."""


@kernel
def transmit(
    plan: LinkPlan, fading: Fading | None, start: int, samples: NDArray[float32], labels: NDArray[np.uint8]
) -> None:
    """Fill `labels` and `samples`, whose rails are interleaved, from symbol `start` on.

    `fading` stands apart from the plan, since numba then compiles none of it for a link that does not fade.
    """
    rails = len(plan.taps)
    memory = max(plan.taps.shape[1], plan.drift_taps.shape[1]) - 1
    lead = max(plan.after_taps.shape[1] - 1, 0)  # samples that are made again, so that no filter has a state
    for done in range(0, len(labels), _CHUNK):
        first = start + done
        symbols = _draw_symbols(plan, first, memory + lead, labels[done : done + _CHUNK])
        if fading is not None:
            advance(fading, -lead)
        signal = _filter(symbols, memory, plan.taps, fading)
        if plan.drift_taps.size:
            _drift(plan, first - lead, signal, _filter(symbols, memory, plan.drift_taps, fading))
        if fading is not None:
            advance(fading, signal.shape[1])
        distort(signal, plan.distortion)
        if plan.after_taps.size:
            signal = _filter(signal, lead, plan.after_taps, None)
        if plan.carrier_step or plan.carrier_phase[0] or plan.phase_noise_deviation:
            _rotate(plan, first, signal)
        _add_noise(plan, first, signal, samples[rails * done : rails * (done + _CHUNK)])


@kernel
def _draw_symbols(plan: LinkPlan, first: int, memory: int, labels: NDArray[np.uint8]) -> Rails:
    """Fill `labels`, and give their points after those of the `memory` symbols before."""
    drawn = random_bytes(plan.symbol_key, first - memory, memory + len(labels))
    drawn &= np.uint8(plan.points.shape[1] - 1)
    for k in range(len(drawn) if len(plan.label_bounds) else 0):
        word = random_word(plan.symbol_key, first - memory + k)
        drawn[k] = np.searchsorted(plan.label_bounds, word, side="right") - 1
    latest = drawn[memory:]
    for k in range(len(labels)):
        labels[k] = latest[k]
    symbols = np.empty((len(plan.points), len(drawn)), float32)
    for rail in range(len(symbols)):
        levels, row = plan.points[rail], symbols[rail]
        for k in range(len(drawn)):
            row[k] = levels[drawn[k]]
    symbols[:, : max(memory - first, 0)] = 0  # silence before the first symbol
    return symbols


@kernel
def _filter(symbols: Rails, memory: int, taps: Rails, fading: Fading | None) -> Rails:
    signal = np.zeros((len(taps), symbols.shape[1] - memory), float32)
    for lag in range(taps.shape[1]):
        path, start = symbols, memory - lag
        if fading is not None and (taps[0, lag] or taps[1, lag]):
            path, start = _faded(fading, lag, symbols, start, signal.shape[1]), 0
        for tap_rail in range(len(taps)):
            for path_rail in range(len(path)):
                tap = -taps[1, lag] if tap_rail and path_rail else taps[tap_rail, lag]  # j·j = -1
                total, delayed = signal[tap_rail ^ path_rail], path[path_rail, start:]
                for k in range(len(total) if tap else 0):
                    total[k] += tap * delayed[k]
    return signal


@kernel
def _faded(fading: Fading, lag: int, symbols: Rails, start: int, count: int) -> Rails:
    """The `count` symbols from `start` on, each times the gain that the tap at `lag` has as it passes."""
    path = np.empty((2, count), float32)
    draw_gains(fading, lag, path)
    real, imaginary, in_phase, quadrature = path[0], path[1], symbols[0, start:], symbols[-1, start:]
    has_quadrature = float32(len(symbols) - 1)
    for k in range(count):
        i, q = in_phase[k], has_quadrature * quadrature[k]
        real[k], imaginary[k] = real[k] * i - imaginary[k] * q, real[k] * q + imaginary[k] * i
    return path


@kernel
def _drift(plan: LinkPlan, first: int, signal: Rails, drifted: Rails) -> None:
    """Glide between two channels' outputs along a raised cosine, at constant power."""
    for rail in range(len(signal)):
        original, final = signal[rail], drifted[rail]
        for k in range(len(original)):
            cosine, _ = phasor(turns_of(plan.drift_phase + uint64(first + k) * plan.drift_step))
            near, far = float32(1) + cosine, float32(1) - cosine
            power = near * near + far * far + float32(2) * near * far * plan.drift_overlap
            original[k] = (near * original[k] + far * final[k]) / np.sqrt(max(power, _LEAST_POWER))


@kernel
def distort(signal: Rails, distortion: int) -> None:
    """Apply a memoryless nonlinearity in place."""
    values = signal.reshape(-1)
    if distortion == AMPLIFIER:
        _amplify(signal[0], signal[1])
    elif distortion == CUBIC:
        for k in range(len(values)):
            values[k] = polynomial(_CUBIC, values[k])
    elif distortion == SATURATING:
        for k in range(len(values)):
            values[k] = _tanh(values[k])
    elif distortion == FOLDED:
        for k in range(len(values)):
            turns = float32(0.5) * values[k]
            values[k] = polynomial(_CUBIC, values[k]) + _FOLD_DEPTH * phasor(turns - np.rint(turns))[0]


@kernel
def _amplify(real: NDArray[float32], imaginary: NDArray[float32]) -> None:
    for k in range(len(real)):
        i, q = real[k], imaginary[k]
        drive = (i * i + q * q) / _SATURATED_POWER
        gain = float32(1) / np.sqrt(np.sqrt(float32(1) + drive * drive))
        cosine, sine = phasor(_SATURATED_TURN * drive / (float32(1) + drive))
        real[k], imaginary[k] = gain * (cosine * i - sine * q), gain * (sine * i + cosine * q)


@kernel
def _tanh(x: float32) -> float32:
    """To float32's precision: a Padé approximant at x/2, then the doubling formula."""
    half = float32(0.5) * min(max(x, -_TANH_SATURATED), _TANH_SATURATED)
    of_half = half * polynomial(_TANH_NUMERATOR, half * half) / polynomial(_TANH_DENOMINATOR, half * half)
    return float32(2) * of_half / (float32(1) + of_half * of_half)


@kernel
def _rotate(plan: LinkPlan, first: int, signal: Rails) -> None:
    real, imaginary = signal[0], signal[1]
    phases = _walk(plan, first, len(real))
    for k in range(len(real)):
        cosine, sine = phasor(turns_of(phases[k] + uint64(first + k) * plan.carrier_step))
        real[k], imaginary[k] = cosine * real[k] - sine * imaginary[k], sine * real[k] + cosine * imaginary[k]


@kernel
def _walk(plan: LinkPlan, first: int, count: int) -> NDArray[uint64]:
    """The carrier's phase at each symbol, its offset aside: a Wiener process."""
    phases, phase = np.empty(count, uint64), plan.carrier_phase[0]
    if plan.phase_noise_deviation:
        steps = random_normals(plan.phase_noise_key, first, count)
        for k in range(count):
            phases[k] = phase
            # In two stages, since a step of over half a turn would not fit the integer.
            phase += uint64(int64(steps[k] * plan.phase_noise_deviation * float32(2.0**56))) << uint64(8)
        plan.carrier_phase[0] = phase
    else:
        for k in range(count):
            phases[k] = phase
    return phases


@kernel
def _add_noise(plan: LinkPlan, first: int, signal: Rails, samples: NDArray[float32]) -> None:
    noise = random_normals(plan.noise_key, len(signal) * first, len(samples))
    real, imaginary = signal[0], signal[-1]
    if len(signal) == 1:
        for k in range(len(real)):
            samples[k] = plan.gain * real[k] + plan.noise_deviation * noise[k]
    else:
        for k in range(len(real)):
            samples[2 * k] = plan.gain * real[k] + plan.noise_deviation * noise[2 * k]
            samples[2 * k + 1] = plan.gain * imaginary[k] + plan.noise_deviation * noise[2 * k + 1]
