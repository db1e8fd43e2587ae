"""Finding the ids of our own requests in a server's messages. 0 stands for none of ours."""

from typing import Any

from mcpsup.protocol import messages, revisions
from mcpsup.protocol.codec import Json, as_object


def subscription_id(params: Json) -> int:
    return our_id(as_object(params.get("_meta")).get(revisions.SUBSCRIPTION_ID))


def our_id(value: Any) -> int:
    """Our ids are positive numbers, which some servers send back as text."""
    id = messages.as_id(value)
    if isinstance(id, str):
        return int(id) if id.isascii() and id.isdigit() and len(id) < 20 else 0
    return id or 0
