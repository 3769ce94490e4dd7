"""The file of the SQLite store: opening it, and putting it back if it is removed.

It has a rollback journal that keeps its size between commits, so a deletion needs no room on the disk. A write-ahead
log would have to grow first.
"""

import contextlib
import logging
import os
import sqlite3
from pathlib import Path

IN_MEMORY = ":memory:"
"""SQLite's name for a database with no file."""

_LAYOUT_VERSION = 1  # of the tables; each record has its own
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE sessions (id TEXT UNIQUE, lease TEXT, runs_alone INTEGER, summary BLOB, record BLOB);
    CREATE INDEX running ON sessions (id, lease) WHERE runs_alone;
    CREATE TABLE secrets (name TEXT PRIMARY KEY, value TEXT);
    PRAGMA user_version = {_LAYOUT_VERSION};
    COMMIT;
"""
_SETUP = """
    PRAGMA journal_mode = PERSIST;
    PRAGMA synchronous = FULL;
    PRAGMA secure_delete = FAST;  -- where it is ON, a deletion puts the whole record in the journal
    BEGIN EXCLUSIVE;
    COMMIT;
"""
_JOURNAL_BYTES = 2**17  # 32 pages, several times as many as a deletion changes
_LOCK_SECONDS = 4  # for a server that is stopping to let go
_PRIVATE = 0o600  # the files may hold the token

logger = logging.getLogger(__name__)


class DatabaseInMemory:
    """The same tables, with no file."""

    def __init__(self) -> None:
        self.connection = sqlite3.connect(IN_MEMORY)
        self.connection.executescript(_SCHEMA)

    def keep_in_place(self) -> None:
        """Nobody can remove it."""


class DatabaseFile:
    """A connection that holds its file exclusively. One thread uses it."""

    def __init__(self, path: Path) -> None:
        self._path, self._journal = path, Path(f"{path.resolve()}-journal")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(_PRIVATE)
        self.connection = self._connect()

    def keep_in_place(self) -> None:
        """See that commits go to the file at the path. A removed file can still be read, for as long as it is open."""
        if not self._path.exists():
            self._copy_back()
            logger.warning("%s was removed while in use, and has been written again", self._path)
        elif not os.path.samestat(self._path.stat(), self._identity):
            raise OSError(f"{self._path} is now another file: move it away, and this server writes its own again")
        elif self._has_journal and not self._journal.exists():
            self.connection.close()
            self.connection = self._connect()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=_LOCK_SECONDS)
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        is_new = not connection.execute("SELECT 1 FROM sqlite_master").fetchall()
        if not is_new and version != _LAYOUT_VERSION:
            raise OSError(f"{self._path} is not a session store that this unsmear can read")
        connection.executescript(_SETUP + (_SCHEMA if is_new else ""))
        self._identity = self._path.stat()
        with contextlib.suppress(OSError):  # the disk is full already, but sessions can still be read
            self._journal.touch(_PRIVATE)
            with self._journal.open("ab") as journal:
                journal.write(bytes(max(_JOURNAL_BYTES - journal.tell(), 0)))
        self._has_journal = self._journal.exists()
        return connection

    def _copy_back(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(f"{self._path}-draft")
        draft.touch(_PRIVATE)
        try:
            with contextlib.closing(sqlite3.connect(draft)) as copy:
                self.connection.backup(copy)
            self.connection.close()
            draft.rename(self._path)
        finally:
            draft.unlink(missing_ok=True)
        self.connection = self._connect()
