import json
from operator import attrgetter
from pathlib import Path

import pytest

from mcpsup import ConfigError, load_config
from mcpsup.catalog.names import Naming
from mcpsup.catalog.patterns import matches
from mcpsup.config.dialects.hosts import HOSTS, recognise
from mcpsup.config.files import read_document

FOLDER = Path(__file__).parents[2] / "configs/hosts"
URL = "https://tracker.example.com/mcp"
# For each sample: its host, and what some of its servers' settings come to.
HOME = Path.home()
SAMPLES = {
    "claude_desktop_config.json": (
        "claude-desktop",
        {
            "notes.args": (
                *("mcp-remote", "https://notes.example.com/mcp"),
                *("--header", "Authorization:${AUTH}"),
            ),
            "notes.env": {"AUTH": "Bearer pa$$word"},
        },
    ),
    ".mcp.json": (
        "claude-code",
        {
            "notes.timeout": 90,
            "notes.env": {"KEY": "k"},
            "tracker.timeout": 45,
            "tracker.auth.redirect_uri": "http://localhost:8765/callback",
            "old.disabled": True,
        },
    ),
    ".cursor/mcp.json": (
        "cursor",
        {
            "notes.command": f"{HOME}/bin/notes-server",
            "notes.args": (str(FOLDER),),
            "notes.env": {"KEY": "k"},
            "tracker.auth.client_id": "agent",
        },
    ),
    ".vscode/mcp.json": ("vscode", {"notes.env": {"PORT": "7"}, "jailed.sandbox.network": False}),
    ".codex/config.toml": (
        "codex",
        {
            "notes.inherit_env": ("NOTES_KEY",),
            "notes.timeout": 90,
            "notes.connect_timeout": 20,
            "notes.deny_tools": ("erase",),
            "tracker.headers": {"X-Team": "blue", "X-Key": "k", "Authorization": "Bearer k"},
            "tracker.allow_tools": ("search",),
        },
    ),
    ".gemini/settings.json": (
        "gemini",
        {
            "notes.env": {"KEY": "k"},
            "notes.timeout": 90,
            "notes.deny_tools": ("erase",),
            "tracker.type": "http",
            "tracker.auth.scope": "read write",
            "old.disabled": True,
        },
    ),
    "windsurf/mcp_config.json": (
        "windsurf",
        {"notes.deny_tools": ("erase",), "tracker.url": URL, "tracker.headers": {"X-Key": "k"}},
    ),
    "cline_mcp_settings.json": (
        "cline",
        {"notes.timeout": 90, "notes.allow_tools": None, "tracker.type": "http"},
    ),
    ".roo/mcp.json": ("roo", {"notes.env": {"KEY": "k"}, "notes.deny_tools": ("erase",)}),
    ".zed/settings.json": ("zed", {"notes.args": ("-v",), "notes.timeout": 90, "tracker.url": URL}),
    ".copilot/mcp-config.json": (
        "copilot",
        {
            "notes.env": {"KEY": "k"},
            "notes.timeout": 90,
            "notes.allow_tools": ("search",),
            "tracker.allow_tools": None,
        },
    ),
    "opencode.jsonc": (
        "opencode",
        {
            "notes.args": ("-v",),
            "notes.env": {"KEY": "k"},
            "notes.timeout": 90,
            "notes.deny_tools": ("erase",),
            "tracker.url": URL,
            "old.disabled": True,
        },
    ),
}


@pytest.fixture(autouse=True)
def notes_key(monkeypatch):
    monkeypatch.setenv("GEMINI_CLI_HOME", str(FOLDER))  # not the user's own switches
    monkeypatch.setenv("COPILOT_HOME", str(FOLDER / ".copilot"))
    monkeypatch.setenv("NOTES_KEY", "k")


def settings(config, names):
    pairs = {name: name.split(".", 1) for name in names}
    return {name: attrgetter(key)(config.servers[server]) for name, (server, key) in pairs.items()}


def load(tmp_path, name, data, **options):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(data, indent=1))
    return load_config(path, **options)


def test_every_host_has_a_sample():
    assert {host for host, _ in SAMPLES.values()} == set(HOSTS)


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_hosts_file_loads_as_it_is(sample, tmp_path, monkeypatch):
    monkeypatch.setenv("USERPROFILE", str(HOME))  # which tests/conftest.py moves on Windows
    (host, expected), config = SAMPLES[sample], load_config(FOLDER / sample)
    assert recognise(read_document(FOLDER / sample)).name == host
    assert settings(config, expected) == expected
    assert len(config.warnings) == (host == "zed")
    assert host == "vscode" or not any(one.problem for one in config.servers.values())


