"""What the kernel is to do in each of the supervisor's states, and when it is to call again."""

from unsmear.engine.level import Level
from unsmear.engine.loop import Engine
from unsmear.engine.monitor import REVIEW
from unsmear.engine.schedule import AUTO, FROZEN
from unsmear.engine.status import State
from unsmear.engine.summary import meets_errors
from unsmear.structures import BLIND_RULES
from unsmear.structures.base import BLIND, HOLD, TRACK, TRAIN
from unsmear.structures.blind import BlindRule
from unsmear.structures.defaults import Resolved
from unsmear.supervision.evidence import DRIFT, LEEWAY, PATIENCE, TRIAL, Evidence, jump_from
from unsmear.supervision.levelling import Leveller
from unsmear.supervision.motion import SETTLED, Motion

_TRIAL_BOOST = 4.0  # of the tracking step, so that a trial is several of its time constants long
_BLIND_GEARS = ((1.0, False), (1.0, False), (0.25, False), (1.0, True))  # shares of the step, and whether it is RDE
_FAST_LOOP = 3  # from this loop of the tracker's bank on, the structure has no chance and rests
_BACKOFF = 3  # times as long as all has been steady, until the next call: the band catches any change before it
_RAREST_CALL = 16384  # reviews: the calls then take a hundredth of the time
_USUAL_WAIT = PATIENCE // 2  # reviews, in a state that may end at any time
_RAREST_IN_SILENCE = 64  # reviews, or in noise: a new channel at the noise's very level is noticed no sooner
_POWER_JUMP = 2  # a factor that the power of a review's noise reaches at five deviations
_AUDITS = 4  # in a time as long as the state has lasted
_RAREST_AUDIT = 64  # reviews: an audit takes several times as long as deciding
_RAREST_IDLE_AUDIT = 256  # while errors are too rare for one to meet, so that the BER is extrapolated anyway
_NEGLIGIBLE = 0.003  # an NMSE below which no change matters
_MANY_ERRORS = REVIEW // 2  # scored bit errors, after which it is worth asking whether to train again
_NEVER = 2**61


def give_orders(settings: Resolved, engine: Engine, evidence: Evidence, motion: Motion, leveller: Leveller) -> None:
    status, schedule, state = engine.status, engine.schedule, engine.status.state
    steady, searching = state == State.STEADY, state == State.SEARCHING
    age, brief = evidence.age, motion.is_brief
    # Doubtful decisions spoil trained weights. But they improve on CMA, and a butterfly that stood still would be lost.
    clear = evidence.clear or settings.outputs > 1 or not schedule.learnt
    reliable = not settings.supervised or (status.locked and clear and not (steady and status.troubled))
    if schedule.entered == FROZEN or state == State.HOLDING:
        schedule.kind = HOLD
    elif state == State.MOVING:
        has_chance = not brief and (engine.tracker.best < _FAST_LOOP or age < TRIAL)
        schedule.kind = TRAIN if status.locked and has_chance else HOLD
    else:
        schedule.kind = BLIND if state == State.OPENING else TRACK if reliable or searching else HOLD
    schedule.boost, engine.tracker.adapts = _TRIAL_BOOST if searching else 1, schedule.entered != FROZEN
    schedule.awaits_end = motion.may_track and (state == State.ACQUIRING or not status.locked)
    engine.intake.level.follows = settings.supervised and ((steady and reliable) or searching)
    status.snapshots = settings.supervised and steady and not status.troubled
    status.learns_level = state in (State.ACQUIRING, State.STEADY, State.MOVING)
    rarest = _RAREST_AUDIT if meets_errors(engine.detector.soft.posteriors) else _RAREST_IDLE_AUDIT
    status.audit_period = min(max((engine.monitor.reviews if brief else age) // _AUDITS, 1), rarest)
    if state == State.OPENING:
        _shift_gear(settings, engine.structure.blind_rule, age // TRIAL)
    _set_band(engine, evidence.limit, brief)
    wait = _reviews_to_wait(engine, age, brief, leveller)
    engine.monitor.next_call = engine.monitor.reviews + wait
    _watch_level(engine.intake.level, state == State.HOLDING and wait > _USUAL_WAIT, constant=status.probes == 0)
    retrains = settings.retrain and schedule.setting == AUTO
    engine.monitor.most_errors = status.bit_errors + _MANY_ERRORS if retrains else _NEVER


def _shift_gear(settings: Resolved, rule: BlindRule, turn: int) -> None:
    """A large step opens the eye, a small one clears it, and RDE clears it further. If that fails, go round again."""
    if settings.rule in BLIND_RULES:
        rule.radial = settings.rule == "rde" and turn > 0
    else:
        rule.boost, rule.radial = _BLIND_GEARS[turn % len(_BLIND_GEARS)]


def _set_band(engine: Engine, limit: float, brief: bool) -> None:
    status, monitor = engine.status, engine.monitor
    monitor.floor, monitor.ceiling, monitor.jump = 0, limit if status.locked else _NEVER, _NEVER
    if status.state == State.STEADY:
        monitor.floor = status.reference / DRIFT - _NEGLIGIBLE
        monitor.ceiling = min(monitor.ceiling, status.reference * DRIFT + _NEGLIGIBLE)
    if status.state in (State.ACQUIRING, State.STEADY):
        monitor.jump = jump_from(status.reference)
    elif status.state == State.HOLDING:
        monitor.floor, monitor.jump = monitor.smooth / DRIFT - _NEGLIGIBLE, jump_from(monitor.smooth)
    elif brief and status.locked:
        monitor.jump = limit * LEEWAY


def _watch_level(level: Level, watched: bool, constant: bool) -> None:
    """A signal that comes back at a level far from that in use need not move the errors, but it moves the power."""
    room = 1 if constant else _POWER_JUMP
    level.floor, level.ceiling = (level.latest / room, level.latest * room) if watched else (0, _NEVER)


def _reviews_to_wait(engine: Engine, age: int, brief: bool, leveller: Leveller) -> int:
    """The longer a state has lasted, the longer it is left alone."""
    status = engine.status
    if status.troubled and (
        status.state in (State.ACQUIRING, State.STEADY) or (engine.tracker.active and status.trusted)
    ):
        return 1
    if status.state == State.STEADY:
        if status.creeping:
            return status.next_fit - engine.monitor.reviews
        return min(max(_BACKOFF * age, 2), _RAREST_CALL if status.locked else PATIENCE)
    if status.state == State.ACQUIRING:
        return min(max(age, 1), TRIAL)
    if status.state == State.HOLDING and not status.locked and leveller.hears_no_signal():
        return 1 if age < PATIENCE else min(max(age // PATIENCE, _USUAL_WAIT), _RAREST_IN_SILENCE)
    if brief and not status.locked:
        return min(max(age, 1), _USUAL_WAIT)
    if brief and age < SETTLED // REVIEW:  # until then the tracker needs nothing
        return SETTLED // REVIEW - age
    return 1 if status.state == State.OPENING or age < PATIENCE else _USUAL_WAIT
