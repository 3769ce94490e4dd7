"""What a store must do.

Each session has a *lease*, a string that names the node which holds it and is new with every claim. A write under any
other lease is refused, which fences off a node that has lost the session without knowing it.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import NamedTuple

from unsmear_service import monitoring
from unsmear_service.refusal import RefusalError

Responder = Callable[[bytes], Awaitable[bytes]]


class StoreError(RefusalError):
    """The store is full or cannot be reached."""

    def __init__(self, reason: object) -> None:
        super().__init__(HTTPStatus.SERVICE_UNAVAILABLE, f"the store failed: {reason}")
        monitoring.STORE_ERRORS.inc()


class Entry(NamedTuple):
    """A session, as a store sees it."""

    lease: str
    summary: bytes
    """What a list of sessions shows."""
    record: bytes
    runs_alone: bool
    """Whether it must be held by some node even while nobody asks for it."""


class Store(ABC):
    """Durable sessions. A method that returns has made its change durable; any may raise `StoreError`."""

    shared = False
    """Whether other nodes may be using it too."""

    @abstractmethod
    async def open(self, node: str, respond: Responder) -> None:
        """Connect. From then on `respond` answers what other nodes `ask` of `node`."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def create(self, session: str, entry: Entry, limit: int) -> bool:
        """Add a session, unless it exists or there are `limit` already."""

    @abstractmethod
    async def lease(self, session: str) -> str | None:
        """The session's lease, if there is such a session."""

    @abstractmethod
    async def claim(self, session: str, old_lease: str, new_lease: str) -> bytes | None:
        """Take the session and return its record, unless its lease is no longer `old_lease`."""

    @abstractmethod
    async def save(self, session: str, entry: Entry) -> bool:
        """Replace the session, unless the entry's lease is stale."""

    @abstractmethod
    async def delete(self, session: str, lease: str) -> bool:
        """Remove the session, unless the lease is stale."""

    @abstractmethod
    async def summaries(self) -> list[tuple[str, bytes]]:
        """The lease and summary of each session, oldest first."""

    @abstractmethod
    async def running_alone(self) -> dict[str, str]:
        """The lease of each session that runs alone."""

    @abstractmethod
    async def token(self, candidate: str) -> str:
        """The token that all nodes share. It becomes `candidate` if there is none yet."""

    def absences(self) -> int:
        """How often this node may have seemed gone to the others, who would then have taken its sessions."""
        return 0

    async def is_alive(self, node: str) -> bool:
        """Whether another node is running."""
        return False

    async def ask(self, node: str, question: bytes) -> bytes | None:
        """Another node's answer, or None if that node is gone."""
        return None
