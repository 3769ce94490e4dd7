"""Who is let in, and the limits."""

import asyncio
import base64
import contextlib
import json
import re
import socket
from http.client import HTTPResponse
from unittest.mock import Mock

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from forking import Server
from streaming import next_of
from unsmear import Equalizer, EqualizerSettings
from unsmear_client import Client, ServiceError
from unsmear_client.protocol.limits import MAX_MESSAGE_BYTES, MAX_STATE_BYTES
from unsmear_service.server import token_for
from unsmear_service.sessions import kernels
from unsmear_service.settings import ServerSettings
from unsmear_service.stores import store_at

TOKEN = "open/sesame+7"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    settings = {"allowed_hosts": "lab.example", "allowed_origins": "https://friend.example", "log_level": "debug"}
    with Server(tmp_path_factory.mktemp("guarded"), token=TOKEN, max_sessions=2, max_viewers=2, **settings) as server:
        server.http.post("/v1/demo", headers=BEARER).raise_for_status()
        yield server


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9"}, 200),
        ({"Host": "[::1]:9"}, 200),
        ({"Host": "LAB.example", "Origin": "https://lab.example"}, 200),
        ({"Origin": "https://friend.example"}, 200),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 421),
        ({"Host": "localhost.rebound.example"}, 421),
        ({"Host": "[broken"}, 421),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Authorization": "Bearer \xe9".encode("latin-1")}, 401),
    ],
)
def test_host_origin_and_token(guarded, headers, status):
    assert guarded.http.get("/v1/sessions", headers=BEARER | headers).status_code == status


def test_only_health_and_static_files_are_open(guarded):
    document = guarded.http.get("/openapi.json", headers=BEARER).json()
    for path, methods in (document["paths"] | {"/openapi.json": ["get"], "/asyncapi.json": ["get"]}).items():
        for method in methods:
            status = guarded.http.request(method, path.format(session_id="demo")).status_code
            assert status == (200 if path == "/healthz" else 401), (method, path)
    for path in "/", "/static/app.js", "/docs", "/docs/start.js", "/docs/swagger-ui-bundle.js":
        reply = guarded.http.get(path)
        assert (reply.status_code, TOKEN in reply.text) == (200, False)
    for path in "/static/%2e%2e/app.py", "/docs/%2e%2e/app.py", "/static/%2e%2e/v1/sessions":
        assert guarded.http.get(path).status_code == 404


@pytest.mark.parametrize("route", ["watch", "stream"])
def test_sockets_are_guarded_before_the_upgrade(guarded, route):
    path = f"/v1/sessions/demo/{route}"
    for options, status in ({}, 401), ({"additional_headers": BEARER, "origin": "https://other.example"}, 403):
        with pytest.raises(InvalidStatus, match=str(status)), guarded.socket(path, **options):
            pass
    offer = "bearer." + base64.urlsafe_b64encode(TOKEN.encode()).decode().rstrip("=")
    with guarded.socket(path, subprotocols=["unsmear", offer], origin=guarded.url) as browser:
        assert browser.subprotocol == "unsmear"
        assert next_of(browser, "update", "block")["metrics"]
    assert guarded.http.get(f"/v1/sessions?token={TOKEN}").status_code == 401
    assert not any(secret in guarded.log.read_text() for secret in ("sesame", offer))


def test_the_client_sends_its_token(guarded):
    with Client(guarded.url, TOKEN) as client, Client(guarded.url) as stranger:
        assert next(client.demo().watch()).metrics
        with pytest.raises(ServiceError, match="token"):
            stranger.sessions()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9", "X-Forwarded-For": "::1"}, 200),
        ({"Host": "192.0.2.7:8080"}, 403),
        ({"X-Forwarded-For": "192.0.2.9"}, 403),
        ({"X-Forwarded-For": "127.0.0.1, 192.0.2.9"}, 403),
    ],
)
def test_without_a_token_what_a_proxy_brings_from_elsewhere_is_refused(server, headers, status):
    assert server.http.get("/v1/sessions", headers=headers).status_code == status
    assert server.http.get("/healthz", headers=headers).status_code == 200


