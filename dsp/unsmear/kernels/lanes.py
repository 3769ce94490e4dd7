"""A vector of 16 float32 for compiled code. LLVM splits it where the processor's registers are narrower.

Every operation is exactly rounded and sums have a fixed order, so all processors give the same bits. Each function
also takes plain numbers, which it treats as float32, and spreads a number that meets a vector over all lanes.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from unsmear.kernels.buffers import element, tagged

LANES = 16
Lanes: TypeAlias = Any
"""A vector or a number: the type exists only in compiled code."""

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType("lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: _LanesType) -> None:
        super().__init__(manager, lanes, _VECTOR)


def padded(count: int) -> int:
    """`count` rounded up to whole vectors."""
    return -(-count // LANES) * LANES


def _pick(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(lanes))(lanes))


def _spread(builder: Any, number: Any) -> Any:
    return _pick(builder, builder.insert_element(_VECTOR(ir.Undefined), number, _INDEX(0)), [0] * LANES)


def _lanewise(key: Callable[..., Any], emit: Callable[..., Any], *, numbers_too: bool = True) -> None:
    """Compile calls of `key` into `emit(builder, *operands)`."""

    def result(*operands: Any) -> Any:
        if not all(operand == _lanes or isinstance(operand, types.Integer | types.Float) for operand in operands):
            return None
        return _lanes if _lanes in operands else types.float32 if numbers_too else None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = []
        for value, kind in zip(arguments, signature.args, strict=True):
            if kind != _lanes:
                value = context.cast(builder, value, kind, types.float32)
                value = _spread(builder, value) if signature.return_type == _lanes else value
            operands.append(value)
        return emit(builder, *operands)

    typers = {1: lambda a: result(a), 2: lambda a, b: result(a, b), 3: lambda a, b, c: result(a, b, c)}
    typers[4] = lambda a, b, c, d: result(a, b, c, d)
    count = emit.__code__.co_argcount - 1
    type_callable(key)(lambda _: typers[count])
    patterns = [[types.Any] * count] if numbers_too else [[_lanes], [_lanes, types.Number], [types.Any, _lanes]]
    for pattern in patterns:
        lower_builtin(key, *pattern)(generate)


def _llvm(builder: Any, name: str, *operands: Any) -> Any:
    kind = operands[0].type
    suffix = f"v{LANES}f32" if kind == _VECTOR else "f32"
    declaration = ir.FunctionType(kind, [kind] * len(operands))
    return builder.call(cgutils.get_or_insert_function(builder.module, declaration, f"llvm.{name}.{suffix}"), operands)


def fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """a * b + c, rounded once."""
    return a * b + c


def where_less(a: Lanes, b: Lanes, then: Lanes, otherwise: Lanes) -> Lanes:
    """`then` where a < b, with no branch. A NaN gives `otherwise`."""
    return then if a < b else otherwise


def at_most(a: Lanes, limit: Lanes) -> Lanes:
    """The smaller of the two. A NaN gives `limit`."""
    return a if a < limit else limit


def at_least(a: Lanes, limit: Lanes) -> Lanes:
    """The larger of the two. A NaN gives `limit`."""
    return a if a > limit else limit


def nearest(a: Lanes) -> Lanes:
    """The nearest whole number, halves going to the even one."""
    return float(round(a))


def square_root(a: Lanes) -> Lanes:
    return a**0.5


_lanewise(fma, lambda builder, a, b, c: _llvm(builder, "fma", a, b, c))
_lanewise(where_less, lambda builder, a, b, then, other: builder.select(builder.fcmp_ordered("<", a, b), then, other))
_lanewise(at_most, lambda builder, a, limit: builder.select(builder.fcmp_ordered("<", a, limit), a, limit))
_lanewise(at_least, lambda builder, a, limit: builder.select(builder.fcmp_ordered(">", a, limit), a, limit))
_lanewise(nearest, lambda builder, a: _llvm(builder, "rint", a))
_lanewise(square_root, lambda builder, a: _llvm(builder, "sqrt", a))
_lanewise(abs, lambda builder, a: _llvm(builder, "fabs", a), numbers_too=False)
_lanewise(operator.neg, lambda builder, a: builder.fneg(a), numbers_too=False)
for _name, _emit in {
    "add": lambda builder, a, b: builder.fadd(a, b),
    "sub": lambda builder, a, b: builder.fsub(a, b),
    "mul": lambda builder, a, b: builder.fmul(a, b),
    "truediv": lambda builder, a, b: builder.fdiv(a, b),
}.items():
    _lanewise(getattr(operator, _name), _emit, numbers_too=False)
    _lanewise(getattr(operator, f"i{_name}"), _emit, numbers_too=False)


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """A vector with `number` in every lane."""
    return _lanes(types.float32), lambda context, builder, signature, arguments: _spread(builder, arguments[0])


@intrinsic
def load(_: Any, floats: Any, index: Any) -> Any:
    """`floats[index : index + LANES]`, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(element(context, builder, signature, arguments), _VECTOR.as_pointer())
        return tagged(builder.load(address, align=4), "element")

    return (_lanes(floats, index), generate) if floats.dtype == types.float32 else None


@intrinsic
def store(_: Any, floats: Any, index: Any, vector: Any) -> Any:
    """`floats[index : index + LANES] = vector`, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(element(context, builder, signature, arguments), _VECTOR.as_pointer())
        tagged(builder.store(arguments[2], address, align=4), "element")

    return (types.void(floats, index, _lanes), generate) if floats.dtype == types.float32 else None


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, folded in halves."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        folded = arguments[0]
        while (half := folded.type.count // 2) > 0:
            low, high = list(range(half)), list(range(half, 2 * half))
            folded = builder.fadd(_pick(builder, folded, low), _pick(builder, folded, high))
        return builder.extract_element(folded, _INDEX(0))

    return types.float32(_lanes), generate


def shuffle(lanes: list[int]) -> Any:
    """A function of two vectors that picks these lanes, the second vector's being numbered from `LANES`."""

    @intrinsic
    def pick(_: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.shuffle_vector(*arguments, ir.VectorType(_INDEX, LANES)(lanes))

        return _lanes(_lanes, _lanes), generate

    return pick
