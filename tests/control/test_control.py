"""The commands for a running instance."""

import json
import signal
import subprocess
import sys

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from mcpsup.appender import Appender
from mcpsup.control.sockets import folders
from tests.support.homes import is_owners_only
from tests.support.processes import (
    KILLED_BY,
    MCPSUP,
    PATIENCE,
    SIGKILL,
    alive,
    send,
    until,
    wait_for,
)


def status(bench, *arguments):
    return json.loads(bench.run("status", "--json", *arguments).stdout)["servers"]


def test_a_stdio_sidecar_is_watched_and_steered(bench):
    host = bench.serve(bench.config())
    send(host.text("a__pid"), SIGKILL)
    pid = int(host.text("a__pid"))
    a = status(bench)["a"]
    assert (a["state"], a["pid"], a["restarts"], a["calls"]) == ("ready", pid, 1, 2)
    assert a["memory"] > 1e6 and a["latency"] > 0 and a["last_failure"]["signal"] == KILLED_BY
    assert bench.run("call", "-c", "mcp.json", "a__pid").stdout == f"{pid}\n"
    assert bench.run("call", "a__pid").stdout == f"{pid}\n"
    assert "a__echo" in bench.run("tools", "-c", "mcp.json").stdout
    assert a["last_failure"]["cause"] in bench.run("top").stdout
    assert bench.events().count("start") == 2
    assert bench.run("stop", "a").returncode == 0 and not alive(pid)
    assert "Did you mean" in bench.run("start", "aa").stderr
    assert bench.run("restart", "a").returncode == 0 and host.text("a__echo", text="x") == "x"
    assert bench.run("shutdown").returncode == 0 and host.process.wait(PATIENCE) == 0
    assert bench.run("status").returncode == 1


def test_the_socket_is_the_owners_and_a_stale_one_is_cleared(bench):
    host = bench.serve(bench.config())
    [path] = wait_for(lambda: [path for one in folders() for path in one.glob("*.sock")])
    assert is_owners_only(path) and is_owners_only(path.parent)
    host.process.kill()
    host.process.wait()
    assert "no mcpsup is running" in bench.run("status").stderr and not path.exists()


def test_several_instances_are_listed_and_one_is_chosen(bench):
    hosts = [bench.serve(bench.config()) for _ in range(2)]
    done = bench.run("restart", "a")
    assert done.returncode == 2 and all(f"pid {one.process.pid}" in done.stderr for one in hosts)
    assert f"stdio for test, in {bench.folder}" in done.stderr
    assert status(bench, "--pid", str(hosts[1].process.pid))["a"]["pid"] == int(
        hosts[1].text("a__pid")
    )


def test_a_reload_comes_by_signal_or_command_and_a_broken_edit_is_reported(bench):
    host = bench.serve(bench.config())
    pid = host.text("a__pid")
    host.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "nothing was left" in bench.log.read_text())
    (bench.folder / "mcp.json").write_text("{ broken")
    done = bench.run("reload", "-c", "mcp.json")
    assert done.returncode == 2 and "line 1" in done.stderr and host.text("a__pid") == pid
    bench.write(bench.config(env={"V": "2"}))
    assert bench.run("reload").returncode == 0 and not alive(pid)


def test_logs_are_followed_outlive_the_instance_and_cannot_drive_a_terminal(bench):
    name = "a\x1b]0;[bold]x"
    host = bench.serve({"mcpServers": {name: bench.entry(prefix="a"), "b": bench.entry("b")}})
    follower = bench.spawn([*MCPSUP, "logs", "-f", name], stdout=subprocess.PIPE)
    follower.stdout.readline()
    host.text("a__say", stderr="one\x1b[2J\n")
    said = next(line for line in follower.stdout if b"stderr" in line)
    assert said.rstrip().endswith(b"one\\x1b[2J")
    assert "a\\x1b]0;[bold]x" in bench.run("status").stdout
    host.process.stdin.close()
    assert host.process.wait(PATIENCE) == follower.wait(PATIENCE) == 0
    left = bench.run("logs", "-c", "mcp.json", "--json", "-n", "1", "b").stdout
    assert json.loads(left)["message"] == "b: stopped"


