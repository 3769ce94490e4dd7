"""Least squares on blocks, real or complex. Leading axes are separate problems."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_RIDGE = 1e-9  # of the inputs' mean energy: it keeps dependent inputs solvable, and biases nothing
_SILENCE = 1e-300  # and so does this for inputs that are all zero


def ridged(gram: NDArray[Any], ridge: ArrayLike = 0) -> NDArray[Any]:
    """The Gram matrix with `ridge` added to its diagonal, and enough more that it has an inverse."""
    gram = gram.astype(np.result_type(gram, float))
    diagonal = np.einsum("...ii->...i", gram)
    diagonal += ridge + _RIDGE * diagonal.real.mean(axis=-1, keepdims=True) + _SILENCE
    return gram


def solve(gram: NDArray[Any], projections: NDArray[Any], ridge: ArrayLike = 0) -> NDArray[Any]:
    """The weights for these normal equations. `ridge` is the noise's variance over that expected of a weight."""
    return np.linalg.solve(ridged(gram, ridge), projections)


def least_squares(inputs: NDArray[Any], outputs: NDArray[Any], ridge: ArrayLike = 0) -> NDArray[Any]:
    """The weights for which `inputs @ weights` comes nearest to `outputs`. Both have a row for each observation."""
    inputs = inputs.astype(np.result_type(inputs, float), copy=False)  # single precision would round the ridge away
    adjoint = inputs.conj().mT
    return solve(adjoint @ inputs, adjoint @ outputs, ridge)


def windows(values: NDArray[Any], length: int) -> NDArray[Any]:
    """A view with a row for each run of so many of these values. On short arrays, NumPy's own takes far longer."""
    values = np.ascontiguousarray(values)
    return np.ndarray((len(values) - length + 1, length), values.dtype, values, 0, 2 * (values.itemsize,))
