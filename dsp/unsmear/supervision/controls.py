"""The ways in which the model in force is changed: started afresh, set from a channel, kept, or taken back."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.detectors.posteriors import DOUBTFUL
from unsmear.engine.carrier import FREQUENCY, PHASE, PULL_IN_GAIN, TIME
from unsmear.engine.engine import Engine
from unsmear.engine.levelling import Leveller
from unsmear.engine.past import Past, recall, reviews_kept
from unsmear.estimation.channel import SPAN, ChannelFit, Dfe, sample_phases
from unsmear.estimation.cholesky import Complexes
from unsmear.estimation.echoes import Echoes
from unsmear.estimation.sparsity import sparse_taps
from unsmear.jit.memory import parts_of
from unsmear.jit.rails import STRIDE
from unsmear.jit.sharing import link
from unsmear.structures.geometry import REVIEW, Geometry
from unsmear.structures.linear import TRUSTED_FOR
from unsmear.structures.taps import INITIAL, LIVE, RECENT, REVIEWED, TRAINED, TRUSTED, Weights
from unsmear.supervision.distortion import TAUGHT, Design, Designer
from unsmear.supervision.fronts import coding_gain, install_design, keep_design, recall_design, undo_design
from unsmear.supervision.orders import ALIKE
from unsmear.supervision.rehearsal import Rehearsal
from unsmear.supervision.shrinkage import shrink_weights

_MATURE = 4  # known symbols for each weight, from which least squares is within a dB of its end
_NARROWER = 4  # for a loop that starts where decisions are in doubt, lest it slip
_STILL, _STILL_FOR = 0.05, 1000  # turns since training, and symbols in which the frequency must not give as many
_DIVERGED = 3.5  # an NMSE near the monitor's cap: a step that was far too large has ruined the weights
_UNSURE = 1.2  # the factor by which the noise as measured may be too low
_WORTH_TRACKING = 1.15  # the factor on the MSE that doubles the errors at a BER of 1e-3
_MOST_CODING_GAIN = 4  # a larger one is that of a target which has run away


class Controls:
    def __init__(self, shape: Geometry, engine: Engine) -> None:
        self._shape, self._engine, self.leveller = shape, engine, Leveller(shape, engine)
        self._status, self._monitor, self._schedule = engine.status, engine.monitor, engine.schedule
        self._structure, self._detector, self._carrier = engine.structure, engine.detector, engine.intake.carrier
        self._posteriors, settings = engine.detector.soft.posteriors, shape.settings
        learners = (engine.structure, engine.detector, engine.slicer)
        self._weights = [weights.generations() for part in learners for weights in parts_of(part, Weights)]
        self._levels = [weights.generations() for weights in parts_of(engine.intake.level, Weights)]
        self._solves = settings.supervised and settings.least_squares
        self.may_track = self._solves and settings.rule != "rls" and settings.feedback_taps > 0
        self.may_track &= settings.outputs == 1  # to the tracker, the other streams would be noise

    @property
    def noise(self) -> float:
        """The mean squared error of the detector's input."""
        return min(1, max(1e-9, self._posteriors.noise))

    @property
    def is_worse(self) -> bool:
        """Whether the errors are clearly above their least since training."""
        return not self._status.locked or self._monitor.smooth > ALIKE * self._status.least_error > 0

    @property
    def is_mature(self) -> bool:
        """Whether the structure has had symbols enough for its weights."""
        shape = self._shape
        weights = shape.settings.taps * shape.used + shape.settings.feedback_taps * shape.rails
        return bool(self._schedule.learnt > _MATURE * weights)

    @property
    def stands_still(self) -> bool:
        """Whether the carrier did while it was trusted, so that its phase outlasts a gap."""
        trusted, trained = self._carrier.motion.generations()[[TRUSTED, TRAINED]]
        turned = max(abs(trusted[PHASE] - trained[PHASE]), abs(trusted[FREQUENCY]) * _STILL_FOR)
        return bool(turned < _STILL) and not self._shape.settings.has_front_end

    def targets(self, count: int) -> Complexes:
        """The latest, up to the next symbol to be decided."""
        feedback, shape = self._structure.feedback, self._shape
        floats = feedback.line[: feedback.origin + self._engine.position * shape.rails][-count * shape.rails :]
        targets: Complexes = floats.view(shape.points.dtype).astype(complex)
        return targets

    def compile(self) -> None:
        """The kernels that the supervisor calls: at the end of training, and once a channel distorts."""
        sparse_taps(np.eye(2, dtype=complex), np.ones((2, 1), complex), 1.0, 1.0)
        if self._shape.has_trellis and self._shape.settings.hidden:
            network = self._detector.soft.branches.network
            Rehearsal(self._shape, network, np.zeros(1, int), 0).go_through(np.zeros(1), 0, 0)

    def restart(self, blind: bool = False) -> None:
        """Acquire the channel anew."""
        status, schedule, monitor = self._status, self._schedule, self._monitor
        if not monitor.latest < _DIVERGED:
            _copy(self._weights, INITIAL, LIVE)
        self._clear(blind)
        self._posteriors.forget()
        schedule.learnt, schedule.training_scale = 0, 1
        status.trusted = status.locked = self._posteriors.doubtful = False
        schedule.acquiring, self._carrier.closed = not blind, blind
        monitor.smooth, monitor.held, status.least_error = 1, 0, 0
        status.astray = blind
        monitor.signal.settle(0)
        monitor.alignment.nats, monitor.alignment.verdict = 0, int(not blind)
        self._carrier.gain = self._carrier.apart.gain = PULL_IN_GAIN
        self._carrier.age = 0

    def _clear(self, blind: bool = False) -> None:
        slicer = self._engine.slicer
        if self._shape.has_trellis:
            undo_design(self._shape, self._engine)
        self._structure.forget_pending()
        self._structure.restart(blind)
        slicer.measured.generations()[LIVE], slicer.averaged = slicer.measured.generations()[INITIAL], 0
        self._status.distorted, self._status.coding_gain = False, 1
        self._use_tracker(False)

    def _use_tracker(self, active: bool) -> None:
        self._detector.primed &= not (active or self._engine.tracker.active)
        self._engine.tracker.active, self._detector.stale = active, True

    def settle(self) -> None:
        """Training or a blind start hands over to decisions."""
        shape, nmse = self._shape, self._monitor.smooth
        self._structure.take_stock(self._schedule.learnt, nmse)
        if self._schedule.acquiring and shape.settings.supervised and not shape.has_trellis:
            self._status.distorted = self._structure.end_training()
        if (
            shape.advance > shape.parts
            and self._solves
            and self.is_mature
            and not (shape.has_trellis and self._status.distorted)
        ):
            shrink_weights(self._structure, nmse * shape.half_gap**2)
        if shape.has_trellis and self._schedule.acquiring and not self._status.distorted:
            self._design_from_training()
        self._schedule.acquiring, self._carrier.closed = False, True
        self.trust(TRAINED)

    def _design_from_training(self) -> None:
        """There is no trial, since the stream may end or freeze here. The first review is left to the carrier loop."""
        reviews = min(reviews_kept(self._engine), self._schedule.learnt // REVIEW - self._shape.is_complex)
        if reviews > 0 and (past := recall(self._shape, self._engine, reviews * REVIEW)).known > TAUGHT:
            designer = self.designer(past)
            designs = designer.designs()
            if designs and designer.expected_error(designs[0]) < _UNSURE * self.noise:
                self.take_design(*designs, past.count)

    def designer(self, past: Past) -> Designer:
        shape, samples = self._shape, self.leveller.levelled(past.samples)
        turns = sample_phases(past.turns, past.frequency, shape.spacing, shape.slots)
        return Designer(shape, self._engine, past, samples * np.exp(-2j * np.pi * turns))

    def take_design(self, design: Design, linear: Design, symbols: int) -> None:
        install_design(self._shape, self._engine, design, linear)
        self._use_tracker(False)
        self._status.designed_on = symbols
        self._keep(REVIEWED, RECENT, TRUSTED)
        self.measure_target()

    def trust(self, *also: int) -> None:
        """Make the present model the one to go back to, and `also` these generations."""
        self._keep(REVIEWED, RECENT, TRUSTED, *also)
        if TRAINED in also and self._shape.has_trellis:
            keep_design(self._engine)
        self._status.trusted = True
        self._posteriors.forget()
        self.measure_target()

    def _keep(self, *generations: int, source: int = LIVE) -> None:
        for generation in generations:
            _copy([*self._weights, *self._levels, self._carrier.motion.generations()], source, generation)

    def go_back(self, generation: int) -> None:
        """To the weights and the level that were kept then."""
        self._structure.forget_pending()
        for target in (LIVE, REVIEWED):
            _copy(self._weights + self._levels, generation, target)
        if generation == TRAINED and self._shape.has_trellis and (self._status.distorted or self._detector.trained[0]):
            recall_design(self._shape, self._engine)
            self._keep(RECENT, TRUSTED, source=TRAINED)  # with its carrier, which cannot have slipped
        self._use_tracker(False)
        self._engine.intake.recondition()
        self.measure_target()

    def hold(self, coast: bool) -> None:
        """Go back to the older snapshot, which the fault cannot have touched. Its carrier may `coast` from then on."""
        self.go_back(TRUSTED)
        _copy(self._weights + self._levels, TRUSTED, RECENT)
        if coast:
            live, trusted = self._carrier.motion.generations()[[LIVE, TRUSTED]]
            frequency = 0 if self.stands_still else trusted[FREQUENCY]
            self._carrier.motion.values[[PHASE, FREQUENCY]] = (
                trusted[PHASE] + frequency * (live[TIME] - trusted[TIME]),
                frequency,
            )
            self._monitor.alignment.settle(self._monitor.alignment.verdict if self.stands_still else 0)

    def dfe_for(self, fit: ChannelFit, fed_back: int = 0) -> Dfe:
        shape, settings = self._shape, self._shape.settings
        sizes = settings.delay, settings.taps, fed_back or settings.feedback_taps
        return fit.dfe(*sizes, shape.output, shape.spacing, shape.rails, shape.parts)

    def outlasts_feedback(self, fit: ChannelFit) -> bool:
        """Whether the tracker's longer feedback would be worth its time."""
        beyond = fit.taps[: max(SPAN - 1 - fit.precursors - self._shape.settings.feedback_taps, 0)]
        is_heard = self.may_track and np.sum(abs(beyond) ** 2 / fit.noises) > _WORTH_TRACKING - 1
        return bool(is_heard and self.dfe_for(fit).mse > _WORTH_TRACKING * self.dfe_for(fit, SPAN).mse)

    def retrain(self, dfe: Dfe) -> None:
        """Train anew, from these weights, which least squares soon forgets."""
        self.restart()
        self._structure.take_weights(dfe.forward, dfe.feedback, self._shape, STRIDE)

    def take_dfe(self, dfe: Dfe) -> None:
        """Have the structure go on from these weights."""
        shape, structure = self._shape, self._structure
        forgets = self._leave_acquiring()
        structure.take_weights(dfe.forward, dfe.feedback, shape, TRUSTED_FOR)
        if forgets:
            self._keep(RECENT, TRUSTED)
        self._engine.slicer.measured.generations()[LIVE] = self._engine.slicer.measured.generations()[INITIAL]
        self._use_tracker(False)
        self.measure_target()

    def track(self, fit: ChannelFit, echoes: Echoes | None = None) -> None:
        """Have the channel tracker go on from this fit, whose phase is the oscillator's."""
        engine, carrier = self._engine, self._carrier
        link(engine.tracker)
        if self._leave_acquiring():
            self._status.trusted = False
        echoes = echoes or Echoes.none(len(fit.noises), self.targets(len(fit.taps)))
        engine.tracker.start(fit.taps, fit.noises, fit.precursors, echoes, engine.position)
        carrier.closed, carrier.angle, carrier.cosine, carrier.sine = False, 0, 1, 0  # the taps hold the phase
        self._use_tracker(True)

    def _leave_acquiring(self) -> bool:
        """What the structure has learnt of distortion was for another channel. Returns whether there was any."""
        if distorted := self._status.distorted:
            self._clear()
            self._status.trusted &= self._shape.has_trellis
        self._schedule.acquiring = False
        return distorted

    def try_out(self, noise: float, gain: float | None = None) -> None:
        """Take the model just installed to be right, with about this noise, and give its carrier loop this gain."""
        shape, monitor, posteriors = self._shape, self._monitor, self._posteriors
        monitor.smooth = monitor.latest = noise / shape.rails / shape.half_gap**2
        posteriors.forget(noise)
        posteriors.doubtful = monitor.smooth > DOUBTFUL
        posteriors.auditing |= posteriors.doubtful
        self._carrier.gain = gain or PULL_IN_GAIN / (_NARROWER if posteriors.doubtful else 1)
        self._status.locked, self._carrier.closed, self._carrier.age = True, not self._engine.tracker.active, 0

    def measure_target(self) -> None:
        shape = self._shape
        if shape.has_trellis:
            rows = np.nan_to_num(self._structure.feedback.unpadded(shape.rails)[LIVE, 0])
            feedback = rows @ np.array([1, 1j])[: shape.rails]
            gain = coding_gain(feedback[: shape.trellis_memory + 1], shape.rails == 2)
            self._status.coding_gain = min(gain, _MOST_CODING_GAIN)


def _copy(weights: list[NDArray[Any]], source: int, target: int) -> None:
    for generations in weights:
        generations[target] = generations[source]
