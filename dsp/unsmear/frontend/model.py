"""The front end's share of a saved equalizer, and the way between it and the placed parts.

It follows the rules of `state.model`. Signals have a row for each instant, oldest first, with I and Q of each input or
branch in turn. Angles are in turns.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import Constellation
from unsmear.fields import Count, Integers, Real, Reals, Singles, mismatch, shaped
from unsmear.frontend.combiner import Combiner
from unsmear.frontend.downconversion import LARGEST_SAMPLE, OVERSAMPLING, TAPS
from unsmear.frontend.phasors import Ring
from unsmear.frontend.raw_input import RawInput
from unsmear.frontend.recovery import CARRIER_BLOCK, CLOCK_BLOCK
from unsmear.frontend.tracker import FRAME, HOP, LOOKAHEAD, LineTracker
from unsmear.inputs import valid_labels

_HELD_BY_CLOCK = (HOP + LOOKAHEAD) * CLOCK_BLOCK * OVERSAMPLING + 1  # the interpolator looks one sample back
_HELD_BY_CARRIER = 2 * (HOP + LOOKAHEAD) * CARRIER_BLOCK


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
class Branches:
    """Those that make up the line of several inputs."""

    points: Reals
    weights: Reals
    anchor: Reals
    """The mean of the weights, over so many `steps`."""
    steps: Count
    excess: Reals
    """Their mean periodograms above their floors, summed."""


@dataclass(kw_only=True)
class Line:
    """A spectral line that is being followed."""

    points: Reals
    """The latest values of the signal that has the line."""
    count: Count
    """How many there have been in this burst."""
    spectrum: Singles
    """Their mean periodogram, over its noise floor."""
    found: bool
    frequency: Real
    """In turns a point."""
    phase: Real
    origin: Real = 0.0
    """The line's own phase where that is zero."""
    blocks_heard: Real = 0.0
    """For about how long it has stood clear of the noise."""
    blocks_seen: Real = 0.0
    turns_seen: Real = 0.0
    """How far it turned in those blocks."""
    branches: Branches | None = None


@dataclass(kw_only=True)
class Clock:
    line: Line
    samples: Singles
    """The matched filter's latest outputs, which hold all that are not yet resampled."""
    count: Count
    """How many there have been in this burst."""
    next_point: tuple[Real, ...]
    """The next point of each branch of the line, as far as it is summed."""
    phase: Real
    """Symbols from the first output that is not yet resampled to the next symbol's centre."""


@dataclass(kw_only=True)
class Carrier:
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
    carrier: Carrier
    labels: Integers
    """Those whose symbols have not come out yet."""
    unlabelled: Count = 0
    """Symbols that have come out since the labels ran out."""
    samples: Count = 0
    invalid_samples: Count = 0


def to_model(raw: RawInput) -> FrontEndModel:
    chain, waiting = raw.front_end.memory.state, raw.memory.state
    offset, mixer, clock, carrier = chain.offset, chain.mixer, chain.clock, chain.carrier
    offsets = [
        Offset(mean=(mean.real, mean.imag), deviation=swing, samples=taken)
        for mean, swing, taken in zip(offset.means.view(complex), offset.swings, offset.taken, strict=True)
    ]
    dispersion = raw.front_end.dispersion
    return FrontEndModel(
        dispersed=np.nan_to_num(dispersion.held.view(np.float64), nan=LARGEST_SAMPLE) if dispersion else None,
        offset=offsets[0],
        further_offsets=tuple(offsets[1:]),
        mixer=Mixer(phase=mixer.phase, frequency=mixer.steering, sweep=mixer.sweep),
        matched_filter=MatchedFilter(outputs=chain.matched.sums.reshape(-1, TAPS).T, position=chain.matched.position),
        clock=Clock(
            line=_line(clock.tracker, clock.combiner),
            samples=_latest(clock.samples, clock.count, _HELD_BY_CLOCK),
            count=clock.count,
            next_point=tuple(clock.next_point),
            phase=clock.until_next,
        ),
        carrier=Carrier(
            line=_line(carrier.tracker, carrier.combiner),
            samples=_latest(carrier.symbols, 2 * carrier.tracker.count, _HELD_BY_CARRIER),
            phase=carrier.phase,
        ),
        labels=raw.labels[: max(waiting.count, 0)].astype(np.int64),
        unlabelled=max(-waiting.count, 0),
        samples=waiting.samples_taken,
        invalid_samples=offset.invalid,
    )


