"""Kills the service at random moments under two streams, and holds every block against a run in this process.

One stream pushes samples as fast as it can and changes its mode by REST. The other reads a simulated link.
"""

import contextlib
import itertools
import random
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import numpy as np
from rich.console import Console
from rich.progress import track
from serving import Cluster, Server, running
from tables import duration, markdown

from unsmear import Equalizer, Link
from unsmear_client import Client, ServiceError

KILLS = 100
IN_FLIGHT = 8


class Tally:
    """The decisions that a stream has delivered, all found equal to the unbroken run's."""

    def __init__(self):
        self.symbols = 0
        self.arrived = threading.Event()
        self.hold = threading.Lock()

    def check(self, block, decisions, soft):
        assert block.start == self.symbols, f"symbol {block.start} came where {self.symbols} was due"
        assert np.array_equal(block.decisions, decisions), f"decisions changed in the block at {block.start}"
        assert block.soft.tobytes() == soft.tobytes(), f"soft values changed in the block at {block.start}"
        with self.hold:
            self.symbols += len(decisions)
        self.arrived.set()


def change_mode(session, mode):
    """A call that a kill has cut off may or may not have been applied, so it is made again."""
    for _ in range(600):
        with contextlib.suppress(ConnectionError, ServiceError):
            return session.update(mode=mode)
        time.sleep(0.1)
    raise TimeoutError("the mode could not be changed")


def push(client, tally, stop):
    link, twin, session, sizes = Link(snr_db=12), Equalizer(), client.create(), random.Random(1)
    expected = deque()
    with session.connect() as stream:
        for mode in itertools.cycle(("frozen", "decision_directed", "training", "auto")):
            for left in reversed(range(sizes.randrange(1, 400))):
                chunk = link.generate(sizes.randrange(1, 8192))
                expected.append(twin.process(*chunk))
                stream.send(*chunk)
                while len(expected) > min(left, IN_FLIGHT - 1):
                    block = expected.popleft()
                    tally.check(stream.receive(), block.decisions, block.soft)
            if stop.is_set():
                break
            change_mode(session, mode)
            twin.set_mode(mode)
    assert session.refresh().metrics == twin.metrics


def read_link(client, tally, stop):
    link, twin = Link(snr_db=12), Equalizer()
    session = client.create(link={"snr_db": 12, "symbol_rate": 100_000}, running=False)
    with session.connect() as stream:
        session.update(running=True)
        for block in stream:
            expected = twin.process(*link.generate(block.position - twin.samples_taken))
            tally.check(block, expected.decisions, expected.soft)
            if stop.is_set():
                return


def victim(service, number, chance):
    """The lone node; in the cluster a node with a stream, and for each tenth kill the store or the proxy."""
    if isinstance(service, Server):
        return service
    if number % 10 == 9:
        return service.store if number % 20 == 9 else service.proxy
    return chance.choice(service.nodes_with("unsmear_streams"))


def endure(kind):
    """Symbols checked, and for each kill the time until both streams were flowing again."""
    tallies, stop, chance, outages = (Tally(), Tally()), threading.Event(), random.Random(0), []

    def await_blocks():
        for tally, stream in zip(tallies, streams, strict=True):
            for _ in range(2 * IN_FLIGHT if tally is tallies[0] else 2):  # more than were on their way
                tally.arrived.clear()
                while not tally.arrived.wait(0.1):
                    if stream.done():
                        stream.result()

    with running(kind) as service, Client(service.url) as client, ThreadPoolExecutor() as threads:
        streams = [
            threads.submit(work, client, tally, stop) for work, tally in zip((push, read_link), tallies, strict=True)
        ]
        try:
            await_blocks()
            for number in track(range(KILLS), "Killing", console=Console(stderr=True), transient=True):
                process = victim(service, number, chance)
                time.sleep(chance.uniform(0, 0.5))
                process.kill()
                killed_at, restarting = time.monotonic(), threads.submit(process.start)
                await_blocks()
                outages.append(time.monotonic() - killed_at)
                with tallies[0].hold:  # leaves the processor to the restart
                    restarting.result()
        finally:
            stop.set()
        for stream in streams:
            stream.result()
    return sum(tally.symbols for tally in tallies), outages


def table(wanted):
    rows = []
    for name, kind in (("One node, SQLite", Server), ("Cluster", Cluster)):
        if wanted(name):
            symbols, outages = endure(kind)
            rows.append([name, str(len(outages)), f"{symbols:,}", duration(median(outages)), duration(max(outages))])
    return markdown(["Service", "Kills", "Decisions, each once and unchanged", "Median outage", "Longest"], rows)
