"""The supervisor: decides who decides and who may learn, and brings the equalizer back after it has lost the signal."""

import numpy as np

from unsmear.constellation import Signal
from unsmear.engine.carrier import FREQUENCY, PULL_IN_GAIN
from unsmear.engine.loop import Engine
from unsmear.engine.monitor import MOSTLY_KNOWN, REVIEW
from unsmear.engine.schedule import AUTO, BLIND_MODE, FROZEN, TRAINING
from unsmear.engine.status import State
from unsmear.settings import SHORTEST_PREAMBLE
from unsmear.structures.geometry import Geometry
from unsmear.structures.taps import LIVE
from unsmear.supervision.controls import Controls
from unsmear.supervision.evidence import BETTER, CLEAR, DRIFT, HARMLESS, PATIENCE, SOUND, TRIAL, Evidence, jump_from
from unsmear.supervision.levelling import Doubles, Leveller
from unsmear.supervision.motion import Motion
from unsmear.supervision.orders import give_orders

_WRONG = 1 / 4  # a BER that is nearer to guessing than to any link's
_FREQUENCY_KEPT = 0.96  # each review of a blind start, or the frequency would wander off while the eye is closed
_LONG_PREAMBLE = 4 * REVIEW  # symbols, in which the reviews have had time to show any motion
_FIT_EVERY = 2  # reviews, at the most, while the errors stay unusual
_RETUNING = 2 * REVIEW  # known symbols within which a textbook rule may still start again at the right frequency
_BETTER_THAN_NONE = 2 * CLEAR  # an NMSE at which the tracker is still worth starting if the structure is helpless
_PLUNGE = 1 / 2  # of the mean NMSE: no chance takes a review below it, so there is no need to wait for the mean
_UPSET = 2  # jumps: errors against sent symbols have no cap, so training restarts only at a larger one
_TRUST_LASTS = 2 * TRIAL  # reviews, after which a changed channel has left the trusted weights and level behind
_EARLY_TURNS, _LATE_TURNS = 2, 2 * PATIENCE  # calls for each turn of the trusted level: the data sway the probed one
_MOST_DOUBLINGS = {False: 5, True: 8}  # of the wait for a trial, without lock and with it, when there is more to lose


