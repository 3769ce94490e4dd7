"""The stream socket: one owner, and every decision."""

import asyncio
import time
from http import HTTPStatus

from starlette.websockets import WebSocket

from unsmear.errors import UnsmearError
from unsmear_client.protocol.closing import CloseCode
from unsmear_client.protocol.frames import Push, decode_push
from unsmear_client.protocol.limits import MAX_IN_FLIGHT, MAX_TEXT_BYTES, MAX_TEXT_SAMPLES
from unsmear_client.protocol.messages import STREAM_REQUEST, Ack, Error, Flush, Ready
from unsmear_service import monitoring
from unsmear_service.api.sockets import accept, closing_on_refusal
from unsmear_service.api.transport import Connection, connection_of
from unsmear_service.cluster.node import Node
from unsmear_service.refusal import RefusalError, cause
from unsmear_service.sessions.encoding import block_message, from_numbers
from unsmear_service.sessions.engine import Output
from unsmear_service.sessions.owner import Owner
from unsmear_service.sessions.session import Session
from unsmear_service.waiting import first_to_end

_FIRST_MESSAGE_SECONDS = 0.001  # a guess; each later one is expected to take as long as the one before


async def serve_stream(socket: WebSocket, node: Node, session_id: str, owner: Owner) -> None:
    async with closing_on_refusal(socket):
        session = await node.attach(session_id, owner)
        stream = _Stream(connection_of(socket.scope), session, owner)
        try:
            with monitoring.STREAMS.track_inprogress():
                await accept(socket)
                await stream.run()
        finally:
            await session.detach(owner, finished=stream.finished)


class _Stream:
    def __init__(self, connection: Connection, session: Session, owner: Owner) -> None:
        self.finished = False
        """Whether the client has said goodbye, and so will not resume."""
        self._connection, self._session, self._owner = connection, session, owner
        self._has_refused = False

    async def run(self) -> None:
        if self._owner.binary:
            ready = Ready(position=self._owner.start, session=self._session.info())
            await self._connection.send_message(ready.model_dump_json())
        await first_to_end(self._read(), self._write(), self._await_dismissal())

    async def _await_dismissal(self) -> None:
        await self._owner.bell.until(lambda: self._owner.dismissal)
        assert self._owner.dismissal is not None
        raise self._owner.dismissal

    async def _write(self) -> None:
        """Send what does not answer a message: a link's blocks, and news from the store."""
        owner = self._owner
        while await owner.bell.until(lambda: owner.outbox or owner.notice):
            if owner.notice is not None:
                notice, owner.notice = owner.notice, None
                await self._connection.send_message(notice.model_dump_json())
            if owner.outbox:
                await self._connection.send_message(owner.outbox.popleft())
                self._session.bell.ring()

    async def _read(self) -> None:
        rota, seconds = self._session.host.workers.rota, _FIRST_MESSAGE_SECONDS
        connection, is_heard = self._connection, True
        while (message := await connection.receive_message()) is not None:
            if not is_heard:
                continue  # the answer could not be sent: only the close code is still of interest
            await rota.turn(seconds)  # neither receive nor send yields while it can go on
            started = time.perf_counter()
            try:
                output = await (self._on_text(message) if isinstance(message, str) else self._on_frame(message))
            except ValueError as error:
                output = None
                await self._refuse(error)
            seconds = time.perf_counter() - started
            if output is not None:
                if rota.is_crowded:  # the round's blocks are equalized, then answered: code in the cache runs faster
                    await asyncio.sleep(0)
                started = time.perf_counter()
                is_heard = await connection.send_message(block_message(output, binary=not isinstance(message, str)))
                seconds += time.perf_counter() - started
        self.finished = connection.close_code == CloseCode.NORMAL

    async def _refuse(self, error: ValueError) -> None:
        monitoring.BAD_MESSAGES.inc()
        self._has_refused = True
        await self._connection.send_message(Error(message=cause(error)).model_dump_json())

    async def _on_frame(self, frame: bytes) -> Output | None:
        push = decode_push(frame)
        if self._owner.key is not None:
            self._session.acknowledge(self._owner, push.received)
            expected = self._session.engine.position
            if push.position > expected and self._has_refused:
                return None  # it was sent before the client knew of the refusal
            if push.position != expected and self._session.engine.link is None:
                raise RefusalError(HTTPStatus.BAD_REQUEST, f"expected position {expected}, not {push.position}")
            if self._owner.is_overdue:
                raise RefusalError(HTTPStatus.BAD_REQUEST, f"more than {MAX_IN_FLIGHT} blocks are unacknowledged")
        return await self._process(push)

    async def _on_text(self, text: str) -> Output | None:
        if len(text) > MAX_TEXT_BYTES:
            raise UnsmearError(f"a text message holds at most {MAX_TEXT_BYTES} bytes: send smaller blocks")
        request = STREAM_REQUEST.validate_json(text)
        if isinstance(request, Ack):
            self._session.acknowledge(self._owner, request.position)
            if request.save:
                self._session.autosave.soon()
            return None
        if self._owner.key is not None:
            raise UnsmearError("a resumable stream takes its samples in binary frames")
        if isinstance(request, Flush):
            return await self._process(Push(None))
        settings = self._session.engine.settings
        if len(request.samples) * settings.inputs > MAX_TEXT_SAMPLES:
            raise UnsmearError(f"a text message holds at most {MAX_TEXT_SAMPLES} samples: send smaller blocks")
        reference = from_numbers(request.reference, settings.outputs) if request.reference else None
        return await self._process(Push(from_numbers(request.samples, settings.inputs), reference))

    async def _process(self, push: Push) -> Output:
        if self._session.engine.link is not None:
            raise UnsmearError("this session's samples come from its link")
        output = await self._session.runner.push(self._owner, push.samples, push.reference)
        self._owner.sent(output.position)
        self._has_refused = False
        return output
