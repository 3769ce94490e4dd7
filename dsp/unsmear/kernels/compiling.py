"""The decorator that compiles a kernel and caches it on disk."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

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
