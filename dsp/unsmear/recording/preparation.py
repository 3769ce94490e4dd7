"""Everything that comes before the equalizer: the clock, the search for the reference, and what trains."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import ValidationError

from unsmear.acquisition.dispersion import SEARCHED as SEARCHED_FOR_DISPERSION
from unsmear.acquisition.dispersion import SLOWEST_DISPERSED, refined_dispersion
from unsmear.equalizer import Equalizer
from unsmear.errors import UnsmearError
from unsmear.estimation.channel import WIDEST_OFFSET
from unsmear.estimation.search import COHERENT_SYMBOLS
from unsmear.files.samples import CHUNK, Lazy, Sliceable, centred, columns, spans, together
from unsmear.files.table import Capture
from unsmear.inputs import valid_labels
from unsmear.kinds import BLIND_RULES
from unsmear.recording.ambiguity import settled_taps, settled_training
from unsmear.recording.bursts import SEARCHED, occurrences, placed, with_preamble
from unsmear.recording.dropped import mended
from unsmear.recording.loading import aligned
from unsmear.recording.rate_check import other_rate, ratio_of
from unsmear.recording.scoring import Score, unequalized
from unsmear.recording.synchronisation import Guide, Synchronised, steered, synchronised
from unsmear.references.alignment import Alignment, through_fades
from unsmear.references.extent import EDGE
from unsmear.references.patterns import Pattern
from unsmear.references.straightening import straightening
from unsmear.settings import MAX_INPUTS, EqualizerSettings, as_complex
from unsmear.training.blind import blind_training
from unsmear.training.division import Sent, Training, as_frame, as_pilots, beside_frame, divide, shared_stretch
from unsmear.training.search import HEAD, NotFoundError, Sought, find_all, in_the_same_rows
from unsmear.vetting import Vetting

Progress = Callable[[str, float], None]
"""Told the name of the stage under way and the share of it that is done."""

_DRIFT_SEARCHED = 2 * COHERENT_SYMBOLS  # symbols within which a clock 500 ppm off leaves a pattern in one place


@dataclass(frozen=True, kw_only=True)
class Prepared(Synchronised):
    """A recording that is ready for any equalizer."""

    given: EqualizerSettings
    training: Training | None = None
    sent: tuple[Sent, ...] = ()
    """The reference of each output, if there is one."""
    mended_at: tuple[int, ...] = ()
    """The symbols at which samples had been dropped or added."""
    loaded: Equalizer | None = None
    """One that was trained elsewhere, ready for `samples`."""
    guide: Training | None = None
    """Some of its decisions."""
    stated_dispersion: float | None = None
    """What the caller gave, where `given` has what was found."""
    rate_doubt: str | None = None
    """What speaks against the rates, if neither a reference nor a clock has confirmed them."""

    @property
    def found(self) -> Alignment | None:
        """That of the first output. All share its carrier."""
        return self.sent[0].found if self.sent else None

    @property
    def is_blind(self) -> bool:
        return not (self.sent and all(sent.training for sent in self.sent))

    @property
    def has_pilots(self) -> bool:
        return any(sent.has_pilots for sent in self.sent)

    @property
    def is_mirrored(self) -> bool:
        return bool(self.found and self.found.mirrored)

    @property
    def pilots(self) -> Lazy | None:
        """For each symbol its label, if that is a pilot's."""
        return together([sent.pilots(self.symbols, self.goes_on) for sent in self.sent]) if self.has_pilots else None

    @property
    def scored(self) -> Sliceable | None:
        """For each symbol its label, if that may be scored and nothing slips."""
        outputs = [Lazy(self.symbols, partial(sent.scorable, offset=sent.found.offset)) for sent in self.sent]
        return together(outputs) if outputs else None

    @property
    def strongest(self) -> Sliceable:
        """The strongest sample of each symbol, of a single input and without a reference."""
        if self.clock_offset is not None:
            return self.at_phase(0)
        start, phases = self.training.start if self.training else 0, range(self.settings.samples_per_symbol)
        return max(map(self.at_phase, phases), key=lambda each: np.nanvar(each[start : start + COHERENT_SYMBOLS]))

    @property
    def invalid_samples(self) -> int:
        """Those that the front end has taken out."""
        return self.receiver.front_end.stages.offset.invalid if self.receiver else 0

    @property
    def carrier_offset(self) -> float:
        """What has been taken out of `samples`, in cycles a symbol."""
        return (self.receiver.front_end.carrier_offset if self.receiver else 0) + self.turning

    @property
    def turning(self) -> float:
        """The part of that which only the reference has shown."""
        return self.found.turning * (-1 if self.is_mirrored else 1) if self.found else 0

    @cached_property
    def before(self) -> list[Score]:
        """Each output's errors without an equalizer."""
        scores = []
        for sent, scored in zip(self.sent, columns(self.scored) if self.scored else (), strict=True):
            pattern, found = sent.pattern, sent.found
            relabel = pattern.convention.decode if pattern.convention else np.asarray
            strongest = columns(self.at_phase(found.phase))[found.column]
            present = range(found.present.start, min(found.present.stop, self.symbols - EDGE * found.is_loop))
            scores.append(unequalized(strongest, scored, present, pattern.constellation, relabel))
        return scores


