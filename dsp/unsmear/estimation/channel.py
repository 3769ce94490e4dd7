"""Fits a linear channel, and its carrier, to samples and to what is believed of their symbols.

Each of a symbol's samples, on each input, is a stream with taps of its own. Samples have a row for each symbol and a
column for each stream.
"""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unsmear.estimation.cholesky import Complexes
from unsmear.estimation.evidence import SURE, surprise
from unsmear.estimation.least_squares import ridged, solve, windows
from unsmear.estimation.sparsity import sparse_taps

WIDEST_OFFSET = 0.04
"""In cycles a symbol: as far as a short word or scattered pilots are searched, since they fit many frequencies."""
SPAN = 16
"""Symbols that a channel is taken to last."""
PRECURSORS = (0, 3, 7)
"""The choices for how many of them come before a symbol's own sample."""
EARLY = PRECURSORS[-1]
"""Rows of samples that a fit needs before those of its symbols."""

_EARLIER = 0.7  # an earlier start makes tracking later, so it must leave no more than this share of the noise
_WHITENER = 3  # taps: enough for a tone and the slope of a spectrum, and little to lengthen the channel
_STEPS_A_BIN, _SHORT = (8, 3), 128  # of the grid of frequencies, up to so many symbols and beyond, where it takes long
_ROWS_A_WEIGHT = 8  # below which the misses tell too little of their colour
_RIDGE = 1e-3  # beside a symbol's power of one: a pattern's symbols depend on each other
_LEAST_NOISE = 1e-9  # so that a signal with none still has an SNR

Doubles = NDArray[np.float64]


class Symbols:
    """What a fit needs of the symbols, worked out once for a preamble that comes again and again."""

    def __init__(self, matrix: Complexes, doubts: Doubles) -> None:
        """It has for each sample the symbols that make it, oldest first, and a column for the offset."""
        self.count, self.matrix, self.doubts = len(matrix), matrix, doubts

    @classmethod
    def of(cls, means: NDArray[Any], doubts: Any = 0.0, span: int = SPAN) -> Self:
        """`means` has a column for each stream sent, and `span - 1` rows before those of the samples. `doubts` is the
        sum of each column's variances, which makes the fit a step of expectation maximisation.
        """
        columns = [windows(column, span) for column in means.T]
        matrix = np.hstack([*columns, np.ones((len(columns[0]), 1))], dtype=complex)
        return cls(matrix, np.append(np.repeat(doubts * np.ones(len(columns)), span), 0))

    def with_offset(self, column: Complexes) -> Self:
        return type(self)(np.column_stack([self.matrix[:, :-1], column]), self.doubts)

    @cached_property
    def adjoint(self) -> Complexes:
        return self.matrix.conj().T

    @cached_property
    def gram(self) -> Complexes:
        return np.asarray(self.adjoint @ self.matrix + np.diag(self.doubts))

    @cached_property
    def inverse(self) -> NDArray[Any]:
        return np.linalg.inv(ridged(self.gram, _RIDGE))

    @cached_property
    def basis(self) -> NDArray[Any]:
        """Orthonormal rows that span the conjugate columns."""
        return (np.linalg.inv(np.linalg.cholesky(ridged(self.gram, _RIDGE))) @ self.adjoint).astype(np.complex64)


