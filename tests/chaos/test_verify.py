"""`--verify` on real processes, whose files say what was really stored."""

import json
import sys
import threading
from pathlib import Path

import pytest

from mcpsup import load_config
from mcpsup.chaos import html_report, text_report
from mcpsup.chaos.history import Fault
from mcpsup.chaos.launcher import FaultyLauncher
from mcpsup.chaos.plan import Plan
from mcpsup.chaos.report import summarise
from mcpsup.chaos.run import perform
from tests.support.memory import tool

SERVER = str(Path(__file__).with_name("store_server.py"))


@pytest.fixture
def store(bench):
    def entry(settings=None, file="notes", **script):
        script["file"] = str(bench.folder / file)
        command = {"command": sys.executable, "args": ["-S", SERVER, json.dumps(script)]}
        return {**command, "protocol": "legacy", **(settings or {})}

    return entry


async def run(servers, fault="pollute", verify="a", duration=0.6):
    """The fault comes halfway, at a moment when no write is running."""
    plan = Plan(
        calls=[(f"{name}__add", {"note": "{id}"}) for name in servers],
        verify=[(f"{name}__show", {}) for name in verify],
        duration=duration,
        script=[Fault(duration / 2, name, fault) for name in servers],
    )
    return summarise(await perform(load_config({"mcpServers": servers}), plan, lambda *_: None), 0)


def kinds(report):
    return [(one["kind"], one["cause"]) for one in report["findings"]]


@pytest.mark.parametrize("settings", [{}, {"replicas": 2}, {"standby": True}, {"stateful": True}])
async def test_a_server_that_writes_before_it_answers_passes(store, settings, bench):
    report = await run({"a": store(settings, shows="blob")}, "kill")
    writes = report["servers"]["a"]["writes"]
    assert (report["violations"], report["notes"]) == ([], [])
    stored = (bench.folder / "notes").read_text().split()
    assert len(stored) == writes["acknowledged"] + writes["uncertain_stored"]


async def test_writes_in_memory_are_lost_even_those_of_the_last_process(store):
    report = await run({"a": store(stores="memory")}, "kill")
    [finding], server = report["findings"], report["servers"]["a"]
    assert len(finding["writes"]) == server["succeeded"] == server["writes"]["lost"]
    assert finding["writes"][-1]["fault_time"] > report["verify_time"]
    assert "write to disk before it answers" in finding["remedy"]
    assert [one["rule"] for one in report["violations"]] == ["durability"]


async def test_a_server_that_saves_late_fails_even_if_the_faults_miss_that(store, monkeypatch):
    monkeypatch.setattr(FaultyLauncher, "target_of", lambda *_: None)
    report = await run({"a": store(stores="at the next call")}, "kill", duration=0.1)
    [finding] = report["findings"]
    assert (finding["cause"], [one["fault"] for one in finding["writes"]]) == (
        "process_end",
        ["kill"],
    )
    assert (report["faults"], report["servers"]["a"]["restarts"], report["notes"]) == (0, 0, [])


async def test_a_stored_write_that_shows_late_is_waited_for_after_the_last_kill(store):
    assert (await run({"a": store(shows="late")}, "kill", duration=0.1))["violations"] == []


async def test_a_server_that_the_last_kill_leaves_down_fails(store, monkeypatch):
    monkeypatch.setattr(FaultyLauncher, "target_of", lambda *_: None)
    servers = {"a": store(), "b": store({"restart": {"policy": "never"}}, "b", next_start="fails")}
    report = await run(servers, "kill", duration=0.1)
    assert [(one["rule"], one["server"]) for one in report["violations"]] == [("recovery", "b")]


def test_the_command_verifies_without_faults(store, bench):
    done = bench.run(
        *("chaos", "-c", bench.write({"mcpServers": {"a": store()}}), "--faults", "none"),
        *("--call", "a__add", '{"note": "{id}"}', "--verify", "a__show", "{}"),
        *("--duration", "0.1"),
    )
    assert done.returncode == 0 and "0 faults, 0 violations" in done.stdout


async def test_a_run_that_ends_no_process_says_that_memory_counts(store):
    report = await run({"a": store(stores="memory")})
    assert report["ok"] and "in its memory count as stored" in report["notes"][0]


