"""The tools of one toolbox, under names that are free in it."""

import hashlib
import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Final, Literal

import attrs

from mcpsup.catalog import apps, disclosure
from mcpsup.catalog.server_catalog import Entry
from mcpsup.library.values import Tool
from mcpsup.protocol.codec import Json, as_text
from mcpsup.protocol.revisions import PROMPTS, TOOLS
from mcpsup.routing.gateway import Gateway

OWN_SERVER: Final = "mcpsup"
_MAX_NAME: Final = 64


@attrs.frozen
class Offer:
    tool: Tool
    kind: Literal["tool", "prompt", "own"]
    target: str  # the name that the supervisor knows
    is_listed: bool = True  # its server is not stopped
    is_deferred: bool = False
    hints: Json = attrs.Factory(dict)  # its annotations, which unlike `tool.raw` no host can change
    searched: Json = attrs.Factory(dict)  # what a search reads: a tool as the catalog has it


def own_offer(item: Json) -> Offer:
    name = item["name"]
    return Offer(Tool._from(Entry(OWN_SERVER, name, name), item), "own", name)


def servers_offers(gateway: Gateway, servers: Collection[str], prompts: bool) -> Iterator[Offer]:
    configs = {name: gateway.servers.config_of(name) for name in servers}
    for kind in (TOOLS, PROMPTS):
        for entry in gateway.catalog.entries(kind, hidden=True):
            if (config := configs.get(entry.server)) is None or apps.is_app_only(entry.item):
                continue
            if kind is TOOLS:
                item = {**entry.item, "name": entry.exposed}
            elif prompts if config.prompts_as_tools is None else config.prompts_as_tools:
                item = _prompt_tool(entry)
            else:
                continue
            yield Offer(
                Tool._from(entry, item),
                "tool" if kind is TOOLS else "prompt",
                entry.exposed,
                is_listed=not gateway.catalog.is_hidden(entry.server),
                is_deferred=disclosure.is_deferred(config, entry.own, entry.exposed),
                hints=entry.item.get("annotations", {}),
                searched=entry.item if kind is TOOLS else {**item, "name": entry.own},
            )


class Names:
    """Gives a hash to a name that is reserved, taken or too long. A name is never given twice."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)
        self._given: dict[tuple[str, str], str] = {}

    def table(self, offers: Iterable[Offer]) -> dict[str, Offer]:
        table = {}
        for offer in offers:
            key, wanted = (offer.kind, offer.target), offer.tool.name
            name = self._given[key] = self._given.get(key) or self._choose(wanted)
            if name != wanted:
                offer = attrs.evolve(offer, tool=attrs.evolve(offer.tool, name=name))
            table[name] = offer
        return table

    def _choose(self, wanted: str) -> str:
        digests = (hashlib.sha256(f"{wanted} {n}".encode()).hexdigest() for n in itertools.count())
        hashed = (f"{wanted[: _MAX_NAME - 7]}_{digest[:6]}" for digest in digests)
        name = next(
            one
            for one in itertools.chain([wanted], hashed)
            if len(one) <= _MAX_NAME and one not in self._taken
        )
        self._taken.add(name)
        return name


def prompt_arguments(arguments: Json) -> dict[str, str]:
    """A prompt takes only text. Models send null for what they mean to leave out."""
    given = {key: value for key, value in arguments.items() if value is not None}
    return {key: one if isinstance(one, str) else as_text(one) for key, one in given.items()}


def _prompt_tool(entry: Entry) -> Json:
    arguments = entry.item.get("arguments", [])
    properties = {
        one["name"]: {"type": "string", "description": one.get("description", "")}
        for one in arguments
    }
    required = [one["name"] for one in arguments if one.get("required")]
    return {
        "name": f"{entry.exposed}_prompt",
        "description": f"Get the prompt {entry.own}. {entry.item.get('description', '')}".strip(),
        "inputSchema": {"type": "object", "properties": properties, "required": required},
        "annotations": {"readOnlyHint": True},
    }
