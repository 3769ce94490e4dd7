"""Fits a model of a distorting link to the latest symbols: a filter and a target, a table, and the network.

The DFE's filter suits long channels. But it mixes samples, and a mixture of distorted samples depends on more symbols
than a trellis holds, so the raw sample is its rival. Either may show the distortion of symbols that are yet to have
their main tap, which the trellis then takes in so many symbols early.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import NO_LABEL
from unsmear.detectors.network import TAIL
from unsmear.engine.engine import Engine
from unsmear.engine.past import Past
from unsmear.engine.trellis import FILTERED
from unsmear.estimation.cholesky import Complexes
from unsmear.estimation.evidence import SURE
from unsmear.estimation.least_squares import least_squares, ridged, solve, windows
from unsmear.structures.geometry import Geometry
from unsmear.structures.taps import LIVE
from unsmear.supervision.rehearsal import Rehearsal

Doubles = NDArray[Any]

TAUGHT = 0.4
"""The share of known symbols from which they alone are fitted. A loop's training half has more, pilots less."""

_FEWEST = 200  # symbols: fewer show no distortion beyond chance
_ROWS_A_WEIGHT = 12  # with fewer, a fresh filter would be worse than the one in force, which is kept
_WHITENING = 8  # earlier samples from which a raw one is predicted
_NETWORK_ROUNDS, _TABLE_ROUNDS = 4, 2  # each ends with least squares on all that is linear
_NETWORK_COST = 32  # parameters that it is worth on each rail: most of its weights hardly matter
_CELL_PRIOR = 2  # symbols with no miss that each cell starts from
_EARLIER = 0.01  # of the error, which each symbol of lookahead must save: it multiplies the paths to be searched
_FAINTEST = 1e-9  # variance, for a signal with no noise


class Front(NamedTuple):
    """How the samples reach the trellis."""

    lookahead: int
    sample: int = FILTERED
    """The place in the forward window of the raw sample. What earlier ones predict of its noise is taken off."""


class Table(NamedTuple):
    """What is missed in each window of the newest few labels."""

    offsets: Doubles
    counts: Doubles


class Design(NamedTuple):
    """A model, whose arrays have a column for each rail."""

    front: Front
    forward: Doubles
    feedback: Doubles
    biases: Doubles
    variance: float
    cost: int
    """The parameters that were fitted."""
    table: Table
    network: Rehearsal | None = None


class _Regression:
    """Least squares on the columns that a front leaves free."""

    def __init__(self, columns: Doubles, gram: Doubles, free: NDArray[np.intp], pinned: Doubles) -> None:
        self._free, self._pinned, self._columns = free, pinned, columns[:, free]
        self._inverse = np.linalg.inv(ridged(gram[np.ix_(free, free)]))
        self._sums, self.cost = columns @ pinned, len(free) * pinned.shape[1]
        self.misses = self.beyond(self._sums)

    def beyond(self, values: Doubles) -> Doubles:
        beyond: Doubles = values - self._columns @ (self._inverse @ (self._columns.T @ values))
        return beyond

    def weights(self, expected: Doubles) -> Doubles:
        """For all the columns, given what is `expected` besides."""
        weights = self._pinned.copy()
        weights[self._free] = self._inverse @ (self._columns.T @ (expected - self._sums))
        return weights


