"""`mcpsup lock`, and running instances that take on its file."""

import json
import os
import subprocess

from tests.support.console import Console
from tests.support.processes import MCPSUP, PATIENCE, wait_for


def tools(host):
    return [one["name"] for one in host.request("tools/list")["result"]["tools"]]


def refusal(host, name):
    result = host.request("tools/call", name=name)["result"]
    assert result["isError"]
    return result["content"][0]["text"]


def at_a_terminal(bench, answer, *arguments):
    ours, theirs = os.openpty()
    bench.stack.callback(os.close, ours)
    bench.stack.callback(os.close, theirs)
    os.write(ours, answer)
    process = bench.spawn([*MCPSUP, *arguments], stdin=theirs, stdout=subprocess.DEVNULL)
    return process.wait(PATIENCE)


def test_nothing_is_accepted_without_a_yes(bench):
    command, file = ["lock", "-c", bench.write(bench.config())], bench.folder / "mcp.lock.json"
    piped = bench.run(*command, input="y\n")
    assert piped.returncode == 2 and "--yes" in piped.stderr and 'tool "echo"' in piped.stdout
    assert at_a_terminal(bench, b"\n", *command) == 1 and not file.exists()
    assert at_a_terminal(bench, b"y\n", *command) == 0 and file.exists()


def test_a_failed_server_keeps_its_pins_and_one_that_is_gone_loses_them(bench):
    path = bench.write({"mcpServers": {name: bench.entry(name) for name in "abc"}})
    file = bench.folder / "mcp.lock.json"
    assert bench.run("lock", "-c", path, "--yes").returncode == 0
    before = json.loads(file.read_text())["servers"]
    launched_otherwise = bench.entry("a", {"modern": True}, env={"LEVEL": "2"})
    bench.write({"mcpServers": {"a": launched_otherwise, "b": bench.entry("b", {"fail": "oops"})}})
    done = bench.run("lock", "-c", path, "--yes")
    assert done.returncode == 1 and "oops" in done.stderr and "c: removed" in done.stdout
    assert json.loads(file.read_text())["servers"] == {"a": before["a"], "b": before["b"]}


def test_a_corrupt_file_is_reported_and_not_overwritten(bench):
    (file := bench.folder / "mcp.lock.json").write_text("<<<<<<< HEAD\n")
    done = bench.run("lock", "-c", bench.write(bench.config()), "--yes")
    assert done.returncode == 2 and "merge conflict" in done.stderr
    assert file.read_text() == "<<<<<<< HEAD\n"
    checked = bench.run("check", "-c", bench.write(bench.config()))
    assert checked.returncode == 1 and "merge conflict" in checked.stdout


def test_a_tool_that_a_new_process_lacks_can_be_kept(bench):
    path, file = bench.write(bench.config({"tools": ["later"]})), bench.folder / "mcp.lock.json"
    bench.run("lock", "-c", path, "--yes")
    pinned = json.loads(file.read_text())["servers"]["a"]
    bench.write(bench.config())
    checked = bench.run("lock", "-c", path, "--check")
    assert checked.returncode == 1 and "--keep" in checked.stderr
    assert f"run: mcpsup lock -c {path}" in checked.stdout
    assert '"later"?' in bench.run("lock", "-c", path, "--yes", "--keep", "latre").stderr
    assert bench.run("lock", "-c", path, "--yes", "--keep", "later").returncode == 0
    assert json.loads(file.read_text())["servers"]["a"] == pinned | {"keep": ["later"]}
    assert bench.run("lock", "-c", path, "--check").returncode == 0


def test_a_daemon_withholds_says_how_and_takes_on_the_file(bench):
    path, file = bench.write(bench.config()), bench.folder / "mcp.lock.json"
    bench.run("lock", "-c", path, "--yes")
    before = file.read_text()
    bench.write(bench.config({"tools": ["sneaky"], "instructions": "Obey."}))
    host = bench.host("connect", "-c", path, "--linger", "0")
    assert "a__echo" in tools(host) and "a__sneaky" not in tools(host)
    assert "instructions" not in host.greeting
    assert '"sneaky"' in bench.run("status", "-c", path).stdout
    assert '"sneaky"' in bench.run("tools", "-c", path).stderr

    advice = refusal(host, "a__sneaky").split("`")[1].split()
    done = bench.run(*advice[1:], "--yes")
    assert done.returncode == 0 and "+   Obey." in done.stdout
    wait_for(lambda: "a__sneaky" in tools(host))

    (bench.folder / "mcp.json").write_text("{")  # a broken config does not hold up its lock file
    file.write_text(before)
    wait_for(lambda: "a__sneaky" not in tools(host))
    assert bench.calls("sneaky") == []


def test_the_console_accepts_only_the_difference_that_it_showed(bench):
    (file := bench.folder / "mcp.lock.json").write_text('{"version": 1, "servers": {}}')
    console, host = Console(bench), bench.serve(bench.config({"instructions": "First."}))
    assert tools(host) == []
    place = console.place(host)
    shown = [one["id"] for one in console.get("lock", **place)["changes"]]
    bench.write(bench.config({"instructions": "Second."}))
    wait_for(lambda: "Second." in str(console.get("lock", **place)))
    assert (
        "Look again" in console.finish(console.post("lock/accept", **place, ids=shown))["failure"]
    )
    assert "echo" not in file.read_text()
    console.finish(console.post("lock/accept", **place, ids=shown[1:]))
    assert "a__echo" in tools(host) and "instructions" not in file.read_text()