def prepare(
    raw: Sliceable,
    sought: Sequence[Sought],
    settings: EqualizerSettings,
    progress: Progress,
    loaded: Equalizer | None = None,
    goes_on: bool = False,
) -> Prepared:
    """Recover clock and carrier, find the reference, and decide what to train on and what to score.

    A `loaded` equalizer takes the place of training. With `goes_on`, the samples are only the head of a stream.
    """
    if settings.retrain:
        raise UnsmearError("retrain is for streams: in a recording it would train on the symbols that are scored")
    given, settings = settings.dispersion, _with_dispersion(raw, fitted(settings, raw, sought))
    try:
        job = _best_clocked(raw, sought, settings, progress, loaded, goes_on)
    except NotFoundError as error:
        raise _explained(error, raw, settings) from None
    is_confirmed = job.sent or job.clock_offset is not None
    return replace(job, stated_dispersion=given, rate_doubt=None if is_confirmed else other_rate(raw, settings))


def _explained(error: NotFoundError, raw: Sliceable, settings: EqualizerSettings) -> NotFoundError:
    """The error, with how the recording was read and what to check."""
    ratio = ratio_of(settings)
    read_as = f"{settings.constellation} at {ratio:.4g} sample{'s' * (ratio != 1)} a symbol"
    suspects = "the rates and the dispersion" if settings.dispersion else "and the rates"
    advice = other_rate(raw, settings) or f"Check the file, the modulation, {suspects}."
    return NotFoundError(f"{error}, read as {read_as}. {advice}")


def _best_clocked(
    raw: Sliceable,
    sought: Sequence[Sought],
    given: EqualizerSettings,
    progress: Progress,
    loaded: Equalizer | None,
    goes_on: bool,
) -> Prepared:
    """Nothing can steer the front end before it is known what trains. So it may have to run a second time."""
    clocking = partial(progress, "Recovering the clock")
    stream = synchronised(raw, given, clocking, goes_on, may_resample=not loaded)
    step, look = stream.settings.samples_per_symbol, stream.receiver
    job = _acquired(
        stream, sought, given, progress, loaded, HEAD if step == 1 or stream.clock_offset else _DRIFT_SEARCHED
    )
    if job.settings.preamble and not given.preamble and look and look.synchroniser.retuned:  # perhaps in mid-burst
        steady = synchronised(raw, given.replace(preamble=job.settings.preamble), clocking, goes_on, not loaded)
        return _acquired(replace(steady, settings=stream.settings), sought, given, progress, loaded)
    if not (guide := job.training or job.guide) or job.settings.preamble or (not look and (step == 1 or loaded)):
        return job
    if job.is_blind and look and look.synchroniser.retuned and job.clock_offset is not None:
        return job  # the mixer has followed the carrier's line, which serves bursts better than any equalizer
    if better := steered(job, given, Guide(guide, job.pilots, job.is_mirrored, job.turning), clocking):
        return _acquired(better, sought, given, progress, loaded)
    if look or job.settings.inputs > 1 or job.has_pilots or goes_on:  # pilots teach the equalizer a new phase
        return job
    samples, slips = mended(job.samples, step, guide, job.settings.constellation)
    return replace(job, samples=samples, mended_at=tuple(slips))


