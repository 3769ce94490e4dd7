"""NumPy and MATLAB files: one array, or named variables of which one is the signal."""

import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import recfunctions
from numpy.typing import NDArray

from unsmear.errors import UnsmearError
from unsmear.files.rates import rate_of_columns, rate_of_times, stated_rate
from unsmear.files.samples import Lazy, mapped
from unsmear.files.table import (
    ROWS_INSPECTED,
    SEVERAL,
    SHORTEST_AXIS,
    ChoiceNeededError,
    Table,
    as_rails,
    as_rows,
    check_both_rails,
    is_axis,
)

Variables = Mapping[str, NDArray[Any]]

_PICKLED = "Python objects, which are never unpickled: save the samples as an array of numbers"


def read_npy(path: Path) -> Table:
    """A vector, a matrix, or records whose fields are the columns."""
    with path.open("rb") as file:
        if _is_pickled(file):
            raise UnsmearError(f"it holds {_PICKLED}")
    names = np.lib.format.open_memmap(path, "r").dtype.names or ()
    if names:
        records = mapped(lambda: np.lib.format.open_memmap(path, "r").ravel())
        rows = Lazy(len(records), lambda start, stop: recfunctions.structured_to_unstructured(records[start:stop]))
    else:
        rows = mapped(lambda: as_rows(np.lib.format.open_memmap(path, "r")))
    return Table(rows, names, rate_of_columns(rows[:ROWS_INSPECTED], names))


def read_npz(path: Path, variable: str | None) -> Table:
    """The signal among the arrays. Members that are pickled, such as a dict of settings, are left unread."""
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        plain = [name for name in members if not _is_pickled(archive.open(name))]
        if members and not plain:
            raise UnsmearError(f"it holds only {_PICKLED}")
        arrays = {name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name)) for name in plain}
    return _pick(arrays, variable)


def _is_pickled(file: IO[bytes]) -> bool:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    return bool(read_header(file)[2].hasobject)


def read_matlab(path: Path, variable: str | None) -> Table:
    """The signal among the variables. A struct's field is named `struct.field`, and a cell `cells.0`."""
    import scipy.io

    if scipy.io.matlab.matfile_version(path)[0] < 2:
        variables = _flatten(scipy.io.loadmat(path, simplify_cells=True))
        return _pick({name: np.asarray(value) for name, value in variables}, variable)
    try:
        import h5py
    except ImportError:
        raise UnsmearError("MATLAB 7.3 files need an extra: pip install 'unsmear[matlab]'") from None
    with h5py.File(path) as file:
        stored = {name: item[()] for name, item in _flatten(file) if item.attrs.get("MATLAB_class") != b"char"}
    return _pick({name: _from_hdf5(np.asarray(value)) for name, value in stored.items()}, variable)


def _from_hdf5(value: NDArray[Any]) -> NDArray[Any]:
    return value["real"] + 1j * value["imag"] if value.dtype.names == ("real", "imag") else value


def _flatten(variables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in variables.items():
        if name.startswith(("__", "#")):
            continue
        if isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
            value = {str(index): cell for index, cell in enumerate(value if isinstance(value, list) else value.flat)}
        yield from _flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else [(prefix + name, value)]


def _pick(variables: Variables, variable: str | None) -> Table:
    numeric = {name: array for name, array in variables.items() if array.dtype.kind in "biufc"}
    signals = [name for name, array in numeric.items() if array.size > SHORTEST_AXIS and not is_axis(array.ravel())]
    chosen = _sensible(numeric, signals) if variable is None else _named(numeric, signals, variable)
    rows = as_rows(numeric[chosen[0]]) if len(chosen) == 1 else np.hstack([as_rows(numeric[name]) for name in chosen])
    rate = _rate_beside(numeric, signals, chosen[0], len(rows)) or rate_of_columns(rows)
    return Table(rows, chosen if len(chosen) > 1 else (), rate, rails=len(chosen) > 1 and np.isrealobj(rows))


def _sensible(numeric: Variables, signals: list[str]) -> list[str]:
    if not signals:
        raise UnsmearError("it holds no array of samples")
    if len(signals) == 1:
        check_both_rails(list(numeric), [name for name, array in numeric.items() if array.size], "variable", signals)
        return signals
    if (rails := as_rails(signals)) and _can_be_rails(numeric, rails):
        return list(rails)
    raise ChoiceNeededError(f"it has {len(signals)} arrays", "variable", signals + [SEVERAL] * (len(signals) > 2))


def _named(numeric: Variables, signals: list[str], variable: str) -> list[str]:
    names = [variable] if variable in numeric else [name.strip() for name in variable.split(",")]
    if not all(name in numeric for name in names):
        raise ChoiceNeededError(f"it has no numeric variable {variable!r}", "variable", signals or list(numeric))
    kinds = {(numeric[name].squeeze().shape, np.iscomplexobj(numeric[name])) for name in names}
    if len(names) > 1 and (len(kinds) > 1 or numeric[names[0]].squeeze().ndim > 1):
        raise UnsmearError(f"{variable} cannot be I and Q or several inputs, which are vectors of one length and kind")
    return names


def _can_be_rails(numeric: Variables, names: list[str]) -> bool:
    arrays = [numeric[name].squeeze() for name in names]
    return len(arrays) == 2 and all(np.isrealobj(array) and array.shape == (arrays[0].size,) for array in arrays)


def _rate_beside(numeric: Variables, signals: list[str], signal: str, length: int) -> float | None:
    """The rate stated in the signal's own struct, or else in the nearest one round it, but never another signal's."""
    home = signal
    while home:
        home = _struct_of(home)
        foreign = [struct for struct in map(_struct_of, signals) if not _is_within(signal, struct)]
        near = [
            (name.rpartition(".")[2], array.ravel())
            for name, array in numeric.items()
            if _is_within(name, home) and not any(_is_within(name, struct) for struct in foreign)
        ]
        scalars = [(name, float(array[0].real)) for name, array in near if array.size == 1]
        timed = (rate_of_times(array, name) for name, array in near if array.size == length)
        if rate := stated_rate(scalars) or next(filter(None, timed), None):
            return rate
    return None


def _struct_of(name: str) -> str:
    return name.rpartition(".")[0]


def _is_within(name: str, struct: str) -> bool:
    return not struct or name.startswith(f"{struct}.")
