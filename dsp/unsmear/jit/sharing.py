"""Code that is compiled once for all the kinds of equalizer that have its part alike, and only when one needs it.

Kernels call a `shared` method through a pointer, which `link` must have set before the first call.
"""

import ctypes
from collections.abc import Callable, Iterator
from functools import cache
from inspect import getmembers, signature
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numpy.typing import NDArray

from unsmear.jit.buffers import BufferType
from unsmear.jit.compiling import LINKED, Function
from unsmear.jit.kernels import Kernel
from unsmear.jit.parts import Part

_PARAMETERS = {
    int: types.int64,
    float: types.float32,
    bool: types.boolean,
    NDArray[np.float32]: BufferType(types.float32),
    NDArray[np.int32]: BufferType(types.int32),
    NDArray[np.int16]: BufferType(types.int16),
    NDArray[np.uint8]: BufferType(types.uint8),
}
"""numba's type for each annotation. Each is compared whole, since NumPy changes what is inside `NDArray`."""


class Shared(Part):
    """A part whose type does not depend on where it lies: the places of its arrays are never compiled in."""


class Entry:
    """One shared method. Its parameters are numbers and arrays, as annotated, and it returns nothing."""

    def __init__(self, method: Callable[..., None]) -> None:
        self._name, self._pointers = method.__name__, dict[str, ctypes.c_void_p]()
        self._kernel = Kernel.of(method, no_cpython_wrapper=True)
        self._parameters = [_PARAMETERS[kind] for name, kind in method.__annotations__.items() if name != "return"]

    def declare(self, receiver: Any) -> str:
        """The name of the pointer for this type of part. Code that uses it cannot be loaded sooner."""
        symbol = f"{receiver.name}.{self._name}"
        binding.add_symbol(symbol, ctypes.addressof(self._pointers.setdefault(symbol, ctypes.c_void_p())))
        return symbol

    def signature(self, receiver: Any) -> Any:
        return types.none(receiver, *self._parameters).replace(pysig=signature(self._kernel.py_func))

    def start(self, receiver: Any) -> None:
        self._kernel.start(self.signature(receiver).args)

    def link(self, receiver: Any) -> None:
        if not (pointer := self._pointers[self.declare(receiver)]):
            arguments = self.signature(receiver).args
            self._kernel.compile(arguments)
            compiled = self._kernel.overloads[arguments]
            pointer.value = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)

    def call(self, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = context.call_conv.get_function_type(types.none, signature.args).as_pointer()
        symbol = self.declare(signature.args[0])
        pointer = builder.module.globals.get(symbol) or ir.GlobalVariable(builder.module, kind, symbol)
        return context.call_conv.call_function(builder, builder.load(pointer), types.none, signature.args, arguments)[1]


def shared(method: Function) -> Function:
    """Mark a part's method to be compiled by itself: once for each type of that part."""
    LINKED[method] = Entry(method)
    return method


@cache
def declare(part: Any) -> None:
    """For each type of part that is placed."""
    for _, method in getmembers(part.part_class, _is_shared):
        LINKED[method].declare(part)


def link(view: Any) -> None:
    """Compile the shared methods of a placed part, or load them from the cache."""
    _link(view._part_type)


def link_all(view: Any) -> None:
    """As `link`, also for every part inside this one."""
    _link(*_inside(view._part_type))


def _inside(part: Any) -> Iterator[Any]:
    yield part
    for field in part.fields.values():
        yield from _inside(field.content) if field.kind == "part" else ()


@cache
def _link(*parts: Any) -> None:
    entries = [(LINKED[method], part) for part in parts for _, method in getmembers(part.part_class, _is_shared)]
    for entry, part in entries:  # all at once, each on a core
        entry.start(part)
    for entry, part in entries:
        entry.link(part)


def _is_shared(member: Any) -> bool:
    return callable(member) and member in LINKED
