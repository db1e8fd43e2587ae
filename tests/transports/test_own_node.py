"""A Node script that is named by its path runs on a Node that is new enough."""

import os
import shlex

import pytest

from mcpsup import open_supervisor


def install(bench, name, version=None, *, works=True):
    """A folder with `npx`, and a `node` that tells the server its name."""
    (folder := bench.folder / name / "bin").mkdir(parents=True)
    run = f"RAN_ON={name} exec {shlex.join(bench.command())}"
    node = run if works else "echo SyntaxError >&2; exit 1"
    for file, text in {"node": f"#!/bin/sh\n{node}\n", "npx": "#!/usr/bin/env node\n"}.items():
        (folder / file).write_text(text)
        (folder / file).chmod(0o755)
    if version:
        (headers := folder.parent / "include/node").mkdir(parents=True)
        (headers / "node_version.h").write_text(f"#define NODE_MAJOR_VERSION {version}\n")
    return folder


@pytest.mark.parametrize(
    ("own", "on_path", "used"),
    [(22, 8, "own"), (None, None, "own"), (22, "missing", "own"), (18, 22, "other")],
)
async def test_the_node_beside_it_is_used_unless_paths_is_as_new(
    bench, monkeypatch, own, on_path, used
):
    other = bench.folder if on_path == "missing" else install(bench, "other", on_path)
    monkeypatch.setenv("PATH", str(other))
    config = {"mcpServers": {"a": {"command": str(install(bench, "own", own) / "npx")}}}
    async with open_supervisor(config) as sup:
        assert f'"RAN_ON": "{used}"' in (await sup.call_tool("a__environment")).text


def test_a_node_that_the_config_chooses_is_kept_and_named_if_it_fails(bench):
    old, own = install(bench, "old", 8, works=False), install(bench, "own", 22)
    entry = {"command": str(own / "npx"), "env": {"PATH": f"{old}:{os.defpath}"}}
    done = bench.run("check", "-c", bench.write({"mcpServers": {"a": entry}}))
    assert f"Itranon{old}/node,noton" in "".join((done.stdout + done.stderr).split())
