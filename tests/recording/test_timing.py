"""The clock of signals whose power has no line at the symbol rate."""

import numpy as np
import pytest
import scipy.special

from chance import draws, over_seeds
from radio import random_labels, waveform, with_noise
from unsmear import equalize
from unsmear.constellation import CONSTELLATIONS

PAM4 = {"modulation": "pam4", "structure": "linear"}


def narrow(ratio, ppm, seed=0):
    """PAM-4 with a null at half the symbol rate, and its labels."""
    labels = random_labels(16_000, "pam4", seed)
    duobinary = np.convolve(CONSTELLATIONS["pam4"].points[labels], [0.72, 0.69])[: len(labels)]
    return with_noise(waveform(duobinary, ratio, rolloff=0.02, ppm=ppm, drift_ppm=20), 27, ratio, seed), labels


@pytest.mark.parametrize(
    ("ratio", "ppm", "rates"),
    [(2.56, 250, {"sample_rate": 2.56, "symbol_rate": 1}), (2, -150, {"samples_per_symbol": 2})],
)
@over_seeds(1)
def test_a_signal_without_excess_bandwidth(ratio, ppm, rates, seed):
    result = equalize(*narrow(ratio, ppm, seed=seed), **PAM4, **rates)
    assert result.clock_offset == pytest.approx(ppm + 10, abs=10)
    assert (result.slips, result.after.bits) == ((), pytest.approx(28_000, abs=8))
    assert result.after.ber < 3e-4


def test_scored_symbols_do_not_steer_the_clock():
    samples, labels = narrow(2, 80)
    spoilt = labels.copy()
    spoilt[2100::50] ^= 1
    first, second = (equalize(samples, sent, samples_per_symbol=2, **PAM4) for sent in (labels, spoilt))
    assert first.clock_offset == pytest.approx(90, abs=10)
    assert np.array_equal(first.soft, second.soft)


@over_seeds(1)
def test_symbols_before_a_late_preamble_are_timed_too(seed):
    samples, labels = narrow(2, 60, seed=seed)
    result = equalize(samples, labels[12_000:14_000], samples_per_symbol=2, **PAM4)
    assert np.mean(np.roll(result.decisions, 12_000 - result.offset)[8:15_990] != labels[8:15_990]) < 1e-3


@over_seeds(1)
def test_offset_qpsk_comes_close_to_theory(seed):
    labels = random_labels(16_000, "qpsk", seed=seed)
    points = CONSTELLATIONS["qpsk"].points[labels]
    rails = [
        waveform(rail, 3, ppm=-200, start=start)[:47_900] for rail, start in ((points.real, 0), (points.imag, 0.5))
    ]
    samples = with_noise((rails[0] + 1j * rails[1]) * np.exp(2j * np.pi * draws(seed).random()), 8, power=3, seed=seed)
    result = equalize(samples, labels, modulation="qpsk", structure="linear", sample_rate=3, symbol_rate=1)
    assert result.clock_offset == pytest.approx(-200, abs=10)
    assert result.after.ber < 1.6 * scipy.special.ndtr(-(10 ** (8 / 20)))


@over_seeds(1)
def test_under_dispersion_the_rates_cost_no_more_than_the_true_clock(seed):
    labels = random_labels(16_000, "qpsk", seed=seed)
    clean = waveform(CONSTELLATIONS["qpsk"].points[labels], 2, rolloff=0.1, start=0)
    dispersed = np.fft.ifft(np.fft.fft(clean) * np.exp(120j * np.fft.fftfreq(len(clean)) ** 2))
    samples, rates = with_noise(dispersed, 8, power=2, seed=seed), {"sample_rate": 2, "symbol_rate": 1}
    true, found = (
        equalize(samples, labels, modulation="qpsk", **given) for given in ({"samples_per_symbol": 2}, rates)
    )
    assert found.after.ber < 1.2 * true.after.ber < 2 * scipy.special.ndtr(-(10 ** (8 / 20)))
