"""The models that might explain the latest samples better than the one in force, the more familiar first."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from unsmear.constellation import NO_LABEL
from unsmear.engine.carrier import FREQUENCY, PHASE, PULL_IN_GAIN, TIME
from unsmear.engine.loop import Engine
from unsmear.engine.past import Past, recall
from unsmear.engine.schedule import FROZEN
from unsmear.estimation.channel import EARLY, SPAN, ChannelFit, Dfe, Symbols, evident_offset, fit_channel, frequencies
from unsmear.estimation.cholesky import Complexes
from unsmear.estimation.evidence import SURE
from unsmear.structures.geometry import HISTORY, REVIEW, Geometry
from unsmear.structures.taps import TRAINED, TRUSTED
from unsmear.supervision.controls import Controls
from unsmear.supervision.judge import Rival, Trial
from unsmear.supervision.levelling import Leveller

ALIKE = 1.5
"""The factor by which the smoothed NMSE may move before it counts as changed."""

_ALIASES = 12  # of the pilots' frequency that the data choose among: all there are for pilots 128 symbols apart
_WARY = 3  # times the noise that a tap must show among pilots: an empty one does once in twenty times
_REFITS = 6  # rounds of expectation maximisation in one trial
_STILL = 0.05  # turns: a carrier that has moved less since training stands still
_STALE = 0.04  # nats a symbol by which the weights that training left may fall short of some that have gone on learning
_LEAST_NOISE = 0.03  # of the power, where scattered pilots cannot tell the noise from the data
_SEARCHED = 4 * REVIEW  # known symbols in a row from which a frequency is sought: the loop does the rest


class Start(NamedTuple):
    """A channel at the first symbol of a trial, with its carrier and what is known of its alignment."""

    fit: ChannelFit
    phase: float
    frequency: float
    aligned: int = 0
    astray: bool = False


class Rivals:
    """Puts them to one trial."""

    def __init__(self, shape: Geometry, engine: Engine, controls: Controls, trial: Trial, peers: list[Past]) -> None:
        """`peers` has each output's past."""
        self._shape, self._engine, self._controls, self._trial, self._peers = shape, engine, controls, trial, peers
        self._leveller: Leveller = controls.leveller
        self._past = past = trial.past
        self._reading = self._leveller.measure(past.samples[past.first * shape.spacing :])
        self._known = np.count_nonzero(past.labels[past.first :] != NO_LABEL) / past.count
        monitor, status = engine.monitor, engine.status
        self._locked, self._aligned, self._noise = status.locked, monitor.alignment.verdict, controls.noise
        self._worse = not (status.locked and monitor.smooth < ALIKE * status.least_error)
        self._tracking, self._acquiring, self._trusted = engine.tracker.active, engine.schedule.acquiring, status.trusted
        self._may_fit = engine.schedule.entered != FROZEN and (shape.settings.least_squares or not self._acquiring)
        self._may_refit, self.is_still = self._may_fit and not status.distorted, self._stands_still()
        self._astray, self._doubtful = status.astray, monitor.is_doubtful()
        self._learns = engine.schedule.entered != FROZEN

    def present(self, changed: bool) -> None:
        """`changed` says that the errors have left their band since the last trial."""
        upset = changed or not self._locked
        if not self._reading:
            return
        if changed and not self._tracking and not self._acquiring:
            self._trial.hear(Rival("wider loop", self._widen))
        if self._trusted and (self._worse or self._aligned < 1):
            self._older(self._aligned < 1 or not self._locked and not changed or self._known > 0 and not self._locked)
        if self._known > 1 / 2 and self._learns:
            self._retrained(upset)
        elif self._known and self._may_fit and (self._worse or self._doubtful or self._aligned < 1):
            self._fitted_to_pilots()
        if self._may_refit:
            self._fitted_to_beliefs()

    def _widen(self) -> None:
        self._controls.try_out(self._noise, 2 * PULL_IN_GAIN)

    def _stands_still(self) -> bool:
        motion = self._engine.intake.carrier.motion.generations()
        turned = max(abs(motion[TRUSTED, PHASE] - motion[TRAINED, PHASE]), abs(motion[TRUSTED, FREQUENCY]) * 8 * REVIEW)
        return turned < _STILL and not self._shape.settings.has_front_end

    def _older(self, may_turn: bool) -> None:
        """Each at the level that it had, and at the one that the samples have now."""
        for generation in (TRUSTED, TRAINED):
            # Only what training left is surely not shifted, and it is not turned either while the carrier stands still.
            is_sure = generation == TRAINED and self._engine.schedule.trained > 0
            for levelled in (False, True):
                if self.is_still:
                    install = partial(self._go_back, generation, levelled, max(self._aligned, is_sure))
                    self._trial.hear(Rival("older", install, margin=self._margin(is_sure and self._aligned < 1)))
                if may_turn and self._shape.is_complex and (not self.is_still or self._trial.best.evidence < SURE or self._known):
                    install = partial(self._go_back, generation, levelled, 0)
                    self._trial.hear(Rival("older, turned", install, self._turns(), self._margin(is_sure and self._astray)))

    def _margin(self, preferred: bool) -> float:
        best = self._trial.best.rival
        return -_STALE * self._past.count if preferred and not (best and best.margin < 0) else SURE

    def _turns(self) -> list[float]:
        """Near enough for the loop to pull in. Without pilots, nothing tells a constellation's symmetries apart."""
        constellation = self._shape.constellation
        sector = 1 if self._known else 1 / constellation.symmetry
        count = math.ceil(sector * math.pi * abs(constellation.points).max() / constellation.half_gap)
        return (np.arange(count) * sector / count).tolist()

    def _go_back(self, generation: int, levelled: bool, aligned: int) -> None:
        motion = self._engine.intake.carrier.motion.generations()
        frequency, then = 0.0 if self.is_still else motion[TRUSTED, FREQUENCY], motion[generation]
        self._controls.go_back(generation)
        motion[0, PHASE], motion[0, FREQUENCY] = then[PHASE] + frequency * (motion[0, TIME] - then[TIME]), frequency
        if levelled and self._reading:
            self._leveller.match(self._reading, self._past.count)
        self._controls.try_out(self._noise)
        self._descend(aligned, self._astray and generation != TRAINED)

    def _descend(self, aligned: int, astray: bool) -> None:
        self._engine.monitor.alignment.settle(max(int(aligned), 0))
        self._engine.status.astray = astray

    def _samples(self) -> Complexes:
        """At the level that a fresh model would take, from `EARLY` symbols before the first."""
        self._trial.review(self._trial.likeliest)
        self._leveller.acquire(self._reading)
        return self._lead_in(self._leveller.levelled(self._past.samples), EARLY)

    def _lead_in(self, rows: Complexes, count: int) -> Complexes:
        return np.pad(rows, ((count, 0), (0, 0)))[self._past.first :]

    def _pilots(self) -> Complexes:
        labels = np.column_stack([past.labels for past in self._peers])
        return self._lead_in(np.where(labels == NO_LABEL, 0, self._shape.points[labels % len(self._shape.points)]), SPAN - 1)

    def _steady_turns(self, frequency: float) -> Complexes:
        return self._leveller.turns(frequency * np.arange(-EARLY, self._past.count), frequency)

    def _retrained(self, upset: bool) -> None:
        """Training starts again, at the level and the frequency that these symbols show."""
        frequency = self._past.frequency
        if self._shape.is_complex and (upset or self._acquiring):
            samples = self._samples() * np.exp(-2j * np.pi * self._steady_turns(frequency))
            symbols = Symbols.of(self._pilots()[-_SEARCHED - SPAN + 1 :])
            frequency += evident_offset(samples[-symbols.count - EARLY :, : self._shape.slots], symbols)
        if upset or self._tracking or frequency != self._past.frequency:
            fit = fit_channel(self._samples(), Symbols.of(self._pilots()), self._steady_turns(frequency))
            if not self._tracking or not self._locked or fit.motion() < SURE:
                self._trial.hear(Rival("retrained", partial(self._retrain, fit, frequency), margin=self._margin(self._tracking)))

    def _retrain(self, fit: ChannelFit, frequency: float) -> None:
        self._take_carrier(fit, 0, frequency)
        dfe = self._controls.dfe_for(fit)
        self._controls.retrain(dfe)
        self._controls.try_out(dfe.mse)

    def _take_carrier(self, fit: ChannelFit, phase: float, frequency: float) -> None:
        self._leveller.acquire(self._reading)
        self._leveller.take_offsets(fit.offsets)
        self._leveller.tune(phase, frequency)

    def _fitted_to_pilots(self) -> None:
        samples, pilots, shape = self._samples(), self._pilots(), self._shape
        symbols, candidates = Symbols.of(pilots), [0.0]
        if shape.is_complex:
            found, evidence, _ = frequencies(samples[:, : shape.slots], symbols)
            likely = found[evidence > max(evidence.max(initial=0) - SURE, 0)][:_ALIASES]
            candidates = likely[np.argsort(abs(likely - self._past.frequency))].tolist()
        for frequency in candidates:
            turns = self._steady_turns(frequency)
            fit = fit_channel(samples, symbols, turns, _WARY)
            fit.noises = self._less_data(fit)
            self._hear_fit(Start(fit, 0, frequency))
        if self._controls.may_track and self._trial.best.evidence < SURE:
            turns, frequency = self._steady_turns(self._past.frequency), self._past.frequency
            fit = fit_channel(samples[: HISTORY + EARLY], Symbols.of(pilots[: HISTORY + SPAN - 1]), turns[: HISTORY + EARLY])
            fit.noises = self._less_data(fit)
            self._trial.hear(Rival("tracked", partial(self._track, Start(fit, 0, frequency))))

    def _less_data(self, fit: ChannelFit) -> Complexes:
        """To a fit of the pilots, the data were noise."""
        data = (abs(fit.taps) ** 2).sum(axis=0) * (1 - self._known)
        return np.maximum(fit.noises - data, _LEAST_NOISE * fit.noises)

    def _fitted_to_beliefs(self) -> None:
        """To those of the likeliest model so far, for as long as that finds a likelier."""
        shape, trial = self._shape, self._trial
        for refit in range(_REFITS):
            source = trial.likeliest
            past, tracking = trial.review(source), self._engine.tracker.active
            lineage = self._engine.monitor.alignment.verdict, self._engine.status.astray
            lineage = lineage if self._locked or source.evidence > SURE and source.rival else (0, True)
            noise, samples = self._controls.noise, self._samples()
            pasts = [past if at == shape.output else each for at, each in enumerate(self._peers)]
            beliefs = self._lead_in(np.column_stack([each.beliefs for each in pasts]), SPAN - 1)
            phases = self._lead_in(past.turns[:, None], EARLY)[:, 0]
            turns, doubts = self._leveller.turns(phases, past.frequency), np.array([each.doubt for each in pasts])
            fit, carrier = fit_channel(samples, Symbols.of(beliefs, doubts), turns), (phases[EARLY], past.frequency, *lineage)
            moves = fit.motion() > SURE
            if not (self._acquiring and self._known > 1 / 2) and not (moves and tracking):
                self._hear_fit(Start(fit, *carrier), 1 if self._worse or tracking else noise)
            if moves and self._controls.may_track and not tracking and not refit:
                symbols = Symbols.of(beliefs[: HISTORY + SPAN - 1], doubts * HISTORY / past.count)
                start = fit_channel(samples[: HISTORY + EARLY], symbols, turns[: HISTORY + EARLY])
                trial.hear(Rival("tracked", partial(self._track, Start(start, *carrier))))
            if trial.likeliest.evidence < source.evidence + SURE:
                break

    def _hear_fit(self, start: Start, to_beat: float = 1) -> None:
        """Unless its DFE cannot be expected to leave less noise than `to_beat`. The structure wins a tie."""
        dfe, count = self._controls.dfe_for(start.fit), self._past.count
        if count * self._shape.rails / 2 * math.log(to_beat / dfe.mse) > SURE:
            margin = -SURE if self._tracking and not self._trial.best.rival else SURE
            self._trial.hear(Rival("fitted", partial(self._design, start, dfe), margin=margin, cost=start.fit.cost))

    def _design(self, start: Start, dfe: Dfe) -> None:
        self._take_carrier(*start[:3])
        self._controls.take_dfe(dfe)
        self._controls.try_out(dfe.mse)
        self._descend(start.aligned, start.astray)

    def _track(self, start: Start) -> None:
        self._take_carrier(*start[:3])
        self._controls.track(start.fit)
        self._controls.try_out(self._controls.dfe_for(start.fit).mse)
        self._descend(start.aligned, start.astray)


def pasts_of(shape: Geometry, engines: list[Engine], count: int) -> list[Past]:
    return [recall(shape, engine, count) for engine in engines]
