"""Checks that no single block can settle. They judge the stream by how it begins, however that is split."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unsmear.constellation import NO_LABEL, UNKNOWN
from unsmear.errors import UnsmearError
from unsmear.fields import Count
from unsmear.settings import EqualizerSettings

# The usual size of a sample. At the top, peaks need room below `LARGEST_SAMPLE`. At the bottom, the engine squares
# a variance in float64, and the front end keeps samples in float32.
_SIZES = (1e-65, 2e59)
_SIZES_WITH_A_FRONT_END = (1e-40, 2e17)
_MAJORITY = 128  # samples within those sizes, or beyond them, that settle it: more than a glitch holds
_AT_ONCE = 4096  # samples looked at, so that a long first block costs no more than a short one
_SURELY_SIGNS = 32  # known symbols that would not all be ones if they were labels


@dataclass(frozen=True)
class Vetting:
    """What a stream has shown so far. Each check gives the next of these, or raises an error."""

    usable: Count = 0
    unusable: Count = 0
    """Samples of a size that can be worked with, and of one that cannot. Zeros, NaN and infinity are neither."""
    ones: Count = 0
    """In the references that were integers."""
    are_labels: bool = False
    """Those cannot be signs."""

    def after_samples(self, samples: NDArray[Any], settings: EqualizerSettings) -> Self:
        """Refuse a scale at which the samples would be taken for silence or for glitches."""
        vetting, start = self, 0
        while vetting.usable < _MAJORITY and start < len(samples):
            vetting, start = vetting._after(samples[start : start + _AT_ONCE], settings), start + _AT_ONCE
        return vetting

    def _after(self, samples: NDArray[Any], settings: EqualizerSettings) -> Self:
        least, most = _SIZES_WITH_A_FRONT_END if settings.has_front_end else _SIZES
        each = abs(samples.astype(complex)).reshape(len(samples), -1)
        sizes = each.max(axis=1, where=np.isfinite(each), initial=0)
        sizes = sizes[sizes > 0]
        beyond = (sizes < least) | (sizes > most)
        usable = self.usable + np.cumsum(~beyond)
        unusable = self.unusable + int(np.count_nonzero(beyond & (usable < _MAJORITY)))
        if unusable >= _MAJORITY and beyond.any():
            raise UnsmearError(
                f"the samples are of a scale near {sizes[beyond][0]:.0e}, and it must be from {least:g} to {most:g}"
                f"{' for a front end' * settings.has_front_end}: scale them, or check how they were read"
            )
        return replace(self, usable=min(int(usable.max(initial=self.usable)), _MAJORITY), unusable=unusable)

    def after_reference(self, given: ArrayLike, settings: EqualizerSettings) -> Self:
        """Refuse the signs of two points as integers, whose -1 would be taken for "unknown"."""
        if self.are_labels or (reference := np.asarray(given)).dtype.kind in "fc":
            return self
        if settings.constellation.bits > 1 or not reference.all():
            return replace(self, ones=0, are_labels=True)
        ones = min(self.ones + int(np.count_nonzero(reference == 1)), _SURELY_SIGNS)
        if ones == _SURELY_SIGNS and (reference == NO_LABEL).any():
            raise UnsmearError(
                f"the reference has held only 1 and -1, but integers are labels, with -1 for unknown: pass signs as "
                f"floats, or as the labels 0 and 1. Between pilots that are all ones, mark the unknown with {UNKNOWN}"
            )
        return replace(self, ones=ones)
