"""Saying what the lock file holds back."""

from collections.abc import Iterable, Sequence
from typing import Final

from mcpsup.catalog.catalog import Catalog
from mcpsup.config.model import ServerConfig
from mcpsup.errors import CallFailed
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import TOOLS
from mcpsup.supervision import call_failures
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.lock.locks import Locks
from mcpsup.text import count, quoted

_NAMES_IN_TEXT: Final = 10


def of(
    locks: Locks, catalog: Catalog, actor: Actor, copies: Iterable[dict[str, Json]]
) -> tuple[tuple[str, ...], str | None]:
    """A locked server's withheld tools, and a sentence if it has any, or withheld instructions.

    `copies` are the lists of its further processes, which may differ from the catalog's.
    """
    server, lock = actor.name, locks.by_server[actor.name]
    tools = dict.fromkeys(catalog.withheld(server))
    for listed in copies:
        differing = (own for own, tool in listed.items() if not lock.admits(tool))
        tools |= dict.fromkeys(own for own in differing if catalog.find(TOOLS, own, server))
    infos = filter(None, (actor.server_info_for("legacy"), actor.server_info_for("modern")))
    is_muted = not all(lock.admits_instructions(info.instructions) for info in infos)
    parts = ["its instructions"] * (is_muted and lock.config.expose_instructions)
    parts += [_named(list(tools))] if tools else []
    if not parts:
        return (), None
    what = f"withholding {' and '.join(parts)}"
    if lock.problem is not None:
        return tuple(tools), f"{what}, since {lock.problem}"
    advice = locks.how_to_accept(server)
    return tuple(tools), f"{what}: new, or changed since the lock file was written. {advice}"


def refusal(
    locks: Locks, catalog: Catalog, owners: Iterable[ServerConfig], name: str, *, is_bare: bool
) -> CallFailed | None:
    """What a call gets, if it means a withheld tool of one of these. A bare name has no prefix."""
    for config in owners:
        for own in catalog.withheld(config.name):
            given = config.tool_name(own)
            if name in ((own, given) if is_bare else catalog.naming.forms(config, given)[1:]):
                return call_failures.did_not_run(config.name, locks.refusal(config.name, own))
    return None


def _named(tools: Sequence[str]) -> str:
    names = ", ".join(map(quoted, tools[:_NAMES_IN_TEXT]))
    return f"{count(len(tools), 'tool')} ({names}{' and more' * (len(tools) > _NAMES_IN_TEXT)})"
