"""An install loosens no rule of a host's, and gives no host another's servers."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import tomlkit
from click.testing import CliRunner

from mcpsup import load_config
from mcpsup.cli.importing import import_
from mcpsup.config.dialects.hosts import HOSTS, dig, locations
from mcpsup.config.discovery import user_file
from mcpsup.config.files import read_document
from mcpsup.importer import rule_files
from mcpsup.importer.host_entries import command_line
from tests.support.homes import set_home
from tests.support.installs import record_of

CLAUDE, CLAUDE_LOCAL = "~/.claude/settings.json", "work/.claude/settings.local.json"
GEMINI, POLICY = "~/.gemini/settings.json", "~/.gemini/policies/mine.toml"
OPENCODE, ZED = "~/.config/opencode/opencode.json", "~/.config/zed/settings.json"
WIPE = "mcp__files__wipe"


def scratch_home(folder, monkeypatch):
    """A home, a current folder and an administrator's files that are all the test's own."""
    for name in list(os.environ):
        if re.match(
            "XDG_|CODEX_|CLAUDE_|GEMINI_|OPENCODE_|CLINE_|COPILOT_|MCP_", name
        ) or re.search("(?i)proxy|cert", name):
            monkeypatch.delenv(name)
    (home := folder / "user").mkdir()
    set_home(monkeypatch, home)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(
        rule_files, "locations", lambda file: locations(re.sub("^/", "./system/", file))
    )
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    return home


def run_import(*arguments):
    return CliRunner().invoke(import_, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    return scratch_home(tmp_path, monkeypatch)


def put(file, content):
    """Write a file, or add members to it."""
    (path := locations(str(file))[0].absolute()).parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str):
        content = read_document(path).data | content if path.exists() else content
        content = (tomlkit if path.suffix == ".toml" else json).dumps(content)
    path.write_text(content)
    return path


def give(host, file=None, **servers):
    """Add servers to a host's file. Each runs a command of its own name, unless it has a launch."""
    path = locations(file or HOSTS[host].files[0])[0]
    for name, entry in servers.items():
        launch = {"type": "local", "command": [name]} if host == "opencode" else {"command": name}
        is_remote = {"url", "transport"} & entry.keys()
        servers[name] = entry if is_remote else launch | entry
    return put(path, {HOSTS[host].places[-1][0]: entries(host, path) | servers})


def entries(host, path=None):
    path = path or locations(HOSTS[host].files[0])[0]
    return dig(read_document(path).data, HOSTS[host].places[-1]) or {} if path.exists() else {}


def install(*arguments):
    done = run_import("--install", "--yes", *arguments)
    assert done.exit_code == 0, done.output
    return done.stdout


def reached(host, path=None):
    """How the host reaches each server, by that server's command or name."""
    found, native = {}, load_config(user_file()).servers
    for name, entry in entries(host, path).items():
        words = command_line(entry)
        if {"serve", "connect"} & {*words}:
            only = [words[at + 1] for at, word in enumerate(words) if word == "--only"]
            found |= {native[one].command: "moved" for one in only or native if one in native}
        else:
            found[name] = "wrapped" if "wrap" in words else "left"
    return found


def hook(matcher, event="PreToolUse"):
    return {"hooks": {event: [{"matcher": matcher, "hooks": [{"command": "guard"}]}]}}


