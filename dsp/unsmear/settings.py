"""The equalizer's settings: one model for Python keywords, REST bodies, options and saved state."""

from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from unsmear.constellation import CONSTELLATIONS, MOST_POINTS, SPINS, UNKNOWN, Constellation, Modulation, Spinning
from unsmear.kinds import BLIND_RULES, STRUCTURES, Detector, Rule

if TYPE_CHECKING:
    Structure = str
else:
    Structure = Literal[tuple(STRUCTURES)]

MAX_TAPS = 512
MAX_FEEDBACK_TAPS = 128
MAX_HIDDEN = 256
MAX_INPUTS, MAX_OUTPUTS = 8, 4
MAX_PREAMBLE = 4096
MAX_FRAME = 2**17
"""Labels, for all the outputs together."""
_FEWEST_IN_A_FRAME = 8  # known symbols: fewer cannot be found
_FEWEST_CLOSE, _CLOSE = 16, 2048  # nor can fewer within so many symbols
SHORTEST_PREAMBLE = 24
"""Known symbols in a row from which alone a channel can be fitted."""
_SHORTEST_WORD, _FEWEST_BITS = 10, 16  # with which the data can still confirm a match
_VARIED_WITHIN = 4 * SHORTEST_PREAMBLE  # the last of those known symbols, which must not all be alike
MAX_TRELLIS_BITS = 12  # 4,096 branches
_MOST_BITS_FOR_A_TRELLIS = 4  # by default: with more points, a trellis of a single symbol takes ten times as long
_HUGE = 1e30  # float32 ends not far beyond

FRONT_END = ("sample_rate", "symbol_rate", "carrier_frequency", "rolloff", "dispersion", "wavelength")
"""The settings that describe raw samples."""

RULE_CONSTANTS: dict[str, tuple[Rule, ...]] = {
    "noise_variance": ("ncbp",),
    "momentum": ("bp",),
    "multiplier_step": ("aecbp", "zncbp", "ncbp"),
    "multiplier_gain": ("aecbp", "zncbp", "ncbp"),
    "floor_step": ("aecbp",),
    "floor_decay": ("aecbp",),
    "target_error": ("coil",),
}


def _as_pairs(values: Any) -> Any:
    """JSON has no complex numbers, so they are [re, im] pairs, as in samples."""
    if not isinstance(values, list | tuple | np.ndarray):
        return values
    return [(value.real, value.imag) if isinstance(value, complex | np.complex64) else value for value in values]


Coefficients = Annotated[
    tuple[float | tuple[float, float], ...], BeforeValidator(_as_pairs), Field(max_length=MAX_TAPS)
]


def _as_list(values: Any) -> Any:
    return values.tolist() if isinstance(values, np.ndarray) else values


Preamble = Annotated[tuple[int, ...], BeforeValidator(_as_list), Field(max_length=MAX_PREAMBLE)]
Frame = Annotated[tuple[int, ...] | tuple[tuple[int, ...], ...], BeforeValidator(_as_list), Field(max_length=MAX_FRAME)]
Priors = Annotated[tuple[float, ...], BeforeValidator(_as_list), Field(max_length=MOST_POINTS)]


