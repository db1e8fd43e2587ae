"""The web console, in Debian's Chromium. It needs Playwright, which the extra `interop` has."""

import statistics

from tests.benchmarks.figures import Figure, Target, timed
from tests.benchmarks.routes import ENTRY, MCPSUP
from tests.interop.browser import CHROMIUM_FLAGS, install_chromium

SERVERS = 200
NEW_WINDOW = 2000  # ms, in which Chromium sets up a window of its own
# Playwright's own waits look again only after up to half a second.
UNTIL_DRAWN = """async (rows) => {
    do await new Promise(requestAnimationFrame);
    while (document.querySelectorAll("tbody tr").length !== rows);
    await new Promise(requestAnimationFrame);
}"""


def console(routes):
    """From opening the address until all rows are drawn, and a filter has then found one."""
    from playwright.sync_api import sync_playwright

    routes.stdio("mcpsup", routes.config({f"s{one}": ENTRY for one in range(SERVERS)}))
    address = routes.spawn([*MCPSUP, "ui", "--no-browser"]).stdout.readline().decode().strip()

    def use(page):
        page.goto(address)
        page.evaluate(UNTIL_DRAWN, SERVERS)
        page.keyboard.press("/")
        page.keyboard.insert_text(f"s{SERVERS - 1}")
        page.evaluate(UNTIL_DRAWN, 1)

    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=install_chromium(), args=CHROMIUM_FLAGS
        )
        for _ in range(7):
            with browser.new_page() as page:  # with nothing cached
                page.wait_for_timeout(NEW_WINDOW)
                times.append(timed(lambda: use(page)))
    figures = {"median": statistics.median(times), "slowest": max(times)}
    yield Figure(f"Overview of {SERVERS} servers", "ms", figures)
    yield Target("ms until it is usable", figures["median"], at_most=1000)
