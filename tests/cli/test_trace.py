"""`mcpsup trace` beside real instances."""

import json
import signal
import subprocess
from pathlib import Path

import httpx
import pytest

from mcpsup import ConfigError
from mcpsup.control import sockets
from mcpsup.control.client import InstanceClient
from tests.support.homes import is_owners_only
from tests.support.processes import IS_WINDOWS, MCPSUP, PATIENCE, SIGCONT, SIGSTOP, send, wait_for


class Trace:
    """A `mcpsup trace` that has begun to watch."""

    def __init__(self, bench, *arguments, stdout=None):
        self.out, self.err = bench.folder / "trace.out", bench.folder / "trace.err"
        with self.out.open("wb") as out, self.err.open("wb") as err:
            self.process = bench.spawn(
                [*MCPSUP, "trace", *arguments], stdout=stdout or out, stderr=err
            )
        wait_for(lambda: "Tracing" in self.err.read_text())

    def end(self, status=0):
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(PATIENCE) == status, self.err.read_text()
        return self.out.read_text()


def parsed(text):
    return [json.loads(line) for line in text.splitlines()]


def test_a_sidecars_calls_are_shown_and_recorded_up_to_its_end(bench):
    host = bench.serve(bench.config(env={"API_KEY": "hunter2hunter2"}))
    (recording := bench.folder / "a.jsonl").write_text("earlier")
    trace = Trace(bench, "a", "-o", "a.jsonl")
    host.text("a__echo", text="\x1b[2J\x9b\nhunter2hunter2 " + "long " * 1000)
    host.request("tools/call", name="a__exit")
    assert "in flight: exit" in bench.run("status").stdout
    host.text("a__echo", text="last")
    host.process.stdin.close()
    assert trace.process.wait(PATIENCE) == 0
    shown, said = trace.out.read_text(), trace.err.read_text()
    assert r"echo: ok in" in shown and r"\x1b[2J\x9b\n[redacted] long" in shown
    assert all(line.isprintable() and len(line) <= 200 for line in shown.split("\n"))
    assert shown.index("exited with status 1") < shown.index("exit: got no answer")
    assert "has ended" in said and "a.jsonl existed" in said
    assert is_owners_only(recording)
    first, *_, last = parsed(recording.read_text())
    assert first["version"] == 1 and last["message"]["result"]["content"][0]["text"] == "last"


def test_the_daemons_messages_come_as_json_up_to_ctrl_c(bench):
    host = bench.host("connect", "-c", bench.write(bench.config()), "--linger", "0")
    host.text("a__echo")
    trace = Trace(bench, "--json")
    host.write(
        b'{"jsonrpc":"2.0","id":0,"method":"tools/call",'
        b'"params":{"name":"a__echo","arguments":{"n":1.10,"s":"\\u2028\xe2\x80\xa8"}}}'
    )
    wait_for(lambda: host.next().get("id") == 0)
    sent, answered = parsed(printed := trace.end())
    assert '"n":1.10' in printed and sent["call"] == answered["call"]


def test_each_client_of_a_stateful_server_has_its_connection(bench):
    url = bench.listen(bench.config(stateful=True)).url + "/mcp"
    trace = Trace(bench, "--json")
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t"}}
    for _ in range(2):
        opened = httpx.post(url, json={"id": 1, "method": "initialize", "params": hello})
        session = {"mcp-session-id": opened.headers["mcp-session-id"]}
        call = {"id": 2, "method": "tools/call", "params": {"name": "a__pid"}}
        httpx.post(url, json=call, headers=session).raise_for_status()
    lines = [line for line in parsed(trace.end()) if "call" in line]
    assert len(lines) == 4 and len({line["connection"] for line in lines}) == 2


def test_a_closed_pipe_is_a_clean_end(bench):
    host = bench.serve(bench.config())
    trace = Trace(bench, stdout=subprocess.PIPE)
    trace.process.stdout.close()
    host.text("a__echo")
    assert trace.process.wait(PATIENCE) == 0 and len(trace.err.read_text().splitlines()) == 1


def test_mistakes_are_named_and_leave_no_file(bench):
    assert "no mcpsup is running" in bench.run("trace").stderr
    bench.serve(bench.config())
    unknown, unwritable = bench.run("trace", "b", "-o", "b"), bench.run("trace", "-o", "no/a")
    assert (unknown.returncode, unwritable.returncode) == (2, 2)
    assert 'Unknown server "b"' in unknown.stderr and not (bench.folder / "b").exists()
    cause = "" if IS_WINDOWS else "No such file"
    assert f"{Path('no/a')} cannot be written: {cause}" in unwritable.stderr


def test_a_frozen_watcher_holds_up_no_call_and_is_told_what_it_lost(bench):
    host = bench.serve(bench.config())
    host.text("a__echo")
    trace = Trace(bench, "-o", "a.jsonl")
    send(trace.process.pid, SIGSTOP)
    for _ in range(12):
        host.text("a__sized", size=4_000_000)
    send(trace.process.pid, SIGCONT)
    host.text("a__echo", text="marker")
    wait_for(lambda: trace.out.read_text().count("marker") == 2)
    assert "lost" in trace.end(status=1)
    lines = [one for one in parsed((bench.folder / "a.jsonl").read_text()) if "preamble" not in one]
    lost = sum(line.get("dropped", 0) for line in lines)
    assert lost and lost + len(lines) == 26


def test_a_frozen_watcher_keeps_no_instance_from_ending_and_is_told_of_the_cut(bench):
    host = bench.serve(bench.config())
    trace = Trace(bench, "-o", "a.jsonl")
    send(trace.process.pid, SIGSTOP)
    host.text("a__sized", size=4_000_000)
    host.process.stdin.close()
    assert host.process.wait(PATIENCE) == 0
    send(trace.process.pid, SIGCONT)
    assert trace.process.wait(PATIENCE) == 1 and "cut off" in trace.err.read_text()


def test_a_recording_on_stdout_has_nothing_between_its_lines(bench):
    host = bench.serve(bench.config())
    trace = Trace(bench, "-o", "/dev/stdout")
    host.text("a__echo")
    lines = parsed(trace.end())
    assert sum("call" in line for line in lines) == 2 and lines[0]["version"] == 1
    assert is_owners_only(trace.out)


@pytest.mark.parametrize("fields", [{"servers": "a"}, {"servers": [1]}, {"max_bytes": 0}])
async def test_the_control_command_refuses_bad_fields(bench, fields):
    bench.serve(bench.config())
    [path] = wait_for(lambda: [one for at in sockets.folders() for one in at.glob("*.sock")])
    with pytest.raises(ConfigError, match=next(iter(fields))):
        await InstanceClient(path).ask("trace", **fields)
