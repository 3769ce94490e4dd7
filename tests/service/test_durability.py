"""Crashes, broken connections and a store that fails."""

import itertools
import json
import resource
import signal as signals
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from forking import Server
from radio import with_noise
from servers import wait_for
from streaming import Relay, chunks, next_of, settled, signal, soft_of, unbroken
from streams import framed, rayleigh
from unsmear import CONSTELLATIONS, Equalizer, Link
from unsmear.settings import MAX_FRAME
from unsmear_client import Client, ServiceError
from unsmear_client.protocol.frames import Push, encode_push
from unsmear_service.sessions.session import MAX_PENDING_CHANGES


@pytest.fixture
def own(tmp_path):
    with Server(tmp_path, idle_seconds=0.5) as server, Client(server.url) as client:
        yield server, client
        assert "Traceback" not in server.log.read_text()


def test_a_killed_server_loses_nothing(own):
    """Changes are made just before a kill, and after one before the stream is back."""
    server, client = own
    parts = chunks(*signal(40_000), 1000)
    pushed, text = client.create(), client.create(name="text")

    with server.socket(f"/v1/sessions/{text.id}/stream") as plain, pushed.connect() as stream:
        saves = server.metric("unsmear_save_seconds_count")
        plain.send(json.dumps({"samples": parts[0][0].tolist()}))
        next_of(plain, "block")
        wait_for(lambda: server.metric("unsmear_save_seconds_count") > saves)
        linked = client.create(link={"snr_db": 9})  # only now, so that the save was not the link's

        blocks = [stream.process(*part) for part in parts[:10]]
        pushed.update(mode="frozen")
        blocks += [stream.process(*part) for part in parts[10:20]]
        linked.update(link={"snr_db": 11})
        server.restart()
        pushed.update(mode="training")
        blocks += [*(stream.process(*part) for part in parts[20:]), stream.flush()]

    np.testing.assert_array_equal(soft_of(blocks), soft_of(unbroken(parts, {10: "frozen", 20: "training"})))
    assert (text.refresh().name, text.info.samples, text.info.streaming) == ("text", 1000, False)
    before = linked.refresh()
    assert before.link.snr_db == 11
    wait_for(lambda: linked.refresh().samples > before.samples)


def test_a_stream_with_a_long_frame_resumes_exactly(own):
    server, client = own
    frame, labels = framed(12_000, 16, 64, seed=3)
    frame = np.resize(frame, MAX_FRAME)
    samples = with_noise(CONSTELLATIONS["qpsk"].points[labels] * rayleigh(12_000, 4e-4), 25)[10:]
    parts = [(samples[at : at + 700], None) for at in range(0, len(samples), 700)]
    with client.create({"modulation": "qpsk", "frame": frame}).connect() as stream:
        blocks = [stream.process(*part) for part in parts[:9]]
        server.restart()
        blocks += [*(stream.process(*part) for part in parts[9:]), stream.flush()]
    np.testing.assert_array_equal(soft_of(blocks), soft_of(unbroken(parts, modulation="qpsk", frame=frame)))
    assert [event.symbol for block in blocks for event in block.events if event.kind == "frame"] == [54]


@pytest.mark.parametrize("server_notices", [True, False])
def test_cut_connections_lose_nothing(server, client, server_notices):
    parts = chunks(*signal(400_000), 2000)
    cuts, blocks = set(np.random.default_rng(1).integers(0, len(parts) + 1, 25)), []
    with Relay(server.port) as relay, Client(relay.url) as distant:
        session = distant.create()
        for block in session.stream(parts):
            if len(blocks) in cuts:
                relay.cut(server_notices=server_notices)
            blocks.append(block)
    np.testing.assert_array_equal(soft_of(blocks), soft_of(unbroken(parts)))
    assert client.session(session.id).info.metrics == blocks[-1].metrics


def test_changes_that_race_with_cuts_land_in_one_place(server, client):
    """Whenever each change took effect, the output is that of an unbroken run with the modes that were reported."""
    parts, random, blocks = chunks(*signal(600_000), 1000), np.random.default_rng(3), []
    session, modes = client.create(), itertools.cycle(["frozen", "training", "decision_directed"])
    session.update(mode="training")
    with Relay(server.port) as relay, Client(relay.url) as distant, ThreadPoolExecutor(1) as meddler:
        changes = []
        for block in distant.session(session.id).stream(parts):
            blocks.append(block)
            if random.random() < 0.04:
                changes.append(meddler.submit(session.update, mode=next(modes)))
            if random.random() < 0.03:
                relay.cut()
    reported = {index: block.metrics.mode for index, block in enumerate(blocks[:-1])}
    assert len(set(reported.values())) == 3
    assert session.refresh().mode == changes[-1].result().mode
    np.testing.assert_array_equal(soft_of(blocks[:-1]), soft_of(unbroken(parts, reported)[:-1]))


