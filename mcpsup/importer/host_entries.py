"""The entries that an install writes into a host's file, each in that host's own form."""

import contextlib
import math
import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Final

from mcpsup import storage
from mcpsup.config.dialects.hosts import Host
from mcpsup.config.model import Config, ServerConfig
from mcpsup.config.values import duration
from mcpsup.importer.host_habits import required
from mcpsup.platform import spelling
from mcpsup.protocol.codec import Json, as_object, is_number
from mcpsup.transports.local.environment import passes_by_default

_URL_KEYS: Final = ("url", "httpUrl", "serverUrl")
_REMOTE_KEYS: Final = (*_URL_KEYS, "type", "transportType")
# Without a password, a query, a reference, or a part of the path that could be a key.
_PLAIN_URL: Final = re.compile(r"https?://[\w.:\[\]-]+(/(v\d+|[a-z-]{0,12}))*")

# The unit of each host's own `timeout`, in parts of a second.
TIMEOUT_UNITS: Final = {
    **dict.fromkeys(("claude-code", "copilot", "gemini", "opencode"), 1000),
    **dict.fromkeys(("cline", "roo", "zed"), 1),
}
_LONGEST_CALL: Final = 3600  # our usual `maxTimeout`, and the most that Roo accepts
_LONGEST_TIMER: Final = 2**31 - 1  # in JavaScript, where a longer one fires at once
_CODEX_START: Final = 30
_MARGIN: Final = 10  # so that mcpsup's limit comes before the host's, and the cause is known
# Of the variables that every server gets, those that Codex passes on unasked.
_CODEX_PASSES: Final = re.compile(
    r"HOME|PATH|SHELL|USER|LOGNAME|LANG|LC_ALL|TERM|TMPDIR|TZ|MCPSUP_.*"
)
_GEMINI_HIDES: Final = re.compile(r"(?i)CERT|AUTH|KEY|://[^/]*@")  # in a name or a value
_CERTIFICATES: Final = re.compile(r"(?i).*CERT.*")
_NETWORK: Final = re.compile(r"(?i).*_proxy|SSL_CERT_.*")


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
    entry = local_entry(host, [*_program(), mode, "-c", str(config.absolute())])
    return _with_home(host, entry | ({"tools": ["*"]} if host.name == "copilot" else {}))


def with_limits(
    host: Host, entry: Json, written: Mapping[str, Json], servers: Iterable[ServerConfig]
) -> Json:
    """The entry, set to wait as long as the host did for any of these. No limit is lowered."""
    longest = math.ceil(max(_LONGEST_CALL, *(one.longest_timeout + _MARGIN for one in servers)))
    if host.name == "codex":
        wait = max(map(_codex_wait, written.values()))
        entry = _with_startup_wait(entry, wait) if wait > Config().startup_wait else entry
        start = max(_CODEX_START, wait + _MARGIN)
        entry = _raised(entry, {"startup_timeout_sec": start, "tool_timeout_sec": longest})
        return entry | ({"required": True} if required(host, written) else {})
    given = [one["timeout"] for one in written.values() if one.get("timeout")]
    if not given or host.name not in TIMEOUT_UNITS:
        return entry
    length = (_LONGEST_CALL if host.name == "roo" else longest) * TIMEOUT_UNITS[host.name]
    length = min(length, _LONGEST_TIMER)
    if phases := [phase for one in given for phase in as_object(one)]:  # as in OpenCode 2
        limits = dict.fromkeys(phases, length)
        return entry | {"timeout": _raised(as_object(entry.get("timeout")), limits)}
    return _raised(entry, {"timeout": length})


def _raised(table: Json, limits: Mapping[str, int]) -> Json:
    return table | {
        key: length
        for key, length in limits.items()
        if not (is_number(table.get(key, "")) and table[key] >= length)
    }


def _codex_wait(written: Json) -> int:
    """How long Codex was told to wait for a server to start, in seconds. 0 if it was not."""
    for key, unit in (("startup_timeout_sec", 1), ("startup_timeout_ms", 1000)):
        if is_number(length := written.get(key, "")) and 0 < length < 1e15:
            return math.ceil(float(length) / unit)
    return _CODEX_START if written.get("required") else 0


def _with_startup_wait(entry: Json, wait: int) -> Json:
    words = command_line(entry)
    if "--startup-wait" in words[:-1]:
        at = words.index("--startup-wait")
        with contextlib.suppress(ValueError):
            wait = max(wait, math.ceil(duration(words[at + 1])))
        del words[at : at + 2]
    return with_command_line(entry, [*words, "--startup-wait", f"{wait}s"])


