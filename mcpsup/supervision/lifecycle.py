"""The states of a server, and every move between them.

A state says what the actor is working towards, so commands change it at once and the actor's loop
follows. `starting` is a start that somebody asked for, or the retry after a cooldown. `restarting`
lasts from a crash until the server is ready again or is given up, however many attempts that takes.
In both, calls wait. `failed` is left after the cooldown, unless the policy is never to restart.
`needs_auth` is left when someone has logged in, from this process or another.
"""

import enum
from typing import Final


class State(enum.StrEnum):
    DISABLED = "disabled"
    STARTING = "starting"
    READY = "ready"
    RESTARTING = "restarting"
    FAILED = "failed"
    NEEDS_AUTH = "needs_auth"
    STOPPING = "stopping"
    STOPPED = "stopped"


TRANSITIONS: Final[dict[State, set[State]]] = {
    State.DISABLED: set(),
    State.STOPPED: {State.STARTING},
    State.STARTING: {State.READY, State.RESTARTING, State.FAILED, State.NEEDS_AUTH, State.STOPPING},
    State.READY: {State.RESTARTING, State.FAILED, State.NEEDS_AUTH, State.STOPPING, State.STOPPED},
    State.RESTARTING: {State.READY, State.FAILED, State.NEEDS_AUTH, State.STOPPING},
    State.FAILED: {State.STARTING, State.STOPPING},
    State.NEEDS_AUTH: {State.STARTING, State.STOPPING},
    State.STOPPING: {State.STOPPED, State.STARTING},
}

COMING_UP: Final = frozenset({State.STARTING, State.RESTARTING})
TAKES_CALLS: Final = COMING_UP | {State.READY}
