"""The states in which users see a server, and the moves between them.

`starting` is a start that somebody asked for, or the retry after a cooldown. `restarting` lasts
from a crash until the server is ready again or is given up, however many attempts that takes. In
both, calls wait. `failed` is left after the cooldown, unless the policy is never to restart.
`needs_auth` is left when someone has logged in, from this process or another. `idle` has no
process, but its tools are listed and a call starts it. Only a reload leads to or from `disabled`
and `untrusted`.
"""

import enum
from typing import Final


class State(enum.StrEnum):
    DISABLED = "disabled"
    UNTRUSTED = "untrusted"
    IDLE = "idle"
    STARTING = "starting"
    READY = "ready"
    RESTARTING = "restarting"
    FAILED = "failed"
    NEEDS_AUTH = "needs_auth"
    STOPPING = "stopping"
    STOPPED = "stopped"


_DOWN: Final = {State.FAILED, State.NEEDS_AUTH, State.STOPPING}

TRANSITIONS: Final[dict[State, set[State]]] = {
    State.DISABLED: {State.STOPPED},
    State.UNTRUSTED: {State.STOPPED},
    State.STOPPED: {State.STARTING, State.IDLE, State.DISABLED, State.UNTRUSTED},
    State.IDLE: {State.STARTING, State.STOPPING},
    State.STARTING: {State.READY, State.RESTARTING, *_DOWN},
    State.READY: {State.RESTARTING, State.IDLE, State.STOPPED, *_DOWN},
    State.RESTARTING: {State.READY, *_DOWN},
    State.FAILED: {State.STARTING, State.STOPPING},
    State.NEEDS_AUTH: {State.STARTING, State.STOPPING},
    State.STOPPING: {State.STOPPED, State.STARTING},
}

COMING_UP: Final = frozenset({State.STARTING, State.RESTARTING})
RUNNING: Final = COMING_UP | {State.READY}
AVAILABLE: Final = frozenset({State.READY, State.IDLE})
TAKES_CALLS: Final = RUNNING | AVAILABLE
OFF: Final = frozenset({State.DISABLED, State.UNTRUSTED})
AT_REST: Final = OFF | {State.STOPPED}


def path(start: State, end: State) -> list[State]:
    """The states after `start` on the way to `end`. A stop that takes no time still shows."""
    if start is end:
        return []
    if end in TRANSITIONS[start]:
        return [end]
    if start is State.STOPPED:
        raise ValueError(f"there is no way to {end}")
    via = State.STOPPING if State.STOPPING in TRANSITIONS[start] else State.STOPPED
    return [via, *path(via, end)]
