"""The web console, in Debian's Chromium. It needs Playwright, which the extra `interop` has."""

import statistics

from tests.benchmarks.figures import Figure, Target, timed
from tests.benchmarks.routes import ENTRY, MCPSUP
from tests.interop.browser import CHROMIUM_FLAGS, install_chromium

SERVERS = 200


def console(routes):
    """From opening the address until a filter has been typed and has found the last server."""
    from playwright.sync_api import sync_playwright

    routes.stdio("mcpsup", routes.config({f"s{one}": ENTRY for one in range(SERVERS)}))
    address = routes.spawn([*MCPSUP, "ui", "--no-browser"]).stdout.readline().decode().strip()

    def use(page):
        page.goto(address)
        page.locator("tbody tr").nth(SERVERS - 1).wait_for()
        page.get_by_label("Filter servers").fill(f"s{SERVERS - 1}")
        assert page.locator("tbody tr").count() == 1

    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=install_chromium(), args=CHROMIUM_FLAGS
        )
        for _ in range(7):
            with browser.new_page() as page:  # with nothing cached
                times.append(timed(lambda: use(page)))
    figures = {"median": statistics.median(times), "slowest": max(times)}
    yield Figure(f"Overview of {SERVERS} servers", "ms", figures)
    yield Target("ms until it is usable", figures["median"], at_most=1000)
