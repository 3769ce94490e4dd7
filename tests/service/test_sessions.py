"""The session routes."""

import asyncio
import json
import mimetypes
import os
import subprocess
import sys
from unittest.mock import AsyncMock, Mock

import numpy as np
import pytest
from fastapi import Response
from starlette.staticfiles import StaticFiles

from servers import UNSMEAR, free_port, wait_for
from streaming import RLS, chunks, signal, soft_of, unbroken
from unsmear import Equalizer, UnsmearError
from unsmear.settings import MAX_FEEDBACK_TAPS, MAX_HIDDEN, MAX_TAPS
from unsmear_client import Client, ServiceError
from unsmear_client.protocol.limits import MAX_JSON_BYTES, MAX_STATE_BYTES
from unsmear_client.protocol.rest import SessionInfo
from unsmear_service.api.app import create_app
from unsmear_service.api.routes import BODIES, create_session
from unsmear_service.settings import ServerSettings


def test_a_session_is_created_listed_and_deleted(server, client):
    created = server.http.post("/v1/sessions")
    assert created.status_code == 201
    path = created.headers["Location"]
    assert server.http.get(path).json() == created.json()
    assert server.http.get("/v1/sessions").json() == [created.json()]
    assert created.json()["equalizer"]["rule"] == "aecbp"
    assert server.http.delete(path).status_code == 204
    assert [server.http.request(method, path).status_code for method in ("GET", "DELETE")] == [404, 404]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"equalizer": {"hidden": 100000}}', "equalizer.hidden"),
        ('{"equalizer": {"step": NaN}}', "finite"),
        ('{"equalizer": {"rule": "ncbp"}}', "noise_variance"),
        ('{"equalizer": {"sample_rate": 5e-324, "carrier_frequency": 1, "samples_per_symbol": 2}}', "too small"),
        ('{"equaliser": {}}', "equaliser"),
        ('{"link": {"channel": [0]}}', "not all zero"),
        ('{"link": {}, "equalizer": {"samples_per_symbol": 2}}', "one sample a symbol"),
        ('{"link": {"inputs": 2}, "equalizer": {"inputs": 3}}', "inputs must agree"),
        ('{"name": "\\u001b[2J"}', "name"),
        ('{"name": "\\ud800"}', "name"),
        ("{", "JSON"),
    ],
)
def test_bad_settings_are_refused_in_words(server, client, body, cause):
    reply = server.http.post("/v1/sessions", content=body, headers={"Content-Type": "application/json"})
    assert reply.status_code == 422
    assert cause in reply.json()["detail"]
    assert client.sessions() == []


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"equalizer": {"seed": 1}, "link": {"seed": -1}}, "link.seed"),
        ({"equalizer": {"hidden": -1, "seed": -1}}, "equalizer.hidden"),
        (
            {"equalizer": {"seed": 1, "modulation": [1, 2, 1]}, "link": {"modulation": [1, 2, 1]}},
            "equalizer.modulation",
        ),
        ({"equalizer": {"inputs": 2, "outputs": 2, "priors": [0.5, 0.2]}}, "equalizer.priors"),
        ({"equalizer": {"seed": 1, "dispersion": 17}, "link": {"channel": [1, [0, 1]]}}, "equalizer.dispersion"),
        ({"equalizer": {"seed": 1, "dispersion": 17}}, "equalizer.dispersion"),
        ({"equalizer": {"structure": "linear", "rule": "bp"}}, "equalizer.rule"),
        ({"name": "A", "race": "two words"}, "race"),
        ({"link": {"snr": 3}}, "link.snr"),
        ({"link": {"\ud800": 3}}, None),
    ],
    ids=ascii,
)
def test_a_refusal_carries_its_field(server, body, field):
    reply = server.http.post("/v1/sessions", content=json.dumps(body), headers={"Content-Type": "application/json"})
    assert (reply.status_code, reply.json().get("field")) == (422, field)


def test_a_refused_change_carries_its_field(server, client):
    path = f"/v1/sessions/{client.create({'preset': 'paper'}, {}, running=False).id}"
    for patch, field in [
        ({"mode": "blind", "link": {"snr_db": 3}}, "mode"),
        ({"mode": "asleep"}, "mode"),
        ({"mode": "frozen", "link": {"snr_db": 3, "distortion": "amplifier"}}, "link.distortion"),
    ]:
        assert server.http.patch(path, json=patch).json()["field"] == field
    assert server.http.post("/v1/optimum", json={"snr_db": 3, "outputs": 2}).json()["field"] == "outputs"


