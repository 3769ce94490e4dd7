"""The structure in docs/architecture.md, added as that page says, works everywhere."""

import json
import re
import sys

import numpy as np

from copies import Copy
from manual import ROOT, snippets
from programs import output_of
from servers import Server
from streams import smeared

PAGE = ROOT / "docs/architecture.md"

USES = """
import numpy as np
from unsmear import Equalizer, equalize, sweep

link = np.load("link.npz")
samples, labels = link["samples"], link["labels"]

robust, linear = (Equalizer(structure=name) for name in ("robust", "linear"))
for each in (robust, linear):
    each.process(samples, labels)
assert robust.metrics.ber < 0.01
assert (robust.taps != linear.taps).any()
assert Equalizer.from_bytes(robust.to_bytes()).metrics == robust.metrics
print(robust.metrics.bit_errors)

effort = {"yardsticks": False, "curve_runs": 0, "max_symbols": 40_000}
(point,) = sweep({"new": {"structure": "robust"}}, [12], **effort).points
assert 0 < point.ber < 0.02

result = equalize(samples, labels, structure="robust")
assert result.settings.structure == "robust"
assert result.metrics.ber < 0.01
"""


def test_one_file_and_one_line_add_a_structure(tmp_path, monkeypatch):
    (source,) = [snippet for snippet in snippets(PAGE) if "def build" in snippet]
    line = re.search(r'"robust": Listing.*', PAGE.read_text())[0]
    copy = Copy(tmp_path / "copy")
    (copy.root / "structures/robust.py").write_text(source)
    copy.edit("kinds.py", "STRUCTURES = {", f"STRUCTURES = {{{line}")
    monkeypatch.setenv("PYTHONPATH", copy.variables["PYTHONPATH"])
    samples, labels = smeared(10_000, 13)
    samples = samples.astype(np.float32)
    np.savez(tmp_path / "link.npz", samples=samples, labels=labels)

    bit_errors = int(output_of([sys.executable, "-c", USES], cwd=tmp_path))

    with Server(tmp_path) as server:
        session = server.http.post("/v1/sessions", json={"equalizer": {"structure": "robust"}}).raise_for_status()
        with server.socket(f"/v1/sessions/{session.json()['id']}/stream") as stream:
            stream.send(json.dumps({"samples": samples.tolist(), "reference": labels.tolist()}))
            block = next(message for message in map(json.loads, stream) if message["type"] in ("block", "error"))
    assert block["metrics"]["bit_errors"] == bit_errors
