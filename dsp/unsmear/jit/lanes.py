"""A vector of 16 floats for compiled code. LLVM splits it where the processor's registers are narrower.

Every operation is exactly rounded and sums have a fixed order, so all processors give the same bits. The functions
also take plain numbers: one that meets a vector is spread over its lanes, and numbers alone count as float32.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from unsmear.jit.buffers import element, tagged

LANES = 16
LANE_BITS = LANES.bit_length() - 1
Lanes: TypeAlias = Any
"""A vector or a number: the type exists only in compiled code."""

INT32 = ir.IntType(32)


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"lanes({dtype})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), LANES))


def padded(count: int) -> int:
    """`count` rounded up to whole vectors."""
    return -(-count // LANES) * LANES


def pick(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT32, len(lanes))(lanes))


def splat(builder: Any, number: Any) -> Any:
    empty = ir.VectorType(number.type, LANES)(ir.Undefined)
    return pick(builder, builder.insert_element(empty, number, INT32(0)), [0] * LANES)


def _lanewise(key: Callable[..., Any], emit: Callable[..., Any], *, numbers_too: bool = True) -> None:
    """Compile calls of `key` into `emit(builder, *operands)`."""

    def result(*operands: Any) -> Any:
        vectors = {operand for operand in operands if not isinstance(operand, types.Integer | types.Float)}
        if not vectors:
            return types.float32 if numbers_too else None
        vector = vectors.pop()
        return vector if isinstance(vector, LanesType) and not vectors else None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        dtype = getattr(signature.return_type, "dtype", signature.return_type)
        operands = []
        for value, kind in zip(arguments, signature.args, strict=True):
            if not isinstance(kind, LanesType):
                value = context.cast(builder, value, kind, dtype)
                value = value if dtype == signature.return_type else splat(builder, value)
            operands.append(value)
        return emit(builder, *operands)

    # numba wants a typing function with the exact number of parameters.
    typers: list[Callable[..., Any]] = [
        lambda a: result(a),
        lambda a, b: result(a, b),
        lambda a, b, c: result(a, b, c),
        lambda a, b, c, d: result(a, b, c, d),
    ]
    count = emit.__code__.co_argcount - 1
    type_callable(key)(lambda _: typers[count - 1])
    with_a_vector = [[LanesType], [LanesType, types.Number], [types.Any, LanesType]]
    for pattern in [[types.Any] * count] if numbers_too else with_a_vector:
        lower_builtin(key, *pattern)(generate)


def call_llvm(builder: Any, name: str, *operands: Any) -> Any:
    """An intrinsic whose operands and result have one type."""
    declaration = ir.FunctionType(operands[0].type, [operands[0].type] * len(operands))
    return builder.call(cgutils.get_or_insert_function(builder.module, declaration, f"llvm.{name}"), operands)


def _llvm(builder: Any, name: str, *operands: Any) -> Any:
    kind = operands[0].type
    suffix = f"v{LANES}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name
    return call_llvm(builder, f"{name}.{suffix}", *operands)


def _lesser(builder: Any, a: Any, limit: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, limit), a, limit)


def _greater(builder: Any, a: Any, limit: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, limit), a, limit)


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


def with_sign(a: Lanes, b: Lanes) -> Lanes:
    """The size of `a` with the sign of `b`."""
    return math.copysign(a, b)


def nearest(a: Lanes) -> Lanes:
    """The nearest whole number, halves going to the even one."""
    return float(round(a))


def floor(a: Lanes) -> Lanes:
    return a // 1


def square_root(a: Lanes) -> Lanes:
    return a**0.5


_lanewise(fma, lambda builder, a, b, c: _llvm(builder, "fma", a, b, c))
_lanewise(where_less, lambda builder, a, b, then, other: builder.select(builder.fcmp_ordered("<", a, b), then, other))
_lanewise(at_most, _lesser)
_lanewise(at_least, _greater)
_lanewise(with_sign, lambda builder, a, b: _llvm(builder, "copysign", a, b))
_lanewise(nearest, lambda builder, a: _llvm(builder, "rint", a))
_lanewise(floor, lambda builder, a: _llvm(builder, "floor", a))
_lanewise(square_root, lambda builder, a: _llvm(builder, "sqrt", a))
_lanewise(abs, lambda builder, a: _llvm(builder, "fabs", a), numbers_too=False)
_lanewise(operator.neg, lambda builder, a: builder.fneg(a), numbers_too=False)
for _name, _emit in {
    "add": lambda builder, a, b: builder.fadd(a, b),
    "sub": lambda builder, a, b: builder.fsub(a, b),
    "mul": lambda builder, a, b: builder.fmul(a, b),
    "truediv": lambda builder, a, b: builder.fdiv(a, b),
    "lshift": lambda builder, a, b: builder.shl(a, b),
    "rshift": lambda builder, a, b: builder.lshr(a, b),
    "and_": lambda builder, a, b: builder.and_(a, b),
    "or_": lambda builder, a, b: builder.or_(a, b),
}.items():
    _lanewise(getattr(operator, _name), _emit, numbers_too=False)
    _lanewise(getattr(operator, f"i{_name}".rstrip("_")), _emit, numbers_too=False)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector = context.get_value_type(LanesType(signature.args[0].dtype))
    return builder.bitcast(element(context, builder, signature, arguments), vector.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, floats: Any, index: Any) -> Any:
    """`floats[index : index + LANES]`, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return tagged(builder.load(_address(context, builder, signature, arguments), align=4), "element")

    return LanesType(floats.dtype)(floats, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, floats: Any, index: Any, vector: Any) -> Any:
    """`floats[index : index + LANES] = vector`, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        tagged(builder.store(arguments[2], _address(context, builder, signature, arguments), align=4), "element")

    return types.void(floats, types.intp, LanesType(floats.dtype)), generate


@intrinsic  # type: ignore[untyped-decorator]
def spread(_: Any, number: Any) -> Any:
    """A float32 vector with `number` in every lane."""
    return LanesType(types.float32)(types.float32), lambda _, builder, __, arguments: splat(builder, arguments[0])


@intrinsic  # type: ignore[untyped-decorator]
def narrow(_: Any, doubles: Any) -> Any:
    """A float64 vector rounded to float32."""
    floats = ir.VectorType(ir.FloatType(), LANES)
    return LanesType(types.float32)(doubles), lambda _, builder, __, arguments: builder.fptrunc(arguments[0], floats)


def _constant(values: list[float]) -> Any:
    """LLVM would not fold a load of so many floats from a constant array, nor then drop the lanes that are not used."""

    @intrinsic  # type: ignore[untyped-decorator]
    def constant(_: Any) -> Any:
        return LanesType(types.float32)(), lambda *_: ir.VectorType(ir.FloatType(), LANES)(values)

    return constant


lane_numbers = _constant([float(lane) for lane in range(LANES)])

rail_signs = _constant([1.0, -1.0] * (LANES // 2))
"""One on the I lanes of interleaved complex numbers, and minus one on their Q lanes."""


def _shuffling(lanes: list[int]) -> Any:
    @intrinsic  # type: ignore[untyped-decorator]
    def shuffle(_: Any, vector: Any) -> Any:
        return vector(vector), lambda _, builder, __, arguments: pick(builder, arguments[0], lanes)

    return shuffle


swap_rails = _shuffling([lane ^ 1 for lane in range(LANES)])
"""Each pair of lanes exchanged: I for Q, where complex numbers lie interleaved."""

lower_twice = _shuffling([lane // 2 for lane in range(LANES)])
"""The lower half of the lanes, each twice over."""


@intrinsic  # type: ignore[untyped-decorator]
def shift_down(_: Any, vector: Any, following: Any) -> Any:
    """Each lane moved down by one, with the first of `following` coming in at the top."""
    lanes = ir.VectorType(INT32, LANES)(list(range(1, LANES + 1)))
    return vector(vector, vector), lambda _, builder, __, arguments: builder.shuffle_vector(*arguments, lanes)


@intrinsic  # type: ignore[untyped-decorator]
def add_pairs(_: Any, low: Any, high: Any) -> Any:
    """The sums of neighbouring lanes: eight from `low`, then eight from `high`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        evens, odds = (ir.VectorType(INT32, LANES)(list(range(first, 2 * LANES, 2))) for first in (0, 1))
        return builder.fadd(builder.shuffle_vector(*arguments, evens), builder.shuffle_vector(*arguments, odds))

    return low(low, low), generate


