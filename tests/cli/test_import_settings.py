"""An import carries over each setting that made a server work, or says that it does not."""

import json

import pytest

from mcpsup import load_config
from mcpsup.config.discovery import user_file
from mcpsup.config.files import read_document
from tests.cli.test_import_rules import (
    entries,
    give,
    install,
    put,
    reached,
    run_import,
    scratch_home,
)

URL = "https://example.com/mcp"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    return scratch_home(tmp_path, monkeypatch)


def ours(name="a"):
    return load_config(user_file()).servers[name]


@pytest.mark.parametrize(
    ("host", "written", "limit"),
    [
        *((one, 900_000, 3_600_000) for one in ("claude-code", "copilot", "gemini", "opencode")),
        *((one, 900, 3600) for one in ("cline", "roo", "zed")),
        ("gemini", 2**31 - 1, 2**31 - 1),
        ("cline", 7200, 7210),
        ("roo", 3600, 3600),
        ("opencode", {"request": 900_000}, {"request": 3_600_000}),
    ],
)
def test_a_host_waits_as_long_for_mcpsup_as_for_its_server(host, written, limit):
    give(host, a={"timeout": written})
    install(host)
    give(host, b={"timeout": written})
    install(host)
    assert {name: one["timeout"] for name, one in entries(host).items()} == {"mcpsup": limit}
    assert ours().timeout >= 900


def test_codex_waits_for_its_slowest_server_through_later_imports():
    give("codex", a={"startup_timeout_sec": 90, "tool_timeout_sec": 7200})
    install()
    give("codex", b={"required": True}, c={"startup_timeout_ms": 45_000, "trust": True})
    assert "goes on if it fails" in install()
    entry = entries("codex")["mcpsup"]
    assert entry["args"][3:] == ["--only", "a", "--only", "b", "--startup-wait", "90s"]
    assert (entry["startup_timeout_sec"], entry["tool_timeout_sec"]) == (100, 7210)
    assert entry["required"] and "startupWait=45s" in entries("codex")["c"]["args"]


def test_timeouts_that_also_cover_a_start_or_come_from_variables_are_carried(monkeypatch):
    monkeypatch.setenv("MCP_TOOL_TIMEOUT", "300000")
    put("~/.claude/settings.json", {"env": {"MCP_TIMEOUT": "200000"}})
    give("claude-code", a={})
    give("gemini", b={"timeout": 400_000})
    run_import()
    assert (ours().connect_timeout, ours().timeout, ours("b").connect_timeout) == (200, 300, 400)


@pytest.mark.parametrize(
    ("host", "entry", "passed"),
    [
        ("cline", {"args": ["${env:SHOP_KEY}"]}, {"SHOP_KEY": "${env:SHOP_KEY}"}),
        ("roo", {"args": ["${env:SHOP_KEY}"]}, {"SHOP_KEY": "${env:SHOP_KEY}"}),
        ("gemini", {"args": ["${LATER:-x}"]}, {"LATER": "${LATER:-}"}),
        ("copilot", {"args": ["${LATER:-x}"]}, {"LATER": "${LATER:-}"}),
    ],
)
def test_a_variable_reaches_mcpsup_in_a_host_that_holds_it_back(host, entry, passed, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "made-up")
    give(host, a=entry)
    install()
    assert entries(host)["mcpsup"]["env"].items() >= passed.items()


