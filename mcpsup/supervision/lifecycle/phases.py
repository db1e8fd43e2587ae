"""The phases of a server's life. A phase is all the state that the lifecycle has."""

import math

import attrs

from mcpsup.observe.states import State
from mcpsup.supervision.lifecycle.restart import History


@attrs.frozen
class Attempt:
    """Why a worker is started."""

    state: State = State.STARTING  # or RESTARTING
    history: History = attrs.Factory(History)
    is_first: bool = False  # it has never been up, so listings and unknown names wait for it
    list_only: bool = False  # only its lists are wanted, so it stops again unless a call comes
    is_restart: bool = False  # it counts as one in the status


# Phases without a worker.


@attrs.frozen
class Stopped:
    state: State = State.STOPPED  # or DISABLED or UNTRUSTED, as the config says


@attrs.frozen
class Idle:
    """Its tools are listed, and a call starts it."""


@attrs.frozen
class Waiting:
    """For the end of its backoff, for its predecessors to end, and for its turn to start."""

    attempt: Attempt
    due: float = -math.inf


@attrs.frozen
class Failed:
    due: float  # the end of the cooldown; infinite if it is not tried again
    list_only: bool = False


@attrs.frozen
class NeedsLogin:
    stamp: object  # of the login that was not good enough


@attrs.frozen
class Retired:
    """Stopped for good."""

    state: State = State.STOPPED
    is_closing: bool = False  # with the whole supervisor


Resting = Stopped | Idle | Waiting | Failed | NeedsLogin | Retired

# Phases with a worker.


@attrs.frozen
class Launching:
    attempt: Attempt


@attrs.frozen
class Ready:
    attempt: Attempt


@attrs.frozen
class DrainingAll:
    serving: Launching | Ready
    then: Resting


@attrs.frozen
class DrainingRunning:
    then: Resting


@attrs.frozen
class Stopping:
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
