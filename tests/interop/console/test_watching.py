"""The overview, a server's page and its commands, and the console's own states."""

import re
import signal

from playwright.sync_api import expect

from tests.support.console import Console, gallery, serve
from tests.support.processes import send, wait_for


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_the_overview_follows_instances_and_a_server_that_is_killed(bench, page, console):
    page.goto(console.address)
    expect(page.locator("main")).to_contain_text("No mcpsup is running")
    host = serve(bench, a=gallery(bench, restart={"policy": "never"}), b=gallery(bench, "b"))
    expect(page.locator("h1")).to_have_text("All is well")
    expect(page.locator(".instance h2")).to_have_text("test")
    for _ in range(3):
        host.text("a__echo")
    row = page.locator("tbody tr").first
    expect(row).to_contain_text(re.compile(r"aReady3[\d.]+ ms[\d.]+ MB"))
    expect(row.locator("path[d]")).to_have_count(5)  # bars, and two lines with their areas

    host.start("tools/call", name="a__wait")
    wait_for(lambda: bench.calls("wait"))
    send(bench.journal()[0]["pid"], signal.SIGKILL)
    expect(page.locator("h1")).to_have_text("1 server needs attention")
    expect(page).to_have_title("(1) Overview · mcpsup")
    page.locator(".problems").get_by_text("SIGKILL").click()
    crash = page.locator(".timeline > li", has_text="Crashed")
    expect(crash).to_contain_text(re.compile("SIGKILL.*In flightwait.*The gallery is open.*Remedy"))
    press(page, "Start")
    expect(page.locator(".title .state")).to_have_text("Ready")

    host.process.terminate()
    expect(page.get_by_role("alert")).to_contain_text("Its mcpsup has ended")
    successor = serve(bench, a=gallery(bench))
    page.get_by_role("link", name=f"pid {successor.process.pid}").click()
    expect(page.locator(".title .state")).to_have_text("Ready")


def test_the_timeline_names_a_hang_and_a_failed_start(bench, page, visit):
    health = {"interval": 0.2, "timeout": 1}
    broken = bench.entry("b", {"fail": "No module named x"}, restart={"policy": "never"})
    serve(bench, a=gallery(bench, health=health), b=broken)
    send(bench.journal()[0]["pid"], signal.SIGSTOP)
    visit()
    expect(page.locator(".timeline > li", has_text="Hung").first).to_contain_text("no answer")
    visit(server="b")
    expect(page.locator(".timeline")).to_contain_text(
        re.compile("Failed to start.*No module named")
    )
    expect(page.get_by_role("alert")).to_contain_text("Remedy")
    page.keyboard.press("6")
    expect(page.locator(".log li").last).to_be_visible()
    expect(page.get_by_role("log")).to_be_in_viewport(ratio=0.99)


def test_a_selection_in_the_timeline_outlasts_new_entries(bench, page, visit):
    host = serve(bench, a=gallery(bench))
    send(bench.journal()[0]["pid"], signal.SIGKILL)
    visit()
    expect(page.locator(".crumbs")).to_contain_text(f"test, pid {host.process.pid}")
    page.locator(".timeline pre").select_text()
    assert bench.run("stop", "a").returncode == 0
    expect(page.locator(".timeline > li").first).to_contain_text("Stopped")
    assert page.evaluate("getSelection().toString()").strip() == "The gallery is open"


def test_a_server_is_stopped_started_and_restarted_and_its_log_is_followed(bench, page, visit):
    host = serve(bench, a=gallery(bench))
    visit("Logs")
    host.text("a__say", text="\n".join(f"line {number}" for number in range(50)))
    expect(page.get_by_text("line 49")).to_be_in_viewport()
    page.set_viewport_size({"width": 1280, "height": 600})
    host.text("a__say", text="a needle")
    expect(page.get_by_text("a needle")).to_be_in_viewport()
    expect(page.get_by_role("log")).to_contain_text("The gallery is open")
    page.get_by_label("Filter the log").fill("needle")
    expect(page.locator(".log li")).to_have_text([re.compile("stderra needle")])

    host.start("tools/call", name="a__wait")
    wait_for(lambda: bench.calls("wait"))
    press(page, "Stop")
    expect(page.locator(".notice")).to_contain_text("Waiting for 1 running call")
    press(page, "Stop now")
    expect(page.locator(".title .state")).to_have_text("Stopped")
    press(page, "Start")
    expect(page.locator(".title .state")).to_have_text("Ready")
    expect(page.locator(".title .actions")).to_be_focused()
    press(page, "Restart")
    wait_for(lambda: bench.events().count("start") == 3)
    expect(page.locator(".notice")).to_have_count(0)


