import json
import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from chance import over_seeds
from unsmear import Link, LinkSettings, UnsmearError
from unsmear.constellation import CONSTELLATIONS
from unsmear.link.settings import CHANNELS

EVERYTHING = {
    "channel": [0.2j, 1, 0.3 + 0.3j],
    "modulation": "16qam",
    "distortion": "folded",
    "drift_to": "proakis-c",
    "drift_period": 700,
    "carrier_offset": -0.013,
    "seed": 9,
}
MOVING = EVERYTHING | {"fading": 0.003, "linewidth": 1e-4}
AMPLIFIED = MOVING | {"distortion": "amplifier", "after": [1, 0.5j, *[0] * 300, 0.2]}
ANTENNAS = MOVING | {"inputs": 3}
POLARISATIONS = MOVING | {"inputs": 2, "outputs": 2, "rotation_rate": 0.0007}
DISTORTIONS = {
    "cubic": lambda x: x + 0.2 * x**2 - 0.1 * x**3,
    "saturating": np.tanh,
    "folded": lambda x: x + 0.2 * x**2 - 0.1 * x**3 + 0.5 * np.cos(np.pi * x),
}


def filtered(labels, taps, modulation="bpsk"):
    return np.convolve(CONSTELLATIONS[modulation].points[labels], taps)[: len(labels)]


@pytest.mark.parametrize("modulation", CONSTELLATIONS)
@pytest.mark.parametrize("taps", [[30, -40, 0, 5], [0.2j, 1, 0.3 + 0.3j]], ids=["real", "complex"])
def test_samples_are_the_convolution_plus_noise_of_the_stated_power(modulation, taps):
    samples, labels = Link(channel=taps, modulation=modulation, snr_db=10).generate(100_000)
    clean = filtered(labels, taps, modulation)
    assert np.iscomplexobj(samples) == np.iscomplexobj(clean)
    assert np.var(samples - clean) == pytest.approx(np.linalg.norm(taps) ** 2 / 10, rel=0.02)
    assert stats.chisquare(np.bincount(labels, minlength=len(CONSTELLATIONS[modulation].points))).pvalue > 1e-3


@pytest.mark.parametrize("name", DISTORTIONS)
def test_distortion_acts_on_each_rail_at_unit_power(name):
    samples, labels = Link(channel=[3, 4], modulation="64qam", distortion=name, snr_db=200).generate(3000)
    clean, distort = filtered(labels, [0.6, 0.8], "64qam"), DISTORTIONS[name]
    np.testing.assert_allclose(samples / 5, distort(clean.real) + 1j * distort(clean.imag), atol=3e-6)


def test_the_amplifier_bends_modulus_and_phase():
    samples, labels = Link(channel=[3, 4], modulation="64qam", distortion="amplifier", snr_db=200).generate(3000)
    clean = filtered(labels, [0.6, 0.8], "64qam")
    drive = abs(clean) ** 2 / 2
    np.testing.assert_allclose(abs(samples / 5), abs(clean) / (1 + drive**2) ** 0.25, atol=3e-6)
    np.testing.assert_allclose(np.angle(samples / clean, deg=True), 30 * drive / (1 + drive), atol=1e-3)


@pytest.mark.parametrize("moving", [{}, {"fading": 0.01, "drift_to": "proakis-c", "drift_period": 700}], ids=str)
@pytest.mark.parametrize("after", [[7, -2j, 0, 3], "proakis-a"], ids=str)
def test_after_filters_what_the_distortion_gives(after, moving):
    settings = {"channel": [3, 4], "modulation": "16qam", "distortion": "cubic", "snr_db": 200} | moving
    taps = np.array(CHANNELS[after] if isinstance(after, str) else after)
    expected = np.convolve(Link(**settings).generate(3000)[0], taps / np.linalg.norm(np.convolve(taps, [0.6, 0.8])))
    np.testing.assert_allclose(Link(**settings, after=after).generate(3000)[0], expected[:3000], atol=3e-5)


