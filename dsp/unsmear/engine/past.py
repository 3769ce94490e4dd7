"""An engine's history as Python reads it, and the channels that can be fitted to it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import NO_LABEL, Reference
from unsmear.engine.engine import Engine
from unsmear.estimation.channel import (
    EARLY,
    PRECURSORS,
    SPAN,
    ChannelFit,
    Symbols,
    evident_offset,
    fit_channel,
    frequencies,
    sample_phases,
)
from unsmear.estimation.cholesky import Complexes
from unsmear.estimation.echoes import REMEMBERED, Echoes, pursue
from unsmear.estimation.evidence import SURE
from unsmear.estimation.spectrum import spectral_line
from unsmear.jit.rails import STRIDE
from unsmear.structures.geometry import HISTORY, REVIEW, Geometry

_WARY = 3  # times the noise that a tap must show among scattered pilots: an empty one does once in twenty times
_LEAST_NOISE = 0.03  # of the power, where scattered pilots cannot tell the noise from the data
_SEARCHED = 4 * REVIEW  # known symbols in a row from which a frequency is sought: the loop does the rest


@dataclass
class Past:
    """The last `count` symbols of whole strides, from row `first` on. The rows before lead up to them."""

    first: int
    count: int
    samples: NDArray[np.float64]
    """As they came, with a row for each sample and a column for each channel."""
    beliefs: NDArray[np.complex128]
    remembered: NDArray[np.complex128]
    """The beliefs before symbol `first`, as far as echoes reach."""
    labels: Reference
    priors: NDArray[np.float32]
    """From symbol `first` on, as `Priors` takes them."""
    turns: NDArray[np.float64]
    """The carrier's phase at each symbol."""
    frequency: float
    """At symbol `first`."""
    doubt: float
    evidence: float

    @property
    def known(self) -> float:
        """The share of the symbols that trained."""
        return float(np.count_nonzero(self.labels[self.first :] != NO_LABEL) / self.count)


def reviews_kept(engine: Engine) -> int:
    """Whole ones of this burst, with a stride to lead up to them once the ring is full."""
    return max(min(engine.history.strides, engine.history.capacity - 1), 0) * STRIDE // REVIEW


