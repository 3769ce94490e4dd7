"""Shared by the tests of the readers."""

import numpy as np

from unsmear import read


def samples_in(path, **options):
    """All of them, once a slice has been seen to agree."""
    samples = read(path, **options).samples
    assert np.array_equal(samples[7:19], samples[:][7:19])
    return samples[:]
