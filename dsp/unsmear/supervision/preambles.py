"""Short runs of known symbols. There is no time to try rivals on them, so the channel that they show is taken up."""

import math

import numpy as np

from unsmear.constellation import Signal
from unsmear.engine.engine import Engine
from unsmear.engine.levelling import Doubles
from unsmear.estimation.channel import EARLY, SPAN, ChannelFit, Symbols, evident_offset, fit_channel, sample_phases
from unsmear.estimation.cholesky import Complexes
from unsmear.estimation.evidence import SURE
from unsmear.jit.rails import STRIDE
from unsmear.structures.geometry import HISTORY, Geometry
from unsmear.supervision.controls import Controls

_LONGEST_FIT = HISTORY - SPAN
_SHORT_RUN = 4 * SPAN  # known symbols that are too few to spare those which follow unknown ones


class Preambles:
    def __init__(self, shape: Geometry, engine: Engine, controls: Controls) -> None:
        self._shape, self._engine, self._controls, self._leveller = shape, engine, controls, controls.leveller
        self._symbols: Symbols | None = None

    def begin(self, raw: Doubles, preamble: Signal) -> None:
        """The next symbols are these points, and `raw` has their samples. Nothing learnt before applies to them."""
        self._leveller.acquire(self._leveller.measure(raw))
        self._leveller.tune(0, 0)
        self._controls.restart()
        if self._controls.may_track:
            samples, symbols = self._ahead(raw, preamble)
            self._track(*self._fit(samples, symbols, 0))

    def evidence(self, raw: Doubles, preamble: Signal) -> float:
        """That which each of these symbols would give a model of their own."""
        fit, _ = self._fit(*self._ahead(raw, preamble), 0)
        return -self._shape.rails / 2 * math.log(self._controls.dfe_for(fit).mse)

    def follow(self, run: int) -> bool:
        """So many known symbols have just ended. Returns whether they show a channel, which the tracker then has."""
        if self._leveller.correct(self._leveller.behind(run)):
            self._controls.restart()
        samples, symbols = self._behind(run)
        fit, frequency = self._fit(samples, symbols, -symbols.count)
        gains = np.log(np.maximum(samples[EARLY:].var(axis=0) / fit.noises, 1))
        if shown := bool(gains.sum() * (symbols.count - SPAN) * self._shape.parts / 2 > SURE):
            self._track(fit, frequency)
        return shown

    def retune(self) -> bool:
        """Whether the latest symbols show an offset, which the oscillator then has."""
        samples, symbols = self._behind(HISTORY)
        fit, frequency = self._fit(samples, symbols, -symbols.count)
        if frequency:
            self._take_carrier(fit, frequency)
        return bool(frequency)

    def latest(self) -> ChannelFit:
        decided = self._engine.history.strides * STRIDE + self._engine.position
        return fit_channel(*self._behind(min(max(decided, SPAN), HISTORY)))

    def _ahead(self, raw: Doubles, preamble: Signal) -> tuple[Complexes, Symbols]:
        """With silence before them."""
        count = min(len(preamble), _LONGEST_FIT)
        if not self._symbols or not np.array_equal(self._symbols.matrix[:, SPAN - 1], preamble[:count]):
            self._symbols = Symbols.of(np.pad(preamble[:count], (SPAN - 1, 0))[:, None])
        samples = self._leveller.levelled(raw[: count * self._shape.spacing])
        return np.concatenate([np.zeros((EARLY, samples.shape[1])), samples]), self._symbols

    def _behind(self, known: int) -> tuple[Complexes, Symbols]:
        """The last so many targets, of which those before are no guide, with their samples as the line has them."""
        count = min(known if known < _SHORT_RUN else known - SPAN + 1, _LONGEST_FIT)
        targets = self._controls.targets(count + SPAN - 1)
        targets[: max(len(targets) - known, 0)] = 0
        return self._leveller.conditioned(-count - EARLY, 0), Symbols.of(targets[:, None])

    def _fit(self, samples: Complexes, symbols: Symbols, first: int) -> tuple[ChannelFit, float]:
        """With its frequency. The symbols start `first` after the next to be decided, at which the phase is zero."""
        shape = self._shape
        frequency = evident_offset(samples[:, : shape.slots], symbols) if shape.is_complex else 0.0
        if not frequency:
            return fit_channel(samples, symbols), 0.0
        phases = frequency * np.arange(first - EARLY, first + symbols.count)
        return fit_channel(samples, symbols, sample_phases(phases, frequency, shape.spacing, shape.slots)), frequency

    def _take_carrier(self, fit: ChannelFit, frequency: float) -> None:
        self._leveller.take_offsets(fit.offsets * self._leveller.phasor())
        self._leveller.retune(frequency)

    def _track(self, fit: ChannelFit, frequency: float) -> None:
        """A channel's few taps are learnt from fewer symbols than a filter's many."""
        engine, snr = (
            self._engine,
            float(np.sum(abs(fit.taps) ** 2 / fit.noises)) * self._shape.parts / self._shape.rails,
        )
        self._take_carrier(fit, frequency)
        self._controls.track(fit)
        self._controls.try_out(1 / (1 + snr))
        engine.monitor.signal.settle(1)
        engine.monitor.alignment.settle(1)
        engine.monitor.held, engine.status.trusted, engine.status.astray = engine.monitor.smooth, False, False
