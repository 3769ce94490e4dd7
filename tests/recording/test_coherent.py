"""Several streams and dispersion: in the front end, in `equalize` and on the command line."""

import json
import runpy
import sys

import matplotlib.image
import numpy as np
import pytest
import scipy.io.wavfile
from scipy.stats import norm
from typer.testing import CliRunner

from chance import draws, over_seeds
from programs import ROOT
from radio import dispersed, polarised, random_labels, waveform, with_noise, wrong_bits
from unsmear import Block, Equalizer, EqualizerSettings, UnsmearError, equalize, read
from unsmear.constellation import CONSTELLATIONS
from unsmear.frontend.dispersion import DispersionFilter
from unsmear.frontend.front_end import FrontEnd
from unsmear.recording.receiver import Receiver
from unsmear.state import saving
from unsmear_cli.main import app

LINK = {"modulation": "qpsk", "sample_rate": 64e9, "symbol_rate": 32e9, "rolloff": 0.35}
BUTTERFLY = LINK | {"inputs": 2, "outputs": 2}
LABELS = random_labels((12_000, 2), "qpsk")
POINTS = CONSTELLATIONS["qpsk"].points[LABELS]


def whole(equalizer, samples, labels):
    return Block.join([equalizer.process(samples, labels), equalizer.flush()])


@pytest.mark.parametrize("delay", [0, 0.5])
@over_seeds(1)
def test_the_clock_is_followed_even_where_a_delay_cancels_the_line_of_each_input(delay, seed):
    labels = random_labels((12_000, 2), "qpsk", seed=seed)
    samples = polarised(labels, "qpsk", 2, snr_db=8, delay=delay, ppm=400, seed=seed) * [1, 300]
    equalizer = Equalizer(**BUTTERFLY)
    whole(equalizer, samples, labels)
    assert equalizer.metrics.bits > 39_000
    assert equalizer.metrics.ber < norm.sf(10 ** (7.3 / 20))


@over_seeds(5)
def test_a_carrier_is_found_where_each_inputs_fourth_power_has_no_line(seed):
    samples = polarised(random_labels((4000, 2), "qpsk", seed=seed), "qpsk", 2, frequency=0.06, seed=seed)
    receiver = Receiver(EqualizerSettings(**BUTTERFLY, complex_samples=True))
    receiver.process(samples)
    receiver.flush()
    assert receiver.front_end.carrier_offset == pytest.approx(0.06, abs=2e-4)


@pytest.mark.parametrize("dead", [0, np.nan, 1e3 * with_noise(np.zeros(1, complex).repeat(30_000), 0)])
def test_a_dead_input_leaves_the_clock_to_the_other(dead):
    live = with_noise(waveform(POINTS[:, 0], 2, ppm=2000), 15, 2)
    front = FrontEnd(EqualizerSettings(**BUTTERFLY), complex_samples=True)
    output = front.whole(np.column_stack([np.resize(dead, len(live)), live]))[:, 1]
    windows = np.lib.stride_tricks.sliding_window_view(output, 21)[::2][1000:11_000]
    residue = np.linalg.lstsq(windows, POINTS[1005:11_005, 0])[1][0] / len(windows)
    assert -10 * np.log10(residue) > 14.5


def test_splitting_and_saving_change_no_bit():
    samples = dispersed(polarised(LABELS[:6000], "qpsk", 2, delay=0.4, ppm=200), 9000, 64e9)
    samples[5000, 1] = np.nan
    expected = whole(Equalizer(dispersion=9000, **BUTTERFLY), samples, LABELS[:6000])
    equalizer = Equalizer(dispersion=9000, **BUTTERFLY)
    blocks = [equalizer.process(samples[:1], LABELS[:6000])]
    for piece in np.split(samples[1:], [0, 1, 700, 5010, 9001]):
        blocks.append(equalizer.process(piece))
        equalizer = Equalizer.from_bytes(equalizer.to_bytes())
    assert np.array_equal(Block.join([*blocks, equalizer.flush()]).soft, expected.soft)
    assert equalizer.metrics.invalid_samples == 1


def test_another_version_goes_on_from_the_model():
    samples = dispersed(polarised(LABELS, "qpsk", 2, delay=0.4, ppm=200), 9000, 64e9)
    equalizer = Equalizer(dispersion=9000, **BUTTERFLY)
    first = equalizer.process(samples[:12_345], LABELS)
    saved = saving.unpack(equalizer.to_bytes())
    saved.exact = None
    later = Equalizer.from_bytes(saving.pack(saved))
    decisions = Block.join([first, later.process(samples[12_345:]), later.flush()]).decisions
    assert np.array_equal(decisions[2000:11_900], LABELS[2000:11_900])


