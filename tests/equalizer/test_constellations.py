"""Named constellations, points in any order, and priors."""

import numpy as np
import pytest

from chance import over_seeds
from radio import with_noise
from streams import MILD_COMPLEX, smeared, whole
from unsmear import CONSTELLATIONS, Constellation, Equalizer

GNU_RADIO_QPSK = [-1 - 1j, 1 - 1j, -1 + 1j, 1 + 1j]


def link(points, count, snr_db, priors=None, channel=MILD_COMPLEX, seed=0):
    labels = np.random.default_rng(seed).choice(len(points), count, p=priors)
    clean = np.convolve(np.asarray(points)[labels], channel)[:count]
    return with_noise(clean, snr_db, np.var(clean), seed), labels


@pytest.mark.parametrize("name", CONSTELLATIONS)
def test_a_named_constellation_has_unit_power_and_nearly_gray_labels(name):
    points = CONSTELLATIONS[name].points
    assert (np.mean(abs(points) ** 2), abs(points.mean())) == pytest.approx((1, 0), abs=1e-6)
    gaps = abs(points[:, None] - points) + 9 * np.eye(len(points))
    one, other = np.nonzero(gaps < 1.01 * gaps.min(axis=1))
    assert np.bitwise_count(one ^ other).mean() <= (1.3 if name in ("32qam", "32apsk") else 1)


@pytest.mark.parametrize(
    ("points", "channel"), [(GNU_RADIO_QPSK, MILD_COMPLEX), ([0, 5, 10, 15], (0.2, 1, 0.3))], ids=["qpsk", "unipolar"]
)
@over_seeds(3)
def test_points_in_any_order_and_at_any_scale(points, channel, seed):
    samples, labels = link(points, 6000, 28, channel=channel, seed=seed)
    equalizer = Equalizer(modulation=points)
    decisions, soft = whole(equalizer, samples, labels[:2000])
    np.testing.assert_array_equal(decisions[2000:-5], labels[2000:-5])
    twin = Equalizer.from_bytes(Equalizer(modulation=Constellation.of(points)).to_bytes())
    np.testing.assert_array_equal(whole(twin, samples, np.array(points)[labels[:2000]] * 1.0)[1], soft)


def test_255_is_a_label_of_256_points():
    samples, labels = link(CONSTELLATIONS["256qam"].points, 8000, 40)
    equalizer = Equalizer(modulation="256qam", structure="linear", taps=15)
    equalizer.process(samples, np.where(np.arange(8000) < 5000, labels, -1))
    assert 255 in labels[2000:5000]
    assert (equalizer.metrics.bits, equalizer.metrics.bit_errors) == (3000 * 8, 0)


@over_seeds(5, may_fail=2)
def test_shaped_qam_has_a_true_snr_and_the_information_of_exact_llrs(seed):
    square = CONSTELLATIONS["64qam"]
    priors = np.exp(-2.5 * abs(square.points) ** 2, dtype=float)
    priors /= priors.sum()
    points = square.points / np.sqrt(priors @ abs(square.points) ** 2)
    samples, labels = link(points, 30_000, 17, priors, [1], seed=seed)
    weights, bits = priors * np.exp(-(10**1.7) * abs(samples[:, None] - points) ** 2), square.to_bits(np.arange(64))
    sent = np.where(bits[labels], weights @ bits, weights @ (1 - bits)) / weights.sum(axis=1, keepdims=True)
    equalizer = Equalizer(modulation="64qam", priors=priors, llrs=True, structure="linear", taps=15)
    whole(equalizer, samples, labels)
    metrics = equalizer.metrics
    assert (metrics.locked, metrics.snr_db) == (True, pytest.approx(17, abs=0.5))
    assert metrics.gmi == pytest.approx(-priors @ np.log2(priors) + np.log2(sent).sum(axis=1).mean(), abs=0.06)
    assert metrics.symbol_errors < 1.15 * np.sum((weights.argmax(axis=1) != labels)[2000:])


@over_seeds(5, may_fail=2)
def test_a_trellis_uses_the_priors(seed):
    samples, labels = link([-1.0, 1.0], 60_000, 5, [0.8, 0.2], [1], seed=seed)
    told, untold = (whole(Equalizer(priors=priors), samples, labels[:2000])[0] for priors in ([0.8, 0.2], None))
    best = samples > 0.64 * 10**-0.5 * np.log(4) / 2
    assert np.sum(told != labels) < min(1.1 * np.sum(best != labels), np.sum(untold != labels))


@over_seeds(6)
def test_the_radius_directed_rule_leaves_less_error_than_cma(seed):
    samples = link(CONSTELLATIONS["16qam"].points, 40_000, 35, seed=seed)[0]
    errors = {}
    for rule in ("cma", "rde"):
        equalizer = Equalizer(structure="linear", rule=rule, modulation="16qam")
        equalizer.set_mode("blind")
        equalizer.process(samples)
        errors[rule] = equalizer.metrics.mse
    assert errors["rde"] < 0.7 * errors["cma"] < 0.01


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"modulation": "17qam"}, "use one of bpsk"),
        ({"modulation": [1]}, "2 to 256 points, not 1"),
        ({"modulation": [1, 1j, -1, 1]}, "labels 0 and 3 coincide"),
        ({"modulation": [1, np.nan]}, "finite"),
        ({"priors": [0.5, 0.6]}, "sum to one"),
        ({"priors": [1.5, -0.5]}, "above zero"),
        ({"priors": [0.25] * 4}, "4 values for 2 points"),
        ({"modulation": "256qam", "detector": "trellis"}, "too large for a trellis"),
    ],
    ids=str,
)
def test_what_is_no_constellation_is_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        Equalizer(**settings)


@pytest.mark.parametrize("size", [1, 7, 40, 400])
def test_signs_are_not_taken_for_ones_and_unknowns_in_blocks_of_any_size(size):
    samples, labels = smeared(400, 20)
    signs, equalizer = 2 * labels.astype(int) - 1, Equalizer()
    for at in range(0, 400, size):
        saved = equalizer.to_bytes()
        equalizer = Equalizer.from_bytes(saved)
        try:
            equalizer.process(samples[at : at + size], signs[at : at + size].tolist())
        except ValueError as error:
            cause = str(error)
            break
    assert "pass signs as floats" in cause
    assert equalizer.samples_taken < 100
    assert equalizer.to_bytes() == saved


def test_ones_and_unknowns_are_labels_once_the_stream_has_held_a_zero():
    samples, labels = smeared(3000, 20)
    equalizer = Equalizer()
    equalizer.process(samples[:2000], labels[:2000])
    equalizer.process(samples[2000:], np.where(labels[2000:] == 1, 1, -1))
    equalizer.flush()
    assert (equalizer.metrics.bits, equalizer.metrics.bit_errors) == (labels[2000:].sum(), 0)
