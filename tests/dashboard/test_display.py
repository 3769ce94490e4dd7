"""What the page shows is true."""

import itertools
import re

import pytest
from playwright.sync_api import expect

from dashboard.reading import (
    QUICK,
    ber_captions,
    button,
    coloured,
    expect_live,
    number,
    number_in,
    record_texts,
    run_for,
    visit,
)
from radio import random_labels, with_noise
from servers import wait_for
from streams import packets
from unsmear import Link
from unsmear.analysis.bounds import optimum_ber
from unsmear.link.settings import LinkSettings

FITS_ITS_BOX = "canvas => canvas.width === canvas.clientWidth && canvas.height === canvas.clientHeight"
DRAWN_WIDTH = """canvas => {  // of the longest line of the graticule
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height), rows = [];
    for (let at = 0; at < data.length / 4; at++) {
        const row = Math.floor(at / canvas.width);
        rows[row] = (rows[row] ?? 0) + (data[4 * at + 3] > 0);
    }
    return Math.max(...rows);
}"""


def test_a_first_visit_shows_the_demo_converging_and_it_pauses_afterwards(page, server, client):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    visit(page, server)
    expect(page.locator("#lock")).to_have_text("Locked")
    expect(page.locator("#mode-now")).to_have_text("Decision-directed")
    expect(page.locator("#ber-note")).to_have_text(re.compile(r"\d+ errors? in [\d,]+ bits"))
    assert number(page, "#mse") < -6
    for canvas in "#equalized", "#mse-curve canvas", "#ber-curve canvas", "#step-curve canvas":
        assert coloured(page, canvas) > 200, canvas
    assert all(url.startswith(server.url) for url in requests)
    (demo,) = client.sessions()

    page.goto("about:blank")
    wait_for(lambda: demo.refresh().samples == (page.wait_for_timeout(300) or demo.refresh().samples))


def test_a_late_viewer_gets_the_start_the_marks_and_each_links_own_optimum(page, server, client):
    session = client.create(link={"snr_db": 12, "symbol_rate": 200_000})
    wait_for(lambda: session.refresh().samples > 30_000)
    changed_at = session.update(running=False, link={"snr_db": 7}).samples
    session.update(running=True)
    wait_for(lambda: session.refresh().samples > 2 * changed_at)
    session.update(running=False)

    visit(page, server, session)
    expect(page.locator("#mse-curve")).to_have_accessible_name(re.compile(f"SNR 7.0 dB at {changed_at:,}(;|$)"))

    def optima():
        found = (re.search(r"optimum (.+)\)", caption) for caption in ber_captions(page))
        return list(dict.fromkeys(number_in(each[1]) for each in found if each))

    wait_for(lambda: len(optima()) == 2)
    assert optima() == pytest.approx([optimum_ber(LinkSettings(snr_db=snr_db)) for snr_db in (12, 7)], rel=0.06)
    assert any(re.search(r"at symbol \d{2,3}$", caption) for caption in ber_captions(page))


def test_the_optimum_is_shown_only_where_it_is_fair_and_never_absurdly_small(page, server, client):
    visit(page, server, client.create(link={"snr_db": 30, "symbol_rate": 20_000}))
    note, caption = page.locator("#recent-ber-note"), page.locator("figure:has(#ber-curve) output")
    expect(note).to_have_text("optimum < 1e−12")
    page.get_by_role("slider", name="SNR").fill("6")
    expect(note).to_have_text(re.compile(r"optimum \d\.\de−2"))
    ber, optimum = page.locator("#recent-ber, #recent-ber-note").all_inner_texts()
    assert optimum == "still settling" or number_in(ber) > 0.75 * number_in(optimum)
    expect(page.locator("#span-note")).to_contain_text("since the change")
    wait_for(lambda: coloured(page, "#decisions") > 100)  # errors are marked

    button(page, "Training").click()
    expect(note).to_have_text("aided by training")
    expect(caption).not_to_contain_text("(")
    button(page, "Auto").click()
    expect(caption).to_contain_text("optimum")


