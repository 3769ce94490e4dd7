"""The block estimators of the carrier, against the truth and the Cramér-Rao bound."""

import numpy as np
import pytest

from radio import random_labels, turned, with_noise
from unsmear.constellation import CONSTELLATIONS
from unsmear.estimation.carrier import PHASE_WINDOW, aided_carrier, blind_carrier
from unsmear.estimation.spectrum import spectral_line

over_seeds = pytest.mark.parametrize("seed", range(8))


def points(count, modulation, seed):
    return CONSTELLATIONS[modulation].points[random_labels(count, modulation, seed)]


def wandering(count, seed):
    rng = np.random.default_rng(seed)
    return np.exp(1j * (rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.003, count))))


def rms_angle(estimate, truth, symmetry=1):
    """Under the one turn of the symmetry that fits best, so that a cycle slip counts."""
    turns = np.exp(2j * np.pi * np.arange(symmetry) / symmetry)
    return min(np.sqrt(np.mean(np.angle(estimate / truth * turn) ** 2)) for turn in turns)


@over_seeds
def test_a_clean_line_gives_its_size_phase_and_frequency(seed):
    frequency, phase = np.random.default_rng(seed).uniform(-0.49, 0.49, 2)
    peak, found = spectral_line(turned(np.full(300, 2.0), frequency, phase=phase))
    assert abs(found - frequency) <= 1 / 32 / 300
    assert abs(peak / 600 - np.exp(2j * np.pi * phase)) < 0.1


def test_the_frequency_reaches_the_cramer_rao_bound():
    count, snr_db, frequencies = 256, -8, np.random.default_rng(0).uniform(-0.4, 0.4, 400)
    lines = (with_noise(turned(np.ones(count), each), snr_db, seed=seed) for seed, each in enumerate(frequencies))
    errors = [spectral_line(line)[1] for line in lines] - frequencies
    bound = 6 / (2 * np.pi) ** 2 / 10 ** (snr_db / 10) / count / (count**2 - 1)
    assert 0.8 < np.mean(errors**2) / bound < 1.4


def test_real_samples_have_no_carrier():
    samples = -np.cos(np.arange(500.0))
    assert spectral_line(samples) == (pytest.approx(samples.sum()), 0)
    assert (aided_carrier(samples, -samples) == 1).all()
    assert (blind_carrier(samples, CONSTELLATIONS["bpsk"], 17, sweeps=True) == 1).all()


@over_seeds
@pytest.mark.parametrize("period", [1, 3])
def test_known_symbols_give_the_phase_as_theory_says_from_the_best_input(seed, period):
    sent, carrier = points(30_000, "qpsk", seed), wandering(30_000, seed)
    samples = np.column_stack([with_noise(0.1j * sent, 0, seed=seed + 50), with_noise(sent * carrier, 0, seed=seed)])
    found = aided_carrier(samples, sent * (np.arange(len(sent)) % period == 0))
    assert rms_angle(found, carrier) == pytest.approx(np.sqrt(period / 2 / PHASE_WINDOW), rel=0.2)


@over_seeds
@pytest.mark.parametrize("modulation", ["bpsk", "pam4", "qpsk", "8psk", "16qam", "64qam"])
def test_a_power_gives_the_carrier_but_for_the_symmetry(seed, modulation):
    constellation = CONSTELLATIONS[modulation]
    carrier = turned(wandering(8000, seed), np.random.default_rng(seed).uniform(-0.45, 0.45) / constellation.symmetry)
    samples = with_noise(points(8000, modulation, seed) * carrier, 20, seed=seed)
    assert rms_angle(blind_carrier(samples, constellation, 257, sweeps=False), carrier, constellation.symmetry) < 0.05


@over_seeds
@pytest.mark.parametrize("modulation", ["bpsk", "qpsk"])
def test_a_sweep_is_followed(seed, modulation):
    constellation, carrier = CONSTELLATIONS[modulation], turned(wandering(5000, seed), -0.015, sweep=0.03)
    samples = with_noise(points(5000, modulation, seed) * carrier, 13, seed=seed)
    assert rms_angle(blind_carrier(samples, constellation, 35, sweeps=True), carrier, constellation.symmetry) < 0.06
