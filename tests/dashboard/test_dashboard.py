import re

import numpy as np
from playwright.sync_api import expect

from servers import Server, wait_for
from unsmear import Equalizer, Link

QUICK = {"snr_db": 16, "symbol_rate": 20_000}


def visit(page, server, *sessions):
    page.goto(f"{server.url}/#{'&'.join(f'session={session.id}' for session in sessions)}")
    expect(page.locator("#connection")).to_have_text("Live")


def number(page, selector):
    """The first figure in an element, or NaN."""
    found = re.search(r"-?\d[\d.]*(e-?\d+)?", page.inner_text(selector).replace("\N{MINUS SIGN}", "-").replace(",", ""))
    return float(found[0]) if found else np.nan


def coloured(page, selector):
    """How many pixels of a canvas have a strong colour, as a trace has and axes have not."""
    return page.locator(selector).evaluate("""canvas => {
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return data.filter((red, at) => at % 4 === 0 && Math.abs(red - data[at + 1]) > 60).length;
    }""")


def test_a_first_visit_shows_the_demo_converging_and_it_pauses_afterwards(page, server, client):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    visit(page, server)
    expect(page.locator("#lock")).to_have_text("Locked")
    expect(page.locator("#mode-now")).to_have_text("Decision-directed")
    expect(page.locator("#ber-note")).to_have_text(re.compile(r"\d+ errors? in [\d,]+ bits"))
    expect(page.locator("#recent-ber-note")).to_contain_text("optimum")
    assert number(page, "#mse") < -6
    for canvas in "#equalized", "#mse-curve canvas", "#ber-curve canvas", "#step-curve canvas":
        assert coloured(page, canvas) > 200, canvas
    assert all(url.startswith(server.url) for url in requests)

    page.reload()
    expect(page.locator("#connection")).to_have_text("Live")
    page.locator("#mse-curve .u-over").hover(position={"x": 230, "y": 20})  # a late viewer has the start too
    expect(page.locator("figure:has(#mse-curve) output")).to_have_text(re.compile(r"dB at symbol \d{2,3}$"))
    (demo,) = client.sessions()

    page.goto("about:blank")
    wait_for(lambda: demo.refresh().samples == (page.wait_for_timeout(300) or demo.refresh().samples))


def test_mode_pause_and_reset_by_keyboard(page, server, client):
    session = client.create(link=QUICK)
    visit(page, server, session)
    page.get_by_label("Auto").focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#mode-now")).to_have_text("Frozen")
    assert session.refresh().mode == "frozen"

    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#symbols-note")).to_have_text("paused")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#symbols")).to_have_text("0")
    expect(page.get_by_label("Auto")).to_be_checked()

    session.update(mode="training", running=True)  # by somebody else
    expect(page.get_by_label("Training")).to_be_checked()
    expect(page.locator("#pause")).to_have_text("Pause")


def test_the_snr_moves_the_ber_and_the_channel_changes(page, server, client):
    session = client.create(link=QUICK)
    visit(page, server, session)
    wait_for(lambda: number(page, "#recent-ber") < 2e-3 and "optimum" in page.inner_text("#recent-ber-note"))
    page.locator("#snr").fill("7")
    wait_for(lambda: number(page, "#recent-ber") > 2e-2 and number(page, "#recent-ber-note") > 1e-2)
    expect(page.locator("#span-note")).to_contain_text("since the change")
    wait_for(lambda: coloured(page, "#decisions") > 100)  # errors are marked

    page.locator("#channel").select_option("proakis-a")
    wait_for(lambda: session.refresh().link.channel == "proakis-a")
    page.locator("#channel").select_option("taps")
    page.locator("#taps").fill("1, 0.5")
    page.keyboard.press("Enter")
    wait_for(lambda: session.refresh().link.channel == (1, 0.5))

    page.foreseen.append("422")
    page.locator("#taps").fill("one, two")
    page.keyboard.press("Enter")
    expect(page.locator("#problem")).to_contain_text("expected taps")


def test_the_papers_race_is_one_click_away(page, server, client):
    visit(page, server)
    page.get_by_role("button", name="Race AECBP against BP").click()
    expect(page.locator("#racers td:nth-child(2)")).to_have_text([re.compile(r"\d")] * 2)
    aecbp, plain = (number(page, f"#racers tr:nth-child({row}) td:nth-child(2)") for row in (1, 2))
    assert 5 * aecbp < plain

    page.locator("#racers").get_by_role("button", name="Plain BP").click()
    expect(page.locator("#title")).to_contain_text("Plain BP")
    page.locator("#snr").fill("15")
    wait_for(lambda: [session.info.link.snr_db for session in client.sessions()[1:]] == [15, 15])
    with page.expect_response("**/reset"):
        page.get_by_role("button", name="Race AECBP against BP").click()
    assert len(client.sessions()) == 3


