"""The sequence detector: the structure filters, a trellis decides, and everything learns from its final decisions."""

from typing import TYPE_CHECKING, Final

from unsmear.constellation import NO_LABEL
from unsmear.detectors.forward_backward import ForwardBackward
from unsmear.detectors.pruned import PrunedViterbi
from unsmear.detectors.table import Table
from unsmear.detectors.viterbi import Search, Viterbi
from unsmear.engine.carrier import GROUP, phasor
from unsmear.engine.detector import Detector
from unsmear.engine.schedule import Plan, update_for
from unsmear.jit.buffers import copy
from unsmear.jit.compiling import f32, outline
from unsmear.jit.lanes import LANE_BITS, LANES, at_most, fma, load, spread, store, total, where_less
from unsmear.jit.parts import Floats, Integers, Scratch, Size, Static
from unsmear.jit.rails import STRIDE, along, any_above_zero, clipped, each_rail, rail_of, read, turned, write
from unsmear.structures.base import BLIND, HOLD, TRACK, TRAIN
from unsmear.structures.taps import INITIAL, LIVE, PUBLISHED

if TYPE_CHECKING:
    from unsmear.engine.engine import Engine

FILTERED = -1
"""In place of a raw sample: the DFE's filter."""

_STRIDES_A_TABLE = 8  # between two readings of the table, which changes slowly
_DOUBT = f32(16)  # times a rail's noise, on top of a quarter of the free distance, beyond which a state is given up
_FAINT = f32(0.003)  # of the target's energy: survivors feed so little back as well as states would
_LARGEST_INPUT = 1e4
_WINDOW_MASK = 2**30 - 1  # which holds the network's window at each lag of its tail
_NETWORK_SHARE = f32(2)  # of the rule's step: in tracking, the network then adds half a percent to the noise
_FASTEST_NETWORK = f32(0.01)  # and in training twice that


