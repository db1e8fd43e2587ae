"""`logs` says why a host's mcpsup did not come to serve."""

import json
import socket

import pytest

from mcpsup.cli.failed_start import ServiceCommand
from mcpsup.cli.instances import key_for
from mcpsup.control import log_file
from tests.support.processes import IS_WINDOWS


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("serve -c broken.json", "line 1, column 3"),
        ("connect --config=broken.json", "line 1, column 3"),
        ("serve -c gone.json", "cannot be read"),
        ("serve", "there is no config"),
        ("connect --newer -c mcp.json", "--newer"),
        ("wrap --set timeout=soon -- x", "expected seconds"),
        ("serve -c mcp.json --listen PORT", "cannot listen on" if IS_WINDOWS else "in use"),
    ],
)
def test_the_cause_is_in_the_log(bench, arguments, cause):
    bench.write(bench.config())
    (bench.folder / "broken.json").write_text("{ ")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = bench.run(*arguments.replace("PORT", str(taken.getsockname()[1])).split())
    assert done.returncode and cause in bench.run("logs").stdout


def test_a_failure_is_shown_beside_an_instance_that_still_runs(bench):
    bench.serve(bench.config())
    assert bench.run("serve", "-c", "mcp.json", "--newer").returncode == 2
    lines = bench.run("logs", "-c", "mcp.json", "--json", "a").stdout.splitlines()
    assert len(lines) > 1 and json.loads(lines[-1])["event"] == "instance_failed"


def test_a_bug_is_recorded_without_its_text():
    def fail():
        raise KeyError("SECRET")

    with pytest.raises(KeyError):
        ServiceCommand("serve", callback=fail).main([], standalone_mode=False)
    [record] = log_file.stored(key_for(None), None, 10)
    assert "KeyError at" in record["message"] and "SECRET" not in record["message"]


def test_asking_for_help_is_no_failure(capsys):
    assert ServiceCommand("serve").main(["--help"], standalone_mode=False) == 0
    assert log_file.failures(None, 0) == []
