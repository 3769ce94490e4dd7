"""Several antennas and two polarisations, against NumPy and theory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special, stats

from chance import over_seeds
from unsmear import EqualizerSettings, Link, LinkSettings, simulate, sweep
from unsmear.analysis.bounds import optimum_ber
from unsmear.analysis.plots import simulation_figure
from unsmear.analysis.runs import suited

POLARISED = {"inputs": 2, "outputs": 2, "modulation": "qpsk"}
TAPS = [0.5, 1j, -0.2]


def send(link, count):
    """The samples, and the points that were sent."""
    samples, labels = link.generate(count)
    return samples, link.settings.constellation.points[labels]


def fit(sent, samples):
    """The matrix that best takes rows of `sent` to rows of `samples`, and what it leaves."""
    matrix = np.linalg.lstsq(sent, samples)[0]
    return matrix.T, samples - sent @ matrix


def covariance(columns):
    return columns.T @ columns.conj() / len(columns)


@pytest.mark.parametrize("count", [0, 1, 5])
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (2, 1), (8, 1), (2, 2)])
def test_streams_are_columns_and_one_has_no_such_axis(inputs, outputs, count):
    samples, labels = Link(inputs=inputs, outputs=outputs, complex_samples=True).generate(count)
    assert (samples.dtype, samples.shape) == (np.complex64, (count, inputs) if inputs > 1 else (count,))
    assert (labels.dtype, labels.shape) == (np.uint8, (count, outputs) if outputs > 1 else (count,))


def test_the_first_antenna_is_the_link_of_one_input():
    settings = {"fading": 0.001, "linewidth": 1e-4, "seed": 4}
    (one, labels), (three, same) = (Link(inputs=inputs, **settings).generate(3000) for inputs in (1, 3))
    np.testing.assert_array_equal(three[:, 0], one)
    np.testing.assert_array_equal(same, labels)


@over_seeds(3, may_fail=1)
def test_each_antenna_has_the_same_paths_at_its_own_phases_and_its_own_noise(seed):
    samples, sent = send(Link(channel=TAPS, inputs=8, snr_db=20, seed=seed), 50_000)
    taps, noise = fit(np.column_stack([np.roll(sent, lag) for lag in range(3)])[2:], samples[2:])
    np.testing.assert_allclose(abs(taps), np.tile(np.abs(TAPS), (8, 1)), atol=0.002)
    assert stats.kstest(np.angle(taps[1:] / TAPS).ravel(), stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 1e-3
    np.testing.assert_allclose(covariance(noise) / 0.0129, np.eye(8), atol=0.02)


@pytest.mark.parametrize("antennas", [2, 4])
@over_seeds(2)
def test_combining_fading_antennas_gives_the_textbooks_diversity(antennas, seed):
    link = Link(channel=[1], inputs=antennas, fading=0.05, snr_db=0, seed=seed)
    clean, sent = send(Link(link.settings, snr_db=200), 400_000)
    combined = np.sum(link.generate(len(sent))[0] * (clean / sent[:, None]).conj(), axis=1)
    single, others = (1 - 0.5**0.5) / 2, np.arange(antennas)  # Proakis, maximal-ratio combining of BPSK
    theory = single**antennas * np.sum(special.comb(antennas - 1 + others, others) * (1 - single) ** others)
    assert np.mean(combined.real * sent < 0) == pytest.approx(theory, rel=0.05)


@over_seeds(3)
def test_polarisations_pass_the_channel_and_a_unitary_matrix_and_get_white_noise(seed):
    samples, sent = send(Link(channel=TAPS, snr_db=20, **POLARISED, seed=seed), 50_000)
    jones, noise = fit(np.column_stack([np.convolve(each, TAPS)[:-2] for each in sent.T])[2:], samples[2:])
    np.testing.assert_allclose(jones @ jones.conj().T, np.eye(2), atol=0.003)
    np.testing.assert_allclose(covariance(sent), np.eye(2), atol=0.02)
    np.testing.assert_allclose(covariance(noise) / 0.0129, np.eye(2), atol=0.02)


def test_the_state_of_polarisation_is_uniform_on_the_poincare_sphere():
    links = (Link(channel=[1], snr_db=200, seed=seed, **POLARISED) for seed in range(400))
    x, y = np.array([fit(*send(link, 20)[::-1])[0][:, 0] for link in links]).T
    for stokes in abs(x) ** 2 - abs(y) ** 2, 2 * (x * y.conj()).real, 2 * (x * y.conj()).imag:
        assert stats.kstest(stokes, stats.uniform(-1, 2).cdf).pvalue > 1e-3


def test_the_rotation_spins_at_its_rate_and_changes_it_without_a_jump():
    link, rates = Link(channel=[1], snr_db=200, **POLARISED), [0, 0.003, -0.01, 0]
    x, y = Link(link.settings).generate(len(rates) * 777)[0].T
    pieces = []
    for rate in rates:
        link.update(rotation_rate=rate)
        link = Link.from_bytes(link.to_bytes())
        pieces.append(link.generate(777)[0])
    angle = 2 * np.pi * np.cumsum([0, *np.repeat(rates, 777)[:-1]])
    expected = [np.cos(angle) * x + np.sin(angle) * y, np.cos(angle) * y - np.sin(angle) * x]
    np.testing.assert_allclose(np.concatenate(pieces).T, expected, atol=1e-5)


@pytest.mark.parametrize("streams", [POLARISED, {"inputs": 3}], ids=["polarisations", "antennas"])
def test_all_inputs_share_the_carrier(streams):
    clean, carrier = {"channel": [1], "snr_db": 200}, {"linewidth": 1e-3, "carrier_offset": 0.01}
    still, turning = (Link(**clean, **streams, **more).generate(5000)[0] for more in ({}, carrier))
    alone, sent = send(Link(**clean, **carrier), 5000)
    np.testing.assert_allclose(turning, still * (alone / sent)[:, None], atol=1e-5)


def bers(link, snr_db, **equalizer):
    with ThreadPoolExecutor(1) as executor:
        result = sweep({"default": equalizer}, [snr_db], link, curve_runs=2, max_symbols=80_000, executor=executor)
    assert result.curves[0].mse.shape == (3000,)
    return {point.name: point.ber for point in result.points}


def white_noise_ber(snr_db):
    """Of QPSK."""
    return special.ndtr(-(10 ** (snr_db / 20)))


def test_polarisations_are_swept_beside_the_theory_of_white_noise():
    found = bers(POLARISED | {"channel": [1]}, 7)
    assert found["optimum"] == pytest.approx(white_noise_ber(7), rel=0.08)
    assert white_noise_ber(7.1) < found["default"] < white_noise_ber(6.3)
    assert optimum_ber(LinkSettings(**POLARISED, channel=[1], snr_db=7)) == pytest.approx(white_noise_ber(7), rel=0.08)


def test_two_antennas_are_swept_beside_a_bound_that_is_3_db_better_than_one():
    found = bers({"modulation": "qpsk", "inputs": 2, "channel": [1]}, 4)
    assert found["matched filter"] == pytest.approx(white_noise_ber(7.01), rel=0.08)
    assert white_noise_ber(7.1) < found["default"] < white_noise_ber(6.3)


@over_seeds(3)
def test_a_blind_start_is_scored_whichever_polarisation_comes_first(seed):
    assert bers(POLARISED | {"channel": [1], "seed": seed}, 20, training_symbols=0)["default"] < 0.1


def test_a_simulation_scores_both_polarisations_and_is_drawn():
    result = simulate(link=POLARISED | {"channel": [1], "snr_db": 7, "pilot_symbols": 12}, symbols=26_000)
    assert result.metrics.bits == pytest.approx(24_000 * 0.75 * 4, abs=100)
    assert white_noise_ber(7.2) < result.metrics.ber < white_noise_ber(6.3)
    assert [len(axes.lines) for axes in simulation_figure(result).axes[:2]] == [2, 2]


def test_labels_follow_their_priors_however_the_stream_is_split():
    points, priors = [-3, -1, 1, 3j], [0.001, 0.6, 0.3, 0.099]
    samples, labels = Link(modulation=points, priors=priors, channel=[0.6, 0.8], snr_db=200).generate(200_000)
    assert stats.chisquare(np.bincount(labels), np.multiply(priors, len(labels))).pvalue > 1e-3
    assert np.mean(abs(samples) ** 2) == pytest.approx(1, rel=0.02)
    link = Link(modulation=points, priors=priors, channel=[0.6, 0.8], snr_db=200)
    pieces = [link.generate(1001)[0], Link.from_bytes(link.to_bytes()).generate(999)[0]]
    np.testing.assert_array_equal(np.concatenate(pieces), samples[:2000])


def test_a_shaped_link_hands_its_priors_on_and_has_no_bound_that_ignores_them():
    link = LinkSettings(modulation="qpsk", priors=[0.4, 0.3, 0.2, 0.1])
    assert suited(EqualizerSettings(), link).constellation is link.constellation
    assert optimum_ber(link) is None
