"""The default sizes of the linear path, which every structure but the paper's has."""

from typing import Any

from unsmear.kinds import BLIND_RULES, STRUCTURES
from unsmear.settings import MAX_TAPS, MAX_TRELLIS_BITS, EqualizerSettings

FEEDBACK_TAPS = 5  # more gained little on the channels of docs/choosing.md

_TRELLIS_MEMORY = {1: 4, 2: 3, 3: 2}  # by bits in a symbol, and one from there on: at most 512 branches up to 16 points
_BUTTERFLY_FEEDBACK = 2  # a fibre has no nulls, so only the slope of the electronics is left to it
_SHARED_SYMBOLS = 14  # in each window of a butterfly or an array, whose many weights must all be learnt


def fill_sizes(values: dict[str, Any], given: EqualizerSettings, feedback_taps: int) -> None:
    """`feedback_taps` is the default with a slicer."""
    spacing, trellis = given.samples_per_symbol, given.has_trellis
    usual = _SHARED_SYMBOLS if given.inputs > 2 or given.outputs > 1 else 24 if trellis else 16
    symbols = max(usual, (given.delay or 0) * 8 // 5 + 1)
    taps = values.setdefault("taps", min(symbols * spacing, MAX_TAPS // given.inputs))
    if trellis:
        feedback_taps = _fill_trellis(values, given)
    elif given.outputs > 1:
        feedback_taps = min(feedback_taps, _BUTTERFLY_FEEDBACK)
    fed_back = values.setdefault("feedback_taps", feedback_taps)
    # With feedback to cancel what trails a symbol, more of the window is better spent on what leads it.
    ahead = 0.67 if trellis else 0.625 if fed_back else 0.5
    values.setdefault("delay", min(int(ahead * taps / spacing), (taps - 1) // spacing))
    values.setdefault("lag", 0 if trellis else 3)  # a trellis keeps the next symbol from waiting as it is
    values.setdefault("least_squares", given.rule not in ("lms", "nlms", *BLIND_RULES))


def _fill_trellis(values: dict[str, Any], given: EqualizerSettings) -> int:
    """Choose the trellis's memory, and return the default for `feedback_taps`."""
    bits = given.constellation.bits
    usual = _TRELLIS_MEMORY.get(bits, 1)
    # Feedback that is asked for goes into the states if they can hold it, unless a network shares the work.
    most = usual if STRUCTURES[given.structure].has_hidden_layer else MAX_TRELLIS_BITS // bits - 1
    asked = values.get("feedback_taps", usual)
    memory: int = values.setdefault("trellis_memory", asked if asked <= most else usual)
    return memory if bits == 1 else max(memory, FEEDBACK_TAPS)
