"""The settings as keywords: typed dictionaries for editors, and signatures and descriptions for `help()`.

The pydantic models are the definition. A test holds each dictionary here equal to its model.
"""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, Literal, TypedDict, TypeVar

from numpy.typing import ArrayLike
from pydantic import BaseModel

from unsmear.constellation import Constellation, Modulation, Spinning
from unsmear.kinds import Detector, Rule
from unsmear.link.settings import ChannelName, Distortion
from unsmear.settings import Structure

_Function = TypeVar("_Function", bound=Callable[..., Any])


class EqualizerKeywords(TypedDict, total=False):
    """The fields of `EqualizerSettings`."""

    structure: Structure
    detector: Detector | None
    rule: Rule | None
    modulation: Modulation | Spinning | Constellation | ArrayLike
    priors: ArrayLike | None
    inputs: int
    outputs: int
    taps: int | None
    feedback_taps: int | None
    hidden: int | None
    delay: int | None
    step: float | None
    samples_per_symbol: int
    training_symbols: int
    after_training: Literal["decision_directed", "frozen"]
    preamble: ArrayLike | None
    frame: ArrayLike | None
    retrain: bool
    llrs: bool
    seed: int
    preset: Literal["paper"] | None
    sample_rate: float | None
    symbol_rate: float | None
    carrier_frequency: float | None
    rolloff: float
    dispersion: float | None
    wavelength: float
    complex_samples: bool | None
    initial_taps: ArrayLike | None
    initial_feedback_taps: ArrayLike | None
    tracking_step: float | None
    least_squares: bool | None
    supervised: bool | None
    trellis_memory: int | None
    hidden_taps: int | None
    lag: int | None
    noise_variance: float | None
    momentum: float | None
    multiplier_step: float | None
    multiplier_gain: float | None
    floor_step: float | None
    floor_decay: float | None
    target_error: float | None
    forgetting: float | None


class LinkKeywords(TypedDict, total=False):
    """The fields of `LinkSettings`."""

    channel: ChannelName | ArrayLike
    snr_db: float
    modulation: Modulation | Constellation | ArrayLike
    priors: ArrayLike | None
    distortion: Distortion
    after: ChannelName | ArrayLike | None
    drift_to: ChannelName | ArrayLike | None
    drift_period: float
    fading: float | None
    carrier_offset: float
    linewidth: float
    pilot_symbols: int | None
    pilot_period: int
    inputs: int
    outputs: int
    rotation_rate: float
    complex_samples: bool
    seed: int
    symbol_rate: float | None


class SweepKeywords(TypedDict, total=False):
    """The fields of `SweepSettings`."""

    target_errors: int
    max_symbols: int
    run_symbols: int
    yardsticks: bool
    curve_runs: int
    curve_symbols: int
    curve_snr_db: float | None


def shows_settings(
    keywords: type[BaseModel] | None = None, **keys: type[BaseModel]
) -> Callable[[_Function], _Function]:
    """Have `help()` describe the model that a function's `**keywords` fill, and that of each argument in `keys`."""

    def show(function: _Function) -> _Function:
        sections = [inspect.getdoc(function) or ""]
        if keywords:
            signature = inspect.signature(function)
            *parameters, rest = signature.parameters.values()
            parameters += [
                inspect.Parameter(name, rest.KEYWORD_ONLY, default=field.default)
                for name, field in keywords.model_fields.items()
            ]
            vars(function)["__signature__"] = signature.replace(parameters=parameters)
            sections.append(_described("Keywords", keywords))
        sections += [_described(f"Settings in `{argument}`", model) for argument, model in keys.items()]
        function.__doc__ = "\n\n".join(sections)
        return function

    return show


def _described(title: str, model: type[BaseModel]) -> str:
    lines = [f"{name}={field.default!r}: {field.description}" for name, field in model.model_fields.items()]
    wrapped = (textwrap.fill(line, 100, initial_indent=" " * 4, subsequent_indent=" " * 8) for line in lines)
    return "\n".join([f"{title}:", *wrapped])
