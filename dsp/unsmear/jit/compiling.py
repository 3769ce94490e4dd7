"""The decorators that compile: `kernel` for what Python calls, `inline` for what kernels call."""

import contextlib
import hashlib
import inspect
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from unsmear.jit.cache import CacheFile
from unsmear.jit.fragments import KernelCompiler, compile_fragment

Function = TypeVar("Function", bound=Callable[..., Any])

f32 = cast(type[float], np.float32)
"""Wrap constants in this: numba widens a float32 that meets a Python float."""

unsigned = cast(type[int], np.uint64)
"""Wrap an index into a NumPy array in this: the check for a negative one would keep its loop from vectorising."""

# A file that imports the compiler, or one of the two whose constants kernels take.
_IS_COMPILED = re.compile(
    rb"\n(from (numba|unsmear\.jit\.(?!memory|sharing import link))|(NO_LABEL|SHORTEST_PREAMBLE) =)"
)
# numba's cache looks only at the kernel's own file, so after an edit to another it would run the old code.
_SOURCES = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
SOURCE_HASH = hashlib.sha256(b"".join(filter(_IS_COMPILED.search, _SOURCES))).hexdigest()[:12]
LINKED: dict[Callable[..., Any], Any] = {}
"""The methods that kernels call through a pointer, each with its `sharing.Entry`."""
_OUTLINED: set[Callable[..., Any]] = set()


class _Cache(FunctionCache):  # type: ignore[misc]
    """Gives each compiled variant files of its own.

    numba numbers the variants in one index, so two processes that compile at once could each load the other's code.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import all that it can compile, which takes a quarter of a second. Running needs less."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        variant = hashlib.sha256(repr((SOURCE_HASH, signature, codegen.magic_tuple())).encode()).hexdigest()[:20]
        name, stamp = f"{self._impl.filename_base}.{variant}", self._impl.locator.get_source_stamp()
        self._cache_file = CacheFile(self._cache_path, name, stamp)
        return super()._index_key(signature, codegen)


def kernel(function: Function, **options: bool) -> Function:
    """Compile `function` on its first call. It releases the GIL and gives the same bits on every processor."""
    compiled = numba.njit(function, nogil=True, error_model="numpy", pipeline_class=KernelCompiler, **options)
    with contextlib.suppress(RuntimeError):  # no folder is writable: compile in every process
        compiled._cache = _Cache(function)
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Let kernels call `function`, at no cost. It stays a plain function to Python, and cannot allocate."""
    infer_global(function, types.Function(call_template(function)))
    lower_builtin(function, types.VarArg(types.Any))(
        LINKED[function].call if function in LINKED else partial(_call, function)
    )
    return function


def outline(method: Function) -> Function:
    """Mark a part's method as large or rare, so that it is compiled once and called rather than inlined."""
    _OUTLINED.add(method)
    return method


@cache
def call_template(function: Callable[..., Any], receiver: Any = None) -> Any:
    """Types the calls of an `inline` function, or of a method on a `receiver` of that type."""

    class Call(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            if function in LINKED:
                return LINKED[function].signature(receiver).as_method()
            arguments = (receiver, *arguments) if receiver else arguments
            arguments = inspect.signature(function).bind(*map(types.unliteral, arguments), **keywords).args
            signature = _fragment(function, tuple(map(types.unliteral, arguments))).signature
            signature = signature.replace(pysig=inspect.signature(function))
            return signature.as_method() if receiver else signature

    return Call


def _fragment(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return compile_fragment(function, arguments, function not in _OUTLINED)


def _call(function: Callable[..., Any], context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    fragment = _fragment(function, signature.args)
    context.add_linking_libs([fragment.library, *fragment.library.callees()])
    return context.call_internal(builder, fragment.fndesc, fragment.signature, arguments)
