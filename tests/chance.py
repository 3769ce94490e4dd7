"""Runs a test whose outcome depends on chance over a family of seeds, and bounds how many of them may fail."""

import functools
import inspect
import os

import numpy as np
import pytest

from unsmear import UnsmearError

SHIFT = int(os.environ.get("UNSMEAR_TEST_SEED") or 0)
SCALE = int(os.environ.get("UNSMEAR_TEST_SCALE") or 1)


def seeds(count):
    """They lie ten apart, so that a case may take `seed + 1` and so on for further signals."""
    return range(100_000 * SHIFT, 100_000 * SHIFT + 10 * count, 10)


def draws(seed):
    """A generator for what is arbitrary about a link, independent of the labels and the noise of that seed."""
    return np.random.default_rng([seed, 1])


def over_seeds(count, *, may_fail=0):
    """Calls the test with each of `count` values of its argument `seed`. It fails if more than `may_fail` do.

    A seed fails by an assertion or by the product's refusal of its signal. No rate excuses any other exception.
    """
    count, may_fail = SCALE * count, SCALE * may_fail

    def decorate(case):
        @functools.wraps(case)
        def test(**arguments):
            failures = {}
            for seed in seeds(count):
                try:
                    case(**arguments, seed=seed)
                except (AssertionError, UnsmearError, pytest.fail.Exception) as failure:
                    failures[seed] = failure
                except Exception as error:
                    error.add_note(f"with seed {seed}")
                    raise
            if len(failures) > may_fail:
                message = f"{len(failures)} of {count} seeds failed, and {may_fail} may: {list(failures)}"
                raise AssertionError(message) from next(iter(failures.values()))

        others = [each for each in inspect.signature(case).parameters.values() if each.name != "seed"]
        test.__signature__ = inspect.Signature(others)  # or pytest would look for a fixture called `seed`
        return test

    return decorate
