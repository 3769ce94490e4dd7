"""The way between a placed engine and its model. With `weights`, it is all the saving code that knows the parts."""

from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import Reference
from unsmear.detectors.posteriors import Posteriors
from unsmear.engine.carrier import FREQUENCY, PHASE
from unsmear.engine.engine import Engine
from unsmear.engine.level import MISSING
from unsmear.engine.meter import LONGEST_MEMORY, Meter
from unsmear.engine.schedule import AUTO, BLIND_MODE, MODES, TRAINING
from unsmear.engine.summary import surprise
from unsmear.errors import UnsmearError
from unsmear.estimation.channel import SPAN
from unsmear.estimation.cholesky import Complexes
from unsmear.estimation.echoes import MOST_ECHOES, REMEMBERED, Echoes
from unsmear.fields import mismatch, shaped
from unsmear.inputs import valid_labels
from unsmear.jit.memory import is_a
from unsmear.state import model as saved
from unsmear.state.weights import install_weights, weights_of
from unsmear.structures.base import Structure
from unsmear.structures.geometry import HISTORY, Geometry
from unsmear.structures.linear import TRUSTED_FOR, Linear
from unsmear.structures.network import Governed
from unsmear.structures.rules import ErrorConstrained, PerPattern
from unsmear.structures.taps import GENERATIONS, INITIAL, LIVE

_LEAST_NOISE = 1e-9  # keeps a variance fit to divide by
_LARGEST_MOMENT = 1e6  # of the samples after gain control, which float32 can still square and sum
_LEVEL_REVIEWS = 16  # that a saved level counts for, so that the next few do not sweep it away


class Backlog(NamedTuple):
    """A loaded model's pending samples and labels, which go through the intake ahead of the next block.

    They wait for it because an engine with a shorter latency than the one that saved decides some of them at once.
    """

    samples: NDArray[np.float64]
    """(n, channels), with `MISSING` for an erased one."""
    labels: Reference
    """(n, outputs)."""


def to_model(shape: Geometry, engine: Engine, backlog: Backlog | None, output: int) -> saved.Model:
    """Its arrays may be views of the engine's."""
    status, schedule = engine.status, engine.schedule
    modes = cast(tuple[Any, ...], MODES)
    with np.errstate(all="ignore"):
        return saved.Model(
            weights=weights_of(shape, engine, LIVE),
            rule=_rule(engine.structure),
            level=_level(shape, engine) if engine.intake.level.acquired else None,
            carrier=_carrier(shape, engine),
            channel=_channel(shape, engine) if engine.tracker.active else None,
            modes=saved.Modes(
                setting=modes[schedule.setting],
                stage=modes[schedule.stage],
                entered=modes[schedule.entered],
                announced=modes[status.announced_mode],
                training_left=schedule.budget,
                learnt=schedule.learnt,
            ),
            lock=saved.Lock(
                locked=status.locked,
                phase_ambiguous=engine.monitor.alignment.verdict < 1,
                trusted=status.trusted and not engine.tracker.active,
                error=engine.monitor.smooth,
                usual_error=engine.monitor.usual,
                least_error=status.least_error,
                coding_gain=status.coding_gain,
                distorted=status.distorted,
            ),
            counters=counters_of(engine, engine.meter, engine.detector.soft.posteriors),
            stream=_stream(shape, engine, backlog and Backlog(backlog.samples, backlog.labels[:, output])),
        )


def counters_of(engine: Engine, meter: Meter, posteriors: Posteriors) -> saved.Counters:
    schedule, structure = engine.schedule, engine.structure
    return saved.Counters(
        samples=engine.intake.samples_taken,
        invalid_samples=engine.intake.invalid_samples,
        symbols=meter.symbols,
        trained_symbols=schedule.trained,
        scored_symbols=meter.scored,
        bit_errors=meter.bit_errors,
        symbol_errors=meter.symbol_errors,
        skipped_updates=structure.skipped,
        recent_bit_errors=meter.recent_errors,
        recent_symbols=meter.recent_symbols,
        mse=meter.mse,
        unsaturated_mse=meter.unsaturated_mse,
        step_size=engine.step_size,
        audited_bits=posteriors.audited_bits,
        expected_errors=posteriors.expected_errors,
        surprise=surprise(posteriors),
    )


