"""What moves the lifecycle on: commands, and news of the worker and the monitors."""

from typing import Literal

from msgspec import Struct

from mcpsup.config.model import ServerConfig
from mcpsup.transports.base import Failure

# Commands.


class Start(Struct, frozen=True):
    """Someone has asked for it by name, or has logged in."""


class Wake(Struct, frozen=True):
    """Something waits for it: a call, or with `list_only` only a listing."""

    list_only: bool = False


class Stop(Struct, frozen=True):
    drain: bool


class Restart(Struct, frozen=True):
    drain: bool


class Retire(Struct, frozen=True):
    """Stop for good, once these calls have finished. "all" includes those that wait."""

    finish: Literal["none", "running", "all"]
    is_closing: bool = False


Command = Start | Wake | Stop | Restart | Retire

# Other events.


class Configured(Struct, frozen=True):
    """It has got its first config, or a new one in place of `old`."""

    old: ServerConfig | None = None


class Due(Struct, frozen=True):
    """The wait of `Waiting` or `Failed` is over."""


class WorkerReady(Struct, frozen=True):
    """It has made its handshake, read its lists and got its subscriptions back."""


class Drained(Struct, frozen=True):
    """The calls that `DrainingAll` or `DrainingRunning` waits for have finished."""


class Unused(Struct, frozen=True):
    since: float


class TooLarge(Struct, frozen=True):
    size: int


class Broken(Struct, frozen=True, kw_only=True):
    """The worker answers, but its health tool or one of its errors shows it to be of no use."""

    failure: Failure
    now: float
    uptime: float | None  # None if it never passed its health tool, which is as a failed start
    chance: float = 0  # for the backoff's jitter
    is_session_only: bool = False  # a guest's finding says nothing of the process


class Outdated(Struct, frozen=True):
    """The worker cannot take on the current roots."""


class Reopen(Struct, frozen=True):
    """The worker's handshake was made for another client or era than the one that came."""


class Evicted(Struct, frozen=True, kw_only=True):
    """The process that a guest is connected to is to end, or has ended."""

    drain: bool
    rejoins: bool  # another process is on its way


class Faulted(Struct, frozen=True):
    """A bug in mcpsup has hit this server."""

    failure: Failure
    now: float


class WorkerEnded(Struct, frozen=True, kw_only=True):
    failure: Failure
    now: float
    uptime: float | None = None  # None if it never became ready
    served: bool = False  # it answered a call
    has_fallback: bool = False  # the next launch will try another era, transport or release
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
    | Broken
    | Outdated
    | Reopen
    | Evicted
    | Faulted
    | WorkerEnded
)
