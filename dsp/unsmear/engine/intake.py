"""The way in: samples and labels are staged a stride at a time, and samples are conditioned onto the forward line."""

import math
from typing import Final

from unsmear.constellation import NO_LABEL, PILOT, Labels, Reference
from unsmear.engine.carrier import Carrier
from unsmear.engine.level import LARGEST_SAMPLE, MISSING, Level
from unsmear.jit.buffers import copy
from unsmear.jit.compiling import f32, outline, unsigned
from unsmear.jit.lanes import LANES, load, spread, store, total, where_less
from unsmear.jit.parts import Doubles, Floats, Part, Scratch, Size, Static
from unsmear.jit.rails import STRIDE
from unsmear.structures.taps import Taps


class Intake(Part):
    """Samples are numbered so that symbol k of the stride can be decided once those before `(k + 1) * spacing` are in.

    A burst thus starts at `-reach * spacing`, and symbol k's own first sample, which brings its label, is number
    `(k - reach) * spacing`.
    """

    channels: Static[int]
    """Floats in a sample of all inputs."""
    spacing: Size
    """Samples a symbol."""
    reach: Size
    """Symbols from a sample's arrival to its symbol's decision."""
    latency: Final[int]
    """How many of those are the detector's."""
    shadow: Final[int]
    """How many symbols' windows one sample can be in."""
    lead: Size
    """Floats in `raw` before sample 0."""
    level: Level
    carrier: Carrier
    raw: Doubles
    flags: Scratch
    labels: Reference
    erased: Labels
    """For each symbol, how many samples in its window were erased, up to two."""
    earliest: int
    """The oldest sample of this burst that `raw` holds."""
    filled: int
    conditioned: int
    samples_taken: int = 0
    invalid_samples: int = 0
    any_erased: bool = False
    any_marked: bool = False
    """A label has come with `PILOT` added. Looking for those takes time, so it starts with the first."""

    def stage(self, samples: Floats | Doubles, first: int, counted: bool) -> int:
        """Take samples from `first` on until the stride is full, and return how many. Padding is not `counted`."""
        count = min(len(samples) // self.channels - first, STRIDE * self.spacing - self.filled)
        source, target = first * self.channels, self.lead + self.filled * self.channels
        absent = 0
        for at in range(count * self.channels):
            value = samples[unsigned(source + at)]
            self.raw[target + at] = value if abs(value) < LARGEST_SAMPLE else MISSING
            absent += not abs(value) < math.inf
        if absent and counted:
            parts = 2 if self.level.is_complex else 1
            for at in range(first * self.channels, (first + count) * self.channels, parts):
                self.invalid_samples += not (math.isfinite(samples[at]) and math.isfinite(samples[at + parts - 1]))
        self.filled += count
        self.samples_taken += count * counted
        return count

    def is_full(self) -> bool:
        return self.filled == STRIDE * self.spacing

    def started(self) -> int:
        """How many symbols, counted from the stride's first, have had their own first sample."""
        return self._symbols(self.filled + self.reach * self.spacing + self.spacing - 1)

    def stage_labels(self, reference: Reference, first: int, left: int, start: int) -> int:
        """Label the symbols from `start` on that have just started, from the `left` at `reference[first]`.

        Returns how many they are.
        """
        count = self.started() - start
        known = max(0, min(count, left))
        labels = self.labels
        for at in range(start + known, start + count):
            labels[at] = NO_LABEL
        for at in range(known):
            labels[start + at] = label = reference[unsigned(first + at)]
            self.any_marked |= label >= PILOT
        return count

    def ready(self) -> int:
        """How many of the stride's symbols have all their samples."""
        return self._symbols(max(self.conditioned, 0))

    def _symbols(self, samples: int) -> int:
        return samples if self.spacing == 1 else samples // self.spacing

    def condition(self, forward: Taps) -> None:
        """Bring the staged samples onto the line."""
        level, valid = self.level, spread(1)
        for at in range(self.conditioned * self.channels & -LANES, self.filled * self.channels, LANES):
            samples = level.condition(load(self.raw, self.lead + at))
            valid, samples = level.where_valid(samples, valid), level.where_valid(samples, samples)
            if forward.turns:
                samples = self.carrier.derotate(samples, at // self.channels)
            store(forward.line, forward.origin + at, samples)
        if total(valid) < LANES:
            self._mark_erased()
        self.conditioned = self.filled

    @outline
    def _mark_erased(self) -> None:
        """While any input still has its sample, the others' are merely zero."""
        for sample in range(self.conditioned, self.filled):
            samples = self.level.condition(load(self.raw, self.lead + (sample * self.channels & -LANES)))
            store(self.flags, 0, self.level.where_valid(samples, where_less(0, abs(samples), 1, 0)))
            store(self.flags, LANES, self.level.where_valid(samples, 1))
            lane, heard, valid = sample * self.channels & (LANES - 1), f32(0), f32(0)
            for at in range(lane, lane + self.channels):
                heard, valid = heard + self.flags[at], valid + self.flags[LANES + at]
            if heard == 0 and valid < self.channels:
                first = sample // self.spacing + self.latency
                for symbol in range(max(first, 0), first + self.shadow):
                    self.erased[symbol], self.any_erased = min(self.erased[symbol] + 1, 2), True

    def shift(self) -> None:
        """Make room for the next stride."""
        samples = STRIDE * self.spacing
        self.filled = self.conditioned = 0
        self.earliest = max(self.earliest - samples, -self.lead // self.channels)
        copy(self.raw, 0, self.raw, samples * self.channels, self.lead)
        copy(self.labels, 0, self.labels, STRIDE, self.reach)
        if self.any_erased:
            self.any_erased, kept = False, self.latency + self.shadow
            for symbol in range(STRIDE + kept):
                self.erased[symbol] = self.erased[symbol + STRIDE] if symbol < kept else 0
                self.any_erased |= self.erased[symbol] != 0

    def recondition(self) -> None:
        """In Python: have the kernel condition again the samples that it keeps."""
        self.conditioned, self.erased[:], self.any_erased = self.earliest, 0, False

    def begin_burst(self) -> None:
        self.earliest = self.filled = self.conditioned = -self.reach * self.spacing
        for at in range(self.lead):
            self.raw[at] = MISSING
        for symbol in range(STRIDE + self.latency + self.shadow):
            self.erased[symbol] = 0