async def test_a_log_is_rotated(tmp_path, nursery):
    log = Appender(tmp_path / "log", print, bytes, rotate_at=10)
    nursery.start_soon(log.run)
    for line in (b"the first lines", b"the second lines"):
        log.append(line)
        await until(
            lambda line=line: [one.read_bytes() for one in tmp_path.glob("*.1")] == [line + b"\n"]
        )
    log.close()


def test_an_unwritable_state_folder_costs_no_service_and_no_control(bench):
    (bench.folder / "home").touch()
    host = bench.serve(bench.config())
    assert status(bench)["a"]["pid"] == int(host.text("a__pid"))


def test_a_config_that_starts_itself_does_not_loop(bench):
    line = f"exec {' '.join(MCPSUP)} serve -c mcp.json"
    bench.serve({"mcpServers": {"a": {"command": "sh", "args": ["-c", line], "restart": "never"}}})
    assert "never end" in "".join(status(bench)["a"]["last_failure"]["stderr"])


def test_a_shell_completes_commands_and_servers(bench):
    def complete(words):
        bench.env |= {"_MCPSUP_COMPLETE": "bash_complete", "COMP_WORDS": f"mcpsup {words}"}
        bench.env["COMP_CWORD"] = str(len(words.split()))
        return bench.run().stdout.split()

    assert "_MCPSUP_COMPLETE" in bench.run("completion", "bash").stdout
    bench.write({"mcpServers": {"notes": bench.entry()}})
    assert complete("rest") + complete("restart -c mcp.json n") == ["plain,restart", "plain,notes"]
    del bench.env["_MCPSUP_COMPLETE"]
    bench.host("serve", "-c", "mcp.json")
    assert complete("restart n") == ["plain,notes"]


def test_metrics_count_calls_need_the_token_and_cannot_be_forged(bench):
    name = 'x"} 1\nforged{a="'
    bench.env["MCPSUP_TOKEN"] = "token"
    sidecar = bench.listen({"mcpServers": {"a": bench.entry(), name: bench.entry(disabled=True)}})
    for tool in ("a__exit", "a__pid"):
        bench.run("call", "-c", "mcp.json", tool)
    assert httpx.get(f"{sidecar.url}/metrics").status_code == 401
    page = httpx.get(f"{sidecar.url}/metrics", headers={"authorization": "Bearer token"}).text
    samples = [one for group in text_string_to_metric_families(page) for one in group.samples]
    values = {(one.name, *one.labels.values()): one.value for one in samples}
    expected = {
        ("mcpsup_restarts_total", "a"): 1,
        ("mcpsup_state", "a", "ready"): 1,
        ("mcpsup_calls_total", "ok", "a"): 1,
        ("mcpsup_calls_total", "outcome_unknown", "a"): 1,
        ("mcpsup_call_duration_seconds_count", "a"): 2,
        ("mcpsup_queue_depth", "a"): 0,
    }
    assert values.items() >= expected.items() and "forged" not in [one.name for one in samples]


def test_an_instance_follows_a_swapped_link_and_is_still_found(bench):
    for release in ("one", "two"):
        (bench.folder / release).mkdir()
        bench.write({"mcpServers": {release: bench.entry()}}, f"{release}/mcp.json")
    (link := bench.folder / "current").symlink_to("one")
    bench.host("serve", "-c", "current/mcp.json")
    (bench.folder / "next").symlink_to("two")
    (bench.folder / "next").replace(link)
    wait_for(lambda: "two: ready" in bench.log.read_text())
    assert "two" in bench.run("status", "-c", "current/mcp.json").stdout


