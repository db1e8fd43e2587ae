"""The causes and remedies that are given for a setup that failed."""

from collections.abc import Callable, Collection
from typing import Final

import attrs

from mcpsup.config.model import ServerConfig
from mcpsup.supervision.setup.setup_calls import SetupCallFailed
from mcpsup.supervision.setup.setup_log import MAX_FAILURES
from mcpsup.text import quoted, seconds, suggestion
from mcpsup.transports.base import Failure, LoginNeeded

Quote = Callable[[str], str]  # makes a server's words fit for a log

_GIVEN_UP: Final = "That call is now given up. Call the tool again once the server is ready."


def after_start(error: SetupCallFailed, key: str, listed: Collection[str], quote: Quote) -> Failure:
    remedy = error.remedy or f'Correct its arguments in "{key}", or take it out.'
    if error.tool not in listed:
        advice = suggestion(error.tool, listed, limit=1)
        remedy = f'The server lists no such tool. Correct its name in "{key}".{advice}'
    return _failure(error, key, quote, remedy)


def remembered(error: SetupCallFailed, quote: Quote, *, is_given_up: bool) -> Failure:
    later = (
        f"After {MAX_FAILURES} failures the server starts without that call. If the tool cannot "
        'be repeated, take it out of "restoreTools".'
    )
    remedy = _GIVEN_UP if is_given_up else f"{error.remedy} {later}".strip()
    return _failure(error, "restoreTools", quote, remedy)


def callback(error: Exception, quote: Quote) -> Failure:
    if isinstance(error, SetupCallFailed):
        remedy = error.remedy or "Correct that call in the callback, or catch its error."
        return _failure(error, "on_start", quote, remedy)
    cause = f"the on_start callback failed: {quote(repr(error))}"
    return Failure(cause=cause, remedy="Correct the callback, or catch that error in it.")


def callback_too_slow(config: ServerConfig) -> Failure:
    return Failure(
        cause=f"the on_start callback was not done within {seconds(config.connect_timeout)}",
        remedy="Call this server through the callback's argument, since the supervisor's calls "
        'wait for the callback. If it needs longer, raise "connectTimeout".',
    )


def died(failure: Failure, tool: str, *, is_given_up: bool) -> Failure:
    remedy = failure.remedy or "Check that call's arguments, and what the server printed."
    cause = f"{failure.cause}, during the setup call {quoted(tool)}"
    return attrs.evolve(failure, cause=cause, remedy=_GIVEN_UP if is_given_up else remedy)


def _failure(error: SetupCallFailed, source: str, quote: Quote, remedy: str) -> Failure:
    cause = f"the {source} call {quoted(error.tool)} {quote(error.problem)}"
    if error.unanswered == "needs_auth":
        return LoginNeeded(cause=cause)
    return Failure(cause=cause, remedy=remedy)
