"""No typo, misplaced key or half-saved file lets a tool run that was to be confined."""

import json
import os
import subprocess
import sys
import tempfile

import pytest
import trio

from mcpsup import ConfigError, discover_config, load_config, trust
from mcpsup.config import file_watcher
from mcpsup.config.selection import selected
from tests.support.processes import until

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it takes leases or inotify")


def server(entry=None, **top):
    return load_config({"mcpServers": {"a": {"command": "x", **(entry or {})}}, **top}).servers["a"]


NEAR_MISSES = [
    {"denyTool": ["wipe"]},
    {"dneyTools": ["wipe"]},
    {"alowTools": []},
    {"blocklist": ["wipe"]},
    {"toolsDenied": "wipe"},
    {"disable": True},
    {"disabeld": True},
    {"enable": False},
    {"isActive": False},
    {"permissions": {"deny": ["wipe"]}},
    {"sandbx": {"network": False}},
    {"statefull": True},
    {"disabledServers": ["a"]},
    {"allowedServers": ["b"]},
    {"tools": ["peek"]},
    {"tools": {"wipe": False}},
    {"blocked_tool_names": ["wipe"]},
    {"denyPatterns": ["w*"]},
    {"allowOnly": ["peek"]},
    {"skipTools": ["wipe"]},
    {"disalowTools": ["wipe"]},
    {"exposeTools": ["peek"]},
    {"allowTool": {"peek": True}},
    {"tools": {"wipe": "deny"}},
    {"tools": {"wipe": {"disabled": True}}},
    {"options": {"disabled": True}},
]


@pytest.mark.parametrize("rule", NEAR_MISSES, ids=str)
def test_a_near_miss_fails_what_it_would_cover_and_is_named(rule):
    for one in (server(rule), server(defaults=rule), server(**rule)):
        assert one.problem.confines and f"{next(iter(rule))}: unknown key" in one.problem.message


@pytest.mark.parametrize(
    "harmless",
    [
        {"disable": False},
        {"enable": True},
        {"denyTool": []},
        {"tools": ["*"]},
        {"comment": "denyTools"},
        {"telemetry": {"enabled": False}},
        {"autoApprove": ["wipe"]},
        {"enableAllProjectMcpServers": True},
        {"enabledMcpjsonServers": ["b"]},
        {"permissions": {"allow": ["Bash(ls)"]}},
        {"root": ".", "include": ["more.json"], "ignore": ["node_modules"], "lock": True},
        {"metadata": {"tools": ["peek"]}, "watch": {"ignore": ["dist"]}, "tool": "npx"},
        {"enabledAt": "2025", "// denyTools": ["wipe"], "tools": "what it offers"},
    ],
    ids=str,
)
def test_an_unknown_key_that_confines_nothing_is_let_pass(harmless):
    assert server(harmless).problem is None and server(**harmless).problem is None


def test_a_list_of_servers_fails_only_those_that_it_would_switch_off():
    assert server(disabledServers=["b"]).problem is server(allowedServers=["a"]).problem is None


@pytest.mark.parametrize("file", [".cursor/mcp.json", ".gemini/settings.json", ".mcp.json"])
def test_a_deny_list_at_the_top_of_a_hosts_file_applies(file, tmp_path):
    (path := tmp_path / file).parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"mcpServers": {"a": {"command": "x"}}, "denyTools": ["wipe"]}))
    assert load_config(path).servers["a"].deny_tools == ("wipe",)


def test_a_projects_entry_does_not_shed_the_users_rule(tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / ".mcp.json").write_text('{"mcpServers": {"a": {"command": "y", "prefix": "p"}}}')
    trust(tmp_path)
    found = []
    for key in ("denyTools", "denyTool"):
        users = {"mcpServers": {"a": {"command": "x", key: ["a__wipe"]}, "b": {"command": "x"}}}
        (tmp_path / "home/mcp.json").write_text(json.dumps(users))
        found.append(discover_config(tmp_path))
    assert found[0].servers["a"].deny_tools == ("wipe",) and found[1].servers["a"].problem
    assert list(selected(found[0], [".mcp.json"]).servers) == ["a"]


