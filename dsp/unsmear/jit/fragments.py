"""Compiles the small functions that a kernel is made of, with as little of numba's work as they need."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from numba.core import compiler, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target

from unsmear.jit.counting import ReplaceRanges
from unsmear.jit.pruning import PruneStaticBranches

_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    PruneStaticBranches,
    ReplaceRanges,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.AnnotateTypes,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


_RESOLVED: dict[Any, Any] = {}


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    """Works out only once what a float times a float gives, and the like."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        typing = self.state.typingctx
        if "resolve_function_type" in vars(typing):  # a kernel that another one calls
            return super().compile_extra(function)
        typing.resolve_function_type = partial(_resolve_once, typing.resolve_function_type)
        try:
            return super().compile_extra(function)
        finally:
            del typing.resolve_function_type


def _resolve_once(resolve: Callable[..., Any], function: Any, arguments: Any, keywords: Any) -> Any:
    if isinstance(function, str):  # its arguments are values, not types
        return resolve(function, arguments, keywords)
    key = function, tuple(arguments), tuple(dict(keywords).items())
    if (signature := _RESOLVED.get(key)) is None:
        signature = _RESOLVED[key] = resolve(function, arguments, keywords)
    return signature


class _FragmentCompiler(compiler.CompilerBase):  # type: ignore[misc]
    """Leaves out the passes for closures, exceptions and whole arrays, which a fragment never has."""

    def define_pipelines(self) -> list[Any]:
        manager = PassManager("fragment")
        for each in _PASSES:
            manager.add_pass(each)
        manager.finalize()
        return [manager]


class _FragmentLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Code that is only ever linked into a kernel, which links in its callees too and optimises it all once.

    numba would link, optimise and assemble every function together with all that it calls.
    """

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def finalize(self) -> None:
        self._finalized = True

    def link_into(self, caller: Any) -> None:
        """The linker drops a function that nothing calls yet, so each must come after all that call it."""
        own = [self, *self._linking_libraries]
        caller._linking_libraries[:] = [each for each in caller._linking_libraries if each not in own] + own


@cache
def compile_fragment(function: Callable[..., Any], arguments: tuple[Any, ...], inlined: bool) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.forceinline, flags.error_model, flags.nrt = inlined, "numpy", False
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = _FragmentLibrary(target.codegen(), function.__qualname__)
    return compiler.compile_extra(
        typing, target, function, arguments, None, flags, {}, library, pipeline_class=_FragmentCompiler
    )
