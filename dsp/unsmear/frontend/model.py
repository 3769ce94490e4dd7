"""The front end's share of a saved equalizer, and the way between it and the placed parts.

It follows the rules of `state.model`. Signals have a row for each instant, oldest first, with I and Q of each input
in turn. Angles are in turns.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.fields import Count, Integers, Real, Reals, Singles, mismatch, shaped
from unsmear.frontend.aided import AidedClock
from unsmear.frontend.downconversion import LARGEST_SAMPLE, OVERSAMPLING, TAPS
from unsmear.frontend.phasors import Ring
from unsmear.frontend.raw_input import LONGEST_HEAD, RawInput
from unsmear.frontend.recovery import AHEAD
from unsmear.frontend.tracker import LineTracker
from unsmear.inputs import valid_labels

_HELD = AHEAD * OVERSAMPLING + 1  # the interpolator looks one sample back
_CARRIER_HOP, _CARRIER_LOOKAHEAD = 256, 384  # symbols, in the versions that had a `Carrier`


@dataclass(kw_only=True)
class Offset:
    """A converter's offset."""

    mean: tuple[Real, Real]
    deviation: Real
    """The mean of |I| + |Q| about it."""
    samples: Real
    """How many were averaged."""


@dataclass(kw_only=True)
class Mixer:
    phase: Real
    frequency: Real
    """Beyond `carrier_frequency`, in turns a sample."""
    sweep: Real = 0.0
    """Added to that at each sample."""


@dataclass(kw_only=True)
class MatchedFilter:
    outputs: Singles
    """Those under way, at four a symbol: each holds the share of the samples so far."""
    position: Real
    """Where the next sample lies, in outputs after the last complete one."""


@dataclass(kw_only=True)
class Line:
    """A spectral line that is being followed."""

    points: Reals
    """The latest values of the signal that has the line."""
    count: Count
    """How many there have been in this burst."""
    spectrum: Singles
    """Their mean periodogram, over its noise floor."""
    frequency: Real
    """In turns a point."""
    phase: Real
    blocks_heard: Real = 0.0
    """For about how long it has stood clear of the noise."""
    blocks_seen: Real = 0.0
    turns_seen: Real = 0.0
    """How far it turned in those blocks."""
    snr: Real = 0.0


@dataclass(kw_only=True)
class Clock:
    line: Line
    samples: Singles
    """The matched filter's latest outputs, which hold all that are not yet resampled."""
    count: Count
    """How many there have been in this burst."""
    next_point: tuple[Real, ...]
    """I and Q of the line's next point, as far as it is summed. Earlier versions had more."""
    phase: Real
    """Symbols from the first output that is not yet resampled to the next symbol's centre."""
    aided: AidedClock = field(default_factory=AidedClock)
    rate: Real | None = None
    """The turns that it gains in 32 symbols, while the aided detector steers."""
    nudge: Real = 0.0


@dataclass(kw_only=True)
class Carrier:
    """A stage after the clock, which only earlier versions had."""

    line: Line
    samples: Singles
    """The latest at two a symbol, which hold all that are not yet turned back."""
    phase: Real
    """At the first of those."""


@dataclass(kw_only=True)
class FrontEndModel:
    dispersed: Reals | None = None
    """The samples that the dispersion filter holds, with NaN as a huge value."""
    offset: Offset
    further_offsets: tuple[Offset, ...] = ()
    mixer: Mixer
    matched_filter: MatchedFilter
    clock: Clock
    carrier: Carrier | None = None
    overdue: Singles | None = None
    """What that stage held, while it has not been given out."""
    head: Reals | None = None
    """The samples that wait to be acquired, likewise with huge values; null once they have been."""
    had_line: bool = True
    following: Count = 0
    spectra: Singles | None = None
    """The mean of the carrier's over so many `looks` that found no line."""
    looks: Count = 0
    labels: Integers
    """Those whose symbols have not come out yet."""
    unlabelled: Count = 0
    """Symbols that have come out since the labels ran out."""
    symbols: Count = 0
    samples: Count = 0
    invalid_samples: Count = 0


def to_model(raw: RawInput) -> FrontEndModel:
    stages = raw.front_end.stages
    offset, mixer, clock, tracker = stages.offset, stages.mixer, stages.clock, stages.clock.tracker
    offsets = [
        Offset(mean=(mean.real, mean.imag), deviation=swing, samples=taken)
        for mean, swing, taken in zip(offset.means.view(complex), offset.swings, offset.taken, strict=True)
    ]
    return FrontEndModel(
        dispersed=_finite(raw.dispersion.held.view(float)) if raw.dispersion else None,
        offset=offsets[0],
        further_offsets=tuple(offsets[1:]),
        mixer=Mixer(phase=mixer.phase, frequency=mixer.steering, sweep=mixer.sweep),
        matched_filter=MatchedFilter(outputs=stages.matched.sums.reshape(-1, TAPS).T, position=stages.matched.position),
        clock=Clock(
            line=_line(tracker),
            samples=_latest(clock.samples, clock.count, _HELD),
            count=clock.count,
            next_point=tuple(clock.next_point),
            phase=clock.until_next,
            aided=raw.aided,
            rate=tracker.rate if tracker.is_aided else None,
            nudge=tracker.nudge,
        ),
        overdue=raw.overdue.view(np.float32) if len(raw.overdue) else None,
        head=None if raw.head is None else _finite(np.frombuffer(raw.head)),
        had_line=raw.had_line,
        following=raw.following,
        spectra=raw.spectra,
        looks=raw.looks,
        labels=raw.labels.astype(np.int64),
        unlabelled=raw.unlabelled,
        symbols=raw.symbols,
        samples=raw.samples_taken,
        invalid_samples=offset.invalid,
    )