def test_on_a_phone_the_snr_and_the_ber_fit_one_screen_in_either_theme(page, server, client):
    page.set_viewport_size({"width": 360, "height": 640})
    visit(page, server, client.create(link=QUICK))
    expect(page.locator("#mode-now")).to_have_text("Decision-directed")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#mode-now").evaluate("node => node.scrollWidth <= node.clientWidth")
    for ber in "#recent-ber", "#ber-curve":
        page.locator(ber).scroll_into_view_if_needed()
        expect(page.locator(ber)).to_be_in_viewport(ratio=0.99)
        expect(page.get_by_role("slider", name="SNR")).to_be_in_viewport(ratio=1)

    expect(page.locator("header")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.locator("#theme").click()
    page.reload()
    expect_live(page)
    expect(page.locator("header")).to_have_css("background-color", "rgb(19, 26, 34)")


def test_thinning_bounds_the_curves_and_keeps_detail_where_things_happen(page, server, client):
    visit(page, server, client.create())
    kept = page.evaluate("""async () => {
        const { thin } = await import("/static/feed.js");
        const points = Array.from({ length: 50_000 }, (_, index) => ({ symbols: 4 * (index + 1) }));
        return thin(points, [{ symbol: 100_000 }], 600).map((point) => point.symbols);
    }""")
    assert len(kept) <= 600
    assert {*range(4, 60, 4), *range(100_000, 100_060, 4), 200_000} <= set(kept)


def test_gmi_and_a_failure_are_shown_when_the_server_reports_them(page, server, client):
    def edited(message):  # which spares the tests a kernel with LLRs, and a server that is made to fail
        message = message.replace('"llrs":false', '"llrs":true').replace('"gmi":null', '"gmi":0.9876')
        return message.replace('"failure":null', '"failure":"IndexError: unlucky"')

    def relay(socket):
        socket.connect_to_server().on_message(lambda message: socket.send(edited(message)))

    page.route_web_socket("**/watch", relay)
    visit(page, server, client.create(name="Bench"))
    expect(page.locator("#gmi")).to_be_visible()
    expect(page.locator("#gmi")).to_have_text("0.988")
    expect(page.locator("#failure")).to_have_text("“Bench” has stopped: IndexError: unlucky")
    expect(page.locator("#symbols-note")).to_have_text("stopped")


def test_only_the_latest_of_many_bursts_is_marked(page, server, client):
    preamble = random_labels(32, "qpsk", seed=1)
    clean, _, starts = packets(preamble, 40)
    session = client.create({"modulation": "qpsk", "preamble": preamble})
    list(session.stream(with_noise(clean, 26)))
    visit(page, server, session)
    expect(page.locator("#mse-curve")).to_have_accessible_name(re.compile(f"Marks: latest burst at {starts[-1]:,}$"))


def test_a_lock_that_comes_and_goes_has_one_mark_and_the_start_stays(page, server, client):
    link = {"channel": "proakis-c", "snr_db": 2, "complex_samples": True, "symbol_rate": None}
    session = client.create({"retrain": True, "training_symbols": 500}, link, running=False)
    run_for(session, 300_000)
    visit(page, server, session)
    curve = page.locator("#mse-curve")
    expect(curve).to_have_accessible_name(re.compile(r"Marks: locked at \d{1,3}; .*lock comes and goes"))
    assert curve.get_attribute("aria-label").count(";") < 10
    expect(page.locator("#lock")).not_to_have_attribute("data-tone", "good")


def test_a_bad_ber_is_never_green_and_the_page_says_what_to_press(page, server, client):
    session = client.create(link={"snr_db": 20, "symbol_rate": 100_000}, running=False)
    lock, note = page.locator("#lock"), page.locator("#lock-note")
    visit(page, server, session)
    run_for(session, 5000)
    expect(lock).to_have_attribute("data-tone", "good")

    session.update(link={"channel": [-0.3482, -0.8704, -0.3482]})  # which nothing in the samples shows
    run_for(session, 10_000)
    expect(lock).to_have_text("False lock")
    expect(note).to_have_text("press Training")
    session.update(mode="training")
    run_for(session, 20_000)
    expect(lock).to_have_attribute("data-tone", "good")

    session.update(link={"channel": [0] * 200 + [1]})  # far beyond the equalizer's reach
    run_for(session, 20_000)
    expect(note).to_have_text("ease the link, or Reset")
    session.update(link={"channel": [0] * 20 + [1]})
    run_for(session, 10_000)
    session.update(link={"channel": "paper"})
    run_for(session, 20_000)
    expect(lock).to_have_attribute("data-tone", "good")


def test_once_known_symbols_stop_the_recent_ber_is_the_estimate(page, server, client):
    session, (samples, labels) = client.create(), Link(snr_db=14).generate(40_000)
    visit(page, server, session)
    list(session.stream([(samples[:30_000], labels[:2000])]))
    metrics = session.refresh().metrics
    assert metrics.recent_ber > 10 * metrics.estimated_ber
    for _ in "live", "late":
        expect(page.locator("#symbols")).to_have_text("30,000")
        expect(page.locator("#recent-ber-note")).to_have_text("estimated")
        assert number(page, "#recent-ber") == pytest.approx(metrics.estimated_ber, rel=0.06)
        expect(page.locator("figure:has(#ber-curve) output")).to_contain_text("estimated")
        page.reload()
    list(session.stream([(samples[30_000:], labels[30_000:])]))
    expect(page.locator("#symbols")).to_have_text("40,000")
    expect(page.locator("#recent-ber-note")).to_have_text(re.compile("estimated .+"))


def test_two_polarisations_have_large_pictures_and_a_ber_each(page, server, client):
    texts = record_texts(page)
    session = client.create(link={"modulation": "qpsk", "inputs": 2, "outputs": 2, "snr_db": 12}, running=False)
    session.update(link={"symbol_rate": 50_000})
    run_for(session, 10_000)
    visit(page, server, session)
    expect(page.locator("#fading")).to_be_disabled()
    for width in 1280, 360:
        page.set_viewport_size({"width": width, "height": 800})
        for index, output in enumerate(session.refresh().metrics.outputs):
            scope = f"#equalized-panel canvas:nth-child({index + 1})"
            wait_for(lambda: page.locator(scope).evaluate(FITS_ITS_BOX) and texts(scope))  # noqa: B023
            assert page.locator(scope).evaluate(DRAWN_WIDTH) >= 150
            (caption,) = (each for each in texts(scope) if "BER" in each["text"])
            assert number_in(caption["text"].split("BER")[1]) == pytest.approx(output.recent_ber, rel=0.06)
            assert caption["width"] <= page.locator(scope).bounding_box()["width"]


def test_labels_of_three_digits_stand_apart(page, server, client):
    texts = record_texts(page)
    session = client.create({"modulation": "256qam"})
    list(session.stream([Link(modulation="256qam", snr_db=40).generate(3000)]))
    visit(page, server, session)
    labels = wait_for(lambda: [each for each in texts("#decisions") if each["text"].isdigit()])
    assert max(len(label["text"]) for label in labels) == 3
    for one, other in itertools.combinations(labels, 2):
        assert one["y"] != other["y"] or abs(one["x"] - other["x"]) >= (one["width"] + other["width"]) / 2 + 5
