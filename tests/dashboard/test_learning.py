"""The page shows what has been learnt: the channel, and what the network takes out."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from dashboard.reading import QUICK, button, coloured, expect_in_force, number, number_in, run_for, visit
from servers import wait_for
from unsmear import Link
from unsmear.link.settings import CHANNELS


def plotted(page, canvas):
    """The learnt and the true points that a plot's description gives, each as heights by their places."""
    halves = page.locator(canvas).get_attribute("aria-label").split("True")
    found = (re.findall(r"(\S+)(?: dB)? at ([^\s,]*\d)", half) for half in halves)
    return [{number_in(place): number_in(height) for height, place in points} for points in found]


def shows_taps(page, taps):
    return all(
        {delay: found.get(delay) for delay in taps} == pytest.approx(taps, abs=0.03)
        for found in plotted(page, "#taps-plot")
    )


def test_the_learnt_channel_follows_the_true_one(page, server, client):
    visit(page, server, client.create({"retrain": True}, QUICK | {"channel": [0.8, 0, -0.4]}))
    wait_for(lambda: shows_taps(page, {0: 0.8, 2: -0.4}))
    button(page, "paper").click()
    wait_for(lambda: shows_taps(page, dict(enumerate(CHANNELS["paper"]))))
    _, true = plotted(page, "#response-plot")
    theory = 20 * np.log10(abs(np.fft.rfft(CHANNELS["paper"], 4)[::2]))
    assert true == pytest.approx({0: theory[0], 0.5: theory[1]}, abs=0.1)
    for canvas in "#taps-plot", "#response-plot":
        assert coloured(page, canvas) > 100


def test_pushed_samples_show_the_learnt_channel_alone_with_its_frequencies_the_right_way_round(page, server, client):
    session = client.create({"modulation": "qpsk"})
    visit(page, server, session)
    expect(page.locator("#channel-note")).to_have_text("nothing learnt yet")
    list(session.stream([Link(channel=[2, 1j], modulation="qpsk", snr_db=30).generate(4000)]))
    expect(page.locator("#symbols")).to_have_text("4,000")
    expect(page.locator("#channel-note")).to_have_text(re.compile(r"^\d taps learnt$"))
    learnt, true = plotted(page, "#response-plot")
    assert (list(learnt), true) == (pytest.approx([0.25, -0.25], abs=0.03), {})
    assert list(learnt.values()) == pytest.approx([20 * np.log10(3), 0], abs=0.3)


def test_the_network_wakes_when_distortion_is_chosen(page, server, client):
    session = client.create(link={"snr_db": 20, "symbol_rate": 50_000}, running=False)
    run_for(session, 5000)
    visit(page, server, session)
    expect(page.locator("#network")).to_have_text("Resting")
    expect(page.locator("#network-curve")).to_be_hidden()
    expect(button(page, "amplifier")).to_be_disabled()
    button(page, "cubic").click()
    expect_in_force(page, "distortion", "cubic")
    run_for(session, 30_000)
    gain = session.refresh().metrics.network_gain_db
    assert gain > 1
    expect(page.locator("#network")).to_have_text(f"{gain:.1f} dB")
    wait_for(lambda: coloured(page, "#network-curve canvas") > 100)
    expect(page.locator("#mse-curve")).to_have_accessible_name(re.compile("cubic at"))


def test_the_default_wins_the_race_on_a_distorting_link(page, server, client):
    visit(page, server, client.create())
    button(page, "Race on a distorting link").click()
    expect(page.locator("#racers button")).to_have_text(["Default", "Sequence"])
    page.get_by_label("Symbols a second").select_option("20000")
    wait_for(lambda: number(page, "#symbols") > 40_000)
    default, sequence = map(number_in, page.locator("#racers td:nth-child(5)").all_inner_texts())
    assert 1.5 * default < sequence
    assert number(page, "#network") > 1
    button(page.locator("#racers"), "Sequence").click()
    expect(page.locator("#network")).to_be_hidden()