@pytest.mark.parametrize(
    ("host", "file", "rules"),
    [
        ("claude-code", CLAUDE, {"permissions": {"deny": [WIPE]}}),
        ("claude-code", CLAUDE, {"permissions": {"ask": ["mcp__files"]}}),
        ("claude-code", CLAUDE, {"permissions": {"allow": ["mcp__files__*"]}}),
        ("claude-code", CLAUDE, {"permissions": {"deny": ["mcp__f*__wipe"]}}),
        ("claude-code", CLAUDE, {"deniedMcpServers": [{"serverName": "files"}]}),
        ("claude-code", CLAUDE, hook("Bash|mcp__files__(wipe|move)")),
        ("claude-code", CLAUDE_LOCAL, {"permissions": {"deny": [WIPE]}}),
        ("claude-code", ".claude/settings.json", {"permissions": {"ask": [WIPE]}}),
        ("claude-code", "work/.mcp.json", {"mcpServers": {"files": {"command": "read-only"}}}),
        ("claude-code", "~/.claude.json", {"projects": {"/p": {"disabledMcpServers": ["files"]}}}),
        ("claude-code", "~/.claude/agents/a.md", f"---\ndisallowedTools: Bash, {WIPE}\n---\ngit"),
        (
            "claude-code",
            "system/etc/claude-code/managed-settings.d/1.json",
            {"permissions": {"deny": [WIPE]}},
        ),
        ("codex", "~/.codex/config.toml", {"profiles": {"p": {"mcp_servers": {"files": {}}}}}),
        ("codex", "~/.codex/safe.config.toml", "mcp_servers.files.enabled = false"),
        ("codex", "work/.codex/config.toml", 'mcp_servers.files.disabled_tools = ["wipe"]'),
        ("codex", "~/.codex/hooks.json", hook(f"^{WIPE}$")),
        ("gemini", GEMINI, {"tools": {"exclude": ["mcp_files_wipe", "run_shell_command(rm)"]}}),
        ("gemini", GEMINI, hook("mcp_files_.*", "BeforeTool")),
        ("gemini", POLICY, {"rule": [{"mcpName": "files", "toolName": "wipe"}]}),
        ("gemini", POLICY, {"rule": [{"toolName": ["mcp_files_*"]}]}),
        ("gemini", "work/.gemini/settings.json", {"mcp": {"excluded": ["FILES"]}}),
        ("gemini", "system/etc/gemini-cli/settings.json", {"mcp": {"allowed": ["files"]}}),
        ("opencode", OPENCODE, {"permission": {"files_wipe": "ask", "bash": {"*.sh": "deny"}}}),
        ("opencode", OPENCODE, {"agent": {"read": {"tools": {"files*": False}}}}),
        ("opencode", OPENCODE, {"permissions": [{"action": "files_*", "effect": "ask"}]}),
        ("opencode", "opencode.json", {"mcp": {"files": {"enabled": False}}}),
        ("opencode", ".opencode/agents/a.md", '---\npermission:\n  "files_*": deny\n---\n'),
        ("copilot", "work/.github/copilot/settings.json", {"disabledMcpServers": ["files"]}),
        ("copilot", "~/.copilot/agents/a.agent.md", "---\ntools: ['files/peek']\n---\n"),
        ("zed", ZED, {"agent": {"tool_permissions": {"tools": {"mcp:files:wipe": {}}}}}),
        ("zed", ZED, {"agent": {"profiles": {"p": {"context_servers": {"files": {}}}}}}),
        ("cursor", "~/.cursor/cli-config.json", {"permissions": {"deny": ["Mcp(files:wipe)"]}}),
        ("cursor", "~/.cursor/projects/p/mcp-disabled.json", '["files"]'),
        ("roo", ".roomodes", "customModes:\n  - slug: git\n    allowedMcpServers:\n    - files"),
    ],
)
def test_a_server_that_a_rule_names_keeps_its_entry(host, file, rules, tmp_path):
    put("~/.claude.json", {"projects": {str(tmp_path / "work"): {}}})
    give(host, files={}, git={})
    put(file, rules)
    assert "files keeps its own entry" in install(host)
    assert reached(host) == {"files": "wrapped", "git": "moved"}


