"""Where a kernel's machine code comes from: a wheel, the cache, a worker or, failing those, this process."""

import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from importlib import import_module
from typing import Any

from numba import typeof
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

from unsmear.jit import cache, processors, sources, workers
from unsmear.jit.fragments import KernelCompiler

Types = tuple[Any, ...]

_OPTIONS = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_KERNELS: dict[tuple[str, str], "Kernel"] = {}


class Kernel(CPUDispatcher):  # type: ignore[misc]
    """numba's own cache is tied to one file, one path, one Python and one processor, so this has none of it."""

    @classmethod
    def of(cls, function: Callable[..., Any], **options: bool) -> "Kernel":
        made = cls(function, targetoptions=_OPTIONS | options, pipeline_class=KernelCompiler)
        _KERNELS[function.__module__, function.__qualname__] = made
        return made

    def compile(self, types: Types) -> Any:
        """numba calls this for new types. It holds its lock only if it is compiling a caller, to link this into."""
        if not global_compiler_lock.is_locked() and (name := self._missing(types)):
            job = self._hand_over(types, name)
            self._load(types, (job and job.result()) or self.make(types, name))
        return super().compile(types)

    def start(self, types: Types) -> bool:
        """As `compile`, without waiting. Returns whether a worker has been set to it."""
        return bool((name := self._missing(types)) and self._hand_over(types, name))

    def make(self, types: Types, name: str) -> bytes:
        """Compile in this process, unless another has just done it."""
        with cache.turn_at(name):
            if not (code := cache.read(name)):
                super().compile(types)
                cache.write(name, code := _portable(self.overloads[types]))
            return code

    def names(self, types: Types) -> list[str]:
        """Of its code for each of `processors.targets`. It has none if any of it lies outside the package."""
        digests = [sources.of_definition(each) for each in (self.py_func, *_classes(types))]
        targets = [] if None in digests else processors.targets()
        return [f"{self.py_func.__qualname__}.{sources.hashed(digests, types, target)}" for target in targets]

    def _missing(self, types: Types) -> str | None:
        """Load the code if it is on disk, or else return the name to keep it under."""
        if types in self.overloads or not (names := self.names(types)):
            return None
        ready_made = (cache.read_in(cache.READY_MADE, name) for name in names[:-1])
        if code := next(filter(None, ready_made), None) or cache.read(names[-1]):
            self._load(types, code)
            return None
        return names[-1]

    def _hand_over(self, types: Types, name: str) -> Future[bytes | None] | None:
        function = self.py_func.__module__, self.py_func.__qualname__
        return workers.submit(name, partial(_make_for, _circumstances(), function, types, name))

    def _load(self, types: Types, code: bytes) -> None:
        """numba would first import all that it can compile, which takes a quarter of a second. Running needs less."""
        with global_compiler_lock:
            if types not in self.overloads:
                rtsys.initialize(self.targetctx)
                result = CompileResult._rebuild(self.targetctx, *pickle.loads(code))
                self.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
                self.add_overload(result)


def start(kernel: Any, *arguments: Any) -> bool:
    """Get a kernel ready for a call like this, without waiting. Returns whether a worker has been set to it."""
    return bool(kernel.start(tuple(map(typeof, arguments))))


def _portable(result: Any) -> bytes:
    """It leaves out the environments of numba's own functions, which never use them: each would cost an import."""
    if result.library.has_dynamic_globals:
        raise TypeError(f"{result.fndesc.qualname} holds an address, as of a large array: pass that as an argument")
    *code, environments = result._reduce()
    return pickle.dumps((*code, [each for each in environments if not each.globals["__name__"].startswith("numba.")]))


def _circumstances() -> tuple[str, str]:
    return sources.STAMP, processors.targets()[-1]


def _make_for(circumstances: tuple[str, str], function: tuple[str, str], types: Types, name: str) -> bytes | None:
    """In a worker, which has other sources than the program if they were edited meanwhile."""
    import_module(function[0])
    return _KERNELS[function].make(types, name) if circumstances == _circumstances() else None


def _classes(types: Any) -> Iterator[type]:
    """Those of the parts and the named tuples among these types, at any depth."""
    for each in types:
        if hasattr(each, "part_class"):
            yield each.part_class
            yield from _classes(field.content for field in each.fields.values())
        elif hasattr(each, "instance_class"):
            yield each.instance_class
        yield from _classes(getattr(each, "types", ()))
