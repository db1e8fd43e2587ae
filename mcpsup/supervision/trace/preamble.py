"""Requests and answers that stand for the handshake and listings from before a trace began."""

from collections.abc import Iterator

from mcpsup.client.handshake import ServerInfo
from mcpsup.observe.trace.buffer import Direction
from mcpsup.protocol import messages, revisions
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import MODERN, Kind


def preamble(
    info: ServerInfo, lists: dict[Kind, list[Json]], client: Json
) -> Iterator[tuple[Direction, Json]]:
    is_modern = info.revision == MODERN
    pairs = [_discovery(info) if is_modern else _initialization(info, client)]
    pairs += [(kind.method, {}, {kind.field: lists[kind]}) for kind in info.kinds]
    for id, (method, params, result) in enumerate(pairs, 1):
        complete = {"resultType": "complete"} if is_modern else {}
        yield "sent", messages.request(id, method, params)
        yield "received", messages.success(id, result | complete)


def _initialization(info: ServerInfo, client: Json) -> tuple[str, Json, Json]:
    version = {"protocolVersion": info.revision}
    params = {**version, "capabilities": {}, "clientInfo": client}
    return "initialize", params, {**version, "serverInfo": info.identity, **_offer(info)}


def _discovery(info: ServerInfo) -> tuple[str, Json, Json]:
    meta = {revisions.SERVER_INFO: info.identity}
    return "server/discover", {}, {"supportedVersions": [MODERN], **_offer(info), "_meta": meta}


def _offer(info: ServerInfo) -> Json:
    instructions = {"instructions": info.instructions} if info.instructions else {}
    return {"capabilities": info.capabilities, **instructions}
