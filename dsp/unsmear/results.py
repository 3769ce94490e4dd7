"""What an equalizer gives back: blocks of decisions, events, metrics and the channel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import Filter, Labels, Signal

Mode = Literal["training", "decision_directed", "frozen", "blind"]
"""A mode in force."""

ModeSetting = Literal["auto", "training", "decision_directed", "frozen", "blind"]


@dataclass(slots=True)
class Event:
    """A change of mode or of lock, or a burst's or a frame's start. `mode` and `locked` hold from `symbol` on."""

    symbol: int
    """The sender's index."""
    kind: Literal["mode", "lock", "burst", "frame"]
    """`mode`, `lock`, `burst` or `frame`."""
    mode: Mode
    locked: bool


@dataclass(slots=True)
class Block:
    """Consecutive symbols, of which the first has the sender's index `start`. Several outputs are columns."""

    start: int
    decisions: Labels
    """A label for each symbol."""
    soft: Signal
    """The equalizer's output: float32, or complex64 for a constellation on two rails."""
    events: tuple[Event, ...] = ()
    """The changes of mode and lock, and the bursts and frames found, in order."""
    llrs: NDArray[np.float32] | None = None
    """With the setting `llrs`: log P(0)/P(1) of each bit, with shape (symbols, [outputs,] bits)."""

    def __repr__(self) -> str:
        decisions = np.array2string(self.decisions, threshold=8)
        return f"<Block of {len(self.decisions):,} symbols from {self.start:,}: {decisions}, {len(self.events)} events>"

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        """One block for these consecutive ones.

        >>> from unsmear import Equalizer
        >>> equalizer = Equalizer()
        >>> len(Block.join([equalizer.process([1.0, -1.0] * 50), equalizer.flush()]).decisions)
        100
        """
        llrs = [block.llrs for block in blocks if block.llrs is not None]
        return cls(
            blocks[0].start,
            np.concatenate([block.decisions for block in blocks]),
            np.concatenate([block.soft for block in blocks]),
            tuple(event for block in blocks for event in block.events),
            np.concatenate(llrs) if llrs else None,
        )


@dataclass(slots=True)
class Channel:
    """The channel as it has been learnt, in the samples' own units."""

    delays: NDArray[np.intp]
    """Of the taps that stand out from the noise, in samples. Delay 0 is a symbol's own first sample."""
    taps: Filter
    """What a point gives at each delay, with the carrier's present phase: (delays,), or (delays, inputs, outputs)."""
    noise_variance: float | NDArray[np.float64]
    """Of all that the taps leave unexplained, on both rails together. With several inputs, one for each."""


@dataclass(slots=True)
class Metrics:
    """How the equalizer is doing. No figure is ever NaN or infinite."""

    symbols: int
    """Symbols decided."""
    mode: Mode
    """The mode in force: `training`, `decision_directed`, `frozen` or `blind`."""
    locked: bool
    """Whether the model explains the samples better than noise would, and no pilots or rival say otherwise."""
    step_size: float
    """The rule's current step (α)."""
    invalid_samples: int
    """NaN or infinite samples."""
    mse: float
    """Running mean of the squared error of `soft`: against the sent symbol where known, else the decision."""
    bits: int
    """Bits scored: known, and not trained on."""
    bit_errors: int
    """Among the scored bits."""
    symbol_errors: int
    """Among the scored symbols."""
    ber: float | None
    """`bit_errors / bits`, or null while no bit is scored."""
    recent_ber: float | None
    """Running BER over the latest known symbols, trained ones included, or null before the first."""
    trained_symbols: int
    """Known symbols that were learnt from."""
    evm: float
    """Running RMS error before the output saturates, as a share of the constellation's RMS."""
    snr_db: float
    """The SNR at the slicer that `evm` implies."""
    estimated_ber: float
    """The BER that the detector's own probabilities give its decisions. It needs no reference."""
    skipped_share: float
    """Share of the backward passes that `coil` has skipped."""
    carrier_offset: float
    """The frequency that the carrier loop takes out, in cycles a symbol."""
    phase_ambiguous: bool
    """Nothing known rules out that the decisions are inverted, rotated or shifted. Pilots clear it."""
    gmi: float | None = None
    """Generalised mutual information of the LLRs over the scored symbols, in bits a symbol; null without LLRs."""
    network_gain_db: float | None = None
    """By how much the error would rise without the network: 0 while it rests, and null unless it has a trellis."""
    outputs: "tuple[Metrics, ...] | None" = None
    """With several outputs, each one's own figures. The rest are then totals or means, but `symbols` is for each."""
