"""The sizes that follow from the settings, and the arrays that are cut to them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unsmear.constellation import Constellation
from unsmear.jit.lanes import LANES, padded
from unsmear.jit.parts import Floats
from unsmear.jit.rails import STRIDE
from unsmear.settings import MAX_TRELLIS_BITS, as_complex
from unsmear.structures.defaults import Resolved, has_default_sizes
from unsmear.structures.taps import GENERATIONS, PENDING, Taps, Weights

SMEAR = 1
"""Symbols on either side of a sample that it tells much about."""
HISTORY = 96
"""Symbols whose samples and targets are kept after their decision, for the supervisor to look at."""
REVIEW = 4 * STRIDE
"""Symbols from one look at the errors to the next."""
LINEAR_SHARE = 5
"""Of a network's step, over its inputs: in tracking, the linear path then adds half a percent to the noise."""
STABLE_LOAD = 0.04
"""The step times the inputs' energy, up to which an error may be two strides old."""
SURVIVOR_BITS = 32
_MOST_UNROLLED = 3 * LANES


def floats(count: int) -> Floats:
    return np.zeros(count, np.float32)


def weights(initial: ArrayLike, dtype: type = np.float32) -> Weights:
    values: NDArray[Any] = np.ravel(initial).astype(dtype)
    return Weights(size=values.size, values=np.tile(values, GENERATIONS))


class Geometry:
    """A symbol has one or two rails, and an input's sample one or two parts: I, or I and Q.

    The parts of all inputs make the `channels`, which are padded to a power of two so that each keeps its lane. An
    engine serves one `output`.
    """

    def __init__(self, settings: Resolved, output: int = 0) -> None:
        self.settings, self.output = settings, output
        self.published = settings.preset is not None
        self.constellation: Constellation = settings.constellation.filled
        self.points, self.half_gap = self.constellation.points, self.constellation.half_gap
        self.bits, self.rails = self.constellation.bits, self.constellation.rails
        self.is_complex = bool(settings.complex_samples)
        self.parts, self.inputs = 1 + self.is_complex, int(settings.inputs)
        self.number = np.dtype(complex if self.is_complex else float)
        self._single = np.dtype(np.complex64 if self.is_complex else np.float32)
        self.slots = 1 << (self.inputs - 1).bit_length()
        self.channels, self.used = self.slots * self.parts, self.inputs * self.parts
        self.spacing: int = settings.samples_per_symbol
        self.advance: int = self.spacing * self.channels
        self.has_trellis: bool = settings.has_trellis
        self.trellis_memory: int = 0
        self.latency: int = 0
        if self.has_trellis:
            # The states must fill whole vectors, so a short memory gains symbols that weigh nothing.
            self.trellis_memory = max(settings.trellis_memory, -(-4 // self.bits))
            self.latency = min(self.trellis_memory + SURVIVOR_BITS // self.bits, STRIDE - 1)
        self.states = len(self.points) ** self.trellis_memory
        self.may_prune = not (self.bits == self.rails == 1 and settings.feedback_taps <= self.trellis_memory == 4)
        """Otherwise the trellis is the usual binary one: always narrow, and with nothing for survivors to feed back."""
        self.network_span: int = min((settings.hidden_taps or 0) // self.spacing, MAX_TRELLIS_BITS // self.bits)
        """Symbols that a network beside a trellis is to see."""
        self.own_tap = int(min((settings.delay + 1) * self.spacing, settings.taps) - 1)
        """The age in the window of the symbol's own first sample."""
        has_usual_sizes = has_default_sizes(settings)
        self.is_baked = has_usual_sizes and bool(settings.hidden or settings.has_trellis)
        """Its sizes are compiled in."""
        self.is_special = has_usual_sizes or not settings.least_squares
        """Worth a kernel of its own, as the usual sizes and the textbook's quick filters are. The others share one."""
        self.reach: int = settings.delay + self.latency
        self.lead = padded(max((self.reach + HISTORY) * self.advance, self._origin(settings.taps * self.channels)))
        """Floats of samples that are kept from one stride to the next."""
        # Given taps are for raw samples, so they tell the samples' level.
        given = settings.initial_taps
        self.gain = 1.0 if given is None or self.published else float(np.linalg.norm(as_complex(given)))

    @property
    def tracking_load(self) -> float:
        """About the tracking step times the energy of the inputs: twice the share that it adds to the noise."""
        settings = self.settings
        energy = 1 if settings.rule == "nlms" else LINEAR_SHARE if settings.hidden else settings.taps * self.inputs
        return float(settings.tracking_step * energy)

    @property
    def is_nimble(self) -> bool:
        """Whether the tracking step is too large to take on an old error."""
        return self.tracking_load > STABLE_LOAD

    def _origin(self, count: int) -> int:
        return padded(count) + (self.latency + PENDING) * self.advance

    def sample_place(self, shift: int) -> int:
        """Where the padded forward window holds the sample `shift` symbols after the symbol's own first."""
        count = self.settings.taps * self.channels
        return int(padded(count) - min((self.settings.delay + 1) * self.advance, count) + shift * self.advance)

    def shifts(self) -> range:
        """Those for which the forward window has a `sample_place`."""
        settings = self.settings
        before = max(settings.taps // self.spacing - settings.delay - 1, 0)
        return range(-before, min(settings.delay, (settings.taps - 1) // self.spacing) + 1)

    def as_floats(self, samples: NDArray[Any]) -> NDArray[Any]:
        """Samples of any type, with a row for each and a column for each channel. Single precision stays so."""
        number = samples.dtype if samples.dtype == self._single else self.number
        # numba would compile anew for an array that cannot be written.
        floats = samples.astype(number, order="C", copy=not samples.flags.writeable).view(number.char.lower())
        return self.widened(floats.reshape(-1, self.used))

    def widened(self, values: NDArray[Any]) -> NDArray[Any]:
        """With a last axis of the `used` channels padded to all of them."""
        if self.used == self.channels:
            return values
        return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, self.channels - self.used)])

    def rows(self, coefficients: ArrayLike, floats_each: int) -> Floats:
        """Complex coefficients, newest sample first, as a row of real weights for each rail, oldest sample first."""
        backwards = np.asarray(coefficients, complex)[::-1].ravel()
        rows = np.array([[backwards.real, -backwards.imag], [backwards.imag, backwards.real]], np.float32)
        return rows[: self.rails, :floats_each].transpose(0, 2, 1).reshape(self.rails, -1)

    def taps(self, initial: Floats, advance: int, behind: int, history: int = 0, *, turns: bool = False) -> Taps:
        """Taps with a row of `initial` for each rail, whose window ends `behind` symbols before the newest input."""
        count = initial.shape[1]
        width = max(padded(count), LANES)
        origin = padded(max(width + (behind + PENDING) * advance, history))
        rows = np.zeros((self.rails, width))
        rows[:, width - count :] = initial
        return Taps(
            rails=self.rails,
            turns=turns,
            known_width=width if width <= _MOST_UNROLLED and self.is_special else 0,
            count=count,
            width=width,
            advance=advance,
            origin=origin,
            first_end=origin + (1 - behind) * advance,
            line=floats(origin + STRIDE * advance),
            adapts=(np.arange(width) >= width - count).astype(np.float32),
            weights=weights(rows),
        )
