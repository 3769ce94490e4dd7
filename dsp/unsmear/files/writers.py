"""Writes an equalizer's output to a file as it comes, and so that a failure leaves none."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import Constellation, Filter
from unsmear.errors import UnsmearError
from unsmear.results import Block

Content = Literal["decisions", "bits", "soft", "llrs"]

SUFFIXES = (".npy", ".csv", ".txt", ".bin")
TAPS_SUFFIXES = (".csv", ".npz")

_drafts: set[Path] = set()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block ends without an error."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise UnsmearError(f"{path} is there already, and is not a file")
    _drafts.add(draft := target.with_name(f".unsmear-{secrets.token_hex(4)}.part"))
    try:
        file = draft.open("xb")
    except OSError as error:
        _drafts.remove(draft)
        raise UnsmearError(f"{path}: {error.strerror}") from None
    try:
        with file:
            yield file
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
        _drafts.remove(draft)


def discard_drafts() -> None:
    """Delete what `replacing` has written so far, for a process that is about to be killed."""
    for draft in _drafts:
        draft.unlink(missing_ok=True)


class Writer:
    """Takes a recording's blocks in order. Bits and LLRs are flat, first bit first. Several outputs are columns."""

    def __init__(self, file: BinaryIO, suffix: str, content: Content, constellation: Constellation) -> None:
        self._file, self._suffix, self._content, self._constellation = file, suffix.lower(), content, constellation
        self._count = 0

    def write(self, block: Block) -> None:
        """Add a block, and leave the file whole: a reader at the end of a pipe is waiting for it."""
        values = self._values(block)
        if values.ndim > block.decisions.ndim:
            values = np.moveaxis(values, -1, 1).reshape(-1, *block.decisions.shape[1:])
        values = np.ascontiguousarray(values)
        self._count += len(values)
        if self._suffix == ".npy":
            self._renew_header(values)
        if self._suffix in (".npy", ".bin"):
            self._file.write(values.ravel().data)
        else:
            numbers = values.ravel().view(values.real.dtype)
            line = ",".join(["%.7g"] * (numbers.size // max(len(values), 1))) + "\n"
            self._file.write((line * len(values) % tuple(numbers.tolist())).encode())
        self._file.flush()

    def _renew_header(self, values: NDArray[Any]) -> None:
        """NumPy pads it so that the length can grow in place."""
        end = self._file.tell()
        self._file.seek(0)
        header = np.lib.format.header_data_from_array_1_0(values) | {"shape": (self._count, *values.shape[1:])}
        np.lib.format.write_array_header_1_0(self._file, header)
        self._file.seek(max(end, self._file.tell()))

    def _values(self, block: Block) -> NDArray[Any]:
        if self._content == "bits":
            return self._constellation.to_bits(block.decisions)
        return np.asarray(getattr(block, self._content))


def write_taps(file: BinaryIO, suffix: str, taps: Filter, feedback_taps: Filter) -> None:
    """Both filters. A row's delay is in samples for the forward filter, and in symbols for the feedback."""
    if suffix.lower() == ".npz":
        np.savez(file, taps=taps, feedback_taps=feedback_taps)
        return
    streams = ",input,output" if taps.ndim > 1 else ""
    file.write(f"filter,delay,real,imag{streams}\n".encode())
    outputs = taps.shape[2] if taps.ndim == 3 else 1
    forward, feedback = taps.reshape(len(taps), -1, outputs), feedback_taps.reshape(-1, 1, outputs)
    for name, weights, first in (("forward", forward, 0), ("feedback", feedback, 1)):
        for (delay, source, output), weight in np.ndenumerate(weights):
            path = f",{'' if first else source},{output}" * bool(streams)
            file.write(f"{name},{first + delay},{weight.real:.9g},{weight.imag:.9g}{path}\n".encode())
