"""Decisions and LLRs against the forward-backward algorithm in NumPy, which is told the channel."""

import numpy as np
import pytest

from chance import over_seeds
from streams import PAPER, best_llrs, error_rate, information, smeared
from unsmear import CONSTELLATIONS, Block, Equalizer

SCORED = slice(2000, -64)


def run(samples, labels, **settings):
    equalizer = Equalizer(llrs=True, **settings)
    return Block.join([equalizer.process(samples, labels), equalizer.flush()]), equalizer.metrics


@pytest.mark.parametrize(
    ("modulation", "snr_db", "channel"), [("bpsk", 6, PAPER), ("pam4", 14, (1, 0.8)), ("qpsk", 8, (0.5j, 1, 0.5))]
)
@over_seeds(2)
def test_the_default_has_nearly_all_the_information_and_knows_its_ber(modulation, snr_db, channel, seed):
    constellation = CONSTELLATIONS[modulation]
    samples, labels = smeared(20_000, snr_db, modulation, channel, seed=seed)
    best, bits = best_llrs(samples, snr_db, constellation, np.array(channel)), constellation.to_bits(labels)
    block, metrics = run(samples, labels, modulation=modulation)
    assert -0.002 < information(best, bits) - information(block.llrs, bits) < 0.02
    assert metrics.ber < 1.2 * np.mean(((best < 0) != bits)[SCORED])
    assert metrics.gmi == pytest.approx(information(block.llrs, bits) * constellation.bits, abs=0.01)
    assert metrics.estimated_ber == pytest.approx(metrics.ber, rel=0.25)


@pytest.mark.parametrize("settings", [{}, {"structure": "linear"}], ids=str)
@pytest.mark.parametrize("snr_db", [7, 11])
@over_seeds(3, may_fail=1)
def test_the_estimated_ber_needs_neither_llrs_nor_a_reference(settings, snr_db, seed):
    samples, labels = smeared(300_000, snr_db, seed=seed)
    equalizer = Equalizer(**settings)
    decisions = equalizer.process(samples, labels[:2000]).decisions
    assert 1 / 1.6 < equalizer.metrics.estimated_ber / np.mean((decisions != labels[: len(decisions)])[SCORED]) < 1.6


@over_seeds(4)
def test_a_slicer_s_llrs_allow_for_error_propagation(seed):
    samples, labels = smeared(30_000, 11, channel=(0.227, 0.46, 0.688, 0.46, 0.227), seed=seed)
    block, metrics = run(samples, labels, structure="linear")
    hard = 1 + metrics.ber * np.log2(metrics.ber) + (1 - metrics.ber) * np.log2(1 - metrics.ber)
    assert information(block.llrs, labels[:, None]) > hard + 0.05


@over_seeds(2)
def test_long_training_does_not_teach_the_network_to_hide_noise(seed):
    link, trained = smeared(700_000, 10, seed=seed), {"start": 400_000, "training_symbols": 400_000}
    assert error_rate(*link, **trained) < 1.1 * error_rate(*link, **trained, structure="sequence")
