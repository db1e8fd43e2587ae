import json
import re
import shutil
import tomllib
from pathlib import Path

import attrs
import pytest

from mcpsup import ConfigError, load_config
from mcpsup.config.files import parse_document
from mcpsup.config.sandbox import starting_from
from mcpsup.importer.file_edit import edited
from tests.cli.test_import_rules import run_import, scratch_home
from tests.config.test_dialects import FOLDER, SAMPLES
from tests.support.homes import is_owners_only
from tests.support.installs import record_of
from tests.support.processes import Host


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTES_KEY", "k")
    (folder := scratch_home(tmp_path, monkeypatch)).joinpath(".cursor").mkdir()
    return folder


def ours(bench):
    return bench.folder / "home/mcp.json"


def sound(config):
    servers = config.servers.items()
    return {name: attrs.evolve(one, variables={}) for name, one in servers if not one.problem}


def test_every_sample_is_carried_over_installed_and_restored(bench, home):
    copy = Path(shutil.copytree(FOLDER, bench.folder / "project"))
    before = {sample: sound(load_config(copy / sample)) for sample in SAMPLES}
    done = run_import("--install", "--yes", "--json", *(copy / one for one in SAMPLES))
    assert done.exit_code == 0, done.stderr
    native = load_config(ours(bench))
    assert not native.warnings and is_owners_only(ours(bench))
    for sample, report in zip(SAMPLES, json.loads(done.stdout)["sources"], strict=True):
        for name, server in before[sample].items():
            new = report["servers"][name]
            is_projects = sample.startswith((".", "opencode")) and "copilot" not in sample
            cwd = str(copy / server.cwd) if is_projects and server.command else server.cwd
            if server.sandbox:  # whose paths start from the `cwd`
                server = attrs.evolve(server, sandbox=starting_from(server.sandbox, Path(cwd)))
            assert sound(native)[new] == attrs.evolve(server, name=new, prefix=new, cwd=cwd)
        left = load_config(copy / sample).servers
        for name, server in before[sample].items():
            served = [one for one in left.values() if report["servers"][name] in one.args[4::2]]
            assert bool(served) != (name in left), (sample, name)
            assert all(Path(one.command).is_absolute() for one in served)
            assert not server.disabled or left[name].disabled
        assert (
            Path(report.get("backup", copy / sample)).read_bytes() == (FOLDER / sample).read_bytes()
        )
    assert load_config(copy / ".codex/config.toml").servers["mcpsup"].inherit_env == ("NOTES_KEY",)
    assert native.servers["jailed"].sandbox
    assert run_import("--undo").exit_code == 0
    assert all((copy / one).read_bytes() == (FOLDER / one).read_bytes() for one in SAMPLES)


def test_a_found_host_reaches_its_servers_through_mcpsup(bench, home):
    (path := home / ".cursor/mcp.json").write_text(json.dumps(bench.config()))
    (bench.folder / ".mcp.json").write_text('{"mcpServers": {"stranger": {"command": "x"}}}')
    refused = run_import("--install")
    assert refused.exit_code == 2
    assert "mcpsup" not in json.loads(path.read_text())["mcpServers"] and "+++" in refused.stdout
    assert run_import("--install", "--yes").exit_code == 0
    assert list(load_config(ours(bench)).servers) == ["a"]
    [entry] = json.loads(path.read_text())["mcpServers"].values()
    host = Host(bench.spawn([entry["command"], *entry["args"]], stdin=-1, stdout=-1), False)
    host.greet()
    assert host.text("a__echo", text="through") == "through"


def test_an_undo_keeps_what_was_changed_since(bench, home):
    (path := home / ".claude.json").write_text(json.dumps({"tips": 1, **bench.config()}))
    assert run_import("claude-code", "--install", "-y").exit_code == 0
    path.write_text(json.dumps(json.loads(path.read_text()) | {"tips": 2}))
    assert run_import("claude-code", "--undo").exit_code == 0
    assert json.loads(path.read_text()) == {"tips": 2, **bench.config()}


