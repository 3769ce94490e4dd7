"""A saved equalizer goes on from its model when the code that saved it is gone."""

import copy
import dataclasses

import numpy as np
import pytest

from radio import random_labels, turned, waveform, with_noise
from streams import resaved, smeared, whole
from unsmear import Block, Equalizer, UnsmearError
from unsmear.constellation import CONSTELLATIONS
from unsmear.engine import assembly
from unsmear.engine.meter import Meter
from unsmear.kinds import STRUCTURES
from unsmear.state import saving

KINDS = [
    *({"structure": structure} for structure in STRUCTURES),
    {"structure": "linear", "rule": "rls"},
    {"preset": "paper"},
    {"modulation": "qpsk"},
    {"modulation": "qpsk", "samples_per_symbol": 2},
]


def from_model(equalizer):
    """The equalizer as a later version would load it."""
    return Equalizer.from_bytes(resaved(equalizer, fingerprint="other code"))


def edited(equalizer, edit):
    saved = copy.deepcopy(dataclasses.replace(saving.unpack(equalizer.to_bytes()), exact=None))
    edit(saved.model)
    return Equalizer.from_bytes(saving.pack(saved))


def signal(settings, count=5000):
    """Far from unit power and zero mean, and off the carrier where it is complex."""
    modulation, spacing = settings.get("modulation", "bpsk"), settings.get("samples_per_symbol", 1)
    samples, labels = smeared(count, 22, modulation)
    samples = with_noise(np.repeat(samples, spacing), 30, seed=1)
    if modulation == "qpsk":
        samples = turned(samples, 0.001 / spacing)
    return samples if "preset" in settings else 300 * samples + 70, labels, spacing