def test_creating_a_race_and_deleting_and_that_text_stays_text(page, server, client):
    name = '<img src=x onerror="document.title=1"> & "co"'
    visit(page, server)
    page.get_by_role("button", name="New session").click()
    page.get_by_label("name").fill(name)
    page.get_by_label("snr_db").fill("17")
    page.get_by_role("button", name="Add an equalizer").click()
    page.locator(".entrant select[name=rule]").last.select_option("cma")
    page.foreseen.append("422")
    page.get_by_role("button", name="Create").click()
    expect(page.locator("#create-problem")).to_contain_text("does not suit structure mlp")
    assert len(client.sessions()) == 1

    page.locator(".entrant select[name=rule]").last.select_option("")
    page.get_by_role("button", name="Create").click()
    for place in "#title", "#racers", "#sessions":
        expect(page.locator(place)).to_contain_text(name)
    assert page.locator("img").count() == 1
    assert page.title() == "unsmear"
    assert [session.info.link.snr_db for session in client.sessions()[1:]] == [17, 17]
    expect(page.locator("#lock")).to_have_text("Locked")

    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name=f"Delete {name}").click()
    expect(page.locator("#race")).to_be_hidden()
    expect(page.locator("#sessions li")).to_have_count(2)

    page.foreseen.append("404")
    client.sessions()[1].delete()  # by somebody else
    expect(page.locator("#problem")).to_contain_text("demo instead")
    expect(page.locator("#title")).to_contain_text("Demo")


def test_watching_pushed_samples_and_moving_the_state(page, server, client, tmp_path):
    session = client.create()
    visit(page, server, session)
    expect(page.locator("#symbols-note")).to_have_text("no stream")
    expect(page.locator("#link")).to_be_hidden()
    list(session.stream([Link(snr_db=14).generate(5000)]))
    expect(page.locator("#symbols")).to_have_text("5,000")
    expect(page.locator("#ber-note")).to_contain_text("in 3,000 bits")

    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert Equalizer.from_bytes(download.value.path().read_bytes()).metrics.symbols == 5000
    page.get_by_role("button", name="Reset").click()
    expect(page.locator("#symbols")).to_have_text("0")
    page.set_input_files("#state-file", download.value.path())
    expect(page.locator("#symbols")).to_have_text("5,000")

    page.foreseen.append("422")
    (tmp_path / "notes.txt").write_text("not a state")
    page.set_input_files("#state-file", tmp_path / "notes.txt")
    expect(page.locator("#problem")).to_be_visible()
    expect(page.locator("#symbols")).to_have_text("5,000")


def test_it_reconnects_after_a_restart(page, server, client):
    session = client.create(link=QUICK, name="Survivor")
    visit(page, server, session)
    page.foreseen.append("net::ERR_")
    server.kill()
    expect(page.locator("#connection")).to_have_text("Reconnecting")
    before = number(page, "#symbols")
    server.start()
    expect(page.locator("#connection")).to_have_text("Live")
    wait_for(lambda: number(page, "#symbols") > before)
    expect(page.locator("#title")).to_contain_text("Survivor")


def test_the_token_is_asked_for_or_taken_from_the_link(page, tmp_path):
    with Server(tmp_path, token="open+sesame?") as guarded:
        page.foreseen.append("401")
        page.goto(guarded.url)
        page.get_by_label("Token", exact=True).fill("wrong")
        page.keyboard.press("Enter")
        expect(page.locator("#token-problem")).to_have_text("The server refused that token.")
        page.get_by_label("Token", exact=True).fill("open+sesame?")
        page.keyboard.press("Enter")
        expect(page.locator("#connection")).to_have_text("Live")

        page.evaluate("sessionStorage.clear()")
        page.goto("about:blank")
        page.goto(f"{guarded.url}/#token=open%2Bsesame%3F")
        expect(page.locator("#connection")).to_have_text("Live")
        assert "sesame" not in page.url + guarded.log.read_text()
        page.goto("about:blank")


def test_a_phone_and_both_themes(page, server):
    page.set_viewport_size({"width": 360, "height": 740})
    visit(page, server)
    expect(page.locator("#mode-now")).to_have_text("Decision-directed")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#mode-now").evaluate("node => node.scrollWidth <= node.clientWidth")
    expect(page.locator("header")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.locator("#theme").click()
    page.reload()
    expect(page.locator("header")).to_have_css("background-color", "rgb(19, 26, 34)")


def test_thinning_bounds_the_curves_and_keeps_detail_where_things_happen(page, server):
    visit(page, server)
    kept = page.evaluate("""async () => {
        const { thin } = await import("/static/feed.js");
        const points = Array.from({ length: 50_000 }, (_, index) => ({ symbols: 4 * (index + 1) }));
        return thin(points, [{ symbol: 100_000 }], 600).map((point) => point.symbols);
    }""")
    assert len(kept) <= 600
    assert {*range(4, 60, 4), *range(100_000, 100_060, 4), 200_000} <= set(kept)
