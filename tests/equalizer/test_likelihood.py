"""Links behind a code and links that are upset: LLRs worth having, a carrier that holds, and flags that are true."""

import numpy as np
import pytest

from chance import draws, over_seeds
from radio import random_labels, with_noise
from streams import best_llrs, information, mixed, smeared, whole
from unsmear import CONSTELLATIONS, Block, Equalizer, Link

CODED_SNR_DB = {"qpsk": 2, "16qam": 9}
CHANNEL = np.array([1, 0.5j]) / np.sqrt(1.25)


def spun(samples, frequencies):
    return (samples.T * np.exp(2j * np.pi * np.cumsum(frequencies * np.ones(len(samples))))).T


def on_pilots(samples, labels, period=32, **settings):
    """What a real receiver gives, and which symbols it was told."""
    known = (np.arange(len(labels)) < 2000) | (np.arange(len(labels)) % period == 0)
    equalizer = Equalizer(**settings)
    equalizer.set_mode("training")
    block = equalizer.process(samples, np.where(known, labels.T.astype(int), -1).T)
    metrics = equalizer.metrics
    return Block.join([block, equalizer.flush()]), metrics, known


@pytest.mark.parametrize("modulation", CODED_SNR_DB)
@over_seeds(4)
def test_a_coded_link_with_a_drifting_oscillator_loses_little(modulation, seed):
    constellation, random = CONSTELLATIONS[modulation], draws(seed)
    still, labels = smeared(20_000, CODED_SNR_DB[modulation], modulation, tuple(CHANNEL), seed=seed)
    frequencies = random.uniform(-5e-3, 5e-3) + np.linspace(0, 5e-5, 20_000) + random.normal(0, 4e-4, 20_000)
    block, metrics, known = on_pilots(spun(still, frequencies), labels, modulation=modulation, llrs=True)
    best, bits = best_llrs(still, CODED_SNR_DB[modulation], constellation, CHANNEL), constellation.to_bits(labels)
    assert information(best[~known], bits[~known]) - information(block.llrs[~known], bits[~known]) < 0.03
    assert (metrics.locked, metrics.phase_ambiguous) == (True, False)
    assert metrics.estimated_ber == pytest.approx(np.mean(((block.llrs < 0) != bits)[~known]), rel=0.2)


@over_seeds(4)
def test_a_butterfly_at_a_soft_code_s_threshold_loses_little(seed):
    samples, labels = mixed(30_000, 3, linewidth=5e-6, seed=seed)
    block, _, known = on_pilots(samples, labels, modulation="qpsk", inputs=2, outputs=2, llrs=True)
    qpsk, bits = CONSTELLATIONS["qpsk"], CONSTELLATIONS["qpsk"].to_bits(labels[~known])
    plain = best_llrs(with_noise(qpsk.points[labels[~known, 0]], 3, seed=seed + 1), 3, qpsk, np.array([1, 0]))
    assert information(plain, bits[:, 0]) - information(block.llrs[~known], bits) < 0.04


def upset(name, clean, labels, modulation, random):
    """The samples without noise, and the carrier's frequency at each. All is over by symbol 10,000."""
    start, frequencies = random.integers(5000, 7000), np.full(len(clean), random.uniform(-5e-3, 5e-3))
    if name == "a step in frequency":
        frequencies[start:] += random.choice([-1, 1]) * 10 ** random.uniform(-3.5, -2.4)
    elif name == "a jump in phase":
        frequencies[start] += random.uniform(0.1, 0.9)
    elif name == "another channel":
        clean[start:] = np.convolve(CONSTELLATIONS[modulation].points[labels], [0.5, -0.85j])[start:-1]
    else:
        clean[start : start + 3000] *= 0 if name == "a dropout" else random.uniform(0.1, 0.4)
    return clean, frequencies


@pytest.mark.parametrize("name", ["a step in frequency", "a jump in phase", "another channel", "a dropout", "a dip"])
@pytest.mark.parametrize("modulation", CODED_SNR_DB)
@over_seeds(5)
def test_pilots_bring_it_back_after_an_upset(modulation, name, seed):
    clean, labels = smeared(20_000, 200, modulation, tuple(CHANNEL), seed=seed)
    clean, frequencies = upset(name, clean, labels, modulation, draws(seed))
    block, metrics, _ = on_pilots(with_noise(spun(clean, frequencies), 24, seed=seed), labels, modulation=modulation)
    np.testing.assert_array_equal(block.decisions[15_000:-40], labels[15_000:-40])
    assert (metrics.locked, metrics.phase_ambiguous) == (True, False)


