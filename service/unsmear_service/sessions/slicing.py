"""Cuts a long block into slices, between which other work gets its turn. The output is the same however it is cut.

A block that is refused must change nothing, so it is cut in such a way that only its first slice can be refused.
"""

import contextlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear import Block, Equalizer, UnsmearError
from unsmear.constellation import Reference
from unsmear.frontend.raw_input import MAX_AHEAD
from unsmear.frontend.recovery import LATENCY
from unsmear_client.protocol.cost import samples_per_symbol

_REFERENCE_LEAD = MAX_AHEAD // 2  # labels offered with a slice of raw samples
_MAX_RAW_SYMBOLS = _REFERENCE_LEAD // 2  # so that they outlast that slice
_SLOWEST_CLOCK = 0.97  # the least share of the nominal symbols that raw samples give


class SlicedBlock:
    """What is left of a block, and the output of the slices so far."""

    def __init__(self, equalizer: Equalizer, samples: NDArray[Any], reference: NDArray[Any] | None) -> None:
        self._equalizer, self.samples = equalizer, samples
        settings = equalizer.settings
        self.labels: NDArray[Any] = equalizer.check(samples, () if reference is None else reference)
        if reference is not None and settings.constellation.bits == 1:
            # As bytes, no slice can be taken for signs and refused. As points, none can vouch for later integers.
            are_points = reference.dtype.kind in "fc"
            self.labels = settings.constellation.points[self.labels] if are_points else self.labels.astype(np.uint8)
        self.outputs: list[Block] = []
        self._spacing = samples_per_symbol(settings)

    def process(self, symbols: int) -> tuple[NDArray[Any], Reference, Block]:
        """Equalize the next slice, of about this many symbols. Gives its samples, its labels and its output."""
        cut = self._process_raw if self._equalizer.settings.has_front_end else self._process_spaced
        size, known, block = cut(symbols)
        taken = self.samples[:size], self.labels[:known], block
        self.samples, self.labels = self.samples[size:], self.labels[known:]
        self.outputs.append(block)
        return taken

    def _process_spaced(self, symbols: int) -> tuple[int, int, Block]:
        spacing = int(self._spacing)
        whole, odd = divmod(len(self.samples), spacing)
        if symbols >= whole or len(self.labels) > whole + bool(odd):  # the latter is refused at once
            return self._process(len(self.samples), len(self.labels))
        if len(self.labels) > whole:  # only the equalizer knows whether a symbol starts in the odd samples
            return self._process(symbols * spacing + odd, symbols + 1)
        return self._process(symbols * spacing, symbols)

    def _process_raw(self, symbols: int) -> tuple[int, int, Block]:
        """Nobody knows which symbols start in raw samples, so the labels go as far ahead as the equalizer lets them."""
        size = math.ceil(min(symbols, _MAX_RAW_SYMBOLS) * self._spacing)
        if size >= len(self.samples):
            return self._process(len(self.samples), len(self.labels))
        least = 0
        if not self.outputs:  # a reference that is late, or too long for the other slices, shows in this one
            room = int(_SLOWEST_CLOCK * (len(self.samples) - size) / self._spacing) - LATENCY
            least = max(len(self.labels) - room, 1)
        with contextlib.suppress(UnsmearError):
            return self._process(size, max(least, _REFERENCE_LEAD))
        return self._process(size, least)

    def _process(self, size: int, known: int) -> tuple[int, int, Block]:
        return size, known, self._equalizer.process(self.samples[:size], self.labels[:known])
