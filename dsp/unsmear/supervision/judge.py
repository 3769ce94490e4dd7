"""The judge: it replays the latest symbols under each rival model, and the likeliest goes on."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import NO_LABEL, PILOT
from unsmear.engine.carrier import FREQUENCY, PHASE, TIME
from unsmear.engine.engine import Engine
from unsmear.engine.level import MISSING
from unsmear.engine.loop import run
from unsmear.engine.past import Past, recall
from unsmear.estimation.evidence import SURE
from unsmear.jit.memory import Memory
from unsmear.jit.rails import STRIDE
from unsmear.structures.geometry import REVIEW, Geometry
from unsmear.supervision.orders import order_replay

_TALLIES = (
    *("meter.", "status.since", "status.next_trial", "status.scored", "status.bit_errors", "status.announced"),
    *(f"schedule.{name}" for name in ("setting", "stage", "entered", "budget", "trained", "run", "spent", "any_")),
    *(f"intake.{name}" for name in ("labels", "samples_taken", "invalid_samples", "any_marked")),
    *(f"detector.soft.posteriors.{name}" for name in ("product", "surprise", "unjudged")),
    *("alone", "structure.skipped", "monitor.reviews", "monitor.held", "monitor.usual"),
)
"""What belongs to the stream, whichever model goes on."""
_GLANCE = 2 * REVIEW  # symbols on which a rival's phase is chosen: they hold eight of the sparsest usual pilots
_NOTHING = np.empty(0, np.float32)


class Rival(NamedTuple):
    """A model, as it would have stood at the start of the symbols on which it is tried."""

    name: str
    """For whoever follows a trial."""
    install: Callable[[], None]
    """Turns the model in force into this one."""
    turns: Sequence[float] = (0.0,)
    """What may have to be added to its carrier's phase."""
    margin: float = SURE
    """By which it must beat the best so far. One that is preferred, all else being equal, has a negative one."""
    cost: float = 0.0
    """The evidence that it owes to having been fitted to these very symbols."""


class Hearing(NamedTuple):
    """How a model did."""

    rival: Rival | None
    """None for the model in force."""
    evidence: float
    state: NDArray[np.uint8]


class Trial:
    """One trial, at the end of a review. The engine itself runs the rivals, and its memory is put back after each."""

    def __init__(self, shape: Geometry, memory: Memory[Engine], past: Past) -> None:
        self._shape, self._memory, self._engine = shape, memory, memory.state
        self._mode = memory.state.schedule.entered
        self.past, self._original = past, memory.snapshot()
        self.standing = self.best = self.likeliest = Hearing(None, past.evidence, self._original)
        """`best` is to go on. While none is better than noise, `likeliest` is the one that comes nearest."""
        waiting = self._engine.intake.raw[self._engine.own_sample : shape.lead]
        self._samples = np.concatenate([past.samples.ravel(), waiting])
        ahead = self._engine.detector.soft.posteriors.priors.rows[STRIDE * (shape.bits + 1) :]
        self._priors = np.concatenate([past.priors, ahead])
        known = past.labels[past.first :]
        self._labels = np.append(np.where(known == NO_LABEL, known, known | PILOT), [NO_LABEL] * shape.reach)
        self._labels = self._labels.astype(np.int16)

    def hear(self, rival: Rival, source: Hearing | None = None) -> float:
        """Try it, and return its evidence. It is made from the model in force, or from the `source`."""
        self._memory.revert((source or self.standing).state)
        self._rewind()
        rival.install()
        start, turn = self._memory.snapshot(), rival.turns[0]
        if len(rival.turns) > 1:
            glances = [self._run(start, each, min(self.past.count, _GLANCE)) for each in rival.turns]
            turn = rival.turns[int(np.argmax(glances))]
        evidence = self._run(start, turn, self.past.count) - rival.cost
        hearing = Hearing(rival, evidence, self._memory.snapshot())
        if evidence > max(self.best.evidence + rival.margin, SURE) and self._engine.monitor.signal.verdict > 0:
            self.best = self.likeliest = hearing
        elif evidence > self.likeliest.evidence and self.best.evidence < SURE:
            self.likeliest = hearing
        return evidence

    def review(self, hearing: Hearing) -> Past:
        """The symbols as that model had them. The engine is left with it."""
        self._memory.revert(hearing.state)
        return recall(self._shape, self._engine, self.past.count) if hearing.rival else self.past

    def close(self) -> bool:
        """Go on with the best, and return whether that is a rival."""
        self._memory.revert(self.best.state)
        if self.best.rival:
            self._memory.revert(self._original, _TALLIES)
        return self.best.rival is not None

    def _rewind(self) -> None:
        """Take the engine back to the first symbol, with the model that it has now and no other output beside it."""
        shape, engine, past = self._shape, self._engine, self.past
        intake, schedule, feedback = engine.intake, engine.schedule, engine.structure.feedback
        engine.alone = True
        earlier = self._samples[: (past.first + shape.reach) * shape.advance][-shape.lead :]
        intake.raw[: shape.lead], engine.structure.forward.line[:] = MISSING, 0
        intake.raw[shape.lead - len(earlier) : shape.lead] = earlier
        intake.earliest = -len(earlier) // shape.channels
        intake.recondition()
        intake.labels[: shape.reach], intake.any_marked = self._labels[: shape.reach], True
        targets = np.append(np.zeros(feedback.origin), past.beliefs[: past.first].view(float)[:: 3 - shape.rails])
        feedback.line[: feedback.origin] = targets[-feedback.origin :]
        motion = intake.carrier.motion.values
        motion[FREQUENCY], motion[TIME] = past.frequency, motion[TIME] - past.count
        motion[PHASE] = past.turns[past.first] + past.frequency * shape.reach
        engine.structure.forget_pending()
        schedule.spent[:], schedule.run = 0, 0
        engine.history.strides -= past.count // STRIDE
        engine.detector.primed, engine.detector.stale = False, True
        engine.monitor.signal.settle(0)
        engine.monitor.alignment.settle(max(engine.monitor.alignment.verdict, 0))

    def _run(self, start: NDArray[np.uint8], turn: float, count: int) -> float:
        shape, engine = self._shape, self._engine
        self._memory.revert(start)
        engine.intake.carrier.motion.values[PHASE] += turn
        follows = engine.intake.carrier.closed
        samples = self._samples[(self.past.first + shape.reach) * shape.advance :][: count * shape.advance]
        decisions, soft = np.empty(count, np.uint8), np.empty(count * shape.rails, np.float32)
        labels, started, decided = self._labels[shape.reach :], 0, 0
        while decided < count:
            order_replay(shape.settings, engine, self._mode)
            engine.intake.carrier.closed = follows and (engine.status.locked or engine.schedule.acquiring)
            taken, started, decided, _ = run(
                self._memory.root,
                False,
                _NOTHING,
                samples,
                labels,
                self._priors,
                started,
                decisions,
                soft,
                _NOTHING,
                _NOTHING,
                decided,
            )
            samples = samples[taken * shape.channels :]
        evidence = engine.history.evidence_of(count)
        return evidence if math.isfinite(evidence) else -math.inf
