"""Designs the trellis, once, from its recorded training symbols: its table, its filter, and whether the network counts.

The shortening filter suits linear and long channels. But it mixes samples, and a mixture of distorted samples depends
on more symbols than the trellis holds. A short nonlinear channel is therefore better served by the raw sample, and a
longer one by the network.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.detectors.table import CELL, COUNT, OFFSET, VARIANCE
from unsmear.engine.trellis import Trellis
from unsmear.estimation.least_squares import windows
from unsmear.jit.memory import is_a
from unsmear.structures.geometry import Geometry
from unsmear.structures.network import NetworkAhead
from unsmear.structures.taps import INITIAL, LIVE

Doubles = NDArray[Any]
Indices = NDArray[np.intp]

_FEWEST = 200  # trained symbols: fewer show no distortion beyond chance
_RAW_SHIFTS = range(-2, 7)  # samples from a symbol's own to the first that it reaches
_REACH = 8  # symbols on either side of a sample from which it is rebuilt without noise
_MOST_REFITTED, _ROWS_A_WEIGHT = 128, 8  # beyond either, a fit takes too long or is too noisy, and tracking does it
_WORTHWHILE = 0.01  # the share of the misses' power that a table or a network must explain
_CHANCE = 16  # over the symbols: a share that chance explains once in 15,000 times
_LONGEST_EVENT = 4  # symbols, in the search for the nearest wrong sequence
_CELL_PRIOR = 2  # symbols with no miss that each cell starts from
_CELL_INERTIA = 8  # further symbols that each counts as once it tracks, so that one wrong decision cannot move it far
_MOST_LAYER_GAIN = 2  # a layer that needs more has learnt next to nothing
_LATER = 0.05  # nats of error rate that each later shift is worth
_TRIED_ERRORS = 2048  # symbols at which a mistake is tried: enough to meet each likely one
_LARGEST = 1e4  # recorded sample or miss: beyond any signal's
_ACQUIRING = 1 / 4  # of the training, in which the misses are those of a filter that is still far off
_CLUE_CHANCE = 3  # times the share of the misses that a clue explains by chance on average
_FAINTEST_TARGET = 1e-3  # below which a sample holds no signal, and is scaled up no further
_TINY = 1e-12  # for a signal with no noise
_RIDGE = 1e-6  # it keeps equations solvable, and biases nothing


@dataclass
class _Table:
    """What a linear target misses, for each window of the newest few symbols."""

    offsets: Doubles
    counts: Doubles
    variance: float
    """What is left, on a symbol that the table has not seen."""


@dataclass
class _Candidate:
    """A front for the trellis: the filter as it stands (`shift` is None) or one raw sample."""

    shift: int | None
    target: Doubles
    """A row for each input of a branch and one for a constant, a column for each rail."""
    table: _Table
    error_rate: float
    complete: bool = False
    """Its misses are only noise, so it tells all that there is to know."""


def design_trellis(shape: Geometry, structure: Any, trellis: Trellis) -> bool:
    """Close the record and install the best design. Returns whether the channel has turned out nonlinear."""
    design, trellis.record.open, trellis.stale = _Design(shape, structure, trellis), False, True
    examined = len(design.rows) >= _FEWEST
    distorted, layer_gain = design.apply() if examined else (False, 0.0)
    if is_a(structure, NetworkAhead):
        structure.approve(layer_gain, rest=examined and not distorted and shape.settings.supervised)
    return distorted


def undo_design(shape: Geometry, structure: Any, trellis: Trellis) -> None:
    """Go back to the filter and a linear target, and record anew."""
    structure.forward.adapts[-structure.forward.count :] = 1
    structure.products.adapts[structure.products.width - structure.products.count :] = 1
    structure.feedback.adapts[-shape.rails :] = 0
    if trellis.pinned:
        for learnt in (structure.forward.weights, structure.feedback.weights, structure.biases):
            learnt.generations()[:INITIAL] = learnt.generations()[INITIAL]
    trellis.table.cells, trellis.record.count, trellis.record.open, trellis.pinned = 1, 0, True, False


def pin_filter(shape: Geometry, structure: Any, trellis: Trellis) -> None:
    """Hold the forward weights and let the whole target adapt. `taps` goes on giving the weights as they are now."""
    feedback = structure.feedback.unpadded(shape.rails)[LIVE, :, 1:]
    trellis.dfe[:] = np.concatenate([structure.forward.unpadded(shape.channels)[LIVE].ravel(), feedback.ravel()])
    structure.forward.adapts[:] = structure.products.adapts[:] = 0
    structure.forget_pending()
    structure.feedback.adapts[-shape.rails :] = 1
    structure.acquiring, trellis.pinned = False, True


def coding_gain(target: Doubles, is_complex: bool) -> float:
    """The squared distance of the nearest wrong sequence behind this target, over that of the nearest wrong point."""
    margin = np.zeros(_LONGEST_EVENT - 1)
    shifted = windows(np.concatenate([margin, target, margin]), len(target) + len(margin))[::-1]
    return float((abs(_error_events(is_complex) @ shifted) ** 2).sum(axis=1).min())


@cache
def _error_events(is_complex: bool) -> Doubles:
    """The short sequences of errors to neighbouring points, up to a rotation."""
    steps = (0, 1, -1, 1j, -1j) if is_complex else (0, 1, -1)
    return np.array([(1, *rest) for rest in product(steps, repeat=_LONGEST_EVENT - 1)], complex)


def _gram(inputs: Doubles, ridge: float) -> Doubles:
    gram: Doubles = inputs.T @ inputs + ridge * np.eye(inputs.shape[1])
    return gram


def _least_squares(inputs: Doubles, outputs: Doubles, ridge: float = _RIDGE) -> Doubles:
    return np.linalg.solve(_gram(inputs, ridge), inputs.T @ outputs)


class _Design:
    def __init__(self, shape: Geometry, structure: Any, trellis: Trellis) -> None:
        self.shape, self.structure, self.trellis, record = shape, structure, trellis, trellis.record
        self.size, self.rails = len(shape.points), shape.rails
        order = np.arange(max(record.count - record.capacity, 0), max(record.count, 0)) % record.capacity
        self.samples, self.misses = (
            np.clip(np.nan_to_num(values.reshape(record.capacity, -1)[order].astype(float)), -_LARGEST, _LARGEST)
            for values in (record.samples, record.misses)
        )
        self.labels = record.labels[order].astype(np.intp) % self.size
        self.margin = max(_REACH, -(-shape.settings.taps // shape.spacing), shape.settings.feedback_taps)
        rows = np.flatnonzero(record.trained[order])
        first = max(min(record.count, record.capacity) - int(record.count * (1 - _ACQUIRING)), self.margin)
        self.rows = rows[(rows >= first) & (rows < len(order) - self.margin)]

    def apply(self) -> tuple[bool, float]:
        """Returns whether the channel is nonlinear, and the weight that the hidden layer deserves."""
        shape, trellis, rows = self.shape, self.trellis, self.rows
        self.inputs = np.vstack(
            [trellis.target.digits.reshape(trellis.target.inputs, -1), np.ones(trellis.table.branches)]
        ).T
        ages = range(shape.trellis_memory + 1)
        self.branches: Indices = np.sum([np.roll(self.labels, age) << age * shape.bits for age in ages], axis=0)
        self.points = points = shape.points[self.labels].view(np.float32).astype(float)
        around = windows(np.pad(points, _REACH * self.rails), (2 * _REACH + 1) * self.rails)[:: self.rails]
        self.around = np.column_stack([around[rows], np.ones(len(rows))])
        """For each row, the symbols on either side, and a constant."""
        self.around_inverse = np.linalg.inv(_gram(self.around, _RIDGE))
        misses = self.misses[rows, : self.rails]
        # One raw sample can stand in for the filter only if it holds the whole symbol.
        shifts = [shift for shift in _RAW_SHIFTS if shift in shape.shifts() and shape.advance == self.rails]
        response = self._response(self.samples[rows])
        self.rebuilt = around @ response[:-1] + response[-1]
        """The samples as a linear channel would make them, with no noise."""
        # A sample shows distortion best where the window holds most of the symbols that make it.
        energies = np.convolve((response[:-1] ** 2).reshape(2 * _REACH + 1, -1).sum(axis=1), np.ones(len(ages)))
        likeliest = sorted(shifts, key=lambda shift: -energies[_REACH - shift])[:2]
        clues = [self._nonlinear(misses), *((self.samples - self.rebuilt)[rows + shift] for shift in likeliest)]
        tabled = any(len(self._tabulate(self.branches[rows], clue).offsets) > 1 for clue in clues)
        if not tabled and not self._layer_is_useful(misses, 1):
            return False, 0.0
        misses, layer_gain = self._refit(misses, np.zeros_like(misses))
        if self._layer_is_useful(misses, len(self._tabulate(self.branches[rows], misses).offsets)):
            misses, layer_gain = self._refit(self.misses[rows, : self.rails], self._respond(self.samples))
        candidates = [self._filtered(misses), *map(self._raw, shifts)]
        best, scale = min(candidates, key=lambda candidate: (not candidate.complete, candidate.error_rate)), 1.0
        if best.shift is not None:
            scale = 1 / max(np.sqrt(np.sum(best.target[:-1] ** 2) / self.rails), _FAINTEST_TARGET)
            self._pass_sample(shape.sample_place(best.shift), best.target * scale, scale)
        generations = trellis.table.weights.values.reshape(-1, trellis.table.branches, CELL)
        cells = generations[:INITIAL, : len(best.table.counts)]
        cells[..., OFFSET : OFFSET + self.rails] = scale * best.table.offsets
        cells[..., VARIANCE], cells[..., COUNT] = scale**2 * best.table.variance, best.table.counts + _CELL_INERTIA
        trellis.table.cells, trellis.primed = len(best.table.counts), False  # what is in flight is filtered again
        return True, layer_gain if best.shift is None else 0.0

    def _response(self, values: Doubles) -> Doubles:
        response: Doubles = self.around_inverse @ (self.around.T @ values)
        return response

    def _nonlinear(self, values: Doubles) -> Doubles:
        """Less what is linear in the symbols, such as the shrinkage of a least-squares filter."""
        nonlinear: Doubles = values - self.around @ self._response(values)
        return nonlinear

    def _refit(self, misses: Doubles, bends: Doubles) -> tuple[Doubles, float]:
        """Fit the filter again, together with a table and the layer's outputs, since alone it has spent its taps on
        distortion that those now take. Returns its misses, and the layer's weight.
        """
        shape, structure, rows, rails = self.shape, self.structure, self.rows, self.rails
        forward, feedback = structure.forward, structure.feedback
        if structure.has_products or forward.count + feedback.count > min(_MOST_REFITTED, len(rows) / _ROWS_A_WEIGHT):
            return misses + bends, float(bends.any())
        span = max(1, min(shape.trellis_memory + 1, int(np.log2(len(rows) / _ROWS_A_WEIGHT)) // shape.bits))
        cells = self.size**span
        past = windows(self.points, feedback.count)[(rows + 1) * rails - feedback.count]
        own = past[:, -rails:]
        inputs = np.column_stack(
            [self._windows(self.samples, 0, forward.count), past[:, :-rails], np.ones(len(rows)), bends]
        )
        # The table may take all that depends on its window, but for the symbol's own tap and the mean.
        kept = np.column_stack([own, np.ones(len(rows))])
        free = self._beyond_table(inputs, cells) + kept @ _least_squares(kept, inputs)
        free[:, max(forward.count, inputs.shape[1] - span * rails - 1) : -rails - 1] = 0  # symbols that it holds
        weights = _least_squares(free, own, 1 / structure.solver.prior)
        gain = float(np.clip(np.trace(weights[-rails:]) / rails, 0, _MOST_LAYER_GAIN))
        weights[-rails:] = gain * np.eye(rails)
        # Of the past symbols that the table holds, it would leave the feedback nothing.
        outputs = inputs @ weights - own
        fed_back = slice(forward.count, -rails)
        weights[fed_back] -= _least_squares(inputs[:, fed_back], outputs)
        forward.weights.generations()[LIVE].reshape(rails, -1)[:, -forward.count :] = weights[: forward.count].T
        fed = feedback.weights.generations()[LIVE].reshape(rails, -1)
        fed[:, feedback.width - feedback.count : -rails] = weights[forward.count : -rails - 1].T
        structure.biases.values[:rails] = weights[-rails - 1]
        return inputs @ weights - own, gain

    def _beyond_table(self, values: Doubles, cells: int) -> Doubles:
        cell = self.branches[self.rows] % cells
        means = self._sums(cell, values, cells) / np.maximum(np.bincount(cell, minlength=cells), 1)[:, None]
        beyond: Doubles = values - means[cell]
        return beyond

    def _windows(self, samples: Doubles, newer: int, count: int) -> Doubles:
        """For each row, so many floats of its forward window, before the `newer` last."""
        ends = (self.rows + self.shape.settings.delay + 1) * self.shape.advance - newer
        return np.asarray(windows(samples.ravel(), count)[ends - count])

    def _layer_is_useful(self, misses: Doubles, cells: int) -> bool:
        """Whether a hidden layer has learnt distortion that the table cannot.

        Its squared error is no guide, since it can lower that by hiding noise. But on samples that are rebuilt from the
        symbols, with no noise, its output depends on the symbols alone: what that explains of the misses is distortion.
        """
        if not is_a(self.structure, NetworkAhead):
            return False
        claimed, missed = (
            self._beyond_table(self._nonlinear(each), cells) for each in (self._respond(self.rebuilt), misses)
        )
        agreement = -np.sum(claimed * missed) / np.sqrt(np.sum(claimed**2) * np.sum(missed**2) + _TINY**2)
        return bool(agreement > np.sqrt(_WORTHWHILE + _CHANCE / misses.size))

    def _respond(self, samples: Doubles) -> Doubles:
        layer = self.structure.hidden
        newer = max(0, min(layer.focus, self.structure.forward.count - layer.seen))
        outputs: Doubles = layer.respond(self._windows(samples, newer, layer.seen))
        return outputs

    def _filtered(self, misses: Doubles) -> _Candidate:
        feedback = np.nan_to_num(self.structure.feedback.weights.generations()[LIVE].reshape(self.rails, -1))
        target = np.vstack([-feedback[:, -self.trellis.target.inputs :].T, np.zeros(self.rails)])
        table = self._tabulate(self.branches[self.rows], misses)
        return _Candidate(None, target, table, self._error_rate(target, table))

    def _raw(self, shift: int) -> _Candidate:
        rows = self.rows
        samples, branches = self.samples[rows + shift], self.branches[rows]
        target = _least_squares(self.inputs[branches], samples)
        misses = samples - self.inputs[branches] @ target
        table = self._tabulate(branches, misses)
        misses -= table.offsets[branches % len(table.offsets)]
        complete = table.variance < np.mean(samples**2) * self.rails / 2 and self._only_noise(misses, rows)
        # Of shifts that all hold the channel, the latest needs the shortest span.
        return _Candidate(shift, target, table, self._error_rate(target, table) - _LATER * shift, complete)

    def _only_noise(self, misses: Doubles, rows: Indices) -> bool:
        """Whether neither the last miss nor the two symbols on each side of the window explain any of these misses."""
        reach = 2 * self.rails
        older = self.inputs[self.branches[rows - 2], :reach]
        newer = self.inputs[self.branches[rows + 2], -1 - reach : -1]
        clues = np.hstack([older, newer, np.roll(misses, 1, axis=0)])
        explained = clues @ _least_squares(clues, misses)
        chance = _CLUE_CHANCE * clues.shape[1] / len(misses)
        return bool(np.sum(explained**2) < (_WORTHWHILE + chance) * np.sum(misses**2))

    @staticmethod
    def _sums(cell: Indices, values: Doubles, cells: int) -> Doubles:
        return np.stack([np.bincount(cell, rail, cells) for rail in values.T], axis=1)

    def _tabulate(self, branches: Indices, misses: Doubles) -> _Table:
        """The span that best predicts each symbol's miss from all the others'. A longer one must earn its cells."""
        best = _Table(np.zeros((1, self.rails)), np.array([len(branches)]), float(np.mean(misses**2) * self.rails))
        # Each branch's count, sum of squares and sums. A shorter span's cells are sums of branches.
        columns = np.column_stack([np.ones(len(misses)), (misses**2).sum(axis=1), misses])
        finest, cells = self._sums(branches, columns, len(self.inputs)), self.size
        while cells <= len(finest):
            totals = finest.reshape(-1, cells, columns.shape[1]).sum(axis=0)
            counts, squares, sums = totals[:, 0], totals[:, 1], totals[:, 2:]
            others = counts - 1 + _CELL_PRIOR
            left = (others + 1) ** 2 * squares - (2 * (others + 1) - counts) * (sums**2).sum(axis=1)
            variance = float(left @ others**-2) / len(misses)
            if variance < (1 - _WORTHWHILE - _CHANCE / 2 / misses.size) * best.variance:
                best = _Table(sums / (counts[:, None] + _CELL_PRIOR), counts, variance)
            cells *= self.size
        return best

    def _error_rate(self, target: Doubles, table: _Table) -> float:
        """The Chernoff bound on mistaking the training symbols for the same with one or two of them changed."""
        count, size = len(self.inputs), self.size
        means = self.inputs @ target + np.resize(table.offsets, (count, self.rails))
        span = (len(target) - 1) // self.rails
        sent = windows(self.branches[_REACH:][:_TRIED_ERRORS], span + 1)
        random = np.random.default_rng(0)
        changes = random.integers(1, size, len(sent)) * size + random.integers(size, size=len(sent))
        mistaken = sent ^ ((changes[:, None] * size ** np.arange(span + 1) // size) % count)
        distances = np.sum((means[sent] - means[mistaken]) ** 2, axis=(1, 2))
        exponents = -distances * self.rails / (8 * table.variance + _TINY)
        return float(np.logaddexp.reduce(exponents))

    def _pass_sample(self, place: int, target: Doubles, scale: float) -> None:
        """Make the filter pass one sample, scaled so that the target has unit energy."""
        structure, rails = self.structure, self.rails
        pin_filter(self.shape, structure, self.trellis)
        learnt = structure.forward.weights, structure.feedback.weights, structure.products.weights, structure.biases
        forward, feedback, products, biases = (each.generations()[LIVE].reshape(rails, -1) for each in learnt)
        forward[:] = feedback[:] = products[:] = biases[:] = 0
        forward[:, place : place + rails] = scale * np.eye(rails)
        feedback[:, -self.trellis.target.inputs :], biases[0, :rails] = -target[:-1].T, -target[-1]
