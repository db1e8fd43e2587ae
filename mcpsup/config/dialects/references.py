"""Each host's way of referring to variables and files, rewritten as ours, and back."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

from mcpsup.config.dialects.hosts import Syntax
from mcpsup.config.variables import literal, pieces

_NAME: Final = r"[A-Za-z_][A-Za-z0-9_]*+"
_PLUGIN_ROOT: Final = re.compile(r"(?<!\$)\$\{CLAUDE_PLUGIN_ROOT\}")
_PATTERNS: Final = {
    "editor": re.compile(
        rf"\$\{{(env:{_NAME}|(?:input|file|config|command):[^{{}}]*+"
        r"|workspaceFolder(?:Basename)?|workspaceRoot|userHome|pathSeparator|/)\}"
    ),
    "shell": re.compile(rf"\$(?:({_NAME})|\{{({_NAME}(?::-[^{{}}]*+)?)\}})"),
    "braces": re.compile(rf"\{{(env:{_NAME}|file:[^{{}}]*+)\}}"),
}
_VARIABLE: Final = {"editor": "${env:%s}", "shell": "${%s}", "braces": "{env:%s}"}


def rewritten(value: Any, syntax: Syntax, workspace: Path) -> Any:
    """What that host takes literally stays so, such as a `${VAR}` for the server to expand."""
    if syntax == "native":
        return value
    if isinstance(value, list):
        return [rewritten(one, syntax, workspace) for one in value]
    if isinstance(value, Mapping):
        return {key: rewritten(one, syntax, workspace) for key, one in value.items()}
    if not isinstance(value, str):
        return value
    parts, done = [], 0
    for found in _PATTERNS[syntax].finditer(value) if syntax in _PATTERNS else ():
        name = found[found.lastindex or 0]
        parts += [literal(value[done : found.start()]), _ours(name, syntax, workspace)]
        done = found.end()
    return "".join([*parts, literal(value[done:])])


def in_syntax(value: Any, syntax: Syntax) -> Any:
    """The reverse of `rewritten`. Raises ValueError for what that syntax cannot say."""
    if isinstance(value, list):
        return [in_syntax(one, syntax) for one in value]
    if isinstance(value, Mapping):
        return {key: in_syntax(one, syntax) for key, one in value.items()}
    if syntax == "native" or not isinstance(value, str):
        return value
    parts = []
    for plain, reference in pieces(value):
        if syntax != "none" and _PATTERNS[syntax].search(plain):
            raise ValueError("it would take a part of this text for a reference")
        parts += [plain, reference and _theirs(reference, syntax)]
    return "".join(parts)


def _theirs(reference: str, syntax: Syntax) -> str:
    if syntax == "none":
        raise ValueError("it has no ${…} references")
    if _PATTERNS[syntax].fullmatch(reference):
        return reference
    if found := re.fullmatch(rf"\$\{{(?:env:)?({_NAME})\}}", reference):
        return _VARIABLE[syntax] % found[1]
    if _PATTERNS[syntax].fullmatch(reference[1:]):
        return reference[1:]
    raise ValueError("it has no such kind of reference")


def with_plugin_root(value: Any, folder: Path) -> Any:
    """Claude Code gives a plugin's servers the plugin's folder under this name."""
    if isinstance(value, list):
        return [with_plugin_root(one, folder) for one in value]
    if isinstance(value, Mapping):
        return {key: with_plugin_root(one, folder) for key, one in value.items()}
    return (
        _PLUGIN_ROOT.sub(lambda _: literal(str(folder)), value) if isinstance(value, str) else value
    )


def _ours(name: str, syntax: Syntax, workspace: Path) -> str:
    places = {
        "workspaceFolder": str(workspace),
        "workspaceRoot": str(workspace),
        "workspaceFolderBasename": workspace.absolute().name,
        "userHome": str(Path.home()),
        "pathSeparator": os.sep,
        "/": os.sep,
    }
    if syntax == "editor" and name in places:
        return literal(places[name])
    return f"${{{name.removeprefix('env:')}}}"
