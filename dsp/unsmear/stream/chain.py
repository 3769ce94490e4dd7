"""The stages that samples pass through: a front end, and bursts or frames, if need be, then the engine."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from unsmear.acquisition.carrier import despun
from unsmear.constellation import Filter, Reference
from unsmear.engine.schedule import MODES
from unsmear.engine.summary import coefficients
from unsmear.errors import UnsmearError
from unsmear.fields import mismatch
from unsmear.frontend import model as front_end_model
from unsmear.frontend.raw_input import RawInput
from unsmear.inputs import check_length
from unsmear.jit import sources
from unsmear.jit.memory import Memory
from unsmear.results import Block, Metrics, ModeSetting
from unsmear.settings import EqualizerSettings
from unsmear.state import saving
from unsmear.stream.bursts import Bursts
from unsmear.stream.core import Core
from unsmear.stream.frames import Frames
from unsmear.stream.outputs import Outputs
from unsmear.stream.synchroniser import Synchroniser
from unsmear.structures import blueprint
from unsmear.structures.defaults import resolve

_MAY_DIVERGE = (
    "structure.",
    "detector.",
    "tracker.",
    "monitor.",
    "meter.",
    "history.beliefs",
    "history.doubts",
    "energy",
)


class Chain:
    """It takes samples and labels that are already checked."""

    def __init__(self, given: EqualizerSettings) -> None:
        if (given.constellation.needs_complex_samples or given.dispersion) and not given.carrier_frequency:
            given = given.replace(complex_samples=True)
        self.raw = RawInput(given) if given.has_front_end else None
        recovered: dict[str, Any] = {}
        if self.raw:
            front_end = self.raw.front_end
            recovered = {
                "samples_per_symbol": front_end.samples_per_symbol,
                "complex_samples": front_end.complex_output,
            }
        resolved = resolve(given.replace(**recovered))
        self.settings = resolved.model_copy(update={name: getattr(given, name) for name in recovered})
        self.core = (Outputs if given.outputs > 1 else Core)(resolved)
        self._resolved, constellation = resolved, given.constellation
        self._holding = Bursts(self.core) if given.preamble else Frames(self.core) if given.frame else None
        self._receiver = self._holding or self.core
        self._spin, self._labels_in_use = constellation.spin, 0 if constellation.takes_any_bits else len(constellation)
        self.synchroniser = self.raw and Synchroniser(self.raw, self.core)
        self.latency = sum(stage.latency for stage in (self.raw, self._holding, self.core) if stage)

    def compile(self) -> None:
        type(self.core)(self._resolved).compile()
        if self.raw:
            list(RawInput(self.settings).front_end.flush())
        if self._holding:
            self._holding.compile()

    def kernel_name(self) -> str:
        return str(self.core.memories[0].type) + (f"+{self.raw.front_end.memory.type}" if self.raw else "")

    def process(self, samples: NDArray[Any], labels: Reference) -> Block:
        if self.synchroniser:
            blocks = [self._receiver.process(*piece) for piece in self.synchroniser.process(samples, labels)]
            return self._in_use(Block.join(blocks) if len(blocks) > 1 else blocks[0])
        if self._spin:
            samples = despun(samples, self.samples_taken, self.settings.samples_per_symbol, self._spin)
        return self._in_use(self._receiver.process(samples, labels))

    def process_informed(self, samples: NDArray[Any], labels: Reference, llrs: NDArray[Any]) -> Block:
        """With priors for the first symbols that start in the samples."""
        if self.raw and self.samples_taken:
            raise UnsmearError("with a front end, prior_llrs must come with the first samples: start from a copy")
        if not self.raw:
            waiting = self.core.engine.intake.filled + sum(
                len(each.samples) for each in (self.core.backlog, self._holding) if each
            )
            for name, values in (("the reference", labels), ("prior_llrs", llrs)):
                check_length(values, len(samples), waiting, self.core.shape.spacing, name)
        self.core.add_priors(self.core.started + (len(self._holding.labels) if self._holding else 0), llrs)
        return self.process(samples, labels)

    def flush(self) -> Block:
        blocks = [self._receiver.process(*piece) for piece in self.synchroniser.flush()] if self.synchroniser else []
        return self._in_use(Block.join([*blocks, self._receiver.flush()]))

    def _in_use(self, block: Block) -> Block:
        """The labels that fill a constellation up stand for the points that they repeat."""
        if self._labels_in_use:
            block.decisions %= self._labels_in_use
        return block

    def rewind(self) -> None:
        self.flush()
        self.core.rewind()
        if self.raw:
            self.raw.samples_taken = self.raw.symbols = self.raw.front_end.stages.offset.invalid = 0

    def metrics(self) -> Metrics:
        metrics = self.core.metrics()
        if self.raw:
            metrics.invalid_samples = self.raw.front_end.stages.offset.invalid
            metrics.carrier_offset += self.raw.front_end.carrier_offset
        return metrics

    @property
    def samples_taken(self) -> int:
        if self.raw:
            return self.raw.samples_taken
        return self.core.engine.intake.samples_taken + (len(self._holding.samples) if self._holding else 0)

    @property
    def mode_setting(self) -> ModeSetting:
        return cast(ModeSetting, MODES[self.core.engine.schedule.setting])

    def set_mode(self, mode: ModeSetting) -> None:
        for engine in self.core.engines:
            engine.schedule.setting = MODES.index(mode)

    def coefficients(self) -> list[Filter]:
        """The forward taps and the feedback taps, with a last axis for several outputs."""
        kinds = zip(*(coefficients(self.core.shape, engine) for engine in self.core.engines), strict=True)
        return [np.stack(taps, axis=-1) if len(taps) > 1 else taps[0] for taps in kinds]

    def carrier_phase(self) -> float | NDArray[np.float64]:
        phases = np.angle([supervisor.leveller.phasor() for supervisor in self.core.supervisors])
        return phases if len(phases) > 1 else float(phases[0])

    def save(self) -> saving.Saved:
        saved = self._models()
        saved.exact = saving.Exact(
            fingerprint=self._fingerprint(),
            memories=[memory.save() for memory in self._memories()],
            has_backlog=self.core.backlog is not None,
        )
        return saved

    def load(self, saved: saving.Saved) -> None:
        """Go on from the models, and bit for bit if this code saved them. The chain must be new."""
        self.core.install(saved)
        if saved.priors is not None:
            self.core.install_priors(saved.priors)
        if self.raw:
            if saved.front_end is None:
                raise mismatch("front_end")
            front_end_model.install(self.raw, saved.front_end)
        if self._holding:
            self._holding.load(saved)
        if saved.exact and saved.exact.fingerprint == self._fingerprint():
            self._restore(saved.exact)

    def _restore(self, exact: saving.Exact) -> None:
        if len(exact.memories) != len(self._memories()):
            raise mismatch("exact.memories")
        for memory, state in zip(self._memories(), exact.memories, strict=True):
            memory.restore(state, _MAY_DIVERGE)
        self.core.backlog = self.core.backlog if exact.has_backlog else None
        self.core.check_restored()
        saving.check(self._models())

    def _memories(self) -> list[Memory[Any]]:
        return self.core.memories + ([self.raw.front_end.memory] if self.raw else [])

    def _fingerprint(self) -> str:
        """Covers all code that steers a stream, be it compiled or not. A structure's is imported by its name."""
        code = sources.of_definition(Chain), sources.of_module(blueprint(self._resolved).__name__)
        return sources.hashed(code, [memory.fingerprint for memory in self._memories()])

    def _models(self) -> saving.Saved:
        saved = self.core.save(self.settings)
        saved.front_end = front_end_model.to_model(self.raw) if self.raw else None
        if self._holding:
            self._holding.save(saved)
        return saved
