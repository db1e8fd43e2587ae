"""Which of a server's tools its allow and deny lists let through.

A pattern may mean a tool's own name or its exposed name. A deny list takes both. Where the two
readings of an allow list disagree, it admits only what both of them do. Likewise for a renamed
tool: a deny list takes both its names, and an allow list the new one only if it can mean no other.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Final

from mcpsup.catalog.names import Naming
from mcpsup.catalog.patterns import Patterns, matches
from mcpsup.config.model import ServerConfig
from mcpsup.protocol.codec import Json
from mcpsup.text import quoted, suggestion

_MAX_SUGGESTIONS: Final = 5  # each is a search through all the tools
_FORMS: Final = 4  # of one name, in `Naming.forms`

# For each tool: its own name, followed by the forms of its exposed one, and of its new one.
Spellings = Mapping[str, tuple[str, ...]]


def filtered(
    config: ServerConfig, naming: Naming, tools: dict[str, Json]
) -> tuple[dict[str, Json], list[str]]:
    """The tools that pass, and a warning for each pattern that is ambiguous or matches nothing."""
    if not any(_patterns(config).values()) and config.allow_tools is None:
        return tools, list(_unlisted(config, tools))
    spellings = {own: naming.spellings(config, own) for own in tools}
    (allowed, doubts), denied = _allowed(config, naming, spellings), Patterns(config.deny_tools)
    passing = {
        own: tool
        for own, tool in tools.items()
        if own in allowed and not denied.match(*spellings[own])
    }
    return passing, [*doubts, *_unmatched(config, spellings), *_unlisted(config, tools)]


def _allowed(
    config: ServerConfig, naming: Naming, spellings: Spellings
) -> tuple[set[str], list[str]]:
    if config.allow_tools is None:
        return set(spellings), []
    patterns = Patterns(config.allow_tools)
    readings: dict[str, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
    for own, every in spellings.items():
        for index, names in enumerate(([own], every[1:_FORMS])):
            for pattern in patterns.matching(*names):
                readings[pattern][index].add(own)
    allowed, doubted = set[str](), dict[str, set[str]]()
    for pattern, (by_own, by_exposed) in readings.items():
        if not config.prefix:  # the names differ only where one needed mending
            sure = by_own or by_exposed
        elif _matches_by_prefix_alone(pattern, config, naming):
            sure = by_own
        else:
            sure = by_own & by_exposed if by_own and by_exposed else by_own | by_exposed
        allowed |= sure
        doubted[pattern] = by_own | by_exposed
    for own, every in spellings.items():
        for pattern in patterns.matching(*every[_FORMS:]):
            (doubted[pattern] if pattern in readings else allowed).add(own)
    return allowed, [
        f"allowTools: {quoted(pattern)} is ambiguous, so {quoted(left_out)} is left out. "
        f"To allow it, write {quoted(naming.written(config, left_out))}."
        for pattern, tools in doubted.items()
        if (left_out := min(tools - allowed, default=None))
    ]


def _matches_by_prefix_alone(pattern: str, config: ServerConfig, naming: Naming) -> bool:
    """Whether a pattern matches every tool by its prefix, as "search*" does for `search`."""
    literal = re.split(r"[*?\[]", pattern)[0]
    if literal == pattern:
        return False
    prefixes = naming.stem(config), naming.written(config, "\0").partition("\0")[0]
    any_tool = naming.forms(config, "\0")[1:3]
    return matches((pattern,), *any_tool) and not literal.startswith(prefixes)


def _patterns(config: ServerConfig) -> dict[str, tuple[str, ...]]:
    return {
        "allowTools": config.allow_tools or (),
        "denyTools": config.deny_tools,
        "replayTools": config.replay_tools,
        "alwaysLoad": config.always_load,
        "restoreTools": config.restore_tools,
    }


def _unlisted(config: ServerConfig, tools: dict[str, Json]) -> Iterator[str]:
    """Of the calls that mcpsup makes by itself. A server may take tools that it does not list."""
    probes = [config.health.tool] if config.health.tool else []
    first = [call for call in config.after_start if call.key == "afterStart"]
    for key, calls in {"afterStart": first, "health.tool": probes}.items():
        names = dict.fromkeys(call.tool for call in calls if call.tool not in tools)
        for number, name in enumerate(names):
            advice = suggestion(name, tools, limit=1) if number < _MAX_SUGGESTIONS else ""
            yield f"{key}: the server lists no tool {quoted(name)}.{advice}"


def _unmatched(config: ServerConfig, spellings: Spellings) -> Iterator[str]:
    for key, written in _patterns(config).items():
        patterns = Patterns(written)
        every = (
            # These two are matched against the name that a tool has now, and its own.
            (own, *names[-_FORMS:]) if key in ("replayTools", "alwaysLoad") else names
            for own, names in (spellings.items() if written else ())
        )
        used = {one for names in every for one in patterns.matching(*names)}
        for number, pattern in enumerate(one for one in written if one not in used):
            advice = suggestion(pattern, spellings, limit=1) if number < _MAX_SUGGESTIONS else ""
            yield f"{key}: {quoted(pattern)} matches no tool.{advice}"
