"""Three real nodes that share a real Redis or Valkey, behind real HAProxy."""

import functools
import itertools
import os
import signal

import httpx
import numpy as np
import pytest
from websockets.sync.client import connect

from cluster.loopback import HAPROXY, Cluster
from forking import Server
from servers import REDIS, wait_for
from unsmear import Equalizer, Link
from unsmear_client import Client

pytestmark = pytest.mark.skipif(
    not (HAPROXY and REDIS) and os.environ.get("CI") != "true", reason="needs haproxy, and redis or valkey"
)

BLOCK = 4096
STREAMS = "unsmear_streams"
SESSIONS = "unsmear_sessions_in_memory"


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), node=Server) as cluster:
        yield cluster


@pytest.fixture
def cluster(started):
    for node in started.nodes:
        if node.process.poll() is not None:
            node.start()
    return started


@pytest.fixture
def client(cluster):
    with Client(cluster.url, patience=30) as client:
        yield client
        for session in client.sessions():
            session.delete()


def streaming_node(cluster):
    (node,) = wait_for(lambda: cluster.nodes_with(STREAMS))
    return node


def assert_unbroken(blocks, twin_blocks):
    blocks, twin_blocks = list(blocks), list(twin_blocks)
    assert [block.start for block in blocks] == [block.start for block in twin_blocks]
    for name in ("decisions", "soft"):
        np.testing.assert_array_equal(*(np.hstack([getattr(b, name) for b in run]) for run in (blocks, twin_blocks)))


def stream_through(client, faults):
    """Stream 120 blocks, calling `faults[n]` when block n arrives, and hold them against a run in this process."""
    link, twin, blocks = Link(snr_db=12), Equalizer(), []
    chunks = [link.generate(BLOCK) for _ in range(120)]
    for number, block in enumerate(client.create().stream(chunks)):
        blocks.append(block)
        faults.get(number, lambda: None)()
    assert_unbroken(blocks, [*(twin.process(*chunk) for chunk in chunks), twin.flush()])
    assert blocks[-1].metrics == twin.metrics


def test_sessions_spread_over_the_nodes(cluster, client):
    wait_for(lambda: [client.create() for _ in range(3)] and len(cluster.nodes_with(SESSIONS)) == 3)


def test_any_node_answers_for_any_session(cluster, client):
    session = client.create(link={"snr_db": 14})
    for snr_db, node in zip((10, 11, 12), cluster.nodes, strict=True):
        with Client(node.url) as direct:
            direct.session(session.id).update(link={"snr_db": snr_db})
            assert len(next(u for u in direct.session(session.id).watch() if u.metrics.locked).decisions)
            assert [listed.id for listed in direct.sessions()] == [session.id]
        assert session.refresh().link.snr_db == snr_db
    assert len(cluster.nodes_with(SESSIONS)) == 1


def test_the_proxy_keeps_queries_out_of_its_log(cluster, client):
    path = f"/v1/sessions/{client.create().id}/watch"
    with connect(f"ws://127.0.0.1:{cluster.proxy.port}{path}?token=not-for-the-log", proxy=None) as viewer:
        viewer.recv(timeout=30)
    wait_for(lambda: path in cluster.proxy.log.read_text())
    assert "not-for-the-log" not in cluster.proxy.log.read_text()


def test_the_nodes_see_the_host_that_the_client_named(cluster):
    reply = httpx.get(f"{cluster.url}/v1/sessions", headers={"Host": "elsewhere.example"}, trust_env=False)
    assert reply.status_code == httpx.codes.MISDIRECTED_REQUEST


def test_killing_two_nodes_in_mid_stream_loses_nothing(cluster, client):
    stream_through(client, dict.fromkeys((5, 60), lambda: streaming_node(cluster).kill()))
    assert sum(node.process.poll() is None for node in cluster.nodes) == 1


def test_killing_the_store_and_the_proxy_in_mid_stream_loses_nothing(cluster, client):
    stream_through(client, {5: cluster.store.restart, 60: cluster.proxy.restart})


def test_a_rolling_restart_loses_nothing(cluster, client):
    def stop():
        node = streaming_node(cluster)
        node.process.send_signal(signal.SIGTERM)
        assert node.process.wait(30) == 0

    stream_through(client, {30: stop})


def test_a_change_of_mode_outlives_its_node(cluster, client):
    link, twin, session = Link(snr_db=12), Equalizer(), client.create()
    blocks, twin_blocks = [], []
    with session.connect() as stream:
        for number in range(12):
            if number == 4:
                session.update(mode="frozen")
                twin.set_mode("frozen")
            if number == 6:
                streaming_node(cluster).kill()
            chunk = link.generate(BLOCK)
            blocks.append(stream.process(*chunk))
            twin_blocks.append(twin.process(*chunk))
    assert_unbroken(blocks, twin_blocks)
    assert session.refresh().metrics.mode == "frozen"


def test_a_change_of_mode_just_after_the_store_restarts_is_not_late(cluster, client):
    """Until a node has subscribed again the others may take it for dead, while it goes on answering its stream."""
    link, session = Link(), client.create()

    def change_through(node, mode):
        return node.http.patch(f"/v1/sessions/{session.id}", json={"mode": mode}).is_success

    with session.connect() as stream:
        for mode in ("frozen", "decision_directed", "frozen"):
            stream.process(*link.generate(BLOCK))
            stream.save()
            holder = streaming_node(cluster)
            other = next(node for node in cluster.nodes if node is not holder)
            cluster.store.restart()
            wait_for(functools.partial(change_through, other, mode))
            assert stream.process(*link.generate(BLOCK)).metrics.mode == mode


def test_a_simulated_link_and_its_viewer_move_to_another_node(cluster, client):
    session = client.create(link={"snr_db": 12, "symbol_rate": 100_000}, running=False)
    updates = session.watch()
    with session.connect() as stream:
        session.update(running=True)
        blocks = list(itertools.islice(stream, 5))
        next(updates)
        streaming_node(cluster).kill()
        blocks += itertools.islice(stream, 30)
        soft = np.hstack([block.soft for block in blocks])
        assert next(update for update in updates if update.metrics.symbols > len(soft)).metrics.locked
    updates.close()
    expected = Equalizer().process(*Link(snr_db=12).generate(len(soft) + 1000)).soft
    np.testing.assert_array_equal(soft, expected[: len(soft)])


def test_the_proxy_tells_the_nodes_who_asks(cluster):
    def status(**headers):
        return httpx.get(f"{cluster.url}/v1/sessions", headers=headers, trust_env=False, verify=False).status_code

    assert status(**{"X-Forwarded-For": "192.0.2.9"}) == 200  # it puts the true address in that one's place
    assert status(Host="192.0.2.7") == 403
