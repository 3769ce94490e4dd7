"""The stream socket, through the shipped clients and plain sockets."""

import asyncio
import contextlib
import itertools
import json

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed

from streaming import chunks, next_of, settled, signal, soft_of, unbroken
from unsmear import Equalizer, UnsmearError
from unsmear_client import AsyncClient, ServiceError
from unsmear_client.protocol.frames import Push, decode_block, encode_push
from unsmear_client.protocol.limits import MAX_IN_FLIGHT


@pytest.mark.parametrize("size", [7, 1000, 300_000])
def test_the_service_gives_the_bits_of_a_local_run(client, size):
    parts = chunks(*signal(2 * size + 3000), size)
    blocks, expected = list(client.create({"llrs": True}).stream(parts)), unbroken(parts, llrs=True)
    for name in "soft", "decisions", "llrs":
        ours, theirs = (np.concatenate([getattr(block, name) for block in run]) for run in (blocks, expected))
        np.testing.assert_array_equal(ours, theirs)
    assert [event for block in blocks for event in block.events] == [e for block in expected for e in block.events]
    assert blocks[-1].metrics.bits == 2 * size + 1000


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", ">i2", "u2", "i4", "i8", "f2", "f8"])
def test_any_number_type_gives_the_bits_of_a_local_run(client, dtype):
    samples, labels = signal(3000)
    part = ((20 * samples + 64).astype(dtype), labels.astype(int))
    np.testing.assert_array_equal(soft_of(client.create().stream([part])), soft_of(unbroken([part])))


def test_complex_samples_in_both_forms(server, client):
    samples, labels = signal(600, modulation="qpsk", snr_db=20)
    expected = unbroken([(samples, labels)], modulation="qpsk")
    binary = client.create({"modulation": "qpsk"}).stream([(samples, labels)])
    np.testing.assert_array_equal(soft_of(binary), soft_of(expected))
    with server.socket(f"/v1/sessions/{client.create({'modulation': 'qpsk'}).id}/stream") as text:
        text.send(json.dumps({"samples": [[x.real, x.imag] for x in samples.tolist()], "reference": labels.tolist()}))
        np.testing.assert_array_equal([complex(*pair) for pair in next_of(text, "block")["soft"]], expected[0].soft)


def test_the_async_client_answers_while_its_source_waits(server, client):
    parts = chunks(*signal(5000), 1000)

    async def run():
        answered, blocks = asyncio.Semaphore(0), []

        async def source():
            for part in parts:
                yield part
                await answered.acquire()

        async with AsyncClient(server.url) as service, asyncio.timeout(60):
            session = await service.create()
            async for block in session.stream(source()):
                blocks.append(block)
                answered.release()
            await session.reset()
            return blocks, [block async for block in session.stream(parts)], await anext(session.watch())

    live, piped, update = asyncio.run(run())
    np.testing.assert_array_equal([soft_of(live), soft_of(piped)], [soft_of(unbroken(parts))] * 2)
    assert update.metrics.symbols == 5000


BAD_MESSAGES = [
    ("nonsense", "JSON"),
    ("[1, 2]", "object"),
    ('{"type": "shout"}', "flush"),
    ('{"samples": ["1"]}', "list of numbers"),
    ('{"samples": [1, [2, 3]]}', "list of numbers"),
    ('{"samples": [1], "refrence": [1]}', "refrence"),
    ('{"samples": [1], "reference": [1, 0]}', "reference"),
    ('{"samples": [1], "reference": [0.3]}', "reference"),
    ('{"samples": [1], "reference": [-2]}', "reference"),
    ('{"samples": [1], "reference": [' + "9" * 30 + "]}", "reference"),
    (json.dumps({"samples": [0.5] * 500, "reference": [1] * 499 + [7]}), "reference"),
    (" " * (4 * 2**20 + 1), "at most"),
    (json.dumps({"samples": [0] * (2**18 + 1)}), "at most"),
    (encode_push(Push(np.zeros(2**20 + 1, "u1"))), "at most"),
    (b"\x01", "header"),
    (encode_push(Push(np.ones(9, "f4")))[:-1], "68 bytes"),
]