def test_a_link_resumes_with_its_change_in_the_same_place(server, client):
    session = client.create(link={"snr_db": 12, "symbol_rate": 100_000}, running=False)
    with Relay(server.port) as relay, Client(relay.url) as distant, distant.session(session.id).connect() as stream:
        session.update(running=True)
        blocks = list(itertools.islice(stream, 3))
        changed_at = session.update(running=False, link={"snr_db": 4}).samples
        session.update(running=True)
        for _ in range(3):
            blocks += itertools.islice(stream, 3)
            relay.cut()
    soft, link = soft_of(blocks), Link(snr_db=12)
    before = link.generate(changed_at)
    link.update(snr_db=4)
    assert len(soft) > changed_at
    np.testing.assert_array_equal(soft, soft_of(unbroken([before, link.generate(len(soft))]))[: len(soft)])


def test_a_stream_cannot_resume_once_the_session_has_gone_on(server, client):
    session = client.create()
    with Relay(server.port) as relay, Client(relay.url) as distant:
        blocks = distant.session(session.id).stream(itertools.repeat(np.ones(10)))
        next(blocks)
        relay.cut()
        wait_for(lambda: not session.refresh().streaming)
        session.reset()
        with pytest.raises(ServiceError, match="gone on without"):
            list(blocks)


def test_changes_to_the_session_of_a_killed_client_apply_and_never_pile_up(server, client):
    parts, session = chunks(*signal(3000), 1000), client.create()
    with Relay(server.port) as relay, Client(relay.url) as distant, distant.session(session.id).connect() as stream:
        blocks = [stream.process(*parts[0])]
        for _ in range(MAX_PENDING_CHANGES + 1):  # as if the server had yet to notice
            session.update(mode="training")
        blocks.append(stream.process(*parts[1]))
        relay.cut()
        wait_for(lambda: not session.refresh().streaming)
        for mode in ["blind", "frozen"] * (MAX_PENDING_CHANGES // 2 + 1):
            assert session.update(mode=mode).metrics.mode == mode
        assert Equalizer.from_bytes(session.state()).mode_setting == "frozen"
        blocks += [stream.process(*parts[2]), stream.flush()]  # it was only asleep
    np.testing.assert_array_equal(soft_of(blocks), soft_of(unbroken(parts, {1: "training", 2: "frozen"})))


def test_a_reset_is_taken_however_many_changes_wait(server, client):
    session = client.create(link={})
    with server.socket(f"/v1/sessions/{session.id}/stream?key=k", max_queue=None):
        wait_for(lambda: session.refresh().samples)
        with pytest.raises(ServiceError, match="too many changes"):  # noqa: PT012
            for number in range(MAX_PENDING_CHANGES + 1):
                session.update(link={"snr_db": number}, running=False)
        assert session.reset().metrics.symbols == 0


def test_nothing_unacknowledged_is_called_durable(server, client):
    with server.socket(f"/v1/sessions/{client.create().id}/stream?key=k") as stream:
        assert next_of(stream, "ready")["position"] == 0
        stream.send(encode_push(Push(np.ones(100, "f4"))))
        assert isinstance(stream.recv(30), bytes)
        with pytest.raises(TimeoutError):
            stream.recv(0.5)
        stream.send('{"type": "ack", "position": 1}')
        assert next_of(stream, "durable")["position"] == 1


def test_sigterm_saves_and_ends_quickly_and_idle_sessions_leave_memory(own):
    server, client = own
    samples, _ = signal(1000)
    session, flooded = client.create(), client.create(link={"symbol_rate": None})
    with (
        server.socket(f"/v1/sessions/{flooded.id}/stream", max_queue=1, close_timeout=0),
        server.socket(f"/v1/sessions/{session.id}/stream") as stream,
    ):
        settled(flooded)  # its client never reads
        stream.send(json.dumps({"samples": samples.tolist()}))
        next_of(stream, "block")
        server.process.send_signal(signals.SIGTERM)
        assert server.process.wait(5) == 0
    server.start()
    flooded.delete()
    local = Equalizer()
    local.process(samples)
    assert session.state() == local.to_bytes()
    wait_for(lambda: server.metric("unsmear_sessions_in_memory") == 0)
    assert session.state() == local.to_bytes()


def test_a_full_store_is_reported_and_caught_up_with(own):
    server, client = own
    parts, session = chunks(*signal(3000), 1000), client.create()
    process = psutil.Process(server.process.pid)
    with Client(server.url, patience=0.2) as hasty, hasty.session(session.id).connect() as stream:
        blocks = [stream.process(*parts[0])]
        limits = process.rlimit(resource.RLIMIT_FSIZE)
        process.rlimit(resource.RLIMIT_FSIZE, (server.log.stat().st_size + 10_000, limits[1]))
        blocks.append(stream.process(*parts[1]))
        for attempt in client.create, lambda: session.update(mode="frozen"), stream.save:
            with pytest.raises(ServiceError, match="the store failed") as refusal:
                attempt()
            assert refusal.value.status == 503
        assert server.http.get("/healthz").json() == {"status": "unsaved"}
        process.rlimit(resource.RLIMIT_FSIZE, limits)
        blocks += [stream.process(*parts[2]), stream.flush()]
    np.testing.assert_array_equal(soft_of(blocks), soft_of(unbroken(parts)))
    wait_for(lambda: server.http.get("/healthz").json() == {"status": "ok"})
