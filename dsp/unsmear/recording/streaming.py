"""A recording that is still coming in. Its head is prepared like a file, and the rest follows through the equalizer."""

from collections.abc import Callable, Sequence
from itertools import chain

from unsmear.equalizer import Equalizer
from unsmear.files.samples import Lazy, Spool, spans
from unsmear.recording.pipeline import decode
from unsmear.recording.preparation import Prepared, Progress, prepare
from unsmear.recording.rate_check import ratio_of
from unsmear.recording.summary import Summary
from unsmear.recording.synchronisation import Chunks
from unsmear.results import Block
from unsmear.settings import EqualizerSettings
from unsmear.training.division import Sent
from unsmear.training.search import NotFoundError, Sought

_SHORTEST_HEAD = 1 << 15  # symbols: ample for the usual training, and a few seconds of a slow link
_LONGEST_HEAD = 1 << 22  # symbols: some seconds' search
_TRAINING_SPANS = 4  # a loop trains on half of its period, within the first half of what is there
_LONGEST_TURN_AWAITED = 1 << 17  # symbols of a reference, to see whether it comes again; more would stall the output
_MARGIN = 4096  # symbols in which a second turn shows


def equalize_stream(
    chunks: Chunks,
    sought: Sequence[Sought],
    settings: EqualizerSettings,
    take: Callable[[Block], None],
    progress: Progress,
    loaded: Equalizer | None = None,
) -> tuple[Prepared, Summary]:
    """Hand decisions to `take` as samples come, however they are cut. Returns the head, and the summary of it all."""
    raw, symbols = Spool(), _SHORTEST_HEAD
    while True:
        length = round(symbols * ratio_of(settings))
        while len(raw) <= length and (chunk := next(chunks, None)) is not None:
            raw.append(chunk)
        first = Lazy(min(length, len(raw)), lambda start, stop: raw[start:stop])
        goes_on = len(raw) > length
        try:
            head = prepare(first, sought, settings, progress, loaded, goes_on)
            if not goes_on or symbols == _LONGEST_HEAD or all(_holds_enough(head, sent) for sent in head.sent):
                break
        except NotFoundError as error:
            if not goes_on:
                raise
            if symbols == _LONGEST_HEAD:
                raise NotFoundError(f"in the stream's first {symbols:,} symbols, {error}") from None
        symbols *= 2
    if not goes_on:
        return head, decode(head, head.settings, take, progress)
    sequel = head.continued(chain((raw[start:stop] for start, stop in spans(length, len(raw))), chunks))
    return head, decode(head, head.settings, take, lambda stage, share: None, sequel)


def _holds_enough(head: Prepared, sent: Sent) -> bool:
    """Whether more symbols would change neither what trains nor whether the reference is taken for a loop."""
    if head.settings.preamble:
        return True
    pattern, present = sent.pattern, sent.found.present
    turn = 0 if sent.found.is_loop or len(pattern) > _LONGEST_TURN_AWAITED else len(pattern)
    has_ended = present.stop + _MARGIN <= head.symbols
    return has_ended or len(present) >= max(_TRAINING_SPANS * head.given.training_symbols, turn) + _MARGIN
