"""Real hosts work through mcpsup as they do without it. Start these with ./run."""

import threading
import uuid
from pathlib import Path

import psutil
import pytest

from tests.interop.hosts.model import Model
from tests.interop.hosts.setups import claude_code, codex, copilot, gemini, opencode
from tests.interop.hosts.turns import InstalledHost
from tests.support.processes import alive, wait_for

pytestmark = pytest.mark.timeout(900)
ARGUMENT = {"echo": "text", "write": "key"}  # which that tool returns


@pytest.fixture
def model():
    interfaces = [name for name, one in psutil.net_if_stats().items() if one.isup]
    assert interfaces == ["lo"], "the hosts may have only loopback: use tests/interop/hosts/run"
    with Model() as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def use(turn, bench, server, tool):
    """Check that a call runs once and that its result reaches the model. Return its process."""
    marker = f"marker-{uuid.uuid4().hex}"
    arguments = {ARGUMENT[tool]: marker}
    assert marker in turn.call(turn.find(server, tool), **arguments)
    journal = bench.journal(server)
    (pid,) = [one["pid"] for one in journal if one.get("params", {}).get("arguments") == arguments]
    return pid


def is_supervised(process):
    return any(Path(word).name == "mcpsup" for word in process.parent().cmdline())


@pytest.mark.parametrize("setup", [claude_code, codex, gemini, opencode, copilot])
def test_a_host_keeps_its_tools_and_rules_through_install_crash_and_undo(setup, bench, model):
    command, env, files = setup({name: bench.entry(name) for name in ("files", "git")}, model.url)
    files[".cursor/mcp.json"] = {"mcpServers": {"memory": bench.entry("memory")}}
    host = InstalledHost(bench, model, command, env, files)
    free, denied = ("write", "echo") if setup is codex else ("echo", "write")

    def take_turn(*, supervised, kill=False):
        with host.turn() as turn:
            for server, tool in (("files", free), ("git", "echo")):
                process = turn.descendant(use(turn, bench, server, tool))
                assert is_supervised(process) == supervised
                if kill:
                    process.kill()
                    wait_for(lambda pid=process.pid: not alive(pid))
                    assert use(turn, bench, server, tool) != process.pid
            assert not turn.offered("memory", ""), "it has another host's server"
            # Last, since a host may end its run at a refusal. A hidden tool's name is guessed.
            sibling = turn.find("files", free)
            guess = sibling._replace(name=sibling.name.removesuffix(free) + denied)
            assert turn.offered("files", denied) in ([], [guess])
            turn.call(guess, **{ARGUMENT[denied]: "denied"})
        assert not bench.calls(denied, "files")
        pids = {one["pid"] for server in ("files", "git") for one in bench.journal(server)}
        wait_for(lambda: not any(map(alive, pids)))

    def run_import(flag):
        done = bench.run("import", flag, "--yes")
        assert done.returncode == 0, done.stderr
        return done.stdout

    take_turn(supervised=False)
    # Copilot's rule is a filter, which moves into the config. The others depend on the name.
    assert ("under wrap" in run_import("--install")) == (setup is not copilot)
    take_turn(supervised=True)
    take_turn(supervised=True, kill=True)
    run_import("--undo")
    take_turn(supervised=False)


@pytest.mark.parametrize("path", ["/mcp", "/servers/git/mcp"])
def test_claude_code_has_its_own_process_of_a_stateful_server_over_http(path, bench, model):
    """Claude Code prefers the modern era, in which a request belongs to no session."""
    sidecar = bench.listen({"mcpServers": {"git": bench.entry("git", stateful=True)}})
    servers = {"git": {"type": "http", "url": sidecar.url + path}}
    host = InstalledHost(bench, model, *claude_code(servers, model.url))

    def process_of_a_turn():
        with host.turn() as turn:
            first, second = (use(turn, bench, "git", "echo") for _ in range(2))
        assert first == second
        return first

    assert process_of_a_turn() != process_of_a_turn()
