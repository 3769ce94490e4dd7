"""Structures turn a window of samples into an output for the detector, and learn from each symbol.

Each has a module here with the functions of `Blueprint`, and a line in `STRUCTURES`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

from unsmear.kinds import STRUCTURES

if TYPE_CHECKING:
    from unsmear.settings import EqualizerSettings
    from unsmear.structures.base import Structure
    from unsmear.structures.defaults import Resolved
    from unsmear.structures.geometry import Geometry


class Blueprint(Protocol):
    """What a structure's module defines."""

    __name__: str

    def fill_defaults(self, values: dict[str, Any], given: "EqualizerSettings") -> None:
        """Add to `values` the sizes and steps that it lacks."""

    def build(self, shape: "Geometry") -> "Structure":
        """The part that the loop runs."""

    def span(self, settings: "Resolved") -> int:
        """How many consecutive samples' or decisions' symbols it combines nonlinearly, so as to learn a pattern."""


def blueprint(settings: "EqualizerSettings") -> Blueprint:
    """The module of the structure that the settings name."""
    listing = STRUCTURES[settings.structure]
    return cast(Blueprint, import_module(f"{__name__}.{listing.published if settings.preset else listing.module}"))
