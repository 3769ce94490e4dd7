"""The kernels against the equations, written plainly in float64."""

import numpy as np
import pytest

from streams import smeared, whole
from unsmear import Equalizer
from unsmear.jit.arithmetic import exp2, half_tanh, logarithm, sine
from unsmear.jit.compiling import kernel
from unsmear.jit.lanes import LANES, load, store


def windows(samples, taps, delay):
    """For each symbol, its window of samples, oldest first."""
    padded = np.concatenate([np.zeros(taps - 1 - delay), samples, np.zeros(delay)])
    return np.lib.stride_tricks.sliding_window_view(padded, taps)


def constrained_steps(base=0.01, floor=0.0, floor_step=0.0, multiplier=0.0):
    """Send it each squared error, and it yields that symbol's step."""
    squared_error = yield
    while True:
        step, floor, multiplier = (
            base * (1 + 100 * multiplier),
            floor + floor_step * (100 * multiplier - 2e-4 * floor),
            multiplier + 0.01 * ((squared_error - floor) / 2 - multiplier),
        )
        squared_error = yield step


def per_pattern_steps(target_error=0.0):
    mean_error, squared_error = 1.0, (yield)
    while True:
        step = min(np.tanh(squared_error), mean_error) * (squared_error >= target_error)
        mean_error += (squared_error / 2 - mean_error) / 512
        squared_error = yield step


def constant_steps():
    while True:
        yield 0.01


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"rule": "aecbp"}, constrained_steps(floor_step=1e-5)),
        ({"rule": "zncbp"}, constrained_steps()),
        ({"rule": "ncbp", "noise_variance": 0.05}, constrained_steps(floor=0.05)),
        ({"rule": "bp"}, constant_steps()),
        ({"rule": "cil"}, per_pattern_steps()),
        ({"rule": "coil"}, per_pattern_steps(target_error=0.01)),
    ],
    ids=lambda value: value["rule"] if isinstance(value, dict) else "",
)
def test_published_network(settings, steps):
    samples, labels = smeared(600)
    equalizer = Equalizer(preset="paper", seed=3, **settings)
    rows = equalizer._chain.core.engine.structure.hidden.weights.values[: 7 * 16].reshape(7, 16).astype(float)
    weights = [rows[0], rows[1], rows[2:6], rows[6].sum()]
    velocities, momentum, expected, skipped = [0] * 4, 0.1 * (settings["rule"] == "bp"), [], 0
    next(steps)
    for window, sent in zip(windows(samples, 4, 2)[:-2], 2.0 * labels - 1, strict=False):
        outer, biases, inner, bias = weights
        hidden = 1 / (1 + np.exp(-window @ inner - biases))
        output = np.tanh((hidden @ outer + bias) / 2)
        step = steps.send((sent - output) ** 2)
        delta = step * (sent - output) * (1 - output**2) / 2
        deltas = delta * outer * hidden * (1 - hidden)
        moves = [delta * hidden, deltas, np.outer(window, deltas), delta]
        velocities = [momentum * old + move for old, move in zip(velocities, moves, strict=True)]
        weights = [weight + velocity for weight, velocity in zip(weights, velocities, strict=True)]
        expected.append(output)
        skipped += step == 0
    np.testing.assert_allclose(equalizer.process(samples, labels).soft, expected, atol=3e-3)
    assert equalizer.metrics.step_size == pytest.approx(step, abs=1e-3)
    assert equalizer.metrics.skipped_share == pytest.approx(skipped / 598, abs=0.01)


def test_published_linear_filter():
    samples, labels = smeared(1000)
    weights, expected = np.zeros(4), []
    for window, sent in zip(windows(samples, 4, 2)[:-2], 2.0 * labels - 1, strict=False):
        expected.append(weights @ window)
        weights = weights + 0.01 * (sent - expected[-1]) * window
    equalizer = Equalizer(preset="paper", structure="linear")
    np.testing.assert_allclose(equalizer.process(samples, labels).soft, expected, atol=1e-5)
    np.testing.assert_allclose(equalizer.taps, weights[::-1], atol=1e-5)


