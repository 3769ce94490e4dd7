"""`equalize`: a whole recording in one call."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unsmear.constellation import NO_LABEL, Filter, Labels, Reference, Signal
from unsmear.equalizer import Equalizer
from unsmear.files.samples import Lazy, Sliceable, backwards, columns, spans, together
from unsmear.keywords import EqualizerKeywords, shows_settings
from unsmear.kinds import BLIND_RULES
from unsmear.recording.bursts import Burst
from unsmear.recording.decoding import Pass, of_outputs, outputs_of, outwards, timeline
from unsmear.recording.loading import behind, loaded_settings
from unsmear.recording.notes import observations
from unsmear.recording.plain import Fallback
from unsmear.recording.preparation import Prepared, Progress, as_recording, prepare
from unsmear.recording.scoring import ErrorRate, Score, normalised_gmi
from unsmear.recording.slips import Follower, followed, places
from unsmear.references.conventions import Decoder
from unsmear.references.patterns import ReferenceKind
from unsmear.results import Block, Metrics
from unsmear.settings import EqualizerSettings
from unsmear.training.design import design
from unsmear.training.division import UNTRAINED, Sent, Training
from unsmear.training.search import checked_reference

_SHOWN = 4000  # symbols kept for a picture
_AS_GIVEN = {
    "sample_rate",
    "symbol_rate",
    "carrier_frequency",
    "samples_per_symbol",
    "complex_samples",
    "dispersion",
    "modulation",
    "preamble",
    "frame",
    "initial_taps",
    "initial_feedback_taps",
}


@dataclass(frozen=True)
class Trace:
    """What a report draws."""

    history: list[Metrics]
    """The metrics from the start of the training sequence to the end of the recording."""
    timeline: list[tuple[range, Metrics]]
    """Consecutive stretches of the whole recording, each with the metrics after it was decided."""
    training: range
    scores: Sequence[Score]
    """One for each output."""
    shown: range
    """Some symbols, of which `soft` is the output."""
    soft: Signal


@dataclass(frozen=True)
class Output:
    """One of several outputs of a recording. Each figure means what it does for the whole."""

    offset: int | None
    slips: tuple[int, ...]
    before: ErrorRate | None
    after: ErrorRate | None
    snr_db: float


@dataclass(frozen=True)
class Summary:
    """What became of a recording."""

    metrics: Metrics
    """The counts are totals. The running figures are those at the end."""
    settings: EqualizerSettings
    """With the sizes that were chosen: passing them again repeats the run."""
    offset: int | tuple[int, ...] | None
    """The index in the decisions of the reference's first symbol: negative if it was sent before the recording.

    With several outputs, there is one for each.
    """
    slips: tuple[int, ...]
    """The indices at which the reference was aligned again."""
    bursts: tuple[Burst, ...]
    """Each occurrence of a preamble that comes more than once, or that was given as `preamble`."""
    before: ErrorRate | None
    """The errors with no equalizer, or null if nothing could be scored."""
    after: ErrorRate | None
    """Those with it."""
    snr_db: float
    """The median SNR at the slicer while locked; or that of the `bursts`, whose gaps would lower it."""
    locked_share: float
    """The share of the recording during which the equalizer was locked."""
    clock_offset: float | None
    """How much faster the sender's clock ran than the rates say, in ppm."""
    taps: Filter = field(repr=False)
    """`Equalizer.taps` with its `carrier_phase`, at the end of training.

    On a mirrored spectrum they give the conjugate of `soft`, since no filter can undo a mirror.
    """
    feedback_taps: Filter = field(repr=False)
    """`Equalizer.feedback_taps` at the same moment."""
    outputs: tuple[Output, ...] | None
    """With several outputs, each one's own figures, beside those in `metrics.outputs`. The rest are then totals."""
    notes: tuple[str, ...]
    """Whatever was unusual about the recording, in sentences."""
    trace: Trace = field(repr=False)
    trained: tuple[Equalizer, EqualizerSettings] = field(repr=False)
    """What `equalizer` is made from."""

    @property
    def equalizer(self) -> Equalizer:
        """What was learnt, for another recording or for a stream. It is a new copy each time."""
        return behind(*self.trained)

    @property
    def ngmi(self) -> float | None:
        """The normalised GMI: the highest rate of a binary code behind these LLRs."""
        return normalised_gmi(self.metrics.gmi, self.settings.constellation)

    @property
    def each_output(self) -> "Sequence[Output | Summary]":
        """`outputs`, or the summary itself for a single one."""
        return self.outputs or (self,)


