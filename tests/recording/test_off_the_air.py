"""Recordings without a reference: short bursts, a carrier that moves, and eyes that are hard to open."""

import numpy as np
import pytest

from radio import fm_bursts, holds, random_labels, waveform, with_noise
from unsmear import equalize
from unsmear.constellation import CONSTELLATIONS
from unsmear.files.samples import spans
from unsmear.recording.plain import Fallback
from unsmear.results import Block
from unsmear.training.block_filter import blind_decisions

PAYLOADS = [random_labels(400, seed=seed) for seed in range(5)]
RATES = {"sample_rate": 5, "symbol_rate": 1, "structure": "linear"}


def test_short_bursts_amid_a_discriminators_noise():
    result = equalize(fm_bursts(PAYLOADS, 19), **RATES)
    assert all(holds(result.decisions, bits[32:-8]) for bits in PAYLOADS)


def test_short_bursts_whose_carrier_chirps_and_sweeps():
    pieces = []
    for index, bits in enumerate(PAYLOADS):
        burst = waveform(2.0 * bits - 1, 5, ppm=1500, start=index / 5)
        time = np.arange(len(burst)) / 5
        frequency = 1.25 + 0.03 * np.exp(-time / 100) + (-1) ** index * 5e-5 * time
        pieces += [np.zeros(6000 + 701 * index), burst * np.cos(2 * np.pi * np.cumsum(frequency) / 5)]
    result = equalize(with_noise(np.concatenate([*pieces, np.zeros(2000)]), 15), carrier_frequency=1.25, **RATES)
    assert all(holds(result.decisions, bits[32:-8]) for bits in PAYLOADS)


def fallen_back(samples, decisions, modulation):
    constellation = CONSTELLATIONS[modulation]
    llrs = 9 - 18 * constellation.to_bits(decisions).astype(np.float32)
    soft = constellation.points[decisions]
    blocks = (Block(a, decisions[a:b], soft[a:b], llrs=llrs[a:b]) for a, b in spans(0, len(samples), 7001))
    return Block.join(list(Fallback(samples, constellation, everywhere=False).apply(blocks)))


@pytest.mark.parametrize("modulation", ["bpsk", "pam4", "qpsk"])
def test_the_slicer_bridges_a_failure_after_which_the_equalizer_is_inverted(modulation):
    constellation, labels = CONSTELLATIONS[modulation], random_labels(80_000, modulation)
    decisions = labels.copy()
    decisions[65_000:66_000] = random_labels(1000, modulation, seed=1)
    decisions[66_000:] = constellation.nearest(-constellation.points)[labels[66_000:]]
    block = fallen_back(with_noise(3 * constellation.points[labels], 17), decisions, modulation)
    assert np.array_equal(block.decisions, labels)
    assert np.array_equal(constellation.nearest(block.soft), labels)
    assert np.array_equal(block.llrs < 0, constellation.to_bits(labels))


@pytest.mark.parametrize("channel", [[1, 0.3], [1, 0.55, 0.3], [0.35, 0.87, 0.35], [0.6, 0.6, 0.5]])
def test_the_slicer_leaves_a_good_equalizer_alone(channel):
    labels = random_labels(80_000)
    samples = np.convolve(2.0 * labels - 1, channel)[np.argmax(channel) :][: len(labels)]
    assert np.array_equal(fallen_back(with_noise(samples, 11), labels, "bpsk").decisions, labels)


def closed_eye(labels, modulation):
    channel = np.zeros(24, CONSTELLATIONS[modulation].points.dtype)
    channel[[0, 1, 2, 9, 23]] = 0.3, 1, 0.35, -0.25, 0.2
    symbols = np.convolve(CONSTELLATIONS[modulation].points[labels], channel)[1 : len(labels) + 1]
    return with_noise(waveform(symbols, 2, rolloff=0.1, start=0.2), 24)


def test_a_blind_start_opens_pam4_with_long_echoes():
    labels = random_labels(24_000, "pam4")
    result = equalize(closed_eye(labels, "pam4"), modulation="pam4", samples_per_symbol=2, structure="linear")
    assert np.mean(result.decisions != labels) < 2e-3


def test_a_block_filter_opens_qam_on_a_carrier_but_makes_nothing_of_noise():
    qam, labels = CONSTELLATIONS["16qam"], random_labels(12_000, "16qam")
    samples = closed_eye(labels, "16qam") * np.exp(0.002j * np.arange(24_000))
    decisions = blind_decisions(samples, 2, range(12_000), qam)
    assert abs(np.mean(qam.points[decisions] * qam.points[labels].conj())) > 0.97
    assert blind_decisions(with_noise(np.zeros(24_000, complex), 0), 2, range(12_000), qam) is None
