"""The form for new sessions takes what the service takes, and points to what it refuses."""

import re

from playwright.sync_api import expect

from dashboard.reading import button, open_form, visit
from unsmear import Equalizer


def fill_folded(box, key, text):
    box.locator("summary").click()
    box.locator(f"[name={key}]").fill(text)
    box.locator("summary").click()


def test_the_form_points_to_its_errors_and_tells_entrants_apart(page, server, client):
    name, problem = '<img src=x onerror="document.title=1"> & "co"', page.locator("#create-problem")
    visit(page, server, client.create())
    first, second, third, _, _ = open_form(page, entrants=5)
    first.get_by_label("name").fill(name)
    expect(first.get_by_label("detector").locator("option")).to_have_text(["default", "trellis", "slicer"])
    page.locator("#link-fields [name=channel]").fill("[0.3 0.9]")
    page.foreseen.append("422")

    def expect_blamed(box, key, words):
        button(page, "Create").click()
        expect(problem).to_contain_text(words)
        expect(problem).to_be_in_viewport()
        expect(box.locator(f"[name={key}]")).to_be_focused()
        expect(box.locator(f"[name={key}]")).to_be_in_viewport()
        expect(page.locator("[aria-invalid]")).to_have_count(1)
        return box.locator(f"[name={key}]")

    fill_folded(page.locator("#link-fields"), "carrier_offset", "7")
    expect_blamed(page.locator("#link-fields"), "carrier_offset", "Link: carrier_offset").fill("")
    fill_folded(second, "seed", "-1")
    expect_blamed(second, "seed", "Equalizer 2: seed").fill("1")
    third.get_by_label("rule").select_option("cma")
    expect_blamed(third, "rule", "Equalizer 3: rule cma does not suit").select_option("")
    fill_folded(third, "initial_taps", "0 x")
    taps = [0] * (Equalizer().settings.taps - 1) + [1]
    expect_blamed(third, "initial_taps", "Equalizer 3: initial_taps: value 2, “x”").fill(" ".join(map(str, taps)))
    fill_folded(first, "dispersion", "17")
    expect_blamed(first, "dispersion", "Equalizer 1: a simulated link gives one sample a symbol").fill("")
    shared = page.locator("#shared-fields")
    shared.get_by_label("modulation").fill("-1, 1, 1")
    expect_blamed(shared, "modulation", re.compile("^modulation: the points of [^;]* coincide$")).fill("qam17")
    expect_blamed(shared, "modulation", re.compile("^modulation: use one of")).fill("")
    assert len(client.sessions()) == 1

    button(page, "Create").click()
    names = [name, "seed 1", re.compile("^initial_taps 0,0"), "default (4)", "default (5)"]
    expect(page.locator("#racers button")).to_have_text(names)
    for place in "#title", "#sessions":
        expect(page.locator(place)).to_contain_text(name)
    assert (page.locator("img").count(), page.title()) == (1, "unsmear")
    made = [session.info for session in client.sessions()[1:]]
    assert {info.link.channel for info in made} == {(0.3, 0.9)}
    assert made[2].equalizer.initial_taps == tuple(taps)


def test_cancel_leaves_no_session_and_lets_a_new_form_be(page, server, client):
    watched, held = client.create(), []
    visit(page, server, watched)
    page.route("**/v1/sessions", lambda route: held.append(route) if route.request.post_data else route.continue_())
    open_form(page, entrants=2)
    button(page, "Create").click()
    expect(button(page, "Compiling…")).to_be_disabled()
    button(page, "Cancel").click()
    (entrant,) = open_form(page)
    entrant.get_by_label("name").fill("Second thoughts")
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        held[0].continue_()

    assert ([session.id for session in client.sessions()], len(held)) == ([watched.id], 1)
    expect(entrant.get_by_label("name")).to_have_value("Second thoughts")
    expect(button(page, "Create")).to_be_enabled()
    assert page.url.endswith(watched.id)


def test_the_form_shows_what_it_has_understood_and_outlasts_escape(page, server, client):
    visit(page, server, client.create())
    first, _ = open_form(page, entrants=2)
    modulation, channel = page.get_by_label("modulation"), page.locator("#link-fields [name=channel]")
    modulation.fill("(0.8, 0.5), (0.3, -0.2)")
    expect(modulation).to_have_accessible_description(re.compile("lists within a list"))
    modulation.fill("16-QAM")
    channel.fill("np.array([0.6, 0.8])")
    expect(channel).to_have_accessible_description("2 values: 0.6, 0.8")
    first.get_by_label("name").fill("Kept")

    page.keyboard.press("Escape")
    expect(page.locator("#create")).to_be_hidden()
    open_form(page)
    button(page, "Create").click()
    expect(page.locator("#racers button")).to_have_text(["Kept", "default"])
    link = client.sessions()[-1].info.link
    assert (link.modulation, link.channel) == ("16qam", (0.6, 0.8))
    open_form(page)
    expect(page.locator(".entrant [name=name]")).to_have_value("")
