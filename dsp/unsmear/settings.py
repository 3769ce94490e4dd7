"""The equalizer's settings: one model for Python keywords, REST bodies, options and saved state."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from unsmear.constellation import Modulation

Structure = Literal["mlp", "linear", "volterra", "sequence"]
Rule = Literal["aecbp", "zncbp", "ncbp", "bp", "cil", "coil", "lms", "nlms", "rls", "cma"]

RULES: dict[Structure, tuple[Rule, ...]] = {
    "mlp": ("aecbp", "zncbp", "ncbp", "bp", "cil", "coil"),
    "linear": ("nlms", "lms", "rls", "cma"),
    "volterra": ("nlms", "lms", "rls"),
    "sequence": ("nlms",),
}
"""The rules that suit each structure, its default first."""

MAX_TAPS = 512
MAX_FEEDBACK_TAPS = 128
MAX_HIDDEN = 256


class EqualizerSettings(BaseModel):
    """Settings of an equalizer. Those left at null are chosen to work untuned."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    structure: Structure = Field("mlp", description="What turns samples into decisions.")
    rule: Rule | None = Field(None, description="How it learns: aecbp for mlp, else the best for the structure.")
    modulation: Modulation = Field("bpsk", description="The constellation.")
    taps: int | None = Field(None, ge=1, le=MAX_TAPS, description="Samples in the window.")
    feedback_taps: int | None = Field(None, ge=0, le=MAX_FEEDBACK_TAPS, description="Past decisions fed back.")
    hidden: int | None = Field(None, ge=1, le=MAX_HIDDEN, description="Hidden units of the mlp.")
    delay: int | None = Field(None, ge=0, lt=MAX_TAPS, description="Symbols that the window reaches past its symbol.")
    step: float | None = Field(None, gt=0, le=10, description="The rule's base step; for cil and coil, the limit V.")
    samples_per_symbol: int = Field(1, ge=1, le=16, description="Samples for each symbol.")
    training_symbols: int = Field(2000, ge=0, le=2**53, description="How many known symbols train.")
    after_training: Literal["decision_directed", "frozen"] = Field(
        "decision_directed", description="The mode that follows training."
    )
    retrain: bool = Field(False, description="Train again on known symbols after losing lock.")
    llrs: bool = Field(False, description="Also give the log-likelihood ratio of each bit.")
    seed: int = Field(0, ge=0, le=2**53, description="Seed of the initial weights.")
    preset: Literal["paper"] | None = Field(None, description="paper: the published network, nothing added.")

    sample_rate: float | None = Field(None, gt=0, description="Samples a second, to recover the clock.")
    symbol_rate: float | None = Field(None, gt=0, description="Symbols a second, to recover the clock.")
    carrier_frequency: float | None = Field(None, description="Carrier in hertz, to mix down from.")
    rolloff: float = Field(0.5, gt=0, le=1, description="With symbol_rate: the matched filter's excess bandwidth.")

    noise_variance: float | None = Field(None, ge=0, le=100, description="For ncbp: the noise variance.")
    momentum: float | None = Field(None, ge=0, lt=1, description="For bp: the share of each update that is repeated.")

    @model_validator(mode="after")
    def _check_rule(self) -> Self:
        suitable = RULES[self.structure]
        if self.rule is not None and self.rule not in suitable:
            raise ValueError(f"rule {self.rule} does not suit structure {self.structure}: use {', '.join(suitable)}")
        return self

    def replace(self, **changes: Any) -> Self:
        """A validated copy with these settings changed."""
        return self.model_validate(self.model_dump() | changes)
