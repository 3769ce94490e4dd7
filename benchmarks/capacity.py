"""What one node holds: many sessions, a long stream, and what its checkpoints cost."""

import asyncio
import contextlib
import itertools
import time
from concurrent.futures import ProcessPoolExecutor
from http.client import HTTPConnection
from statistics import median

import numpy as np
import psutil
import uvloop
from interfaces import SAMPLES, chunks, seconds
from serving import Server, running
from tables import duration, figure, markdown, rate

from unsmear import Link
from unsmear_client import AsyncClient, Client
from unsmear_client.protocol.frames import Push, encode_push

SESSIONS, SYMBOL_RATE, BLOCK, LOAD_SECONDS = (1000, 1500), 5000, 1000, 20


def megabytes(server):
    return psutil.Process(server.process.pid).memory_info().rss / 1e6


def processor_seconds(server):
    return sum(psutil.Process(server.process.pid).cpu_times()[:2])


def limit(text, met):
    return text if met else f"{text}, **missed**"


def watch_node(server_port, server_pid, span):
    """Health-check times and the peak of memory. It runs in its own process, which the load does not hold up."""
    connection, node = HTTPConnection("127.0.0.1", server_port), psutil.Process(server_pid)

    def check():
        connection.request("GET", "/healthz")
        reply = connection.getresponse()
        assert reply.status == 200, reply.read()
        reply.read()

    times, peak, end = [], 0, time.monotonic() + span
    while time.monotonic() < end:
        times += list(seconds(check))
        peak = max(peak, node.memory_info().rss)
        time.sleep(0.02)
    return times, peak / 1e6


async def load(server, sessions):
    """Connect and train the sessions one after another, then feed each on its own beat."""
    period, waits, link = BLOCK / SYMBOL_RATE, [], Link()
    training, blocks = link.generate(5 * BLOCK), [link.generate(BLOCK) for _ in range(round(LOAD_SECONDS / period))]

    async def feed(stream, number):
        for beat, block in enumerate(blocks):
            due = start + (beat + number / sessions) * period
            await asyncio.sleep(due - time.monotonic())
            answer = await stream.process(*block)
            waits.append(time.monotonic() - due)
            if time.monotonic() > start + LOAD_SECONDS:
                break
        assert answer.metrics.ber < 0.01

    async with AsyncClient(server.url) as client, contextlib.AsyncExitStack() as stack:
        streams = []
        for _ in range(sessions):
            streams.append(await stack.enter_async_context((await client.create()).connect()))
            await streams[-1].process(*training)
        with ProcessPoolExecutor(1) as process:
            health = process.submit(watch_node, server.port, server.process.pid, LOAD_SECONDS)
            start, busy = time.monotonic(), processor_seconds(server)
            await asyncio.gather(*map(feed, streams, itertools.count()))
            span = time.monotonic() - start
            return waits, span, processor_seconds(server) - busy, *health.result()


def many_sessions():
    for sessions in SESSIONS:
        yield from rows_for(sessions)


def rows_for(sessions):
    with running() as server:
        waits, span, busy, checks, peak = uvloop.run(load(server, sessions))
    served, slow = len(waits) * BLOCK / span, np.percentile(checks, 99)
    name = f"{sessions:,} streams of {SYMBOL_RATE:,} symbols/s in blocks of {BLOCK:,}"
    yield f"{name}: rate served", rate(served), limit("all of it", served > 0.98 * sessions * SYMBOL_RATE)
    yield "… the node's processor time", f"{figure(busy / span)} cores, {duration(busy / len(waits))} a block", ""
    yield "… its peak memory", f"{peak:.0f} MB", limit("under 1 MB a stream", peak < sessions)
    yield "… health check, 99th percentile", duration(slow), limit("under 50 ms", slow < 0.05)
    usual, late = np.percentile(waits, [50, 99])
    yield (
        "… answer to a block, median and 99th",
        f"{duration(usual)}, {duration(late)}",
        limit("under 50 ms", late < 0.05),
    )


def long_stream():
    size, sizes = 50_000, []
    with running() as server, Client(server.url) as client:
        session = client.create()
        for number, _ in enumerate(session.stream(itertools.repeat((SAMPLES[:size], None), 10**9 // size))):
            if number % 2000 == 1999:
                sizes.append(megabytes(server))
        assert session.refresh().metrics.symbols == 10**9
    measured = f"{sizes[0]:.0f} MB, then {sizes[-1]:.0f} MB"
    yield "Memory after 100 million symbols and after a billion", measured, limit("flat", max(sizes) < 1.05 * sizes[0])


class ServerWithoutCheckpoints(Server):
    def __init__(self, folder):
        prelude = "from unsmear_service.sessions import autosave; autosave._STREAM_SECONDS *= 1e6"
        super().__init__(folder, prelude=prelude)


def checkpoints():
    """A plain socket, which keeps nothing for a replay, is the same client to both servers."""
    frames, in_flight = [encode_push(Push(*chunk)) for chunk in chunks(4096, 2**24)], 8

    def stream(socket):
        for number, frame in enumerate(frames + [None] * in_flight):
            if number >= in_flight:
                assert isinstance(socket.recv(), bytes)
            if frame:
                socket.send(frame)

    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(running(kind)) for kind in (Server, ServerWithoutCheckpoints)]
        paths = [f"/v1/sessions/{server.http.post('/v1/sessions').json()['id']}/stream" for server in servers]
        sockets = [stack.enter_context(server.socket(path)) for server, path in zip(servers, paths, strict=True)]
        rounds = [[seconds(lambda socket=socket: stream(socket))[0] for socket in sockets] for _ in range(11)]
        saves = [server.metric("unsmear_save_seconds_count") for server in servers]
    assert saves[0] > 10 > saves[1]
    cost = median(1 - without / saving for saving, without in rounds)
    yield "Throughput lost to checkpoints, blocks of 4,096", f"{cost:.1%}", limit("under 5%", cost < 0.05)


def table(wanted):
    rows = [row for load in (many_sessions, long_stream, checkpoints) if wanted(load.__name__) for row in load()]
    return markdown(["One node with the default store", "Measured", "Target"], rows)
