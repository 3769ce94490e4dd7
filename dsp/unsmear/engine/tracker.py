"""The channel tracker: for a channel that moves, follow its few taps and work the equalizer out from them.

A fading channel's taps move smoothly, while its inverse moves fast and has many weights. A complex vector holds the
taps for `SPAN` symbols, the oldest symbol's first.
"""

from typing import Final, Self

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import NO_LABEL, Labels, Reference
from unsmear.engine.bank import DECIDED, LOOPS, QUIETEST, Bank
from unsmear.estimation.channel import SPAN
from unsmear.estimation.cholesky import Complexes
from unsmear.estimation.echoes import REMEMBERED, Echoes
from unsmear.jit.compiling import f32, outline
from unsmear.jit.complex_lanes import PAIR, TINY, add_scaled, dot, element, invert
from unsmear.jit.lanes import LANES, Lanes, at_least, at_most, fma, lane_numbers, load, spread, store, total, where_less
from unsmear.jit.parts import Doubles, Floats, Scratch
from unsmear.jit.rails import STRIDE, ZERO, clipped, read, scaled, write
from unsmear.jit.sharing import Shared, shared
from unsmear.structures.geometry import Geometry, floats
from unsmear.structures.points import Points

# Symbols for which a DFE lasts, by the loop that leads. A slower one means a slower channel. Fewer gained under 2%.
_LIFETIMES = np.array([16, 16, 16, 8, 4, 4])
_LEAST_GAIN = 1e-3  # of the DFE, which a fade takes towards zero
_LARGEST_OUTPUT = 1e4  # beyond any signal's: it keeps a loop that diverges finite
_SETTLED = 512  # symbols after which the slopes are the channel's, and not those of the start
_UNWOUND = f32(1 / 32)  # of the taps' turning, in each review: a fade's own turning then averages out


class Tracker(Shared):
    """The bank gives the channel, from which a minimum-MSE DFE is solved every few symbols."""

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
    bank: Bank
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
    phase_errors: float = 0.0
    """Their sum in this stride, while it does not adapt."""
    targets: Floats
    """For each rail, those of `REMEMBERED` symbols before the stride and of all since. Then their variances."""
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
            bank=Bank.of(streams, shape.parts),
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
            at, newest, bank = origin + (symbol - precursors) * advance, REMEMBERED + symbol, self.bank
            if symbol & (self._lifetime() - 1) == 0 or self.gain == 0:
                self._solve(window)
            output = -self._fed_back(self.feedback, symbol)
            for stream in range(self.streams):
                for lag in range(window):
                    sample = read(line, at + lag * advance + stream * self.parts, self.parts)
                    output += element(self.forward, stream * PAIR + lag) * (sample - read(bank.offsets, 2 * stream, 2))
                if bank.echoes:
                    output -= bank.echo(stream, self.targets, newest, self.forward)
            quadrature = clipped(output.imag, _LARGEST_OUTPUT) if self.rails == 2 else f32(0)
            output = complex(clipped(output.real, _LARGEST_OUTPUT), quadrature)
            write(self.outputs, 2 * symbol, 2, output)
            self.decisions[symbol] = label = self.points.nearest(scaled(output, f32(1) / self.gain, 2), f32(0))
            target, doubt = self.points.at(label if pilots[symbol] == NO_LABEL else pilots[symbol]), f32(0)
            if (self.soft or kinds[symbol]) and pilots[symbol] == NO_LABEL:
                variance = at_least(f32(1) - self.gain, QUIETEST)
                target, doubt = self.points.expect(output, variance, self.rails, costs, symbol * self.points.width)
            self.targets[2 * DECIDED + newest] = doubt * f32(self.soft)
            self.targets[newest], self.targets[DECIDED + newest] = target.real, target.imag
            heard = False
            for place in range(at, at + advance):
                heard |= line[place] != 0  # an erased sample is zero
            if self.adapts and heard:
                bank.adapt(line, at, self.targets, newest, self.soft)
            elif heard:
                self.phase_errors += bank.phase_error(line, at, self.targets, newest)

    def _fed_back(self, weights: Floats, symbol: int) -> complex:
        oldest = REMEMBERED + symbol - SPAN
        return dot(weights, 0, load(self.targets, oldest), load(self.targets, DECIDED + oldest))

    def _window(self) -> int:
        return min(self.delay + (self.precursors & (SPAN - 1)) + 1, SPAN)

    def _lifetime(self) -> int:
        return int(_LIFETIMES[self.bank.best % LOOPS])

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
        return f32(f32(self.parts // self.rails) / at_least(self.bank.noises[stream], QUIETEST))

    def _lay_out(self, stream: int) -> None:
        """Copy the best loop to the strip, and bring up to date what changes slowly."""
        bank, at, strip = self.bank, self.bank.row(stream), stream * 4 * PAIR + LANES
        real, imaginary = load(bank.taps, at), load(bank.taps, at + LANES)
        along, across = load(bank.slopes, at), load(bank.slopes, at + LANES)
        for part, values in ((0, real), (1, imaginary), (2, along), (3, across)):
            store(self.strip, strip + part * PAIR, values)
        self.turning += total(fma(across, real, -(along * imaginary)))
        self.strength += total(fma(real, real, imaginary * imaginary))
        bank.share_out(stream)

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
            fed_back = self._fed_back(self.published, symbol)
            write(received, symbol * self.rails, self.rails, read(self.outputs, 2 * symbol, 2) + fed_back)

    @shared
    def shift(self, keep: bool) -> None:
        """Make room for the next stride, or without `keep` for a new burst."""
        self.phase_errors = f32(0)
        for row in range(0, 3 * DECIDED, DECIDED):
            for at in range(row, row + DECIDED - STRIDE, LANES):
                store(self.targets, at, load(self.targets, at + STRIDE) if keep else spread(0))
        for at in range(2 * STRIDE):
            self.outputs[at] = self.outputs[at + 2 * STRIDE]

    def start(self, taps: Complexes, noises: Doubles, precursors: int, echoes: Echoes, position: int) -> None:
        """In Python: go on from these taps and echoes, at this symbol of the stride."""
        lags, before = echoes.delays + precursors, echoes.symbols[-REMEMBERED:]
        late = (lags >= SPAN) & (lags <= REMEMBERED)
        self.bank.start(np.vstack([taps, echoes.taps[late]]), lags[late], noises)
        self.targets[:] = self.forward[:] = self.feedback[:] = self.turning = self.strength = self.gain = 0
        end, self.precursors = REMEMBERED + position, precursors
        self.targets.reshape(3, DECIDED)[:2, end - len(before) : end] = before.real, before.imag

    def channel(self, position: int) -> tuple[Complexes, Echoes]:
        """In Python: the taps and the echoes as `start` takes them."""
        taps, lags = self.bank.channel()
        before = np.array([1, 1j]) @ self.targets.reshape(3, DECIDED)[:2, position : position + REMEMBERED]
        return taps[:SPAN], Echoes(lags - self.precursors, taps[SPAN:], before)

    def followed(self) -> NDArray[np.int64]:
        """In Python: the delays of the echoes that are still there."""
        return self.bank.channel()[1][self.bank.audible() & self.active] - self.precursors

    def unwind(self) -> float:
        """The radians a symbol that the oscillator should take over, so that an offset does not pass for motion."""
        rate = clipped(self.turning / at_least(self.strength, TINY), 1) * f32(
            self.bank.count > _SETTLED and self.adapts
        )
        self.turning = self.strength = f32(0)
        return f32(rate * _UNWOUND)