def install(shape: Geometry, engine: Engine, model: saved.Model) -> Backlog:
    """Put a model into a new engine, checking that it fits, and return what must still go through the intake."""
    with np.errstate(all="ignore"):
        _install_status(shape, engine, model)
        _install_counters(engine, model.counters)
        _install_learning(engine.structure, model)
        install_weights(shape, engine, model.weights)
        if model.lock.distorted is not None:
            engine.status.distorted = model.lock.distorted
        if model.level:
            _install_level(shape, engine, model.level)
        _install_carrier(shape, engine, model.carrier)
        backlog = _install_stream(shape, engine, model.stream)
        if model.channel and not engine.has_peers:
            _install_channel(shape, engine, model.channel)
        return backlog


def check_exact(shape: Geometry, engine: Engine, lead: Engine) -> None:
    """In a restored memory, the few pieces of state that are used unchecked as indices must agree with each other."""
    intake, schedule, status = engine.intake, engine.schedule, engine.status
    first, length = -shape.reach * shape.spacing, len(engine.meter.decisions)
    if not (
        first <= intake.filled < length * shape.spacing
        and intake.conditioned == (intake.filled if intake.level.acquired else first)
        and -shape.lead // shape.channels <= intake.earliest <= first
        and engine.position == max(intake.conditioned, 0) // shape.spacing
        and (intake.filled, intake.level.acquired) == (lead.intake.filled, lead.intake.level.acquired)
        and not (engine.alone or (engine.tracker.active and engine.has_peers))
        and 0 <= schedule.setting <= AUTO
        and all(0 <= mode < AUTO for mode in (schedule.stage, schedule.entered, status.announced_mode))
        and 0 <= engine.tracker.precursors < SPAN
        and (not shape.has_trellis or shape.settings.hidden or not engine.detector.soft.branches.network.awake)
    ):
        raise UnsmearError("the saved state is damaged: its counters disagree")


def _install_status(shape: Geometry, engine: Engine, model: saved.Model) -> None:
    status, schedule, monitor, modes, lock = engine.status, engine.schedule, engine.monitor, model.modes, model.lock
    schedule.setting, schedule.stage = MODES.index(modes.setting), MODES.index(modes.stage)
    schedule.entered, status.announced_mode = MODES.index(modes.entered), MODES.index(modes.announced)
    schedule.budget, schedule.learnt = modes.training_left, modes.learnt
    schedule.anneal()
    status.locked = status.announced_lock = lock.locked
    status.trusted, status.coding_gain, status.least_error = lock.trusted, lock.coding_gain or 1, lock.least_error
    monitor.latest, monitor.smooth, monitor.usual = lock.error, lock.error, lock.usual_error
    monitor.held = lock.usual_error
    monitor.signal.settle(int(lock.locked))
    monitor.alignment.settle(int(not lock.phase_ambiguous))
    schedule.acquiring = (
        schedule.entered == TRAINING and (schedule.budget > 0 or not lock.trusted) and not model.channel
    )
    engine.detector.soft.posteriors.variance = engine.detector.soft.posteriors.noise = max(
        lock.error * shape.rails * shape.half_gap**2, _LEAST_NOISE
    )


def _rule(structure: Structure) -> saved.Rule:
    rule = structure.rule
    return saved.Rule(
        step=structure.step if is_a(structure, Governed) else None,
        multiplier=rule.multiplier if is_a(rule, ErrorConstrained) else None,
        error_floor=rule.error_floor if is_a(rule, ErrorConstrained) else None,
        mean_error=rule.mean_error if is_a(rule, PerPattern) else None,
    )


def _install_rule(structure: Structure, model: saved.Rule) -> None:
    rule = structure.rule
    if is_a(structure, Governed) and model.step is not None:
        structure.step = model.step
    if is_a(rule, ErrorConstrained):
        rule.multiplier, rule.error_floor = model.multiplier or 0, model.error_floor or 0
    if is_a(rule, PerPattern) and model.mean_error is not None:
        rule.mean_error = model.mean_error


def _install_learning(structure: Structure, model: saved.Model) -> None:
    _install_rule(structure, model.rule)
    if is_a(structure, Linear):
        structure.blind = model.modes.entered == MODES[BLIND_MODE]
        # The model has no correlation matrix, which would be far larger than all the rest. While most of the training
        # is still to come, least squares starts afresh from the weights. Later it trusts them.
        learnt, left = model.modes.learnt, model.modes.training_left
        structure.solver.restart(max(learnt, TRUSTED_FOR) if learnt > left or model.lock.trusted else 0)


def _install_counters(engine: Engine, counters: saved.Counters) -> None:
    engine.intake.samples_taken, engine.intake.invalid_samples = counters.samples, counters.invalid_samples
    engine.schedule.trained, engine.structure.skipped = counters.trained_symbols, counters.skipped_updates
    engine.status.scored, engine.status.bit_errors = counters.scored_symbols, counters.bit_errors
    engine.step_size = counters.step_size
    install_scores(engine.meter, engine.detector.soft.posteriors, counters)


