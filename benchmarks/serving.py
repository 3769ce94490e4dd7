"""The tests' real servers, each started in a temporary folder."""

import contextlib
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from cluster.loopback import Cluster
from servers import UNSMEAR, Process, Server, wait_for
from unsmear import Equalizer, Link

__all__ = ["UNSMEAR", "Cluster", "Process", "Server", "running", "wait_for"]


@contextlib.contextmanager
def running(kind=Server, **settings):
    # A server compiles the demo's kernels in the background if it must, which would slow what is being timed.
    Equalizer(complex_samples=True).compile()
    Link(fading=0).generate(0)
    with tempfile.TemporaryDirectory() as folder, kind(folder, **settings) as started:
        yield started
