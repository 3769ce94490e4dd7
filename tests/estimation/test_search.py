"""The search for known symbols, against plain sums and the odds of chance."""

import numpy as np
import pytest

from radio import random_labels, turned, with_noise
from unsmear.constellation import CONSTELLATIONS
from unsmear.estimation.search import MARGIN, correlation, delay_profile, match, strongest_path

over_seeds = pytest.mark.parametrize("seed", range(10))


def points(count, modulation, seed):
    return CONSTELLATIONS[modulation].points[random_labels(count, modulation, seed)]


@over_seeds
@pytest.mark.parametrize("lags", [range(-90, 130), range(5, 9), range(-40, -30), range(0)])
def test_a_correlation_is_the_plain_sum_at_any_lag(seed, lags):
    step, samples, patterns = 1 + seed % 3, points(100, "16qam", seed), points(40, "8psk", seed).reshape(2, -1)
    wide = np.pad(samples, 200)
    expected = [[np.vdot(pattern, wide[200 + lag :: step][:20]) for lag in lags] for pattern in patterns]
    np.testing.assert_allclose(correlation(samples, patterns, lags, step), expected, atol=1e-4)


@over_seeds
def test_a_match_gives_the_share_of_the_signal_and_its_carrier(seed):
    sent, frequency = points(2000, "qpsk", seed), np.random.default_rng(seed).uniform(-0.4, 0.4)
    samples = 1e-20 * with_noise(turned(sent, frequency, phase=0.25), 0, seed=seed)
    matched = match(samples, sent * (np.arange(2000) % 10 < 7))
    assert abs(matched.gain - 1j / np.sqrt(2)) < 0.15
    assert matched.frequency == pytest.approx(frequency, abs=4e-5)
    assert matched.evidence == pytest.approx(1400 * np.log(2), rel=0.2)


def test_inverted_real_samples_match_with_a_negative_gain():
    sent = points(200, "pam4", 0)
    gain, frequency, evidence = match(-3 * (sent - sent.mean()), sent)
    assert (gain, frequency) == (pytest.approx(-1), 0)
    assert MARGIN < evidence < np.inf


@pytest.mark.parametrize("modulation", ["bpsk", "qpsk"])
@pytest.mark.parametrize("run", [1, 8])
def test_chance_gives_evidence_no_more_often_than_it_says(modulation, run):
    pairs = ([np.repeat(points(512 // run, modulation, 2 * seed + k), run) for k in (0, 1)] for seed in range(500))
    evidence = np.array([match(samples - samples.mean(), symbols).evidence for samples, symbols in pairs])
    assert np.mean(evidence > 3) < 1.5 * np.exp(-3)
    assert np.mean(evidence > 6) < 4 * np.exp(-6)


def test_silence_and_a_few_symbols_are_no_evidence():
    sent = points(100, "qpsk", 0)
    for samples, symbols in [(0 * sent, sent), (sent, 0 * sent), (sent[:7], sent[:7])]:
        assert match(samples, symbols).evidence == 0


@over_seeds
def test_the_delay_profile_has_the_channels_powers_under_any_carrier_offset(seed):
    rng, sent = np.random.default_rng(seed), points(4000, "qpsk", seed)
    taps = rng.uniform(-1, 1, (5, 2))
    samples = np.column_stack([np.convolve(turned(sent, seed / 20), it) for it in taps.T])
    np.testing.assert_allclose(np.sqrt(delay_profile(samples, sent, 1)), abs(taps), atol=0.06)


@over_seeds
@pytest.mark.parametrize("modulation", ["pam4", "qpsk"])
def test_the_strongest_path_is_found_among_echoes_inputs_and_noise(seed, modulation):
    rng, sent, step = np.random.default_rng(seed), points(1000, modulation, seed), 1 + seed % 3
    taps, lag, column = rng.uniform(-0.5, 0.5, (12, 2)), rng.integers(12), rng.integers(2)
    taps[lag, column] = 1
    pulses = np.kron(turned(sent, rng.uniform(-0.4, 0.4)) if modulation == "qpsk" else sent, np.eye(step)[0])
    samples = np.column_stack([with_noise(np.convolve(pulses, taps[:, k]), 0, seed=2 * seed + k) for k in (0, 1)])
    *path, matched = strongest_path(samples, sent, step)
    assert path == [lag, column]
    assert matched.evidence > MARGIN