@over_seeds(2)
def test_the_snr_is_that_of_both_filters_in_a_row(seed):
    settings = {"channel": [3, 4], "after": [10, 9, 5], "seed": seed}
    clean, noisy = (Link(**settings, snr_db=snr_db).generate(100_000)[0] for snr_db in (200, 10))
    assert np.var(clean) / np.var(noisy - clean) == pytest.approx(10, rel=0.03)


def test_drift_glides_between_two_channels_at_constant_power():
    samples, labels = Link(channel=[0.6, 0.8], drift_to=[3, 0, -4], drift_period=1000, snr_db=200).generate(3000)
    share = np.sin(np.pi * np.arange(3000) / 1000)[:, None] ** 2
    taps = (1 - share) * [0.6, 0.8, 0] + share * [0.6, 0, -0.8]
    delayed = np.transpose([filtered(labels, impulse) for impulse in np.eye(3)])
    np.testing.assert_allclose(samples, (taps * delayed).sum(axis=1) / np.linalg.norm(taps, axis=1), atol=3e-6)


def test_carrier_phase_is_unbroken_by_changes_of_offset():
    link = Link(channel=[1], carrier_offset=0.013, snr_db=200)
    offsets, turned = [0.013, -0.2, 0], []
    for offset in offsets:
        link.update(carrier_offset=offset)
        samples, labels = link.generate(1234)
        turned.append(samples / CONSTELLATIONS["bpsk"].points[labels])
    turns = np.append(0, np.cumsum(np.repeat(offsets, 1234))[:-1])
    np.testing.assert_allclose(np.concatenate(turned), np.exp(2j * np.pi * turns), atol=3e-6)


def test_noise_is_gaussian_into_the_tails():
    link, limits, blocks, size = Link(channel=[1], snr_db=0), np.array([3, 4, 4.5, 5]), 50, 10**6
    beyond = 0
    for _ in range(blocks):
        samples, labels = link.generate(size)
        noise = abs(samples - CONSTELLATIONS["bpsk"].points[labels])
        beyond += (noise[noise > 3, None] > limits).sum(axis=0)
    expected = 2 * stats.norm.sf(limits) * blocks * size
    assert (abs(beyond - expected) < 3.5 * np.sqrt(expected)).all()


@over_seeds(3, may_fail=1)
def test_noise_is_white_and_independent_of_the_symbols(seed):
    samples, labels = Link(channel=[1], snr_db=0, complex_samples=True, seed=seed).generate(200_000)
    symbols = CONSTELLATIONS["bpsk"].points[labels]
    noise = (samples - symbols) * np.sqrt(2)
    assert stats.kstest(np.r_[noise.real, noise.imag], "norm").pvalue > 1e-3
    series = [noise.real, noise.imag, noise.real**2, noise.imag**2, symbols]
    correlation = np.corrcoef([np.roll(values, lag) for values in series for lag in range(10)])
    deviations = 1 + (np.sqrt(5) - 1) * np.pad(np.eye(40, k=20) + np.eye(40, k=-20), (0, 10))  # of x with its square
    assert (abs(correlation - np.eye(50)) / deviations).max() < 4.5 / np.sqrt(len(labels))


@pytest.mark.parametrize(
    "settings",
    [{}, EVERYTHING, MOVING, {"fading": 0.1}, AMPLIFIED, ANTENNAS, POLARISATIONS],
    ids=["default", "everything", "moving", "flutter", "amplified", "antennas", "polarisations"],
)
def test_any_split_and_any_restore_give_the_same_stream(settings):
    link, pieces = Link(**settings), []
    for size in [0, 1, 1, 2, 7, 1023, 1024, 1025, *np.random.default_rng(0).integers(300, size=20)]:
        pieces.append(link.generate(size))
        link = Link.from_bytes(link.to_bytes())
    for whole, parts in zip(Link(**settings).generate(link.symbols), zip(*pieces, strict=True), strict=True):
        np.testing.assert_array_equal(whole, np.concatenate(parts))


