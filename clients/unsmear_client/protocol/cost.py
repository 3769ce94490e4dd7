"""How long a block can take, which both ends of a connection use to keep their pieces of work short."""

from unsmear.settings import EqualizerSettings

_SECONDS_A_PRODUCT = 0.7e-9  # as least squares takes on a slow server, with a matrix too large for the cache
_SECONDS_A_HELD_SYMBOL = 30e-6  # where bursts are little more than their words, or dense frames fade
_PRODUCTS_A_WEIGHT = 3  # forward, backward and update
_PRODUCTS_A_BRANCH = 4  # its metric, then add, compare and select; a slicer has a branch for each point


def worst_seconds_per_symbol(settings: EqualizerSettings) -> float:
    """For all outputs, from resolved settings. It is for the dearest mode, since any symbol may start training."""
    rails = 2 if settings.complex_samples or settings.carrier_frequency else 1
    inputs = 1 << (settings.inputs - 1).bit_length()  # as the engine pads them
    taps = rails * (inputs * (settings.taps or 0) + (settings.feedback_taps or 0))
    weights = rails * (taps + (settings.hidden or 0) * inputs * (settings.hidden_taps or 0))
    products = _PRODUCTS_A_WEIGHT * weights
    if settings.least_squares or settings.rule == "rls":
        products += taps**2
    products += _PRODUCTS_A_BRANCH << settings.constellation.bits * ((settings.trellis_memory or 0) + 1)
    holds = bool(settings.preamble or settings.frame)
    return settings.outputs * products * _SECONDS_A_PRODUCT + _SECONDS_A_HELD_SYMBOL * holds


def samples_per_symbol(settings: EqualizerSettings) -> float:
    """In the samples as they are pushed. It is nominal where the clock is recovered."""
    if settings.sample_rate and settings.symbol_rate:
        return settings.sample_rate / settings.symbol_rate
    return settings.samples_per_symbol