@pytest.mark.parametrize(
    ("host", "entry"),
    [
        ("codex", {"tools": {"wipe": {"approval_mode": "prompt"}}}),
        ("codex", {"default_tools_approval_mode": "prompt", "disabled_tools": ["wipe"]}),
        ("codex", {"enabled_tools": ["files__wipe"]}),
        ("gemini", {"trust": True}),
        ("cline", {"autoApprove": ["peek"]}),
        ("roo", {"alwaysAllow": ["peek"]}),
        ("claude-desktop", {"aRuleOfTomorrow": {"wipe": "blocked"}}),
    ],
)
def test_a_rule_inside_an_entry_stays_there(host, entry):
    give(host, files=entry, git={"autoApprove": [], "trust": False})
    install(host)
    assert reached(host) == {"files": "wrapped", "git": "moved"}
    assert entries(host)["files"].items() >= entry.items()


@pytest.mark.parametrize(
    ("host", "file", "rules", "outcome"),
    [
        ("claude-code", CLAUDE, {"permissions": {"ask": ["mcp__*", "Bash(git *)"]}}, "moved"),
        ("claude-code", CLAUDE, hook("Edit|Write"), "moved"),
        ("claude-code", CLAUDE, "", "moved"),
        ("opencode", OPENCODE, {"permission": {"*": "ask", "read": {"*.env": "deny"}}}, "moved"),
        ("claude-code", CLAUDE, {"permissions": {"deny": ["mcp__*__wipe"]}}, "wrapped"),
        ("claude-code", CLAUDE, hook(""), "wrapped"),
        ("claude-code", CLAUDE, hook("mcp__(files|git)__.*"), "wrapped"),
        ("gemini", GEMINI, {"excludeTools": ["wipe"]}, "wrapped"),
        ("gemini", GEMINI, {"mcp": {"allowed": ["files", "git"]}}, "wrapped"),
        ("gemini", POLICY, {"rule": [{"mcpName": "*", "toolName": "wipe"}]}, "wrapped"),
        ("gemini", POLICY, "[[rule", "wrapped"),
        ("opencode", OPENCODE, {"permission": {"mcp*": "allow"}}, "wrapped"),
        ("opencode", "~/.config/opencode/plugins/guard.ts", "export {}", "wrapped"),
        ("windsurf", "~/.codeium/windsurf/hooks.json", hook("", "pre_mcp_tool_use"), "wrapped"),
        ("cline", "~/Documents/Cline/Hooks/PreToolUse", "", "wrapped"),
        ("cursor", "@/Cursor/User/globalStorage/state.vscdb", "", "wrapped"),
        ("vscode", "@/Code/User/globalStorage/state.vscdb", "", "wrapped"),
        ("claude-desktop", "@/Claude/Local Storage/leveldb/LOG", "", "wrapped"),
        ("claude-code", CLAUDE, '{"permissions": {"de', "left"),
        ("claude-code", CLAUDE, {"deniedMcpServers": [{"serverCommand": ["files"]}]}, "left"),
        ("codex", "system/etc/codex/requirements.toml", "[mcp_servers.git.identity]", "left"),
    ],
)
def test_a_rule_that_may_mean_any_server_or_none(host, file, rules, outcome):
    give(host, files={}, git={})
    put(file, rules)
    install(host)
    assert reached(host) == {"files": outcome, "git": outcome}


@pytest.mark.parametrize(
    ("host", "variable", "config", "file", "rules"),
    [
        ("claude-code", "CLAUDE_CONFIG_DIR", ".claude.json", "settings.json", hook(WIPE)),
        ("codex", "CODEX_HOME", "config.toml", "hooks.json", hook(WIPE)),
        ("copilot", "COPILOT_HOME", "mcp-config.json", "hooks/a.json", hook("", "preToolUse")),
    ],
)
def test_a_host_that_a_variable_moves_is_followed(host, variable, config, file, rules, monkeypatch):
    monkeypatch.setenv(variable, str(folder := Path("moved").absolute()))
    assert give(host, files={}) == folder / config
    put(folder / file, rules)
    install(host)
    assert reached(host) == {"files": "wrapped"}


