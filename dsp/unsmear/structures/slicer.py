"""Slicers: the nearest point of a constellation, and its label."""

import math
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import MOST_POINTS
from unsmear.jit.compiling import f32, outline
from unsmear.jit.lanes import LANES, floor, fma, where_less
from unsmear.jit.parts import Floats, Part, Size, Static
from unsmear.jit.rails import STRIDE, clipped, read
from unsmear.structures.geometry import Geometry, weights
from unsmear.structures.points import Points
from unsmear.structures.taps import Taps, Weights

_LONGEST_AVERAGE = 512  # symbols for each level: its noise then costs a thousandth of the noise's power


class Slicer(Part):
    """Square constellations, which are sliced rail by rail, midway between the levels that the output has."""

    rails: Static[int]
    binary: Static[bool]
    """Two levels on each rail, so that the sign decides."""
    levels: Size
    half_gap: Final[float]
    """Half the distance between neighbouring points."""
    ranks_per_unit: Final[float]
    middle_rank: Final[float]
    """Half the levels. A value times `ranks_per_unit`, plus this, rounds down to the rank of its level."""
    points: Final[Floats]
    """Both rails of each label's point, for `MOST_POINTS` labels."""
    labels: Final[NDArray[np.uint8]]
    """The label at each place of the grid."""
    measured: Weights
    """The mean output at each level: `LANES` for each rail, in rising order. Off a grid, just the points."""
    places: Final[NDArray[np.int32]]
    """Where `measured` has both rails of each label."""
    measuring: Final[bool]
    averaged: int = 0
    """Symbols that `measured` rests on."""
    variance: float = 0.0
    """Of the output about the targets."""

    def point(self, label: int) -> complex:
        return read(self.points, 2 * (label & (MOST_POINTS - 1)), self.rails)

    def decide(self, output: complex) -> complex:
        """The point nearest to `output`."""
        return complex(self._slice(output.real, 0), self._slice(output.imag, LANES) if self.rails == 2 else f32(0))

    def label(self, point: complex) -> int:
        place = fma(point.real, self.ranks_per_unit, self.middle_rank)
        if self.rails == 2:
            place = fma(floor(place), self.levels, fma(point.imag, self.ranks_per_unit, self.middle_rank))
        return int(self.labels[int(place)])

    def _slice(self, value: float, first: int) -> float:
        if self.binary:
            return f32(math.copysign(self.half_gap, value))
        measured, rank = self.measured.values, f32(0)
        for level in range(first, first + self.levels - 1):
            rank += where_less(f32(0.5) * (measured[level] + measured[level + 1]), value, 1, 0)
        return f32(fma(rank, self.half_gap + self.half_gap, f32(1 - self.levels) * self.half_gap))

    @outline
    def measure(self, outputs: Floats, targets: Taps) -> None:
        """Move the levels towards a stride's outputs."""
        self.averaged = min(max(self.averaged, 0) + STRIDE, _LONGEST_AVERAGE * self.levels)
        # Twice the share of a plain mean, so as to forget the outputs of a filter that had not converged.
        share = f32(self.levels) / f32(max(self.averaged // 2, STRIDE))
        for at in range(STRIDE * self.rails):
            target = targets.line[targets.origin + at]
            place = at % self.rails * LANES + (int(fma(target, self.ranks_per_unit, self.middle_rank)) & (LANES - 1))
            output = target + clipped(outputs[at] - target, self.half_gap + self.half_gap)
            self.measured.values[place] += share * (output - self.measured.values[place])

    def margin_error(self, output: complex, target: complex, sharpness: float) -> complex:
        """`target` less a staircase function of `output`: zero once the output is safely inside the right cell.

        The staircase passes from one level to the next within `half_gap / sharpness` of their boundary.
        """
        real = target.real - self._staircase(output.real, sharpness)
        return complex(real, target.imag - self._staircase(output.imag, sharpness) if self.rails == 2 else f32(0))

    def _staircase(self, value: float, sharpness: float) -> float:
        boundary = f32(0)
        if not self.binary:
            gap = self.half_gap + self.half_gap
            boundary = gap * clipped(floor(fma(value, self.ranks_per_unit, 0.5)), f32(self.levels // 2 - 1))
        return f32(boundary + clipped(sharpness * (value - boundary), self.half_gap))


class SearchingSlicer(Slicer):
    """Any other constellation, and any that is shaped: it tries every point."""

    search: Points

    def decide(self, output: complex) -> complex:
        return self.point(self.search.nearest(output, self.variance))

    def label(self, point: complex) -> int:
        return self.search.nearest(point, f32(0))

    def margin_error(self, output: complex, target: complex, sharpness: float) -> complex:
        """The plain error: these cells have no rails to take one at a time."""
        return target - output


def build_slicer(shape: Geometry) -> Slicer:
    constellation, points, levels = (
        shape.constellation,
        shape.points.astype(np.complex64),
        2 ** (shape.bits // shape.rails),
    )
    by_rails = constellation.is_grid and not constellation.is_shaped
    measured, places = np.resize(points.view(np.float32), max(2 * len(points), 2 * LANES)), np.arange(2 * len(points))
    if by_rails:
        measured = np.tile((2 * np.arange(LANES) + 1 - levels) * shape.half_gap, 2)
        places = np.floor(points.view(np.float32) / (2 * shape.half_gap) + levels / 2) + places % 2 * LANES
    fields: dict[str, Any] = {
        "rails": shape.rails,
        "binary": levels == 2 and shape.is_special,
        "levels": levels,
        "half_gap": shape.half_gap,
        "ranks_per_unit": 0.5 / shape.half_gap,
        "middle_rank": levels / 2,
        "points": np.resize(points, MOST_POINTS).view(np.float32),
        "labels": np.lexsort((places[1::2], places[::2])).astype(np.uint8),
        "measured": weights(measured),
        "places": places.astype(np.int32),
        "measuring": by_rails and levels > 2 and not (shape.published or shape.has_trellis),
    }
    # A trellis does its own searching.
    return Slicer(**fields) if by_rails or shape.has_trellis else SearchingSlicer(**fields, search=Points.of(shape))