async def test_a_race_is_blamed_on_the_overlap_and_one_call_at_a_time_ends_it(store, bench):
    servers = {"a": store(stores="racing"), "b": store({"maxConcurrency": 1}, "b", stores="racing")}
    report = await run(servers, verify="ab")
    [finding], stored = report["findings"], (bench.folder / "notes").read_text().split()
    assert (finding["server"], finding["cause"]) == ("a", "overlap")
    assert len(finding["writes"]) == report["servers"]["a"]["succeeded"] - len(stored)
    assert not {one["marker"] for one in finding["writes"]} & set(stored)
    assert '"maxConcurrency": 1' in finding["remedy"]


@pytest.mark.parametrize("script", [{"stores": "later"}, {"shows": "pages"}], ids=str)
async def test_writes_that_show_late_or_on_later_pages_are_not_lost(store, script):
    assert (await run({"a": store(**script)}))["violations"] == []


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ({"shows": "error"}, "a__show failed: cannot read"),
        ({"shows": "one page"}, "there is more"),
        ({"shows": "first"}, "cut short"),
        ({"shows": "nothing"}, "leaves them out"),
        ({"shows": "last"}, "drops older writes"),
        ({"stores": "refuses"}, "no write succeeded"),
    ],
    ids=lambda value: "" if isinstance(value, str) else str(value),
)
async def test_a_check_that_proves_nothing_fails_and_claims_no_loss(store, script, said):
    report = await run({"a": store({"timeout": 2}, **script)})
    assert not report["ok"] and kinds(report) == [("unchecked", None)]
    assert said in report["violations"][0]["message"] and report["servers"]["a"]["writes"] is None


async def test_a_server_is_judged_only_by_a_tool_that_shows_its_data(store):
    report = await run({"a": store(), "sharing": store(), "apart": store(file="other")})
    assert report["ok"] and report["servers"]["sharing"]["writes"]["acknowledged"]
    assert any("apart were not checked" in note for note in report["notes"])


async def test_a_resent_write_that_is_stored_twice_is_found(store, bench):
    report = await run({"a": store({"replayTools": ["add"]}, stores="then dies")})
    [finding], stored = report["findings"], (bench.folder / "notes").read_text().split()
    assert finding["kind"] == "duplicate"
    assert [stored.count(one["marker"]) for one in finding["writes"]] == [2]


async def test_a_write_that_is_refused_after_it_ran_is_a_phantom(remote):
    stored, lock = [], threading.Lock()

    def call(visit):
        note = visit.message["params"]["arguments"].get("note")
        with lock:
            stored.extend([note] if note else [])
        if note and note == stored[0]:
            visit.reply(429, retry_after="3600")
        else:
            visit.reply(200, visit.answer({"content": [{"type": "text", "text": str(stored)}]}))

    remote.tools, remote.on["tools/call"] = [tool("add"), tool("show")], call
    [finding] = (await run(remote.config(timeout=2)["mcpServers"]))["findings"]
    assert (finding["kind"], [one["marker"] for one in finding["writes"]]) == (
        "phantom",
        stored[:1],
    )


async def test_tool_errors_are_counted_apart_and_quoted_without_secrets(store):
    settings = {"env": {"API_KEY": "sk-0123456789abcdef"}}
    report = await run({"a": store(settings, stores="refuses")}, verify="", duration=0.1)
    server = report["servers"]["a"]
    assert server["tool_errors"] == server["answered"] > server["succeeded"] == 0
    assert "may not write" in report["notes"][0] and "0123456789" not in json.dumps(report)


@pytest.mark.parametrize("next_start", ["fails", "hangs"])
async def test_a_server_that_stays_down_is_shown_with_its_stderr(store, next_start):
    quick = {"timeout": 1, "maxTimeout": 1, "stopTimeout": 0.1}
    quick |= {"health": {"timeout": 0.5}, "restart": {"maxBackoff": 0.1, "cooldown": 0.1}}
    report = await run({"a": store(quick, next_start=next_start)}, "kill", verify="")
    assert "stderr: <b>the notes are locked</b>" in "\n".join(text_report.lines(report))
    assert "<pre>&lt;b&gt;the notes are locked" in html_report.render(report)
