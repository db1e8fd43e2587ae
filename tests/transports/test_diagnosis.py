"""A server that cannot start says why."""

import pytest

from mcpsup import CallFailed, open_supervisor


async def failure_of(bench, entry):
    with pytest.raises(CallFailed) as raised:
        async with open_supervisor(
            {"mcpServers": {"a": entry}}, project_dir=bench.folder, strict=True
        ):
            pass
    return str(raised.value)


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"command": "uvx", "env": {"PATH": "/no/where"}}, '"uvx" is not on PATH (/no/where)'),
        ({"command": "sh -c hunter2"}, 'Give only "sh" as "command"'),
        ({"command": "npxx"}, 'Did you mean "npx"?'),
        ({"command": "./absent"}, 'absent" does not exist'),
        ({"command": "./plain"}, "is not executable"),
        ({"command": "./crlf"}, "#! line"),
        ({"command": "sh", "cwd": "absent"}, 'Create it, or correct "cwd"'),
        ({"command": "sh", "args": ["-c", "no-such-program"]}, "status 127"),
        ({"command": "echo", "args": ["usage: ..."]}, "What it printed was not MCP"),
        ({"command": "sh", "args": ["-c", "kill -SEGV $$"]}, "killed by SIGSEGV"),
    ],
)
async def test_the_cause_and_the_next_step_are_named(bench, entry, said):
    (bench.folder / "plain").touch()
    (bench.folder / "crlf").write_bytes(b"#!/bin/sh\r\n")
    (bench.folder / "crlf").chmod(0o755)
    failure = await failure_of(bench, entry)
    assert said in failure and "hunter2" not in failure


@pytest.mark.parametrize("is_terminal", [False, True])
async def test_only_outside_a_terminal_is_a_desktop_apps_path_blamed(
    bench, monkeypatch, is_terminal
):
    monkeypatch.setattr("os.isatty", lambda fd: is_terminal)
    failure = await failure_of(bench, {"command": "uvx", "env": {"PATH": "/no/where"}})
    assert ("Desktop" in failure, "Did you mean" in failure) == (not is_terminal, False)


async def test_stderr_is_shown_without_secrets_or_escapes(bench, monkeypatch):
    monkeypatch.setenv("FROM_OUTSIDE", "sk-0123456789")
    words = "\x1b[31mbad\x1b]0;title\x07"
    words += " {API_KEY} {OTHER} db://me:pw0rd/x@host ?a=1&api_key=hunter9 {MODE} s3same"
    env = {"API_KEY": "/hunter", "OTHER": "x ${FROM_OUTSIDE}", "MODE": "production"}
    entry = bench.entry(script={"fail": words}, env=env)
    entry["args"] += ["--token", "s3same"]
    failure = await failure_of(bench, entry)
    assert "status 3" in failure and "bad" in failure and "production" in failure
    assert not [
        bad for bad in ("hunter", "sk-0", "pw0rd", "s3same", "\x1b", "\x07") if bad in failure
    ]
