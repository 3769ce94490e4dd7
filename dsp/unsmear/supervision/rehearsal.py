"""Trains a new network on the latest symbols. They are few, so it goes through them again and again."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsmear.detectors.network import Network
from unsmear.estimation.least_squares import solve
from unsmear.jit.compiling import kernel
from unsmear.jit.memory import Memory
from unsmear.jit.parts import Floats, Integers, Part
from unsmear.jit.rails import STRIDE
from unsmear.jit.sharing import link
from unsmear.structures.geometry import Geometry, floats

_UPDATES = 12_000  # in each round
_STEP_SHARE, _LAST_SHARE = 0.25, 0.08  # of the base step
_LARGEST_STEP = 0.1  # base step, beyond which a stride's updates together would overshoot
_DECAY = 0.5  # of a unit's first weights, for each symbol further from the main one
_LEVEL, _SCATTER, _BIAS = 0.7, 0.35, 0.4  # of those weights: each unit starts with a bend of its own


class _Stage(Part):
    network: Network
    windows: Integers
    misses: Floats
    steps: Floats


@kernel
def _go_through(stage: _Stage, count: int, passes: int) -> None:
    for _ in range(passes):
        for first in range(0, count - STRIDE + 1, STRIDE):
            stage.network.learn(stage.windows, stage.misses, stage.steps, first)
    stage.network.tabulate()


class Rehearsal:
    def __init__(self, shape: Geometry, model: Network, windows: NDArray[Any], lookahead: int) -> None:
        """It is shaped like `model`."""
        self._shape, self._windows, count = shape, windows, len(windows)
        stage = _Stage(
            network=Network.of(shape),
            windows=(windows % 2**30).astype(np.int32),
            misses=floats(count * shape.rails),
            steps=floats(count),
        )
        self._memory = Memory(stage, baked=("network",) * shape.is_baked)
        self.network = self._memory.state.network
        self.network.inner[:] = _first_weights(shape, model, lookahead).ravel()
        link(self.network)
        self.variance = 0.0
        """Of what it leaves."""

    def rehearse(self, misses: NDArray[Any], is_last: bool) -> None:
        step = min(self._shape.settings.step, _LARGEST_STEP) * (_LAST_SHARE if is_last else _STEP_SHARE)
        self.go_through(misses, step, _UPDATES // len(misses))

    def go_through(self, misses: NDArray[Any], step: float, passes: int) -> None:
        """`misses` are those of its outputs as they were last tabulated."""
        self._memory.state.misses[:], self._memory.state.steps[:] = misses.ravel(), step
        _go_through(self._memory.root, len(misses), passes)

    def lagged(self) -> NDArray[Any]:
        """For each symbol, each rail of the output at each lag."""
        network = self.network
        windows = (self._windows[:, None] >> network.bits * np.arange(network.lags)) % network.windows
        outputs = network.outputs[: network.rails * network.windows].reshape(network.rails, -1).T
        return np.asarray(outputs[windows].reshape(len(windows), -1), float)

    def take_tail(self, tail: NDArray[Any]) -> None:
        """`tail` weighs what `lagged` gives. Its first matrix goes into the output weights."""
        network, rails = self.network, self._shape.rails
        own, outputs = tail[:rails].T, network.outputs[: rails * network.windows]
        for values in (network.outer, outputs):
            values[:] = (own @ values.reshape(rails, -1)).ravel()
        matrices = tail.reshape(-1, rails, rails).mT @ solve(own.T @ own, own.T)
        network.tail[rails * rails : matrices.size] = matrices[1:].ravel()


def _first_weights(shape: Geometry, model: Network, lookahead: int) -> NDArray[Any]:
    """Each unit sees about the main symbol with a little of its neighbours, as a distortion would."""
    random, rails, units = np.random.default_rng(shape.settings.seed), shape.rails, shape.settings.hidden
    nearness = _DECAY ** abs(np.arange(model.span) - lookahead)[:, None]
    scatter = random.standard_normal((model.span, units, rails)) @ np.array([1, 1j])[:rails] / rails**0.5
    taps = (nearness**2 + _SCATTER * nearness**0.5 * scatter) * _LEVEL * random.uniform(0.5, 1.5, units)
    weights = np.array([[taps.real, -taps.imag], [taps.imag, taps.real]])[:rails, :rails].swapaxes(1, 2)
    if rails == 2:  # an amplifier bends the modulus, but a modulator or a converter each rail by itself
        weights[0, ..., 2::4] = weights[1, ..., 3::4] = 0
    biases = _BIAS / rails * random.standard_normal((rails, 1, units))
    rows = np.concatenate([biases, weights.reshape(rails, -1, units)], axis=1)
    return np.pad(rows, ((0, 0), (0, 0), (0, model.width - units)))
