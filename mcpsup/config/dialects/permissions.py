"""OpenCode's rules for tools, as one server's allow and deny lists.

It knows a tool as SERVER_TOOL, and the last rule that matches counts. Two lists cannot say all
that, so where they fall short a tool is denied.
"""

import glob
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from mcpsup.protocol.codec import Json, as_object


def apply_permissions(entry: Json, server: str, data: Mapping[str, Any]) -> None:
    prefix = re.sub(r"[^A-Za-z0-9_-]", "_", server) + "_"
    allowed: list[str] | None = None
    denied: list[str] = []
    for pattern, allows in _rules(data):
        rests = remainders(pattern, prefix)
        if not allows and "*" in rests:
            allowed, denied = [], []
        elif not allows:
            denied += rests
        elif pattern != "*":  # which is meant as a default, wherever it stands
            denied = [one for one in denied if one not in rests]
            allowed = None if allowed is None or "*" in rests else allowed + rests
    if allowed and isinstance(own := entry.get("allowTools"), list):
        allowed = [one for one in own if any(fnmatchcase(str(one), rest) for rest in allowed)]
    if allowed:
        # Our patterns also match exposed names, where "search*" would allow all of "search__".
        start = f"{server}__"
        entry["allowTools"] = [
            glob.escape(start) + one
            if remainders(one, start) or remainders(one, f"{prefix}_")
            else one
            for one in map(str, allowed)
        ]
    elif allowed is not None:
        denied = ["*"]
    deny(entry, denied)


def deny(entry: Json, patterns: list[str]) -> None:
    """Add to the entry's deny list. Lists under different spellings add up."""
    if patterns:
        own = entry.get(key := "deniedTools" if "denyTools" in entry else "denyTools") or []
        entry[key] = [*(own if isinstance(own, list) else [own]), *patterns]


def _rules(data: Mapping[str, Any]) -> Iterator[tuple[str, bool]]:
    permission = data.get("permission")
    table = {"*": permission} if isinstance(permission, str) else as_object(permission)
    for pattern, rule in [*as_object(data.get("tools")).items(), *table.items()]:
        action = rule.get("*") if isinstance(rule, Mapping) else rule
        if action is not None:
            yield pattern, action not in (False, "deny")
    listed = data.get("permissions")  # version 2
    for rule in map(as_object, listed if isinstance(listed, list) else ()):
        if isinstance(rule.get("action"), str) and rule.get("resource", "*") == "*":
            yield rule["action"], rule.get("effect") in ("allow", "ask")


def remainders(pattern: str, prefix: str) -> list[str]:
    """The patterns that the rest of a name may match, for the whole to match `pattern`."""
    pattern, places = re.sub(r"\*+", "*", pattern), {0}
    for letter in prefix:
        stars = {place for place in places if pattern[place : place + 1] == "*"}
        ahead = places | {place + 1 for place in stars}
        places = stars | {one + 1 for one in ahead if pattern[one : one + 1] in (letter, "?")}
    return [pattern[place:] for place in sorted(places) if pattern[place:]]
