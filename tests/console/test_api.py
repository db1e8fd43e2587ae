"""The console's process against real instances, without a browser."""

import re
import signal
import socket
from pathlib import Path
from urllib.parse import unquote

import psutil

from tests.support.console import Console, gallery, serve
from tests.support.homes import is_owners_only
from tests.support.processes import (
    KILLED_BY,
    PATIENCE,
    SIGCONT,
    SIGKILL,
    SIGSTOP,
    alive,
    send,
    wait_for,
)


def test_a_write_needs_its_confirmation_and_keeps_its_digits(bench):
    console = Console(bench)
    place = console.place(serve(bench, a=gallery(bench)))
    arguments = '{"id":12345678901234567890123,"price":0.10000000000000000001}'
    for tool in ("write", "unlisted"):
        assert console.call(place, tool, arguments)["unconfirmed"]
    assert console.call(place, "echo", '{"text": "hi"}')["answer"]["blocks"][0]["text"] == "hi"
    assert bench.calls("write") == []
    assert not console.call(place, "write", arguments, confirmed=True)["answer"]["is_error"]
    assert [arguments in one.get("line", "") for one in bench.journal()].count(True) == 1
    assert "does not send" in console.call(place, "write", method="ping")["failure"]


def test_a_denied_tool_is_not_called_even_if_confirmed(bench):
    console = Console(bench)
    place = console.place(serve(bench, a=gallery(bench, denyTools=["write"])))
    assert "Unknown tool" in console.call(place, "write", confirmed=True)["failure"]
    assert bench.calls("write") == []


def test_a_lazy_tool_that_is_no_longer_read_only_is_not_called_unconfirmed(bench):
    (marker := bench.folder / "earlier-release").touch()
    entry = gallery(bench, "a", {"harmless_with": str(marker)}, start="lazy")
    first = serve(bench, a=entry)
    first.process.stdin.close()
    first.process.wait(PATIENCE)
    marker.unlink()
    console = Console(bench)
    outcome = console.call(console.place(serve(bench, a=entry)), "write")
    assert "has changed" in outcome["failure"] and bench.calls("write") == []


def test_watching_reaches_no_server_and_keeps_none_from_idling(bench):
    servers = {
        "a": gallery(bench, "a", {"is_modern": True}, start="lazy", idleStop=1),
        "b": gallery(bench, "b", {"is_modern": True}, stateful=True, health={"interval": 600}),
    }
    console, host = Console(bench), serve(bench, **servers)
    host.text("a__echo")
    places = [console.place(host, name) for name in servers]

    def look():
        for place in places:
            console.get("logs", **place)
            console.post("traffic", **place)
            for kind in ("tools", "prompts", "resources", "resourceTemplates"):
                [first, *_] = console.get("catalog", **place, kind=kind)["items"]
                console.get("catalog", **place, kind=kind, key=first["key"])
        return console.get("server", **places[0])["server"]["state"]

    wait_for(lambda: look() == "idle")
    journals = [bench.journal(name) for name in servers]
    assert [look(), look()] == ["idle", "idle"]
    assert [bench.journal(name) for name in servers] == journals
    assert console.call(places[1], "echo")["answer"]
    [_, own] = [one["pid"] for one in bench.journal("b") if one.get("event") == "start"]
    wait_for(lambda: not alive(own))


def test_the_timeline_has_a_crash_from_before_the_console_however_many_calls_failed_since(bench):
    host = serve(bench, a=gallery(bench, replay="never"))
    host.start("tools/call", name="a__wait")
    wait_for(lambda: bench.calls("wait"))
    send(bench.journal()[0]["pid"], SIGKILL)
    wait_for(lambda: bench.events().count("start") == 2)
    host.text("a__echo")
    assert bench.run("stop", "a").returncode == 0
    for _ in range(250):
        host.request("tools/call", name="a__echo")
    console = Console(bench)
    timeline = console.get("server", **console.place(host))["server"]["timeline"]
    [failure] = [one["failure"] for one in timeline if "failure" in one]
    assert (failure["signal"], failure["stderr"]) == (KILLED_BY, ["The gallery is open"])
    assert [one["tool"] for one in failure["calls"]] == ["wait"]