def test_no_server_comes_under_a_rule_for_mcpsups_own_entry():
    give("claude-code", files={})
    put(CLAUDE, {"permissions": {"allow": ["mcp__mcpsup"]}})
    give("gemini", git={})
    install()
    assert list(entries("claude-code")) == ["mcpsup-2"]
    give("gemini", mcpsup=entries("gemini")["mcpsup"] | {"trust": True}, shell={})
    install()
    only = {name: one["args"][-1] for name, one in entries("gemini").items()}
    assert only == {"mcpsup": "git", "mcpsup-2": "shell"}


def test_a_server_that_is_off_stays_with_its_switch():
    give("gemini", files={}, shell={})
    put("~/.gemini/mcp-server-enablement.json", {"shell": {"enabled": False}})
    install()
    assert reached("gemini") == {"files": "moved", "shell": "left"}
    assert load_config(user_file()).servers["shell"].disabled


def test_no_secret_moves_to_a_command_line():
    url = "https://example.com/v1/mcp"
    servers = {
        "local": {"env": {"KEY": "SECRET"}, "timeout": 600_000},
        "plain": {"type": "http", "url": url},
        "header": {"url": url, "headers": {"X-Key": "SECRET"}},
        "query": {"url": f"{url}?key=SECRET"},
        "path": {"url": f"{url}/SECRET"},
    }
    give("claude-code", **servers)
    put(CLAUDE, hook("*"))
    install()
    after = entries("claude-code")
    assert after["local"]["args"][-5:] == ["wrap", "--set", "timeout=600s", "--", "local"]
    assert after["local"]["env"]["KEY"] == "SECRET"
    assert after["plain"]["args"][-2:] == ["--", url] and "type" not in after["plain"]
    assert all(after[name] == servers[name] for name in ("header", "query", "path"))


@pytest.mark.parametrize("flags", [[], ["--shared"]])
def test_each_host_keeps_its_own_servers_through_later_imports(flags):
    give("claude-code", files={})
    give("opencode", memory={})
    install(*flags)
    give("claude-code", git={})
    give("copilot", files={"command": "other"})
    install(*flags)
    assert reached("claude-code") == {"files": "moved", "git": "moved"}
    assert reached("opencode") == {"memory": "moved"} and reached("copilot") == {"other": "moved"}
    assert list(entries("claude-code")) == ["mcpsup"]


def test_the_name_of_a_removed_server_is_not_given_to_another():
    give("claude-code", files={})
    install()
    put(user_file(), {"mcpServers": {}})
    give("cursor", files={"command": "other"})
    install()
    assert reached("claude-code") == {}


@pytest.mark.parametrize("first", ["copilot", "claude-code"])
def test_a_host_gets_neither_more_nor_fewer_tools_from_another_hosts_entry(first):
    give("copilot", files={"tools": ["peek"]})
    give("claude-code", files={})
    for host in (first, *{"copilot", "claude-code"} - {first}):
        install(host)
    native = load_config(user_file()).servers
    assert native[entries("copilot")["mcpsup"]["args"][-1]].allow_tools == ("peek",)
    assert reached("claude-code") == {"files": "wrapped" if first == "copilot" else "moved"}


def test_an_entry_that_gets_the_whole_config_is_narrowed_before_that_grows():
    put(user_file(), {"mcpServers": {"notes": {"command": "notes-server"}}})
    path = give("claude-code", mcpsup={"args": ["serve", "-c", str(user_file())]})
    give("cursor", files={})
    assert run_import("cursor").exit_code == 2  # written by hand, so it is asked about
    assert reached("claude-code") == {"notes-server": "moved"}
    record = json.loads((Path(__file__).parents[1] / "surface/version-1/install.json").read_text())
    put(record_of(path), record | {"path": str(path)})
    assert run_import("cursor").exit_code == 0
    assert list(load_config(user_file()).servers) == ["notes", "files"]
    assert reached("claude-code") == {"notes-server": "moved"}
    assert run_import("--undo").exit_code == 0
    assert entries("claude-code") == {"notes": {"command": "notes-server"}}


