"""Least squares, against NumPy's and against theory."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from unsmear.estimation.least_squares import least_squares, ridged, solve, windows

over_seeds = pytest.mark.parametrize("seed", range(5))


def gaussian(rng, *shape):
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) / np.sqrt(2)


@over_seeds
@pytest.mark.parametrize("part", [np.real, np.asarray])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_the_weights_are_numpys_at_any_scale(seed, part, scale):
    rng = np.random.default_rng(seed)
    inputs, outputs = scale * part(gaussian(rng, 3, 50, 6)), gaussian(rng, 3, 50, 2)
    expected = [np.linalg.lstsq(*problem)[0] for problem in zip(inputs, outputs, strict=True)]
    np.testing.assert_allclose(least_squares(inputs, outputs), expected, rtol=1e-6)


@over_seeds
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dependent_inputs_get_the_smallest_weights_that_fit(seed, dtype):
    rng = np.random.default_rng(seed)
    inputs = windows(np.tile(rng.standard_normal(5), 40).astype(dtype), 12)
    outputs = inputs @ rng.standard_normal(12)
    expected = np.linalg.lstsq(inputs.astype(float), outputs)[0]
    np.testing.assert_allclose(least_squares(inputs, outputs), expected, atol=1e-4)


def test_silence_gets_no_weight():
    assert not least_squares(np.zeros((20, 3)), np.ones(20)).any()


def test_the_ridge_that_theory_gives_is_the_best():
    rng, noise = np.random.default_rng(0), 2
    inputs, weights = gaussian(rng, 2000, 10, 8), gaussian(rng, 2000, 8, 1)
    outputs = inputs @ weights + np.sqrt(noise) * gaussian(rng, 2000, 10, 1)
    errors = [np.linalg.norm(least_squares(inputs, outputs, noise * factor) - weights) for factor in (0, 0.5, 1, 2)]
    assert np.argmin(errors) == 2


def test_each_weight_may_have_its_own_ridge_and_the_gram_matrix_is_left_alone():
    gram = np.eye(2)
    np.testing.assert_allclose(solve(gram, np.ones(2), [1, 3]), [1 / 2, 1 / 4])
    assert ridged(gram) is not gram
    assert np.array_equal(gram, np.eye(2))


def test_windows_are_numpys_also_of_values_that_lie_apart():
    values = np.arange(30.0)[::-2]
    assert np.array_equal(windows(values, 4), sliding_window_view(values, 4))
