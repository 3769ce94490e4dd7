"""Making sessions and races, and the list of them."""

import re

from playwright.sync_api import expect

from dashboard.reading import QUICK, answer, button, coloured, expect_in_force, expect_live, open_form, run_for, visit
from servers import wait_for
from unsmear import Equalizer, Link

PAPER = {"preset": "paper", "training_symbols": 10_000}


def converged_after(rule):
    equalizer, link = Equalizer(**PAPER, rule=rule), Link(channel="paper", snr_db=20)
    while not (equalizer.metrics.symbols and equalizer.metrics.mse <= 0.1):
        equalizer.process(*link.generate(1))
    return f"{equalizer.metrics.symbols:,}"


def test_the_papers_race_has_sessions_of_its_own_and_exact_figures(page, server, client):
    body = {"name": "AECBP", "equalizer": PAPER, "link": {"snr_db": 9}, "while_watched": True, "running": False}
    namesake = client.session(server.http.post("/v1/sessions", json=body).json()["id"])
    before, exact = namesake.info, [converged_after("aecbp"), converged_after("bp")]
    figures = page.locator("#racers td:nth-child(3)")
    visit(page, server, namesake)
    button(page, "Race AECBP against BP").click()
    expect(figures).to_have_count(2)
    page.get_by_label("Symbols a second").select_option("20000")
    expect(figures).to_have_text(exact)
    page.get_by_label("Symbols a second").select_option("200000")  # in other blocks
    button(page, "Reset").click()
    with page.expect_response("**/convergence"):
        assert "“AECBP” and “Plain BP”" in answer(page, "Reset")
    expect(figures).to_have_text(exact)

    _, _, plain = client.sessions()
    plain.load_state(Equalizer().to_bytes())
    expect(page.locator("#racers td:nth-child(2)").last).to_contain_text("mlp")
    expect(figures.last).to_contain_text("≤")
    button(page, "Race AECBP against BP").click()
    expect(page.locator("#racers td:nth-child(2)")).to_have_text(["paper’s network, AECBP", "paper’s network, BP"])
    assert namesake.refresh() == before
    assert plain.refresh().equalizer.preset is None

    button(page.locator("#racers"), "Plain BP").click()
    expect(page.locator("#title")).to_contain_text("Plain BP")
    page.get_by_role("slider", name="SNR").fill("15")
    wait_for(lambda: [session.info.link.snr_db for session in client.sessions()] == [9, 20, 20, 15, 15])
    page.foreseen.append("422")
    button(page, "Blind").click()
    expect(page.locator("#notice")).to_contain_text(re.compile("“(AECBP|Plain BP)”: .* no blind mode"))
    expect_in_force(page, "mode", "Auto")


def test_the_race_shows_the_servers_figure_though_no_point_of_the_curve_reaches_it(page, server, client):
    def relay(socket):  # as when the MSE dips below 0.1 only between two points
        socket.connect_to_server().on_message(lambda text: socket.send(re.sub(r'"mse":[^,]+', '"mse":0.11', text)))

    near, far = (client.create(link=QUICK | {"snr_db": snr_db}, running=False) for snr_db in (18, 0))
    page.route_web_socket("**/watch", relay)
    visit(page, server, near, far)
    figures = page.locator("#racers td:nth-child(3)")
    for _ in range(2):
        expect(figures).to_have_text(["not yet"] * 2)
        for session in near, far:
            run_for(session, 1000)
        exact = server.http.get(f"/v1/sessions/{near.id}/convergence").json()["symbols"]
        expect(figures).to_have_text([f"{exact:,}", "not yet"])
        far.update(link={"snr_db": 1 - far.info.link.snr_db})
        run_for(far, 100)
        expect(figures.last).to_have_text(re.compile(r"> [\d,]+"))
        near.reset(), far.reset()


