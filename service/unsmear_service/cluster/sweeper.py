"""A node's rounds: the store's health, links that nobody runs, and sessions that nobody uses."""

import asyncio
import contextlib
import gc
import logging
import time
from typing import TYPE_CHECKING
from weakref import WeakSet

from unsmear_service.refusal import RefusalError
from unsmear_service.sessions.session import Session
from unsmear_service.stores.base import StoreError

if TYPE_CHECKING:
    from unsmear_service.cluster.node import Node

_ROUND_SECONDS = 1.0
_ENDED_KEPT = 100  # sessions: some tens of megabytes

logger = logging.getLogger(__name__)


class Sweeper:
    def __init__(self, node: "Node", idle_seconds: float) -> None:
        self.store_fault: str | None = None
        """Why the store could not be read at the last round."""
        self.unfreed: WeakSet[Session] = WeakSet()
        """The sessions that the node holds, and those that have ended and still take memory."""
        self._node, self._idle_seconds = node, idle_seconds
        self._unsaved: list[Session] = []

    @property
    def is_unsaved(self) -> bool:
        """Whether writes are failing. One that has failed since the last round has marked the store as full."""
        return self._node.store.is_full or any(session.writer.fault and not session.ending for session in self._unsaved)

    async def run(self) -> None:
        while True:
            try:
                await self._adopt_orphans()
                await self._node.store.check_room()
                self._note_store(None)
            except StoreError as error:
                self._note_store(error.message)
            self._unsaved = [session for session in self._node.sessions.values() if session.writer.fault]
            await self._release_idle()
            self._free_ended()
            await asyncio.sleep(_ROUND_SECONDS)

    async def _adopt_orphans(self) -> None:
        """Take up the running links of nodes that are gone, this server's last run included."""
        node = self._node
        alive: dict[str, bool] = {}
        for session_id, lease in (await node.store.running_alone()).items():
            if session_id not in node.sessions and not await node.is_held_elsewhere(lease, alive):
                with contextlib.suppress(RefusalError):
                    await node.claim(session_id, lease)

    async def _release_idle(self) -> None:
        idle_since = time.monotonic() - self._idle_seconds
        for session in list(self._node.sessions.values()):
            if session.owner is None and session.used_at < idle_since and not session.writer.record.runs_alone:
                await try_to_release(session)

    def _free_ended(self) -> None:
        """Only a full collection frees an old session. It holds up every stream, so it must free more than it keeps."""
        held = self._node.sessions
        if len(self.unfreed) - len(held) > max(len(held), _ENDED_KEPT):
            self.unfreed = WeakSet(held.values())
            gc.collect()

    def _note_store(self, fault: str | None) -> None:
        if (fault is None) != (self.store_fault is None):
            logger.log(logging.ERROR if fault else logging.INFO, "%s", fault or "The store is back")
        self.store_fault = fault


async def try_to_release(session: Session) -> None:
    """If it cannot be saved, its writer logs that, and it stays in memory."""
    with contextlib.suppress(RefusalError):
        await session.release()