@pytest.mark.parametrize(
    "sample", [one for one in SAMPLES if SAMPLES[one][0] not in ("cursor", "vscode")]
)
def test_a_copy_elsewhere_is_read_by_its_dialect(sample, tmp_path):
    (copy := tmp_path / f"copy{Path(sample).suffix}").write_text((FOLDER / sample).read_text())
    host, expected = SAMPLES[sample]
    assert settings(load_config(copy, dialect=host), expected) == expected
    if host in ("codex", "gemini", "windsurf", "cline", "zed", "opencode", "copilot"):
        assert recognise(read_document(copy)).name == host


def test_what_only_vs_code_can_do_fails_that_server_with_a_remedy(monkeypatch):
    servers = load_config(FOLDER / ".vscode/mcp.json").servers
    assert "MCPSUP_INPUT_TRACKER_KEY" in servers["tracker"].problem.message
    monkeypatch.setenv("MCPSUP_INPUT_TRACKER_KEY", "given")
    assert load_config(FOLDER / ".vscode/mcp.json").servers["tracker"].headers == {"X-Key": "given"}


@pytest.mark.parametrize(
    ("name", "written", "seconds", "is_warned"),
    [
        (".mcp.json", 3600, 3.6, True),
        (".mcp.json", "90000", 90, False),
        (".mcp.json", 999, 999, False),
        (".mcp.json", "2h", 7200, False),
        (".gemini/settings.json", 500, 0.5, False),
        ("other.json", 30000, 30000, True),
    ],
)
def test_a_timeouts_unit_is_its_dialects(name, written, seconds, is_warned, tmp_path):
    config = load(tmp_path, name, {"mcpServers": {"a": {"command": "x", "timeout": written}}})
    assert (config.servers["a"].timeout, bool(config.warnings)) == (seconds, is_warned)


def test_claude_codes_own_file_adds_the_current_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    here = {"mcpServers": {"b": {"command": "b"}}, "disabledMcpServers": ["a"]}
    projects = {str(tmp_path): here, "/elsewhere": {"mcpServers": {"c": {"command": "c"}}}}
    data = {"numStartups": 5, "mcpServers": {"a": {"command": "a"}}, "projects": projects}
    config = load(tmp_path, ".claude.json", data)
    assert {name: one.disabled for name, one in config.servers.items()} == {"a": True, "b": False}
    assert not config.warnings


def test_the_newer_and_older_shapes_load_too(tmp_path):
    (tmp_path / "key").write_text("from a file\n")
    timeout = {"startup": 5000, "request": 7000}
    entry = {"type": "local", "command": ["x", "{file:key}"], "timeout": timeout}
    config = load(tmp_path, "any.json", {"mcp": {"servers": {"a": entry}}})
    expected = {"a.args": ("from a file",), "a.connect_timeout": 5, "a.timeout": 7}
    assert settings(config, expected) == expected and tmp_path / "key" in config.files
    older = {"editor.tabSize": 2, "mcp": {"servers": {"a": {"command": "x"}}}}
    assert load(tmp_path, "settings.json", older).servers["a"].command == "x"


def test_an_entry_that_runs_mcpsup_on_the_same_file_is_left_out(tmp_path):
    def entry(*args):
        return {"command": "/opt/bin/mcpsup", "args": list(args)}

    servers = {
        "itself": entry("serve", "-c", str(tmp_path / "mcp.json")),
        "shared": entry("connect", f"--config={tmp_path}/mcp.json"),
        "another": entry("serve", "-c", "other.json"),
        "wrapped": entry("wrap", "--", "x"),
    }
    assert list(load(tmp_path, "mcp.json", {"mcpServers": servers}).servers) == [
        "another",
        "wrapped",
    ]


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("junk", [None, 5, "text", [], [[]], {}, {"x": []}], ids=repr)
def test_any_value_anywhere_is_a_config_error_at_worst(host, junk):
    names = "command args env url oauth timeout headers env_vars env_http_headers httpUrl type"
    names += " environment bearer_token_env_var startup_timeout_ms tools transport includeTools"
    for entries in [
        junk,
        {"a": junk},
        *({"a": {"command": "x", name: junk}} for name in names.split()),
    ]:
        others = dict.fromkeys(["projects", "tools", "permission", "disabledMcpServers"], junk)
        try:
            config = load_config({HOSTS[host].places[-1][0]: entries, **others}, dialect=host)
        except ConfigError as error:
            assert "expected an object" in str(error)
        else:
            assert all(one.problem or one.command or one.url for one in config.servers.values())


