"""Published servers behind `npx` and `uvx`, in real bubblewrap. They need the registries."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import trio

from mcpsup import open_supervisor, storage

UVX = shutil.which(
    "uvx", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
)


@pytest.fixture
def work(bench):
    (folder := bench.folder / "work").mkdir()
    return folder


def caches():
    return sorted(storage.state_folder().glob("sandboxes/*/*"))


async def test_npx_installs_once_and_its_server_then_runs_without_a_network(bench, work):
    (bench.folder / "secret").write_text("made up")
    args = ["-y", "@modelcontextprotocol/server-filesystem", str(bench.folder)]
    entry = {"command": "npx", "args": args, "sandbox": {"write": str(work)}, "cwd": str(work)}
    async with open_supervisor({"mcpServers": {"a": entry}}) as sup:
        await sup.wait_ready()
        await sup.call_tool("a__write_file", {"path": str(work / "note"), "content": "text"})
        result = await sup.call_tool("a__read_text_file", {"path": str(bench.folder / "secret")})
        assert result.is_error and (work / "note").read_text() == "text"
        [installed] = caches()[0].iterdir()
        await sup.restart("a")
        assert (await sup.call_tool("a__read_text_file", {"path": str(work / "note")})).text
        assert list(caches()[0].iterdir()) == [installed] and (installed / "_npx").is_dir()


async def test_uvx_servers_work_with_and_without_a_network_each_from_its_own_cache(work):
    await trio.run_process(["git", "init", "-q", work])
    servers = {
        "time": {"command": UVX, "args": ["mcp-server-time@latest"], "sandbox": True},
        "git": {
            "command": UVX,
            "args": ["mcp-server-git"],
            "sandbox": {"read": str(work), "network": True},
        },
    }
    async with open_supervisor({"mcpServers": servers}) as sup:
        await sup.wait_ready()
        assert "UTC" in (await sup.call_tool("time__get_current_time", {"timezone": "UTC"})).text
        assert "branch" in (await sup.call_tool("git__git_status", {"repo_path": str(work)})).text
    assert len(caches()) == 2
    # `restart.fallback` has found when they were installed.
    assert len(list(storage.state_folder().glob("starts/*.json"))) == 2


async def test_an_installation_has_the_network_and_nothing_of_the_servers(bench, work):
    (work / "data").write_text("made up")
    (npx := bench.folder / "npx").write_text(
        '#!/bin/sh\nif [ "$2" = --call ]; then\n'
        "  passed=$(find /proc/$$/fd -lname '/memfd*')\n"
        '  { echo "$@"; env; cat data $passed; } >$npm_config_cache/seen 2>&1\n'
        "  readlink /proc/self/ns/net >$npm_config_cache/network\n"
        "else readlink /proc/self/ns/net >&2; exit 1; fi"
    )
    npx.chmod(0o755)
    entry = {"command": str(npx), "args": ["server", "made up"], "env": {"KEY": "made up"}}
    entry |= {"cwd": str(work), "sandbox": {"write": "."}, "restart": "never"}
    async with open_supervisor({"mcpServers": {"a": entry}}) as sup:
        [servers_network] = sup.status()["a"].last_failure.stderr
    [installed] = caches()[0].iterdir()
    seen = (installed / "seen").read_text()
    assert "--package=server" in seen and "made up" not in seen
    ours = str(Path("/proc/self/ns/net").readlink())
    assert (installed / "network").read_text().strip() == ours != servers_network


@pytest.mark.parametrize("network", [True, False])
async def test_a_broken_release_falls_back_in_a_cache_of_the_sandboxs(bench, work, network):
    probe = Path(__file__).with_name("sandbox_probe.py")
    (npx := bench.folder / "npx").write_text(
        '#!/bin/sh\n[ "$2" = --call ] && exit\n'
        '[ -e broken ] && [ -z "$npm_config_before" ] && exit 1\n'
        f"touch $npm_config_cache/used && exec /usr/bin/python3 {probe}"
    )
    npx.chmod(0o755)
    entry = {"command": str(npx), "args": ["server"], "cwd": str(work), "protocol": "legacy"}
    entry["sandbox"] = {"read": [".", str(probe)], "network": network}
    async with open_supervisor({"mcpServers": {"a": entry}}) as sup:
        (work / "broken").touch()
        await sup.restart("a")
        assert sup.status()["a"].fallback
        used = await sup.call_tool("a__do", {"code": "os.environ['npm_config_cache']"})
    cache = Path(json.loads(used.text))
    assert cache.is_relative_to(storage.state_folder()) and "usual" not in cache.parts
    assert (cache / "used").exists()
