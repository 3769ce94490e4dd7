"""A bank of loops that follow a moving channel, and so find out how fast it moves.

The taps come in groups that fill a complex vector. The first is for the latest `SPAN` symbols, the oldest one's first.
The others are for late echoes, and cost nothing while there are none.
"""

from typing import Final, Self

import numpy as np
from numpy.typing import NDArray

from unsmear.estimation.channel import SPAN
from unsmear.estimation.cholesky import Complexes
from unsmear.estimation.echoes import MOST_ECHOES, REMEMBERED
from unsmear.jit.compiling import f32, outline
from unsmear.jit.complex_lanes import PAIR, TINY, dot, element, powers_of
from unsmear.jit.lanes import (
    LANES,
    Lanes,
    at_least,
    at_most,
    fma,
    highest,
    lane_numbers,
    load,
    spread,
    square_root,
    store,
    total,
)
from unsmear.jit.parts import Doubles, Floats, Part, Scratch
from unsmear.jit.rails import STRIDE, clipped, power, read, scaled, write
from unsmear.structures.geometry import floats

DECIDED = REMEMBERED + 2 * STRIDE
"""Floats on each rail of the targets."""
STEPS = np.array([0.002, 0.005, 0.0125, 0.03, 0.06, 0.12], np.float32)
"""From one that costs a steady channel a hundredth of its SNR, to one for a spread of 2e-3 cycles a symbol."""
LOOPS = len(STEPS)
QUIETEST = 1e-5
"""Noise power: the equations stay well within float32's precision."""

_ROW = 2 * (SPAN + MOST_ECHOES)  # floats in the taps of one loop and stream
_SLOPE_GAIN, _SLOPE_LEAK = f32(0.25), f32(0.05)  # critically damped, and a slope fades as a Gaussian spectrum's does
_EMPTY_SHARE = 0.03  # of the step, for a tap that has been empty: enough to find a new path
_ERROR_MEMORY, _POWER_MEMORY = 300, 3000  # symbols: shorter than a fade, and longer
_ERROR_HEAD_START, _POWER_HEAD_START = 8, 30  # symbols for which the values from the first fit count
_OFFSET_STEP = f32(0.001)  # below the slowest loop's step, since an offset does not fade
_WILDEST = f32(8)  # a loop whose error is this many times the best one's learns nothing more by it
_STEEPEST, _LARGEST_TAP = 1, 1e3  # beyond any signal's: they keep a loop that diverges finite
_FIRST_LOOP = 3  # fast enough to make good what a short fit has missed
_UNSEEN_PATHS = 0.02  # of the channel's power: any tap may yet turn out to be a path, so each starts with this much


