"""The branches of a trellis.

A branch is a window of labels, read as a number whose lowest digit is the newest. It leaves the state `branch >> bits`
for the state `branch % states`.
"""

from typing import Self

import numpy as np

from unsmear.detectors.network import Network
from unsmear.jit.compiling import inline
from unsmear.jit.integers import lane_indices, permuted
from unsmear.jit.lanes import LANE_BITS, LANES, Lanes, fma, load, spread
from unsmear.jit.parts import Floats, Integers
from unsmear.jit.rails import STRIDE
from unsmear.jit.sharing import Shared
from unsmear.structures.geometry import Geometry, floats


class Branches(Shared):
    """Each branch expects a Gaussian with a mean and a variance of its own."""

    means: Floats
    """For each rail, the mean of each branch."""
    precisions: Floats
    """The mean variance over each branch's."""
    penalties: Floats
    """The rest of each branch's cost, in units of `noise`."""
    noise: float = 1.0
    received: Floats
    """For each symbol of the stride and those ahead, what the structure gave."""
    completed: Floats
    """For each of the last `STRIDE` symbols and each rail, that plus what each state's survivor fed back."""
    older: Integers
    """And the best survivor's labels before its state's, as the network's window has them."""
    network: Network
    is_narrow: bool
    """The channel is linear, and a vector of states will do. Survivors then feed back all but the newest label."""

    @classmethod
    def of(cls, shape: Geometry) -> Self:
        count = shape.states << shape.bits
        return cls(
            means=floats(shape.rails * count + LANES),  # a vector may start at the last state's branches
            precisions=floats(count + LANES),
            penalties=floats(count + LANES),
            received=floats(2 * STRIDE * shape.rails),
            completed=floats(STRIDE * shape.rails * shape.states * shape.may_prune),
            older=np.zeros(STRIDE, np.int32),
            network=Network.of(shape),
            is_narrow=False,
        )

    def row(self, symbol: int, rail: int, rails: int, states: int) -> int:
        """Where `completed` has this symbol's."""
        return ((symbol & STRIDE - 1) * rails + rail) * states

    def narrow_misses(self, symbol: int, rail: int, branch: int, rails: int, bits: int) -> Lanes:
        """How far a rail of the symbol lies from a vector of a narrow trellis's branches."""
        received = at_origins(self.completed, self.row(symbol, rail, rails, LANES), branch, bits)
        return received - load(self.means, rail * LANES)

    def expected(self, rail: int, window: int, count: int) -> Lanes:
        """The means of a vector of the `count` branches. The network also sees the labels before them."""
        means, network = load(self.means, rail * count + (window & count - 1)), self.network
        if network.awake:
            means += load(network.outputs, rail * network.windows + (window & network.windows - 1))
        return means

    def distances(self, window: int, received: complex, rails: int, count: int) -> Lanes:
        """The squared distance of a symbol from a vector of the `count` branches."""
        gaps = self.expected(0, window, count) - received.real
        if rails == 1:
            return gaps * gaps
        other_gaps = self.expected(1, window, count) - received.imag
        return fma(other_gaps, other_gaps, gaps * gaps)


@inline
def at_origins(values: Floats, first: int, branch: int, bits: int) -> Lanes:
    """Of a value for each state from `first` on, those of the states that a vector of branches leaves."""
    if bits >= LANE_BITS:
        return spread(values[first + (branch >> bits)])
    return permuted(load(values, first + (branch >> bits & -LANES)), (lane_indices() | branch) >> bits)


def labels_of(shape: Geometry, count: int, labels: int) -> Floats:
    """For each rail of each of so many labels, oldest first, its value in each of the first `count` numbers."""
    size = len(shape.points)
    symbols = shape.points[np.arange(count) // size ** np.arange(labels - 1, -1, -1)[:, None] % size]
    return np.stack([symbols.real, symbols.imag], axis=1)[:, : shape.rails].reshape(-1, count)
