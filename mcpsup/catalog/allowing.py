"""Which of a server's tools its allow list admits.

A pattern may mean a tool's own name or its exposed name. Where the two readings disagree, the list
admits only what both of them do.
"""

import re
from collections.abc import Mapping

from mcpsup.catalog.names import Naming, matches
from mcpsup.config.model import ServerConfig
from mcpsup.text import quoted


def admitted(
    config: ServerConfig, naming: Naming, spellings: Mapping[str, tuple[str, ...]]
) -> tuple[set[str], list[str]]:
    """The own names that are allowed, and a warning for each pattern that was in doubt.

    `spellings` has each tool's own name, followed by the forms of its exposed one.
    """
    if config.allow_tools is None:
        return set(spellings), []
    allowed, warnings = set[str](), []
    for pattern in config.allow_tools:
        by_own = {own for own in spellings if matches([pattern], own)}
        by_exposed = {own for own, names in spellings.items() if matches([pattern], *names[1:])}
        if not config.prefix:  # the names differ only where one needed mending
            sure = by_own or by_exposed
        elif _matches_by_prefix_alone(pattern, config, naming):
            sure = by_own
        else:
            sure = by_own & by_exposed if by_own and by_exposed else by_own | by_exposed
        allowed |= sure
        warnings += [(pattern, own) for own in sorted((by_own | by_exposed) - sure)]
    doubts = {pattern: own for pattern, own in reversed(warnings) if own not in allowed}
    return allowed, [
        f"allowTools: {quoted(pattern)} is ambiguous, so {quoted(own)} is left out. "
        f"To allow it, write {quoted(naming.written(config, own))}."
        for pattern, own in doubts.items()
    ]


def _matches_by_prefix_alone(pattern: str, config: ServerConfig, naming: Naming) -> bool:
    """As "search*" does for every tool of a server named search, unlike "search__*"."""
    literal = re.split(r"[*?\[]", pattern)[0]
    prefixes = naming.stem(config), naming.written(config, "\0").partition("\0")[0]
    any_tool = naming.spellings(config, "\0")[1:3]
    return matches([pattern], *any_tool) and not literal.startswith(prefixes)
