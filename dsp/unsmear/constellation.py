"""Constellations: the points that symbols take, and the label of each."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unsmear.errors import UnsmearError

Modulation = Literal["bpsk", "pam4", "pam8", "qpsk", "8psk", "16qam", "32qam", "64qam", "256qam", "16apsk", "32apsk"]
Spinning = Literal["pi/2-bpsk", "pi/4-qpsk"]
SPINS: dict[str, tuple[Modulation, float]] = {"pi/2-bpsk": ("bpsk", 1 / 4), "pi/4-qpsk": ("qpsk", 1 / 8)}
"""For each constellation that turns from symbol to symbol, that of its symbol 0 and its `spin`."""
Labels = NDArray[np.uint8]
Reference = NDArray[np.int16]
"""Labels of sent symbols, with `NO_LABEL` for those that are not known."""
Signal = NDArray[np.float32 | np.complex64]
Filter = NDArray[np.float64 | np.complex128]
"""Taps, whose scale is the inverse of the samples'."""

MOST_POINTS = 256
NO_LABEL = -1
UNKNOWN = 255
"""Also stands for a symbol that is not known, unless it is a label."""
PILOT = MOST_POINTS
"""Added inside the library to the label of a symbol that trains even while the others are scored."""

_SAME_POINT = 1e-3  # far below any gap between points, and above the rounding of points typed to four digits
_LEAST_GAP = 10 * _SAME_POINT  # so that no value is the same as two points
_OFF_GRID = 0.01  # of the gap between levels: allows for points typed to three digits
_NEIGHBOURING = 1.05  # times the least gap: points that are about as near count as nearest too
_MOST_LEVELS = 16  # on a rail of a grid
_PRIORS_ROUNDING = 0.01  # by which typed priors may miss a sum of one
_NEVER = 1e-20  # the prior of a label that is not in use: zero has no logarithm
_TINY = 1e-300  # keeps points that are all zero finite, until they are refused


