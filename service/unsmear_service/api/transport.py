"""Adjustments to uvicorn's WebSockets. They reach into it, which is why its version is pinned."""

import math
from typing import Any

from starlette.types import Scope
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame
from websockets.http11 import Request

_CONNECTION = "unsmear.connection"
_HEARTBEAT_SECONDS = 0.5


def connection_of(scope: Scope) -> "Connection":
    connection: Connection = scope["extensions"][_CONNECTION]["connection"]
    return connection


class Connection(WebSocketsSansIOProtocol):
    """One socket. Once it is accepted, its messages are taken and sent here, without the layers of ASGI.

    It also closes the three ways in which a peer could make the server hold memory without end.
    """

    close_code: int | None = None
    _heartbeat_at = -math.inf

    def handle_connect(self, event: Request) -> None:
        super().handle_connect(event)
        if not self.close_sent:
            self.scope["extensions"][_CONNECTION] = {"connection": self}

    def is_open(self) -> bool:
        return not (self.disconnected or self.close_sent or self.transport.is_closing())

    def check_peer(self) -> bool:
        """Whether the peer is still there. Its leaving is received only after every message that came before."""
        if self.is_open() and self.read_paused and self.loop.time() > self._heartbeat_at + _HEARTBEAT_SECONDS:
            self._heartbeat_at = self.loop.time()
            self.conn.send_pong(b"")  # while nothing is read, only a failed write shows that the peer has gone
            self._write_held()
        return self.is_open()

    async def receive_message(self) -> bytes | str | None:
        """None at the end, when there is a `close_code`."""
        event: Any = await self.receive()
        message: bytes | str | None = event.get("bytes", event.get("text"))
        self.close_code = event.get("code")
        return message

    async def send_message(self, message: bytes | str) -> bool:
        """False if the peer has left, which is also for whoever receives to notice.

        While more messages wait than answers are held, an answer is held for the rest of the event loop's round. So
        answers share a system call, and yet the peer gets the first half in time to keep the server busy.
        """
        if not self.writable.is_set():
            await self.writable.wait()
        if not self.is_open():
            return False
        if isinstance(message, bytes):
            self.conn.send_binary(message)
        else:
            self.conn.send_text(message.encode())
        held = len(self.conn.writes)
        if held >= self.queue.qsize():
            self._write_held()
        elif held == 1:
            self.loop.call_soon(self._write_held)
        return True

    def _write_held(self) -> None:
        if self.conn.writes and not self.transport.is_closing():
            self.transport.write(b"".join(self.conn.data_to_send()))

    def handle_ping(self) -> None:
        super().handle_ping()
        if not self.writable.is_set():  # pongs would pile up for a peer that does not read
            self.transport.pause_reading()

    def resume_writing(self) -> None:
        super().resume_writing()
        if not self.read_paused and not self.transport.is_closing():
            self.transport.resume_reading()

    def handle_cont(self, event: Frame) -> None:
        if event.data or event.fin:  # empty fragments do not count towards the size limit
            super().handle_cont(event)

    def keepalive_timeout(self) -> None:
        if self.read_paused and self.writable.is_set():  # the pong may be behind messages that wait their turn
            self.pong_timer = None
            self.schedule_ping()
        else:
            super().keepalive_timeout()
            self.transport.abort()  # closing waits for the peer to read

    def send_receive_event_to_app(self) -> None:
        """Pause reading from the second waiting message on. uvicorn does from the first, at two system calls each."""
        if self.read_paused or not self.queue.empty():
            super().send_receive_event_to_app()
        else:
            self.read_paused = True
            super().send_receive_event_to_app()
            self.read_paused = False
