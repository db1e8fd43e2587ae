"""The ways in which a call ends without an answer, in words that say whether it may have run."""

from collections.abc import Mapping, Sequence
from typing import Final

from mcpsup.config.model import ServerConfig
from mcpsup.errors import CallFailed, FailureKind
from mcpsup.text import count, quoted, seconds

_CHECK_FIRST: Final = "It may have run, so check its effect before you repeat it."


def did_not_run(server: str, why: str, kind: FailureKind = "unavailable") -> CallFailed:
    return CallFailed(kind, server, f"the call did not run: {why}")


def queue_full(config: ServerConfig) -> CallFailed:
    waiting = count(config.max_queue, "call")
    why = f'{waiting} already wait for this server. Try again later, or raise "maxQueue".'
    return did_not_run(config.name, why, "overloaded")


def state_lost(server: str, missing: Sequence[str] = ()) -> CallFailed:
    why = "the server has restarted since your last call, and its state is gone. Begin again."
    lacks = f" Not restored: {', '.join(map(quoted, missing))}." if missing else ""
    return did_not_run(server, why + lacks, "state_lost")


def setup_lost(server: str, causes: Mapping[str, str], *, may_have_run: bool) -> CallFailed:
    """`causes` says for each tool why its call was not made again."""
    lost = "; ".join(f"{quoted(tool)}, since {cause}" for tool, cause in causes.items())
    why = (
        f"the server has a new process, and this setup was not restored: {lost}. "
        "Make that setup again, or repeat this call to go on without it."
    )
    return cut_off(server, why) if may_have_run else did_not_run(server, why, "state_lost")


def cut_off(server: str, why: str) -> CallFailed:
    message = f"the call was cut off. {_CHECK_FIRST} Cause: {why}"
    return CallFailed("outcome_unknown", server, message)


def timed_out(server: str, waited: float, key: str) -> CallFailed:
    advice = f'If it needs longer, raise "{key}".'
    message = f"no answer within {seconds(waited)}. {_CHECK_FIRST} {advice}"
    return CallFailed("timeout", server, message)


def bad_reply(server: str, why: str) -> CallFailed:
    return CallFailed("bad_reply", server, f"the answer cannot be used: {why}. {_CHECK_FIRST}")