@pytest.mark.parametrize(("name", "top"), [("home/mcp.json", {}), ("any.json", {"defaults": {}})])
def test_a_pasted_entry_does_not_change_the_meaning_of_our_own_file(name, top, tmp_path):
    servers = {"a": {"command": "x", "timeout": 30}, "pasted": {"httpUrl": URL}}
    config = load(tmp_path, name, {"mcpServers": servers, **top})
    assert config.servers["a"].timeout == 30 and config.servers["pasted"].problem


def test_a_deleted_current_folder_is_no_crash(tmp_path, monkeypatch):
    (folder := tmp_path / "gone").mkdir()
    monkeypatch.chdir(folder)
    folder.rmdir()
    assert load_config(FOLDER / ".mcp.json").servers


@pytest.mark.parametrize(
    ("rules", "own", "left"),
    [
        ({"permission": "deny"}, {}, ""),
        ({"permission": "ask"}, {}, "rw"),
        ({"permission": {"my_db_w": {"*": "deny"}, "bash": "deny"}}, {}, "r"),
        ({"tools": {"m*_w": False, "other_r": False}}, {}, "r"),
        ({"tools": {"*w": False}, "permission": {"*": "ask"}}, {}, "r"),
        ({"tools": {"*": False, "my_db_r": True}}, {}, "r"),
        ({"tools": {"*": False, "my*": True}}, {}, "rw"),
        ({"tools": {"*": False, "my_db_my*": True, "my_db_*r": True}}, {}, "r"),
        ({"permissions": [{"action": "my_db_w", "resource": "*", "effect": "deny"}]}, {}, "r"),
        ({"tools": {"my_db_w": False}}, {"denyTools": ["r"]}, ""),
        ({"tools": {"*": False, "my_db_r": True}}, {"allowTools": ["w"]}, ""),
    ],
)
def test_opencodes_rules_confine_its_servers(rules, own, left, tmp_path):
    data = {"mcp": {"my.db": {"type": "local", "command": ["x"], **own}}, **rules}
    server = load(tmp_path, "opencode.json", data).servers["my.db"]
    names = {one: Naming("{server}__{name}", 48).spellings(server, one) for one in "rw"}
    allowed = [one for one in names if matches(server.allow_tools or ("*",), *names[one])]
    assert "".join(one for one in allowed if not matches(server.deny_tools, *names[one])) == left


def test_a_hosts_deny_list_adds_to_ours(tmp_path):
    entry = {"command": "x", "denyTools": ["r"], "excludeTools": ["w"]}
    config = load(tmp_path, ".gemini/settings.json", {"mcpServers": {"a": entry}})
    assert config.servers["a"].deny_tools == ("r", "w")


@pytest.mark.parametrize("name", [".copilot/mcp-config.json", "any.json", ".mcp.json"])
@pytest.mark.parametrize(
    ("tools", "allowed"), [(["r"], ("r",)), ([], ()), (["r", "*"], None), ("*", None), ("", ())]
)
def test_copilots_tools_list_is_an_allow_list(name, tools, allowed, tmp_path):
    entry = {"type": "local", "command": "x", "tools": tools}
    server = load(tmp_path, name, {"mcpServers": {"a": entry}}).servers["a"]
    assert (server.allow_tools, server.problem) == (allowed, None)


@pytest.mark.parametrize(
    ("host", "key"), [("codex", "enabled_tools"), ("gemini", "includeTools"), ("copilot", "tools")]
)
def test_a_name_in_a_hosts_allow_list_does_not_become_a_pattern(host, key):
    data = {HOSTS[host].places[0][0]: {"a": {"command": "x", key: ["w*", "r"]}}}
    allowed = load_config(data, dialect=host).servers["a"].allow_tools
    assert [one for one in ("wipe", "r") if matches(allowed, one)] == ["r"]


def test_clines_launch_may_be_inside_its_transport(tmp_path):
    entry = {"transport": {"type": "stdio", "command": "x"}}
    assert load(tmp_path, "any.json", {"mcpServers": {"a": entry}}).servers["a"].command == "x"


@pytest.mark.parametrize(
    ("name", "beside", "switches"),
    [
        (".gemini/settings.json", "mcp-server-enablement.json", {"shell": {"enabled": False}}),
        (".copilot/mcp-config.json", "settings.json", {"disabledMcpServers": ["Shell"]}),
    ],
)
def test_the_switches_beside_a_hosts_file_bind_and_fail_closed(name, beside, switches, tmp_path):
    path = load(tmp_path, name, {"mcpServers": {k: {"command": "x"} for k in ("Shell", "b")}}).path
    path.with_name(beside).write_text(json.dumps(switches))
    assert [one.disabled for one in load_config(path).servers.values()] == [True, False]
    path.with_name(beside).write_text(json.dumps(switches)[:-3])
    with pytest.raises(ConfigError, match="says which servers are off"):
        load_config(path)


