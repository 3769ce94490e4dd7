"""`equalize` on recordings whose every symbol is known, with errors counted here."""

import numpy as np
import pytest

from chance import over_seeds
from radio import random_labels, through_channel, turned, waveform, with_noise
from unsmear import UnsmearError, equalize
from unsmear.constellation import CONSTELLATIONS, NO_LABEL
from unsmear.references.alignment import align
from unsmear.references.patterns import Pattern, interpret
from unsmear.training.division import divide

LABELS = random_labels(20_000)
SAMPLES = through_channel(LABELS)


def recorded(seed, **link):
    labels = random_labels(20_000, seed=seed)
    return through_channel(labels, **link, seed=seed), labels


@over_seeds(2)
def test_a_late_preamble_gives_good_decisions_from_the_first_symbol_and_no_ber(seed):
    samples, labels = recorded(seed)
    result = equalize(100 - 7 * samples, labels[15_000:16_000])
    assert result.offset == 15_000
    assert np.array_equal(result.decisions, labels)
    assert np.array_equal(result.soft > 0, labels)
    assert (result.metrics.ber, result.metrics.bits, result.metrics.trained_symbols) == (None, 0, 1000)


def test_the_reported_ber_is_the_count_over_the_untrained_symbols():
    samples = through_channel(LABELS, snr_db=9)
    result = equalize(samples, LABELS)
    errors = np.count_nonzero((result.decisions != LABELS)[2000:])
    assert (result.metrics.bit_errors, result.metrics.bits) == (errors, 18_000)
    assert result.after.interval[0] < errors / 18_000 < result.after.interval[1] < result.before.ber
    assert result.before.ber == pytest.approx(np.mean((samples > 0) != LABELS), rel=0.1)


@pytest.mark.parametrize("invalid", [0, 600])
def test_scored_symbols_influence_no_output(invalid):
    samples, spoilt = SAMPLES.copy(), LABELS.copy()
    samples[1200 : 1200 + invalid] = np.nan
    spoilt[2100::50] ^= 1
    first, second = equalize(samples, LABELS), equalize(samples, spoilt)
    assert np.array_equal(first.soft, second.soft)
    assert (first.metrics.bit_errors, second.metrics.bit_errors) == (0, 358)


