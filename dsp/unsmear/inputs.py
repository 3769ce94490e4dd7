"""Checks on what callers pass, made before anything changes."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unsmear.constellation import NO_LABEL, PILOT, UNKNOWN, Constellation, Reference
from unsmear.errors import UnsmearError
from unsmear.settings import EqualizerSettings

_SUREST = 100  # LLR
_POINT_TOLERANCE = 0.02  # lets points be typed to two decimals, and is far below any gap between them


def _as_columns(values: ArrayLike, name: str, columns: int, setting: str) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise UnsmearError(f"{name} must be one flat sequence of numbers, or rows of equal length") from error
    if array.dtype.kind not in "biufc":
        raise UnsmearError(f"{name} must be numbers, not of type {array.dtype}")
    if columns == 1:
        if array.ndim > 1:
            raise UnsmearError(f"{name} must be one-dimensional, not of shape {array.shape}, unless you set {setting}")
        return array if array.ndim else array.reshape(1)
    if array.shape[1:] != (columns,) and array.shape != (0,):
        raise UnsmearError(f"with {setting}={columns}, {name} must have shape (n, {columns}), not {array.shape}")
    return array.reshape(-1, columns)


def as_samples(samples: ArrayLike, inputs: int = 1) -> NDArray[Any]:
    """An array of numbers, with a column for each input if there are several. A single number is a block of one."""
    return _as_columns(samples, "samples", inputs, "inputs")


def as_labels(reference: ArrayLike, constellation: Constellation, outputs: int = 1) -> Reference:
    """The labels of a reference given as labels (integers) or as constellation points (floats)."""
    array, size = _as_columns(reference, "the reference", outputs, "outputs"), len(constellation)
    if not len(array):
        return array.astype(np.int16)
    if array.dtype.kind in "fc":
        return _nearest_labels(array, constellation)
    labels, signed = array.astype(np.int16, order="C"), array.dtype.kind == "i"
    # On a short block, `argmax` takes a quarter of the time of `max`.
    if array.item(array.argmax()) >= size or (signed and array.item(array.argmin()) < 0):
        unknown = (array == NO_LABEL) | ((array == UNKNOWN) & (size <= UNKNOWN))
        strays = ~unknown & ((array >= size) | (array < 0))
        if strays.any():
            raise UnsmearError(
                f"{_first(array, strays)}, but an integer reference holds {constellation} labels, 0 to {size - 1} "
                f"or {NO_LABEL} for unknown; pass constellation points as floats"
            )
        labels[unknown] = NO_LABEL
    return labels


def check_length(labels: NDArray[Any], samples: int, earlier: int, spacing: int, name: str = "the reference") -> None:
    """Refuse more labels than symbols start in so many samples, which follow the `earlier` ones."""
    if len(labels) > (starting := (samples + (earlier - 1) % spacing) // spacing):
        raise UnsmearError(f"{name} has {len(labels)} symbols, but only {starting} start in this block")


def as_priors(llrs: ArrayLike, settings: EqualizerSettings) -> NDArray[Any]:
    """With shape (n, outputs, bits). An infinite one is a bit that is known."""
    if not settings.llrs:
        raise UnsmearError("prior_llrs needs the setting llrs=True")
    bits = settings.constellation.bits
    each = (settings.outputs, bits) if settings.outputs > 1 else (bits,)
    array = np.asarray(llrs)
    if array.dtype.kind not in "iuf" or array.shape[1:] != each:
        wanted = ", ".join(map(str, ("n", *each)))
        raise UnsmearError(f"prior_llrs must be real numbers of shape ({wanted}), not {array.dtype} of {array.shape}")
    if (missing := np.isnan(array)).any():
        raise UnsmearError(
            f"prior_llrs{np.argwhere(missing)[0].tolist()} is NaN: give 0 for a bit of which nothing is known"
        )
    return np.asarray(array.clip(-_SUREST, _SUREST).reshape(-1, settings.outputs, bits))


def with_pilots(labels: Reference, pilots: ArrayLike) -> Reference:
    """The labels with `PILOT` added to those in the rows that the mask marks."""
    mask = np.asarray(pilots)
    if mask.shape != labels.shape[:1] or (len(mask) and mask.dtype != bool):
        raise UnsmearError(f"pilots must be a boolean for each of the reference's {len(labels)} symbols")
    return np.where(mask, labels.T | PILOT, labels.T).T


def valid_labels(saved: NDArray[Any], constellation: Constellation) -> Reference:
    """Saved labels, with any that cannot be one taken as unknown."""
    known = (saved >= 0) & (saved < 2 * PILOT) & (saved % np.int16(PILOT) < len(constellation))
    return np.where(known, saved.astype(np.int16), np.int16(NO_LABEL))


def _nearest_labels(array: NDArray[Any], constellation: Constellation) -> Reference:
    """The points may be of unit power, or as they were given."""
    points = constellation.points
    with np.errstate(all="ignore"):
        strays = ~(abs(array - points[labels := constellation.nearest(array)]) < _POINT_TOLERANCE)
        if not strays.any():
            return labels.astype(np.int16)
        scaled = constellation.rescaled(array)
        if (abs(scaled - points[labels := constellation.nearest(scaled)]) < _POINT_TOLERANCE).all():
            return labels.astype(np.int16)
    raise UnsmearError(
        f"{_first(array, strays)}, which is no {constellation} point: a float reference holds points of unit mean "
        f"power, such as {points[0]:.4g}; pass labels or bits as integers"
    )


def _first(array: NDArray[Any], strays: NDArray[np.bool_]) -> str:
    place = np.argwhere(strays)[0].tolist()
    return f"reference{place} is {array[tuple(place)]:.4g}"