def _finite(samples: Reals) -> Reals:
    return np.where(abs(samples) < LARGEST_SAMPLE, samples, LARGEST_SAMPLE)


def install(raw: RawInput, model: FrontEndModel) -> None:
    """Put a model into a new front end."""
    front, stages = raw.front_end, raw.front_end.stages
    offset, mixer, clock, tracker = stages.offset, stages.mixer, stages.clock, stages.clock.tracker
    if raw.dispersion:
        held = shaped("dispersed", model.dispersed, range(raw.dispersion.size), 2 * front.inputs)
        raw.dispersion.held = np.ascontiguousarray(held).view(complex)
    if len(model.further_offsets) != front.inputs - 1:
        raise mismatch("further_offsets")
    for index, each in enumerate((model.offset, *model.further_offsets)):
        offset.means[2 * index : 2 * index + 2] = each.mean
        offset.swings[index], offset.taken[index] = each.deviation, each.samples
    offset.invalid = model.invalid_samples
    mixer.phase, mixer.steering, mixer.sweep = model.mixer.phase, model.mixer.frequency, model.mixer.sweep
    sums = shaped("matched_filter.outputs", model.matched_filter.outputs, TAPS, 2 * front.inputs)
    stages.matched.sums[:], stages.matched.position = sums.T.ravel(), model.matched_filter.position

    _install_line(tracker, model.clock.line)
    _refill(clock.samples, model.clock.count, model.clock.samples)
    clock.next_point[:] = shaped("next_point", np.array(model.clock.next_point[:2]), 2)
    if model.clock.count:  # or else it keeps its own start
        clock.count, clock.until_next, tracker.phase = model.clock.count, model.clock.phase, model.clock.line.phase
    tracker.is_aided, tracker.rate, tracker.nudge = (
        model.clock.rate is not None,
        model.clock.rate or 0,
        model.clock.nudge,
    )
    raw.aided = model.clock.aided
    shaped("aided.covariance", raw.aided.covariance, 2, 2)

    floats = front.inputs * raw.number.itemsize // 8
    lengths = range(0, 2 * LONGEST_HEAD, floats)
    raw.head = None if model.head is None else bytearray(shaped("head", model.head, lengths).tobytes())
    if model.overdue is not None:
        raw.overdue = shaped("overdue", model.overdue, range(0, LONGEST_HEAD, 4 * front.inputs)).view(np.complex64)
    if model.carrier and model.carrier.line.count:
        _take_over(raw, model.carrier)
    labels = shaped("labels", model.labels, range(LONGEST_HEAD), *raw.labels.shape[1:])
    raw.labels, raw.had_line = valid_labels(labels, raw.settings.constellation), model.had_line
    raw.following, raw.spectra, raw.looks = model.following, model.spectra, model.looks
    raw.unlabelled, raw.symbols, raw.samples_taken = model.unlabelled, model.symbols, model.samples


def _take_over(raw: RawInput, carrier: Carrier) -> None:
    """Turn back what that stage held, and let the mixer go on at its phase and frequency."""
    front, count = raw.front_end, carrier.line.count
    held = min(count % _CARRIER_HOP + _CARRIER_LOOKAHEAD, count)
    samples = shaped("carrier.samples", carrier.samples, range(2 * held, LONGEST_HEAD), 2 * front.inputs)[-2 * held :]
    frequency = carrier.line.frequency % 1 - (carrier.line.frequency % 1 > 0.5)
    frequency /= raw.settings.constellation.symmetry
    turns = carrier.phase % 1 + frequency / 2 * np.arange(1, 2 * held + 2)
    back = np.exp(-2j * np.pi * turns[:-1, None]).astype(np.complex64)
    raw.overdue = (np.ascontiguousarray(samples).view(np.complex64) * back).ravel()
    front.retune(frequency, turns[-1:], in_pause=False)


def _line(tracker: LineTracker) -> Line:
    return Line(
        points=_latest(tracker.points, tracker.count, tracker.finder.size),
        count=tracker.count,
        spectrum=tracker.finder.average,
        frequency=tracker.finder.frequency,
        phase=tracker.phase,
        blocks_heard=tracker.settled,
        blocks_seen=tracker.blocks_seen,
        turns_seen=tracker.turns_seen,
        snr=tracker.snr,
    )


def _install_line(tracker: LineTracker, line: Line) -> None:
    _refill(tracker.points, line.count, line.points)
    tracker.finder.average[:] = shaped("line.spectrum", line.spectrum, tracker.finder.size)
    tracker.count, tracker.finder.frequency, tracker.snr = line.count, line.frequency, line.snr
    tracker.settled, tracker.blocks_seen, tracker.turns_seen = line.blocks_heard, line.blocks_seen, line.turns_seen


def _latest(ring: Ring, count: int, most: int) -> NDArray[Any]:
    return ring.latest(count, min(max(count, 0), most)).view(ring.values.dtype)


def _refill(ring: Ring, count: int, values: NDArray[Any]) -> None:
    values = shaped("a signal in the front end", values, range(ring.mask + 2), 2 * ring.columns)
    ring.refill(count, values[:, ::2] + 1j * values[:, 1::2])
