"""Checks a reference that has been found against the recording's own clean decisions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unsmear.constellation import NO_LABEL, Reference
from unsmear.estimation.search import COHERENT_SYMBOLS
from unsmear.files.samples import Sliceable, cyclic
from unsmear.references.alignment import Alignment
from unsmear.references.patterns import (
    Pattern,
)
from unsmear.references.straightening import straightened
from unsmear.settings import EqualizerSettings
from unsmear.training.blind import BLIND_TRIED, blind_training, symmetries
from unsmear.training.block_filter import BLIND_REACH, blind_decisions, clean_decisions
from unsmear.training.division import Training

CHECKED = 2 * COHERENT_SYMBOLS
"""The symbols on which clean decisions are compared with the reference."""

_FEWEST_CHECKED = 400  # with fewer, the filter that cleans them is too short to help
_CHECKED_PARTS = 8  # all must disagree, since a slip or a fade spoils only some
_MOST_DISAGREEMENT = 0.1  # of clean decisions: several times what noise or injected errors explain
_FEWEST_OF_A_LABEL = 16  # clean decisions that must nearly all disagree, to show that one label is mapped elsewhere


class Find(NamedTuple):
    pattern: Pattern
    place: Alignment


def agrees(samples: Sliceable, per_symbol: int, find: Find) -> bool | None:
    """Whether the clean decisions of a filter that is fitted to a find agree with it; null if there are none."""
    start, sent = _checked_labels(find)
    if np.count_nonzero(sent != NO_LABEL) < max(len(sent) / 2, _FEWEST_CHECKED):
        return None
    upright = straightened(samples, per_symbol, find.place)
    decided = clean_decisions(upright, per_symbol, start, sent, find.pattern.constellation, find.pattern.period)
    if decided is None:
        return None
    compared = (sent != NO_LABEL) & (decided != NO_LABEL)
    counts, wrong = np.bincount(sent[compared]), np.bincount(sent[compared], (sent != decided)[compared])
    elsewhere = (counts >= _FEWEST_OF_A_LABEL) & (wrong > (1 - _MOST_DISAGREEMENT) * counts)
    return _agree_somewhere(sent, decided) and not elsewhere.any()


def is_contradicted(samples: Sliceable, settings: EqualizerSettings, find: Find) -> bool:
    """Whether clean decisions disagree with a find. One that fits too poorly to guide a filter meets a blind one."""
    per_symbol = settings.samples_per_symbol
    if (verdict := agrees(samples, per_symbol, find)) is not None:
        return not verdict
    sent, constellation = _checked_labels(find)[1], find.pattern.constellation
    if constellation.bits == 1 or np.count_nonzero(sent != NO_LABEL) < _FEWEST_CHECKED:
        return False
    upright, pattern = straightened(samples, per_symbol, find.place), find.pattern
    guides = _blind_guides(upright, settings, find.place.present)
    for guide in guides:
        decided = clean_decisions(upright, per_symbol, guide.start, guide.labels, constellation, pattern.period)
        if decided is None:
            return False
        first, count = guide.start - find.place.offset, min(len(decided), len(sent))
        told, shifts = cyclic(pattern.labels, first, first + count), range(-BLIND_REACH, BLIND_REACH + 1)
        poses = symmetries(decided, constellation)
        if any(_agree_somewhere(told, np.roll(pose, shift)[:count]) for pose in poses for shift in shifts):
            return False
    return bool(guides)


def _blind_guides(samples: Sliceable, settings: EqualizerSettings, present: range) -> list[Training]:
    """Decisions on each stream that owe nothing to a reference, from where one is present; or none."""
    step = settings.samples_per_symbol
    if settings.outputs == 1:
        guide = blind_decisions(samples, step, range(present.start, len(samples) // step), settings.constellation)
        return [] if guide is None else [Training(present.start, guide.astype(np.int16), len(guide))]
    training = blind_training(
        samples[present.start * step : present[:BLIND_TRIED].stop * step], settings, lambda _: None
    )
    return replace(training, start=present.start + training.start).outputs if training else []


def _checked_labels(find: Find) -> tuple[int, Reference]:
    stretch, offset = find.place.present[:CHECKED], find.place.offset
    return stretch.start, cyclic(find.pattern.labels, stretch.start - offset, stretch.stop - offset)


def _agree_somewhere(sent: Reference, decided: Reference) -> bool:
    wrong = (sent != decided)[(sent != NO_LABEL) & (decided != NO_LABEL)]
    return any(part.sum() <= _MOST_DISAGREEMENT * len(part) for part in np.array_split(wrong, _CHECKED_PARTS))
