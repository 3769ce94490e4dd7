"""What a Python user meets first: keywords, help, reprs and exports, and a clear error between threads."""

import inspect
import pydoc
import threading
from typing import get_type_hints

import numpy as np
import pytest

import unsmear
from streams import smeared, whole
from unsmear import Equalizer, EqualizerSettings, Link, LinkSettings, UnsmearError, equalize, simulate, sweep
from unsmear.analysis.settings import SweepSettings
from unsmear.keywords import EqualizerKeywords, LinkKeywords, SweepKeywords


@pytest.mark.parametrize(
    ("keywords", "model"),
    [(EqualizerKeywords, EqualizerSettings), (LinkKeywords, LinkSettings), (SweepKeywords, SweepSettings)],
)
def test_the_typed_keywords_are_the_settings(keywords, model):
    """After adding a setting, add its line to unsmear/keywords.py."""
    typed, fields = get_type_hints(keywords), model.model_fields
    assert typed.keys() == fields.keys()
    # A setting that converts what it is given takes more than it holds.
    plain = [name for name, field in fields.items() if "BeforeValidator" not in repr(field)]
    assert {name: typed[name] for name in plain} == {name: fields[name].annotation for name in plain}


@pytest.mark.parametrize(
    ("subject", "own", "others"),
    [
        (Equalizer, EqualizerSettings, []),
        (Link, LinkSettings, []),
        (equalize, EqualizerSettings, []),
        (simulate, None, [EqualizerSettings, LinkSettings]),
        (sweep, SweepSettings, [EqualizerSettings, LinkSettings]),
    ],
)
def test_help_describes_every_setting(subject, own, others):
    text = " ".join(pydoc.render_doc(subject, renderer=pydoc.plaintext).replace("|  ", " ").split())
    for model in filter(None, [own, *others]):
        for name, field in model.model_fields.items():
            assert f"{name}={field.default!r}: {field.description}" in text
    assert not own or own.model_fields.keys() <= inspect.signature(subject).parameters.keys()


@pytest.mark.parametrize("subject", [Equalizer, Link, unsmear.Block, unsmear.Constellation])
def test_every_public_method_has_an_example(subject):
    methods = [member for name, member in inspect.getmembers(subject, callable) if not name.startswith("_")]
    assert methods
    assert [method.__name__ for method in methods if ">>>" not in (method.__doc__ or "")] == []


def test_every_export_loads_and_is_listed():
    assert {"read", "Constellation", "CONSTELLATIONS"} <= set(dir(unsmear))
    assert all(getattr(unsmear, name) is not None for name in unsmear.__all__)


def test_reprs_are_one_line_that_says_what_matters():
    link, equalizer = Link(snr_db=18), Equalizer()
    block = equalizer.process(*link.generate(5000))
    swept = sweep({"ours": {}}, [], curve_runs=1, curve_symbols=50)
    for subject, facts in [
        (link, ["bpsk", "18 dB", "5,000"]),
        (equalizer, ["mlp", "aecbp", f"taps={equalizer.settings.taps}", "decision_directed, locked"]),
        (block, [f"{len(block.decisions):,} symbols from 0"]),
        (simulate(symbols=3000), ["3,000 symbols", "BER 0"]),
        (swept, ["ours", "0 points"]),
        (swept.curves[0], ["ours", "20 dB"]),
    ]:
        assert len(repr(subject)) < 150
        assert [fact for fact in facts if fact not in repr(subject)] == []


def test_a_second_thread_gets_an_error_and_changes_nothing(monkeypatch):
    samples, labels = smeared(3000)
    equalizer, inside, done = Equalizer(), threading.Event(), threading.Event()
    process = equalizer._chain.core.process

    def held_up(*block):
        inside.set()
        done.wait(60)
        return process(*block)

    monkeypatch.setattr(equalizer._chain.core, "process", held_up)
    first = threading.Thread(target=equalizer.process, args=(samples, labels))
    first.start()
    try:
        assert inside.wait(60)
        calls = [equalizer.flush, equalizer.rewind, equalizer.to_bytes]
        for call in [*calls, lambda: equalizer.process(samples), lambda: equalizer.set_mode("frozen")]:
            with pytest.raises(UnsmearError, match="another thread"):
                call()
    finally:
        done.set()
        first.join()
    alone = Equalizer()
    alone.process(samples, labels)
    assert equalizer.to_bytes() == alone.to_bytes()


def test_the_first_block_that_is_taken_says_whether_the_stream_is_complex():
    samples, labels = smeared(3000)
    equalizer, told = Equalizer(), Equalizer(complex_samples=True)
    with pytest.raises(UnsmearError, match="reference has"):
        equalizer.process(samples[:5] * 1j, labels)
    assert not equalizer.settings.complex_samples
    for each in (equalizer, told):
        each.set_mode("training")
    np.testing.assert_array_equal(whole(equalizer, samples * 1j, labels)[1], whole(told, samples * 1j, labels)[1])
    assert (equalizer.settings, equalizer.mode_setting) == (told.settings, "training")


@pytest.mark.parametrize("modulation", ["bpsk", "qpsk"])
def test_samples_give_the_same_bits_however_they_are_held(modulation):
    samples, labels = smeared(3000, modulation=modulation)
    singles = samples.astype(np.complex64 if np.iscomplexobj(samples) else np.float32)
    singles[2500] = np.nan
    doubles = singles * np.float64(1)
    swapped, strided = singles.astype(singles.dtype.newbyteorder()), singles.repeat(2)[::2]
    expected, kept = Equalizer(modulation=modulation).process(doubles, labels[:2000]).soft, singles.copy()
    for held in (singles, swapped, strided, np.frombuffer(singles.tobytes(), singles.dtype)):
        np.testing.assert_array_equal(Equalizer(modulation=modulation).process(held, labels[:2000]).soft, expected)
    np.testing.assert_array_equal(singles, kept)
