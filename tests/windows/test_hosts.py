"""Hosts' files and printed commands on Windows."""

import json
import os
import sys
from pathlib import Path

import pytest

from mcpsup import load_config, storage
from mcpsup.config.globs import Globs
from tests.cli.test_import_rules import run_import, scratch_home


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data, indent=2), encoding="utf-8-sig")  # and CRLF, as by Notepad
    return path


@pytest.mark.parametrize(
    ("variable", "within"),
    [("APPDATA", "Claude"), ("LOCALAPPDATA", "Packages/Claude_x/LocalCache/Roaming/Claude")],
    ids=["roaming", "packaged"],
)
def test_claude_desktop_is_found_pointed_at_the_exe_and_restored(
    tmp_path, monkeypatch, variable, within
):
    scratch_home(tmp_path, monkeypatch)
    words = [str(write(tmp_path / "Program Files" / "npx.cmd", "")), r"C:\My Files", "a&b"]
    file = Path(os.environ[variable], within, "claude_desktop_config.json")
    before = write(
        file, {"mcpServers": {"files": {"command": words[0], "args": words[1:]}}}
    ).read_bytes()
    for _ in range(2):  # the second time, it must know its own entry
        done = run_import("--install", "--yes")
        [entry] = json.loads(file.read_bytes())["mcpServers"].values()
        assert Path(entry["command"]).name == "mcpsup.exe" and entry["args"][0] == "serve", (
            done.output
        )
        [server] = load_config(entry["args"][2]).servers.values()
        assert [server.command, *server.args] == words
    assert run_import("--undo").exit_code == 0
    assert file.read_bytes() == before


def test_a_projects_server_keeps_its_folder_and_stays_disabled(tmp_path, monkeypatch):
    home, project = scratch_home(tmp_path, monkeypatch), tmp_path / "My Project"
    servers = {"near": {"command": "node"}, "far": {"command": "node", "cwd": str(tmp_path)}}
    file = write(project / ".mcp.json", {"mcpServers": servers})
    key = project.as_posix().lower()
    write(home / ".claude.json", {"projects": {key: {"disabledMcpjsonServers": ["far"]}}})
    assert run_import(file).exit_code == 0
    near, far = map(load_config(own := storage.config_folder() / "mcp.json").servers.get, servers)
    assert (near.cwd, near.disabled) == (str(project), False)
    assert far.disabled and json.loads(own.read_bytes())["mcpServers"]["far"]["cwd"] == str(
        tmp_path
    )


def test_cursors_command_line_keeps_its_backslashes(tmp_path):
    entry = {"command": rf'"{sys.executable}" C:\tools\server.py'}
    server = load_config(write(tmp_path / ".cursor/mcp.json", {"mcpServers": {"a": entry}}))
    assert server.servers["a"].command == sys.executable
    assert server.servers["a"].args == (r"C:\tools\server.py",)


def test_a_glob_may_have_a_drive_and_backslashes(tmp_path):
    file = write(tmp_path / "src" / "a.json", {})
    for glob in (r"src\*.json", "src/*.json", rf"{tmp_path}\**\*.json"):
        assert [*map(Path, Globs([glob], str(tmp_path)).scan().files)] == [file]


def test_a_printed_command_is_for_powershell():
    with storage.using(Path(r"C:\My State")):
        line = storage.command("login", "a $b")
    assert line == "$env:MCPSUP_HOME = \"C:\\My State\"; mcpsup login 'a $b'"