def install_scores(meter: Meter, posteriors: Posteriors, counters: saved.Counters) -> None:
    meter.symbols, meter.scored = counters.symbols, counters.scored_symbols
    meter.bit_errors, meter.symbol_errors = counters.bit_errors, counters.symbol_errors
    meter.recent_errors, meter.recent_symbols = counters.recent_bit_errors, counters.recent_symbols
    meter.mse, meter.unsaturated_mse = counters.mse, counters.unsaturated_mse
    weight = min(counters.symbols / 4, LONGEST_MEMORY)
    meter.sums.reshape(3, -1)[:, 0] = np.array([counters.mse, counters.unsaturated_mse, meter.rails]) * weight
    posteriors.audited_bits, posteriors.expected_errors = counters.audited_bits, counters.expected_errors
    posteriors.audited_variance = posteriors.variance
    # A state that did not keep the surprise has the GMI start from the symbols to come.
    posteriors.surprise, posteriors.unjudged = (
        counters.surprise or 0,
        counters.scored_symbols * (counters.surprise is None),
    )


def _settings(shape: Geometry, engine: Engine) -> NDArray[np.float64]:
    """A view of the level's: (generations, gain or offset, lanes of a channel, channels)."""
    generations = engine.intake.level.settings.generations()
    return generations.reshape(len(generations), 2, -1, shape.channels)


def _level(shape: Geometry, engine: Engine) -> saved.Level:
    gains, offset = _settings(shape, engine)[LIVE, :, 0, : shape.used]
    means, powers = (
        engine.intake.level.usual.generations()[LIVE]
        .reshape(2, -1, shape.channels)[..., : shape.used]
        .mean(axis=1, dtype=float)
    )
    return saved.Level(
        gain=float(gains[0]),
        trims=tuple((gains[shape.parts :: shape.parts] / gains[0]).tolist()),
        offset=tuple(offset.tolist()),
        mean=tuple((offset + means / gains).tolist()),
        variance=max(float((powers - means**2).sum() / gains[0] ** 2 / shape.inputs), 0),
    )


def _install_level(shape: Geometry, engine: Engine, model: saved.Level) -> None:
    if min(len(model.offset), len(model.mean)) < shape.used or len(model.trims) != shape.inputs - 1:
        raise mismatch("level")
    level, settings = engine.intake.level, _settings(shape, engine)[:INITIAL, ..., : shape.used]
    gains, offset = model.gain * np.repeat([1, *model.trims], shape.parts), np.array(model.offset[: shape.used])
    settings[:, 0], settings[:, 1], level.acquired = gains, offset, True
    if model.variance:
        means = (np.array(model.mean[: shape.used]) - offset) * gains
        usual = np.nan_to_num([means, model.variance * np.square(model.gain) / shape.parts + means**2])
        usual = usual.clip(-_LARGEST_MOMENT, _LARGEST_MOMENT)
        level.usual.values.reshape(GENERATIONS, 2, -1, shape.channels)[:INITIAL] = shape.widened(usual)[:, None]
        level.reviews = _LEVEL_REVIEWS


def _carrier(shape: Geometry, engine: Engine) -> saved.Carrier:
    carrier = engine.intake.carrier
    phase, frequency = carrier.motion.values[[PHASE, FREQUENCY]].tolist()
    phase += carrier.angle / (2 * np.pi) + frequency * (engine.position - shape.reach)
    return saved.Carrier(phase=phase % 1, frequency=frequency, loop_gain=carrier.gain if carrier.closed else None)


def _install_carrier(shape: Geometry, engine: Engine, model: saved.Carrier) -> None:
    carrier, status = engine.intake.carrier, engine.status
    motion = carrier.motion.generations()[:INITIAL]
    motion[:, PHASE] = (model.phase + model.frequency * shape.reach) % 1
    motion[:, FREQUENCY] = model.frequency
    carrier.closed = model.loop_gain is not None or status.locked
    carrier.gain = min(model.loop_gain or carrier.gain, 1)


def _streams(shape: Geometry) -> NDArray[np.intp]:
    """Those of the tracker that are not padding."""
    return np.flatnonzero(np.arange(shape.spacing * shape.slots) % shape.slots < shape.inputs)


