"""The engine: the parts of one output, and what they do together for each run of symbols, stride and review."""

from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import Reference
from unsmear.engine.carrier import FREQUENCY, PHASE, PULL_IN_GAIN
from unsmear.engine.history import History
from unsmear.engine.intake import Intake
from unsmear.engine.meter import Meter
from unsmear.engine.monitor import MOSTLY_KNOWN, Monitor
from unsmear.engine.schedule import Plan, Schedule
from unsmear.engine.status import Status
from unsmear.engine.tracker import Tracker
from unsmear.jit.compiling import f32, outline
from unsmear.jit.lanes import LANES, Lanes, at_least, at_most, load, spread, total
from unsmear.jit.parts import Floats, Part, Static, placed_at
from unsmear.jit.rails import STRIDE, ZERO, sum_of_squares
from unsmear.jit.sharing import shared
from unsmear.structures.base import BLIND, HOLD, TRACK, TRAIN
from unsmear.structures.geometry import REVIEW
from unsmear.structures.slicer import Slicer
from unsmear.structures.taps import LIVE, PUBLISHED, RECENT, TRUSTED

_USUAL = f32(2 * STRIDE)  # times the variance: squared errors that noise gives one stride in a thousand
_PACED = f32(0.2)  # a butterfly's fast weights bias the gain as much as noise of this power would
_FED_BACK = f32(1.05)  # a filter's energy up to which wrong decisions add little to the noise
_SNAPSHOT_REVIEWS = 4  # a fault shows within fewer, so it cannot have touched the older of two snapshots


