"""Arithmetic on symbols. A symbol is a complex64 whose parts are the rails; on one rail the second compiles away."""

from typing import cast

import numpy as np

from unsmear.jit.compiling import f32, inline
from unsmear.jit.lanes import (
    LANES,
    Lanes,
    at_least,
    at_most,
    complex_total,
    fma,
    load,
    lower_twice,
    rail_signs,
    spread,
    swap_rails,
    total,
)
from unsmear.jit.parts import Floats

STRIDE = 32
"""Symbols between two rounds of housekeeping. Strides count from the start of a burst, never from a block's."""

ZERO = cast(complex, np.complex64(0))


@inline
def read(floats: Floats, index: int, rails: int) -> complex:
    """The symbol that starts at `index`."""
    return complex(floats[index], floats[index + 1] if rails == 2 else f32(0))


@inline
def write(floats: Floats, index: int, rails: int, symbol: complex) -> None:
    floats[index] = symbol.real
    if rails == 2:
        floats[index + 1] = symbol.imag


@inline
def rail_of(symbol: complex, rail: int) -> float:
    return symbol.imag if rail else symbol.real


@inline
def scaled(symbol: complex, factor: float, rails: int) -> complex:
    return complex(symbol.real * factor, symbol.imag * factor if rails == 2 else f32(0))


@inline
def power(symbol: complex, rails: int) -> float:
    return along(symbol, symbol, rails)


@inline
def clipped(value: Lanes, limit: float) -> Lanes:
    """`value` within ±`limit`, and never NaN."""
    return at_most(at_least(value, -limit), limit)


@inline
def cross(a: Lanes, b: Lanes) -> Lanes:
    """Lanes whose pairs sum to Im(a conj(b)), for interleaved complex numbers."""
    return quarter_back(a) * b


@inline
def pair_sums(vector: Lanes) -> Lanes:
    """The sum of each pair of lanes, in both of them."""
    return vector + swap_rails(vector)


@inline
def quarter_back(samples: Lanes) -> Lanes:
    """Interleaved complex numbers, times -j."""
    return swap_rails(samples) * rail_signs()


@inline
def turned_back(samples: Lanes, cosine: Lanes, sine: Lanes) -> Lanes:
    """Interleaved complex numbers, turned back by the angle that has this cosine and sine."""
    return fma(quarter_back(samples), sine, samples * cosine)


@inline
def totals(real: Lanes, imaginary: Lanes, rails: int) -> complex:
    """The symbol whose rails are the sums of these vectors."""
    return complex_total(real, imaginary) if rails == 2 else complex(total(real), f32(0))


@inline
def rail_sums(symbols: Lanes, rails: int) -> complex:
    """The sum of the symbols in a vector."""
    in_phase = symbols * at_least(rail_signs(), 0) if rails == 2 else symbols
    return totals(in_phase, symbols - in_phase, rails)


@inline
def sum_of_squares(values: Floats, start: int, stop: int) -> float:
    """Of whole vectors."""
    squares = spread(0)
    for at in range(start, stop, LANES):
        squares = fma(load(values, at), load(values, at), squares)
    return f32(total(squares))


@inline
def any_above_zero(values: Floats) -> bool:
    """Of a stride's values, none of which is below."""
    return bool(total(load(values, 0) + load(values, LANES)) > 0)


@inline
def each_rail(values: Floats, at: int, rails: int) -> Lanes:
    """Values of which there is one for each symbol, to go with a vector of symbols that starts `at` floats in."""
    return lower_twice(load(values, at >> 1)) if rails == 2 else load(values, at)


@inline
def turned(symbol: complex, quarter: complex, phasor: complex) -> complex:
    """`symbol` turned back by the phasor's angle, given what a `quarter` turn back makes of it."""
    real = fma(quarter.real, phasor.imag, symbol.real * phasor.real)
    return complex(real, fma(quarter.imag, phasor.imag, symbol.imag * phasor.real))


@inline
def along(one: complex, other: complex, rails: int) -> float:
    """The product of two symbols as vectors."""
    return f32(fma(one.real, other.real, one.imag * other.imag) if rails == 2 else one.real * other.real)
