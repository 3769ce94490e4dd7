"""The status and the banner follow the facts, on one server and behind the cluster's proxy."""

import re
import signal
import sqlite3
from contextlib import closing

from playwright.sync_api import expect

from cluster.loopback import HAPROXY, Cluster
from dashboard.reading import QUICK, answer, button, expect_live, number, visit
from programs import lacking
from servers import REDIS, Server, wait_for
from unsmear_client import Client

TOKEN = "open+sesame?"


def expect_progress(page):
    expect_live(page)
    before = number(page, "#symbols")
    wait_for(lambda: number(page, "#symbols") > before)


def test_a_server_that_hangs_or_dies_is_not_live_and_its_return_clears_the_banner(page, server, client):
    visit(page, server, client.create(link=QUICK, name="Survivor"))
    page.foreseen += ["net::ERR_", "WebSocket"]
    server.process.send_signal(signal.SIGSTOP)
    try:
        button(page, "Frozen").click()
        expect(page.locator("#connection")).to_have_text("Reconnecting", timeout=15_000)  # pings alone take 40 s
        expect(page.locator("#reset")).to_be_disabled()
    finally:
        server.kill()
        try:
            expect(page.locator("#notice")).to_contain_text("Cannot reach the server")
        finally:
            server.start()
    expect_live(page)
    assert page.locator("#notice").is_hidden()
    expect(button(page, "Frozen")).to_be_focused()
    expect_progress(page)
    expect(page.locator("#title")).to_contain_text("Survivor")


def test_a_bookmark_that_cannot_be_opened_gives_the_cause_and_the_list(page, tmp_path):
    with Server(tmp_path) as server, Client(server.url) as client:
        damaged, _ = client.create(name="Damaged"), client.demo()
        server.kill()
        with closing(sqlite3.connect(tmp_path / "sessions.db")) as store, store:
            store.execute("UPDATE sessions SET record = ?", [b"{}"])
        server.start()
        page.foreseen.append("409")
        page.goto(server.url)
        expect(page.locator("#connection")).to_have_text("Refused")
        expect(page.locator("#notice")).to_contain_text("cannot be read")
        button(page, "Delete Demo").click()
        answer(page, "Delete")
        expect_live(page)

        for name, cause in (damaged.id, "the stored session cannot be read"), ("", "no session “”"), (".", "“.”"):
            page.goto(f"{server.url}/#session={name}")
            expect(page.locator("#notice")).to_contain_text(cause)
            expect_live(page)
            expect(page.locator("#sessions a span")).to_have_text(["Demo", "Damaged"])
        page.goto("about:blank")


def test_a_token_with_a_plus_works_in_a_link_and_the_python_asks_for_it(page, tmp_path, monkeypatch):
    monkeypatch.setattr("getpass.getpass", lambda _: TOKEN)
    with Server(tmp_path, token=TOKEN) as server, Client(server.url, TOKEN) as client:
        session = client.create()
        page.goto(f"{server.url}/#token={TOKEN}&session={session.id}")
        expect_live(page)
        assert "sesame" not in page.url + page.content()
        exec(page.inner_text("#python"), {})
        assert session.refresh().metrics.symbols == 20_000
        page.goto("about:blank")


def test_behind_the_clusters_proxy_with_a_token_a_view_outlives_its_node(page, tmp_path):
    if not (HAPROXY and REDIS):
        lacking("needs haproxy, and redis or valkey")
    with Cluster(tmp_path, token=TOKEN) as cluster, Client(cluster.url, TOKEN) as client:
        page.foreseen += ["401", "WebSocket", "502", "503"]
        page.goto(cluster.url)
        page.get_by_label("Token", exact=True).fill("wrong")
        page.keyboard.press("Enter")
        expect(page.locator("#token-problem")).to_have_text("The server refused that token.")
        page.get_by_label("Token", exact=True).fill(TOKEN)
        page.keyboard.press("Enter")
        expect_progress(page)
        page.evaluate("sessionStorage.clear()")
        page.goto("about:blank")

        for session in client.sessions():
            session.delete()
        racers = [client.create({"seed": seed}, QUICK) for seed in range(2)]
        page.goto(f"{cluster.url}/#token=open%2Bsesame%3F&session={racers[0].id}&session={racers[1].id}")
        expect(page.locator("#racers td:nth-child(3)")).to_have_text([re.compile(r"^\d")] * 2)
        page.get_by_role("slider", name="SNR").fill("11")
        wait_for(lambda: [racer.refresh().link.snr_db for racer in racers] == [11, 11])
        assert "sesame" not in page.url + cluster.proxy.log.read_text()

        for node in cluster.nodes:
            node.http.headers["Authorization"] = f"Bearer {TOKEN}"
        with page.expect_websocket():
            cluster.nodes_with("unsmear_viewers")[0].kill()
        expect_progress(page)
        expect(page.locator("#mse-curve")).to_have_accessible_name(re.compile("SNR 11.0 dB at"))
        expect(page.locator("#recent-ber-note")).to_contain_text("optimum")
        expect(page.locator("#notice")).to_be_hidden()
        page.goto("about:blank")
