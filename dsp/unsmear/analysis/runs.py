"""Seeded runs of one detector on one link: the tasks that a sweep hands to its workers."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from unsmear.analysis.bounds import EDGE, Yardstick, bit_errors, yardstick_errors
from unsmear.analysis.matching import matched
from unsmear.constellation import NO_LABEL, Constellation, Labels
from unsmear.equalizer import Equalizer
from unsmear.link.link import Link
from unsmear.link.settings import LinkSettings
from unsmear.results import Block
from unsmear.settings import EqualizerSettings
from unsmear.structures.defaults import resolve

Detector = EqualizerSettings | Yardstick
Curve = NDArray[np.float64]

MAX_TRAINING_SYMBOLS = 10**7
"""A run is held in memory whole."""

_CHECKPOINTS = 100  # enough for a smooth curve
_SEED_BITS = 53  # as many as JSON holds exactly


def suited(equalizer: EqualizerSettings, link: LinkSettings) -> EqualizerSettings:
    """The equalizer's settings, filled in for the link's signal, unless they ask for one that it does not send."""
    named = equalizer.model_dump(exclude_defaults=True)
    return resolve(matched(equalizer.replace(complex_samples=None), link, named))


def checkpoints(symbols: int) -> NDArray[np.int64]:
    """Counts of symbols from 1 to `symbols`, evenly spaced on a logarithmic axis."""
    return np.unique(np.geomspace(1, symbols, _CHECKPOINTS).round().astype(np.int64))


def scored_symbols(detector: Detector, link: LinkSettings, symbols: int) -> int:
    """How many symbols a run scores: all of each output but the pilots. A yardstick has one output and no pilots."""
    if isinstance(detector, str):
        return symbols
    return link.outputs * int(np.count_nonzero(~link.pilot_mask(detector.training_symbols, symbols)))


def count_errors(detector: Detector, link: LinkSettings, symbols: int, runs: range) -> list[int]:
    """The bit errors of each run, in the `symbols` that follow its training."""
    if isinstance(detector, str):
        return [yardstick_errors(detector, link.replace(seed=_seed(link.seed, run)), symbols) for run in runs]
    errors, training = [], detector.training_symbols
    data = ~link.pilot_mask(training, symbols)
    for equalizer, source in _fresh_pairs(detector, link, runs):
        block, labels = _receive(equalizer, source, training + symbols + EDGE)
        decisions = Block.join([block, equalizer.flush()]).decisions
        if equalizer.metrics.phase_ambiguous:
            decisions = _best_match(decisions, labels, link.constellation)
        errors.append(bit_errors(decisions[training:-EDGE][data], labels[training:-EDGE][data]))
    return errors


def sum_curves(settings: EqualizerSettings, link: LinkSettings, symbols: int, runs: range) -> tuple[Curve, Curve]:
    """Sums over the runs of each symbol's squared error, and of the step size at each checkpoint."""
    edges = checkpoints(symbols)
    squared_errors, steps = np.zeros(symbols), np.zeros(len(edges))
    for equalizer, source in _fresh_pairs(settings, link, runs):
        pieces, step_at = [], {}
        for count in np.diff([0, *edges, symbols + EDGE]):
            metrics = equalizer.metrics
            step_at[metrics.symbols] = metrics.step_size
            pieces.append(_receive(equalizer, source, count))
        blocks, labels = zip(*pieces, strict=True)
        output = Block.join([*blocks, equalizer.flush()])
        steps += np.interp(edges, list(step_at), list(step_at.values()))  # decisions trail the samples
        # After a blind start the sent symbols are known only up to a rotation and a shift.
        truth = output.decisions if equalizer.metrics.phase_ambiguous else np.concatenate(labels)
        errors = link.constellation.points[truth[:symbols]] - output.soft[:symbols]
        squared_errors += np.mean(abs(errors.reshape(symbols, -1)) ** 2, axis=1)
    return squared_errors, steps


def _receive(equalizer: Equalizer, source: Link, count: int) -> tuple[Block, Labels]:
    """The output for the link's next symbols, and their labels, of which the equalizer sees training and pilots."""
    training = max(equalizer.settings.training_symbols - source.symbols, 0)
    samples, labels = source.generate(count)
    if (pilots := source.pilots(count)) is None:
        return equalizer.process(samples, labels[:training]), labels
    known = labels.astype(np.int16)
    known[training:][~pilots[training:]] = NO_LABEL
    return equalizer.process(samples, known, pilots), labels


def _seed(seed: int, run: int) -> int:
    return int(np.random.SeedSequence([seed, run]).generate_state(1, np.uint64)[0]) >> 64 - _SEED_BITS


def _fresh_pairs(settings: EqualizerSettings, link: LinkSettings, runs: range) -> Iterator[tuple[Equalizer, Link]]:
    """New weights, symbols and noise for each run. Every detector meets the same ones, so comparisons are paired."""
    for run in runs:
        yield Equalizer(settings, seed=_seed(settings.seed, run)), Link(link, seed=_seed(link.seed, run))


def _best_match(decisions: Labels, labels: Labels, constellation: Constellation) -> Labels:
    """Blind decisions, with their outputs in the order that best matches the streams that were sent."""
    decided, sent = (each.reshape(len(each), -1).T for each in (decisions, labels))
    matches = (
        np.column_stack([_resolve_ambiguity(one, its, constellation) for one, its in zip(order, sent, strict=True)])
        for order in permutations(decided)
    )
    return min((match.reshape(labels.shape) for match in matches), key=lambda match: bit_errors(match, labels))


def _resolve_ambiguity(decisions: Labels, labels: Labels, constellation: Constellation) -> Labels:
    """Blind decisions, under the shift, mirroring and rotation that best match the end of the message."""
    table = constellation.points
    reach = EDGE // 4
    sent, decided = table[labels[-EDGE + reach : -reach]], table[decisions[-EDGE:]]
    matches = np.array([np.correlate(version, sent) for version in (decided, decided.conj())])
    mirrored, lag = np.unravel_index(abs(matches).argmax(), matches.shape)
    rotation = matches[mirrored, lag].conj() / abs(matches[mirrored, lag])
    relabelled = constellation.nearest(rotation * (table.conj() if mirrored else table))
    return np.roll(relabelled[decisions], reach - lag)
