"""Complex vectors for kernels, with the real parts in one vector of lanes and the imaginary parts in the next."""

from unsmear.jit.compiling import f32, inline
from unsmear.jit.lanes import LANES, Lanes, at_least, fma, lane_numbers, load, spread, store, where_less
from unsmear.jit.parts import Floats
from unsmear.jit.rails import ZERO, scaled, totals

PAIR = 2 * LANES
"""Floats in a complex vector."""
TINY = f32(1e-12)
"""Keeps a mean that decays out of the subnormal numbers, which are slow."""


@inline
def dot(a: Floats, at: int, real: Lanes, imaginary: Lanes) -> complex:
    """Of the complex vector at `a[at]` with this one."""
    along, across = load(a, at), load(a, at + LANES)
    return totals(fma(along, real, -(across * imaginary)), fma(along, imaginary, across * real), 2)


@inline
def add_scaled(a: Floats, at: int, factor: complex, real: Lanes, imaginary: Lanes) -> None:
    """Add `factor` times this complex vector to the one at `a[at]`."""
    store(a, at, fma(real, factor.real, fma(imaginary, -factor.imag, load(a, at))))
    store(a, at + LANES, fma(real, factor.imag, fma(imaginary, factor.real, load(a, at + LANES))))


@inline
def powers_of(a: Floats, at: int) -> Lanes:
    return fma(load(a, at), load(a, at), fma(load(a, at + LANES), load(a, at + LANES), TINY))


@inline
def element(a: Floats, at: int) -> complex:
    return complex(a[at], a[at + LANES])


@inline
def invert(gram: Floats, solution: Floats, window: int) -> None:
    """The first column of a Gram matrix's inverse, by Gaussian elimination from its last row up."""
    for pivot in range(window - 1, 0, -1):
        real, imaginary = load(gram, pivot * PAIR), load(gram, pivot * PAIR + LANES)
        scale = f32(-1) / at_least(gram[pivot * PAIR + pivot], 1)
        for row in range(pivot):
            factor = scaled(element(gram, pivot * PAIR + row).conjugate(), scale, 2)
            add_scaled(gram, row * PAIR, factor, real, imaginary)
    store(solution, 0, where_less(lane_numbers(), 1, 1, 0) / at_least(gram[0], 1))
    store(solution, LANES, spread(0))
    for row in range(1, window):
        value = ZERO
        for column in range(row):
            value += element(gram, row * PAIR + column) * element(solution, column)
        value = scaled(value, f32(-1) / at_least(gram[row * PAIR + row], 1), 2)
        solution[row], solution[LANES + row] = value.real, value.imag
