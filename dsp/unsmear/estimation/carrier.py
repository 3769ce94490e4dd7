"""The carrier of a block of samples, at one sample a symbol. Frequencies are in cycles a symbol.

The modulation is taken off first, by the symbols or by a power. That leaves a spectral line in noise.
"""

from typing import Any

import numpy as np
import scipy  # which loads each of its parts at the first use
from numpy.typing import NDArray

from unsmear.constellation import Constellation
from unsmear.estimation.spectrum import spectral_line

PHASE_WINDOW = 129
"""Symbols averaged for a phase: it is then good to 0.06 rad at 0 dB, and follows an oscillator's wander."""

_HIGHEST_POWER = 4  # of the modulus: beyond it, a few peaks would outweigh all other samples
_FREQUENCY_LAG = 4  # symbols between the phases compared: BPSK may then be a sixteenth of the symbol rate off


def moving_mean(values: NDArray[Any], window: int = PHASE_WINDOW) -> NDArray[Any]:
    """Along the last axis, of the values on both sides."""
    return np.asarray(scipy.ndimage.uniform_filter1d(values, window))


def aided_carrier(samples: NDArray[Any], symbols: NDArray[Any]) -> NDArray[Any]:
    """The slow turn of the samples against the symbols, of which unknown ones are zero. Real samples have none.

    Of several columns, it is that of the one which follows the symbols best.
    """
    if np.isrealobj(samples):
        return np.ones(len(samples), np.float32)
    lines = moving_mean(samples.reshape(len(samples), -1).T * symbols.conj())
    return np.asarray(np.exp(1j * np.angle(lines[abs(lines).sum(axis=1).argmax()])))


def unmodulated(samples: NDArray[Any], constellation: Constellation) -> NDArray[Any]:
    """A power of the samples that has a line at the carrier times the constellation's symmetry."""
    order = constellation.symmetry
    power = 2 if constellation.has_constant_modulus else min(order, _HIGHEST_POWER)  # outer points make QAM's line
    return np.asarray(np.sign(samples) ** order * abs(samples) ** power)


def blind_carrier(samples: NDArray[Any], constellation: Constellation, window: int, sweeps: bool) -> NDArray[Any]:
    """The carrier but for a turn of the constellation's symmetry, after Viterbi and Viterbi. Real samples have none.

    The frequency is taken from the whole block. If it `sweeps` it is followed, which needs the strong line of PSK.
    """
    if np.isrealobj(samples):
        return np.ones(len(samples), np.float32)
    order = constellation.symmetry
    line = unmodulated(samples, constellation) * np.mean(constellation.points**order).conj()
    if sweeps:
        ramp = np.cumsum(np.angle(moving_mean(line * np.roll(line, _FREQUENCY_LAG).conj()))) / _FREQUENCY_LAG
    else:
        ramp = 2 * np.pi * spectral_line(line)[1] * np.arange(len(line))
    wander = np.unwrap(np.angle(moving_mean(line * np.exp(-1j * ramp), window)))
    return np.asarray(np.exp(1j * (ramp + wander) / order))