def _channel(shape: Geometry, engine: Engine) -> saved.Channel:
    tracker, streams = engine.tracker, _streams(shape)
    taps, echoes = tracker.channel(engine.position)
    late = saved.Echoes(delays=echoes.delays, taps=_pairs(echoes.taps.T[streams]), symbols=_pairs(echoes.symbols))
    return saved.Channel(
        taps=_pairs(taps.T[streams, ::-1]),
        precursors=tracker.precursors,
        noises=tracker.bank.noises[streams],
        forward=tracker.forward.reshape(-1, 2, SPAN)[streams].swapaxes(1, 2),
        feedback=tracker.feedback.reshape(2, SPAN).T[::-1],
        echoes=late if len(echoes.delays) else None,
    )


def _pairs(values: Complexes) -> NDArray[np.float32]:
    return np.stack([values.real, values.imag], axis=-1, dtype=np.float32)


def _late(model: saved.Echoes, streams: NDArray[np.intp], all_streams: int) -> Echoes:
    delays = shaped("channel.echoes.delays", model.delays, range(MOST_ECHOES + 1))
    taps = np.zeros((all_streams, len(delays)), complex)
    taps[streams] = shaped("channel.echoes.taps", model.taps, len(streams), len(delays), 2) @ np.array([1, 1j])
    return Echoes(delays, taps.T, shaped("channel.echoes.symbols", model.symbols, REMEMBERED, 2) @ np.array([1, 1j]))


def _install_channel(shape: Geometry, engine: Engine, model: saved.Channel) -> None:
    tracker, streams = engine.tracker, _streams(shape)
    taps, noises = np.zeros((tracker.streams, SPAN), complex), np.full(tracker.streams, _LEAST_NOISE)
    taps[streams] = shaped("channel.taps", model.taps, len(streams), SPAN, 2) @ np.array([1, 1j])
    noises[streams] = np.maximum(shaped("channel.noises", model.noises, len(streams)), _LEAST_NOISE)
    targets = engine.structure.feedback.line[: engine.structure.feedback.origin].reshape(-1, shape.rails)
    echoes = Echoes.none(tracker.streams, targets @ np.array([1, 1j])[: shape.rails])
    echoes = _late(model.echoes, streams, tracker.streams) if model.echoes else echoes
    tracker.start(taps.T[::-1], noises, model.precursors, echoes, 0)
    forward = shaped("channel.forward", model.forward, len(streams), SPAN, 2)
    tracker.forward.reshape(-1, 2, SPAN)[streams] = forward.swapaxes(1, 2)
    tracker.feedback[:] = shaped("channel.feedback", model.feedback, SPAN, 2)[::-1].T.ravel()
    tracker.active, engine.intake.carrier.closed = True, False


def _stream(shape: Geometry, engine: Engine, backlog: Backlog | None) -> saved.Stream:
    intake, feedback, spacing = engine.intake, engine.structure.feedback, shape.spacing
    raw, zero = intake.raw.reshape(-1, shape.channels)[:, : shape.used], shape.lead // shape.channels
    first = zero + (engine.position - shape.reach) * spacing
    history = raw[max(zero + intake.earliest, first - max(shape.settings.taps, SPAN * spacing)) : first]
    pending = raw[first : zero + intake.filled]
    pending, labels = backlog or (pending, intake.labels[engine.position :][: -(-len(pending) // spacing)])
    points = feedback.line[: feedback.origin + engine.position * shape.rails].reshape(-1, shape.rails)
    return saved.Stream(
        decisions=points[-max(shape.settings.feedback_taps, HISTORY) :],
        history=history,
        pending=pending,
        labels=labels.astype(np.int64),
    )


def _install_stream(shape: Geometry, engine: Engine, stream: saved.Stream) -> Backlog:
    """The engine is left at the start of a burst, but with a past."""
    intake, feedback, channels = engine.intake, engine.structure.feedback, shape.channels
    some = range(saved.MOST_PENDING + 1)
    _end_with(feedback.line[: feedback.origin], shaped("stream.decisions", stream.decisions, some, shape.rails))
    history = shape.widened(shaped("stream.history", stream.history, some, shape.used))
    intake.earliest -= _end_with(intake.raw[: shape.lead + intake.filled * channels], history) // channels
    pending = shaped("stream.pending", stream.pending, some, shape.used)
    if stream.erased is not None:
        pending = np.where(shaped("stream.erased", stream.erased, len(pending))[:, None], MISSING, pending)
    labels = shaped("stream.labels", stream.labels, -(-len(pending) // shape.spacing))
    labels = valid_labels(labels, shape.constellation)
    return Backlog(np.ascontiguousarray(pending), labels[:, None])


def _end_with(line: NDArray[Any], values: NDArray[Any]) -> int:
    count = min(len(line), values.size)
    line[len(line) - count :] = values.ravel()[values.size - count :]
    return count
