"""The figures of a recording that has been decoded."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from unsmear.constellation import NO_LABEL, Filter, Reference, Signal
from unsmear.equalizer import Equalizer
from unsmear.files.samples import spans
from unsmear.kinds import BLIND_RULES
from unsmear.recording.bursts import Burst
from unsmear.recording.decoding import Pass
from unsmear.recording.loading import behind
from unsmear.recording.preparation import Prepared
from unsmear.recording.scoring import ErrorRate, Score, normalised_gmi
from unsmear.recording.slips import Follower, places
from unsmear.results import Metrics
from unsmear.settings import EqualizerSettings
from unsmear.training.division import UNTRAINED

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


def summarise(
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
        if job.has_pilots or job.settings.frame:
            # Those before the training sequence have met only the backward equalizer.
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
