"""Constellations of unit mean power, indexed by Gray label."""

from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Modulation = Literal["bpsk", "pam4", "pam8", "qpsk", "8psk", "16qam", "64qam"]
Labels = NDArray[np.uint8]
Signal = NDArray[np.float32 | np.complex64]

UNKNOWN = 255
"""The label that stands in a reference for a symbol that is not known."""

BITS_PER_SYMBOL: dict[Modulation, int] = {"bpsk": 1, "pam4": 2, "pam8": 3, "qpsk": 2, "8psk": 3, "16qam": 4, "64qam": 6}


def is_complex(modulation: Modulation) -> bool:
    """Whether the constellation uses both rails."""
    return modulation not in ("bpsk", "pam4", "pam8")


@cache
def points(modulation: Modulation) -> Signal:
    """The point of each label: float32 on one rail, complex64 on two, with I in the high bits.

    >>> (points("pam4") * 5**0.5).round()
    array([-3., -1.,  3.,  1.], dtype=float32)
    """
    square = is_complex(modulation) and modulation != "8psk"
    size = 2 ** (BITS_PER_SYMBOL[modulation] // (2 if square else 1))
    rank = np.arange(size)
    rank_of_label = np.argsort(rank ^ (rank >> 1))
    values = np.exp(2j * np.pi * rank_of_label / size) if modulation == "8psk" else 2.0 * rank_of_label - size + 1
    if square:
        values = (values[:, None] + 1j * values).ravel()
    values /= np.sqrt(np.mean(abs(values) ** 2))
    table: Signal = values.astype(np.complex64 if is_complex(modulation) else np.float32)
    table.flags.writeable = False
    return table


def label_bits(labels: Labels, modulation: Modulation) -> Labels:
    """The bits of each label, most significant first, with shape (symbols, bits per symbol).

    >>> label_bits(np.array([2], np.uint8), "qpsk")
    array([[1, 0]], dtype=uint8)
    """
    return np.unpackbits(labels[:, None], axis=1)[:, -BITS_PER_SYMBOL[modulation] :]
