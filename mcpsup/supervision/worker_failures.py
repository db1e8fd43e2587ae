"""The causes and remedies that are given for a worker's end."""

import attrs

from mcpsup.config.model import ServerConfig
from mcpsup.text import seconds
from mcpsup.transports.base import Failure, LoginNeeded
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


def with_verdict(failure: Failure, verdict: Failure | None) -> Failure:
    """If the worker ended its server itself, the transport has only the evidence for that."""
    if verdict is None or isinstance(verdict, LoginNeeded):
        return verdict or failure
    cause, remedy = verdict.cause, verdict.remedy
    return attrs.evolve(failure, cause=cause, remedy=remedy, exit_status=None, signal=None)


def could_not_start(failure: Failure, config: ServerConfig) -> Failure:
    advice = "Run its command in a terminal to see what it needs." if config.command else ""
    cause = f"could not start: {failure.cause}"
    remedy, container = failure.remedy or advice, container_command(config)
    if container and not container.gets_input and failure.executable:
        verb = container.name.split()[-1]
        remedy = f'The server got no input, since "{container.name}" lacks -i. Add it after {verb}.'
    return attrs.evolve(failure, cause=cause, remedy=remedy)