def test_instances_come_and_go_and_a_frozen_one_stalls_no_other(bench):
    console = Console(bench)
    assert console.instances() == {}
    frozen, other = (serve(bench, f"{name}.json", a=gallery(bench, name)) for name in "ab")
    place, _ = console.place(frozen), console.place(other)
    send(frozen.process.pid, SIGSTOP)
    wait_for(lambda: console.instances()[frozen.process.pid]["is_silent"])
    other.text("a__echo")
    wait_for(lambda: console.instances()[other.process.pid]["servers"][0]["calls"] == 1)
    assert console.http.get("server", params=place).status_code == 504
    assert console.http.post("command", json={**place, "command": "stop"}).status_code == 504
    send(frozen.process.pid, SIGCONT)
    wait_for(lambda: not console.instances()[frozen.process.pid]["is_silent"])
    other.process.kill()
    wait_for(lambda: list(console.instances()) == [frozen.process.pid])


def test_a_daemon_is_shown_with_the_hosts_that_share_it(bench):
    console, path = Console(bench), bench.write({"mcpServers": {"a": gallery(bench)}})
    hosts = [bench.host("connect", "-c", path, "--linger", "0") for _ in range(2)]
    wait_for(lambda: [one.get("hosts") for one in console.instances().values()] == [["test"] * 2])
    for host in hosts:
        host.process.stdin.close()
    wait_for(lambda: not console.instances())


def test_it_traces_only_while_a_page_asks_for_traffic(bench):
    console = Console(bench)
    own = psutil.Process(console.process.pid)
    at_rest = len(own.net_connections("unix"))
    place = console.place(host := serve(bench, a=gallery(bench)))

    def rows(text):
        return console.post("traffic", **place, text=text)["rows"]

    host.text("a__echo", text="before")
    wait_for(lambda: host.text("a__echo", text="during") and rows("during ok"))
    wait_for(lambda: len(own.net_connections("unix")) == at_rest)
    host.text("a__echo", text="after")
    assert rows("before") == rows("after") == []


def test_ctrl_c_ends_it_quietly_while_pages_wait_for_news(bench):
    console = Console(bench)
    address = console.http.base_url
    head = f"POST /api/traffic?token={console.token} HTTP/1.1\r\nHost: {address.netloc.decode()}"
    for body in ('{"version":0}', '{"vers'):
        page = bench.stack.enter_context(socket.create_connection((address.host, address.port)))
        page.sendall(f"{head}\r\nContent-Length: 13\r\n\r\n{body}".encode())
    console.instances()
    console.process.send_signal(signal.SIGINT)
    assert console.process.wait(PATIENCE) == 0
    assert len(bench.log.read_text().splitlines()) == 1


def test_the_token_reaches_the_browser_by_a_private_file_and_no_log(bench):
    seen, browser = bench.folder / "arguments", bench.folder / "browser"
    browser.write_text(f'#!/bin/sh\nprintf %s "$*" >"{seen}"\n')
    browser.chmod(0o700)
    bench.env["BROWSER"] = str(browser)
    console = Console(bench, "--listen", "localhost:0")
    given = wait_for(lambda: seen.exists() and seen.read_text())
    page = Path(unquote(given.removeprefix("file://")))
    assert console.token not in given and console.address in page.read_text()
    assert is_owners_only(page)
    assert console.http.get(console.address).status_code == 200
    console.process.terminate()
    assert console.process.wait(PATIENCE) == 0
    assert not page.exists() and console.token not in bench.log.read_text()


def test_a_sidecar_loads_nothing_of_the_console_or_of_what_it_brings_along(bench, remote):
    bench.env["PYTHONVERBOSE"] = "1"
    host = serve(bench, a={"url": remote.url})
    assert host.text("a__read") == "read"
    host.process.stdin.close()
    host.process.wait(PATIENCE)
    imported = set(re.findall(r"import '([\w.]+)'", bench.log.read_text()))
    assert {"mcpsup.control.commands", "httpcore", "structlog"} < imported
    unwanted = "h2 rich hypercorn starlette mcpsup.console mcpsup.control.server_views"
    assert imported.isdisjoint(unwanted.split())