@dataclass(frozen=True)
class Result(Summary):
    """What `equalize` returns: figures for the whole recording, and the output for each of its symbols."""

    decisions: Labels = field(repr=False)
    """A label for each symbol. Several outputs are columns."""
    soft: Signal = field(repr=False)
    """As in `Block`."""
    llrs: NDArray[np.float32] | None = field(repr=False)
    """As in `Block`."""


@shows_settings(EqualizerSettings)
def equalize(
    samples: ArrayLike | Sliceable,
    reference: ArrayLike | str | None = None,
    *,
    reference_kind: ReferenceKind | None = None,
    pilots: bool | ArrayLike = False,
    equalizer: Equalizer | None = None,
    progress: Progress = lambda stage, share: None,
    **settings: Unpack[EqualizerKeywords],
) -> Result:
    """Equalize a whole recording: recover its clock and carrier, find the reference, choose sizes, train and decode.

    `reference` is a preamble, a message or one turn of a loop, as labels or as levels at any scale, or a name such as
    "prbs15". Without one the start is blind. With `pilots=True`, every known symbol trains and none is scored; with a
    mask, those that it marks train and the rest are scored. An `equalizer` that was trained before is applied as it is.
    Several streams are columns, and each output's reference is found by itself. One pattern may serve them all.

    >>> from unsmear import Link
    >>> samples, labels = Link().generate(10_000)
    >>> result = equalize(samples, labels[3000:5000], taps=16, feedback_taps=5, delay=10)
    >>> len(result.decisions), result.metrics.locked
    (10000, True)
    """
    raw = as_recording(samples)
    if equalizer:
        given = loaded_settings(equalizer, dict(settings))
    else:
        given = EqualizerSettings.model_validate({"inputs": len(columns(raw))} | settings)
    job = prepare(raw, checked_reference(reference, given, reference_kind, pilots), given, progress, equalizer)
    blocks: list[Block] = []
    summary = decode(job, job.settings, blocks.append, progress)
    llrs = [block.llrs for block in blocks if block.llrs is not None]
    return Result(
        **vars(summary),
        decisions=np.concatenate([block.decisions for block in blocks]),
        soft=np.concatenate([block.soft for block in blocks]),
        llrs=np.concatenate(llrs) if llrs else None,
    )


