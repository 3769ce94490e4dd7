"""`unsmear equalize`."""

import json
import subprocess
from importlib import metadata
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest
import scipy.io.wavfile
from typer.testing import CliRunner

from radio import random_labels, through_channel, waveform, with_noise
from servers import UNSMEAR
from streams import packets
from unsmear import EqualizerSettings
from unsmear.constellation import CONSTELLATIONS
from unsmear.recording import report
from unsmear.recording.eye import eye_density
from unsmear.recording.waterfall import numbers_in
from unsmear_cli import runs
from unsmear_cli.main import app

LABELS = random_labels(6000)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (through_channel(LABELS) * 30).astype("i1").tofile("capture.bin")
    np.savetxt("pattern.csv", LABELS[100:], fmt="%d", header="bit", comments="")
    np.savetxt("other.csv", random_labels(6000, seed=1), fmt="%d")


def run(options, file="capture.bin --datatype ri8"):
    return CliRunner().invoke(app, ["equalize", *file.split(), *options.split()])


def folder():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_summary_report_and_a_repeat_with_the_printed_options():
    result = run("--reference pattern.csv --report report.png --output first.npy --write soft")
    lines = {line[:12].strip(): line[12:] for line in result.stdout.splitlines()}
    assert lines["Reference"].startswith("at symbol 100,")
    assert lines["BER after"].startswith("0 (0 errors in 3,900 bits; 95% interval 0 to 0.0009")
    assert float(lines["GMI"].split()[0]) > 0.99
    assert lines["FEC margin"].startswith(">-1.0")
    assert matplotlib.image.imread("report.png").shape[1] > 1000
    run(f"--reference pattern.csv --output second.npy --write soft {lines['Equalizer']}")
    assert np.array_equal(np.load("first.npy"), np.load("second.npy"))


@pytest.mark.parametrize(
    ("options", "decided"),
    [
        ("out.npy", np.load),
        ("out.csv --write bits", np.loadtxt),
        ("out.bin --write soft", lambda name: np.fromfile(name, np.float32) > 0),
        ("out.npy --write llrs", lambda name: np.load(name) < 0),
    ],
)
def test_outputs(options, decided):
    metrics = json.loads(run(f"--reference pattern.csv --json --output {options}").stdout)
    assert (metrics["offset"], metrics["bit_errors"], metrics["symbols"]) == (100, 0, 6000)
    assert np.array_equal(decided(options.split()[0]), LABELS)


def test_a_wav_file_brings_its_rate_and_needs_no_reference():
    samples = with_noise(waveform(CONSTELLATIONS["bpsk"].points[LABELS], 5, ppm=-2000), 12)
    scipy.io.wavfile.write("audio.wav", 48_000, (samples * 5000).astype("i2"))
    result = run("--symbol-rate 9600 --structure linear --output out.npy --report report.svg --json", file="audio.wav")
    assert json.loads(result.stdout)["clock_offset_ppm"] == pytest.approx(-2000, abs=30)
    assert np.array_equal(np.load("out.npy"), LABELS)


def test_compare_runs_every_structure():
    compared = json.loads(run("--reference pattern.csv --compare --json").stdout)["comparison"]
    assert [(name, run["settings"]["structure"], run["bits"]) for name, run in compared.items()] == [
        (name, name, 3900) for name in ("mlp", "linear", "volterra", "sequence")
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--reference other.csv --output out.npy --report out.png", "reference is not in the recording"),
        ("--reference absent.csv", "absent.csv: No such file"),
        ("--reference capture.bin", "pass --reference-datatype"),
        ("--reference pattern.csv --modulation pam4", "pass --reference-kind as one of bits, labels"),
        ("--output capture.bin", "is an input"),
        ("--reference pattern.csv --output ./pattern.csv", "is an input"),
        ("--output out.mat", "must end in"),
        ("--output nowhere/out.npy", "nowhere/out.npy: No such file"),
        ("other.csv --output out.npy", "would be written twice"),
        ("other.csv --reference pattern.csv --plot ber.png", "--plot-against"),
        ("--taps 0", "taps"),
        ("--symbol-rate 9600", "it states no sample rate: pass --sample-rate"),
        ("--modulation nrz", "NRZ and OOK are bpsk"),
    ],
)
def test_a_failure_is_one_line_and_touches_no_file(options, cause):
    before = folder()
    result = run(options)
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)
    assert cause in result.stderr
    assert folder() == before