def install(raw: RawInput, model: FrontEndModel, constellation: Constellation) -> None:
    """Put a model into a new front end."""
    chain, waiting = raw.front_end.memory.state, raw.memory.state
    offset, mixer, clock, carrier = chain.offset, chain.mixer, chain.clock, chain.carrier
    if dispersion := raw.front_end.dispersion:
        held = shaped("dispersed", model.dispersed, range(dispersion.size), 2 * clock.inputs)
        dispersion.held = np.ascontiguousarray(held).view(complex)
    if len(model.further_offsets) != clock.inputs - 1:
        raise mismatch("further_offsets")
    for index, each in enumerate((model.offset, *model.further_offsets)):
        offset.means[2 * index : 2 * index + 2] = each.mean
        offset.swings[index], offset.taken[index] = each.deviation, each.samples
    offset.invalid = model.invalid_samples
    mixer.phase, mixer.steering, mixer.sweep = model.mixer.phase, model.mixer.frequency, model.mixer.sweep
    sums = shaped("matched_filter.outputs", model.matched_filter.outputs, TAPS, 2 * clock.inputs)
    chain.matched.sums[:] = sums.T.ravel()
    chain.matched.position = model.matched_filter.position

    _install_line(clock.tracker, clock.combiner, model.clock.line)
    _refill(clock.samples, model.clock.count, model.clock.samples)
    clock.count, clock.until_next = model.clock.count, model.clock.phase
    clock.next_point[:] = shaped("next_point", np.array(model.clock.next_point), len(clock.next_point))
    _install_line(carrier.tracker, carrier.combiner, model.carrier.line)
    _refill(carrier.symbols, 2 * model.carrier.line.count, model.carrier.samples)
    carrier.phase = model.carrier.phase

    labels = shaped("labels", model.labels, range(len(raw.labels) + 1), *raw.labels.shape[1:])
    raw.labels[: len(labels)] = valid_labels(labels, constellation)
    waiting.count, waiting.samples_taken = len(labels) or -model.unlabelled, model.samples


def _line(tracker: LineTracker, combiner: Combiner) -> Line:
    return Line(
        points=_latest(tracker.points, tracker.count, FRAME * tracker.block),
        count=tracker.count,
        spectrum=tracker.finder.average,
        found=tracker.finder.ever_found,
        frequency=tracker.finder.frequency,
        phase=tracker.phase,
        origin=tracker.origin,
        blocks_heard=tracker.settled,
        blocks_seen=tracker.blocks_seen,
        turns_seen=tracker.turns_seen,
        branches=_branches(tracker, combiner) if combiner.branches > 1 else None,
    )


def _branches(tracker: LineTracker, combiner: Combiner) -> Branches:
    return Branches(
        points=_latest(combiner.points, tracker.count, FRAME * tracker.block),
        weights=combiner.weights,
        anchor=combiner.anchor,
        steps=combiner.steps,
        excess=combiner.excess,
    )


def _install_line(tracker: LineTracker, combiner: Combiner, line: Line) -> None:
    if combiner.branches > 1:
        if line.branches is None:
            raise mismatch("line.branches")
        _refill(combiner.points, line.count, line.branches.points)
        combiner.weights[:] = shaped("branches.weights", line.branches.weights, len(combiner.weights))
        combiner.anchor[:] = shaped("branches.anchor", line.branches.anchor, len(combiner.anchor))
        combiner.steps = line.branches.steps
        combiner.excess[:] = shaped("branches.excess", line.branches.excess, len(combiner.excess))
    finder = tracker.finder
    _refill(tracker.points, line.count, line.points)
    finder.average[:] = shaped("line.spectrum", line.spectrum, finder.size)
    finder.ever_found, finder.frequency = line.found, line.frequency
    tracker.count, tracker.phase, tracker.settled = line.count, line.phase, line.blocks_heard
    tracker.blocks_seen, tracker.turns_seen, tracker.origin = line.blocks_seen, line.turns_seen, line.origin


def _places(ring: Ring, count: int, length: int) -> NDArray[np.intp]:
    """Where the ring holds the last `length` of `count` values."""
    return (np.arange(-length, 0) + (count & ring.mask)) & ring.mask


def _latest(ring: Ring, count: int, most: int) -> NDArray[Any]:
    return ring.values.reshape(-1, 2 * ring.columns).take(_places(ring, count, min(max(count, 0), most)), axis=0)


def _refill(ring: Ring, count: int, values: NDArray[Any]) -> None:
    values = shaped("a signal in the front end", values, range(ring.mask + 2), 2 * ring.columns)
    ring.values.reshape(-1, 2 * ring.columns)[_places(ring, count, len(values))] = values
