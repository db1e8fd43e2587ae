"""The entry that `add` writes: independent of the current folder, and in its file's own dialect."""

import contextlib
import os
from pathlib import Path
from typing import Any, Final
from urllib.parse import urlsplit

from mcpsup.config import keys
from mcpsup.config.dialects.hosts import Host
from mcpsup.config.dialects.references import in_syntax
from mcpsup.config.files import KeyPath, user_path
from mcpsup.config.values import duration, fold
from mcpsup.config.variables import literal, names_in, with_files_from
from mcpsup.errors import ConfigError
from mcpsup.importer.host_entries import TIMEOUT_UNITS, local_entry
from mcpsup.platform import spelling
from mcpsup.protocol.codec import Json, as_object
from mcpsup.text import printable

# Each host's `type` for Streamable HTTP, if it wants one.
_HTTP_TYPES: Final = {
    **dict.fromkeys(("claude-code", "vscode", "copilot"), "http"),
    "cline": "streamableHttp",
    "roo": "streamable-http",
}
_RENAMED: Final = {
    "opencode": {"env": "environment"},
    "codex": {
        "headers": "http_headers",
        "timeout": "tool_timeout_sec",
        "connectTimeout": "startup_timeout_sec",
    },
}
# The keys that hosts are known to read, beyond a command with its `env` or a URL with `headers`.
_ALSO_KNOWN: Final = {
    "cursor": ("envFile",),
    "vscode": ("cwd", "envFile"),
    "codex": ("cwd", "connectTimeout", "timeout", "enabled"),
    "gemini": ("cwd",),
    "copilot": ("cwd",),
    "cline": ("cwd", "disabled"),
    "roo": ("cwd", "disabled"),
    "opencode": ("enabled",),
}


def in_usual_spelling(name: str, entry: Json) -> Json:
    """Raises for a key that mcpsup does not know, which would be saved to no effect."""

    def refuse(path: KeyPath, message: str) -> None:
        raise ConfigError(f"{printable('.'.join(path))}: {message.replace(', ignored', '')}")

    result = dict(entry)
    for member in keys.members(entry, (name,), keys.SERVER, refuse):
        if member.key.field in keys.NESTED and isinstance(member.value, dict):
            list(keys.members(member.value, member.path, keys.NESTED[member.key.field][0], refuse))
        if (usual := member.key.spellings[0]) not in result:
            result[usual] = result.pop(member.path[-1])
    return result


def anchored(entry: Json, *, has_default_cwd: bool) -> Json:
    """The entry, set to mean from any folder what it means in this one."""
    here = Path.cwd()
    entry = dict(with_files_from(entry, here))
    for key in ("cwd", "envFile", "caFile"):
        if _is_relative(entry.get(key)):
            entry[key] = str(Path(literal(str(here)), entry[key]))
    if isinstance(rules := entry.get("sandbox"), dict) and "cwd" not in entry:
        entry["sandbox"] = {
            key: value if key == "network" else _from(here, value) for key, value in rules.items()
        }
    if "cwd" in entry or not isinstance(command := entry.get("command"), str):
        return entry
    if "/" in spelling.with_slashes(command) and _is_relative(command) and os.path.lexists(command):
        # The program itself is not resolved, since a virtual environment's python is a link.
        program = Path(command)
        folder = program.parent.resolve() if ".." in program.parts else here / program.parent
        entry["command"] = literal(str(folder / program.name))
    if not has_default_cwd and _names_a_file(entry.get("args")):
        entry["cwd"] = literal(str(here))  # which is safer than rewriting an argument
    return entry


def _from(folder: Path, paths: Any) -> Any:
    """A sandbox's path, or a list of them, made absolute."""
    if isinstance(paths, list):
        return [_from(folder, one) for one in paths]
    return str(Path(literal(str(folder)), paths)) if _is_relative(paths) else paths


def _is_relative(path: Any) -> bool:
    is_plain = isinstance(path, str) and path and not path.startswith("${")
    return bool(is_plain) and not user_path(path).is_absolute()


