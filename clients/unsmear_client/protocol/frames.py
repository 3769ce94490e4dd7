"""Binary frames of the stream socket: a 32-byte little-endian header, then arrays with no gaps.

Client to server                          Server to client
 0 u8   kind: 1 samples, 2 flush           0 u8   kind: 3 block
 1 u8   number type of the samples         1 u8   number type of soft
 2 u8   number type of the reference       2 u8   LLRs for each symbol, or 0
 3 u8   inputs, or 0 for one               3 u8   outputs, or 0 for one
 4 u32  samples of each input              4 u32  symbols of each output
 8 u32  reference symbols of each output   8 u32  bytes of the report
12 u8   outputs, or 0 for one
16 u64  position before this frame        16 u64  position after this block
24 u64  position received so far          24 u64  start
32      samples, reference                32      soft, LLRs (float32), decisions (uint8), report

Several streams are interleaved: an array holds the first value of each, then the second of each, and so on.
The report is JSON: {"metrics": {...}, "events": [...]}. Only a resumable stream reads a client's positions.
"""

import math
import struct
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from unsmear.constellation import Labels, Signal
from unsmear.errors import UnsmearError
from unsmear.results import Block, Event, Metrics
from unsmear_client.protocol.limits import MAX_BLOCK_SAMPLES

HEADER = struct.Struct("<BBBBIIB3xQQ")
SAMPLES, FLUSH, BLOCK = 1, 2, 3

NUMBER_TYPES: dict[int, np.dtype[Any]] = dict(enumerate(map(np.dtype, ("u1", "<f4", "<c8", "<i2", "<f8", "<c16"))))
"""The number type that each code stands for."""

_CODES = {dtype: code for code, dtype in NUMBER_TYPES.items()}
_NO_REFERENCE = np.empty(0, np.uint8)


class Push(NamedTuple):
    """A client's frame. One without samples is a flush."""

    samples: NDArray[Any] | None
    reference: NDArray[Any] | None = None
    position: int = 0
    received: int = 0


@dataclass(slots=True)
class Report:
    """What a block frame carries beside its arrays."""

    metrics: Metrics
    events: tuple[Event, ...]


_REPORT = TypeAdapter(Report)


@dataclass
class StreamBlock:
    """Consecutive symbols from the service, with the session's metrics as they stood after them."""

    start: int
    decisions: Labels
    soft: Signal
    llrs: NDArray[np.float32] | None
    position: int
    _report_json: bytes

    @property
    def metrics(self) -> Metrics:
        return self._report.metrics

    @property
    def events(self) -> tuple[Event, ...]:
        return self._report.events

    @cached_property
    def _report(self) -> Report:
        return _REPORT.validate_json(self._report_json)


def encode_push(push: Push) -> bytes:
    """The frame for contiguous arrays whose types are in `NUMBER_TYPES`."""
    samples, reference, position, received = push
    if samples is None:
        return HEADER.pack(FLUSH, 0, 0, 0, 0, 0, 0, position, received)
    reference = _NO_REFERENCE if reference is None else reference
    codes = _CODES[samples.dtype], _CODES[reference.dtype]
    sizes = _columns(samples), len(samples), len(reference), _columns(reference)
    header = HEADER.pack(SAMPLES, *codes, *sizes, position, received)
    return _joined(header, samples, reference)


def decode_push(frame: bytes) -> Push:
    """A client's frame, whose arrays are views of it."""
    kind, sample_code, reference_code, inputs, count, known, outputs, position, received = _header(frame)
    if kind == FLUSH:
        _check_size(frame, HEADER.size)
        return Push(None, None, position, received)
    if kind != SAMPLES:
        raise UnsmearError(f"a frame's kind is {SAMPLES} (samples) or {FLUSH} (flush), not {kind}")
    shape, reference_shape = _shape(count, inputs), _shape(known, outputs)
    if (size := math.prod(shape)) > MAX_BLOCK_SAMPLES:
        raise UnsmearError(f"a block holds at most {MAX_BLOCK_SAMPLES} samples, not {size}")
    sample_type, reference_type = _number_type(sample_code), _number_type(reference_code)
    reference_at = HEADER.size + size * sample_type.itemsize
    _check_size(frame, reference_at + math.prod(reference_shape) * reference_type.itemsize)
    samples = np.ndarray(shape, sample_type, frame, HEADER.size)
    reference = np.ndarray(reference_shape, reference_type, frame, reference_at) if known else None
    return Push(samples, reference, position, received)


def encode_block(block: Block, metrics: Metrics, position: int) -> bytes:
    """The server's frame for a block."""
    report = _REPORT.serializer.to_json(Report(metrics, block.events))
    width, llrs = (0, b"") if block.llrs is None else (block.llrs.shape[-1], np.ascontiguousarray(block.llrs))
    soft, decisions = np.ascontiguousarray(block.soft), np.ascontiguousarray(block.decisions)
    sizes = width, _columns(soft), len(soft), len(report)
    header = HEADER.pack(BLOCK, _CODES[soft.dtype], *sizes, 0, position, block.start)
    return _joined(header, soft, llrs, decisions, report)


def decode_block(frame: bytes) -> StreamBlock:
    """The server's frame, whose arrays are read-only views of it."""
    kind, soft_code, width, outputs, rows, report_size, _, position, start = _header(frame)
    if kind != BLOCK:
        raise UnsmearError(f"a block frame's kind is {BLOCK}, not {kind}")
    soft_type, shape = _number_type(soft_code), _shape(rows, outputs)
    count = math.prod(shape)
    llrs_at = HEADER.size + count * soft_type.itemsize
    decisions_at = llrs_at + 4 * count * width
    _check_size(frame, decisions_at + count + report_size)
    soft = np.ndarray(shape, soft_type, frame, HEADER.size)
    llrs = np.ndarray((*shape, width), np.float32, frame, llrs_at) if width else None
    decisions = np.ndarray(shape, np.uint8, frame, decisions_at)
    return StreamBlock(start, decisions, soft, llrs, position, frame[decisions_at + count :])


def _joined(*parts: Any) -> bytes:
    """Bytes and contiguous arrays, copied once. An array's `data` would cost more than a short block's copy."""
    return b"".join(parts)


def _columns(array: NDArray[Any]) -> int:
    return int(array.shape[1]) if array.ndim > 1 else 0


def _shape(rows: int, columns: int) -> tuple[int, ...]:
    return (rows, columns) if columns > 1 else (rows,)


def _header(frame: bytes) -> tuple[int, ...]:
    if len(frame) < HEADER.size:
        raise UnsmearError(f"a frame starts with a header of {HEADER.size} bytes, but this one has {len(frame)}")
    return HEADER.unpack_from(frame)


def _number_type(code: int) -> np.dtype[Any]:
    if code not in NUMBER_TYPES:
        known = ", ".join(f"{code} ({dtype.name})" for code, dtype in NUMBER_TYPES.items())
        raise UnsmearError(f"number type {code} is none of {known}")
    return NUMBER_TYPES[code]


def _check_size(frame: bytes, size: int) -> None:
    if len(frame) != size:
        raise UnsmearError(f"the header describes a frame of {size} bytes, but this one has {len(frame)}")