@pytest.mark.parametrize(
    ("host", "rules"),
    [
        ("gemini", {"excludeTools": ["w"]}),
        ("gemini", {"tools": {"exclude": ["mcp_a_w"]}}),
        ("gemini", {"tools": {"exclude": ["a__w"]}}),
        ("zed", {"agent": {"tool_permissions": {"tools": {"mcp:a:w": {"default": "deny"}}}}}),
    ],
)
def test_a_tool_that_is_denied_elsewhere_in_the_file_stays_denied(host, rules):
    data = {HOSTS[host].places[0][0]: {"a": {"command": "x"}}, **rules}
    assert load_config(data, dialect=host).servers["a"].deny_tools == ("w",)


@pytest.mark.parametrize(
    ("value", "headers"),
    [(None, {"x-b": "fixed"}), ("", {"x-b": "fixed"}), ("v", {"X-A": "v", "x-b": "v"})],
)
def test_a_codex_header_without_its_variable_is_left_out(value, headers, monkeypatch):
    if value is not None:
        monkeypatch.setenv("SHOP_TEAM", value)
    named = {"X-A": "SHOP_TEAM", "X-B": "SHOP_TEAM"}
    entry = {"url": URL, "http_headers": {"x-b": "fixed"}, "env_http_headers": named}
    assert load_config({"mcp_servers": {"a": entry}}).servers["a"].headers == headers


@pytest.mark.parametrize(
    ("host", "entry"),
    [
        ("codex", {"oauth": {"client_id": "me"}, "scopes": ["read"], "oauth_resource": URL}),
        ("copilot", {"oauthClientId": "me", "oauthScopes": ["read"], "oauthPublicClient": True}),
    ],
)
def test_a_hosts_oauth_client_is_read(host, entry):
    config = load_config({HOSTS[host].places[0][0]: {"a": {"url": URL, **entry}}}, dialect=host)
    auth = config.servers["a"].auth
    assert (auth.client_id, auth.scope, config.warnings) == ("me", "read", ())
    assert auth.resource == entry.get("oauth_resource", "")


@pytest.mark.parametrize("name", [".mcp.json", ".github/mcp.json"])
def test_a_bare_map_loads_unless_it_may_hold_a_rule(name, tmp_path):
    servers = {"a": {"command": "x"}, "roots": {"url": URL}}
    config = load(tmp_path, name, servers)
    assert list(config.servers) == ["a", "roots"] and not config.warnings
    assert not load(tmp_path, name, {"a": servers["a"], "permissions": {"deny": ["w"]}}).servers


def test_an_inputs_default_counts_until_a_value_is_given(tmp_path, monkeypatch):
    inputs = [{"id": "a-b", "default": '{"x": 1}'}, {"id": "c", "default": "}"}]
    servers = {one: {"command": "x", "args": [f"${{input:{one}}}"]} for one in ("a-b", "c")}
    config = load(tmp_path, ".vscode/mcp.json", {"inputs": inputs, "servers": servers})
    assert config.servers["a-b"].args == ('{"x": 1}',) and config.servers["c"].problem
    monkeypatch.setenv("MCPSUP_INPUT_A_B", "given")
    assert load_config(config.path).servers["a-b"].args == ("given",)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("npx -y 'a b'", ("npx", "-y", "a b", "last")),
        ("/My Apps/server", ("/My Apps/server", "last")),
        ("A=b server", ("A=b server", "last")),
        ("server 'open", ("server 'open", "last")),
    ],
)
def test_cursors_command_may_hold_its_arguments(line, words):
    data = {"mcpServers": {"a": {"command": line, "args": ["last"]}}}
    server = load_config(data, dialect="cursor").servers["a"]
    assert (server.command, *server.args) == words


def test_claude_codes_project_is_the_repository(tmp_path):
    (tmp_path / ".git").mkdir()
    servers = {name: {"command": "x"} for name in "abc"}
    projects = {
        str(tmp_path): {"mcpServers": servers, "disabledMcpServers": ["a"]},
        str(tmp_path / "src"): {"disabledMcpServers": ["b"]},
    }
    config = load(tmp_path, ".claude.json", {"projects": projects}, project_dir=tmp_path / "src")
    assert [one.disabled for one in config.servers.values()] == [True, True, False]


@pytest.mark.parametrize("name", ["config.yaml", "config.json", "config"])
def test_yaml_is_named(name, tmp_path):
    (path := tmp_path / name).write_text("# Mine\nmcpServers:\n  a:\n    command: x\n")
    with pytest.raises(ConfigError, match="line 2, column 1: this is YAML"):
        load_config(path)
