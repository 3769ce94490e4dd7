"""Blind rules, which learn from the output's modulus alone."""

from typing import Final, Self

import numpy as np

from unsmear.constellation import Constellation
from unsmear.jit.compiling import f32
from unsmear.jit.lanes import where_less
from unsmear.jit.parts import Floats, Part
from unsmear.jit.rails import clipped
from unsmear.kinds import BLIND_RULES
from unsmear.settings import EqualizerSettings
from unsmear.structures.geometry import STABLE_LOAD, Geometry

_STEP = 0.04  # over the taps
_TWO_RAILS = 6  # times that opens the eye sooner, where the supervisor can slow down after; one rail diverges with it
_STEP_PER_GAP = 7  # of that, for each squared half gap: its noise then fills a fifth of what lock allows
_LEAST_PULL = 0.25  # with a step any smaller, the eye would take too long to open


class BlindRule(Part):
    """CMA (Godard) draws the output's power to one value. RDE (Ready and Gooch) draws it to the nearest ring's, which
    leaves no error once the eye is open, but cannot open a closed one.
    """

    step: Final[float]
    gentle: Final[bool]
    """The step is small enough to take on an old error."""
    modulus: Final[float]
    count: Final[int]
    rings: Final[Floats]
    """The power of each, rising."""
    radial: bool = False
    boost: float = 1.0
    """On the step."""

    @classmethod
    def of(cls, shape: Geometry) -> Self:
        settings, priors, powers = shape.settings, shape.constellation.priors, np.abs(shape.points) ** 2
        rings = np.unique(powers.round(3))
        opening = blind_step(settings, settings.taps * shape.inputs) * (_TWO_RAILS if shape.rails == 2 else 1)
        step = settings.step if settings.rule in BLIND_RULES else opening
        return cls(
            step=step,
            gentle=settings.rule in BLIND_RULES and step <= STABLE_LOAD / (settings.taps * shape.inputs),
            modulus=priors @ powers**2,
            count=len(rings),
            rings=np.resize(rings, len(powers)),
        )

    def pull(self, power: float) -> float:
        """The step times the error, as a share of an output that has this power."""
        wanted = self.rings[0] if self.radial else self.modulus
        for ring in range(1, self.count * self.radial):
            wanted = where_less(abs(self.rings[ring] - power), abs(wanted - power), self.rings[ring], wanted)
        return f32(self.step * self.boost * clipped(wanted - power, 2))


def blind_step(settings: EqualizerSettings, taps: int) -> float:
    """CMA's step. Points of several moduli leave an error even when the eye is open, so they need a smaller one."""
    constellation = settings.constellation
    share = 1 if constellation.has_constant_modulus else min(_STEP_PER_GAP * constellation.half_gap**2, 1)
    return _STEP * share * _unshaped(constellation) ** 2 / max(taps, 8)


def _unshaped(constellation: Constellation) -> float:
    """CMA is drawn by how far the kurtosis lies below that of noise. This is the share of that which shaping leaves."""
    powers, gaussian = np.abs(constellation.points) ** 2, 4 - constellation.rails
    shaped, even = constellation.priors @ powers**2, np.mean(powers**2) / np.mean(powers) ** 2
    return round(float(np.clip((gaussian - shaped) / (gaussian - even), _LEAST_PULL, 1)), 2) if even < gaussian else 1
