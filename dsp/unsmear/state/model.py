"""The model of an equalizer: what it has learnt and what it still owes, in terms that outlive any one engine.

Nothing here depends on strides, padding, snapshots or latency. A loader ignores names that it does not know, so a new
field needs only a default; any other change needs a migration (see `saving`).

Complex values have a last axis for I and Q. It is `rails` long for a symbol. For a sample it is `channels` long, and
holds each input in turn. Weights apply to conditioned samples, `(sample - offset) * gain` turned back by the carrier's
phase.
"""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from unsmear.estimation.fading import Profile
from unsmear.fields import Count, Integers, NonNegative, Octets, Positive, Real, Reals, Single, Singles
from unsmear.results import Mode, ModeSetting

MOST_PENDING = 2**16
"""Samples that a model may hold undecided, and as many again of history."""

_Error = Annotated[float, Field(ge=0, le=1e31)]


@dataclass(kw_only=True)
class Volterra:
    """Products of samples, which are weighed and added to the output."""

    factors: Integers
    """(terms, 3): each factor as `age * channels + channel`, where the newest sample has age 0, or -1 for none."""
    weights: Singles
    """(rails, terms)."""


@dataclass(kw_only=True)
class Hidden:
    """The hidden layer of a network ahead of a slicer."""

    first_age: Count
    """The age in the window of the newest sample that it sees."""
    sample_weights: Singles
    """(hidden_taps, channels, units), the newest sample's first."""
    feedback_weights: Singles
    """(feedback_taps, rails, units), the latest decision's first."""
    biases: Singles
    """(units,)."""
    output_weights: Singles
    """(rails, units)."""
    gain: Single = 1.0
    """Scales the layer's output. In the paper's network it does so for the metrics alone."""


@dataclass(kw_only=True)
class Network:
    """A network that predicts distortion from the symbols. What is linear in its output does not count."""

    inner: Singles
    """(rails, 1 + symbols * rails, units): the biases of the units' sums, then each symbol's weights, newest first."""
    outer: Singles
    """(rails, rails, units): from the units' rails to the output's, which come first."""
    tail: Singles
    """(lags, rails, rails): from the output's rails to those received, which come first."""
    taken_out: NonNegative = 0.0
    """The mean squared error by which it does better than a linear model."""


@dataclass(kw_only=True)
class Trellis:
    """The filter's output is expected to be `target` applied to the symbols, less the bias, plus the table's offset.

    The table has a row for each window of the newest few labels, read as a number whose lowest digit is the newest.
    """

    target: Singles
    """(rails, 1 + feedback_taps, rails), the symbol's own tap first."""
    offsets: Singles
    """(rows, rails)."""
    variances: Singles
    """(rows,)."""
    counts: Singles
    """(rows,): how many symbols each row averages."""
    filter_adapts: bool = True
    """All the forward taps adapt, and the target's main one is pinned. Otherwise the newest sample's weight is."""
    lookahead: Count = 0
    """Taps of the target before its main one."""
    dfe_forward: Singles | None = None
    dfe_feedback: Singles | None = None
    """With a lookahead or a pinned sample, the DFE that `taps` and `feedback_taps` give, shaped as in `Weights`."""
    network: Network | None = None
    """Absent while it rests."""


@dataclass(kw_only=True)
class Echoes:
    delays: Integers
    """In symbols."""
    taps: Singles
    """(samples_per_symbol * inputs, delays, 2)."""
    symbols: Singles
    """(n, 2): the latest targets, oldest first."""


@dataclass(kw_only=True)
class Channel:
    """A moving channel, as the tracker has it."""

    taps: Singles
    """(samples_per_symbol * inputs, symbols, 2), the newest symbol's first."""
    precursors: Annotated[int, Field(ge=0, le=15)]
    """Symbols by which the first tap comes before its symbol's own sample."""
    noises: Singles
    """For each of those streams, the variance of what the taps leave."""
    forward: Singles
    """Shaped like `taps`: the DFE last solved from them, on the samples from the first tap's on."""
    feedback: Singles
    """(symbols, 2): what it takes away for each past decision, the latest's first."""
    echoes: Echoes | None = None


@dataclass(kw_only=True)
class Weights:
    forward: Singles
    """(rails, taps, channels), the newest sample's first."""
    feedback: Singles | None = None
    """(rails, feedback_taps, rails), the latest decision's first. A trellis has its target instead."""
    biases: Singles
    """(rails,)."""
    levels: Singles | None = None
    """(rails, levels): the mean output at each level, in rising order, between which a slicer decides."""
    volterra: Volterra | None = None
    hidden: Hidden | None = None
    trellis: Trellis | None = None


@dataclass(kw_only=True)
class Rule:
    """The step rule's state. What is absent starts afresh."""

    step: Single | None = None
    """α, where the rule gives it ahead of the symbol that takes it."""
    multiplier: Single | None = None
    """λ of AECBP and its kin."""
    error_floor: Single | None = None
    """Their ζ."""
    mean_error: Single | None = None
    """E of CIL and COIL."""


