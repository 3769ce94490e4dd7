"""The shared store: Redis or Valkey keeps the sessions, and its channels carry calls between nodes.

A node is alive while it is subscribed to its channel, so there is no membership to keep. Taking a live node for dead
costs its streams a reconnection and nothing more, because the lease fences it off.
"""

import asyncio
import contextlib
import itertools
import math
import re
import time
from collections.abc import Awaitable
from typing import Any
from urllib.parse import quote

from redis import RedisError, ResponseError
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.client import PubSub
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError

from unsmear_service.stores.base import ROOM_BYTES, Entry, Responder, Store, StoreError, volatile

_PREFIX = "unsmear:1:"  # with the version of the keys' layout; each record has its own
_ALL, _ALONE, _TOKEN, _ABSENT = (f"{_PREFIX}{name}" for name in ("sessions", "running", "token", "absent"))
_MAX_CONNECTIONS = 32
_TIMEOUT = 3.0
_REPUBLISH, _RESUBSCRIBE = 0.05, 0.2  # seconds between two attempts
_SILENCE = 2.0  # seconds without a sign of life, after which a node counts as hung
_REGROUP = 1.0  # seconds that the nodes get to subscribe again after the store has restarted
_DURABLE = {
    "appendonly": ("yes",),
    "appendfsync": ("always",),
    "no-appendfsync-on-rewrite": ("no",),
    "maxmemory-policy": ("noeviction", "volatile-"),  # those evict only keys that expire, and sessions never do
}
"""How each of the server's settings must start, if no acknowledged write is to be lost."""

# Each script has the keys (session, all sessions, those running alone) and starts with the arguments (id, lease).
_UNLESS_STALE = "if redis.call('HGET', KEYS[1], 'lease') ~= ARGV[2] then return false end"
_WRITE = """
    redis.call('HSET', KEYS[1], 'lease', ARGV[2], 'summary', ARGV[3], 'record', ARGV[4], 'revision', ARGV[6])
    if ARGV[5] == '1' then redis.call('HSET', KEYS[3], ARGV[1], ARGV[2]) else redis.call('HDEL', KEYS[3], ARGV[1]) end
"""
_CREATE = f"""
    if redis.call('EXISTS', KEYS[1]) == 1 then return redis.call('HGET', KEYS[1], 'lease') == ARGV[2] end
    if redis.call('ZCARD', KEYS[2]) >= tonumber(ARGV[7]) then return false end
    {_WRITE}
    local now = redis.call('TIME')
    return redis.call('ZADD', KEYS[2], now[1] + now[2] / 1e6, ARGV[1])
"""
# A write that timed out may still arrive, after a newer one: the revision keeps it out.
_SAVE = f"""
    {_UNLESS_STALE}
    if tonumber(redis.call('HGET', KEYS[1], 'revision')) < tonumber(ARGV[6]) then {_WRITE} end
    return true
"""
# At maxmemory a script may go on if its first write is one that needs no memory, and the lease keeps its size.
_CLAIM = f"""
    {_UNLESS_STALE}
    redis.call('HDEL', KEYS[1], 'revision')
    redis.call('HSET', KEYS[1], 'lease', ARGV[3], 'revision', 0)
    if redis.call('HEXISTS', KEYS[3], ARGV[1]) == 1 then redis.call('HSET', KEYS[3], ARGV[1], ARGV[3]) end
    return redis.call('HGET', KEYS[1], 'record') or ''
"""
_DELETE = f"""
    {_UNLESS_STALE}
    redis.call('DEL', KEYS[1])
    redis.call('HDEL', KEYS[3], ARGV[1])
    return redis.call('ZREM', KEYS[2], ARGV[1])
"""