@dataclass(frozen=True, eq=False)
class Constellation:
    """Points of zero mean and unit mean power, indexed by label. A label's binary digits are the symbol's bits.

    >>> pam4 = CONSTELLATIONS["pam4"]
    >>> pam4
    Constellation('pam4', 4 points)
    >>> (pam4.points * 5**0.5).round()
    array([-3., -1.,  3.,  1.], dtype=float32)
    """

    name: str
    points: Signal = field(repr=False)
    """float32 on one rail, complex64 on two."""
    priors: NDArray[np.float64] = field(repr=False)
    """The probability of each label."""
    given: NDArray[Any] = field(repr=False)
    """The points before they were centred and scaled."""
    spin: float = 0.0
    """Symbol k is sent turned anticlockwise by k times this share of a circle."""

    def __post_init__(self) -> None:
        self.points.flags.writeable = self.priors.flags.writeable = False

    @classmethod
    def of(cls, points: ArrayLike, priors: ArrayLike | None = None, name: str | None = None) -> Self:
        """From points at any scale, in the order of their labels.

        >>> Constellation.of([0, 5]).points
        array([-1.,  1.], dtype=float32)
        """
        given = np.asarray(points, complex)
        size = given.size
        if given.ndim != 1 or not 2 <= size <= MOST_POINTS:
            raise UnsmearError(f"a constellation has 2 to {MOST_POINTS} points, not {size}")
        shares = np.full(size, 1 / size) if priors is None else np.array(priors, float)
        if shares.shape != (size,):
            raise UnsmearError(f"priors has {shares.size} values for {size} points")
        if not (shares.min() > 0 and abs(shares.sum() - 1) < _PRIORS_ROUNDING):
            raise UnsmearError(f"priors must be above zero and sum to one, not to {shares.sum():.4g}")
        shares /= shares.sum()
        values = given / max(abs(given).max(), _TINY)
        values -= np.round(shares @ values, 12)
        values /= max(np.sqrt(shares @ abs(values) ** 2), _TINY)
        if not (gaps := _gaps(values)).min() > _LEAST_GAP:
            raise UnsmearError("the points of labels {} and {} coincide".format(*divmod(gaps.argmin(), size)))
        is_complex = abs(values.imag).max() > _SAME_POINT
        points = values.astype(np.complex64) if is_complex else values.real.astype(np.float32)
        return cls(name or f"{size} points", points, shares, given)

    def __len__(self) -> int:
        return len(self.points)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"Constellation({self.name!r}, {len(self)} points)"

    @property
    def bits(self) -> int:
        """Binary digits in a label. Unless the points are a power of two, they carry less than a bit each."""
        return (len(self) - 1).bit_length()

    @property
    def takes_any_bits(self) -> bool:
        """Whether every value of those digits is a label."""
        return len(self) == 1 << self.bits

    @cached_property
    def filled(self) -> Self:
        """With a label for every value of the bits, as kernels need. The added ones repeat points, and never come."""
        if self.takes_any_bits:
            return self
        priors = np.append(self.priors, np.full((1 << self.bits) - len(self), _NEVER))
        filled = replace(self, points=np.resize(self.points, len(priors)), priors=priors)
        vars(filled).update(half_gap=self.half_gap, neighbours=self.neighbours, symmetry=self.symmetry, is_grid=False)
        return filled

    @property
    def is_complex(self) -> bool:
        """Whether it uses both rails, I and Q."""
        return self.points.dtype.kind == "c"

    @property
    def needs_complex_samples(self) -> bool:
        """Whether it is sent on both rails, as one on a single rail is if it spins."""
        return self.is_complex or bool(self.spin)

    @property
    def rails(self) -> int:
        """One, or two for I and Q."""
        return 2 if self.is_complex else 1

    @cached_property
    def half_gap(self) -> float:
        """Half the distance between neighbouring points."""
        return float(_gaps(self.points).min()) / 2

    @cached_property
    def is_shaped(self) -> bool:
        """Whether some labels are likelier than others."""
        return bool(np.ptp(self.priors) > 1e-9)

    @cached_property
    def entropy(self) -> float:
        """Bits of information in a symbol."""
        return float(-self.priors @ np.log2(self.priors))

    @cached_property
    def neighbours(self) -> float:
        """The mean count of bits in which a point's nearest neighbours differ from it, all together."""
        labels = np.arange(len(self))
        nearest = _gaps(self.points) < _NEIGHBOURING * 2 * self.half_gap
        return float(self.priors @ (nearest * np.bitwise_count(labels[:, None] ^ labels)).sum(axis=1))

    @cached_property
    def has_constant_modulus(self) -> bool:
        """Whether all points lie on one circle."""
        return bool(np.ptp(np.abs(self.points)) < _SAME_POINT)

    @cached_property
    def symmetry(self) -> int:
        """How many rotations map the points onto themselves, and so cannot be told apart without a reference."""
        count = int(np.count_nonzero(np.abs(self.points) > _SAME_POINT))
        orders = (order for order in range(count, 1, -1) if count % order == 0)
        turned = ((order, self.points * np.exp(2j * np.pi / order)) for order in orders)
        return next((order for order, it in turned if abs(it - self.points[self.nearest(it)]).max() < _SAME_POINT), 1)

    def turn(self, steps: Any) -> Any:
        """The factor that turns points anticlockwise by so many steps of the `symmetry`: real on one rail.

        >>> CONSTELLATIONS["pam4"].turn(1).item()
        -1.0
        """
        turns = np.exp(2j * np.pi * np.arange(self.symmetry) / self.symmetry)
        return (turns if self.is_complex else turns.real)[steps % self.symmetry]

    @cached_property
    def is_grid(self) -> bool:
        """Whether each rail can be decided by itself, as in PAM and square QAM."""
        levels = round(len(self) ** (1 / self.rails))
        ranks = self.points.view(np.float32) / (2 * self.half_gap) + (levels - 1) / 2
        whole = abs(ranks - ranks.round().clip(0, levels - 1)).max() < _OFF_GRID
        return bool(whole and levels**self.rails == len(self) and levels <= _MOST_LEVELS)

    def nearest(self, values: ArrayLike) -> Labels:
        """The label of the point nearest to each value.

        >>> CONSTELLATIONS["qpsk"].nearest([0.9 + 0.2j, -1 + 1j])
        array([3, 1], dtype=uint8)
        """
        values = np.asarray(values)
        labels, least = np.zeros(values.shape, np.uint8), np.full(values.shape, np.inf)
        for label, point in enumerate(self.points):
            distance = abs(values - point)
            np.maximum(labels, (distance < least) * np.uint8(label), out=labels)
            np.minimum(least, distance, out=least)
        return labels

    def rescaled(self, values: ArrayLike) -> NDArray[Any]:
        """Values on the scale on which the points were given, centred and scaled as those were.

        >>> Constellation.of([0, 5]).rescaled([0, 2.5]).real
        array([-1.,  0.])
        """
        scale = abs(self.points[1] - self.points[0]) / abs(self.given[1] - self.given[0])
        return np.asarray((values - self.priors @ self.given) * scale)

    def modulate(self, labels: ArrayLike) -> Signal:
        """The point of each label, and zero for an unknown one.

        >>> CONSTELLATIONS["bpsk"].modulate([0, 1, 255])
        array([-1.,  1.,  0.], dtype=float32)
        """
        points: Signal = np.pad(self.points, (0, MOST_POINTS + 1 - len(self)))[np.asarray(labels)]
        return points

    def to_bits(self, labels: ArrayLike) -> Labels:
        """The bits of each label, most significant first, along a new last axis.

        >>> CONSTELLATIONS["qpsk"].to_bits([2])
        array([[1, 0]], dtype=uint8)
        """
        return np.unpackbits(np.asarray(labels, np.uint8)[..., None], axis=-1)[..., -self.bits :]


