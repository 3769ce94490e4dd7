"""The saved form of an equalizer. It is no pickle, and every later version can read it.

All numbers are little-endian:

    b"UNSMEAR\\0" | u32 format version | u32 header length | JSON header | arrays | u32 CRC-32 of all before

The header is a `Saved`, in which `{"dtype", "shape", "at"}` stands for the array that starts `at` bytes into `arrays`.
"""

import json
import math
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, is_dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from unsmear.errors import UnsmearError
from unsmear.fields import Octets, Singles
from unsmear.frontend.model import FrontEndModel
from unsmear.settings import EqualizerSettings
from unsmear.state import format_1
from unsmear.state.model import Bursts, Frames, Model, Smoothing
from unsmear.vetting import Vetting

FORMAT_VERSION = 3

Tree = dict[str, Any]
"""A header as plain values, with its arrays in place."""


def _leave_format_2(tree: Tree, _: memoryview) -> Tree:
    """A trellis's network saw the samples. The filter and the table go on, and a new one wakes from their decisions."""
    for model in (tree["model"], *tree.get("further_outputs", ())):
        if model["weights"].get("trellis"):
            model["weights"].pop("hidden", None)
    return tree


MIGRATIONS: dict[int, Callable[[Tree, memoryview], Tree]] = {1: format_1.migrate, 2: _leave_format_2}
"""For each older version, what turns its header and the bytes after it into the next version's header."""

_MAGIC = b"UNSMEAR\0"
_PREFIX = struct.Struct("<8sII")
_CHECKSUM = struct.Struct("<I")
_DTYPES = ("<f4", "<f8", "<i8", "|u1")
_LONGEST_HEADER = 2**20  # bytes: twenty times what the longest settings need


@dataclass(kw_only=True)
class Exact:
    """The kernels' own state, which only the same code can take up."""

    fingerprint: str
    memories: list[Octets]
    has_backlog: bool = False
    """The model's pending samples are in no memory yet, since it was loaded and has not run."""


@dataclass(kw_only=True)
class Saved:
    settings: EqualizerSettings
    """Resolved, so that later defaults change nothing."""
    model: Model
    further_outputs: tuple[Model, ...] = ()
    smoothing: Smoothing | None = None
    front_end: FrontEndModel | None = None
    bursts: Bursts | None = None
    frames: Frames | None = None
    priors: Singles | None = None
    """(n, outputs, bits + 1): from the next symbol to be given out on, its LLRs from elsewhere and their kind."""
    exact: Exact | None = None
    vetting: Vetting = field(default_factory=Vetting)


_SAVED = TypeAdapter(Saved)


def pack(saved: Saved) -> bytes:
    """The saved form."""
    arrays: list[NDArray[Any]] = []
    size = 0

    def refer(array: NDArray[Any]) -> Tree:
        nonlocal size
        arrays.append(np.ascontiguousarray(array))
        size += array.nbytes
        return {"dtype": array.dtype.str, "shape": array.shape, "at": size - array.nbytes}

    header = to_json(_as_tree(saved), exclude_none=True, fallback=refer)
    pieces: list[Any] = [_PREFIX.pack(_MAGIC, FORMAT_VERSION, len(header)), header, *arrays]
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return b"".join([*pieces, _CHECKSUM.pack(checksum)])


def unpack(data: bytes) -> Saved:
    """What `pack` was given, in this or any earlier version, with every value checked."""
    if len(data) < _PREFIX.size + _CHECKSUM.size or data[: len(_MAGIC)] != _MAGIC:
        raise UnsmearError("these bytes are not a saved equalizer")
    _, version, length = _PREFIX.unpack_from(data)
    if not 1 <= version <= FORMAT_VERSION:
        raise UnsmearError(
            f"the saved equalizer has format {version}, and this unsmear reads formats 1 to {FORMAT_VERSION}"
        )
    body = memoryview(data)[: -_CHECKSUM.size]
    if _CHECKSUM.unpack_from(data, len(body)) != (zlib.crc32(body),):
        raise UnsmearError("the saved equalizer is truncated or damaged: its checksum does not match")
    header, arrays = body[_PREFIX.size :][: min(length, _LONGEST_HEADER)], body[_PREFIX.size + length :]
    try:
        tree = json.loads(bytes(header), object_hook=lambda node: _array(node, arrays) if "dtype" in node else node)
        for older in range(version, FORMAT_VERSION):
            tree = MIGRATIONS[older](tree, arrays)
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise UnsmearError(f"the saved equalizer has a bad header: {error}") from error
    return _validated(tree)


def check(saved: Saved) -> None:
    """Refuse what could be packed but never unpacked."""
    _validated(_as_tree(saved))


def _validated(tree: Tree) -> Saved:
    try:
        return _SAVED.validate_python(tree)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise UnsmearError(f"the saved equalizer has a bad header: {place}: {first['msg']}") from error


def _array(reference: Tree, arrays: memoryview) -> NDArray[Any]:
    dtype, shape, at = reference["dtype"], reference["shape"], reference["at"]
    if dtype not in _DTYPES or not all(type(number) is int and number >= 0 for number in (at, *shape)):
        raise ValueError("an array has an impossible type, shape or place")
    if at + math.prod(shape) * np.dtype(dtype).itemsize > len(arrays):
        raise ValueError("an array lies beyond the end")
    return np.ndarray(shape, dtype, arrays, at)


def _as_tree(value: Any) -> Any:
    """Too large a step can leave weights that are not finite. They mean nothing, and are saved as zeros."""
    if isinstance(value, float):
        return value if math.isfinite(value) else 0.0
    if isinstance(value, np.ndarray):
        return value if value.dtype.kind != "f" or (finite := np.isfinite(value)).all() else np.where(finite, value, 0)
    if isinstance(value, tuple):
        return tuple(map(_as_tree, value))
    if is_dataclass(value):
        return {name: _as_tree(member) for name, member in vars(value).items() if member is not None}
    return value
