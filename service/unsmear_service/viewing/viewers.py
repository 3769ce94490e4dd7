"""The watch socket. A session is read and encoded once, however many watch it."""

import asyncio
import time
from http import HTTPStatus

from starlette.websockets import WebSocket

from unsmear_service import monitoring
from unsmear_service.api.sockets import accept, closing_on_refusal
from unsmear_service.api.transport import Connection, connection_of
from unsmear_service.cluster.node import Node
from unsmear_service.refusal import RefusalError
from unsmear_service.viewing.view import View, ViewQuestion
from unsmear_service.waiting import Bell, first_to_end

_PERIOD_SECONDS = 0.05
_HEARTBEAT_SECONDS = 1.0
_SENDS_A_SECOND, _VIEWS_A_SECOND = 1000, 400  # for a whole node: beyond these, every viewer's updates slow down


class _Feed:
    """The latest view of one session."""

    def __init__(self) -> None:
        self.viewers = 0
        self.view: View | None = None
        self.number = 0
        self.needs_history = True
        self.refusal: RefusalError | None = None
        self.bell = Bell()
        self.task: asyncio.Task[None] | None = None


class Viewers:
    """All the viewers of one node."""

    def __init__(self, node: Node, limit: int) -> None:
        self._node, self._limit = node, limit
        self._feeds: dict[str, _Feed] = {}
        self._count = 0
        monitoring.VIEWERS.set_function(lambda: self._count)

    async def serve(self, socket: WebSocket, session_id: str) -> None:
        async with closing_on_refusal(socket):
            if self._count >= self._limit:
                raise RefusalError(HTTPStatus.TOO_MANY_REQUESTS, f"the limit of {self._limit} viewers is reached")
            feed = self._feeds.setdefault(session_id, _Feed())
            feed.task = feed.task or asyncio.create_task(self._poll(session_id, feed))
            feed.viewers += 1
            self._count += 1
            try:
                await accept(socket)
                connection = connection_of(socket.scope)
                await first_to_end(_until_closed(connection), _relay(feed, connection))
            finally:
                self._count -= 1
                feed.viewers -= 1

    async def _poll(self, session_id: str, feed: _Feed) -> None:
        sent_at = 0.0
        try:
            while feed.viewers:
                started = time.monotonic()
                cursor, stamp = (feed.view.cursor, feed.view.channel_stamp) if feed.view else (None, None)
                question = ViewQuestion(cursor=cursor, with_history=feed.needs_history, channel_stamp=stamp)
                feed.needs_history = False
                answer = await self._node.call(session_id, "view", question.model_dump_json().encode())
                view = View.model_validate_json(answer)
                if view != feed.view or view.history or started > sent_at + _HEARTBEAT_SECONDS:
                    feed.view, feed.number, sent_at = view, feed.number + 1, started
                    feed.bell.ring()
                period = max(_PERIOD_SECONDS, self._count / _SENDS_A_SECOND, len(self._feeds) / _VIEWS_A_SECOND)
                await asyncio.sleep(max(started + period - time.monotonic(), period / 2))
        except RefusalError as refusal:
            feed.refusal = refusal
        finally:
            del self._feeds[session_id]
            feed.refusal = feed.refusal or RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, "the session cannot be read")
            feed.bell.ring()


async def _relay(feed: _Feed, connection: Connection) -> None:
    """Send the latest view whenever the socket can take one. A viewer that has missed some gets the history again."""
    shown: View | None = None
    seen, has_gap = feed.number, True
    feed.needs_history = feed.needs_history or feed.number > 0
    while await feed.bell.until(lambda: feed.number > seen or feed.refusal):  # noqa: B023
        if feed.refusal is not None:
            raise feed.refusal
        view = feed.view
        assert view is not None
        has_gap = has_gap or feed.number > seen + 1 or shown is None or shown.cursor.edition != view.cursor.edition
        seen = feed.number
        if has_gap and view.history is None:
            feed.needs_history = True
            continue
        if shown is None or shown.settings != view.settings:
            await connection.send_message(view.session)
        if has_gap and view.history is not None:
            await connection.send_message(view.history)
        await connection.send_message(view.update)
        shown, has_gap = view, False


async def _until_closed(connection: Connection) -> None:
    while await connection.receive_message() is not None:
        await asyncio.sleep(_PERIOD_SECONDS)  # a viewer has nothing to say, so one that floods can wait
