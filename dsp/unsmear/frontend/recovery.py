"""The clock, and the loop that passes samples through the whole front end."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from unsmear.frontend.downconversion import OVERSAMPLING, TAPS, MatchedFilter, Mixer, OffsetRemover
from unsmear.frontend.phasors import Ring, clamp, pair, power, scaled, set_pair
from unsmear.frontend.tracker import BLOCK, FRAME, HOP, LOOKAHEAD, POINT, LineTracker
from unsmear.jit.compiling import kernel
from unsmear.jit.parts import Double, Doubles, Part, Static

AHEAD = (HOP + LOOKAHEAD) * BLOCK
"""Symbols that the clock holds when a hop is due."""
STEP = 2 * HOP * BLOCK
"""Symbols from one pause of the loop to the next, in which it may be steered."""
LATENCY = 2 * STEP + TAPS // OVERSAMPLING
"""No symbol is held back for longer. So many make a stream's head, which waits to be acquired."""

CLOCK_REACH = 15
"""How far the clock is sought, in bins of 1 / 2048: 7,300 ppm."""

FIRST_INSTANT = TAPS // 2 - 1.5  # the first input's time, less an eighth of a symbol


class ClockRecovery(Part):
    """Samples twice a symbol, in step with the line that the power has at the symbol rate (Oerder and Meyr)."""

    inputs: Static[int]
    tracker: LineTracker
    samples: Ring
    next_point: Doubles
    """I and Q of the line, as far as it is summed."""
    count: int = 0
    until_next: Double = 0.0
    """Symbols from the start of the next block to the first centre in it."""
    end: Double = 1e300
    """The time of the last input, once a flush has made it known."""

    @classmethod
    def of(cls, reach: int, inputs: int) -> Self:
        samples = Ring.of(FRAME * BLOCK * OVERSAMPLING, np.float32, inputs)
        return cls(inputs=inputs, tracker=LineTracker.of(reach), samples=samples, next_point=np.zeros(2))

    def push(self, matched: MatchedFilter, levels: Doubles) -> bool:
        """Take the filter's next outputs, and say whether `resample` is due. Inputs count alike at any level."""
        samples, count, energy = self.samples, self.count, 0.0
        self.count = count + 1
        for column in range(self.inputs):
            sample = matched.take(column)
            samples.put(count, column, sample)
            # Only the band's edges carry the clock. A second difference keeps them and drops the rest.
            edge = sample - scaled(samples.get(count - OVERSAMPLING, column), 2.0)
            edge += samples.get(count - 2 * OVERSAMPLING, column)
            energy += power(edge) if self.inputs == 1 else power(edge) / (levels[column] * levels[column] + 1e-100)
        self.next_point[count & 1] += -energy if count + 1 & 2 else energy  # times exp(-2πj · count / 4)
        if self.count & POINT * OVERSAMPLING - 1:
            return False
        point = pair(self.next_point, 0)
        set_pair(self.next_point, 0, 0j)
        return self.tracker.push(point)

    def resample(self, output: NDArray[np.complex64], made: int) -> int:
        """Append the next hop to the `made` values in `output`, and say how many there are then."""
        self.tracker.measure()
        length = BLOCK * OVERSAMPLING
        for block in range(HOP):
            start = self.count - (HOP + LOOKAHEAD - block) * length
            symbols = BLOCK + clamp(self.tracker.advances[block], -1.0, 1.0)
            period, until = length / symbols, clamp(self.until_next, 0.0, 1.0)
            while until < symbols:
                if FIRST_INSTANT <= start + until * period < self.end and made + 2 * self.inputs <= len(output):
                    for half in range(2):
                        for column in range(self.inputs):
                            output[made + column] = self._interpolate(start, (until + half / 2) * period, column)
                        made += self.inputs
                until += 1
            self.until_next = until - symbols
        return made

    def _interpolate(self, start: int, later: float, column: int) -> complex:
        """Lagrange's cubic through the four nearest samples."""
        index, x = start + int(later), later - int(later)
        outer, inner = x * (x - 1) / 6, (x + 1) * (x - 2) / 2
        ring = self.samples
        early = scaled(ring.get(index - 1, column), outer * (2 - x)) + scaled(ring.get(index, column), inner * (x - 1))
        late = scaled(ring.get(index + 2, column), outer * (x + 1)) - scaled(ring.get(index + 1, column), inner * x)
        return early + late


class Stages(Part):
    """The whole front end."""

    offset: OffsetRemover
    mixer: Mixer
    matched: MatchedFilter
    clock: ClockRecovery

    def accept(self, rails: Doubles, first: int, stride: int) -> int:
        """Take a sample of each input, and say how many outputs of the matched filter are ready."""
        turn = self.mixer.turn()
        for column in range(self.clock.inputs):
            place = first + column * stride
            sample = complex(rails[place], rails[place + 1] if stride == 2 else 0.0)
            self.matched.add(column, self.offset.remove(column, sample) * turn)
        return self.matched.advance()


@kernel
def receive(
    stages: Stages, rails: Doubles, stride: int, ready: int, is_due: bool, output: NDArray[np.complex64]
) -> tuple[int, int, bool, int]:
    """Pass samples through the front end, up to their end or to a pause ahead of each `STEP`.

    `rails` has `stride` numbers for each value. Returns how many were taken; the filter's outputs that are `ready`, and
    whether a hop `is_due`, to go on with; and how many values came out, at two a symbol for each input.
    A flush claims that outputs are ready, so that it costs the same at any ratio of the rates.
    """
    clock, taken, made = stages.clock, 0, 0
    while True:  # the latest stage that has work goes first, so that each is inlined only once
        if is_due:
            is_due, made = False, clock.resample(output, made)
        elif ready:
            ready -= 1
            is_due = clock.push(stages.matched, stages.offset.swings)
            if is_due and clock.tracker.count & STEP // POINT - 1 == 0:
                break
        elif taken + stride * clock.inputs <= len(rails):
            ready = stages.accept(rails, taken, stride)
            taken += stride * clock.inputs
        else:
            break
    return taken, ready, is_due, made
