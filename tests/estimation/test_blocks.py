"""BLAS's threads, while a stream's blocks are fitted."""

import contextlib

import scipy.linalg  # noqa: F401, for its own BLAS
from threadpoolctl import threadpool_info, threadpool_limits

from unsmear.estimation.blocks import fitting


def counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_the_programs_threads_come_back_when_the_last_fit_ends():
    with threadpool_limits(2), contextlib.ExitStack() as later:
        with fitting():
            later.enter_context(fitting())
        assert counts() == {1}
        later.close()
        assert counts() == {2}
