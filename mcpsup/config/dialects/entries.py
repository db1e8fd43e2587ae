"""One entry of each host's, with our keys and units. What is not known is left for a warning."""

import contextlib
import glob
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final

from mcpsup.config.model import ServerConfig
from mcpsup.config.variables import literal
from mcpsup.platform import spelling
from mcpsup.protocol.codec import Json, as_object, is_number
from mcpsup.text import seconds

Note = Callable[[str, str], None]  # takes a key, and what there is to say about it

_SHORT_TIMEOUT: Final = 10
_NEEDS_SHELL: Final = re.compile(r"[|&;<>()`*]|\$(?!\{)|\s~|^\w+=")


def _rename(entry: Json, **names: str) -> None:
    for theirs, ours in names.items():
        if ours.endswith("Tools") and ours in entry:
            continue  # theirs is a spelling of ours too, and neither filter may be lost
        if entry.get(theirs) not in (None, ""):
            entry[ours] = entry[theirs]
        entry.pop(theirs, None)


def _drop(entry: Json, *keys: str) -> None:
    for key in keys:
        entry.pop(key, None)


def _allow_only(entry: Json, theirs: str) -> None:
    """A host's allow list holds plain names, which must not become patterns of ours."""
    if (names := entry.pop(theirs, None)) is None:
        return
    if isinstance(names, list):
        names = [glob.escape(one) if isinstance(one, str) else one for one in names]
    # Beside a list of ours it takes another spelling, and the entry fails unless the two agree.
    free = (one for one in ("allowTools", "allowedTools", "enabledTools") if one not in entry)
    entry[next(free, theirs)] = glob.escape(names) if isinstance(names, str) else names


def apply_tools_list(entry: Json) -> None:
    """Copilot CLI's allow list. It binds in every dialect, since Copilot reads others' files."""
    if isinstance(names := entry.get("tools"), str):
        names = entry["tools"] = [one.strip() for one in names.split(",") if one.strip()]
    if isinstance(names, list) and "*" in names:
        del entry["tools"]
    _allow_only(entry, "tools")


def apply_dev_watch(entry: Json, workspace: Path) -> None:
    """VS Code's globs start from the workspace, and ours from the server's `cwd`."""

    def placed(one: Any) -> Any:
        if not (isinstance(one, str) and entry.get("cwd")) or spelling.is_rooted(
            one.removeprefix("!")
        ):
            return one
        from mcpsup.config.globs import escape

        start = literal(escape(str(workspace.absolute())))
        return f"{'!' * one.startswith('!')}{start}/{one.removeprefix('!')}"

    if given := as_object(entry.get("dev")).get("watch"):
        entry.setdefault("watch", list(map(placed, given if isinstance(given, list) else [given])))


def _from_ms(entry: Json, theirs: str, ours: str) -> None:
    if (value := entry.pop(theirs, None)) is not None:
        is_digits = isinstance(value, str) and value.isascii() and value.isdigit()
        entry[ours] = f"{value}ms" if is_digits or is_number(value) else value


def _timeout_covers_start(entry: Json) -> None:
    """Some hosts give a server as long to start as to answer."""
    length = entry.get("timeout", "")
    if is_number(length) and length > 1000 * ServerConfig(name="").connect_timeout:
        entry.setdefault("connectTimeout", f"{length}ms")


def _oauth(entry: Json) -> None:
    oauth = entry.pop("oauth", None)
    if not isinstance(oauth, dict) or oauth.get("enabled") is False:
        return
    auth = {key: value for key, value in oauth.items() if key != "enabled"}
    if port := auth.pop("callbackPort", None) or auth.pop("callback_port", None):
        auth.setdefault("redirectUri", f"http://localhost:{port}/callback")
    if isinstance(audiences := auth.pop("audiences", None), list) and audiences:
        auth["audience"] = " ".join(map(str, audiences))
    entry["auth"] = {"flow": "authorization_code", **auth}


def _add_auth(entry: Json, **names: str) -> None:
    given = {ours: value for theirs, ours in names.items() if (value := entry.pop(theirs, None))}
    if given:
        entry["auth"] = {"flow": "authorization_code", **given, **as_object(entry.get("auth"))}


def _cursor(entry: Json, note: Note) -> None:
    """Cursor runs a command that holds its arguments, as its install links write them."""
    line, args = entry.get("command"), entry.get("args") or []
    if not (isinstance(line, str) and " " in line and isinstance(args, list)):
        return
    with contextlib.suppress(ValueError):  # a quote that never closes, or no word
        program, *rest = spelling.split(line)
        # Otherwise it may be a path with a space in it.
        is_bare = "/" not in spelling.with_slashes(program)
        is_program = is_bare or os.path.isfile(os.path.expanduser(program))  # noqa: PTH111, PTH113
        if is_program and not (_NEEDS_SHELL.search(line) or os.path.lexists(line)):
            entry |= {"command": program, "args": [*rest, *args]}


def _claude_code(entry: Json, note: Note) -> None:
    _oauth(entry)
    if entry.pop("headersHelper", None):
        note("headersHelper", 'it is not run. Give "headers", where ${file:PATH} reads a file.')
    _project_file(entry, note)


