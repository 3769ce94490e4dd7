"""Recordings from which samples were dropped, whose phase turns, or in which the reference gives way."""

import re

import numpy as np
import pytest

from chance import over_seeds, seeds
from radio import random_labels, through_channel, waveform, with_noise, wrong_bits
from unsmear import UnsmearError, equalize
from unsmear.constellation import CONSTELLATIONS

LABELS = random_labels(20_000)
SAMPLES = through_channel(LABELS, snr_db=25)


@pytest.mark.parametrize(("at", "lost"), [(12_000, 1), (12_000, 3000), (300, 1), (19_300, 7)])
@over_seeds(1)
def test_scoring_goes_on_after_lost_symbols(at, lost, seed):
    labels = random_labels(20_000, seed=seed)
    samples = through_channel(labels, snr_db=25, seed=seed)
    result = equalize(np.delete(samples, range(at, at + lost)), labels, structure="linear")
    assert result.slips == (pytest.approx(at, abs=16),)
    assert result.offset == 0
    assert result.after.bits == pytest.approx(18_000 - lost, abs=8)
    assert result.after.bit_errors <= 4


def test_a_loop_is_scored_through_its_slips_and_not_beyond_its_end():
    sent = through_channel(np.resize(LABELS[:5000], 30_000), snr_db=25)
    slipped = np.insert(np.delete(sent, 22_000), 11_000, [0, 0])
    result = equalize(np.append(slipped, with_noise(np.zeros(5000), 0)), LABELS[:5000], structure="linear")
    assert result.slips == pytest.approx((11_000, 22_002), abs=16)
    assert 17_400 < result.after.bits <= 18_002
    assert result.after.bit_errors <= 6


@pytest.mark.parametrize(("modulation", "turn"), [("bpsk", -1), ("pam4", -1), ("qpsk", 1j), ("16qam", -1j)])
def test_a_turn_with_no_shift_counts_and_a_note_gives_the_ber_without_it(modulation, turn):
    labels = random_labels(20_000, modulation)
    samples = through_channel(labels, modulation, [1, 0.2], 25) * np.where(np.arange(20_000) < 14_000, 1, turn)
    result = equalize(samples, labels, modulation=modulation, structure="linear")
    bits = CONSTELLATIONS[modulation].to_bits(labels[2000:])
    assert result.after.bit_errors == wrong_bits(result.decisions[2000:], labels[2000:]) > 5900
    gmi = np.sum(1 - np.logaddexp(0, (2.0 * bits - 1) * result.llrs[2000:]) / np.log(2)) / len(bits)
    assert result.metrics.gmi == pytest.approx(gmi, rel=0.01)
    assert (result.slips, result.metrics.phase_ambiguous) == ((), True)
    assert float(re.search(r"Without such turns the BER would be (\S+)", result.notes[0])[1]) < 1e-3


@over_seeds(1)
def test_a_turn_that_comes_with_lost_symbols_is_taken_out_of_the_output(seed):
    labels = random_labels(20_000, "qpsk", seed=seed)
    samples = through_channel(labels, "qpsk", [1, 0.2], seed=seed)
    result = equalize(np.append(samples[:12_000], 1j * samples[12_050:]), labels, modulation="qpsk", structure="linear")
    assert result.slips == (pytest.approx(12_000, abs=16),)
    assert max(result.after.bit_errors, wrong_bits(result.decisions, np.delete(labels, range(12_000, 12_050)))) <= 8
    assert np.array_equal(CONSTELLATIONS["qpsk"].nearest(result.soft[13_000:]), labels[13_050:])


@pytest.mark.parametrize("start", [{"training_symbols": 0}, {"training_symbols": 0, "initial_taps": [1]}])
@pytest.mark.parametrize("modulation", ["qpsk", "16qam"])
def test_a_start_with_no_known_symbols_comes_out_as_the_reference_lies(modulation, start):
    for turns, seed in enumerate(seeds(4)):
        labels = random_labels(20_000, modulation, seed=seed)
        samples = through_channel(labels, modulation, [1, 0.1], 22, seed=seed) * 1j**turns
        result = equalize(samples, labels, modulation=modulation, structure="linear", **start)
        assert result.after.bit_errors == wrong_bits(result.decisions, labels) < 50


def test_a_slip_changes_no_decision():
    samples = np.delete(SAMPLES, 12_000)
    whole, trained = (equalize(samples, LABELS[:length], structure="linear") for length in (20_000, 2000))
    assert np.array_equal(whole.soft, trained.soft)


@pytest.mark.parametrize("per_symbol", [2, 4])
@over_seeds(1)
def test_a_part_of_a_symbol_is_put_back(per_symbol, seed):
    labels = random_labels(20_000, "pam4", seed=seed)
    samples = with_noise(waveform(CONSTELLATIONS["pam4"].points[labels], per_symbol, start=0), 24, seed=seed)
    settings = {"modulation": "pam4", "samples_per_symbol": per_symbol, "structure": "linear"}
    result = equalize(np.delete(samples, 13_000 * per_symbol), labels, **settings)
    assert result.slips == (pytest.approx(13_000, abs=32),)
    assert np.count_nonzero((result.decisions != labels)[2000:]) <= 4


def test_noise_in_a_message_counts_as_errors_and_other_data_is_refused():
    samples = SAMPLES.copy()
    samples[10_000:16_000] = with_noise(np.zeros(6000), 0)
    assert equalize(samples, LABELS, structure="linear").after.bit_errors == pytest.approx(3000, rel=0.1)
    samples[10_000:16_000] = through_channel(random_labels(6000, seed=1))
    with pytest.raises(UnsmearError, match="clean decisions disagree"):
        equalize(samples, LABELS, structure="linear")
