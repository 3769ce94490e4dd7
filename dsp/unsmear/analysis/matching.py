"""Matches an equalizer's settings to the signal of a simulated link."""

from collections.abc import Container

from unsmear.errors import UnsmearError
from unsmear.link.settings import SIGNAL_SETTINGS, LinkSettings
from unsmear.settings import EqualizerSettings


def matched(equalizer: EqualizerSettings, link: LinkSettings, named: Container[str]) -> EqualizerSettings:
    """The settings with the link's signal filled in. Those that are `named` stay, and are refused if they differ."""
    filled = equalizer.replace(**{name: getattr(link, name) for name in SIGNAL_SETTINGS if name not in named})
    check_match(filled, link)
    return filled.replace(complex_samples=link.is_complex) if filled.complex_samples is None else filled


def check_match(equalizer: EqualizerSettings, link: LinkSettings) -> None:
    """Refuse settings that are for other samples than the link's."""
    if equalizer.samples_per_symbol != 1 or equalizer.sample_rate or equalizer.has_front_end:
        raise UnsmearError("a simulated link gives one sample a symbol, so no rate, carrier or dispersion applies")
    if equalizer.preamble:
        raise UnsmearError("a simulated link sends no bursts: leave out preamble")
    for name in SIGNAL_SETTINGS:
        if (theirs := getattr(equalizer, name)) != (own := getattr(link, name)):
            if name in ("modulation", "priors"):
                theirs, own = equalizer.constellation, link.constellation
            raise UnsmearError(f"{name} must agree, but the link sends {own} and the equalizer is for {theirs}")
    if equalizer.complex_samples is False and link.is_complex:
        raise UnsmearError("the equalizer is for real samples, but the link's are complex")
