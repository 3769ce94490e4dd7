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

from unsmear.errors import UnsmearError
from unsmear.estimation.channel import WIDEST_OFFSET
from unsmear.estimation.search import COHERENT_SYMBOLS
from unsmear.files.samples import CHUNK, Lazy, Sliceable, columns, spans, together
from unsmear.files.table import Capture
from unsmear.kinds import BLIND_RULES
from unsmear.recording.alignment import Alignment, realign, through_fades
from unsmear.recording.ambiguity import settled_taps, settled_training
from unsmear.recording.blind import blind_training
from unsmear.recording.bursts import SEARCHED, occurrences, placed, with_preamble
from unsmear.recording.dropped import mended
from unsmear.recording.extent import EDGE
from unsmear.recording.rate_check import other_rate, ratio_of
from unsmear.recording.references import Pattern
from unsmear.recording.scoring import Score, unequalized
from unsmear.recording.search import HEAD, NotFoundError, Sought, find_all
from unsmear.recording.straightening import straightened
from unsmear.recording.synchronisation import Synchronised, free_running, synchronised
from unsmear.recording.timing import FEWEST_TRAINED, TRIAL, DecisionClock
from unsmear.recording.training import Sent, Training, as_pilots, divide, shared_stretch
from unsmear.settings import MAX_INPUTS, EqualizerSettings, as_complex
from unsmear.vetting import Vetting

Progress = Callable[[str, float], None]
"""Told the name of the stage under way and the share of it that is done."""

_DRIFT_SEARCHED = 2 * COHERENT_SYMBOLS  # symbols within which a clock 500 ppm off leaves a pattern in one place
_CLEARLY_WORSE = 1.02  # the ratio of two trials' MSEs that matters: a tenth of a decibel
_HARMLESS_DRIFT = 0.25  # symbols over the whole recording, which the equalizer follows by itself


@dataclass(frozen=True, kw_only=True)
class Prepared(Synchronised):
    """A recording that is ready for any equalizer."""

    given: EqualizerSettings
    training: Training | None = None
    sent: tuple[Sent, ...] = ()
    """The reference of each output, if there is one."""
    clock_offset: float | None = None
    mended_at: tuple[int, ...] = ()
    """The symbols at which samples had been dropped or added."""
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
    def scored(self) -> Sliceable | None:
        """For each symbol its label, if that may be scored and nothing slips."""
        outputs = [Lazy(self.symbols, partial(sent.scorable, offset=sent.found.offset)) for sent in self.sent]
        return together(outputs) if outputs else None

    @property
    def strongest(self) -> Sliceable:
        """The strongest sample of each symbol, of a single input and without a reference."""
        if self.front_end and self.front_end.clock_offset is not None:
            return self.at_phase(0)
        start, phases = self.training.start if self.training else 0, range(self.settings.samples_per_symbol)
        return max(map(self.at_phase, phases), key=lambda each: np.nanvar(each[start : start + COHERENT_SYMBOLS]))

    @property
    def invalid_samples(self) -> int:
        """Those that the front end has taken out."""
        return self.front_end.invalid_samples if self.front_end else 0

    @property
    def carrier_offset(self) -> float:
        """What has been taken out of `samples`, in cycles a symbol."""
        rest = self.found.turning * (-1 if self.found.mirrored else 1) if self.found else 0
        return ((self.front_end and self.front_end.carrier_offset) or 0) + rest

    @cached_property
    def clock(self) -> DecisionClock | None:
        """A clock that follows the decisions, unless its trial shows that it cannot."""
        if not self.training or self.settings.preamble or self.training.distinct < FEWEST_TRAINED:
            return None
        clock = DecisionClock(self.samples, self.training, self.settings)
        return clock if clock.trial.is_steady else None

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
) -> Prepared:
    """Recover clock and carrier, find the reference, and decide what to train on and what to score."""
    if settings.retrain:
        raise UnsmearError("retrain is for streams: in a recording it would train on the symbols that are scored")
    settings = fitted(settings, raw, sought)
    try:
        job = _best_clocked(raw, sought, settings, progress)
    except NotFoundError as error:
        raise explained(error, raw, settings) from None
    is_confirmed = job.sent or (job.front_end and job.front_end.clock_offset is not None)
    return job if is_confirmed else replace(job, rate_doubt=other_rate(raw, settings))


def explained(error: NotFoundError, raw: Sliceable, settings: EqualizerSettings) -> NotFoundError:
    """The error, with how the recording was read and what to check."""
    ratio = ratio_of(settings)
    read_as = f"{settings.constellation} at {ratio:.4g} sample{'s' * (ratio != 1)} a symbol"
    suspects = "the rates and the sign of dispersion" if settings.dispersion else "and the rates"
    advice = other_rate(raw, settings) or f"Check the file, the modulation, {suspects}."
    return NotFoundError(f"{error}, read as {read_as}. {advice}")


