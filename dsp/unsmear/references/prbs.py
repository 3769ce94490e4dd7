"""Pseudo-random bit sequences: making them, finding one's place in them, and telling when a pattern is one."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from unsmear.constellation import Labels

POLYNOMIALS = {
    "prbs7": (7, 6),
    "prbs9": (9, 5),
    "prbs10": (10, 7),
    "prbs11": (11, 9),
    "prbs13": (13, 12, 2, 1),
    "prbs15": (15, 14),
    "prbs20": (20, 3),
    "prbs23": (23, 18),
    "prbs31": (31, 28),
}
"""The powers of x in each polynomial, which are also how far back the bits lie whose sum is the next bit."""

QUATERNARY = {"prbs13q": ("prbs13", False), "prbs31q": ("prbs31", True)}
"""IEEE 802.3's patterns for PAM-4 (120.5.11.2): Gray-coded pairs of bits of this PRBS, and whether it is inverted."""

NAMES = (*POLYNOMIALS, *QUATERNARY)

BITS_CHECKED = 384  # a wrong seed gets half of them wrong, and a quarter only once in 1e22 tries
_MOST_IMBALANCE = 0.15  # of ones against a half, in that many bits of a PRBS
_LONGEST_RECURRENCE = 64  # symbols: twice the longest register in use
_SPARE_EQUATIONS = 48  # beyond the unknowns, so that chance gives a recurrence once in 2⁴⁸ patterns
_MOST_EQUATIONS = 1024


def extend(seed: Labels, lags: tuple[int, ...], count: int) -> Labels:
    """The first `count` bits of the sequence that starts with `seed`, along its last axis.

    >>> extend(np.ones(7, np.uint8), POLYNOMIALS["prbs7"], 16)
    array([1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0], dtype=uint8)
    """
    done = lags[0]
    bits = np.zeros((*seed.shape[:-1], max(count, done)), np.uint8)
    bits[..., :done] = seed
    while done < count:
        # Squaring a polynomial over GF(2) doubles every lag, so ever longer runs follow from what is there.
        stretch = 1 << (done // lags[0]).bit_length() - 1
        stop = min(done + lags[-1] * stretch, count)
        for lag in lags:
            bits[..., done:stop] ^= bits[..., done - lag * stretch : stop - lag * stretch]
        done = stop
    return bits[..., :count]


def advance(seed: Labels, lags: tuple[int, ...], steps: int) -> Labels:
    """The seed of the same sequence `steps` bits later, or earlier if negative."""
    order = lags[0]
    step = extend(np.eye(order, dtype=np.uint8), lags, order + 1)[:, 1:]
    for digit in reversed(f"{steps % (2**order - 1):b}"):
        seed = seed @ step % 2 if digit == "1" else seed
        step = step @ step % 2
    return seed


def find_seed(bits: Labels, lags: tuple[int, ...]) -> Labels | None:
    """The seed of the sequence that `bits` follow, with up to a quarter of them wrong; null if they follow none."""
    if len(bits) < BITS_CHECKED:
        return None
    order = lags[0]
    runs = sliding_window_view(bits, BITS_CHECKED)
    generator = extend(np.eye(order, dtype=np.uint8), lags, BITS_CHECKED).astype(np.float32)
    predicted = (runs[:, :order].astype(np.float32) @ generator).astype(np.uint8) & 1
    wrong = np.count_nonzero(predicted != runs, axis=1)
    wrong[abs(predicted.mean(axis=1) - 0.5) > _MOST_IMBALANCE] = BITS_CHECKED  # a constant input follows any recurrence
    best = int(wrong.argmin())
    return advance(runs[best, :order], lags, -best) if wrong[best] < BITS_CHECKED / 4 else None


def is_prbs(bits: Labels) -> bool:
    """Whether the bits start as a piece of a known PRBS, inverted or not, and are too many to do so by chance."""
    first = bits[:BITS_CHECKED]
    return any(
        len(first) >= lags[0] + _SPARE_EQUATIONS and np.array_equal(extend(each[: lags[0]], lags, len(each)), each)
        for lags in POLYNOMIALS.values()
        for each in (first, first ^ np.uint8(1))
    )


def recurrence_span(bits: Labels) -> int | None:
    """The fewest consecutive symbols of which one bit always follows from the others, as in a PRBS.

    `bits` has a row for each symbol. Gaussian elimination over GF(2) looks up to 64 symbols far.
    """
    longest = min(_LONGEST_RECURRENCE, (len(bits) - _SPARE_EQUATIONS) // (bits.shape[1] + 1))
    rows = min(len(bits) - longest, _MOST_EQUATIONS)
    basis = [(1 << rows) - 1]  # a constant, for inverted sequences
    for shift in range(longest):
        for plane in bits[shift : shift + rows].T:
            vector = int.from_bytes(np.packbits(plane, bitorder="little").tobytes(), "little")
            for known in basis:
                vector = min(vector, vector ^ known)
            if not vector:
                return shift + 1
            basis.append(vector)
    return None
