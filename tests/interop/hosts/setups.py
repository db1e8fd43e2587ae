"""How each host is set up: its command, its variables, and its files by their path from HOME.

Each function takes the servers `files` and `git`, and the model's URL. One rule confines one tool
of `files`. Updates and telemetry are off, and the keys are made up.
"""


def claude_code(servers, url):
    """Everything is allowed but for one deny rule."""
    env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "made-up", "ENABLE_TOOL_SEARCH": "false"}
    env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    # Or else it begins a turn without the servers that have not started within a moment.
    env |= {"CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "120000", "MCP_TIMEOUT": "120000"}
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
