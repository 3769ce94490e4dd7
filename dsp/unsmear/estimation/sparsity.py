"""Shrinks each of a channel's taps by the evidence for it (MacKay), since most are empty and a preamble may be short.

Each burst needs this, so it is compiled, at the same time as the channel tracker.
"""

import numpy as np
from numpy.typing import NDArray

from unsmear.estimation.cholesky import Complexes, inverse_diagonal, inverse_root, square
from unsmear.jit.compiling import kernel

_ROUNDS = 5  # after which the empty taps are gone
_HARSHEST = 1e6  # ridge, which leaves nothing of a tap


def sparse_taps(gram: Complexes, projections: Complexes, noise: float, least_ridge: float) -> Complexes:
    """For the normal equations of streams that have the same paths, and this much noise in all."""
    taps, ridges = np.empty_like(projections), np.full(len(gram), least_ridge)
    _shrink(gram, projections, noise, least_ridge, ridges, np.empty_like(gram), taps)
    return taps


@kernel
def _shrink(
    gram: Complexes,
    projections: Complexes,
    noise: float,
    least_ridge: float,
    ridges: NDArray[np.float64],
    root: Complexes,
    taps: Complexes,
) -> None:
    size, streams = projections.shape
    for _ in range(_ROUNDS):
        inverse_root(gram, ridges, root)
        for stream in range(streams):
            for row in range(size):
                taps[row, stream] = 0
            for row in range(size):
                along = 0j
                for column in range(row + 1):
                    along += root[row, column] * projections[column, stream]
                for column in range(row + 1):
                    taps[column, stream] += root[row, column].conjugate() * along
        for tap in range(size):
            energy = 0.0
            for stream in range(streams):
                energy += square(taps[tap, stream])
            determined = max(1 - ridges[tap] * inverse_diagonal(root, tap), 1 / _HARSHEST)
            ridges[tap] = max(determined / (energy / noise + determined / _HARSHEST), least_ridge)
