"""The default store: one SQLite file, which one server holds at a time."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from unsmear_service.stores.base import Entry, Responder, Store, StoreError

_FORMAT_VERSION = 1
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE sessions (id TEXT UNIQUE, lease TEXT, runs_alone INTEGER, summary BLOB, record BLOB);
    CREATE INDEX running ON sessions (id, lease) WHERE runs_alone;
    CREATE TABLE secrets (name TEXT PRIMARY KEY, value TEXT);
    PRAGMA user_version = {_FORMAT_VERSION};
    COMMIT;
"""

Result = TypeVar("Result")
_Job = Callable[[], Any]


class SqliteStore(Store):
    """Works in a thread of its own. Whatever is asked during one commit shares the next."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._queue: list[tuple[_Job, asyncio.Future[Any]]] = []
        self._worker: asyncio.Task[None] | None = None

    def __str__(self) -> str:
        return str(self._path)

    async def open(self, node: str, respond: Responder) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._connect)
        except sqlite3.Error as error:
            in_use = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            reason = "another server is using it: give this one its own --store" if in_use else error
            raise StoreError(f"{self._path}: {reason}") from None

    def _connect(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.touch(0o600)  # it may hold the token
        self._db = sqlite3.connect(self._path, timeout=4)
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        is_new = not self._db.execute("SELECT 1 FROM sqlite_master").fetchall()
        if not is_new and version != _FORMAT_VERSION:
            raise StoreError(f"{self._path} is not a session store of format {_FORMAT_VERSION}")
        self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; BEGIN EXCLUSIVE; COMMIT")
        if is_new:
            self._db.executescript(_SCHEMA)

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._db.close)
        self._thread.shutdown()

    async def create(self, session: str, entry: Entry, limit: int) -> bool:
        return await self._changes(
            "INSERT OR IGNORE INTO sessions (lease, summary, record, runs_alone, id) "
            "SELECT ?, ?, ?, ?, ? WHERE (SELECT count(*) FROM sessions) < ?",
            *entry,
            session,
            limit,
        )

    async def lease(self, session: str) -> str | None:
        rows = await self._rows("SELECT lease FROM sessions WHERE id = ?", session)
        return rows[0][0] if rows else None

    async def claim(self, session: str, old_lease: str, new_lease: str) -> bytes | None:
        update = "UPDATE sessions SET lease = ? WHERE id = ? AND lease = ? RETURNING record"
        rows = await self._rows(update, new_lease, session, old_lease)
        return rows[0][0] if rows else None

    async def save(self, session: str, entry: Entry) -> bool:
        update = "UPDATE sessions SET summary = ?2, record = ?3, runs_alone = ?4 WHERE id = ?5 AND lease = ?1"
        return await self._changes(update, *entry, session)

    async def delete(self, session: str, lease: str) -> bool:
        return await self._changes("DELETE FROM sessions WHERE id = ? AND lease = ?", session, lease)

    async def summaries(self) -> list[tuple[str, bytes]]:
        return await self._rows("SELECT lease, summary FROM sessions ORDER BY rowid")

    async def running_alone(self) -> dict[str, str]:
        return dict(await self._rows("SELECT id, lease FROM sessions WHERE runs_alone"))

    async def token(self, candidate: str) -> str:
        await self._changes("INSERT OR IGNORE INTO secrets VALUES ('token', ?)", candidate)
        return str((await self._rows("SELECT value FROM secrets WHERE name = 'token'"))[0][0])

    async def _rows(self, statement: str, *values: object) -> list[Any]:
        return await self._submit(lambda: self._db.execute(statement, values).fetchall())

    async def _changes(self, statement: str, *values: object) -> bool:
        return await self._submit(lambda: self._db.execute(statement, values).rowcount > 0)

    async def _submit(self, job: Callable[[], Result]) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queue.append((job, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await future

    async def _work(self) -> None:
        while self._queue:
            batch, self._queue = self._queue, []
            jobs = [job for job, _ in batch]
            results = await asyncio.get_running_loop().run_in_executor(self._thread, self._commit, jobs)
            for (_, future), result in zip(batch, results, strict=True):
                if future.cancelled():
                    continue
                if isinstance(result, StoreError):
                    future.set_exception(result)
                else:
                    future.set_result(result)

    def _commit(self, jobs: list[_Job]) -> list[Any]:
        try:
            with self._db:
                return [job() for job in jobs]
        except sqlite3.Error as error:
            # On a full disk, reads and deletions must not fail for the company they were in.
            return [StoreError(error)] if len(jobs) == 1 else [self._commit([job])[0] for job in jobs]