@pytest.mark.parametrize(("ps_per_nm", "ratio", "carrier"), [(170_000, 2, 0), (-300, 1.5, 0), (20_000, 5, 40e9)])
def test_dispersion_is_undone_to_50_db(ps_per_nm, ratio, carrier):
    rate, sent = 32e9 * ratio, waveform(np.pad(POINTS[:2000, 0], 1500), ratio)
    turn = np.exp(2j * np.pi * carrier / rate * np.arange(len(sent)))
    settings = EqualizerSettings(dispersion=ps_per_nm, wavelength=1310, carrier_frequency=carrier, sample_rate=rate)
    fibre = DispersionFilter(settings, ratio)
    received = dispersed(sent, ps_per_nm, rate, 1310e-9) * turn
    output = np.concatenate([fibre.process(received[:, None]), fibre.flush()])[:, 0]
    assert np.linalg.norm(output - sent * turn) < 10 ** (-50 / 20) * np.linalg.norm(sent)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (BUTTERFLY | {"dispersion": 1e6}, "needs .* taps"),
        (BUTTERFLY | {"dispersion": 1e308, "symbol_rate": 1e200, "sample_rate": 1e200}, "needs .* taps"),
        ({"dispersion": 100}, "need sample_rate"),
    ],
)
def test_impossible_dispersion_is_refused(settings, cause):
    with pytest.raises(UnsmearError, match=cause):
        Equalizer(**settings)


def test_each_reference_is_found_by_itself_behind_long_fibre():
    samples = dispersed(polarised(LABELS, "qpsk", 2, snr_db=8), 34_000, 64e9)[2000:-2000]
    reference = np.column_stack([LABELS[:, 0], np.roll(LABELS[:, 1], -3000)])
    result = equalize(samples, reference, dispersion=34_000, **LINK)
    assert result.offset == (-1000, 2000)
    assert result.decisions.shape == result.llrs.shape[:2] == (10_000, 2)
    assert np.mean(result.decisions[200:-200] != LABELS[1200:-1200]) < 0.02
    assert norm.sf(10 ** (8.5 / 20)) < result.after.ber < norm.sf(10 ** (7.3 / 20))
    assert result.after.bits == sum(output.bits for output in result.metrics.outputs) == 4 * (8000 - 2 * 188)
    assert result.after.bit_errors == sum(output.after.bit_errors for output in result.outputs)


@pytest.mark.parametrize("share", [None, 0.9, -1])
@over_seeds(2)
def test_dispersion_is_found_or_refined(share, seed):
    true, labels = draws(seed).uniform(-4e4, 1e5), random_labels((12_000, 2), "qpsk", seed=seed)
    samples = dispersed(
        polarised(labels, "qpsk", 2, snr_db=8, delay=0.4, ppm=80, frequency=0.03, seed=seed), true, 64e9
    )
    result = equalize(samples, labels, dispersion=share and share * true, **LINK)
    assert result.settings.dispersion == pytest.approx(true, abs=400)
    assert result.after.ber < norm.sf(10 ** (7.2 / 20))


def test_a_dispersion_of_zero_is_not_sought_and_none_is_found_where_there_is_none():
    samples = polarised(LABELS, "qpsk", 2)
    assert equalize(samples, LABELS, **LINK).settings.dispersion is None
    with pytest.raises(UnsmearError, match="not in the recording"):
        equalize(dispersed(samples, 2e5, 64e9), LABELS[:300], dispersion=0, **LINK)


@over_seeds(2)
def test_the_pilots_of_a_mask_train_the_rest_is_scored_and_skewed_streams_share_their_rows(seed):
    labels, place = random_labels((12_000, 2), "qpsk", seed=seed), np.arange(12_000)
    samples, pilots = polarised(labels, "qpsk", 2, snr_db=8, delay=1.6, seed=seed), (place < 1000) | (place % 32 == 0)
    result, spoilt = equalize(samples, labels, pilots=pilots, **LINK), labels.copy()
    rows = place[~pilots & (place + result.offset[0] < len(result.decisions))]
    decisions, llrs = result.decisions[rows + result.offset[0]], result.llrs[rows + result.offset[0]]
    assert result.offset[0] == result.offset[1]
    assert (result.after.bits, result.after.bit_errors) == (4 * len(rows), wrong_bits(decisions, labels[rows]))
    assert result.metrics.trained_symbols == pytest.approx(2 * pilots.sum(), abs=4)
    assert result.after.ber < norm.sf(10 ** (7.2 / 20))
    signs = 2.0 * CONSTELLATIONS["qpsk"].to_bits(labels[rows]) - 1
    assert result.ngmi == pytest.approx(1 - np.logaddexp(0, signs * llrs).mean() / np.log(2), abs=1e-4)
    spoilt[3001::64] ^= 1
    assert np.array_equal(equalize(samples, spoilt, pilots=pilots, **LINK).soft, result.soft)


def test_one_pattern_serves_both_outputs_only_if_both_carry_it():
    pattern, plain = LABELS[:5000, 0], {"modulation": "qpsk", "samples_per_symbol": 2, "outputs": 2}
    copies = np.column_stack([np.resize(np.roll(pattern, delay), 12_000) for delay in (10, 70)])
    result = equalize(polarised(copies, "qpsk", 2), pattern, **plain)
    assert (sorted(result.offset), result.after.bit_errors) == ([10, 70], 0)
    with pytest.raises(UnsmearError, match="for output 1, the reference is not in the recording"):
        equalize(polarised(LABELS, "qpsk", 2), pattern, **plain)