class Trellis(Detector):
    """The structure's forward taps shorten the channel to a target, which is its feedback taps negated.

    The target's newest `memory` symbols make the states, or fewer while the older weigh next to nothing. Each
    survivor feeds back the rest, up to the trellis's depth, and final decisions whatever lies beyond. The symbol's own
    weight is pinned, as in a DFE, unless distortion calls for another `Front`.

    A run of symbols goes through three short loops, none of which waits for the one after: filter, search, learn.
    """

    rails: Static[int]
    turns: Static[bool]
    """The samples are complex."""
    bits: Size
    memory: Size
    """Labels in a state."""
    group: Size
    """Symbols that are decided from one look at the best survivor."""
    may_prune: Static[bool]
    may_narrow: Final[bool]
    """A vector of states holds a whole label, and their survivors all that is fed back."""
    nimble: Final[bool]
    """The step is too large to take on an old error."""
    viterbi: Viterbi
    pruned: PrunedViterbi
    """For a trellis that is not narrow."""
    table: Table
    soft: ForwardBackward
    angles: Floats
    """The carrier's phase at which each symbol was filtered."""
    filtered: Scratch
    """What the structure gave."""
    slopes: Floats
    """How that moves with the carrier's phase."""
    misses: Floats
    """For each symbol of the stride, how far it lies from its target's branch."""
    step_scales: Floats
    """And the share of the step that it takes at the stride's end: none if it teaches at once, or not at all."""
    steps: Floats
    """That which the network is to take."""
    errors: Scratch
    windows: Integers
    """For each symbol of the stride, the latest labels up to its target."""
    window: int = 0
    path: int = 0
    """The labels of the best survivor that are yet to be given out, the next in the digit `depth`."""
    depth: int = 0
    strides: int = 0
    sample: int = FILTERED
    lookahead: int = 0
    """Those of the `Front`."""
    dfe: Floats
    """The forward and feedback weights that another front has replaced."""
    trained: Floats
    """All that, with the network, as training left it."""

    def decide(self, lead: "Engine", first: int, last: int) -> None:
        start = first
        for output in range(lead.count()):
            engine = lead.peer(output)
            engine.detector.filter(engine, first, last)
        while start < last:
            # With complex samples, a look at the best survivor can move the phase of the next symbols.
            stop = min((start | GROUP - 1) + 1, last) if self.turns else last
            for output in range(lead.count()):
                engine = lead.peer(output)
                engine.detector.search(engine, start, stop)
            symbols = max(lead.intake.carrier.group(), GROUP)
            if self.turns and stop & (symbols - 1) == 0:
                lead.correct_phases(stop - 1, symbols)
            start = stop
        for output in range(lead.count()):
            engine = lead.peer(output)
            engine.detector.learn(engine, first, last)

    def filter(self, engine: "Engine", first: int, last: int) -> None:
        """Work out what is received for the symbols that are taken in while these are decided."""
        start, stop = first + self.latency * self.primed, last + self.latency
        for at in range(first * self.rails, (STRIDE + self.latency) * self.rails * (not self.primed)):
            self.soft.branches.received[at] = 0
        engine.structure.prepare(start, stop)
        if engine.tracker.active:
            engine.track(start, stop)
            engine.tracker.remix(self.soft.branches.received, start, stop)
        else:
            for symbol in range(start, stop):
                filtered, slope = engine.structure.filter(symbol)
                write(self.filtered, symbol * self.rails, self.rails, filtered)
                if self.turns:
                    write(self.slopes, symbol * self.rails, self.rails, slope)
        if not self.primed:
            self._prime(engine, first)

    def _receive(self, engine: "Engine", front: int) -> None:
        """Turn what the filter gave by the carrier's latest phase, and add the feedback from final decisions."""
        received, feedback, carrier = self.soft.branches.received, engine.structure.feedback, engine.intake.carrier
        value = read(self.filtered, front * self.rails, self.rails)
        if self.turns:
            slope = read(self.slopes, front * self.rails, self.rails)
            write(self.slopes, front * self.rails, self.rails, turned(slope, -value, carrier.phasor()))
            value, self.angles[front] = turned(value, slope, carrier.phasor()), carrier.angle
        newer = self._in_paths()
        value += read(received, front * self.rails, self.rails)
        if feedback.count > newer:
            value += feedback.weigh_serially(front, PUBLISHED, newer)
        for rail in range(self.rails):
            received[front * self.rails + rail] = clipped(rail_of(value, rail), _LARGEST_INPUT)

    def search(self, engine: "Engine", first: int, last: int) -> None:
        """Give out these symbols, and take in as many. After each group, find the path that decides the next."""
        start, soft = first if self.primed else first - self.latency, self.soft
        while start < last:
            stop = min((start | self.group - 1) + 1, last) if self.primed else first
            if self.primed:
                soft.running &= soft.posteriors.auditing
                if soft.posteriors.auditing and (start & (soft.group - 1) == 0 or not soft.running):
                    if not soft.running:
                        soft.start(start, self.window & self._states() - 1, self._states())
                        soft.extend(start, start + self.latency, engine.priors())
                    soft.weigh(start)
                self._give_out(engine, start, stop)
            if not engine.tracker.active:
                for front in range(start + self.latency, stop + self.latency):
                    self._receive(engine, front)
            looks = stop & (self.group - 1) == 0 or not self.primed
            if self.may_prune and not soft.branches.is_narrow:
                self._extend(self.pruned, start + self.latency, stop + self.latency, looks)
            else:
                self._extend(self.viterbi, start + self.latency, stop + self.latency, looks)
            if soft.running:
                soft.extend(start + self.latency, stop + self.latency, engine.priors())
            if self.turns and looks and engine.follows_phase() and self.primed:
                self._follow_phase(engine, stop + self.latency - 1)
            start, self.primed = stop, True

    def _extend(self, search: Search, first: int, last: int, looks: bool) -> None:
        search.extend(self.soft.branches, self.soft.posteriors.priors, first, last)
        if looks:
            self.path, self.depth = search.best_path(last), self.latency
            if last == STRIDE + self.latency:
                search.drop_dissenters(last, self.path, self.latency)

    def _states(self) -> int:
        return self.pruned.states if self.may_prune and not self.soft.branches.is_narrow else LANES

    def _in_paths(self) -> int:
        """Inputs of the feedback taps that lie within a branch or its survivor."""
        return self.pruned.target.inputs + self.pruned.target.fed_back

    def _give_out(self, engine: "Engine", first: int, last: int) -> None:
        meter, slicer, schedule, bits = engine.meter, engine.slicer, engine.schedule, self.bits
        path, depth, window, any_pilot = self.path, self.depth, self.window, schedule.any_pilot
        for symbol in range(first, last):
            depth -= 1
            meter.decisions[symbol] = label = path >> (depth & (STRIDE - 1)) * bits & ((1 << bits) - 1)
            write(meter.truths, symbol * self.rails, self.rails, slicer.point(label))
            if any_pilot and schedule.pilots[symbol] != NO_LABEL:
                label = schedule.pilots[symbol]
            self.windows[symbol] = window = (window << bits | label) & _WINDOW_MASK
            engine.structure.feedback.push(symbol, slicer.point(label))
            write(self.misses, symbol * self.rails, self.rails, self._miss(symbol, window))
        self.depth, self.window = depth, window

    def _miss(self, symbol: int, window: int) -> complex:
        """How far the symbol lies from this branch."""
        real = self._miss_on(0, symbol, window)
        miss, network = (
            complex(real, self._miss_on(1, symbol, window) if self.rails == 2 else f32(0)),
            self.soft.branches.network,
        )
        return miss - network.output(window) if network.awake else miss

    def _miss_on(self, rail: int, symbol: int, window: int) -> float:
        branches, states = self.soft.branches, self._states()
        received, window = branches.received[symbol * self.rails + rail], window & (states << self.bits) - 1
        if self.may_prune:
            received = branches.completed[branches.row(symbol, rail, self.rails, states) + (window >> self.bits)]
        count = LANES if self.may_prune and branches.is_narrow else self.table.branches
        return f32(received - branches.means[rail * count + (window & count - 1)])

    def _follow_phase(self, engine: "Engine", front: int) -> None:
        """The phase cannot wait for final decisions. It follows the newest posteriors, or the best survivor."""
        structure, bits, path, carrier = engine.structure, self.bits, self.path, engine.intake.carrier
        pilots = engine.schedule.pilots
        for age in range(min(GROUP + self.memory, self.latency) * engine.schedule.any_pilot):
            if pilots[front - age] != NO_LABEL:
                path ^= ((path >> age * bits ^ pilots[front - age]) & ((1 << bits) - 1)) << age * bits
        for age in range(GROUP):
            lever = -self._miss(front - age, path >> age * bits)
            if engine.learns_softly():
                lever = -read(self.soft.innovations, (front - age) * self.rails, self.rails)
            if self.rails == 1:
                lever += self.soft.branches.received[front - age] + structure.biases.values[PUBLISHED * LANES]
            carrier.errors += along(read(self.slopes, (front - age) * self.rails, self.rails), lever, self.rails)

    def learn(self, engine: "Engine", first: int, last: int) -> None:
        """Known symbols teach at once. Decisions wait for the stride's end, since no filter would use them sooner."""
        plan, meter, targets = engine.plan(), engine.meter, engine.structure.feedback
        if plan.eventful or plan.kind == BLIND or self.nimble or self.table.in_use:
            self._learn_each(engine, plan, first, last)
        else:
            for symbol in range(first, last):
                self.step_scales[symbol] = plan.step_scale
            engine.step_size *= f32(plan.kind != HOLD)
        for at in range(0, STRIDE * self.rails, LANES):
            outputs = load(targets.line, targets.origin + at) + load(self.misses, at)
            store(meter.softs, at, outputs)
            store(meter.outputs, at, outputs)
        if last == STRIDE and plan.kind == TRACK and any_above_zero(self.step_scales):
            for at in range(0, STRIDE * self.rails, LANES):
                scales = each_rail(self.step_scales, at, self.rails)
                errors = load(self.soft.posteriors.errors, at) if plan.soft else -load(self.misses, at)
                store(self.errors, at, where_less(0, scales, errors, 0))
            engine.step_size = engine.structure.track(self.errors, self.step_scales)
            for at in range(0, STRIDE * (self.table.in_use and not plan.soft), LANES):
                store(self.steps, at, load(self.steps, at) + load(self.step_scales, at))
        if last == STRIDE and self.soft.branches.network.awake and plan.kind != HOLD:
            for at in range(0, STRIDE, LANES):
                store(self.steps, at, at_most(load(self.steps, at) * _NETWORK_SHARE, _FASTEST_NETWORK))
            self.soft.branches.network.learn(self.windows, self.misses, self.steps, 0)

    @outline
    def _learn_each(self, engine: "Engine", plan: Plan, first: int, last: int) -> None:
        structure, slicer, table, rails = engine.structure, engine.slicer, self.table, self.rails
        network = self.soft.branches.network
        for symbol in range(first, last):
            window, miss = self.windows[symbol], read(self.misses, symbol * rails, rails)
            update = update_for(plan, symbol, slicer.point(engine.meter.decisions[symbol]), slicer)
            sure = update.kind == TRAIN or (update.kind != HOLD and not plan.soft)
            at_once = update.kind == TRAIN or update.kind == BLIND or (self.nimble and sure)
            self.step_scales[symbol] = f32(0) if at_once or self.nimble else update.step_scale
            if at_once:
                expected = table.offset(window) + network.expect(window) if network.awake else table.offset(window)
                miss = structure.output_now(symbol, phasor(self.angles[symbol])) - expected
                write(self.misses, symbol * rails, rails, miss)
                engine.step_size = structure.learn_ahead(symbol, update.target + miss, -miss, update)
            engine.step_size *= f32(update.kind != HOLD)
            self.steps[symbol] = engine.step_size * f32(at_once and update.kind != BLIND)
            if table.in_use and sure and update.kind != BLIND:
                table.learn(window, miss + table.offset(window))

    @outline
    def _prime(self, engine: "Engine", first: int) -> None:
        """Start as if all earlier labels were zero, and make up for what they really were in what is received."""
        feedback, received, rails = engine.structure.feedback, self.soft.branches.received, self.rails
        self.viterbi.start()
        self.pruned.start()
        self.window, self.soft.running = 0, False
        for at in range(first, STRIDE + self.latency):
            self.angles[at] = 0
        for at in range(rails, self._in_paths()):
            age, weight = at // rails, feedback.width - 1 - at
            for symbol in range(first, first + min(age, self.latency + 1)):
                difference = feedback.line[feedback.start(symbol) + weight] - engine.slicer.points[weight % rails]
                for rail in range(rails):
                    received[symbol * rails + rail] += (
                        feedback.weights.values[feedback.row(PUBLISHED, rail) + weight] * difference
                    )

    def outputs(self, engine: "Engine") -> Floats:
        return engine.meter.softs

    def gain_error(self, engine: "Engine") -> float:
        """At the right gain the error is orthogonal to the output of a filter that adapts, or else to the target."""
        products = spread(0)
        for at in range(0, STRIDE * self.rails, LANES):
            errors = engine.errors(at)
            signal = fma(errors, f32(self.sample != FILTERED), load(self.soft.branches.received, at))
            products = fma(errors, signal, products)
        return f32(total(products) / (engine.energy * f32(STRIDE)))

    def publish(self, engine: "Engine") -> None:
        structure, branches, posteriors = engine.structure, self.soft.branches, self.soft.posteriors
        structure.copy_weights(INITIAL if engine.tracker.active else LIVE, PUBLISHED)
        if engine.tracker.active:
            engine.publish_tracker(1, self.pruned.target.inputs // self.rails - 1)
            if self.primed:  # what is in flight must fit the new target
                engine.tracker.remix(branches.received, engine.position, engine.position + self.latency)
        self.strides = (self.strides + 1) % _STRIDES_A_TABLE
        if self.stale or self.strides == 0:
            if self.may_prune:
                is_narrow = self._suits_narrow(engine)
                self.primed &= is_narrow == branches.is_narrow
                branches.is_narrow = is_narrow
            self.table.spread_over(branches, (min(self.lookahead, self.memory) + 1) * (self.sample == FILTERED))
        if branches.network.awake and branches.network.due <= 0:
            branches.network.tabulate()
        # Beyond this the posteriors decide. Here a noise that is too large would cause errors, and keep itself up.
        branches.noise = at_most(posteriors.variance, posteriors.clear_variance if engine.status.guards else 1)
        feedback = structure.feedback
        for rail in range(self.rails):
            end, bias = feedback.row(PUBLISHED, rail + 1), structure.biases.values[PUBLISHED * LANES + rail]
            if self.may_prune and not branches.is_narrow:
                self.pruned.target.expect(feedback.weights.values, end, bias, self.table.offsets, branches.means, rail)
            else:
                self.viterbi.target.expect(feedback.weights.values, end, bias, self.table.offsets, branches.means, rail)
        if self.may_prune:
            half_gap, noise = engine.slicer.half_gap, posteriors.noise / f32(self.rails)
            self.pruned.margin = fma(_DOUBT, noise, half_gap * half_gap * engine.energy)

    def _suits_narrow(self, engine: "Engine") -> bool:
        """Whether a vector of states does as well as all of them. Near the limit it stays as it is."""
        if self.table.in_use or not self.may_narrow:
            return False
        if engine.tracker.active:
            return self.pruned.states == LANES
        feedback, beyond = engine.structure.feedback, f32(0)
        end, weights = feedback.row(PUBLISHED, 1), feedback.weights.values
        for at in range(end - self.pruned.target.inputs, end - (LANE_BITS // self.bits + 1) * self.rails):
            beyond = fma(weights[at], weights[at], beyond)
        return bool(beyond < _FAINT * engine.energy * f32(1 if self.soft.branches.is_narrow else 0.7))

    def end_stride(self, angle: float) -> None:
        received, kept = self.soft.branches.received, self.latency * self.rails
        copy(received, 0, received, STRIDE * self.rails, kept)
        for at in range(0, STRIDE * self.rails, LANES):
            store(received, kept + at, spread(0))
        for at in range(0, self.latency * self.turns, LANES):
            store(self.angles, at, load(self.angles, STRIDE + at) - angle)
        copy(self.slopes, 0, self.slopes, STRIDE * self.rails, kept * self.turns)

    def replaces_dfe(self) -> bool:
        return self.sample != FILTERED or self.lookahead != 0

    def copy_weights(self, source: int, target: int) -> None:
        if self.table.in_use:
            self.table.weights.copy(source, target)
