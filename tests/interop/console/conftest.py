"""The console in Debian's Chromium. A script error, a CSP violation or an alert fails a test."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.interop.browser import CHROMIUM_FLAGS, install_chromium
from tests.support.console import Console
from tests.support.processes import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)


# Not for the session: while it lasts, no other test could run an event loop on this thread.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=install_chromium(), args=CHROMIUM_FLAGS)


@pytest.fixture
def console(bench):
    return Console(bench)


@pytest.fixture
def page(browser, console):
    faults = []

    def on_message(message):
        # The browser logs each refusal, which the page is to handle.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def on_request(request):
        if not request.url.startswith((console.base, "data:", "blob:")):
            faults.append(f"it loaded {request.url}")

    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE * 1000)
        page.on("console", on_message)
        page.on("request", on_request)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: (faults.append("a script ran"), dialog.dismiss()))
        yield page
    assert faults == []


@pytest.fixture
def visit(page, console):
    """Opens a server's page from the overview, and perhaps one of its tabs, and an item there."""

    def visit(tab=None, item=None, server="a"):
        if not page.url.startswith(console.base):
            page.goto(console.address)
        page.locator("#to-overview").click()
        page.locator("tbody").get_by_role("link", name=server, exact=True).click()
        page.locator(".tabs").get_by_role("link", name=tab or "Activity").click()
        if item:
            page.locator(".items").get_by_text(item, exact=True).click()

    return visit
