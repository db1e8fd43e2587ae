"""The control commands with which the console and `lock --pid` accept what an instance withholds.

They leave the pins of absent tools alone, since another host may get those from the same server.
"""

import hashlib
import json

from mcpsup.errors import Error
from mcpsup.protocol.codec import Json
from mcpsup.routing import lock_review
from mcpsup.routing.gateway import Gateway
from mcpsup.supervision.lock.changes import LockChange, is_among


async def perform(gateway: Gateway, request: Json) -> Json:
    """`review` gives the changes, each with an `id`. `accept` takes the `ids` of those shown."""
    found = await lock_review.changes(gateway, request["server"])
    locked = gateway.servers.locks.by_server
    by_id = {_id(one): one for one in found if one.server in locked and _is_withheld(one)}
    if request["command"] == "review":
        changes = [
            {"id": id, "server": one.server, "text": str(one), "file": str(one.file)}
            for id, one in by_id.items()
        ]
        return {"changes": changes, "is_locked": bool(locked)}
    if not by_id.keys() >= set(request["ids"]):
        raise Error("nothing was accepted, since the difference is no longer the same. Look again.")
    await lock_review.accept(gateway, [by_id[id] for id in request["ids"]])
    return {}


def _is_withheld(change: LockChange) -> bool:
    return not all(is_among(one, change.before) for one in change.after)


def _id(change: LockChange) -> str:
    facts = [change.server, change.tool, change.before, change.after, str(change.file)]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()