def test_a_race_is_one_row_that_opens_whole_and_says_when_its_links_differ(page, server, client):
    page.set_viewport_size({"width": 360, "height": 640})
    visit(page, server, client.create(name="Alone"))
    rows, note = page.locator("#sessions a"), page.locator("#race-note")
    for count in 2, 3:
        page.wait_for_timeout(1000)  # the times in the list are in seconds
        button(page, "Race AECBP against BP").click()
        expect(rows).to_have_count(count)
        expect(page.locator("#race")).to_be_in_viewport(ratio=1)
    expect(rows.locator("span")).to_have_text(["AECBP against Plain BP"] * 2 + ["Alone"])
    assert len(set(rows.all_inner_texts())) == 3
    expect(note).to_be_hidden()

    _, first, second, *_ = client.sessions()
    second.update(link={"snr_db": 5, "symbol_rate": 100})
    rows.nth(1).click()
    expect(note).to_have_text("Not a fair race: the links differ in snr_db.")
    assert page.url.endswith(f"#session={first.id}&session={second.id}")
    expect(rows.nth(1)).to_contain_text("links differ")
    page.get_by_role("slider", name="SNR").fill("12")
    expect(note).to_be_hidden()

    button(page, "Delete AECBP against Plain BP").last.click()
    assert "Delete “AECBP” and “Plain BP”?" in answer(page, "Delete")
    expect(page.locator("#title")).to_contain_text("Demo")
    assert not {first.id, second.id} & {session.id for session in client.sessions()}


def test_the_rest_of_a_race_stay_when_an_entrant_is_deleted(page, server, client):
    a, _, _, d = sessions = [client.create(link=QUICK, name=name, running=False) for name in "ABCD"]
    racers = page.locator("#racers button")
    visit(page, server, *sessions)
    button(page, "Delete B").click()
    answer(page, "Delete")
    expect(racers).to_have_text(["A", "C", "D"])
    a.delete()  # by somebody else
    expect(racers).to_have_text(["C", "D"])
    expect(page.locator("#notice")).to_contain_text("“A” has been deleted")

    page.foreseen.append("404")
    visit(page, server, a, d)  # from a bookmark
    expect(page.locator("#title")).to_contain_text("D ·")
    expect_live(page)
    d.delete()
    expect(page.locator("#notice")).to_contain_text("demo instead")
    expect(page.locator("#title")).to_contain_text("Demo")


def test_the_oldest_of_many_sessions_can_be_found(page, server, client):
    oldest, *_, newest = [client.create(name=f"Bench ({number})") for number in range(105)]
    listed = page.locator("#sessions a span")
    visit(page, server, newest)
    for _ in range(2):
        button(page, "Show more of 105").click()
    expect(listed).to_have_count(105)
    page.get_by_label("Search").fill(oldest.id)
    expect(listed).to_have_text(["Bench (0)"])
    page.get_by_label("Search").fill("(1) bENCH")
    listed.click()
    expect(page.locator("#title")).to_contain_text("Bench (1)")


def test_the_form_makes_two_polarisations_and_each_output_has_a_constellation(page, server, client):
    plain = client.create(link=QUICK)
    visit(page, server, plain)
    open_form(page)
    for key, text in ("modulation", "qpsk"), ("inputs", "2"), ("outputs", "2"):
        page.locator(f"#shared-fields [name={key}]").fill(text)
    button(page, "Create").click()
    expect(page.locator("#title")).to_contain_text("QPSK, 2 in, 2 out")
    expect(page.locator("#lock")).to_have_text("Locked")
    expect(page.locator("#received-panel canvas")).to_have_count(2)
    for output in 1, 2:
        scope = f"#equalized-panel canvas:nth-child({output})"
        expect(page.locator(scope)).to_have_accessible_name(re.compile(f"output {output} · 1\\d\\.\\d dB"))
        assert coloured(page, scope) > 200
    visit(page, server, plain)
    expect(page.locator("#equalized-panel canvas")).to_have_count(1)