@pytest.mark.parametrize(("period", "copies"), [(127, 1), (127, 30), (3000, 1), (7000, 1)])
def test_no_place_of_a_loop_both_trains_and_is_scored(period, copies):
    loop = random_labels(period)
    pattern = interpret(np.tile(loop, copies), CONSTELLATIONS["bpsk"])
    found = align(through_channel(np.resize(np.roll(loop, 50), 20_000)), 1, pattern)
    sent = divide(pattern, found, 20_000, 2000, is_default=True)
    training, scored = sent.training, sent.scorable(0, 20_000, found.offset)
    trained = set((training.start + np.flatnonzero(training.labels != NO_LABEL)) % period)
    counted = set(np.flatnonzero(scored[:] != NO_LABEL) % period)
    assert len(trained) == min(2000, period // 2)
    assert counted == set(range(period)) - trained


@pytest.mark.parametrize("settings", [{}, {"structure": "mlp"}])
def test_a_short_prbs_cannot_beat_the_bound_for_its_noise(settings):
    labels = np.resize(Pattern.of_prbs("prbs7", CONSTELLATIONS["bpsk"]).labels, 200_000)
    result = equalize(through_channel(labels, channel=[1], snr_db=6), "PRBS7", **settings)
    assert 0.023 * 0.85 < result.metrics.ber < 0.023 * 1.5  # Q(2)


def test_prbs31_is_picked_up_anywhere_in_its_period():
    labels = Pattern.of_prbs("prbs31", CONSTELLATIONS["bpsk"]).labels[10**9 : 10**9 + 20_000]
    result = equalize(-through_channel(labels, snr_db=18), "prbs31")
    assert np.array_equal(result.decisions, labels)
    assert (result.metrics.bit_errors, result.metrics.bits) == (0, 18_000 - 32)


@pytest.mark.parametrize("silent", [2, 9, 25])
def test_the_silence_after_a_loop_holds_no_errors(silent):
    labels = Pattern.of_prbs("prbs15", CONSTELLATIONS["bpsk"]).labels[:9000]
    clean = np.convolve(CONSTELLATIONS["bpsk"].modulate(labels), [1, 0.3])
    result = equalize(with_noise(np.pad(clean, (0, silent)), 25), "prbs15")
    assert result.before.bits == result.after.bits > 6950
    assert result.before.bit_errors == result.after.bit_errors == 0


@pytest.mark.parametrize("level", [1, 0.707])
def test_two_real_columns_of_a_reference_are_i_and_q(level):
    labels = random_labels(6000, "qpsk")
    rails = level * (2 * CONSTELLATIONS["qpsk"].to_bits(labels).astype(int) - 1)
    assert np.array_equal(equalize(through_channel(labels, "qpsk"), rails, modulation="QPSK").decisions, labels)


def test_a_far_echo_gets_the_sizes_that_reach_it_and_they_repeat_the_run():
    channel = np.zeros(91)
    channel[[0, 25, 90]] = 0.3, 1, 0.7
    samples = through_channel(LABELS, channel=channel, snr_db=22)
    result = equalize(samples, LABELS, structure="linear")
    assert result.settings.delay >= 25
    assert result.metrics.bit_errors == 0 < result.before.bit_errors
    sizes = result.settings.model_dump(include={"structure", "taps", "feedback_taps", "delay", "training_symbols"})
    assert np.array_equal(equalize(samples, LABELS, **sizes).soft, result.soft)


@pytest.mark.parametrize("mirrored", [False, True])
@over_seeds(1)
def test_a_large_carrier_offset_is_taken_out_and_reported(mirrored, seed):
    labels = random_labels(12_000, "qpsk", seed=seed)
    samples = turned(through_channel(labels, "qpsk", seed=seed), 0.17)
    result = equalize(samples.conj() if mirrored else samples, labels[6000:7000], modulation="qpsk", structure="linear")
    assert np.array_equal(result.decisions, labels)
    assert result.metrics.carrier_offset == pytest.approx(-0.17 if mirrored else 0.17, abs=5e-4)


@over_seeds(1)
def test_raw_samples_with_clock_offset_and_doppler(seed):
    labels = random_labels(12_000, "qpsk", seed=seed)
    smeared = np.convolve(CONSTELLATIONS["qpsk"].points[labels], [1, 0.5j, 0.2])[: len(labels)]
    samples = with_noise(turned(waveform(smeared, 5.2, ppm=5000), 0.01, sweep=0.001), 20, power=5.2, seed=seed)
    rates = {"sample_rate": 52_000, "symbol_rate": 10_000}
    result = equalize(samples, labels[4000:], modulation="qpsk", structure="linear", **rates)
    assert result.offset == 4000
    assert np.array_equal(result.decisions[: len(labels) - 2], labels[:-2])
    assert result.clock_offset == pytest.approx(5000, abs=30)


@pytest.mark.parametrize("ppm", [0, 400])
def test_whole_samples_a_symbol_need_no_rates_even_if_the_clock_slips(ppm):
    samples = with_noise(waveform(CONSTELLATIONS["bpsk"].points[LABELS], 4, ppm=ppm), 12)
    result = equalize(samples, LABELS, samples_per_symbol=4, structure="linear")
    assert (result.offset, result.metrics.bit_errors, result.metrics.bits) == (0, 0, 18_000)
    assert (result.clock_offset is not None) == bool(ppm)


@over_seeds(2)
def test_a_blind_start_keeps_the_signals_polarity_and_place(seed):
    samples, labels = recorded(seed)
    result = equalize(samples)
    assert np.array_equal(result.decisions, labels)
    assert (result.offset, result.metrics.ber, result.metrics.phase_ambiguous) == (None, None, True)


@over_seeds(1)
def test_a_blind_start_waits_for_a_signal_that_comes_late(seed):
    samples, labels = recorded(seed)
    result = equalize(np.concatenate([with_noise(np.zeros(150_000), 20, seed=seed), samples]))
    assert np.array_equal(result.decisions[150_000 + 8 :], labels[8:])


@over_seeds(2)
def test_a_blind_start_can_be_scored(seed):
    samples, labels = recorded(seed)
    result = equalize(-samples, labels, training_symbols=0)
    assert (result.metrics.bit_errors, result.metrics.bits, result.metrics.trained_symbols) == (0, 20_000, 0)


@over_seeds(3)
def test_noise_alone_is_said_not_to_lock(seed):
    result = equalize(with_noise(np.zeros(5000), 0, seed=seed))
    assert len(result.decisions) == 5000
    assert "never locked" in result.notes[0]


def test_invalid_samples_are_counted_once():
    samples = SAMPLES.copy()
    samples[[10, 5100, 19_000]] = np.nan, np.inf, np.nan
    result = equalize(samples, LABELS[5000:])
    assert result.metrics.invalid_samples == 3
    assert np.count_nonzero(result.decisions != LABELS) < 10


def test_rising_levels_are_not_scored_as_gray_labels():
    ranks = random_labels(5000, "pam4")
    samples = through_channel(ranks ^ (ranks >> 1), "pam4", snr_db=30)
    result = equalize(samples, ranks, modulation="pam4", structure="linear")
    assert np.array_equal(result.decisions[8:-8], ranks[8:-8])
    assert "natural binary" in result.notes[0]


@pytest.mark.parametrize(
    ("arguments", "settings", "cause"),
    [
        ((SAMPLES, random_labels(20_000, seed=1)), {}, "reference is not in the recording"),
        ((SAMPLES, "prbs31"), {}, "reference is not in the recording"),
        ((np.zeros(5000), LABELS), {}, "no signal"),
        ((SAMPLES, LABELS), {"retrain": True}, "is for streams"),
        ((SAMPLES,), {"preset": "paper"}, "no blind mode"),
        ((SAMPLES, "prbs8"), {}, "no known PRBS"),
        (([],), {}, "no samples"),
        ((np.ones((9, 2, 2)),), {}, "vector of numbers"),
        ((SAMPLES,), {"modulation": "qpsk"}, "needs complex samples"),
        ((SAMPLES,), {"symbol_rate": 9600}, "need sample_rate"),
    ],
)
def test_bad_input_is_refused_by_its_cause(arguments, settings, cause):
    with pytest.raises(UnsmearError, match=cause):
        equalize(*arguments, **settings)


@over_seeds(1)
def test_a_far_echo_is_fed_back_behind_the_trellis(seed):
    channel = np.zeros(40)
    channel[[0, 1, 39]] = 1, 0.6, -0.5
    result = equalize(*recorded(seed, channel=channel, snr_db=14))
    assert (result.settings.trellis_memory, result.settings.feedback_taps >= 39) == (4, True)
    assert result.metrics.bit_errors <= 2