def test_signs_as_json_sends_them_are_refused_in_small_blocks(server, client):
    samples, labels = signal(160)
    with server.socket(f"/v1/sessions/{client.create().id}/stream") as stream:
        for part, signs in chunks(samples, 2 * labels.astype(int) - 1, 16):
            stream.send(json.dumps({"samples": part.tolist(), "reference": signs.tolist()}))
            answer = json.loads(stream.recv(30))
    assert "pass signs as floats, or as the labels 0 and 1" in answer["message"]


def test_a_bad_message_changes_nothing_and_the_socket_goes_on(server, client):
    samples, labels = signal(100)
    session = client.create()
    state = session.state()
    with server.socket(f"/v1/sessions/{session.id}/stream") as stream:
        for message, cause in BAD_MESSAGES:
            stream.send(message)
            assert cause in json.loads(stream.recv(30)).get("message", ""), message[:60]
        assert session.state() == state
        stream.send(json.dumps({"samples": samples.tolist(), "reference": labels.tolist()}))
        assert json.loads(stream.recv(30))["soft"] == Equalizer().process(samples, labels).soft.tolist()
        stream.send(encode_push(Push(np.array([np.nan, np.inf, 1], "f4"))))
        assert decode_block(stream.recv(30)).metrics.invalid_samples == 2


def test_blocks_behind_a_refused_one_are_not_processed(client):
    parts = chunks(*signal(3000), 1000)
    with client.create().connect() as stream:
        for part in parts[0], (parts[1][0], np.full(1000, 9)), parts[2]:
            stream.send(*part)
        blocks = [stream.receive()]
        with pytest.raises(UnsmearError, match="reference"):
            stream.receive()
        blocks += [stream.process(*parts[1]), stream.process(*parts[2]), stream.flush()]
    np.testing.assert_array_equal(soft_of(blocks), soft_of(unbroken(parts)))


def test_a_mode_change_and_a_reset_land_between_blocks(client):
    parts = chunks(*signal(3000), 1000)
    session = client.create()
    with session.connect() as stream:
        first = stream.process(*parts[0])
        session.update(mode="frozen")
        second = stream.process(*parts[1])
        session.reset()
        again = stream.process(*parts[0])
    np.testing.assert_array_equal(second.soft, unbroken(parts, {1: "frozen"})[1].soft)
    assert ("mode", "frozen") in [(event.kind, event.mode) for event in second.events]
    np.testing.assert_array_equal(again.soft, first.soft)


def test_a_stream_has_one_owner_until_it_leaves_or_the_session_goes(client):
    session = client.create()
    with session.connect(), pytest.raises(ServiceError, match="another client"), session.connect():
        pass
    blocks = session.stream(itertools.repeat(np.ones(10)))
    next(blocks)
    session.delete()
    with pytest.raises(ServiceError, match="no such session"):
        list(blocks)


def test_a_link_waits_for_its_client_and_drops_nothing(client):
    session = client.create(link={"snr_db": 12, "symbol_rate": None}, running=False)
    with session.connect() as stream:
        session.update(running=True)
        settled(session)
        soft = soft_of(itertools.islice(stream, MAX_IN_FLIGHT + 10))
        with pytest.raises(UnsmearError, match="link"):
            stream.send([1.0])
    np.testing.assert_array_equal(soft, soft_of(unbroken([signal(len(soft) + 100)]))[: len(soft)])


@pytest.mark.parametrize(("positions", "cause"), [([0, 2], "expected position 1"), (range(99), "unacknowledged")])
def test_a_resumable_stream_that_breaks_the_rules_is_closed(server, client, positions, cause):
    with server.socket(f"/v1/sessions/{client.create().id}/stream?key=k", max_queue=None) as stream:
        with contextlib.suppress(ConnectionClosed):
            for position in positions:
                stream.send(encode_push(Push(np.ones(4, "f4"), None, position)))
        with pytest.raises(ConnectionClosed, match=f"4400.*{cause}"):
            list(stream)
