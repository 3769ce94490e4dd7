"""Runs equalizers over a prepared recording, outwards from the training sequence.

One equalizer trains and goes on to the end. Another trains on the same symbols backwards and goes on to the start.
So the first decisions are as good as the last, and neither has to jump to a place where the channel or the carrier
has moved on. Within the training sequence, each decides the half that it meets second.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import Filter, Reference
from unsmear.equalizer import Equalizer
from unsmear.files.samples import CHUNK, Sliceable, Spool, backwards, side_by_side, spans
from unsmear.recording.bursts import BurstLog
from unsmear.results import Block, Metrics
from unsmear.settings import EqualizerSettings
from unsmear.training.division import UNTRAINED, Training, unmistakable

_SNAPSHOTS = 200  # of the metrics, along a recording: enough for a plot
_SHORTEST_BLOCK = 256  # symbols, once training is past: shorter ones spend their time in Python
_GROWTH = 4  # a block is at first this many symbols, and then a quarter of those done, to draw a learning curve
_SNAPSHOT_SPACING = 1.005  # evenly spaced on a log scale, so that memory stays flat


def part(block: Block, start: int, stop: int) -> Block:
    """The block's symbols from the recording's `start` to `stop`."""
    rows = slice(start - block.start, stop - block.start)
    return Block(start, block.decisions[rows], block.soft[rows], llrs=None if block.llrs is None else block.llrs[rows])


def outputs_of(block: Block) -> list[Block]:
    """A block for each output."""
    if block.decisions.ndim == 1:
        return [block]
    return [
        Block(
            block.start, block.decisions[:, k], block.soft[:, k], llrs=None if block.llrs is None else block.llrs[:, k]
        )
        for k in range(block.decisions.shape[1])
    ]


def of_outputs(blocks: Sequence[Block]) -> Block:
    """The way back from `outputs_of`."""
    llrs = [block.llrs for block in blocks if block.llrs is not None]
    decisions, soft = side_by_side([it.decisions for it in blocks]), side_by_side([it.soft for it in blocks])
    return Block(blocks[0].start, decisions, soft, llrs=side_by_side(llrs) if llrs else None)


@dataclass
class Pass:
    """One equalizer's way from the start of its training to the end of the recording."""

    equalizer: Equalizer
    samples: Sliceable
    training: Training
    scored: Sliceable | None
    pilots: Sliceable | None
    """For each symbol its label, if every known one is to train, and the equalizer does not find them by itself."""
    history: list[Metrics] = field(default_factory=list)
    """The metrics along the way, closely spaced at first."""
    trained_taps: tuple[Filter, Filter] | None = None
    """`taps` at the end of training."""
    sequel: Iterable[NDArray[Any]] = ()
    """The samples of a stream that come after `samples`."""
    log: BurstLog | None = None

    @classmethod
    def through_bursts(cls, settings: EqualizerSettings, samples: Sliceable) -> "Pass":
        """From the recording's start, with an equalizer that trains on each preamble by itself."""
        word = settings.preamble_word
        equalizer = Equalizer(settings.replace(training_symbols=word.stop - word.start))
        return cls(equalizer, samples, UNTRAINED, None, None, log=BurstLog(settings))

    @classmethod
    def of(
        cls,
        settings: EqualizerSettings,
        samples: Sliceable,
        training: Training,
        scored: Sliceable | None,
        pilots: Sliceable | None,
        loaded: Equalizer | None = None,
    ) -> "Pass":
        if loaded:
            return cls(copy(loaded), samples, training, scored, pilots)
        equalizer = Equalizer(settings if pilots else settings.replace(training_symbols=training.known))
        if pilots:
            equalizer.set_mode("training")
        return cls(equalizer, samples, training, scored, None if settings.frame else pilots)

    @property
    def symbols(self) -> int:
        return len(self.samples) // self.equalizer.settings.samples_per_symbol

    def blocks(self, first: int) -> Iterator[Block]:
        """The decisions from the recording's symbol `first` on."""
        for block in self._run():
            block.start += self.training.start
            if (stop := block.start + len(block.decisions)) > max(first, block.start):
                yield part(block, max(first, block.start), stop)

    def timeline(self, first: int) -> list[tuple[range, Metrics]]:
        """The stretches from the recording's symbol `first` on, each with the metrics after it."""
        ends = [max(self.training.start + metrics.symbols, first) for metrics in self.history]
        stretches = map(range, [first, *ends], ends)
        return [(stretch, metrics) for stretch, metrics in zip(stretches, self.history, strict=True) if stretch]

    def taps(self) -> tuple[Filter, Filter]:
        """Forward and feedback, as they stand. The forward ones also make the carrier loop's present turn."""
        forward = self.equalizer.taps
        if np.iscomplexobj(forward):
            forward *= np.exp(-1j * self.equalizer.carrier_phase)
        return forward, self.equalizer.feedback_taps

    def _run(self) -> Iterator[Block]:
        training, step = self.training, self.equalizer.settings.samples_per_symbol
        symbols, start = self.symbols, training.start
        longest = int(np.clip(symbols // _SNAPSHOTS, _SHORTEST_BLOCK, CHUNK // step))
        while start < symbols:
            stop = min(start + min((start - training.start) // _GROWTH + _GROWTH, longest), symbols)
            reference = None
            if start < training.stop:
                stop = min(stop, training.stop)
                reference = training.labels[start - training.start : stop - training.start]
            elif self.pilots:
                reference = self.pilots[start:stop]
            elif self.scored and symbols - stop < CHUNK and self.equalizer.metrics.mode != "training":
                reference = self.scored[start:stop]  # only for the running metrics, which remember no further back
            yield self._process(self.samples[start * step : stop * step], reference)
            if not self.history or stop - training.start > _SNAPSHOT_SPACING * self.history[-1].symbols:
                self.history.append(self.equalizer.metrics)
            if stop == training.stop and not self.equalizer.settings.frame:  # or it still holds those symbols back
                self.trained_taps = self.taps()
            start = stop
        for samples in self.sequel:
            taken = self.equalizer.samples_taken
            start, stop = (training.start - (-count // step) for count in (taken, taken + len(samples)))
            yield self._process(samples, self.pilots[start:stop] if self.pilots else None)
            if (metrics := self.equalizer.metrics).symbols > _SNAPSHOT_SPACING * self.history[-1].symbols:
                self.history.append(metrics)
        yield self._logged(self.samples[:0], self.equalizer.flush())

    def _process(self, samples: NDArray[Any], reference: Reference | None) -> Block:
        labels = None if reference is None else unmistakable(reference, self.equalizer.settings.constellation)
        return self._logged(samples, self.equalizer.process(samples, labels))

    def _logged(self, samples: NDArray[Any], block: Block) -> Block:
        if self.log:
            self.log.add(samples, block)
        return block


def _meeting(forward: Pass, backward: Pass | None) -> int:
    """The first symbol that the forward equalizer decides. That of bursts is right from a preamble's first."""
    if not backward:
        return 0
    training = backward.training.backwards(backward.symbols)
    return max(training.start - forward.log.lead, 0) if forward.log else (training.start + training.stop) // 2


def timeline(forward: Pass, backward: Pass | None) -> list[tuple[range, Metrics]]:
    """Consecutive stretches of the whole recording, each with the metrics after it was decided."""
    symbols, middle = forward.symbols, _meeting(forward, backward)
    earlier = backward.timeline(symbols - middle)[::-1] if backward else []
    snapshots = [
        (range(symbols - stretch.stop, symbols - stretch.start), metrics) for stretch, metrics in earlier
    ] + forward.timeline(middle)
    return snapshots or [(range(symbols), forward.equalizer.metrics)]


def outwards(forward: Pass, backward: Pass | None, progress: Callable[[int], None]) -> Iterator[Block]:
    """Every symbol's decision, in the recording's order. `progress` is told how many more symbols are done."""
    middle = _meeting(forward, backward)
    if backward:
        decisions, soft, llrs = Spool(), Spool(), Spool()
        for block in backward.blocks(backward.symbols - middle):
            decisions.append(block.decisions)
            soft.append(block.soft)
            if block.llrs is not None:
                llrs.append(block.llrs)
            progress(len(block.decisions))
        for start, stop in spans(0, middle):
            block = Block(start, backwards(decisions)[start:stop], backwards(soft)[start:stop])
            yield replace(block, llrs=backwards(llrs)[start:stop]) if len(llrs) else block
    for block in forward.blocks(middle):
        yield block
        progress(len(block.decisions))
