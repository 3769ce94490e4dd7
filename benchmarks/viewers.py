"""What 100 viewers of a session cost its stream: short runs with and without them, in turn."""

import argparse
import multiprocessing
import selectors
import socket
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil
import tables
from websockets.client import ClientProtocol
from websockets.uri import parse_uri

from unsmear import Link
from unsmear_client import Client

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from servers import Server

SECONDS = 2


def view(url, count, control):
    """Read sockets until told to stop, and report the updates a second that each had.

    Real viewers have processors of their own, so these do not parse what they read.
    """
    address, selector = parse_uri(url), selectors.DefaultSelector()
    for _ in range(count):
        viewer = socket.create_connection((address.host, address.port))
        viewer.sendall(ClientProtocol(address).connect().serialize())
        assert viewer.recv(12) == b"HTTP/1.1 101"
        selector.register(viewer, selectors.EVENT_READ)
    control.send("connected")
    updates, started = 0, time.perf_counter()
    while not control.poll(0.05):
        updates += sum(key.fileobj.recv(1 << 20).count(b'"update"', 0, 40) for key, _ in selector.select(0))
    control.send(updates / count / (time.perf_counter() - started))


@contextmanager
def viewers(url, count, update_rates):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=view, args=(url, count, theirs), daemon=True)
    process.start()
    ours.recv()
    time.sleep(0.3)  # each is sent the history first
    yield
    ours.send("stop")
    update_rates.append(ours.recv())
    process.join()


def stream_rate(session, chunk):
    def chunks():
        while time.perf_counter() < started + SECONDS:
            yield chunk

    started = time.perf_counter()
    return sum(len(block.decisions) for block in session.stream(chunks())) / (time.perf_counter() - started)


def core_share(process):
    before = sum(process.cpu_times()[:2])
    time.sleep(SECONDS)
    return (sum(process.cpu_times()[:2]) - before) / SECONDS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--viewers", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()

    def compare(session, measure):
        """The medians of the measure alone and watched, and of a viewer's updates a second."""
        url, alone, watched, updates = f"ws://127.0.0.1:{server.port}/v1/sessions/{session.id}/watch", [], [], []
        measure()
        for _ in range(options.rounds):
            alone.append(measure())
            with viewers(url, options.viewers, updates):
                watched.append(measure())
        session.delete()
        return map(statistics.median, (alone, watched, updates))

    rows = []
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server, Client(server.url) as client:
        for size in 4096, 65_536:
            session = client.create()
            alone, watched, updates = compare(session, partial(stream_rate, session, Link(snr_db=14).generate(size)))
            figures = tables.millions(alone), tables.millions(watched), f"{1 - watched / alone:.1%}", f"{updates:.0f}"
            rows.append([f"Stream in blocks of {size:,}, M symbols/s", *figures])
        # What the viewers take from the server, which unlike a rate holds still on a busy machine.
        process = psutil.Process(server.process.pid)
        alone, watched, updates = compare(client.create(link={"symbol_rate": 20_000}), partial(core_share, process))
        shares = (f"{share:.1%}" for share in (alone, watched, watched - alone))
        rows.append(["Server's share of a core, on a slow link", *shares, f"{updates:.0f}"])
    print(tables.machine())
    print(tables.markdown(["", "Alone", f"With {options.viewers} viewers", "Cost", "Updates/s to each"], rows))


if __name__ == "__main__":
    main()
