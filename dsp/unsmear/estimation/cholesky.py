"""Small normal equations inside a kernel. NumPy takes longer to start on one than to solve it."""

import math

import numpy as np
from numpy.typing import NDArray

from unsmear.jit.compiling import inline

Complexes = NDArray[np.complex128]


@inline
def inverse_root(gram: Complexes, ridges: NDArray[np.float64], root: Complexes) -> None:
    """Fill in the lower triangle R for which RᴴR is the inverse of `gram` with positive `ridges` on its diagonal.

    Only the lower triangle of `gram` is read.
    """
    for row in range(len(gram)):
        left = gram[row, row].real + ridges[row]
        for column in range(row):
            root[row, column] = 0
        for earlier in range(row):
            along = 0j
            for column in range(earlier + 1):
                along += root[earlier, column].conjugate() * gram[row, column]
            for column in range(earlier + 1):
                root[row, column] -= along * root[earlier, column]
            left -= square(along)
        root[row, row] = 1
        scale = 1 / math.sqrt(max(left, ridges[row]))
        for column in range(row + 1):
            root[row, column] *= scale


@inline
def inverse_diagonal(root: Complexes, place: int) -> float:
    """That element of RᴴR."""
    element = 0.0
    for row in range(place, len(root)):
        element += square(root[row, place])
    return element


@inline
def square(value: complex) -> float:
    return value.real * value.real + value.imag * value.imag
