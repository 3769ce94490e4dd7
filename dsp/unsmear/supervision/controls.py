"""The ways from one of the supervisor's states to another, and what each does to the weights."""

import numpy as np

from unsmear.constellation import Signal
from unsmear.engine.carrier import PULL_IN_GAIN
from unsmear.engine.loop import Engine
from unsmear.engine.monitor import REVIEW
from unsmear.engine.schedule import TRAINING
from unsmear.engine.status import State
from unsmear.jit.memory import parts_of
from unsmear.structures.geometry import Geometry
from unsmear.structures.taps import INITIAL, LIVE, RECENT, REVIEWED, TRAINED, TRUSTED, Weights
from unsmear.supervision.channel_fit import ChannelFit
from unsmear.supervision.design import coding_gain, design_trellis, undo_design
from unsmear.supervision.evidence import BETTER, CLEAR, DRIFT, Evidence
from unsmear.supervision.levelling import Doubles, Leveller
from unsmear.supervision.motion import Motion
from unsmear.supervision.shrinkage import shrink_weights

_DIVERGED = 3.5  # an NMSE near the monitor's cap: a step that was far too large has ruined the weights
_MOST_CODING_GAIN = 4  # a larger one is that of a target which has run away
_NULL = 0.3  # of a constant: a run at the next level then differs by less than the noise of a good link
_PHASES = 16  # that a search tries between two of a constellation's symmetries