@pytest.mark.parametrize("settings", KINDS, ids=str)
@pytest.mark.parametrize("symbols", [0, 5, 30, 300, 1900, 3001])
def test_the_model_goes_on_as_well_as_the_original(settings, symbols):
    """From before the first sample, before the level is known, in training and after it; and from inside a symbol."""
    samples, labels, spacing = signal(settings)
    original, cut = Equalizer(**settings), max(symbols * spacing - 1, 0)
    started = -(-cut // spacing)
    original.process(samples[:cut], labels[:started])
    loaded = from_model(from_model(original))
    assert (loaded.metrics, loaded.samples_taken, loaded.settings) == (original.metrics, cut, original.settings)
    np.testing.assert_array_equal(loaded.taps, original.taps)

    start = original.metrics.symbols
    expected, block = (each.process(samples[cut:], labels[started:]) for each in (original, loaded))
    assert (block.start, len(block.decisions), loaded.samples_taken) == (start, len(expected.decisions), len(samples))
    assert [event.mode for event in block.events if event.kind == "mode"] == ["decision_directed"] * (start < 2000)
    assert (loaded.metrics.trained_symbols, loaded.metrics.bits) == (2000, original.metrics.bits)
    assert (loaded.metrics.locked, loaded.metrics.bit_errors) == (True, original.metrics.bit_errors)
    assert loaded.metrics.mse < 1.15 * original.metrics.mse
    if start > 1000:  # a wrong phase, past or weight would show at once
        np.testing.assert_array_equal(block.decisions[:30], expected.decisions[:30])
        np.testing.assert_allclose(block.soft[:30], expected.soft[:30], atol=0.15 if start < 2000 else 0.02)


@pytest.mark.parametrize("surplus", [-4, 200])
def test_a_model_from_an_engine_with_another_latency_loses_no_symbol(surplus):
    """Such an engine would have held fewer samples, or more."""
    samples, labels = smeared(4000)
    original = Equalizer()
    original.process(samples[:3000], labels[:3000])
    start, end = original.metrics.symbols, 3000 + surplus

    def hold(model):
        model.stream.pending, model.stream.labels = samples[start:end, None], labels[start:end]
        model.stream.erased, model.counters.samples = np.zeros(end - start, np.uint8), end

    loaded = edited(original, hold)
    twin = copy.copy(loaded)
    blocks = [Block.join([each.process(samples[end:], labels[end:]), each.flush()]) for each in (loaded, twin)]
    assert (blocks[0].start, loaded.metrics.bits, loaded.samples_taken) == (start, 2000, 4000)
    np.testing.assert_array_equal(blocks[0].decisions[:-5], labels[start:-5])
    np.testing.assert_array_equal(blocks[0].soft, blocks[1].soft)


def test_a_model_flushes_what_it_owes_and_takes_a_new_burst():
    samples, labels = smeared(3000)
    samples[-3] = np.nan
    equalizer = Equalizer()
    start = len(equalizer.process(samples, labels).decisions)
    equalizer = from_model(equalizer)
    tail = equalizer.flush()
    assert (tail.start, len(tail.decisions), equalizer.metrics.invalid_samples) == (start, 3000 - start, 1)
    np.testing.assert_allclose(
        whole(from_model(equalizer), samples[:100])[1], whole(equalizer, samples[:100])[1], atol=1e-3
    )


@pytest.mark.parametrize("mode", ["frozen", "blind", "training"])
def test_a_mode_that_was_just_set_takes_hold_in_the_model(mode):
    samples, labels = smeared(3000)
    original = Equalizer()
    original.process(samples[:2500], labels[:2500])
    original.set_mode(mode)
    loaded = from_model(original)
    assert loaded.mode_setting == mode
    assert loaded.process(samples[2500:2550]).events == original.process(samples[2500:2550]).events != ()


def test_a_model_saved_in_an_outage_takes_the_signal_up_again():
    samples, labels = smeared(9000)
    samples[4000:6000] = with_noise(np.zeros(2000), 20)
    equalizer = Equalizer()
    equalizer.process(samples[:5500], labels[:2000])
    assert not equalizer.metrics.locked
    decisions = whole(from_model(equalizer), samples[5500:])[0]
    np.testing.assert_array_equal(decisions[-2000:-5], labels[-2000:-5])


@pytest.mark.parametrize("cut", [0, 1001, 30_001])
def test_the_front_end_goes_on_from_its_model(cut):
    labels = random_labels(12_000, "qpsk")
    samples = with_noise(turned(waveform(CONSTELLATIONS["qpsk"].points[labels], 4, ppm=300), 0.002), 20) + 0.3
    original = Equalizer(modulation="qpsk", sample_rate=4, symbol_rate=1)
    original.process(samples[:cut], labels)
    loaded = from_model(original)
    assert (loaded.metrics, loaded.samples_taken) == (original.metrics, cut)
    expected, decisions = (whole(each, samples[cut:])[0] for each in (original, loaded))
    np.testing.assert_array_equal(decisions[-4000:], expected[-4000:])
    assert (loaded.metrics.symbols, loaded.metrics.bits) == (original.metrics.symbols, original.metrics.bits)
    assert loaded.metrics.bit_errors == 0 < loaded.metrics.bits


def test_a_part_can_gain_a_field(monkeypatch):
    class LaterMeter(Meter):
        bursts: int = 0

    samples, labels = smeared(4000)
    original = Equalizer(structure="linear")
    original.process(samples[:3000], labels[:3000])
    monkeypatch.setattr(assembly, "Meter", LaterMeter)
    loaded = Equalizer.from_bytes(original.to_bytes())
    assert (loaded._chain.core.engine.meter.bursts, loaded.metrics) == (0, original.metrics)
    block = loaded.process(samples[3000:])
    assert block.start == original.metrics.symbols
    np.testing.assert_array_equal(block.decisions, labels[block.start :][:1000])


def test_unknown_names_are_ignored_and_optional_ones_take_defaults():
    samples, labels = smeared(4000)
    original = Equalizer()
    original.process(samples[:3000], labels[:3000])

    def edit(model):
        model.weights.from_a_later_version, model.rule, model.carrier = np.ones(7), None, None

    block = edited(original, edit).process(samples[3000:])
    np.testing.assert_array_equal(block.decisions, labels[block.start :][:1000])


def leaves(node):
    for name, value in vars(node).items():
        if dataclasses.is_dataclass(value):
            yield from leaves(value)
        elif value is not None:
            yield node, name, value


@pytest.mark.parametrize("settings", [{"modulation": "qpsk"}, {"structure": "sequence"}], ids=str)
def test_a_forged_model_is_refused_or_harmless(settings):
    samples, labels, _ = signal(settings, 2600)
    original, random, refused = Equalizer(**settings), np.random.default_rng(0), 0
    original.process(samples[:2300], labels[:2300])

    def forge(model):
        choices = list(leaves(model))
        node, name, value = choices[random.integers(len(choices))]
        forgeries = [-1, 0, 2**60, 2**70, 3e38, 1e300, 1e-300, "text"]
        if isinstance(value, np.ndarray):
            largest = (np.finfo if value.dtype.kind == "f" else np.iinfo)(value.dtype).max
            forgeries = [value[:0], value[1:], value[None], np.tile(value, 2), np.full_like(value, largest), 0 * value]
        setattr(node, name, forgeries[random.integers(len(forgeries))])

    for _ in range(200):
        try:
            loaded = edited(original, forge)
        except UnsmearError:
            refused += 1
            continue
        assert np.isfinite(whole(loaded, samples[2300:], labels[2300:])[1]).all()
        assert np.isfinite([value for value in dataclasses.astuple(loaded.metrics) if isinstance(value, float)]).all()
    assert 50 < refused < 150
