"""Judging the requests that shared an idempotency key."""

from collections.abc import Iterator
from typing import Final

from mcpsup.chaos.history import ANSWERED, CallRecord

# A `timeout` is not among them, since it may be one caller's while the call goes on.
_FINAL: Final = ANSWERED | {"outcome_unknown", "bad_reply"}
# A retry may end so before its key is looked at: its caller left, or its server is off the list.
_UNROUTED: Final = ("cancelled", "not_found")


def broken_promises(call: CallRecord, effects: list[int]) -> Iterator[str]:
    """A keyed write runs at most once, and all its callers see the same outcome."""
    if call.is_write and len(effects) > 1:
        yield f"is a keyed write, and ran {len(effects)} times"
    ended = sorted((one for one in call.requests if one.outcomes), key=lambda one: one.ended)
    if (first := next((one for one in ended if one.outcomes[0] in _FINAL), None)) is None:
        return
    if first.outcomes[0] == "ok" and [first.answer_by] != effects[-1:]:
        yield "was answered by another process than the last one to run it"
    for other in ended:
        is_due = other.began > first.ended and other.outcomes[0] not in _UNROUTED
        if (is_due or other.outcomes[0] in _FINAL) and _seen(other) != _seen(first):
            yield f"ended as {_seen(first)} for one caller, and as {_seen(other)} for another"


def _seen(request: CallRecord) -> str:
    source = "" if request.answer_by is None else f" from process {request.answer_by}"
    return request.outcomes[0] + source
