"""Channels from Touchstone files, against the pulse response that a circuit has in time."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import skrf
from scipy import stats
from typer.testing import CliRunner

from unsmear import UnsmearError
from unsmear.files.pulse import taps_of_response
from unsmear.files.touchstone import read_channel
from unsmear_cli.main import app

RATE, TIME_CONSTANT, DELAY = 10e9, 1.5, 40.3  # the last two in symbols
SWEEP = np.linspace(10e6, 60e9, 1500)


def low_pass(hertz):
    return np.exp(-2j * np.pi * hertz / RATE * DELAY) / (1 + 2j * np.pi * hertz / RATE * TIME_CONSTANT)


def assert_is_the_low_pass(taps):
    """A step through an RC and a Gaussian edge is the distribution of an exponential plus a normal variable."""
    edge = 0.2 / (2 * stats.norm.ppf(0.8))
    step, time = stats.exponnorm(TIME_CONSTANT / edge, scale=edge).cdf, np.linspace(0, 2, 2001)
    cursors = time[(step(time) - step(time - 1)).argmax()] + np.arange(len(taps)) - taps.argmax()
    np.testing.assert_allclose(taps, step(cursors) - step(cursors - 1), atol=0.004)
    assert taps.sum() == pytest.approx(1, abs=0.005)


def saved(path, hertz, paths, comment="a test channel"):
    """A Touchstone file in which each path, from one port to another, has its response."""
    ports = int(path.suffix[2])
    matrix = np.zeros((len(hertz), ports, ports), complex)
    for (source, sink), response in paths.items():
        matrix[:, sink - 1, source - 1] = response
    values = (matrix.transpose(0, 2, 1) if ports == 2 else matrix).reshape(len(hertz), -1).copy().view(float)
    lines = [
        f"{f / 1e9} " + "\n".join(" ".join(map(str, part)) for part in row.reshape(-1, 8))
        for f, row in zip(hertz, values, strict=True)
    ]
    path.write_text("\n".join([f"! {comment}", "# GHz S RI R 50", *lines, ""]))
    return path


@pytest.mark.parametrize("hertz", [SWEEP, np.linspace(0, 60e9, 1001), np.geomspace(3e5, 60e9, 1001)])
def test_two_ports_in_any_sweep(tmp_path, hertz):
    assert_is_the_low_pass(read_channel(saved(tmp_path / "a.s2p", hertz, {(1, 2): low_pass(hertz)}), RATE))


@pytest.mark.parametrize("ports", [(1, 3, 2, 4), (1, 2, 3, 4), (1, 2, 4, 3)])
def test_a_differential_pair_in_any_numbering(tmp_path, ports):
    plus, minus, far_plus, far_minus = ports
    differential, common = low_pass(SWEEP), 0.9 * np.exp(-2j * np.pi * SWEEP / RATE * (DELAY + 2))
    paths = dict.fromkeys([(plus, far_plus), (minus, far_minus)], (common + differential) / 2)
    paths |= dict.fromkeys([(plus, far_minus), (minus, far_plus)], (common - differential) / 2)
    assert_is_the_low_pass(read_channel(saved(tmp_path / "a.s4p", SWEEP, paths), RATE))


def test_a_file_that_is_in_mixed_mode_already(tmp_path):
    rows = saved(tmp_path / "a.s4p", SWEEP, {(1, 2): low_pass(SWEEP), (3, 4): 0.5}).read_text().split("50\n", 1)[1]
    keywords = f"[Number of Ports] 4\n[Number of Frequencies] {len(SWEEP)}\n[Mixed-Mode Order] D1,3 D2,4 C1,3 C2,4"
    (tmp_path / "a.ts").write_text(f"[Version] 2.0\n# GHz S RI R 50\n{keywords}\n[Network Data]\n{rows}[End]\n")
    for ports in (None, (1, 3, 2, 4)):
        assert_is_the_low_pass(read_channel(tmp_path / "a.ts", RATE, ports))


@pytest.mark.parametrize("layout", ["d1 c1 d2 c2", "d1 d2 c1 c2", "c1 d1 c2 d2"])
def test_an_analysers_mixed_mode_is_read_by_the_names_in_its_comment(tmp_path, layout):
    modes = layout.split()
    number = {mode: index + 1 for index, mode in enumerate(modes)}
    paths = {(number["d1"], number["d2"]): low_pass(SWEEP), (number["c1"], number["c2"]): 0.9}
    names = ",\n!".join(",".join(f"S{to[0]}{at[0]}{to[1]}{at[1]}" for at in modes) for to in modes)
    path = saved(tmp_path / "a.s4p", SWEEP, paths, f"S4P File: Measurements: <{names}>:")
    assert_is_the_low_pass(read_channel(path, RATE))


@pytest.mark.parametrize("hertz", [np.linspace(0, 60e9, 1501), SWEEP, np.geomspace(1e3, 60e9, 2001)])
def test_coupling_capacitors_leave_the_pulse_as_it_is(tmp_path, hertz):
    coupled = low_pass(hertz) * 1j * hertz / (16e3 + 1j * hertz)
    assert_is_the_low_pass(read_channel(saved(tmp_path / "a.s2p", hertz, {(1, 2): coupled}), RATE))


@pytest.mark.parametrize(("turns", "most_wrong"), [((0.5, 1), 0), ((1, 2.5), 4)])
def test_long_cables_in_coarse_sweeps_have_the_pulses_of_short_ones(turns, most_wrong):
    """Beyond a whole turn of the phase in each step, some sweeps also fit a shorter cable."""

    def cable(frequency, delay, loss):
        return np.exp(-2j * np.pi * frequency * delay - loss * np.sqrt(4j * frequency))

    def cursors(frequency, response):
        taps = np.pad(taps_of_response(frequency, response), 1)
        return taps[abs(taps).argmax() - 1 :][:5]

    rng, fine, wrong = np.random.default_rng(0), np.linspace(0, 2, 2001), 0
    for _ in range(40):
        sweep, loss = np.linspace(rng.uniform(10e6, 90e6) / RATE, 2, 1601), rng.uniform(0.3, 2)
        measured = cable(sweep, 800 * rng.uniform(*turns), loss) + 1e-3 * rng.standard_normal(3202).view(complex)
        wrong += abs(cursors(sweep, measured) - cursors(fine, cable(fine, 9, loss))).max() > 0.01
    assert wrong <= most_wrong


@pytest.mark.parametrize("half", ["Upper", "Lower"])
@pytest.mark.parametrize("order", ["21_12", "12_21"])
def test_half_a_matrix(tmp_path, half, order):
    rows = "".join(f"{f} 0.1 0 {s.real} {s.imag} 0.2 0\n" for f, s in zip(SWEEP, low_pass(SWEEP), strict=True))
    keywords = f"[Number of Ports] 2\n[Two-Port Data Order] {order}\n[Matrix Format] {half}\n[Network Data]"
    (tmp_path / "a.ts").write_text(f"[Version] 2.0\n# Hz S RI R 50\n{keywords}\n{rows}[End]\n")
    assert_is_the_low_pass(read_channel(tmp_path / "a.ts", RATE))


def coupled_pair(ports, delay, coupling, lead):
    """Two lossy lines from their even and odd modes, whose impedances lie on either side of the ports'."""
    modes = []
    for reflected, late in ((coupling, delay * (1 + lead)), (-coupling, delay)):
        line = np.exp(-2j * np.pi * SWEEP / RATE * late - np.sqrt(2j * SWEEP / RATE))
        modes.append(np.array([reflected * (1 - line**2), line * (1 - reflected**2)]) / (1 - (reflected * line) ** 2))
    (_, through), (near, far) = (modes[0] + modes[1]) / 2, (modes[0] - modes[1]) / 2
    a, b, c, d = ports
    paths = {(a, c): through, (b, d): through, (a, b): near, (c, d): near, (a, d): far, (b, c): far}
    return paths | {pair[::-1]: response for pair, response in paths.items()}, modes[1][1]


