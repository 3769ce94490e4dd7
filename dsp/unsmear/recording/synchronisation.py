"""A recording at a whole number of samples a symbol: as it is, or through the front end of a stream."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from unsmear.acquisition.carrier import despun
from unsmear.constellation import SPINS
from unsmear.errors import UnsmearError
from unsmear.files.samples import CHUNK, Lazy, Sliceable, backwards, held, spans, valid_mean
from unsmear.frontend.recovery import STEP
from unsmear.recording.plain import open_symbols
from unsmear.recording.receiver import Receiver
from unsmear.references.conventions import with_unknown
from unsmear.results import Block
from unsmear.settings import FRONT_END, MAX_TAPS, EqualizerSettings
from unsmear.stream.synchroniser import WITHIN_REACH
from unsmear.training.design import OF_THE_SIGNAL, sized_filter
from unsmear.training.division import Training

Chunks = Iterator[NDArray[Any]]

_NEAR_THE_START = STEP // 4  # symbols: a stream's head finds known ones that come within so many
_TRIAL = 32 * STEP  # symbols after the known ones, which show whether the equalizer's help is needed
_HARMLESS_DRIFT = 0.25  # symbols over the whole recording, which the equalizer follows by itself
_CLOCK_CHECKED = 8 * CHUNK  # samples in which a slip is looked for: under a second's work
_MOSTLY_CLOCKED = 0.8  # of the symbols: such a recording has no long gaps
_SQUELCH_WINDOW = 64  # symbols over which the power is measured: short against a burst, long against its symbols
_LOUD = 0.75  # the quantile of the power that stands for the noise between bursts
_QUIET = 0.4  # of that power: a burst up to this passes unchanged, and the noise ends up 12 dB below it
_MORE_CLOCKED = 1.1  # times as many symbols with a clock, for which the squelch is kept
_AS_OPEN = 0.8  # times as many with an open eye, which it must leave


@dataclass(frozen=True)
class Synchronised:
    """Whole symbols, and how they came from the raw samples."""

    samples: Sliceable
    settings: EqualizerSettings
    """The settings given, as they apply to `samples`."""
    raw: Sliceable
    receiver: Receiver | None
    goes_on: bool
    """Whether `raw` is only the head of a stream."""
    continued: Callable[[Chunks], Chunks]
    """Gives the rest of `samples` for the rest of that."""

    @property
    def symbols(self) -> int:
        return len(self.samples) // self.settings.samples_per_symbol

    @property
    def clock_offset(self) -> float | None:
        return self.receiver.front_end.clock_offset if self.receiver else None

    def at_phase(self, phase: int) -> Sliceable:
        """For each symbol, the sample that comes so many after its first."""
        step = self.settings.samples_per_symbol
        return Lazy(self.symbols, lambda at, stop: held(self.samples, at * step + phase, stop * step + phase)[::step])

    def mapped(self, change: Callable[[NDArray[Any], int], NDArray[Any]]) -> Self:
        """With a change to its samples, which is given some of them and the index of their first."""

        def continued(chunks: Chunks) -> Chunks:
            first = len(self.samples)
            for chunk in self.continued(chunks):
                yield change(chunk, first)
                first += len(chunk)

        samples = Lazy(len(self.samples), lambda start, stop: change(self.samples[start:stop], start))
        return replace(self, samples=samples, continued=continued)


def synchronised(
    raw: Sliceable, given: EqualizerSettings, progress: Callable[[float], None], goes_on: bool, may_resample: bool
) -> Synchronised:
    """With no help from an equalizer. The front end is used if the settings or a slipping clock call for it."""
    if not given.has_front_end and not (may_resample and _clock_slips(raw, given)):
        step, spin = given.samples_per_symbol, given.constellation.spin
        whole = Lazy(len(raw) + -len(raw) % step, partial(held, raw)) if len(raw) % step else raw
        plain = Synchronised(whole, _recovered(given, step), raw, None, goes_on, iter)
        return plain.mapped(lambda samples, first: despun(samples, first, step, spin)) if spin else plain
    found = _through(first := Receiver(_with_rates(given, raw)), raw, given, progress, goes_on)
    front = first.front_end
    if front.complex_output or front.ratio == 1 or front.symbols_clocked > _MOSTLY_CLOCKED * found.symbols:
        return found
    if goes_on or given.inputs > 1 or (quiet := _squelched(raw, round(_SQUELCH_WINDOW * front.ratio))) is None:
        return found
    other = _through(second := Receiver(_with_rates(given, quiet)), quiet, given, progress, goes_on)
    if second.front_end.symbols_clocked <= _MORE_CLOCKED * front.symbols_clocked:
        return found
    loud, squelched = (open_symbols(each.at_phase(0), given.constellation) for each in (found, other))
    return other if squelched > _AS_OPEN * loud else found


class Guide(NamedTuple):
    """What has been found in a `Synchronised`, from which an equalizer can start."""

    training: Training
    pilots: Sliceable | None
    mirrored: bool
    turning: float
    """The carrier offset that is left in its samples."""


def steered(
    first: Synchronised, given: EqualizerSettings, guide: Guide, progress: Callable[[float], None]
) -> Synchronised | None:
    """The recording once more, with an equalizer that steers the front end; null if a trial shows no need for that."""
    raw, look, training, rates = first.raw, first.receiver, guide.training, _with_rates(given, first.raw)
    ratio = look.front_end.ratio if look else given.samples_per_symbol
    place = look.place if look else lambda symbol: (round(symbol * ratio), 0.0)
    conjugates = with_unknown(given.constellation.nearest(given.constellation.points.conj()))

    def receiver(sized: EqualizerSettings, labels: Sliceable, mirrors: bool, offset: float, **changes: Any) -> Receiver:
        taps = min(-(-2 * (sized.taps or 0) // sized.samples_per_symbol), MAX_TAPS // given.inputs)
        changes |= {"taps": taps, "samples_per_symbol": 2} if ratio > 1 else {}
        settings = sized.replace(**rates.model_dump(include={*OF_THE_SIGNAL, *FRONT_END, "complex_samples"}) | changes)
        mirrored = Lazy(len(labels), lambda start, stop: conjugates[labels[start:stop]])
        return Receiver(settings, mirrored if mirrors else labels, offset)

    sized, offset = sized_filter(first.samples, training, first.settings), guide.turning + place(training.start)[1]
    start = 0 if guide.pilots or training.start < _NEAR_THE_START else place(training.start)[0]
    forward = receiver(sized, guide.pilots or (training.labels if start else training.placed), guide.mirrored, offset)
    forward.take(raw, range(start, place(training.stop + _TRIAL)[0]))
    if look:
        has_moved = look.synchroniser.retuned or abs(guide.turning) > WITHIN_REACH
        is_needed = has_moved or forward.aided > forward.locked / 2
    else:
        is_needed = abs(forward.front_end.clock_offset or 0) * 1e-6 * first.symbols > _HARMLESS_DRIFT
    if not (is_needed and forward.locked):
        return None
    if start:  # Another goes back to the start, and its decisions train there. Conjugates keep the carrier's sign.
        earlier = backwards(Lazy(min(place(training.stop)[0], len(raw)), lambda start, stop: raw[start:stop].conj()))
        reverse = sized_filter(backwards(first.samples), training.backwards(first.symbols), first.settings)
        back = receiver(reverse, training.labels[::-1], not guide.mirrored, offset, dispersion=-(rates.dispersion or 0))
        back.take(earlier, range(len(earlier)))
        back.flush()
        if not back.decided:
            return None
        block = Block.join(back.decided)
        earliest = Training(block.start, block.decisions.astype(np.int16), 0).backwards(back.raw.symbols)
        forward = receiver(sized, earliest.placed, True, back.front_end.carrier_offset)
    return _through(forward, raw, given, progress, first.goes_on)


def _through(
    receiver: Receiver, raw: Sliceable, given: EqualizerSettings, progress: Callable[[float], None], goes_on: bool
) -> Synchronised:
    def continued(chunks: Chunks) -> Chunks:
        yield from map(receiver.process, chunks)
        yield receiver.flush()

    receiver.take(raw, range(receiver.raw.samples_taken, len(raw)), progress)
    if not goes_on:
        receiver.output.append(receiver.flush())
    if not len(receiver.output):
        raise UnsmearError("the recording is shorter than one symbol: check the rates")
    settings = _recovered(given, receiver.front_end.samples_per_symbol)
    return Synchronised(receiver.output, settings, raw, receiver, goes_on, continued)


def _with_rates(given: EqualizerSettings, raw: Sliceable) -> EqualizerSettings:
    rates = {} if given.has_front_end else {"sample_rate": given.samples_per_symbol, "symbol_rate": 1}
    return given.replace(**rates, complex_samples=np.iscomplexobj(raw[:1]))


def _recovered(given: EqualizerSettings, per_symbol: int) -> EqualizerSettings:
    """For samples that need no front end, and whose constellation stands still."""
    modulation = SPINS[given.constellation.name][0] if given.constellation.spin else given.modulation
    rates = dict.fromkeys(("sample_rate", "symbol_rate", "carrier_frequency", "dispersion", "complex_samples"))
    return given.replace(samples_per_symbol=per_symbol, modulation=modulation, **rates)


def _squelched(raw: Sliceable, window: int) -> Sliceable | None:
    """The samples with their loud stretches turned down, or null if they have no quiet ones.

    The noise of an FM discriminator is louder than its bursts, and hides their clock.
    """

    def local(start: int, stop: int) -> tuple[NDArray[Any], NDArray[Any]]:
        first = max(start - window, 0)
        values, rows = raw[first : stop + window].astype(float) - mean, slice(start - first, stop - first)
        return values[rows], uniform_filter1d(np.where(np.isfinite(values), values, 0) ** 2, window)[rows]

    mean = valid_mean(raw[:CHUNK])
    least, loud = np.inf, 0.0
    for start, stop in spans(0, len(raw)):
        powers = local(start, stop)[1][::window]
        least, loud = min(least, powers.min()), max(loud, np.quantile(powers, _LOUD))
    if not least < (level := _QUIET * loud):
        return None

    def read(start: int, stop: int) -> NDArray[Any]:
        values, power = local(start, stop)
        return np.asarray(values * (level / np.maximum(power, level)) ** 2)

    return Lazy(len(raw), read)


def _clock_slips(raw: Sliceable, given: EqualizerSettings) -> bool:
    """Whether a recording said to have a whole number of samples a symbol plainly drifts from it."""
    if given.samples_per_symbol == 1:
        return False
    (receiver := Receiver(_with_rates(given, raw))).take(raw, range(_CLOCK_CHECKED))
    receiver.flush()
    clocked, ppm = receiver.front_end.symbols_clocked, receiver.front_end.clock_offset or 0
    return clocked > receiver.raw.symbols / 2 and abs(ppm) * clocked > 1e6
