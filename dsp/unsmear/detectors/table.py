"""What a trellis expects on each branch: a linear function of its symbols, and from a table whatever that misses."""

from typing import Final

from unsmear.detectors.branches import Branches
from unsmear.detectors.network import straighten
from unsmear.jit.arithmetic import logarithm
from unsmear.jit.compiling import f32, outline
from unsmear.jit.lanes import LANES, Lanes, at_least, at_most, fma, load, spread, store
from unsmear.jit.parts import Floats, Part, Size, Static
from unsmear.jit.rails import clipped, power, read
from unsmear.structures.taps import Weights

# Each cell: how far the linear target misses on each rail, the variance about that, and how many symbols it has seen.
OFFSET, VARIANCE, COUNT, CELL = 0, 2, 3, 4

_LONGEST_AVERAGE = 2048  # symbols in a cell
_VARIANCE_PRIOR = 200  # symbols that a cell must see before its own variance counts for half
_VARIANCE_SPREAD = 10  # no branch is this many times surer than the mean, or less sure


class Table(Part):
    """A cell for each branch."""

    rails: Static[int]
    bits: Size
    branches: Size
    points: Final[Floats]
    newest: Final[Floats]
    """For each rail, the newest symbol on each branch."""
    handicaps: Final[Floats]
    """And what its prior adds to the branch's cost."""
    weights: Weights
    offsets: Floats
    """For each rail and branch."""
    in_use: bool = False
    """Otherwise the channel is taken as linear."""

    def offset(self, window: int) -> complex:
        window &= self.branches - 1
        return complex(self.offsets[window], self.offsets[self.branches + window] if self.rails == 2 else f32(0))

    def learn(self, window: int, miss: complex) -> None:
        """`miss` is the linear target's."""
        table, cell = self.weights.values, CELL * (window & self.branches - 1)
        table[cell + COUNT] = at_most(table[cell + COUNT] + f32(1), _LONGEST_AVERAGE)
        share, rest = f32(1) / at_least(table[cell + COUNT], 1), miss - read(table, cell + OFFSET, self.rails)
        table[cell + VARIANCE] += share * (at_most(power(rest, self.rails), 16) - table[cell + VARIANCE])
        table[cell + OFFSET] += share * clipped(rest.real, 4)
        table[cell + OFFSET + 1] += share * clipped(rest.imag, 4)

    @outline
    def spread_over(self, branches: Branches, pinned: int) -> None:
        """Give each branch its cell's offset and variance. Costs are in units of the mean variance.

        A least-squares filter, behind which the target's newest taps are `pinned`, shrinks each symbol by a share that
        equals its mean squared error. Its squared miss, less that share of the symbol's energy, is the exact likelihood
        on a linear channel; undoing the shrinkage instead made up to twice the errors. So it is taken out of the
        offsets, where the table has learnt it too.
        """
        if self.in_use:
            self._copy_cells(branches.precisions)
            straighten(self.offsets, self.branches, self.points, self.bits, self.rails, pinned)
        for branch in range(0, self.branches, LANES):
            variances, energies = load(branches.precisions, branch) if self.in_use else spread(1), spread(0)
            for at in range(branch, self.rails * self.branches, self.branches):
                newest: Lanes = load(self.newest, at)
                store(self.offsets, at, load(self.offsets, at) if self.in_use else spread(0))
                energies = fma(newest, newest, energies)
            store(branches.precisions, branch, 1 / variances)
            energies = energies / variances if pinned else spread(1)
            store(branches.penalties, branch, logarithm(variances) + load(self.handicaps, branch) - energies)

    def _copy_cells(self, variances: Floats) -> None:
        table, pooled = self.weights.values, f32(1e-9)
        for cell in range(0, CELL * self.branches, CELL):
            pooled += table[cell + VARIANCE] / f32(self.branches)
        for branch in range(self.branches):
            cell = CELL * branch
            weight = table[cell + COUNT] / (table[cell + COUNT] + f32(_VARIANCE_PRIOR))
            variance = fma(weight, table[cell + VARIANCE] / pooled, f32(1) - weight)
            variances[branch] = at_most(at_least(variance, 1 / _VARIANCE_SPREAD), _VARIANCE_SPREAD)
            for rail in range(self.rails):
                self.offsets[rail * self.branches + branch] = table[cell + OFFSET + rail]
