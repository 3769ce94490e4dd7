"""The block of memory that holds a tree of parts: what kernels work on, and what is saved."""

import ctypes
from collections.abc import Iterator
from functools import cache, lru_cache
from inspect import getmembers, isfunction
from operator import attrgetter
from typing import Any, Generic, NamedTuple, NoReturn, TypeGuard, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from unsmear.errors import UnsmearError
from unsmear.jit import processors, sources
from unsmear.jit.parts import Part, PartType, part_type, type_of
from unsmear.jit.sharing import Shared, declare

Root = TypeVar("Root", bound=Part)
Layout = dict[str, tuple[str, int, int]]
"""The dtype, byte offset and length of each piece of state, by its dotted path."""

_ALIGNMENT = 64  # a cache line, and a whole vector
_LARGEST_STATE = 2**62
_LAYOUTS_KEPT = 64  # of the kinds and sizes of memory that were last made


class _Handle:
    """What a kernel receives as a part."""

    def __init__(self, part: PartType, block: NDArray[np.uint8]) -> None:
        self._numba_type_, self.address, self._block = part, block.ctypes.data, block


class _View(ctypes.Structure):
    """What Python sees of a placed part: its numbers as C fields, and its arrays and inner parts as attributes.

    It has the part's methods too, so that rare work can be plain Python and cost no compiling.
    """

    __slots__ = ("_block",)  # so that a misspelt field is an error
    _part_type: PartType
    _block: NDArray[np.uint8]
    """Which must outlive the view."""


@cache
def _view_class(part: PartType) -> type[_View]:
    fields, end = list[tuple[str, Any]](), 0
    for name, field in part.fields.items():
        if field.kind == "number":
            number = np.ctypeslib.as_ctypes_type(field.content)
            fields += [(f"_before_{name}", ctypes.c_byte * (part.offsets[name] - end)), (name, number)]
            end = part.offsets[name] + ctypes.sizeof(number)
    methods = {name: member for name, member in getmembers(part.part_class, isfunction) if not name.startswith("__")}
    # These cannot be set, since compiled code would not see another array: write into one with [:].
    others = {name: property(attrgetter(f"_{name}")) for name, field in part.fields.items() if field.kind != "number"}
    layout = {"__slots__": [f"_{name}" for name in others], "_fields_": fields, "_part_type": part}
    return type(part.part_class.__name__, (_View,), methods | others | layout)


class _Plan(NamedTuple):
    """Where a memory's state lies. It is as large as a usual memory, so those that are alike share one."""

    layout: Layout
    spans: list[slice]
    """The bytes of each piece."""
    fingerprint: str


@lru_cache(_LAYOUTS_KEPT)
def _plan(places: tuple[tuple[str, tuple[str, int, int]], ...]) -> _Plan:
    layout = dict(places)
    spans = [slice(at, at + length * np.dtype(dtype).itemsize) for dtype, at, length in layout.values()]
    return _Plan(layout, spans, sources.hashed(layout))


def is_a(view: Part, kind: type[Root]) -> TypeGuard[Root]:
    """`isinstance` for a placed part."""
    return issubclass(cast(Any, view)._part_type.part_class, kind)


def parts_of(view: Part, kind: type[Root]) -> Iterator[Root]:
    """The parts of this class that lie anywhere inside a placed one."""
    for field in cast(Any, view)._part_type.fields.values():
        if field.kind == "part":
            inner = getattr(view, field.name)
            yield from [inner] if is_a(inner, kind) else parts_of(inner, kind)


