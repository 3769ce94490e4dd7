"""Builds the step rules, the linear path and the networks."""

from itertools import combinations_with_replacement
from typing import Any, TypeVar

import numpy as np

from unsmear.assembly.geometry import Geometry, Resolved, floats, weights
from unsmear.defaults import blind_step
from unsmear.kernels.hidden import HiddenLayer, LogisticLayer
from unsmear.kernels.lanes import LANES, padded
from unsmear.kernels.least_squares import PRIOR, LeastSquares
from unsmear.kernels.linear import Linear
from unsmear.kernels.lock import LONGEST_CYCLE
from unsmear.kernels.networks import Network, PaperNetwork
from unsmear.kernels.rules import ErrorConstrained, Normalized, PerPattern, StepRule
from unsmear.kernels.structure import PENDING, RINGS, Structure
from unsmear.settings import as_complex

Fields = dict[str, Any]
Layer = TypeVar("Layer", bound=HiddenLayer)

_OUTPUT_SHARE = 0.1  # of the step, for the output weights: their inputs have far more energy than a hidden unit's error


def step_rule(settings: Resolved) -> StepRule:
    """The rule that the settings name."""
    match settings.rule:
        case "aecbp" | "zncbp" | "ncbp":
            return ErrorConstrained(
                base_step=settings.step,
                multiplier_step=settings.multiplier_step,
                multiplier_gain=settings.multiplier_gain,
                floor_step=settings.floor_step or 0.0,
                floor_decay=settings.floor_decay or 0.0,
                error_floor=settings.noise_variance or 0.0,
                **({} if settings.preset else {"least_boost": 0.5, "most_boost": 3.0}),
            )
        case "cil" | "coil":
            return PerPattern(base_step=settings.step, target_error=settings.target_error or 0.0)
        case "nlms":
            return Normalized(base_step=settings.step)
    return StepRule(base_step=settings.step)


def build_linear(shape: Geometry) -> Structure:
    return Linear(**linear_fields(shape))


def build_network(shape: Geometry) -> Structure:
    settings = shape.settings
    if shape.published:
        peak = float(shape.points.real.max())
        return PaperNetwork(**_structure_fields(shape), hidden=_hidden_layer(shape, LogisticLayer), peak=peak)
    return Network(
        **linear_fields(shape),
        hidden=_hidden_layer(shape, HiddenLayer),
        channels=shape.channels,
        error_scale=shape.half_gap**-2 / shape.rails,
        linear_share=10 / (settings.taps + settings.feedback_taps + 1),
        step=settings.step,
        listening=settings.initial_taps is not None,
    )


def _structure_fields(shape: Geometry) -> Fields:
    settings, rails = shape.settings, shape.rails
    forward = np.zeros(settings.taps, complex)
    if settings.initial_taps is not None:
        forward = as_complex(settings.initial_taps) / shape.gain
    elif not shape.published:  # a single tap, on the symbol's own first sample
        forward[min((settings.delay + 1) * settings.samples_per_symbol, settings.taps) - 1] = 1
    feedback = as_complex(settings.initial_feedback_taps or (0.0,) * settings.feedback_taps)
    if settings.structure == "sequence":  # its window ends with the symbol itself
        feedback = np.append(-1, feedback)
    behind = 0 if settings.structure == "sequence" else 1
    return {
        "rails": rails,
        "has_feedback": len(feedback) > 0,
        "lag": settings.lag,
        "rule": step_rule(settings),
        "forward": shape.taps(shape.rows(forward, shape.channels), shape.advance, shape.latency),
        "feedback": shape.taps(shape.rows(feedback, rails), rails, behind, history=LONGEST_CYCLE * rails),
        "pending": floats(2 * RINGS * PENDING),
    }


def linear_fields(shape: Geometry) -> Fields:
    """The fields of `Linear`, which other structures extend."""
    settings, fields = shape.settings, _structure_fields(shape)
    factors = _volterra_factors(shape) if settings.structure == "volterra" else []
    solves = settings.least_squares or settings.rule == "rls"
    inputs = fields["forward"].count + fields["feedback"].count + len(factors) + 1 if solves else 0
    powers = np.abs(shape.points) ** 2
    return fields | {
        "has_products": bool(factors),
        "recursive": settings.rule == "rls",
        "acquires": solves,
        "acquiring": solves,
        "modulus": np.mean(powers**2) / np.mean(powers),
        "blind_step": settings.step if settings.rule == "cma" else blind_step(settings, settings.taps),
        "factors": np.array(factors, np.int32).ravel(),
        "biases": weights(floats(LANES)),
        "bias_input": 0.0 if shape.published else 1.0,
        "products": shape.taps(np.zeros((shape.rails, len(factors)), np.float32), padded(len(factors))),
        "solver": LeastSquares(
            count=inputs,
            width=padded(inputs),
            growth=1 / (settings.forgetting or 1),
            inputs=np.zeros(padded(inputs)),
            gains=np.zeros(padded(inputs)),
            inverse=PRIOR * np.eye(inputs, padded(inputs)).ravel(),
        ),
    }


def _volterra_factors(shape: Geometry) -> list[tuple[int, ...]]:
    """Over four samples round the symbol's own: the product of each pair, and of each triple within one sample."""
    samples = [shape.sample_place(shift) for shift in range(-1, 3) if shift in shape.shifts()]
    places = [range(sample, sample + shape.channels) for sample in samples]
    pairs = combinations_with_replacement([place for sample in places for place in sample], 2)
    triples = (triple for sample in places for triple in combinations_with_replacement(sample, 3))
    # With two levels on a rail, cubes would only learn to saturate, which lowers the squared error and raises the BER.
    return [*((*pair, -1) for pair in pairs), *(triples if shape.bits > shape.rails else ())]


def _hidden_layer(shape: Geometry, layer: type[Layer]) -> Layer:
    settings, rails, random = shape.settings, shape.rails, np.random.default_rng(shape.settings.seed)
    width, seen = padded(settings.hidden), settings.hidden_taps * shape.channels
    inputs, present = seen + settings.feedback_taps * rails, np.arange(width) < settings.hidden
    rows = random.uniform(-1, 1, (rails + 1 + inputs, width)) * present
    if not shape.published:
        rows[:rails] = 0  # so that the network starts as its linear path
        rows[rails + 1 :] *= np.sqrt(3 * shape.channels / inputs)  # and each unit's sum has about unit power
    values = rows.reshape(len(rows), -1, LANES).transpose(1, 0, 2).ravel()
    if shape.published:
        values = np.append(values, np.repeat(random.uniform(-1, 1, rails) / LANES, LANES))
    return layer(
        rails=rails,
        narrow=width == LANES,
        has_momentum=bool(settings.momentum),
        width=width,
        seen=seen,
        momentum=settings.momentum or 0.0,
        output_shares=(present * (1 if shape.published else _OUTPUT_SHARE)).astype(np.float32),
        weights=weights(values),
        velocities=floats(len(values) if settings.momentum else 0),
        sums=floats(PENDING * width),
        focus=settings.delay * shape.advance - settings.hidden_taps // 2 * shape.channels,
    )