@over_seeds(1)
def test_a_blind_start_gives_each_stream_once(seed):
    labels = random_labels((12_000, 2), "qpsk", seed=seed)
    points = CONSTELLATIONS["qpsk"].points
    decided = points[equalize(polarised(labels, "qpsk", 2, seed=seed), outputs=2, **LINK).decisions]
    likeness = abs(decided[:11_900].conj().T @ points[labels[:11_900]]) / 11_900
    assert likeness.max(axis=0).min() > 0.99


def test_a_blind_start_with_a_reference_gives_the_streams_as_they_were_sent():
    for turns in (1, 2):
        samples = polarised(LABELS, "qpsk", 2, snr_db=4)[:, :: (-1) ** turns] * 1j**turns
        result = equalize(samples, LABELS, training_symbols=0, **LINK)
        for output, (offset, own) in enumerate(zip(result.offset, result.outputs, strict=True)):
            counted = wrong_bits(np.roll(result.decisions[:, output], -offset)[:11_900], LABELS[:11_900, output])
            assert own.after.bit_errors == pytest.approx(counted, abs=30)
            assert own.after.ber < 0.08


@pytest.mark.parametrize(
    ("shape", "reference", "settings", "cause"),
    [
        ((2, 500), None, {}, "a column for each of up to 8 inputs"),
        ((500, 2), None, {"inputs": 3}, "inputs=3"),
        ((500,), LABELS, {}, "reference is for 2 outputs"),
        ((500, 2), LABELS, {"outputs": 1}, "outputs=1"),
        ((500, 2), "prbs31", {"outputs": 2}, "too long"),
    ],
)
def test_shapes_that_do_not_match_are_refused(shape, reference, settings, cause):
    with pytest.raises(UnsmearError, match=cause):
        equalize(np.resize(POINTS, shape), reference, modulation="qpsk", **settings)


def test_inputs_says_what_a_files_channels_are(tmp_path):
    values = np.random.default_rng(0).standard_normal((100, 4)).astype(np.float32)
    scipy.io.wavfile.write(tmp_path / "two.wav", 8000, values[:, :2])
    scipy.io.wavfile.write(tmp_path / "four.wav", 8000, values)
    values.tofile(tmp_path / "raw.cf32")
    np.savez(tmp_path / "fields.npz", x=values.view(np.complex64)[:, 0], y=values.view(np.complex64)[:, 1])
    for name, options, expected in [
        ("two.wav", {"inputs": None}, values.view(np.complex64)[:, 0]),
        ("two.wav", {"inputs": 2}, values[:, :2]),
        ("four.wav", {"inputs": None}, values),
        ("four.wav", {"inputs": 2}, values.view(np.complex64)),
        ("four.wav", {"inputs": 2, "column": "3,0"}, values[:, [3, 0]]),
        ("raw.cf32", {"inputs": 2}, values.view(np.complex64)),
        ("fields.npz", {"inputs": None, "variable": "x,y"}, values.view(np.complex64)),
    ]:
        assert np.array_equal(read(tmp_path / name, **options).samples[:], expected), (name, options)
    with pytest.raises(UnsmearError, match="with inputs=3"):
        read(tmp_path / "four.wav", inputs=3)


def test_the_command_shows_and_writes_each_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples = polarised(LABELS, "qpsk", 2).astype(np.complex64)
    np.save("rx.npy", samples)
    np.save("tx.npy", LABELS[100:])
    command = "equalize {} --reference tx.npy --modulation qpsk --samples-per-symbol 2 {}"
    written = "--output out.npy --report report.png --taps-output taps.csv"
    text = CliRunner().invoke(app, command.format("rx.npy", written)).stdout
    assert "Reference 1 at symbol 100," in text
    assert "Output 0    SNR" in text
    assert np.array_equal(np.load("out.npy")[:11_990], LABELS[:11_990])
    assert matplotlib.image.imread("report.png").shape[0] == 1760
    assert len(np.loadtxt("taps.csv", str, delimiter=",")[0]) == 6

    piped = command.format("- --datatype cf32_le --inputs 2", "--json --output bits.csv --write bits")
    figures = json.loads(CliRunner().invoke(app, piped, input=samples.tobytes()).stdout)
    assert figures["offset"] == [output["offset"] for output in figures["outputs"]] == [100, 100]
    assert figures["bits"] == 2 * figures["outputs"][1]["bits"] == 4 * 9900
    bits = np.loadtxt("bits.csv", int, delimiter=",")
    assert np.array_equal((2 * bits[::2] + bits[1::2])[:11_990], LABELS[:11_990])


def test_the_example(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["coherent_link.py", str(tmp_path / "link.png")])
    example = runpy.run_path(ROOT / "examples/coherent_link.py")
    assert 0 < example["result"].after.ber < norm.sf(10 ** ((example["SNR_DB"] - 0.6) / 20))
    assert (tmp_path / "link.png").stat().st_size