class Designer:
    def __init__(self, shape: Geometry, engine: Engine, past: Past, samples: Complexes) -> None:
        """`samples` are those of `past`, as the engine's line has them."""
        self._shape, rails = shape, shape.rails
        forward, feedback = engine.structure.forward, engine.structure.feedback
        self._network = engine.detector.soft.branches.network
        known, reach = past.labels != NO_LABEL, self._network.span + TAIL
        labels = np.where(known, past.labels % len(shape.points), shape.constellation.nearest(past.beliefs))
        rows = np.arange(max(past.first, shape.settings.taps // shape.spacing, feedback.count, reach), len(labels))
        rows = rows[: len(rows) - shape.settings.delay]
        if past.known > TAUGHT:  # the decisions after training are those of the linear model, and may well be wrong
            rows = rows[np.convolve(known, np.ones(reach))[rows] == reach]
        self.count = len(rows)
        if self.count < _FEWEST:
            return
        self._windows = np.convolve(labels, 1 << shape.bits * np.arange(reach - 1))[rows]
        line = (samples.view(float) if shape.is_complex else samples.real).ravel()
        seen = windows(line, forward.count)[(rows + shape.settings.delay + 1) * shape.advance - forward.count]
        self._basis = np.eye(forward.count)
        if forward.count * _ROWS_A_WEIGHT > max(self.count, 32 * _ROWS_A_WEIGHT * shape.channels):
            self._basis = forward.weights.generations()[LIVE].reshape(rails, -1)[:, -forward.count :].T.astype(float)
        sent = windows(shape.points[labels].view(np.float32), feedback.count)[(rows + 1) * rails - feedback.count]
        self._symbols = np.column_stack([sent, np.ones(self.count)])
        self._seen, self._columns = seen, np.column_stack([seen @ self._basis, self._symbols])
        self._gram, self._taps = self._columns.T @ self._columns, self._basis.shape[1]
        self._straight = np.linalg.inv(ridged(self._gram[self._taps :, self._taps :])) @ self._symbols.T

    def _fronts(self) -> Iterator[list[Front]]:
        """Those of each kind, by lookahead. A state must hold the main symbol, or the search would be a DFE's."""
        shape = self._shape
        lookaheads = range(max(min(shape.trellis_memory, shape.settings.feedback_taps), 1))
        if self._taps < self._seen.shape[1]:
            yield [Front(0)]
            return
        yield [Front(lookahead) for lookahead in lookaheads]
        if shape.advance == shape.rails:  # a raw sample can stand in for the filter only if it holds the whole symbol
            own = self._gram[: self._taps, -1 - shape.rails : -1].reshape(-1, shape.rails**2)
            peak = int(np.argmax((own**2).sum(axis=1)))
            yield [Front(lookahead, (peak - lookahead) * shape.rails) for lookahead in lookaheads if lookahead <= peak]

    def _regression(self, front: Front) -> _Regression:
        """Its misses are on a scale at which their variance gives the evidence."""
        rails, count = self._shape.rails, self._columns.shape[1]
        pinned = np.zeros((count, rails))
        if front.sample == FILTERED:
            main = count - 1 - (front.lookahead + 1) * rails
            pinned[main : main + rails] = -np.eye(rails)
            return _Regression(self._columns, self._gram, np.r_[:main, count - 1], pinned)
        earlier = np.r_[max(front.sample - _WHITENING * rails, 0) : front.sample, count - 1]
        pinned[front.sample : front.sample + rails] = np.eye(rails)
        pinned /= math.sqrt(self._variance(_Regression(self._columns, self._gram, earlier, pinned).misses))
        return _Regression(self._columns, self._gram, np.r_[earlier[:-1], self._taps : count], pinned)

    def _variance(self, misses: Doubles) -> float:
        return float(np.vdot(misses, misses)) / self.count + _FAINTEST

    def _tabulate(self, misses: Doubles) -> tuple[Table, bool]:
        """The span that best predicts new misses (Akaike), and whether any span explains more than chance would."""
        shape, misses = self._shape, misses - self._symbols @ (self._straight @ misses)
        branches = len(shape.points) ** (shape.trellis_memory + 1)
        columns = (np.ones(self.count), *misses.T)
        finest = np.column_stack([np.bincount(self._windows % branches, column, branches) for column in columns])
        best, most, shown = Table(np.zeros((1, shape.rails)), np.zeros(1)), 0.0, False
        for span in range(1, shape.trellis_memory + 2):
            totals = finest.reshape(-1, len(shape.points) ** span, len(columns)).sum(axis=0)
            counts, sums = totals[:, 0], totals[:, 1:]
            explained = np.sum(sums**2 / np.maximum(counts, 1)[:, None]) * shape.rails / self._variance(misses)
            chance = np.count_nonzero(counts) * shape.rails
            shown |= explained > chance + 2 * math.sqrt(chance * SURE) + 2 * SURE  # Laurent and Massart's bound
            if explained - 2 * chance > most:
                best, most = Table(sums / (counts[:, None] + _CELL_PRIOR), counts), explained - 2 * chance
        return best, shown

    def designs(self) -> tuple[Design, Design] | None:
        """The best for a distorting link and that for a linear one, unless the second should do as well."""
        fronts = list(self._fronts()) if self.count >= _FEWEST else []
        if not any(self._tabulate(self._regression(kind[len(kind) // 2]).misses)[1] for kind in fronts):
            return None  # after a glance, which costs a linear link little
        nothing = np.zeros((1, self._shape.rails))
        linear = self._design(Front(0), self._regression(Front(0)), nothing, Table(nothing, np.zeros(1)), None)
        for has_network in (True, False)[not self._network.width :]:  # faint distortion may be worth only a few cells
            best = min((self._fit(front, has_network) for kind in fronts for front in kind), key=self.expected_error)
            if self.expected_error(best) < self.expected_error(linear):
                return best, linear
        return None

    def expected_error(self, design: Design) -> float:
        """On other symbols than these."""
        overfit = 2 * design.cost / (self.count * self._shape.rails)
        return design.variance * math.exp(overfit + _EARLIER * design.front.lookahead)

    def _fit(self, front: Front, has_network: bool) -> Design:
        regression, rails = self._regression(front), self._shape.rails
        expected, table = np.zeros((self.count, rails)), Table(np.zeros((1, rails)), np.zeros(1))
        network = Rehearsal(self._shape, self._network, self._windows, front.lookahead) if has_network else None
        for left in range(_NETWORK_ROUNDS * bool(network), 0, -1):
            assert network
            network.rehearse(regression.misses - regression.beyond(expected), is_last=left == 1)
            lagged = network.lagged()
            # The network's own output counts as it is, unless the symbols show that it should count otherwise.
            inputs, own = regression.beyond(lagged), np.eye(lagged.shape[1], rails)
            misses = regression.misses - inputs @ own
            tail = own + least_squares(inputs, misses, self._variance(misses))
            expected = lagged @ tail
            network.take_tail(tail)
        misses, tabled = regression.misses - regression.beyond(expected), np.zeros_like(expected)
        if network:
            network.variance = self._variance(misses)
        for _ in range(_TABLE_ROUNDS):
            table = self._tabulate(misses - regression.beyond(tabled) + tabled)[0]
            tabled = table.offsets[self._windows % len(table.offsets)]
            # The filter has spent some of its taps on the distortion, and lets it all through once they are free.
            inputs = regression.beyond(tabled).reshape(-1, 1)
            gain = solve(inputs.T @ inputs, inputs.T @ misses.ravel()).item()
            table, tabled = table._replace(offsets=table.offsets * gain), tabled * gain
        return self._design(front, regression, expected + tabled, table, network)

    def _design(
        self, front: Front, regression: _Regression, expected: Doubles, table: Table, network: Rehearsal | None
    ) -> Design:
        weights, shape = regression.weights(expected), self._shape
        return Design(
            front=front,
            forward=self._basis @ weights[: self._taps],
            feedback=weights[self._taps : -1],
            biases=weights[-1],
            variance=self._variance(self._columns @ weights - expected),
            cost=regression.cost + (int(np.count_nonzero(table.counts)) + _NETWORK_COST * bool(network)) * shape.rails,
            table=table,
            network=network,
        )