@pytest.mark.parametrize("step", [4e-4, -1e-2])
@over_seeds(8)
def test_without_pilots_a_small_step_in_frequency_is_followed_and_a_large_one_found_and_flagged(step, seed):
    samples, labels = smeared(20_000, 18, "qpsk", seed=seed)
    equalizer, points = Equalizer(modulation="qpsk"), CONSTELLATIONS["qpsk"].points
    steps = step * (np.arange(20_000) > draws(seed).integers(5000, 7000))
    decided = points[equalizer.process(spun(samples, steps), labels[:2000]).decisions[12_000:19_000]]
    turn = np.vdot(points[labels[12_000:19_000]], decided) / 7000
    assert (equalizer.metrics.locked, abs(turn)) == (True, pytest.approx(1, abs=1e-3))
    assert equalizer.metrics.phase_ambiguous if abs(step) > 1e-3 else turn.real > 0.99


@over_seeds(30, may_fail=1)
def test_a_narrow_loop_that_a_step_in_frequency_outruns_does_not_slip(seed):
    samples, labels = smeared(9000, 28, "16qam", tuple(CHANNEL), seed=seed)
    equalizer, random = Equalizer(modulation="16qam"), draws(seed)
    steps = random.uniform(3e-4, 6e-4) * (np.arange(9000) > random.integers(6000, 7000))
    decisions = equalizer.process(spun(samples, steps), labels[:2000]).decisions
    np.testing.assert_array_equal(decisions[8000:8900], labels[8000:8900])
    assert not equalizer.metrics.phase_ambiguous


@over_seeds(60, may_fail=1)
def test_sparse_pilots_find_a_channel_that_the_old_model_fits_a_symbol_late(seed):
    labels = random_labels(13_000, "bpsk", seed)
    channels = [0.1 + 0.29j, 0.64 - 0.5j, -0.09 - 0.48j], [-0.77 - 0.46j, -0.29 + 0.34j]
    before, after = (np.convolve(2.0 * labels - 1, taps)[:13_000] for taps in channels)
    samples = with_noise(spun(np.append(before[:6000], after[6000:]), 1.5e-3), 6, seed=seed)
    block, metrics, _ = on_pilots(samples, labels, modulation="bpsk")
    assert np.mean(block.decisions[11_000:] != labels[11_000:]) < 0.05
    assert (metrics.locked, metrics.phase_ambiguous) == (True, False)


@over_seeds(5)
def test_llrs_fall_while_pilots_disagree_and_it_is_not_locked(seed):
    samples, labels = smeared(12_000, 20, "qpsk", seed=seed)
    lies = np.where(np.arange(12_000) < 6000, labels, random_labels(12_000, "qpsk", seed + 1))
    block, metrics, known = on_pilots(samples, lies, 8, modulation="qpsk", llrs=True)
    assert np.median(abs(block.llrs[7000:][~known[7000:]])) < 1 < np.median(abs(block.llrs[3000:6000]))
    assert (metrics.locked, metrics.phase_ambiguous) == (False, True)


@pytest.mark.parametrize("preamble", [60, 2000])
@over_seeds(24)
def test_frozen_weights_follow_the_carrier(preamble, seed):
    samples, labels = smeared(8000, 25, "qpsk", seed=seed)
    equalizer = Equalizer(modulation="qpsk", after_training="frozen", training_symbols=preamble)
    equalizer.process(spun(samples, draws(seed).uniform(0.001, 0.007)), labels)
    assert max(equalizer.metrics.ber, equalizer.metrics.estimated_ber) < 1e-4


@over_seeds(2)
def test_a_false_burst_loses_to_the_model_in_force(seed):
    labels = random_labels(30_000, "qpsk", seed)
    resembling = np.where(draws(seed).random(64) < 0.85, labels[:64], random_labels(64, "qpsk", seed + 1))
    labels[10_000:10_064] = resembling
    samples = with_noise(np.convolve(CONSTELLATIONS["qpsk"].points[labels], [1, 0.3j])[:-1], 30, seed=seed)
    block = Equalizer(modulation="qpsk", preamble=labels[:64]).process(np.append(np.zeros(500), samples))
    assert [event.symbol for event in block.events if event.kind == "burst"] == [500]


