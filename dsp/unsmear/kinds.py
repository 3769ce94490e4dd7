"""The structures, rules and detectors that settings may name. Checking them need not wait for numba."""

from typing import Literal, NamedTuple

Rule = Literal["aecbp", "zncbp", "ncbp", "bp", "cil", "coil", "lms", "nlms", "rls", "cma", "rde"]
BLIND_RULES: tuple[Rule, ...] = ("cma", "rde")
Detector = Literal["trellis", "slicer"]


class Listing(NamedTuple):
    """Its module in `structures/`, and the settings that suit it. The first rule and detector are its defaults."""

    module: str
    rules: tuple[Rule, ...]
    detectors: tuple[Detector, ...]
    has_hidden_layer: bool = False
    published: str | None = None
    """The module of the paper's version, for `preset="paper"`."""


STRUCTURES = {
    "mlp": Listing(
        "network", ("aecbp", "zncbp", "ncbp", "bp", "cil", "coil"), ("trellis", "slicer"), True, published="paper"
    ),
    "linear": Listing("linear", ("nlms", "lms", "rls", *BLIND_RULES), ("slicer", "trellis"), published="paper"),
    "volterra": Listing("volterra", ("nlms", "lms", "rls"), ("slicer", "trellis")),
    "sequence": Listing("linear", ("nlms",), ("trellis",)),
}
