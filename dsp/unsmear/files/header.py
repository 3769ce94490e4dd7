"""What the lines round a text file's rows say: the columns' names, their units and the sample rate."""

import re
import unicodedata
from collections.abc import Sequence

from unsmear.files.dialect import MISSING, Dialect, is_number
from unsmear.files.rates import SECONDS, names_a_rate, stated_rate

_UNITS = re.compile(r"[(\[].*[)\]]|[m\N{GREEK SMALL LETTER MU}unp]?[sv]|sec|seconds?|volts?|sequence", re.IGNORECASE)
_DELIMITER = re.compile(r"[,;|\t]")
_BASE_UNITS = ("", "s", "hz", "sa/s", "s/s")
_OTHER_TIME_UNITS = re.compile(  # after a number, it is the unit of some setting
    rf"(?<!\d)(?<!\d\W)\b(ui|{'|'.join(unit for unit, scale in SECONDS.items() if scale != 1 and unit != 'fs')})\b",
    re.IGNORECASE,
)
_NUMBER = r"[-+]?(?:\d[\d.,]*|\.\d+)(?:[eE][-+]?\d+)?"
_MARKED_NUMBER = re.compile(rf"\W*{_NUMBER}(\s\d{{3}})*\D*")  # such as <0.1, 1 234 or 0.1 V, but no date
_WORDS_AND_NUMBER = re.compile(rf"([^\W\d][^\d:=]*?)\.?\s+({_NUMBER})")  # with a colon, it would be a setting
_NUMBERED_HEADINGS = {
    "channel",
    "ch",
    "trace",
    "column",
    "signal",
    "input",
    "lane",
    "run",
    "capture",
    "waveform",
    "prbs",
}
_STATISTICS = {"total", "sum", "count", "mean", "average", "min", "max", "rms", "std"}


def may_be_data(line: str, row: str, dialect: Dialect, columns: tuple[int, ...]) -> bool:
    """Whether a line just above the rows or below them may be one like `row`, with a bad cell."""
    is_bare = dialect.delimiter is None and columns == (0,)
    cells, usual = [line.strip()] if is_bare else dialect.cells(line), dialect.cells(row)
    if MISSING.match(line.strip()) and not any(cells[1:]):
        return True
    is_numbering = cells == ["", *map(str, range(len(cells) - 1))]  # how pandas heads columns that have no names
    if is_numbering or len(cells) <= columns[-1] or any(cells[len(usual) :]):
        return False
    pairs = [(dialect.plain(cells[column]), dialect.plain(usual[column])) for column in columns]
    return any(cell for cell, _ in pairs) and all(_may_be_value(*pair) for pair in pairs)


def _may_be_value(cell: str, usual: str) -> bool:
    if not cell or is_number(cell) or MISSING.match(cell) or _MARKED_NUMBER.fullmatch(cell):
        return True
    if not (parts := _WORDS_AND_NUMBER.fullmatch(cell)):
        return False
    words, number = parts[1].lower(), parts[2]
    is_heading = words.split()[-1] in _NUMBERED_HEADINGS | _STATISTICS or names_a_rate(words)
    return not is_heading and ("." in number or "." not in usual)


def column_names(above: Sequence[str], row: str, dialect: Dialect, columns: tuple[int, ...]) -> list[str]:
    """The header's names with any row of units below them, or none if there is no header."""
    units = [""] * len(columns)
    for line in _header_lines(above):
        cells = dialect.cells(line) if dialect.delimiter else re.findall(r"\S+(?:\s[(\[][^)\]]*[)\]])?", line)
        cells = [unicodedata.normalize("NFKC", cell) for cell in cells]
        if len(cells) <= columns[-1] or (dialect.delimiter is None and len(cells) != len(row.split())):
            break
        names = [cells[column] or str(place) for place, column in enumerate(columns)]
        if not all(map(_UNITS.fullmatch, names)):
            return [f"{name} {unit}".strip() for name, unit in zip(names, units, strict=True)]
        units = [name if not re.search(r"v|sequence", name, re.IGNORECASE) else "" for name in names]
    return [f"{place} {unit}".strip() for place, unit in enumerate(units)] if any(units) else []


def headings(above: Sequence[str]) -> list[str]:
    """Every name in the header. Rows that lack a column may lack its delimiter too, so theirs is no guide."""
    for line in _header_lines(above):
        parts = _DELIMITER.split(line) if _DELIMITER.search(line) else line.split()
        cells = [cell.strip().strip('"') for cell in parts]
        if not all(map(_UNITS.fullmatch, filter(None, cells))):
            return cells
    return []


def _header_lines(above: Sequence[str]) -> list[str]:
    """The two that may hold units and names, the nearest to the data first."""
    return [line.lstrip("# ") for line in reversed(above) if re.search(r"\w", line)][:2]


def names_another_unit(above: Sequence[str]) -> bool:
    """Whether the lines speak of a unit of time other than the second, so that bare times may be in that."""
    return any(map(_OTHER_TIME_UNITS.search, above))


def rate(above: Sequence[str], dialect: Dialect) -> float | None:
    """The sample rate or interval among an instrument's settings, with its value beside its name or below it."""
    rows = [_setting_cells(line, dialect) for line in above]
    numbers = []
    for cells, below in zip(rows, [*rows[1:], []], strict=False):
        for column, name in enumerate(cells):
            beside, unit = [*cells[column + 1 :], "", ""][:2]
            if is_number(beside):
                value = beside if unit.lower() in _BASE_UNITS else ""
            else:
                value = "".join(below[column : column + 1]) if len(cells) > 2 else ""
            if names_a_rate(name) and is_number(value):
                numbers.append((name, complex(value).real))
    return stated_rate(numbers)


def _setting_cells(line: str, dialect: Dialect) -> list[str]:
    """A file of one column has no delimiter of its own, and its settings may use any."""
    line = line.strip().lstrip("#% ")
    cells = (
        dialect.cells(line) if dialect.delimiter else re.split(r"[;\t]" if dialect.decimal_comma else r"[,;\t]", line)
    )
    return [dialect.plain(part.strip()) for cell in cells for part in re.split(r"[:=](?=.)", cell)]
