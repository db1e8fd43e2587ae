"""Tools, resources, prompts and the traffic, also from servers that are hostile or huge."""

import json
import re
import signal
from pathlib import Path

from playwright.sync_api import expect

from tests.support.console import gallery, serve
from tests.support.processes import send, wait_for

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>\"'><b>"
BIG = 12345678901234567890123


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def field(page, name):
    return page.get_by_label(name, exact=True)


def watch_traffic(page, visit):
    visit("Traffic")
    expect(page.get_by_text("Tracing", exact=True)).to_be_visible()


def keep_tracing(page, console):
    """In another tab, so that the trace goes on whatever this one shows."""
    other = page.context.new_page()
    other.goto(f"{console.address}#/traffic")
    expect(other.get_by_text("Tracing", exact=True)).to_be_visible()


def test_tools_resources_and_prompts_are_listed_and_used(bench, page, visit, modern):
    serve(bench, modern=modern, a=gallery(bench, "a", {"is_modern": modern}, denyTools=["say"]))
    result = page.get_by_label("Result")
    visit("Tools", "picture")
    expect(page.locator(".cost")).to_have_text(re.compile(r"10 tools · [\d.]+ kB .* tokens"))
    expect(page.locator(".items li", has_text="filtered out")).to_contain_text("say")
    press(page, "Largest")
    expect(page.locator(".items code").first).to_have_text("order")
    press(page, "Call")
    expect(result).to_contain_text(re.compile(f"A dot.*Structured content.*{2**64 + 1}", re.S))
    expect(result.locator("img")).to_have_js_property("naturalWidth", 1)

    visit("Tools", "fail")
    press(page, "Call")
    expect(result).to_contain_text(re.compile("Tool error.*It went wrong"))
    visit("Tools", "wait")
    press(page, "Call")
    expect(page.locator(".progress")).to_contain_text("Halfway")
    press(page, "Cancel")
    expect(page.get_by_role("alert").last).to_contain_text("It may have run")
    wait_for(lambda: "notifications/cancelled" in [one.get("method") for one in bench.journal()])

    visit("Resources", "note://first")
    press(page, "Read")
    expect(result).to_contain_text("This is note://first")
    visit("Resources", "note://{title}{?lang}")
    field(page, "title").fill("a/b c")
    field(page, "lang").fill("en")
    press(page, "Read")
    expect(result).to_contain_text("This is note://a%2Fb%20c?lang=en")
    visit("Prompts", "explain")
    field(page, "topic").fill("trio")
    press(page, "Get")
    expect(result).to_contain_text(re.compile("user.*Tell me about trio"))


def test_a_form_sends_what_was_entered_and_only_after_the_confirmation(bench, page, visit):
    serve(bench, a=gallery(bench))
    visit("Tools", "order")
    press(page, "Call")
    expect(field(page, "title")).to_be_focused()
    field(page, "title").fill("Tea")
    field(page, "id").fill("1.5")
    press(page, "Call")
    expect(page.locator(".complaint")).to_have_text("This must be a whole number.")
    field(page, "id").fill(str(BIG))
    field(page, "price").fill("0.10000000000000000001")
    field(page, "urgent").select_option("false")
    press(page, "Add an item")
    field(page, "Item").fill("green")
    field(page, "city").fill("Kyoto")
    field(page, "when").select_option("2. integer")
    field(page, "Value").fill("7")
    field(page, "extra").fill('{"a": [null]}')
    press(page, "JSON")
    press(page, "Form")
    press(page, "Call")
    expect(page.get_by_role("dialog")).to_contain_text(str(BIG))
    page.keyboard.press("Escape")
    press(page, "Call")
    press(page, "Call it")
    expect(page.get_by_label("Result")).to_contain_text("done")
    plain = {"title": "Tea", "id": BIG, "price": 0.1, "urgent": False, "size": "small", "when": 7}
    nested = {"tags": ["green"], "address": {"city": "Kyoto"}, "extra": {"a": [None]}}
    assert bench.calls("order") == [plain | nested]
    assert any("0.10000000000000000001" in one.get("line", "") for one in bench.journal())

    press(page.locator("form"), "JSON")
    field(page, "Arguments as JSON").fill('{"unknown": 1}')
    press(page, "Form")
    expect(page.locator("form")).to_contain_text("cannot hold these arguments")
    visit("Tools", "endless")
    expect(page.locator("form .field").first).to_be_visible()


