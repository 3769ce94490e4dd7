"""SQLite and Redis alike: what earlier releases stored, a full store, and damage."""

import contextlib
import gzip
import json
import resource
import shutil
import sqlite3
from pathlib import Path

import psutil
import pytest
from redis import Redis as Connection

import servers
from forking import Server
from servers import wait_for
from streaming import signal
from unsmear import Equalizer
from unsmear_client import Client, ServiceError
from unsmear_service.stores import store_at

STORED = Path(__file__).with_name("stored")

# A later release, whose metrics have one more field, with no default.
WITH_A_NEW_METRIC = """
import dataclasses, unsmear
from unsmear import Equalizer, results
measure = Equalizer.metrics.fget
results.Metrics = dataclasses.make_dataclass("Metrics", [("novelty", float, dataclasses.field(kw_only=True))],
                                             bases=(results.Metrics,))
Equalizer.metrics = property(lambda self: results.Metrics(**dataclasses.asdict(measure(self)), novelty=0.5))
"""


class InSqlite:
    def __init__(self, folder):
        self.path = folder / "sessions.db"
        self.url = f"sqlite:///{self.path}"

    def load_format_1(self):
        self.path.write_bytes(gzip.decompress((STORED / "format-1-sqlite.db.gz").read_bytes()))

    def overwrite(self, session, field, value):
        with contextlib.closing(sqlite3.connect(self.path)) as database, database:
            database.execute(f"UPDATE sessions SET {field} = ? WHERE id = ?", (value, session))

    def fill(self, server):
        """No file may grow beyond the size that the database has now."""
        limit = self.path.stat().st_size
        psutil.Process(server.process.pid).rlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))

    def make_room(self):
        """The deletions have."""


class InRedis:
    def __init__(self, redis):
        self.url, self.connection = redis.url, Connection.from_url(redis.url)

    def load_format_1(self):
        for command in json.loads(gzip.decompress((STORED / "format-1-redis.json.gz").read_bytes())):
            self.connection.execute_command(*command)

    def overwrite(self, session, field, value):
        self.connection.hset(f"unsmear:1:session:{session}", field, value)

    def fill(self, _):
        self.connection.config_set("maxmemory", 1)

    def make_room(self):
        self.connection.config_set("maxmemory", 0)


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    return InSqlite(tmp_path) if request.param == "sqlite" else InRedis(request.getfixturevalue("redis"))


def health(server):
    return server.http.get("/healthz").json()["status"]


def refusal(folder, **settings):
    """The one line with which a server declines to start."""
    server = Server(folder, **settings)
    server.process = server.spawn()
    with contextlib.ExitStack() as stack:
        stack.push(server)
        assert server.process.wait(60) == 1
    (line,) = server.log.read_text().splitlines()
    return line


def test_the_sessions_of_format_1_go_on(store, tmp_path):
    store.load_format_1()
    samples, labels = signal(10_000, snr_db=14)
    with Server(tmp_path, store=store.url) as server, Client(server.url) as client:
        listed = [session.info for session in client.sessions()]
        assert [info.name for info in listed] == ["pushed", "new", "simulated", "broken"]
        assert {info.equalizer.detector for info in listed} == {"slicer"}
        pushed, new, simulated, broken = (client.session(info.id) for info in listed)

        assert (pushed.info.mode, pushed.info.samples, pushed.info.metrics.trained_symbols) == ("frozen", 5000, 2000)
        next(pushed.watch())
        assert pushed.history.points[-1].bits > 2000
        assert (2000, "decision_directed") in [(event.symbol, event.mode) for event in pushed.history.events]
        *_, last = pushed.stream([(samples[5000:], labels[5000:])])
        assert (last.metrics.symbols, last.metrics.trained_symbols, last.metrics.ber < 0.01) == (10_000, 2000, True)

        start = simulated.update(running=True).metrics.symbols
        wait_for(lambda: simulated.refresh().metrics.symbols > start + 1000)
        assert (start > 10_000 - 100, simulated.info.metrics.ber < 0.02) == (True, True)

        assert (broken.info.equalizer.seed, broken.info.metrics.mode) == (7, "training")
        for session in pushed, new, broken:
            settings = session.reset().equalizer
            assert (settings.detector, settings.taps, settings.delay) == ("slicer", 16, 10)
    assert "Traceback" not in server.log.read_text()


def test_a_store_outlives_a_new_metric_and_damage_harms_no_other_session(store, tmp_path):
    with Server(tmp_path, store=store.url) as server, Client(server.url) as client:
        sound, no_summary, no_record, neither, later = (client.create(link={}).id for _ in range(5))
    store.overwrite(no_summary, "summary", b"\xff")
    store.overwrite(no_record, "record", b'{"version": 1, "checkpoint": []}')
    store.overwrite(neither, "summary", b"[]")
    store.overwrite(neither, "record", b"")
    store.overwrite(later, "record", b'{"version": 99}')
    with servers.Server(tmp_path, store=store.url, prelude=WITH_A_NEW_METRIC) as server:
        listed = server.http.get("/v1/sessions").json()
        assert [info["id"] for info in listed] == [sound, no_summary, no_record, later]
        assert {info["metrics"]["novelty"] for info in listed} == {0.5}
        assert server.http.get(f"/v1/sessions/{sound}").json()["metrics"]["novelty"] == 0.5
        assert "format 99" in server.http.get(f"/v1/sessions/{later}").json()["detail"]
        for damaged in no_record, neither, later:
            assert server.http.get(f"/v1/sessions/{damaged}").status_code == 409
            assert server.log.read_text().count(f"Session {damaged} cannot be read") == 1
            assert server.http.delete(f"/v1/sessions/{damaged}").status_code == 204
        assert len(server.http.get("/v1/sessions").json()) == 2
    assert "Traceback" not in server.log.read_text()


