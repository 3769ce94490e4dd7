import pytest
from playwright.sync_api import expect

from programs import chromium
from servers import Server
from unsmear_client import Client

PATIENCE_MS = 120_000  # the first use of an equalizer compiles it


@pytest.fixture(scope="package")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def client(server):
    with Client(server.url) as connected:
        yield connected
        for session in connected.sessions():
            session.delete()


@pytest.fixture
def page(browser, client):
    """A page that must log no error, except those that contain a text in its list `foreseen`."""
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        opened, errors = context.new_page(), []
        opened.foreseen = ["willReadFrequently"]  # Chromium's advice on the tests' own reading of pixels
        opened.set_default_timeout(PATIENCE_MS)
        opened.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))
        opened.on("pageerror", lambda error: errors.append(error.stack))
        yield opened
    assert [error for error in errors if not any(text in error for text in opened.foreseen)] == []
