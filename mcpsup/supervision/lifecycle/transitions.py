"""The life of a supervised server: every phase, and every move between them.

`step` takes a phase and an event, and returns the next phase with what must be done. It has no
clock, no process and no other state. The usual way round is:

    Stopped -> Waiting -> Launching -> Ready -> (crash) -> Waiting -> Launching -> Ready ...

A worker exists in `Launching` and `Ready`, and in the three phases that end one on purpose:

    DrainingAll       every call that was accepted finishes, also those that still wait
    DrainingRunning   the calls that are running finish
    Stopping          the worker has been told to stop

Each of those three holds, as `then`, the phase that follows once the worker is gone. A command that
comes meanwhile only changes `then`, so two workers of one child never serve at once.

Users see a `State`, which says what the phase works towards. A server that drains before a restart
is already `restarting`, and new calls wait for it.
"""

import math
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from mcpsup.config.model import ServerConfig
from mcpsup.observe.states import RUNNING, State
from mcpsup.supervision.lifecycle import actions as do
from mcpsup.supervision.lifecycle import events as on
from mcpsup.supervision.lifecycle.phases import (
    Attempt,
    DrainingAll,
    DrainingRunning,
    Failed,
    Idle,
    Launching,
    NeedsLogin,
    Phase,
    Ready,
    Resting,
    Retired,
    Stopped,
    Stopping,
    Waiting,
    attempt_of,
    goal,
    state_of,
)
from mcpsup.supervision.lifecycle.restart import STEADY, Decision, History, decide
from mcpsup.supervision.lifecycle.source_errors import source_error
from mcpsup.text import megabytes, printable
from mcpsup.transports.base import Failure, LoginNeeded, ProcessGone, SessionLost

_MAX_AWAITED_BACKOFF: Final = 1  # nobody waits for a first start once its backoff has grown to this
_PAUSE_AFTER_BUG: Final = 1

Step = tuple[Phase, list[do.Action]]


class PriorStarts(Struct, frozen=True):
    """What is known of the server from before."""

    has_started: bool = False
    has_catalog: bool = False  # from a start, or a saved one


def step(phase: Phase, event: on.Event, config: ServerConfig, prior: PriorStarts) -> Step:
    """An event that means nothing in a phase leaves it as it is."""
    if isinstance(event, on.Command):
        phase, actions = _on_command(phase, event, config, prior)
    elif isinstance(event, on.Configured):
        phase, actions = _on_config(phase, event.old, config, prior)
    elif isinstance(event, on.WorkerEnded):
        phase, actions = _on_worker_ended(phase, event, config)
    elif isinstance(event, on.Evicted):
        phase, actions = _on_eviction(phase, event)
    elif isinstance(event, on.Faulted):
        phase, actions = _on_fault(phase, event)
    else:
        phase, actions = _on_progress(phase, event, config) or _on_finding(phase, event, config)
    return (Stopped(resting_state(config)) if isinstance(phase, Stopped) else phase), actions


def resting_state(config: ServerConfig) -> State:
    if config.untrusted:
        return State.UNTRUSTED
    return State.DISABLED if config.disabled else State.STOPPED


def starts_when_stopped(old: ServerConfig, new: ServerConfig) -> bool:
    """Whether the change of config is what it was waiting for. One that a user stopped stays so."""
    return (old.is_off or old.start == "manual") and (new.start != "manual" or bool(new.problem))


def _on_command(
    phase: Phase, command: on.Command, config: ServerConfig, prior: PriorStarts
) -> Step:
    match command:
        case on.Wake() if isinstance(goal(phase), Idle):
            return _start(phase, config, prior, list_only=command.list_only), []
        case on.Wake():
            return (phase if command.list_only else _in_use(phase)), [do.StartOutOfTurn()]
        case on.Start():
            return _start(_in_use(phase), config, prior), [do.StartOutOfTurn()]
        case on.Stop():
            return _stop(phase, drain=command.drain)
        case on.Restart() if isinstance(phase, DrainingAll):
            return phase, []
        case on.Restart() if state_of(phase) in RUNNING:
            phase, actions = _replace(phase, drain=command.drain)
            return phase, [do.DropStandby(), *actions]
        case on.Restart():  # a stop may still be draining its worker
            phase, actions = (
                _stop(phase, drain=command.drain) if _has_worker(phase) else (phase, [])
            )
            return _start(phase, config, prior), actions
        case on.Retire():
            state = phase.state if isinstance(phase, Stopped | Retired) else State.STOPPED
            gone = Retired(state, command.is_closing)
            if command.finish == "all":
                return _leave(phase, gone)
            return _end_worker(phase, gone, drain=command.finish == "running")


