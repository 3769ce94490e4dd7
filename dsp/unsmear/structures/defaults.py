"""The values that settings take when they are left out."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

from unsmear.errors import UnsmearError
from unsmear.kinds import BLIND_RULES, STRUCTURES, Detector, Rule
from unsmear.settings import RULE_CONSTANTS, EqualizerSettings
from unsmear.structures import blueprint

_CONSTANTS = {
    "momentum": 0.1,
    "multiplier_step": 0.01,
    "multiplier_gain": 100.0,
    "floor_step": 1e-5,
    "floor_decay": 1e-4,
    "target_error": 0.01,
}
_LARGEST_STATE = 25 << 20  # just above the largest for one input, so that every model fits a session
_MOST_PRODUCTS = 52  # that a Volterra filter forms of one input
_BYTES_A_HIDDEN_WEIGHT = 36  # its generations, its velocity and its place in the saved model
_OWN_CONSTANTS = ("step", "tracking_step", "forgetting")  # with a named rule, these ask for the textbook
_KIND = ("structure", "detector", "modulation", "preset", "samples_per_symbol", "inputs", "outputs")
_SIZES = ("trellis_memory", "taps", "feedback_taps", "hidden", "hidden_taps", "delay", "lag", "least_squares")

if TYPE_CHECKING:

    class Resolved(EqualizerSettings):
        """Settings after `resolve`. Only those that the structure or the rule has no use for are still None."""

        detector: Detector
        rule: Rule
        taps: int
        feedback_taps: int
        hidden: int
        delay: int
        step: float
        tracking_step: float
        least_squares: bool
        supervised: bool
        trellis_memory: int
        hidden_taps: int
        lag: int
        momentum: float
        multiplier_step: float
        multiplier_gain: float
        floor_step: float
        floor_decay: float
        target_error: float
        forgetting: float

else:
    Resolved = EqualizerSettings


def resolve(given: EqualizerSettings) -> Resolved:
    """`given` with every setting that applies filled in, so that the result alone repeats the run."""
    rule = given.rule or STRUCTURES[given.structure].rules[0]
    if given.preset and not given.rule and rule == "nlms":
        rule = "lms"  # the paper's filter
    values = {name: value for name, value in given if value is not None}
    values = {name: value for name, value in _CONSTANTS.items() if rule in RULE_CONSTANTS[name]} | values
    values |= {"rule": rule, "detector": "trellis" if given.has_trellis else "slicer"}
    if given.initial_taps is not None:
        values["taps"] = len(given.initial_taps)
    if given.initial_feedback_taps is not None:
        values["feedback_taps"] = len(given.initial_feedback_taps)
    if rule in BLIND_RULES and "training_symbols" not in given.model_fields_set:
        values["training_symbols"] = 0
    elif given.preamble and "training_symbols" not in given.model_fields_set:
        values["training_symbols"] = len(given.preamble[given.preamble_word])
    values.setdefault("supervised", not given.rule or all(getattr(given, name) is None for name in _OWN_CONSTANTS))
    blueprint(given).fill_defaults(values, given)
    if _state_bytes(values, given) > _LARGEST_STATE and given.least_squares is None:
        return resolve(given.replace(least_squares=False))
    if _state_bytes(values, given) > _LARGEST_STATE:
        raise UnsmearError("this model is too large for its inputs and outputs: use fewer taps or hidden units")
    inputs = values["taps"] * given.inputs + values["feedback_taps"]
    if rule == "rls":
        values.setdefault("forgetting", 1 - 1 / max(1000, 30 * inputs))
    elif values["least_squares"]:
        values.setdefault("forgetting", 1 - 1 / max(values["training_symbols"], 30 * inputs))
    return Resolved(**values)


def _state_bytes(values: dict[str, Any], given: EqualizerSettings) -> int:
    """Those that grow with the square of a size, as they would be for complex samples."""
    channels, fed_back = 2 << (given.inputs - 1).bit_length(), 2 * values["feedback_taps"]
    weights = values["taps"] * channels + fed_back + _MOST_PRODUCTS * given.inputs
    hidden = values.get("hidden", 0) * (values.get("hidden_taps", 0) * channels + fed_back)
    solves = values["least_squares"] or values["rule"] == "rls"
    return int(given.outputs * (8 * weights**2 * solves + _BYTES_A_HIDDEN_WEIGHT * hidden))


def has_default_sizes(settings: EqualizerSettings) -> bool:
    """Whether these are the sizes that most users get, and so are worth a kernel of their own."""
    usual = _default_sizes(*(getattr(settings, name) for name in _KIND))
    return _sizes(settings) == usual


def _sizes(settings: EqualizerSettings) -> list[Any]:
    return [getattr(settings, name) for name in _SIZES]


@lru_cache(256)
def _default_sizes(*kind: Any) -> list[Any]:
    return _sizes(resolve(EqualizerSettings(**dict(zip(_KIND, kind, strict=True)))))
