"""Drives the kernel for samples at a whole number a symbol."""

from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import NO_LABEL, PILOT, Reference, Signal
from unsmear.detectors.priors import PRIOR, Priors
from unsmear.engine.assembly import build_engine
from unsmear.engine.carrier import PHASE
from unsmear.engine.engine import Engine
from unsmear.engine.learnt import learnt_channel
from unsmear.engine.loop import NOTES, run
from unsmear.engine.schedule import MODES, TRAINING
from unsmear.engine.summary import to_metrics
from unsmear.estimation.blocks import fitting
from unsmear.estimation.channel import EARLY
from unsmear.fields import mismatch
from unsmear.inputs import check_length
from unsmear.jit import kernels, workers
from unsmear.jit.memory import Memory, is_a
from unsmear.jit.rails import STRIDE
from unsmear.jit.sharing import link, link_all
from unsmear.results import Block, Channel, Event, Metrics, Mode
from unsmear.settings import EqualizerSettings
from unsmear.state.engine import Backlog, check_exact, install, to_model
from unsmear.state.saving import Saved
from unsmear.stream.priors import PriorQueue
from unsmear.structures.defaults import Resolved
from unsmear.structures.geometry import REVIEW, Geometry
from unsmear.structures.linear import Linear
from unsmear.supervision.supervisor import Supervisor

NO_LABELS = np.empty(0, np.int16)
_NO_FLOATS = np.empty(0, np.float32)
_NO_SAMPLES: NDArray[Any] = np.empty(0)
_CHUNK = 1 << 16  # floats converted at a time, if they must be: few enough to stay in the cache
_FURTHEST_LAST: list[Mode] = ["blind", "training", "decision_directed", "frozen"]


