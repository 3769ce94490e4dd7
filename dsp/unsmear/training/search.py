"""Finds a reference, in whichever form and convention it was given, or says why it cannot be used."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from unsmear.constellation import NO_LABEL, Labels, Reference
from unsmear.errors import UnsmearError
from unsmear.estimation.search import COHERENT_SYMBOLS, MARGIN
from unsmear.files.samples import Sliceable, centred, columns
from unsmear.files.table import ChoiceNeededError, as_complex
from unsmear.kinds import BLIND_RULES
from unsmear.references import prbs
from unsmear.references.alignment import Alignment, align, matched_in, twins
from unsmear.references.conventions import Convention, conventions
from unsmear.references.patterns import (
    SHORTEST,
    Pattern,
    ReferenceKind,
    are_rails,
    as_gray_prbs,
    evident_kind,
    interpret,
)
from unsmear.settings import MAX_OUTPUTS, EqualizerSettings
from unsmear.training.agreement import CHECKED, Find, agrees, is_contradicted
from unsmear.training.blind import blind_training, symmetries

HEAD = 1 << 17
"""The symbols that are searched in every convention before the rest of a long recording is searched in any."""

_CONVENTION_MARGIN = MARGIN + 3  # nats by which another convention must win: it allows for some twenty tried
_LONGEST_FRAME = COHERENT_SYMBOLS // 2  # a match then spans two frames or more
_MOST_SKEW = 4  # symbols, well within an equalizer's window
_SLICED = 1 << 14  # symbols sliced at once in search of a long PRBS
_SLICED_PLACES = 8  # along the recording, which may start before the signal does


class NotFoundError(UnsmearError):
    """The reference is not in these samples."""


class Sought:
    """One output's reference as the caller gave it. Making one checks it, before any long work."""

    def __init__(
        self, given: ArrayLike | str, settings: EqualizerSettings, kind: ReferenceKind | None, pilots: bool | ArrayLike
    ) -> None:
        self.mask = np.asarray(pilots).squeeze() if np.ndim(pilots) else None
        """Which of its symbols are pilots, unless that is all or none."""
        pilots = self.mask is not None or bool(pilots)
        if pilots and (settings.rule in BLIND_RULES or not settings.training_symbols):
            raise UnsmearError(
                "pilots and a preamble train, so they go with no blind rule, training_symbols 0 or loaded equalizer"
            )
        constellation, self.has_pilots = settings.constellation, pilots
        if pilots and kind is None and np.asarray(given).dtype.kind == "i" and set(np.unique(given)) == {NO_LABEL, 1}:
            question = "the reference is all -1 and 1, which may be signs, or pilots of 1 among unknown symbols"
            raise ChoiceNeededError(question, "reference_kind", ["levels", "labels"])
        self._name = given.lower().replace("-", "") if isinstance(given, str) else None
        self._conventions = list(conventions(constellation))
        if self._name is not None:
            # Inverted bits are more than inverted polarity where a symbol has several.
            polarities = (False, True) if constellation.bits > 1 else (False,)
            self._patterns = [Pattern.of_prbs(self._name, constellation, None, flip) for flip in polarities]
            if settings.outputs > 1 and not isinstance(self.pattern.labels, np.ndarray):
                raise UnsmearError(
                    f"{self._name} is too long to seek for several outputs: pass the labels that were sent"
                )
            return
        self._patterns = [interpret(given, constellation, kind)]
        if (kind or evident_kind(np.ravel(given), constellation)) == "levels":  # points have no labels to map
            self._conventions = [convention for convention in self._conventions if convention.feedback]
        elif kind is None:
            self._patterns[:0] = as_gray_prbs(self.pattern)

    @property
    def pattern(self) -> Pattern:
        """As it was given, in the constellation's own convention."""
        return self._patterns[0]

    def find(
        self,
        samples: Sliceable,
        settings: EqualizerSettings,
        progress: Callable[[float], None],
        first: int,
        taken: Sequence[Find] = (),
    ) -> Find:
        """The pattern as it was sent, and where it is, unless that is a stream which another output has `taken`.

        The `first` symbols are searched before the others.
        """
        try:
            return self._find(self._patterns, samples, settings, progress, first, taken)
        except NotFoundError:
            frame = self.pattern
            if frame.endless or len(frame) > _LONGEST_FRAME:
                raise
        # One turn of a short loop may have too few known symbols to stand out, but a run of turns has enough.
        frames = replace(frame, labels=np.tile(frame.labels[:], CHECKED // len(frame)), endless=True)
        pattern, place = self._find([frames], samples, settings, progress, first, taken)
        start = place.present.start
        return Find(pattern, replace(place, offset=start + (place.offset - start) % len(frame)))

    def _find(
        self,
        given: list[Pattern],
        samples: Sliceable,
        settings: EqualizerSettings,
        progress: Callable[[float], None],
        first: int,
        taken: Sequence[Find],
    ) -> Find:
        per_symbol = settings.samples_per_symbol
        guesses = cache(partial(_blind_guess, samples, settings, progress))

        def placed(pattern: Pattern, within: int | None) -> Alignment | None:
            avoided = [offset for other in taken for own in (pattern, *given) for offset in twins(own, *other)]
            return align(samples, per_symbol, pattern, within, progress, avoided)

        def found(among: Iterable[Convention | None], within: int | None) -> list[Find]:
            patterns = (sent for each in among for sent in self._as_sent(given, each, samples, settings, guesses))
            finds = ((pattern, placed(pattern, within)) for pattern in patterns)
            return [Find(pattern, place) for pattern, place in finds if place]

        for within in (first, None) if first * per_symbol < len(samples) else (None,):
            own = _likeliest(samples, per_symbol, found([None], within))
            # Another convention of one bit a symbol does not resemble the usual one, so it cannot be mistaken for it.
            if own and (settings.constellation.bits == 1 or agrees(samples, per_symbol, own)):
                return own
            others = found(self._conventions, own.place.present.start + CHECKED if own else within)
            # The search for the usual convention may have missed the place at which a similar one was found.
            usual = [find for other in others for find in _in_place_of(other, given, samples, per_symbol)]
            best = _likeliest(samples, per_symbol, [*filter(None, [own]), *usual, *others])
            if best and is_contradicted(samples, settings, best):
                raise UnsmearError(
                    f"the reference fits the recording only in part: clean decisions disagree with it, in every usual "
                    f"convention of {settings.constellation}. Check the pattern, or pass the points that were sent"
                )
            if best:
                return best
        raise NotFoundError("the reference is not in the recording")

    def _as_sent(
        self,
        patterns: list[Pattern],
        convention: Convention | None,
        samples: Sliceable,
        settings: EqualizerSettings,
        blind: Callable[[], list[Reference]],
    ) -> Iterator[Pattern]:
        if self._name and not isinstance(patterns[0].labels, np.ndarray):
            patterns = _seeded(self._name, convention, _guesses(samples, settings, blind), settings)
        for pattern in patterns:
            yield from pattern.sent_in(convention) if convention else [pattern]


def checked_reference(
    reference: ArrayLike | str | None, settings: EqualizerSettings, kind: ReferenceKind | None, pilots: bool | ArrayLike
) -> tuple[Sought, ...]:
    """The caller's reference or preamble for each output, if there is one. A single one may serve them all."""
    sought = _for_each_output(reference, settings, kind, pilots)
    if sought and (mask := sought[0].mask) is not None:
        if mask.shape != (len(sought[0].pattern),) or not np.isin(mask, (0, 1)).all():
            raise UnsmearError(
                f"pilots must be a boolean for each of the reference's {len(sought[0].pattern):,} symbols"
            )
        if not mask.any():
            raise UnsmearError("pilots marks no symbol, so nothing would train")
    return sought


def _for_each_output(
    reference: ArrayLike | str | None, settings: EqualizerSettings, kind: ReferenceKind | None, pilots: bool | ArrayLike
) -> tuple[Sought, ...]:
    if settings.preamble:
        if reference is not None:
            raise UnsmearError("give a reference or a preamble, not both: the symbols of bursts are not scored")
        return (
            Sought(settings.preamble + (NO_LABEL,) * (SHORTEST - len(settings.preamble)), settings, "labels", True),
        )
    if settings.frame and reference is None and settings.training_symbols:
        reference, kind, pilots = np.array(settings.frame), "labels", True
    if reference is None:
        if np.ndim(pilots) or pilots:
            raise UnsmearError("pilots needs a reference that holds them, with -1 for the unknown symbols between")
        return ()
    values = np.asarray(reference).squeeze()
    if kind in (None, "levels") and are_rails(values, settings.constellation):
        reference = values = as_complex(values.reshape(len(values), -1, 2)).squeeze()
    if values.ndim < 2 or (kind == "bits" and settings.outputs == 1):
        return (Sought(reference, settings, kind, pilots),) * settings.outputs
    count = values.shape[1]
    if count > MAX_OUTPUTS or ("outputs" in settings.model_fields_set and count != settings.outputs):
        wanted = f"outputs={settings.outputs}" if count <= MAX_OUTPUTS else f"up to {MAX_OUTPUTS}"
        raise UnsmearError(f"the reference has shape {values.shape}, but needs a column for each output: {wanted}")
    return tuple(Sought(values[:, output], settings, kind, pilots) for output in range(count))


def find_all(
    sought: Sequence[Sought],
    samples: Sliceable,
    settings: EqualizerSettings,
    progress: Callable[[float], None],
    first: int,
) -> list[Find]:
    """Each output's reference, in a stream of its own."""

    def in_turn(shunned: Sequence[Find]) -> list[Find]:
        finds: list[Find] = []
        for output, each in enumerate(sought):
            try:
                finds.append(each.find(samples, settings, progress, first, finds or shunned))
            except UnsmearError as error:
                raise type(error)(f"for output {output}, {error}") if len(sought) > 1 else error from None
        return finds

    def spread(finds: list[Find]) -> int:
        period = finds[0].pattern.period
        return sum(
            abs((find.place.offset - finds[0].place.offset + period // 2) % period - period // 2) for find in finds
        )

    finds = in_turn(())
    # Delayed copies also fit each other's streams. If the caller has delayed them, the offsets are meant to agree.
    if sought[0] is not sought[-1] and spread(finds) and twins(finds[0].pattern, *finds[1]):
        with suppress(UnsmearError):
            finds = min(finds, in_turn(finds[:1]), key=spread)
    if len({find.place.mirrored for find in finds}) > 1:
        raise UnsmearError("Q is inverted against the references of only some outputs: conjugate those, as points")
    return finds


def in_the_same_rows(finds: list[Find], per_symbol: int) -> list[Find]:
    """Streams that were sent together have one offset, though skew may put their strongest samples apart."""
    first = min(find.place.offset for find in finds)

    def moved(place: Alignment) -> Alignment:
        if not 0 < (late := place.offset - first) <= _MOST_SKEW:
            return place
        present, known = (range(max(it.start - late, 0), it.stop) for it in (place.present, place.known))
        return replace(place, offset=first, phase=place.phase + late * per_symbol, present=present, known=known)

    return [find._replace(place=moved(find.place)) for find in finds]


def _likeliest(samples: Sliceable, per_symbol: int, finds: Sequence[Find]) -> Find | None:
    """Judged on the same known symbols. Another convention, or a mirror, must win by more than chance gives."""
    stretches = {find.place.present[:COHERENT_SYMBOLS] for find in finds}

    def evidence(find: Find) -> float:
        mean = np.mean([matched_in(stretch, samples, per_symbol, *find).evidence for stretch in stretches])
        return float(mean) - _CONVENTION_MARGIN * (bool(find.pattern.convention) + find.place.mirrored)

    return max(finds, key=evidence, default=None)


def _in_place_of(other: Find, patterns: list[Pattern], samples: Sliceable, per_symbol: int) -> Iterator[Find]:
    """Those of the patterns that are detected where another was found, mirrored or not."""
    for pattern, mirrored in product(patterns, (False, True)[: other.pattern.constellation.rails]):
        place = replace(other.place, mirrored=mirrored)
        gain, frequency, evidence = matched_in(place.present[:COHERENT_SYMBOLS], samples, per_symbol, pattern, place)
        if evidence > MARGIN:
            yield Find(pattern, replace(place, gain=gain, frequency=frequency))


def _blind_guess(samples: Sliceable, settings: EqualizerSettings, progress: Callable[[float], None]) -> list[Reference]:
    training = blind_training(samples, settings, progress)
    return [training.labels] if training else []


def _guesses(
    samples: Sliceable, settings: EqualizerSettings, blind: Callable[[], list[Reference]]
) -> Iterator[Labels | Reference]:
    """Runs of decisions that need no reference, the cheapest first."""
    constellation, per_symbol = settings.constellation, settings.samples_per_symbol
    if constellation.bits == 1:
        for start in range(0, len(samples), max(len(samples) // _SLICED_PLACES, _SLICED)):
            received = centred(columns(samples)[0][start : start + per_symbol * _SLICED]).real
            yield from (constellation.nearest(received[phase::per_symbol]) for phase in range(per_symbol))
    yield from blind()


def _seeded(
    name: str, convention: Convention | None, guesses: Iterable[Labels | Reference], settings: EqualizerSettings
) -> list[Pattern]:
    """A PRBS too long to search, from the place in it that the recording's own decisions show; or nothing."""
    constellation, name = settings.constellation, prbs.QUATERNARY.get(name, (name,))[0]
    for guess in guesses:
        for labels in symmetries(guess, constellation):
            for inverted in (False, True):
                decoded = convention.decode(labels, 0) if convention else labels
                bits = constellation.to_bits(decoded).ravel() ^ np.uint8(inverted)
                if (seed := prbs.find_seed(bits, prbs.POLYNOMIALS[name])) is not None:
                    keeps = constellation.bits > 1 or convention is not None
                    return [Pattern.of_prbs(name, constellation, seed, inverted and keeps)]
    return []
