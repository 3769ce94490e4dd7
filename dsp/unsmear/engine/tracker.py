"""The channel tracker: for a channel that moves, follow its few taps and work the equalizer out from them.

A fading channel's taps move smoothly, while its inverse moves fast and has many weights. A complex vector holds the
taps for `SPAN` symbols, the oldest symbol's first.
"""

from typing import Final, Self

import numpy as np

from unsmear.constellation import NO_LABEL, Labels, Reference
from unsmear.estimation.channel import SPAN
from unsmear.estimation.cholesky import Complexes
from unsmear.jit.compiling import f32, outline
from unsmear.jit.complex_lanes import PAIR, TINY, add_scaled, dot, element, invert, powers_of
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
    where_less,
)
from unsmear.jit.parts import Doubles, Floats, Scratch
from unsmear.jit.rails import STRIDE, ZERO, clipped, power, read, scaled, write
from unsmear.jit.sharing import Shared, shared
from unsmear.structures.geometry import Geometry, floats
from unsmear.structures.points import Points

DECIDED = SPAN + 2 * STRIDE
"""Floats on each rail of `Tracker.targets`."""
STEPS = np.array([0.002, 0.005, 0.0125, 0.03, 0.06, 0.12], np.float32)
"""From one that costs a steady channel a hundredth of its SNR, to one for a spread of 2e-3 cycles a symbol."""
_BANK = len(STEPS)

# Symbols for which a DFE lasts, by the loop that leads. A slower one means a slower channel. Fewer gained under 2%.
_LIFETIMES = np.array([16, 16, 16, 8, 4, 4])
_SLOPE_GAIN, _SLOPE_LEAK = f32(0.25), f32(0.05)  # critically damped, and a slope fades as a Gaussian spectrum's does
_EMPTY_SHARE = 0.03  # of the step, for a tap that has been empty: enough to find a new path
_ERROR_MEMORY, _POWER_MEMORY = 300, 3000  # symbols: shorter than a fade, and longer
_ERROR_HEAD_START, _POWER_HEAD_START = 8, 30  # symbols for which the values from the first fit count
_OFFSET_STEP = f32(0.001)  # below the slowest loop's step, since an offset does not fade
_WILDEST = f32(8)  # a loop whose error is this many times the best one's learns nothing more by it
_QUIETEST = 1e-5  # noise power: the equations stay well within float32's precision
_LEAST_GAIN = 1e-3  # of the DFE, which a fade takes towards zero
_STEEPEST, _LARGEST_TAP, _LARGEST_OUTPUT = 1, 1e3, 1e4  # beyond any signal's: they keep a loop that diverges finite
_FIRST_LOOP = 3  # fast enough to make good what a short fit has missed
_UNSEEN_PATHS = 0.02  # of the channel's power: any tap may yet turn out to be a path, so each starts with this much
_SETTLED = 512  # symbols after which the slopes are the channel's, and not those of the start
_UNWOUND = f32(1 / 32)  # of the taps' turning, in each review: a fade's own turning then averages out


