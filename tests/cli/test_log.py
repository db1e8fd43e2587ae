import json

import pytest

from mcpsup import Failure, ServerEnded
from mcpsup.cli.log import RepeatFilter
from tests.support.processes import wait_for


@pytest.mark.parametrize("format", ["text", "json"])
def test_events_are_logged_and_a_servers_words_stay_text(bench, format):
    host = bench.serve(bench.config(), "--log-format", format)
    host.text("a__say", stderr="one\x1b[2J\rtwo\n")
    host.request("tools/call", name="a__exit")
    host.process.stdin.close()
    host.process.wait(20)
    log = bench.log.read_bytes().decode()
    assert "\x1b" not in log and "\r" not in log and "a: it exited with status 1" in log
    if format == "json":
        records = [json.loads(line) for line in log.splitlines()]
        [ended] = [record for record in records if record["event"] == "server_ended"]
        assert (ended["server"], ended["level"], ended["failure"]["exit_status"]) == (
            "a",
            "warning",
            1,
        )


def test_a_crash_loops_lines_are_held_back_and_counted():
    def ended(number):
        return ServerEnded(
            server="a", failure=Failure(cause="x"), retry_in=number + 1, gave_up=False
        )

    repeats = RepeatFilter()
    assert [repeats.admit(ended(n), now=0) for n in range(100)] == [0] * 5 + [None] * 95
    assert repeats.admit(ended(0), now=30) == 95


def test_the_first_lines_come_while_it_runs_though_nothing_is_wrong(bench):
    bench.serve(bench.config())
    wait_for(lambda: "a: ready" in bench.log.read_text())
    log = bench.log.read_text()
    assert log.index("a: starting") < log.index("a: ready")
