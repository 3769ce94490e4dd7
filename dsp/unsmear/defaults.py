"""The values that settings take when they are left out."""

from functools import cache
from typing import Any

from unsmear.constellation import BITS_PER_SYMBOL, Modulation
from unsmear.settings import MAX_TAPS, RULE_CONSTANTS, RULES, EqualizerSettings, Rule, Structure

_CONSTANTS = {
    "momentum": 0.1,
    "multiplier_step": 0.01,
    "multiplier_gain": 100.0,
    "floor_step": 1e-5,
    "floor_decay": 1e-4,
    "target_error": 0.01,
}
_SIZES = ("samples_per_symbol", "taps", "feedback_taps", "hidden", "hidden_taps", "delay", "lag", "least_squares")
_TRELLIS_MEMORY = {1: 4, 2: 3, 3: 2, 4: 1, 6: 1}  # by bits in a symbol


def resolve(given: EqualizerSettings) -> EqualizerSettings:
    """`given` with every setting that applies filled in, so that the result alone repeats the run."""
    rule = given.rule or ("lms" if given.preset and given.structure == "linear" else RULES[given.structure][0])
    values = {name: value for name, value in given if value is not None}
    values = {name: value for name, value in _CONSTANTS.items() if rule in RULE_CONSTANTS[name]} | values
    values["rule"] = rule
    if given.initial_taps is not None:
        values["taps"] = len(given.initial_taps)
    if given.initial_feedback_taps is not None:
        values["feedback_taps"] = len(given.initial_feedback_taps)
    if rule == "cma" and "training_symbols" not in given.model_fields_set:
        values["training_symbols"] = 0
    (_fill_published if given.preset else _fill_untuned)(values, given, rule)
    inputs = values["taps"] + values["feedback_taps"]
    if rule == "rls":
        values.setdefault("forgetting", 1 - 1 / max(1000, 30 * inputs))
    elif values["least_squares"]:
        values.setdefault("forgetting", 1 - 1 / max(values["training_symbols"], 30 * inputs))
    return EqualizerSettings(**values)


def has_default_sizes(settings: EqualizerSettings) -> bool:
    """Whether these are sizes that most users of a large structure get, and so are worth a kernel of their own."""
    usual = _default_sizes(settings.structure, settings.modulation, settings.preset)
    return settings.structure in ("mlp", "sequence") and _sizes(settings) == usual


def _sizes(settings: EqualizerSettings) -> list[Any]:
    return [getattr(settings, name) for name in _SIZES]


@cache
def _default_sizes(structure: Structure, modulation: Modulation, preset: Any) -> list[Any]:
    return _sizes(resolve(EqualizerSettings(structure=structure, modulation=modulation, preset=preset)))


def _fill_published(values: dict[str, Any], given: EqualizerSettings, rule: Rule) -> None:
    spacing = given.samples_per_symbol
    taps = values.setdefault("taps", min(max(4, (given.delay or 0) + 2) * spacing, MAX_TAPS))
    published = {"delay": taps // spacing // 2, "feedback_taps": 0, "lag": 0, "least_squares": False}
    if given.structure == "mlp":
        published["hidden"] = 16
        values["hidden_taps"] = min(given.hidden_taps or taps, taps)
    for name, value in published.items():
        values.setdefault(name, value)
    values.setdefault("tracking_step", values.setdefault("step", 1.0 if rule in ("cil", "coil") else 0.01))


def _fill_untuned(values: dict[str, Any], given: EqualizerSettings, rule: Rule) -> None:
    spacing, structure = given.samples_per_symbol, given.structure
    taps = values.setdefault(
        "taps", min(max(24 if structure == "sequence" else 16, (given.delay or 0) * 8 // 5 + 1) * spacing, MAX_TAPS)
    )
    feedback = {
        "mlp": 5,
        "sequence": _TRELLIS_MEMORY[BITS_PER_SYMBOL[given.modulation]],
        # A named textbook rule gets the textbook's plain filter, unless feedback is asked for.
        "linear": 0 if given.rule else 5,
        "volterra": 0 if given.rule else 5,
    }[structure]
    # With feedback to cancel what trails a symbol, more of the window is better spent on what leads it.
    fed_back = values.setdefault("feedback_taps", feedback)
    ahead = 0.67 if structure == "sequence" else 0.625 if fed_back else 0.5
    values.setdefault("delay", min(int(ahead * taps / spacing), (taps - 1) // spacing))
    values.setdefault("lag", 3)
    least_squares = values.setdefault("least_squares", given.rule not in ("lms", "nlms", "cma"))
    if structure == "mlp":
        values.setdefault("hidden", 16)
        values["hidden_taps"] = min(given.hidden_taps or 7 * spacing, taps)
        step = values.setdefault("step", 0.5 if rule in ("cil", "coil") else 0.1)
        values.setdefault("tracking_step", step / 50)
        return
    inputs = 1 if rule in ("nlms", "rls") else taps + values["feedback_taps"] + 1  # which NLMS divides by itself
    tracking = (0.01 if structure == "sequence" else 0.03) / inputs
    training = blind_step(given, taps) if rule == "cma" else tracking if least_squares else 6 * tracking
    values.setdefault("tracking_step", given.step or tracking)
    values.setdefault("step", training)


def blind_step(settings: EqualizerSettings, taps: int) -> float:
    """CMA's step. Points of several moduli leave an error even when the eye is open, so they need a smaller one."""
    return (0.04 if settings.modulation in ("bpsk", "qpsk", "8psk") else 0.01) / max(taps, 8)
