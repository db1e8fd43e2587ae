"""What a config means, given where its parts come from."""

import json

import pytest

from mcpsup import ConfigError, discover_config, load_config, trust


def test_paths_in_defaults_start_from_their_own_file(tmp_path):
    home, project = tmp_path / "home", tmp_path / "project"
    defaults = {"envFile": "my.env", "caFile": "ca.pem", "args": ["${file:word}"]}
    files = {
        home / "mcp.json": json.dumps({"defaults": defaults, "mcpServers": {}}),
        home / "my.env": "A=1",
        home / "word": "mine",
        project / ".mcp.json": json.dumps({"mcpServers": {"p": {"command": "x"}}}),
    }
    for path, text in files.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    trust(project)
    server = discover_config(project).servers["p"]
    assert (server.env, server.args, server.ca_file) == (
        {"A": "1"},
        ("mine",),
        str(home / "ca.pem"),
    )


def test_a_file_that_is_never_discovered_cannot_be_trusted(tmp_path):
    (path := tmp_path / "other.json").write_text("{}")
    with pytest.raises(ConfigError, match="name it as the config"):
        trust(path)


def test_a_guess_that_stops_variables_from_expanding_is_announced():
    entries = {"a": {"command": "x", "startup_timeout_sec": 5}, "b": {"command": "${B:-y}"}}
    assert "is not expanded" in load_config({"mcp_servers": entries}).warnings[0]