def test_a_field_shows_what_it_will_send(bench, page, visit):
    serve(bench, a=gallery(bench))
    visit("Tools", "strict")
    expect(field(page, "ending")).to_have_value(r'"\r\n"')
    field(page, "mode").select_option("Default: null")
    press(page, "JSON")
    editor = field(page, "Arguments as JSON")
    editor.fill(editor.input_value().replace("{", '{"text": "",'))
    press(page, "Form")
    expect(field(page, "text")).to_have_attribute("placeholder", "An empty string")
    page.locator(".items").get_by_text("strict", exact=True).click()  # which keeps the form
    press(page, "Call")
    expect(page.get_by_label("Result")).to_be_visible()
    assert bench.calls("strict") == [{"mode": None, "ending": "\r\n", "text": ""}]


def test_neither_a_double_click_nor_a_repeated_request_makes_a_call(bench, page, visit):
    def send_twice(route):
        route.fetch()
        route.continue_()

    serve(bench, a=gallery(bench))
    visit("Tools", "write")
    page.route("**/api/call", send_twice)
    press(page, "Call")
    page.get_by_role("button", name="Call it").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(page.get_by_role("dialog")).to_be_visible()
    press(page, "Call it")
    expect(page.get_by_label("Result")).to_contain_text("done")
    assert bench.calls("write") == [{}]


def test_a_running_call_is_followed_through_a_lost_connection(bench, page, visit):
    serve(bench, a=gallery(bench))
    visit("Tools", "wait")
    press(page, "Call")
    expect(page.locator(".progress")).to_contain_text("Halfway")
    with page.expect_event("requestfailed"):
        page.route("**/api/jobs/*", lambda route: route.abort(), times=1)
    press(page, "Cancel")
    expect(page.get_by_role("alert").last).to_contain_text("It was cancelled")


def test_traffic_is_filtered_opened_and_sent_again_with_edits(bench, page, visit):
    host = serve(bench, a=gallery(bench, replay="never", health={"interval": 600}))
    watch_traffic(page, visit)
    press(page, "Calls")
    host.text("a__write", text="first", id=BIG)
    host.text("a__picture")
    rows = page.locator(".messages li")
    expect(rows).to_have_text([re.compile("pictureOK"), re.compile("writeOK")])
    rows.first.click()
    expect(page.locator(".detail img")).to_be_visible()
    page.get_by_label("Filter by any text").fill("first")
    expect(rows).to_have_count(1)
    rows.click()
    expect(field(page, "Request")).to_contain_text(str(BIG))
    expect(field(page, "Answer")).to_contain_text("first")
    press(page, "Edit and send again")
    editor = field(page, "Arguments as JSON")
    editor.fill(editor.input_value().replace("first", "second"))
    rows.click()  # neither of these discards the edit
    press(page, "Edit and send again")
    editor.press("Control+Enter")
    expect(page.get_by_role("dialog")).to_be_visible()
    assert len(bench.calls("write")) == 1
    press(page, "Call it")
    expect(page.get_by_label("Result")).to_contain_text("second")
    assert bench.calls("write")[1] == {"text": "second", "id": BIG}

    page.get_by_label("Filter by any text").fill("")
    host.start("tools/call", name="a__wait")
    expect(rows.first).to_contain_text("Waiting")
    rows.first.click()
    send(bench.journal()[0]["pid"], signal.SIGKILL)
    expect(field(page, "Answer")).to_contain_text("None came")
    press(page, "Problems")
    expect(rows).to_have_text([re.compile("waitNo answer")])
    press(page, "Clear")
    expect(rows).to_have_count(0)