def with_usual_variables(host: Host, entry: Json, *, every: bool) -> Json:
    """The entry, set to pass on those of our usual variables that the host would hold back.

    That is `every` one, so that hosts can share a daemon, or else those that reach a remote server.
    """
    names = sorted(filter(passes_by_default if every else _NETWORK.fullmatch, os.environ))
    if host.name == "codex":
        return with_variables(host, entry, [n for n in names if not _CODEX_PASSES.fullmatch(n)])
    if host.name != "gemini":
        return entry
    hidden = [name for name in names if _GEMINI_HIDES.search(f"{name} {os.environ[name]}")]
    # Gemini makes an unset reference empty, and an empty path would leave no CA trusted.
    paths = {name: os.environ[name] for name in filter(_CERTIFICATES.fullmatch, hidden)}
    return with_variables(host, _with_env(host, entry, paths), hidden)


def with_variables(host: Host, entry: Json, names: Sequence[str]) -> Json:
    """The entry, set to pass these variables on. Some hosts pass only those that it names."""
    if host.name == "codex" and names:
        earlier = entry.get("env_vars", [])
        return entry | {
            "env_vars": [*earlier, *dict.fromkeys(n for n in names if n not in earlier)]
        }
    if host.name in ("cline", "roo"):  # which would pass an unset one's reference as its value
        return _with_env(host, entry, {n: f"${{env:{n}}}" for n in names if n in os.environ})
    if host.name in ("gemini", "copilot"):
        # Copilot would pass an unset one's reference too, unless that has a default.
        written = {name: name if name in os.environ else f"{name}:-" for name in names}
        return _with_env(host, entry, {name: f"${{{one}}}" for name, one in written.items()})
    return entry


def why_not_wrappable(entry: Json, server: ServerConfig, unknown_keys: Sequence[str]) -> str | None:
    """What would leak or break under `wrap`, if anything."""
    if entry.get("experimental_environment") or entry.get("environment_id"):
        return "it runs on another machine"
    if server.sandbox:
        return "wrap would not have its sandbox"
    if server.is_local_http:
        return "wrap takes a command or a URL, and it has both"
    if server.command:
        is_line = len(server.args) > len(command_line(entry)) - 1
        return "its command holds its arguments" if is_line else None
    launch = _launch(entry)
    has_login = any(re.search("(?i)auth|header|token|scope", key) for key in {**entry, **launch})
    urls = [str(launch[key]) for key in _URL_KEYS if launch.get(key)]
    if has_login or not all(map(_PLAIN_URL.fullmatch, urls)):
        return "wrap would need its URL or its credentials on the command line"
    if unknown_keys:
        return "that may be how it is reached"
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
    if host.name == "codex" and (wait := _codex_wait(entry)) > Config().startup_wait:
        words += ["--set", f"startupWait={wait}s"]
    if server.command:
        return _with_home(host, with_command_line(entry, [*words, "--", *command_line(entry)]))
    words += [*["--set", "type=sse"] * (server.type == "sse"), "--", server.url]
    if _launch_key(entry) == "transport":
        local = {"transport": {"type": "stdio", **local_entry(host, words)}}
    else:
        local = local_entry(host, words)
    entry = {key: value for key, value in entry.items() if key not in _REMOTE_KEYS} | local
    return with_usual_variables(host, _with_home(host, entry), every=False)


def _launch_key(entry: Json) -> str | None:
    """The key under which the command is nested: "transport" in Cline, "command" in Zed."""
    return next((key for key in ("transport", "command") if isinstance(entry.get(key), dict)), None)


def _launch(entry: Json) -> Json:
    return entry[key] if (key := _launch_key(entry)) else entry


def local_entry(host: Host, words: list[str]) -> Json:
    if host.name == "opencode":
        return {"type": "local", "command": words}
    kind = {"vscode": "stdio", "copilot": "local"}.get(host.name)
    return ({"type": kind} if kind else {}) | {"command": words[0], "args": words[1:]}


def _with_home(host: Host, entry: Json) -> Json:
    """Say where the state folder is if it was moved, or logins, logs and daemons would be lost."""
    if os.environ.get("MCPSUP_HOME"):
        return _with_env(host, entry, {"MCPSUP_HOME": str(storage.state_folder())})
    moved = os.environ.get("XDG_STATE_HOME")
    return _with_env(host, entry, {"XDG_STATE_HOME": moved} if moved else {})


def _with_env(host: Host, entry: Json, values: dict[str, str]) -> Json:
    if key := _launch_key(entry):
        return entry | {key: _with_env(host, entry[key], values)}
    key = "environment" if host.name == "opencode" else "env"
    return entry | {key: values | as_object(entry.get(key))} if values else entry


def _program() -> list[str]:
    """The command that runs mcpsup, by absolute path, since a desktop app has its own PATH."""
    script = spelling.installed_script("mcpsup")
    return [str(script)] if os.access(script, os.X_OK) else [sys.executable, "-m", "mcpsup"]