def test_a_change_takes_effect_at_the_next_symbol():
    link = Link()
    link.generate(501)
    link.update(channel="proakis-a", snr_db=7)
    np.testing.assert_array_equal(link.generate(99)[0], Link(channel="proakis-a", snr_db=7).generate(600)[0][501:])


def test_seeds_give_unrelated_streams():
    first, second = (Link(seed=seed, snr_db=0).generate(100_000)[0] for seed in (0, 1))
    assert max(abs(np.corrcoef(first, np.roll(second, lag))[0, 1]) for lag in range(-16, 17)) < 0.02


def test_a_processor_without_vector_extensions_gives_the_same_bits():
    links = [POLARISATIONS, AMPLIFIED]
    script = f"import sys, unsmear\nfor one in {links}: sys.stdout.buffer.write(unsmear.Link(**one).generate(5000)[0])"
    variables = os.environ | {"NUMBA_CPU_NAME": "generic"}
    generic = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, check=True).stdout
    assert generic == b"".join(Link(**link).generate(5000)[0].tobytes() for link in links)


@pytest.mark.parametrize("channel", ["1, 0.5-2j", [1, 0.5 - 2j], np.array([1, 0.5 - 2j]), [1, [0.5, -2]]], ids=str)
def test_complex_taps_become_pairs_in_json(channel):
    assert json.loads(LinkSettings(channel=channel).model_dump_json())["channel"] == [1, [0.5, -2]]


@pytest.mark.parametrize("name", CHANNELS)
def test_named_channels_have_unit_gain(name):
    assert Link(channel=name, snr_db=200).generate(100_000)[0].var() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"channel": []}, "1 to 512 taps"),
        ({"channel": [1] * 513}, "1 to 512 taps"),
        ({"channel": [0, 0]}, "not all zero"),
        ({"channel": [1, float("nan")]}, "finite"),
        ({"channel": [10**400]}, "expected taps"),
        ({"channel": [[1, 2, 3]]}, "expected taps"),
        ({"channel": 1}, "expected taps"),
        ({"drift_to": "proakis-d"}, "proakis-c"),
        ({"snr_db": float("inf")}, "snr_db"),
        ({"snr": 3}, "snr"),
        ({"modulation": "pam4"}, "cannot change"),
        ({"modulation": "pi/2-bpsk"}, "carrier_offset=0.25"),
        ({"seed": 1}, "cannot change"),
        ({"carrier_offset": 0.01}, "complex_samples"),
        ({"fading": 0.001}, "complex_samples"),
        ({"distortion": "amplifier"}, "complex_samples"),
        ({"after": [1, 1j]}, "complex_samples"),
        ({"after": [0]}, "not all zero"),
        ({"linewidth": 0.001}, "complex_samples"),
        ({"inputs": 2}, "cannot change"),
        ({"inputs": 9}, "inputs"),
        ({"outputs": 2}, "need 2 inputs"),
        ({"rotation_rate": 0.01}, "two polarisations"),
        ({"fading": 2}, "fading"),
        ({"linewidth": -1}, "linewidth"),
        ({"pilot_symbols": 48}, "less than pilot_period"),
    ],
)
def test_a_bad_change_names_its_cause_and_changes_nothing(changes, cause):
    link = Link()
    before = link.to_bytes()
    with pytest.raises(ValueError, match=cause):
        link.update(**changes)
    assert link.to_bytes() == before


@pytest.mark.parametrize("count", [-1, 1e3, None])
def test_a_bad_count_is_refused(count):
    with pytest.raises(UnsmearError, match="count"):
        Link().generate(count)


@pytest.mark.parametrize(
    "fault",
    [{"version": 2}, {"symbols": -1}, {"carrier_phase": 1}, {"fading_onset": 5}, {"glide_end": 9}, {"settings": None}],
    ids=str,
)
def test_bad_saved_state_is_refused(fault):
    with pytest.raises(UnsmearError, match="not a saved link"):
        Link.from_bytes(json.dumps(json.loads(Link().to_bytes()) | fault).encode())
