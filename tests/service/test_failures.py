"""A session whose engine raises an error stops and says why."""

import pytest

from forking import Server
from servers import wait_for
from streaming import signal
from unsmear_client import Client, ServiceError

# An equalizer with a fault that shows after some thousands of samples.
FAULTY = """
from unsmear import Equalizer
sound = Equalizer.process
def process(self, *block):
    if self.settings.seed == 13 and self.samples_taken > 3000:
        raise IndexError("unlucky")
    return sound(self, *block)
Equalizer.process = process
"""

WITHOUT_SAVES = """
from unsmear_service.stores.sqlite import SqliteStore, StoreError

async def refuse(*_):
    raise StoreError("too large for a store that still has some room")

SqliteStore.save = refuse
"""


def test_a_session_that_fails_stops_and_says_why(tmp_path):
    with Server(tmp_path, prelude=FAULTY, idle_seconds=0.1) as server, Client(server.url) as client:
        linked, pushed = client.create({"seed": 13}, link={"symbol_rate": None}), client.create({"seed": 13})
        with pytest.raises(ServiceError, match="has failed: IndexError: unlucky") as refusal:
            list(pushed.stream([signal(10_000)]))
        assert refusal.value.status == 500
        wait_for(lambda: server.metric("unsmear_sessions_in_memory") == 0)

        assert [(s.info.running, s.info.failure) for s in client.sessions()] == [(False, "IndexError: unlucky")] * 2
        for session in linked, pushed:
            with pytest.raises(ServiceError, match="has failed"), session.connect():
                pass
        assert server.log.read_text().count("Traceback") == server.metric("unsmear_failures_total") == 2

        assert pushed.reset().failure is None
        assert list(pushed.stream([signal(1000)]))[-1].metrics.symbols == 1000
        linked.update(running=True)
        wait_for(lambda: server.metric("unsmear_failures_total") == 3)


def test_a_session_that_cannot_be_saved_shows_in_health_until_it_is_deleted(tmp_path):
    with Server(tmp_path, prelude=WITHOUT_SAVES) as server, Client(server.url) as client:
        session = client.create()
        with pytest.raises(ServiceError, match="too large"):
            session.update(mode="frozen")
        wait_for(lambda: server.http.get("/healthz").json() == {"status": "unsaved"})
        session.delete()
        assert server.http.get("/healthz").json() == {"status": "ok"}
