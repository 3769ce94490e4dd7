"""`equalize` with points, priors and 256 labels."""

import numpy as np
import pytest

from chance import draws, over_seeds
from radio import random_labels, with_noise
from unsmear import CONSTELLATIONS, UnsmearError, equalize
from unsmear.recording.references import interpret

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