class RedisStore(Store):
    """As durable as the server is set up to be, so it refuses one that would lose writes."""

    shared = True

    def __init__(self, url: str, allow_volatile: bool) -> None:
        try:
            pool = BlockingConnectionPool.from_url(
                _with_escaped_password(url),
                max_connections=_MAX_CONNECTIONS,
                timeout=_TIMEOUT,
                socket_timeout=_TIMEOUT,
                socket_connect_timeout=_TIMEOUT,
                retry=Retry(NoBackoff(), 1, (RedisConnectionError,)),  # a connection may be from before a restart
            )
        except ValueError:  # its text may quote the password
            raise ValueError("a Redis or Valkey store is given as redis://[USER:PASSWORD@]HOST:PORT") from None
        self._address = ":".join(str(pool.connection_kwargs.get(part, "")) for part in ("host", "port")).rstrip(":")
        self._redis, self._allow_volatile = Redis.from_pool(pool), allow_volatile
        self._numbers = itertools.count(1)
        self._answers: dict[bytes, asyncio.Future[bytes]] = {}
        self._subscribed_at = math.inf
        self._awake_at, self._absences = time.monotonic(), 0
        self._tasks: set[asyncio.Future[Any]] = set()

    def __str__(self) -> str:
        return f"redis://{self._address}"

    async def open(self, node: str, respond: Responder) -> None:
        if not self._allow_volatile:
            await self._check_durability()
        self._node, self._respond = node, respond
        self._subscription = self._redis.pubsub()
        await _checked(self._subscription.subscribe(_channel(node)))
        await _checked(self._subscription.get_message(timeout=_TIMEOUT))  # only now do others see this node
        self._subscribed_at = time.monotonic()
        self._spawn(self._listen(self._subscription))
        self._spawn(self._notice_stalls())

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._redis.aclose()

    async def create(self, session: str, entry: Entry, limit: int) -> bool:
        return bool(await self._needing_room(self._script(_CREATE, session, *self._arguments(entry), limit)))

    async def lease(self, session: str) -> str | None:
        lease = await _checked(self._redis.hget(_key(session), "lease"))
        return None if lease is None else str(lease.decode())

    async def claim(self, session: str, old_lease: str, new_lease: str) -> bytes | None:
        record: bytes | None = await self._script(_CLAIM, session, old_lease, new_lease)
        return record

    async def save(self, session: str, entry: Entry) -> bool:
        return bool(await self._needing_room(self._script(_SAVE, session, *self._arguments(entry))))

    async def delete(self, session: str, lease: str) -> bool:
        return bool(await self._script(_DELETE, session, lease))

    async def summaries(self) -> list[tuple[str, str, bytes]]:
        sessions = [session.decode() for session in await _checked(self._redis.zrange(_ALL, 0, -1))]
        pipeline = self._redis.pipeline(transaction=False)
        for session in sessions:
            pipeline.hmget(_key(session), ["lease", "summary"])
        rows = zip(sessions, await _checked(pipeline.execute()), strict=True)
        return [(session, lease.decode(), summary) for session, (lease, summary) in rows if lease]

    async def running_alone(self) -> dict[str, str]:
        leases = await _checked(self._redis.hgetall(_ALONE))
        return {session.decode(): lease.decode() for session, lease in leases.items()}

    async def token(self, candidate: str) -> str:
        if not await _checked(self._redis.exists(_TOKEN)):  # a full server refuses even a write that would do nothing
            await _checked(self._redis.set(_TOKEN, candidate, nx=True))
        return str((await _checked(self._redis.get(_TOKEN))).decode())

    def absences(self) -> int:
        now = time.monotonic()
        self._absences += now > self._awake_at + _SILENCE / 2
        self._awake_at = now
        return self._absences

    async def is_alive(self, node: str) -> bool:
        return await self._exchange(node, b"ping", b"", _SILENCE) is not None

    async def ask(self, node: str, question: bytes) -> bytes | None:
        answer = asyncio.create_task(self._exchange(node, b"ask", question, None))
        try:
            # An answer may take long, behind a large block or the compiler. Only silence means that the node is gone.
            while not (await asyncio.wait([answer], timeout=_SILENCE / 4))[0]:
                if not await self.is_alive(node):
                    return None
            return answer.result()
        finally:
            answer.cancel()

    async def _probe(self) -> None:
        """What a command brings counts as used memory, so a server that refuses sessions still takes an empty one."""
        memory = await _unless_hidden(self._redis.info("memory"))
        is_tight = self.is_full or 0 < memory.get("maxmemory", 0) < memory.get("used_memory", 0) + ROOM_BYTES
        await _checked(self._redis.set(_ABSENT, bytes(ROOM_BYTES * is_tight), xx=True))

    async def _check_durability(self) -> None:
        mends = []
        for name, safe in _DURABLE.items():
            value = (await _unless_hidden(self._redis.config_get(name))).get(name)
            if value is None:
                raise volatile(f"{self} hides its {name}, so it may lose sessions: allow CONFIG GET")
            if not value.startswith(safe):
                mends.append(f"{name} {safe[0]}")
        if mends:  # a server that learns of appendonly from its configuration ignores its snapshot, and starts empty
            raise volatile(
                f"{self} can lose sessions: set {' and '.join(mends)}, by CONFIG SET and in its configuration"
            )

    def _arguments(self, entry: Entry) -> tuple[str, bytes, bytes, int, int]:
        return entry.lease, entry.summary, entry.record, int(entry.runs_alone), next(self._numbers)

    async def _script(self, source: str, session: str, *arguments: str | bytes | int) -> Any:
        return await _checked(self._redis.eval(source, 3, _key(session), _ALL, _ALONE, session, *arguments))

    async def _exchange(self, node: str, kind: bytes, body: bytes, timeout: float | None) -> bytes | None:
        number = b"%d" % next(self._numbers)
        self._answers[number] = asyncio.get_running_loop().create_future()
        try:
            asked_at = time.monotonic()
            while not await self._publish(node, kind, number, body):
                if time.monotonic() > min(self._subscribed_at + _REGROUP, asked_at + _SILENCE):
                    return None
                await asyncio.sleep(_REPUBLISH)
            return await asyncio.wait_for(self._answers[number], timeout)
        except TimeoutError:
            return None
        finally:
            del self._answers[number]

    async def _publish(self, node: str, kind: bytes, number: bytes, body: bytes) -> bool:
        message = b" ".join((kind, self._node.encode(), number, body))
        return bool(await _checked(self._redis.publish(_channel(node), message)))

    async def _listen(self, subscription: PubSub) -> None:
        while True:
            try:
                message = await subscription.get_message(timeout=_TIMEOUT)
            except (RedisError, OSError):
                self._subscribed_at = math.inf
                await asyncio.sleep(_RESUBSCRIBE)  # the next read connects and subscribes again
                continue
            if message is not None and message["type"] == "subscribe":
                self._subscribed_at = time.monotonic()
                self._absences += 1
            elif message is not None:
                self._spawn(self._receive(*message["data"].split(b" ", 3)))

    async def _notice_stalls(self) -> None:
        while True:
            self.absences()
            await asyncio.sleep(_SILENCE / 8)

    async def _receive(self, kind: bytes, sender: bytes, number: bytes, body: bytes) -> None:
        if kind != b"answer":
            answer = await self._respond(body) if kind == b"ask" else b""
            with contextlib.suppress(StoreError):
                await self._publish(sender.decode(), b"answer", number, answer)
        elif number in self._answers and not self._answers[number].done():
            self._answers[number].set_result(body)

    def _spawn(self, job: Awaitable[None]) -> None:
        task = asyncio.ensure_future(job)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _with_escaped_password(url: str) -> str:
    """A password is often pasted as it is. Unescaped, what comes before its first slash would be taken for the port."""
    credentials = re.compile(r"(?<=://)(?!.*[?&]password=).*(?=@)")
    return credentials.sub(lambda found: quote(found[0], safe=":%"), url, count=1)


def _key(session: str) -> str:
    return f"{_PREFIX}session:{session}"


def _channel(node: str) -> str:
    return f"{_PREFIX}node:{node}"


async def _unless_hidden(command: Awaitable[Any]) -> dict[str, Any]:
    """A hosted server may refuse to tell of itself."""

    async def told() -> Any:
        with contextlib.suppress(ResponseError):
            return await command
        return {}

    return dict(await _checked(told()))


async def _checked(command: Any) -> Any:
    try:
        return await command
    except (RedisError, OSError) as error:
        raise StoreError(error) from None
