"""Every example in a docstring, and every Python snippet in the manual, runs."""

import doctest
import importlib
import json
import re
import runpy

import numpy as np
import pytest
import scipy.io
import skrf

from experiments.manual import reference
from manual import PAGES, ROOT, snippets
from radio import waveform, with_noise
from servers import Server
from unsmear import CONSTELLATIONS, Link
from unsmear_client import Client

WITH_EXAMPLES = [
    ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
    for package in sorted(marker.parent for marker in ROOT.glob("*/unsmear*/__init__.py"))
    for path in sorted(package.rglob("*.py"))
    if ">>> " in path.read_text()
]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_in_docstrings(module):
    results = doctest.testmod(importlib.import_module(module))
    assert results.attempted > results.failed == 0


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A working folder with each file that a snippet reads."""
    monkeypatch.chdir(tmp_path)
    bits = [1] * 15
    while len(bits) < 40_000:
        bits.append(bits[-15] ^ bits[-14])
    symbols = CONSTELLATIONS["qpsk"].modulate(np.reshape(bits, (-1, 2)) @ [2, 1])
    with_noise(waveform(symbols, 4), 20).astype("<c8").tofile("pass.sigmf-data")
    recording = {"core:datatype": "cf32_le", "core:sample_rate": 4e6, "core:version": "1.0.0"}
    meta = {"global": recording, "captures": [{"core:sample_start": 0}], "annotations": []}
    (tmp_path / "pass.sigmf-meta").write_text(json.dumps(meta))

    scipy.io.savemat("scope.mat", {"Channel_1": {"Data": Link().generate(1000)[0]}})

    hertz, paths = np.linspace(0, 60e9, 601), np.zeros((601, 4, 4), complex)
    paths[:, 1, 0] = paths[:, 3, 2] = np.exp(-2j * np.pi * hertz * 1e-9) / (1 + 1j * hertz / 8e9)
    skrf.Network(f=hertz, f_unit="Hz", s=paths).write_touchstone("backplane")


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda page: page.name)
@pytest.mark.usefixtures("files")
def test_the_snippets_of_a_page(page, server):
    """They run in order and share their names. Each may take `samples`, `labels`, `client` and `session` as given."""
    names = dict(zip(("samples", "labels"), Link().generate(20_000), strict=True))
    with Client(server.url) as client:
        for number, snippet in enumerate(snippets(page), 1):
            names |= {"client": client, "session": client.create(), "__name__": "__main__"}
            # A snippet talks to this test's server, whatever address it shows.
            code = re.sub(r"\b(http|ws)s?://[\w.:-]+", rf"\1://127.0.0.1:{server.port}", snippet)
            exec(compile(code, f"{page.name}, snippet {number}", "exec"), names)


def test_the_api_reference_is_what_the_docstrings_say():
    assert (ROOT / "docs/api.md").read_text() == reference(), "run `make manual`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(ROOT / "examples" / name)


def test_a_decoder_gains_from_llrs(run_example, tmp_path):
    uncoded, hard, soft = (np.array(bers) for bers in run_example("decoder.py")["bers"].values())
    assert (soft <= hard / 10).all()
    assert hard[-1] < uncoded[-1] / 10
    assert (tmp_path / "decoder.png").exists()


def test_turbo_passes_come_near_the_bound(run_example, tmp_path):
    names = run_example("turbo.py")
    first, last, bound = names["bers"][0, 2:], names["bers"][-1, 2:], np.array(names["unsmeared"][2:])
    assert first.min() > 0.05
    assert (last < 3 * bound + 3e-4).all()
    assert (tmp_path / "turbo.png").exists()


def test_packets_come_through_fading(run_example):
    names = run_example("packets_in_fading.py")
    assert (len(names["starts"]), names["wrong"] < 20) == (20, True)


def test_an_oscilloscope_s_capture_is_cleared(run_example):
    result = run_example("oscilloscope.py")["result"]
    assert result.after.ber < 1e-3 < 0.03 < result.before.ber
