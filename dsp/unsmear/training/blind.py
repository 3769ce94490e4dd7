"""A blind start: decisions from a stretch where the eye has opened, to train on in place of a reference."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import Constellation, Labels, Reference
from unsmear.equalizer import Equalizer
from unsmear.estimation.search import delay_profile, strongest_path
from unsmear.files.samples import Sliceable, centred, columns, excerpt, spans
from unsmear.references.conventions import turned_labels, with_unknown
from unsmear.settings import EqualizerSettings
from unsmear.training.block_filter import blind_decisions
from unsmear.training.design import auxiliary
from unsmear.training.division import Training

BLIND_TRIED = 1 << 16
"""Symbols that a blind equalizer is tried on at once: its eye opens within them, if at all."""

_STEP = 250  # symbols between looks at the equalizer
_TRAINING_STEPS = 8  # steps whose decisions train: as many symbols as train by default
_LEAST_TRIED = 40_000  # symbols: a shorter piece is played again, so that the equalizer has time to converge
_MOST_REPLAYS = 20  # more teach a short piece nothing new
_FITTED_TRAINING = 6000  # of a block filter's decisions train: more than usual, since the filter is long
_LEAST_GAIN = 0.3  # chance gives 0.2 over a step, and a channel of ten equal paths gives this
_AS_CLEAN = 1.05  # the earliest stretch whose EVM is within this of the best is taken
_CURSOR_REACH = 16  # symbols by which a blind filter's delay may have wandered


def blind_training(
    samples: Sliceable, settings: EqualizerSettings, progress: Callable[[float], None]
) -> Training | None:
    """The cleanest locked stretch of the first piece in which the eye opens, or null if it never does."""
    per_symbol = settings.samples_per_symbol
    equalizer = Equalizer(auxiliary(settings), training_symbols=0)
    for start, stop in spans(0, len(samples) // per_symbol, BLIND_TRIED):
        piece = samples[start * per_symbol : stop * per_symbol]
        best, training = np.inf, None
        for _ in range(min(_LEAST_TRIED // (stop - start) + 1, _MOST_REPLAYS)):
            blocks, evms = [], []
            for first, last in spans(0, len(piece), _STEP * per_symbol):
                blocks.append(equalizer.process(piece[first:last]).decisions)
                metrics = equalizer.metrics
                evms.append(metrics.evm if metrics.locked else np.inf)
            decisions = np.concatenate([*blocks, equalizer.flush().decisions], dtype=np.int16)
            for step in np.flatnonzero(np.isfinite(evms)).tolist():
                points = settings.constellation.modulate(decisions[step * _STEP : (step + 1) * _STEP])
                if any(_strongest_gain(piece, per_symbol, step * _STEP, it[:]) < _LEAST_GAIN for it in columns(points)):
                    evms[step] = np.inf
            steps = min(_TRAINING_STEPS, len(evms))
            means = np.convolve(evms, np.ones(steps) / steps, "valid")
            if means.min() < best:
                best, first = means.min(), int(np.argmax(means <= _AS_CLEAN * means.min())) * _STEP
                labels = decisions[first : first + steps * _STEP]
                training = Training(start + first, labels, len(labels))
        # Ever more seldom, since noise costs as much. A block filter would find only one of several streams.
        if not training and settings.outputs == 1 and (start // BLIND_TRIED).bit_count() <= 1:
            opened = blind_decisions(samples, per_symbol, range(start, stop), settings.constellation)
            if opened is not None:
                labels = opened[:_FITTED_TRAINING].astype(np.int16)
                training = Training(start, labels, len(labels))
        if training:
            outputs, constellation = training.outputs, settings.constellation
            return Training.join([_at_main_cursor(each, samples, per_symbol, constellation) for each in outputs])
        progress(stop * per_symbol / len(samples))
    return None


def _strongest_gain(samples: NDArray[Any], per_symbol: int, start: int, points: NDArray[Any]) -> float:
    """The points' best correlation with the samples near their own, at any carrier offset, over all inputs.

    Where the signal is absent, feedback can keep up clean decisions that owe nothing to the samples.
    """
    near = excerpt(samples, (start - _CURSOR_REACH) * per_symbol, (start + len(points) + _CURSOR_REACH) * per_symbol)
    return float(np.sqrt(delay_profile(near, points, per_symbol).sum(axis=1).max()))


def symmetries(labels: Labels | Reference, constellation: Constellation) -> Iterator[Reference]:
    """The labels under each rotation and reflection that a blind equalizer cannot tell from the truth."""
    table = constellation.points
    for mirrored in (table, table.conj()) if constellation.is_complex else (table,):
        for steps in range(constellation.symmetry):
            yield with_unknown(constellation.nearest(mirrored * constellation.turn(steps)))[labels]


def _at_main_cursor(training: Training, samples: Sliceable, per_symbol: int, constellation: Constellation) -> Training:
    """The sequence, moved so that each symbol lies at its strongest sample, and has that sample's sign."""
    reach = min(_CURSOR_REACH, len(training.labels) // 8)
    labels = training.labels[reach : len(training.labels) - reach]
    near = centred(samples[training.start * per_symbol : training.stop * per_symbol])
    lag, _, matched = strongest_path(near, constellation.modulate(labels), per_symbol)
    table = turned_labels(constellation, round(np.angle(matched.gain) / (2 * np.pi) * constellation.symmetry))
    return Training(training.start + lag // per_symbol, with_unknown(table)[labels], len(labels))
