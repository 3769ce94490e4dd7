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


def run(session, chunk, server):
    """Symbols a second, and symbols for each second of the server's processor time."""

    def chunks():
        while time.perf_counter() < started + SECONDS:
            yield chunk

    processor, started = sum(server.cpu_times()[:2]), time.perf_counter()
    symbols = sum(len(block.decisions) for block in session.stream(chunks()))
    return symbols / (time.perf_counter() - started), symbols / (sum(server.cpu_times()[:2]) - processor)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--viewers", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server, Client(server.url) as client:
        process = psutil.Process(server.process.pid)
        for size in 4096, 65_536:
            session, chunk = client.create(), Link(snr_db=14).generate(size)
            url, update_rates, pairs = f"ws://127.0.0.1:{server.port}/v1/sessions/{session.id}/watch", [], []
            run(session, chunk, process)
            for _ in range(options.rounds):
                alone = run(session, chunk, process)
                with viewers(url, options.viewers, update_rates):
                    pairs.append((alone, run(session, chunk, process)))
            rates = [tables.millions(statistics.median(pair[side][0] for pair in pairs)) for side in (0, 1)]
            costs = [statistics.median(1 - seen[kind] / alone[kind] for alone, seen in pairs) for kind in (0, 1)]
            updates = tables.figure(statistics.median(update_rates))
            rows.append([f"{size:,}", *rates, *(f"{cost:.1%}" for cost in costs), updates])
    header = ["Block", "Alone, M symbols/s", "Watched", "Cost", "Cost by processor time", "Updates/s for each viewer"]
    print(tables.machine())
    print(tables.markdown(header, rows))


if __name__ == "__main__":
    main()
