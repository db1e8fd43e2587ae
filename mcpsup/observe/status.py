"""A snapshot of one server."""

import math
import os
from typing import Any, Literal

import attrs

from mcpsup import storage
from mcpsup.config.model import ServerConfig
from mcpsup.observe.states import State
from mcpsup.platform import spelling
from mcpsup.text import printable, quoted, seconds
from mcpsup.transports.base import Failure, UrlType

TransportName = Literal["stdio", "memory"] | UrlType


@attrs.frozen(kw_only=True)
class ServerStatus:
    """What the server says of itself is from its latest handshake, and stays while it is down."""

    name: str
    state: State
    transport: TransportName | None = None  # None for an entry that could not be read
    pid: int | None
    standby_pid: int | None  # once its handshake is done
    is_outdated: bool = False  # its latest replacement has failed, and the old process serves
    replica_pids: tuple[int, ...] = ()  # of all its `replicas` that have a process
    client_pids: tuple[int, ...] = ()  # of a stateful server, those that each serve one client
    detached_pids: tuple[int, ...] = ()  # that left an earlier process's group, and still run
    restarts: int
    uptime: float | None  # seconds since it became ready
    start_duration: float | None  # seconds that its latest start took
    revision: str | None
    identity: dict[str, Any]
    capabilities: dict[str, Any]
    instructions: str
    running: int  # calls
    waiting: int
    calls: int  # that have ended
    failed_calls: int  # of those, the ones without an answer
    latency: float | None  # the median of the last 100, in seconds
    stray_stdout: tuple[str, ...]
    last_failure: Failure | None
    fallback: str | None = None  # the time as of which its packages are resolved, in ISO 8601
    withheld: tuple[str, ...] = ()  # own names of the tools that the lock file holds back
    withheld_reason: str | None = None  # what is held back and why, and how to accept it


def transport_of(config: ServerConfig, in_use: UrlType | None) -> TransportName | None:
    """That of its latest connection to a URL, or else the one that its entry asks for."""
    if config.in_memory is not None:
        return "memory"
    if config.url:
        return in_use or config.type or "http"
    return "stdio" if config.command else None


def start_by_command(server: str) -> str:
    """With the pid, the command works from any folder, and however many instances run."""
    return f"run `mcpsup start {printable(spelling.quote(server))} --pid {os.getpid()}`"


def start_by_method(server: str) -> str:
    return f"call start({quoted(server)}) on the supervisor"


def explain(
    state: State, failure: Failure | None, next_start: float, how_to_start: str | None = None
) -> str:
    """Why a call was not served. `next_start` is in seconds from now."""
    evidence = f" Last failure: {failure}" if failure else ""
    advice = f" To start it now, {how_to_start}." if how_to_start else ""
    match state:
        case State.READY | State.IDLE:
            return "the server was not free for it by the deadline. Try again later."
        case State.NEEDS_AUTH:
            return str(failure)
        case State.DISABLED:
            return "the server is disabled in the config."
        case State.UNTRUSTED:
            command = storage.command("trust")
            return f"the project's .mcp.json is not trusted. To look at it, run: {command}"
        case State.STARTING | State.RESTARTING:
            return f"the server is still {state}. Try again later.{evidence}"
        case State.FAILED if next_start == math.inf:
            return f"the server has failed and will not be restarted by itself.{advice}{evidence}"
        case State.FAILED:
            wait = seconds(max(0, round(next_start, 1)))
            return f"the server has failed, and will be tried again in {wait}.{advice}{evidence}"
    has_exited = failure is not None and failure.exit_status == 0  # otherwise someone stopped it
    advice = advice or " Start it again to use it."
    return f"the server is stopped.{advice}{evidence if has_exited else ''}"
