"""The phases of a server's life. A phase is all the state that the lifecycle has."""

import math

from msgspec import Struct

from mcpsup.observe.states import State
from mcpsup.supervision.lifecycle.restart import History


class Attempt(Struct, frozen=True):
    """Why a worker is started."""

    state: State = State.STARTING  # or RESTARTING
    history: History = History()
    is_first: bool = False  # it has never been up, so listings and unknown names wait for it
    list_only: bool = False  # only its lists are wanted, so it stops again unless a call comes
    is_restart: bool = False  # it counts as one in the status
    is_reopening: bool = False  # for a client that has just come, and waits for it


# Phases without a worker.


class Stopped(Struct, frozen=True):
    state: State = State.STOPPED  # or DISABLED or UNTRUSTED, as the config says


class Idle(Struct, frozen=True):
    """Its tools are listed, and a call starts it."""


class Waiting(Struct, frozen=True):
    """For the end of its backoff, for its predecessors to end, and for its turn to start."""

    attempt: Attempt
    due: float = -math.inf


class Failed(Struct, frozen=True):
    due: float  # the end of the cooldown; infinite if it is not tried again
    list_only: bool = False


class NeedsLogin(Struct, frozen=True):
    stamp: object  # of the login that was not good enough


class Retired(Struct, frozen=True):
    """Stopped for good."""

    state: State = State.STOPPED
    is_closing: bool = False  # with the whole supervisor


Resting = Stopped | Idle | Waiting | Failed | NeedsLogin | Retired

# Phases with a worker.


class Launching(Struct, frozen=True):
    attempt: Attempt


class Ready(Struct, frozen=True):
    attempt: Attempt


class DrainingAll(Struct, frozen=True):
    serving: Launching | Ready
    then: Resting


class DrainingRunning(Struct, frozen=True):
    then: Resting


class Stopping(Struct, frozen=True):
    then: Resting


Phase = Resting | Launching | Ready | DrainingAll | DrainingRunning | Stopping


def goal(phase: Phase) -> Resting | Launching | Ready:
    """The phase itself, or the one that follows if its worker is being ended."""
    return phase.then if isinstance(phase, DrainingAll | DrainingRunning | Stopping) else phase


def state_of(phase: Phase) -> State:
    """What users are shown."""
    match phase:
        case Ready():
            return State.READY
        case Stopped() | Retired():
            return phase.state
        case Idle():
            return State.IDLE
        case Waiting() | Launching():
            return phase.attempt.state
        case Failed():
            return State.FAILED
        case NeedsLogin():
            return State.NEEDS_AUTH
        case DrainingAll():
            return state_of(phase.serving)
        case DrainingRunning() | Stopping():
            return (
                State.STOPPING
                if isinstance(phase.then, Stopped | Retired)
                else state_of(phase.then)
            )


def attempt_of(phase: Phase) -> Attempt | None:
    """The start that is under way or has succeeded."""
    aim = phase.serving if isinstance(phase, DrainingAll) else goal(phase)
    return aim.attempt if isinstance(aim, Waiting | Launching | Ready) else None
