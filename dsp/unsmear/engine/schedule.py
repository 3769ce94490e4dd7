"""Which mode is in force, which known symbols train, and with what share of the step."""

from typing import Final, NamedTuple

from unsmear.constellation import NO_LABEL, PILOT, Labels, Reference
from unsmear.jit.buffers import copy
from unsmear.jit.compiling import f32, inline, outline
from unsmear.jit.lanes import at_least, at_most
from unsmear.jit.parts import Part
from unsmear.jit.rails import STRIDE
from unsmear.settings import SHORTEST_PREAMBLE
from unsmear.structures.base import HOLD, TRAIN, Update
from unsmear.structures.slicer import Slicer

MODES = ("training", "decision_directed", "frozen", "blind", "auto")
TRAINING, DECISION_DIRECTED, FROZEN, BLIND_MODE, AUTO = range(len(MODES))

_FULL_STEP = f32(1.5)  # the step is full until two thirds of the training are left


class Plan(NamedTuple):
    """What a run of symbols teaches."""

    kind: int
    """Each of those that do not train."""
    step_scale: float
    known_kind: int
    """And each of those that do."""
    known_scale: float
    waits: bool
    """The updates of those that do not train wait for the stride's end."""
    eventful: bool
    """Otherwise no symbol trains or is erased, and the channel tracker rests."""
    soft: bool
    """Decisions are in doubt, so learning follows the posteriors."""
    pilots: Reference
    """The label of each symbol that trains, as far ahead as the detector works."""
    erased: Labels


@inline
def update_for(plan: Plan, symbol: int, point: complex, slicer: Slicer) -> Update:
    """What a symbol teaches that was decided as `point`."""
    kind, target, step_scale, waits = plan.kind, point, plan.step_scale, plan.waits
    if plan.eventful:
        if plan.pilots[symbol] != NO_LABEL:
            kind, target, step_scale = plan.known_kind, slicer.point(plan.pilots[symbol]), plan.known_scale
            waits &= kind != TRAIN
        if plan.erased[symbol] > (kind == TRAIN):  # impulses come again, so training allows for a lone one
            kind, step_scale = HOLD, f32(0)
    return Update(kind, target, step_scale, waits)


class Schedule(Part):
    """The mode that was set, the stage that `auto` has reached, and the count of training."""

    after_training: Final[int]
    starts_blind: Final[bool]
    """Until a known symbol comes, `auto` adapts blindly."""
    annealing: Final[int]
    """Known symbols over which the step falls from that for training to that for tracking."""
    tracking_scale: Final[float]
    """The tracking step over the training step."""
    pilots: Reference
    any_pilot: bool = False
    spent: Labels
    """One for each symbol whose label has been used, so that it may not be scored."""
    any_spent: bool = False
    setting: int = AUTO
    stage: int
    entered: int
    """The mode that the supervisor has last seen."""
    budget: int
    """Known symbols that `auto` has yet to train on."""
    kind: int = HOLD
    """What the supervisor lets a symbol teach that does not train."""
    known_kind: int = TRAIN
    """And one that does."""
    acquiring: bool = True
    """Known symbols are teaching the structure the channel."""
    no_pilots: Final[Reference]
    training_scale: float = 1.0
    trained: int = 0
    learnt: int = 0
    """Known symbols learnt from since the last restart. Unlike `trained`, it leaves out those in a dropout."""
    run: int = 0
    """How many of the latest symbols in a row have trained."""
    awaits_end: bool = False
    """The supervisor wants to hear of the end of a preamble."""
    at_edge: bool = False
    """That is due, or a known symbol that starts training."""

    def mode(self) -> int:
        return self.stage if self.setting == AUTO else self.setting

    def trains_known(self) -> bool:
        return self.setting == TRAINING or (self.setting == AUTO and self.budget > 0)

    def plan(self, labels: Reference, first: int, last: int) -> int:
        """Set the stage for symbol `first`, and return where the run of symbols that are treated like it ends."""
        return self._plan_training(labels, first, last) if self.trains_known() else last

    @outline
    def _plan_training(self, labels: Reference, first: int, last: int) -> int:
        if self.setting == AUTO:
            if labels[first] != NO_LABEL:
                self.stage = TRAINING
            elif self.stage == TRAINING and self.trained == 0 and self.starts_blind:
                self.stage = BLIND_MODE
            last = min(last, first + self.budget)
        run, starts = self.run, self.mode() != TRAINING
        for symbol in range(first, last):
            known = labels[symbol] != NO_LABEL
            if starts if known else self.awaits_end and run >= SHORTEST_PREAMBLE:
                self.at_edge = symbol == first
                return symbol
            run = run + 1 if known else 0
        return last

    @outline
    def choose_pilots(self, labels: Reference, first: int, used: int, last: int) -> None:
        """Fill in `pilots` for the symbols from `first` to `last`. Those before `used` are about to be used."""
        left = (self.budget if self.setting == AUTO else 2 * STRIDE) * self.trains_known()
        takes_marked = (self.after_training if self.setting == AUTO else self.setting) == DECISION_DIRECTED
        self.any_pilot = False
        for symbol in range(2 * STRIDE):
            label = labels[symbol] if first <= symbol < last else NO_LABEL
            trains = label != NO_LABEL and (left > 0 or (takes_marked and label >= PILOT))
            self.pilots[symbol] = label & (PILOT - 1) if trains else NO_LABEL
            if trains:
                left, self.any_pilot, self.any_spent = left - 1, True, True
                self.spent[symbol] |= symbol < used

    @outline
    def count(self, erased: Labels, first: int, last: int) -> int:
        """Count those of these symbols that have trained, and return how many they are."""
        known = 0
        for symbol in range(first, last):
            trains = self.spent[symbol] != 0
            known, self.run = known + trains, self.run + 1 if trains else 0
            self.learnt += trains and erased[symbol] <= 1
        self.trained += known
        if known and self.trains_known():
            self.budget = max(self.budget - known, 0)
            self.stage = TRAINING if self.budget else self.after_training
        return known

    @outline
    def shift(self) -> None:
        """Make room for the next stride."""
        copy(self.spent, 0, self.spent, STRIDE, STRIDE)
        self.any_spent = False
        for symbol in range(STRIDE):
            self.spent[STRIDE + symbol] = 0
            self.any_spent |= self.spent[symbol] != 0

    def anneal(self) -> None:
        """The training step is full for the first third of training, then falls in a line to the tracking step."""
        left = f32(1) - f32(self.learnt) / f32(max(self.annealing, 1))
        self.training_scale = at_least(at_most(_FULL_STEP * left, 1), self.tracking_scale)
