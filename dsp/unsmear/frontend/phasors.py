"""Complex arithmetic for the front end. Angles are in turns, and polynomials stand in for the C library's
trigonometry, whose last bits differ between machines."""

import math
from typing import Any, Final, Self

import numpy as np
from numpy.typing import NDArray

from unsmear.jit.compiling import inline
from unsmear.jit.parts import Doubles, Floats, Part, Static


@inline
def clamp(value: float, low: float, high: float) -> float:
    """`value` within the bounds. A NaN gives `low`."""
    return min(value, high) if value > low else low


@inline
def wrap(turns: float) -> float:
    """The same angle, within half a turn of zero."""
    return turns - float(np.rint(turns))


@inline
def power(z: complex) -> float:
    return z.real * z.real + z.imag * z.imag


@inline
def scaled(z: complex, factor: float) -> complex:
    """`z * factor`, which numba would compute as a product of two complex numbers."""
    return complex(z.real * factor, z.imag * factor)


@inline
def pair(rails: Floats | Doubles, index: int) -> complex:
    """One of the complex values in an array of I and Q in turn."""
    return complex(np.float64(rails[2 * index]), np.float64(rails[2 * index + 1]))


@inline
def set_pair(rails: Floats | Doubles, index: int, value: complex) -> None:
    rails[2 * index] = value.real
    rails[2 * index + 1] = value.imag


@inline
def phasor(turns: float) -> complex:
    """exp(2πj·turns), to 1e-6: Taylor's series for a quarter of the angle, squared twice."""
    x = wrap(turns) * (math.pi / 2)
    xx = x * x
    cosine = 1 + xx * (-1 / 2 + xx * (1 / 24 + xx * (-1 / 720 + xx * (1 / 40320))))
    sine = x * (1 + xx * (-1 / 6 + xx * (1 / 120 + xx * (-1 / 5040))))
    half = complex(cosine * cosine - sine * sine, 2 * cosine * sine)
    return half * half


@inline
def angle(z: complex) -> float:
    """The angle of `z`, to 1e-6 turns: its octant, then two of Newton's steps."""
    turns = 0.25 * z.real / (abs(z.real) + abs(z.imag) + 1e-300)
    turns = math.copysign(0.25 - turns, z.imag)
    for _ in range(2):
        rest = z * phasor(-turns)
        turns += rest.imag / (rest.real + 1e-300) / (2 * math.pi)
    return turns


class Ring(Part):
    """The latest rows of complex values, as many as a power of two. Any index is safe, since it wraps."""

    values: Floats | Doubles
    mask: Final[int]
    columns: Static[int]

    @classmethod
    def of(cls, length: int, dtype: type[np.float32 | np.float64], columns: int = 1) -> Self:
        values = np.zeros(2 * length * columns, dtype)
        return cls(values=values, mask=length - 1, columns=columns)  # type: ignore[arg-type]

    def get(self, index: int, column: int) -> complex:
        return pair(self.values, (index & self.mask) * self.columns + column)

    def put(self, index: int, column: int, value: complex) -> None:
        set_pair(self.values, (index & self.mask) * self.columns + column, value)

    def latest(self, count: int, length: int) -> NDArray[Any]:
        """In Python: the last `length` of the `count` rows that it has been given, as complex values."""
        return self._rows().take(np.arange(-length, 0) + (count & self.mask), axis=0, mode="wrap")

    def refill(self, count: int, rows: NDArray[Any]) -> None:
        """In Python: the way back from `latest`."""
        self._rows()[(np.arange(-len(rows), 0) + (count & self.mask)) & self.mask] = rows

    def _rows(self) -> NDArray[Any]:
        return self.values.view(np.result_type(self.values, 1j)).reshape(self.mask + 1, -1)
