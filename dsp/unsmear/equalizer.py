"""The streaming equalizer."""

from typing import Any, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unsmear import saving
from unsmear.assembly import Assembly
from unsmear.constellation import Labels, Signal
from unsmear.defaults import resolve
from unsmear.errors import UnsmearError
from unsmear.inputs import as_labels, as_samples
from unsmear.kernels.engine import FLUSH, REWIND, TAKE, run
from unsmear.kernels.level import GAIN
from unsmear.kernels.memory import Memory
from unsmear.kernels.rails import STRIDE
from unsmear.kernels.schedule import AUTO, MODES
from unsmear.results import Block, Event, Metrics, ModeSetting
from unsmear.settings import EqualizerSettings
from unsmear.summary import to_metrics

_CHUNK = 1 << 15  # samples widened to float64 at a time: few enough to stay in the cache
_NO_LABELS = np.empty(0, np.uint8)
_NO_FLOATS = np.empty(0, np.float32)
_NO_SAMPLES = np.empty(0)


class Equalizer:
    """Turns smeared samples back into symbols, learning the channel as they stream.

    Takes `EqualizerSettings`, or its fields as keywords. One thread may use it at a time.

    >>> from unsmear import Link
    >>> equalizer = Equalizer()
    >>> block = equalizer.process(*Link(snr_db=20).generate(10_000))
    >>> equalizer.metrics.mode, equalizer.metrics.bit_errors
    ('decision_directed', 0)
    """

    def __init__(self, settings: EqualizerSettings | None = None, /, **keywords: Any) -> None:
        given = EqualizerSettings(**keywords) if settings is None else settings.replace(**keywords)
        self._build(resolve(given))

    def _build(self, settings: EqualizerSettings) -> None:
        self.settings = settings
        """The settings, with all that were left out filled in."""
        assembly = Assembly(settings)
        engine = assembly.engine()
        self._memory = memory = Memory(engine)
        self._rails, self._channels, self._bits = assembly.rails, assembly.channels, assembly.bits
        self._reach = assembly.reach
        self._header = b""
        self._summary, self._setting = memory["summary"], memory["supervisor.schedule.setting"]
        self._symbols, self._filled = memory["meter.symbols"], memory["intake.filled"]
        self._summary[[8, 13]] = engine.supervisor.schedule.stage, engine.step_size

    def compile(self) -> None:
        """Compile the kernel, or load it from the cache, now rather than in the first `process`."""
        run(Equalizer(self.settings)._memory.root, TAKE, _NO_SAMPLES, _NO_LABELS, _NO_LABELS, _NO_FLOATS, _NO_FLOATS)

    def process(self, samples: ArrayLike, reference: ArrayLike | None = None) -> Block:
        """Equalize a block of any length. `reference` holds the first symbols that start in it.

        Returns the symbols that could be decided: those still inside the delay come with a later block, or `flush`.
        """
        block = as_samples(samples)
        labels = _NO_LABELS if reference is None else as_labels(reference, self.settings.modulation)
        spacing = self.settings.samples_per_symbol
        if len(labels) * spacing > len(block):
            starting = (len(block) + (self._filled.item() - 1) % spacing) // spacing
            if len(labels) > starting:
                raise UnsmearError(f"the reference has {len(labels)} symbols, but only {starting} start in this block")
        if (block.dtype.kind == "c") != (self._channels == 2) and len(block):
            self._admit(block)
        return self._run(TAKE, block, labels, len(block) // spacing + STRIDE + 1)

    def _admit(self, block: NDArray[Any]) -> None:
        """The first samples say whether the stream is complex, unless the settings have."""
        settings, started = self.settings, self.samples_taken > 0 or self._memory["supervisor.schedule.trained"].item()
        if self._channels == 2:
            if not started and self._rails == 2:
                raise UnsmearError(f"{settings.modulation} needs complex samples, and these are {block.dtype}")
        elif started or settings.complex_samples is False:
            raise UnsmearError("these samples are complex, but the stream is real: set complex_samples from the start")
        else:
            setting = self.mode_setting
            self._build(settings.replace(complex_samples=True))
            self.set_mode(setting)

    def flush(self) -> Block:
        """End the burst, and return the symbols still inside the delay. What was learnt stays, and indices go on."""
        spacing = self.settings.samples_per_symbol
        owed = -(-self._filled.item() // spacing) + self._reach - self._memory["position"].item()
        return self._run(FLUSH, np.full((self._reach + 2 * STRIDE) * spacing, np.nan), _NO_LABELS, owed)

    def rewind(self) -> None:
        """Get ready to see the same signal again: what was learnt stays, and indices and metrics start from zero."""
        self.flush()
        self._run(REWIND, _NO_SAMPLES, _NO_LABELS, 0)

    def _run(self, request: int, samples: NDArray[Any], labels: Labels, room: int) -> Block:
        rails, channels, bits = self._rails, self._channels, self._bits
        start, decisions, soft = self._symbols.item(), np.empty(room, np.uint8), np.empty(room * rails, np.float32)
        llrs = np.empty(room * bits, np.float32) if self.settings.llrs else _NO_FLOATS
        results, count, events = (decisions, soft, llrs), 0, list[Event]()
        while True:
            chunk = (
                samples[:_CHUNK].astype(np.float64) if channels == 1 else samples[:_CHUNK].astype(complex).view(float)
            )
            taken, started, decided, news = run(self._memory.root, request, chunk, labels, *results)
            count += decided
            if news:
                events += self._take_news()
            elif taken == len(samples) or request != TAKE:
                break
            samples, labels = samples[taken:], labels[started:]
            results = decisions[count:], soft[count * rails :], llrs[count * bits :]
        return Block(
            start,
            decisions[:count],
            soft[:count] if rails == 1 else soft.view(np.complex64)[:count],
            tuple(events),
            llrs.reshape(-1, bits)[:count] if self.settings.llrs else None,
        )

    def _take_news(self) -> list[Event]:
        memory, metrics = self._memory, self.metrics
        if self.settings.structure == "sequence" and memory["structure.record.complete"].item():
            Assembly(self.settings).design_trellis(memory)
        events = []
        for kind, state, reported in (("mode", "mode", "reported_mode"), ("lock", "lock.locked", "reported_lock")):
            if memory[reported] != memory[f"supervisor.{state}"]:
                memory[reported][:] = memory[f"supervisor.{state}"]
                events.append(Event(metrics.symbols, kind, metrics.mode, metrics.locked))  # type: ignore[arg-type]
        return events

    @property
    def metrics(self) -> Metrics:
        return to_metrics(self._summary.tolist(), self._setting.item(), self.settings.modulation)

    @property
    def samples_taken(self) -> int:
        """How many samples `process` has been given."""
        return int(self._memory["intake.samples_taken"].item())

    @property
    def mode_setting(self) -> ModeSetting:
        """What `set_mode` was last given. `metrics.mode` is the mode in force."""
        return MODES[self._setting.item()]  # type: ignore[no-any-return]

    def set_mode(self, mode: ModeSetting) -> None:
        """Hold this mode from the next symbol decided, or go back to `auto`."""
        if mode not in MODES:
            raise UnsmearError(f"there is no mode {mode!r}: use {', '.join(get_args(ModeSetting))}")
        if mode == "blind" and self.settings.preset:
            raise UnsmearError("the paper's preset has no blind mode")
        self._setting[0] = MODES.index(mode)

    @property
    def taps(self) -> Signal:
        """The linear path's forward taps, as an FIR filter for raw samples: the newest sample's first.

        For complex samples this is the part that a complex filter can express, without the carrier loop's turn.
        """
        gain = self._memory["intake.level.readings.values"][GAIN]
        return self._coefficients("forward", self.settings.taps or 0, self._channels, gain)

    @property
    def feedback_taps(self) -> Signal:
        """The weights with which past decisions are added to the output, the latest's first."""
        return self._coefficients("feedback", self.settings.feedback_taps or 0, self._rails, 1.0)

    def _coefficients(self, name: str, count: int, floats_each: int, gain: float) -> Signal:
        width = len(self._memory[f"structure.{name}.adapts"])
        rows = self._memory[f"structure.{name}.weights.values"][: self._rails * width].reshape(self._rails, width)
        if name == "feedback" and self.settings.structure == "sequence":
            rows = rows[:, :-floats_each]  # its window ends with the symbol itself
        rows = np.ascontiguousarray(rows[:, rows.shape[1] - count * floats_each :] * np.float32(gain))
        if floats_each == 2:
            rows = rows.view(np.complex64).conj() * np.array([[1], [1j]], np.complex64)[: self._rails]
        coefficients: Signal = rows.mean(axis=0)[::-1]
        return coefficients

    def to_bytes(self) -> bytes:
        """Everything needed to go on bit for bit, in a versioned form that is no pickle."""
        self._header = self._header or saving.Header(settings=self.settings, layout=self._memory.layout).encode()
        return saving.pack(self._header, self._memory.block.data)

    @classmethod
    def from_bytes(cls, saved: bytes) -> Self:
        """The equalizer that `to_bytes` saved. The bytes need not be trusted."""
        header, state = saving.unpack(saved)
        equalizer = cls(header.settings)
        equalizer._memory.restore(header.layout, state, may_diverge=("structure.",))
        equalizer._check_counters()
        return equalizer

    def _check_counters(self) -> None:
        """The few pieces of state that index memory unchecked must agree with each other."""
        memory, spacing = self._memory, self.settings.samples_per_symbol
        filled, conditioned, position = (
            memory[path].item() for path in ("intake.filled", "intake.conditioned", "position")
        )
        first = -self._reach * spacing
        if not (
            first <= filled < STRIDE * spacing
            and conditioned == (filled if memory["intake.level.acquired"].item() else first)
            and position == max(conditioned, 0) // spacing
            and 0 <= self._setting.item() <= AUTO
            and 0 <= memory["supervisor.schedule.stage"].item() < AUTO
            and self._symbols.item() >= 0
        ):
            raise UnsmearError("the saved state is damaged: its counters disagree")