class Memory(Generic[Root]):
    """A placed copy of `root`. Pass `memory.root` to kernels; in Python, read and write `memory.state.inner.field`.

    Kernels are compiled for exactly the sizes of the inner parts named in `baked`: faster, but any other size compiles
    again.
    """

    fingerprint: str
    """Equal for two memories only if their state lies alike. `sources` tells whether the same code works on it."""

    def __init__(self, root: Root, *, baked: tuple[str, ...] = ()) -> None:
        processors.require_fma()
        self.layout: Layout = {}
        self.scratch: list[NDArray[Any]] = []
        part = type_of(root)
        self._size, self._baked = part.size, baked
        contents: list[tuple[int, NDArray[Any]]] = []
        arrays: dict[int, int] = {}
        part = self._place(root, part, "", 0, contents, arrays)
        self.layout, self._spans, self.fingerprint = _plan(tuple(self.layout.items()))
        spare = np.zeros(self._size + _ALIGNMENT, np.uint8)
        self._block = block = spare[-spare.ctypes.data % _ALIGNMENT :][: self._size]
        self.address: int = block.ctypes.data
        for offset, values in contents:
            np.ndarray(values.shape, values.dtype, block, offset)[...] = values
        slots = np.array(list(arrays), np.intp) // 8
        np.ndarray(part.size // 8, np.uint64, block)[slots] = np.array(list(arrays.values())) + block.ctypes.data
        self.type = part
        self.root = cast(Root, _Handle(part, block))
        self.state = cast(Root, self._view(root, part, 0, arrays))

    def _place(
        self, values: Part, part: PartType, prefix: str, start: int, contents: list[Any], arrays: dict[int, int]
    ) -> PartType:
        """Find a place for each field, noting what goes there and each array's slot. Return the part's final type."""
        fields, bakes = [], prefix.startswith(self._baked)
        for field in part.fields.values():
            value, slot = getattr(values, field.name), start + part.offsets[field.name]
            if field.kind == "part":
                inner = self._place(value, field.content, f"{prefix}{field.name}.", slot, contents, arrays)
                field = field._replace(content=inner)
            elif field.kind != "static":
                value, offset = np.asarray(value, field.content), slot
                if field.kind == "array":
                    offset = arrays[slot] = self._size + -self._size % _ALIGNMENT
                    self._size = offset + value.nbytes
                contents.append((offset, value))
                if not (field.fixed or field.is_scratch):
                    self.layout[prefix + field.name] = field.content, offset, value.size
                if bakes and (field.bakes or (field.kind == "array" and not isinstance(values, Shared))):
                    field = field._replace(baked=offset - slot if field.kind == "array" else int(value))
            fields.append(field)
        declare(part := part_type(part.part_class, tuple(fields)))
        return part

    def _view(self, values: Part, part: PartType, start: int, arrays: dict[int, int]) -> _View:
        view = _view_class(part).from_address(self.address + start)
        view._block = self._block
        for name, kind, content, _, _, is_scratch, _ in part.fields.values():
            value, slot = getattr(values, name), start + part.offsets[name]
            if kind == "array":
                value = np.ndarray(value.size, content, self._block, arrays[slot])
                self.scratch += [value] * is_scratch
            if kind != "number":
                setattr(view, f"_{name}", self._view(value, content, slot, arrays) if kind == "part" else value)
        return view

    def __len__(self) -> int:
        return self._size

    def __reduce__(self) -> NoReturn:
        raise TypeError("a copy of a memory would point into the original: use `save` and `restore`")

    @property
    def pieces(self) -> dict[str, NDArray[Any]]:
        """A flat, writable view of each piece of state, for code that treats them all alike."""
        return {path: np.ndarray(length, dtype, self._block, at) for path, (dtype, at, length) in self.layout.items()}

    def snapshot(self) -> NDArray[np.uint8]:
        """All of it as it stands, for `revert` on this same memory."""
        return self._block.copy()

    def revert(self, snapshot: NDArray[np.uint8], paths: tuple[str, ...] | None = None) -> None:
        """Go back to a snapshot: wholly, or in the pieces whose paths start like these."""
        if paths is None:
            self._block[:] = snapshot
        for path, span in zip(self.layout, self._spans, strict=True) if paths else ():
            if path.startswith(paths or ()):
                self._block[span] = snapshot[span]

    def save(self) -> NDArray[np.uint8]:
        """The pieces of state, end to end."""
        block = self._block.data
        return np.frombuffer(b"".join([block[span] for span in self._spans]), np.uint8)

    def restore(self, saved: NDArray[np.uint8], may_diverge: tuple[str, ...] = ()) -> None:
        """Take what a memory with the same fingerprint saved, checking each piece.

        Floats must be finite, except under the paths in `may_diverge`, where too large a step can make them NaN.
        """
        if saved.shape != (sum(span.stop - span.start for span in self._spans),):
            raise UnsmearError("the saved state does not match its settings: its memory has another size")
        offset = 0
        for path, target in self.pieces.items():
            values = np.frombuffer(saved, "u1" if target.dtype == bool else target.dtype, target.size, offset)
            lowest = -_LARGEST_STATE if target.dtype.kind != "f" else -np.finfo(target.dtype).max
            checked = target.size and not (target.dtype.kind == "f" and path.startswith(may_diverge))
            if checked and not (lowest <= values.min().item() and values.max().item() <= -lowest):
                raise UnsmearError(f"the saved state is damaged: {path} is out of range")
            target[:], offset = values, offset + target.nbytes
