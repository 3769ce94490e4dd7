"""The supervisor: it follows the modes, and calls a trial when the model in force does not do as expected."""

import math

import numpy as np

from unsmear.constellation import Signal
from unsmear.engine.carrier import FREQUENCY, PULL_IN_GAIN
from unsmear.engine.loop import Engine
from unsmear.engine.monitor import MOSTLY_KNOWN
from unsmear.engine.schedule import AUTO, BLIND_MODE, FROZEN, TRAINING
from unsmear.estimation.channel import EARLY, SPAN, ChannelFit, Symbols, evident_offset, fit_channel
from unsmear.estimation.cholesky import Complexes
from unsmear.estimation.evidence import SURE
from unsmear.jit.memory import Memory
from unsmear.jit.rails import STRIDE
from unsmear.settings import SHORTEST_PREAMBLE
from unsmear.structures.geometry import HISTORY, REVIEW, Geometry
from unsmear.structures.taps import LIVE, TRAINED
from unsmear.supervision.controls import Controls
from unsmear.supervision.judge import Trial
from unsmear.supervision.levelling import Doubles
from unsmear.supervision.orders import GEAR, give_orders, let_learn
from unsmear.supervision.rivals import ALIKE, Rivals, pasts_of

_WRONG = 1 / 4  # a BER that is nearer to guessing than to any link's
_HARMLESS = 0.05  # an NMSE that gives a few errors in a million, so that no rival could save any
_FREQUENCY_KEPT = 0.96  # each review of a blind start, or the frequency would wander off while the eye is closed
_RETUNING = 2 * REVIEW  # known symbols within which a textbook rule may still start again at the right frequency
_PLUNGE = 1 / 2  # of the mean NMSE: no chance takes a review below it, so there is no need to wait for the mean
_LOOK_BACK = 8  # reviews that are tried again as soon as the link changes, since the change began among them
_BACKOFF = 4  # the time since the link changed grows by this factor between trials with lock, and by this share without
_RAREST_TRIAL = {False: 256, True: 16384}  # reviews, without lock and with it
_LONGEST_FIT = HISTORY - SPAN
_SHORT_RUN = 4 * SPAN  # known symbols that are too few to spare those which follow unknown ones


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
        self.leveller = self.controls.leveller
        self._preamble: Symbols | None = None

    def attend(self) -> None:
        """Deal with whatever the kernel has stopped for."""
        schedule, monitor, intake = self._schedule, self._monitor, self._engine.intake
        with np.errstate(all="ignore"):
            if not intake.level.acquired and intake.is_full():
                self.leveller.acquire_first()
            reviewed, schedule.at_edge, at_edge = monitor.due, False, schedule.at_edge
            if schedule.entered != schedule.mode():
                self._change_mode()
            if at_edge:
                self._meet_edge()
            if reviewed:
                self._review()
            self.instruct()

    def instruct(self) -> None:
        self._schedule.awaits_end = self.controls.may_track and (self._schedule.acquiring or not self._status.locked)
        give_orders(self._settings, self._engine)

    def begin_burst(self, raw: Doubles, preamble: Signal) -> None:
        """The next symbols are these points, and `raw` has their samples. Nothing learnt before applies to them."""
        shape, schedule, leveller = self._shape, self._schedule, self.leveller
        with np.errstate(all="ignore"):
            if schedule.setting == AUTO:
                schedule.stage, schedule.budget = TRAINING, max(self._settings.training_symbols, 1)
            if schedule.setting not in (FROZEN, BLIND_MODE):
                schedule.entered = schedule.mode()
                leveller.acquire(leveller.measure(raw))
                leveller.tune(0, 0)
                self._restart()
                schedule.awaits_start = False
                if self.controls.may_track:
                    count = min(len(preamble), _LONGEST_FIT)
                    self._preamble = self._preamble or Symbols.of(np.pad(preamble[:count], (SPAN - 1, 0))[:, None])
                    samples = np.pad(leveller.levelled(raw[: count * shape.spacing]), ((EARLY, 0), (0, 0)))
                    self._track(self._tune_to(samples, self._preamble, 0))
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

    def _note_change(self, wait: int) -> None:
        self._status.since = self._monitor.reviews
        self._status.next_trial = self._monitor.reviews + wait

    def _change_mode(self) -> None:
        status, schedule, controls, structure = self._status, self._schedule, self.controls, self._engine.structure
        was_blind, mode = schedule.entered == BLIND_MODE, schedule.mode()
        schedule.entered = mode
        if mode == FROZEN:
            structure.forget_pending()
        if mode == BLIND_MODE and status.locked and not self._engine.tracker.active:
            structure.set_blind(True)
        elif mode == BLIND_MODE:
            self._restart(blind=True)
        elif mode == TRAINING and not self._shape.published and not (status.locked and self._is_aligned):
            self._restart()
        elif was_blind:
            structure.set_blind(False)
            self._settle()
        elif mode != TRAINING and schedule.acquiring and not self._follow_preamble():
            self._settle()
        if mode == FROZEN and self._engine.tracker.active:  # the tracker follows the carrier only by adapting
            self._engine.structure.forget_pending()
            controls.take_dfe(controls.dfe_for(self._fit_latest(HISTORY)))
            self._settle()
        elif mode == FROZEN and status.locked:
            controls.trust(TRAINED)

    @property
    def _is_aligned(self) -> bool:
        return self._monitor.alignment.verdict > 0

    def _settle(self) -> None:
        self.controls.settle()
        self._refer()
        self._note_change(_LOOK_BACK)

    def _refer(self, steady: bool = True) -> None:
        """Take the present errors as the signal's."""
        status, monitor = self._status, self._monitor
        monitor.usual = monitor.smooth
        if steady and not monitor.repeating:
            monitor.held = monitor.smooth
        if status.locked and not self._schedule.acquiring:
            status.least_error = min(status.least_error or monitor.usual, monitor.usual)
            if monitor.usual > ALIKE * status.least_error:
                self._engine.structure.wake()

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
        controls, run = self.controls, self._schedule.run
        if not controls.may_track or run < SHORTEST_PREAMBLE or (self._status.locked and controls.is_mature):
            return False
        if self.leveller.correct(self.leveller.behind(run)):
            self._restart()
        symbols, samples = self._latest(run)
        if not self._is_evident(fit_channel(samples, symbols), samples) and not self._offset_in(samples, symbols):
            return False
        self._track(self._tune_to(samples, symbols, -symbols.count))
        return True

    def _is_evident(self, fit: ChannelFit, samples: Complexes) -> bool:
        gains = np.log(np.maximum(samples[EARLY:].var(axis=0) / fit.noises, 1))
        return bool(gains.sum() * (fit.symbols.count - SPAN) * self._shape.parts / 2 > SURE)

    def _latest(self, known: int) -> tuple[Symbols, Complexes]:
        """The last so many targets, of which those before are no guide, and their samples as the line has them."""
        count = min(known if known < _SHORT_RUN else known - SPAN + 1, _LONGEST_FIT)
        targets = self.controls.targets(count + SPAN - 1)
        targets[: max(len(targets) - known, 0)] = 0
        return Symbols.of(targets[:, None]), self.leveller.conditioned(-count - EARLY, 0)

    def _fit_latest(self, known: int) -> ChannelFit:
        symbols, samples = self._latest(known)
        return fit_channel(samples, symbols)

    def _offset_in(self, samples: Complexes, symbols: Symbols) -> float:
        return evident_offset(samples[:, : self._shape.slots], symbols) if self._shape.is_complex else 0.0

    def _tune_to(self, samples: Complexes, symbols: Symbols, first: int) -> ChannelFit:
        """Fit them, and give the oscillator their frequency. They start `first` symbols after the next to be decided."""
        leveller, frequency = self.leveller, self._offset_in(samples, symbols)
        turns = leveller.turns(frequency * np.arange(first - EARLY, first + symbols.count), frequency)
        fit = fit_channel(samples, symbols, turns if frequency else None)
        leveller.take_offsets(fit.offsets * leveller.phasor())
        leveller.retune(frequency)
        return fit

    def _track(self, fit: ChannelFit) -> None:
        power = float(np.sum(abs(fit.taps) ** 2 / fit.noises)) * self._shape.parts / self._shape.rails
        self.controls.track(fit)
        self.controls.try_out(1 / (1 + power))
        self._monitor.signal.settle(1)
        self._monitor.alignment.settle(1)
        self._status.trusted = False
        self._refer()
        self._note_change(_LOOK_BACK)

    def _review(self) -> None:
        status, monitor, schedule, level = self._status, self._monitor, self._schedule, self._engine.intake.level
        was_locked, signal = status.locked, monitor.signal
        changed = not (monitor.floor < monitor.smooth < monitor.ceiling and monitor.latest < monitor.jump)
        changed |= not level.floor <= level.latest <= level.ceiling or (signal.is_news and status.trusted)
        if monitor.latest < _PLUNGE * monitor.smooth:
            monitor.smooth = monitor.latest
        status.locked = signal.verdict > 0 and monitor.alignment.verdict >= 0
        if self._shape.published:
            status.next_trial = _RAREST_TRIAL[True] + monitor.reviews
            return self._refer() if status.locked else None
        if changed:
            self._engine.detector.soft.posteriors.forget()
        if schedule.entered == BLIND_MODE:
            self._open(was_locked)
        elif not self._settings.supervised:
            self._follow_textbook()
        else:
            self._judge(was_locked, changed or (was_locked and not status.locked))
        if was_locked and not status.locked and self._settings.has_front_end:
            monitor.alignment.settle(0)  # its clock and carrier may come back shifted
        self._consider_retraining(was_locked and not status.locked)
        if schedule.acquiring and schedule.entered != BLIND_MODE:
            self._acquire()
        if status.locked:
            self._engine.structure.take_stock(schedule.learnt, monitor.smooth)
            self._refer(not changed)
        return None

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

    def _acquire(self) -> None:
        """Training ends when its step has fallen, when its symbols stop, or when they are few among doubtful ones."""
        monitor, schedule = self._monitor, self._schedule
        scattered = monitor.pilots < MOSTLY_KNOWN and self._engine.detector.soft.posteriors.doubtful
        self._engine.intake.carrier.closed |= monitor.pilots > 0
        if schedule.learnt >= schedule.annealing > 0 or (schedule.learnt and (scattered or not monitor.pilots)):
            self._settle()
        else:
            self._engine.structure.take_stock(schedule.learnt, monitor.smooth)

    def _follow_textbook(self) -> None:
        """It has no rivals. But at first it starts again if the level or the frequency is far off."""
        status, schedule, age = self._status, self._schedule, self._monitor.reviews - self._status.since
        carrier = self._engine.intake.carrier
        status.next_trial = self._monitor.reviews + min(max(age, 1), GEAR if schedule.acquiring else _RAREST_TRIAL[True])
        if not (schedule.acquiring and self._monitor.pilots):
            return
        if age <= 1 and self.leveller.correct(self.leveller.latest()):
            self._restart()
        elif schedule.trained <= _RETUNING and not (carrier.closed and status.locked):
            symbols, samples = self._latest(HISTORY)
            if self._offset_in(samples, symbols):
                self._tune_to(samples, symbols, -symbols.count)
                self._restart()

    def _open(self, was_locked: bool) -> None:
        """A blind start has lock once the eye is open and no other phase is likelier."""
        status, schedule, carrier = self._status, self._schedule, self._engine.intake.carrier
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
        tracking, age = engine.tracker.active, monitor.reviews - status.since
        lost = was_locked and not status.locked
        if tracking:  # its errors rise and fall with each fade, so only one that lasts is a change
            if lost and not monitor.pilots:
                monitor.alignment.settle(0)
                status.astray = True
            changed = lost and status.trusted and age < GEAR  # it took the start of a dropout for a fade
            if changed:
                self.controls.hold()
            if lost:
                status.next_trial = min(status.next_trial, monitor.reviews + _LOOK_BACK)
        if not changed and monitor.reviews < status.next_trial:
            return
        if changed:
            status.since, age = monitor.reviews, 0
        idle = self._settings.preamble and not status.locked and not status.trusted
        harmless = status.locked and monitor.smooth < _HARMLESS and self._is_aligned and not tracking
        harmless &= not (schedule.acquiring and age <= 1)
        status.astray &= not self._is_aligned
        replaced = not (idle or harmless) and self._try_rivals(age or (_LOOK_BACK if was_locked else 1), changed, lost)
        if not status.locked and not engine.tracker.active and not schedule.acquiring:
            if was_locked and status.trusted:
                self.controls.hold()
            engine.intake.carrier.closed = False
        elif not (engine.tracker.active or schedule.acquiring):
            engine.intake.carrier.closed = True
        if replaced:
            wait = min(max(age, 1), _LOOK_BACK)
        elif status.locked and not schedule.acquiring:
            wait = max((_BACKOFF - 1) * age, _BACKOFF)
        else:
            wait = max(age if age < 2 * _LOOK_BACK else age // _BACKOFF + _LOOK_BACK, 1)
        status.next_trial = monitor.reviews + min(wait, _RAREST_TRIAL[status.locked])

    def _try_rivals(self, reviews: int, changed: bool, lost: bool) -> bool:
        shape, engine, status, monitor, history = self._shape, self._engine, self._status, self._monitor, self._engine.history
        room = min(history.strides, history.capacity - 1) * STRIDE // REVIEW
        if min(reviews, room) < 1:
            return False
        pasts = pasts_of(shape, self._engines, min(reviews, room) * REVIEW)
        trial = Trial(shape, self._memory, pasts[shape.output], self._instruct_rival(self._schedule.entered))
        rivals = Rivals(shape, engine, self.controls, trial, pasts)
        rivals.present(changed)
        winner = trial.close()
        name = winner.rival.name if winner.rival else None
        DEBUG and print("TRIAL", monitor.reviews, trial.past.count, changed, name, trial.past.evidence, winner.evidence, monitor.smooth)
        if name:
            status.locked = monitor.signal.verdict > 0 and monitor.alignment.verdict >= 0
            if status.locked and not (self._schedule.acquiring or engine.tracker.active):
                self.controls.trust(*[TRAINED] * (not status.trusted))
        if lost and not status.locked and not rivals.is_still and shape.is_complex:
            monitor.alignment.settle(min(monitor.alignment.verdict, 0))
        return bool(name)

    def _instruct_rival(self, mode: int):  # type: ignore[no-untyped-def]
        def instruct() -> None:
            schedule, monitor = self._schedule, self._monitor
            replaying, schedule.entered = schedule.entered, mode
            let_learn(self._settings, self._engine)
            schedule.entered, schedule.awaits_start, schedule.awaits_end = replaying, False, False
            self._status.snapshots, monitor.held = False, 0
            monitor.floor, monitor.ceiling, monitor.jump, monitor.next_call = 0, math.inf, math.inf, 2**61

        return instruct


DEBUG = False
