"""Puts a design for a distorting link into a trellis and the structure ahead of it, and takes it out again."""

from functools import cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.detectors.table import CELL, COUNT, OFFSET, VARIANCE
from unsmear.engine.engine import Engine
from unsmear.engine.trellis import FILTERED
from unsmear.estimation.least_squares import windows
from unsmear.jit.sharing import link
from unsmear.structures.geometry import Geometry
from unsmear.structures.linear import TRUSTED_FOR
from unsmear.structures.taps import INITIAL, LIVE
from unsmear.supervision.distortion import Design, Front

_CELL_INERTIA = 32  # symbols that a cell counts as before it has seen any, so that a few cannot move it far
_LONGEST_EVENT = 4  # symbols, in the search for the nearest wrong sequence


def set_front(shape: Geometry, engine: Engine, front: Front, distorted: bool) -> None:
    """Choose the weights that learn. Those that do not fix the scale, and keep least squares from collapsing."""
    structure, trellis, rails = engine.structure, engine.detector, shape.rails
    forward, feedback, products = structure.forward, structure.feedback, structure.products
    trellis.lookahead, trellis.sample = front
    forward.adapts[-forward.count :] = front.sample == FILTERED or np.arange(forward.count) < front.sample
    feedback.adapts[-feedback.count :] = 1
    feedback.adapts[-(front.lookahead + 1) * rails :] = front.sample != FILTERED
    products.adapts[products.width - products.count :] = not distorted
    # No filter would make up for a change of gain, so a raw sample keeps the level at which it was fitted.
    engine.intake.level.aim = 1 if front.sample == FILTERED else engine.intake.level.power
    network = trellis.soft.branches.network
    engine.status.distorted = trellis.table.in_use = distorted
    network.awake, network.due, network.history[:] = distorted and bool(network.outer.any()), 0, 0
    if network.awake:
        link(network)
    trellis.pruned.make_room(front.lookahead > 0)
    trellis.primed, trellis.stale = False, True  # what is in flight is filtered again


def install_design(shape: Geometry, engine: Engine, design: Design, linear: Design) -> None:
    """`linear` is the DFE that `taps` and `feedback_taps` go on giving."""
    structure, trellis, rails = engine.structure, engine.detector, shape.rails
    _take_weights(shape, structure, linear)
    feedback = structure.feedback.unpadded(rails)[LIVE, :, 1:]
    trellis.dfe[:] = np.concatenate([structure.forward.unpadded(shape.channels)[LIVE].ravel(), feedback.ravel()])
    _take_weights(shape, structure, design)
    structure.forget_pending()
    structure.solver.restart(TRUSTED_FOR)
    structure.pace.restart()
    structure.acquiring = False
    cells, table = trellis.table.weights.values.reshape(-1, trellis.table.branches, CELL)[LIVE], design.table
    cells[..., OFFSET : OFFSET + rails] = np.resize(table.offsets, (trellis.table.branches, rails))
    counts = np.resize(table.counts, trellis.table.branches) * len(table.counts) / trellis.table.branches
    cells[..., VARIANCE], cells[..., COUNT] = design.variance, counts + _CELL_INERTIA
    network = trellis.soft.branches.network
    network.outer[:] = 0
    if design.network:
        learnt = design.network.network
        network.inner[:], network.outer[:], network.tail[:] = learnt.inner, learnt.outer, learnt.tail
        network.taken_out = max(linear.variance - design.network.variance, 0)
    set_front(shape, engine, design.front, True)


def _take_weights(shape: Geometry, structure: Any, design: Design) -> None:
    for taps, weights in ((structure.forward, design.forward), (structure.feedback, design.feedback)):
        taps.weights.generations()[LIVE].reshape(shape.rails, -1)[:, -taps.count :] = weights.T
    structure.biases.generations()[LIVE, : shape.rails] = design.biases
    structure.products.weights.generations()[LIVE] = 0


def undo_design(shape: Geometry, engine: Engine) -> None:
    """Go back to the DFE's filter and a linear target."""
    structure, trellis = engine.structure, engine.detector
    if trellis.table.in_use:
        if trellis.replaces_dfe():
            for learnt in (structure.forward.weights, structure.feedback.weights, structure.biases):
                learnt.generations()[LIVE] = learnt.generations()[INITIAL]
        set_front(shape, engine, Front(0), False)


def _kept(trellis: Any) -> list[NDArray[np.float32]]:
    network = trellis.soft.branches.network
    return [trellis.dfe, network.inner, network.outer, network.tail]


def keep_design(engine: Engine) -> None:
    """It goes with the weights that training left. Those of all later generations have the design in force."""
    trellis = engine.detector
    numbers = trellis.table.in_use, trellis.lookahead, trellis.sample, trellis.soft.branches.network.taken_out
    trellis.trained[:] = np.concatenate([numbers, *_kept(trellis)])


def recall_design(shape: Geometry, engine: Engine) -> None:
    trellis, network = engine.detector, engine.detector.soft.branches.network
    numbers, rest = np.split(np.nan_to_num(trellis.trained), [4])
    for values in _kept(trellis):
        values[:], rest = np.split(rest, [len(values)])
    in_use, lookahead, sample, network.taken_out = numbers.tolist()
    set_front(shape, engine, Front(int(lookahead), int(sample)), bool(in_use))


def coding_gain(target: NDArray[Any], is_complex: bool) -> float:
    """The squared distance of the nearest wrong sequence behind this target, over that of the nearest wrong point."""
    margin = np.zeros(_LONGEST_EVENT - 1)
    shifted = windows(np.concatenate([margin, target, margin]), len(target) + len(margin))[::-1]
    return float((abs(_error_events(is_complex) @ shifted) ** 2).sum(axis=1).min())


@cache
def _error_events(is_complex: bool) -> NDArray[Any]:
    """The short sequences of errors to neighbouring points, up to a rotation."""
    steps = (0, 1, -1, 1j, -1j) if is_complex else (0, 1, -1)
    return np.array([(1, *rest) for rest in product(steps, repeat=_LONGEST_EVENT - 1)], complex)