def test_a_broken_file_spoils_no_other_and_a_dry_run_writes_nothing(bench, home):
    (home / ".claude.json").write_text("{ broken")
    (home / ".cursor/mcp.json").write_text(json.dumps(bench.config()))
    done = run_import("--dry-run", "--install")
    assert done.exit_code == 2 and "line 1" in done.stderr and "Cursor: 1 server" in done.stdout
    assert not ours(bench).exists() and list((home / ".cursor").iterdir()) == [
        home / ".cursor/mcp.json"
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        '{"s": {"a": 1, "b": {"x": "},"}}, "z": "é"}',
        '{"s": {"b": {}, "a": 1,}, "z": "é",}',
        '// {\r\n{\r\n\t"z": "é", /* "s": {} */\r\n'
        '\t"s": {\r\n\t\t"a": 1, // one\r\n\t\t"b": 2 // two\r\n\t}\r\n}',
        '{"z": "é", "s": {"a": 1, "b": 2, "b": 3}}',
    ],
    ids=range(4),
)
def test_an_edit_leaves_the_rest_of_a_file_as_it_was(text, encoding):
    path = Path("x.json")
    result = edited(path, text.encode(encoding), ("s",), ["b"], {"c": [1]}).decode(encoding)
    assert parse_document(path, result).data == {"s": {"a": 1, "c": [1]}, "z": "é"}
    assert all(one in result for one in ("// {", "// one", "// two", "/* ") if one in text)
    assert result.count("\r\n") == result.count("\n") * ("\r" in text)


@pytest.mark.parametrize(
    "text",
    [
        'mcp_servers.a.command = "x"\nmcp_servers.b.command = "y"\nmodel = "m" # one',
        'mcp_servers = { a = { command = "x" }, b = { command = "y" } }\n# one\nmodel = "m"\n',
        'model = "m"\n[mcp_servers]\n"a" = { command = "x" }\n# one\nb.command = "y"\n',
        'model = "m"\n[mcp_servers.a]\nargs = [\n["z"],\n"""\n[mcp_servers.b]\n"""]\n\n# one\n'
        "[[p]]\n[ mcp_servers . 'a' . env ]\nK = \"v\"\n# two\n[q]\n"
        '[mcp_servers.b]\ncommand = "y"\n',
    ],
    ids=["dotted", "inline", "within", "scattered"],
)
def test_an_edit_leaves_the_rest_of_toml_as_it_was(text):
    servers = {"b": {"command": "y"}, "c": {"args": ["1"], "env": {"K": "v"}}}
    result = edited(Path("x.toml"), text.encode(), ("mcp_servers",), ["a"], {"c": servers["c"]})
    assert tomllib.loads(result.decode()) == tomllib.loads(text) | {"mcp_servers": servers}
    assert re.findall("#.*", result.decode()) == re.findall("#.*", text)


def test_an_edit_that_would_change_more_is_refused(monkeypatch):
    monkeypatch.setattr("mcpsup.importer.json_text.edited", lambda *_: "{}")
    with pytest.raises(ConfigError, match="without harm"):
        edited(Path("x.json"), b'{"z": 1}', ("s",), [], {"c": 1})


@pytest.mark.parametrize(
    ("entry", "moves"),
    [
        ({"cwd": "${workspaceFolder}"}, True),
        ({"args": ["${workspaceFolder}"]}, False),
        ({"args": ["${workspaceFolder}"], "cwd": "/usr"}, False),
        ({"args": ["${workspaceFolderBasename}.db"]}, False),
        ({"envFile": "${workspaceFolder}/.env"}, False),
    ],
)
def test_a_server_that_would_lose_its_workspace_stays_in_its_host(bench, home, entry, moves):
    servers = {"a": {"command": "x", **entry}, "b": {"command": "y"}}
    (path := home / ".cursor/mcp.json").write_text(json.dumps({"mcpServers": servers}))
    assert run_import("--install", "-y").exit_code == 0
    assert ("a" in load_config(ours(bench)).servers) == moves
    assert ("a" in load_config(path).servers) != moves


