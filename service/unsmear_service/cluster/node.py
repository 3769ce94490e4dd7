"""One server among any number that share a store: finds, takes and lets go of sessions."""

import asyncio
import contextlib
import logging
import re
import secrets
import time
from collections.abc import Callable, Iterator
from functools import partial
from http import HTTPStatus
from typing import NamedTuple
from weakref import WeakValueDictionary

from unsmear_client.protocol.rest import NewSession, Problem, SessionInfo
from unsmear_service import monitoring
from unsmear_service.blame import checked
from unsmear_service.cluster.calls import ACTIONS, Action
from unsmear_service.cluster.sweeper import Sweeper, try_to_release
from unsmear_service.refusal import RefusalError, cause, moved, not_found, refusing_bad_input, too_many
from unsmear_service.sessions.fitting import first_record
from unsmear_service.sessions.migration import read_record
from unsmear_service.sessions.owner import Owner
from unsmear_service.sessions.record import Record
from unsmear_service.sessions.session import Session
from unsmear_service.sessions.simulation import run_link
from unsmear_service.sessions.workers import Workers
from unsmear_service.settings import ServerSettings
from unsmear_service.stores.base import Store
from unsmear_service.waiting import first_to_end

_SESSION_ID = re.compile(r"[a-z0-9]{1,32}")
_ID_BYTES, _NAME_BYTES = 8, 6  # random, in a session's id, and in the name of a node or a lease
_ATTEMPTS = 5  # at a session that keeps moving
_CLOSE_SECONDS = 3.0  # so that SIGTERM ends the process within five

logger = logging.getLogger(__name__)


class _Unheld(NamedTuple):
    """A session that no running node holds."""

    lease: str


