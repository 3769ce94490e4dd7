"""`equalize`: a whole recording in one call."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unsmear.constellation import Labels, Signal
from unsmear.equalizer import Equalizer
from unsmear.files.samples import Lazy, Sliceable, backwards, columns, together
from unsmear.keywords import EqualizerKeywords, shows_settings
from unsmear.recording.decoding import Pass, of_outputs, outputs_of, outwards, timeline
from unsmear.recording.loading import loaded_settings
from unsmear.recording.notes import observations
from unsmear.recording.plain import Fallback
from unsmear.recording.preparation import Prepared, Progress, as_recording, prepare
from unsmear.recording.scoring import Score
from unsmear.recording.slips import Follower, followed
from unsmear.recording.summary import Summary, Trace, summarise
from unsmear.references.conventions import Decoder
from unsmear.references.patterns import ReferenceKind
from unsmear.results import Block
from unsmear.settings import EqualizerSettings
from unsmear.training.design import design
from unsmear.training.division import UNTRAINED, Sent, Training
from unsmear.training.search import checked_reference

_SHOWN = 4000  # symbols kept for a picture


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
    return summarise(job, forward, backward, followers, trace, notes)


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