def _gaps(points: NDArray[Any]) -> NDArray[Any]:
    """The distance from each point to each other one."""
    gaps: NDArray[Any] = abs(points[:, None] - points) + np.diag(np.full(len(points), np.inf))
    return gaps


def _gray_ranks(size: int) -> NDArray[np.intp]:
    """Where each label stands in the order of the Gray code."""
    rank = np.arange(size)
    return np.argsort(rank ^ (rank >> 1))


def _pam(size: int) -> NDArray[Any]:
    return 2.0 * _gray_ranks(size) - size + 1


def _square_qam(side: int) -> NDArray[Any]:
    """I is in the high bits."""
    return np.ravel(_pam(side)[:, None] + 1j * _pam(side))


def _psk(size: int) -> NDArray[Any]:
    return np.exp(2j * np.pi * _gray_ranks(size) / size)


def _cross_qam() -> NDArray[Any]:
    """A Gray 8 × 4 rectangle whose outer columns are folded onto the top and the bottom. No cross is wholly Gray."""
    real, imaginary = np.repeat(_pam(8), 4), np.tile(_pam(4), 8)
    folded = np.sign(real) * (4 - abs(imaginary)) + 5j * np.sign(imaginary)
    points: NDArray[Any] = np.where(abs(real) == 7, folded, real + 1j * imaginary)
    return points


def _apsk(*rings: tuple[float, float, tuple[int, ...]]) -> NDArray[Any]:
    """Each ring is its radius, the angle of its first point in steps, and its labels counterclockwise."""
    points = np.zeros(sum(len(labels) for *_, labels in rings), complex)
    for radius, start, labels in rings:
        points[list(labels)] = radius * np.exp(2j * np.pi * (np.arange(len(labels)) + start) / len(labels))
    return points


_SHAPES: dict[Modulation, NDArray[Any]] = {
    "bpsk": _pam(2),
    "pam4": _pam(4),
    "pam8": _pam(8),
    "qpsk": _square_qam(2),
    "8psk": _psk(8),
    "16qam": _square_qam(4),
    "32qam": _cross_qam(),
    "64qam": _square_qam(8),
    "256qam": _square_qam(16),
    # DVB-S2's labels, and its radii for the code rate 3/4.
    "16apsk": _apsk((1, 0.5, (12, 14, 15, 13)), (2.85, 0.5, (4, 0, 8, 10, 2, 6, 7, 3, 11, 9, 1, 5))),
    "32apsk": _apsk(
        (1, 0.5, (17, 21, 23, 19)),
        (2.84, 0.5, (16, 0, 1, 5, 4, 20, 22, 6, 7, 3, 2, 18)),
        (5.27, 0, (24, 8, 25, 9, 13, 29, 12, 28, 30, 14, 31, 15, 11, 27, 10, 26)),
    ),
}
CONSTELLATIONS = {
    name: Constellation.of(values / np.sqrt(np.mean(abs(values) ** 2)), name=name) for name, values in _SHAPES.items()
}
"""The constellation of each name that `modulation` takes, but for those that turn from symbol to symbol."""
