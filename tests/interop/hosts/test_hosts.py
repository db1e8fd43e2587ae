"""Real hosts run the same tools after `import --install` as before. Start these with ./run."""

import json
import os
import socket
import subprocess
import threading
from http.server import ThreadingHTTPServer

import pytest
import tomlkit

from tests.interop.hosts.model import Model

pytestmark = [
    pytest.mark.skipif(len(socket.if_nameindex()) > 1, reason="needs a network of only loopback"),
    pytest.mark.timeout(300),
]
TOOLS = [("files", "echo"), ("files", "write"), ("git", "pid"), ("memory", "folder")]


def claude_code(servers, url):
    """Everything is allowed but for one deny rule."""
    env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "made-up", "ENABLE_TOOL_SEARCH": "false"}
    env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    files = {
        ".claude.json": {"mcpServers": servers},
        ".claude/settings.json": {"permissions": {"deny": ["mcp__files__write"]}},
    }
    allowed = "mcp__files,mcp__git,mcp__mcpsup"
    return ["claude", "-p", "go", "--allowedTools", allowed], env, files


def codex(servers, url):
    """The rule is on `echo`, since Codex asks about `write` anyway: that is not read-only."""
    servers = {name: one | {"required": True} for name, one in servers.items()}
    servers["files"] |= {"default_tools_approval_mode": "approve"}
    servers["files"] |= {"tools": {"echo": {"approval_mode": "prompt"}}}
    provider = {"name": "mock", "base_url": f"{url}/v1", "wire_api": "responses"}
    config = {"model": "m", "model_provider": "mock", "check_for_update_on_startup": False}
    config |= {"analytics": {"enabled": False}, "model_providers": {"mock": provider}}
    files = {".codex/config.toml": config | {"mcp_servers": servers}}
    return ["codex", "exec", "--skip-git-repo-check", "go"], {}, files


def gemini(servers, url):
    env = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "made-up"}
    env |= {"GEMINI_CLI_TRUST_WORKSPACE": "true"}
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": False},
        "privacy": {"usageStatisticsEnabled": False},
        "mcpServers": servers,
    }
    rules = [
        {"mcpName": "*", "toolName": "*", "decision": "allow", "priority": 1},
        {"mcpName": "files", "toolName": "write", "decision": "deny", "priority": 2},
    ]
    files = {".gemini/settings.json": settings, ".gemini/policies/mine.toml": {"rule": rules}}
    return ["gemini", "-m", "gemini-2.5-flash", "-p", "go"], env, files


def opencode(servers, url):
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1"}}
    config = {
        "autoupdate": False,
        "model": "mock/m",
        "provider": {"mock": provider | {"models": {"m": {}}}},
        "permission": {"files_write": "ask"},
        "mcp": {
            name: {"type": "local", "command": [one["command"], *one["args"]]}
            for name, one in servers.items()
        },
    }
    env = {"OPENCODE_DISABLE_MODELS_FETCH": "1"}
    return ["opencode", "run", "--pure", "go"], env, {".config/opencode/opencode.json": config}


def copilot(servers, url):
    env = {"COPILOT_PROVIDER_BASE_URL": f"{url}/v1", "COPILOT_MODEL": "m"}
    env |= {"COPILOT_OFFLINE": "true", "COPILOT_AUTO_UPDATE": "false"}
    tools = {"files": ["echo"], "git": ["*"]}
    servers = {name: one | {"type": "local", "tools": tools[name]} for name, one in servers.items()}
    files = {".copilot/mcp-config.json": {"mcpServers": servers}}
    return ["copilot", "-p", "go", "--allow-all-tools"], env, files


@pytest.fixture
def model():
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("host", [claude_code, codex, gemini, opencode, copilot])
def test_a_host_runs_the_same_tools_after_an_install(host, bench, model):
    home = bench.folder / "user"
    servers = {name: bench.entry(name) for name in ("files", "git")}
    command, env, files = host(servers, f"http://127.0.0.1:{model.server_port}")
    files[".cursor/mcp.json"] = {"mcpServers": {"memory": bench.entry("memory")}}
    for name, content in files.items():
        (path := home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text((tomlkit if path.suffix == ".toml" else json).dumps(content))
    bench.env = {name: os.environ[name] for name in ("PATH", "MCPSUP_HOME")} | {"HOME": str(home)}

    def tools_run():
        model.called = set()
        options = {"env": bench.env | env, "cwd": bench.folder, "stdin": subprocess.DEVNULL}
        subprocess.run(command, timeout=120, **options)
        return {tool: len(bench.calls(tool, server)) for server, tool in TOOLS}

    free, confined = ("write", "echo") if host is codex else ("echo", "write")
    assert tools_run() == {free: 1, confined: 0, "pid": 1, "folder": 0}
    done = bench.run("import", "--install", "--yes")
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    assert tools_run() == {free: 2, confined: 0, "pid": 2, "folder": 0}
    assert ("under wrap" in done.stdout) == (host is not copilot)
    assert any("mcpsup" in f"{namespace}{name}" for namespace, name in model.called)
