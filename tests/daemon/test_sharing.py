"""Two hosts share a daemon unless their servers would differ."""

import json
import os

import pytest

from mcpsup import load_config
from mcpsup.daemon.sharing import Dependencies, Origin
from tests.support.processes import IS_WINDOWS

LOCAL, REMOTE = {"command": "server"}, {"url": "https://example.com/mcp"}


@pytest.fixture
def needs(tmp_path):
    def read(name="mcp.json", earlier=None, top=None, **servers):
        (path := tmp_path / name).write_text(json.dumps({"mcpServers": servers, **(top or {})}))
        return (earlier or Dependencies()).updated(load_config(path))

    return read


def install(folder, name, text="#!/bin/sh\n"):
    folder.mkdir(exist_ok=True)
    (program := folder / (f"{name}.exe" if IS_WINDOWS else name)).write_text(text)
    program.chmod(0o755)


@pytest.mark.parametrize(
    ("program", "entry", "is_shared"),
    [
        ("apply_patch", LOCAL, True),
        ("rg", LOCAL, True),
        ("server", LOCAL, False),
        ("runtime", LOCAL, False),  # its interpreter
        ("node", LOCAL, False),
        ("helper", {"command": "sh", "args": ["-c", "cd /; exec helper --flag"]}, False),
        ("rg", LOCAL | {"inheritEnv": ["PATH"]}, False),
        ("rg", LOCAL | {"inheritEnv": True}, True),
        ("server", LOCAL | {"env": {"PATH": "/bin"}}, True),
        ("server", LOCAL | {"disabled": True}, True),
        ("node", REMOTE, True),
    ],
)
def test_a_further_folder_on_path_counts_by_its_programs(
    program, entry, is_shared, needs, tmp_path
):
    usual, extra = tmp_path / "usual", tmp_path / "extra"
    install(usual, "server", "#!/usr/bin/env runtime\n")
    install(usual, "rg")
    install(extra, program)
    one, other = (
        Origin({"PATH": path}, "/") for path in (str(usual), f"{extra}{os.pathsep}{usual}")
    )
    assert needs(a=entry).agree(one, other) == needs(a=entry).agree(other, one) == is_shared


@pytest.mark.parametrize(
    ("name", "entry", "is_shared"),
    [
        ("OTHER", LOCAL, True),
        ("OTHER", LOCAL | {"inheritEnv": True}, False),
        ("OTHER", LOCAL | {"args": ["${OTHER:-}"]}, False),
        ("TERM", LOCAL, True),
        ("PWD", LOCAL | {"args": ["${PWD:-}"]}, False),
        ("LANG", LOCAL, False),
        ("LANG", LOCAL | {"env": {"LANG": "C"}}, True),
        ("LANG", REMOTE, True),
        ("https_proxy", REMOTE, False),
    ],
)
def test_a_variable_counts_if_it_reaches_a_server(name, entry, is_shared, needs):
    assert needs(a=entry).agree(Origin({name: "x"}, "/"), Origin({}, "/")) == is_shared


@pytest.mark.parametrize(
    ("config", "is_shared"),
    [
        ({"a": LOCAL}, False),
        ({"a": LOCAL | {"cwd": "src"}}, False),
        ({"a": LOCAL | {"cwd": "~/src"}, "b": REMOTE}, True),
        ({"a": REMOTE, "top": {"roots": ["."]}}, False),
        ({"a": REMOTE, "name": ".claude.json"}, False),
    ],
)
def test_the_folder_counts_if_a_server_depends_on_it(config, is_shared, needs):
    assert needs(**config).agree(Origin({}, "/one"), Origin({}, "/other")) == is_shared


def test_only_the_servers_that_a_client_sees_count(needs):
    both, origins = needs(a=REMOTE, b=LOCAL), (Origin({}, "/one"), Origin({}, "/other"))
    assert both.agree(*origins, {"a"}) and not both.agree(*origins, {"b"})


def test_a_broken_entry_counts_as_the_process_that_goes_on_running(needs):
    broken = needs(earlier=needs(a=LOCAL | {"inheritEnv": ["KEY"]}), a={"timeout": "soon"})
    assert not broken.agree(Origin({"KEY": "one"}, "/"), Origin({"KEY": "two"}, "/"))
