"""Controls show the server's state, do only what was chosen, and ask before anything is lost."""

import json
import re

import numpy as np
from playwright.sync_api import expect

from dashboard.reading import QUICK, answer, button, expect_in_force, number, visit
from servers import wait_for
from unsmear import Equalizer


def test_arrows_only_move_and_the_chosen_mode_or_channel_alone_applies(page, server, client):
    session, changes = client.create(link=QUICK), []
    page.on("request", lambda request: request.method == "PATCH" and changes.append(request.post_data_json))
    visit(page, server, session)
    button(page, "Auto").focus()
    for key in "ArrowLeft", "ArrowLeft", "ArrowLeft", "Enter":  # past Blind
        page.keyboard.press(key)
    expect(page.locator("#mode-now")).to_have_text("Frozen")
    button(page, "paper").focus()
    for key in "ArrowDown", "ArrowDown", "Space":
        page.keyboard.press(key)
    expect_in_force(page, "channel", "proakis-b")
    button(page, "Pause").press("Enter")
    expect(page.locator("#symbols-note")).to_have_text("paused")
    assert changes == [{"mode": "frozen"}, {"link": {"channel": "proakis-b"}}, {"running": False}]

    session.update(mode="training", running=True, link={"snr_db": 9, "channel": [1, 0.25]})  # by somebody else
    expect_in_force(page, "mode", "Training")
    expect_in_force(page, "channel")
    expect(page.locator("#taps")).to_have_value("1, 0.25")
    expect(page.locator("#snr_db")).to_have_value("9")
    expect(page.locator("#pause")).to_have_text("Pause")
    expect(page.locator("#fading")).to_be_disabled()
    expect(page.locator("#fading-value")).to_have_text("complex only")


def test_the_demos_step_rises_as_its_channel_fades_faster(page, server, client):
    visit(page, server)
    (demo,) = client.sessions()
    demo.update(link={"symbol_rate": 50_000})
    slider, note = page.locator("#fading"), page.locator("#recent-ber-note")
    expect(page.locator("#fading-value")).to_have_text("off")
    expect(note).to_contain_text("optimum")

    def settled_step():
        settled = demo.refresh().samples + 30_000
        wait_for(lambda: number(page, "#symbols") > settled)
        return wait_for(lambda: number(page, "figure:has(#step-curve) output"))  # a burst of errors pauses learning

    steady = settled_step()
    slider.fill("-3")
    wait_for(lambda: demo.refresh().link.fading == 1e-3)
    assert settled_step() > 2 * steady
    wait_for(lambda: demo.refresh().metrics.recent_ber < 0.1)
    expect(note).to_contain_text("estimated")
    expect(page.locator("#mse-curve")).to_have_accessible_name(re.compile("fading 1.0e−3 at"))

    slider.press("Home")
    expect(page.locator("#fading-value")).to_have_text("off")
    wait_for(lambda: demo.refresh().link.fading is None)


def test_the_taps_shown_are_in_force_or_are_marked_as_not_applied(page, server, client):
    session = client.create(link=QUICK, running=False)
    visit(page, server, session)
    taps, note = page.get_by_label("Own taps"), page.locator("#taps-note")

    def enter(text):
        taps.fill(text)
        expect(note).to_contain_text("Not applied")
        taps.press("Enter")

    for _ in range(2):
        enter("[1; 0.5]")
        expect(taps).to_have_value("1, 0.5")
        expect(note).to_be_hidden()
        assert session.refresh().link.channel == (1, 0.5)
        button(page, "proakis-a").click()
        expect_in_force(page, "channel", "proakis-a")
        expect(taps).to_have_value("")

    page.foreseen.append("422")
    for text, complaint in {
        "0,3, 0,9": "“0,3” could have a decimal comma",
        "1 0.3+0.2i": "tap 2 is complex",
        "0 0": "refused",
    }.items():
        enter(text)
        expect(note).to_contain_text(complaint)
        expect(taps).to_have_value(text)
    expect(page.locator("#notice")).to_contain_text("not all zero")
    assert session.refresh().link.channel == "proakis-a"

    enter(taps.get_attribute("placeholder").removeprefix("such as "))
    wait_for(lambda: session.refresh().link.channel == (0.3, 0.9, 0.2))


