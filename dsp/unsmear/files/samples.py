"""Long runs of samples that are read a slice at a time, so that memory stays flat."""

import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from tempfile import SpooledTemporaryFile
from typing import Any, Protocol, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

CHUNK = 1 << 18
"""Samples or symbols handled at once: enough to hide Python, few enough to stay in the cache."""

_SAMPLED = 4096  # values from which a median and a quantile are taken
_SPIKE = 8  # a value this many times further out than all but 1% of the others is a fault of the instrument
_SPOOLED_IN_MEMORY = 32 << 20  # bytes


class Sliceable(Protocol):
    """An array, or something on disk that slices like one along its first axis."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Lazy:
    """A `Sliceable` whose rows are made on demand by `read(start, stop)`."""

    length: int
    read: Callable[[int, int], NDArray[Any]] = field(repr=False)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: slice | int, /) -> NDArray[Any]:
        wanted = range(self.length)[rows]
        if isinstance(wanted, int):
            return cast(NDArray[Any], self.read(wanted, wanted + 1)[0])
        if wanted.step == 1 or not wanted:
            return self.read(max(wanted.start, 0), max(wanted.start, 0) + len(wanted))
        first, last = sorted((wanted[0], wanted[-1]))
        return self.read(first, last + 1)[:: wanted.step]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self[:], dtype, copy=copy)


def mapped(open_map: Callable[[], NDArray[Any]]) -> Lazy:
    """The rows of a memory map that is opened for each slice: one that stayed open would keep its pages resident."""
    return Lazy(len(open_map()), lambda start, stop: np.asarray(open_map()[start:stop]))


def spans(start: int, stop: int, size: int = CHUNK) -> Iterator[tuple[int, int]]:
    """Consecutive ranges of at most `size` that cover `start` to `stop`.

    >>> list(spans(0, 5, 2))
    [(0, 2), (2, 4), (4, 5)]
    """
    return ((first, min(first + size, stop)) for first in range(start, stop, size))


def cyclic(values: Sliceable, start: int, stop: int) -> NDArray[Any]:
    """A slice of `values` repeated for ever in both directions.

    >>> cyclic(np.arange(3), -1, 5)
    array([2, 0, 1, 2, 0, 1])
    """
    first = start % len(values)
    head = values[first : first + stop - start]
    missing = stop - start - len(head)
    if missing <= 0:
        return head
    return np.concatenate([head, np.tile(values[:missing], -(-missing // len(values)))[:missing]])


def backwards(values: Sliceable) -> Lazy:
    """The same values, last first."""
    length = len(values)
    return Lazy(length, lambda start, stop: values[length - stop : length - start][::-1])


def columns(values: Sliceable) -> list[Sliceable]:
    """Each stream by itself. A vector is one stream."""

    def column(index: int) -> Lazy:
        return Lazy(len(values), lambda start, stop: values[start:stop][:, index])

    shape = values[:0].shape
    return [values] if len(shape) == 1 else [column(index) for index in range(shape[1])]


def side_by_side(streams: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Several streams along the second axis, or one as it is."""
    return np.stack(streams, axis=1) if len(streams) > 1 else streams[0]


def together(streams: Sequence[Sliceable]) -> Lazy:
    """The way back from `columns`."""
    return Lazy(len(streams[0]), lambda start, stop: side_by_side([stream[start:stop] for stream in streams]))


def padded(values: NDArray[Any], before: int, after: int, **how: Any) -> NDArray[Any]:
    """With so many more rows at each end, or none if that is negative. The keywords are those of `np.pad`."""
    return np.pad(values, [(max(before, 0), max(after, 0))] + [(0, 0)] * (values.ndim - 1), **how)


def held(values: Sliceable, start: int, stop: int) -> NDArray[Any]:
    """These rows, with the first or the last in place of any that lie beyond the ends."""
    if 0 <= start <= stop <= len(values):
        return values[start:stop]
    first = min(max(start, 0), len(values) - 1)
    return values[first : max(stop, first + 1)].take(np.arange(start, stop) - first, axis=0, mode="clip")


def windows_of(samples: NDArray[Any], length: int, step: int) -> NDArray[Any]:
    """A view with a row for every `step`th run of `length` samples, in which the inputs take turns."""
    inputs = samples[:1].size
    return sliding_window_view(samples.ravel(), length * inputs)[:: step * inputs]


def valid_mean(samples: NDArray[Any]) -> Any:
    """Of the samples that are finite, or zero. It is a Python number, which widens no array that it meets."""
    valid = samples[np.isfinite(samples)]
    return (valid.sum(dtype=np.result_type(valid, float)) / max(len(valid), 1)).item()


def centred(values: NDArray[Any]) -> NDArray[Any]:
    """A copy with zero mean and unit power in each column, in which no spike or invalid value outweighs the rest."""
    if values.ndim > 1:
        return np.column_stack([centred(column) for column in values.T])
    values = values.astype(np.complex128 if np.iscomplexobj(values) else np.float64)
    valid = np.isfinite(values)
    if not valid.any():
        return np.zeros_like(values)
    some = values[valid][:: len(values) // _SAMPLED | 1]
    middle = np.median(some.real) + 1j * np.median(some.imag) if np.iscomplexobj(values) else np.median(some)
    distances = abs(some - middle)
    limit = _SPIKE * np.quantile(distances[distances > 0], 0.99) if distances.any() else np.inf
    valid &= abs(values - middle) <= limit
    values = np.where(valid, values - values[valid].mean(), 0)
    values /= values.std() or 1
    return values


def excerpt(samples: Sliceable, start: int, stop: int) -> NDArray[Any]:
    """These rows, `centred`, with zeros for any that lie beyond the ends."""
    return padded(centred(samples[max(start, 0) : stop]), -start, stop - len(samples))


class Spool:
    """Rows that are appended and later sliced, kept in a temporary file once they are many."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(max_size=_SPOOLED_IN_MEMORY)  # noqa: SIM115
        self._empty, self._length = np.zeros(0), 0
        weakref.finalize(self, self._file.close)

    def append(self, rows: NDArray[Any]) -> None:
        self._file.seek(0, os.SEEK_END)
        self._file.write(np.ascontiguousarray(rows).data)
        self._empty, self._length = rows[:0].copy(), self._length + len(rows)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, rows: slice, /) -> NDArray[Any]:
        start, stop, _ = rows.indices(self._length)
        values = np.empty((max(stop - start, 0), *self._empty.shape[1:]), self._empty.dtype)
        if len(values):
            self._file.seek(start * values[:1].nbytes)
            self._file.readinto(values.reshape(-1).view(np.uint8).data)
        return values
