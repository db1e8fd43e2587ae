import json

import pytest

from tests.support.processes import IS_WINDOWS, PATIENCE


def test_the_demo_shows_its_faults_and_passes(bench):
    done = bench.run("demo")
    assert done.returncode == 0, done.stdout + done.stderr
    killed = "exited with status 137" if IS_WINDOWS else "killed by SIGKILL"
    words = (killed, "it hung", "exactly once", "still logged in", "PASS")
    assert all(word in done.stdout for word in words)


def test_the_demo_fails_when_callers_suffer(bench):
    # Without replay, the read that the kill cuts off, or the write left in the pipe, is lost.
    (bench.folder / "sitecustomize.py").write_text(
        "from mcpsup.supervision import call_queue\n"
        "call_queue.may_resend = lambda *args, **kwargs: False"
    )
    bench.env["PYTHONPATH"] = str(bench.folder)
    done = bench.run("demo", "--json")
    assert done.returncode == 1 and json.loads(done.stdout)["servers"]["notes"]["failures"]


def test_check_reports_on_every_server(bench):
    script = {"banner": "hello\n", "instructions": "Be \x1b[2Jnice.", "tools": ["x" * 60]}
    servers = {
        "good": bench.entry("good", script),
        "bad": bench.entry("bad", {"fail": "no database", "banner": "usage\n"}),
        "off": {"disabled": True},
    }
    path = bench.write({"mcpServers": servers})
    done = bench.run("check", "-c", path)
    assert done.returncode == 1 and "\x1b" not in done.stdout and "[2/2]" in done.stderr
    good, bad = done.stdout.split("bad: failed")
    for said in (
        "fixture 7",
        "2025-11-25",
        "good__echo",
        "nice.",
        "hello",
        "started in",
        "over 48",
    ):
        assert said in good
    for said in (
        "no database",
        "usage",
        "status 3",
        str(bench.folder),
        "python",
        "remedy",
        "off: disabled",
    ):
        assert said in bad
    assert len(bench.journal("bad")) == 1, "one start is enough"
    report = json.loads(bench.run("check", "-c", path, "--json").stdout)["servers"]
    assert (
        report["bad"]["last_failure"]["exit_status"] == 3
        and "good__echo" in report["good"]["tools"]
    )


@pytest.mark.parametrize(
    ("entry", "status"),
    [({"comand": "x"}, 2), ({"command": "${UNSET}"}, 1), ({"enabled": False}, 0)],
)
def test_checks_exit_status_tells_a_bad_config_from_a_failed_server(bench, entry, status):
    done = bench.run("check", "-c", bench.write({"mcpServers": {"a": bench.entry(), "b": entry}}))
    assert done.returncode == status and "a: ok" in done.stdout


@pytest.mark.parametrize("command", [["serve"], ["check"], ["tools"], ["call", "x"]])
def test_a_file_that_does_not_parse_is_exit_status_2(bench, command):
    (bench.folder / "mcp.json").write_text('{"mcpServers": {\n\n"a": }}')
    done = bench.run(*command, "-c", "mcp.json")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "mcpsup: mcp.json: line 3, column 6: Expecting value.\n"


@pytest.mark.parametrize("setting", ["timeout", "timeout=soon", "allowTools=[oops"])
def test_a_bad_setting_for_wrap_is_exit_status_2(bench, setting):
    done = bench.run("wrap", "--set", setting, "--", *bench.command())
    assert done.returncode == 2 and "Traceback" not in done.stderr and not bench.journal()


def test_tools_marks_the_read_only_ones_and_filters(bench):
    path = bench.write(bench.config(allowTools=["echo", "write"]))
    lines = [line.split() for line in bench.run("tools", "-c", path).stdout.splitlines()]
    assert lines == [["a__echo", "read-only", "Does", "echo."], ["a__write", "Does", "write."]]
    [found] = json.loads(bench.run("tools", "-c", path, "--json", "WRITE").stdout)
    assert (found["name"], found["server"]) == ("a__write", "a")


def test_call_takes_json_or_pairs_and_starts_only_the_server_it_needs(bench):
    path = bench.write({"mcpServers": {"a": bench.entry(), "b": bench.entry("b")}})
    assert (
        bench.run("call", "-c", path, "a__echo", '{"text": "hi\\u001b[2J"}').stdout
        == "hi\\x1b[2J\n"
    )
    assert bench.run("call", "-c", path, "a__echo", "-", input='{"text": "in"}').stdout == "in\n"
    bench.run("call", "-c", path, "a__echo", "text=007", "n=7", "list=[1]", "word=a=b")
    assert bench.calls("echo")[-1] == {"text": "007", "n": 7, "list": [1], "word": "a=b"}
    assert not bench.journal("b")


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["a__exit"], 1, "may have run"),
        (["echo"], 1, 'Did you mean "a__echo"'),
        (["a__echo", "{oops"], 2, "not valid JSON"),
        (["a__echo", "--timeout", "soon"], 2, "expected seconds"),
    ],
)
def test_a_failed_call_says_why(bench, arguments, status, said):
    done = bench.run("call", "-c", bench.write(bench.config()), *arguments)
    assert done.returncode == status and said in done.stderr


def test_a_call_times_out(bench):
    bench.listen(bench.config())
    bench.run("start", "a")  # so that the time does not go on the server's start
    done = bench.run("call", "-c", "mcp.json", "a__block", "seconds=2", "--timeout=100ms")
    assert done.returncode == 1 and "no answer within" in done.stderr


@pytest.mark.parametrize("flag", ["--allow-origin=app.example", "--allow-host=https://app.example"])
def test_a_name_that_could_never_match_is_refused(bench, flag):
    done = bench.run("serve", "-c", bench.write(bench.config()), "--listen", "0", flag)
    assert done.returncode == 2 and "expected a" in done.stderr


def test_a_wrapped_server_does_not_get_our_own_secrets_and_leaves_a_log(bench):
    bench.env |= {"MCPSUP_TOKEN": "token-value", "MCPSUP_SECRET": "secret-value", "OTHER": "seen"}
    entry = bench.entry()
    host = bench.host("wrap", "--", entry["command"], *entry["args"])
    seen = json.loads(host.text("environment"))
    host.process.stdin.close()
    host.process.wait(PATIENCE)
    assert "seen" in str(seen) and "-value" not in str(seen)
    assert ": stopped" in bench.run("logs").stdout
