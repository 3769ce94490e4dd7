"""The supervisor: it follows the modes, and calls a trial when the model in force does not do as expected."""

from collections.abc import Callable

import numpy as np

from unsmear.constellation import Signal
from unsmear.engine.carrier import FREQUENCY, PULL_IN_GAIN
from unsmear.engine.engine import Engine
from unsmear.engine.levelling import Doubles
from unsmear.engine.monitor import MOSTLY_KNOWN
from unsmear.engine.past import recall, reviews_kept
from unsmear.engine.schedule import AUTO, BLIND_MODE, FROZEN, TRAINING
from unsmear.estimation.blocks import fitting
from unsmear.jit.memory import Memory
from unsmear.settings import SHORTEST_PREAMBLE
from unsmear.structures.geometry import REVIEW, Geometry
from unsmear.structures.taps import LIVE, TRAINED
from unsmear.supervision.controls import Controls
from unsmear.supervision.judge import Trial
from unsmear.supervision.orders import BLIND_ROUND, GEAR, give_orders, is_changed
from unsmear.supervision.preambles import Preambles
from unsmear.supervision.rivals import Rivals

_WRONG = 1 / 4  # a BER that is nearer to guessing than to any link's
_HARMLESS = 0.05  # an NMSE that gives a few errors in a million, so that no rival could save any
_FREQUENCY_KEPT = 0.96  # each review of a blind start, or the frequency would wander off while the eye is closed
_RETUNING = 2 * REVIEW  # known symbols within which a textbook rule may still start again at the right frequency
_LOOK_BACK = 8  # reviews that are tried again as soon as the link changes, since the change began among them
_BACKOFF = 4  # the time since the link changed grows by this factor between trials with lock, and by this share without
_STEADY = 512  # reviews after which a clear link has stood four trials, and its weights learn the rest by themselves
_RAREST_TRIAL = {False: 64, True: 16384}  # reviews, without lock and with it


