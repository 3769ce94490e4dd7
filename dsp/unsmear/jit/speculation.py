"""Lets the processor go on with a guess while it works out the truth."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic  # type: ignore[untyped-decorator]
def guessed(_: Any, actual: Any, guess: Any) -> Any:
    """The complex number `actual`. What depends on it waits only for `guess`, as long as the two are mostly equal."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, second = (context.make_complex(builder, actual, argument) for argument in arguments)
        differs = [
            builder.fcmp_ordered("!=", *parts) for parts in ((first.real, second.real), (first.imag, second.imag))
        ]
        result = cgutils.alloca_once_value(builder, arguments[1])
        with builder.if_then(builder.or_(*differs), likely=False):
            # This keeps it a branch, which the processor predicts, where LLVM would make it a choice, which waits.
            nothing = ir.FunctionType(ir.VoidType(), [])
            builder.call(cgutils.get_or_insert_function(builder.module, nothing, "llvm.sideeffect"), [])
            builder.store(arguments[0], result)
        return builder.load(result)

    return actual(actual, actual), generate