def test_a_login_is_made_from_the_page(bench, page, visit, remote):
    remote.protected = True
    host = serve(bench, a={"url": remote.url})
    visit()
    expect(page.locator(".title .state")).to_have_text("Needs login")
    press(page, "Log in")
    page.get_by_role("link", name="Continue at 127.0.0.1").click()
    expect(page.locator(".title .state")).to_have_text("Ready")
    assert host.text("a__read") == "read"
    assert remote.seen("GET /authorization")[0].headers["referer"] is None


def test_the_token_leaves_the_address_and_a_lost_console_is_shown(bench, page, console, visit):
    serve(bench, a=gallery(bench))
    page.goto(console.base)
    expect(page.locator("#banner")).to_contain_text("needs the console's token")
    page.goto(console.address)
    visit("Tools", "echo")
    assert console.token not in page.url and page.context.cookies() == []
    page.reload()
    expect(page.locator(".detail h2")).to_have_text("echo")

    page.context.set_offline(True)
    expect(page.locator("#banner")).to_contain_text("Disconnected")
    page.context.set_offline(False)
    expect(page.locator("#banner")).to_be_hidden()
    console.process.terminate()
    expect(page.locator("#connection")).to_have_text("Disconnected")
    console.process.wait()
    again = Console(bench, "--no-browser", "--listen", console.base.rpartition(":")[2])
    expect(page.locator("#connection")).to_have_text("No token")
    page.context.new_page().goto(again.address)
    expect(page.locator("#connection")).to_have_text("Live")


def test_a_frozen_instance_is_marked_while_the_other_stays_live(bench, page, console):
    frozen, other = (serve(bench, f"{one}.json", **{one: gallery(bench, one)}) for one in "ab")
    frozen.process.send_signal(signal.SIGSTOP)
    page.goto(console.address)
    expect(page.locator("h1")).to_have_text("1 instance needs attention")
    other.text("b__echo")
    expect(page.locator("tbody tr", has_text="bReady1")).to_be_visible()


def test_a_tool_is_found_and_called_by_the_keyboard_alone(bench, page, console):
    serve(bench, first=gallery(bench, "b"), second=gallery(bench))
    keys = page.keyboard
    page.goto(console.address)
    expect(page.locator("tbody tr")).to_have_count(2)
    for key in ("j", "ArrowDown", "Enter"):
        keys.press(key)
    expect(page.locator(".timeline")).to_be_visible()
    keys.press("2")
    expect(page.locator(".items")).to_be_visible()
    keys.type("/write\n")
    expect(page.get_by_label("text")).to_be_visible()
    for _ in range(4):  # past the definition, and Form and JSON
        keys.press("Tab")
    keys.type("to do\n")
    expect(page.get_by_role("button", name="Cancel")).to_be_focused()
    keys.press("Tab")
    keys.press("Enter")
    expect(page.get_by_label("Result")).to_contain_text("to do")
    assert bench.calls("write") == [{"text": "to do"}]
    keys.press("Escape")
    keys.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Keyboard")


def test_every_page_fits_a_narrow_window_in_both_themes(bench, page, visit):
    name = "a-server-with-a-name-that-is-much-too-long-for-a-narrow-window"
    host = serve(bench, **{name: gallery(bench, prefix="a")})
    page.set_viewport_size({"width": 360, "height": 700})

    def assert_fits(selector):
        expect(page.locator(selector).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    for tab, item, selector in [
        ("Activity", None, ".timeline"),
        ("Logs", None, ".log li"),
        ("Resources", None, ".items"),
        ("Tools", "order", "form"),
    ]:
        visit(tab, item, name)
        assert_fits(selector)
    press(page, "← Back")
    assert_fits(".items")
    page.locator("#to-traffic").click()
    expect(page.get_by_text("Tracing", exact=True)).to_be_visible()
    host.text("a__echo")
    assert_fits(".messages li")
    page.locator("#to-overview").click()
    assert_fits("tbody tr")

    light, dark = "rgb(246, 247, 249)", "rgb(17, 20, 24)"
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    press(page, "Light or dark")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)
