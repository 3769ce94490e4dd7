"""The detector of least bit error probability for a known channel (Bahl, Cocke, Jelinek and Raviv).

A branch of the trellis is a window of labels, read as a number in base `size` with the newest label last.
It leaves state `branch // size` for state `branch % states`.
"""

import math

import numpy as np
from numpy.typing import NDArray

from unsmear.jit.compiling import kernel

Table = NDArray[np.float64]
Complexes = NDArray[np.complex128]

# Windows bound the memory. Their margins are far longer than an error event.
_WINDOW, _MARGIN = 1024, 64
# Leaving out states that are this unlikely saves most of the work on long channels.
_NEGLIGIBLE = 1e-14
_LEAST_LOG_LIKELIHOOD = -200.0  # so that an outlier cannot bring every path to zero


@kernel
def map_decisions(samples: Complexes, means: Complexes, size: int, variance: float) -> NDArray[np.uint8]:
    """Labels made of the likeliest value of each bit, given each branch's mean and the noise variance on a rail."""
    decisions = np.empty(len(samples), np.uint8)
    forward = np.empty((_WINDOW + 2 * _MARGIN + 1, len(means) // size))
    for start in range(0, len(samples), _WINDOW):
        first = max(start - _MARGIN, 0)
        window = samples[first : start + _WINDOW + _MARGIN]
        _run_forward(window, means, size, variance, forward)
        decided = _run_backward(window, means, size, variance, forward)
        for k in range(start, min(start + _WINDOW, len(samples))):
            decisions[k] = decided[k - first]
    return decisions


@kernel
def _likelihood(error: complex, variance: float) -> float:
    return math.exp(max((error.real**2 + error.imag**2) * (-0.5 / variance), _LEAST_LOG_LIKELIHOOD))


@kernel
def _run_forward(samples: Complexes, means: Complexes, size: int, variance: float, forward: Table) -> None:
    """Fill row k with the probability of each state, given the samples before k."""
    states = forward.shape[1]
    forward[0] = 1 / states
    for k in range(len(samples)):
        forward[k + 1] = 0
        total = 0.0
        for state in range(states):
            if forward[k, state] > _NEGLIGIBLE:
                for branch in range(state * size, (state + 1) * size):
                    weight = forward[k, state] * _likelihood(samples[k] - means[branch], variance)
                    forward[k + 1, branch % states] += weight
                    total += weight
        for state in range(states):
            forward[k + 1, state] *= 1 / total


@kernel
def _run_backward(
    samples: Complexes, means: Complexes, size: int, variance: float, forward: Table
) -> NDArray[np.uint8]:
    states = forward.shape[1]
    later, earlier, posterior = np.ones(states), np.empty(states), np.empty(size)
    decisions = np.empty(len(samples), np.uint8)
    for k in range(len(samples) - 1, -1, -1):
        earlier[:] = 0
        posterior[:] = 0
        for state in range(states):
            if forward[k, state] > _NEGLIGIBLE:
                for label in range(size):
                    branch = state * size + label
                    weight = _likelihood(samples[k] - means[branch], variance) * later[branch % states]
                    earlier[state] += weight
                    posterior[label] += weight * forward[k, state]
        scale = 1 / posterior.sum()
        for state in range(states):
            later[state] = earlier[state] * scale
        decisions[k] = _likeliest_bits(posterior)
    return decisions


@kernel
def _likeliest_bits(posterior: Table) -> int:
    decision, bit = 0, 1
    while bit < len(posterior):
        vote = 0.0
        for label in range(len(posterior)):
            vote += posterior[label] if label & bit else -posterior[label]
        decision |= bit if vote > 0 else 0
        bit *= 2
    return decision
