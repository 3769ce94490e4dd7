import csv
import io
import json

import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

from unsmear import simulate, sweep
from unsmear_cli.main import app

LMS = {"structure": "linear", "rule": "lms"}
SIMULATE = "simulate --structure linear --rule lms --snr-db 12 --symbols 20000"
SWEEP = (
    "sweep -e linear,lms -e linear,lms,tracking-step=0.01 --delay 7 --snr-db 8:9:0.5 --max-symbols 8000 --curve-runs 3"
)


def run(line, *more):
    result = CliRunner().invoke(app, [*line.split(), *map(str, more)], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_simulate_reports_what_python_does(tmp_path):
    expected = simulate(LMS | {"seed": 3}, {"snr_db": 12, "channel": [0.5, 0.8], "seed": 3}, 20_000).metrics
    line = f"{SIMULATE} --channel 0.5,0.8 --seed 3"
    assert json.loads(run(line, "--json"))["metrics"]["bit_errors"] == expected.bit_errors
    assert f"BER {expected.ber:.2e} in 18,000 bits" in run(line, "--plot", tmp_path / "run.png")
    assert imread(tmp_path / "run.png").std() > 0


def test_simulate_says_what_the_network_takes_out():
    gain = simulate({}, {"snr_db": 20, "distortion": "folded"}, 20_000).metrics.network_gain_db
    assert gain > 1
    assert f"{gain:.1f} dB" in run("simulate --snr-db 20 --distortion folded --symbols 20000")


def test_a_link_with_an_amplifier_and_a_second_filter_is_simulated_and_swept_beside_its_optimum():
    link = "--modulation qpsk --channel 1,0.3 --distortion amplifier --after 1,0.5j --snr-db 8"
    report = json.loads(run(f"simulate {link} --symbols 30000 --json"))
    assert report["link"]["after"] == [1, [0, 0.5]]
    table = run(f"sweep -e mlp {link} --max-symbols 20000 --curve-runs 0")
    assert "qpsk, 2-tap channel, amplifier, then a 2-tap filter" in table
    assert "optimum" in table
    assert report["metrics"]["ber"] == pytest.approx(report["optimum_ber"], rel=0.25)


def test_a_list_of_taps_is_given_with_commas():
    report = json.loads(run(SIMULATE, "--json", "--initial-taps", "0,-0.2,1" + ",0" * 13))
    assert report["equalizer"]["initial_taps"] == [0, -0.2, 1] + [0] * 13


def test_points_and_streams_are_options():
    report = json.loads(run("simulate --symbols 3000 --json --modulation -1-1j,1-1j,-1+1j,1+1j"))
    assert report["link"]["modulation"] == report["equalizer"]["modulation"] == [[-1, -1], [1, -1], [-1, 1], [1, 1]]
    assert report["metrics"]["ber"] == 0
    assert "2 polarisations" in run("simulate --symbols 3000 --modulation qpsk --inputs 2 --outputs 2")


def test_simulate_gives_no_ber_when_every_symbol_trained(tmp_path):
    assert "No BER" in run(SIMULATE, "--symbols", 1, "--plot", tmp_path / "run.svg")


def test_sweep_reports_what_python_does_in_every_format(tmp_path):
    equalizers = {
        "linear,lms": LMS | {"delay": 7},
        "linear,lms,tracking-step=0.01": LMS | {"delay": 7, "tracking_step": 0.01},
    }
    expected = sweep(equalizers, [8, 8.5, 9], max_symbols=8000, curve_runs=3)
    points = [(point.name, point.snr_db, point.ber) for point in expected.points]

    report = json.loads(run(SWEEP, "--format", "json"))
    assert [(point["name"], point["snr_db"], point["ber"]) for point in report["points"]] == points
    assert report["curves"][1]["mse"] == expected.curves[1].mse.tolist()

    rows = list(csv.DictReader(io.StringIO(run(SWEEP, "--format", "csv"))))
    assert [(row["name"], float(row["snr_db"]), float(row["ber"])) for row in rows if row["ber"]] == points
    assert float(rows[-1]["mse"]) == expected.curves[1].coarse_mse[-1]

    table = run(SWEEP, "--plot", tmp_path / "sweep.png")
    assert all(f"{ber:.2e}" in table for _, _, ber in points)
    assert imread(tmp_path / "sweep.png").std() > 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("simulate --taps many", "taps: Input should be a valid integer"),
        ("simulate --rule lms", "use aecbp"),
        ("simulate --channel proakis", "proakis-a"),
        ("simulate --modulation qam", "or give the points"),
        ("simulate --priors 0.5,0.6", "sum to one"),
        ("simulate --symbols 0", "symbols must be"),
        (f"{SIMULATE} --plot absent/run.png", "No such file or directory"),
        (f"{SIMULATE} --plot run.txt", "'txt' is not supported"),
        ("sweep -e dfe", "'dfe' in --equalizer"),
        ("sweep -e tap=3", "tap: Extra inputs"),
        ("sweep --snr-db 4:16", "4:16:2"),
        ("sweep --snr-db 4:16:0", "4:16:2"),
        ("sweep --snr-db 16:4:2", "from 1 to 1000"),
        ("sweep --snr-db nan", "finite"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_file(line, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 1
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())
