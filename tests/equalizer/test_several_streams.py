"""Antennas and polarisations, against theory."""

import numpy as np
import pytest
from scipy.special import erfc

from chance import draws, over_seeds
from radio import with_noise
from streams import mixed, resaved, smeared, whole
from unsmear import CONSTELLATIONS, Block, Equalizer

BUTTERFLY = {"modulation": "qpsk", "inputs": 2, "outputs": 2}
ANTENNAS = {"modulation": "qpsk", "inputs": 2}


def qpsk_ber(snr_db):
    return erfc(np.sqrt(10 ** (snr_db / 10) / 2)) / 2


def settled_ber(samples, labels, **settings):
    wrong = whole(Equalizer(**settings), samples, labels[:2000])[0] ^ labels
    return np.bitwise_count(wrong[15_000:-40]).mean() / 2


@pytest.mark.parametrize("motion", [{}, {"linewidth": 1e-4}, {"spin": 1e-5}], ids=str)
@over_seeds(2)
def test_a_butterfly_comes_within_a_fraction_of_a_decibel(motion, seed):
    assert qpsk_ber(9.1) < settled_ber(*mixed(80_000, 9, **motion, seed=seed), **BUTTERFLY) < qpsk_ber(8.6)


@over_seeds(3)
def test_outputs_with_lasers_of_their_own_are_followed_apart(seed):
    random, labels = draws(seed), mixed(40_000, seed=seed)[1]
    phases = np.cumsum(random.normal([0.002, -0.003], 0.02, labels.shape), axis=0)
    sent = CONSTELLATIONS["qpsk"].points[labels] * np.exp(1j * phases)
    assert settled_ber(with_noise(sent.ravel(), 16, seed=seed).reshape(-1, 2), labels, **BUTTERFLY) == 0


@over_seeds(6)
def test_large_errors_at_the_start_or_in_a_fade_do_not_linger_in_the_llrs(seed):
    """At 18 dB, 16-QAM loses less than a hundredth of a bit."""
    samples, labels = mixed(9000, 18, "16qam", seed=seed)
    samples[5000:5300] *= 0.3
    llrs = Equalizer(**BUTTERFLY | {"modulation": "16qam"}, llrs=True).process(samples, labels[:2000]).llrs
    signs = 2.0 * CONSTELLATIONS["16qam"].to_bits(labels[: len(llrs)]) - 1
    lost = np.logaddexp(0, signs * llrs).sum(axis=2) / np.log(2)
    assert lost[1000:3000].mean(axis=0).max() < 0.03
    assert lost[6500:8500].mean(axis=0).max() < 0.03


def test_the_totals_are_made_of_each_output_s_figures():
    samples, labels = mixed(20_000, 8)
    equalizer = Equalizer(**BUTTERFLY, llrs=True)
    block, metrics = Block.join([equalizer.process(samples, labels), equalizer.flush()]), equalizer.metrics
    assert (block.llrs.shape, equalizer.taps.shape[1:]) == ((20_000, 2, 2), (2, 2))
    errors = np.bitwise_count(block.decisions ^ labels)[2000:].sum(axis=0)
    assert [each.bit_errors for each in metrics.outputs] == errors.tolist()
    assert (metrics.symbols, metrics.bits, metrics.bit_errors) == (20_000, 72_000, errors.sum())
    signs = 2.0 * CONSTELLATIONS["qpsk"].to_bits(labels) - 1
    assert metrics.gmi == pytest.approx(2 - 2 * np.logaddexp(0, signs * block.llrs)[2000:].mean() / np.log(2), abs=1e-3)
    assert metrics.estimated_ber == pytest.approx(metrics.ber, rel=0.3)


@over_seeds(8)
def test_a_blind_start_finds_each_stream_once(seed):
    samples, labels = mixed(30_000, 16, seed=seed)
    samples = samples @ [[1, 0.8], [0.3, 0.5]]  # both inputs then hear mostly the same one
    soft, sent = whole(Equalizer(**BUTTERFLY), samples)[1], CONSTELLATIONS["qpsk"].points[labels]
    likeness = np.max([abs(soft[-5000:].T.conj() @ np.roll(sent, k, 0)[-5000:]) for k in range(-6, 7)], axis=0)
    assert likeness.max(axis=0).min() > 0.6 * 5000


