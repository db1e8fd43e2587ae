"""What a host does for its servers beyond running their entries, and what mcpsup cannot do so.

Each finding is either carried into the native entry, or put into words for the user.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Final

from mcpsup.config.dialects.hosts import Host, dig, locations
from mcpsup.config.files import read_document
from mcpsup.config.model import ServerConfig
from mcpsup.errors import ConfigError
from mcpsup.platform import spelling
from mcpsup.protocol.codec import Json, as_object
from mcpsup.text import seconds

_USUAL: Final = ServerConfig(name="")
_PASS_ALL: Final = (
    *("claude-code", "cursor", "vscode", "windsurf"),
    *("zed", "opencode", "gemini", "copilot"),
)
# The hosts whose usual limit on a call is longer than ours.
_PATIENT: Final = ("claude-code", "gemini")
_WITHOUT_ROOTS: Final = ("codex", "copilot")
# Keys that say how the host treats a server's tools. They bind only in the host's own entry.
_HOST_KEYS: Final = ("trust", "autoApprove", "alwaysAllow", "default_tools_approval_mode")
_HOSTS_OWN_KEYS: Final = {"claude-code": ("alwaysLoad",), "vscode": ("dev",), "zed": ("remote",)}
_EDITOR_REFERENCE: Final = re.compile(r"\$\{(?:input|command|config):[^{}]*\}")
_VSCODE_REFERENCE: Final = re.compile(
    r"\$\{(?:workspaceFolder\w*:[^{}]*|cwd|execPath|(?:relativeF|f)ile\w*|extensionInstallFolder:[^{}]*)\}"
)
_CLAUDE_LIMITS: Final = (
    ("MCP_TIMEOUT", "connectTimeout", _USUAL.connect_timeout),
    ("MCP_TOOL_TIMEOUT", "timeout", _USUAL.timeout),
)


def only_in_host(host: Host, written: Json) -> Iterator[str]:
    """The settings of an entry that work only while the host has that entry."""
    keys = [*_HOST_KEYS, *_HOSTS_OWN_KEYS.get(host.name, ())]
    keys += ["tools"] * isinstance(written.get("tools"), dict)
    if as_object(written.get("dev")).keys() == {"watch"}:  # which becomes our `watch`
        keys = [key for key in keys if key != "dev"]
    for key in filter(written.get, keys):
        yield f'only {host.title} can apply its "{key}"'
    patterns = [_EDITOR_REFERENCE] * (host.syntax == "editor")
    for pattern in patterns + [_VSCODE_REFERENCE] * (host.name == "vscode"):
        for reference in dict.fromkeys(pattern.findall(str(written))):
            yield f"only {host.title} knows the value of its {reference}"
    if host.name == "copilot" and re.search(r"\$[A-Za-z_]", str(written)):
        yield f"only {host.title} expands its $VARIABLE"


def limits_outside_entries(host: Host) -> Json:
    """The timeouts that Claude Code takes from its variables, where they are longer than ours."""
    if host.name != "claude-code":
        return {}
    variables: Json = dict(os.environ)
    with contextlib.suppress(ConfigError):  # the search for rules reports that
        settings = read_document(locations("~/.claude/settings.json")[0]).data
        variables |= as_object(dig(settings, ("env",)))
    return {
        key: f"{variables[name]}ms"
        for name, key, usual in _CLAUDE_LIMITS
        if re.fullmatch(r"[0-9]{1,12}", str(variables.get(name)))
        and int(variables[name]) > 1000 * usual
    }


def is_plugins(path: Path, host: Host) -> bool:
    return host.name == "claude-code" and os.path.isdir(path.with_name(".claude-plugin"))


def notes_on_variables(host: Host, entries: Mapping[str, Json]) -> Iterator[str]:
    """What these native entries may lack when they run from our config, and not under `wrap`."""
    if host.name in _PASS_ALL and any("command" in one for one in entries.values()):
        yield (
            f"a server may have had all of {host.title}'s variables, and now gets only the usual "
            'ones. Name any other that it needs in its "inheritEnv".'
        )


def notes(host: Host, entries: Mapping[str, Json], names: Mapping[str, str]) -> Iterator[str]:
    """What these native entries lack however they run. `names` is what `login` knows each by."""
    if host.name in _PATIENT and any("timeout" not in one for one in entries.values()):
        yield (
            f"mcpsup waits {seconds(_USUAL.timeout)} for a silent call, which is less than "
            f'{host.title} does. Give a slower server a "timeout".'
        )
    for name, entry in entries.items():
        has_key = "authorization" in map(str.lower, as_object(entry.get("headers")))
        if entry.get("url") and not has_key:
            yield (
                f"a login that {host.title} has for {name} is not carried over. "
                f"If it needs one, run: mcpsup login {spelling.quote(names[name])}"
            )


def notes_on_moving(host: Host, moved: Mapping[str, Json], *, is_shared: bool) -> Iterator[str]:
    """What changes for these entries, as the host has them, behind mcpsup's one entry."""
    if moved and is_shared and host.name not in _WITHOUT_ROOTS:
        yield (
            f"shared servers do not get {host.title}'s roots. For one that works in them, give "
            '"roots" in the config, or install without --shared.'
        )
    for name in required(host, moved):
        yield (
            f'"required" is now on mcpsup\'s entry: {host.title} waits for {name}, '
            "but goes on if it fails."
        )


def notes_on_copying(host: Host, written: Mapping[str, Json]) -> Iterator[str]:
    """What these entries, as the host has them, lose in our config."""
    for name, entry in written.items():
        reasons = [f'only {host.title} can apply its "required"'] * len(
            required(host, {name: entry})
        )
        for reason in (*only_in_host(host, entry), *reasons):
            yield f"a setting of {name} is not carried over: {reason}."


def required(host: Host, entries: Mapping[str, Json]) -> list[str]:
    """The servers without which Codex does not begin."""
    return [name for name, one in entries.items() if host.name == "codex" and one.get("required")]