def test_a_later_releases_log_is_left_alone(bench):
    bench.serve(bench.config()).process.stdin.close()
    [path] = wait_for(lambda: list((bench.folder / "home/logs").glob("*.jsonl")))
    wait_for(lambda: "a: stopped" in path.read_text())
    path.write_text(newer := '{"version": 2}\n')
    bench.serve(bench.config()).process.stdin.close()
    wait_for(lambda: "a: stopped" in bench.run("logs", "-c", "mcp.json").stdout)
    assert path.read_text() == newer


def test_restart_says_what_it_waits_for_and_now_does_not_wait(bench):
    host = bench.serve(bench.config(stopTimeout=0.1))
    for flags, seconds in (([], 3), (["--now"], 60)):
        before = len(bench.calls("block"))
        id = host.start("tools/call", name="a__block", arguments={"seconds": seconds})
        wait_for(lambda before=before: len(bench.calls("block")) > before)
        done = bench.run("restart", "a", *flags)
        assert ("waiting for 1 running call: a__block" in done.stderr) != bool(flags)
        while (answer := host.next()).get("id") != id:
            pass
        assert (done.returncode, "isError" in answer["result"]) == (0, bool(flags))


def test_call_uses_an_instance_only_if_it_would_act_in_the_same_place(bench):
    def call(*arguments, folder=bench.folder, **variables):
        command = [*MCPSUP, "call", *arguments]
        options = {
            "cwd": folder,
            "env": bench.env | variables,
            "capture_output": True,
            "text": True,
        }
        return subprocess.run(command, **options)

    bench.env["ACCOUNT"] = "production"
    path = bench.write(bench.config(env={"KEY": "${ACCOUNT}"}))
    host = bench.host("serve", "-c", path)
    theirs, pid = host.text("a__folder"), str(host.process.pid)
    (mine := bench.folder / "elsewhere").mkdir()
    done = call("-c", path, "a__folder", folder=mine)
    assert done.stdout.strip() == str(mine.resolve()) and f"--pid {pid}" in done.stderr
    assert call("a__folder", "--pid", pid, folder=mine).stdout.strip() == theirs
    done = call("a__write", folder=mine)
    assert done.returncode == 2 and f"--pid {pid}" in done.stderr and not bench.calls("write")
    assert '"KEY": "staging"' in call("-c", path, "a__environment", ACCOUNT="staging").stdout
    del bench.env["ACCOUNT"]  # which only the host may have been given
    assert '"KEY": "production"' in call("-c", path, "a__environment").stdout
    bench.write(bench.config(env={"KEY": "${ACCOUNT:-development}"}))
    assert '"KEY": "development"' in call("-c", path, "a__environment").stdout


def test_serve_offers_only_the_servers_that_it_is_given_also_after_a_reload(bench):
    servers = {name: bench.entry(name) for name in "abc"}
    host = bench.serve({"mcpServers": {"a": servers["a"], "b": servers["b"]}}, "--only", "a")
    bench.write({"mcpServers": servers})
    assert bench.run("reload").returncode == 0
    assert {tool["name"][0] for tool in host.request("tools/list")["result"]["tools"]} == {"a"}
    assert not bench.journal("b") and not bench.journal("c")
    assert bench.run("call", "-c", "mcp.json", "b__echo", "text=x").stdout == "x\n"


def test_a_value_that_the_locale_lacks_is_named_as_the_cause(bench):
    bench.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = bench.run("check", "-c", bench.write(bench.config(env={"NAME": "Zo\u00eb"})))
    assert "PYTHONUTF8=1" in done.stdout or sys.platform == "darwin"


@pytest.mark.parametrize("is_running", [False, True])
def test_call_keeps_the_digits_of_its_arguments(bench, is_running):
    bench.serve(bench.config()) if is_running else bench.write(bench.config())
    done = bench.run(
        "call", "-c", "mcp.json", "--timeout", "9.5", "a__echo", '{"text":"","n":1e400}'
    )
    assert done.returncode == 0 and bench.calls("echo") == [{"text": "", "n": float("inf")}]