def _on_config(
    phase: Phase, old: ServerConfig | None, config: ServerConfig, prior: PriorStarts
) -> Step:
    if old is None:
        return _begin(phase, config, prior)
    if isinstance(goal(phase), Retired):
        return phase, []
    if config.is_off:
        return _leave(phase, Stopped())
    if isinstance(phase, DrainingAll) and not starts_when_stopped(old, config):
        return _stop(phase, drain=True)  # as if it had left before this
    phase = phase.serving if isinstance(phase, DrainingAll) else phase
    phase = phase if config.start == "lazy" else _in_use(phase)
    is_relaunch = config.launch != old.launch
    if old.problem and config.start == "manual" and not config.problem:
        return _stop(phase, drain=False)  # nobody has started it: it was only shown as failed
    if state_of(phase) in RUNNING:
        return _replace(phase, drain=True) if is_relaunch else (phase, [])
    wakes = isinstance(goal(phase), Idle) and (old.start != config.start or config.problem)
    if wakes or starts_when_stopped(old, config):
        return _begin(phase, config, prior)
    if is_relaunch and not isinstance(goal(phase), Stopped):
        return _start(phase, config, prior, list_only=config.start == "lazy"), []
    return phase, []


def _on_progress(phase: Phase, event: on.Event, config: ServerConfig) -> Step | None:
    """The steps by which a worker comes up and is ended."""
    match phase, event:
        case Waiting(), on.Due() if config.problem:
            failure = Failure(cause=printable(config.problem.message))
            return Failed(math.inf), [do.ReportEnd(failure, None, gave_up=True)]
        case Waiting(attempt), on.Due():
            return Launching(attempt), [do.Launch(attempt.is_restart)]
        case Failed(list_only=list_only), on.Due():
            return Waiting(Attempt(list_only=list_only, is_restart=True)), []
        case Launching(attempt), on.WorkerReady():
            return Ready(replace(attempt, is_first=False, is_reopening=False)), [do.Attach()]
        case DrainingAll(Launching(attempt), then), on.WorkerReady():
            return DrainingAll(Ready(replace(attempt, is_first=False, is_reopening=False)), then), [
                do.Attach()
            ]
        case DrainingAll(then=then) | DrainingRunning(then), on.Drained():
            return Stopping(then), [do.StopWorker()]
    return None


def _on_finding(phase: Phase, event: on.Event, config: ServerConfig) -> Step:
    """The reasons for ending a worker that serves."""
    match phase, event:
        case Ready(), on.Unused():
            return _end_worker(phase, Idle(), drain=False)
        case Ready(), on.TooLarge(size):
            limit = megabytes(config.max_memory or 0)
            cause = f'it grew to {megabytes(size)}, past its "maxMemory" of {limit}'
            if config.restart.overlap:
                return phase, [do.AskForSuccessor(cause)]
            phase, actions = _replace(phase, drain=True)
            return phase, [do.ReportReplacement(cause, is_failure=True), *actions]
        case Ready(attempt), on.Broken():
            as_crash = on.WorkerEnded(
                failure=event.failure, now=event.now, uptime=event.uptime, chance=event.chance
            )
            then, reports = _after_crash(attempt, as_crash, config)
            phase, actions = _end_worker(phase, then, drain=True)
            return phase, [*reports, *actions]
        case Ready(), on.Outdated():
            report = do.ReportReplacement("it takes its roots only at its start")
            phase, actions = _replace(phase, drain=True)
            return phase, [report, do.DropStandby(), *actions]
        case Launching(attempt) | Ready(attempt), on.Reopen():
            state = State.RESTARTING if isinstance(phase, Ready) else attempt.state
            again = replace(attempt, state=state, is_restart=False, is_reopening=True)
            phase, actions = _end_worker(phase, Waiting(again), drain=True)
            return phase, [do.DropStandby(), do.StartOutOfTurn(), *actions]
        case DrainingAll(then=then), on.Outdated() | on.Broken():
            return _end_worker(phase, then, drain=True)
    return phase, []


def _on_worker_ended(phase: Phase, ended: on.WorkerEnded, config: ServerConfig) -> Step:
    detach = do.Detach(ended.failure)
    match phase:
        case DrainingAll(then=then) | DrainingRunning(then) | Stopping(then):
            return then, [detach]
        case Launching() | Ready() if isinstance(ended.failure, ProcessGone):
            return Waiting(Attempt(State.RESTARTING)), [detach]
        case Launching(attempt) if found := source_error(ended.failure, config):
            failure, delay = found
            report = do.ReportEnd(failure, None if delay == math.inf else delay, gave_up=True)
            return Failed(ended.now + delay, attempt.list_only), [report, detach]
        case Launching(attempt) if ended.has_fallback:
            return Waiting(replace(attempt, is_restart=False)), [detach]
        case Launching() | Ready() if isinstance(ended.failure, LoginNeeded):
            return NeedsLogin(ended.login_stamp), [do.ReportEnd(ended.failure, None), detach]
        case Launching(attempt) | Ready(attempt):
            phase, actions = _after_crash(attempt, ended, config)
            return phase, [*actions, detach]
    return phase, []