def test_each_route_that_takes_json_has_examples_that_it_accepts(server, client):
    session, statuses = client.create(link={}, running=False), {}
    for path, methods in server.http.get("/openapi.json").json()["paths"].items():
        for method, route in methods.items():
            if body := route.get("requestBody", {}).get("content", {}).get("application/json"):
                url, examples = path.format(session_id=session.id), body["examples"].values()
                statuses[route["operationId"]] = {
                    server.http.request(method, url, json=example["value"]).is_success for example in examples
                }
    assert statuses == {name: {True} for name in BODIES}


def test_a_body_that_is_not_marked_as_json_is_refused(server):
    reply = server.http.post("/v1/sessions", content="{}", headers={"Content-Type": "text/plain"})
    assert (reply.status_code, "application/json" in reply.json()["detail"]) == (415, True)


@pytest.mark.parametrize("link", [{"snr_db": "loud"}, {"seed": 9}, {"self": 1}, {"carrier_offset": 0.1}])
def test_a_bad_patch_changes_nothing(server, client, link):
    session = client.create(link={}, running=False)
    before = session.info
    reply = server.http.patch(f"/v1/sessions/{session.id}", json={"mode": "frozen", "running": True, "link": link})
    assert reply.status_code == 422
    assert session.refresh() == before


def test_only_a_link_session_has_a_link_to_change(client):
    with pytest.raises(ServiceError, match="no link") as refusal:
        client.create().update(link={"snr_db": 3})
    assert refusal.value.status == 409


def test_a_link_runs_pauses_and_follows_its_snr(client):
    session = client.create(link={"snr_db": 25, "symbol_rate": 200_000})
    wait_for(lambda: session.refresh().metrics.symbols > 10_000)
    assert session.info.metrics.recent_ber < 1e-3
    session.update(link={"snr_db": 5, "channel": np.array([0.6, 0.8])})
    assert session.info.link.symbol_rate == 200_000
    wait_for(lambda: session.refresh().metrics.recent_ber > 0.02)
    paused = session.update(running=False)
    client.create(link={}).watch().__next__()  # lets time pass
    assert session.refresh() == paused


def test_a_reset_session_repeats_itself(client):
    parts = chunks(*signal(5000), 1000)
    session = client.create()
    first = soft_of(session.stream(parts))
    session.update(mode="frozen")
    assert (session.reset().mode, session.info.metrics.symbols) == ("auto", 0)
    np.testing.assert_array_equal(soft_of(session.stream(parts)), first)


def test_state_moves_between_python_and_the_service(client):
    parts = chunks(*signal(9000), 3000)
    local = Equalizer(seed=4)
    blocks = [local.process(*parts[0])]
    session = client.create()
    assert session.load_state(local.to_bytes()).equalizer.seed == 4
    with session.connect() as stream:
        blocks.append(stream.process(*parts[1]))
    local = Equalizer.from_bytes(session.state())
    blocks += [local.process(*parts[2]), local.flush()]
    np.testing.assert_array_equal(soft_of(blocks), soft_of(unbroken(parts, seed=4)))


def test_a_state_that_does_not_fit_is_refused(client):
    session = client.create(link={}, running=False)
    state = session.state()
    for bad, cause in (state[:-9], "damaged"), (b"", "not a saved"), (Equalizer(modulation="pam4").to_bytes(), "pam4"):
        with pytest.raises(UnsmearError, match=cause):
            session.load_state(bad)
    assert session.state() == state


def test_a_state_for_real_samples_is_refused_by_a_complex_link(client):
    session, equalizer = client.create(link={"carrier_offset": 0.001}, running=False), Equalizer()
    equalizer.process(*signal(100))
    with pytest.raises(UnsmearError, match=r"link.*real"):
        session.load_state(equalizer.to_bytes())
    session.load_state(Equalizer().to_bytes())  # which has yet to see which kind the samples are
    session.update(running=True)
    wait_for(lambda: session.refresh().equalizer.complex_samples)