def decode(
    job: Prepared,
    settings: EqualizerSettings,
    take: Callable[[Block], None],
    progress: Progress,
    sequel: Iterable[NDArray[Any]] = (),
) -> Summary:
    """Equalize a prepared recording, handing its blocks to `take` in order and keeping none.

    If `job` is the head of a stream, `sequel` yields the samples that follow it.
    """
    if "llrs" not in settings.model_fields_set:
        settings = settings.replace(llrs=True)
    training, backward, notes, pilots = job.training or UNTRAINED, None, list[str](), job.pilots
    if job.training:
        limit = min(filter(None, (sent.learnable_span for sent in job.sent if sent.others is not None)), default=None)
        settings, reverse, notes = design(job.samples, training, settings, limit, job.has_pilots)
        earlier = pilots and backwards(Lazy(job.symbols, pilots.read))
        backward = Pass.of(reverse, backwards(job.samples), training.backwards(job.symbols), None, earlier)
    followers = [
        Follower(sent, job.symbols, job.goes_on, bool(job.loaded)) for sent in job.sent if sent.others is not None
    ]
    if settings.preamble:
        forward = Pass.through_bursts(settings, job.samples)
    else:
        scored = together([follower.scored for follower in followers]) if followers else None
        forward = Pass.of(settings, job.samples, training, scored, pilots, job.loaded)
    forward.sequel = sequel
    shown, done, soft = _shown(job, training), 0, []

    def advance(count: int) -> None:
        nonlocal done
        done += count
        progress(f"Equalizing ({settings.structure})", done / job.symbols)

    blocks, fallback = outwards(forward, backward, advance), None
    if not (job.sent or settings.initial_taps or job.loaded or sequel or settings.inputs > 1):
        fallback = Fallback(job.strongest, settings.constellation, everywhere=not job.training)
        blocks = fallback.apply(blocks)
    elif job.sent:
        blocks = followed(blocks, followers) if followers else _relabelled(blocks, job.sent)
    for block in blocks:
        if block.start < shown.stop and block.start + len(block.soft) > shown.start:
            soft.append(block.soft[max(shown.start - block.start, 0) : shown.stop - block.start].copy())
        take(block)
    unscored = [Score(job.symbols, settings.constellation)] * settings.outputs
    scores = [follower.scores[0] for follower in followers] or unscored
    for follower in followers:
        notes += follower.check_loss(job.samples, settings.samples_per_symbol)
    notes = [*observations(job, followers, fallback.symbols if fallback else 0), *notes]
    snapshots = timeline(forward, backward)
    trace = Trace(forward.history, snapshots, range(training.start, training.stop), scores, shown, np.concatenate(soft))
    return _summarise(job, forward, backward, followers, trace, notes)


def _relabelled(blocks: Iterable[Block], sent: Sequence[Sent]) -> Iterator[Block]:
    """The blocks, with each output in its reference's convention."""
    decoders = [Decoder(each.pattern.convention, each.pattern.constellation) for each in sent]
    for block in blocks:
        yield of_outputs([decoder(own) for decoder, own in zip(decoders, outputs_of(block), strict=True)])


def _shown(job: Prepared, training: Training) -> range:
    """The symbols to draw: those after the training sequence, or its own where a burst may end soon after it."""
    if job.training and (job.is_blind or job.settings.preamble):
        return range(training.start, training.stop)
    first = max(min(training.stop, job.symbols - _SHOWN), 0)
    return range(first, min(first + _SHOWN, job.symbols))


