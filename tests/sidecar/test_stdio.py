import json
import os
import subprocess
import sys

import pytest

from mcpsup.config.model import MAX_MESSAGE_SIZE
from tests.support.processes import MCPSUP, PATIENCE, SIGKILL, alive, send, wait_for


def test_wrap_keeps_names_and_the_environment_and_survives_a_crash(bench, modern):
    bench.env["CLOUD_SECRET"] = "${kept}"
    settings = ["--set", 'denyTools=["exit"]', "--set", "env.EXTRA=1"]
    host = bench.host(
        "wrap", *settings, "--", *bench.command(instructions="${AS_IS}"), modern=modern
    )
    assert host.greeting["instructions"] == "${AS_IS}"
    env = json.loads(host.text("environment"))
    assert (env["CLOUD_SECRET"], env["EXTRA"]) == ("${kept}", "1")
    assert host.request("tools/call", name="exit")["error"]["code"] == -32602
    send(pid := host.text("pid"), SIGKILL)
    wait_for(lambda: not alive(pid))
    assert host.text("write", key="k") == "k"


def test_malformed_lines_get_errors_and_service_goes_on(bench):
    host = bench.serve(bench.config())
    huge = b'{"id": "huge", "method": "ping", "params": {"x": "%b"}}' % (b"x" * MAX_MESSAGE_SIZE)
    for line in (
        b"not json",
        b"\xff\xfe",
        b"",
        b"[]",
        b"[" * 100_000,
        b'{"id": 9, "method": 3}',
        huge,
    ):
        host.write(line)
    assert host.text("a__echo", text="é\u2028\ud800") == "é\u2028\ufffd"
    errors = [(message["id"], message["error"]["code"]) for message in host.others]
    assert errors == [
        (None, -32700),
        (None, -32700),
        (None, -32600),
        (None, -32700),
        (9, -32600),
        ("huge", -32600),
    ]


def test_a_batch_is_answered_as_one_in_the_revision_that_has_them(bench):
    host = bench.serve(bench.config())
    host.request("initialize", protocolVersion="2025-03-26")
    call = {"id": "b", "method": "tools/call", "params": {"name": "a__echo"}}
    host.write(
        json.dumps([{"id": "a", "method": "ping"}, {"method": "notifications/x"}, call]).encode()
    )
    assert [answer["id"] for answer in host.next()] == ["a", "b"]


def test_requests_from_a_file_are_answered_into_a_file(bench):
    call = {
        "id": 1,
        "method": "tools/call",
        "params": {"name": "a__echo", "arguments": {"text": "hi"}},
    }
    (bench.folder / "in").write_text(json.dumps(call))
    with (bench.folder / "in").open() as stdin, (bench.folder / "out").open("w") as stdout:
        process = bench.spawn(
            [*MCPSUP, "serve", "-c", bench.write(bench.config())], stdin=stdin, stdout=stdout
        )
        assert process.wait(20) == 0
    assert json.loads((bench.folder / "out").read_text())["result"]["content"][0]["text"] == "hi"


@pytest.mark.parametrize("closed", [False, True])
def test_a_host_that_never_reads_our_stderr_stalls_nothing(bench, closed):
    host = bench.serve(bench.config(), "--log-level", "debug", stderr=subprocess.PIPE)
    if closed:
        host.process.stderr.close()
    assert [host.text("a__echo", text=str(n)) for n in range(4000)] == [str(n) for n in range(4000)]
    host.process.stdin.close()
    assert host.process.wait(20) == 0


def test_a_host_that_stops_reading_can_still_end_us(bench):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = bench.spawn([*MCPSUP, "serve", "-c", bench.write(bench.config())], **pipes)
    params = {"name": "a__sized", "arguments": {"size": 5_000_000}}
    process.stdin.write(
        json.dumps({"id": 1, "method": "tools/call", "params": params}).encode() + b"\n"
    )
    process.stdin.flush()
    assert process.stdout.read(1) == b"{"
    process.stdin.close()
    assert process.wait(20) == 0


def test_the_end_of_input_is_heard_from_a_client_that_does_not_read(bench):
    (bench.folder / "sitecustomize.py").write_text(
        "from mcpsup.sidecar import stdio\nstdio.MAX_UNSENT_BYTES = 1000"
    )
    bench.env["PYTHONPATH"] = os.pathsep.join([str(bench.folder), *sys.path])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    process = bench.spawn([*MCPSUP, "serve", "-c", bench.write(bench.config())], **pipes)

    def ask(id, method, **params):
        process.stdin.write(json.dumps({"id": id, "method": method, "params": params}).encode())
        process.stdin.write(b"\n")

    ask(1, "initialize", protocolVersion="2025-11-25", capabilities={})
    process.stdout.readline()
    ask(2, "tools/call", name="a__echo", arguments={"text": "x" * 2_000_000})
    process.stdout.read(1)
    ask(3, "ping")
    process.stdin.close()
    assert process.wait(PATIENCE) == 0


def test_wrap_waits_for_a_slow_server_past_the_usual_startup_wait(bench):
    host = bench.host("wrap", "--", *bench.command(delay=9, instructions="mine"))
    assert host.greeting["instructions"] == "mine"
