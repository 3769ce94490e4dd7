"""Passes a recording through the front end of a stream, and keeps what comes out."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import Reference, Signal
from unsmear.files.samples import CHUNK, Sliceable, Spool, spans
from unsmear.frontend.raw_input import RawInput
from unsmear.frontend.recovery import STEP
from unsmear.results import Block
from unsmear.settings import EqualizerSettings
from unsmear.stream.chain import Chain
from unsmear.stream.synchroniser import Pieces, Synchroniser

_HEAD = 12_000  # symbols: enough for a faint line to show
_AT_ONCE = 8 * STEP  # symbols, whose labels must not run too far ahead
_KEPT_BLOCKS = 4  # of decisions: they hold as many symbols as train by default, or more


class Receiver:
    """Given `labels`, an equalizer trains on those and steers it. The mixer starts at `offset`."""

    def __init__(self, settings: EqualizerSettings, labels: Sliceable | None = None, offset: float = 0) -> None:
        self._labels, self._chain = labels, None if labels is None else Chain(settings)
        self.synchroniser = (self._chain and self._chain.synchroniser) or Synchroniser(RawInput(settings), None, _HEAD)
        self.raw, self.front_end = self.synchroniser.raw, self.synchroniser.front_end
        self.output, self._places = Spool(), Spool()
        self.locked = self.aided = 0
        """Symbols with lock, and those of them that the aided detector timed."""
        self.decided: list[Block] = []
        """The latest that followed each other with lock."""
        self.front_end.retune(offset)
        if self._chain:
            self._chain.set_mode("training")

    def take(self, raw: Sliceable, stretch: range, progress: Callable[[float], None] = lambda _: None) -> None:
        """Add these samples' share to `output`."""
        front = self.front_end
        for start, stop in spans(stretch.start, min(stretch.stop, len(raw)), min(round(_AT_ONCE * front.ratio), CHUNK)):
            self.output.append(self.process(raw[start:stop]))
            late = front.position - self.raw.symbols * front.ratio if self.raw.symbols else 0
            self._places.append(np.array([[self.raw.symbols, late, front.carrier_offset]]))
            progress(stop / len(raw))

    def place(self, symbol: int) -> tuple[int, float]:
        """About the raw sample of a symbol in `output`, and the mixer's offset there."""
        symbols, *columns = self._places[:].T
        late, offset = (float(np.interp(symbol, symbols, column)) for column in columns)
        return round(symbol * self.front_end.ratio + late), offset

    def process(self, samples: NDArray[Any]) -> Signal:
        raw, outputs = self.raw, []
        for start, stop in spans(0, len(samples) or 1, round(_AT_ONCE * self.front_end.ratio)):
            labels: Reference = raw.labels[:0]
            if self._labels is not None and not raw.unlabelled:
                labels = self._labels[raw.symbols + len(raw.labels) : raw.symbols + raw.latency + _AT_ONCE + STEP]
            outputs.append(self._equalized(self.synchroniser.process(samples[start:stop], labels)))
        return np.concatenate(outputs)

    def flush(self) -> Signal:
        return self._equalized(self.synchroniser.flush())

    def _equalized(self, pieces: Pieces) -> Signal:
        outputs = []
        for output, labels in pieces:
            outputs.append(output)
            if self._chain and len((block := self._chain.core.process(output, labels)).decisions):
                count = len(block.decisions) * self.synchroniser.is_locked
                self.locked += count
                self.aided += count * self.front_end.stages.clock.tracker.is_aided
                goes_on = self.decided and self.decided[-1].start + len(self.decided[-1].decisions) == block.start
                if count:
                    self.decided = [*self.decided[-_KEPT_BLOCKS:], block] if goes_on else [block]
        return np.concatenate(outputs)
