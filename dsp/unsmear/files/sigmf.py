"""SigMF recordings, as a pair of files or as an archive."""

import json
import math
import tarfile
import warnings
import zipfile
from pathlib import Path
from typing import Any

from unsmear.errors import UnsmearError
from unsmear.files.raw import Datatype, raw_rows
from unsmear.files.table import Table

_META, _DATA = ".sigmf-meta", ".sigmf-data"
_NUMBERS: dict[str, tuple[type[int] | type[float], ...]] = {
    "core:sample_rate": (int, float),
    **dict.fromkeys(("core:num_channels", "core:offset", "core:trailing_bytes"), (int,)),
}


def read_sigmf(path: Path) -> Table:
    """A column for each channel."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the library's warning of truncation overlooks core:offset
        recording = _open_pair(path) if path.suffix in (_META, _DATA) else _open_archive(path)
    if any(capture.get("core:header_bytes") for capture in recording.get_captures()[1:]):
        raise UnsmearError("it has headers between its captures, which cannot be read")
    field, source = recording.get_global_field, recording.data_file or recording.data_buffer.getvalue()
    datatype, channels = Datatype.named(field("core:datatype")), field("core:num_channels", 1)
    size = recording.data_size_bytes
    if size is None:
        size = source.stat().st_size - recording.data_offset - field("core:trailing_bytes", 0)
    rows = raw_rows(source, datatype, channels, recording.data_offset, size)
    ends = [note["core:sample_start"] + note.get("core:sample_count", 0) for note in recording.get_annotations()]
    if (annotated := max(ends, default=0) - field("core:offset", 0)) > len(rows):
        raise UnsmearError(f"it is truncated: {len(rows):,} samples are there, and its annotations cover {annotated:,}")
    return Table(rows, sample_rate=field("core:sample_rate") or None, channels=True)


def paired_files(path: Path) -> list[Path]:
    """The metadata and the samples, if the path names one of such a pair. What is amiss is left for the reader."""
    if path.suffix not in (_META, _DATA):
        return []
    meta = path.with_suffix(_META)
    try:
        return [meta, _data_file(path, json.loads(meta.read_bytes()))]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return [meta]


def _open_pair(path: Path) -> Any:
    import sigmf

    if not (meta := path.with_suffix(_META)).exists():
        raise UnsmearError(f"its {_META} file is missing")
    try:
        metadata = json.loads(meta.read_bytes())
    except ValueError as error:
        raise UnsmearError(f"its metadata is not JSON ({error})") from None
    _check(metadata.get("global", {}))
    if not (data := _data_file(path, metadata)).is_file():
        raise UnsmearError(f"its {data.suffix} file is missing")
    has_checksum = bool(metadata["global"].get("core:sha512"))
    return sigmf.SigMFFile({"captures": [], "annotations": []} | metadata, data, skip_checksum=not has_checksum)


def _data_file(path: Path, metadata: Any) -> Path:
    return path.parent / str(metadata["global"].get("core:dataset") or path.with_suffix(_DATA).name)


def _check(fields: dict[str, Any]) -> None:
    """Only what is used: the library's schema would also refuse recordings that can be read."""
    if "core:datatype" not in fields:
        raise UnsmearError("its metadata has no core:datatype")
    for name, kinds in _NUMBERS.items():
        if (value := fields.get(name)) is not None and not (isinstance(value, kinds) and 0 <= value < math.inf):
            wanted = "a number" if float in kinds else "a whole number"
            raise UnsmearError(f"its metadata has {value!r} as {name}, which must be {wanted} and not negative")


def _open_archive(path: Path) -> Any:
    import sigmf

    names = _members(path)
    for suffix in (_META, _DATA):  # of several, the library pairs the last metadata with the first samples
        if len(found := [name for name in names if name.endswith(suffix)]) > 1:
            raise UnsmearError(f"it holds {len(found)} recordings: unpack it, and name one of {', '.join(found)}")
    recording = sigmf.fromarchive(path, skip_checksum=True)
    return sigmf.fromarchive(path) if recording.get_global_field("core:sha512") else recording


def _members(path: Path) -> list[str]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zipped:
            return zipped.namelist()
    with tarfile.open(path) as archive:
        return archive.getnames()