def test_an_undo_survives_a_missing_file_and_other_records(bench, home):
    (path := home / ".cursor/mcp.json").write_text(before := json.dumps(bench.config()))
    run_import("--install", "-y")
    other = {"version": 1, "path": str(ours(bench)), "steps": [{}]}
    (bench.folder / "home/installs/newer.json").write_text('{"version": 3}')
    record_of(ours(bench)).write_text(json.dumps(other))
    away = path.rename(path.with_suffix(".away"))
    refused = run_import("--undo")
    assert "is gone" in refused.stderr and "no usable record" in refused.stderr
    away.rename(path)
    assert run_import("--undo", "cursor").exit_code == 0 and path.read_text() == before


def test_an_install_shows_no_secret_and_keeps_the_host_working(bench, home):
    entry = {
        "command": "x",
        "args": [3.10, "--token", "tok-SECRET"],
        "env": {"A": "ghp_SECRET", "API_KEY": 'é"-SECRET-key', "B": None},
    }
    gemini = json.dumps({"mcp": {"allowed": ["g"]}, "mcpServers": {"g": entry}}).replace(
        "3.1", "3.10"
    )
    codex = '[mcp_servers.a]\ncommand = "x"\n\n# About work.\n[profiles.work]\nmodel = "m"\n'
    paths = home / ".gemini/settings.json", home / ".codex/config.toml"
    for path, text in zip(paths, (gemini, codex), strict=True):
        path.parent.mkdir()
        path.write_text(text)
    done = run_import("--install", "-y", "-o", "out.toml")
    assert done.exit_code == 0 and "SECRET" not in done.stdout + done.stderr
    assert load_config(bench.folder / "out.toml").servers["g"].args[0] == "3.10"
    assert load_config(paths[0]).servers["g"].args[0] == "wrap"
    assert "# About work.\n" in paths[1].read_text()
    paths[0].unlink()
    assert run_import("--undo").exit_code == 1 and paths[1].read_text() == codex


def test_a_projects_servers_keep_their_folder_and_their_disabled_state(bench, home):
    servers = {"yes": ["-m", "package"], "no": []}
    bench.write(
        {"mcpServers": {k: {"command": "x", "args": v} for k, v in servers.items()}}, ".mcp.json"
    )
    project = {str(bench.folder): {"disabledMcpjsonServers": ["no"]}}
    (home / ".claude.json").write_text(json.dumps({"projects": project}))
    assert run_import("user/../.mcp.json").exit_code == 0
    entries = json.loads(ours(bench).read_text())["mcpServers"].values()
    found = [(one["cwd"], one.get("disabled", False)) for one in entries]
    assert found == [(str(bench.folder), False), (str(bench.folder), True)]


def test_an_import_after_tuning_adds_no_untuned_copy(bench, home):
    (home / ".cursor/mcp.json").write_text(json.dumps(bench.config(timeout=60)))
    (home / ".claude.json").write_text("// nothing yet")
    assert run_import().exit_code == 0
    ours(bench).write_text(json.dumps(bench.config(denyTools="write")))
    assert 'that stay. Not carried over: "timeout"' in run_import("--install", "-y").stdout
    assert list(load_config(ours(bench)).servers) == ["a"]
    bench.write(bench.config(denyTools="echo"), "stricter.json")
    assert "a, as a-native" in run_import("stricter.json").stdout


def test_a_later_import_and_an_undo_mind_the_hosts_other_keys(bench, home):
    gemini, codex = home / ".gemini/settings.json", home / ".codex/config.toml"
    before = {"mcp": {"allowed": ["a"]}, **bench.config()}
    for path, text in [(gemini, json.dumps(before)), (codex, '[mcp_servers.b]\ncommand = "x"')]:
        path.parent.mkdir()
        path.write_text(text)
    assert "env_vars of" not in run_import("--install", "--shared", "-y").stdout
    entry = {"command": "y", "env": {"K": "${env:NOTES_KEY}"}}
    (home / ".cursor/mcp.json").write_text(json.dumps({"mcpServers": {"c": entry}}))
    assert "add NOTES_KEY to the env_vars of" in run_import("cursor").stdout
    gemini.write_text(gemini.read_text() + "\n")
    assert run_import("--undo").exit_code == 0
    assert json.loads(gemini.read_text()) == before
