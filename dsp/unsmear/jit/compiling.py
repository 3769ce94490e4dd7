"""The decorators that compile: `kernel` for what Python calls, `inline` for what kernels call."""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar, cast

import numpy as np
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from unsmear.jit.fragments import compile_fragment
from unsmear.jit.kernels import Kernel

Function = TypeVar("Function", bound=Callable[..., Any])

f32 = cast(type[float], np.float32)
"""Wrap constants in this: numba widens a float32 that meets a Python float."""

unsigned = cast(type[int], np.uint64)
"""Wrap an index into a NumPy array in this: the check for a negative one would keep its loop from vectorising."""

LINKED: dict[Callable[..., Any], Any] = {}
"""The methods that kernels call through a pointer, each with its `sharing.Entry`."""
_OUTLINED: set[Callable[..., Any]] = set()


def kernel(function: Function) -> Function:
    """Compile `function` on its first call. It releases the GIL and gives the same bits on every processor."""
    return cast(Function, Kernel.of(function))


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
    fragment.library.link_into(context.active_code_library)
    return context.call_internal(builder, fragment.fndesc, fragment.signature, arguments)