@dataclass
class ChannelFit:
    """Each array has a column for each stream."""

    symbols: Symbols
    projections: Complexes
    misses: Complexes
    """What least squares leaves of each sample."""
    noises: Doubles
    precursors: int
    wariness: float = 1.0
    """Times the noise: the power that a tap must show to count."""

    @property
    def is_exact(self) -> bool:
        """Whether every symbol was known, so that the misses are the noise."""
        return not self.symbols.doubts.any() and bool(self.symbols.matrix[SPAN:, 0].all())

    @cached_property
    def _weights(self) -> Complexes:
        scales = self.noises**-0.5  # so that a noisy stream does not hide the others' weak paths
        live = int(self.projections.any(axis=0).sum()) or 1
        return sparse_taps(self.symbols.gram, self.projections * scales, live * self.wariness, _RIDGE) / scales

    @property
    def taps(self) -> Complexes:
        """For the columns of `Symbols.matrix` but the last. Those that only chance has filled are next to zero."""
        return self._weights[:-1]

    @property
    def offsets(self) -> Complexes:
        """Of the samples, before they were turned back."""
        offsets: Complexes = self._weights[-1]
        return offsets

    @property
    def cost(self) -> float:
        """Occam's factor: the evidence that it takes to tell each tap that counts, to the precision of its fit."""
        ratios = abs(self.taps) ** 2 * self.symbols.gram.diagonal().real[:-1, None] / self.noises
        return float(np.log1p(ratios).sum())

    def motion(self) -> float:
        """The evidence that the taps have moved meanwhile: what a ramp on each explains of the misses."""
        ramp, adjoint = np.linspace(-1, 1, len(self.misses)), self.symbols.adjoint[:-1]
        turning = 1j * ramp[:, None] * (self.symbols.matrix[:, :-1] @ self.taps)  # which is the carrier's business
        misses = self.misses - turning * np.vdot(turning, self.misses).real / (_energies(turning).sum() + _LEAST_NOISE)
        explained = abs(adjoint @ (misses * ramp[:, None])) ** 2 / self.noises
        ratios = explained / (abs(adjoint) ** 2 @ ramp**2 + _RIDGE)[:, None]
        live = ratios[:, self.projections.any(axis=0)]
        parts = 1 + bool(self.misses.imag.any())
        return float(surprise(max(live.mean(), 1), live.size * parts)) if live.size else 0.0

    def dfe(self, newest: int, taps: int, fed_back: int, output: int, spacing: int, rails: int, parts: int) -> "Dfe":
        """The minimum-MSE DFE for one of the streams sent, whose window has so many `taps` for each input and ends
        `newest` symbols after the symbol's own.
        """
        times, phases = np.divmod((newest + 1) * spacing - 1 - np.arange(taps), spacing)
        sent = np.arange(min(times[-1] - SPAN, -fed_back), newest + self.precursors + 1)
        lags = np.subtract.outer(times + self.precursors, sent)
        paths = self.taps.reshape(-1, SPAN, spacing, len(self.noises) // spacing)[:, ::-1]
        mixing = paths[:, lags % SPAN, phases[:, None]] * ((lags >= 0) & (lags < SPAN))[..., None]
        real = np.array([[mixing.real, -mixing.imag], [mixing.imag, mixing.real]])[:parts, :rails]
        real = real.transpose(3, 5, 0, 2, 4, 1).reshape(-1, len(paths), len(sent), rails)
        own, past = real[:, output, -sent[0]], real[:, output, -sent[0] - fed_back : -sent[0]][:, ::-1].copy()
        real[:, output, -sent[0] - fed_back : -sent[0]] = 0
        unknown = real.reshape(len(real), -1)
        white = self.noises.reshape(spacing, -1)[phases].repeat(parts) / parts
        forward = solve(unknown @ unknown.T + rails * self._noise(white, taps, spacing, parts), own).T
        mse = 1 - float(np.trace(forward @ own)) / rails
        return Dfe(forward.reshape(rails, taps, -1), -np.tensordot(forward, past, 1), max(mse, _LEAST_NOISE))

    def _noise(self, white: Doubles, taps: int, spacing: int, parts: int) -> Doubles:
        """The covariance of the noise in a window: that of the misses if they surely have a tone or a colour."""
        floats = self.misses.view(float)[:, :: 3 - parts].reshape(len(self.misses) * spacing, -1)
        if not self.is_exact or len(self.misses) < _ROWS_A_WEIGHT * len(white):
            return np.diag(white)
        rows = windows(floats[::-1].ravel(), len(white))[:: spacing * floats.shape[1]]
        coloured = ridged(rows.T @ rows / len(rows), _LEAST_NOISE)
        gain = np.log(coloured.diagonal()).sum() - np.linalg.slogdet(coloured)[1]
        return (
            coloured
            if gain * len(rows) * spacing / taps / 2 > SURE + len(white) * floats.shape[1] * spacing
            else np.diag(white)
        )


@dataclass
class Dfe:
    forward: Doubles
    """(rails, taps, floats in a sample), the newest sample's first."""
    feedback: Doubles
    """(rails, symbols, rails), the latest decision's first."""
    mse: float


def sample_phases(phases: NDArray[Any], frequency: float, spacing: int, inputs: int) -> Doubles:
    """The carrier's at each sample, from that at each symbol's first."""
    return np.asarray(np.add.outer(phases, frequency / spacing * (np.arange(spacing * inputs) // inputs)))


def fit_channel(
    samples: Complexes,
    symbols: Symbols,
    turns: Doubles | None = None,
    wariness: float = 1.0,
    choices: tuple[int, ...] = PRECURSORS,
) -> ChannelFit:
    """`samples` start with `EARLY` more rows than the symbols have. `turns` is the carrier's phase at each sample."""
    rows = np.arange(symbols.count) + EARLY - np.array(choices)[:, None]
    if turns is not None:
        back = np.exp(-2j * np.pi * turns)
        samples, symbols = samples * back, symbols.with_offset(back[EARLY:, 0])
    shifted = samples[rows]
    projections = symbols.adjoint @ shifted
    taps = symbols.inverse @ projections
    misses = shifted - symbols.matrix @ taps
    freedom = max(symbols.count - len(symbols.gram), 1)
    noises = (_energies(misses) + symbols.doubts @ abs(taps) ** 2) / freedom + _LEAST_NOISE
    live = int(samples.any(axis=0).sum()) or 1
    left, best = (noises ** (1 / live)).prod(axis=1).tolist(), 0  # a sum would be the noisiest stream's alone
    # Between scattered pilots the data are noise too, and a missed tap hides among them.
    known = float(symbols.gram[0, 0].real) / symbols.count
    for other in range(1, len(choices)):
        best = other if left[other] < _EARLIER ** min(known, 1) * left[best] else best
    fit = ChannelFit(symbols, projections[best], misses[best], noises[best], choices[best], wariness)
    if turns is not None:
        fit._weights[-1] *= back[EARLY, 0] / back[EARLY - fit.precursors, 0]
    return fit


def frequencies(samples: Complexes, symbols: Symbols, widest: float = WIDEST_OFFSET) -> tuple[Doubles, Doubles, float]:
    """Where the symbols explain most of these inputs' samples, the best first, in turns a symbol. Evenly spaced pilots
    fit a frequency and its aliases alike. Also returns the evidence for each, and that for no offset.
    """
    live = [each for each in samples.T if each.any()]
    if not live:
        return np.empty(0), np.empty(0), 0.0
    steps = _STEPS_A_BIN[symbols.count > _SHORT] * symbols.count
    shares = (_unexplained(symbols, each, steps, widest) ** (1 / len(live)) for each in live)
    left = reduce(np.multiply, shares).min(axis=0)
    before, at, after, size = left[:-2], left[1:-1], left[2:], len(symbols.gram) * len(live)
    peaks = np.flatnonzero((at < before) & (at <= after))
    peaks = peaks[np.argsort(at[peaks])]
    places = peaks + 1 - len(left) // 2 + (before - after)[peaks] / (before + after - 2 * at)[peaks] / 2
    nats = -max(symbols.count * len(live) - size, 1) * np.log(np.append(at[peaks], left[len(left) // 2]))
    evidence = nats - size * (1 + np.log(np.maximum(nats / size, 1)))  # less what the taps' freedom gives
    return places / steps, evidence[:-1], float(evidence[-1])


def _unexplained(symbols: Symbols, samples: Complexes, steps: int, widest: float) -> Doubles:
    """The share of the energy that a fit leaves, for each choice of precursors and each frequency that may be.

    The samples are whitened first. That takes out an offset, which does not turn with the carrier, and a tone, which
    random symbols can seem to explain.
    """
    past = windows(np.concatenate([np.zeros(_WHITENER), samples - samples.sum() / len(samples)]), _WHITENER + 1).copy()
    whitener = np.linalg.inv(ridged(past.conj().T @ past, _RIDGE))[:, -1]
    shifted = (past @ (whitener / whitener[-1]))[np.arange(symbols.count) + EARLY - np.array(PRECURSORS)[:, None]]
    reach = math.ceil(widest * steps) + 1  # a peak needs a neighbour on either side
    spectra = np.fft.fft(shifted.astype(np.complex64)[:, None] * symbols.basis, steps)[
        ..., np.arange(-reach, reach + 1)
    ]
    energies = _energies(shifted.T)[:, None] + _LEAST_NOISE
    shares: Doubles = np.maximum((energies - _energies(spectra)) / energies.max(), _LEAST_NOISE)
    return shares


def evident_offset(samples: Complexes, symbols: Symbols) -> float:
    """The likeliest frequency if it is surely better than none, or else zero. A long run of symbols may show any."""
    found, evidence, without = frequencies(samples, symbols, WIDEST_OFFSET if symbols.count < _SHORT else 1 / 2)
    evidence = evidence - SURE * (abs(found) > WIDEST_OFFSET)  # a pattern that repeats has aliases
    return float(found[evidence.argmax()]) if len(found) and evidence.max() > without + SURE else 0.0


def _energies(values: Complexes) -> Doubles:
    """Of each column."""
    energies: Doubles = np.vecdot(values.mT, values.mT).real
    return energies
