import os
import shutil
from functools import partial

import pytest
from playwright.sync_api import expect, sync_playwright

from onceflow.api import handle
from onceflow.dashboard.server import serve
from onceflow.testing import local
from tests.dashboard.shop import Shop

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]
PATIENCE_MS = 20_000


@pytest.fixture(scope="module")  # Playwright keeps an event loop running, which tests of async code must not meet
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("the dashboard's tests need chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        context = browser.new_context(viewport={"width": 1280, "height": 900}, timezone_id="UTC")
        context.set_default_timeout(PATIENCE_MS)
        yield context
        browser.close()


@pytest.fixture
def tab(browser):
    with browser.new_page() as opened:
        yield opened


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def stack(shop):
    with local(shop.app, start="2027-01-02T10:00:00Z") as running:
        yield running


@pytest.fixture
def server(stack):
    with serve(partial(handle, stack.client), title="shop", identity="night-operator") as listening:
        yield listening


@pytest.fixture
def page(server, tab):
    """Fails the test if a script throws, breaks the content policy, or asks another server for anything."""
    faults = []
    tab.on("pageerror", lambda error: faults.append(error.stack or error.message))
    tab.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    tab.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
    yield tab
    assert not faults


@pytest.fixture
def visit(page, server):
    return lambda route="/": page.goto(f"{server.url}/#{route}")
