"""The default store: one SQLite file, which one server holds at a time."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from unsmear_service.stores.base import ROOM_BYTES, Entry, Responder, Result, Store, StoreError
from unsmear_service.stores.sqlite_file import IN_MEMORY, DatabaseFile, DatabaseInMemory

_NO_LEASE = ""


class _Job(NamedTuple):
    work: Callable[[sqlite3.Connection], Any]
    writes: bool
    done: asyncio.Future[Any]


class SqliteStore(Store):
    """Works in a thread of its own. Whatever is asked during one commit shares the next.

    No other node can use the file, so the leases are kept in memory, and taking a session writes nothing.
    """

    def __init__(self, path: Path | None) -> None:
        """Without a path, the sessions last only as long as the process."""
        self._path = path
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._queue: list[_Job] = []
        self._worker: asyncio.Task[None] | None = None
        self._leases: dict[str, str] = {}

    def __str__(self) -> str:
        return str(self._path or IN_MEMORY)

    async def open(self, node: str, respond: Responder) -> None:
        def connect() -> DatabaseFile | DatabaseInMemory:
            return DatabaseFile(self._path) if self._path else DatabaseInMemory()

        try:
            self._file = await asyncio.get_running_loop().run_in_executor(self._thread, connect)
        except sqlite3.Error as error:
            in_use = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            reason = "another server is using it: give this one its own --store" if in_use else error
            raise StoreError(f"{self._path}: {reason}") from None
        self._leases = {session: _NO_LEASE for (session,) in await self._rows("SELECT id FROM sessions")}

    async def close(self) -> None:
        await self.check_room()  # the last chance for a file that has been removed
        await asyncio.get_running_loop().run_in_executor(self._thread, self._file.connection.close)
        self._thread.shutdown()

    async def create(self, session: str, entry: Entry, limit: int) -> bool:
        if session in self._leases or len(self._leases) >= limit:
            return False
        self._leases[session] = entry.lease
        try:
            insert = "INSERT INTO sessions (lease, summary, record, runs_alone, id) VALUES (?, ?, ?, ?, ?)"
            return await self._needing_room(self._changes(insert, *entry, session))
        except StoreError:
            del self._leases[session]
            raise

    async def lease(self, session: str) -> str | None:
        return self._leases.get(session)

    async def claim(self, session: str, old_lease: str, new_lease: str) -> bytes | None:
        if self._leases.get(session) != old_lease:
            return None
        self._leases[session] = new_lease
        rows = await self._rows("SELECT CAST(record AS BLOB) FROM sessions WHERE id = ?", session)
        return (rows[0][0] or b"") if rows else None

    async def save(self, session: str, entry: Entry) -> bool:
        if self._leases.get(session) != entry.lease:
            return False
        update = "UPDATE sessions SET lease = ?, summary = ?, record = ?, runs_alone = ? WHERE id = ?"
        return await self._needing_room(self._changes(update, *entry, session))

    async def delete(self, session: str, lease: str) -> bool:
        if self._leases.get(session) != lease:
            return False
        await self._changes("DELETE FROM sessions WHERE id = ?", session)
        return self._leases.pop(session, None) is not None

    async def summaries(self) -> list[tuple[str, str, bytes]]:
        rows = await self._rows("SELECT id, CAST(summary AS BLOB) FROM sessions ORDER BY rowid")
        return [(session, self._leases.get(session, _NO_LEASE), summary) for session, summary in rows]

    async def running_alone(self) -> dict[str, str]:
        rows = await self._rows("SELECT id FROM sessions WHERE runs_alone")
        return {session: self._leases.get(session, _NO_LEASE) for (session,) in rows}

    async def token(self, candidate: str) -> str:
        await self._changes("INSERT OR IGNORE INTO secrets VALUES ('token', ?)", candidate)
        return str((await self._rows("SELECT value FROM secrets WHERE name = 'token'"))[0][0])

    async def _probe(self) -> None:
        """Free pages in the file are room. Where there are too few, or a write has failed, ballast makes more."""
        free = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
        (room,) = await self._submit(lambda database: database.execute(free).fetchone(), writes=True)
        if self.is_full or room < ROOM_BYTES:
            await self._changes("REPLACE INTO secrets VALUES ('ballast', zeroblob(?))", ROOM_BYTES)
            await self._changes("DELETE FROM secrets WHERE name = 'ballast'")

    async def _rows(self, statement: str, *values: object) -> list[Any]:
        return await self._submit(lambda database: database.execute(statement, values).fetchall(), writes=False)

    async def _changes(self, statement: str, *values: object) -> bool:
        return await self._submit(lambda database: database.execute(statement, values).rowcount > 0, writes=True)

    async def _submit(self, work: Callable[[sqlite3.Connection], Result], *, writes: bool) -> Result:
        done: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queue.append(_Job(work, writes, done))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await done

    async def _work(self) -> None:
        while self._queue:
            jobs, self._queue = self._queue, []
            results = await asyncio.get_running_loop().run_in_executor(self._thread, self._commit, jobs)
            for job, result in zip(jobs, results, strict=True):
                if job.done.cancelled():
                    continue
                if isinstance(result, StoreError):
                    job.done.set_exception(result)
                else:
                    job.done.set_result(result)

    def _commit(self, jobs: list[_Job]) -> list[Any]:
        try:
            if any(job.writes for job in jobs):
                self._file.keep_in_place()
            with self._file.connection as database:
                return [job.work(database) for job in jobs]
        except (sqlite3.Error, OSError) as error:
            # On a full disk, reads and deletions must not fail for the company they were in.
            return [StoreError(error)] if len(jobs) == 1 else [self._commit([job])[0] for job in jobs]
