"""What the detectors ask of a structure. Symbols are numbered within their stride."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unsmear.jit.lanes import LANES, load, spread, store, total
from unsmear.jit.parts import Floats, Part, Size, Static
from unsmear.jit.rails import STRIDE, read, write
from unsmear.settings import as_complex
from unsmear.structures.geometry import HISTORY, Geometry, floats
from unsmear.structures.rules import StepRule, step_rule
from unsmear.structures.slicer import Slicer
from unsmear.structures.taps import PENDING, Taps

# What a symbol teaches: nothing, by the equalizer's own decision, by the symbol sent, or by the modulus alone.
HOLD, TRACK, TRAIN, BLIND = range(4)

RINGS = 2


class Guess(NamedTuple):
    """A structure's answer for one symbol."""

    point: complex
    soft: complex
    output: complex
    """What the structure has before anything that can saturate, on the constellation's scale."""
    filtered: complex
    """The samples' share of that."""
    slope: complex
    """How that moves as complex samples are turned back."""


class Update(NamedTuple):
    """What a structure is told after its guess."""

    kind: int
    target: complex
    """The sent point where that trains, else the decided one."""
    step_scale: float
    """The share of the rule's step to take."""
    waits: bool
    """The weights may not move before the stride's end."""


class Structure(Part):
    """Turns a window of samples and past decisions into a decision, and learns from each.

    A symbol's update is applied `lag` symbols late, as in a hardware pipeline, so that the next symbols need not wait.
    One with a small step waits for the stride's end.
    """

    rails: Static[int]
    has_feedback: Static[bool]
    lag: Size
    rule: StepRule
    forward: Taps
    """Its line holds the conditioned samples."""
    feedback: Taps
    """Its line holds each symbol's target."""
    pending: Floats
    """`RINGS` rings of `PENDING` symbols, for `defer`."""
    amounts: Floats
    """For each symbol of the stride whose update waits, its error times its step."""
    skipped: int = 0
    """Backward passes that the rule has omitted."""

    def look(self, symbol: int) -> None:
        """Do the part of `guess` that depends on the samples and the weights alone."""

    def guess(self, symbol: int, slicer: Slicer, phasor: complex) -> Guess:
        """`phasor` is the carrier's phase, by which what comes of complex samples has yet to be turned back."""
        raise NotImplementedError

    def learn(self, symbol: int, slicer: Slicer, guess: Guess, update: Update) -> float:
        """Learn from the symbol just guessed, and return the step taken."""
        raise NotImplementedError

    def may_wait(self, kind: int) -> bool:
        """Whether updates of this kind are small enough to wait for the stride's end."""
        return False

    def catch_up(self, symbol: int) -> None:
        """While this symbol's update waits, apply the earlier one that is due."""

    def copy_weights(self, source: int, target: int) -> None:
        """Copy one generation of everything learnt over another."""
        raise NotImplementedError

    def prepare(self, first: int, last: int) -> None:
        """Do ahead whatever these symbols need that depends on no decision."""

    def end_stride(self, adapting: bool) -> None:
        """Housekeeping. Unless `adapting`, the weights must stay as they are."""

    def review(self, tracking: bool, sure: bool) -> None:
        """Rarer housekeeping. While `tracking` it learns from its own decisions, which are `sure` or else soft."""

    def defer(self, ring: int, symbol: int, amount: complex) -> complex:
        """Queue a value for this symbol, and return the one that is due: that of `symbol - lag`."""
        write(self.pending, 2 * (ring * PENDING + (symbol & (PENDING - 1))), self.rails, amount)
        return read(self.pending, 2 * (ring * PENDING + ((symbol - self.lag) & (PENDING - 1))), self.rails)

    def has_deferred(self) -> bool:
        """Whether the first ring holds anything."""
        return bool(total(abs(load(self.pending, 0))) != 0)

    def drop_pending(self) -> None:
        for at in range(0, 2 * RINGS * PENDING, LANES):
            store(self.pending, at, spread(0))
        for at in range(0, STRIDE * self.rails, LANES):
            store(self.amounts, at, spread(0))

    # The supervisor calls the rest, in Python.

    def forget_pending(self) -> None:
        self.pending[:] = self.amounts[:] = 0

    def restart(self, blind: bool) -> None:
        """Start to acquire the channel anew."""

    def take_stock(self, learnt: int, nmse: float) -> None:
        """`learnt` known symbols have trained since the restart, and left this normalised MSE."""

    def end_training(self) -> bool:
        """Called when known symbols have taught it the channel. Returns whether it has found distortion."""
        return False

    def set_blind(self, blind: bool) -> None:
        """Go on from the present weights, blindly or not."""

    def take_weights(self, forward: NDArray[Any], feedback: NDArray[Any], shape: Geometry, worth: int) -> None:
        """Become this DFE, whose weights are shaped as `Taps.unpadded` has them and are `worth` so many symbols."""
        raise NotImplementedError


def structure_fields(shape: Geometry) -> dict[str, Any]:
    """The fields of `Structure`, which every structure extends."""
    settings, rails = shape.settings, shape.rails
    forward = np.zeros((settings.taps, shape.slots), complex)
    if settings.initial_taps is not None:
        forward[:, 0] = as_complex(settings.initial_taps) / shape.gain
    elif not shape.published:  # the symbol's own first sample, of this output's share of the inputs
        own = forward[shape.own_tap]
        own[shape.output : shape.inputs : settings.outputs] = 1
        own /= np.linalg.norm(own)
    feedback = as_complex(settings.initial_feedback_taps or (0.0,) * settings.feedback_taps)
    if shape.has_trellis:  # the window ends with the symbol itself, so that the whole sum is the error
        feedback = np.append(-1, feedback)
    turns = shape.is_complex and not shape.published
    fed_back = shape.taps(shape.rows(feedback, rails), rails, int(not shape.has_trellis), HISTORY * rails)
    if shape.has_trellis:
        fed_back.adapts[-rails:] = 0
    return {
        "rails": rails,
        "has_feedback": len(feedback) > 0 or not shape.is_special,
        "lag": settings.lag,
        "rule": step_rule(settings),
        "forward": shape.taps(shape.rows(forward, shape.parts), shape.advance, shape.latency, shape.lead, turns=turns),
        "feedback": fed_back,
        "pending": floats(2 * RINGS * PENDING),
        "amounts": floats(STRIDE * rails),
    }