class Node:
    """A session is held by one node at a time. Calls follow it there, whereas a stream brings it to the client."""

    def __init__(self, store: Store, settings: ServerSettings) -> None:
        self.name = secrets.token_hex(_NAME_BYTES)
        self.store = store
        self.workers = Workers(settings.max_kernels)
        self.sessions: dict[str, Session] = {}
        self.sweeper = Sweeper(self, settings.idle_seconds)
        self._settings = settings
        self._claims: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[None]] = set()
        self._unreadable: dict[str, str] = {}
        """By lease, why a stored session cannot be read."""
        self._is_closing = False
        monitoring.SESSIONS.set_function(self.sessions.__len__)

    async def open(self) -> None:
        await self.store.open(self.name, self._respond)
        self._sweeping = asyncio.create_task(self.sweeper.run())

    async def close(self) -> None:
        """Save every session. If the store is too slow, they keep their last checkpoints."""
        self._is_closing = True
        self._sweeping.cancel()
        try:
            async with asyncio.timeout(_CLOSE_SECONDS):
                await asyncio.gather(*(try_to_release(session) for session in self.sessions.values()))
                await self.store.close()
        except TimeoutError:
            logger.error("%d sessions stay at their last checkpoint", len(self.sessions))

    async def create(self, new: NewSession, session_id: str | None = None) -> SessionInfo:
        record = partial(checked, lambda body: first_record(NewSession(**body)), new.model_dump(exclude_unset=True))
        with refusing_bad_input():
            session = await self._build(session_id or secrets.token_hex(_ID_BYTES), self._new_lease(), record)
        engine, writer, limit = session.engine, session.writer, self._settings.max_sessions
        await self.workers.kernels.admit(engine.kernel_name, engine.settings, with_link=new.link is not None)
        info = session.info()
        async with self._claims.setdefault(session.id, asyncio.Lock()):
            if not await self.store.create(session.id, await writer.entry(writer.record, info), limit):
                raise too_many(f"the limit of {limit} sessions is reached: delete one")
            self._hold(session)
        logger.info("Created session %s", session.id)
        return info

    async def call(self, session_id: str, action: Action, body: bytes = b"") -> bytes:
        """Do something to a session, on whichever node holds it."""
        for _ in range(_ATTEMPTS):
            with _unless_moved():
                found = await self._find(session_id, action, body)
                if isinstance(found, _Unheld) and action == "delete":
                    await self._delete_unheld(session_id, found.lease)
                    return b""
                if isinstance(found, _Unheld):
                    found = await self.claim(session_id, found.lease)
                return found if isinstance(found, bytes) else await ACTIONS[action](found, body)
        raise _restless()

    async def delete(self, session_id: str) -> None:
        await self.call(session_id, "delete")
        logger.info("Deleted session %s", session_id)
        if self.store.is_full:
            await self.store.check_room()

    async def attach(self, session_id: str, owner: Owner) -> Session:
        """Bring a session to this node, and give its stream to `owner`."""
        for _ in range(_ATTEMPTS):
            with _unless_moved():
                found = await self._find(session_id, "hand_over", (owner.key or "").encode())
                session = await self.claim(session_id, found.lease) if isinstance(found, _Unheld) else found
                assert isinstance(session, Session)
                await session.attach(owner)
                return session
        raise _restless()

    async def is_held_elsewhere(self, lease: str, alive: dict[str, bool]) -> bool:
        """Whether the lease is that of another node, which is running. `alive` remembers the nodes' answers."""
        holder = _holder(lease)
        if holder not in alive:
            alive[holder] = holder != self.name and await self.store.is_alive(holder)
        return alive[holder]

    async def _find(self, session_id: str, action: Action, body: bytes) -> Session | bytes | _Unheld:
        """The session if this node holds it, or the answer of the node that does."""
        if not _SESSION_ID.fullmatch(session_id):
            raise not_found()
        if session := await self._held(session_id):
            return session
        lease = await self.store.lease(session_id)
        if lease is None:
            raise not_found()
        if _holder(lease) != self.name:
            reply = await self.store.ask(_holder(lease), f"{session_id} {action} ".encode() + body)
            status, answer = (int(reply[:3]), reply[3:]) if reply else (HTTPStatus.MISDIRECTED_REQUEST, b"")
            if status not in (HTTPStatus.OK, HTTPStatus.MISDIRECTED_REQUEST):
                problem = Problem.model_validate_json(answer)
                raise RefusalError(status, problem.detail, problem.field)
            if status == HTTPStatus.OK and action != "hand_over":
                return answer
        return _Unheld(lease)

    async def _held(self, session_id: str) -> Session | None:
        session = self.sessions.get(session_id)
        if session is not None and self.store.shared and self.sweeper.store_fault is None:
            await session.writer.confirm()
        if session is None or session.ending is not None:
            return None
        session.used_at = time.monotonic()
        return session

    async def claim(self, session_id: str, old_lease: str) -> Session:
        """Take a session that no running node holds."""
        if self._is_closing:
            raise RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, "the server is shutting down")
        async with self._claims.setdefault(session_id, asyncio.Lock()):
            if old_lease in self._unreadable:
                raise _unreadable(self._unreadable[old_lease])
            lease = self._new_lease()
            saved = None if session_id in self.sessions else await self.store.claim(session_id, old_lease, lease)
            if saved is None:
                raise moved()
            try:
                session = await self._build(session_id, lease, lambda: read_record(saved))
            except Exception as error:  # damaged bytes can fail in any way
                logger.error("Session %s cannot be read, and can only be deleted: %s", session_id, cause(error))
                self._unreadable[lease] = cause(error)
                raise _unreadable(cause(error)) from None
            self._hold(session)
        logger.debug("Loaded session %s at position %d", session_id, session.engine.position)
        return session

    async def _delete_unheld(self, session_id: str, lease: str) -> None:
        """Without loading it, which a damaged record would not allow."""
        async with self._claims.setdefault(session_id, asyncio.Lock()):
            if session_id in self.sessions or not await self.store.delete(session_id, lease):
                raise moved()
        self._unreadable.pop(lease, None)

    async def _respond(self, question: bytes) -> bytes:
        """Answer another node with three digits of status, then the body."""
        session_id, action, body = question.split(b" ", 2)
        try:
            async with self._claims.setdefault(session_id.decode(), asyncio.Lock()):  # it may be on its way in
                session = self.sessions.get(session_id.decode())
            if session is None:
                raise moved()
            session.used_at = time.monotonic()
            return b"200" + await ACTIONS[action.decode()](session, body)
        except RefusalError as refusal:
            return f"{refusal.status:d}{refusal.problem.model_dump_json()}".encode()
        except Exception:
            logger.exception("A call from another node failed")
            return b'500{"detail": "the node that holds the session failed"}'

    async def _build(self, session_id: str, lease: str, record: Callable[[], Record]) -> Session:
        """In a thread, since a crowd of clients that come at once would take milliseconds each."""
        return await self.workers.build(lambda: Session(self, session_id, lease, record()))

    def _new_lease(self) -> str:
        return f"{self.name}/{secrets.token_hex(_NAME_BYTES)}"

    def _hold(self, session: Session) -> None:
        self.sessions[session.id] = session
        self.sweeper.unfreed.add(session)
        task = asyncio.create_task(_look_after(session))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


async def _look_after(session: Session) -> None:
    jobs = [session.has_ended.wait(), session.autosave.run()]
    try:
        await first_to_end(*jobs, *([run_link(session)] if session.engine.link else []))
    except Exception:
        if session.ending is None:
            logger.exception("Session %s failed, and goes back to its last checkpoint", session.id)
    session.end(moved())


@contextlib.contextmanager
def _unless_moved() -> Iterator[None]:
    try:
        yield
    except RefusalError as refusal:
        if refusal.status != HTTPStatus.MISDIRECTED_REQUEST:
            raise


def _holder(lease: str) -> str:
    return lease.partition("/")[0]


def _unreadable(reason: str) -> RefusalError:
    return RefusalError(HTTPStatus.CONFLICT, f"the stored session cannot be read: {reason}")


def _restless() -> RefusalError:
    return RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, "the session is moving between nodes: try again")
