"""The default equalizer through each interface. Times are on the wall clock, so the machine should be idle."""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from contenders import PADASIP, MissingPeerError
from jobs import CLEAR, PAPER
from links import signal
from serving import UNSMEAR, Server, running
from tables import duration, markdown, rate, verdict
from websockets.sync.client import connect

from unsmear import Equalizer, Link
from unsmear_client import Client
from unsmear_client.protocol.frames import Push, encode_push

SAMPLES, SENT = signal(CLEAR)
TRAINING = SENT[:2000]
NO_TARGET = ["", ""]


def seconds(work, repeats=1):
    """The time of each of several calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return np.array(times)


def chunks(size, symbols):
    """The signal in a loop, in blocks of which the first ones train."""
    for start in range(0, symbols, size):
        at = start % len(SAMPLES)
        yield SAMPLES[at : at + size], TRAINING[start : start + size] if start < len(TRAINING) else None


def in_process_rate(size, symbols):
    equalizer, blocks = Equalizer(), list(chunks(size, symbols))
    equalizer.process(*blocks[0])
    return symbols / min(seconds(lambda: [equalizer.process(*block).start for block in blocks], 3))


def command(*arguments):
    return subprocess.run(arguments, check=True, capture_output=True).stdout


def websocket():
    symbols = 2**25
    with running() as server, Client(server.url) as client:

        def stream(size):
            assert sum(len(block.decisions) for block in client.create().stream(chunks(size, symbols))) == symbols

        for size, target in ((4096, 0.6), (65_536, 0.8)):
            served = symbols / min(seconds(lambda size=size: stream(size), 3))
            local = in_process_rate(size, symbols // 2)
            name = f"WebSocket, blocks of {size:,}"
            yield name, rate(served), f"in process, {rate(local)}", *verdict(served / local, target)


def text_frames():
    messages = [json.dumps({"samples": samples.round(4).tolist()}) for samples, _ in chunks(4096, 2**20)]
    with running() as server, Client(server.url) as client:
        with server.socket(f"/v1/sessions/{client.create().id}/stream") as socket:
            times = seconds(lambda: [socket.send(message) or socket.recv() for message in messages], 3)
        yield "WebSocket, text blocks of 4,096, one at a time", rate(2**20 / min(times)), "", *NO_TARGET


class Echo(Server):
    def __init__(self, folder):
        super().__init__(folder)
        self.command = [sys.executable, Path(__file__).with_name("echo.py"), str(self.port)]


def round_trip():
    blocks = chunks(64, 2**40)
    frame = encode_push(Push(SAMPLES[:64]))
    with (
        running() as server,
        running(Echo) as echo,
        Client(server.url) as client,
        client.create().connect() as stream,
        connect(f"ws://127.0.0.1:{echo.port}/echo", compression=None, proxy=None) as bare,
    ):
        trips = (lambda: stream.process(*next(blocks)), lambda: bare.send(frame) or bare.recv())
        rounds = [[seconds(trip, 2000) for trip in trips] for _ in range(6)]
    for name, percent in (("median", 50), ("99th percentile", 99)):
        ours, theirs = np.percentile(rounds[1:], percent, axis=(0, 2))
        name = f"Round trip of 64 samples, {name}"
        yield name, duration(ours), f"bare echo, {duration(theirs)}", *verdict(ours / theirs, 2, at_most=True)


def one_sample():
    ours = in_process_rate(1, 50_000)
    try:
        theirs = PADASIP.timings([PAPER])[PAPER.name].rate
        against = f"padasip's network, {duration(1 / theirs)}", *verdict(ours / theirs, 2)
    except MissingPeerError:
        against = "padasip is missing", *NO_TARGET
    yield "`process()`, one sample a call", duration(1 / ours), *against


def link():
    source, size = Link(), 65_536
    ours, equalizer = size / median(seconds(lambda: source.generate(size), 200)), in_process_rate(size, 2**23)
    yield "Link simulation", rate(ours), f"the equalizer, {rate(equalizer)}", *verdict(ours / equalizer, 2)


def two_cores():
    def total_rate(count):
        sessions = [client.create(link={"symbol_rate": None}) for _ in range(count)]
        time.sleep(0.3)
        start, before = time.perf_counter(), server.metric("unsmear_symbols_total")
        time.sleep(1.5)
        symbols, end = server.metric("unsmear_symbols_total") - before, time.perf_counter()
        for session in sessions:
            session.delete()
        return symbols / (end - start)

    with running() as server, Client(server.url) as client:
        one, two = np.median([(total_rate(1), total_rate(2)) for _ in range(3)], axis=0)
    yield "Two simulated sessions on two cores", rate(two), f"one session, {rate(one)}", *verdict(two / one, 1.8)


def rest():
    with running() as server, Client(server.url) as client:
        session, modes = client.create(), itertools.cycle(("frozen", "auto"))
        state = session.state()
        for name, call in {
            "health check": server.is_up,
            "read a session": session.refresh,
            "change the mode, durably": lambda: session.update(mode=next(modes)),
            "upload the state": lambda: session.load_state(state),
            "create a session": client.create,
        }.items():
            yield f"REST: {name}", duration(median(seconds(call, 100))), "", *NO_TARGET


def command_line():
    imports = subprocess.run([sys.executable, "-X", "importtime", UNSMEAR, "--help"], capture_output=True, text=True)
    heavy = [name for name in ("numba", "scipy", "fastapi") if f" {name}\n" in imports.stderr]
    loads = f"**{', '.join(heavy)}**" if heavy else "none of numba, SciPy and FastAPI"
    with tempfile.TemporaryDirectory() as folder:
        np.save(capture := Path(folder, "capture.npy"), SAMPLES[:100_000])
        np.save(reference := Path(folder, "sent.npy"), SENT[:100_000])
        for name, arguments in {
            f"`unsmear --help`, which imports {loads}": ["--help"],
            "`unsmear simulate`, a million symbols": ["simulate"],
            "`unsmear simulate`, 100 million symbols": ["simulate", "--symbols", "100000000"],
            "`unsmear equalize`, 100,000 symbols": ["equalize", capture, "--reference", reference],
        }.items():
            yield name, duration(min(seconds(lambda a=arguments: command(UNSMEAR, *a), 2))), "", *NO_TARGET


PATHS = [websocket, text_frames, round_trip, one_sample, link, two_cores, rest, command_line]


def table(wanted):
    rows = [row for path in PATHS if wanted(path.__name__) for row in path()]
    return markdown(["Path", "unsmear", "Against", "Ratio", "Target"], rows)
