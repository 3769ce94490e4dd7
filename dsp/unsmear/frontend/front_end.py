"""The front end: from raw samples at any rate to baseband in step with the sender's clock."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import Signal
from unsmear.errors import UnsmearError
from unsmear.frontend.downconversion import OVERSAMPLING, TAPS, MatchedFilter, Mixer, OffsetRemover
from unsmear.frontend.recovery import AHEAD, CLOCK_REACH, FIRST_INSTANT, STEP, ClockRecovery, Stages, receive
from unsmear.frontend.tracker import BLOCK, HOP, POINT
from unsmear.jit.memory import Memory
from unsmear.settings import EqualizerSettings

MAX_RATIO = 1e6
"""The most samples a symbol."""

CLOCK_SLACK = 0.04
"""Whatever the samples hold, the symbols that come out are within this share of those that the rates promise."""

_DELAY = TAPS // 2 - 1  # outputs of the matched filter ahead of the first sample's own
_NO_TURN = np.zeros(1)
_CHUNK = 1 << 16  # samples widened to float64 at a time: few enough to stay in the cache
# What a new burst keeps: the converters' offsets, the carrier, and what is known of the clock's line.
_KEPT = (
    *("offset.", "mixer.steering"),
    *(f"clock.tracker.{name}" for name in ("blocks_seen", "turns_seen", "finder.frequency", "finder.average")),
)

Steps = Iterator[tuple[Signal, bool]]
"""The samples of whole symbols, each starting at its centre; and whether the front end pauses after them."""


class FrontEnd:
    """Mixes down, filters and resamples. The output does not depend on how the input is split.

    Symbol 0 is the first whose centre lies in the input. Several inputs are columns, and share one mixer and one clock.
    Left alone, the mixer keeps its frequency and the clock follows its spectral line. Both may be steered in a pause.
    """

    def __init__(self, settings: EqualizerSettings, complex_samples: bool) -> None:
        if settings.sample_rate is None:
            raise UnsmearError("symbol_rate, carrier_frequency and dispersion need sample_rate too")
        self.ratio = settings.sample_rate / (settings.symbol_rate or settings.sample_rate / settings.samples_per_symbol)
        carrier, inputs = (settings.carrier_frequency or 0) / settings.sample_rate, settings.inputs
        if not 1 <= self.ratio <= MAX_RATIO:
            raise UnsmearError(f"sample_rate must be 1 to {MAX_RATIO:,.0f} times symbol_rate, not {self.ratio:.3g}")
        if not abs(carrier) < MAX_RATIO:
            raise UnsmearError(f"carrier_frequency must be below {MAX_RATIO:,.0f} times sample_rate")
        self.complex_output = complex_samples or carrier != 0
        if (settings.constellation.needs_complex_samples or settings.dispersion) and not self.complex_output:
            cause = "dispersion" if settings.dispersion else settings.constellation
            raise UnsmearError(f"{cause} needs complex samples, or real ones with a carrier_frequency")
        self.samples_per_symbol = 1 if self.ratio == 1 else 2
        """In the output. With one a symbol coming in, there is no clock to recover."""
        self.memory = Memory(
            Stages(
                offset=OffsetRemover.of(self.ratio, inputs),
                mixer=Mixer(nominal=carrier),
                matched=MatchedFilter.of(self.ratio, settings.rolloff, inputs),
                clock=ClockRecovery.of(CLOCK_REACH * (self.ratio > 1), inputs),
            )
        )
        self.stages, self.inputs = self.memory.state, inputs
        self.stages.clock.until_next = _DELAY / OVERSAMPLING % 1  # with no line, it starts at the first sample
        self.stages.clock.tracker.phase = -self.stages.clock.until_next
        self._new = self.memory.snapshot()

    def steps(self, rows: NDArray[Any]) -> Steps:
        """Take a row for each instant. A pause comes at the same symbol however the input is split."""
        for start in range(0, len(rows) or 1, _CHUNK):
            yield from self._run(rows[start : start + _CHUNK], 0)

    def flush(self) -> Steps:
        """The symbols still inside. What follows is a new burst, for which the offsets found are kept."""
        clock = self.stages.clock
        clock.end = clock.count + self.stages.matched.position + FIRST_INSTANT
        yield from self._run(np.zeros(0), OVERSAMPLING * AHEAD + TAPS)
        old = self.memory.snapshot()
        self.memory.revert(self._new)
        self.memory.revert(old, _KEPT)

    def whole(self, rows: NDArray[Any]) -> Signal:
        """A burst from its start to its end, with no steering."""
        return np.concatenate([output for output, _ in chain(self.steps(rows), self.flush())])

    def _run(self, rows: NDArray[Any], ready: int) -> Steps:
        # Single precision would lose a signal that rides on a large offset.
        stride, double = (2, np.complex128) if np.iscomplexobj(rows) else (1, np.float64)
        rails, is_due = rows.astype(double, order="C").ravel().view(np.float64), False
        while True:
            output = np.empty(2 * int((1 + CLOCK_SLACK) * STEP) * self.inputs, np.complex64)
            taken, ready, is_due, made = receive(self.memory.root, rails, stride, ready, is_due, output)
            yield self.shaped(output[:made]), is_due
            if not is_due:
                return
            rails = rails[taken:]

    def shaped(self, values: NDArray[Any]) -> Signal:
        """Values at two a symbol, in the form of the output."""
        rows = values.reshape(-1, *(self.inputs,) * (self.inputs > 1))[:: 2 // self.samples_per_symbol]
        return np.ascontiguousarray(rows if self.complex_output else rows.real)

    def around(self, behind: int) -> NDArray[Any]:
        """In a pause, so many symbols that have come out and those that come next, roughly in step with the clock."""
        clock = self.stages.clock
        count = int(np.clip(AHEAD - (clock.count - clock.end) / OVERSAMPLING - TAPS, 1, AHEAD - BLOCK // 2))
        rate = clock.tracker.rate / BLOCK if clock.tracker.is_aided else clock.tracker.finder.frequency / POINT
        times = (np.arange(-2 * behind, 2 * count) / 2 + clock.until_next) / (1 + rate)
        held = clock.samples.latest(clock.count, OVERSAMPLING * (behind + AHEAD))
        rows = held.take(np.rint(OVERSAMPLING * (behind + times)).astype(int), axis=0, mode="clip")
        return rows.reshape(-1, 2, self.inputs)[:, : self.samples_per_symbol]

    def retune(self, frequency: float, course: NDArray[np.float64] = _NO_TURN, in_pause: bool = True) -> None:
        """Turn back all that has not come out yet: by a `course` of turns for some symbols, then at a frequency."""
        clock, mixer, matched = self.stages.clock, self.stages.mixer, self.stages.matched
        frequency, held = float(np.float32(frequency)), self._held(in_pause)
        times = np.append(np.arange(held + TAPS), held + _DELAY + matched.position) / OVERSAMPLING  # last, the mixer's
        turns = np.interp(times, np.arange(len(course)), course.astype(np.float32))
        turns += frequency * np.maximum(times - len(course) + 1, 0)
        back = np.exp(-2j * np.pi * turns[:-1]).astype(np.complex64)
        clock.samples.refill(clock.count, clock.samples.latest(clock.count, held) * back[:held, None])
        sums = matched.sums.reshape(-1, 2, TAPS)
        turned = (sums[:, 0] + 1j * sums[:, 1]) * back[held:]
        sums[:, 0], sums[:, 1] = turned.real, turned.imag
        mixer.phase += turns[-1]
        mixer.steering += frequency / self.ratio

    @property
    def position(self) -> float:
        """Between pauses, the sample of this burst at which the next symbol has its centre."""
        clock = self.stages.clock
        return ((clock.count - self._held(False) - _DELAY) / OVERSAMPLING + clock.until_next) * self.ratio

    def _held(self, in_pause: bool) -> int:
        """The matched filter's outputs that are not yet resampled."""
        hop = OVERSAMPLING * HOP * BLOCK
        return OVERSAMPLING * AHEAD + (0 if in_pause else self.stages.clock.count % hop - hop)

    @property
    def symbols_clocked(self) -> float:
        """For how many symbols the sender's clock has been seen."""
        return self.stages.clock.tracker.blocks_seen * BLOCK

    @property
    def clock_offset(self) -> float | None:
        """How much faster than `symbol_rate` the sender's clock has run on average, in ppm; null until it is seen."""
        gained = self.stages.clock.tracker.turns_seen
        return _finite(1e6 * gained / self.symbols_clocked) if self.symbols_clocked > 0 else None

    @property
    def carrier_offset(self) -> float:
        """How far above `carrier_frequency` the mixer is, in cycles a symbol."""
        return _finite(self.stages.mixer.steering * self.ratio)


def _finite(value: float) -> float:
    """Restored state can hold anything."""
    return float(np.nan_to_num(value))
