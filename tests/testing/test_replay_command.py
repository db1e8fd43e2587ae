"""`mcpsup replay`, as a host runs it."""

import json
import subprocess

from tests.support.processes import PATIENCE
from tests.support.recordings import Trace


def test_numbers_keep_their_digits_and_a_clean_run_exits_with_0(bench, trace):
    numbers = "[1.10,0.12345678901234567890123,1e400,123456789012345678901234567890]"
    trace.call("get", {"n": "NEAR"}, "near")
    trace.call("get", {"n": "EXACT"}, {"content": [], "structuredContent": {"n": "NUMBERS"}})
    text = trace.text().replace('"NUMBERS"', numbers).replace('"NEAR"', "0.1")
    trace.path.write_text(text.replace('"EXACT"', "0.10000000000000000001"))
    params = '{"name":"get","arguments":{"n":0.10000000000000000001}}'
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}
    call = f'{{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{params}}}'
    done = bench.run("replay", str(trace.path), input=f"{json.dumps(hello)}\n{call}\n")
    assert numbers in done.stdout and (done.returncode, done.stderr) == (0, "")


def test_an_unrecorded_call_shows_on_stderr_and_in_the_exit_status(bench, trace):
    Trace(trace.path, server="${HOME} b", lines=trace.lines).call("get", {}, "of b")
    arguments = ["replay", str(trace.save()), "--server", "${HOME} b"]
    host = bench.host(*arguments, modern=True, stderr=subprocess.PIPE)
    assert host.text("get") == "of b"
    error = host.request("tools/call", name="unlisted\x1b[2J")["error"]
    host.process.terminate()
    assert host.process.wait(PATIENCE) == 1 and "was not recorded" in error["message"]
    assert host.process.stderr.read().decode().splitlines() == [
        f"mcpsup: {error['message']}",
        "mcpsup: the recording had no answer to 1 call.",
    ]


def test_a_recording_that_cannot_be_used_is_bad_usage(bench, trace):
    Trace(trace.path, server="b", lines=trace.lines)
    done = bench.run("replay", str(trace.save()))
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.endswith('has 2 servers: "a", "b". Choose one with --server NAME.\n')