def test_a_full_store_says_so_and_can_be_read_and_emptied(store, tmp_path):
    with Server(tmp_path, store=store.url, idle_seconds=0.1) as server, Client(server.url) as client:
        sessions = [client.create() for _ in range(12)]
        store.fill(server)
        with pytest.raises(ServiceError, match="the store failed"):  # noqa: PT012
            for _ in range(100):
                sessions.append(client.create())
        assert health(server) == "unsaved"
        wait_for(lambda: server.metric("unsmear_sessions_in_memory") == 0)
        assert (health(server), len(client.sessions())) == ("unsaved", len(sessions))
        assert sessions[0].refresh().samples == 0
        assert sessions[1].state() == Equalizer().to_bytes()
        assert next(sessions[2].watch()).metrics.symbols == 0
        for session in sessions:
            session.delete()
        store.make_room()
        wait_for(lambda: health(server) == "ok")
        assert [client.create().id] == [session.id for session in client.sessions()]


def test_a_redis_with_no_room_for_a_session_is_unsaved_for_as_long_as_that_lasts(redis, tmp_path):
    store = InRedis(redis)

    def rounds():
        return store.connection.info("commandstats")["cmdstat_hgetall"]["calls"]

    def leave_little_room():
        """Over and over, since the memory in use falls as a client's buffers are freed."""
        return store.connection.config_set("maxmemory", store.connection.info("memory")["used_memory"] + 150_000)

    with Server(tmp_path, store=store.url) as server, Client(server.url) as client:
        client.create()
        wait_for(lambda: leave_little_room() and health(server) == "unsaved")  # before any write is refused
        with pytest.raises(ServiceError, match="the store failed"):  # noqa: PT012
            for _ in range(100):
                client.create()
        refused_at = rounds()
        wait_for(lambda: health(server) == "ok" or rounds() > refused_at + 2)
        assert health(server) == "unsaved"
        store.make_room()
        wait_for(lambda: health(server) == "ok")


@pytest.mark.parametrize(
    ("command", "mend"),
    [
        ("CONFIG SET appendonly no appendfsync everysec", "set appendonly yes and appendfsync always"),  # its defaults
        ("CONFIG SET no-appendfsync-on-rewrite yes", "set no-appendfsync-on-rewrite no"),
        ("CONFIG SET maxmemory-policy allkeys-lru", "set maxmemory-policy noeviction"),
        ("ACL SETUSER default -config -info", "allow CONFIG GET"),
    ],
)
def test_a_redis_that_may_lose_sessions_is_refused_unless_that_is_allowed(redis, tmp_path, command, mend):
    InRedis(redis).connection.execute_command(*command.split())
    assert mend in refusal(tmp_path, store=redis.url)
    with Server(tmp_path, store=redis.url, allow_volatile_store=True) as server, Client(server.url) as client:
        assert [client.create().id] == [session.id for session in client.sessions()]
        assert health(server) == "ok"


def test_sqlite_in_memory_is_refused_unless_that_is_allowed(tmp_path):
    in_memory = {"store": "sqlite:///:memory:", "prelude": f"import os; os.chdir({str(tmp_path)!r})"}
    assert "name a file" in refusal(tmp_path, **in_memory)
    with Server(tmp_path, allow_volatile_store=True, **in_memory) as server, Client(server.url) as client:
        assert [client.create().id] == [session.id for session in client.sessions()]
    assert {path.suffix for path in tmp_path.iterdir()} == {".log"}
    uri = in_memory | {"store": "sqlite:///file::memory:"}
    with Server(tmp_path, **uri) as server, Client(server.url) as client:
        created = client.create().id
        server.restart()
        assert [session.id for session in client.sessions()] == [created]


@pytest.mark.parametrize("password", ["open/sesame", "123/sesame", "se#sa?me@[", "open%2Fsesame"])
def test_a_redis_password_is_used_as_pasted_and_never_shown(password):
    store = store_at(f"redis://:{password}@127.0.0.1:7/2")  # nothing connects
    assert str(store) == "redis://127.0.0.1:7"
    assert store._redis.get_connection_kwargs()["password"] == password.replace("%2F", "/")
    with pytest.raises(ValueError, match=r"^a Redis or Valkey store is given as \S+$"):
        store_at(f"redis://127.0.0.1:{password[:2]}x")


def test_sqlite_files_that_are_removed_are_written_again(tmp_path):
    folder = tmp_path / "data"
    path = folder / "sessions.db"
    with Server(tmp_path, store=f"sqlite:///{path}") as server, Client(server.url) as client:
        names = [client.create(name="before").info.name]
        shutil.rmtree(folder)
        wait_for(lambda: "written again" in server.log.read_text())
        path.unlink()
        names.append(client.create(name="after").info.name)

        (tmp_path / "other").write_text("somebody else's")
        (tmp_path / "other").replace(path)
        wait_for(lambda: health(server) == "unsaved")
        with pytest.raises(ServiceError, match="another file"):
            client.create()
        assert path.read_text() == "somebody else's"
        path.unlink()
        wait_for(lambda: health(server) == "ok")

        server.restart()
        assert [session.info.name for session in client.sessions()] == names
    assert ("was removed" in server.log.read_text(), path.stat().st_mode & 0o077) == (True, 0)


def test_a_file_that_is_no_store_is_left_alone(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "sessions.db")) as database:
        database.execute("CREATE TABLE accounts (name)")
    content = (tmp_path / "sessions.db").read_bytes()
    assert "not a session store" in refusal(tmp_path)
    assert (tmp_path / "sessions.db").read_bytes() == content
