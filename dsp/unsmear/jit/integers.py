"""Vectors of 32-bit integers: masks of lanes, paths of labels, and the exponents of floats. `load` gives one too."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from unsmear.jit.buffers import element, tagged
from unsmear.jit.lanes import INT32, LANES, LanesType, pick, splat

_INTEGERS, _FLOATS = LanesType(types.int32), LanesType(types.float32)
_INTEGER_VECTOR, _FLOAT_VECTOR = ir.VectorType(INT32, LANES), ir.VectorType(ir.FloatType(), LANES)
_LANE_BITS = LANES.bit_length() - 1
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
def load_repeated(_: Any, values: Any, index: Any, bits: Any) -> Any:
    """`values[index + (lane >> bits)]` in each lane, for `bits` from one up. If they are known, it has no branch."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, vector = element(context, builder, signature, arguments), context.get_value_type(signature.return_type)
        cases, done = [builder.append_basic_block() for _ in range(_LANE_BITS)], builder.append_basic_block()
        switch = builder.switch(arguments[2], cases[-1])
        builder.position_at_end(done)
        repeated = builder.phi(vector)
        for shift, case in enumerate(cases, 1):
            switch.add_case(shift, case)
            with builder.goto_block(case):
                few = builder.bitcast(first, ir.VectorType(vector.element, LANES >> shift).as_pointer())
                lanes = [lane >> shift for lane in range(LANES)]
                repeated.add_incoming(pick(builder, tagged(builder.load(few, align=4), "element"), lanes), case)
                builder.branch(done)
        return repeated

    return LanesType(values.dtype)(values, types.intp, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def choose(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`where_less` for a choice between integers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return _INTEGERS(_FLOATS, _FLOATS, _INTEGERS, _INTEGERS), generate


@intrinsic  # type: ignore[untyped-decorator]
def push_digit(_: Any, numbers: Any, bits: Any, digit: Any) -> Any:
    """`numbers << bits | digit`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.or_(builder.shl(arguments[0], splat(builder, arguments[1])), splat(builder, arguments[2]))

    return _INTEGERS(_INTEGERS, types.int32, types.int32), generate


@intrinsic  # type: ignore[untyped-decorator]
def numbered(_: Any, vector: Any, first: Any, mask: Any) -> Any:
    """The lanes with their numbers, counted from `first`, in place of the last bits that `mask` has set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kept = builder.and_(builder.bitcast(arguments[0], _INTEGER_VECTOR), splat(builder, builder.not_(arguments[2])))
        numbers = builder.add(splat(builder, arguments[1]), _INTEGER_VECTOR(list(range(LANES))))
        return builder.bitcast(builder.or_(kept, numbers), _FLOAT_VECTOR)

    return _FLOATS(_FLOATS, types.int32, types.int32), generate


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
def rough_reciprocal(_: Any, positive: Any) -> Any:
    """One over positive floats, at most an eighth too large, in one instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        twice_one = builder.shl(builder.add(_EXPONENT_BIAS, _EXPONENT_BIAS), _MANTISSA_BITS)
        return builder.bitcast(builder.sub(twice_one, builder.bitcast(arguments[0], _INTEGER_VECTOR)), _FLOAT_VECTOR)

    return _FLOATS(_FLOATS), generate


@intrinsic  # type: ignore[untyped-decorator]
def binary_exponent(_: Any, positive: Any) -> Any:
    """log₂ of positive floats, rounded down."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        exponents = builder.lshr(builder.bitcast(arguments[0], _INTEGER_VECTOR), _MANTISSA_BITS)
        return builder.sitofp(builder.sub(exponents, _EXPONENT_BIAS), _FLOAT_VECTOR)

    return _FLOATS(_FLOATS), generate