@pytest.mark.parametrize(("modulation", "outputs"), [("qpsk", 1), ("16qam", 1), ("qpsk", 2), ("16qam", 2)])
def test_a_reference_file_may_hold_i_and_q_in_turn(modulation, outputs):
    constellation, labels = CONSTELLATIONS[modulation], random_labels((500, outputs), modulation)
    rails = constellation.modulate(labels).view(np.float32) / constellation.half_gap
    np.savetxt("rails.csv", rails.round(), fmt="%d")
    sent = runs.read_reference(Path("rails.csv"), constellation, datatype=None, variable=None, column=None)
    sought = runs.sought(sent, EqualizerSettings(modulation=modulation), None, pilots=False)
    assert np.array_equal([each.pattern.labels for each in sought], labels.T)


def test_the_version():
    assert CliRunner().invoke(app, "--version").stdout == f"unsmear {metadata.version('unsmear')}\n"


def test_a_short_input_is_equalized_like_a_file():
    words = "equalize - --datatype ri16_le --reference pattern.csv --output - --json"
    samples = np.fromfile("capture.bin", "i1").astype("<i2").tobytes()
    result = CliRunner().invoke(app, words, input=samples + b"\0")
    assert result.stdout_bytes == LABELS.tobytes()
    assert "ended within a ri16_le sample" in json.loads(result.stderr)["notes"][-1]
    assert "pass --datatype" in CliRunner().invoke(app, "equalize -", input=samples).stderr


def test_a_late_failure_keeps_the_earlier_output(monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    Path("out.npy").write_bytes(b"earlier")
    before = folder()
    monkeypatch.setattr(report, "draw", full_disk)
    assert run("--reference pattern.csv --output out.npy --report out.png").exit_code == 1
    assert folder() == before


def test_the_taps_written_equalize_the_capture_in_plain_numpy():
    printed = json.loads(run("--reference pattern.csv --structure linear --json --taps-output taps.csv").stdout)
    table = np.genfromtxt("taps.csv", delimiter=",", names=True, dtype=None)
    forward, feedback = (table[table["filter"] == name]["real"] for name in ("forward", "feedback"))
    np.testing.assert_allclose([*forward, *feedback], printed["taps"] + printed["feedback_taps"], rtol=1e-6)
    sent, samples = 2.0 * LABELS - 1, np.fromfile("capture.bin", "i1")
    filtered = np.convolve(samples, forward)[printed["settings"]["delay"] :][: len(sent)]
    output = filtered + np.convolve(sent, [0, *feedback])[: len(sent)]
    assert np.mean((output - sent)[50:-50] ** 2) < 0.05


@pytest.mark.parametrize("rule", ["nlms", "lms", "rls"])
@pytest.mark.parametrize("mirrored", [False, True])
def test_complex_taps_fit_the_formula_at_any_phase_and_on_a_mirrored_spectrum(rule, mirrored):
    labels = random_labels(6000, "qpsk")
    sent = CONSTELLATIONS["qpsk"].points[labels]
    sent = sent.conj() if mirrored else sent
    samples = with_noise(np.convolve(sent, [0.2j, 1, 0.4 - 0.3j])[1:-1] * np.exp(0.7j), 25)
    np.save("iq.npy", samples)
    np.save("sent.npy", labels)
    run(
        f"--reference sent.npy --modulation qpsk --structure linear --rule {rule} --delay 8 --taps-output t.npz",
        "iq.npy",
    )
    taps = np.load("t.npz")
    output = np.convolve(samples, taps["taps"])[8:6008] + np.convolve(sent, [0, *taps["feedback_taps"]])[:6000]
    assert np.mean(abs(output - sent)[50:-50] ** 2) < 0.02


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("pair.sigmf-meta", "--output capture.bin"),
        ("pair.sigmf-meta", "--output soft.bin"),
        ("pair.sigmf-meta", "--output hard.bin"),
        ("usual.sigmf-meta", "--output samples.bin"),
        ("usual.sigmf-data", "--taps-output about.csv"),
        ("usual.sigmf-meta", "--reference pair.sigmf-meta --output capture.bin"),
        ("usual.sigmf-meta pair.sigmf-meta capture.npy", "--output {}.bin"),
    ],
)
def test_no_output_replaces_a_file_that_is_read(file, options):
    about = {"core:datatype": "ri8", "core:version": "1.2.0"}
    Path("pair.sigmf-meta").write_text(json.dumps({"global": about | {"core:dataset": "capture.bin"}}))
    Path("usual.sigmf-meta").write_text(json.dumps({"global": about}))
    Path("usual.sigmf-data").write_bytes(Path("capture.bin").read_bytes())
    Path("hard.bin").hardlink_to("capture.bin")
    links = {"soft.bin": "capture.bin", "samples.bin": "usual.sigmf-data", "about.csv": "usual.sigmf-meta"}
    for link, target in links.items():
        Path(link).symlink_to(target)
    before = folder()
    assert "is an input, and will not be overwritten" in run(options, file).stderr
    assert folder() == before


