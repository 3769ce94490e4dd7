"""Batch training methods, the papers' yardsticks. Each yields the loss once for every pass over the data.

They change `weights` in place. A line search costs several passes, and yields for each of them.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

Weights = NDArray[np.float64]
Objective = Callable[[Weights], tuple[float, Weights]]
"""Gives the loss and its gradient."""


def offline_bp(objective: Objective, weights: Weights, step: float) -> Iterator[float]:
    while True:
        loss, gradient = objective(weights)
        yield loss
        weights -= step * gradient


def variable_step_bp(objective: Objective, weights: Weights, step: float, momentum: float = 0.5) -> Iterator[float]:
    """Vogl's rule: the step grows while the loss falls, and a move that raises it by over 4% is taken back."""
    loss, gradient = objective(weights)
    move = np.zeros_like(weights)
    while True:
        yield loss
        move = momentum * move - step * gradient
        new_loss, new_gradient = objective(weights + move)
        if new_loss > 1.04 * loss:
            step *= 0.7
            move[:] = 0
        else:
            step *= 1.05 if new_loss < loss else 1
            weights += move
            loss, gradient = new_loss, new_gradient


def rprop(objective: Objective, weights: Weights, step: float) -> Iterator[float]:
    """Riedmiller and Braun's rule, without backtracking: a step for each weight, led by its gradient's sign alone."""
    steps, previous = np.full_like(weights, step), np.zeros_like(weights)
    while True:
        loss, gradient = objective(weights)
        yield loss
        signs = np.sign(gradient)
        agreement = signs * previous
        steps = np.clip(steps * np.where(agreement > 0, 1.2, np.where(agreement < 0, 0.5, 1)), 1e-6, 50)
        previous = np.where(agreement < 0, 0, signs)
        weights -= steps * previous


class _Counted:
    """An objective that notes the lowest loss so far at each pass. Asking twice at one point is one pass."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.losses = objective, list[float]()
        self.point = np.empty(0)

    def __call__(self, weights: Weights) -> tuple[float, Weights]:
        if not np.array_equal(weights, self.point):
            self.point, self.answer = weights.copy(), self.objective(weights)
            self.losses.append(min([self.answer[0], *self.losses[-1:]]))
        return self.answer


def conjugate_gradient(objective: Objective, weights: Weights, passes: int) -> Iterator[float]:
    """SciPy's Polak and Ribière method."""
    counted = _Counted(objective)
    weights[:] = optimize.minimize(counted, weights, jac=True, method="CG", options={"maxiter": passes, "gtol": 0}).x
    return iter(counted.losses)


def one_step_secant(objective: Objective, weights: Weights, passes: int) -> Iterator[float]:
    """Battiti's method is BFGS that remembers one step, which is SciPy's L-BFGS with a memory of one."""
    counted = _Counted(objective)
    options: Any = {"maxcor": 1, "maxfun": passes, "gtol": 0, "ftol": 0}
    weights[:] = optimize.minimize(counted, weights, jac=True, method="L-BFGS-B", options=options).x
    return iter(counted.losses)