def _best_clocked(
    raw: Sliceable, sought: Sequence[Sought], settings: EqualizerSettings, progress: Progress
) -> Prepared:
    """The job on the clock of the spectral line, or on that of the decisions where that is better."""
    acquire = partial(acquired, sought=sought, given=settings, progress=progress)
    clocking = partial(progress, "Recovering the clock")
    stream = synchronised(raw, settings, clocking)
    if stream.settings.samples_per_symbol == 1:
        return acquire(stream)

    def drifting(samples: Sliceable) -> Prepared:
        """On the rates as given. The reference drifts through them, so it is sought where it begins."""
        unclocked = free_running(samples, settings, clocking) if stream.front_end else stream
        return acquire(unclocked, first=_DRIFT_SEARCHED)

    try:
        job = acquire(stream)
    except NotFoundError:
        return _retimed(drifting(raw), clocking)
    if job.settings.preamble:
        return job
    if not stream.front_end:
        job = _mended(job)
    if stream.front_end:
        length = round(((job.training.stop if job.training else 0) + TRIAL) * stream.front_end.ratio)
        with suppress(UnsmearError):  # with so little help, the reference need not be found
            rival = drifting(Lazy(min(length, len(raw)), lambda start, stop: raw[start:stop]))
            if _is_better(rival, job):
                return _retimed(rival if length >= len(raw) else drifting(raw), clocking)
    if _drifts(job):
        return _retimed(acquire(stream, first=_DRIFT_SEARCHED) if sought else job, clocking)
    return job


def acquired(
    stream: Synchronised, sought: Sequence[Sought], given: EqualizerSettings, progress: Progress, first: int = HEAD
) -> Prepared:
    """The stream with what trains on it: a part of the reference, or else a blind start's decisions."""
    front = stream.front_end
    job = Prepared(**vars(stream), given=given, clock_offset=front.clock_offset if front else None)
    if sought:
        job = _with_reference(job, sought, partial(progress, "Finding the reference"), first)
    if job.is_blind and given.preset:
        raise UnsmearError("the paper's preset has no blind mode: give it a reference to train on")
    if job.found and job.found.mirrored:
        job = replace(job, settings=_for_conjugates(job.settings))
    return _without_known_symbols(job, partial(progress, "Starting blind")) if job.is_blind else job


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
    smear = job.front_end.dispersion.smear if job.front_end and job.front_end.dispersion else 0
    stretch = shared_stretch([find.place for find in finds], wanted, smear)
    if sought[0].has_pilots:
        sent = tuple(as_pilots(*find, wanted, stretch) for find in finds)
    else:
        is_default = "training_symbols" not in given.model_fields_set
        cut_off = (range(smear), range(job.symbols - smear, job.symbols)) if smear else ()
        sent = tuple(replace(divide(*it, job.symbols, wanted, is_default, stretch), cut_off=cut_off) for it in finds)
    if sent[0].trains_whole:
        shared = replace(found, frequency=0) if abs(found.frequency) < WIDEST_OFFSET else found
        upright = replace(job, samples=straightened(job.samples, per_symbol, shared))
        around = range(found.offset - SEARCHED, found.offset + SEARCHED)
        if bursts := _in_bursts(upright, pattern, around, fewest=2, pose=shared):
            return bursts
    job = replace(job, samples=straightened(job.samples, per_symbol, found), sent=sent)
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


def _mended(job: Prepared) -> Prepared:
    if not job.training or job.settings.inputs > 1 or job.has_pilots:  # pilots teach the equalizer the new phase
        return job
    samples, slips = mended(job.samples, job.settings.samples_per_symbol, job.training, job.settings.constellation)
    return _moved(job, samples, 0, mended_at=tuple(slips)) if slips else job


def _drifts(job: Prepared) -> bool:
    if not job.clock or not (trial := job.clock.trial).lasts:
        return False
    return max(abs(trial.drift) * job.symbols, trial.excursion) > _HARMLESS_DRIFT


def _is_better(rival: Prepared, job: Prepared) -> bool:
    """Whether decisions give a better clock than the spectral line, which jitters if faint and coasts if absent.

    Only the line can find the clock of a later burst, so it stays if it was seen and the signal does not last.
    """
    if not rival.clock or not (rival.clock.trial.lasts or job.clock_offset is None):
        return False
    margin = _CLEARLY_WORSE if _drifts(job) else 1 / _CLEARLY_WORSE
    return not job.clock or rival.clock.trial.mse < margin * job.clock.trial.mse


def _retimed(job: Prepared, progress: Callable[[float], None]) -> Prepared:
    """The recording on the clock that the decisions show, if they show one."""
    if not job.training or not job.clock:
        return job
    samples, shift, offset = job.clock.retimed(progress)
    return _moved(job, samples, shift, clock_offset=(job.clock_offset or 0) + offset)


def _moved(job: Prepared, samples: Sliceable, shift: int, **changes: Any) -> Prepared:
    """The job on better samples, in which the same symbols train, `shift` places later."""
    per_symbol = job.settings.samples_per_symbol

    def later(training: Training | None) -> Training | None:
        return training and replace(training, start=training.start + shift)

    def again(sent: Sent) -> Sent:
        found = realign(samples, per_symbol, sent.pattern, sent.found, shift)
        if sent.has_pilots:
            found = through_fades(samples, per_symbol, sent.pattern, found)
        return replace(sent, found=found, training=later(sent.training))

    return replace(job, samples=samples, training=later(job.training), sent=tuple(map(again, job.sent)), **changes)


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
