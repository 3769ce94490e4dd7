"""The pace of a butterfly's filter. No channel tracker can follow several streams, so the filter itself must."""

import math
from typing import Final, Self

from unsmear.jit.compiling import f32, outline
from unsmear.jit.lanes import LANES, at_least, at_most, fma, load, spread, store, total
from unsmear.jit.parts import Floats, Part, Static
from unsmear.jit.rails import clipped
from unsmear.structures.base import TRACK
from unsmear.structures.geometry import REVIEW, STABLE_LOAD, Geometry, floats
from unsmear.structures.taps import LIVE, REVIEWED, Taps

_MOST_LOAD = 0.24  # the step's noise then costs half a dB
_CHANGE = f32(0.25)  # of the pace in a review, if the weights moved wholly as before
_SOFT_DRAG = f32(0.15)  # soft errors hardly pull jittering weights back, so these agree as if the pace were right
_SOFT_SLOPE = f32(0.05)  # of a true error, which a soft one has at the least: the velocity would otherwise ring
_TREND_KEPT = f32(0.75)
_VELOCITY_LEAK = f32(0.2)  # which damps the modes that the signal hardly excites
_IMPROPER_SHARE = f32(1 / 8)  # skew and imbalance hardly move, and following them at full pace doubles the noise


class Pace(Part):
    """Weights that lag keep moving the same way, and weights that jitter move back. So the step rises while each
    review's change agrees with those before, and falls while it does not (Benveniste).
    """

    adapts: Static[bool]
    fastest: Final[float]
    factor: float
    """On the tracking step."""
    trend: Floats
    integration: Final[float]
    """The share of a review's change that goes into `velocity`, at the slowest pace: a critically damped loop's."""
    velocity: Floats
    """By which the weights move on in each review, so that they need not lag a steady rotation."""

    @classmethod
    def of(cls, shape: Geometry, forward: Taps) -> Self:
        adapts = bool(shape.settings.outputs > 1 and shape.settings.supervised)
        most = (STABLE_LOAD if shape.has_trellis else _MOST_LOAD) * adapts
        fastest = max(most / max(shape.tracking_load, 1e-9), 1)
        return cls(
            adapts=adapts,
            fastest=fastest,
            factor=max(fastest / 2, 1),
            trend=floats(forward.weights.size * adapts),
            integration=min(shape.tracking_load, 2 * _MOST_LOAD) / (shape.settings.taps * shape.inputs) * REVIEW / 4,
            velocity=floats(forward.weights.size * adapts),
        )

    def scale(self, step: float, kind: int) -> float:
        return step * self.factor if self.adapts and kind == TRACK else step

    def review(self, forward: Taps, tracking: bool, sure: bool) -> None:
        if self.adapts:
            self._review(forward, tracking, sure)

    @outline
    def _review(self, forward: Taps, tracking: bool, sure: bool) -> None:
        weights, size = forward.weights.values, forward.weights.size
        if tracking and forward.rails == 2:
            forward.couple_rails(REVIEWED, _IMPROPER_SHARE)
        agreement, changes, trends = spread(0), spread(0), spread(0)
        for at in range(0, size * tracking, LANES):
            change, trend = load(weights, at) - load(weights, REVIEWED * size + at), load(self.trend, at)
            agreement, changes = fma(change, trend, agreement), fma(change, change, changes)
            trends = fma(trend, trend, trends)
            store(self.trend, at, clipped(fma(trend, _TREND_KEPT, change), 1))
            velocity = load(self.velocity, at)
            push = fma(velocity, -_VELOCITY_LEAK, change * (f32(1) if sure else _SOFT_SLOPE))
            velocity = clipped(fma(push, self.integration * self.factor, velocity), 0.1)
            store(self.velocity, at, velocity)
            store(weights, at, load(weights, at) + velocity)
        share = clipped(total(agreement) / math.sqrt(total(changes) * total(trends) + f32(1e-30)), 1)
        share -= f32(0) if sure else _SOFT_DRAG
        self.factor = at_most(at_least(fma(self.factor * _CHANGE, share, self.factor), 1), self.fastest)
        forward.weights.copy(LIVE, REVIEWED)

    def restart(self) -> None:
        """In Python. It starts fast, since a channel that moves would be gone before the pace had risen."""
        self.factor, self.trend[:], self.velocity[:] = max(self.fastest / 2, 1), 0, 0
