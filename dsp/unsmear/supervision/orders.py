"""What the kernel is to do, and when it is to call again."""

from unsmear.engine.engine import Engine
from unsmear.engine.schedule import AUTO, BLIND_MODE, DECISION_DIRECTED, FROZEN
from unsmear.engine.summary import meets_errors
from unsmear.kinds import BLIND_RULES
from unsmear.structures.base import BLIND, HOLD, TRACK, TRAIN
from unsmear.structures.blind import BlindRule
from unsmear.structures.defaults import Resolved
from unsmear.structures.geometry import REVIEW

ALIKE = 1.5
"""The factor by which the smoothed NMSE may move before it counts as changed."""
GEAR = 32
"""Reviews in which a blind rule's weights can settle."""

_BLIND_GEARS = ((1.0, False), (1.0, False), (0.25, False), (1.0, True))  # shares of the step, and whether it is RDE
BLIND_ROUND = GEAR * len(_BLIND_GEARS)
_JUMP = 1.75  # times the usual NMSE: six deviations up for one review
_LEAST_JUMP = 1 / 30  # of the NMSE: a smaller one costs no errors
_NOISIER = 1.4  # times the tracker's error: four deviations of that mean
_NEGLIGIBLE = 0.003  # an NMSE below which no change matters
_POWER_JUMP = 2  # a factor that the power of a review's noise reaches at five deviations
_AUDITS = 4  # in a time as long as the link has been steady
_RAREST_AUDIT = 64  # reviews: an audit takes several times as long as deciding
_RAREST_IDLE_AUDIT = 256  # while errors are too rare for one to meet, so that the BER is extrapolated anyway
_MANY_ERRORS = REVIEW // 2  # scored bit errors, after which it is worth asking whether to train again
_NEVER = 2**61


def _let_learn(settings: Resolved, engine: Engine) -> None:
    """Decisions teach while the model is locked, and known symbols also while it has yet to be."""
    status, schedule, tracking = engine.status, engine.schedule, engine.tracker.active
    frozen, blind, follows = schedule.entered == FROZEN, schedule.entered == BLIND_MODE, status.locked and not tracking
    learns = follows or not settings.supervised
    schedule.kind = HOLD if frozen else BLIND if blind else TRACK if learns else HOLD
    schedule.known_kind = TRAIN if learns or schedule.acquiring else HOLD
    engine.tracker.adapts = not frozen
    engine.intake.level.follows = settings.supervised and follows and not (blind or schedule.acquiring)
    status.snapshots = engine.intake.level.follows
    status.learns_level, status.may_doubt = (
        status.locked or schedule.acquiring,
        status.locked or not settings.supervised,
    )


def order_replay(settings: Resolved, engine: Engine, mode: int) -> None:
    """For a rival. It learns as in this mode until it loses the signal, and no pattern counts for it."""
    schedule, monitor, status = engine.schedule, engine.monitor, engine.status
    schedule.entered, status.locked = mode, monitor.signal.verdict >= 0
    _let_learn(settings, engine)
    schedule.setting = schedule.entered = DECISION_DIRECTED  # in which the symbols that trained come marked
    status.may_doubt, status.snapshots, schedule.awaits_end = True, False, False
    monitor.floor, monitor.ceiling, monitor.jump, monitor.held = 0, _NEVER, _NEVER, 0
    engine.tracker.bank.ceiling = _NEVER
    schedule.at_edge = monitor.due = monitor.signal.is_news = monitor.alignment.is_news = False


def is_changed(engine: Engine) -> bool:
    """Whether the errors or the power have left their band, or the signal has come or gone."""
    monitor, level = engine.monitor, engine.intake.level
    calm = monitor.is_calm() and level.floor <= level.latest <= level.ceiling
    return not calm or (monitor.signal.is_news and engine.status.trusted)


def give_orders(settings: Resolved, engine: Engine) -> None:
    status, schedule, monitor, level = engine.status, engine.schedule, engine.monitor, engine.intake.level
    age = monitor.reviews - status.since
    _let_learn(settings, engine)
    if schedule.entered == BLIND_MODE:
        _shift_gear(settings, engine.structure.blind_rule, age // GEAR, status.locked)
    rarest = _RAREST_AUDIT if meets_errors(engine.detector.soft.posteriors) else _RAREST_IDLE_AUDIT
    status.audit_period = min(max((monitor.reviews if settings.preamble else age) // _AUDITS, 1), rarest)
    monitor.floor, monitor.ceiling, monitor.jump = 0, _NEVER, _NEVER
    if status.locked and not engine.tracker.active:
        monitor.jump = _JUMP * monitor.usual + _LEAST_JUMP
        if not schedule.acquiring:
            monitor.floor, monitor.ceiling = monitor.usual / ALIKE - _NEGLIGIBLE, monitor.usual * ALIKE + _NEGLIGIBLE
    # A signal that comes back at another level or phase need not move the errors, but it mostly moves the power.
    waits = status.trusted and not status.locked and not settings.preamble
    level.floor, level.ceiling = (level.latest / _POWER_JUMP, level.latest * _POWER_JUMP) if waits else (0, _NEVER)
    engine.tracker.bank.ceiling = _NOISIER * engine.tracker.bank.error()
    monitor.next_call = status.next_trial
    if schedule.acquiring and settings.supervised and status.locked:  # so as to see when its known symbols thin out
        monitor.next_call = min(monitor.next_call, monitor.reviews + (1 if monitor.is_doubtful() else GEAR // 4))
    monitor.signal.is_news = monitor.alignment.is_news = False
    retrains = settings.retrain and schedule.setting == AUTO
    monitor.most_errors = status.bit_errors + _MANY_ERRORS if retrains else _NEVER


def _shift_gear(settings: Resolved, rule: BlindRule, turn: int, locked: bool) -> None:
    """A large step opens the eye, a small one clears it, and RDE clears it further. If that fails, go round again."""
    if settings.rule in BLIND_RULES:
        rule.radial = settings.rule == "rde" and turn > 0
    else:
        rule.boost, rule.radial = (_BLIND_GEARS[2][0], True) if locked else _BLIND_GEARS[turn % len(_BLIND_GEARS)]