def test_no_output_replaces_the_file_behind_standard_input():
    before = folder()
    with Path("capture.bin").open("rb") as capture:
        words = [UNSMEAR, "equalize", "-", "--datatype", "ri8", "--output", "capture.bin"]
        assert "capture.bin is an input" in subprocess.run(words, stdin=capture, capture_output=True, text=True).stderr
    assert folder() == before


def test_several_files_of_which_one_is_bad():
    for power, snr_db in ((-12, 5), (-10, 8), (-2, 25)):
        np.save(f"rx_{power}dBm.npy", through_channel(LABELS, snr_db=snr_db))
    Path("rx_-11dBm.npy").write_bytes(b"")
    names = [f"rx_{power}dBm.npy" for power in (-12, -11, -10, -2)]
    result = run("--reference pattern.csv --json --plot ber.png --output {}.bin", " ".join(names))
    worst, bad, fair, best = lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert (result.exit_code, [line["file"] for line in lines], bad["error"]) == (1, names, "the file is empty")
    assert worst["ber"] > fair["ber"] > best["ber"] == 0
    assert worst["gmi"] < fair["gmi"] < best["gmi"] == pytest.approx(1, abs=1e-3)
    assert worst["fec_margins"]["KP4"]["margin_db"] < worst["fec_margins"]["HD-FEC"]["margin_db"] < 0
    assert np.array_equal(np.fromfile("rx_-2dBm.bin", "u1"), LABELS)
    assert not Path("rx_-11dBm.bin").exists()
    assert matplotlib.image.imread("ber.png").std() > 0
    rows = run("--reference pattern.csv", " ".join(names)).stdout.splitlines()[2:6]
    assert [row.split()[0] for row in rows] == names
    assert (rows[1].split()[1:], rows[2].split()[6]) == (["failed"], str(fair["bit_errors"]))


@pytest.mark.parametrize(
    ("names", "template", "numbers"),
    [
        ("ch1_-3dBm.f32 ch1_+1.5dBm.f32", None, [-3, 1.5]),
        ("rop-3dBm.npy rop-10dBm.npy", None, [-3, -10]),
        ("snr-8.npy snr-10.npy", None, [8, 10]),
        ("pam4_m3p5.npy pam4_2.npy", None, [-3.5, 2]),
        ("10km/rx.mat 20km/rx.mat", None, [10, 20]),
        ("run1_rop-3.npy run2_rop-5.npy", "rop{}", [-3, -5]),
        ("run1_-3dBm.npy run2_4dBm.npy", "{}dBm", [-3, 4]),
    ],
)
def test_the_number_in_a_name(names, template, numbers):
    assert numbers_in(names.split(), template)[1] == numbers


@pytest.mark.parametrize("per_symbol", [1, 2, 4])
def test_an_eye_is_open_at_the_symbols_and_crosses_between_them(per_symbol):
    pulses = np.zeros(len(LABELS) * per_symbol)
    pulses[::per_symbol] = 2.0 * LABELS - 1
    density = eye_density(np.convolve(pulses, np.hanning(2 * per_symbol + 1), "same"), per_symbol, reach=2)
    near_zero = density[abs(np.linspace(-2, 2, len(density))) < 0.3].sum(axis=0) / len(LABELS)
    assert near_zero[len(near_zero) // 2] == 0
    assert near_zero[len(near_zero) // 4] == pytest.approx(0.5, abs=0.05)


def test_bursts_are_listed_in_the_summary_and_in_json():
    clean, _, starts = packets(LABELS[:64], 12, "bpsk", offset=None)
    np.save("packets.npy", with_noise(clean, 20))
    np.save("preamble.npy", LABELS[:64])
    text = run("--reference preamble.npy --report report.png", "packets.npy").stdout
    assert all(part in text for part in ("found 12 times", f"at symbol {starts[9]:,}, SNR", "and 2 more"))
    listed = json.loads(run(f"--preamble {','.join(map(str, LABELS[:64]))} --json", "packets.npy").stdout)["bursts"]
    assert [burst["start"] for burst in listed] == starts


def test_pilots_all_train():
    figures = json.loads(run("--reference pattern.csv --pilots --json").stdout)
    assert (figures["trained_symbols"], figures["ber"]) == (5900, None)
