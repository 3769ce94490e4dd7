"""Packets amid noise, each with its own channel, level, phase and carrier offset."""

import numpy as np
import pytest

from chance import over_seeds
from radio import random_labels, waveform, with_noise
from streams import PAPER, in_saved_blocks, packets, resaved, smeared
from unsmear import CONSTELLATIONS, Block, Equalizer
from unsmear.bursts.correlator import SPANS, Correlator, correlate
from unsmear.jit.memory import Memory


def run(samples, reference=None, **settings):
    equalizer = Equalizer(**{"modulation": "qpsk"} | settings)
    block = Block.join([equalizer.process(samples, reference), equalizer.flush()])
    return block, [event.symbol for event in block.events if event.kind == "burst"], equalizer.metrics


@pytest.mark.parametrize(
    ("modulation", "known", "link"),
    [
        ("qpsk", 32, {}),
        ("qpsk", 64, {"offset": 0.035}),
        ("qpsk", 300, {"gaps": (2, 4)}),
        ("16qam", 64, {}),
        ("bpsk", 48, {"channel": PAPER, "offset": None}),
    ],
    ids=str,
)
@over_seeds(4)
def test_each_burst_is_found_and_decoded_from_its_first_symbol(modulation, known, link, seed):
    preamble = random_labels(known, modulation, seed=seed + 1)
    clean, labels, starts = packets(preamble, 20, modulation, **link, seed=seed)
    block, found, metrics = run(
        1e-4 * with_noise(clean, 26, seed=seed) + 0.01, labels, modulation=modulation, preamble=preamble
    )
    assert (found, len(block.decisions)) == (starts, len(clean))
    np.testing.assert_array_equal(block.decisions[labels >= 0], labels[labels >= 0])
    assert (metrics.trained_symbols, metrics.bit_errors) == (20 * known, 0)


@pytest.mark.parametrize(("modulation", "before", "word"), [("qpsk", 0, 16), ("qpsk", 100, 11), ("16qam", 60, 32)])
@over_seeds(4, may_fail=1)
def test_the_data_on_both_sides_of_a_short_word_are_decoded(modulation, before, word, seed):
    preamble = np.append(np.full(before, -1), random_labels(word, modulation, seed=seed + 1))
    clean, labels, starts = packets(preamble, 10, modulation, (1, 0.3j), payload=150, seed=seed)
    block, found, _ = run(with_noise(clean, 48, seed=seed), modulation=modulation, preamble=preamble)
    assert found == starts
    np.testing.assert_array_equal(block.decisions[labels >= 0], labels[labels >= 0])


@over_seeds(3)
def test_neither_noise_nor_other_data_pass_for_a_short_word(seed):
    data = smeared(10_000, 20, "qpsk", seed=seed)[0]
    samples = np.append(with_noise(0 * data, 0, power=1, seed=seed), data)
    assert run(samples, preamble=random_labels(16, "qpsk", seed=seed + 1))[1] == []


def test_a_word_in_mid_burst_gives_the_same_bits_in_blocks_and_over_saves():
    preamble = np.append(np.full(80, -1), random_labels(16, "qpsk"))
    samples = with_noise(packets(preamble, 4, payload=80)[0], 40)
    settings = {"modulation": "qpsk", "preamble": preamble, "llrs": True}
    np.testing.assert_array_equal(in_saved_blocks(samples, 131, **settings).llrs, run(samples, **settings)[0].llrs)


@over_seeds(4, may_fail=1)
def test_a_long_burst_after_many_brief_ones_is_learnt_as_well_as_if_it_came_first(seed):
    preamble = random_labels(64, "qpsk", seed=seed)
    brief, (long, labels, _) = packets(preamble, 14, seed=seed)[0], packets(preamble, 1, payload=20_000, seed=seed)
    bent = with_noise(long / long.std(), 20, seed=seed)
    bent += 0.5 * np.exp(0.9j * np.arange(len(bent))) * np.clip(np.arange(len(bent)) / 10_000 - 0.2, 0, 1)
    runs = (
        run(np.append(before, bent), preamble=preamble)[0]
        for before in ([], with_noise(brief / brief.std(), 26, seed=seed))
    )
    sent = CONSTELLATIONS["qpsk"].points[labels[-5000:-100]]
    first, later = (np.mean(abs(block.soft[-5000:-100] - sent) ** 2) for block in runs)
    assert later < 1.2 * first < 0.05  # the tracker knows no tones, so it would leave 0.25


