"""Gain and offset, and the limit beyond which a sample is an impulse. The supervisor sets the first two."""

from typing import Final

from unsmear.jit.compiling import f32, outline
from unsmear.jit.lanes import LANES, Lanes, at_least, at_most, fma, load, narrow, spread, store, total, where_less
from unsmear.jit.parts import Doubles, Floats, Part, Static
from unsmear.jit.rails import clipped, pair_sums
from unsmear.structures.taps import Weights

LARGEST_SAMPLE = 1e60
MISSING = 1e70
"""Stands for a sample that is NaN, infinite or beyond `LARGEST_SAMPLE`."""

GAINS, OFFSETS = 0, LANES
MEANS, POWERS, COUNTS = 0, LANES, 2 * LANES

_LONGEST_AVERAGE = 4096  # reviews
_LOUDEST = 1e6  # the limit's own, as a power
_GAIN_STEP = f32(1 / 16)  # a stride: it follows a fade of 1 dB in 2,000 symbols to within 3%
_LEASH = f32(0.25)  # times the noise, which biases the gain's error: it then costs nothing, and outweighs that bias


class Level(Part):
    """Raw samples are float64, so that any scale and offset will do. Each lane has its channel's values."""

    is_complex: Static[bool]
    inputs: Final[int]
    channels: Final[int]
    crest: Final[float]
    """The limit over the usual power."""
    settings: Weights
    """The gains, then the offsets."""
    acquired: bool
    follows: bool = False
    """The decisions steer the gain."""
    limit: float
    """The power of a conditioned sample from which it is erased."""
    sums: Floats
    """In this review: of the conditioned samples that were not erased, of their squares, and their count."""
    usual: Weights
    """Their mean and power while all was well."""
    reviews: int = 0
    """How many that averages."""
    power: float = 1.0
    """The usual power of an input."""
    aim: float = 1.0
    """What that is drawn to."""
    latest: float = 1.0
    """And that of the last review."""
    heard: float = 1.0
    """The same, but with erased samples as silence."""
    floor: float = 0.0
    ceiling: float = _LOUDEST
    """The band outside which that calls the supervisor."""

    def condition(self, raw: Lanes) -> Lanes:
        return narrow((raw - load(self.settings.values, OFFSETS)) * load(self.settings.values, GAINS))

    def where_valid(self, samples: Lanes, then: Lanes) -> Lanes:
        """`then` for the conditioned samples that are not to be erased, else zero."""
        return where_less(pair_sums(samples * samples) if self.is_complex else samples * samples, self.limit, then, 0)

    def take_in(self, raw: Doubles, start: int, stop: int) -> None:
        sums, squares, counts = load(self.sums, MEANS), load(self.sums, POWERS), load(self.sums, COUNTS)
        for at in range(start, stop, LANES):
            samples = self.condition(load(raw, at))
            counts, samples = counts + self.where_valid(samples, 1), self.where_valid(samples, samples)
            sums, squares = sums + samples, fma(samples, samples, squares)
        store(self.sums, MEANS, sums)
        store(self.sums, POWERS, squares)
        store(self.sums, COUNTS, counts)

    def follow(self, error: float, variance: float) -> None:
        """Raise the gain by a little of this share, and draw the power to its aim: weights could offset any drift."""
        error = clipped(error - _LEASH * variance * at_most(self.power - self.aim, 1), 0.25)
        store(self.settings.values, GAINS, load(self.settings.values, GAINS) * (1 + error * _GAIN_STEP))

    @outline
    def review(self, samples: int, well: bool) -> None:
        """Close a review of so many samples."""
        parts, counts = f32(2 if self.is_complex else 1), at_least(load(self.sums, COUNTS), 1)
        erased = (f32(samples * self.channels) - total(load(self.sums, COUNTS))) / parts
        power = fma(erased, self.limit, total(load(self.sums, POWERS))) / f32(samples * self.inputs)
        self.heard = total(load(self.sums, POWERS)) / f32(samples * self.inputs)
        self.limit, self.latest = at_most(self.crest * at_least(power, 1), _LOUDEST), at_most(power, _LOUDEST)
        if well:
            self.reviews = min(max(self.reviews, 0) + 1, _LONGEST_AVERAGE)
            for at, memory in ((MEANS, self.reviews), (POWERS, min(self.reviews, 64))):
                usual = load(self.usual.values, at)
                store(self.usual.values, at, usual + (load(self.sums, at) / counts - usual) / f32(memory))
        self.power = total(load(self.usual.values, POWERS)) * f32(self.channels) / f32(LANES * self.inputs)
        for at in range(0, 3 * LANES, LANES):
            store(self.sums, at, spread(0))
