"""The causes and remedies that are given for a worker's end."""

import attrs

from mcpsup.config.model import ServerConfig
from mcpsup.text import count, quoted, seconds
from mcpsup.transports.base import Failure, LoginNeeded, NeverListened
from mcpsup.transports.local.containers import container_command


def too_slow(what: str, config: ServerConfig) -> Failure:
    return Failure(
        cause=f"{what} was not done within {seconds(config.connect_timeout)}",
        remedy='Check that it is an MCP server, or raise "connectTimeout".',
    )


def refused(cause: str) -> Failure:
    remedy = 'Check its "command" or "url", and its version. If "protocol" is set, try "auto".'
    return Failure(cause=cause, remedy=remedy)


def hung(silence: float) -> Failure:
    return Failure(
        cause=f"it hung: nothing from it for {seconds(silence)}, and no answer to probes",
        remedy='If it is only slow, raise "health.timeout", or "timeout" for its long calls.',
    )


def gave_named_error(asked_for: str, pattern: str) -> Failure:
    """It does not quote the error, which is one client's data, and this is shown to all."""
    return Failure(
        cause=f'its error for {quoted(asked_for)} matches {quoted(pattern)} in "restart.onError"',
        remedy="Check what the server depends on. If that error is harmless, narrow the pattern.",
    )


def failed_probes(tool: str, misses: int, last: str) -> Failure:
    return Failure(
        cause=f"its health tool {quoted(tool)} missed {count(misses, 'probe')} in a row: {last}",
        remedy='Check what the server depends on, and the name and arguments in "health.tool". '
        'If it is only slow, raise "health.timeout".',
    )


def with_verdict(failure: Failure, verdict: Failure | None) -> Failure:
    """If the worker ended its server itself, the transport has only the evidence for that."""
    if isinstance(failure, NeverListened):
        return failure
    if verdict is None or isinstance(verdict, LoginNeeded):
        return verdict or failure
    cause, remedy = verdict.cause, verdict.remedy
    return attrs.evolve(failure, cause=cause, remedy=remedy, exit_status=None, signal=None)


def could_not_start(failure: Failure, config: ServerConfig) -> Failure:
    advice = "Run its command in a terminal to see what it needs." if config.command else ""
    cause = f"could not start: {failure.cause}"
    remedy, container = failure.remedy or advice, container_command(config)
    if container and not container.gets_input and failure.executable and not config.url:
        verb = container.name.split()[-1]
        remedy = f'The server got no input, since "{container.name}" lacks -i. Add it after {verb}.'
    return attrs.evolve(failure, cause=cause, remedy=remedy)