def test_pasted_taps_keep_their_rows_and_are_read_back_before_they_apply(page, server, client):
    visit(page, server, client.create(link=QUICK, running=False))
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    taps = page.get_by_label("Own taps")
    for text, reading in {
        "np.array([0.6, 0.8])": "press Enter for 2 taps: 0.6, 0.8",
        "0.8 0.5\n0.3 0.2\n": "several columns",
        "0.8\n0.3\n0.1\n": "press Enter for 3 taps: 0.8, 0.3, 0.1",
    }.items():
        page.evaluate("text => navigator.clipboard.writeText(text)", text)
        taps.clear()
        taps.press("Control+V")
        expect(page.locator("#taps-note")).to_contain_text(reading)


def test_a_gesture_on_a_slider_is_one_change_and_nobody_else_moves_it_meanwhile(page, server, client):
    session, changes = client.create(link=QUICK | {"complex_samples": True}), []
    page.on("request", lambda request: request.method == "PATCH" and changes.append(request.post_data_json))
    page.clock.install()
    visit(page, server, session)
    slider, marks = page.get_by_role("slider", name="SNR"), page.locator("#mse-curve")
    page.clock.pause_at(page.evaluate("Date.now() / 1000") + 1)  # so that a slow machine makes no pauses
    for _ in range(8):
        slider.press("ArrowLeft")
        page.clock.run_for(200)
    page.clock.resume()
    expect(marks).to_have_accessible_name(re.compile("SNR 12.0 dB"))
    assert changes == [{"link": {"snr_db": 12}}]

    box = slider.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.down()
    session.update(link={"snr_db": 30, "fading": 1e-5})  # by somebody else
    expect(page.locator("#fading")).to_have_attribute("aria-valuetext", "1.0e−5")
    expect(slider).to_have_value("20")
    page.mouse.move(box["x"] + box["width"] / 2, 0)
    page.mouse.up()
    wait_for(lambda: session.refresh().link.snr_db == 20)
    session.update(link={"snr_db": 30, "fading": None})
    expect(slider).to_have_value("30")
    expect(page.locator("#fading")).to_have_attribute("aria-valuetext", "off")


def test_a_banner_moves_no_control(page, server, client):
    visit(page, server, client.create(link=QUICK, running=False))
    for width in 1280, 360:
        page.set_viewport_size({"width": width, "height": 800})
        button(page, "Reset").click()
        before = page.locator("#pause").bounding_box()
        answer(page, "Reset")
        expect(page.locator("#notice")).to_be_in_viewport(ratio=1)
        assert page.locator("#pause").bounding_box() == before
        button(page, "Dismiss").click()