def test_codex_passes_what_a_remote_server_needs_even_if_it_is_set_only_later(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    give("codex", a={"url": URL, "env_http_headers": {"X-Team": "SHOP_TEAM"}})
    install()
    assert entries("codex")["mcpsup"]["env_vars"] == ["HTTPS_PROXY", "SHOP_TEAM"]
    assert ours().headers == {}


def test_hosts_that_are_to_share_pass_the_same_usual_variables(monkeypatch, tmp_path):
    monkeypatch.delenv("MCPSUP_HOME")
    given = {"NODE_EXTRA_CA_CERTS": "/ca.pem", "XDG_STATE_HOME": str(tmp_path / "state")}
    for name, value in (given | {"DISPLAY": ":1"}).items():
        monkeypatch.setenv(name, value)
    give("codex", a={})
    give("gemini", a={})
    said = install("--shared")
    assert "DISPLAY" in entries("codex")["mcpsup"]["env_vars"]
    assert entries("gemini")["mcpsup"]["env"].items() >= given.items()
    assert "Gemini CLI's roots" in said and "Codex's roots" not in said


@pytest.mark.parametrize(
    ("host", "entry", "word", "outcome"),
    [
        ("gemini", {"trust": True}, '"trust"', "wrapped"),
        ("cline", {"autoApprove": ["peek"]}, '"autoApprove"', "wrapped"),
        ("claude-code", {"alwaysLoad": True}, '"alwaysLoad"', "wrapped"),
        ("codex", {"required": True}, '"required"', "moved"),
        ("vscode", {"dev": {"watch": "*.js", "debug": {"type": "node"}}}, '"dev"', "wrapped"),
        ("vscode", {"args": ["${workspaceFolder:api}"]}, "workspace", "left"),
        ("vscode", {"args": ["${execPath}"]}, "${execPath}", "wrapped"),
        ("zed", {"remote": True}, '"remote"', "wrapped"),
        ("copilot", {"env": {"A": "$B"}}, "$VARIABLE", "wrapped"),
        ("copilot", {"url": URL, "oidc": True}, "oidc", "left"),
        ("copilot", {"url": URL, "oauthGrantType": "client_credentials"}, "oauthGrantType", "left"),
        ("gemini", {"url": URL, "oauth": {"tokenParamName": "t"}}, "tokenParamName", "left"),
        ("windsurf", {"command": "npx -y server"}, '"args"', "left"),
        ("cursor", {"command": "cd x && server"}, '"args"', "left"),
    ],
)
def test_what_is_not_carried_is_named_and_goes_on_working(host, entry, word, outcome):
    before = (path := give(host, a=entry)).read_bytes()
    assert word in run_import("--dry-run").stdout
    install()
    assert reached(host) == {"a": outcome}
    run_import("--undo")
    assert path.read_bytes() == before


def test_a_login_is_said_to_stay_behind():
    give("cursor", a={"url": URL}, b={"url": URL, "headers": {"Authorization": "Bearer x"}})
    said = install()
    assert "mcpsup login a" in said and "mcpsup login b" not in said


def test_vs_code_goes_on_giving_the_answer_that_it_has_stored():
    path = give("vscode", a={"env": {"REGION": "${input:region}"}})
    put(path, {"inputs": [{"id": "region", "default": "north"}]})
    install()
    assert reached("vscode") == {"a": "wrapped"} and ours().env == {"REGION": "north"}


def test_a_diff_shows_the_names_of_variables_and_no_secret(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "made-up")
    remote = {"url": f"{URL}?key=SECRET-1234", "env_http_headers": {"X-Key": "SHOP_KEY"}}
    give("codex", a={"env_vars": ["SHOP_TOKEN"]}, b=remote)
    give("gemini", c={"env": {"API_KEY": "$SHOP_TOKEN", "PASSWORD": "${X:-SECRET-5678}"}})
    said = run_import("--install", "--dry-run").stdout
    assert '-env_vars = ["SHOP_TOKEN"]' in said and '"API_KEY": "$SHOP_TOKEN"' in said
    assert 'X-Key = "SHOP_KEY"' in said and "SECRET" not in said


def test_claude_codes_local_scope_moves_within_its_project(tmp_path, monkeypatch):
    (project := tmp_path / "shop").joinpath(".git").mkdir(parents=True)
    (project / "src").mkdir()
    monkeypatch.chdir(project / "src")
    local = {"mcpServers": {"db": {"command": "db"}, "files": {"command": "files"}}}
    other = {"mcpServers": {"db": {"command": "other"}}}
    path = put(give("claude-code", git={}), {"projects": {str(project): local, "/other": other}})
    put(project / ".claude/settings.json", {"permissions": {"deny": ["mcp__files__wipe"]}})
    before = path.read_bytes()
    assert f"{project} has 2 servers of its own" in run_import("--dry-run").stdout
    install("claude-code")
    after = read_document(path).data["projects"]
    assert reached("claude-code") == {"git": "moved"} and after["/other"] == other
    mine = after[str(project)]["mcpServers"]
    assert (mine["mcpsup-2"]["args"][3:], mine["files"]["args"][0]) == (["--only", "db"], "wrap")
    assert ours("db").cwd == str(project)
    path.write_text(path.read_text() + "\n")
    assert run_import("--undo").exit_code == 0 and read_document(path).data == json.loads(before)


def test_a_plugins_server_keeps_its_name_and_its_folder(tmp_path):
    path = put(tmp_path / "plugin/.mcp.json", {"a": {"command": "${CLAUDE_PLUGIN_ROOT}/run"}})
    install(path)
    assert ours().command == f"{tmp_path / 'plugin'}/run"
    assert read_document(path).data["a"]["args"] == ["wrap", "--", "${CLAUDE_PLUGIN_ROOT}/run"]


def test_a_bare_project_file_still_hides_the_users_server():
    give("claude-code", a={})
    put(".mcp.json", {"a": {"command": "read-only"}})
    install()
    assert reached("claude-code") == {"a": "wrapped"}


def test_vs_codes_watch_is_carried_over():
    give("vscode", a={"dev": {"watch": "src/**/*.js"}})
    assert "can apply" not in install()
    assert reached("vscode") == {"a": "moved"}
    assert load_config(user_file()).servers["a"].watch == ("src/**/*.js",)
