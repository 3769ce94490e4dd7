"""On random links with a random trouble, never more errors than a DFE that is fitted once and then left alone."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from chance import draws, over_seeds, seeds
from radio import waveform, with_noise
from streams import PAPER, smeared, whole
from unsmear import CONSTELLATIONS, Equalizer

COUNT, TRAINING, SPELL = 16_000, 2000, slice(5000, 9000)
SLICER_SNR_DB = {"bpsk": 11, "pam4": 18, "qpsk": 14, "16qam": 21}
TROUBLES = ["none", "run", "idle", "bias", "impulses", "tone", "dip"]


def random_link(trouble, modulation, seed):
    random, points = np.random.default_rng([seed, TROUBLES.index(trouble)]), CONSTELLATIONS[modulation].points

    def noise(count, snr_db):
        return with_noise(np.zeros(count, points.dtype), snr_db, seed=random.integers(2**30))

    channel = noise(random.integers(1, 7), 0)
    channel /= np.linalg.norm(channel)
    snr_db = SLICER_SNR_DB[modulation] + random.uniform(0, 4) - np.mean(20 * np.log10(abs(np.fft.fft(channel, 999))))
    labels = random.integers(len(points), size=COUNT, dtype=np.uint8)
    if trouble in ("run", "idle"):
        labels[SPELL] = np.resize(labels[: 1 if trouble == "run" else random.integers(2, 12)], 4000)
    labels[5000:][(random.random(COUNT - 5000) < 0.7) & (trouble == "bias")] = labels[0]
    samples = np.convolve(points[labels], channel)[:COUNT] + noise(COUNT, snr_db)
    samples += (random.random(COUNT) < 0.002) * noise(COUNT, -30) * (trouble == "impulses")
    samples += 2 * np.cos(random.uniform(0.3, 2.8) * np.arange(COUNT)) * (trouble == "tone")
    samples[SPELL] += noise(4000, snr_db - 12) * (trouble == "dip")
    return (samples + random.uniform(-1, 1)) * 10 ** random.uniform(-3, 3), labels


def fixed_dfe(samples, labels, constellation):
    windows = sliding_window_view(np.pad(samples, (5, 10), "mean"), 16)
    sent = constellation.points[labels[:TRAINING]]
    inputs = np.column_stack([windows[:TRAINING], sliding_window_view(np.pad(sent, (5, 0)), 5)[:-1], np.ones(TRAINING)])
    weights = np.linalg.lstsq(inputs, sent)[0]
    points, feedback, past, decisions = constellation.points.tolist(), weights[16:-1].tolist(), [0] * 5, []
    for output in (windows @ weights[:16] + weights[-1]).tolist():
        output += sum(weight * point for weight, point in zip(feedback, past[-5:], strict=True))
        decisions.append(min(enumerate(points), key=lambda pair: abs(pair[1] - output))[0])
        past.append(points[decisions[-1]])
    return np.array(decisions)


@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize("modulation", SLICER_SNR_DB)
@over_seeds(2)
def test_never_worse_than_a_dfe_that_does_not_adapt(modulation, trouble, seed):
    scored = slice(12_000 if trouble == "dip" else TRAINING, -64)
    samples, labels = random_link(trouble, modulation, seed)
    allowed = 1.5 * np.sum((fixed_dfe(samples, labels, CONSTELLATIONS[modulation]) != labels)[scored]) + 20
    for structure in ["mlp", "sequence", "linear"] if modulation == "bpsk" else ["mlp"]:
        decisions = whole(Equalizer(structure=structure, modulation=modulation), samples, labels[:TRAINING])[0]
        assert np.sum((decisions != labels)[scored]) <= allowed, structure


@pytest.mark.parametrize("trouble", ["idle", "bias"])
def test_a_null_at_zero_frequency_does_not_shift_the_level_of_runs(trouble):
    pam4, errors = CONSTELLATIONS["pam4"], 0
    for seed in seeds(6):
        random = np.random.default_rng(seed)
        labels = random.integers(4, size=20_000, dtype=np.uint8)
        labels[4000:][(random.random(16_000) < 0.8) | (trouble == "idle")] = 1
        samples = with_noise(np.convolve(pam4.points[labels], [0.72, -0.69])[:20_000], 25, seed=seed)
        errors += np.sum(whole(Equalizer(modulation="pam4"), samples, labels[:2000])[0][2000:] != labels[2000:])
    assert errors < 500


@over_seeds(5, may_fail=2)
def test_a_spell_of_low_snr_leaves_no_mark(seed):
    clean, labels = smeared(90_000, 80, channel=PAPER, seed=seed)
    samples = np.where(
        (np.arange(90_000) - 8000) % 90_000 < 30_000, with_noise(clean, 2, seed=seed), with_noise(clean, 12, seed=seed)
    )
    equalizer = Equalizer()
    assert (
        np.mean(equalizer.process(samples, labels[:TRAINING]).decisions[42_000:89_000] != labels[42_000:89_000]) < 8e-4
    )
    assert equalizer.metrics.step_size > 0


@over_seeds(4)
def test_the_gain_comes_back_when_noise_that_raised_the_power_ends(seed):
    clean, labels = smeared(40_000, 80, channel=(1, 0.5), seed=seed)
    quiet, time = with_noise(clean, 9, seed=seed), np.arange(40_000)
    spell = np.where((time > 8000) & (time < 20_000), with_noise(clean, -2, seed=seed), quiet)
    after, never = (whole(Equalizer(structure="linear"), x, labels[:TRAINING])[1][22_000:] for x in (spell, quiet))
    assert np.mean(abs(after)) == pytest.approx(np.mean(abs(never)), rel=0.05)


@over_seeds(8, may_fail=2)
def test_a_dfe_learns_nothing_from_a_burst_of_errors(seed):
    samples, labels = smeared(4300, 30, seed=seed)
    samples[4140:4160] = with_noise(samples[4140:4160], -3, seed=seed)
    equalizer = Equalizer(structure="linear")
    equalizer.process(samples[:4100], labels[:TRAINING])
    before = equalizer.taps.copy()
    equalizer.process(samples[4100:])
    assert np.linalg.norm(equalizer.taps - before) < 0.005 * np.linalg.norm(before)


@over_seeds(20, may_fail=6)  # at this step the rule itself diverges on one seed in eight
def test_updates_that_wait_do_not_overshoot_together_on_a_run(seed):
    """A long lowpass channel puts nearly all of a run's power into one mode of the filter."""
    random, taps = draws(seed), 0.8 ** np.arange(12)
    labels = np.concatenate([random.integers(2, size=8000), np.ones(3000, int), random.integers(2, size=2000)])
    samples = np.convolve(2.0 * labels - 1, taps)[: len(labels)] + 0.05 * random.standard_normal(len(labels))
    equalizer = Equalizer(structure="linear", rule="lms", step=0.01, tracking_step=0.002, training_symbols=8000)
    decisions, soft = whole(equalizer, samples, labels[:8000])
    np.testing.assert_array_equal(decisions[8000:-20], labels[8000:-20])
    assert np.mean((soft[8100:11000] - 1) ** 2) < 2 * np.mean((abs(soft[7000:8000]) - 1) ** 2)


@over_seeds(5)
def test_a_pattern_that_only_the_feedback_keeps_up_is_no_lock(seed):
    samples, labels = smeared(5000, seed=seed)
    equalizer = Equalizer(structure="linear")
    equalizer.process(np.append(samples, with_noise(np.zeros(5000), 17, seed=seed)), labels)
    assert not equalizer.metrics.locked


@over_seeds(3, may_fail=1)
def test_half_spaced_taps_do_not_amplify_what_lies_outside_the_band(seed):
    labels = smeared(8000, modulation="qpsk", seed=seed)[1]
    clean = waveform(CONSTELLATIONS["qpsk"].points[labels], 2, rolloff=0.2)
    in_band = np.fft.ifft(np.fft.fft(with_noise(clean, 15, seed=seed)) * (abs(np.fft.fftfreq(len(clean))) < 0.31))
    equalizer = Equalizer(modulation="qpsk", samples_per_symbol=2)
    equalizer.process(with_noise(in_band, 45, seed=seed + 1), labels[:TRAINING])
    gains, frequencies = abs(np.fft.fft(equalizer.taps, 512)), abs(np.fft.fftfreq(512))
    assert gains[frequencies > 0.33].max() < gains[frequencies < 0.2].mean()
