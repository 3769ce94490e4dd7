"""Raw samples, of the types that SigMF names."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unsmear.errors import UnsmearError
from unsmear.files.samples import Lazy
from unsmear.files.table import ROWS_INSPECTED, ChoiceNeededError, Table, as_complex

DATATYPES = ("ri8", "ru8", "ri16_le", "rf32_le", "ci8", "cu8", "ci16_le", "cf32_le", "rf64_le", "cf64_le", "ri16_be")
"""The commonest of SigMF's names for raw samples."""

SUFFIXES = {
    ".f32": "rf32_le",
    ".f64": "rf64_le",
    ".cf32": "cf32_le",
    ".fc32": "cf32_le",
    ".cfile": "cf32_le",
    ".cs16": "ci16_le",
    ".sc16": "ci16_le",
    ".cs8": "ci8",
    ".cu8": "cu8",
}
"""Extensions that name a datatype."""

# Other bytes read as floats spread over every exponent, which no measurement does.
_LARGEST_MEASURED = 1e25
_MOST_ABSURD_SHARE = 0.05


@dataclass(frozen=True)
class Datatype:
    """How one sample is stored."""

    name: str
    number: np.dtype[Any]
    rails: int

    @classmethod
    def named(cls, name: str) -> Self:
        """The datatype that SigMF calls this."""
        parts = re.fullmatch(r"([rc])(?:([iu])(8|16|32)|(f)(32|64))(?:_([lb])e)?", name)
        if not parts:
            raise ChoiceNeededError(f"{name!r} is no SigMF datatype", "datatype", DATATYPES)
        kind, bits = parts[2] or parts[4], int(parts[3] or parts[5])
        return cls(name, np.dtype(f"{'>' if parts[6] == 'b' else '<'}{kind}{bits // 8}"), 2 if parts[1] == "c" else 1)

    @property
    def size(self) -> int:
        """Bytes in a sample."""
        return self.rails * self.number.itemsize

    def count(self, size: int, channels: int = 1) -> int:
        """How many samples of each channel fill this many bytes."""
        count, left_over = divmod(size, channels * self.size)
        if left_over:
            raise UnsmearError(
                f"{size:,} bytes are no whole number of {self.name} samples: truncated, or another datatype"
            )
        return count

    def samples(self, numbers: NDArray[Any]) -> NDArray[Any]:
        """The samples in a run of stored numbers. Unsigned I and Q are centred."""
        if self.rails == 1:
            return numbers
        middle = np.iinfo(self.number).max / 2 if self.number.kind == "u" else 0
        return np.asarray(as_complex(numbers.reshape(-1, 2)) - np.complex64(middle + 1j * middle))

    def check(self, samples: NDArray[Any]) -> None:
        """Refuse samples that are plainly other bytes taken for floats."""
        if self.number.kind != "f":
            return
        with np.errstate(all="ignore"):
            sizes = abs(samples[(samples != 0) & np.isfinite(samples)])
            absurd = (sizes < 1 / _LARGEST_MEASURED) | (sizes > _LARGEST_MEASURED)
        if absurd.sum() > _MOST_ABSURD_SHARE * sizes.size:
            raise UnsmearError(f"read as {self.name} its values are absurd, so that is not its datatype")


def read_raw(path: Path, datatype: Datatype, channels: int) -> Table:
    """A file that is nothing but samples, of each channel in turn."""
    rows = raw_rows(path, datatype, channels, offset=0, size=path.stat().st_size)
    datatype.check(rows[:ROWS_INSPECTED])
    return Table(rows)


def raw_rows(source: Path | bytes, datatype: Datatype, channels: int, offset: int, size: int) -> Lazy:
    """The interleaved channels in `size` bytes from `offset` on."""
    load: Callable[..., NDArray[Any]] = np.fromfile if isinstance(source, Path) else np.frombuffer

    def rows(start: int, stop: int) -> NDArray[Any]:
        count, first_byte = (stop - start) * channels * datatype.rails, offset + start * channels * datatype.size
        return datatype.samples(load(source, datatype.number, count=count, offset=first_byte)).reshape(-1, channels)

    return Lazy(datatype.count(size, channels), rows)
