"""The two decorators that compile: `kernel` for what Python calls, `inline` for what kernels call."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

f32 = cast(type[float], np.float32)
"""Wrap constants in this: numba widens a float32 that meets a Python float."""

unsigned = cast(type[int], np.uint64)
"""Wrap an index into a NumPy array in this: the check for a negative one would keep its loop from vectorising."""

# numba's cache looks only at the kernel's own file, so after an edit to another it would run the old code.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
_SOURCE_HASH = hashlib.sha256(_SOURCES).hexdigest()[:12]


def kernel(function: Function) -> Function:
    """Compile `function` on its first call. It releases the GIL and gives the same bits on every processor."""
    function.__qualname__ += f"_{_SOURCE_HASH}"
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    with contextlib.suppress(RuntimeError):  # no folder is writable: compile in every process
        compiled.enable_caching()
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Let kernels call `function`, at no cost. It stays a plain function to Python, and cannot allocate."""
    register_jitable(forceinline=True, error_model="numpy", _nrt=False)(function)
    return function
