"""Which outcomes use up a key, and how one is copied and kept."""

import copy
from typing import Any, Final

from mcpsup.errors import CallFailed, Closed, NotFound, ServerError
from mcpsup.protocol import codec, messages, repair, revisions, translate
from mcpsup.protocol.codec import as_object
from mcpsup.supervision.reply import Outcome

# With these a server says that the call must be sent again once something has been supplied.
_TRY_AGAIN: Final = (
    revisions.URL_ELICITATION_REQUIRED,
    revisions.HEADER_MISMATCH,
    revisions.MISSING_CAPABILITY,
    translate.NEEDS_USER,
)


def did_not_run(outcome: Outcome) -> bool:
    """Whether the outcome of a call that was sent proves that. Most errors of a server do not."""
    match outcome:
        case CallFailed():
            return not outcome.may_have_run
        case ServerError():
            return outcome.code in _TRY_AGAIN
        case dict():  # the server may be another mcpsup
            failure = as_object(as_object(outcome.get("_meta")).get(translate.FAILURE))
            return failure.get("mayHaveRun") is False
    return isinstance(outcome, NotFound | Closed)


def is_unfinished(outcome: Outcome) -> bool:
    """Whether it is a result that only a modern client can take, such as `input_required`."""
    return isinstance(outcome, dict) and "resultType" in outcome


def own_copy(outcome: Outcome) -> Outcome:
    """Each caller's side changes its result in place, and raising adds to an exception."""
    return copy.copy(outcome) if isinstance(outcome, Exception) else dict(_copied(outcome))


def _copied(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _copied(member) for name, member in value.items()}
    return [_copied(member) for member in value] if isinstance(value, list) else value


def pack(outcome: Outcome) -> bytes:
    """As bytes, since an opened result holds on to the whole message that it came in."""
    if isinstance(outcome, dict):
        return codec.encode(messages.success(0, outcome))
    if not isinstance(outcome, ServerError):
        text = outcome.message if isinstance(outcome, CallFailed) else str(outcome)
        outcome = ServerError(translate.CALL_FAILED, text)
    return codec.encode(messages.refusal(0, outcome))


def unpack(packed: bytes) -> Outcome:
    """A result or a `ServerError`. Raises ValueError if it no longer fits into memory."""
    response = messages.parse(packed)
    if not isinstance(response, messages.Response):
        raise ValueError(codec.TOO_WIDE)
    return response.error or repair.result("tools/call", response.result, lambda change: None)