class Core:
    """The placed engines for resolved settings, one for each output. It takes checked samples and labels."""

    leaves_notes = False

    def __init__(self, settings: Resolved) -> None:
        self.settings, self.shape = settings, Geometry(settings)
        shapes = [self.shape, *(Geometry(settings, output) for output in range(1, settings.outputs))]
        baked = ("slicer", "intake", "meter", "monitor", "history", "structure", "detector") * self.shape.is_baked
        self.memories: list[Memory[Any]] = [Memory(build_engine(shape), baked=baked) for shape in shapes]
        self.engines: list[Engine] = [memory.state for memory in self.memories]
        self.engine, self._linked = self.engines[0], False
        self.supervisors = [Supervisor(*each, self.engines) for each in zip(shapes, self.memories, strict=True)]
        for engine, supervisor in zip(self.engines, self.supervisors, strict=True):
            engine.addresses[:] = [memory.address for memory in self.memories]
            supervisor.instruct()
        self.backlog: Backlog | None = None
        self.latency, self.priors = self.shape.reach, PriorQueue(settings.outputs, self.shape.bits)

    def _link(self, arguments: tuple[Any, ...]) -> None:
        """Get the kernel and the shared code that it may call. The tracker's waits until the supervisor starts it."""
        engine, is_new = self.engine, kernels.start(run, *arguments)
        link(engine)
        link(engine.detector.soft)
        link(engine.detector.soft.posteriors)
        if any(each.active for each in (*self._prior_takers(), *Core._prior_takers(self))):
            link(engine.detector.soft.posteriors.priors)
        if is_a(engine.structure, Linear):
            link(engine.structure.solver)
        if engine.tracker.active:
            link(engine.tracker)
        for network in (each.detector.soft.branches.network for each in self.engines if self.shape.has_trellis):
            if network.awake:
                link(network)
        if is_new:  # a spare core sees to what the stream may need later
            workers.offer(str(self.memories[0].type), partial(_compile_rare_code, self.settings))
        self._linked = True

    def _prior_takers(self) -> list[Priors]:
        return [engine.detector.soft.posteriors.priors for engine in self.engines]

    @property
    def given_out(self) -> int:
        """Symbols."""
        return self.engine.meter.symbols

    @property
    def started(self) -> int:
        """The index of the next symbol to start."""
        return self.engine.meter.symbols + self._owed() + (len(self.backlog.labels) if self.backlog else 0)

    def trains(self, labels: Reference) -> NDArray[np.bool_]:
        """Which of these next symbols will. The others may steer nothing."""
        schedule, known = self.engine.schedule, labels != NO_LABEL
        within_budget = (known.cumsum(axis=0) <= schedule.budget) & schedule.trains_known()
        return np.asarray(known & ((labels >= PILOT) | within_budget | (schedule.setting == TRAINING)))

    def add_priors(self, first: int, llrs: NDArray[Any], kind: int = PRIOR) -> None:
        """For symbols that are yet to start, with shape (n, outputs, bits)."""
        self.priors.drop(self.given_out)
        self.priors.add(first, llrs, kind)
        self._await_priors()

    def _await_priors(self) -> None:
        for priors in self._prior_takers():
            self._linked &= priors.active
            priors.active = True

    def compile(self) -> None:
        """Uses up a new core."""
        self.flush()
        self.compile_rare_code()

    def compile_rare_code(self) -> None:
        self.supervisors[0].controls.compile()
        link_all(self.engine)

    def process(self, samples: NDArray[Any], labels: Reference) -> Block:
        spacing = self.shape.spacing
        if len(labels) * spacing > len(samples):
            earlier = self.engine.intake.filled + (len(self.backlog.samples) if self.backlog else 0)
            check_length(labels, len(samples), earlier, spacing)
        if self.backlog:
            return Block.join([self._take_backlog(self.backlog), self.process(samples, labels)])
        return self._run(False, samples, labels, len(samples) // spacing + STRIDE + 1)

    def flush(self, following: NDArray[Any] | None = None) -> Block:
        """The windows of the last symbols reach into the `following` samples, as far as there are any."""
        if self.backlog:
            return Block.join([self._take_backlog(self.backlog), self.flush(following)])
        shape = self.shape
        padding = np.full(((shape.reach + 2 * STRIDE) * shape.spacing, shape.inputs), np.nan, shape.number)
        if following is not None:
            padding[: len(following)] = following[: len(padding)].reshape(-1, shape.inputs)
        steps = [engine.step_size for engine in self.engines]
        block = self._run(True, padding, NO_LABELS, self._owed())
        for engine, step in zip(self.engines, steps, strict=True):
            engine.step_size = step  # the padding teaches nothing, but the rule has not stopped
        return block

    def _owed(self) -> int:
        """Symbols that have come in and are not yet decided."""
        return -(-self.engine.intake.filled // self.shape.spacing) + self.shape.reach - self.engine.position

    def _raw(self, samples: NDArray[Any], symbols: int) -> NDArray[np.float64]:
        return self.shape.as_floats(samples[: symbols * self.shape.spacing]).astype(float)

    def explains_better(self, samples: NDArray[Any], preamble: Signal) -> bool:
        """Whether the model in force makes these next samples likelier than a burst with this preamble would."""
        shape, engine, count = self.shape, self.engine, min(len(preamble), REVIEW)
        supervisor, raw = self.supervisors[0], self._raw(samples, count)
        # On samples that are far too weak, its feedback alone would go on making points.
        if not engine.status.locked or supervisor.leveller.is_far_off(supervisor.leveller.measure(raw)):
            return False
        before, owed = self.memories[0].snapshot(), self._owed()
        engine.monitor.symbols = -(owed + 2 * REVIEW)  # so that no review ends meanwhile
        block = Block.join([self.process(samples[: count * shape.spacing], NO_LABELS), self.flush()])
        self.memories[0].revert(before)
        errors = (block.soft - shape.points[block.decisions])[owed:-EARLY]  # the last ones lack what follows them
        with fitting():
            evidence = float(-shape.rails / 2 * np.log(np.mean(abs(errors) ** 2))) - engine.monitor.entropy
            return evidence > 0 and evidence > supervisor.preambles.evidence(raw, preamble)

    def begin_burst(self, samples: NDArray[Any], preamble: Signal) -> Block:
        """Flush, and get ready for these samples, which start with the preamble and are yet to be processed."""
        block, status = self.flush(samples), self.engine.status
        self.supervisors[0].begin_burst(self._raw(samples, len(preamble)), preamble)
        mode = cast(Any, MODES[self.engine.schedule.entered])
        block.events += (Event(self.engine.meter.symbols, "burst", mode, status.locked), *self._announce())
        return block

    def rewind(self) -> None:
        for engine, supervisor in zip(self.engines, self.supervisors, strict=True):
            engine.meter.clear()
            engine.detector.soft.posteriors.clear()
            engine.intake.samples_taken = engine.intake.invalid_samples = engine.structure.skipped = 0
            engine.status.scored = engine.status.bit_errors = 0
            phases = engine.intake.carrier.motion.generations()[:, PHASE]
            phases -= phases[0].copy()
            supervisor.instruct()
        self.priors = PriorQueue(len(self.engines), self.shape.bits)

    def _take_backlog(self, backlog: Backlog) -> Block:
        self.backlog = None
        for intake in (engine.intake for engine in self.engines):
            intake.conditioned = intake.earliest  # the history too
            intake.samples_taken -= len(backlog.samples)  # they were counted when they first came
        return self.process(backlog.samples.view(self.shape.number), backlog.labels)

    def _run(self, flush: bool, samples: NDArray[Any], labels: Reference, room: int) -> Block:
        shape, root, start = self.shape, self.memories[0].root, self.engine.meter.symbols
        size, channels = room * len(self.engines), shape.channels
        decisions, soft = np.empty(size, np.uint8), np.empty(size * shape.rails, np.float32)
        llrs = np.empty(size * shape.bits, np.float32) if self.settings.llrs else _NO_FLOATS
        notes = np.empty(size * NOTES, np.float32) if self.leaves_notes else _NO_FLOATS
        events: list[Event] = []
        priors = self.priors.floats(start, room + shape.reach) if len(self.priors.rows) else _NO_FLOATS
        chunk, labels, widened, started, count = _NO_SAMPLES, labels.ravel("F"), 0, 0, 0
        while True:
            if not len(chunk):
                chunk = shape.as_floats(samples[widened : widened + _CHUNK // channels]).ravel()
                widened += len(chunk) // channels
            singles, doubles = (chunk, _NO_SAMPLES) if chunk.itemsize == 4 else (_NO_FLOATS, chunk)
            arguments = root, flush, singles, doubles, labels, priors, started, decisions, soft, llrs, notes, count
            if not self._linked:
                self._link(arguments)
            taken, started, count, news = run(*arguments)
            if news:
                self._attend()
                events += self._announce()
            elif widened == len(samples) or flush:
                break
            chunk = chunk[taken * channels :]
        whole = Block(start, decisions, soft.view(shape.points.dtype), tuple(events))
        whole.llrs = llrs.reshape(-1, shape.bits) if self.settings.llrs else None
        return self._cut(whole, notes, count, flush)

    def _cut(self, whole: Block, notes: NDArray[np.float32], count: int, flush: bool) -> Block:
        """The results of `count` symbols, out of all the room that the kernel had."""
        whole.decisions, whole.soft = whole.decisions[:count], whole.soft[:count]
        whole.llrs = None if whole.llrs is None else whole.llrs[:count]
        return whole

    def _attend(self) -> None:
        self.supervisors[0].attend()

    def _announce(self) -> list[Event]:
        """Of several outputs, the mode is that of the one least far on, and all must be locked."""
        status, symbol = self.engine.status, self.engine.meter.symbols
        mode = least_far_on([MODES[engine.schedule.entered] for engine in self.engines])
        locked = all(engine.status.locked for engine in self.engines)
        changes = {"mode": MODES[status.announced_mode] != mode, "lock": status.announced_lock != locked}
        status.announced_mode, status.announced_lock = MODES.index(mode), locked
        return [Event(symbol, cast(Any, kind), mode, locked) for kind in changes if changes[kind]]

    def metrics(self) -> Metrics:
        engine = self.engine
        return to_metrics(engine, engine.meter, engine.detector.soft.posteriors, self.shape.constellation)

    def channel(self) -> Channel:
        return learnt_channel(self.shape, self.engines, [supervisor.leveller for supervisor in self.supervisors])

    def save(self, settings: EqualizerSettings) -> Saved:
        first, *further = (to_model(self.shape, engine, self.backlog, at) for at, engine in enumerate(self.engines))
        self.priors.drop(self.given_out)
        priors = self.priors.rows if len(self.priors.rows) else None
        return Saved(settings=settings, model=first, further_outputs=tuple(further), priors=priors)

    def install(self, saved: Saved) -> None:
        """Go on from these models. The engines must be new."""
        models = saved.model, *saved.further_outputs
        if len(models) != len(self.engines) or len({len(model.stream.pending) for model in models}) > 1:
            raise mismatch("further_outputs")
        backlogs = [install(self.shape, *pair) for pair in zip(self.engines, models, strict=True)]
        self.backlog = Backlog(backlogs[0].samples, np.hstack([backlog.labels for backlog in backlogs]))
        for supervisor in self.supervisors:
            supervisor.instruct()

    def install_priors(self, rows: NDArray[np.float32]) -> None:
        self.priors.install(rows, self.given_out)
        self._await_priors()

    def check_restored(self) -> None:
        for engine in self.engines:
            check_exact(self.shape, engine, self.engine)


def _compile_rare_code(settings: Resolved) -> None:
    Core(settings).compile_rare_code()


def least_far_on(modes: list[Any]) -> Mode:
    mode: Mode = min(modes, key=_FURTHEST_LAST.index)
    return mode
