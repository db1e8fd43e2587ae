"""What moves the lifecycle on: commands, and news of the worker and the monitors."""

from typing import Literal

import attrs

from mcpsup.config.model import ServerConfig
from mcpsup.transports.base import Failure

# Commands.


@attrs.frozen
class Start:
    """Someone has asked for it by name, or has logged in."""


@attrs.frozen
class Wake:
    """Something waits for it: a call, or with `list_only` only a listing."""

    list_only: bool = False


@attrs.frozen
class Stop:
    drain: bool


@attrs.frozen
class Restart:
    drain: bool


@attrs.frozen
class Retire:
    """Stop for good, once these calls have finished. "all" includes those that wait."""

    finish: Literal["none", "running", "all"]
    is_closing: bool = False


Command = Start | Wake | Stop | Restart | Retire

# Other events.


@attrs.frozen
class Configured:
    """It has got its first config, or a new one in place of `old`."""

    old: ServerConfig | None = None


@attrs.frozen
class Due:
    """The wait of `Waiting` or `Failed` is over."""


@attrs.frozen
class WorkerReady:
    """It has made its handshake, read its lists and got its subscriptions back."""


@attrs.frozen
class Drained:
    """The calls that `DrainingAll` or `DrainingRunning` waits for have finished."""


@attrs.frozen
class Unused:
    since: float


@attrs.frozen
class TooLarge:
    size: int


@attrs.frozen
class Outdated:
    """The worker cannot take on the current roots."""


@attrs.frozen
class Faulted:
    """A bug in mcpsup has hit this server."""

    failure: Failure
    now: float


@attrs.frozen(kw_only=True)
class WorkerEnded:
    failure: Failure
    now: float
    uptime: float | None = None  # None if it never became ready
    served: bool = False  # it answered a call
    has_fallback: bool = False  # the next launch will try another era or transport
    has_standby: bool = False
    login_stamp: object = None
    chance: float = 0  # for the backoff's jitter


Event = (
    Command
    | Configured
    | Due
    | WorkerReady
    | Drained
    | Unused
    | TooLarge
    | Outdated
    | Faulted
    | WorkerEnded
)
