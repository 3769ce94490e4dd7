"""Sessions that have ended give their memory back, and at no needless pause."""

import asyncio
import gc
import weakref

import pytest

from unsmear_client.protocol.rest import NewSession
from unsmear_service.cluster import sweeper
from unsmear_service.cluster.node import Node
from unsmear_service.settings import ServerSettings
from unsmear_service.stores.sqlite import SqliteStore


@pytest.fixture
def without_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("without_collector")
@pytest.mark.parametrize(("deleted", "left"), [(2, 5), (3, 2)])
def test_ended_sessions_are_freed_once_they_outnumber_the_rest(tmp_path, monkeypatch, deleted, left):
    monkeypatch.setattr(sweeper, "_ENDED_KEPT", 0)

    async def engines_left():
        node = Node(SqliteStore(tmp_path / "sessions.db"), ServerSettings())
        await node.store.open(node.name, None)  # and no rounds but the one below
        ids = [(await node.create(NewSession())).id for _ in range(5)]
        engines = weakref.WeakSet(session.engine for session in node.sessions.values())
        await asyncio.gather(*map(node.delete, ids[:deleted]))
        while len(node._tasks) > len(node.sessions):
            await asyncio.sleep(0)
        node.sweeper._free_ended()
        count = len(engines)
        await node.store.close()
        return count

    assert asyncio.run(engines_left()) == left