class Tracker(Shared):
    """A bank of second-order LMS loops predicts each sample from the symbols, each loop with a step of its own. The one
    that has predicted best lately gives the channel, from which a minimum-MSE DFE is solved every few symbols.

    Each of a symbol's samples, on each input, is a stream, with taps of its own.
    """

    streams: Final[int]
    parts: Final[int]
    rails: Final[int]
    delay: Final[int]
    points: Points
    active: bool = False
    adapts: bool = True
    soft: bool = False
    """Its targets are the symbols' means, and not its decisions."""
    precursors: int = 0
    """Symbols by which the first tap comes before the symbol's own sample."""
    taps: Floats
    """For each loop and stream."""
    slopes: Floats
    misses: Scratch
    """For each loop and stream, both rails of the latest error."""
    errors: Floats
    """Each loop's mean squared error."""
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
    forward: Floats
    """For each stream, the DFE's weights on the samples from the first tap's on."""
    feedback: Floats
    gain: float = 0.0
    """Of the DFE, which shrinks a symbol; zero until it is solved."""
    published: Floats
    """The feedback that the detector's target has."""
    turning: float = 0.0
    """A sum of the rate at which the channel turns, times its power."""
    strength: float = 0.0
    """The same sum of its power alone."""
    targets: Floats
    """For each rail, those of `SPAN` symbols before the stride and of all since. Then their variances."""
    outputs: Floats
    decisions: Labels
    strip: Scratch
    """For each stream the best loop's taps and slopes, with zeros on either side."""
    gram: Scratch
    solution: Scratch

    @classmethod
    def of(cls, shape: Geometry) -> Self:
        streams = shape.spacing * shape.slots
        return cls(
            streams=streams,
            parts=shape.parts,
            rails=shape.rails,
            delay=shape.settings.delay,
            points=Points.of(shape),
            taps=floats(_BANK * streams * PAIR),
            slopes=floats(_BANK * streams * PAIR),
            misses=floats(_BANK * streams * 2),
            errors=floats(_BANK),
            powers=floats(streams * LANES),
            shares=floats(streams * LANES),
            offsets=floats(streams * 2),
            noises=floats(streams),
            says=floats(streams),
            forward=floats(streams * PAIR),
            feedback=floats(PAIR),
            published=floats(PAIR),
            targets=floats(3 * DECIDED),
            outputs=floats(4 * STRIDE),
            decisions=np.zeros(2 * STRIDE, np.uint8),
            strip=floats(streams * 4 * PAIR + LANES),
            gram=floats(SPAN * PAIR),
            solution=floats(PAIR),
        )

    @shared
    def follow(
        self, line: Floats, origin: int, pilots: Reference, kinds: Labels, costs: Floats, first: int, last: int
    ) -> None:
        """Decide these symbols, and learn from them. Symbol 0's own first sample is at `line[origin]`.

        `kinds` and `costs` are those of the `Priors`.
        """
        precursors, advance, window = self.precursors & (SPAN - 1), self.streams * self.parts, self._window()
        for symbol in range(first, last):
            at = origin + (symbol - precursors) * advance
            if symbol & (self._lifetime() - 1) == 0 or self.gain == 0:
                self._solve(window)
            output = -dot(self.feedback, 0, load(self.targets, symbol), load(self.targets, DECIDED + symbol))
            for stream in range(self.streams):
                for lag in range(window):
                    sample = read(line, at + lag * advance + stream * self.parts, self.parts)
                    output += element(self.forward, stream * PAIR + lag) * (sample - read(self.offsets, 2 * stream, 2))
            quadrature = clipped(output.imag, _LARGEST_OUTPUT) if self.rails == 2 else f32(0)
            output = complex(clipped(output.real, _LARGEST_OUTPUT), quadrature)
            write(self.outputs, 2 * symbol, 2, output)
            self.decisions[symbol] = label = self.points.nearest(scaled(output, f32(1) / self.gain, 2), f32(0))
            target, doubt = self.points.at(label if pilots[symbol] == NO_LABEL else pilots[symbol]), f32(0)
            if (self.soft or kinds[symbol]) and pilots[symbol] == NO_LABEL:
                variance = at_least(f32(1) - self.gain, _QUIETEST)
                target, doubt = self.points.expect(output, variance, self.rails, costs, symbol * self.points.width)
            self.targets[2 * DECIDED + SPAN + symbol] = doubt
            self.targets[SPAN + symbol], self.targets[DECIDED + SPAN + symbol] = target.real, target.imag
            heard = False
            for place in range(at, at + advance):
                heard |= line[place] != 0  # an erased sample is zero
            if self.adapts and heard:
                self._adapt(line, at, symbol + 1)

    def _window(self) -> int:
        return min(self.delay + (self.precursors & (SPAN - 1)) + 1, SPAN)

    def _lifetime(self) -> int:
        return int(_LIFETIMES[self.best % _BANK])

    def _adapt(self, line: Floats, first: int, oldest: int) -> None:
        """The targets from `oldest` on made the samples from `line[first]` on."""
        real, imaginary = load(self.targets, oldest), load(self.targets, DECIDED + oldest)
        doubts = load(self.targets, 2 * DECIDED + oldest)
        taps, slopes, best = self.taps, self.slopes, self.best % _BANK
        self.count = min(max(self.count, 0) + 1, _POWER_MEMORY)
        share = f32(1) / f32(min(self.count + _ERROR_HEAD_START, _ERROR_MEMORY))
        wildest = _WILDEST * self.errors[best]
        self._give_says()
        for stream in range(self.streams):  # apart from the updates, which would each have to wait for theirs
            sample = read(line, first + stream * self.parts, self.parts) - read(self.offsets, 2 * stream, 2)
            for each in range(stream, _BANK * self.streams, self.streams):
                write(self.misses, 2 * each, 2, sample - dot(taps, each * PAIR, real, imaginary))
        for loop in range(_BANK):
            step, squares = STEPS[loop], f32(0)
            for stream in range(self.streams):
                each = loop * self.streams + stream
                at, error = each * PAIR, read(self.misses, 2 * each, 2)
                square, steps = power(error, 2), load(self.shares, stream * LANES) * step
                along = fma(real, error.real, imaginary * error.imag)
                across = fma(real, error.imag, imaginary * -error.real)
                if self.soft:  # the part of a symbol that is in doubt adds to the error, and draws its tap to zero
                    along, across = along - doubts * load(taps, at), across - doubts * load(taps, at + LANES)
                    square += total(doubts * powers_of(taps, at))
                squares += square * self.says[stream]
                if loop == best:
                    self._note(stream, error, square, share, powers_of(taps, at))
                for part, gradient in ((at, along * steps), (at + LANES, across * steps)):
                    slope = fma(gradient * steps, _SLOPE_GAIN, load(slopes, part) * (f32(1) - _SLOPE_LEAK * step))
                    store(slopes, part, clipped(slope, _STEEPEST))
                    store(taps, part, clipped(load(taps, part) + gradient + slope, _LARGEST_TAP))
            self.errors[loop] += share * (at_most(squares, wildest) + TINY - self.errors[loop])
        for loop in range(_BANK):
            best = loop if self.errors[loop] < self.errors[best] else best
        self.best = best

    def _give_says(self) -> None:
        """An equal one, in units of its own noise: or a dead antenna would always choose the slowest loop."""
        noise = f32(0)
        for stream in range(self.streams):
            noise += at_least(self.noises[stream], _QUIETEST)
        for stream in range(self.streams):
            self.says[stream] = noise / (at_least(self.noises[stream], _QUIETEST) * f32(self.streams))

    def _note(self, stream: int, error: complex, square: float, share: float, latest: Lanes) -> None:
        """Learn from the best loop's error, and from its taps."""
        noise = self.noises[stream]
        self.noises[stream] += share * (at_most(square, _WILDEST * noise) + TINY - noise)
        write(self.offsets, 2 * stream, 2, read(self.offsets, 2 * stream, 2) + scaled(error, _OFFSET_STEP, 2))
        powers = load(self.powers, stream * LANES)
        store(self.powers, stream * LANES, fma(latest - powers, f32(1) / f32(self.count + _POWER_HEAD_START), powers))

    @outline
    def _solve(self, window: int) -> None:
        """With H the channel from the next `window` symbols to their samples, and N the noise, u = (HᴴN⁻¹H + I)⁻¹e₀
        gives the forward taps (N⁻¹Hu)ᴴ. The feedback is what those pass of the earlier symbols.
        """
        gram, solution = self.gram, self.solution
        for at in range(0, window * PAIR, PAIR):
            store(gram, at, where_less(abs(lane_numbers() - at // PAIR), 0.5, 1, 0))
            store(gram, at + LANES, spread(0))
        for stream in range(self.streams):
            self._lay_out(stream)
            for lag in range(window):
                real, imaginary = self._row(stream, lag, SPAN - 1 - lag)
                store(solution, 0, real * self._precision(stream))
                store(solution, LANES, imaginary * -self._precision(stream))
                for symbol in range(lag + 1):
                    add_scaled(gram, symbol * PAIR, element(solution, symbol), real, imaginary)
        for at in range(LANES, window * PAIR * (self.rails == 1), PAIR):
            store(gram, at, spread(0))
        invert(gram, solution, window)
        self.gain = at_most(at_least(f32(1) - solution[0], _LEAST_GAIN), 1)
        store(self.feedback, 0, spread(0))
        store(self.feedback, LANES, spread(0))
        for stream in range(self.streams):
            for lag in range(window):
                real, imaginary = self._row(stream, lag, SPAN - 1 - lag)
                weight = scaled(dot(solution, 0, real, imaginary).conjugate(), self._precision(stream), 2)
                self.forward[stream * PAIR + lag], self.forward[stream * PAIR + LANES + lag] = weight.real, weight.imag
                real, imaginary = self._row(stream, lag, -1 - lag)
                add_scaled(self.feedback, 0, weight, real, imaginary)

    def _precision(self, stream: int) -> float:
        """A symbol on one rail meets only half of a complex sample's noise."""
        return f32(f32(self.parts // self.rails) / at_least(self.noises[stream], _QUIETEST))

    def _lay_out(self, stream: int) -> None:
        """Copy the best loop to the strip, and bring up to date what changes slowly."""
        at, strip = ((self.best % _BANK) * self.streams + stream) * PAIR, stream * 4 * PAIR + LANES
        real, imaginary = load(self.taps, at), load(self.taps, at + LANES)
        along, across = load(self.slopes, at), load(self.slopes, at + LANES)
        for part, values in ((0, real), (1, imaginary), (2, along), (3, across)):
            store(self.strip, strip + part * PAIR, values)
        self.turning += total(fma(across, real, -(along * imaginary)))
        self.strength += total(fma(real, real, imaginary * imaginary))
        powers = load(self.powers, stream * LANES)
        store(self.shares, stream * LANES, square_root(powers / at_least(highest(powers), TINY)) + _EMPTY_SHARE)

    def _row(self, stream: int, lag: int, first: int) -> tuple[Lanes, Lanes]:
        """The taps from lane `first` on, as they will be `lag` symbols after the middle of the solution's use."""
        at, time = stream * 4 * PAIR + LANES + first, f32(lag) + f32(self._lifetime() - 1) / f32(2)
        real = fma(load(self.strip, at + 2 * PAIR), time, load(self.strip, at))
        return real, fma(load(self.strip, at + 3 * PAIR), time, load(self.strip, at + PAIR))

    @shared
    def publish(self, weights: Floats, end: int, width: int, count: int) -> None:
        """Write the feedback on the latest `count` symbols as real rows, of which the first ends at `end`."""
        if self.gain == 0:
            self._solve(self._window())
        for age in range(1, max(count, SPAN) + 1):
            weight = element(self.feedback, SPAN - age) if age <= min(count, SPAN) else ZERO
            if age <= SPAN:
                self.published[SPAN - age], self.published[PAIR - age] = weight.real, weight.imag
            if age <= count:
                write(weights, end - age * self.rails, self.rails, -weight.conjugate())
                if self.rails == 2:
                    write(weights, end + width - 2 * age, 2, complex(-weight.imag, -weight.real))

    @shared
    def remix(self, received: Floats, first: int, last: int) -> None:
        """For a trellis, put the published feedback back into these outputs, so that it may overrule the DFE."""
        for symbol in range(first, last):
            fed_back = dot(self.published, 0, load(self.targets, symbol), load(self.targets, DECIDED + symbol))
            write(received, symbol * self.rails, self.rails, read(self.outputs, 2 * symbol, 2) + fed_back)

    @shared
    def shift(self, keep: bool) -> None:
        """Make room for the next stride, or without `keep` for a new burst."""
        for row in range(0, 3 * DECIDED, DECIDED):
            for at in range(row, row + DECIDED - STRIDE):
                self.targets[at] = self.targets[at + STRIDE] if keep else f32(0)
        for at in range(2 * STRIDE):
            self.outputs[at] = self.outputs[at + 2 * STRIDE]

    def start(self, taps: Complexes, noises: Doubles, precursors: int, targets: Complexes, position: int) -> None:
        """In Python: go on from these taps, after these targets, at this symbol of the stride."""
        loops, powers = self.taps.reshape(-1, self.streams, 2, SPAN), abs(taps.T.ravel()) ** 2
        loops[:, :, 0], loops[:, :, 1] = taps.real.T, taps.imag.T
        self.powers[:] = powers + _UNSEEN_PATHS * powers.sum() / self.streams
        self.noises[:], self.errors[:] = noises, noises.sum()
        self.targets[:] = 0
        self.targets.reshape(3, DECIDED)[:2, position : position + SPAN] = targets[-SPAN:].real, targets[-SPAN:].imag
        self.slopes[:] = self.offsets[:] = self.feedback[:] = self.turning = self.strength = 0
        self.precursors, self.best, self.count, self.gain = precursors, _FIRST_LOOP, 0, 0

    def unwind(self) -> float:
        """The radians a symbol that the oscillator should take over, so that an offset does not pass for motion."""
        rate = clipped(self.turning / at_least(self.strength, TINY), 1) * f32(self.count > _SETTLED)
        self.turning = self.strength = f32(0)
        return f32(rate * _UNWOUND)

    def step(self) -> float:
        return f32(STEPS[self.best % _BANK])
