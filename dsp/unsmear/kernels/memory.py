"""The block of memory that holds a tree of parts: what kernels work on, and what is saved."""

from typing import Any, Generic, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from unsmear.errors import UnsmearError
from unsmear.kernels.parts import Part, PartType, type_of

Root = TypeVar("Root", bound=Part)
Layout = dict[str, tuple[str, int, int]]
"""The dtype, byte offset and length of each piece of state, by its dotted path."""

_ALIGNMENT = 64  # a cache line, and a whole vector
_LARGEST_STATE = 2**62


class _Handle:
    """What a kernel receives as a part."""

    def __init__(self, part: PartType, block: NDArray[np.uint8]) -> None:
        self._numba_type_, self.address, self._block = part, block.ctypes.data, block


class Memory(Generic[Root]):
    """A placed copy of `root`. Pass `memory.root` to kernels; read state in Python as `memory["inner.field"]`."""

    def __init__(self, root: Root) -> None:
        self.layout: Layout = {}
        part = type_of(root)
        self._size = part.size
        contents: list[tuple[int, NDArray[Any]]] = []
        self._place(root, part, "", 0, contents)
        spare = np.zeros(self._size + _ALIGNMENT, np.uint8)
        self.block = spare[-spare.ctypes.data % _ALIGNMENT :][: self._size]
        for offset, values in contents:
            np.ndarray(values.shape, values.dtype, self.block, offset)[...] = values
        self.root = cast(Root, _Handle(part, self.block))

    def _place(self, values: Part, part: PartType, prefix: str, start: int, contents: list[Any]) -> None:
        for name, kind, content, fixed in part.fields.values():
            value, offset = getattr(values, name), start + part.offsets[name]
            if kind == "part":
                self._place(value, content, f"{prefix}{name}.", offset, contents)
            elif kind != "static":
                value = np.asarray(value, content)
                if kind == "array":
                    elements = self._size + -self._size % _ALIGNMENT
                    contents.append((offset, np.asarray(elements - offset, np.int64)))
                    offset, self._size = elements, elements + value.nbytes
                contents.append((offset, value))
                if not fixed:
                    self.layout[prefix + name] = content, offset, value.size

    def __getitem__(self, path: str) -> NDArray[Any]:
        """A flat, writable view of one piece of state."""
        dtype, offset, length = self.layout[path]
        return np.ndarray(length, dtype, self.block, offset)

    def restore(self, layout: Layout, block: bytes | memoryview, may_diverge: tuple[str, ...] = ()) -> None:
        """Take each piece of state, by name, from the saved `block` of another memory, having checked it.

        Floats must be finite, except under the paths in `may_diverge`, where too large a step can make them NaN.
        """
        if layout.keys() != self.layout.keys():
            raise UnsmearError("the saved state does not match its settings: it has other fields")
        for path, (dtype, offset, length) in layout.items():
            target = self[path]
            if (dtype, length) != (target.dtype.str, target.size) or not 0 <= offset <= len(block) - target.nbytes:
                raise UnsmearError(f"the saved state does not match its settings: {path} has another size")
            values = np.frombuffer(block, "u1" if target.dtype == bool else dtype, length, offset)
            lowest = -_LARGEST_STATE if target.dtype.kind != "f" else -np.finfo(dtype).max
            checked = length and not (target.dtype.kind == "f" and path.startswith(may_diverge))
            if checked and not (lowest <= values.min().item() and values.max().item() <= -lowest):
                raise UnsmearError(f"the saved state is damaged: {path} is out of range")
            target[:] = values
