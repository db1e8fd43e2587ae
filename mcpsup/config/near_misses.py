"""Telling an unknown key that was meant to confine a server from a harmless one.

A harmless one is ignored with a warning. To ignore the other kind would let a tool run that the
user meant to forbid, so its entry fails. A key counts only if its value fits too.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Final

from mcpsup.config.values import fold
from mcpsup.protocol.codec import as_object

# The settings that keep a tool from running or fix its arguments, or keep a server apart.
FIELDS: Final = (
    "allow_tools deny_tools tool_overrides disabled sandbox sandbox_enabled stateful".split()
)

_DENY: Final = "deny|denied|block|disallow|notallow|exclu|forbid|disabl|blacklist"
_DENY_BESIDE_TOOL: Final = "hid|ban|ignor|filter|skip|omit|reject|remov|restrict"
_ALLOW: Final = "allow|whitelist|permit|only"
_ALLOW_BESIDE_TOOL: Final = "inclu|enabl|expos"
_REST: Final = "(?:ed|d|ded|de|e|den|ted|sions?)?(?:only)?(?:lists?|patterns?|names?)?"

# Each is matched with a typo or two forgiven.
_SPELLINGS: Final = {
    **dict.fromkeys(["disabled", "isdisabled", "inactive"], "disabled"),
    **dict.fromkeys(["enabled", "isenabled", "active", "isactive"], "enabled"),
    **dict.fromkeys(["sandboxenabled", "enablesandbox"], "sandboxEnabled"),
    **dict.fromkeys(["sandbox", "sandboxed", "sandboxing", "usesandbox"], "sandbox"),
    **{f"sandbox{part}": "sandbox" for part in "read write network config options".split()},
    "stateful": "stateful",
    **dict.fromkeys(["tooloverrides", "overridetools", "overrides"], "toolOverrides"),
    **{f"{verb}tools": "denyTools" for verb in "deny denied blocked exclude disabled".split()},
    **dict.fromkeys(["disallowtools", "disallowedtools"], "denyTools"),
    **{f"{verb}tools": "allowTools" for verb in "allow allowed include enabled".split()},
}
_SWITCHES: Final = ("disabled", "enabled")
_HOLDERS: Final = ("defaults", "options", "settings", "config")  # of an entry's own keys


def meant_key(name: str, value: Any) -> str | None:
    """The confining key that this unknown one may stand for, with this value."""
    if name.startswith(("//", "#", "_")):  # a comment
        return None
    folded = re.sub(r"\W", "", fold(name[:100]))
    if fold(name).startswith("sandbox."):  # "sandbox.network": false
        return "sandbox"
    if isinstance(value, Mapping) and (inner := _inside(folded, value)):
        return inner
    meant = "denyTools" if is_list_of_servers(name) else _by_name(folded)
    return meant if meant and _confines(meant, value) else None


def is_list_of_servers(name: str) -> bool:
    """Whether a key is like "disabledServers". "enabledMcpjsonServers" only approves."""
    return bool(re.fullmatch(rf"(?:{_DENY}|allow|enabled(?!mcpjson))\w*servers?", fold(name)))


def covered_servers(name: str, value: Any, servers: Collection[str]) -> list[str]:
    """Those that a list of servers under this key was meant to switch off."""
    named = {one for one in (value if isinstance(value, list) else [value]) if isinstance(one, str)}
    is_deny = re.match(_DENY, fold(name))
    return [one for one in servers if (one in named) == bool(is_deny) and value is not None]


def _by_name(name: str) -> str | None:
    if name in ("roots", "tools"):
        return "roots" if name == "roots" else "allowTools"
    if re.search("tool", name):
        denies = re.search(f"{_DENY}|{_DENY_BESIDE_TOOL}", name)
        allows = None if "always" in name else re.search(f"{_ALLOW}|{_ALLOW_BESIDE_TOOL}", name)
    else:
        denies, allows = (re.fullmatch(f"(?:{one}){_REST}", name) for one in (_DENY, _ALLOW))
    near = _SPELLINGS.get(_nearest(name, _SPELLINGS))
    if near and not near.endswith("Tools"):
        return near
    return "denyTools" if denies else "allowTools" if allows else near


def _inside(name: str, table: Mapping[Any, Any]) -> str | None:
    """The confining key meant inside an unknown object, such as "permissions": {"deny": […]}."""
    is_about_tools = name.startswith("tool") or bool(_by_name(name))
    for key, value in table.items():
        meant, says_tools = meant_key(str(key), value), re.fullmatch(r"\w+tools?", fold(str(key)))
        is_denial = name == "permissions" and meant == "denyTools"
        if meant and (is_about_tools or says_tools or is_denial or _nearest(name, _HOLDERS)):
            return meant
        if is_about_tools and "tool" in name and _switches_off(value):
            return "denyTools"
    return None


def _switches_off(value: Any) -> bool:
    """What stands beside a tool's name: false, "deny" or {"disabled": true}."""
    if isinstance(value, Mapping):
        return any(meant_key(str(key), one) in _SWITCHES for key, one in value.items())
    return value is False or bool(re.fullmatch(rf"(?:{_DENY}|off|never){_REST}", str(value)))


def _nearest(name: str, known: Iterable[str]) -> str:
    from rapidfuzz import process  # slow to import, and most configs have no unknown key
    from rapidfuzz.distance import OSA

    slips = 0 if len(name) < 6 else 1 if len(name) < 9 else 2
    near = process.extractOne(name, list(known), scorer=OSA.distance, score_cutoff=slips)
    return near[0] if near else ""


def _confines(meant: str, value: Any) -> bool:
    word = str(value).lower() if isinstance(value, str | int) else None
    match meant:
        case "enabled":
            return word in ("false", "no", "off", "0")
        case "allowTools":
            is_name = isinstance(value, str) and value != "*" and " " not in value
            is_table = isinstance(value, Mapping) and any(one is True for one in value.values())
            return is_name or is_table or (isinstance(value, list | tuple) and "*" not in value)
        case "toolOverrides":
            overrides = as_object(value).values()
            return any("arg" in str(key).lower() for one in overrides for key in as_object(one))
        case "sandbox" if isinstance(value, Mapping):  # an empty one is the strictest
            return True
        case "denyTools" | "roots":
            return bool(value) and isinstance(value, str | list | tuple | Mapping)
    # "disabled": ["wipe"] confines too.
    return word in ("true", "yes", "on", "1") if word is not None else bool(value)
