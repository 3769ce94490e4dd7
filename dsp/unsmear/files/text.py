"""Reads text and CSV files as instruments and spreadsheets write them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.errors import UnsmearError
from unsmear.files import header
from unsmear.files.dialect import BLANK, Dialect, find_dialect, is_number
from unsmear.files.rates import rate_of_columns
from unsmear.files.samples import Spool
from unsmear.files.table import ROWS_INSPECTED, Table, as_rows

_LINES_INSPECTED = 2000  # more than any instrument's header
_LINES_SAMPLED = 100  # the last of those, which show what a row looks like
_LINES_AT_ONCE = 1 << 16
_MOST_CHANNELS = 16  # more columns than this, and than there are rows, are samples saved as row vectors
_BIT_STRING = re.compile(r"[01]{32,}\s*")  # too long for a number
_ALMOST_NUMBER = re.compile(r"[(']?[-+\N{MINUS SIGN}]?\d[\d.,\s']*([eE][-+]?\d+)?\s?([-)%]|[^\W\d]{1,3})?")
_MOST_ODD_SHARE = 0.25  # of a column's cells: half of a signal's are negative, and a setting beside the data is rare
_MOST_QUOTED = 60  # characters of a bad line


def read_text(path: Path) -> Table:
    """The columns of numbers, without the lines above and below them, empty rows and `#` comments."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = list(islice(file, _LINES_INSPECTED))
        if "\0" in "".join(head):
            raise UnsmearError("it is not UTF-8 text: save it as that, or give raw samples another extension")
        filled = [line for line in head if not BLANK.fullmatch(line)]
        if filled and all(map(_BIT_STRING.fullmatch, filled[:-1] or filled)):
            return _read_bit_string("".join(filled) + file.read())
        sampled = filled[-_LINES_SAMPLED:]
        dialect = find_dialect(sampled)
        layouts = Counter(filter(None, map(dialect.numeric_columns, reversed(sampled))))
        if not layouts:
            raise UnsmearError("it holds no rows of numbers")
        columns = layouts.most_common(1)[0][0]
        _check_other_columns(head, dialect, columns)
        first = _first_row(head, dialect, columns)
        kind = complex if "j" in dialect.plain(",".join(dialect.cells(head[first])[c] for c in columns)) else float
        rows = Spool()
        for batch in _parse(chain(head[first:], file), first + 1, head[first], dialect, columns, kind):
            rows.append(batch)
    above = head[:first]
    if len(rows) < len(columns) > _MOST_CHANNELS:
        vectors = as_rows(rows[:])
        return Table(vectors, sample_rate=rate_of_columns(vectors, plain_is_seconds=columns[0] == 0 == first))
    names = header.column_names(above, head[first], dialect, columns)
    timed = rate_of_columns(rows[:ROWS_INSPECTED], names, plain_is_seconds=not header.names_another_unit(above))
    return Table(rows, names, timed or header.rate(above, dialect), headings=header.headings(above))


def _read_bit_string(text: str) -> Table:
    bits = np.frombuffer("".join(text.split()).encode(), np.uint8) - ord("0")
    if bits.max() > 1:
        raise UnsmearError("it starts as a string of bits and goes on with other characters")
    return Table(bits[:, None])


def _check_other_columns(head: Sequence[str], dialect: Dialect, columns: tuple[int, ...]) -> None:
    """A column of numbers that are spelled in a way not understood must not be passed over as text."""
    lines = list(enumerate(head, 1))[-_LINES_SAMPLED:]
    found: dict[int, list[tuple[int, str]]] = {}
    for number, line in lines:
        for column, cell in enumerate(dialect.cells(line)):
            if column not in columns and _ALMOST_NUMBER.fullmatch(cell) and not is_number(dialect.plain(cell)):
                found.setdefault(column, []).append((number, cell))
    for cells in found.values():
        if len(cells) > _MOST_ODD_SHARE * len(lines):
            raise UnsmearError("line {} holds {!r}: save numbers plain, with no unit or grouping".format(*cells[0]))


def _first_row(lines: Sequence[str], dialect: Dialect, columns: tuple[int, ...]) -> int:
    """The index of the first line of data. A line above it that may be data with a bad cell is an error."""

    def is_row(line: str) -> bool:
        numeric = dialect.numeric_columns(line)  # some instruments put their settings in columns to the left
        return numeric[: len(columns)] == columns or (columns[0] > 0 and set(numeric) >= set(columns))

    first = next(index for index, line in enumerate(lines) if not BLANK.fullmatch(line) and is_row(line))
    filled = [index for index in range(first) if not BLANK.fullmatch(lines[index])]
    if filled and header.may_be_data(lines[filled[-1]], lines[first], dialect, columns):
        error = _bad_line(filled[-1] + 1, lines[filled[-1]], columns)
        raise UnsmearError(f"{error}: mend it, or put # before it if it is a heading")
    return first


def _parse(
    lines: Iterator[str], number: int, row: str, dialect: Dialect, columns: tuple[int, ...], kind: type
) -> Iterator[NDArray[Any]]:
    """Batches of rows from lines of which the first is `row`, and has this `number`."""

    is_bare = dialect.delimiter is None and columns == (0,)  # then a second cell is no column, but a broken number

    def load(batch: list[str]) -> NDArray[Any]:
        rows = dialect.plain("".join(batch)) if dialect.delimiter != "," else _plain_csv(batch, dialect)
        used = None if is_bare else columns
        return np.asarray(
            np.loadtxt(rows.splitlines(), kind, None, dialect.delimiter, usecols=used, ndmin=2, quotechar='"')
        )

    def is_row(line: str) -> bool:
        return set(dialect.numeric_columns(line)) >= set(columns) and not (is_bare and len(line.split()) > 1)

    footer: tuple[int, str] | None = None
    while batch := list(islice(lines, _LINES_AT_ONCE)):
        try:
            if footer or BLANK.fullmatch(batch[0]):
                raise ValueError
            yield load(batch)
        except ValueError:  # something other than rows of numbers is in it: look at each line
            kept = []
            for place, line in enumerate(batch, number):
                if BLANK.fullmatch(line):
                    continue
                if is_row(line):
                    if footer:
                        raise _bad_line(*footer, columns) from None
                    kept.append(line)
                elif re.match(r"\W*([^\W\d]|$)", line) and not header.may_be_data(line, row, dialect, columns):
                    footer = footer or (place, line)
                else:
                    raise _bad_line(place, line, columns) from None
            if kept:
                yield load(kept)
        number += len(batch)


def _plain_csv(batch: list[str], dialect: Dialect) -> str:
    """As `plain`, where commas also part the cells: only those within quotes are decimal."""
    pieces = Dialect(",", False).plain("".join(batch)).replace(', "', ',"').split('"')
    pieces[1::2] = map(dialect.plain, pieces[1::2])
    return '"'.join(pieces)


def _bad_line(number: int, line: str, columns: tuple[int, ...]) -> UnsmearError:
    wanted = "a number" if len(columns) == 1 else f"{len(columns)} numbers"
    return UnsmearError(f"line {number} should hold {wanted} like the others, but is {line.strip()[:_MOST_QUOTED]!r}")