class Controls:
    def __init__(self, shape: Geometry, engine: Engine, evidence: Evidence, leveller: Leveller, motion: Motion) -> None:
        self._shape, self._engine = shape, engine
        self._evidence, self._leveller, self._motion = evidence, leveller, motion
        self._status, self._monitor, self._schedule = engine.status, engine.monitor, engine.schedule
        self._structure, self._detector, self._carrier = engine.structure, engine.detector, engine.intake.carrier
        learners = (engine.structure, engine.detector, engine.slicer)
        self._weights = [weights.generations() for part in learners for weights in parts_of(part, Weights)]

    def restart(self, blind: bool = False) -> None:
        """Acquire the channel anew."""
        status, slicer, schedule = self._status, self._engine.slicer, self._schedule
        if not self._monitor.latest < _DIVERGED:
            self._copy(INITIAL, LIVE)
        self._restart_structure(blind)
        slicer.measured.generations()[LIVE], slicer.averaged = slicer.measured.generations()[INITIAL], 0
        self._detector.soft.posteriors.forget()
        schedule.learnt, schedule.awaits_start, schedule.training_scale = 0, not blind and schedule.run == 0, 1
        status.trusted = status.locked = status.lost = False
        status.ambiguous, status.reference, status.clearest, status.trials = blind, 1, 0, 0
        self._monitor.smooth, self._carrier.closed, status.response[:] = 1, blind, 0
        self._carrier.gain = self._carrier.apart.gain = PULL_IN_GAIN
        self._enter(State.OPENING if blind else State.ACQUIRING)

    def begin_burst(self, raw: Doubles, preamble: Signal) -> None:
        """Take level, carrier and channel from a preamble that is still to come, so as to decide its first symbol."""
        leveller = self._leveller
        leveller.acquire(leveller.measure(raw))
        leveller.stop_oscillator()
        self.restart()
        self._schedule.awaits_start, self._status.returns = False, 0
        if self._motion.may_track:
            fit = self._motion.fit_preamble(raw, preamble)
            self._track(fit)
            leveller.retune(0, -fit.frequency * len(fit.misses))  # the fit's phase is that at its end
            self._status.brief_bursts += 1
            # A preamble of a whole review is a contest in itself.
            self._structure.acquiring = not self._motion.is_brief or len(preamble) >= REVIEW

    def settle(self) -> None:
        """Training, a blind start or the tracker hands over to the structure."""
        shape, nmse = self._shape, self._monitor.smooth
        self._structure.take_stock(self._schedule.learnt, nmse)
        if self._status.state == State.ACQUIRING and shape.settings.supervised:
            self._structure.end_training()
        if shape.advance > shape.parts and self._motion.may_restart and self._motion.is_mature():
            shrink_weights(self._structure, nmse * shape.half_gap**2)
        if shape.has_trellis and self._detector.record.open:
            self._status.distorted = design_trellis(shape, self._structure, self._detector)
        self.trust(TRAINED)
        self._leveller.anchor()

    def trust(self, *also: int) -> None:
        """Make the present weights the ones to go back to, and `also` these generations."""
        status, intake = self._status, self._engine.intake
        for generation in (REVIEWED, RECENT, TRUSTED, *also):
            self._copy(LIVE, generation)
            for weights in (intake.level.settings, intake.carrier.motion):
                weights.generations()[generation] = weights.generations()[LIVE]
        status.trusted, status.lost, status.trials, self._carrier.closed = True, False, 0, True
        self._detector.soft.posteriors.forget()
        self.refer()
        self._enter(State.STEADY)

    def refer(self) -> None:
        """Take the present errors as the signal's."""
        status = self._status
        status.reference = self._monitor.smooth
        if status.locked:
            status.clearest = min(status.clearest or 1, status.reference)
        if status.reference > DRIFT * status.clearest:
            self._structure.wake()
        self._measure_target()

    def follow(self, fit: ChannelFit) -> None:
        """Let the tracker decide, while the structure learns the channel again beside it."""
        if fit.frequency or self._status.state not in (State.ACQUIRING, State.MOVING):
            self._restart_structure()
        self._track(fit)

    def _track(self, fit: ChannelFit) -> None:
        self._motion.start(fit)
        self._status.locked = self._monitor.smooth < CLEAR
        self._enter(State.MOVING)

    def hand_back(self) -> None:
        """From the tracker to the structure."""
        schedule, reading = self._schedule, self._leveller.latest()
        self._status.brief_bursts = 0
        if self._leveller.is_far_off(reading):  # the tracker works at any level, but the structure's step does not
            self._leveller.acquire(reading)
            self._restart_structure()
            fit = self._motion.fit()
            return self.follow(fit) if fit else self.restart(blind=schedule.entered != TRAINING)
        self._status.returns, self._carrier.closed = self._status.returns + 1, True
        training = schedule.entered == TRAINING and self._evidence.guided and schedule.learnt < schedule.annealing
        return self._enter(State.ACQUIRING) if training else self.settle()

    def hold(self) -> None:
        """Go back to the older snapshot, which the fault cannot have touched."""
        status = self._status
        self._structure.forget_pending()
        self._copy(TRUSTED, LIVE)
        self._copy(TRUSTED, RECENT)
        if self._shape.has_trellis and self._detector.record.open:  # the tracker had it start again
            self._detector.record.count = 0
            design_trellis(self._shape, self._structure, self._detector)
        self._measure_target()
        if status.state == State.MOVING:
            self._leveller.unshift()
        status.probes *= status.state == State.SEARCHING
        self._leveller.steer(follow=True)
        if status.state != State.STEADY:
            self._coast()
        self._enter(State.HOLDING)
        status.held = _DIVERGED
        self.guard_carrier()

    def guard_carrier(self) -> None:
        """Follow the phase only while the signal is there."""
        status = self._status
        there = status.locked or self._monitor.latest < DRIFT * status.reference < 1
        if not there and self._carrier.closed:
            self._coast()
        self._carrier.closed, status.lost = there, status.lost or not there

    def begin_trial(self) -> None:
        status = self._status
        if status.trials % 2:  # the trusted weights may be an intruder's, so take turns with those that training left
            self._copy(TRAINED, LIVE)
        if not self._evidence.familiar:
            self._leveller.steer(follow=True)
        status.held, self._carrier.closed, self._carrier.gain = self._monitor.smooth, True, PULL_IN_GAIN
        self._enter(State.SEARCHING)
        if not status.locked:
            self.search_phase()

    def search_phase(self) -> None:
        """Turn to the phase at which the last stride's outputs lie nearest to the points, if that is much nearer."""
        constellation = self._shape.constellation
        if constellation.is_complex:
            turns = np.fft.fftfreq(_PHASES) / constellation.symmetry
            turned = self._engine.meter.outputs.view(np.complex64) * np.exp(-2j * np.pi * turns)[:, None]
            errors = (abs(turned[..., None] - constellation.points) ** 2).min(axis=2).mean(axis=1)
            if errors.min() < BETTER * errors[0]:
                self._leveller.retune(0, turns[errors.argmin()])
                self._leveller.recondition()

    def _enter(self, state: State) -> None:
        status = self._status
        self._detector.primed &= State.MOVING not in (state, status.state)
        status.state, status.since, status.troubled = state, self._monitor.reviews, 0
        self._engine.tracker.active, self._detector.stale = state == State.MOVING, True

    def _restart_structure(self, blind: bool = False) -> None:
        if self._shape.has_trellis:
            undo_design(self._shape, self._structure, self._detector)
        self._structure.forget_pending()
        self._structure.restart(blind)
        self._status.distorted, self._status.coding_gain = False, 1

    def _measure_target(self) -> None:
        shape = self._shape
        rows = np.nan_to_num(self._structure.feedback.unpadded(shape.rails)[LIVE, 0])
        feedback = rows @ np.array([1, 1j])[: shape.rails]  # which has the symbol's own weight only ahead of a trellis
        self._monitor.hides_runs = abs(feedback.sum() - (not shape.has_trellis)) < _NULL
        if shape.has_trellis:
            gain = coding_gain(feedback[: shape.trellis_memory + 1], shape.rails == 2)
            self._status.coding_gain = min(gain, _MOST_CODING_GAIN)

    def _coast(self) -> None:
        self._carrier.closed = False
        if self._shape.is_complex and not self._leveller.coast():
            self._status.ambiguous = True

    def _copy(self, source: int, target: int) -> None:
        for generations in self._weights:
            generations[target] = generations[source]
