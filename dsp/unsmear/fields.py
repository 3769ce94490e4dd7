"""The kinds of value that a saved model holds, each with the check that it passes when it is loaded."""

from functools import partial
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PlainValidator

from unsmear.errors import UnsmearError

_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_LARGEST_COUNT = 2**61  # so that counting on never overflows


def _checked(dtype: type[np.generic], value: Any) -> NDArray[Any]:
    if not isinstance(value, np.ndarray) or not value.ndim or not np.can_cast(value.dtype, dtype):
        raise ValueError(f"it must be an array of {np.dtype(dtype)}")
    if not np.isfinite(value).all():
        raise ValueError("it must be finite")
    return value.astype(dtype)


Count = Annotated[int, Field(ge=0, le=_LARGEST_COUNT)]
Single = Annotated[float, Field(ge=-_LARGEST_FLOAT, le=_LARGEST_FLOAT)]
Real = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Singles = Annotated[NDArray[np.float32], PlainValidator(partial(_checked, np.float32))]
Reals = Annotated[NDArray[np.float64], PlainValidator(partial(_checked, np.float64))]
Integers = Annotated[NDArray[np.int64], PlainValidator(partial(_checked, np.int64))]
Octets = Annotated[NDArray[np.uint8], PlainValidator(partial(_checked, np.uint8))]


def mismatch(name: str) -> UnsmearError:
    """The error for a part of a model that its settings rule out."""
    return UnsmearError(f"the saved state does not match its settings: {name} is missing or has another size")


def shaped(name: str, values: NDArray[Any] | None, *shape: int | range) -> NDArray[Any]:
    """`values`, if each axis has the length given, or one in the range given."""
    if values is None or values.ndim != len(shape):
        raise mismatch(name)
    for length, allowed in zip(values.shape, shape, strict=True):
        if length not in (allowed if isinstance(allowed, range) else (allowed,)):
            raise mismatch(name)
    return values
