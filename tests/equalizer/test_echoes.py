"""Echoes that come later than the filter reaches."""

import numpy as np
import pytest

from chance import draws, over_seeds
from radio import random_labels, shift_register, with_noise
from streams import at_once, in_saved_blocks, resaved
from unsmear import CONSTELLATIONS, Equalizer

COUNT = 24_000
TIME = np.arange(COUNT)


def echoed(gains, seed=0, offset=0.0):
    """QPSK with these gains by delay, its labels, and the errors that the same noise would give with no echo."""
    labels = random_labels(COUNT, "qpsk", seed)
    points = CONSTELLATIONS["qpsk"].points[labels]
    direct = with_noise(points, 10, seed=seed)
    samples = direct + sum(gain * np.pad(points, (delay, 0))[:COUNT] for delay, gain in gains.items())
    least = np.sum((CONSTELLATIONS["qpsk"].nearest(direct) != labels)[12_000:])
    return samples * np.exp(2j * np.pi * offset * TIME), labels, least


def assert_cancelled(samples, labels, least, **settings):
    decisions = at_once(samples, labels[:2000], modulation="qpsk", **settings).decisions
    assert np.sum((decisions != labels)[12_000:]) < 2 * least + 20


def turning(seed, count):
    random = draws(seed)
    delays, speeds = random.integers(9, 513, count), random.uniform(-1e-4, 1e-4, count)
    return {delay: 0.6 / count * np.exp(2j * np.pi * speed * TIME) for delay, speed in zip(delays, speeds, strict=True)}


@pytest.mark.parametrize("count", [1, 4])
@over_seeds(5)
def test_echoes_that_turn_cost_little(count, seed):
    assert_cancelled(*echoed(turning(seed, count), seed, offset=0.01))


@pytest.mark.parametrize("delay", [10, 15, 16, 512])
@pytest.mark.parametrize("after_training", ["decision_directed", "frozen"])
@over_seeds(2)
def test_no_delay_falls_between_the_filter_and_the_tracker(delay, after_training, seed):
    assert_cancelled(*echoed({delay: 0.6j}, seed, offset=1e-3), after_training=after_training)


@over_seeds(3)
def test_an_echo_is_found_when_it_appears_beside_another(seed):
    assert_cancelled(*echoed({200: 0.4, 90: 0.4 * (TIME > 8000)}, seed))


@over_seeds(3)
def test_an_echo_is_followed_as_its_delay_grows(seed):
    assert_cancelled(*echoed({delay: 0.5 * np.sinc(delay - 100 - TIME / 10_000) for delay in range(92, 112)}, seed))


def test_the_channel_shows_them_also_after_a_load_by_other_code():
    samples, labels, least = echoed({40: 0.3j, 333: -0.4})
    equalizer = Equalizer(modulation="qpsk")
    equalizer.process(samples[:12_000], labels[:2000])
    for each in (equalizer, Equalizer.from_bytes(resaved(equalizer, fingerprint="other"))):
        block = each.process(samples[12_000:])
        assert np.sum(block.decisions != labels[block.start :][: len(block.decisions)]) < 2 * least + 20
        assert each.channel.delays.tolist() == [0, 40, 333]
        np.testing.assert_allclose(each.channel.taps, [1, 0.3j, -0.4], atol=0.06)


def test_blocks_and_saves_change_no_bit():
    samples, labels, _ = (each[:6000] if np.ndim(each) else each for each in echoed(turning(0, 2)))
    block = in_saved_blocks(samples, 457, labels, modulation="qpsk")
    np.testing.assert_array_equal(block.soft, at_once(samples, labels, modulation="qpsk").soft)


@over_seeds(2)
def test_a_looped_pattern_is_not_taken_for_its_own_echo(seed):
    """The products of its neighbours are its own past, which would then seem to explain the distortion."""
    labels = shift_register((6, 7), 10_000)
    clean = np.convolve(2.0 * labels - 1, [1, 0.5, 0.2])[:10_000]
    equalizer = Equalizer(structure="linear")
    equalizer.process(with_noise(clean + 0.3 * clean**2, 12, seed=seed), labels)
    assert equalizer.channel.delays.max() < 25