def test_taps_are_read_as_people_write_them_or_refused_by_their_place(page, server, client):
    real, both = [0.3, -0.9, 2e-3], np.array([0.3 + 0.2j, 1, -0.5j])
    pairs = [[0.3, 0.2], 1, [0, -0.5]]
    taken = dict.fromkeys(["0.3 −0.9 2E-3", ".3;-.9;.002", "0.3,-0.9,0.002,", "0.3\t-0.9\t0.002", str(real)], real)
    taken |= dict.fromkeys(["0.3\r\n-0.9\r\n0.002\r\n", json.dumps(real, indent=2), "[0.3, -0.9,\n 0.002]"], real)
    taken |= dict.fromkeys([f"np.array({real})", f"array({real}, dtype=float32)"], real)
    taken |= dict.fromkeys([str(np.array(real)), repr(np.array(real)), str(tuple(real))], real)
    taken |= dict.fromkeys([repr(both), str(both.tolist()), json.dumps(pairs)], pairs)
    taken |= {"[0.3 + 0.2i; 1; -0.5I]": pairs, "1, 2, 1": [1, 2, 1], "1,0,0.5": [1, 0, 0.5], "j 1-j": [[0, 1], [1, -1]]}
    refused = {
        "0,3, 0,9": "“0,3” could have a decimal comma",
        "0.5; 0,9": "“0,9”",
        ",3; ,9": "“,3”",
        "1, , 2": "tap 2 is empty",
        "(0.8, 0.5), (0.3, -0.2)": "lists within a list",
        "[(0.8, 0.5), (0.3, -0.2)]": "lists within a list",
        "[0.8, 0.5], [0.3, -0.2]": "lists within a list",
        "np.array([[0.8, 0.5], [0.3, -0.2]])": "lists within a list",
        "0.8\t0.5\n0.3\t-0.2": "several columns",
        "0.8\t0.5 0.3\t0.2": "several columns",
        "0.8,0.5\r\n0.3,-0.2": "several columns",
        "[0.8 -0.5; 0.3 -0.2]": "tap 1, “0.8 -0.5”",
        "1, two": "tap 2, “two”",
        "1, nan": "tap 2, “nan”",
        "1 1e999": "tap 2, “1e999”",
        "0.3 - 0.2": "tap 1, “0.3-0.2”",
        "1 -0.5j": "tap 2, “-0.5j”, could be part of the one before",
        "[]": "there is no tap",
    }
    visit(page, server, client.create())
    read = """async texts => {
        const { readNumbers } = await import("/static/numbers.js");
        return texts.map(text => { try { return readNumbers(text, "tap"); } catch (error) { return error.message; } });
    }"""
    assert dict(zip(taken, page.evaluate(read, list(taken)), strict=True)) == taken
    for complaint, message in zip(refused.values(), page.evaluate(read, list(refused)), strict=True):
        assert complaint in message


def test_a_pushed_session_says_how_to_feed_it_and_asks_before_its_state_is_lost(page, server, client):
    session = client.create(name="Receiver")
    visit(page, server, session)
    expect(page.locator("#symbols-note")).to_have_text("no stream")
    expect(page.locator("#link")).to_be_hidden()
    expect(page.locator("#session-id")).to_have_text(session.id)
    exec(page.inner_text("#python"), {})
    expect(page.locator("#ber-note")).to_contain_text("in 18,000 bits")

    def upload(state):
        page.set_input_files("#state-file", {"name": "saved", "mimeType": "text/plain", "buffer": state})

    with page.expect_download() as download:
        button(page, "Download").click()
    upload(Equalizer(modulation="16qam").to_bytes())
    assert "modulation: bpsk → 16qam" in answer(page, "Cancel")
    button(page, "Reset").click()
    assert "Reset “Receiver”?" in answer(page, "Cancel")
    upload(b"not a state, but long enough")
    expect(page.locator("#notice")).to_contain_text("“saved” is not a saved equalizer")
    assert session.refresh().metrics.symbols == 20_000

    button(page, "Reset").click()
    answer(page, "Reset")
    expect(page.locator("#notice")).to_contain_text("Reset “Receiver”.")
    expect(page.locator("#symbols")).to_have_text("0")
    upload(download.value.path().read_bytes())
    assert "Its settings stay the same" in answer(page, "Replace")
    expect(page.locator("#notice")).to_contain_text("Loaded “saved” into “Receiver”.")
    expect(page.locator("#symbols")).to_have_text("20,000")

    frozen = Equalizer.from_bytes(download.value.path().read_bytes())
    frozen.set_mode("frozen")
    upload(frozen.to_bytes())
    assert "mode: auto → frozen" in answer(page, "Cancel")
    with session.connect():
        button(page, "Delete Receiver").click()
        assert "A program is streaming on it now" in answer(page, "Cancel")


def test_the_python_to_feed_a_session_runs_as_it_stands_whatever_its_signal(page, server, client):
    qpsk = {"modulation": "qpsk"}
    for settings in [
        {"modulation": [[1, 1], [-1, 1], [1, -1], [-1, -1]], "priors": [0.25] * 4},
        qpsk | {"samples_per_symbol": 2},
        qpsk | {"inputs": 2, "outputs": 2},
        {"sample_rate": 4, "symbol_rate": 1},
    ]:
        session = client.create(settings)
        visit(page, server, session)
        expect(page.locator("#python")).to_contain_text(session.id)
        exec(page.inner_text("#python"), {})
        assert session.refresh().samples >= 20_000
        assert "sample_rate" in settings or session.info.metrics.ber < 1e-3