def _after_crash(
    attempt: Attempt, ended: on.WorkerEnded, config: ServerConfig
) -> tuple[Resting, list[do.Action]]:
    failure, now, uptime = ended.failure, ended.now, ended.uptime
    # A lost session is no crash if it had answered a call or had lasted.
    was_of_use = uptime is not None and (ended.served or uptime >= STEADY)
    if isinstance(failure, SessionLost) and was_of_use:
        decision = Decision(State.RESTARTING, 0, attempt.history)
    else:
        decision = decide(
            config.restart,
            attempt.history,
            now=now,
            uptime=uptime,
            clean=failure.exit_status == 0,
            chance=ended.chance,
        )
    delay = decision.delay
    if decision.state is State.STOPPED:
        return Stopped(), [do.ReportEnd(failure, None)]
    if decision.state is State.FAILED:
        report = do.ReportEnd(failure, None if delay == math.inf else delay, gave_up=True)
        return Failed(now + delay, attempt.list_only), [report]
    actions: list[do.Action] = []
    if ended.has_standby:  # which takes over at once, and it is its successor that waits
        actions, delay = [do.DelayStandby(now + delay)], 0
    is_first = attempt.is_first and delay < _MAX_AWAITED_BACKOFF
    again = Attempt(State.RESTARTING, decision.history, is_first, attempt.list_only, True)
    return Waiting(again, now + delay), [*actions, do.ReportEnd(failure, delay)]


def _on_eviction(phase: Phase, eviction: on.Evicted) -> Step:
    """Its owner reports this, so a guest says nothing."""
    aim = goal(phase)
    then: Resting = Waiting(Attempt(State.RESTARTING)) if eviction.rejoins else Idle()
    then = aim if isinstance(aim, Stopped | Retired) else then
    phase, actions = _end_worker(phase, then, drain=eviction.drain)
    return phase, [one for one in actions if not isinstance(one, do.ReportDrain)]


def _on_fault(phase: Phase, fault: on.Faulted) -> Step:
    """After a bug of ours, carry on as after a crash of the server."""
    if state_of(phase) not in RUNNING or isinstance(phase, DrainingAll):
        return _stop(phase, drain=False) if _has_worker(phase) else (phase, [])
    again = Waiting(Attempt(State.RESTARTING, is_restart=True), fault.now + _PAUSE_AFTER_BUG)
    phase, actions = _end_worker(phase, again, drain=False)
    return phase, [do.ReportEnd(fault.failure, _PAUSE_AFTER_BUG), *actions]


# The moves that several events share.


def _begin(phase: Phase, config: ServerConfig, prior: PriorStarts) -> Step:
    """Do as the `start` setting says."""
    is_lazy = config.start == "lazy" and not config.problem
    if is_lazy and prior.has_catalog and isinstance(goal(phase), Stopped | Idle):
        if state_of(phase) is not State.STOPPING:
            return _with_goal(phase, Idle()), []
    elif config.start == "manual" and not config.problem:
        return phase, []
    started = _start(phase, config, prior, list_only=is_lazy)
    return started, [] if started == phase else [do.QueueForStart()]


def _start(
    phase: Phase, config: ServerConfig, prior: PriorStarts, *, list_only: bool = False
) -> Phase:
    aim = goal(phase)
    if config.is_off or state_of(phase) in RUNNING or isinstance(aim, Retired):
        return phase
    is_first = not prior.has_started and not isinstance(aim, Idle)
    return _with_goal(phase, Waiting(Attempt(is_first=is_first, list_only=list_only)))


def _stop(phase: Phase, *, drain: bool) -> Step:
    aim = goal(phase)
    return _end_worker(phase, aim if isinstance(aim, Retired) else Stopped(), drain=drain)


def _replace(phase: Phase, *, drain: bool) -> Step:
    """A restart that is not the server's fault, so its history of crashes begins afresh."""
    attempt = attempt_of(phase) or Attempt()
    again = replace(attempt, state=State.RESTARTING, history=History(), is_restart=True)
    return _end_worker(phase, Waiting(again), drain=drain)


def _leave(phase: Phase, then: Resting) -> Step:
    serving = phase.serving if isinstance(phase, DrainingAll) else phase
    if isinstance(serving, Launching | Ready):
        return DrainingAll(serving, then), [do.DropStandby(), do.ReportDrain()]
    return _end_worker(phase, then, drain=True)


def _end_worker(phase: Phase, then: Resting, *, drain: bool) -> Step:
    """Go to `then`, as soon as there is no worker."""
    if not _has_worker(phase):
        return then, []
    if isinstance(phase, Stopping):
        return Stopping(then), []
    if drain:
        return DrainingRunning(then), [do.PauseQueue(), do.ReportDrain()]
    return Stopping(then), [do.StopWorker()]


def _with_goal(phase: Phase, then: Resting) -> Phase:
    return replace(phase, then=then) if isinstance(phase, DrainingRunning | Stopping) else then


def _in_use(phase: Phase) -> Phase:
    """It is wanted for more than its lists."""
    match phase:
        case Waiting(attempt) | Launching(attempt) | Ready(attempt):
            return replace(phase, attempt=replace(attempt, list_only=False))
        case DrainingRunning(Waiting(attempt, due)) | Stopping(Waiting(attempt, due)):
            return _with_goal(phase, Waiting(replace(attempt, list_only=False), due))
        case Failed(due):
            return Failed(due)
    return phase


def _has_worker(phase: Phase) -> bool:
    return isinstance(phase, Launching | Ready | DrainingAll | DrainingRunning | Stopping)
