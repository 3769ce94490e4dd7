"""Vectors of 32-bit integers: masks of lanes, paths of labels, and the exponents of floats. `load` gives one too."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from unsmear.jit import processors
from unsmear.jit.lanes import INT32, LANES, LanesType, call_llvm, pick, splat

_INTEGERS, _FLOATS = LanesType(types.int32), LanesType(types.float32)
_INTEGER_VECTOR, _FLOAT_VECTOR = ir.VectorType(INT32, LANES), ir.VectorType(ir.FloatType(), LANES)
_MANTISSA_BITS, _EXPONENT_BIAS = _INTEGER_VECTOR([23] * LANES), _INTEGER_VECTOR([127] * LANES)


@intrinsic  # type: ignore[untyped-decorator]
def lanes_within(_: Any, vector: Any, limit: Any) -> Any:
    """A number with a bit set for each lane that is not above `limit`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        within = builder.fcmp_ordered("<=", arguments[0], splat(builder, arguments[1]))
        return builder.zext(builder.bitcast(within, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(_FLOATS, types.float32), generate


@intrinsic  # type: ignore[untyped-decorator]
def lowest_bit(_: Any, number: Any) -> Any:
    """The place of the lowest bit that is set, in a number that is not zero."""
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.cttz(arguments[0], ir.IntType(1)(1))


@intrinsic  # type: ignore[untyped-decorator]
def count_bits(_: Any, number: Any) -> Any:
    """How many bits are set."""
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@intrinsic  # type: ignore[untyped-decorator]
def lane_indices(_: Any) -> Any:
    """Each lane's number."""
    return _INTEGERS(), lambda *_: _INTEGER_VECTOR(list(range(LANES)))


@intrinsic  # type: ignore[untyped-decorator]
def as_integers(_: Any, vector: Any) -> Any:
    """The bits of floats."""
    return _INTEGERS(_FLOATS), lambda _, builder, __, arguments: builder.bitcast(arguments[0], _INTEGER_VECTOR)


@intrinsic  # type: ignore[untyped-decorator]
def permuted(_: Any, vector: Any, indices: Any) -> Any:
    """For each of the `indices`, the lane that its last bits name."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = builder.bitcast(arguments[0], _INTEGER_VECTOR)
        permute = _in_one if processors.has("avx512f") else _in_halves if processors.has("avx2") else _lane_by_lane
        return builder.bitcast(permute(builder, source, arguments[1]), arguments[0].type)

    return vector(vector, _INTEGERS), generate


def _in_one(builder: Any, source: Any, indices: Any) -> Any:
    """LLVM has no portable form of this that reliably becomes one instruction."""
    return call_llvm(builder, "x86.avx512.permvar.si.512", source, indices)


def _in_halves(builder: Any, source: Any, indices: Any) -> Any:
    halves, results = [list(range(first, first + LANES // 2)) for first in (0, LANES // 2)], []
    for wanted in (pick(builder, indices, half) for half in halves):
        lower, upper = (call_llvm(builder, "x86.avx2.permd", pick(builder, source, half), wanted) for half in halves)
        is_upper = builder.icmp_signed("!=", builder.and_(wanted, wanted.type(LANES // 2)), wanted.type(0))
        results.append(builder.select(is_upper, upper, lower))
    return builder.shuffle_vector(*results, _INTEGER_VECTOR(list(range(LANES))))


def _lane_by_lane(builder: Any, source: Any, indices: Any) -> Any:
    indices, result = builder.and_(indices, _INTEGER_VECTOR(LANES - 1)), source
    for lane in map(INT32, range(LANES)):
        value = builder.extract_element(source, builder.extract_element(indices, lane))
        result = builder.insert_element(result, value, lane)
    return result


@intrinsic  # type: ignore[untyped-decorator]
def numbered(_: Any, vector: Any, numbers: Any, mask: Any) -> Any:
    """Floats with these numbers in place of the last bits that `mask` has set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kept = builder.and_(builder.bitcast(arguments[0], _INTEGER_VECTOR), splat(builder, builder.not_(arguments[2])))
        # Without the fence LLVM would go on with integers, and the least of two floats would take three times as long.
        floats = builder.bitcast(builder.or_(kept, arguments[1]), _FLOAT_VECTOR)
        return call_llvm(builder, f"arithmetic.fence.v{LANES}f32", floats)

    return _FLOATS(_FLOATS, _INTEGERS, types.int32), generate


@intrinsic  # type: ignore[untyped-decorator]
def float_bits(_: Any, number: Any) -> Any:
    """A float32's bits, as an integer."""
    return types.int32(types.float32), lambda _, builder, __, arguments: builder.bitcast(arguments[0], INT32)


@intrinsic  # type: ignore[untyped-decorator]
def power_of_two(_: Any, whole: Any) -> Any:
    """2 to the power of floats that are whole numbers within ±126."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        exponents = builder.add(builder.fptosi(arguments[0], _INTEGER_VECTOR), _EXPONENT_BIAS)
        return builder.bitcast(builder.shl(exponents, _MANTISSA_BITS), _FLOAT_VECTOR)

    return _FLOATS(_FLOATS), generate


@intrinsic  # type: ignore[untyped-decorator]
def binary_exponent(_: Any, positive: Any) -> Any:
    """log₂ of positive floats, rounded down."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        exponents = builder.lshr(builder.bitcast(arguments[0], _INTEGER_VECTOR), _MANTISSA_BITS)
        return builder.sitofp(builder.sub(exponents, _EXPONENT_BIAS), _FLOAT_VECTOR)

    return _FLOATS(_FLOATS), generate
