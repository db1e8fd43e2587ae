"""The entries that an install writes into a host's file, each in that host's own form."""

import os
import re
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Final

from mcpsup import storage
from mcpsup.config.dialects.hosts import Host
from mcpsup.config.model import ServerConfig
from mcpsup.protocol.codec import Json, as_object

_URL_KEYS: Final = ("url", "httpUrl", "serverUrl")
_REMOTE_KEYS: Final = (*_URL_KEYS, "type", "transportType")
# Without a password, a query, a reference, or a part of the path that could be a key.
_PLAIN_URL: Final = re.compile(r"https?://[\w.:\[\]-]+(/(v\d+|[a-z-]{0,12}))*")


def command_line(entry: Any) -> list[Any]:
    """A local server's command and arguments, in whichever form its host has them."""
    launch = _launch(as_object(entry))
    command, args = launch.get("command", launch.get("path")), launch.get("args")
    if isinstance(command, list):
        return list(command)
    return [command, *(args if isinstance(args, list) else [])] if command else []


def with_command_line(entry: Json, words: list[Any]) -> Json:
    """The same entry in the same form, running something else."""
    if isinstance(entry.get("command"), list):
        return entry | {"command": words}
    if key := _launch_key(entry):
        return entry | {key: with_command_line(entry[key], words)}
    return entry | {"path" if "path" in entry else "command": words[0], "args": words[1:]}


def with_only(entry: Json, names: Collection[str]) -> Json:
    """An entry that runs `serve` or `connect`, with these servers added to its `--only`."""
    flags = [word for name in names for word in ("--only", name)]
    return with_command_line(entry, [*command_line(entry), *flags])


def serving_entry(host: Host, mode: str, config: Path) -> Json:
    """The one entry that servers move behind. It still needs `with_only`."""
    entry = _local_entry(host, [*_program(), mode, "-c", str(config.absolute())])
    if host.name == "codex":  # which soon gives up
        entry |= {"startup_timeout_sec": 30, "tool_timeout_sec": 3600}
    return _with_home(host, entry | ({"tools": ["*"]} if host.name == "copilot" else {}))


def with_variables(host: Host, entry: Json, names: Sequence[str]) -> Json:
    """The entry, set to pass these variables on. Some hosts pass only those that it names."""
    if host.name == "codex":
        earlier = entry.get("env_vars", [])
        return entry | {
            "env_vars": [*earlier, *dict.fromkeys(n for n in names if n not in earlier)]
        }
    if host.name in ("gemini", "copilot"):
        return _with_env(host, entry, {name: f"${{{name}}}" for name in names})
    return entry


def why_not_wrappable(entry: Json, server: ServerConfig) -> str | None:
    """What would leak or break under `wrap`, if anything."""
    if entry.get("experimental_environment") or entry.get("environment_id"):
        return "it runs on another machine"
    if server.command:
        is_line = " " in server.command and not os.path.lexists(server.command)
        return "its command holds its arguments" if is_line else None
    launch = _launch(entry)
    has_login = any(re.search("(?i)auth|header|token|scope", key) for key in {**entry, **launch})
    urls = [str(launch[key]) for key in _URL_KEYS if launch.get(key)]
    if has_login or not all(map(_PLAIN_URL.fullmatch, urls)):
        return "wrap would need its URL or its credentials on the command line"
    return None


def wrapped(host: Host, entry: Json, server: ServerConfig) -> Json:
    """The server's own entry, run under `wrap`. Its env and its rules stay where they are."""
    words, usual = [*_program(), "wrap"], ServerConfig(name="")
    limits = {
        "timeout": (server.timeout, usual.timeout),
        "connectTimeout": (server.connect_timeout, usual.connect_timeout),
    }
    for key, (length, default) in limits.items():
        words += ["--set", f"{key}={length:.0f}s"] * (length > default)
    if server.command:
        return _with_home(host, with_command_line(entry, [*words, "--", *command_line(entry)]))
    words += [*["--set", "type=sse"] * (server.type == "sse"), "--", server.url]
    if _launch_key(entry) == "transport":
        local = {"transport": {"type": "stdio", **_local_entry(host, words)}}
    else:
        local = _local_entry(host, words)
    return _with_home(host, {k: v for k, v in entry.items() if k not in _REMOTE_KEYS} | local)


def _launch_key(entry: Json) -> str | None:
    """The key under which the command is nested: "transport" in Cline, "command" in Zed."""
    return next((key for key in ("transport", "command") if isinstance(entry.get(key), dict)), None)


def _launch(entry: Json) -> Json:
    return entry[key] if (key := _launch_key(entry)) else entry


def _local_entry(host: Host, words: list[str]) -> Json:
    if host.name == "opencode":
        return {"type": "local", "command": words}
    kind = {"vscode": "stdio", "copilot": "local"}.get(host.name)
    return ({"type": kind} if kind else {}) | {"command": words[0], "args": words[1:]}


def _with_home(host: Host, entry: Json) -> Json:
    """Pass MCPSUP_HOME on if it is set, or the host's mcpsup would not find the logins."""
    is_moved = os.environ.get("MCPSUP_HOME")
    return _with_env(host, entry, {"MCPSUP_HOME": str(storage.state_folder())} if is_moved else {})


def _with_env(host: Host, entry: Json, values: dict[str, str]) -> Json:
    if key := _launch_key(entry):
        return entry | {key: _with_env(host, entry[key], values)}
    key = "environment" if host.name == "opencode" else "env"
    return entry | {key: values | as_object(entry.get(key))} if values else entry


def _program() -> list[str]:
    """The command that runs mcpsup, by absolute path, since a desktop app has its own PATH."""
    script = Path(sys.executable).with_name("mcpsup")
    return [str(script)] if os.access(script, os.X_OK) else [sys.executable, "-m", "mcpsup"]