@intrinsic  # type: ignore[untyped-decorator]
def complex_total(_: Any, real: Any, imaginary: Any) -> Any:
    """The complex number whose parts are the sums of these vectors' lanes. Summed side by side, they cost less."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        halves = [_halved(builder, vector, ir.IRBuilder.fadd) for vector in arguments]
        orders = ([0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15])  # each is one instruction
        pairs = builder.fadd(*(builder.shuffle_vector(*halves, ir.VectorType(INT32, 8)(order)) for order in orders))
        while pairs.type.count > 2:
            pairs = _halved(builder, pairs, ir.IRBuilder.fadd)
        number = context.make_complex(builder, types.complex64)
        number.real, number.imag = (builder.extract_element(pairs, INT32(part)) for part in range(2))
        return number._getvalue()

    return types.complex64(real, real), generate


def _halved(builder: Any, vector: Any, combine: Callable[..., Any]) -> Any:
    lanes, half = list(range(vector.type.count)), vector.type.count // 2
    return combine(builder, pick(builder, vector, lanes[:half]), pick(builder, vector, lanes[half:]))


def _folding(combine: Callable[..., Any]) -> Any:
    @intrinsic  # type: ignore[untyped-decorator]
    def fold(_: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            folded = arguments[0]
            while folded.type.count > 1:
                folded = _halved(builder, folded, combine)
            return builder.extract_element(folded, INT32(0))

        return vector.dtype(vector), generate

    return fold


total = _folding(ir.IRBuilder.fadd)
"""The sum of a vector's lanes."""

lowest = _folding(_lesser)
"""The least of a vector's lanes."""

highest = _folding(_greater)