@pytest.mark.parametrize(
    ("step", "is_due"),
    [(0.01, lambda symbol, now: symbol + 3 < now), (0.002, lambda symbol, now: symbol // 32 < now // 32)],
    ids=["a large step is three symbols late", "a small one waits for the end of 32"],
)
def test_lms_filter_on_its_own_decisions(step, is_due):
    samples, _ = smeared(400, 25, channel=[0.15, 1, 0.2])
    start = np.eye(11)[4]
    equalizer = Equalizer(structure="linear", rule="lms", step=step, initial_taps=start, delay=5, training_symbols=0)
    inputs = np.column_stack([windows(samples, 11, 5)[:-5], np.ones(395)])
    moves, expected = [], []
    for now, window in enumerate(inputs):
        weights = np.append(start[::-1], 0) + sum(move for symbol, move in enumerate(moves) if is_due(symbol, now))
        expected.append(weights @ window)
        moves.append(step * (np.sign(expected[-1]) - expected[-1]) * window)
    np.testing.assert_allclose(equalizer.process(samples).soft, expected, atol=1e-5)


def test_network_with_a_slicer_while_it_tracks():
    """From the state that training left: the linear path and the layer learn after each 32 symbols."""
    samples, labels = smeared(4000, 12, bend=lambda x: x + 0.2 * x**2)
    equalizer, first, count = Equalizer(detector="slicer", tracking_step=0.005, supervised=False), 3072, 96
    equalizer.process(samples[: first - 5 + 10], labels[:2000])
    equalizer.set_mode("frozen")  # which empties the queue of late updates
    past = list(2.0 * equalizer.process(samples[first + 5 : first + 10]).decisions[-5:] - 1)
    equalizer.set_mode("decision_directed")

    engine = equalizer._chain.core.engine
    gain, offset = engine.intake.level.settings.values[[0, LANES]]
    forward, feedback = (
        engine.structure.forward.weights.values.astype(float)[:16],
        engine.structure.feedback.weights.values.astype(float)[11:16],
    )
    linear = np.concatenate([forward, feedback, engine.structure.biases.values.astype(float)[:1]])
    rows = engine.structure.hidden.weights.values.astype(float)[: 14 * 16].reshape(14, 16)
    outer, inner, weight, step = rows[0], rows[1:], engine.structure.gain, engine.structure.step
    newest = 16 - engine.structure.hidden.focus
    steps = constrained_steps(0.1, engine.structure.rule.error_floor, 1e-5, engine.structure.rule.multiplier)
    next(steps)
    scale, moves, waiting, expected = 0.05, [], [], []
    for window in windows((samples - offset) * gain, 16, 10)[first : first + count]:
        inputs = np.concatenate([window, past[-5:], [1]])
        seen = np.concatenate([[1], window[newest - 7 : newest], past[-5:]])
        sums = seen @ inner
        soft = linear @ inputs + weight * outer @ (np.minimum(abs(sums), 3) - 0.8)
        past.append(np.sign(soft))
        expected.append(soft)
        moves.append(min(step * scale, 0.005) * 5 / 22 * (past[-1] - linear @ inputs) * inputs)
        waiting.append((seen, sums, soft))
        if len(waiting) < 32:
            continue
        for seen, sums, soft in waiting:
            step = np.clip(steps.send((np.sign(soft) - soft) ** 2), 0.05, 0.3)
            error = step * scale * (np.sign(soft) - np.clip(soft / weight, -1, 1) + 0.04 * (np.sign(soft) - soft))
            inner = inner + np.outer(seen, error * outer * np.sign(sums) * (abs(sums) < 3))
            outer = outer + 0.1 * error * (np.minimum(abs(sums), 3) - 0.8)
        linear, moves, waiting = linear + np.sum(moves, axis=0), [], []
    assert abs(outer - rows[0]).max() > 1e-4, "the layer must have moved enough for the test to see"
    np.testing.assert_allclose(equalizer.process(samples[first + 10 :][:count]).soft, expected, atol=2e-5)


def test_rls_reaches_the_least_squares_filter():
    samples, labels = smeared(3000, 15)
    equalizer = Equalizer(structure="linear", rule="rls", taps=9, delay=5, forgetting=1, training_symbols=3000)
    equalizer.process(samples, labels)
    inputs = np.column_stack([windows(samples, 9, 5), np.ones(3000)])[:-5]
    best = np.linalg.lstsq(inputs, 2.0 * labels[:-5] - 1)[0]
    np.testing.assert_allclose(equalizer.taps, best[-2::-1], atol=3e-3)


@pytest.mark.parametrize("bend", [None, lambda x: x + 0.4 * np.cos(3 * x)], ids=["linear", "bent"])
def test_sequence_detector_matches_viterbi_that_is_told_the_channel(bend):
    channel = np.array([0.5, 0.7, -0.5]) / np.linalg.norm([0.5, 0.7, -0.5])
    samples, labels = smeared(40_000, 8, channel=tuple(channel), bend=bend)
    branches = np.arange(8)
    means = (2.0 * (branches[:, None] >> np.arange(3) & 1) - 1) @ channel
    costs, choices = np.zeros(4), []
    for distances in (samples[:, None] - (bend(means) if bend else means)) ** 2:
        candidates = (costs[branches >> 1] + distances).reshape(2, 4)
        costs = candidates.min(axis=0)
        choices.append(candidates.argmin(axis=0))
    state, best = costs.argmin(), []
    for choice in reversed(choices):
        best.append(state & 1)
        state = choice[state] << 1 | state >> 1
    ours = whole(Equalizer(structure="sequence"), samples, labels[:2000])[0]
    told = (best[::-1] != labels)[2000:-40].sum()
    assert 100 < told < (ours != labels)[2000:-40].sum() * 1.1
    assert (ours != labels)[2000:-40].sum() < 1.2 * told


@kernel
def exponentials_and_back(values, exponentials, logarithms):
    for at in range(0, len(values), LANES):
        store(exponentials, at, exp2(load(values, at)))
        store(logarithms, at, logarithm(load(exponentials, at)))


def test_arithmetic_functions_are_as_close_as_they_say():
    assert max(abs(half_tanh(x) - np.tanh(x / 2)) for x in np.linspace(-20, 20, 801)) < 1e-4
    turns = np.linspace(-0.499, 0.499, 501)
    assert max(abs(sine(turn + 3) - np.sin(2 * np.pi * turn)) for turn in turns) < 5e-6
    values = np.linspace(-80, 80, 100 * LANES, dtype=np.float32)
    exponentials, logarithms = np.empty_like(values), np.empty_like(values)
    exponentials_and_back(values, exponentials, logarithms)
    np.testing.assert_allclose(exponentials, np.exp2(values.astype(float)), rtol=1e-4)
    np.testing.assert_allclose(logarithms, np.log(exponentials.astype(float)), atol=1e-5)
