"""Recognising uvx and npx, the dates that users give them, and when they installed a server."""

import os

import pytest

from mcpsup import load_config
from mcpsup.transports.local import installations
from mcpsup.transports.local.runner_settings import has_own_date
from mcpsup.transports.local.runners import runner_of


@pytest.fixture(autouse=True)
def account(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("UV_", "NPM_CONFIG_", "XDG_CONFIG_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "me"))


def entry(line, **settings):
    command, *args = line.split()
    config = {"mcpServers": {"a": {"command": command, "args": args, **settings}}}
    return load_config(config).servers["a"]


@pytest.mark.parametrize(
    ("line", "runner"),
    [
        ("/opt/bin/uvx tool", "uvx"),
        ("uv --quiet tool run tool", "uvx"),
        ("uv run tool run", None),
        ("uv tool install tool", None),
        ("npx -y tool run", "npx"),
        ("/usr/bin/npm exec -- tool", "npx"),
        ("npm --yes x tool", "npx"),
        ("npm run exec", None),
        ("npm start -- x", None),
        ("node npx", None),
        ("cmd /c npx -y tool", "npx"),
        (r"C:\Windows\System32\CMD.EXE /d /C uv.exe tool run tool", "uvx"),
        ("cmd /c node npx", None),
        ("cmd /c", None),
    ],
)
def test_runners_are_recognised(line, runner):
    assert runner_of(entry(line)) == runner


@pytest.mark.parametrize(
    ("line", "env", "is_dated"),
    [
        ("uvx --exclude-newer 2026-01-01 tool", {}, True),
        ("uvx --exclude-newer=2026-01-01 tool", {}, True),
        ("uvx --exclude-newer-package part=2026-01-01 tool", {}, False),  # uv keeps it anyway
        ("uvx tool", {"UV_EXCLUDE_NEWER": "7 days"}, True),
        ("uvx tool", {"npm_config_before": "2026-01-01"}, False),
        ("npx --before 2026-01-01 tool", {}, True),
        ("npx --min-release-age=7 tool", {}, True),
        ("npx tool", {"NPM_CONFIG_BEFORE": "2026-01-01"}, True),
        ("npx tool", {"npm_config_min_release_age": "7"}, True),
    ],
)
def test_a_date_is_found_in_arguments_and_variables(line, env, is_dated, monkeypatch):
    assert has_own_date(entry(line, env=env)) == is_dated
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert has_own_date(entry(line)) == is_dated


@pytest.mark.parametrize(
    ("line", "file", "text", "is_dated"),
    [
        ("uvx tool", "me/.config/uv/uv.toml", 'exclude-newer = "2026-01-01"', True),
        ("uvx tool", "me/.config/uv/uv.toml", '# exclude-newer = "2026-01-01"', False),
        ("uvx tool", "work/uv.toml", '"exclude-newer"="7 days"', True),
        ("uvx --config-file own.toml tool", "work/app/own.toml", 'exclude-newer = "1 day"', True),
        ("npx tool", "me/.npmrc", "fund=false\nbefore = 2026-01-01\n", True),
        ("npx tool", "me/.npmrc", "; before=2026-01-01\n", False),
        ("npx tool", "work/.npmrc", "min-release-age=7", True),
        ("npx --userconfig ~/rc tool", "me/rc", "before=2026-01-01", True),
        ("npx --prefix ~/node tool", "me/node/etc/npmrc", "before=2026-01-01", True),
    ],
)
def test_a_date_is_found_in_files(line, file, text, is_dated, tmp_path):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(text)
    assert has_own_date(entry(line, cwd=str(tmp_path / "work/app"))) == is_dated


def test_an_installation_that_npx_has_updated_gives_both_its_times(tmp_path, monkeypatch):
    modules = tmp_path / "_npx/0123/node_modules"
    times = {"@scope/part": 1.6e9, "tool": 1.7e9, ".package-lock.json": 1.75e9}
    for name, time in times.items():
        (modules / name).mkdir(parents=True)
        os.utime(modules / name, (time, time))
    monkeypatch.setattr(installations, "search_paths", lambda pid: ["", str(modules / ".bin")])
    assert installations.install_times(entry("npx tool"), 2) == [1.7e9, 1.6e9]
    # The runner did not put it there.
    assert not installations.install_times(
        entry("npx tool", env={"PATH": str(modules / ".bin")}), 2
    )
