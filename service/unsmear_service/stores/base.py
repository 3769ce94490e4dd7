"""What a store must do.

Each session has a *lease*, a string that names the node which holds it and is new with every claim. A write under any
other lease is refused, which fences off a node that has lost the session without knowing it.
"""

import contextlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import NamedTuple, TypeVar

from unsmear_service import monitoring
from unsmear_service.refusal import RefusalError

Responder = Callable[[bytes], Awaitable[bytes]]
Result = TypeVar("Result")

ROOM_BYTES = 2**18
"""Enough for a session of the usual size. A store with less room is full."""

logger = logging.getLogger(__name__)


class StoreError(RefusalError):
    """The store is full or cannot be reached."""

    def __init__(self, reason: object) -> None:
        super().__init__(HTTPStatus.SERVICE_UNAVAILABLE, f"the store failed: {reason}")
        monitoring.STORE_ERRORS.inc()


def volatile(cause_and_mend: str) -> ValueError:
    """The refusal of a store that would not keep what the service calls durable."""
    return ValueError(f"{cause_and_mend}. To use it as it is, pass --allow-volatile-store")


class Entry(NamedTuple):
    """A session, as a store sees it."""

    lease: str
    summary: bytes
    """What a list of sessions shows."""
    record: bytes
    runs_alone: bool
    """Whether it must be held by some node even while nobody asks for it."""


class Store(ABC):
    """Durable sessions. A method that returns has made its change durable; any may raise `StoreError`.

    Only `create` and `save` need room, so that a full store can still be read and emptied.
    """

    shared = False
    """Whether other nodes may be using it too."""
    is_full = False
    """Whether it refuses writes, as far as is known."""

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
    async def summaries(self) -> list[tuple[str, str, bytes]]:
        """The id, lease and summary of each session, oldest first."""

    @abstractmethod
    async def running_alone(self) -> dict[str, str]:
        """The lease of each session that runs alone."""

    @abstractmethod
    async def token(self, candidate: str) -> str:
        """The token that all nodes share. It becomes `candidate` if there is none yet."""

    async def check_room(self) -> None:
        """Find out whether the store is full, without waiting for a session to be refused."""
        with contextlib.suppress(StoreError):
            await self._needing_room(self._probe())
            if self.is_full:
                logger.info("%s takes writes again", self)
            self.is_full = False

    @abstractmethod
    async def _probe(self) -> None:
        """Raise `StoreError` if a session of the usual size could not be written."""

    async def _needing_room(self, write: Awaitable[Result]) -> Result:
        try:
            return await write
        except StoreError as error:
            if not self.is_full:
                logger.error("%s refuses writes: %s", self, error.message)
            self.is_full = True
            raise

    def absences(self) -> int:
        """How often this node may have seemed gone to the others, who would then have taken its sessions."""
        return 0

    async def is_alive(self, node: str) -> bool:
        """Whether another node is running."""
        return False

    async def ask(self, node: str, question: bytes) -> bytes | None:
        """Another node's answer, or None if that node is gone."""
        return None
