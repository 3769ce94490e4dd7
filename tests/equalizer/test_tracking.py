"""Channels that move, against theory and against an RLS DFE in NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import erfc

from chance import draws, over_seeds, seeds
from radio import random_labels, waveform, with_noise
from streams import resaved, smeared, whole
from unsmear import CONSTELLATIONS, Block, Equalizer, Link

QPSK = CONSTELLATIONS["qpsk"]
TWO_PATHS = (1, 0, 0, 1)


def fading(count, snr_db=16, spread=1e-3, channel=TWO_PATHS, seed=0):
    """Samples, labels, and which are known: a preamble, and then 16 symbols in every 48."""
    samples, labels = Link(modulation="qpsk", channel=channel, fading=spread, snr_db=snr_db, seed=seed).generate(count)
    return samples, labels, (np.arange(count) < 200) | (np.arange(count) % 48 >= 32)


def with_pilots(samples, labels, known, **settings):
    equalizer = Equalizer(modulation="qpsk", **settings)
    equalizer.set_mode("training")
    return whole(equalizer, samples, np.where(known, labels.astype(int), -1))[0], equalizer.metrics


def rls_dfe(samples, labels, known, forgetting):
    weights, inverse, past, decisions = np.zeros(11, complex), 30 * np.eye(11, dtype=complex), np.zeros(3), []
    for window, label, trains in zip(sliding_window_view(np.pad(samples, (0, 7)), 8), labels, known, strict=True):
        inputs = np.append(window, past)
        output, gain = weights @ inputs, inverse @ inputs.conj()
        decisions.append(2 * (output.real > 0) + (output.imag > 0))
        target, scale = QPSK.points[label if trains else decisions[-1]], forgetting + (inputs @ gain).real
        weights += gain / scale * (target - output)
        inverse = (inverse - np.outer(gain, gain.conj() / scale)) / forgetting
        inverse, past = (inverse + inverse.conj().T) / 2, np.append(past[1:], target)
    return np.array(decisions)


@over_seeds(2)
def test_in_fading_the_default_halves_the_errors_of_rls_which_is_the_textbook_s_when_named(seed):
    link = _, labels, known = fading(20_000, seed=seed)
    textbook = np.sum((rls_dfe(*link, 0.96) != labels)[~known])
    named = {"structure": "linear", "rule": "rls", "taps": 8, "delay": 7, "feedback_taps": 3, "forgetting": 0.96}
    assert 0.5 < np.sum((with_pilots(*link, **named)[0] != labels)[~known]) / textbook < 1.5
    assert np.sum((with_pilots(*link)[0] != labels)[~known]) < 0.5 * textbook


@over_seeds(2)
def test_flat_fading_comes_near_a_receiver_that_is_told_the_channel(seed):
    link = _, labels, known = fading(200_000, 14, 5e-4, (1,), seed=seed)
    told = (1 - np.sqrt(10**1.4 / (2 + 10**1.4))) / 2
    assert 0.7 < np.bitwise_count(with_pilots(*link)[0] ^ labels)[~known].mean() / 2 / told < 1.8


@pytest.mark.parametrize("cycles", [2e-5, 1e-4])
@over_seeds(1)
def test_echoes_that_turn_slowly_are_followed_in_noise_without_pilots(cycles, seed):
    labels, times = random_labels(30_000, "qpsk", seed=seed), np.arange(30_000)
    sent, turn = QPSK.points[labels], np.exp(2j * np.pi * (cycles * times + draws(seed).random()))
    samples = with_noise(
        0.8 * sent + 0.5 * turn * np.roll(sent, 1) + 0.33 * turn.conj() * np.roll(sent, 2), 10, seed=seed
    )
    textbook = np.sum(rls_dfe(samples, labels, times < 2000, 0.995)[2000:] != labels[2000:])
    assert np.sum(whole(Equalizer(modulation="qpsk"), samples, labels[:2000])[0][2000:] != labels[2000:]) < textbook / 2


def test_scattered_pilots_alone_acquire_a_fading_channel_within_some_hundreds_of_symbols():
    wrong = 0
    for seed in seeds(8):
        samples, labels, _ = fading(1100, 20, 5e-4, seed=seed)
        wrong += np.mean((with_pilots(samples, labels, np.arange(1100) % 48 >= 32)[0] != labels)[600:]) / 8
    assert wrong < 0.1


@over_seeds(4)
def test_the_step_rises_with_the_doppler_spread(seed):
    slow, fast = (with_pilots(*fading(30_000, 20, spread, seed=seed))[1].step_size for spread in (3e-5, 1.5e-3))
    assert fast > 3 * slow


@over_seeds(4, may_fail=1)
def test_marked_pilots_train_and_the_symbols_between_steer_nothing(seed):
    samples, labels, known = fading(10_000, seed=seed)
    honest, misled = (Equalizer(modulation="qpsk", training_symbols=200) for _ in range(2))
    block = honest.process(samples, labels, known)
    np.testing.assert_array_equal(block.soft, misled.process(samples, np.where(known, labels, labels ^ 1), known).soft)
    assert honest.metrics.bits == 2 * np.sum(~known[: len(block.soft)])
    assert honest.metrics.ber < 0.01


@pytest.mark.parametrize("settings", [{}, {"structure": "linear"}], ids=str)
def test_splitting_and_saving_change_no_bit_in_fading_and_the_model_goes_on(settings):
    link = _, labels, known = fading(8000, 22)
    expected = Equalizer(modulation="qpsk", training_symbols=200, **settings).process(*link)
    edges = np.sort(np.random.default_rng(0).integers(8000, size=40))
    for changes in ({}, {"fingerprint": "other code"}):
        equalizer, blocks = Equalizer(modulation="qpsk", training_symbols=200, **settings), []
        for index, part in enumerate(zip(*(np.split(each, edges) for each in link), strict=True)):
            blocks.append(equalizer.process(*part))
            equalizer = Equalizer.from_bytes(resaved(equalizer, **changes)) if index % 8 == 7 else equalizer
        block = Block.join(blocks)
        assert np.mean((block.decisions != labels[: len(block.soft)])[~known[: len(block.soft)]]) < 0.01
        if not changes:
            np.testing.assert_array_equal(block.soft, expected.soft)


@over_seeds(3)
def test_a_laser_costs_16_qam_little(seed):
    link = Link(
        modulation="16qam", channel=[1], snr_db=16, linewidth=1.6e-5, carrier_offset=1e-3, pilot_symbols=0, seed=seed
    )
    equalizer = Equalizer(modulation="16qam")
    equalizer.process(*link.generate(100_000))
    assert equalizer.metrics.ber < 3 / 8 * erfc(np.sqrt(10**1.55 / 10))


@over_seeds(8)
def test_real_symbols_in_complex_samples_keep_their_phase(seed):
    equalizer = Equalizer()
    equalizer.process(*Link(snr_db=12, complex_samples=True, seed=seed).generate(300_000))
    assert equalizer.metrics.ber < 1e-4


@over_seeds(4)
def test_retraining_mends_a_lock_at_another_delay(seed):
    first, second = smeared(8000, 12, seed=seed), smeared(20_000, 22, channel=(1,), seed=seed + 1)
    samples, labels = (np.concatenate(pair) for pair in zip(first, second, strict=True))
    np.testing.assert_array_equal(whole(Equalizer(retrain=True), samples, labels)[0][-8000:-64], labels[-8000:-64])


@over_seeds(2)
def test_a_dropout_behind_the_front_end_leaves_the_phase_in_doubt(seed):
    labels = smeared(20_000, modulation="qpsk", seed=seed)[1]
    samples = with_noise(waveform(QPSK.points[labels], 4), 20, seed=seed)
    equalizer = Equalizer(modulation="qpsk", sample_rate=4, symbol_rate=1)
    equalizer.process(samples[:30_000], labels[:2000])
    assert (equalizer.metrics.locked, equalizer.metrics.phase_ambiguous) == (True, False)
    equalizer.process(np.append(np.zeros(20_000), samples[50_000:]))
    assert equalizer.metrics.phase_ambiguous