def _summarise(
    job: Prepared,
    forward: Pass,
    backward: Pass | None,
    followers: Sequence[Follower],
    trace: Trace,
    notes: list[str],
) -> Summary:
    scores, total = trace.scores, Score.total(trace.scores)
    last, after = forward.equalizer.metrics, total.rate()
    earlier = backward.equalizer.metrics if backward else None
    changes = [slip for follower in followers for slip in follower.slips]
    slips, has_turned = places(changes, job.mended_at), any(not slip.shift for slip in changes)
    # The equalizer counts its own labels, where the reference lay when they went in.
    is_recent_true = job.sent and not (slips or has_turned or forward.sequel)
    is_recent_true = is_recent_true and not any(sent.pattern.convention for sent in job.sent)
    offsets = tuple(follower.offset for follower in followers) or tuple(sent.found.offset for sent in job.sent)
    bursts = tuple(forward.log.bursts) if forward.log else ()
    training = job.training if job.training and not job.is_blind else UNTRAINED
    invalid = job.invalid_samples + last.invalid_samples + _invalid_before(backward)

    def over_all(last: Metrics, earlier: Metrics | None, score: Score, labels: Reference) -> Metrics:
        """The counts of the whole recording, with the running figures at its end."""
        rate, trained = score.rate(), int(np.count_nonzero(labels != NO_LABEL))
        if (
            job.has_pilots or job.settings.frame
        ):  # those before the training sequence have met only the backward equalizer
            trained = last.trained_symbols + (earlier.trained_symbols - trained if earlier else 0)
        return replace(
            last,
            symbols=forward.training.start + last.symbols,
            bits=rate.bits if rate else 0,
            bit_errors=rate.bit_errors if rate else 0,
            symbol_errors=score.symbol_errors,
            ber=rate.ber if rate else None,
            gmi=score.gmi(),
            recent_ber=last.recent_ber if is_recent_true else None,
            trained_symbols=trained,
            invalid_samples=invalid,
            carrier_offset=job.carrier_offset + last.carrier_offset * (-1 if job.is_mirrored else 1),
            phase_ambiguous=job.found is None or has_turned or last.phase_ambiguous,
        )

    def output(index: int) -> Output:
        return Output(
            offset=offsets[index] if offsets else None,
            slips=places(followers[index].slips, ()) if followers else (),
            before=job.before[index].rate() if job.before else None,
            after=scores[index].rate(),
            snr_db=_median_snr([(part, own_metrics(seen, index)) for part, seen in trace.timeline]),
        )

    metrics, several = over_all(last, earlier, total, training.labels), range(len(last.outputs or ()))
    if several:
        trainings = training.outputs if training.known else [UNTRAINED] * len(several)
        metrics.outputs = tuple(
            over_all(own_metrics(last, k), earlier and own_metrics(earlier, k), scores[k], trainings[k].labels)
            for k in several
        )
    weights, locked = np.array([(len(part), seen.locked) for part, seen in trace.timeline]).T
    restored = job.given.model_dump(include=_AS_GIVEN)
    count = job.given.training_symbols if job.has_pilots else training.known
    chosen = forward.equalizer.settings.replace(**restored, training_symbols=count)
    if job.found and not (after or job.has_pilots or job.loaded):
        notes = [*notes, "Every known symbol was trained on, so there is no BER: lower training_symbols to get one."]
    taps, feedback_taps = forward.trained_taps or forward.taps()
    if job.is_mirrored:  # the equalizer was given the samples' conjugates
        taps, feedback_taps = taps.conj(), feedback_taps.conj()
    raw = (
        job.receiver.raw.settings.model_copy(update={"modulation": job.given.modulation}) if job.receiver else job.given
    )
    return Summary(
        metrics=metrics,
        settings=chosen.replace(rule=job.given.rule) if job.given.rule in BLIND_RULES else chosen,
        offset=offsets if len(offsets) > 1 else next(iter(offsets), None),
        slips=slips,
        bursts=bursts,
        before=Score.total(job.before).rate() if job.before else None,
        after=after,
        snr_db=float(np.median([burst.snr_db for burst in bursts])) if bursts else _median_snr(trace.timeline),
        locked_share=float(np.average(locked, weights=weights)),
        clock_offset=job.clock_offset,
        taps=taps,
        feedback_taps=feedback_taps,
        outputs=tuple(map(output, several)) or None,
        notes=tuple(notes),
        trace=trace,
        trained=(forward.equalizer, raw.replace(llrs=chosen.llrs, complex_samples=np.iscomplexobj(job.raw[:1]))),
    )


def own_metrics(metrics: Metrics, output: int) -> Metrics:
    """Those of one output."""
    return metrics.outputs[output] if metrics.outputs else metrics


def _median_snr(stretches: Sequence[tuple[range, Metrics]]) -> float:
    """While locked, if it ever was."""
    weights, locked, snrs = np.array([(len(part), seen.locked, seen.snr_db) for part, seen in stretches]).T
    return float(np.quantile(snrs, 0.5, weights=weights * (locked if locked.any() else 1), method="inverted_cdf"))


def _invalid_before(backward: Pass | None) -> int:
    """The invalid samples before the training sequence, which only the backward equalizer has met."""
    if backward is None:
        return 0
    step, training = backward.equalizer.settings.samples_per_symbol, backward.training
    shared = spans(training.start * step, training.stop * step)
    twice = sum(int(np.count_nonzero(~np.isfinite(backward.samples[start:stop]))) for start, stop in shared)
    return max(backward.equalizer.metrics.invalid_samples - twice, 0)
