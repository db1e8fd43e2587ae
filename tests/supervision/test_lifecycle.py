"""The lifecycle by itself, without a process or a clock."""

import math

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as some
from msgspec.structs import replace

from mcpsup.config.model import ServerConfig
from mcpsup.observe import states
from mcpsup.observe.states import State
from mcpsup.supervision.lifecycle import actions, events, phases
from mcpsup.supervision.lifecycle.transitions import PriorStarts, step
from mcpsup.transports.base import Failure, LoginNeeded

CONFIG = ServerConfig(name="a", command="one")
CONFIGS = [
    CONFIG,
    attrs.evolve(CONFIG, command="two"),
    attrs.evolve(CONFIG, start="lazy"),
    attrs.evolve(CONFIG, start="manual"),
    ServerConfig(name="a", disabled=True),
    ServerConfig(name="a", untrusted=True),
]
CRASH = events.WorkerEnded(failure=Failure(cause="crash", exit_status=1), now=0, uptime=1)
EVENTS = [
    events.Start(),
    events.Wake(),
    events.Wake(list_only=True),
    *(command(drain) for command in (events.Stop, events.Restart) for drain in (False, True)),
    *(events.Retire(finish) for finish in ("none", "running", "all")),
    *[events.Due(), events.WorkerReady()] * 4,
    events.Drained(),
    events.Unused(0),
    events.TooLarge(1),
    events.Outdated(),
    events.Reopen(),
    events.Faulted(Failure(cause="bug"), 0),
    CRASH,
    replace(CRASH, failure=Failure(cause="exit", exit_status=0)),
    replace(CRASH, failure=LoginNeeded(cause="login")),
    replace(CRASH, has_fallback=True),
]
READY = phases.Ready(phases.Attempt())


def after(phase, *happenings):
    """The phase in the end, and the kinds of action on the way."""
    done = []
    for event in happenings:
        phase, to_do = step(phase, event, CONFIG, PriorStarts(has_started=True))
        done += map(type, to_do)
    return phase, done


@settings(max_examples=400, derandomize=True, database=None, deadline=None)
@given(some.lists(some.sampled_from(EVENTS + CONFIGS), min_size=30, max_size=60), some.booleans())
def test_no_order_of_events_runs_two_workers_loses_one_or_leaves_the_diagram(happenings, known):
    config, has_worker, is_retired = CONFIG, False, False
    phase, _ = step(phases.Stopped(), events.Configured(), config, PriorStarts(known, known))
    for event in happenings:
        if isinstance(event, ServerConfig):
            event, config = events.Configured(config), event
        if isinstance(event, events.WorkerEnded) and not has_worker:
            continue
        before = phases.state_of(phase)
        phase, to_do = step(phase, event, config, PriorStarts(known, known))
        for state in states.path(before, phases.state_of(phase)):
            assert state in states.TRANSITIONS[before]
            before = state
        if any(isinstance(action, actions.Launch) for action in to_do):
            assert not (has_worker or is_retired or config.is_off)
            has_worker = True
        if isinstance(event, events.WorkerEnded):
            assert actions.Detach(event.failure) in to_do
            has_worker = False
        is_retired |= isinstance(event, events.Retire)
        assert has_worker != isinstance(phase, phases.Resting)
        assert is_retired == isinstance(phases.goal(phase), phases.Retired)


def test_a_stop_lets_running_calls_finish_before_it_ends_the_worker():
    phase, done = after(READY, events.Stop(drain=True))
    assert phases.state_of(phase) is State.STOPPING and actions.StopWorker not in done
    assert after(phase, events.Drained(), CRASH) == (
        phases.Stopped(),
        [actions.StopWorker, actions.Detach],
    )


def test_a_start_during_a_stop_waits_for_the_old_worker():
    phase, done = after(READY, events.Stop(drain=False), events.Start(), events.Due())
    assert phases.state_of(phase) is State.STARTING and actions.Launch not in done
    assert actions.Launch in after(phase, CRASH, events.Due())[1]


@pytest.mark.parametrize("command", [events.Stop(drain=True), events.Restart(drain=True)])
def test_the_end_of_a_worker_that_was_to_end_is_no_crash(command):
    assert actions.ReportEnd not in after(READY, command, CRASH)[1]


def test_crashes_in_a_row_back_off_and_are_then_given_up():
    phase, dues = READY, []
    while isinstance(phase := after(phase, CRASH)[0], phases.Waiting):
        dues.append(phase.due)
        phase, _ = after(phase, events.Due(), events.WorkerReady())
    assert dues[0] == 0 and dues == sorted(dues) and dues[-1] > dues[1] > 0
    assert isinstance(phase, phases.Failed) and phase.due < math.inf


def test_a_listing_does_not_start_a_server_that_was_stopped():
    assert after(phases.Stopped(), events.Wake(list_only=True))[0] == phases.Stopped()
