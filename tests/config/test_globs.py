"""Which files a `watch` stands for, and which folders are entered to find them."""

import json
import os
from pathlib import Path

import pytest

from mcpsup import load_config
from mcpsup.config.globs import Globs

FILES = (
    *("server.py", "notes.md", ".env", "src/a.py", "src/b.ts", "src/deep/c.py", "dist/d.js"),
    *("src/.#a.py", "src/a.py~", "src/.a.py.swp", "src/4913", "src/a.py.tmp.12.34"),
    *("src/__pycache__/a.pyc", ".git/hook.py", "node_modules/lib/e.js", ".venv/f.py"),
    *("env/pyvenv.cfg", "env/g.py", "../common/h.py"),
)


@pytest.fixture
def project(tmp_path):
    for file in FILES:
        (path := tmp_path / "my [pro]{ject}" / file).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return tmp_path / "my [pro]{ject}"


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("*.py", "server.py"),
        ("./**/*.py", "server.py src/a.py src/deep/c.py"),
        ("src/*.{py,ts}", "src/a.py src/b.ts"),
        ("src", "src/a.py src/b.ts src/deep/c.py"),
        ("src/** !src/deep !**/*.ts", "src/a.py"),
        ("**/*.js", "dist/d.js"),
        ("node_modules/lib/*.js .env", ".env node_modules/lib/e.js"),
        ("../common/?.py", "../common/h.py"),
        (". !src !dist", ".env notes.md server.py"),
    ],
)
def test_globs_find_their_files_and_hear_of_them(project, written, expected):
    globs = Globs(written.split(), str(project))
    scan = globs.scan()
    assert sorted(os.path.relpath(path, project) for path in scan.files) == [
        *map(os.path.normpath, expected.split())
    ]
    assert all(map(globs.may_match, scan.files))
    assert not globs.problems and not list(globs.unmatched(scan))


def test_ignored_folders_are_neither_entered_nor_watched(project, monkeypatch):
    entered, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: entered.append(path) or scandir(path))
    scan = Globs(["**/*"], str(project)).scan()
    assert {Path(one).name for one in entered} == {project.name, "src", "deep", "dist"}
    deep = {str(project / name): True for name in ("src", "dist")}
    assert scan.folders == {str(project): False, **deep}


def test_a_link_is_followed_but_not_in_a_circle(project):
    (project / "src/lib").symlink_to("../../common")
    (project / "src/again").symlink_to(".")
    scan = Globs(["src/**/*.py"], str(project)).scan()
    assert sorted(Path(one).name for one in scan.files) == ["a.py", "c.py", "h.py"]
    assert str(project.with_name("common")) in scan.folders


@pytest.mark.parametrize("glob", ["", "!", "src/[a", "*.{py", "**.py", "**/../a", "{a,b}" * 20])
def test_a_wrong_glob_is_named_and_spoils_no_other(project, glob):
    globs = Globs([glob, "*.py"], str(project))
    assert len(globs.problems) == 1 and "is no glob" in globs.problems[0]
    assert len(globs.scan().files) == 1


@pytest.mark.parametrize("value", [True, 5, {"ignore": ["dist"]}, [{"path": "src"}], "${UNSET}"])
def test_another_tools_watch_is_ignored_with_a_warning(value):
    config = load_config({"mcpServers": {"a": {"command": "x", "watch": value}}})
    assert config.servers["a"].problem is None and not config.servers["a"].watch
    assert "watch: ignored" in config.warnings[0]


@pytest.mark.parametrize("cwd", ["", "dist"])
def test_vs_codes_globs_start_from_the_workspace(project, cwd):
    entry = {"command": "x", "cwd": cwd, "dev": {"watch": ["src/**/*.py", "!src/deep/**"]}}
    (path := project / ".vscode/mcp.json").parent.mkdir()
    path.write_text(json.dumps({"servers": {"a": entry}}))
    globs = Globs(load_config(path).servers["a"].watch, str(project / cwd))
    assert list(globs.scan().files) == [str(project / "src/a.py")]