def _names_a_file(arguments: Any) -> bool:
    """Whether an argument is a relative path, or a Python module in this folder."""
    words = list(map(str, arguments)) if isinstance(arguments, list) else []
    for before, word in zip(["", *words], words, strict=False):
        value = word.partition("=")[2] if word.startswith("-") else word
        module = value.partition(".")[0]
        paths = [module, f"{module}.py"] if before == "-m" else [value]
        is_dotted = spelling.with_slashes(value).startswith(("./", "../"))
        if is_dotted or any(map(os.path.exists, filter(_is_relative, paths))):
            return True
    return False


def in_dialect(entry: Json, host: Host) -> Json:
    """An entry with mcpsup's keys, as that host writes it."""
    rest = dict(entry)
    by_name = _codex_variables(rest) if host.name == "codex" else {}
    for key, value in rest.items():
        try:
            rest[key] = in_syntax(value, host.syntax)
        except ValueError as error:
            advice = "Give another value, or add the server to mcpsup's own config."
            raise ConfigError(
                f'"{key}" cannot be written in a file of {host.title}: {error}. {advice}'
            ) from None
    if rest.get("url") and rest.get("command"):
        launch = {}  # a local HTTP server, which only mcpsup knows. A `type` would undo it.
    elif rest.get("url"):
        launch = _remote_entry(host, str(rest.pop("url")), rest.pop("type", None))
    elif isinstance(rest.get("args"), list):
        rest.pop("type", None)
        launch = local_entry(host, [rest.pop("command"), *rest.pop("args")])
    else:
        return rest  # invalid, as loading it will say
    _convert_timeouts(rest, host)
    renamed = _RENAMED.get(host.name, {})
    launch |= {renamed.get(key, key): value for key, value in rest.items()} | by_name
    is_unfiltered = host.name == "copilot" and "allowTools" not in rest
    return launch | ({"tools": ["*"]} if is_unfiltered else {})


def unknown_to(host: Host, entry: Json) -> list[str]:
    """The keys that may have an effect only when mcpsup runs the entry."""
    known = ["type", "command", "args", "env", *_ALSO_KNOWN.get(host.name, ())]
    known += ["url", "headers"] * (host.name != "claude-desktop")
    known += ["timeout"] * (host.name in TIMEOUT_UNITS)
    return [key for key in entry if key not in known]


def _remote_entry(host: Host, url: str, kind: Any) -> Json:
    if kind is None:
        with contextlib.suppress(ValueError):
            kind = "sse" if urlsplit(url).path.rstrip("/").endswith("/sse") else None
        kind = "ws" if url.lower().startswith("ws") else kind
    is_http = kind is None or fold(str(kind)) in ("http", "streamablehttp")
    if host.name in _HTTP_TYPES:
        return {"type": _HTTP_TYPES[host.name] if is_http else kind, "url": url}
    if host.name == "opencode":
        return {"type": "remote", "url": url}
    key = {"windsurf": "serverUrl", "gemini": "httpUrl" if is_http else "url"}.get(host.name, "url")
    return {key: url}


def _convert_timeouts(entry: Json, host: Host) -> None:
    units = {"timeout": TIMEOUT_UNITS.get(host.name)}
    units = {"timeout": 1, "connectTimeout": 1} if host.name == "codex" else units
    for key, unit in units.items():
        with contextlib.suppress(ValueError):  # a reference stays, and loading reports a mistake
            if unit and key in entry:
                length = duration(entry[key])
                is_whole = length >= 1 and (length * unit).is_integer()
                # Under 1000, a number of milliseconds may be read as seconds.
                entry[key] = round(length * unit) if is_whole else f"{length * 1000:.0f}ms"


def _codex_variables(entry: Json) -> Json:
    """Codex has no references, but keys that name variables. Move to those what they can say."""
    moved: Json = {}
    for key in ("env", "headers"):
        table = dict(as_object(entry.get(key)))
        for name, value in list(table.items()):
            variable = next(names_in(value), "")
            if key == "env" and value == f"${{{name}}}":
                moved.setdefault("env_vars", []).append(name)
            elif key == "headers" and value == f"${{{variable}}}":
                moved.setdefault("env_http_headers", {})[name] = variable
            elif (key, name.lower(), value) == (
                "headers",
                "authorization",
                f"Bearer ${{{variable}}}",
            ):
                moved["bearer_token_env_var"] = variable
            else:
                continue
            del table[name]
            entry[key] = table
        if entry.get(key) == {}:
            del entry[key]
    return moved