def test_an_entry_of_the_users_own_keeps_its_projects_servers_and_gains_none_by_an_undo():
    put(user_file(), {"mcpServers": {"notes": {"command": "notes-server"}}})
    give("claude-code", mcpsup={"args": ["serve"]})
    give("cursor", files={})
    for arguments in (["--install", "--yes"], ["--undo"]):
        assert run_import(*arguments).exit_code == 0
        limited = ["serve", "--only", "notes", "--only", ".mcp.json"]
        assert entries("claude-code")["mcpsup"]["args"] == limited


def test_a_version_1_undo_takes_its_entry_out_of_geminis_allowed_servers():
    path = put(give("gemini", mcpsup={}), {"mcp": {"allowed": ["notes", "mcpsup"]}})
    record = json.loads((Path(__file__).parents[1] / "surface/version-1/install.json").read_text())
    put(record_of(path), record | {"path": str(path)})
    assert run_import("--undo").exit_code == 0
    assert read_document(path).data["mcp"] == {"allowed": ["notes"]}


def test_a_projects_entry_does_not_hide_the_users():
    give("claude-code", files={})
    path = give("claude-code", "./.mcp.json", git={})
    install("claude-code", path)
    assert entries("claude-code").keys().isdisjoint(entries("claude-code", path))


@pytest.mark.parametrize(
    ("host", "entry"),
    [
        ("roo", {"args": ["-v"], "alwaysAllow": ["peek"]}),
        ("roo", {"type": "sse", "url": "http://localhost:1/sse", "alwaysAllow": ["peek"]}),
        ("cline", {"transport": {"type": "stdio", "command": "x"}, "autoApprove": ["peek"]}),
        ("zed", {"command": {"path": "x", "args": []}, "other": 1}),
        ("opencode", {"environment": {"A": "b"}, "other": 1}),
        ("codex", {"tools": {"wipe": {"approval_mode": "prompt"}}}),
    ],
)
def test_an_undo_unwraps_and_keeps_a_rule_that_was_added_since(host, entry):
    path = give(host, files=entry)
    before = entries(host)["files"]
    install(host)
    run_import("--install", "--yes", host)  # which must not wrap it again
    assert load_config(path).servers["files"].args.count("wrap") == 1
    put(path, {HOSTS[host].places[-1][0]: {"files": entries(host)["files"] | {"newer": ["wipe"]}}})
    assert run_import("--undo").exit_code == 0
    assert entries(host) == {"files": before | {"newer": ["wipe"]}}


def test_a_version_2_record_is_undone(tmp_path):
    sample = Path(__file__).parents[1] / "surface/version-2"
    path = Path(shutil.copy(sample / "installed.json", tmp_path / "mcp.json"))
    folder = json.dumps(f"{tmp_path}{os.sep}")[1:-1]
    record = (sample / "install.json").read_text().replace("/project/", folder)
    put(record_of(path), record)
    assert run_import("--undo").exit_code == 0
    assert entries("cline", path) == {
        "notes": {"command": "notes-server"},
        "files": {"command": "files-server", "autoApprove": ["read"]},
    }


@pytest.mark.parametrize("junk", [None, 5, "(", [[None]], {"": {"": [{}]}}], ids=repr)
def test_any_value_in_a_rule_file_is_no_crash(junk):
    keys = "hooks permissions rule policyPaths tools projects mcp mcpServers".split()
    rules = dict.fromkeys(keys, junk) | {"hooks": {"BeforeTool": junk, "Tool": {"matcher": junk}}}
    for host, file in [("claude-code", CLAUDE), ("gemini", "./.gemini/settings.json")]:
        give(host, files={})
        put(file, rules)
    install()
