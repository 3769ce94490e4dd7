"""`equalize` with points, priors, any number of labels, and constellations that turn."""

import numpy as np
import pytest
from scipy.stats import norm

from chance import draws, over_seeds
from radio import random_labels, waveform, with_noise, wrong_bits
from unsmear import CONSTELLATIONS, Equalizer, UnsmearError, equalize
from unsmear.references.patterns import interpret
from unsmear.training.block_filter import blind_decisions

GNU_RADIO_QPSK = np.array([-1 - 1j, 1 - 1j, -1 + 1j, 1 + 1j])
LINEAR = {"structure": "linear", "taps": 16, "feedback_taps": 5}  # the kernels of the equalizer's own tests


def test_255_is_a_label_of_256_points_and_otherwise_unknown():
    labels = random_labels(8000, "256qam").astype(int)
    samples = with_noise(CONSTELLATIONS["256qam"].points[labels], 40)
    result = equalize(samples, np.where(np.arange(8000) < 6000, labels, -1), modulation="256qam", **LINEAR)
    assert 255 in labels[2000:6000]
    assert (result.after.bits, result.after.bit_errors) == (4000 * 8, 0)
    assert interpret(np.tile([0, 3, 255, 1], 4), CONSTELLATIONS["qpsk"]).labels[2] == -1


@over_seeds(1)
def test_shaped_qam_has_a_true_snr_and_gmi_from_points_that_lack_the_corners(seed):
    square = CONSTELLATIONS["64qam"]
    priors = np.exp(-5 * abs(square.points) ** 2, dtype=float)
    priors /= priors.sum()
    labels = draws(seed).choice(64, 12_000, p=priors)
    labels = labels[abs(square.points[labels]) < 1.5]
    points = square.points / np.sqrt(priors @ abs(square.points) ** 2)
    samples = with_noise(points[labels], 15, seed=seed)
    weights, bits = priors * np.exp(-(10**1.5) * abs(samples[:, None] - points) ** 2), square.to_bits(np.arange(64))
    sent = np.where(bits[labels], weights @ bits, weights @ (1 - bits)) / weights.sum(axis=1, keepdims=True)
    result = equalize(samples, 7 * points[labels], modulation="64qam", priors=priors, **LINEAR)
    assert result.snr_db == pytest.approx(15, abs=0.5)
    assert result.metrics.gmi == pytest.approx(-priors @ np.log2(priors) + np.log2(sent).sum(axis=1).mean(), abs=0.06)


@over_seeds(3, may_fail=1)
def test_a_blind_start_opens_shaped_qam_as_a_stream_and_in_one_block(seed):
    priors = np.exp(-1.7 * abs(CONSTELLATIONS["16qam"].points) ** 2)
    equalizer = Equalizer(modulation="16qam", priors=priors / priors.sum())
    shaped = equalizer.settings.constellation
    sent = shaped.points[draws(seed).choice(16, 30_000, p=shaped.priors / shaped.priors.sum())]
    samples = with_noise(np.convolve(sent, [1, 0.3j])[:-1] * np.exp(1e-3j * np.arange(30_000)), 20, seed=seed)
    for decisions in (equalizer.process(samples).decisions, blind_decisions(samples, 1, range(30_000), shaped)):
        assert abs(np.mean(shaped.points[decisions[20_000:24_000]] / sent[20_000:24_000])) > 0.99


def test_another_label_map_is_given_recognised_or_refused():
    labels = random_labels(6000, "qpsk")
    samples = with_noise(GNU_RADIO_QPSK[labels], 20, 2)
    for modulation in (GNU_RADIO_QPSK, "qpsk"):
        result = equalize(samples, labels, modulation=modulation)
        assert np.array_equal(result.decisions[:-2], labels[:-2])
        assert any("GNU Radio" in note for note in result.notes) == isinstance(modulation, str)
    points, labels = CONSTELLATIONS["16apsk"].points, random_labels(6000, "16apsk")
    with pytest.raises(UnsmearError, match="fits the recording only in part"):
        equalize(with_noise(points[[1, 0, *range(2, 16)]][labels], 25), labels, modulation=points)


@pytest.mark.parametrize("size", [3, 6])
@over_seeds(2)
def test_any_number_of_levels_has_the_errors_of_theory_in_the_digits_of_its_labels(size, seed):
    labels, levels = draws(seed).integers(size, size=20_000, dtype=np.uint8), 2.0 * np.arange(size)
    deviation = 0.4
    samples = levels[labels] + deviation * with_noise(np.zeros(20_000), 0, seed=seed)
    result = equalize(samples, levels[labels], modulation=levels, **LINEAR)
    assert (result.decisions.max(), result.llrs.shape[1]) == (size - 1, (size - 1).bit_length())
    assert result.after.bit_errors == wrong_bits(result.decisions[2000:], labels[2000:])
    expected = 2 * (1 - 1 / size) * norm.sf(1 / deviation) * 18_000
    assert result.metrics.symbol_errors == pytest.approx(expected, rel=0.35)
    assert 0.9 * np.log2(size) < result.metrics.gmi < np.log2(size)
    with pytest.raises(UnsmearError, match=f"bits do not fill {size} labels"):
        equalize(samples, "prbs15", modulation=levels)


@pytest.mark.parametrize("ratio", [1, 3.3])
@pytest.mark.parametrize(("name", "still", "spin"), [("pi/2-bpsk", "bpsk", 1 / 4), ("PI/4-QPSK", "qpsk", 1 / 8)])
@over_seeds(1)
def test_a_constellation_that_turns_is_no_carrier_offset(name, still, spin, ratio, seed):
    labels, settings = random_labels(8000, still, seed), {"modulation": name}
    sent = CONSTELLATIONS[still].points[labels] * np.exp(2j * np.pi * spin * np.arange(8000))
    sent = np.convolve(sent, [1, 0.3j])[:8000]
    if ratio > 1:
        sent, settings = waveform(sent, ratio, ppm=200, start=0), settings | {"sample_rate": ratio, "symbol_rate": 1}
    samples, equalizer = with_noise(sent, 20, ratio, seed), Equalizer(**settings)
    equalizer.process(samples[:1001], labels[: 8000 if ratio > 1 else 1001])
    equalizer = Equalizer.from_bytes(equalizer.to_bytes())
    equalizer.process(samples[1001:], None if ratio > 1 else labels[1001:])
    for metrics in (equalizer.metrics, equalize(samples, labels, **settings).metrics):
        assert metrics.bit_errors == 0 < metrics.bits
        assert abs(metrics.carrier_offset) < 1e-3


@pytest.mark.parametrize("modulation", ["pam4", "16qam"])
def test_a_reference_may_have_a_boosted_preamble_and_padding(modulation):
    labels, points = random_labels(8000, modulation), CONSTELLATIONS[modulation].points
    preamble = 1.8 * CONSTELLATIONS["qpsk" if np.iscomplexobj(points) else "bpsk"].points[labels[:128] % 2]
    sent = np.pad(np.append(preamble, points[labels]), (50, 200))
    result = equalize(with_noise(sent, 28), 5 * sent, modulation=modulation, **LINEAR)
    assert (result.offset, result.after.bit_errors) == (0, 0)
    assert result.after.bits == pytest.approx(6000 * CONSTELLATIONS[modulation].bits, abs=16)
    assert np.array_equal(result.decisions[178:-200], labels)
