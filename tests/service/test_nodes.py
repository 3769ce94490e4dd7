"""Two nodes that share Redis, each addressed directly."""

import contextlib
import signal as signals

import numpy as np
import pytest

from forking import Server
from servers import wait_for
from streaming import chunks, signal, soft_of, unbroken
from unsmear_client import Client, ServiceError


@pytest.fixture
def nodes(tmp_path, redis):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(Server(tmp_path, store=redis.url)) for _ in range(2)]
        yield [(server, stack.enter_context(Client(server.url))) for server in servers]
        assert not any("Traceback" in server.log.read_text() for server in servers)


def test_any_node_answers_and_outlives_the_store_and_its_peer(nodes, redis):
    (first_server, first), (second_server, second) = nodes
    parts = chunks(*signal(6000), 1000)
    here = first.create()
    there = second.session(here.id)
    assert second_server.http.patch(f"/v1/sessions/{here.id}", json={"link": {}}).json() == {
        "detail": "this session has no link: its samples are pushed"
    }
    with here.connect() as stream:
        blocks = [stream.process(*part) for part in parts[:3]]
        assert there.refresh().metrics == blocks[-1].metrics
        there.update(mode="frozen")
        assert there.state() == here.state()
        assert next(there.watch()).decisions == blocks[-1].decisions[-256:].tolist()
        with pytest.raises(ServiceError, match="another client"), there.connect():
            pass
        assert second_server.metric("unsmear_sessions_in_memory") == 0

        redis.kill()
        blocks.append(stream.process(*parts[3]))
        with pytest.raises(ServiceError, match="the store failed"):
            here.update(mode="training")
        wait_for(lambda: not first_server.is_up())
        redis.start()
    wait_for(first_server.is_up)
    blocks += there.stream(parts[4:])
    np.testing.assert_array_equal(soft_of(blocks), soft_of(unbroken(parts, {3: "frozen"})))
    assert here.refresh().metrics == blocks[-1].metrics
    here.delete()
    assert second.sessions() == []

    linked = first.create(link={})
    refused = second_server.http.patch(f"/v1/sessions/{linked.id}", json={"link": {"seed": 1}})
    assert refused.json()["field"] == "link.seed"
    first_server.kill()
    wait_for(lambda: second_server.metric("unsmear_sessions_in_memory") == 1)  # though nobody has asked for it
    assert any(update.metrics.symbols > 100 for update in second.session(linked.id).watch())


def test_a_node_that_wakes_up_is_fenced_off(nodes):
    (first_server, first), (_, second) = nodes
    here, pushed, parts = first.create(link={"snr_db": 20}), first.create(), chunks(*signal(2000), 1000)
    with pushed.connect() as stream:
        blocks = [stream.process(*parts[0])]
        first_server.process.send_signal(signals.SIGSTOP)
        taken = second.session(here.id).update(running=False, link={"snr_db": 7})
        second.session(pushed.id).update(mode="frozen")
        stream.send(*parts[1])
        first_server.process.send_signal(signals.SIGCONT)
        blocks += [stream.receive(), stream.flush()]
    np.testing.assert_array_equal(soft_of(blocks), soft_of(unbroken(parts, {1: "frozen"})))
    assert here.refresh() == taken
    assert first_server.metric("unsmear_fenced_total") == 2
