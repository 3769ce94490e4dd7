"""A streaming adaptive equalizer: a small neural network trained online by AECBP."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unsmear.analysis.simulation import simulate
    from unsmear.analysis.sweep import sweep
    from unsmear.constellation import CONSTELLATIONS, Constellation
    from unsmear.equalizer import Equalizer
    from unsmear.errors import UnsmearError
    from unsmear.files.readers import read
    from unsmear.link.link import Link
    from unsmear.link.settings import LinkSettings
    from unsmear.recording.pipeline import equalize
    from unsmear.results import Block, Channel, Event, Metrics
    from unsmear.settings import EqualizerSettings

__all__ = [
    "CONSTELLATIONS",
    "Block",
    "Channel",
    "Constellation",
    "Equalizer",
    "EqualizerSettings",
    "Event",
    "Link",
    "LinkSettings",
    "Metrics",
    "UnsmearError",
    "equalize",
    "read",
    "simulate",
    "sweep",
]

# Loaded on first use, so that the client and `--help` never wait for numba or scipy.
_HOMES = {
    "CONSTELLATIONS": "constellation",
    "Block": "results",
    "Channel": "results",
    "Constellation": "constellation",
    "Equalizer": "equalizer",
    "EqualizerSettings": "settings",
    "Event": "results",
    "Link": "link.link",
    "LinkSettings": "link.settings",
    "Metrics": "results",
    "UnsmearError": "errors",
    "equalize": "recording.pipeline",
    "read": "files.readers",
    "simulate": "analysis.simulation",
    "sweep": "analysis.sweep",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
