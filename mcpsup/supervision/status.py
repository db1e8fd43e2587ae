"""A snapshot of one server."""

from typing import Any

import attrs

from mcpsup.supervision.lifecycle import State
from mcpsup.transports.base import Failure


@attrs.frozen(kw_only=True)
class ServerStatus:
    """What the server says of itself is from its latest handshake, and stays while it is down."""

    name: str
    state: State
    pid: int | None
    restarts: int
    uptime: float | None  # seconds since it became ready
    start_time: float | None  # seconds that its latest start took
    revision: str | None
    identity: dict[str, Any]
    capabilities: dict[str, Any]
    instructions: str
    running: int  # calls
    waiting: int
    stray_stdout: tuple[str, ...]
    last_failure: Failure | None
