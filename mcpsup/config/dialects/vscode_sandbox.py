"""VS Code's `sandboxEnabled` and `sandbox`, as a sandbox of ours that allows no more.

There a server reads all but `denyRead`, writes to `allowWrite`, and reaches `allowedDomains`. Here
it reads only its own folder, and has no network, since ours cannot be limited to some domains.
"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Final

from mcpsup.config.dialects.entries import Note
from mcpsup.config.files import user_path
from mcpsup.config.variables import literal
from mcpsup.protocol.codec import Json, as_object

_OURS: Final = {"allowWrite": "write", "denyRead": "denyRead", "denyWrite": "denyWrite"}
# VS Code's sandbox always keeps these from being written, since programs outside it run them.
_PROTECTED: Final = (
    *(".bashrc", ".bash_profile", ".zshrc", ".zprofile", ".profile", ".ripgreprc", ".mcp.json"),
    *(".gitconfig", ".gitmodules", ".git/hooks", ".git/config", ".vscode", ".idea"),
    *(".claude/commands", ".claude/agents"),
)
_DEPTH: Final = 2  # of the folders in which it looks for them, as in a repository within another


def apply(entry: Json, shared: Any, workspace: Path | None, note: Note) -> None:
    """`shared` is the file's `sandbox`. An entry may have one too, in either form."""
    own = entry.get("sandbox")
    if own is not None and not _is_vs_codes(own):
        return
    if str(entry.get("sandboxEnabled")).lower() not in ("true", "1"):
        return  # an entry's own rules are then refused, as unknown keys
    ours: Json = {}
    for rules in (one for one in (shared, own) if one is not None):
        if not _add_rules(ours, rules):
            entry["sandbox"] = rules if isinstance(rules, Mapping) else [rules]  # to be refused
            return
        if as_object(rules.get("network")).get("allowedDomains"):
            note(
                "sandboxEnabled",
                "mcpsup cannot limit a server to some domains, so this one has no network. "
                'To give it all of the network, set "network": true in a "sandbox" of mcpsup\'s.',
            )
    if workspace is not None or entry.get("cwd"):
        ours["read"] = ["."]
    folder = (workspace or Path()) / user_path(str(entry.get("cwd") or ""))
    written = (folder / user_path(str(one)) for one in ours.get("write", ()))
    if present := [literal(str(one.absolute())) for top in written for one in _protected_in(top)]:
        ours["denyWrite"] = [*ours.get("denyWrite", ()), *present]
    entry["sandbox"] = ours
    del entry["sandboxEnabled"]


def _protected_in(top: Path) -> Iterator[Path]:
    for folder, inner, files in os.walk(top):
        is_top, names = Path(folder) == top, {*inner, *files}
        for path in (Path(folder, one) for one in _PROTECTED if one.split("/")[0] in names):
            # A link fails the server, since no mount can protect it. VS Code skips inner ones.
            if os.path.exists(path) and (is_top or not path.is_symlink()):
                yield path
        is_last = len(Path(folder).relative_to(top).parts) == _DEPTH
        inner[:] = [] if is_last else sorted({*inner} - {"node_modules", ".git"})


def _is_vs_codes(rules: Any) -> bool:
    return "filesystem" in as_object(rules) or isinstance(as_object(rules).get("network"), Mapping)


def _add_rules(ours: Json, rules: Any) -> bool:
    """False if there is one that we do not know."""
    if not isinstance(rules, Mapping) or rules.keys() - {"filesystem", "network"}:
        return False
    if not isinstance(files := rules.get("filesystem") or {}, Mapping):
        return False
    for key, paths in files.items():
        if key not in _OURS or not isinstance(paths, list):
            return False
        ours[_OURS[key]] = [*ours.get(_OURS[key], ()), *paths]
    return True
