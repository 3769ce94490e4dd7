"""An equalizer that one recording has trained, applied to others."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from chance import draws, over_seeds
from radio import random_labels, through_channel, turned, waveform, with_noise, wrong_bits
from unsmear import CONSTELLATIONS, Equalizer, UnsmearError, equalize
from unsmear_cli.main import app


def captured(seed, modulation, ratio, **link):
    labels = random_labels(10_000, modulation, seed)
    symbols = np.convolve(CONSTELLATIONS[modulation].points[labels], [0.3, 1, 0.5])[1:-1]
    return with_noise(waveform(symbols, ratio, **{"start": 0} | link), 24, seed=seed), labels


@over_seeds(3)
def test_another_capture_may_start_within_a_symbol_inverted_and_at_another_level(seed):
    trained = equalize(*captured(seed, "pam4", 2), modulation="pam4", samples_per_symbol=2, structure="linear")
    samples, labels = captured(seed + 1, "pam4", 2)
    result = equalize(3 - 0.2 * samples[201:], labels, equalizer=trained.equalizer)
    assert (result.metrics.trained_symbols, result.after.bits) == (0, pytest.approx(2 * 9900, abs=4))
    counted = wrong_bits(result.decisions[1:9890], labels[1 - result.offset :][:9889])
    assert counted <= result.after.bit_errors < 20


@over_seeds(3)
def test_raw_samples_may_have_another_carrier_and_clock_as_a_file_or_as_a_stream(seed):
    rates, random = {"modulation": "qpsk", "sample_rate": 3, "symbol_rate": 1, "rolloff": 0.35}, draws(seed)
    trained = equalize(*captured(seed, "qpsk", 3, ppm=100), **rates).equalizer
    samples, labels = captured(seed + 1, "qpsk", 4, ppm=-200, start=0.4)
    result = equalize(turned(samples, 0.01, phase=random.random()), labels, equalizer=trained, sample_rate=4)
    assert (result.metrics.trained_symbols, result.metrics.bits) == (0, pytest.approx(20_000, abs=4))
    assert result.after.bit_errors < 10
    samples, labels = captured(seed + 2, "qpsk", 3)
    points, decisions = CONSTELLATIONS["qpsk"].points, trained.process(turned(samples, -0.01)).decisions
    assert abs(np.mean(points[decisions[1000:8000]] / points[labels[1000:8000]])) > 0.998


def test_the_command_saves_and_loads_and_the_reference_only_scores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = random_labels(60_000)
    samples = through_channel(labels, snr_db=11).astype("<f4")
    for name, array in {"first": samples[:10_000], "second": samples[10_000:], "sent": labels}.items():
        np.save(f"{name}.npy", array)
    np.save("mask.npy", np.arange(60_000) < 3000)

    def run(words, **given):
        return json.loads(CliRunner().invoke(app, f"equalize {words} --json", **given).stdout)

    trained = run("first.npy --reference sent.npy --pilot-mask mask.npy --save trained.bin")
    loaded = run("second.npy --reference sent.npy --load trained.bin --output scored.npy")
    piped = run("- --datatype rf32_le --load trained.bin --output piped.npy", input=samples[10_000:].tobytes())
    assert (trained["bits"], loaded["bits"], loaded["trained_symbols"], piped["symbols"]) == (7000, 50_000, 0, 50_000)
    assert loaded["ber"] < 2 * trained["ber"]
    assert 0.9 < loaded["ngmi"] < 1
    assert np.array_equal(np.load("scored.npy"), np.load("piped.npy"))
    assert Equalizer.from_bytes((tmp_path / "trained.bin").read_bytes()).settings.taps == trained["settings"]["taps"]
    refused = CliRunner().invoke(app, "equalize second.npy --load sent.npy")
    assert "sent.npy: these bytes are not a saved equalizer" in refused.stderr


@pytest.mark.parametrize(
    ("change", "keywords", "cause"),
    [
        (1, {"taps": 30}, "has taps 24, which cannot be changed"),
        (1, {"pilots": True}, "train, so they go with no .* loaded equalizer"),
        (1j, {}, "is for real samples"),
    ],
)
def test_what_does_not_suit_it_is_refused(change, keywords, cause):
    labels = random_labels(4000)
    samples, equalizer = through_channel(labels), Equalizer()
    with pytest.raises(UnsmearError, match="has learnt nothing"):
        equalize(samples, labels, equalizer=equalizer)
    equalizer.process(samples, labels)
    with pytest.raises(UnsmearError, match=cause):
        equalize(change * samples, labels, equalizer=equalizer, **keywords)
