"""What the supervisor can tell from the latest errors and targets."""

import numpy as np

from unsmear.engine.cholesky import Complexes
from unsmear.engine.loop import Engine
from unsmear.engine.monitor import REVIEW
from unsmear.engine.tracker import SPAN
from unsmear.estimation.least_squares import windows
from unsmear.jit.rails import STRIDE
from unsmear.structures.geometry import HISTORY, Geometry

CLEAR = 0.2
"""The NMSE up to which decisions are worth learning from: a slicer then gets one in forty wrong."""
SOUND = CLEAR / 2
"""One at which it gets about one in a thousand wrong."""
HARMLESS = 0.05
"""One that gives a few errors in a million."""
BETTER = 0.6
"""Another way must leave no more than this share of the error, which one review knows within 15%."""
DRIFT = 1.5
"""The factor by which the smoothed NMSE may move before it counts as changed."""
PATIENCE = 8
"""Reviews in which a level is measured within 2%, and a fade passes."""
TRIAL = 32
"""Reviews in which the weights can settle on a changed channel."""
_HYSTERESIS = 0.8  # of the limit of lock, which the errors must get below to gain it
LEEWAY = 1 / _HYSTERESIS**2
"""The factor by which one review may exceed that limit."""

_NOISE = 1 / 3  # the NMSE of an output that falls anywhere in its cell
_JUMP = 2.5  # times the usual NMSE: six deviations up for one review
_LEAST_JUMP = _NOISE / 10  # a smaller one costs no errors
_INNER = 0.85  # of `_NOISE`, for more than two points: their inner cells have no tails to add to it
_ROOM, _MOST_ROOM = 1.2, 1.3  # the limit's, over a high NMSE that training left, and over the usual limit
_TRUE_ERRORS = 1.6  # errors against sent symbols do not saturate as those against decisions do, so more is allowed
_LEAST_PILOTS = REVIEW // 16  # in a review: fewer cannot hold the weights against wrong decisions
_FAINT = 0.01  # of the usual power
_EXPLAINED = 0.3  # of the power: a pattern of a few symbols explains a tenth of noise
_PREDICTABLE = 0.45  # a correlation that random symbols of the history reach at 4.4 deviations
_UNEVEN = 0.8  # of that: how far their power may be from the constellation's
_RIDGE = 1e-3  # a pattern's symbols depend on each other, which would leave the equations singular


def jump_from(nmse: float) -> float:
    """An NMSE that one review reaches only if something has happened."""
    return _JUMP * nmse + _LEAST_JUMP


class Evidence:
    """The test of lock is that the model explains the samples: that the error is below what noise would leave.

    Wrong decisions can fit too, by a pattern that the feedback sustains or by using only some of the points. So unless
    the decisions are scrambled, they must fit about as well as the signal did. Real runs and idle patterns do.
    """

    def __init__(self, shape: Geometry, engine: Engine) -> None:
        self._shape, self._engine, self._monitor, self._status = shape, engine, engine.monitor, engine.status

    def targets(self, count: int = HISTORY) -> Complexes:
        feedback, rails = self._engine.structure.feedback, self._shape.rails
        floats = feedback.line[: feedback.origin + self._engine.position * rails][-count * rails :]
        targets: Complexes = (floats.view(np.complex64) if rails == 2 else floats).astype(complex)
        return targets

    @property
    def last_stride(self) -> float:
        """At a review, the NMSE of the symbols just decided."""
        outputs = self._engine.meter.outputs.view(self._shape.points.dtype)
        errors = outputs - self.targets(len(outputs))
        return float(np.vdot(errors, errors).real / len(errors) / self._shape.rails / self._shape.half_gap**2)

    @property
    def guided(self) -> bool:
        """Known symbols keep coming."""
        return self._monitor.pilots >= _LEAST_PILOTS

    @property
    def limit(self) -> float:
        """The NMSE above which lock is lost. A link that trained to a high one has some more room."""
        limit = _NOISE * (1 if self._shape.bits == 1 else _INNER)
        trained = self._status.reference * self._status.trusted
        return limit * _TRUE_ERRORS if self.guided else min(max(limit, _ROOM * trained), _MOST_ROOM * limit)

    @property
    def age(self) -> int:
        """Reviews since the state began."""
        return self._monitor.reviews - self._status.since

    @property
    def faint(self) -> bool:
        """Whether the samples of the last stride decided are constant or erased, or have next to no power."""
        shape = self._shape
        samples = self._engine.structure.forward.line[: self._engine.own_sample][-STRIDE * shape.advance :]
        if not float(samples @ samples) / len(samples) * shape.parts > _FAINT:
            return True
        return bool((samples[shape.channels :] == samples[: -shape.channels]).all())

    def explains_samples(self) -> bool:
        """Whether a linear channel from the targets accounts for much more of the samples than it would of noise."""
        shape, count = self._shape, HISTORY - SPAN
        end = self._engine.own_sample + self._engine.position * shape.advance
        samples = self._engine.structure.forward.line[:end][-count * shape.advance :].reshape(count, -1)
        symbols = windows(self.targets(count + SPAN - 1), SPAN)
        symbols = np.hstack([symbols.real, symbols.imag][: shape.rails])
        sums = symbols.T @ samples
        explained = np.sum(sums * np.linalg.solve(symbols.T @ symbols + _RIDGE * np.eye(len(sums)), sums))
        return bool(explained > _EXPLAINED * np.sum(samples**2))

    @property
    def familiar(self) -> bool:
        """The error is as the signal had it, or too small for wrong decisions."""
        return self._status.trusted and self._monitor.latest < max(jump_from(self._status.reference), SOUND)

    @property
    def clear(self) -> bool:
        return self._monitor.smooth < CLEAR * max(self._status.coding_gain, 1)

    def scrambled(self, count: int = HISTORY) -> bool:
        """Whether the targets have the constellation's power, and none follows from those just before."""
        targets = self.targets(count)
        products = abs(np.correlate(targets, targets, "full")[count - 1 : count + SPAN]) / count
        bound = _PREDICTABLE * (HISTORY / count) ** 0.5
        return bool(abs(products[0] - 1) < _UNEVEN * bound and products[1:].max() < bound * products[0])

    def locked(self) -> bool:
        monitor, limit = self._monitor, self.limit
        if self._status.locked:
            fits = monitor.smooth < limit and monitor.latest < limit * LEEWAY
        else:
            fits = max(monitor.smooth, monitor.latest) < _HYSTERESIS * limit
        if not fits:
            return False
        # A missing signal can pass for a pattern that lies in a null of the channel.
        if monitor.repeating and not self._shape.published and (self.faint or not self.explains_samples()):
            return False
        return self.guided or self.familiar or self.scrambled()
