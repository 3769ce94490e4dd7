"""The detector that decides each symbol at once, and feeds the decision back."""

from typing import TYPE_CHECKING

from unsmear.detectors.soft_feedback import SoftFeedback
from unsmear.engine.detector import Detector
from unsmear.engine.schedule import Plan, update_for
from unsmear.jit.compiling import f32, outline
from unsmear.jit.lanes import LANES, at_most, fma, load, spread, total
from unsmear.jit.parts import Floats, Static
from unsmear.jit.rails import STRIDE, along, read
from unsmear.structures.base import TRAIN, Guess, Update
from unsmear.structures.geometry import Geometry
from unsmear.structures.taps import LIVE, PUBLISHED

if TYPE_CHECKING:
    from unsmear.engine.engine import Engine


class DecisionFeedback(Detector):
    """Guess, then learn, symbol by symbol."""

    saturates: Static[bool]
    """The structure's soft output does, so posteriors come from the output before that."""
    soft: SoftFeedback

    def decide(self, lead: "Engine", first: int, last: int) -> None:
        plan = lead.plan()
        for output in range(lead.count()):
            lead.peer(output).structure.prepare(first, last)
        if lead.tracker.active:
            lead.track(first, last)
        if not lead.has_peers and plan.waits and not (plan.eventful or plan.soft or lead.structure.has_deferred()):
            self._decide_in_stages(lead, plan, first, last)
        else:
            self._decide_in_turn(lead, plan, first, last)
        for output in range(lead.count()):
            engine = lead.peer(output)
            engine.detector.label(engine, first, last)

    def _decide_in_turn(self, lead: "Engine", plan: Plan, first: int, last: int) -> None:
        for symbol in range(first, last):
            for output in range(lead.count()):
                engine = lead.peer(output)
                engine.structure.look(symbol)
                if self._decide(engine, engine.plan() if lead.has_peers else plan, symbol).waits:
                    engine.structure.catch_up(symbol)
            self._correct_phases(lead, symbol)

    @outline
    def _decide_in_stages(self, engine: "Engine", plan: Plan, first: int, last: int) -> None:
        """No weight moves in this run, so all its samples can be filtered first. That gives the same bits, sooner."""
        quiet = Plan(plan.kind, plan.step_scale, plan.known_kind, f32(0), True, False, False, plan.pilots, plan.erased)
        for symbol in range(first, last):
            engine.structure.look(symbol)
        for symbol in range(first, last):
            self._decide(engine, quiet, symbol)
            self._correct_phases(engine, symbol)

    def _correct_phases(self, lead: "Engine", symbol: int) -> None:
        carrier = lead.intake.carrier
        if lead.structure.forward.turns and (symbol + 1) & (carrier.group() - 1) == 0:
            lead.correct_phases(symbol, carrier.group())

    def _decide(self, engine: "Engine", plan: Plan, symbol: int) -> Update:
        structure, slicer, moving = engine.structure, engine.slicer, plan.eventful and engine.tracker.active
        shown = guess = structure.guess(symbol, slicer, engine.intake.carrier.phasor())
        if moving:
            output = read(engine.tracker.outputs, 2 * symbol, structure.rails)
            shown = Guess(slicer.point(engine.tracker.decisions[symbol]), output, output, output, output)
        update = update_for(plan, symbol, shown.point, slicer)
        structure.feedback.push(symbol, update.target)
        engine.meter.note(symbol, shown.point, shown.soft, shown.output)
        if plan.soft:
            engine.detector.weigh(engine, symbol, symbol + 1)
            if update.kind != TRAIN:
                error = read(engine.detector.soft.posteriors.errors, symbol * structure.rails, structure.rails)
                update = Update(update.kind, guess.soft + error, update.step_scale, update.waits)
        engine.step_size = structure.learn(symbol, slicer, guess, update)
        if structure.forward.turns:
            lever = update.target - guess.output
            if structure.rails == 1:  # the error alone would not pull, since it vanishes where the slope does
                lever += guess.filtered.real
            pull = along(guess.slope, lever, structure.rails)  # with no branch, the sum stays in a register
            engine.intake.carrier.errors += pull if engine.follows_phase() else f32(0)
        return update

    def label(self, engine: "Engine", first: int, last: int) -> None:
        """Give the points just decided their labels, and their posteriors."""
        meter, targets = engine.meter, engine.structure.feedback
        for symbol in range(first, last):
            meter.decisions[symbol] = engine.slicer.label(read(meter.truths, symbol * targets.rails, targets.rails))
        if self.soft.posteriors.auditing and not engine.learns_softly():
            self.weigh(engine, first, last)

    def weigh(self, engine: "Engine", first: int, last: int) -> None:
        targets = engine.structure.feedback
        self.soft.weigh(first, last, self.outputs(engine), targets.line, targets.origin, engine.schedule.pilots)

    def outputs(self, engine: "Engine") -> Floats:
        return engine.meter.outputs if self.saturates else engine.meter.softs

    def gain_error(self, engine: "Engine") -> float:
        sums = spread(0)
        for at in range(0, STRIDE * engine.rails, LANES):
            sums = fma(engine.errors(at), load(engine.meter.outputs, at), sums)
        return f32(total(sums) / f32(STRIDE))

    def publish(self, engine: "Engine") -> None:
        feedback = engine.structure.feedback
        engine.structure.copy_weights(LIVE, PUBLISHED)
        engine.slicer.variance = at_most(self.soft.posteriors.noise, 1)
        if engine.tracker.active:
            engine.publish_tracker(0, feedback.count // feedback.rails)
        if self.soft.posteriors.auditing:
            end = feedback.row(PUBLISHED, 1)
            self.soft.adopt(
                engine.slicer.measured.values, engine.slicer.places, feedback.weights.values, end, feedback.width
            )


def build_decision_feedback(shape: Geometry) -> DecisionFeedback:
    soft = SoftFeedback.of(shape, shape.settings.feedback_taps * shape.rails)
    return DecisionFeedback(latency=0, saturates=shape.published, soft=soft)
