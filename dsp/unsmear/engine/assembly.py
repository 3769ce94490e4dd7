"""Builds the engine: the parts that surround every structure."""

import numpy as np

from unsmear.constellation import NO_LABEL
from unsmear.detectors.branches import labels_of
from unsmear.detectors.forward_backward import ForwardBackward
from unsmear.detectors.network import centred_points
from unsmear.detectors.pruned import PrunedViterbi
from unsmear.detectors.table import CELL, Table
from unsmear.detectors.viterbi import Viterbi
from unsmear.engine.carrier import GROUP, Carrier, Loop
from unsmear.engine.engine import Engine
from unsmear.engine.feedback import build_decision_feedback
from unsmear.engine.history import History
from unsmear.engine.intake import Intake
from unsmear.engine.level import MISSING, Level
from unsmear.engine.meter import Meter
from unsmear.engine.monitor import Monitor
from unsmear.engine.schedule import BLIND_MODE, MODES, TRAINING, Schedule
from unsmear.engine.status import Status
from unsmear.engine.tracker import Tracker
from unsmear.engine.trellis import Trellis
from unsmear.jit.lanes import LANES
from unsmear.jit.rails import STRIDE
from unsmear.structures import blueprint
from unsmear.structures.geometry import SURVIVOR_BITS, Geometry, floats, weights
from unsmear.structures.points import handicaps
from unsmear.structures.slicer import build_slicer

_LONGEST_DESIGN = 2**15  # known symbols, after which a network ahead of a trellis has only bad habits left to learn
# The power, over the mean, that Gaussian samples exceed twice in a billion: for real ones, and for complex ones.
_CRESTS = {1: 36.0, 2: 20.0}
_PUBLISHED_LIMIT = 1e12


def build_engine(shape: Geometry) -> Engine:
    settings = shape.settings
    structure, schedule = blueprint(settings).build(shape), _schedule(shape)
    return Engine(
        rails=shape.rails,
        has_peers=settings.outputs > 1,
        outputs=settings.outputs,
        addresses=np.zeros(settings.outputs, np.int64),
        bits=shape.bits,
        measures_level=not shape.published,
        own_sample=shape.lead - shape.reach * shape.advance,
        slicer=build_slicer(shape),
        intake=_intake(shape),
        schedule=schedule,
        monitor=Monitor.of(shape),
        history=History.of(shape),
        status=Status(guards=settings.supervised, announced_mode=schedule.stage),
        meter=Meter.of(shape),
        tracker=Tracker.of(shape),
        turns=floats(STRIDE),
        step_size=settings.step,
        structure=structure,
        detector=(_trellis if shape.has_trellis else build_decision_feedback)(shape),
    )


def _trellis(shape: Geometry) -> Trellis:
    settings, rails, bits, count = shape.settings, shape.rails, shape.bits, shape.states << shape.bits
    group = 1 << (shape.latency + 1).bit_length() - 2  # half the depth, so that each symbol has the other half ahead
    soft = ForwardBackward.of(shape, max(group, GROUP))
    network, dfe = (
        soft.branches.network,
        floats(rails * (settings.taps * shape.channels + settings.feedback_taps * rails)),
    )
    return Trellis(
        latency=shape.latency,
        rails=rails,
        turns=shape.is_complex,
        bits=bits,
        memory=shape.trellis_memory,
        may_prune=shape.may_prune,
        may_narrow=bits <= 4 and min(settings.feedback_taps, shape.latency) * bits <= SURVIVOR_BITS,
        group=min(GROUP if shape.is_complex else group // 2, GROUP * 2) if group > 2 else GROUP,
        nimble=settings.rule == "rls" or settings.lag > 0 or shape.is_nimble,
        viterbi=Viterbi.of(shape),
        pruned=PrunedViterbi.of(shape),
        table=Table(
            rails=rails,
            bits=bits,
            branches=count,
            points=centred_points(shape),
            newest=labels_of(shape, count, 1).ravel(),
            handicaps=np.resize(handicaps(shape), count),
            weights=weights(floats(CELL * count)),
            offsets=floats(rails * count),
        ),
        soft=soft,
        angles=floats(2 * STRIDE),
        filtered=floats(2 * STRIDE * rails),
        slopes=floats(2 * STRIDE * rails),
        misses=floats(STRIDE * rails),
        step_scales=floats(STRIDE + LANES),
        steps=floats(STRIDE),
        errors=floats(STRIDE * rails),
        windows=np.zeros(STRIDE, np.int32),
        dfe=dfe,
        trained=floats(4 + dfe.size + network.inner.size + network.outer.size + network.tail.size),
    )


def _schedule(shape: Geometry) -> Schedule:
    settings, after = shape.settings, MODES.index(shape.settings.after_training)
    starts_blind = settings.initial_taps is None and not shape.published and not settings.preamble
    budget = 0 if settings.preamble else settings.training_symbols  # each burst brings its own
    return Schedule(
        after_training=after,
        starts_blind=starts_blind,
        annealing=min(settings.training_symbols, _LONGEST_DESIGN) if shape.has_trellis else settings.training_symbols,
        tracking_scale=settings.tracking_step / settings.step,
        pilots=np.full(2 * STRIDE, NO_LABEL, np.int16),
        no_pilots=np.full(2 * STRIDE, NO_LABEL, np.int16),
        spent=np.zeros(2 * STRIDE, np.uint8),
        stage=TRAINING if budget else BLIND_MODE if starts_blind else after,
        entered=TRAINING,
        budget=budget,
    )


def _intake(shape: Geometry) -> Intake:
    settings, first = shape.settings, -shape.reach * shape.spacing
    shadow = -(-settings.taps // shape.spacing) + 1
    return Intake(
        channels=shape.channels,
        spacing=shape.spacing,
        reach=shape.reach,
        latency=shape.latency,
        shadow=shadow,
        lead=shape.lead,
        level=Level(
            is_complex=shape.is_complex,
            inputs=shape.inputs,
            channels=shape.channels,
            crest=_CRESTS[shape.parts],
            settings=weights(np.repeat([shape.gain, 0], LANES), np.float64),
            acquired=shape.published or settings.initial_taps is not None,
            limit=_PUBLISHED_LIMIT if shape.published else 100,
            sums=floats(3 * LANES),
            usual=weights(np.repeat([0, 1 / shape.parts], LANES)),
        ),
        carrier=Carrier(
            is_shared=settings.outputs > 1,
            apart=Loop(),
            samples_per_symbol=shape.spacing,
            motion=weights(np.zeros(LANES), np.float64),
            lane_times=np.arange(LANES, dtype=np.float32) // shape.channels,
        ),
        raw=np.full(shape.lead + STRIDE * shape.advance, MISSING),
        flags=floats(2 * LANES),
        labels=np.full(STRIDE + shape.reach, NO_LABEL, np.int16),
        erased=np.zeros(STRIDE + shape.latency + shadow, np.uint8),
        earliest=first,
        filled=first,
        conditioned=first,
    )