@pytest.mark.parametrize("ports", [(1, 3, 2, 4), (1, 4, 2, 3), (1, 2, 3, 4), (1, 4, 3, 2)])
@pytest.mark.parametrize(("coupling", "lead"), [(0.1, 0), (0, 0.02), (0.15, 0.05)])
def test_the_crosstalk_in_a_pair_shows_which_way_its_second_line_runs(tmp_path, ports, coupling, lead):
    paths, differential = coupled_pair(ports, 40, coupling, lead)
    taps = read_channel(saved(tmp_path / "a.s4p", SWEEP, paths), RATE)
    np.testing.assert_allclose(taps, taps_of_response(SWEEP / RATE, differential), atol=1e-9)


def crosstalk():
    """From one pair to another, 40 dB down. The lines of each pair couple more than that to each other."""
    paths = dict.fromkeys([(1, 2), (3, 4)], 0.01 * low_pass(SWEEP))
    return paths | dict.fromkeys([(1, 3), (3, 1), (2, 4), (4, 2)], 0.15), 0.01 * low_pass(SWEEP)


def unnamed_modes():
    return {(1, 3): low_pass(SWEEP), (2, 4): 0.9}, low_pass(SWEEP)


@pytest.mark.parametrize(
    ("network", "comment", "cause", "ports"),
    [
        (crosstalk(), "", "may be crosstalk", (1, 3, 2, 4)),
        (coupled_pair((1, 4, 2, 3), 3, 0.1, 0), "", "whether port 3 or 4", (1, 4, 2, 3)),
        (unnamed_modes(), "", "may be in mixed mode", (1, 3)),
        (unnamed_modes(), "1 -> D1,2", "speak of mixed mode", (1, 3)),
    ],
)
def test_ports_are_asked_for_where_they_are_unclear(tmp_path, network, comment, cause, ports):
    path = saved(tmp_path / "a.s4p", SWEEP, network[0], comment)
    with pytest.raises(UnsmearError, match=f"a.s4p: .*{cause}.*: pass ports"):
        read_channel(path, RATE)
    np.testing.assert_allclose(read_channel(path, RATE, ports), taps_of_response(SWEEP / RATE, network[1]), atol=1e-9)


