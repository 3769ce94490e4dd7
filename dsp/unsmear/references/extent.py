"""Finds how far a pattern goes on from a place at which it was detected."""

import numpy as np

from unsmear.estimation.search import COHERENT_SYMBOLS, MARGIN, match
from unsmear.files.samples import Sliceable, centred
from unsmear.references.patterns import Pattern

EDGE = 32
"""Symbols within which the end of a pattern can be placed."""

_PROBES = 32  # places at which a pattern's end is looked for, before bisecting
_PROBE_EVIDENCE = 150  # that a probe should collect where the pattern is: far above the threshold, also in a fade
_SHORTEST_PROBE = 128  # symbols
_PROBE_THRESHOLD = MARGIN + 3  # allows for some twenty probes
_FEWEST_KNOWN = 0.01  # the share of known symbols that a probe's length allows for


class EndFinder:
    """Finds where the samples stop following the symbols."""

    def __init__(self, samples: Sliceable, symbols: Sliceable, gain: float, pattern: Pattern) -> None:
        self.samples, self.symbols, self.gain, self.pattern = samples, symbols, gain, pattern
        evidence_a_symbol = gain**2 * max(pattern.known_share, _FEWEST_KNOWN)
        self.size = int(np.clip(_PROBE_EVIDENCE / evidence_a_symbol, _SHORTEST_PROBE, 2 * COHERENT_SYMBOLS))

    def end(self, matched_at: int, copy_end: int) -> int:
        """The end of the last stretch after `matched_at` that holds the pattern."""
        count = len(self.samples)
        goes_on = self.pattern.endless or (copy_end < count and self._holds(copy_end, copy_end + self.size))
        limit = count if goes_on else min(copy_end, count)
        if not goes_on and limit - matched_at < self.size:
            return limit
        probes = np.linspace(limit, matched_at, _PROBES + 1).astype(int).tolist()
        last = next((index for index, stop in enumerate(probes) if self._holds(stop - self.size, stop)), _PROBES)
        inside, outside = probes[last], probes[max(last - 1, 0)]
        while outside - inside > self.size // 4:
            middle = (inside + outside) // 2
            inside, outside = (middle, outside) if self._holds(middle - self.size, middle) else (inside, middle)
        edge = self._edge(max(inside - 2 * self.size, 0), min(inside + self.size // 2, limit))
        boundary = copy_end + round((edge - copy_end) / len(self.pattern)) * len(self.pattern)
        if limit - edge <= EDGE:
            return limit
        return boundary if abs(edge - boundary) <= EDGE and not self.pattern.endless else max(edge - EDGE, matched_at)

    def _holds(self, start: int, stop: int) -> bool:
        matched = match(centred(self.samples[max(start, 0) : stop]), self.symbols[max(start, 0) : stop])
        return matched.evidence > _PROBE_THRESHOLD and abs(matched.gain) > self.gain / 2

    def _edge(self, start: int, stop: int) -> int:
        """The likeliest change point: where the sum of each symbol's agreement, less half its due, is greatest."""
        samples, symbols = centred(self.samples[start:stop]), self.symbols[start:stop]
        matched = match(samples, symbols)
        carrier = np.exp(2j * np.pi * matched.frequency * np.arange(stop - start) + 1j * np.angle(matched.gain))
        agreement = (samples * (symbols * carrier).conj()).real - abs(matched.gain) / 2 * abs(symbols) ** 2
        return stop - int(np.cumsum(agreement)[::-1].argmax())