def _acquired(
    stream: Synchronised,
    sought: Sequence[Sought],
    given: EqualizerSettings,
    progress: Progress,
    loaded: Equalizer | None,
    first: int = HEAD,
) -> Prepared:
    """The stream with what trains on it: a part of the reference, or else a blind start's decisions."""
    job = Prepared(**vars(stream), given=given)
    if sought:
        job = _with_reference(job, sought, partial(progress, "Finding the reference"), first)
    if job.is_blind and given.preset and not loaded:
        raise UnsmearError("the paper's preset has no blind mode: give it a reference to train on")
    if loaded:
        job, loaded, guide = aligned(job, loaded, job.found.present.start if job.found else None)
        return replace(job, loaded=loaded, guide=guide)
    if job.is_mirrored:
        job = replace(job, settings=_for_conjugates(job.settings))
    return _without_known_symbols(job, partial(progress, "Starting blind")) if job.is_blind else job


def _with_dispersion(raw: Sliceable, settings: EqualizerSettings) -> EqualizerSettings:
    ratio = ratio_of(settings)
    if not (settings.sample_rate or 0) / ratio > SLOWEST_DISPERSED:
        return settings
    start = max(len(raw) - (length := round(min(SEARCHED_FOR_DISPERSION * ratio, CHUNK))), 0) // 2
    samples = centred(raw[start : start + length]).reshape(-1, settings.inputs)
    return settings.replace(dispersion=refined_dispersion(samples, settings, ratio))


def _for_conjugates(settings: EqualizerSettings) -> EqualizerSettings:
    """Taps are given for the samples as they came, and the equalizer gets a mirrored spectrum's conjugates."""
    names = ("initial_taps", "initial_feedback_taps")
    return settings.replace(**{name: as_complex(taps).conj() for name in names if (taps := getattr(settings, name))})


def _without_known_symbols(job: Prepared, progress: Callable[[float], None]) -> Prepared:
    """The job with a start from the taps given, or else a blind one. A reference settles how the output lies."""
    samples, settings, scored = job.samples, job.settings, job.scored
    training = None if settings.initial_taps else blind_training(samples, settings, progress)
    if not scored:
        return replace(job, training=training)
    present = shared_stretch([sent.found for sent in job.sent], 0, 0)
    if settings.initial_taps:
        return replace(job, settings=settled_taps(samples, settings, scored, present))
    return replace(job, training=settled_training(samples, settings, training, scored, present))


def _with_reference(job: Prepared, sought: Sequence[Sought], progress: Callable[[float], None], first: int) -> Prepared:
    given, per_symbol, pattern = job.given, job.settings.samples_per_symbol, sought[0].pattern
    wanted = 0 if given.rule in BLIND_RULES else given.training_symbols
    if given.preamble:
        if bursts := _in_bursts(job, pattern, range(job.symbols), fewest=1):
            return bursts
        raise NotFoundError("the preamble is not in the recording")
    try:
        finds = find_all(sought, job.samples, job.settings, progress, first)
    except NotFoundError:  # a short preamble may stand out only with its echoes, which the finder of bursts adds up
        if len(pattern) <= wanted and (bursts := _in_bursts(job, pattern, range(SEARCHED), fewest=2)):
            return bursts
        raise
    pattern, found = finds[0]
    if sought[0].has_pilots:
        finds = [find._replace(place=through_fades(job.samples, per_symbol, *find)) for find in finds]
    finds = in_the_same_rows(finds, per_symbol)
    smear = job.receiver.raw.dispersion.smear if job.receiver and job.receiver.raw.dispersion else 0
    stretch = shared_stretch([find.place for find in finds], wanted, smear)
    if sought[0].has_pilots:
        sent = tuple(as_pilots(*find, wanted, stretch, sought[0].mask) for find in finds)
    else:
        is_default = "training_symbols" not in given.model_fields_set
        sent = tuple(divide(*find, job.symbols, wanted, is_default, stretch) for find in finds)
    if smear:
        ends = (range(smear), range(job.symbols - smear, job.symbols))[: 2 - job.goes_on]
        sent = tuple(replace(each, cut_off=ends) for each in sent)
    if given.frame:
        frames = valid_labels(np.array(given.frame), given.constellation).reshape(-1, len(sent)).T
        sent = tuple(map(beside_frame, sent, frames))
    if (frame := as_frame(sent)) is not None:
        with suppress(ValidationError):  # too long or too sparse for a stream to find, so its pilots are handed over
            job = replace(job, settings=job.settings.replace(frame=frame))
    elif sent[0].trains_whole:
        shared = replace(found, frequency=0) if abs(found.frequency) < WIDEST_OFFSET else found
        upright = job.mapped(straightening(job.samples, per_symbol, shared))
        around = range(found.offset - SEARCHED, found.offset + SEARCHED)
        may_come_later = job.goes_on or around.stop < job.symbols
        if bursts := _in_bursts(upright, pattern, around, fewest=2 - may_come_later, pose=shared):
            return bursts
    job = replace(job.mapped(straightening(job.samples, per_symbol, found)), sent=sent)
    return job if job.is_blind else replace(job, training=Training.join([it.training for it in sent if it.training]))