class Supervisor:
    """The kernel calls it at a change of mode, when the errors leave their band, when the odds give a new verdict, and
    ever more rarely while none of that happens.
    """

    def __init__(self, shape: Geometry, memory: Memory[Engine], engines: list[Engine]) -> None:
        """`engines` are those of all the outputs."""
        engine, self._memory, self._engines = memory.state, memory, engines
        self._shape, self._engine, self._settings = shape, engine, shape.settings
        self._status, self._monitor, self._schedule = engine.status, engine.monitor, engine.schedule
        self.controls = Controls(shape, engine)
        self.leveller, self.preambles = self.controls.leveller, Preambles(shape, engine, self.controls)

    def attend(self) -> None:
        """Deal with whatever the kernel has stopped for."""
        schedule, intake = self._schedule, self._engine.intake
        with fitting():
            if not intake.level.acquired and intake.is_full():
                self.leveller.acquire_first()
            if schedule.entered != schedule.mode():
                self._change_mode()
            if schedule.at_edge:
                self._follow_preamble()
                schedule.run = 0
            if self._monitor.due:
                self._review()
            schedule.at_edge = self._monitor.due = False
            self.instruct()

    def instruct(self) -> None:
        self._schedule.awaits_end = self.controls.may_track and (self._schedule.acquiring or not self._status.locked)
        give_orders(self._settings, self._engine)

    def begin_burst(self, raw: Doubles, preamble: Signal) -> None:
        schedule = self._schedule
        if schedule.setting == AUTO:
            schedule.stage, schedule.budget = TRAINING, max(self._settings.training_symbols, 1)
        if schedule.setting not in (FROZEN, BLIND_MODE):
            schedule.entered = schedule.mode()
            with fitting():
                self.preambles.begin(raw, preamble)
            self._note_change(_LOOK_BACK if self._engine.tracker.active else 1)
        self.instruct()

    def reopen(self, taps: Signal) -> None:
        """Start blindly from these taps for the conditioned samples, unless the mode that is set rules that out."""
        schedule, shape = self._schedule, self._shape
        if schedule.setting in (AUTO, BLIND_MODE):
            schedule.entered = schedule.stage = BLIND_MODE
            self._restart(blind=True)
            rows = shape.rows(np.pad(taps, ((0, 0), (0, shape.slots - shape.inputs))), shape.parts)
            self._engine.structure.forward.unpadded(1)[LIVE, :, ::-1, 0] = rows
            self.instruct()

    def _restart(self, blind: bool = False) -> None:
        self.controls.restart(blind)
        self._note_change(1)

    def _settle(self) -> None:
        self.controls.settle()
        self._refer(steady=True)
        self._note_change(_LOOK_BACK)

    def _note_change(self, wait: int) -> None:
        """A review that has begun belongs to the time before."""
        begun = self._settings.supervised and bool(self._monitor.symbols or self._engine.position)
        self._status.since = self._monitor.reviews + begun
        self._status.next_trial = self._status.since + wait

    def _change_mode(self) -> None:
        status, schedule, controls, engine = self._status, self._schedule, self.controls, self._engine
        was_blind, mode = schedule.entered == BLIND_MODE, schedule.mode()
        schedule.entered, is_right = mode, status.locked and self._monitor.alignment.verdict > 0
        if mode == FROZEN:
            engine.structure.forget_pending()
        if mode == BLIND_MODE and status.locked and not engine.tracker.active:
            engine.structure.set_blind(True)
        elif mode == BLIND_MODE:
            self._restart(blind=True)
        elif mode == TRAINING and not self._shape.published and (was_blind or not is_right):
            self._restart()
        elif was_blind:
            engine.structure.set_blind(False)
            self._settle()
        elif mode != TRAINING and schedule.acquiring and not self._follow_preamble():
            self._settle()
        if mode == FROZEN and engine.tracker.active:  # the structure is quicker, where it reaches far enough
            if not (len(engine.tracker.followed()) or controls.outlasts_feedback(fit := self.preambles.latest())):
                controls.take_dfe(controls.dfe_for(fit))
                self._settle()
        elif mode == FROZEN and status.locked:
            controls.trust(TRAINED)

    def _follow_preamble(self) -> bool:
        controls, run = self.controls, self._schedule.run
        needed = controls.may_track and run >= SHORTEST_PREAMBLE and not (self._status.locked and controls.is_mature)
        if followed := needed and self.preambles.follow(run):
            self._note_change(_LOOK_BACK)
        return followed

    def _review(self) -> None:
        status, monitor, schedule = self._status, self._monitor, self._schedule
        was_locked, changed = status.locked, is_changed(self._engine)
        self._read_verdicts()
        if changed:
            self._engine.detector.soft.posteriors.forget()
        if schedule.entered == BLIND_MODE:
            self._open(was_locked)
        elif self._settings.supervised:
            self._judge(was_locked, changed or (was_locked and not status.locked))
        else:
            self._follow_textbook()
        if was_locked and not status.locked and self._settings.has_front_end:
            monitor.alignment.settle(0)  # its clock and carrier may come back shifted
        if not self._shape.published:
            self._consider_retraining(was_locked and not status.locked)
        if (schedule.learnt or status.trusted) and not self._shape.published:
            self._engine.structure.take_stock(schedule.learnt, min(monitor.smooth, monitor.usual or 1))
        if schedule.acquiring and not self._shape.published:
            self._consider_settling()
        if status.locked:
            self._refer(steady=not changed)

    def _read_verdicts(self) -> None:
        monitor = self._monitor
        monitor.catch_up()
        self._status.locked = monitor.signal.verdict > 0 and monitor.alignment.verdict >= 0
        self._status.astray &= monitor.alignment.verdict < 1

    def _refer(self, steady: bool) -> None:
        """Take the present errors as the signal's."""
        status, monitor = self._status, self._monitor
        monitor.usual = monitor.smooth
        if steady and not monitor.repeating:
            monitor.held = monitor.smooth
        if status.locked:
            status.least_error = min(status.least_error or monitor.usual, monitor.usual)

    def _consider_retraining(self, lost: bool) -> None:
        """The one way in which scored symbols steer. A relock at another delay shows in nothing else."""
        status, schedule, meter = self._status, self._schedule, self._engine.meter
        bits, errors = (meter.scored - status.scored) * self._shape.bits, meter.bit_errors - status.bit_errors
        status.scored, status.bit_errors = meter.scored, meter.bit_errors
        wrong = errors > _WRONG * max(bits, REVIEW)
        if self._settings.retrain and schedule.setting == AUTO and not schedule.budget and (lost or wrong):
            schedule.budget = self._settings.training_symbols
            if wrong:
                self._monitor.alignment.settle(0)

    def _consider_settling(self) -> None:
        """Training ends when its step has fallen, when its symbols stop, or when they are few among doubtful ones."""
        monitor, schedule = self._monitor, self._schedule
        scattered = monitor.pilots < MOSTLY_KNOWN and self._engine.learns_softly()
        self._engine.intake.carrier.closed |= monitor.pilots > 0
        if schedule.learnt >= schedule.annealing > 0 or (schedule.learnt and (scattered or not monitor.pilots)):
            self._settle()

    def _follow_textbook(self) -> None:
        """It has no rivals. But at first it starts again if the level or the frequency is far off."""
        status, schedule, age = self._status, self._schedule, self._monitor.reviews - self._status.since
        longest = GEAR if schedule.acquiring and not self._shape.published else _RAREST_TRIAL[True]
        status.next_trial = self._monitor.reviews + min(max(age, 1), longest)
        if schedule.acquiring and self._monitor.pilots and not self._shape.published:
            seeks = schedule.trained <= _RETUNING and not (self._engine.intake.carrier.closed and status.locked)
            if (age <= 1 and self.leveller.correct(self.leveller.latest())) or (seeks and self.preambles.retune()):
                self._restart()

    def _open(self, was_locked: bool) -> None:
        """A blind start has lock once the eye is open, at the likeliest phase."""
        status, schedule, carrier = self._status, self._schedule, self._engine.intake.carrier
        has_phase = self._shape.constellation.is_complex and self._settings.supervised
        if has_phase and not was_locked and (status.locked or self._monitor.reviews % (2 * _LOOK_BACK) == 0):
            status.locked = self._try(_BACKOFF, Rivals.turned)[0] and status.locked
        if not (was_locked or self._shape.constellation.has_constant_modulus):
            # Soft decisions on a dense constellation stall where the blind rules would still have gone on.
            status.locked &= not self._monitor.is_doubtful() or self._monitor.reviews - status.since > BLIND_ROUND
        status.next_trial = self._monitor.reviews + (GEAR if status.locked else 1)
        if status.locked:
            schedule.stage = schedule.after_training if schedule.setting == AUTO else schedule.stage
        elif self.leveller.correct(self.leveller.latest()) or (was_locked and status.trusted):
            self._restart(blind=True)
        else:
            carrier.motion.values[FREQUENCY] *= _FREQUENCY_KEPT
            carrier.gain = max(carrier.gain, PULL_IN_GAIN)

    def _judge(self, was_locked: bool, changed: bool) -> None:
        status, monitor, schedule, engine = self._status, self._monitor, self._schedule, self._engine
        lost, age = was_locked and not status.locked, monitor.reviews - status.since
        changed = self._bear_with_fades(lost) if engine.tracker.active else changed
        is_upset = changed and age >= _LOOK_BACK  # any sooner, a model that is not right yet would never get far
        if is_upset or (changed and not was_locked):
            status.since, age = monitor.reviews, 0
        if changed or monitor.reviews >= status.next_trial:
            has_past = age > 0 or (is_upset and was_locked)
            status.unsettled = has_past and self._is_worth_a_trial(age) and self._try_since_the_change(age)
            age = monitor.reviews - status.since
            status.next_trial = monitor.reviews + min(max(self._wait(age), 1), _RAREST_TRIAL[status.locked])
            if age >= GEAR and self._must_open_again():
                schedule.stage, status.locked = BLIND_MODE, False
        if not (engine.tracker.active or schedule.acquiring):
            # A pattern is learnt from for a review before it shows.
            if was_locked and status.trusted and (not status.locked or (changed and monitor.repeating)):
                self.controls.hold(coast=not status.locked)
            engine.intake.carrier.closed = status.locked

    def _wait(self, age: int) -> int:
        """Reviews until the next trial, if nothing calls for one sooner."""
        is_unproven = self._monitor.pilots > 0 and self._monitor.alignment.verdict < 1  # few pilots need a long trial
        if self._status.unsettled or is_unproven or not self._status.locked:
            return min(age, _LOOK_BACK + age // _BACKOFF)
        if self._schedule.acquiring or self._engine.tracker.active:
            return (_BACKOFF - 1) * age
        if age >= _STEADY and not self._monitor.is_doubtful():
            return _RAREST_TRIAL[True]
        return _BACKOFF * max(age, _LOOK_BACK) - age

    def _try_since_the_change(self, age: int) -> bool:
        """Returns whether there is reason to try again soon. A rival's win is one: the link may go on drifting."""
        # A model that is not right may not notice a second change, so the latest symbols are first tried alone.
        is_right = self._status.locked and self._monitor.alignment.verdict > 0
        may_be_deaf = age > _LOOK_BACK and self.controls.is_worse and not (is_right or self._engine.tracker.active)
        if may_be_deaf and self._try(_BACKOFF, Rivals.since_a_change)[1]:
            self._status.since = self._monitor.reviews - _BACKOFF
            return True
        # A loop may slip some reviews after a step in frequency. With no pilots, only a replay can undo that.
        may_have_slipped = age < _LOOK_BACK and self.controls.is_worse and not self._monitor.pilots
        if not age or (may_have_slipped and self._monitor.alignment.verdict > 0):
            is_worse, replaced = self._try(_LOOK_BACK, Rivals.across_a_change)
            if replaced or not age:
                return is_worse or replaced
        return any(self._try(age, Rivals.since_a_change))

    def _hears_symbols(self) -> bool:
        count = reviews_kept(self._engine) * REVIEW
        return count > 0 and self.leveller.looks_modulated(recall(self._shape, self._engine, count).samples)

    def _must_open_again(self) -> bool:
        """Whether there are symbols that no rival has explained, and nothing but a blind start ever has."""
        status, schedule = self._status, self._schedule
        stalled = status.astray and self._monitor.is_doubtful() and self.controls.is_worse
        if schedule.trained or not schedule.starts_blind or (status.locked and not stalled):
            return False
        return schedule.setting == AUTO and self._hears_symbols()

    def _bear_with_fades(self, lost: bool) -> bool:
        """The tracker's errors rise and fall with each fade. Returns whether this was a dropout instead."""
        status, monitor, bank = self._status, self._monitor, self._engine.tracker.bank
        is_over = not (status.locked or monitor.pilots) and monitor.reviews >= status.next_trial
        if status.trusted and is_over:
            self.controls.hold(coast=True)
            return True
        if lost or bank.error() > bank.ceiling:
            status.next_trial = min(status.next_trial, monitor.reviews + _LOOK_BACK)
        if lost and not monitor.pilots:  # nothing holds its phase and delay through a deep fade
            monitor.alignment.settle(0)
            status.astray = True
        return False

    def _is_worth_a_trial(self, age: int) -> bool:
        status, monitor, schedule = self._status, self._monitor, self._schedule
        if self._settings.preamble and not (status.locked or (status.trusted and schedule.trained)):
            return False  # between bursts, the next will bring its own model
        if not status.locked:  # noise that has lasted is tried only now and then: a faint signal may look like it
            return (
                age < 2 * GEAR or monitor.pilots > 0 or age // _RAREST_TRIAL[False] % GEAR == 0 or self._hears_symbols()
            )
        is_settled = monitor.alignment.verdict > 0 and not (self._engine.tracker.active or status.unsettled)
        return not (is_settled and monitor.smooth < _HARMLESS) or (schedule.acquiring and age == 1)

    def _try(self, reviews: int, present: Callable[[Rivals], bool]) -> tuple[bool, bool]:
        """Hold a trial on up to so many reviews. Returns what `present` does, and whether a rival has won."""
        shape, engine, count = self._shape, self._engine, min(reviews, reviews_kept(self._engine)) * REVIEW
        if count <= 0 or engine.intake.filled:  # only a forged state is due within a stride
            return False, False
        pasts = [recall(shape, each, count) for each in self._engines]
        trial = Trial(shape, self._memory, pasts[shape.output])
        finding = present(Rivals(shape, engine, self.controls, trial, pasts))
        if replaced := trial.close():
            self._read_verdicts()
            if not (
                self._status.trusted or self._schedule.acquiring or engine.tracker.active or engine.structure.blind
            ):
                self.controls.trust(TRAINED)
        return finding, replaced
