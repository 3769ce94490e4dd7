"""Lets the reference settle what a start with no known symbols cannot tell: rotation, mirror, order and place.

It is settled once, in what the equalizer starts from, so it holds for the whole output.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unsmear.constellation import NO_LABEL, Constellation, Reference
from unsmear.files.samples import Lazy, Sliceable, backwards, columns
from unsmear.recording.decoding import Pass
from unsmear.recording.scoring import most_wrong
from unsmear.settings import EqualizerSettings, as_complex
from unsmear.training.blind import BLIND_TRIED, symmetries
from unsmear.training.design import auxiliary, sized_filter
from unsmear.training.division import UNTRAINED, Training

_COMPARED = 2000  # symbols: as many as train by default
_FEWEST_SHARED = 64  # symbols of a blind start that lie in the reference, and show their pose even in noise
_SHIFT_REACH = 3  # symbols by which a reference may put the strongest sample elsewhere


class _Pose(NamedTuple):
    """How one of the outputs lies against one stream that was sent."""

    output: int
    symmetry: int
    """Its index among `symmetries`."""
    shift: int
    wrong: float
    """The share of the symbols that then disagree."""


def settled_training(
    samples: Sliceable, settings: EqualizerSettings, training: Training | None, sent: Sliceable, present: range
) -> Training | None:
    """A blind start's decisions, posed as the labels that were `sent`, which are `present` in that stretch.

    In much noise it never locks. The last decisions on the reference then serve, if they fit it.
    """
    constellation = settings.constellation
    if training:
        poses = _best_poses(_carried(samples, settings, training, present), sent, constellation)
    else:
        start = replace(UNTRAINED, start=max(present.stop - BLIND_TRIED, 0))
        training = _decided(samples, auxiliary(settings), start, present[-_COMPARED:])
        poses = _best_poses(training, sent, constellation)
        if any(pose.wrong > most_wrong(constellation) for pose in poses):
            return None
    symbols = len(samples) // settings.samples_per_symbol
    return Training.join([_posed(training, pose, symbols, constellation) for pose in poses])


def settled_taps(samples: Sliceable, settings: EqualizerSettings, sent: Sliceable, present: range) -> EqualizerSettings:
    """The settings, with their `initial_taps` turned so that the decisions lie as the labels that were `sent`."""
    constellation = settings.constellation
    poses = _poses(_decided(samples, settings, UNTRAINED, present[:_COMPARED]), sent, constellation)
    pose = min((pose for pose in poses if pose.symmetry < constellation.symmetry), key=lambda pose: pose.wrong)
    return settings.replace(initial_taps=as_complex(settings.initial_taps or ()) * constellation.turn(pose.symmetry))


def _carried(samples: Sliceable, settings: EqualizerSettings, training: Training, present: range) -> Training:
    """Decisions in the same pose as `training`, at the nearest place that has the reference."""
    if min(training.stop, present.stop) - max(training.start, present.start) >= min(len(present), _FEWEST_SHARED):
        return training
    if present.start > training.start:
        return _decided(samples, sized_filter(samples, training, settings), training, present[:_COMPARED])
    symbols = len(samples) // settings.samples_per_symbol
    earlier = range(symbols - present.stop, symbols - present.start)
    return _carried(backwards(samples), settings, training.backwards(symbols), earlier).backwards(symbols)


def _decided(samples: Sliceable, settings: EqualizerSettings, training: Training, stretch: range) -> Training:
    """What an equalizer that starts from `training` decides in a later stretch."""
    cut = Lazy(stretch.stop * settings.samples_per_symbol, lambda start, stop: samples[start:stop])
    blocks = Pass.of(settings, cut, training, None, None).blocks(stretch.start)
    return Training(stretch.start, np.concatenate([block.decisions for block in blocks], dtype=np.int16), len(stretch))


def _best_poses(decided: Training, sent: Sliceable, constellation: Constellation) -> Sequence[_Pose]:
    """One for each stream that was sent."""
    return [min(_poses(decided, stream, constellation), key=lambda pose: pose.wrong) for stream in columns(sent)]


def _poses(decided: Training, sent: Sliceable, constellation: Constellation) -> Iterator[_Pose]:
    """Every one, the least shifted first."""
    for shift in sorted(range(-_SHIFT_REACH, _SHIFT_REACH + 1), key=abs):
        for output, own in enumerate(decided.outputs):
            moved = _within(replace(own, start=own.start + shift), len(sent))
            told = sent[moved.start : moved.stop]
            known = told != NO_LABEL
            for index, labels in enumerate(symmetries(moved.labels, constellation)):
                yield _Pose(output, index, shift, np.mean(labels[known] != told[known]) if known.any() else 1)


def _posed(training: Training, pose: _Pose, symbols: int, constellation: Constellation) -> Training:
    own = training.outputs[pose.output]
    labels: Reference = list(symmetries(own.labels, constellation))[pose.symmetry]
    return _within(Training(own.start + pose.shift, labels, own.distinct), symbols)


def _within(training: Training, symbols: int) -> Training:
    """Without what a shift has moved beyond the ends of the recording."""
    start = max(training.start, 0)
    return replace(training, start=start, labels=training.labels[start - training.start : symbols - training.start])
