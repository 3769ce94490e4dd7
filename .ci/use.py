"""The main job through each interface of an installed package: Python, the command line and the service."""

import json
import os
import platform
import subprocess
from importlib.metadata import version
from pathlib import Path

import numpy as np

from servers import UNSMEAR, Server
from unsmear import Equalizer, Link
from unsmear.jit import sources
from unsmear_client import Client

samples, labels = Link(snr_db=14).generate(100_000)

Equalizer().process(samples, labels)
compiled = [path.name for path in Path(os.environ["NUMBA_CACHE_DIR"]).rglob("*")]
assert not compiled, f"the wheel's ready-made kernels do not fit: {compiled}"
assert sources._Graph().digests() == sources._digests(), "this Python gives other digests than the wheel's builder"

equalizer = Equalizer(llrs=True)
equalizer.process(samples, labels)
assert equalizer.metrics.ber < 1e-3, equalizer.metrics
assert Equalizer.from_bytes(equalizer.to_bytes()).metrics == equalizer.metrics

np.savetxt("capture.csv", samples)
np.save("sent.npy", labels)
command = [UNSMEAR, "equalize", "capture.csv", "--reference", "sent.npy", "--report", "report.png", "--json"]
summary = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
assert summary["ber"] < 1e-3, summary

with Server(".") as server, Client(server.url) as client:
    *_, last = client.create({"llrs": True}).stream([(samples, labels)])
    assert last.metrics.ber < 1e-3, last.metrics
    for path in ("/", "/static/client/unsmear.js", "/docs", "/asyncapi.json"):
        server.http.get(path).raise_for_status()

versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "numba", "fastapi"))
print(f"The installed package works on Python {platform.python_version()}, with {versions}.")