class Engine(Part):
    """All that one output needs, but for the supervisor, which is Python. Those of several outputs run in step."""

    rails: Static[int]
    has_peers: Static[bool]
    outputs: Final[int]
    alone: bool = False
    """It runs without the others, in a trial."""
    addresses: Final[NDArray[np.int64]]
    """Of each output's engine."""
    bits: Final[int]
    """Bits in a symbol."""
    measures_level: Final[bool]
    """False for the paper's preset, which takes the samples as they are."""
    own_sample: Final[int]
    """Where the forward line has the first sample of a stride's first symbol."""
    slicer: Slicer
    intake: Intake
    schedule: Schedule
    monitor: Monitor
    history: History
    status: Status
    meter: Meter
    tracker: Tracker
    turns: Floats
    """For each symbol of the stride, how far the slicer's carrier loop has then turned."""
    position: int = 0
    """Symbols of this stride that are decided."""
    erring: bool = False
    """The last stride had a burst of wrong decisions. Learning from those would teach the feedback to keep it up."""
    step_size: float
    energy: float = 1.0
    """Of the forward filter's output, as the feedback implies it."""
    structure: Any
    detector: Any
    """Last, so that the size of its record moves no other array."""

    def count(self) -> int:
        return self.outputs if self.has_peers and not self.alone else 1

    def peer(self, output: int) -> "Engine":
        engine: Engine = placed_at(self, self.addresses[output]) if self.has_peers and not self.alone else self
        return engine

    def prepare(self, first: int, last: int) -> None:
        """Get ready for these symbols of the stride, over which the mode does not change."""
        schedule, detector = self.schedule, self.detector
        if schedule.trains_known() or self.intake.any_marked or schedule.any_pilot:
            front = last + detector.latency
            used = front if self.tracker.active or self.follows_phase() or self._takes_priors() else last
            schedule.choose_pilots(self.intake.labels, first, used, front)
        if first == 0 or detector.stale:
            self._publish()

    def plan(self) -> Plan:
        schedule, intake, kind = self.schedule, self.intake, self._usual_kind()
        step_scale = f32(0) if kind == HOLD else schedule.tracking_scale
        eventful = schedule.any_pilot or intake.any_erased or self.tracker.active
        waits, soft = self.structure.may_wait(kind), self.learns_softly()
        # Among doubtful decisions a pilot is no more than a certain prior, since those that are fed back may be wrong.
        trains = schedule.known_kind == TRAIN and (schedule.acquiring or not soft or self._is_misread())
        known_kind, known_scale = (TRAIN, schedule.training_scale) if trains else (kind, step_scale)
        return Plan(kind, step_scale, known_kind, known_scale, waits, eventful, soft, schedule.pilots, intake.erased)

    def learns_softly(self) -> bool:
        return self.status.guards and self.detector.soft.posteriors.doubtful

    def _takes_priors(self) -> bool:
        return bool(self.detector.soft.posteriors.wanted or self.detector.soft.posteriors.doubtful)

    def priors(self) -> Reference:
        """The labels that a trellis's posteriors may take as certain."""
        return self.schedule.pilots if self._takes_priors() else self.schedule.no_pilots

    def errors(self, at: int) -> Lanes:
        """A vector of the stride's: as the posteriors expect them, or against the targets."""
        targets = self.structure.feedback
        if self.learns_softly():
            return load(self.detector.soft.posteriors.errors, at)
        return load(targets.line, targets.origin + at) - load(self.meter.outputs, at)

    def correct_phases(self, symbol: int, symbols: int) -> None:
        """Have each output's carrier take in the errors of the last so many symbols. Those in lock pool them."""
        pooled, locked = f32(0), f32(0)
        for output in range(self.count() * self.has_peers):
            each = self.peer(output)
            if each.status.locked and each.follows_phase():
                pooled, locked = pooled + each.intake.carrier.error(symbols, each.energy), locked + f32(1)
        for output in range(self.count()):
            each = self.peer(output)
            if each.follows_phase():
                own = each.intake.carrier.error(symbols, each.energy)
                common = pooled / locked if self.has_peers and each.status.locked else own
                each.turns[symbol & (STRIDE - 1)] = each.intake.carrier.correct(symbols, common, own)

    def conclude(self, first: int, last: int) -> None:
        """Count and score the symbols that the detector has just decided."""
        schedule, intake, detector = self.schedule, self.intake, self.detector
        if self.tracker.active:
            self.step_size = self.tracker.bank.step() * f32(self.tracker.adapts)
        if self.learns_softly() or detector.soft.posteriors.priors.active:
            detector.soft.posteriors.overrule(first, last, self.meter.decisions, schedule.pilots, self.learns_softly())
        self.meter.score(first, last, self.slicer, intake.labels, schedule.spent)
        if detector.soft.posteriors.auditing:
            detector.soft.posteriors.report(first, last, self.meter.decisions, intake.labels, schedule.spent)
        if schedule.any_spent:
            self.monitor.known += schedule.count(intake.erased, first, last)
            if not detector.soft.posteriors.doubtful:
                self.monitor.check(first, last, self.meter.decisions, intake.labels, schedule.spent)
        else:
            schedule.run = 0
        self.position = last

    def follows_phase(self) -> bool:
        return self.structure.forward.turns and self.intake.carrier.closed

    def _usual_kind(self) -> int:
        """What a symbol teaches that does not train."""
        kind = self.schedule.kind
        misleading = self.monitor.repeating or self.erring or self._is_misread()
        return HOLD if misleading and self.status.guards and kind != BLIND else kind

    def _is_misread(self) -> bool:
        """A slicer's posteriors are too rough on distortion and on wrong feedback for the weights to follow them."""
        rough = self.status.distorted or (self.energy > _FED_BACK and not self.has_peers)  # a butterfly must move
        return self.detector.latency == 0 and rough and self.learns_softly()

    @outline
    def _publish(self) -> None:
        self.detector.publish(self)
        self.detector.stale = False
        feedback = self.structure.feedback
        squares = sum_of_squares(feedback.weights.values, feedback.row(PUBLISHED, 0), feedback.row(PUBLISHED, 1))
        self.energy = at_least(squares + f32(self.detector.latency == 0), 0.5)

    def track(self, first: int, last: int) -> None:
        """Have the channel tracker decide these symbols."""
        self.tracker.soft = self.learns_softly()
        line, priors = self.structure.forward.line, self.detector.soft.posteriors.priors
        self.tracker.follow(line, self.own_sample, self.schedule.pilots, priors.kinds, priors.costs, first, last)

    def publish_tracker(self, skipped: int, count: int) -> None:
        """Give the detector the tracker's feedback on `count` symbols, before the newest `skipped` of the window."""
        feedback = self.structure.feedback
        self.tracker.publish(
            feedback.weights.values, feedback.row(PUBLISHED, 1) - skipped * self.rails, feedback.width, count
        )

    def ready(self, last: int) -> int:
        """Where the next run of symbols that can be decided alike ends, at `last` at the latest."""
        intake = self.intake
        if intake.conditioned < intake.filled and intake.level.acquired:
            intake.condition(self.structure.forward)
        last = min(intake.ready(), last)
        if self.position < last and not self.has_news():
            return self.schedule.plan(intake.labels, self.position, last)
        return last

    def has_news(self) -> bool:
        """Whether the supervisor must be called."""
        schedule, intake = self.schedule, self.intake
        measurable = not intake.level.acquired and intake.is_full()
        return measurable or self.monitor.due or schedule.at_edge or schedule.entered != schedule.mode()

    @shared
    def end_stride(self) -> None:
        """It is a third of the loop's code, and so is compiled beside it."""
        structure, intake, detector, targets = self.structure, self.intake, self.detector, self.structure.feedback
        outputs, squares, training = detector.outputs(self), spread(0), self.monitor.known > 0
        for at in range(0, STRIDE * self.rails, LANES):
            errors = load(outputs, at) - load(targets.line, targets.origin + at)
            squares += at_most(errors * errors, 4)
        usual = total(squares) < _USUAL * detector.soft.posteriors.variance  # not a burst of wrong decisions
        self.erring = detector.latency == 0 and not (usual or training or self.has_peers) and self.status.snapshots
        if self.erring and self.schedule.kind == TRACK:
            structure.copy_weights(PUBLISHED, LIVE)
            structure.drop_pending()
        self._remember()
        posteriors, soft = detector.soft.posteriors, self.learns_softly()
        self.monitor.alignment.add(posteriors.agreement)
        posteriors.end_stride(total(squares), self.tracker.active)
        posteriors.trust = self.monitor.alignment.chance()
        self.meter.take_in(STRIDE)
        self.monitor.take_in(self.meter.outputs, targets, intake.erased, intake.any_erased)
        adapting = training or self._usual_kind() != HOLD
        sure = self.schedule.run >= STRIDE or not soft
        if self.slicer.measuring and adapting and sure and (training or self.monitor.symbols == STRIDE):
            self.slicer.measure(outputs, targets)
        structure.end_stride(adapting)
        if self.measures_level:
            intake.level.take_in(intake.raw, intake.lead, intake.lead + STRIDE * structure.forward.advance)
            if (
                intake.level.follows
                and usual
                and not (self.monitor.repeating or intake.any_erased or self._is_misread())
            ):
                noise = (
                    sum_of_squares(posteriors.errors, 0, STRIDE * self.rails) / f32(STRIDE)
                    if soft
                    else posteriors.variance
                )
                intake.level.follow(detector.gain_error(self), noise + _PACED * f32(self.has_peers))
        self.schedule.anneal()
        self._shift()
        if self.monitor.symbols >= REVIEW:
            self._review()

    def _remember(self) -> None:
        history, intake, targets = self.history, self.intake, self.structure.feedback
        posteriors, motion = self.detector.soft.posteriors, intake.carrier.motion.values
        history.add_samples(
            intake.raw, self.own_sample, motion[PHASE] - motion[FREQUENCY] * intake.reach, motion[FREQUENCY]
        )
        if posteriors.priors.active:
            history.add_priors(posteriors.priors.rows)
        if posteriors.doubtful:
            history.add_symbols(posteriors.beliefs, 0, posteriors.doubt, intake.labels, self.schedule.spent)
        else:
            history.add_symbols(targets.line, targets.origin, f32(0), intake.labels, self.schedule.spent)

    def _shift(self) -> None:
        carrier = self.intake.carrier
        if self.tracker.active and not self.tracker.adapts and self.structure.forward.turns:
            carrier.correct_once(self.tracker.phase_errors)
        self.structure.forward.shift(carrier.phasor())
        self.structure.feedback.shift(ZERO)
        self.detector.end_stride(carrier.angle)
        self.intake.shift()
        if self.structure.forward.turns:
            carrier.advance(STRIDE, self.detector.soft.posteriors.noise * f32(self.learns_softly()))
        if self.tracker.active:
            self.tracker.shift(True)
        if self.schedule.any_spent:
            self.schedule.shift()
        self.position = 0

    @outline
    def _review(self) -> None:
        monitor, status, posteriors = self.monitor, self.status, self.detector.soft.posteriors
        calm, level = monitor.review(self.structure.feedback, self.meter.bit_errors), self.intake.level
        if self.measures_level:
            level.review(REVIEW * self.intake.spacing, calm and status.learns_level and not monitor.repeating)
            monitor.due |= not level.floor <= level.latest <= level.ceiling
        posteriors.take_evidence()
        expects_power = self.measures_level and (monitor.repeating or not self.tracker.active)
        loudness = level.heard / level.power if expects_power else f32(1)
        self.history.add_evidence(monitor.weigh(posteriors.evidence, posteriors.doubtful, loudness))
        posteriors.evidence, posteriors.doubtful = f32(0), status.may_doubt and monitor.is_doubtful()
        posteriors.auditing = self._takes_priors() or monitor.reviews % max(status.audit_period, 1) == 0
        tracking = self._usual_kind() == TRACK and monitor.pilots < MOSTLY_KNOWN
        self.structure.review(tracking, self.schedule.acquiring or not self.learns_softly())
        monitor.due |= self.tracker.active and self.tracker.bank.error() > self.tracker.bank.ceiling
        if self.tracker.active and self.structure.forward.turns:
            self.intake.carrier.speed_up(self.tracker.unwind() * f32(status.locked))
        if calm and status.snapshots and monitor.reviews % _SNAPSHOT_REVIEWS == 0:
            for source, target in ((RECENT, TRUSTED), (LIVE, RECENT)):
                self.structure.copy_weights(source, target)
                self.detector.copy_weights(source, target)
                self.slicer.measured.copy(source, target)
                level.settings.copy(source, target)
                level.usual.copy(source, target)
                self.intake.carrier.motion.copy(source, target)

    @outline
    def end_burst(self) -> None:
        self.meter.take_in(self.position)
        self.history.ended = True
        if self.structure.forward.turns:
            self.intake.carrier.advance(self.position, f32(0))
            self.intake.carrier.gain = PULL_IN_GAIN
        if self.tracker.active:
            self.tracker.shift(False)
        self.structure.drop_pending()
        self.structure.forward.clear()
        self.structure.feedback.clear()
        self.intake.begin_burst()
        self.schedule.shift()
        self.schedule.shift()
        self.position = self.schedule.run = 0
        self.detector.primed = False