class Bank(Part):
    """Second-order LMS loops predict each sample from the symbols, each loop with a step of its own. The one that has
    predicted best lately gives the channel.

    Each of a symbol's samples, on each input, is a stream, with taps of its own.
    """

    streams: Final[int]
    parts: Final[int]
    echoes: int = 0
    lags: NDArray[np.int64]
    """Of each echo, behind the newest symbol."""
    symbols: Scratch
    """Those that the taps of a stream are for."""
    taps: Floats
    """For each loop and stream."""
    slopes: Floats
    misses: Scratch
    """For each loop and stream, both rails of the latest error."""
    errors: Floats
    """Each loop's mean squared error."""
    ceiling: float = 0.0
    """On the least of them. Beyond it there may be a new echo, since a fade does not raise it."""
    best: int = 0
    count: int = 0
    """Symbols since the start."""
    powers: Floats
    """For each stream, each tap's mean power."""
    shares: Floats
    """And its share of the step."""
    offsets: Floats
    """For each stream, both rails."""
    noises: Floats
    says: Scratch
    """What each stream's error counts for in the choice of a loop."""

    @classmethod
    def of(cls, streams: int, parts: int) -> Self:
        return cls(
            streams=streams,
            parts=parts,
            lags=np.zeros(MOST_ECHOES, np.int64),
            symbols=floats(_ROW),
            taps=floats(LOOPS * streams * _ROW),
            slopes=floats(LOOPS * streams * _ROW),
            misses=floats(LOOPS * streams * 2),
            errors=floats(LOOPS),
            powers=floats(streams * _ROW // 2),
            shares=floats(streams * _ROW // 2),
            offsets=floats(streams * 2),
            noises=floats(streams),
            says=floats(streams),
        )

    def row(self, stream: int) -> int:
        """Where the best loop has its taps."""
        return ((self.best % LOOPS) * self.streams + stream) * _ROW

    def adapt(self, line: Floats, first: int, targets: Floats, newest: int, soft: bool) -> None:
        """The targets up to `newest` made the samples from `line[first]` on."""
        self._gather(targets, newest)
        width = self._width()
        self.count, best = min(max(self.count, 0) + 1, _POWER_MEMORY), self.best % LOOPS
        share, taps = f32(1) / f32(min(self.count + _ERROR_HEAD_START, _ERROR_MEMORY)), self.taps
        wildest, doubts = _WILDEST * self.errors[best], load(targets, 2 * DECIDED + newest + 1 - SPAN)
        self._give_says()
        for stream in range(self.streams):  # apart from the updates, which would each have to wait for theirs
            sample = read(line, first + stream * self.parts, self.parts) - read(self.offsets, 2 * stream, 2)
            for each in range(stream, LOOPS * self.streams, self.streams):
                write(self.misses, 2 * each, 2, sample - self._predict(each * _ROW, width))
        for loop in range(LOOPS):
            squares = f32(0)
            for stream in range(self.streams):
                each = loop * self.streams + stream
                error = read(self.misses, 2 * each, 2)
                square = power(error, 2) + (total(doubts * powers_of(taps, each * _ROW)) if soft else f32(0))
                squares += square * self.says[stream]
                if loop == best:
                    self._note(stream, error, square, share, width)
                self._move(loop, stream, 0, error, doubts)
                for group in range(PAIR, width, PAIR):  # this sample has had no say in the belief in a late symbol
                    self._move(loop, stream, group, error, spread(0))
            self.errors[loop] += share * (at_most(squares, wildest) + TINY - self.errors[loop])
        for loop in range(LOOPS):
            best = loop if self.errors[loop] < self.errors[best] else best
        self.best = best

    @outline
    def phase_error(self, line: Floats, first: int, targets: Floats, newest: int) -> float:
        """In place of adapting: about the radians by which those samples lead the taps, at unit power."""
        self._gather(targets, newest)
        lead = f32(0)
        for stream in range(self.streams):
            expected = self._predict(self.row(stream), self._width())
            lead += (read(line, first + stream * self.parts, self.parts) * expected.conjugate()).imag
        return f32(lead / f32(self.streams))

    def _width(self) -> int:
        """Floats in the groups that are in use."""
        return PAIR + (self._echoes() + LANES - 1) // LANES * PAIR

    def _echoes(self) -> int:
        return min(max(self.echoes, 0), MOST_ECHOES)

    def _lag(self, echo: int) -> int:
        return int(min(max(self.lags[echo], SPAN), REMEMBERED))

    def _lane(self, echo: int) -> int:
        return PAIR + echo + (echo & -LANES)

    def _gather(self, targets: Floats, newest: int) -> None:
        for rail in range(2):
            store(self.symbols, rail * LANES, load(targets, rail * DECIDED + newest + 1 - SPAN))
            for at in range(PAIR + rail * LANES, _ROW * (self.echoes > 0), PAIR):
                store(self.symbols, at, spread(0))
            for echo in range(self._echoes()):
                self.symbols[self._lane(echo) + rail * LANES] = targets[rail * DECIDED + newest - self._lag(echo)]

    def _predict(self, row: int, width: int) -> complex:
        sample = dot(self.taps, row, load(self.symbols, 0), load(self.symbols, LANES))
        for group in range(PAIR, width, PAIR):
            sample += dot(self.taps, row + group, load(self.symbols, group), load(self.symbols, group + LANES))
        return sample

    def _move(self, loop: int, stream: int, group: int, error: complex, doubts: Lanes) -> None:
        """The part of a symbol that is in doubt draws its tap to zero."""
        at, step, taps, slopes = (loop * self.streams + stream) * _ROW + group, STEPS[loop], self.taps, self.slopes
        real, imaginary = load(self.symbols, group), load(self.symbols, group + LANES)
        steps = load(self.shares, (stream * _ROW + group) // 2) * step
        along, across = fma(real, error.real, imaginary * error.imag), fma(real, error.imag, imaginary * -error.real)
        for part, pull in ((at, along), (at + LANES, across)):
            gradient = fma(-doubts, load(taps, part), pull) * steps
            slope = fma(gradient * steps, _SLOPE_GAIN, load(slopes, part) * (f32(1) - _SLOPE_LEAK * step))
            store(slopes, part, clipped(slope, _STEEPEST))
            store(taps, part, clipped(load(taps, part) + gradient + slope, _LARGEST_TAP))

    def _give_says(self) -> None:
        """An equal one, in units of its own noise: or a dead antenna would always choose the slowest loop."""
        noise = f32(0)
        for stream in range(self.streams):
            noise += at_least(self.noises[stream], QUIETEST)
        for stream in range(self.streams):
            self.says[stream] = noise / (at_least(self.noises[stream], QUIETEST) * f32(self.streams))

    def _note(self, stream: int, error: complex, square: float, share: float, width: int) -> None:
        """Learn from the best loop's error, and from its taps."""
        noise, rate = self.noises[stream], f32(1) / f32(self.count + _POWER_HEAD_START)
        self.noises[stream] += share * (at_most(square, _WILDEST * noise) + TINY - noise)
        write(self.offsets, 2 * stream, 2, read(self.offsets, 2 * stream, 2) + scaled(error, _OFFSET_STEP, 2))
        for group in range(0, width, PAIR):
            at, latest = (stream * _ROW + group) // 2, powers_of(self.taps, self.row(stream) + group)
            store(self.powers, at, fma(latest - load(self.powers, at), rate, load(self.powers, at)))

    def share_out(self, stream: int) -> None:
        """A strong path moves further than a weak one."""
        first, last, strongest = stream * _ROW // 2, (stream + 1) * _ROW // 2, spread(TINY)
        for at in range(first, last if self.echoes else first + LANES, LANES):
            strongest = at_least(strongest, load(self.powers, at))
        for at in range(first, last if self.echoes else first + LANES, LANES):
            store(self.shares, at, square_root(load(self.powers, at) / highest(strongest)) + _EMPTY_SHARE)

    @outline
    def echo(self, stream: int, targets: Floats, newest: int, weights: Floats) -> complex:
        """What these weights pass of the late echoes in `SPAN` samples, of which the first has this newest symbol."""
        real, imaginary = spread(0), spread(0)
        for echo in range(self._echoes()):
            at, oldest = self.row(stream) + self._lane(echo), newest - self._lag(echo)
            tap, slope = element(self.taps, at), element(self.slopes, at)
            along, across = fma(lane_numbers(), slope.real, tap.real), fma(lane_numbers(), slope.imag, tap.imag)
            real = fma(along, load(targets, oldest), fma(-across, load(targets, DECIDED + oldest), real))
            imaginary = fma(across, load(targets, oldest), fma(along, load(targets, DECIDED + oldest), imaginary))
        return dot(weights, stream * PAIR, real, imaginary)

    def start(self, taps: Complexes, lags: NDArray[np.int64], noises: Doubles) -> None:
        """In Python: `taps` has a row for each of the `SPAN` and then for each lag, and a column for each stream."""
        rows, powers = np.zeros((self.streams, _ROW // 2), complex), abs(taps.T) ** 2
        rows[:, : len(taps)], loops = taps.T, self.taps.reshape(LOOPS, self.streams, -1, 2, LANES)
        loops[..., 0, :], loops[..., 1, :] = (part.reshape(self.streams, -1, LANES) for part in (rows.real, rows.imag))
        self.powers[:] = (abs(rows) ** 2).ravel() + _UNSEEN_PATHS * powers.sum() / self.streams
        self.noises[:], self.errors[:], self.lags[: len(lags)] = noises, noises.sum(), lags
        self.slopes[:] = self.offsets[:] = 0
        self.echoes, self.best, self.count = len(lags), _FIRST_LOOP, 0

    def channel(self) -> tuple[Complexes, NDArray[np.int64]]:
        """In Python: the best loop's taps and the lags, as `start` takes them."""
        loop = np.array([1, 1j]) @ self.taps.reshape(LOOPS, self.streams, -1, 2, LANES)[self.best % LOOPS]
        lags = self.lags[: max(self.echoes, 0)].clip(SPAN, REMEMBERED)
        return loop.reshape(self.streams, -1).T[: SPAN + len(lags)], lags

    def audible(self) -> NDArray[np.bool_]:
        """In Python: for each echo, whether it has lately been above what following it adds to the noise."""
        powers = self.powers.reshape(self.streams, -1)[:, SPAN:][:, : max(self.echoes, 0)]
        return np.asarray((powers > self.step() * self.noises[:, None]).any(axis=0))

    def error(self) -> float:
        return f32(self.errors[self.best % LOOPS])

    def step(self) -> float:
        return f32(STEPS[self.best % LOOPS])