@over_seeds(3, may_fail=1)
def test_two_antennas_at_any_levels_add_their_snrs(seed):
    samples, labels = mixed(80_000, 9, outputs=1, seed=seed)
    assert qpsk_ber(9.1) < settled_ber(samples * [1e-3, 300] + [0.01, 0], labels, **ANTENNAS) < qpsk_ber(8.6)


@over_seeds(4)
def test_a_weak_input_takes_over_when_the_strong_one_dies(seed):
    samples, labels = smeared(20_000, 30, "qpsk", seed=seed)
    weak = with_noise(0.3 * CONSTELLATIONS["qpsk"].points[labels], 30, seed=seed + 1)
    samples[5000:] = with_noise(0 * samples[5000:], 30, seed=seed + 2)
    equalizer = Equalizer(**ANTENNAS)
    wrong = whole(equalizer, np.column_stack([samples, weak]), labels[:2000])[0] != labels
    assert equalizer.metrics.locked
    assert equalizer.metrics.mse < 0.02
    assert equalizer.metrics.phase_ambiguous or not wrong[6000:-40].any()


@pytest.mark.parametrize("dead", [0, 7, np.nan, "noise"])
@pytest.mark.parametrize(("column", "start"), [(0, 0), (1, 0), (0, 5000)])
@over_seeds(2)
def test_a_dead_input_does_no_harm(column, start, dead, seed):
    samples, labels = mixed(25_000, 26, outputs=1, seed=seed)
    samples[start:, column] = with_noise(0 * samples[start:, 0], 26, seed=seed + 9) if dead == "noise" else dead
    assert settled_ber(samples, labels, **ANTENNAS) == 0


def test_three_real_inputs_go_on_from_their_model():
    columns = [smeared(5000, 60, channel=channel)[0] for channel in [(1, 0.9), (0.5, -1, 0.5), (0, 0, 1)]]
    samples, labels = with_noise(np.column_stack(columns).ravel(), 12).reshape(-1, 3) * [1, 50, 0.1], smeared(5000)[1]
    original = Equalizer(inputs=3, structure="linear")
    original.process(samples[:3000], labels[:3000])
    loaded = Equalizer.from_bytes(resaved(original, fingerprint="other code"))
    assert original.taps.shape == (original.settings.taps, 3)
    np.testing.assert_array_equal(loaded.taps, original.taps)
    np.testing.assert_array_equal(whole(loaded, samples[3000:])[0][-2000:-5], labels[3000:-5])


@pytest.mark.parametrize("cut", [0, 20, 1000, 3001])
def test_a_butterfly_goes_on_from_its_model(cut):
    samples, labels = mixed(6000)
    original = Equalizer(**BUTTERFLY)
    original.process(samples[:cut], labels[:cut])
    loaded = Equalizer.from_bytes(resaved(original, fingerprint="other code"))
    assert loaded.metrics == original.metrics
    decisions = whole(loaded, samples[cut:], labels[cut:])[0]
    assert (len(decisions), loaded.metrics.bits) == (6000 - original.metrics.symbols, 16_000)
    np.testing.assert_array_equal(decisions[-3000:-5], labels[-3000:-5])


@pytest.mark.parametrize(
    ("samples", "reference", "cause"),
    [
        (np.zeros(4, complex), None, r"inputs=2, samples must have shape \(n, 2\)"),
        (np.zeros((2, 4), complex), None, r"not \(2, 4\)"),
        (np.zeros((4, 2), complex), [0, 1], "outputs=2, the reference must"),
        (np.zeros((4, 2), complex), [[0, 1], [2, 4]], r"reference\[1, 1\] is 4"),
        (np.zeros((1, 2), complex), [[0, 1], [2, 3]], "reference has 2 symbols"),
    ],
    ids=str,
)
def test_a_block_of_another_shape_is_refused_and_changes_nothing(samples, reference, cause):
    equalizer = Equalizer(**BUTTERFLY)
    equalizer.process(*mixed(100))
    before = equalizer.to_bytes()
    with pytest.raises(ValueError, match=cause):
        equalizer.process(samples, reference)
    assert equalizer.to_bytes() == before


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"outputs": 2}, "need as many inputs"), ({"inputs": 9}, "inputs"), ({"inputs": 4, "taps": 200}, "at most 128")],
    ids=str,
)
def test_streams_that_cannot_be_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        Equalizer(**settings)