def _as_name_or_points(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Says which of the two is wrong, which a plain union cannot."""
    if isinstance(value, Constellation):
        value = value.name if value in CONSTELLATIONS.values() or value.spin else value.given
    names = {name.replace("-", ""): name for name in (*CONSTELLATIONS, *SPINS)}
    if isinstance(value, str) and (value := names.get(value.lower().replace("-", ""))) is None:
        raise ValueError(f"use one of {', '.join(names.values())}, or give the points; NRZ and OOK are bpsk")
    return validate(value) if isinstance(value, str) else _COEFFICIENTS.validate_python(value)


_COEFFICIENTS: TypeAdapter[Coefficients] = TypeAdapter(Coefficients, config=ConfigDict(allow_inf_nan=False))
NameOrPoints = Annotated[Literal[Modulation, Spinning] | Coefficients, WrapValidator(_as_name_or_points)]


def as_complex(coefficients: Coefficients) -> NDArray[np.complex128]:
    """The coefficients as an array."""
    return np.array([complex(*value) if isinstance(value, tuple) else value for value in coefficients], complex)


@lru_cache(256)
def constellation_of(modulation: NameOrPoints, priors: Priors | None) -> Constellation:
    """The constellation that these two settings describe."""
    if not isinstance(modulation, str):
        return Constellation.of(as_complex(modulation), priors)
    if modulation in SPINS:
        return replace(constellation_of(SPINS[modulation][0], priors), name=modulation, spin=SPINS[modulation][1])
    named = CONSTELLATIONS[cast(Modulation, modulation)]
    return named if priors is None else Constellation.of(named.points, priors, f"shaped {modulation}")


def _check_labels(name: str, labels: set[int], size: int) -> None:
    if strays := labels - {*range(-1, size), UNKNOWN}:
        raise ValueError(f"{name} has {min(strays)}, but labels are 0 to {size - 1}, or -1 for unknown")


class EqualizerSettings(BaseModel):
    """Settings of an equalizer. Those left at null are chosen to work untuned."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    structure: Structure = Field("mlp", description="What turns samples into decisions.")
    detector: Detector | None = Field(
        None, description="trellis decides from the whole sequence; slicer decides each symbol at once, with feedback."
    )
    rule: Rule | None = Field(None, description="How it learns: aecbp for mlp, else the best for the structure.")
    modulation: NameOrPoints = Field("bpsk", description="The constellation: a name, or its points in label order.")
    priors: Priors | None = Field(None, description="The probability of each label, for a shaped constellation.")
    inputs: int = Field(1, ge=1, le=MAX_INPUTS, description="Streams received, such as antennas or polarisations.")
    outputs: int = Field(1, ge=1, le=MAX_OUTPUTS, description="Streams sent.")
    taps: int | None = Field(None, ge=1, le=MAX_TAPS, description="Samples of each input in the window.")
    feedback_taps: int | None = Field(None, ge=0, le=MAX_FEEDBACK_TAPS, description="Past decisions fed back.")
    hidden: int | None = Field(None, ge=1, le=MAX_HIDDEN, description="Hidden units of the mlp.")
    delay: int | None = Field(None, ge=0, lt=MAX_TAPS, description="Symbols that the window reaches past its symbol.")
    step: float | None = Field(None, gt=0, le=10, description="The rule's base step; for cil and coil, the limit V.")
    samples_per_symbol: int = Field(1, ge=1, le=16, description="Samples for each symbol, unless symbol_rate is given.")
    training_symbols: int = Field(2000, ge=0, le=2**53, description="How many known symbols train.")
    after_training: Literal["decision_directed", "frozen"] = Field(
        "decision_directed", description="The mode that follows training."
    )
    preamble: Preamble | None = Field(
        None, description="The labels that start each burst, with -1 for data ahead of its word or between pilots."
    )
    frame: Frame | None = Field(
        None, description="The labels of a frame that repeats, with -1 for its data; a column for each output."
    )
    retrain: bool = Field(False, description="Train again on known symbols after losing lock, or at a high BER.")
    llrs: bool = Field(False, description="Also give the log-likelihood ratio of each bit.")
    seed: int = Field(0, ge=0, le=2**53, description="Seed of the initial weights.")
    preset: Literal["paper"] | None = Field(None, description="paper: the published network, nothing added.")

    sample_rate: float | None = Field(None, gt=0, description="Samples a second, to recover the clock.")
    symbol_rate: float | None = Field(None, gt=0, description="Symbols a second, such as 10e9, to recover the clock.")
    carrier_frequency: float | None = Field(None, description="Carrier in hertz, to mix down from.")
    rolloff: float = Field(0.5, gt=0, le=1, description="With symbol_rate: the matched filter's excess bandwidth.")
    dispersion: float | None = Field(None, description="The fibre's whole chromatic dispersion in ps/nm, to undo.")
    wavelength: float = Field(1550, ge=100, le=1e5, description="With dispersion: the light's wavelength in nm.")

    complex_samples: bool | None = Field(None, description="Whether samples are complex; by default, as they come.")
    initial_taps: Coefficients | None = Field(None, description="Forward taps to start from, as `taps` gives them.")
    initial_feedback_taps: Coefficients | None = Field(None, description="Feedback taps to start from.")

    tracking_step: float | None = Field(None, ge=0, le=10, description="The base step once training is over.")
    least_squares: bool | None = Field(
        None, description="Train the linear path by least squares. On, unless you name lms, nlms, cma or rde."
    )
    supervised: bool | None = Field(
        None, description="Guard and track the weights. On, unless you name a rule with its step or forgetting."
    )
    trellis_memory: int | None = Field(
        None, ge=0, lt=MAX_TRELLIS_BITS, description="Past symbols in a trellis's state. Survivors feed back the rest."
    )
    hidden_taps: int | None = Field(None, ge=1, le=MAX_TAPS, description="Samples that the hidden layer sees.")
    lag: int | None = Field(None, ge=0, le=7, description="Symbols by which updates come late at least, for speed.")
    noise_variance: float | None = Field(None, ge=0, le=100, description="For ncbp: the noise variance.")
    momentum: float | None = Field(None, ge=0, lt=1, description="For bp: the share of each update that is repeated.")
    multiplier_step: float | None = Field(None, gt=0, le=1, description="For aecbp, zncbp and ncbp: μ_λ.")
    multiplier_gain: float | None = Field(None, ge=0, le=1e4, description="For aecbp, zncbp and ncbp: γ.")
    floor_step: float | None = Field(None, ge=0, le=1e-2, description="For aecbp: μ_ζ.")
    floor_decay: float | None = Field(None, ge=0, le=1, description="For aecbp: ρ.")
    target_error: float | None = Field(None, ge=0, le=10, description="For coil: smaller squared errors are skipped.")
    forgetting: float | None = Field(None, ge=0.9, le=1, description="For least squares: the forgetting factor.")

    @property
    def constellation(self) -> Constellation:
        """The points and priors."""
        return constellation_of(self.modulation, self.priors)

    @property
    def has_front_end(self) -> bool:
        """Whether these settings describe raw samples, whose clock, carrier or dispersion must be seen to."""
        return self.symbol_rate is not None or self.carrier_frequency is not None or bool(self.dispersion)

    @property
    def has_trellis(self) -> bool:
        """Whether the detector, given or by default, is the trellis."""
        if self.detector:
            return self.detector == "trellis"
        detectors = STRUCTURES[self.structure].detectors
        spared = self.preset or self.outputs > 1 or self.constellation.bits > _MOST_BITS_FOR_A_TRELLIS
        return detectors[0] == "trellis" and not (spared and "slicer" in detectors)

    @property
    def preamble_word(self) -> slice:
        """The run of known symbols by which a burst is found: the first that is long, or else the longest."""
        known = [0 <= label < len(self.constellation) for label in self.preamble or ()]
        runs = [slice(*ends) for ends in np.flatnonzero(np.diff([False, *known, False])).reshape(-1, 2).tolist()]
        return max(runs, key=lambda run: min(run.stop - run.start, SHORTEST_PREAMBLE), default=slice(0, 0))

    @model_validator(mode="after")
    def _check_preamble(self) -> Self:
        if self.preamble is None:
            return self
        _check_labels("preamble", set(self.preamble), len(self.constellation))
        word = self.preamble[self.preamble_word]
        fewest = max(_SHORTEST_WORD, -(-_FEWEST_BITS // self.constellation.bits))
        if len(word) < fewest or len(set(word[-_VARIED_WITHIN:])) == 1:
            raise ValueError(f"preamble must have {fewest} known symbols in a row or more, and not all alike")
        if self.preset:
            raise ValueError("the paper has no bursts: leave out the preset to use a preamble")
        return self

    @model_validator(mode="after")
    def _check_frame(self) -> Self:
        if self.frame is None:
            return self
        if self.preamble is not None or self.preset:
            raise ValueError("frame goes with neither preamble, which is for bursts, nor preset: leave one out")
        widths = {len(row) if isinstance(row, tuple) else 1 for row in self.frame}
        if widths - {self.outputs} or len(self.frame) * self.outputs > MAX_FRAME:
            raise ValueError(
                f"frame must have a column for each of {self.outputs} outputs, and {MAX_FRAME:,} labels at most"
            )
        labels, size = np.array(self.frame, object).reshape(-1, self.outputs), len(self.constellation)
        _check_labels("frame", set(labels.flat), size)
        known = ((labels >= 0) & (labels < size)).sum(axis=1) == self.outputs
        close = np.cumsum(np.resize(known, len(known) + _CLOSE))
        if known.sum() < _FEWEST_IN_A_FRAME or (close[_CLOSE:] - close[:-_CLOSE]).max() < _FEWEST_CLOSE:
            raise ValueError(
                f"frame has too few known symbols to be found: it needs {_FEWEST_IN_A_FRAME}, and the stream "
                f"{_FEWEST_CLOSE} within {_CLOSE:,} symbols"
            )
        return self

    @model_validator(mode="after")
    def _check_streams(self) -> Self:
        if self.outputs > self.inputs:
            raise ValueError(f"{self.outputs} outputs need as many inputs, not {self.inputs}")
        if (self.taps or 0) * self.inputs > MAX_TAPS:
            raise ValueError(f"with {self.inputs} inputs, taps is at most {MAX_TAPS // self.inputs}")
        if self.inputs > 1 and (self.preset or self.initial_taps):
            raise ValueError("preset and initial_taps are for one input")
        if self.outputs > 1 and self.preamble:
            raise ValueError("preamble is for one output")
        return self

    @model_validator(mode="after")
    def _check_rule(self) -> Self:
        suitable = STRUCTURES[self.structure].rules
        rule = self.rule or suitable[0]
        if rule not in suitable:
            raise ValueError(f"rule {rule} does not suit structure {self.structure}: use {', '.join(suitable)}")
        if rule == "ncbp" and self.noise_variance is None:
            raise ValueError("rule ncbp needs noise_variance: give it, or use aecbp or zncbp, which need none")
        for name, rules in RULE_CONSTANTS.items():
            if getattr(self, name) is not None and rule not in rules:
                raise ValueError(f"{name} is a constant of rule {' or '.join(rules)}, not of {rule}")
        return self

    @model_validator(mode="after")
    def _check_structure(self) -> Self:
        listing = STRUCTURES[self.structure]
        if self.detector not in (None, *listing.detectors):
            raise ValueError(f"structure {self.structure} has no {self.detector}: use {listing.detectors[0]}")
        if self.preset and self.detector == "trellis":
            raise ValueError("the paper has no trellis: leave out the preset to use one")
        if not listing.has_hidden_layer and (self.hidden or self.hidden_taps):
            raise ValueError(f"structure {self.structure} has no hidden layer: leave out hidden, or use mlp")
        if self.preset and not listing.published:
            raise ValueError(f"the paper has no structure {self.structure}: use mlp or linear")
        if self.preset and self.rule in BLIND_RULES:
            raise ValueError(f"the paper's preset has no blind mode: leave out the preset to use {self.rule}")
        if self.complex_samples is False and self.constellation.needs_complex_samples and not self.carrier_frequency:
            raise ValueError(f"{self.constellation} needs complex samples")
        if self.trellis_memory is not None and not self.has_trellis:
            raise ValueError("trellis_memory needs detector trellis")
        if self.has_trellis and 2 * self.constellation.bits > MAX_TRELLIS_BITS:
            raise ValueError(f"{self.constellation} is too large for a trellis: use the slicer")
        if (self.trellis_memory or 0) > (most := MAX_TRELLIS_BITS // self.constellation.bits - 1):
            raise ValueError(f"for {self.constellation}, trellis_memory is at most {most}")
        return self

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        taps = self.taps or len(self.initial_taps or ()) or MAX_TAPS // self.inputs
        if self.delay is not None and self.delay * self.samples_per_symbol >= taps:
            raise ValueError(f"a delay of {self.delay} symbols puts the symbol outside a window of {taps} taps")
        for name, size in (("initial_taps", self.taps), ("initial_feedback_taps", self.feedback_taps)):
            given = getattr(self, name)
            if given is not None and size not in (None, len(given)):
                raise ValueError(f"{name} has {len(given)} values for {size} taps")
        fed_back = self.initial_feedback_taps
        if fed_back is not None and (self.initial_taps is None or len(fed_back) > MAX_FEEDBACK_TAPS):
            raise ValueError(f"initial_feedback_taps needs initial_taps, and has at most {MAX_FEEDBACK_TAPS} values")
        if self.initial_taps is not None and not 1 / _HUGE < np.abs(as_complex(self.initial_taps)).sum() < _HUGE:
            raise ValueError("initial_taps must not be all zero or huge")
        if self.initial_taps is not None and self.preset and STRUCTURES[self.structure].has_hidden_layer:
            raise ValueError("the paper's network has no linear path to take initial_taps")
        return self

    def replace(self, **changes: Any) -> Self:
        """A validated copy with these settings changed."""
        return self.model_validate(self.model_dump(exclude_unset=True) | changes)
