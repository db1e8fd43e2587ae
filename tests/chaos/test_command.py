import json

import pytest

from tests.support.processes import alive

QUICK = {"health": {"interval": 0.3, "timeout": 0.5}, "timeout": 2, "restart": {"maxBackoff": 0.05}}


def chaos(bench, servers, *arguments):
    path = bench.write({"mcpServers": servers, "defaults": QUICK})
    done = bench.run("chaos", "-c", path, "--seed", "1", "--json", *arguments)
    return done, json.loads(done.stdout or "null")


def test_a_local_server_comes_through_every_fault(bench):
    name, page = "<b>x\x1b[2J", bench.folder / "report.html"
    servers = {"a": bench.entry(beforeStop="exit"), name: bench.entry("b", {"modern": True})}
    call = ["--call", "a__write", '{"key": "{n}"}']
    done, report = chaos(bench, servers, *call, "--duration", "5", "--report", page)
    assert (done.returncode, report["violations"], report["seed"]) == (0, [], 1)
    assert report["faults"] >= 4 and "\x1b" not in done.stderr
    keys = [one["key"] for one in bench.calls("write")]
    assert report["servers"]["a"]["answered"] <= len(keys) == len(set(keys))
    called = {
        one["params"]["name"]
        for n in "ab"
        for one in bench.journal(n)
        if one.get("method") == "tools/call"
    }
    assert called == {"write"} and not any(alive(one["pid"]) for one in bench.journal())
    assert "<svg" in page.read_text() and "<b>" not in page.read_text()


def test_replicas_overlap_and_setup_calls_break_no_rule(bench):
    first = {"afterStart": {"tool": "write", "arguments": {"key": "login"}}}
    servers = {
        "a": bench.entry(replicas=2, **first),
        "b": bench.entry("b", restart={"overlap": True}, maxMemory="1MB", **first),
    }
    calls = [word for name in "ab" for word in ("--call", f"{name}__write", '{"key": "{n}"}')]
    done, report = chaos(bench, servers, *calls, "--duration", "3", "--faults", "kill,freeze")
    assert (done.returncode, report["violations"]) == (0, []), done.stderr
    keys = [one["key"] for one in bench.calls("write") if one["key"] != "login"]
    assert keys and len(keys) == len(set(keys))


def test_remote_servers_are_harmed_only_on_the_way(bench):
    url = bench.listen(bench.config(), file="inner.json").url
    urls = {"http": f"{url}/mcp", "sse": f"{url}/sse", "ws": f"ws{url[4:]}/mcp"}
    servers = {kind: {"url": one, "type": kind} for kind, one in urls.items()}
    calls = [word for kind in urls for word in ("--call", f"{kind}__a__write", '{"key": "{n}"}')]
    done, report = chaos(
        bench, servers, *calls, "--duration", "3", "--faults", "kill,cut,tear,delay,pollute"
    )
    assert (done.returncode, report["violations"]) == (0, []), done.stderr
    keys = [one["key"] for one in bench.calls("write")]
    assert len(keys) == len(set(keys)) and bench.events() == ["start"]
    assert report["servers"]["ws"]["restarts"] and report["servers"]["sse"]["restarts"]


@pytest.mark.parametrize(
    ("settings", "flags", "rule"),
    [
        ({"restart": "never"}, [], "recovery"),
        ({}, ["--max-recovery", "1ms"], "recovery_time"),
        ({"restart": "never"}, ["--min-availability", "99"], "availability"),
    ],
)
def test_the_exit_status_tells_ci(settings, flags, rule, bench):
    servers = {"a": bench.entry(**settings)}
    done, report = chaos(bench, servers, "--duration", "0.5", "--faults", "kill", *flags)
    assert done.returncode == 1 and rule in [one["rule"] for one in report["violations"]]


@pytest.mark.parametrize(
    ("script", "flags", "status", "said"),
    [
        ({"fail": "no key"}, [], 1, "before any fault"),
        ({}, ["--call", "a__wrte", "{}"], 2, 'Did you mean "a__write"'),
        ({}, ["--call", "a__write", "[1]"], 2, "JSON object"),
        ({}, ["--call", "a__write", '{"key": "{id}"}', "--verify", "a__al", "{}"], 2, "Unknown"),
        ({}, ["--faults", "flood"], 2, "kill,freeze"),
    ],
)
def test_a_run_that_cannot_begin_says_why(script, flags, status, said, bench):
    done, _ = chaos(bench, {"a": bench.entry(script=script)}, *flags)
    assert done.returncode == status and said in done.stderr and "Traceback" not in done.stderr


def test_a_server_whose_calls_outlast_the_run_still_meets_a_fault(bench):
    call = ["--call", "a__block", '{"seconds": 0.4}']
    done, report = chaos(
        bench, {"a": bench.entry()}, *call, "--duration", "0.2", "--faults", "kill"
    )
    assert (done.returncode, report["faults"]) == (0, 1)


@pytest.mark.parametrize("flag", ["--report=mcp.json", "--min-availability=nan"])
def test_a_flag_that_would_do_harm_is_refused(bench, flag):
    assert bench.run("chaos", "-c", bench.write(bench.config()), flag).returncode == 2


def test_a_server_that_never_comes_back_gets_a_verdict(bench):
    script = {"tools_capability": {"listChanged": True}}
    entry = bench.entry("a", script, maxTimeout=0.5, timeout=0.5, stopTimeout=0.1)
    once = ["-c", 'mkdir lock && exec "$@"', "-", entry["command"], *entry["args"]]
    servers = {"a": entry | {"command": "sh", "args": once}}
    done, report = chaos(bench, servers, "--duration", "0.5", "--faults", "kill")
    assert done.returncode == 1 and [one["rule"] for one in report["violations"]] == ["recovery"]


def test_a_server_that_keeps_crashing_meets_a_fault_and_gets_a_note(bench):
    servers = {"a": bench.entry(restart={"backoff": 0.4, "maxBackoff": 0.4}, maxTimeout=2)}
    calls = ["--call", "a__exit", "{}", "--call", "a__pid", "{}"]
    _, report = chaos(bench, servers, *calls, "--duration", "1.5", "--faults", "pollute")
    assert report["faults"] and "by itself" in report["notes"][0]


def test_a_stall_of_the_network_is_over_before_recovery_is_required(bench):
    url = bench.listen(bench.config(), file="inner.json").url
    quick = {"timeout": 0.2, "maxTimeout": 0.2, "stopTimeout": 0.1}
    quick |= {"health": {"interval": 0.1, "timeout": 1.5}}
    quick |= {"restart": {"maxBackoff": 0.05, "cooldown": 0.05}}
    servers = {"r": {"url": f"{url}/mcp", **quick}}
    longest = ["--seed", "11", "--faults", "freeze"]
    done, report = chaos(bench, servers, "--duration", "0.2", *longest)
    assert (report["faults"], report["violations"]) == (1, []), done.stderr


def test_a_server_that_takes_no_part_is_named_with_the_reason(bench, remote):
    servers = {"a": bench.entry(), "m": bench.entry(start="manual")}
    assert "m is manual" in chaos(bench, servers, "--call", "m__write", "{}")[0].stderr
    bench.write(bench.config(), ".mcp.json")
    assert "mcpsup trust" in bench.run("chaos").stderr
    with remote.refusing():
        assert "cannot be reached" in chaos(bench, {"r": {"url": remote.url}})[0].stderr
