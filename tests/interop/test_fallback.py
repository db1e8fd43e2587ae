"""The real uvx and npx fall back from broken releases on an index that the test serves."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import trio

from mcpsup import open_supervisor
from tests.interop.package_index import PackageIndex

UVX = shutil.which("uvx", path=Path(sys.executable).parent) or "uvx"
COMMANDS = {"uvx": [UVX, "tool"], "npx": ["npx", "-y", "tool"]}


@pytest.fixture
def index():
    with PackageIndex() as index:
        index.publish("part", "1.0.0")
        index.publish("tool", "1.0.0")
        yield index


@pytest.fixture(params=COMMANDS)
def entry(request, bench, index):
    (home := bench.folder / "account").mkdir()
    env = {
        "HOME": str(home),
        "XDG_CACHE_HOME": str(home / ".cache"),
        "XDG_CONFIG_HOME": str(home / ".config"),
        "UV_DEFAULT_INDEX": f"{index.url}/simple",
        "UV_PYTHON": sys.executable,
        "NPM_CONFIG_REGISTRY": f"{index.url}/npm/",
        "npm_config_registry": f"{index.url}/npm/",
        "npm_config_audit": "false",
        "npm_config_update_notifier": "false",
    }
    command, *args = COMMANDS[request.param]
    return {"command": command, "args": args, "env": env, "cwd": str(home)}


@pytest.fixture(autouse=True)
def no_other_index(monkeypatch):
    for name in ("UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_EXCLUDE_NEWER"):
        monkeypatch.delenv(name, raising=False)


def running(sup):
    """The versions of the server and its dependency, and whether they are a fallback."""
    status = sup.status()["a"]
    assert status.state == "ready", status.last_failure
    return status.identity["version"], status.fallback is not None


def test_the_commands_tell_of_a_fallback_from_a_broken_server(bench, index, entry):
    path = bench.write({"mcpServers": {"a": entry}})
    assert json.loads(bench.run("check", "-c", path, "--json").stdout)["servers"]["a"]["ok"]
    index.publish("tool", "1.1.0", broken=True)
    checked = bench.run("check", "-c", path)
    assert checked.returncode == 0 and "tool 1.0.0 1.0.0" in checked.stdout
    assert "fallback      as resolved at 20" in checked.stdout and "a bad release" in checked.stdout

    host = bench.host("serve", "-c", path)
    host.request("tools/list")
    assert bench.run("start", "-c", path, "a").returncode == 0  # which waits for it
    date = json.loads(bench.run("status", "-c", path, "--json").stdout)["servers"]["a"]["fallback"]
    assert f"a: fallback: it runs as resolved at {date}" in bench.run("status", "-c", path).stdout
    assert f"As a fallback it runs as resolved at {date}" in bench.run("logs", "-c", path).stdout


async def test_a_broken_dependency_is_avoided_until_it_is_fixed(index, entry):
    # The runner's cache is filled before the bad release, and mcpsup's only good start is after it.
    index.max_age = 600
    await trio.run_process(
        [entry["command"], *entry["args"]],
        env={"PATH": os.environ["PATH"], **entry["env"]},
        cwd=entry["cwd"],
    )
    index.publish("part", "1.1.0", broken=True)
    async with open_supervisor({"mcpServers": {"a": entry}}) as sup:
        await sup.wait_ready()
        assert running(sup) == ("1.0.0 1.0.0", False)

        index.max_age = 0
        for cache in (".npm", ".cache"):
            shutil.rmtree(Path(entry["cwd"], cache), ignore_errors=True)
        await sup.restart("a")
        assert running(sup) == ("1.0.0 1.0.0", True)

        index.publish("part", "1.2.0")  # npx by itself would keep the broken one
        await sup.restart("a")
        assert running(sup) == ("1.0.0 1.2.0", False)
