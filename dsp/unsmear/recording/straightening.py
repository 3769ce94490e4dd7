"""Takes out the mirrored spectrum and the carrier offset that finding the reference has shown."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.files.samples import CHUNK, Lazy, Sliceable, columns, together, valid_mean
from unsmear.recording.alignment import Alignment

_RAMP = 1024  # samples of a carrier that are computed once, and then only turned
_LEVEL_STRETCH = 128  # samples over which a level is steady: shorter than most gaps between bursts


def straightened(samples: Sliceable, per_symbol: int, found: Alignment) -> Sliceable:
    """Without a mirrored spectrum, and without a carrier offset that the equalizer would otherwise have to pull in."""
    turns = found.turning / per_symbol
    if not (turns or found.mirrored):
        return samples
    if len(inputs := columns(samples)) > 1:
        return together([straightened(column, per_symbol, found) for column in inputs])
    mean = _offset(samples[:CHUNK]) if turns else 0
    ramp = np.exp(-2j * np.pi * turns * np.arange(_RAMP))

    def read(start: int, stop: int) -> NDArray[Any]:
        values = samples[start:stop] - mean
        carrier = np.outer(np.exp(-2j * np.pi * turns * np.arange(start, stop, _RAMP)), ramp).astype(np.complex64)
        return np.asarray((values.conj() if found.mirrored else values) * carrier.ravel()[: stop - start])

    return Lazy(len(samples), read)


def _offset(samples: NDArray[Any]) -> Any:
    """Their mean, in which quiet stretches weigh more: the chance mean of a loud burst would spoil a weak one."""
    stretches = [part[np.isfinite(part)] for part in np.array_split(samples, len(samples) // _LEVEL_STRETCH + 1)]
    powers = np.array([part.var(dtype=np.result_type(part, float)).real if len(part) else 0 for part in stretches])
    if not powers.any():
        return valid_mean(samples)
    weights = (powers > 0) / np.where(powers > 0, powers, 1)
    return (np.array([valid_mean(part) for part in stretches]) @ weights / weights.sum()).item()
