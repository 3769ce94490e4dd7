"""Takes out the mirrored spectrum and the carrier offset that finding the reference has shown."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.files.samples import CHUNK, Lazy, Sliceable, columns, valid_mean
from unsmear.references.alignment import Alignment

_RAMP = 1024  # samples of a carrier that are computed once, and then only turned
_LEVEL_STRETCH = 128  # samples over which a level is steady: shorter than most gaps between bursts


def straightening(samples: Sliceable, per_symbol: int, found: Alignment) -> Callable[[NDArray[Any], int], NDArray[Any]]:
    """What takes them out of some of the samples, given the index of their first."""
    turns = found.turning / per_symbol
    means = np.array([_offset(column[:CHUNK]) if turns else 0 for column in columns(samples)])
    ramp = np.exp(-2j * np.pi * turns * np.arange(_RAMP))

    def straighten(values: NDArray[Any], first: int) -> NDArray[Any]:
        if not turns:
            return values.conj() if found.mirrored else values
        values, starts = values - means.astype(np.result_type(values, 1j)), np.arange(first, first + len(values), _RAMP)
        carrier = np.outer(np.exp(-2j * np.pi * turns * starts), ramp).astype(np.complex64).ravel()[: len(values)]
        return np.asarray(((values.conj() if found.mirrored else values).T * carrier).T)

    return straighten


def straightened(samples: Sliceable, per_symbol: int, found: Alignment) -> Sliceable:
    """Without a mirrored spectrum, and without a carrier offset that the equalizer would otherwise have to pull in."""
    straighten = straightening(samples, per_symbol, found)
    return Lazy(len(samples), lambda start, stop: straighten(samples[start:stop], start))


def _offset(samples: NDArray[Any]) -> Any:
    """Their mean, in which quiet stretches weigh more: the chance mean of a loud burst would spoil a weak one."""
    stretches = [part[np.isfinite(part)] for part in np.array_split(samples, len(samples) // _LEVEL_STRETCH + 1)]
    powers = np.array([part.var(dtype=np.result_type(part, float)).real if len(part) else 0 for part in stretches])
    if not powers.any():
        return valid_mean(samples)
    weights = (powers > 0) / np.where(powers > 0, powers, 1)
    return (np.array([valid_mean(part) for part in stretches]) @ weights / weights.sum()).item()
