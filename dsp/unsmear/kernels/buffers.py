"""How compiled code sees a part's array: a bare pointer, with no length, bounds check or reference count."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model


class BufferType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"buffer({dtype})")


@register_model(BufferType)
class _BufferModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, buffer: BufferType) -> None:
        super().__init__(manager, buffer, manager.lookup(buffer.dtype).get_data_type().as_pointer())


def tagged(instruction: Any, kind: str) -> Any:
    """Promise LLVM that loads and stores of different kinds never overlap, so that fields can stay in registers."""
    module = instruction.module
    offset = ir.IntType(64)(0)
    node = module.add_metadata([kind, module.add_metadata(["unsmear"]), offset])
    instruction.set_metadata("tbaa", module.add_metadata([node, node, offset]))
    return instruction


def element(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address of `array[index]`, the first two arguments, for a buffer or a contiguous array."""
    array, index = signature.args[:2]
    start = arguments[0]
    if not isinstance(array, BufferType):
        start = context.make_array(array)(context, builder, start).data
    return builder.gep(start, [context.cast(builder, arguments[1], index, types.intp)], inbounds=True)


@intrinsic
def _read(_: Any, buffer: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return tagged(builder.load(element(context, builder, signature, arguments)), "element")

    return buffer.dtype(buffer, index), generate


@intrinsic
def _write(_: Any, buffer: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        tagged(builder.store(arguments[2], element(context, builder, signature, arguments)), "element")

    return types.void(buffer, index, buffer.dtype), generate


@overload(operator.getitem, jit_options={"forceinline": True}, strict=False)
def _getitem(buffer: Any, index: Any) -> Any:
    return (lambda buffer, index: _read(buffer, index)) if isinstance(buffer, BufferType) else None


@overload(operator.setitem, jit_options={"forceinline": True}, strict=False)
def _setitem(buffer: Any, index: Any, value: Any) -> Any:
    return (lambda buffer, index, value: _write(buffer, index, value)) if isinstance(buffer, BufferType) else None