@pytest.mark.parametrize("modulation", CODED_SNR_DB)
@over_seeds(4)
def test_going_blind_keeps_what_training_has_found(modulation, seed):
    samples, labels = smeared(20_000, 26, modulation, seed=seed)
    equalizer = Equalizer(modulation=modulation)
    equalizer.process(spun(samples, 1e-3)[:5000], labels[:5000])
    equalizer.set_mode("blind")
    equalizer.process(spun(samples, 1e-3)[5000:], labels[5000:])
    assert (equalizer.metrics.mode, equalizer.metrics.bit_errors) == ("blind", 0)


@over_seeds(4)
def test_a_butterfly_comes_back_after_a_spell_of_noise_and_forgets_its_errors(seed):
    samples, labels = mixed(30_000, 20, seed=seed)
    samples[5000:15_000] = with_noise(samples[5000:15_000].ravel(), 2, seed=seed + 1).reshape(-1, 2)
    block, metrics, _ = on_pilots(spun(samples, 1e-3), labels, modulation="qpsk", inputs=2, outputs=2)
    np.testing.assert_array_equal(block.decisions[20_000:-40], labels[20_000:-40])
    assert (metrics.locked, metrics.estimated_ber < 1e-6) == (True, True)


@pytest.mark.parametrize("settings", [{}, {"structure": "linear"}], ids=str)
def test_learning_from_doubtful_decisions_does_not_drift(settings):
    samples, labels = smeared(400_000, 11, bend=lambda x: x + 0.5 * np.cos(np.pi * x))
    wrong = whole(Equalizer(**settings), samples, labels[:2000])[0] != labels
    assert wrong[-100_000:].mean() < 1.15 * wrong[2000:50_000].mean()


@pytest.mark.parametrize("snr_db", [4, 20])
@over_seeds(4)
def test_the_channel_is_given_in_the_samples_units_with_the_carrier_s_phase(snr_db, seed):
    taps = np.array([0.3, 1j, 0, -0.4]) / np.sqrt(1.25)
    samples, labels = smeared(20_000, snr_db, "qpsk", tuple(taps), seed=seed)
    equalizer = Equalizer(modulation="qpsk")
    assert not len(equalizer.channel.taps)
    equalizer.process(5 * spun(samples, 2e-3), labels[:2000])
    channel, phasor = equalizer.channel, np.exp(2j * np.pi * 2e-3 * (equalizer.metrics.symbols + 1))
    found = np.zeros(40, complex)
    found[channel.delays] = channel.taps
    np.testing.assert_allclose(found, 5 * phasor * np.pad(taps, (0, 36)), atol=0.9 if snr_db < 10 else 0.25)
    assert channel.noise_variance == pytest.approx(25 * 10 ** (-snr_db / 10), rel=0.2)


@over_seeds(3)
def test_the_channel_of_several_streams_and_of_one_that_fades(seed):
    labels, mixing = mixed(8000, seed=seed)[1], np.array([[1, 0.5j], [-20, 40]])
    clean = CONSTELLATIONS["qpsk"].points[labels] @ mixing.T
    butterfly = Equalizer(modulation="qpsk", inputs=2, outputs=2)
    butterfly.process(clean + with_noise(np.zeros(16_000, complex), 26, seed=seed).reshape(-1, 2) * [1, 40], labels)
    assert butterfly.channel.delays.tolist() == [0]
    np.testing.assert_allclose(butterfly.channel.taps[0], mixing, rtol=0.05)
    np.testing.assert_allclose(butterfly.channel.noise_variance, 10**-2.6 * np.array([1, 1600]), rtol=0.2)

    link, fading = (
        Link(modulation="qpsk", channel=[1, 0, 0, 1], fading=2e-4, snr_db=25, seed=seed),
        Equalizer(modulation="qpsk"),
    )
    samples, labels = link.generate(10_000)
    fading.process(samples, labels, link.pilots(10_000))
    now, channel = fading.metrics.symbols, fading.channel
    expected = (
        CONSTELLATIONS["qpsk"].points[labels[np.arange(now - 10, now + 10)[:, None] - channel.delays]] @ channel.taps
    )
    assert np.mean(abs(expected - samples[now - 10 : now + 10]) ** 2) < 0.03


@pytest.mark.parametrize("modulation", ["bpsk", "16qam"])
@over_seeds(12)
def test_training_finds_any_carrier_offset(modulation, seed):
    samples, labels = smeared(4000, 24, modulation, tuple(CHANNEL), seed=seed)
    equalizer, offset = Equalizer(modulation=modulation, training_symbols=300), draws(seed).uniform(-0.5, 0.5)
    equalizer.process(spun(samples, offset), labels)
    assert (equalizer.metrics.bit_errors, equalizer.metrics.carrier_offset) == (0, pytest.approx(offset, abs=1e-3))
