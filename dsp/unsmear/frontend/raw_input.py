"""All that a stream of raw samples holds ahead of the equalizer."""

import numpy as np
from numpy.typing import NDArray

from unsmear.constellation import Reference
from unsmear.errors import UnsmearError
from unsmear.frontend.aided import AidedClock
from unsmear.frontend.dispersion import DispersionFilter
from unsmear.frontend.front_end import CLOCK_SLACK, FrontEnd
from unsmear.frontend.recovery import LATENCY
from unsmear.settings import EqualizerSettings

MAX_AHEAD = 2**14
"""How many symbols a reference may run ahead of its samples."""
LONGEST_HEAD = 2**19
"""Samples of all inputs together, so that it can be saved. Beyond 250 a symbol, a head has fewer symbols."""


class RawInput:
    """Nobody knows beforehand where a recovered symbol starts, so a burst's references are taken as one sequence."""

    def __init__(self, settings: EqualizerSettings) -> None:
        self.settings = settings
        self.front_end = front = FrontEnd(settings, bool(settings.complex_samples))
        self.dispersion = DispersionFilter(settings, front.ratio) if settings.dispersion else None
        self.latency = LATENCY + (int(self.dispersion.size / front.ratio) if self.dispersion else 0)
        self.aided = AidedClock()
        self.number = np.dtype(complex if settings.complex_samples or self.dispersion else float)
        self.head: bytearray | None = bytearray()
        """The burst's first samples as such numbers, until it has been acquired."""
        self.overdue = np.empty(0, np.complex64)
        """What an earlier version's front end had made, and not yet given out."""
        self.had_line = False
        """Whether a carrier was there in the last pause."""
        self.following = 0
        """For how many more pauses the mixer follows a line that has moved, or come and gone."""
        self.spectra: NDArray[np.float32] | None = None
        self.looks = 0
        """The pauses in a row in which there was no line. A faint one may show in the mean of their spectra."""
        self.labels: Reference = np.empty((0, *(settings.outputs,) * (settings.outputs > 1)), np.int16)
        """Those whose symbols have not come out yet, with a column for each output if there are several."""
        self.unlabelled = 0
        """Symbols that have come out since the labels ran out."""
        self.symbols = self.samples_taken = 0

    def take(self, samples: int, labels: Reference) -> None:
        """Let the labels that come with so many samples wait for their symbols."""
        if len(labels) and self.unlabelled:
            raise UnsmearError(
                f"with sample_rate, a burst's references form one sequence from its first symbol, and this one comes "
                f"{self.unlabelled} symbols too late: fill gaps with -1, or flush first"
            )
        most = MAX_AHEAD + self.latency + (1 + CLOCK_SLACK / 4) * samples / self.front_end.ratio
        if len(labels) and len(self.labels) + len(labels) > most:
            raise UnsmearError(f"the reference runs more than {MAX_AHEAD} symbols ahead of the samples")
        if len(labels):
            self.labels = np.concatenate([self.labels, labels.reshape(-1, *self.labels.shape[1:])])
        self.samples_taken += samples

    def give(self, symbols: int) -> Reference:
        """The labels of the next so many symbols, as far as there are any."""
        labels, self.labels = self.labels[:symbols], self.labels[symbols:]
        self.unlabelled += symbols - len(labels)
        self.symbols += symbols
        return labels