def _in_bursts(
    job: Prepared, pattern: Pattern, stretch: range, fewest: int, pose: Alignment | None = None
) -> Prepared | None:
    """The job with the pattern as its preamble, if that comes so often. The samples were straightened by `pose`."""
    settings = with_preamble(job.settings, pattern)
    starts = list(islice(occurrences(job.samples, settings, stretch), fewest)) if settings else []
    if not settings or len(starts) < fewest:
        return None
    found = placed(job.samples, settings, starts[0])
    if pose:
        found = replace(found, frequency=pose.frequency, mirrored=pose.mirrored)
    sent = as_pilots(pattern, found, len(pattern), found.present)
    return replace(job, settings=settings, sent=(sent,), training=sent.training)


def as_recording(samples: ArrayLike | Sliceable) -> Sliceable:
    """A vector of numbers, or a column of them for each input."""
    if isinstance(samples, str | os.PathLike | Capture):
        raise UnsmearError("samples must be numbers: for a file, pass read(path).samples")
    raw = samples if isinstance(samples, Lazy) else np.atleast_1d(np.asarray(samples).squeeze())
    head = raw[:CHUNK]
    if head.dtype.kind not in "biufc" or head.ndim > 2 or head[:1].size > MAX_INPUTS:
        advice = ": transpose them" if head.ndim == 2 and len(raw) <= MAX_INPUTS < head.shape[1] else ""
        raise UnsmearError(
            f"samples must be a vector of numbers, or a column for each of up to {MAX_INPUTS} inputs, "
            f"not {head.dtype} of shape {(len(raw), *head.shape[1:])}{advice}"
        )
    return raw


def fitted(settings: EqualizerSettings, raw: Sliceable, sought: Sequence[Sought]) -> EqualizerSettings:
    """The settings with the streams that samples and reference have, unless those cannot be such a recording."""
    if not len(raw):
        raise UnsmearError("the recording holds no samples")
    inputs = columns(raw)
    if "inputs" in settings.model_fields_set and settings.inputs != len(inputs):
        raise UnsmearError(f"with inputs={settings.inputs}, the samples need as many columns, not {len(inputs)}")
    if len(sought) > len(inputs):
        raise UnsmearError(f"the reference is for {len(sought)} outputs, which need as many inputs, not {len(inputs)}")
    if not any(_varies(column[start:stop]) for start, stop in spans(0, len(raw)) for column in inputs):
        raise UnsmearError("the recording holds no signal: it has no two valid samples that differ")
    Vetting().after_samples(raw[:CHUNK], settings)
    if settings.constellation.is_complex and np.isrealobj(raw[:1]) and not settings.carrier_frequency:
        raise UnsmearError(f"{settings.constellation} needs complex samples, or real ones with a carrier_frequency")
    return settings.replace(inputs=len(inputs), outputs=len(sought) or settings.outputs)


def _varies(samples: NDArray[Any]) -> bool:
    valid = samples[np.isfinite(samples)]
    return bool((valid != valid[:1]).any())
