"""Opening the dashboard and reading it, as a user does."""

import re

import numpy as np
from playwright.sync_api import expect

from servers import wait_for

QUICK = {"snr_db": 16, "symbol_rate": 20_000}


def visit(page, server, *sessions):
    page.goto(f"{server.url}/#{'&'.join(f'session={session.id}' for session in sessions)}")
    expect_live(page)


def expect_live(page):
    expect(page.locator("#connection")).to_have_text("Live")
    expect(page.locator("#reset")).to_be_enabled()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def answer(page, verb):
    """Answer the page's question, and give its words."""
    question = page.locator("#question")
    expect(question).to_be_visible()
    words = question.inner_text()
    button(question, verb).click()
    return words


def expect_in_force(page, group, *names):
    expect(page.locator(f"#{group} [aria-pressed=true]")).to_have_text(list(names))


def number_in(text):
    """The first figure in a text, or NaN."""
    found = re.search(r"-?\d[\d.]*(e-?\d+)?", text.replace("\N{MINUS SIGN}", "-").replace(",", ""))
    return float(found[0]) if found else np.nan


def number(page, selector):
    return number_in(page.inner_text(selector))


def coloured(page, selector):
    """How many pixels of a canvas have a strong colour, as a trace has and axes have not."""
    return page.locator(selector).evaluate("""canvas => {
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return data.filter((red, at) => at % 4 === 0 && Math.abs(red - data[at + 1]) > 60).length;
    }""")


def ber_captions(page):
    """What the BER curve's caption says as the pointer crosses it."""
    return page.locator("#ber-curve .u-over").evaluate("""async plot => {
        const [box, caption] = [plot.getBoundingClientRect(), plot.closest("figure").querySelector("output")];
        const texts = new Set();
        plot.dispatchEvent(new MouseEvent("mouseenter"));
        for (let clientX = box.left + 2; clientX < box.right; clientX += 2) {
            plot.dispatchEvent(new MouseEvent("mousemove", { clientX, clientY: box.top + 9, movementX: 2 }));
            texts.add(caption.textContent);
        }
        return [...texts];
    }""")


def open_form(page, entrants=1):
    page.get_by_role("button", name="New session").click()
    for _ in range(entrants - 1):
        page.get_by_role("button", name="Add an equalizer").click()
    return [page.locator(".entrant").nth(index) for index in range(entrants)]


def run_for(session, symbols):
    """Let a link send so many more, and pause it."""
    end = session.update(running=True).samples + symbols
    wait_for(lambda: session.refresh().samples >= end)
    session.update(running=False)


def record_texts(page):
    """Keep what canvases write from now on. Gives a function for the latest picture's texts, each with its extent."""
    page.add_init_script("""{
        const pens = CanvasRenderingContext2D.prototype, { fillText, reset } = pens;
        pens.reset = function () { this.canvas.texts = []; reset.call(this); };
        pens.fillText = function (text, x, y, ...more) {
            this.canvas.texts?.push({ text, x, y, width: this.measureText(text).width });
            fillText.call(this, text, x, y, ...more);
        };
    }""")
    return lambda selector: page.locator(selector).evaluate("canvas => canvas.texts ?? []")
