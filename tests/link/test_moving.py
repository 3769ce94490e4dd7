"""Fading and phase noise against theory, and their pilots."""

import hashlib

import numpy as np
import pytest
from scipy import signal, stats

from chance import over_seeds
from unsmear import Equalizer, Link
from unsmear.constellation import CONSTELLATIONS

CLEAN = {"channel": [1], "snr_db": 200}


def gains(link, count):
    """Of a clean link with one tap."""
    samples, labels = link.generate(count)
    return samples / CONSTELLATIONS[link.settings.modulation].points[labels]


def correlation(first, second, lag=0):
    return np.mean(first[lag:] * second[: len(second) - lag].conj(), dtype=complex)


@pytest.mark.parametrize("spread", [0.002, 0.02, 0.1])
def test_the_doppler_spectrum_is_gaussian_and_the_spread_is_twice_its_deviation(spread):
    fades = gains(Link(fading=spread, **CLEAN), round(4000 / spread))
    frequency, power = signal.welch(
        fades, window="blackmanharris", nperseg=round(40 / spread), detrend=False, return_onesided=False
    )
    assert np.sqrt(np.average(frequency**2, weights=power)) == pytest.approx(spread / 2, rel=0.02)
    down_to_50_db = abs(frequency) < 2.4 * spread
    theory = stats.norm.pdf(frequency[down_to_50_db], scale=spread / 2)
    assert abs(10 * np.log10(power[down_to_50_db] / theory)).max() < 1.2
    assert power[abs(frequency) > 3.5 * spread].sum() < 1e-8 * power.sum()