def _copilot(entry: Json, note: Note) -> None:
    _timeout_covers_start(entry)
    _project_file(entry, note)


def _project_file(entry: Json, note: Note) -> None:
    """What Claude Code and Copilot CLI have in common, since both read .mcp.json."""
    if entry.get("type") == "local":
        entry["type"] = "stdio"
    # Any other client has a secret in Copilot's keychain, so its keys are left for a warning.
    is_public = entry.get("oauthPublicClient", True) is True
    if is_public and entry.get("oauthGrantType", "authorization_code") == "authorization_code":
        _drop(entry, "oauthPublicClient", "oauthGrantType")
        _add_auth(entry, oauthClientId="clientId", oauthScopes="scope")
    if re.fullmatch(r"[0-9]{1,15}", str(entry.get("timeout"))):
        entry["timeout"] = int(entry["timeout"])
    if is_number(timeout := entry.get("timeout", "")):
        # Claude Code ignores one under 1000, so whoever wrote that meant seconds.
        length = timeout / 1000 if 1000 <= timeout < 1e15 else timeout
        if 0 < length < _SHORT_TIMEOUT:
            note("timeout", f'this comes to only {seconds(length)}. A unit, as in "5m", is clear.')
        if length != timeout:
            _from_ms(entry, "timeout", "timeout")


def _vscode(entry: Json, note: Note) -> None:
    _drop(entry, "dev", "gallery", "version")
    _oauth(entry)


def _codex(entry: Json, note: Note) -> None:
    _drop(entry, "required", "name")
    _oauth(entry)
    _add_auth(entry, oauth_resource="resource")
    _from_ms(entry, "startup_timeout_ms", "connectTimeout")
    _rename(entry, tool_timeout_sec="timeout", startup_timeout_sec="connectTimeout")
    _rename(entry, env_vars="inheritEnv", http_headers="headers", scopes="scope")
    _rename(entry, disabled_tools="denyTools")
    _allow_only(entry, "enabled_tools")
    for key in ("default_tools_approval_mode", "tools"):
        if not isinstance(entry.get(key), list) and entry.pop(key, None):
            note(key, "this binds only where Codex itself has an entry for the server.")
    if isinstance(names := entry.get("inheritEnv"), list):
        entry["inheritEnv"] = [as_object(one).get("name", one) for one in names]
    headers, fixed = {}, as_object(entry.get("headers"))
    for header, name in as_object(entry.pop("env_http_headers", None)).items():
        # Without the variable, Codex sends the fixed header of that name, or else none.
        same = next((one for one in fixed if one.lower() == header.lower()), None)
        headers[same or header] = f"${{{name}:-{fixed[same]}}}" if same else f"${{optional:{name}}}"
    if name := entry.pop("bearer_token_env_var", None):
        headers["Authorization"] = f"Bearer ${{{name}}}"
    if headers:
        entry["headers"] = as_object(entry.get("headers")) | headers


def _gemini(entry: Json, note: Note) -> None:
    if entry.get("httpUrl"):
        entry["type"] = "http"
    _rename(entry, httpUrl="url", excludeTools="denyTools")
    if isinstance(names := entry.get("includeTools"), list):  # NAME(…) stands for NAME
        entry["includeTools"] = [str(one).partition("(")[0] for one in names]
    _allow_only(entry, "includeTools")
    _timeout_covers_start(entry)
    _from_ms(entry, "timeout", "timeout")
    _oauth(entry)


def _windsurf(entry: Json, note: Note) -> None:
    _rename(entry, serverUrl="url")


def _cline(entry: Json, note: Note) -> None:
    _drop(entry, "metadata")
    if isinstance(entry.get("transport"), dict):
        entry |= entry.pop("transport")
    if entry.get("type"):
        _drop(entry, "transportType")
    _rename(entry, transportType="type")


def _zed(entry: Json, note: Note) -> None:
    _drop(entry, "source", "settings", "remote")
    if isinstance(command := entry.get("command"), dict):
        del entry["command"]
        entry |= command
        _rename(entry, path="command")


def _opencode(entry: Json, note: Note) -> None:
    if entry.get("type") in ("local", "remote"):
        del entry["type"]
    if isinstance(command := entry.get("command"), list) and command:
        entry["command"], *entry["args"] = command
    _rename(entry, environment="env")
    _oauth(entry)
    if isinstance(timeouts := entry.get("timeout"), dict):
        del entry["timeout"]
        ours = {"startup": "connectTimeout", "request": "timeout", "execution": "timeout"}
        for key, value in timeouts.items():
            entry[key] = value
            _from_ms(entry, key, ours.get(key, f"timeout.{key}"))
    else:
        _timeout_covers_start(entry)
        _from_ms(entry, "timeout", "timeout")


ADAPTERS: Final[dict[str, Callable[[Json, Note], Any]]] = {
    "claude-code": _claude_code,
    "cursor": _cursor,
    "vscode": _vscode,
    "codex": _codex,
    "gemini": _gemini,
    "windsurf": _windsurf,
    "cline": _cline,
    "roo": _cline,
    "zed": _zed,
    "opencode": _opencode,
    "copilot": _copilot,
}