def recall(shape: Geometry, engine: Engine, count: int) -> Past:
    history = engine.history
    strides = min(max(history.strides, 0), history.capacity, -(-(count + shape.lead // shape.advance) // STRIDE))
    rows = np.arange(history.strides - strides, history.strides) % history.capacity
    first = strides - count // STRIDE

    def in_order(values: NDArray[Any]) -> NDArray[Any]:
        return values.reshape(history.capacity, -1)[rows].ravel()

    phases, frequencies = history.phases[rows], history.frequencies[rows]
    ends = np.append(phases, phases[-1:] + frequencies[-1:] * STRIDE)
    beliefs = history.believed(max(strides * STRIDE, count + REMEMBERED))
    return Past(
        first=first * STRIDE,
        count=count,
        samples=in_order(history.samples).reshape(-1, shape.channels),
        beliefs=beliefs[len(beliefs) - strides * STRIDE :],
        remembered=beliefs[: len(beliefs) - count][-REMEMBERED:],
        labels=in_order(history.labels),
        priors=in_order(history.priors)[first * history.prior_floats :],
        turns=np.interp(np.arange(strides * STRIDE) / STRIDE, np.arange(strides + 1), ends),
        frequency=float(frequencies[first]),
        doubt=float(history.doubts[rows[first:]].sum()),
        evidence=history.evidence_of(count),
    )


class Window:
    """One output's past, with all the streams that were sent. Each fit is of the first so many symbols, or of all."""

    def __init__(self, shape: Geometry, pasts: list[Past], samples: Complexes) -> None:
        """`pasts` has each output's, and `samples` are levelled, with a row for each symbol."""
        self._shape, self._pasts, self._past = shape, pasts, pasts[shape.output]
        self._samples = self._led_in(samples, EARLY)
        self._phases = np.pad(self._past.turns, (EARLY, 0), "edge")[self._past.first :]
        self._frequency = self._past.frequency

    @property
    def carrier(self) -> tuple[float, float]:
        """Phase and frequency at the first symbol, as they are for the beliefs."""
        return float(self._phases[EARLY]), self._frequency

    def _led_in(self, rows: Complexes, count: int) -> Complexes:
        return np.concatenate([np.zeros((count, rows.shape[1]), rows.dtype), rows])[self._past.first :]

    def _turns(self, phases: NDArray[Any], frequency: float) -> NDArray[np.float64] | None:
        shape = self._shape
        return sample_phases(phases, frequency, shape.spacing, shape.slots) if shape.is_complex else None

    def _beliefs(self, count: int, span: int) -> Symbols:
        means = self._led_in(np.column_stack([past.beliefs for past in self._pasts]), span - 1)[: count + span - 1]
        return Symbols.of(means, np.array([past.doubt * count / past.count for past in self._pasts]), span)

    def _pilots(self) -> Complexes:
        labels, points = np.column_stack([past.labels for past in self._pasts]), self._shape.points
        return self._led_in(np.where(labels == NO_LABEL, 0, points[labels % len(points)]), SPAN - 1)

    def fit_to_beliefs(self, count: int = 0, span: int = SPAN) -> ChannelFit:
        """A longer `span` than usual has all the precursors that there may be."""
        count = count or self._past.count
        turns, choices = self._turns(self._phases[: count + EARLY], self._frequency), PRECURSORS[-1:]
        symbols = self._beliefs(count, span)
        return fit_channel(
            self._samples[: count + EARLY], symbols, turns, choices=choices if span > SPAN else PRECURSORS
        )

    def cancel_echoes(self, fit: ChannelFit, kept: NDArray[np.int64]) -> Echoes:
        """Take out of the samples the late ones that this fit misses. Those at the `kept` delays may be in a fade."""
        past, shift = self._pasts[self._shape.output], fit.precursors
        symbols = np.append(past.remembered, past.beliefs[past.first :])
        found, echoes = pursue(fit.misses, symbols, (kept + shift).tolist())
        if found:
            rows, turns = slice(EARLY - shift, EARLY - shift + past.count), self._turns(self._phases, self._frequency)
            self._samples[rows] -= echoes * (1 if turns is None else np.exp(2j * np.pi * turns[rows]))
        taps = np.array([*found.values()], complex).reshape(-1, echoes.shape[1])
        return Echoes(np.array([*found], np.int64) - shift, taps, past.remembered)

    def harden(self) -> None:
        """Take each belief for a point. Faint ones would only be fitted by a faint channel, which gives them again."""
        past = self._past
        labels = self._shape.constellation.nearest(past.beliefs / (np.std(past.beliefs) or 1))
        hard = replace(past, beliefs=self._shape.points[labels].astype(complex), doubt=0)
        self._pasts = [hard if each is past else each for each in self._pasts]

    def follow_phase(self) -> None:
        """Add to the carrier what the taps have in common of their turning, which is where the tracker holds it."""
        if self._shape.is_complex:
            fit, count = self.fit_to_beliefs(HISTORY), self._past.count
            expected = self._beliefs(count, SPAN).matrix[:, :-1] @ fit.taps / fit.noises
            turned = (self._samples * np.exp(-2j * np.pi * self._phases)[:, None])[EARLY - fit.precursors :][:count]
            lines = np.vecdot(expected, turned).reshape(-1, 2 * STRIDE).sum(axis=1)
            middles = np.arange(STRIDE, count, 2 * STRIDE) + EARLY
            self._phases += np.interp(np.arange(count + EARLY), middles, np.unwrap(np.angle(lines)) / (2 * np.pi))
            self._frequency = float(self._phases[-1] - self._phases[EARLY]) / count

    def fit_to_pilots(self, frequency: float, count: int = 0) -> ChannelFit:
        """For a carrier whose phase is zero at the first symbol. To such a fit the data are noise."""
        count, known = count or self._past.count, self._past.known
        symbols = Symbols.of(self._pilots()[: count + SPAN - 1])
        turns = self._turns(frequency * np.arange(-EARLY, count), frequency)
        fit = fit_channel(self._samples[: count + EARLY], symbols, turns, _WARY if known < 1 / 2 else 1)
        fit.noises = np.maximum(fit.noises - (abs(fit.taps) ** 2).sum(axis=0) * (1 - known), _LEAST_NOISE * fit.noises)
        return fit

    def frequencies(self) -> list[float]:
        """Those at which the pilots show a channel about as well as at any, the best first."""
        if not self._shape.is_complex:
            return [0.0]
        found, evidence, _ = frequencies(self._samples[:, : self._shape.slots], Symbols.of(self._pilots()))
        likely: list[float] = found[evidence > max(evidence.max(initial=0) - SURE, 0)].tolist()
        return likely

    def blind_frequency(self) -> float:
        """That of the line in the power of the samples that takes the modulation off."""
        order = self._shape.constellation.symmetry
        return spectral_line((self._samples[EARLY:] ** order).sum(axis=1))[1] / order

    def evident_offset(self, frequency: float) -> float:
        """What the latest known symbols show beyond this frequency."""
        if not self._shape.is_complex:
            return 0.0
        symbols = Symbols.of(self._pilots()[-_SEARCHED - SPAN + 1 :])
        samples = self._samples[-symbols.count - EARLY :, : self._shape.slots]
        return evident_offset(samples * np.exp(-2j * np.pi * frequency * np.arange(len(samples)))[:, None], symbols)