@pytest.mark.parametrize("modulation", ["bpsk", "16qam"])
def test_a_tap_is_rayleigh_and_fades_as_often_as_rice_says(modulation):
    spread, level = 0.01, 0.3
    fades = gains(Link(fading=spread, modulation=modulation, **CLEAN), 2_000_000)
    envelope, far_apart = abs(fades), fades[::200]
    assert stats.kstest(abs(far_apart), stats.rayleigh(scale=0.5**0.5).cdf).pvalue > 1e-3
    assert stats.kstest(np.angle(far_apart), stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 1e-3
    falls = np.mean((envelope[:-1] >= level) & (envelope[1:] < level))
    assert falls == pytest.approx(np.sqrt(np.pi) * spread * level * np.exp(-(level**2)), rel=0.04)


def test_taps_fade_independently_each_with_its_own_mean_power():
    taps, count = np.array([3, 0, 1j, -2]), 400_000
    delayed, paths = [], []
    for lag in np.flatnonzero(taps):
        alone, labels = Link(channel=taps * (np.arange(4) == lag), fading=0.02, snr_db=200).generate(count)
        delayed.append(alone)
        paths.append((alone / np.roll(CONSTELLATIONS["bpsk"].points[labels], lag))[4:])
    covariance = np.array([[correlation(one, other) for one in paths] for other in paths])
    np.testing.assert_allclose(covariance / np.outer([3, 1, 2], [3, 1, 2]), np.eye(3), atol=0.03)
    noise = Link(channel=taps, fading=0.02, snr_db=10).generate(count)[0] - sum(delayed)
    assert np.var(noise) == pytest.approx(1.4, rel=0.01)


def test_a_spread_of_zero_holds_a_rayleigh_draw_for_each_seed():
    fades = np.array([gains(Link(fading=0, seed=seed, **CLEAN), 2) for seed in range(500)])
    np.testing.assert_allclose(fades[:, 0], fades[:, 1], atol=1e-6)
    assert stats.kstest(abs(fades[:, 0]) ** 2, "expon").pvalue > 1e-3


@over_seeds(5)
def test_fading_sets_in_and_changes_pace_without_a_jump(seed):
    link, spreads, pieces = Link(complex_samples=True, seed=seed, **CLEAN), [None, 1e-4, 1e-3, 0, 3e-4], []
    for spread in spreads:
        link.update(fading=spread)
        link = Link.from_bytes(link.to_bytes())
        pieces.append(gains(link, 5001))
    steps = abs(np.diff(np.concatenate(pieces), prepend=1)).reshape(len(spreads), -1)
    for spread, step in zip(spreads, steps[:, 1:], strict=True):
        rms_step = np.pi * (spread or 0)
        assert rms_step / 10 <= step.max() < 4 * rms_step + 1e-4
    assert steps[:, 0].max() < 4 * np.pi * 1e-3


@pytest.mark.parametrize("after", [None, [1] * 200], ids=["plain", "after"])
def test_fading_that_has_just_set_in_is_the_same_for_any_split(after):
    whole, split = (Link(modulation="qpsk", after=after) for _ in range(2))
    for link in whole, split:
        link.generate(77)
        link.update(fading=0.002)
    parts = [split.generate(31)[0] for _ in range(100)]
    np.testing.assert_array_equal(whole.generate(3100)[0], np.concatenate(parts))


@over_seeds(5)
def test_fading_ends_without_a_jump_also_when_its_end_is_called_off(seed):
    link, pieces = Link(fading=1e-4, seed=seed, **CLEAN), []
    for spread, count in (1e-4, 5000), (None, 1500), (1e-4, 700), (None, 5000), (1e-4, 100):
        link.update(fading=spread)
        link = Link.from_bytes(link.to_bytes())
        pieces.append(gains(link, count))
    assert abs(np.diff(np.concatenate(pieces))).max() < 2e-3
    np.testing.assert_allclose(pieces[3][4000:], 1, atol=1e-6)


def test_the_end_of_fading_has_pilots_and_is_the_same_for_any_split():
    whole, split = (Link(fading=0.002, carrier_offset=0.01, inputs=2) for _ in range(2))
    for link in whole, split:
        link.generate(96)
        link.update(fading=None)
    parts, marks = zip(*((split.generate(50)[0], split.pilots(50)) for _ in range(100)), strict=True)
    np.testing.assert_array_equal(whole.generate(5000)[0], np.concatenate(parts))
    expected = (np.arange(5000) % 48 >= 32) & (np.arange(5000) < 4000)
    np.testing.assert_array_equal(whole.pilots(5000), expected)
    np.testing.assert_array_equal(np.concatenate(marks[:80]), expected[:4000])
    assert marks[80:] == (None,) * 20


@over_seeds(8)
def test_an_equalizer_comes_out_of_fading_the_right_way_up(seed):
    link, equalizer = Link(complex_samples=True, seed=seed), Equalizer()
    for spread, count in (None, 3000), (1e-3, 8000), (None, 20_000):
        link.update(fading=spread)
        equalizer.process(*link.generate(count), link.pilots(count))
    assert equalizer.metrics.recent_ber < 0.01


@pytest.mark.parametrize("linewidth", [1e-6, 1e-3])
@over_seeds(3, may_fail=1)
def test_phase_noise_is_a_wiener_process(linewidth, seed):
    carrier = gains(Link(linewidth=linewidth, **CLEAN, seed=seed), 400_000)
    np.testing.assert_allclose(abs(carrier), 1, atol=1e-5)
    steps = np.angle(carrier[1:] / carrier[:-1]) / np.sqrt(2 * np.pi * linewidth)
    assert stats.kstest(steps, "norm").pvalue > 1e-3
    assert np.var(steps[:399_000].reshape(-1, 100).sum(axis=1)) == pytest.approx(100, rel=0.07)


@over_seeds(2)
def test_the_line_is_a_lorentzian_of_the_stated_width(seed):
    carrier = gains(Link(linewidth=0.01, **CLEAN, seed=seed), 1_000_000)
    for lag in 10, 30, 100:
        assert correlation(carrier, carrier, lag) == pytest.approx(np.exp(-np.pi * 0.01 * lag), abs=0.02)


def test_the_phase_stays_where_its_noise_left_it():
    link = Link(linewidth=1e-4, **CLEAN)
    last = gains(link, 20_000)[-1]
    link.update(linewidth=0)
    assert abs(last - 1) > 0.3
    np.testing.assert_allclose(gains(link, 100), last, atol=0.1)


@pytest.mark.parametrize(
    ("settings", "period"),
    [
        ({"fading": 1e-4}, [False] * 32 + [True] * 16),
        ({"linewidth": 1e-4, "pilot_period": 4}, [False, False, True, True]),
        ({"pilot_symbols": 1, "pilot_period": 5}, [False] * 4 + [True]),
    ],
)
def test_pilots_end_each_period_however_the_stream_is_split(settings, period):
    link = Link(**settings)
    marks = [link.pilots(len(link.generate(size)[1])) for size in (0, 1, 40, 7, 333)]
    np.testing.assert_array_equal(np.concatenate(marks), np.resize(period, 381))


@pytest.mark.parametrize("settings", [{}, {"carrier_offset": 0.01}, {"fading": 1e-4, "pilot_symbols": 0}], ids=str)
def test_other_links_have_no_pilots(settings):
    assert Link(**settings).pilots(0) is None


def test_a_link_saved_by_the_first_release_goes_on_with_the_same_bits():
    saved = (
        b'{"version":1,"settings":{"channel":"paper","snr_db":20.0,"modulation":"qpsk","distortion":"none","drift_t'
        b'o":"proakis-c","drift_period":40000.0,"carrier_offset":-0.02,"complex_samples":false,"seed":9,"symbol_rat'
        b'e":2000.0},"symbols":777,"carrier_phase":5718490662849969952,"drift_phase":0}'
    )
    assert hashlib.sha256(Link.from_bytes(saved).generate(5000)[0]).hexdigest()[:16] == "125f2f6f07d70deb"