@pytest.mark.parametrize("ports", [(1,), (1, 1), (0, 1), (1, 3), (1, 2, 1, 2)])
def test_ports_that_the_file_lacks_are_refused(tmp_path, ports):
    with pytest.raises(UnsmearError, match="2 or 4 different ones of its 2"):
        read_channel(saved(tmp_path / "a.s2p", SWEEP, {(1, 2): 1}), RATE, ports)


def test_a_file_that_does_not_cover_the_band_is_refused(tmp_path):
    with pytest.raises(UnsmearError, match=r"covers .* to 6e\+10 Hz"):
        read_channel(saved(tmp_path / "a.s2p", SWEEP, {(1, 2): 1}), 200e9)


def test_a_pickled_network_is_not_loaded(tmp_path):
    network = skrf.Network(saved(tmp_path / "a.s2p", SWEEP, {(1, 2): 1}))
    (tmp_path / "b.s2p").write_bytes(pickle.dumps(network))
    with pytest.raises(UnsmearError, match="cannot be read as a Touchstone file"):
        read_channel(tmp_path / "b.s2p", RATE)


@pytest.mark.parametrize(
    "command",
    [
        "simulate --symbols 3000 --json",
        "sweep --snr-db 20 --max-symbols 8000 --run-symbols 1000 --curve-runs 0 --no-yardsticks --format json",
    ],
    ids=["simulate", "sweep"],
)
def test_commands(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("a.png").symlink_to(saved(Path("a.s4p"), SWEEP, unnamed_modes()[0]))
    assert "--symbol-rate" in CliRunner().invoke(app, f"{command} --touchstone a.s4p").stderr
    command += " --touchstone a.s4p --symbol-rate 10e9"
    assert "pass --ports" in CliRunner().invoke(app, command).stderr
    assert "a.png is an input" in CliRunner().invoke(app, f"{command} --ports 1,3 --plot a.png").stderr
    printed = CliRunner().invoke(app, f"{command} --ports 1,3").stdout
    assert_is_the_low_pass(np.array(json.loads(printed)["link"]["channel"]))
