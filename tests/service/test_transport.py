"""What the service adds to uvicorn's WebSockets, which rests on its internals."""

import asyncio
from unittest.mock import Mock

import pytest
import uvicorn
from uvicorn.server import ServerState
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

from unsmear_service.api.transport import Connection


async def take_no_message(scope, receive, send):
    await receive()
    await send({"type": "websocket.accept"})
    await asyncio.Event().wait()


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture
def protocol(run):
    """An open socket whose application reads nothing, on a transport that only records."""

    async def connect():
        opened = Connection(uvicorn.Config(take_no_message, log_config=None), ServerState(), {})
        opened.connection_made(Mock(**{"is_closing.return_value": False, "get_extra_info.return_value": None}))
        opened.data_received(ClientProtocol(parse_uri("ws://localhost/")).connect().serialize())
        await asyncio.sleep(0)
        return opened

    return run(connect())


def receive(protocol, opcode, data=b"", fin=True):
    protocol.data_received(Frame(opcode, data, fin).serialize(mask=True))


def test_reading_stops_at_the_second_waiting_message(protocol):
    for pauses in 0, 1:
        receive(protocol, Opcode.BINARY, b"block")
        assert protocol.transport.pause_reading.call_count == pauses


def written(protocol):
    """For each write since the handshake, its messages. They are of one byte, behind a header of two."""
    return [call.args[0][2::3] for call in protocol.transport.write.call_args_list[1:]]


async def echo(protocol, count):
    for _ in range(count):
        assert await protocol.send_message(await protocol.receive_message())


@pytest.mark.parametrize(("messages", "writes"), [(b"a", [b"a"]), (b"abcdefgh", [b"abcd", b"ef", b"g", b"h"])])
def test_answers_share_a_write_while_more_messages_wait(run, protocol, messages, writes):
    async def answer_all():
        await echo(protocol, len(messages))
        return written(protocol)

    for message in messages:
        receive(protocol, Opcode.BINARY, bytes([message]))
    assert run(answer_all()) == writes


def test_an_answer_is_not_held_while_the_next_one_is_awaited(run, protocol):
    async def answer_one():
        await echo(protocol, 1)
        held = written(protocol)
        await asyncio.sleep(0)
        return held, written(protocol)

    for message in b"abcd":
        receive(protocol, Opcode.BINARY, bytes([message]))
    assert run(answer_one()) == ([], [b"a"])


def test_held_answers_go_out_ahead_of_a_close(run, protocol):
    async def answer_and_close():
        await echo(protocol, 1)
        await protocol.send({"type": "websocket.close", "code": 4400})
        return await protocol.send_message(b"late")

    for message in b"abcd":
        receive(protocol, Opcode.BINARY, bytes([message]))
    assert not run(answer_and_close())
    frames = Frame(Opcode.BINARY, b"a"), Frame(Opcode.CLOSE, (4400).to_bytes(2))
    protocol.transport.write.assert_called_with(b"".join(frame.serialize(mask=False) for frame in frames))


def test_pings_are_not_read_while_their_pongs_cannot_be_sent(protocol):
    receive(protocol, Opcode.PING)
    protocol.transport.pause_reading.assert_not_called()
    protocol.pause_writing()
    receive(protocol, Opcode.PING)
    protocol.transport.pause_reading.assert_called_once()
    protocol.resume_writing()
    protocol.transport.resume_reading.assert_called_once()


def test_empty_fragments_are_not_kept(protocol):
    receive(protocol, Opcode.BINARY, b"a", fin=False)
    for _ in range(100):
        receive(protocol, Opcode.CONT, fin=False)
    assert len(protocol.frames) == 1
    receive(protocol, Opcode.CONT, b"b")
    assert protocol.queue.get_nowait()["bytes"] == b"ab"


@pytest.mark.parametrize(("waiting", "peer_reads", "is_dropped"), [(0, True, True), (2, False, True), (2, True, False)])
def test_a_silent_peer_is_dropped_unless_the_server_is_not_listening(protocol, waiting, peer_reads, is_dropped):
    for _ in range(waiting):
        receive(protocol, Opcode.BINARY, b"block")
    if not peer_reads:
        protocol.pause_writing()
    protocol.keepalive_timeout()
    assert protocol.transport.abort.called == is_dropped
