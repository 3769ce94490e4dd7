"""What the spectrum says about rates that were left out or given wrongly."""

import re

import numpy as np
import pytest

from chance import draws, over_seeds
from radio import random_labels, through_channel, turned, waveform, with_noise
from unsmear import CONSTELLATIONS, EqualizerSettings, UnsmearError, equalize
from unsmear.recording.rate_check import other_rate


def numbers(text):
    return [float(number) for number in re.findall(r"\d+(?:\.\d+)?(?:e\+\d+)?", text)]


@pytest.mark.parametrize("modulation", ["bpsk", "pam4", "qpsk", "16qam"])
@over_seeds(2)
def test_the_rate_is_named_unless_it_was_given(modulation, seed):
    random = draws(seed)
    ratio = random.uniform(2.2, 12)
    symbols = np.convolve(CONSTELLATIONS[modulation].modulate(random_labels(6000, modulation, seed)), [1, 0.3])
    samples = with_noise(waveform(symbols, ratio, rolloff=random.uniform(0.25, 1)), 15, seed=seed)
    for wrong in (None, 1.05e6, 0.5e6):
        said = other_rate(samples, EqualizerSettings(sample_rate=1e6 * ratio, symbol_rate=wrong))
        assert numbers(said) == [pytest.approx(1e6, rel=1e-3)]
    assert other_rate(samples, EqualizerSettings(sample_rate=1e6 * ratio, symbol_rate=1.002e6)) is None


@over_seeds(3)
def test_a_carrier_is_named_too(seed):
    baseband = waveform(CONSTELLATIONS["bpsk"].modulate(random_labels(6000, seed=seed)), 10)
    samples = with_noise(turned(baseband, 0.2).real, 15, seed=seed)
    assert numbers(other_rate(samples, EqualizerSettings(sample_rate=48e3))) == pytest.approx([4800, 9600], rel=0.03)
    assert other_rate(samples, EqualizerSettings(sample_rate=48e3, symbol_rate=4800, carrier_frequency=9600)) is None


@pytest.mark.parametrize("period", [127, 20_000])
@over_seeds(4)
def test_one_sample_a_symbol_raises_no_doubt(period, seed):
    assert (
        other_rate(through_channel(np.resize(random_labels(period, seed=seed), 20_000), seed=seed), EqualizerSettings())
        is None
    )


def test_a_run_without_its_rate_is_told_it():
    labels = random_labels(6000)
    samples = with_noise(waveform(CONSTELLATIONS["bpsk"].modulate(labels), 3.5), 20)
    with pytest.raises(UnsmearError, match=r"read as bpsk at 1 sample a symbol. The spectrum suggests 3.5 samples"):
        equalize(samples, labels)
    assert any("The rates may be wrong" in note for note in equalize(samples).notes)
