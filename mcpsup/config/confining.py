"""Telling an unknown key that was meant to confine a server from a harmless one.

A harmless one is ignored with a warning. To ignore the other kind would let a tool run that the
user meant to forbid, so its entry fails.
"""

import re
from collections.abc import Mapping
from typing import Any, Final

from mcpsup.config.values import fold

# The settings that keep a tool from running, or keep a server apart.
FIELDS: Final = ("allow_tools", "deny_tools", "disabled", "sandbox_enabled", "stateful")

_DENY: Final = "deny denied block blocked disallow disallowed exclude excluded forbid forbidden"
_DENY_TOO: Final = (
    "disable disabled hide hidden ban banned ignore ignored blacklist filter filtered"
)
_ALLOW: Final = "allow allowed include included enable enabled only whitelist permit permitted"


def _forms(verbs: str) -> list[str]:
    shapes = ("{}tools", "tools{}", "{}list", "tool{}list", "{}")
    return [shape.format(verb) for shape in shapes for verb in verbs.split()]


# What people write, and the key that they mean. Of equally near ones, the first counts.
_MEANT: Final = {
    **dict.fromkeys(["disabled", "disable", "isdisabled", "inactive", "off"], "disabled"),
    **dict.fromkeys(["enabled", "enable", "isenabled", "active", "isactive"], "enabled"),
    **dict.fromkeys(["sandboxenabled", "sandbox", "sandboxed"], "sandboxEnabled"),
    "stateful": "stateful",
    "roots": "roots",
}
_MEANT.update({one: "denyTools" for one in _forms(f"{_DENY} {_DENY_TOO}") if one not in _MEANT})
_MEANT.update({one: "allowTools" for one in [*_forms(_ALLOW), "tools"] if one not in _MEANT})
_OF_SERVERS: Final = re.compile(
    rf"({f'{_DENY} {_DENY_TOO} {_ALLOW}'.replace(' ', '|')})\w*servers?"
)


def meant_key(name: str, value: Any) -> str | None:
    """The confining key that this unknown one may stand for, with this value."""
    folded = re.sub(r"\W", "", fold(name[:100]))
    meant = _nearest(folded)
    if not isinstance(value, Mapping) or meant in ("denyTools", "sandboxEnabled"):
        return meant if meant and _confines(meant, value) else None
    # An object of the user's own invention: "permissions": {"deny": […]}, "tools": {"wipe": false}.
    holds_rules = meant is not None or folded.startswith("def")
    for key, one in value.items():
        is_off = one is False or (isinstance(one, Mapping) and one.get("enabled") is False)
        inner = meant_key(str(key), one) if holds_rules or isinstance(one, list) else None
        if inner or (meant and is_off):
            return inner or "denyTools"
    return None


def _nearest(name: str) -> str | None:
    from rapidfuzz import process  # slow to import, and most configs have no unknown key
    from rapidfuzz.distance import OSA

    if _OF_SERVERS.fullmatch(name):
        return "disabled"
    slips = 0 if len(name) < 4 else 1 if len(name) < 9 else 2
    near = process.extractOne(name, list(_MEANT), scorer=OSA.distance, score_cutoff=slips)
    return near and _MEANT[near[0]]


def _confines(meant: str, value: Any) -> bool:
    if meant == "enabled":
        return value not in (None, True, "true")
    if meant == "allowTools":
        return value not in (None, "*", ["*"])
    return bool(value) and value != "false"
