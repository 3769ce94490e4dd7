"""The channel that users read."""

import numpy as np

from unsmear.engine.engine import Engine
from unsmear.engine.levelling import Doubles, Leveller
from unsmear.engine.past import Window, recall, reviews_kept
from unsmear.estimation.blocks import fitting
from unsmear.estimation.channel import EARLY, SPAN
from unsmear.estimation.cholesky import Complexes
from unsmear.estimation.echoes import REMEMBERED
from unsmear.estimation.evidence import SURE
from unsmear.results import Channel
from unsmear.structures.geometry import REVIEW, Geometry


def learnt_channel(shape: Geometry, engines: list[Engine], levellers: list[Leveller]) -> Channel:
    with fitting():
        found = [_as_levelled(shape, engines, leveller) for leveller in levellers]
    # Each output has its own gains and its own carrier.
    gains = np.array([np.tile(leveller.gains[:: shape.parts], shape.spacing) for leveller in levellers])
    phasors = np.array([leveller.phasor() for leveller in levellers])
    taps = np.nan_to_num(np.stack([taps for taps, _, _ in found], axis=-1) / gains.T * phasors)
    noises = np.nan_to_num(np.mean([noises for _, noises, _ in found] / gains**2, axis=0))
    shown = np.any([abs(taps) ** 2 * count > SURE * noises for taps, noises, count in found], axis=0)
    rows = np.flatnonzero(shown.reshape(-1, shape.slots).any(axis=1))
    taps = taps.reshape(-1, shape.slots, len(engines))[rows, : shape.inputs]
    taps, noises = taps if shape.is_complex else taps.real, noises.reshape(shape.spacing, -1).mean(axis=0)
    if shape.inputs == 1:
        return Channel(rows - EARLY * shape.spacing, taps[:, 0, 0], float(noises[0]))
    return Channel(rows - EARLY * shape.spacing, taps, noises[: shape.inputs])


def _as_levelled(shape: Geometry, engines: list[Engine], leveller: Leveller) -> tuple[Complexes, Doubles, float]:
    """One output's taps from `EARLY` symbols early on, each stream's noise, and the symbols that they rest on."""
    shape, taps = leveller.shape, np.zeros((2 * SPAN, shape.spacing * shape.slots), complex)
    engine = engines[shape.output]
    tracker, age = engine.tracker, engine.monitor.reviews - engine.status.since
    if tracker.active:
        near, echoes = tracker.channel(0)
        taps = np.zeros((EARLY + REMEMBERED + 1, taps.shape[1]), complex)
        taps[EARLY - tracker.precursors :][:SPAN], taps[EARLY + echoes.delays] = near[::-1], echoes.taps
        return taps, tracker.bank.noises.astype(float), 1 / tracker.bank.step()
    # Where the link has changed for the worse, only the symbols since then show it as it is.
    changed = not engine.status.locked or engine.status.least_error < engine.monitor.usual / 2
    count = min(reviews_kept(engine), max(age, 1) if changed else REVIEW) * REVIEW
    if not count:
        return taps, taps[0].real, 0
    pasts = [recall(shape, each, count) for each in engines]
    fit = Window(shape, pasts, leveller.levelled(pasts[shape.output].samples)).fit_to_beliefs(span=2 * SPAN)
    return fit.taps.reshape(len(engines), 2 * SPAN, -1)[shape.output, ::-1], fit.noises, count
