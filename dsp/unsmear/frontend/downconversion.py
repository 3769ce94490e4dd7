"""From raw samples at any rate to filtered baseband at four samples a symbol."""

import math
from typing import Final, Self

import numpy as np

from unsmear.frontend.phasors import clamp, pair, phasor, scaled, set_pair, wrap
from unsmear.jit.compiling import f32
from unsmear.jit.lanes import LANES, fma, load, shift_down, spread, store
from unsmear.jit.parts import Double, Doubles, Floats, Part

OVERSAMPLING = 4
TAPS = 3 * LANES
_PHASES = 128  # of the pulse between two outputs: the timing error stays below a thousandth of a symbol
_OFFSET_MEMORY = 16_384  # symbols: long, so that a run of one symbol is not taken for an offset
_SPIKE = 16  # mean deviations, beyond which a sample counts as no larger: one must not leave an offset behind
LARGEST_SAMPLE = 1e18  # its eighth power, summed over a frame, is still finite


class OffsetRemover(Part):
    """Takes out each converter's offset, which mixing would turn into a tone, and zeroes invalid samples."""

    slowest: Final[Double]
    means: Doubles
    swings: Doubles
    taken: Doubles
    invalid: int = 0

    @classmethod
    def of(cls, samples_per_symbol: float, inputs: int) -> Self:
        slowest = 1 / (_OFFSET_MEMORY * samples_per_symbol)
        return cls(slowest=slowest, means=np.zeros(2 * inputs), swings=np.zeros(inputs), taken=np.zeros(inputs))

    def remove(self, column: int, sample: complex) -> complex:
        if not abs(sample.real) + abs(sample.imag) < LARGEST_SAMPLE:
            self.invalid += 1
            return 0j
        mean, swing = pair(self.means, column), self.swings[column]
        centred = sample - mean
        size = abs(centred.real) + abs(centred.imag)
        self.taken[column] += 1
        rate = max(1 / self.taken[column], self.slowest)
        if size > _SPIKE * swing > 0:
            rate *= _SPIKE * swing / size
        set_pair(self.means, column, mean + scaled(centred, rate))
        self.swings[column] = swing + rate * (size - swing)
        return scaled(centred, 1 - rate)


class Mixer(Part):
    """Shifts the carrier to zero frequency."""

    nominal: Final[Double]
    """Cycles a sample."""
    steering: Double = 0.0
    """Added to that, to keep a drifting carrier inside the matched filter."""
    sweep: Double = 0.0
    """Added to the steering at each sample."""
    phase: Double = 0.0

    def turn(self) -> complex:
        """What the next sample of each input is multiplied by."""
        self.steering += self.sweep
        frequency = self.nominal + self.steering
        if frequency == 0 and self.phase == 0:
            return 1 + 0j
        turn = phasor(-self.phase)
        self.phase = wrap(self.phase + frequency)
        return turn


class MatchedFilter(Part):
    """A root-raised-cosine filter and resampler in one.

    Each input adds its pulse to the outputs around it (the transposed polyphase form), so neither the state nor
    the work for an input grows with the ratio of the rates. Outputs are `TAPS // 2` late.
    """

    pulses: Final[Floats]
    step: Final[Double]
    """Outputs for each input."""
    sums: Floats
    """The outputs under way: I, then Q, of each column."""
    position: Double = 0.0
    """Where the next input lies, in outputs after the last one taken."""

    @classmethod
    def of(cls, samples_per_symbol: float, rolloff: float, inputs: int) -> Self:
        """At one sample a symbol it only interpolates, so that the samples come through as they are."""
        middle, rolloff = (0.5, rolloff) if samples_per_symbol > 1 else (0, 0)
        outputs = np.arange(TAPS) - TAPS // 2 + 1 - (np.arange(_PHASES)[:, None] + middle) / _PHASES
        pulses = root_raised_cosine(outputs / OVERSAMPLING, rolloff) * (1 - (2 * outputs / TAPS) ** 4) ** 2
        return cls(
            pulses=(pulses / samples_per_symbol).astype(np.float32).ravel(),
            step=OVERSAMPLING / samples_per_symbol,
            sums=np.zeros(2 * TAPS * inputs, np.float32),
        )

    def add(self, column: int, sample: complex) -> None:
        pulse, sums = int(self._position() * _PHASES) * TAPS, 2 * TAPS * column
        real, imag = f32(sample.real), f32(sample.imag)
        for k in range(0, TAPS, LANES):
            weights = load(self.pulses, pulse + k)
            store(self.sums, sums + k, fma(weights, real, load(self.sums, sums + k)))
            store(self.sums, sums + TAPS + k, fma(weights, imag, load(self.sums, sums + TAPS + k)))

    def advance(self) -> int:
        """Once each column has had its input, say how many outputs are complete."""
        position = self._position() + self.step
        self.position = position - int(position)
        return int(position)

    def _position(self) -> float:
        return clamp(self.position, 0.0, 1 - 1e-12)

    def take(self, column: int) -> complex:
        sums = 2 * TAPS * column
        output = complex(np.float64(self.sums[sums]), np.float64(self.sums[sums + TAPS]))
        for rail in range(sums, sums + 2 * TAPS, TAPS):
            for k in range(0, TAPS, LANES):
                following = load(self.sums, rail + k + LANES) if k + LANES < TAPS else spread(f32(0))
                store(self.sums, rail + k, shift_down(load(self.sums, rail + k), following))
        return output


def root_raised_cosine(time: Doubles, rolloff: float) -> Doubles:
    """The pulse at `time`, in symbols. Written with sincs, it has no point that needs a limit."""
    edges = [np.sinc(rolloff * time + side / 4) * np.cos(math.pi * (time + side / 4)) for side in (-1, 1)]
    pulse: Doubles = (1 - rolloff) * np.sinc((1 - rolloff) * time) + rolloff * (edges[0] + edges[1])
    return pulse