def test_the_correlator_gives_the_share_that_a_turning_preamble_explains():
    random, frequencies = np.random.default_rng(0), np.arange(-3, 4) / 70
    for length in (32, 35):
        points = CONSTELLATIONS["16qam"].points[random.integers(16, size=length)]
        samples = 1e5 + with_noise(np.zeros(200, complex), 0)
        correlator = Memory(Correlator.of(points, frequencies, 200))
        shares, peaks = np.zeros((1, 7, correlator.state.width)), np.zeros((len(SPANS), correlator.state.width))
        correlate(correlator.root, samples[None].copy(), np.ones(1), 1, shares, peaks)
        for row, place in zip(range(7), [0, *random.integers(160, size=5), 200 - length], strict=True):
            template = points * np.exp(2j * np.pi * frequencies[row] * np.arange(length))
            expected = abs(np.corrcoef(samples[place:][:length], template)[0, 1]) ** 2
            assert shares[0, row, place] == pytest.approx(expected, rel=1e-5)


@over_seeds(3)
def test_data_noise_and_silence_start_no_burst(seed):
    data = smeared(150_000, 30, "qpsk", channel=(0.5, 0.7, 0.5), seed=seed)[0]
    samples = np.concatenate([data, np.zeros(2000), with_noise(0 * data[:20_000], 0, seed=seed), np.full(1000, np.nan)])
    assert run(samples, preamble=random_labels(32, "qpsk", seed=seed + 5))[1] == []


@over_seeds(4)
def test_a_preamble_that_repeats_itself_is_found_once_at_its_start(seed):
    preamble = np.tile(random_labels(16, "qpsk", seed=seed + 2), 4)
    clean, _, starts = packets(preamble, 10, seed=seed)
    assert run(with_noise(clean, 26, seed=seed), preamble=preamble)[1] == starts


@over_seeds(4)
def test_pilots_after_the_start_train_and_are_not_scored(seed):
    sent = random_labels(200, "qpsk", seed=seed + 3)
    preamble = np.where((np.arange(200) < 32) | (np.arange(200) % 10 == 0), sent.astype(int), -1)
    clean, labels, _ = packets(sent, 5, seed=seed)
    metrics = run(with_noise(clean, 26, seed=seed), labels, preamble=preamble)[2]
    assert metrics.trained_symbols == 5 * np.sum(preamble >= 0)
    assert (metrics.bits, metrics.bit_errors) == (2 * (np.sum(labels >= 0) - metrics.trained_symbols), 0)


def test_splitting_and_saving_change_no_bit_and_the_model_loses_no_burst():
    preamble = random_labels(40, "qpsk")
    clean, _, starts = packets(preamble, 6)
    samples = with_noise(clean, 20)
    samples[starts[2] + 100] = np.nan
    expected = run(samples, preamble=preamble)[0]
    for changes in ({}, {"fingerprint": "other code"}):
        equalizer, blocks = Equalizer(modulation="qpsk", preamble=preamble), []
        for part in np.split(samples, np.sort(np.random.default_rng(0).integers(len(samples), size=25))):
            blocks.append(equalizer.process(part))
            equalizer = Equalizer.from_bytes(resaved(equalizer, **changes))
        assert equalizer.samples_taken == len(samples)
        block = Block.join([*blocks, equalizer.flush()])
        assert ([event.symbol for event in block.events if event.kind == "burst"], len(block.soft)) == (
            starts,
            len(clean),
        )
        if not changes:
            np.testing.assert_array_equal(block.soft, expected.soft)


@over_seeds(8, may_fail=2)
def test_bursts_come_through_the_front_end(seed):
    preamble = random_labels(64, "qpsk", seed=seed)
    clean, labels, starts = packets(preamble, 12, seed=seed)
    samples = with_noise(waveform(clean, 5.3, ppm=100), 15, seed=seed)
    block, found, _ = run(samples, preamble=preamble, sample_rate=5.3, symbol_rate=1)
    np.testing.assert_allclose(found, starts, atol=3)
    for at, start in zip(found, starts, strict=True):
        np.testing.assert_array_equal(block.decisions[at:][:464], labels[start:][:464])


@pytest.mark.parametrize(
    ("preamble", "cause"),
    [
        ([0, 1] * 7, "16 known symbols in a row"),
        ([1] * 40, "not all alike"),
        ([-1, 0, 1] * 20, "in a row"),
        ([0, 2] * 20, "has 2"),
    ],
)
def test_a_preamble_that_cannot_serve_is_refused(preamble, cause):
    with pytest.raises(ValueError, match=cause):
        Equalizer(preamble=preamble)


@over_seeds(4)
def test_an_antenna_with_only_noise_does_no_harm(seed):
    preamble = random_labels(64, "qpsk", seed=seed + 1)
    clean, labels, _ = packets(preamble, 12, seed=seed)
    samples = np.column_stack([with_noise(0 * clean, 22, seed=seed + 1), with_noise(clean, 22, seed=seed + 2)])
    decisions = run(samples, inputs=2, preamble=preamble)[0].decisions
    np.testing.assert_array_equal(decisions[labels >= 0], labels[labels >= 0])
