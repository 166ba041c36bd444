"""A real `amp broker serve`, and the Chromium on PATH to look at it."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.broker.support import Served

PATIENCE_MS = 15_000

expect.set_options(timeout=PATIENCE_MS)


# Not for the session: while Playwright runs, no other test could start an event loop.
@pytest.fixture(scope="package")
def profile():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("the console's tests need chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])
        context = browser.new_context(viewport={"width": 1100, "height": 700})
        context.set_default_timeout(PATIENCE_MS)
        context.new_page()  # keeps the window open, as a new one costs more than most tests
        yield context


@pytest.fixture(scope="package")
def broker(profile, tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    served = Served(folder / "broker.db", folder / "broker.log")
    yield served
    served.close()


@contextmanager
def tab(profile):
    """A script error, or anything the CSP had to block, fails the test."""
    page, faults = profile.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    yield page
    page.close()
    assert not faults


@pytest.fixture
def page(profile, broker):
    """A tab with no site data."""
    with tab(profile) as page:
        site_data = {"origin": broker.url, "storageTypes": "cookies,local_storage"}
        profile.new_cdp_session(page).send("Storage.clearDataForOrigin", site_data)
        yield page


@pytest.fixture
def second_tab(profile, page):
    with tab(profile) as second:
        yield second


@pytest.fixture
def copied(page):
    """Click a button, and return what is on the clipboard then."""

    def copied(button):
        page.context.grant_permissions(["clipboard-read"])
        button.click()
        return page.evaluate("navigator.clipboard.readText()")

    return copied


@pytest.fixture
def downloaded(page):
    """Click a button, and return the name and the bytes of the file that the browser saved."""

    def downloaded(button):
        with page.expect_download() as download:
            button.click()
        return download.value.suggested_filename, download.value.path().read_bytes()

    return downloaded


@pytest.fixture
def alice(broker):
    return broker.agent("alice")


@pytest.fixture
def bob(broker):
    return broker.agent("bob")


@pytest.fixture
def visit(page, broker):
    """Open the console as an agent's owner, at the list or at one of that agent's channels."""

    def visit(agent, token=None):
        cookie = {"name": "session_token", "value": broker.operator(agent).token}
        page.context.add_cookies([{**cookie, "url": broker.url}])
        page.goto(f"{broker.url}/#{agent.channel(token)['id']}" if token else broker.url)
        expect(page.locator("#chat" if token else "#app")).to_be_visible()

    return visit