class Supervisor:
    """The kernel calls it at a change of mode, when the errors leave the band that it has set, and ever more rarely
    while they do not. It has a method for each `State`.
    """

    def __init__(self, shape: Geometry, engine: Engine) -> None:
        self._shape, self._engine, self._settings = shape, engine, shape.settings
        self._status, self._monitor, self._schedule = engine.status, engine.monitor, engine.schedule
        self._evidence, self.leveller = Evidence(shape, engine), Leveller(shape, engine)
        self.motion = Motion(shape, engine, self._evidence, self.leveller)
        self.controls = Controls(shape, engine, self._evidence, self.leveller, self.motion)

    def attend(self) -> None:
        """Deal with whatever the kernel has stopped for."""
        schedule, monitor, intake = self._schedule, self._monitor, self._engine.intake
        with np.errstate(all="ignore"):
            if not intake.level.acquired and intake.is_full():
                self.leveller.acquire_first()
            if schedule.entered != schedule.mode():
                self._change_mode()
            if schedule.at_edge:
                self._meet_edge()
            if monitor.due:
                self._review()
            schedule.at_edge = monitor.due = False
            self.instruct()

    def begin_burst(self, raw: Doubles, preamble: Signal) -> None:
        """The next symbols are these points, and `raw` has their samples. Nothing learnt before applies to them."""
        schedule = self._schedule
        with np.errstate(all="ignore"):
            if schedule.setting == AUTO:
                schedule.stage, schedule.budget = TRAINING, max(self._settings.training_symbols, 1)
            if schedule.setting not in (FROZEN, BLIND_MODE):
                schedule.entered = schedule.mode()
                self.controls.begin_burst(raw, preamble)
            self.instruct()

    def reopen(self, taps: Signal) -> None:
        """Start blindly from these taps for the conditioned samples, unless the mode that is set rules that out."""
        schedule, shape = self._schedule, self._shape
        if schedule.setting in (AUTO, BLIND_MODE):
            schedule.entered = schedule.stage = BLIND_MODE
            self.controls.restart(blind=True)
            rows = shape.rows(np.pad(taps, ((0, 0), (0, shape.slots - shape.inputs))), shape.parts)
            self._engine.structure.forward.unpadded(1)[LIVE, :, ::-1, 0] = rows
            self.instruct()

    def instruct(self) -> None:
        give_orders(self._settings, self._engine, self._evidence, self.motion, self.leveller)

    def _change_mode(self) -> None:
        status, controls = self._status, self.controls
        mode = self._schedule.entered = self._schedule.mode()
        if mode == FROZEN:
            self._engine.structure.forget_pending()
        if mode == BLIND_MODE:
            controls.restart(blind=True)
        elif mode == TRAINING and not self._shape.published and (status.ambiguous or not status.locked):
            controls.restart()
        elif status.state == State.OPENING:
            self._engine.structure.end_blind()
            controls.settle()
        elif status.state == State.ACQUIRING and mode != TRAINING and (mode == FROZEN or not self._follow_preamble()):
            controls.settle()
        elif status.state == State.MOVING and self.motion.structure_wins(hurried=True):
            controls.hand_back()  # while the trellis's record still has the training symbols
        elif status.state == State.SEARCHING and mode == FROZEN:
            controls.hold()

    def _meet_edge(self) -> None:
        """Known symbols begin, or a preamble has ended."""
        schedule = self._schedule
        if schedule.awaits_start and schedule.run == 0:
            schedule.awaits_start = False
            self.leveller.correct(self.leveller.ahead())
        else:
            self._follow_preamble()
            schedule.run = 0

    def _follow_preamble(self) -> bool:
        """Whether the tracker takes over: a channel's few taps are learnt from fewer symbols than a filter's many."""
        status, motion, run = self._status, self.motion, self._schedule.run
        if not motion.may_track or run < SHORTEST_PREAMBLE:
            return False
        if self.leveller.correct(self.leveller.behind(run)):
            self.controls.restart()
        fit, acquiring = motion.fit(run), status.state == State.ACQUIRING
        helpless = not motion.is_mature() if acquiring else self._monitor.latest > self._evidence.limit
        contested = acquiring and run < _LONG_PREAMBLE  # under distortion, one fit can be lucky
        if not fit or not (
            motion.expected_nmse(fit) < _BETTER_THAN_NONE if helpless else contested and motion.outdoes_weights(fit)
        ):
            return False
        self.controls.follow(fit)
        status.ambiguous = status.trusted = False
        return True

    def _follow_motion(self, as_ever: bool = False) -> bool:
        """Whether the tracker takes over, because the channel has moved away from the weights.

        While the errors are `as_ever`, a fit that promises fewer is only lucky.
        """
        status, reviews, frozen = self._status, self._monitor.reviews, self._schedule.entered == FROZEN
        if not self.motion.may_track or status.distorted or frozen or reviews < status.next_fit:
            return False
        suspected, status.creeping = status.creeping, False
        if as_ever and self._monitor.smooth < HARMLESS:
            return False
        status.next_fit, fit = reviews + _FIT_EVERY, self.motion.fit()
        crept = bool(fit and self.motion.has_crept(fit))
        if crept and status.state == State.STEADY and not status.troubled:
            # One fit may be chance, so a second must agree, or the errors.
            crept = suspected or self._monitor.smooth > DRIFT * status.clearest
            status.creeping = not crept
            if crept:
                self.motion.lengthen_contest()
        if fit and (crept or (not as_ever and self.motion.outdoes_weights(fit))):
            status.creeping = False
            self.controls.follow(fit)
        return status.state == State.MOVING

    def _review(self) -> None:
        status, monitor = self._status, self._monitor
        if monitor.latest < _PLUNGE * monitor.smooth:
            monitor.smooth = monitor.latest
        was_locked, status.locked = status.locked, self._evidence.locked()
        if self._shape.published:
            status.reference, status.state = monitor.smooth, State.STEADY
            return
        lost = was_locked and not status.locked
        status.ambiguous |= lost and self._settings.has_front_end  # its clock and carrier may come back shifted
        self._consider_retraining(lost)
        if status.locked and not was_locked and status.state == State.HOLDING and self.leveller.forget_old_probes():
            status.since = monitor.reviews
            return
        (self._acquiring, self._opening, self._steady, self._moving, self._holding, self._searching)[status.state]()

    def _consider_retraining(self, lost: bool) -> None:
        """The one way in which scored symbols steer. A relock at another delay shows in nothing else."""
        status, schedule, meter = self._status, self._schedule, self._engine.meter
        bits, errors = (meter.scored - status.scored) * self._shape.bits, meter.bit_errors - status.bit_errors
        status.scored, status.bit_errors = meter.scored, meter.bit_errors
        wrong = errors > _WRONG * max(bits, REVIEW)
        if self._settings.retrain and schedule.setting == AUTO and not schedule.budget and (lost or wrong):
            schedule.budget, status.ambiguous = self._settings.training_symbols, status.ambiguous or wrong

    def _acquiring(self) -> None:
        status, monitor, schedule = self._status, self._monitor, self._schedule
        motion, controls = self.motion, self.controls
        if not monitor.pilots:
            return controls.settle() if schedule.learnt else None
        if (self._settings.supervised or self._evidence.age <= 1) and self.leveller.correct(self.leveller.latest()):
            return controls.restart()
        carrier, mature = self._engine.intake.carrier, motion.may_restart and motion.is_mature(but=REVIEW)
        seeks_carrier, carrier.closed = self._shape.is_complex and not (carrier.closed and status.locked), True
        scattered = motion.may_track and monitor.pilots < MOSTLY_KNOWN and motion.is_determined()
        fit = motion.fit() if seeks_carrier or mature or scattered else None
        worthwhile = mature and (motion.may_track or monitor.latest > SOUND)  # a restart costs errors itself
        behind = fit and worthwhile and (motion.has_crept(fit) or motion.outdoes_weights(fit))
        status.troubled = status.troubled + 1 if behind else 0
        if fit and status.troubled > 1:  # under distortion, one fit can be lucky
            controls.follow(fit) if motion.may_track else controls.restart()
        elif fit and fit.frequency and seeks_carrier and (self._settings.supervised or schedule.trained <= _RETUNING):
            motion.retune(fit)
            controls.restart()
            carrier.closed = True
        elif mature and monitor.latest > _UPSET * jump_from(status.reference):
            controls.restart()
        elif fit and scattered and not status.locked:
            controls.follow(fit)  # scattered pilots teach a few taps sooner than a filter
        elif schedule.learnt >= schedule.annealing > 0:
            controls.settle()
        else:
            self._engine.structure.take_stock(schedule.learnt, monitor.smooth)
            status.reference = monitor.smooth
        return None

    def _opening(self) -> None:
        schedule = self._schedule
        if self._status.locked:
            schedule.stage = schedule.after_training if schedule.setting == AUTO else schedule.stage
        elif self.leveller.correct(self.leveller.latest()):
            self.controls.restart(blind=True)
        else:
            carrier = self._engine.intake.carrier
            carrier.motion.values[FREQUENCY] *= _FREQUENCY_KEPT
            carrier.gain = max(carrier.gain, PULL_IN_GAIN)
            self.controls.search_phase()

    def _steady(self) -> None:
        status, monitor, controls = self._status, self._monitor, self.controls
        self._engine.structure.take_stock(self._schedule.learnt, min(status.reference, monitor.smooth))
        if not monitor.floor < monitor.smooth < monitor.ceiling:
            self._engine.detector.soft.posteriors.forget()
        sudden = monitor.latest > jump_from(status.reference)
        status.troubled = status.troubled + 1 if self._settings.supervised and (sudden or not status.locked) else 0
        as_ever = not status.troubled and self._evidence.age > PATIENCE and monitor.smooth < DRIFT * status.clearest
        # At first it may be an impulse or a burst of errors, and it is enough that learning stops.
        if status.troubled == 1 or self._follow_motion(as_ever):
            return
        if status.troubled and not self._evidence.guided:
            controls.hold()
        elif status.troubled and not status.locked and (sudden or status.reference < CLEAR):
            controls.restart()
        else:
            status.troubled = 0
            self.leveller.recentre()
            controls.refer()

    def _moving(self) -> None:
        status, evidence = self._status, self._evidence
        if status.locked:
            status.troubled, status.ambiguous = 0, status.ambiguous and not evidence.guided
            status.trusted &= evidence.age < _TRUST_LASTS
            self.motion.note_length()
        elif not evidence.guided:
            status.troubled += 1
            steady = self.motion.structure_kept_up() and not self._settings.preamble
            if status.trusted and (steady or status.troubled > PATIENCE or not evidence.scrambled()):
                return self.controls.hold()
            # Wrong decisions lead the tracker astray, and the structure far less.
            if steady and self.motion.is_mature():
                return self.controls.hand_back()
            status.ambiguous = True  # nothing holds the tracker's phase and delay through a deep fade
        self.motion.unwind()
        return self.controls.hand_back() if self.motion.structure_wins() else None

    def _holding(self) -> None:
        status, monitor, evidence, leveller = self._status, self._monitor, self._evidence, self.leveller
        self.controls.guard_carrier()
        status.held = min(status.held, monitor.latest)
        if evidence.guided and not status.locked:
            return self.controls.restart()
        as_before, settled = monitor.smooth < DRIFT * status.reference, evidence.age >= PATIENCE
        if status.locked and (evidence.guided or as_before or (settled and evidence.clear)):
            return self.controls.trust()
        was_constant = settled and status.probes == 0
        # A jump in level starts the wait again, so that the new one is measured well.
        if leveller.probe() or (was_constant and status.probes > 0):
            status.since, status.trials, status.held = monitor.reviews, 0, monitor.latest
        status.troubled += 1
        if not evidence.familiar or leveller.is_steered or (evidence.faint and leveller.looks_modulated()):
            period = _EARLY_TURNS if evidence.age < _TRUST_LASTS else _LATE_TURNS
            leveller.steer(follow=status.locked or not settled or status.troubled % period > 0)
        return self._consider_trial()

    def _consider_trial(self) -> None:
        status, schedule = self._status, self._schedule
        due = self._evidence.age >= PATIENCE << min(max(status.trials, 0), _MOST_DOUBLINGS[status.locked])
        hopeful = BETTER**2 * status.held > status.clearest  # it has been much better than it is even at its best
        signal = status.locked or self.leveller.looks_modulated()
        if not (due and hopeful and signal) or schedule.entered == FROZEN or self._follow_motion():
            return
        if status.trials and not status.locked and not schedule.trained and schedule.starts_blind:
            schedule.stage = BLIND_MODE
        elif self._evidence.scrambled():
            self.controls.begin_trial()
        else:
            status.trials += not schedule.trained

    def _searching(self) -> None:
        status, evidence, nmse = self._status, self._evidence, self._monitor.smooth
        status.troubled = status.troubled + 1 if nmse > DRIFT * status.held or not evidence.scrambled() else 0
        if self.leveller.probe() or evidence.guided or status.troubled > 1 or evidence.age > TRIAL:
            status.trials, status.locked = status.trials + 1, status.locked and not status.lost
            self._monitor.smooth = status.held
            self.controls.hold()
        elif status.locked and evidence.clear and not status.troubled and nmse < BETTER * status.held:
            status.ambiguous |= status.lost  # it may have settled on another of the constellation's symmetries
            self.controls.trust()
            self.leveller.anchor()
        elif evidence.age >= PATIENCE and self._follow_motion():
            status.ambiguous |= status.lost
