"""Fills in the settings that were not given, from what the training sequence shows."""

from typing import NamedTuple

from unsmear.files.samples import Sliceable, backwards
from unsmear.kinds import BLIND_RULES
from unsmear.settings import RULE_CONSTANTS, EqualizerSettings
from unsmear.structures import blueprint
from unsmear.structures.defaults import Resolved, resolve
from unsmear.structures.geometry import SMEAR
from unsmear.training.division import Training
from unsmear.training.sizing import MOST_SYMBOLS, Sizer, Sizes

OF_THE_SIGNAL = {"modulation", "priors", "inputs", "outputs", "samples_per_symbol"}
"""The settings that every equalizer of one recording shares."""

_NETWORK_SETTINGS = {"structure", "rule", "hidden", "hidden_taps", "preset", *RULE_CONSTANTS}
_USUAL_HIDDEN_SYMBOLS = 7  # narrowing must not show the hidden layer more than its default


class Design(NamedTuple):
    """Settings for decoding onwards from the training sequence and back from it, and notes on the choice."""

    forward: EqualizerSettings
    backward: EqualizerSettings
    notes: list[str]


def design(samples: Sliceable, training: Training, given: EqualizerSettings, limit: int | None, moves: bool) -> Design:
    """Choose the sizes, and keep a nonlinear structure from seeing enough symbols to learn the reference itself.

    `limit` is the fewest symbols from which it could. `moves` says that the channel may change during training.
    """
    if given.rule in BLIND_RULES:  # it has opened the eye, and the training sequence is its hand-over
        given = given.replace(rule="nlms", least_squares=True, step=None)
    sizer, notes = _sizer(samples, training, given), []
    # The supervisor keeps a trellis's spare taps quiet. On a channel that moves, no fit shows which are spare,
    # and neither does that of one output to mixed streams.
    least = _sizes_of(resolve(given)) if moves or given.has_trellis or given.inputs > 1 else None
    chosen = _sized(given, sizer, None, least)
    if limit and _span(resolve(chosen)) >= limit:
        risk = f"A nonlinear equalizer could learn this reference from {limit} of its symbols"
        if _span(resolve(narrowed := _sized(_narrowed(given, limit), sizer, limit, least))) < limit:
            chosen = narrowed
            notes.append(f"{risk}, so {given.structure} is shown fewer.")
        elif not _NETWORK_SETTINGS & given.model_fields_set:
            chosen = _sized(given.replace(structure="linear"), sizer, None, None)
            notes.append(f"{risk}, so the default structure is linear.")
        else:
            limit = None
            notes.append(f"{risk}, and {given.structure} sees that many: its BER may be flattered.")
    reverse_sizer = _sizer(backwards(samples), training.backwards(len(samples) // given.samples_per_symbol), given)
    return Design(chosen, _reversed(chosen, reverse_sizer, limit, least), notes)


def auxiliary(settings: EqualizerSettings) -> EqualizerSettings:
    """For an equalizer that prepares a recording, whatever structure and sizes `settings` ask for.

    It is linear with feedback. For several outputs it is the default one, whose kernel is needed anyway.
    """
    shared = settings.model_dump(include=OF_THE_SIGNAL)
    return EqualizerSettings(structure="linear" if settings.outputs == 1 else "mlp", **shared)


def sized_filter(samples: Sliceable, training: Training, settings: EqualizerSettings) -> EqualizerSettings:
    """The auxiliary equalizer, with the sizes that these samples need."""
    least = _sizes_of(resolve(auxiliary(settings))) if settings.inputs > 1 else None
    return _sized(auxiliary(settings), _sizer(samples, training, settings), None, least)


def _sized(given: EqualizerSettings, sizer: Sizer, limit: int | None, least: Sizes | None) -> EqualizerSettings:
    usual = resolve(given)
    fixed = {name for name in Sizes._fields if given.preset or given.initial_taps or getattr(given, name) is not None}
    if not usual.feedback_taps:  # a textbook's plain filter
        fixed.add("feedback_taps")

    def is_allowed(sizes: Sizes) -> bool:
        as_given = all(getattr(sizes, name) == getattr(usual, name) for name in fixed)
        # A window of a given length may lie anywhere.
        placed = least and least._replace(delay=sizes.delay) if "taps" in fixed else least
        keeps_least = _covers(sizes, placed, given.samples_per_symbol)
        return as_given and keeps_least and _is_within_span(usual, sizes, limit)

    # Longer feedback is left to the survivors: each symbol more in the states would multiply the work.
    return given.replace(**sizer.best(_sizes_of(usual), is_allowed)._asdict(), trellis_memory=usual.trellis_memory)


def _reversed(forward: EqualizerSettings, sizer: Sizer, limit: int | None, least: Sizes | None) -> EqualizerSettings:
    """Played backwards, the echoes that feedback cancelled come before their symbol, where they take taps."""
    settings = resolve(forward)
    sizes, per_symbol = _sizes_of(settings), forward.samples_per_symbol
    mirrored = sizes._replace(delay=max(sizes.taps // per_symbol - 1 - sizes.delay, 0))
    if forward.preset:
        sizes = mirrored
    keeps_feedback = forward.preset or not sizes.feedback_taps

    def is_allowed(other: Sizes) -> bool:
        same_feedback = other.feedback_taps == sizes.feedback_taps
        is_large = _covers(other, least, per_symbol)
        return (same_feedback or not keeps_feedback) and is_large and _is_within_span(settings, other, limit)

    chosen = sizes if forward.preset else sizer.best(sizes, is_allowed)
    frame = forward.frame and forward.frame[::-1]
    return forward.replace(
        **chosen._asdict(), initial_taps=None, initial_feedback_taps=None, preamble=None, frame=frame
    )


def _narrowed(given: EqualizerSettings, limit: int) -> EqualizerSettings:
    usual = resolve(given)
    if usual.trellis_memory and given.trellis_memory is None:
        given = given.replace(trellis_memory=min(usual.trellis_memory, max(limit - 2 - SMEAR, 0)))
    if not usual.hidden or given.preset or given.hidden_taps:
        return given
    return given.replace(
        hidden_taps=min(max(limit - 1 - 2 * SMEAR, 1), _USUAL_HIDDEN_SYMBOLS) * given.samples_per_symbol
    )


def _covers(sizes: Sizes, least: Sizes | None, per_symbol: int) -> bool:
    """Whether the window reaches as far on both sides as that of `least`, with as much feedback."""
    if least is None:
        return True
    ahead = sizes.delay - least.delay
    return 0 <= ahead * per_symbol <= sizes.taps - least.taps and sizes.feedback_taps >= least.feedback_taps


def _is_within_span(settings: Resolved, sizes: Sizes, limit: int | None) -> bool:
    return limit is None or _span(settings.model_copy(update=sizes._asdict())) < limit


def _span(settings: Resolved) -> int:
    """How many consecutive symbols the structure can combine nonlinearly."""
    return blueprint(settings).span(settings)


def _sizer(samples: Sliceable, training: Training, settings: EqualizerSettings) -> Sizer:
    symbols = settings.constellation.modulate(training.outputs[0].labels[:MOST_SYMBOLS])
    return Sizer(samples, settings.samples_per_symbol, training.start, symbols, training.distinct)


def _sizes_of(settings: EqualizerSettings) -> Sizes:
    return Sizes(*(getattr(settings, name) for name in Sizes._fields))
