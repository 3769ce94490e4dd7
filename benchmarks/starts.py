"""The wait for a first result, and what compiling costs others. Times are on the wall clock, with an empty cache."""

import contextlib
import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from statistics import median

from interfaces import NO_TARGET, SAMPLES, TRAINING, chunks, seconds
from serving import UNSMEAR, Server, wait_for
from tables import duration, markdown, rate, verdict

from unsmear_client import Client

ROOT = Path(__file__).parents[1]
UV = ROOT / ".tools/bin/uv"
FIRST_RESULT = "import unsmear; unsmear.Equalizer(**{}).process([1.0, -1.0] * 2000, [1, 0] * 1000)"
NOT_READY_MADE = {
    "PAM-4": {"modulation": "pam4"},
    "16-QAM": {"modulation": "16qam"},
    "`sequence`": {"structure": "sequence"},
    "`linear`": {"structure": "linear"},
}


@contextlib.contextmanager
def fresh(wheel):
    """A folder, and the variables for a program with an empty cache that runs this wheel, or else the checkout."""
    with tempfile.TemporaryDirectory() as folder:
        yield folder, {"NUMBA_CACHE_DIR": folder} | ({"PYTHONPATH": wheel} if wheel else {})


def program(*command, wheel=None):
    """Its seconds, and what it printed."""
    with fresh(wheel) as (_, variables):
        start = time.perf_counter()
        printed = subprocess.check_output(command, env=os.environ | variables, text=True)
        return time.perf_counter() - start, printed


def served(use, wheel=None):
    """The seconds from a server's start to the end of `use`, what that returned, and the log."""
    with fresh(wheel) as (folder, variables):
        server = Server(folder)
        server.variables |= variables
        with Client(server.url) as client:
            start = time.perf_counter()
            with server:
                result = use(client, server)
                return time.perf_counter() - start, result, server.log.read_text()


def first_decision(client, _):
    with client.create().connect() as stream:
        assert len(stream.process(SAMPLES[:128], TRAINING[:128]).decisions)


def demo(_, server):
    """As the page does: it opens the demo, which runs once it is watched."""
    server.http.post("/v1/demo").raise_for_status()
    with server.socket("/v1/sessions/demo/watch"):
        wait_for(lambda: server.http.get("/v1/sessions/demo").json()["metrics"]["symbols"])


@cache
def imports():
    return median(program(sys.executable, "-c", "import numba, fastapi")[0] for _ in range(7))


def row(name, taken, target):
    against = f"importing numba and FastAPI, {duration(imports())}"
    return name, duration(taken), against, *verdict(taken / imports(), target, at_most=True)


def from_a_wheel(wheel):
    snippet = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    for name, start in {
        "the README's snippet": lambda: program(sys.executable, "-c", snippet, wheel=wheel),
        "`unsmear simulate`": lambda: program(UNSMEAR, "simulate", wheel=wheel),
        "`unsmear serve` to a first decision": lambda: served(first_decision, wheel),
        "`unsmear serve` to the dashboard's first session": lambda: served(demo, wheel),
    }.items():
        yield row(f"From a wheel: {name}", median(start()[0] for _ in range(5)), 2)


def other_kinds(wheel):
    first, *further = NOT_READY_MADE
    script = FIRST_RESULT.format(NOT_READY_MADE[first])
    yield row(f"The first kind to be compiled: {first}", program(sys.executable, "-c", script, wheel=wheel)[0], 12)
    script = f"import timeit, unsmear\nfor kind in {list(NOT_READY_MADE.values())}:\n"
    script += "    print(timeit.timeit(unsmear.Equalizer(**kind).compile, number=1))"
    for name, taken in zip(further, program(sys.executable, "-c", script, wheel=wheel)[1].split()[1:], strict=True):
        yield row(f"A further kind: {name}", float(taken), 6)


def from_a_checkout():
    yield row("From a checkout: Python", program(sys.executable, "-c", FIRST_RESULT.format({}))[0], 12)
    taken, _, log = served(first_decision)
    notice = "says" if "compiling" in log.lower() else "**does not say**"
    yield row(f"From a checkout: `unsmear serve`, which {notice} that it is compiling", taken, 12)


def beside_the_compiler(wheel):
    def stream_rate(client, is_over):
        blocks = itertools.takewhile(lambda _: not is_over(), chunks(4096, 2**40))
        session, start = client.create(), time.perf_counter()
        return sum(len(block.decisions) for block in session.stream(blocks)) / (time.perf_counter() - start)

    def rates(client, _):
        deadline = time.perf_counter() + 4
        quiet = stream_rate(client, lambda: time.perf_counter() > deadline)
        with ThreadPoolExecutor() as thread:
            creating = thread.submit(client.create, {"taps": 37, "hidden": 13})
            busy = stream_rate(client, creating.done)
        creating.result()
        return quiet, busy

    quiet, busy = served(rates, wheel)[1]
    yield "A stream while its server compiles", rate(busy), f"before, {rate(quiet)}", *verdict(busy / quiet, 0.9)


def table(wanted):
    rows = list(from_a_checkout()) if wanted("from_a_checkout") else []
    if paths := [path for path in (from_a_wheel, other_kinds, beside_the_compiler) if wanted(path.__name__)]:
        with tempfile.TemporaryDirectory() as wheel:
            install = [UV, "pip", "install", "--quiet", "--no-deps", "--reinstall", "--python", sys.executable]
            (taken,) = seconds(lambda: subprocess.run([*install, "--target", wheel, ROOT], cwd=ROOT, check=True))
            rows += [("Building and installing the wheel", duration(taken), "", *NO_TARGET)]
            rows += [row for path in paths for row in path(wheel)]
    return markdown(["Start", "unsmear", "Against", "Ratio", "Target"], rows)
