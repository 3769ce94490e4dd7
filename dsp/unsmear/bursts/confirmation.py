"""Smeared data match a preamble by chance more often than white noise does, so a match must add to their own past."""

import math

import numpy as np
from numpy.typing import NDArray

from unsmear.estimation.cholesky import Complexes, inverse_diagonal, inverse_root, square
from unsmear.jit.compiling import kernel

_WHITENER = 3  # past samples that predict the next
_SAMPLES = _WHITENER + 1  # their own row: it follows a constant and their past, and the preamble's delays follow it
_RIDGE = 1e-10  # of each row's energy, so that a tone or a signal with no noise leaves the equations solvable
_LEAST_RIDGE = 1e-300


def confirms(samples: Complexes, template: Complexes, chance: float) -> bool:
    """Whether the template, at each delay at which it fits into the samples, explains more than `chance` nats."""
    span, count = len(samples) - len(template) + 1, len(samples) - _WHITENER
    size = _SAMPLES + 1 + span
    rows, (gram, root) = np.zeros((size, count), complex), np.zeros((2, size, size), complex)
    gain: float = _prediction_gain(samples, template, rows, gram, np.empty(size), root)
    return gain > math.exp(chance / (count - _WHITENER - span / 2))


@kernel
def _prediction_gain(
    samples: Complexes,
    template: Complexes,
    rows: Complexes,
    gram: Complexes,
    ridges: NDArray[np.float64],
    root: Complexes,
) -> float:
    """The energy that least squares leaves of the samples without the template, over what it leaves with it."""
    size, count = rows.shape
    mean = 0j
    for at in range(len(samples)):
        mean += samples[at] * (1 / len(samples))
    for at in range(count):
        rows[0, at] = 1
        for row in range(1, _SAMPLES + 1):
            rows[row, at] = samples[at + row - 1] - mean
        for delay in range(size - _SAMPLES - 1):
            if 0 <= at + _WHITENER - delay < len(template):
                rows[_SAMPLES + 1 + delay, at] = template[at + _WHITENER - delay]
    for row in range(size):
        for column in range(row + 1):
            product = 0j
            for at in range(count):
                product += rows[row, at].conjugate() * rows[column, at]
            gram[row, column] = product
        ridges[row] = _RIDGE * gram[row, row].real + _LEAST_RIDGE
    inverse_root(gram, ridges, root)
    return inverse_diagonal(root, _SAMPLES) / square(root[_SAMPLES, _SAMPLES])