def test_the_largest_state_is_within_the_limit_and_a_large_one_is_kept(client):
    sizes = {"taps": MAX_TAPS, "feedback_taps": MAX_FEEDBACK_TAPS, "hidden": MAX_HIDDEN, "hidden_taps": MAX_TAPS}
    largest = Equalizer(**sizes, modulation="64qam", detector="slicer", rule="bp", sample_rate=4, symbol_rate=1)
    assert len(largest.to_bytes()) < MAX_STATE_BYTES
    state, session = Equalizer(**RLS, taps=MAX_TAPS).to_bytes(), client.create()
    session.load_state(state)
    assert len(state) > MAX_JSON_BYTES
    assert session.state() == state


def test_the_examples_in_the_api_browser_work(server, client):
    paths = server.http.get("/openapi.json").json()["paths"]
    path = f"/v1/sessions/{client.create(link={}).id}"
    for method, template, url in ("post", "/v1/sessions", "/v1/sessions"), ("patch", "/v1/sessions/{session_id}", path):
        first, *others = paths[template][method]["requestBody"]["content"]["application/json"]["examples"].values()
        for example in first, *others:
            assert server.http.request(method, url, json=example["value"]).is_success


def test_scripts_keep_their_type_whatever_the_system_says(tmp_path):
    mimetypes.add_type("text/plain", ".js")  # as a Windows registry may
    create_app(Mock(), ServerSettings(), None)
    assert (
        StaticFiles().file_response(tmp_path / "app.js", tmp_path.stat(), {"headers": []}).media_type
        == "text/javascript"
    )


def test_help_goes_into_a_file_whatever_the_code_page():
    done = subprocess.run(
        [UNSMEAR, "bridge", "--help"], env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True
    )
    assert (done.returncode, "γ" in done.stdout.decode()) == (0, True)


def test_the_optimum_of_a_plain_channel_is_that_of_theory(server, client):
    session = client.create(link={"channel": [1], "snr_db": 6}, running=False)
    ber = server.http.get(f"/v1/sessions/{session.id}/optimum").json()["ber"]
    assert ber == pytest.approx(0.0230, rel=0.15)  # Q(10 ** (6 / 20))


def test_the_client_says_when_there_is_no_service():
    with Client(f"http://127.0.0.1:{free_port()}") as client, pytest.raises(ConnectionError, match="unsmear serve"):
        client.sessions()


def test_watch_command(server, client):
    session = client.create(link={}, name="[bold]mine")
    command = [UNSMEAR, "watch", "--url", server.url, "--updates", "3"]
    assert "[bold]mine" in subprocess.check_output([*command, session.id], text=True)
    lines = subprocess.check_output([*command, "--json"], text=True).splitlines()
    assert [json.loads(line)["type"] for line in lines] == ["update"] * 3
    missing = subprocess.run([*command, "nosuch"], capture_output=True, text=True)
    assert (missing.returncode, missing.stderr) == (1, "Error: there is no such session\n")


def test_the_client_and_the_command_line_stay_light():
    code = "import sys, unsmear_cli.main; from unsmear_client import Client, AsyncClient; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "scipy", "fastapi"} & set(loaded)


def test_a_session_is_not_kept_for_a_client_that_left_while_it_was_made():
    node, request = AsyncMock(), AsyncMock()
    request.is_disconnected.return_value = True
    info = asyncio.run(create_session(node, request, Response()))
    node.delete.assert_awaited_once_with(info.id)


def test_the_client_ignores_a_later_server_s_settings(server, client):
    later = server.http.get(f"/v1/sessions/{client.create().id}").json() | {"equalizer": {"taps": 5, "invented": 1}}
    assert SessionInfo.model_validate(later).equalizer.taps == 5


@pytest.mark.parametrize(
    ("inputs", "outputs", "settings"),
    [(2, 2, {}), (5, 1, {}), (8, 4, {"structure": "volterra", "detector": "trellis", "training_symbols": 10**6})],
)
def test_the_longest_filters_for_several_streams_fit_a_session(inputs, outputs, settings):
    sizes = {"taps": MAX_TAPS // inputs, "feedback_taps": MAX_FEEDBACK_TAPS, "samples_per_symbol": 16}
    largest = Equalizer(**sizes, **settings, modulation="16qam", inputs=inputs, outputs=outputs)
    assert len(largest.to_bytes()) < MAX_STATE_BYTES
