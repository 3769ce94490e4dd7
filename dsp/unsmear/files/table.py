"""The columns that a file holds, and the choice of the one that is the signal."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.errors import UnsmearError
from unsmear.files.samples import Lazy, Sliceable, side_by_side
from unsmear.settings import MAX_INPUTS

ROWS_INSPECTED = 1 << 16
"""Rows from which a column is judged: enough to measure a rate, and quick to read."""

SHORTEST_AXIS = 8
"""Fewer values may rise evenly by chance."""

SEVERAL = "or several with commas between"
"""The last choice, where the choices may be streams."""

_MOST_AXIS_BEND = 0.1  # of its span: times that were rounded for print rise in stairs
_MOST_LISTED = 12  # choices in one line of error
_RAIL_NAMES = (("i", "q"), ("re", "im"), ("real", "imag"), ("real", "imaginary"), ("in", "quadrature"))


class ChoiceNeededError(UnsmearError):
    """The input can be read in several ways, and the argument `option` says which."""

    def __init__(self, question: str, option: str, choices: Sequence[str]) -> None:
        listed = ", ".join(choices[:_MOST_LISTED]) + (", ..." if len(choices) > _MOST_LISTED else "")
        super().__init__(f"{question}: pass {option} as one of {listed}")
        self.question, self.option, self.choices = question, option, choices


@dataclass(frozen=True)
class Capture:
    """The signal in a file, with a column for each of several inputs. Most formats are read as `samples` is sliced."""

    samples: Sliceable
    """Slice it for an array: `samples[:]` is all of them."""
    sample_rate: float | None = None
    """In hertz, or null if the file states none."""


@dataclass(frozen=True)
class Table:
    """Rows of equally many numbers."""

    rows: Sliceable
    names: Sequence[str] = ()
    sample_rate: float | None = None
    rails: bool = False
    """Whether the format says that two columns are I and Q."""
    channels: bool = False
    """Whether it says that each column is a signal of its own."""
    headings: Sequence[str] = ()
    """The names of all columns, also of those that hold no numbers."""

    def pick(self, column: str | int | None, inputs: int | None = 1) -> Capture:
        """One column for each input, or two as I and Q: those with these names or indices, or else the signals.

        With `inputs` null, channels and complex columns are an input each.
        """
        head = self.rows[:ROWS_INSPECTED]
        if not head.size:
            raise UnsmearError("it holds no samples")
        chosen = self._chosen(head, column)
        if inputs is None:
            are_streams = np.iscomplexobj(head) or (self.channels and column is None)
            is_single = column is None and len(self._varying(head, chosen)) == 1
            inputs = len(chosen) if are_streams and not is_single and len(chosen) <= MAX_INPUTS else 1
        if column is None and inputs == 1:
            chosen = self._single(head, chosen)
        if inputs == 1 and len(chosen) > 2:
            pairs = [f"{len(chosen) // 2} for pairs of I and Q"] if np.isrealobj(head) and len(chosen) % 2 == 0 else []
            raise ChoiceNeededError(f"{len(chosen)} columns are several streams", "inputs", [*pairs, str(len(chosen))])
        if len(chosen) not in (inputs, 2 * inputs):
            raise UnsmearError(
                f"with inputs={inputs}, it takes that many columns, or twice as many as I and Q, and not {len(chosen)}"
            )
        groups = np.reshape(chosen, (inputs, -1)).tolist()

        def read(start: int, stop: int) -> NDArray[Any]:
            rows = self.rows[start:stop]
            return side_by_side([_join(rows, group) for group in groups])

        return Capture(Lazy(len(self.rows), read), self.sample_rate)

    def pick_each(self, column: str | int | None) -> Capture:
        """The same columns, none of them joined to another."""
        return self.pick(column, len(self._chosen(self.rows[:ROWS_INSPECTED], column)))

    def _names(self, head: NDArray[Any]) -> list[str]:
        return list(self.names) or [str(index) for index in range(head.shape[1])]

    def _chosen(self, head: NDArray[Any], column: str | int | None) -> list[int]:
        if column is not None:
            return _named(str(column), self._names(head))
        signals = [index for index in range(head.shape[1]) if self.rails or not is_axis(head[:, index])]
        if not signals:
            raise UnsmearError("it holds only times or row numbers")
        return signals

    def _varying(self, head: NDArray[Any], signals: list[int]) -> list[int]:
        is_whole = len(head) == len(self.rows)
        return [index for index in signals if not is_whole or (head[:, index] != head[0, index]).any()] or signals

    def _single(self, head: NDArray[Any], signals: list[int]) -> list[int]:
        if self.rails:
            return signals
        names, signals = self._names(head), self._varying(head, signals)
        choices = [names[index] for index in signals]
        filled = [name for name, values in zip(names, head.T, strict=True) if not np.isnan(values).all()]
        if np.isrealobj(head) and len(left := [name for name in choices if name in filled]) == 1:
            check_both_rails(self.headings or names, filled, "column", left)
        if len(signals) == 1:
            return signals
        if rails := as_rails(choices):
            return [names.index(name) for name in rails]
        pair = [f"'{choices[0]},{choices[1]}' for I and Q"] if len(choices) == 2 and np.isrealobj(head) else []
        raise ChoiceNeededError(
            f"it has {len(choices)} columns", "column", choices + pair + [SEVERAL] * (len(choices) > 2)
        )


def as_rails(names: Sequence[str]) -> list[str] | None:
    """Two names in the order I, Q, if that is what they say.

    >>> as_rails(["rx_Q", "rx_I"]), as_rails(["CH1", "CH2"])
    (['rx_I', 'rx_Q'], None)
    """
    if len(names) != 2:
        return None
    difference = next((pair for pair in zip(*map(_words, names), strict=False) if pair[0] != pair[1]), ())
    return list(names) if difference in _RAIL_NAMES else list(names[::-1]) if difference[::-1] in _RAIL_NAMES else None


def check_both_rails(names: Sequence[str], filled: Sequence[str], option: str, choices: Sequence[str]) -> None:
    """Half of a complex signal must not pass for a real one."""
    rail_words = {word for pair in _RAIL_NAMES for word in pair}
    for pair in combinations([name for name in names if rail_words.intersection(_words(name))], 2):
        if as_rails(pair) and (empty := [name for name in pair if name not in filled]):
            cause = f"{empty[0]} is empty" if len(empty) == 1 else "one of them is empty"
            raise ChoiceNeededError(f"it names {' and '.join(pair)}, but {cause}. For a real signal", option, choices)


def _words(name: str) -> list[str]:
    return re.split(r"[\W_]+", name.lower())


def is_axis(values: NDArray[Any]) -> bool:
    """Whether these are times or row numbers: they only rise, in about even steps."""
    values = values[:ROWS_INSPECTED]
    if len(values) < SHORTEST_AXIS or values.imag.any() or not np.isfinite(values).all():
        return False
    rising = values.real.astype(np.float64)
    bend = abs(rising - np.linspace(rising[0], rising[-1], len(rising))).max()
    return bool((np.diff(rising) >= 0).all() and bend < _MOST_AXIS_BEND * (rising[-1] - rising[0]))


def _named(column: str, names: list[str]) -> list[int]:
    index_of = {str(index): index for index in range(len(names))}
    index_of |= {name.lower(): index for index, name in enumerate(names)}
    wanted = [column.lower()] if column.lower() in index_of else [part.strip() for part in column.lower().split(",")]
    if not all(part in index_of for part in wanted):
        raise ChoiceNeededError(f"it has no column {column!r}", "column", names)
    return [index_of[part] for part in wanted]


def _join(rows: NDArray[Any], columns: list[int]) -> NDArray[Any]:
    if len(columns) == 1:
        return rows[:, columns[0]]
    if np.iscomplexobj(rows):
        raise UnsmearError("its columns are complex already, so two of them cannot be I and Q")
    return as_complex(rows[:, columns])


def as_complex(pairs: NDArray[Any]) -> NDArray[Any]:
    """Complex numbers from a last axis of I and Q. Only doubles need more than single precision's range."""
    rail, both = (np.float64, np.complex128) if pairs.itemsize == 8 else (np.float32, np.complex64)
    return np.ascontiguousarray(pairs, rail).view(both)[..., 0]


def as_rows(array: NDArray[Any]) -> NDArray[Any]:
    """A view of a vector or matrix with one row a sample, whichever way it was saved."""
    if array.dtype.kind not in "biufc":
        raise UnsmearError(f"it holds values of type {array.dtype}, not numbers")
    matrix = np.atleast_2d(array.squeeze())
    if matrix.ndim > 2:
        raise UnsmearError(f"it has shape {array.shape}, and only vectors and matrices can be read")
    return matrix if len(matrix) > matrix.shape[1] else matrix.T
