"""Keys that cannot go together, and what a `command` beside a `url` means."""

import pytest

from mcpsup import load_config

LOCAL, FAR = "http://localhost:8000/mcp", "https://example.com/mcp"
BOTH = {"command": "x", "url": LOCAL}


def read(entry, defaults=None):
    return load_config({"defaults": defaults, "mcpServers": {"a": entry}}).servers["a"]


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ({"replicas": 2}, "replicas"),
        ({"standby": True}, "standby"),
        ({"restart": {"overlap": True}}, "restart.overlap"),
    ],
)
def test_a_port_takes_only_one_process(setting, named):
    for server in (read(BOTH | setting), read(BOTH, setting)):
        assert f'"{named}" needs a second process' in server.problem.message
    assert (
        not read({"command": "x"} | setting).problem and not read({"url": LOCAL} | setting).problem
    )


def test_replicas_are_bounded_and_keep_no_state():
    assert read({"command": "x", "replicas": 64}).problem is None
    assert "64" in read({"command": "x", "replicas": 65}).problem.message
    assert "stateful" in read({"command": "x", "replicas": 2, "stateful": True}).problem.message


@pytest.mark.parametrize(
    ("entry", "defaults", "used"),
    [
        (BOTH, None, ("x", LOCAL)),
        (BOTH | {"type": "sse"}, None, ("x", LOCAL)),
        (BOTH, {"command": "y"}, ("x", LOCAL)),
        (BOTH | {"type": "stdio"}, None, ("x", "")),
        (BOTH | {"type": "http", "url": FAR}, None, ("", FAR)),
        ({"type": "http", "url": LOCAL}, {"command": "x"}, ("", LOCAL)),
        ({"type": "http", "command": "x"}, {"url": LOCAL}, ("", LOCAL)),
    ],
)
def test_a_command_runs_only_where_it_is_meant_to(entry, defaults, used):
    server = read(entry, defaults)
    assert (server.command, server.url) == used and server.problem is None


@pytest.mark.parametrize(
    ("entry", "defaults", "said"),
    [
        (BOTH | {"url": FAR}, None, "must be on localhost"),
        ({"url": LOCAL}, {"command": "x"}, "defaults"),
    ],
)
def test_a_doubtful_pair_is_refused(entry, defaults, said):
    assert said in read(entry, defaults).problem.message


@pytest.mark.parametrize(
    ("dialect", "data"),
    [
        ("claude-code", {"mcpServers": {"a": BOTH | {"type": "http"}}}),
        ("gemini", {"mcpServers": {"a": {"command": "x", "httpUrl": LOCAL}}}),
        ("opencode", {"mcp": {"a": {"type": "remote", "command": ["x"], "url": LOCAL}}}),
    ],
)
def test_a_command_that_its_host_would_not_run_is_not_run(dialect, data):
    config = load_config(data, dialect=dialect)
    assert (config.servers["a"].command, config.servers["a"].url) == ("", LOCAL)
    assert "not used" in config.warnings[0]


@pytest.mark.parametrize("key", ["overlap", "restart.overlap", "onError"])
def test_a_key_of_restart_that_stands_beside_it_is_pointed_there(key):
    [warning] = load_config({"mcpServers": {"a": {"command": "x", key: True}}}).warnings
    assert 'Write "restart": {' in warning