@dataclass(kw_only=True)
class Level:
    """The gain and offset, with the mean and variance of the samples that they were set for."""

    gain: Positive
    """The first input's."""
    trims: tuple[Positive, ...] = ()
    """That of each further input, over it."""
    offset: tuple[Real, ...]
    """On each channel."""
    mean: tuple[Real, ...]
    variance: NonNegative
    """The mean over the inputs, at the first one's level."""


@dataclass(kw_only=True)
class Carrier:
    phase: Real = 0.0
    """In turns, at the first pending sample."""
    frequency: Annotated[float, Field(ge=-0.5, le=0.5)] = 0.0
    """In turns a symbol."""
    loop_gain: NonNegative | None = None
    """For each symbol."""


@dataclass(kw_only=True)
class Modes:
    setting: ModeSetting
    stage: Mode
    """The mode that `auto` has reached."""
    entered: Mode
    """The mode that the weights were last readied for. A new setting takes hold at the next symbol."""
    announced: Mode
    """The mode that the user last heard of."""
    training_left: Count
    """Known symbols that `auto` has yet to train on."""
    learnt: Count
    """Known symbols that the weights were learnt from."""


@dataclass(kw_only=True)
class Lock:
    """Errors are normalised MSEs: on one rail, in units of the squared half distance between neighbouring points."""

    locked: bool = False
    phase_ambiguous: bool = False
    trusted: bool = False
    """The weights have fitted the channel, so they are worth holding while the signal is away."""
    error: Single = 1.0
    usual_error: Single = 1.0
    least_error: Single = 0.0
    """Since training."""
    coding_gain: Single | None = None
    distorted: bool | None = None
    """Training has found the channel nonlinear. If this is absent, the weights tell."""


@dataclass(kw_only=True)
class Counters:
    """What `Metrics` is made from."""

    samples: Count = 0
    invalid_samples: Count = 0
    symbols: Count = 0
    trained_symbols: Count = 0
    scored_symbols: Count = 0
    bit_errors: Count = 0
    symbol_errors: Count = 0
    skipped_updates: Count = 0
    recent_bit_errors: NonNegative = 0.0
    recent_symbols: NonNegative = 0.0
    mse: _Error = 0.0
    unsaturated_mse: _Error = 0.0
    step_size: Single = 0.0
    audited_bits: NonNegative = 0.0
    expected_errors: NonNegative = 0.0
    """Among those."""
    surprise: Real | None = None
    """Minus the logarithm of the probability that the LLRs gave to the scored bits."""


@dataclass(kw_only=True)
class Stream:
    """The signal round the next symbol to decide, whose index is `Counters.symbols`, in the input's own units."""

    decisions: Singles
    """(n, rails): the latest points fed back, oldest first."""
    history: Reals
    """(n, channels): the samples before that symbol's first, oldest first, as far as its window reaches."""
    pending: Reals
    """(n, channels): the samples from that symbol's first on. In both, 1e70 stands for an invalid one."""
    erased: Octets | None = None
    """(n,): one for each further pending sample that is to be taken as invalid."""
    labels: Integers
    """One for each symbol that starts in `pending`. One that is no label is unknown."""


@dataclass(kw_only=True)
class Model:
    weights: Weights
    rule: Rule = field(default_factory=Rule)
    level: Level | None = None
    """Absent until the first samples have been measured."""
    carrier: Carrier = field(default_factory=Carrier)
    channel: Channel | None = None
    """While it is there, the tracker decides."""
    modes: Modes
    lock: Lock = field(default_factory=Lock)
    counters: Counters = field(default_factory=Counters)
    stream: Stream


@dataclass(kw_only=True)
class Bursts:
    """The samples that wait to be searched for a preamble, with the fields of `Stream`. They follow its own."""

    pending: Reals
    labels: Integers
    since_start: Count
    """Symbols of the latest burst's preamble that are past."""


@dataclass(kw_only=True)
class FrameState:
    start: Count | None = None
    """Symbols from the first that is held to the next frame's first, once that has been found."""
    delay: Annotated[int, Field(ge=-64, le=64)] = 0
    """Of the path that was then the strongest."""
    is_news: bool = False
    interpolates: bool = False
    profiles: list[Profile] = field(default_factory=list)
    """Of each stream's fading, as the last hop showed it."""


@dataclass(kw_only=True)
class Frames:
    """The samples that wait for later pilots, as in `Bursts`, and the `earlier` ones before them."""

    pending: Reals
    labels: Integers
    earlier: Reals
    state: FrameState


@dataclass(kw_only=True)
class Smoothing:
    """For each of several outputs, the symbols that its engine has decided, and whose phase is yet to be smoothed."""

    soft: Singles
    """(outputs, n, 2)."""
    turns: Singles
    """(outputs, 15 + n): the carrier loop's step in radians after each of them, and after the 15 before."""
    errors: Singles
    """Shaped like `turns`: their phase errors."""
    labels: Integers
    trained: Octets
    noises: Singles | None = None
    """(outputs, n): the engine's where its decisions were in doubt, and otherwise zero."""
    counters: tuple[Counters, ...]
    """Of the symbols given out."""
