"""How NumPy is to run while a stream's small blocks are fitted."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from functools import cache

import numpy as np
from threadpoolctl import LibController, ThreadpoolController


@cache
def _libraries(has_scipy: bool) -> list[LibController]:
    """Those of BLAS that are loaded. SciPy brings one of its own."""
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _OneThread:
    """The limit is the whole process's, so it holds from the first thread that enters to the last that leaves."""

    def __init__(self) -> None:
        self._lock, self._users, self._counts = threading.Lock(), 0, dict[LibController, int]()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._counts = {library: library.num_threads for library in _libraries("scipy.linalg" in sys.modules)}
                for library in self._counts:
                    library.set_num_threads(1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                for library, count in self._counts.items():
                    library.set_num_threads(count)


_ONE_THREAD = _OneThread()


@contextlib.contextmanager
def fitting() -> Iterator[None]:
    """On one thread, and without warnings: samples may be anything, and a fit that fails merely loses.

    With more threads, a small product takes up to 50 times as long on a busy machine, and they spin for 0.1 s after it.
    """
    with _ONE_THREAD, np.errstate(all="ignore"):
        yield
