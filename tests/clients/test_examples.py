import json
import re
import sys

import pytest

from programs import ROOT, need, node, output_of

EXAMPLES = ROOT / "examples"


def test_curl(server):
    need("curl")
    session = json.loads(output_of([EXAMPLES / "curl.sh"], server))
    assert session["link"]["snr_db"] == 12
    assert 0 < session["metrics"]["ber"] < 0.02
    assert server.http.get(f"/v1/sessions/{session['id']}").status_code == 404


@pytest.mark.parametrize(
    ("name", "bits"), [("plain_websockets.py", 8000), ("python_client.py", 198_000), ("node_client.mjs", 98_000)]
)
def test_streaming_examples_equalize(server, name, bits):
    command = node(EXAMPLES / name) if name.endswith(".mjs") else [sys.executable, EXAMPLES / name]
    errors, counted = map(int, re.search(r"(\d+) errors in (\d+) bits", output_of(command, server)).groups())
    assert counted == bits
    assert errors < 0.005 * bits
