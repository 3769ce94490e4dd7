"""The models that might explain the latest samples better than the one in force, the more familiar first."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from unsmear.engine.carrier import FREQUENCY, PHASE, PULL_IN_GAIN, TIME
from unsmear.engine.engine import Engine
from unsmear.engine.past import Past, Window
from unsmear.engine.schedule import FROZEN
from unsmear.estimation.channel import ChannelFit, Dfe
from unsmear.estimation.echoes import Echoes
from unsmear.estimation.evidence import SURE
from unsmear.structures.geometry import HISTORY, REVIEW, Geometry
from unsmear.structures.taps import LIVE, TRAINED, TRUSTED
from unsmear.supervision.controls import Controls
from unsmear.supervision.distortion import TAUGHT, Design
from unsmear.supervision.judge import Rival, Trial
from unsmear.supervision.orders import GEAR

_ALIASES = 12  # of the pilots' frequency that the data choose among: all there are for pilots 128 symbols apart
_ALIAS_AGES = range(GEAR, 4 * GEAR)  # reviews since a change, in which alone a loop can have taken to an alias
_REFITS = 6  # rounds of expectation maximisation in one trial
_STALE = 0.1  # nats a symbol by which the weights that training left may fall short of some that have gone on learning
_SHOWN = 2 * REVIEW  # symbols from which decisions show a channel, and after which the loop has any offset
_DESIGNED_IN_TRAINING = 15 * REVIEW  # all that the history holds: a shorter training is left to run its course
_SPIN = 32  # symbols in which a carrier that is not followed turns from one of a constellation's symmetries to the next


class Start(NamedTuple):
    """A channel at the first symbol of a trial, with its carrier and what is known of its alignment."""

    fit: ChannelFit
    phase: float
    frequency: float
    aligned: int = 0
    astray: bool = False


class Rivals:
    """Puts them to one trial."""

    def __init__(self, shape: Geometry, engine: Engine, controls: Controls, trial: Trial, pasts: list[Past]) -> None:
        """`pasts` has each output's."""
        self._shape, self._engine, self._controls, self._trial, self._pasts = shape, engine, controls, trial, pasts
        self._leveller, self._past, status, monitor = controls.leveller, trial.past, engine.status, engine.monitor
        self._reading = self._leveller.measure(trial.past.samples[trial.past.first * shape.spacing :])
        # The engine is about to hold one rival after another, so this is noted of the model in force.
        self._locked, self._trusted, self._astray = status.locked, status.trusted, status.astray
        self._aligned, self._doubtful, self._noise = monitor.alignment.verdict, monitor.is_doubtful(), controls.noise
        self._worse = controls.is_worse
        self._tracking, self._still = engine.tracker.active, controls.stands_still
        self._may_be_alias = self._doubtful and monitor.reviews - status.since in _ALIAS_AGES
        self._learns = engine.schedule.entered != FROZEN
        self._trains = engine.schedule.acquiring and self._past.known > 1 / 2
        self._may_fit = self._learns and (shape.settings.least_squares or not engine.schedule.acquiring)
        # A trellis can find the distortion again, but what training has taught a slicer's network would be lost.
        may_forget = not status.distorted or (shape.has_trellis and self._worse)
        self._may_fit &= may_forget or self._aligned < 0
        self._may_refit = self._may_fit and may_forget
        # Where decisions are always in doubt, what they get wrong would pass for distortion.
        is_sure = not self._doubtful or self._past.known > TAUGHT
        is_news = self._worse or (self._past.count >= 2 * status.designed_on if status.distorted else is_sure)
        is_due = self._past.count >= _DESIGNED_IN_TRAINING or not engine.schedule.acquiring
        self._may_design = shape.has_trellis and self._learns and is_news and is_due

    def across_a_change(self) -> bool:
        """For symbols among which the link has changed. If it was the carrier, a wider loop need not have slipped."""
        if self._reading and self._trusted and not self._tracking:
            self._trial.hear(Rival("wider loop", self._widen))
        return self._worse

    def since_a_change(self) -> bool:
        """Returns whether there is reason to try again soon."""
        if not self._reading:
            return True
        if self._trusted and (self._worse or self._aligned < 1):
            self._older()
        if self._trusted and self._worse and not self._past.known and self._shape.is_complex and not self._tracking:
            self._retuned()
        if self._past.known > 1 / 2 and self._learns:
            self._retrained()
        elif self._past.known and self._may_fit and (self._worse or self._may_be_alias or self._aligned < 1):
            self._fitted_to_pilots()
        moves = self._may_refit and self._past.count >= _SHOWN and self._fitted_to_beliefs(steady=not self._trains)
        if self._may_design:
            self._designed(moves)
        return self._worse if not self._tracking and not moves else moves != self._tracking

    def turned(self) -> bool:
        """For a blind start. Returns whether the best has surely found the carrier, and not just the points' rings."""
        spinning = self._trial.hear(Rival("spinning", self._spin, margin=math.inf))
        self._trial.hear(Rival("turned", partial(self._controls.try_out, self._noise), self._turns()))
        return self._trial.best.evidence > max(spinning, 0) + SURE

    def _spin(self) -> None:
        self._controls.try_out(self._noise)
        self._engine.intake.carrier.closed = False
        self._leveller.retune(1 / (_SPIN * self._shape.constellation.symmetry))

    def _widen(self) -> None:
        self._controls.go_back(TRUSTED)
        self._controls.try_out(self._noise, 2 * PULL_IN_GAIN)

    def _older(self) -> None:
        """Each at the level that it had, and at the one that the samples have now."""
        may_turn = self._shape.is_complex and not (self._locked and self._aligned > 0)
        for generation in (TRUSTED, TRAINED):
            # Only what training left is surely not shifted, and it is not turned either while the carrier stands still.
            is_sure = generation == TRAINED and self._engine.schedule.trained > 0
            for levelled in (False, True):
                if self._still:
                    install = partial(self._go_back, generation, levelled, max(self._aligned, is_sure))
                    self._trial.hear(Rival("older", install, margin=self._margin(is_sure and self._aligned < 1)))
                if may_turn and (not self._still or self._trial.best.evidence < SURE or self._past.known):
                    install, margin = (
                        partial(self._go_back, generation, levelled, 0),
                        self._margin(is_sure and (self._astray or not self._locked)),
                    )
                    self._trial.hear(Rival("older, turned", install, self._turns(), margin))

    def _retuned(self) -> None:
        """The rings of a constellation that spins are better than noise too, so its errors are the only sign."""
        frequency = self._window().blind_frequency()
        if abs(frequency - self._past.frequency) * self._past.count > 1 / self._shape.constellation.symmetry:
            self._trial.hear(Rival("retuned", partial(self._go_back, TRUSTED, True, 0, frequency), self._turns()))

    def _margin(self, preferred: bool) -> float:
        best = self._trial.best.rival
        if not preferred or (best and best.margin < 0):
            return SURE
        return -min(_STALE * self._past.count, max(self._trial.best.evidence, 0) / 2)

    def _turns(self) -> list[float]:
        """Near enough for the loop to pull in. Without pilots, nothing tells a constellation's symmetries apart."""
        constellation = self._shape.constellation
        sector = 1 if self._past.known else 1 / constellation.symmetry
        count = math.ceil(sector * math.pi * float(np.abs(constellation.points).max()) / constellation.half_gap)
        turns: list[float] = (sector * np.fft.fftfreq(count)).tolist()
        return turns

    def _go_back(self, generation: int, levelled: bool, aligned: int, frequency: float | None = None) -> None:
        motion = self._engine.intake.carrier.motion.generations()
        live, then = motion[LIVE], motion[generation]
        frequency = float(np.float32(frequency)) if frequency else 0.0 if self._still else then[FREQUENCY]
        self._controls.go_back(generation)
        live[PHASE], live[FREQUENCY] = then[PHASE] + frequency * (live[TIME] - then[TIME]), frequency
        if levelled and self._reading:
            self._leveller.match(self._reading, self._past.count)
        self._begin(self._noise, aligned, self._astray and generation != TRAINED)

    def _begin(self, noise: float, aligned: int, astray: bool) -> None:
        self._controls.try_out(noise)
        self._engine.monitor.alignment.settle(max(int(aligned), 0))
        self._engine.status.astray = astray

    def _window(self) -> Window:
        """With the beliefs of the likeliest model so far, at the level that a fresh model would take."""
        past = self._trial.review(self._trial.likeliest)
        self._leveller.acquire(self._reading)
        pasts = [past if output == self._shape.output else each for output, each in enumerate(self._pasts)]
        return Window(self._shape, pasts, self._leveller.levelled(past.samples))

    def _retrained(self) -> None:
        """Training starts again, at the level and the frequency that these symbols show."""
        window, frequency = self._window(), self._past.frequency
        if self._worse or (self._trains and (self._doubtful or self._past.count < _SHOWN)):
            frequency += window.evident_offset(frequency)
        if self._worse or self._tracking or frequency != self._past.frequency:
            start = Start(window.fit_to_pilots(frequency), 0, frequency, 1)
            if not (self._tracking and self._locked and start.fit.motion() > SURE):
                self._trial.hear(Rival("retrained", partial(self._retrain, start), margin=self._margin(self._tracking)))

    def _fitted_to_pilots(self) -> None:
        window, frequency = self._window(), self._past.frequency
        for each in sorted(window.frequencies()[:_ALIASES], key=lambda found: abs(found - frequency)):
            self._hear_fit(Start(window.fit_to_pilots(each), 0, each))
        if self._controls.may_track and self._trial.best.evidence < SURE:
            start = Start(window.fit_to_pilots(frequency, HISTORY), 0, frequency)
            self._trial.hear(Rival("tracked", partial(self._track, start)))

    def _fitted_to_beliefs(self, steady: bool) -> bool:
        """To those of the likeliest model, for as long as that finds a likelier. Returns whether to track."""
        trial, engine, may_track = self._trial, self._engine, self._controls.may_track
        for refit in range(_REFITS):
            source, window = trial.likeliest, self._window()
            tracking, noise = engine.tracker.active, self._controls.noise
            found = self._locked or source is trial.best is not trial.standing
            lineage = (engine.monitor.alignment.verdict, engine.status.astray) if found else (0, True)
            if tracking:
                window.follow_phase()
            elif source.evidence < SURE and not refit:
                window.harden()
            fit = window.fit_to_beliefs()
            followed = engine.tracker.followed()
            echoes = window.cancel_echoes(fit, followed) if self._controls.may_track else None
            delays = set(echoes.delays.tolist() if echoes else ())
            moves = bool(delays) or fit.motion() > SURE or self._controls.outlasts_feedback(fit)
            if steady and not (moves and tracking):
                self._hear_fit(Start(fit, *window.carrier, *lineage), 1 if self._worse or tracking else noise)
            if (moves and may_track and not tracking) or not delays <= set(followed.tolist()):
                start, may_track = Start(window.fit_to_beliefs(HISTORY), *window.carrier, *lineage), False
                trial.hear(Rival("tracked", partial(self._track, start, echoes)))
            if trial.likeliest.evidence < source.evidence + SURE:
                break
        return moves

    def _designed(self, moves: bool) -> None:
        """For distortion, from the decisions of the best so far. That of a PRBS also looks like late echoes."""
        source, engine = self._trial.best, self._engine
        past = self._trial.review(source)
        fades = moves and engine.tracker.active and not len(engine.tracker.followed())  # a preamble starts it too
        if source.evidence < SURE or fades or engine.monitor.alignment.verdict < 0:
            return
        if designs := self._controls.designer(past).designs():
            self._trial.hear(Rival("distorted", partial(self._distort, *designs, past), cost=designs[0].cost), source)

    def _distort(self, design: Design, linear: Design, past: Past) -> None:
        self._leveller.tune(past.turns[past.first], past.frequency)
        self._controls.take_design(design, linear, past.count)
        self._controls.try_out(design.variance, self._engine.intake.carrier.gain)

    def _hear_fit(self, start: Start, to_beat: float = 1) -> None:
        """Unless its DFE cannot be expected to leave less noise than `to_beat`. The structure wins a tie."""
        dfe = self._controls.dfe_for(start.fit)
        if self._past.count * self._shape.rails / 2 * math.log(to_beat / dfe.mse) > SURE:
            margin = -SURE - start.fit.cost if self._tracking and not self._trial.best.rival else SURE
            self._trial.hear(Rival("fitted", partial(self._design, start, dfe), margin=margin, cost=start.fit.cost))

    def _take_carrier(self, start: Start) -> None:
        self._leveller.acquire(self._reading)
        self._leveller.take_offsets(start.fit.offsets)
        self._leveller.tune(start.phase, start.frequency)

    def _retrain(self, start: Start) -> None:
        dfe = self._controls.dfe_for(start.fit)
        self._take_carrier(start)
        self._controls.retrain(dfe)
        self._begin(dfe.mse, start.aligned, start.astray)

    def _design(self, start: Start, dfe: Dfe) -> None:
        self._take_carrier(start)
        self._controls.take_dfe(dfe)
        self._begin(dfe.mse, start.aligned, start.astray)

    def _track(self, start: Start, echoes: Echoes | None = None) -> None:
        self._take_carrier(start)
        self._controls.track(start.fit, echoes)
        self._begin(self._controls.dfe_for(start.fit).mse, start.aligned, start.astray)