def test_a_masked_or_shortened_request_is_not_sent_again_as_it_is(bench, page, visit):
    secret = "sk-0123456789abcdef"
    host = serve(bench, a=gallery(bench, env={"API_KEY": secret}))
    watch_traffic(page, visit)
    host.text("a__echo", text=secret)
    host.text("a__write", text="x" * 300_000)
    page.locator(".messages li", has_text="write").click()
    expect(page.locator(".detail")).to_contain_text("cannot be sent again")
    expect(page.get_by_role("button", name="send again")).to_have_count(0)
    page.locator(".messages li", has_text="echo").click()
    press(page, "Edit and send again")
    press(page, "Send")
    expect(page.locator(".complaint")).to_contain_text("[redacted]")
    assert secret not in page.content() and len(bench.calls("echo")) == 1


def test_all_that_a_hostile_server_says_stays_text(bench, page, console, visit):
    hostile, spelled = f"{MARKUP}\u202etxt\u200b\x1b", rf"{MARKUP}\u202etxt\u200b\u001b"
    name = f"{MARKUP}&name=#\u202e"
    serve(bench, **{name: gallery(bench, "a", {"hostile": hostile}, prefix="a")})

    def assert_text(selector, text=MARKUP):
        expect(page.locator(selector).first).to_contain_text(text)
        assert page.locator("body :is(img, script, b, iframe, object, [href^=java])").count() == 0
        assert not re.search("[\u202e\x1b]", page.locator("html").text_content())

    def open_tab(tab):
        page.locator(".tabs").get_by_role("link", name=tab).click()

    page.goto(console.address)
    send(bench.journal()[0]["pid"], signal.SIGKILL)
    assert_text(".problems")
    assert_text("tbody th", rf"{MARKUP}&name=#\u202e")
    page.locator("tbody a").click()
    assert_text(".timeline")
    assert_text(".facts", spelled)
    for tab in ("Resources", "Prompts", "Tools"):
        open_tab(tab)
        page.locator(".items a", has_text=spelled).click()
        assert_text(".detail h2", spelled)
    field(page, "__proto__").select_option(index=1)
    keep_tracing(page, console)
    press(page, "Call")
    assert_text("dialog", spelled)
    press(page, "Call it")
    assert_text(".result")
    assert bench.calls(hostile) == [{"__proto__": hostile}]
    open_tab("Traffic")
    page.locator(".messages li", has_text=spelled).click()
    assert_text("[aria-label=Answer]", json.dumps(MARKUP)[1:-1])
    open_tab("Logs")
    assert_text(".log")


def test_a_huge_result_and_ten_thousand_tools_put_little_on_the_page(bench, page, console, visit):
    def assert_small():
        assert len(page.content()) < 500_000 and page.locator("*").count() < 5000

    serve(bench, a=gallery(bench, "a", {"more_tools": 10_000}))
    visit("Tools")
    expect(page.locator(".cost")).to_contain_text("10,010 tools")
    assert_small()
    page.get_by_label("Search tools").fill("tool_9999")
    expect(page.locator(".items code")).to_have_text(["tool_9999"])
    page.get_by_label("Search tools").fill("huge")
    page.keyboard.press("Enter")
    keep_tracing(page, console)
    press(page, "Call")
    expect(page.get_by_label("Result")).to_contain_text("This has 50 MB")
    assert_small()
    with page.expect_download() as download:
        press(page, "Download")
    whole = json.loads(Path(download.value.path()).read_bytes())
    assert len(whole["content"][0]["text"]) == 50_000_000
    page.keyboard.press("5")
    page.locator(".messages li", has_text="huge").click()
    expect(field(page, "Answer")).to_contain_text("This has 50 MB")
    assert_small()