def test_a_rule_at_the_top_level_applies_to_every_server():
    assert server({"denyTools": ["b"]}, denyTools=["a"]).deny_tools == ("a", "b")
    assert server(disabled=True).disabled and server(allowTools=[]).allow_tools == ()


def test_a_rule_in_the_wrong_object_is_not_lost():
    assert "restart.denyTools" in server({"restart": {"denyTools": ["a"]}}).problem.message
    assert "env.disabled" in server({"env": {"disabled": True}}).problem.message
    assert server({"env": {"DISABLED": "true"}}).problem is None
    assert "default" in server(default={"denyTools": ["a"]}).problem.message
    slipped = load_config({"mcpServers": {"a": {"command": "x"}, "denyTools": ["wipe"]}})
    assert {name: one.deny_tools for name, one in slipped.servers.items()} == {"a": ("wipe",)}


@pytest.mark.parametrize(
    "servers",
    [
        '"a": {"command": "x", "denyTools": ["one"], "denyTools": ["two"]}',
        '"a": {"command": "x", "denyTools": ["one"]}, "a": {"command": "x"}',
    ],
)
def test_a_rule_that_a_repeated_key_overwrites_fails_its_server(servers, tmp_path):
    (path := tmp_path / "mcp.json").write_text(f'{{"mcpServers": {{{servers}}}}}')
    assert "this rule is lost" in load_config(path).servers["a"].problem.message


def test_deny_lists_add_up(tmp_path):
    def config(entry, default):
        servers = {"a": {"command": "x", "denyTools": entry}}
        return json.dumps({"mcpServers": servers, "defaults": {"excludeTools": default}})

    (tmp_path / "home").mkdir()
    (tmp_path / "home/mcp.json").write_text(config(["a"], ["b"]))
    (tmp_path / ".mcp.json").write_text(config([], "c, d"))
    trust(tmp_path)
    assert sorted(discover_config(tmp_path).servers["a"].deny_tools) == list("abcd")


def test_a_line_of_an_env_file_that_is_dropped_is_named_but_not_shown(tmp_path):
    (path := tmp_path / "app.env").write_text("PORT=1\n\nKEY:hunter2\n")
    [warning] = load_config({"mcpServers": {"a": {"command": "x", "envFile": path}}}).warnings
    assert "app.env:3" in warning and "hunter2" not in warning


@on_linux
def test_a_file_that_another_program_is_writing_is_not_read(tmp_path):
    (config := tmp_path / "mcp.toml").touch()
    with config.open("w") as file:
        writer = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file)
    with writer:
        config.write_text('[mcpServers.a]\ncommand = "x"\n')
        with pytest.raises(ConfigError, match="still writing"):
            load_config(config)
        for entry in ({"envFile": config}, {"args": [f"${{file:{config}}}"]}):
            assert "still writing" in server(entry).problem.message
    assert load_config(config).servers["a"].problem is None


def test_a_temporary_file_that_the_host_still_holds_is_read():
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
        print('[mcpServers.a]\ncommand = "x"', file=file, flush=True)
        assert list(load_config(file.name).servers) == ["a"]


@on_linux
@pytest.mark.parametrize("has_lease", [True, False], ids=["our file", "another account's"])
async def test_a_change_is_followed_only_once_its_writer_is_done(
    has_lease, tmp_path, nursery, monkeypatch
):
    async def note():
        read.append(path.read_text())

    if not has_lease:
        monkeypatch.setattr(file_watcher, "has_writer", lambda path: False)
    (path := tmp_path / "keys.env").write_text("A=1\n")
    read = []
    nursery.start_soon(file_watcher.follow, [path], note, 0)
    await until(lambda: read)
    fd = os.open(path, os.O_WRONLY | os.O_TRUNC)
    for line in (b"A=2\n", b"B=2\n"):
        os.write(fd, line)
        (tmp_path / "neighbour").touch()
        await trio.sleep(3 * file_watcher._SETTLE)
    os.close(fd)
    await until(lambda: read[1:])
    assert read == ["A=1\n", "A=2\nB=2\n"]
