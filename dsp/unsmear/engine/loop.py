"""The kernel: the one loop that every structure, rule and detector runs in."""

import math

from unsmear.constellation import Labels, Reference
from unsmear.engine.carrier import FREQUENCY
from unsmear.engine.engine import Engine
from unsmear.jit.buffers import copy
from unsmear.jit.compiling import f32, inline, kernel, outline, unsigned
from unsmear.jit.lanes import fma
from unsmear.jit.parts import Doubles, Floats
from unsmear.jit.rails import STRIDE, along, read

# The rows that `run` can note, so that several outputs can share their phase. For each symbol: its phase error, how far
# the carrier turned after it, its label if that is known, whether that has trained, and the noise if
# decisions are in doubt.
ERROR, TURN, SENT, SPENT, NOISE, NOTES = range(6)


@inline
def _emit(engine: Engine, first: int, at: int, decisions: Labels, soft: Floats, llrs: Floats, notes: Floats) -> None:
    """Copy the symbols just decided to the results, from place `at` on."""
    count, rails, bits = engine.position - first, engine.rails, engine.bits
    copy(decisions, at, engine.meter.decisions, first, count)
    copy(soft, at * rails, engine.meter.softs, first * rails, count * rails)
    if len(llrs):
        copy(llrs, at * bits, engine.detector.soft.posteriors.llrs, first * bits, count * bits)
    if engine.has_peers and len(notes):
        _leave_notes(engine, first, at, notes)


@inline
@outline
def _leave_notes(engine: Engine, first: int, at: int, notes: Floats) -> None:
    carrier, targets, size = engine.intake.carrier, engine.structure.feedback, len(notes) // NOTES
    drift = f32(carrier.motion.values[FREQUENCY] * math.tau)
    for symbol in range(first, engine.position):
        soft, place = read(engine.meter.softs, 2 * symbol, 2), unsigned(at + symbol - first)
        target = read(targets.line, targets.origin + 2 * symbol, 2)
        if engine.learns_softly():
            target = soft + read(engine.detector.soft.posteriors.errors, 2 * symbol, 2)
        notes[unsigned(TURN * size) + place] = fma(engine.turns[symbol], f32(carrier.closed), drift)
        notes[unsigned(ERROR * size) + place] = along(soft, complex(-target.imag, target.real), 2)
        notes[unsigned(SENT * size) + place] = engine.intake.labels[symbol]
        notes[unsigned(SPENT * size) + place] = engine.schedule.spent[symbol]
        notes[unsigned(NOISE * size) + place] = engine.detector.soft.posteriors.noise * f32(engine.learns_softly())


@kernel
def run(
    lead: Engine,
    flush: bool,
    singles: Floats,
    doubles: Doubles,
    reference: Reference,
    priors: Floats,
    started: int,
    decisions: Labels,
    soft: Floats,
    llrs: Floats,
    notes: Floats,
    decided: int,
) -> tuple[int, int, int, bool]:
    """Work until the samples run out or there is news for a supervisor.

    The samples are the `singles` or the `doubles`, and the other is empty. The reference, the priors and the results
    hold one output's after another. The first goes on from symbol `started`, and the others from `decided`. Returns the
    count of samples taken, those two again, and whether there is news. To `flush`, pass room for just the decisions
    owed, and padding enough.
    """
    outputs, taken, news = lead.count(), 0, False
    known, room = len(reference) // outputs, len(decisions) // outputs
    while True:
        first, last = lead.position, lead.position + room - decided
        for output in range(outputs):
            last = lead.peer(output).ready(last)
        for output in range(outputs):
            news |= lead.peer(output).has_news()
        if news:
            break
        if first < last:
            for output in range(outputs):
                engine, size = lead.peer(output), len(priors) // outputs
                if engine.detector.soft.posteriors.priors.active:
                    start, stop = output * size + decided * (engine.bits + 1), (output + 1) * size
                    engine.detector.soft.posteriors.priors.take(
                        priors, start, stop, first, last + engine.detector.latency
                    )
                engine.prepare(first, last)
            lead.detector.decide(lead, first, last)
            for output in range(outputs):
                engine = lead.peer(output)
                engine.conclude(first, last)
                _emit(engine, first, output * room + decided, decisions, soft, llrs, notes)
                if last == STRIDE:
                    engine.end_stride()
            decided += last - first
        elif taken * lead.intake.channels < len(singles) + len(doubles) and decided < room:
            start, count, starting = lead.intake.started(), 0, 0
            for output in range(outputs):
                intake = lead.peer(output).intake
                count = (
                    intake.stage(singles, taken, not flush) if len(singles) else intake.stage(doubles, taken, not flush)
                )
                starting = intake.stage_labels(reference, output * known + started, known - started, start)
            taken, started = taken + count, started + starting
        else:
            break
    for output in range(outputs):
        engine = lead.peer(output)
        if flush and not news:
            engine.end_burst()
        engine.meter.summarize(engine.position)
    return taken, started, decided, news
