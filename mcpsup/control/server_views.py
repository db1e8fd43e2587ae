"""The control commands with which the console looks at servers.

They only read what the instance already knows. None of them reaches a server, so that looking
neither wakes one, nor keeps it from idling, nor counts as a client.
"""

import heapq
from collections.abc import Iterable
from typing import Final

import attrs

from mcpsup.addresses import shown
from mcpsup.catalog import overrides
from mcpsup.catalog.server_catalog import Entry
from mcpsup.control import memory
from mcpsup.control.log_file import LogFile
from mcpsup.errors import NotFound
from mcpsup.observe.events import (
    CallResent,
    CatalogChanged,
    Draining,
    Event,
    ServerEnded,
    ServerHung,
    StateChanged,
    Warned,
)
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.revisions import KINDS, TOOLS, Kind
from mcpsup.routing.gateway import Gateway
from mcpsup.supervision.actor import Actor
from mcpsup.text import quoted, shorten

_KINDS: Final = {kind.field: kind for kind in KINDS}
_MAX_TIMELINE: Final = 512 * 2**10  # bytes
_MAX_DESCRIPTIONS: Final = 2 * 2**20  # characters in one list, unless each is down to a line
_LINE: Final = 200
_MAX_INSTRUCTIONS: Final = 20_000


async def vitals(gateway: Gateway, log: LogFile) -> list[Json]:
    """A few numbers for each server, which are cheap enough to ask for every second."""
    sizes = await memory.by_server(gateway)
    return [
        _vitals(actor, log)
        | {
            "memory": sizes.get(name, 0),
            "is_withholding": gateway.servers.withheld(name)[1] is not None,
        }
        for name, actor in gateway.servers.actors.items()
    ]


def _vitals(actor: Actor, log: LogFile) -> Json:
    status, stats = actor.status(), actor.stats
    events = reversed(log.kept(actor.name, "lifecycle"))
    return {
        "name": status.name,
        "state": status.state,
        "uptime": status.uptime,
        "restarts": status.restarts,
        "running": status.running,
        "waiting": status.waiting,
        "calls": status.calls,
        "failed_calls": status.failed_calls,
        "error_calls": stats.outcomes["tool_error"] + stats.outcomes["server_error"],
        "seconds": stats.seconds,
        "latency": status.latency,
        "is_outdated": status.is_outdated,
        "fallback": status.fallback,
        "cause": status.last_failure and shorten(status.last_failure.cause, _LINE),
        "last_end": next((one.time for one in events if isinstance(one, ServerEnded)), None),
    }


def history(gateway: Gateway, log: LogFile, server: str) -> Json:
    """One server's status and its timeline, the latest event first."""
    config, status = gateway.servers.config_of(server), gateway.servers.status_of(server)
    others = list(log.kept(server, "other"))
    notable = (one for one in others if isinstance(one, CallResent | Draining | Warned))
    events = heapq.merge(log.kept(server, "lifecycle"), notable, key=lambda event: event.time)
    lists = gateway.catalog.lists(server)
    return {
        **attrs.asdict(status),
        "instructions": shorten(status.instructions, _MAX_INSTRUCTIONS),
        "identity": {
            key: shorten(str(status.identity.get(key, "")), _LINE) for key in ("name", "version")
        },
        "capabilities": None,
        "origin": shown(config.url) if config.is_remote else None,
        "has_login": bool(config.url),
        "stateful": config.stateful,
        "counts": {kind.field: len(lists[kind]) for kind in KINDS},
        "listed": max((one.time for one in others if isinstance(one, CatalogChanged)), default=0),
        "timeline": _timeline(reversed(list(events))),
    }


def _timeline(events: Iterable[Event]) -> list[Json]:
    records, room = [], _MAX_TIMELINE
    for event in events:
        if isinstance(event, StateChanged | ServerEnded | ServerHung):
            record = attrs.asdict(event)
        else:
            text = str(attrs.evolve(event, server=None))
            record = {"time": event.time, "message": text, "level": event.level}
        if (room := room - len(codec.encode(record))) < 0:
            break
        records.append(record | {"event": event.name})
    return records


def catalog(gateway: Gateway, server: str, field: str) -> Json:
    """A line for each item of one list, as it was last read, with its definition's size."""
    kind, items = _list(gateway, server, field)
    limit = max(_LINE, _MAX_DESCRIPTIONS // max(1, len(items)))
    offered = _offered(gateway, server, kind)
    withheld = set(gateway.catalog.withheld(server) if kind is TOOLS else ())
    return {
        "items": [
            {
                "key": key,
                "title": shorten(_title(kind, item), _LINE),
                "description": shorten(str(item.get("description") or ""), limit),
                "size": len(codec.encode(item)),
                "read_only": kind is not TOOLS or is_read_only(item),
                "is_filtered": offered is not None and key not in offered,
                "is_withheld": key in withheld,
            }
            for key, item in items.items()
        ]
    }


def definition(gateway: Gateway, server: str, field: str, key: str) -> Json:
    """One item as listed, with any override. It is text, so that its numbers keep their digits."""
    kind, items = _list(gateway, server, field)
    if key not in items:
        raise NotFound(f"{quoted(server)} lists no {kind.noun} {quoted(key)}.")
    offered = _offered(gateway, server, kind)
    return {
        "text": codec.as_text(items[key]),
        "exposed": offered[key].exposed if offered and key in offered else None,
        "is_filtered": offered is not None and key not in offered,
        "is_withheld": kind is TOOLS and key in gateway.catalog.withheld(server),
    }


def is_read_only(tool: Json) -> bool:
    return as_object(tool.get("annotations")).get("readOnlyHint") is True


def _list(gateway: Gateway, server: str, field: str) -> tuple[Kind, dict[str, Json]]:
    if field not in _KINDS:
        raise NotFound(f"There is no list of {quoted(field)}.")
    kind, config = _KINDS[field], gateway.servers.config_of(server)
    items = gateway.catalog.lists(server)[kind]
    if kind is TOOLS:
        return kind, {own: overrides.shown(config, tool) for own, tool in items.items()}
    return kind, items


def _offered(gateway: Gateway, server: str, kind: Kind) -> dict[str, Entry] | None:
    """The tools that pass the filters. Asked too early, this would give names out of turn."""
    if kind is not TOOLS or not gateway.catalog.is_complete:
        return None
    return {entry.own: entry for entry in gateway.catalog.entries(kind, server, hidden=True)}


def _title(kind: Kind, item: Json) -> str:
    return str(item.get("title") or (kind.key != "name" and item.get("name")) or "")