def test_a_server_with_a_public_name_asks_for_the_token_that_it_prints(tmp_path):
    with Server(tmp_path, allowed_hosts="lab.example") as server:
        token = re.search(r"#token=(\S+)", server.log.read_text())[1]
        for headers, status in ({}, 401), ({"Authorization": f"Bearer {token}"}, 200):
            assert server.http.get("/v1/sessions", headers={"Host": "lab.example"} | headers).status_code == status


def test_a_server_that_others_can_reach_makes_a_token_and_keeps_it(tmp_path, redis):
    async def token(url, **settings):
        store = store_at(url)
        await store.open("node", None)
        try:
            return await token_for(ServerSettings(**settings), store)  # nothing listens here
        finally:
            await store.close()

    for url in f"sqlite:///{tmp_path}/store.db", redis.url:
        assert asyncio.run(token(url, host="127.0.0.1")) is None
        assert asyncio.run(token(url, allowed_hosts="[::1]:80", allowed_origins="http://localhost:5173")) is None
        assert asyncio.run(token(url, host="0.0.0.0", token="mine")) == "mine"
        made = asyncio.run(token(url, host="0.0.0.0"))
        assert len(made) >= 32
        assert asyncio.run(token(url, host="::")) == made
        assert asyncio.run(token(url, allowed_hosts="localhost, lab.example")) == made
        assert asyncio.run(token(url, allowed_origins="https://lab.example")) == made
    assert (tmp_path / "store.db").stat().st_mode & 0o077 == 0


def test_limits_on_sessions_and_viewers(guarded):
    statuses = [guarded.http.post("/v1/sessions", headers=BEARER).status_code for _ in range(2)]
    assert statuses == [201, 429]
    with contextlib.ExitStack() as stack:
        for _ in range(3):
            viewer = stack.enter_context(guarded.socket("/v1/sessions/demo/watch", additional_headers=BEARER))
        with pytest.raises(ConnectionClosed, match="4429"):
            viewer.recv(30)


@pytest.mark.parametrize(
    ("request_line", "size"), [("PUT /v1/sessions/any/state", MAX_STATE_BYTES + 1), ("POST /v1/sessions", 2**20 + 1)]
)
def test_a_large_body_is_refused_before_it_is_sent(server, request_line, size):
    with socket.create_connection(("127.0.0.1", server.port), 30) as connection:
        connection.sendall(f"{request_line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n".encode())
        reply = HTTPResponse(connection)
        reply.begin()
        assert (reply.status, "too large" in json.load(reply)["detail"]) == (413, True)


def test_a_large_body_of_unstated_length_is_refused_in_words(server):
    reply = server.http.post("/v1/sessions", content=iter([b" " * 2**20, b"{}"]))
    assert (reply.status_code, "1 MiB" in reply.json()["detail"]) == (413, True)


def test_a_large_frame_is_refused_from_its_header(server, client):
    with server.socket(f"/v1/sessions/{client.create().id}/stream") as stream:
        stream.socket.sendall(b"\x82\xff" + (MAX_MESSAGE_BYTES + 1).to_bytes(8, "big") + bytes(4))
        with pytest.raises(ConnectionClosed, match="1009"):
            stream.recv(30)


@pytest.mark.parametrize(("max_kernels", "accepted"), [(3, 3), (99, kernels.MAX_COMPILATIONS)])
def test_compilations_are_shared_and_limited(monkeypatch, max_kernels, accepted):
    compiled = []
    monkeypatch.setattr(Equalizer, "compile", lambda equalizer: compiled.append(equalizer.settings.seed))

    async def ask():
        pool = kernels.Kernels(max_kernels)
        requests = (pool.admit(str(kind), EqualizerSettings(seed=kind)) for kind in [*range(accepted + 1), 0])
        return await asyncio.gather(*requests, return_exceptions=True)

    *granted, refused, shared = asyncio.run(ask())
    assert (granted, refused.status, shared) == ([None] * accepted, 429, None)
    assert sorted(compiled) == list(range(accepted))


def test_a_compilation_that_failed_is_tried_again(monkeypatch):
    compile_kernel = Mock(side_effect=[MemoryError, None])
    monkeypatch.setattr(Equalizer, "compile", compile_kernel)

    async def ask_twice():
        pool = kernels.Kernels(1)
        with pytest.raises(MemoryError):
            await pool.admit("kind", EqualizerSettings())
        await pool.admit("kind", EqualizerSettings())

    asyncio.run(ask_twice())
    assert compile_kernel.call_count == 2
