"""The checker must notice each of these, under the rule that it breaks."""

import math

import attrs
import pytest
import trio

from mcpsup.chaos.checker import check
from mcpsup.client.connection import Connection
from mcpsup.observe.events import StateChanged
from mcpsup.observe.states import State
from mcpsup.sidecar.inbound_request import InboundRequest
from mcpsup.supervision import actor, call_queue, health
from mcpsup.supervision.call import Call
from mcpsup.supervision.clients import ClientRegistry
from mcpsup.supervision.dispatcher import Dispatcher
from mcpsup.supervision.list_refresher import ListRefresher
from mcpsup.supervision.roots import RootsGate
from mcpsup.supervision.subscriptions import Subscriptions
from tests.simulation.world import complaints, simulate

BUGS = {}


def bug(rule, owner, name):
    """The function replaces `owner.name`, and gets the real one first."""

    def register(function):
        BUGS[function.__name__] = rule, owner, name, function

    return register


@bug("effects", call_queue, "may_resend")
def replay_every_call(real, call, *, delivered):
    return True


@bug("effects", call_queue.CallQueue, "_cut_off")
def say_that_a_call_which_was_cut_off_did_not_run(real, self, why):
    return self.did_not_run()


@bug("crossing", Connection, "close")
def accept_an_old_generations_reply(real, self):
    for exchange in self._pending.values():
        if call := exchange.caller:
            exchange.on_done = lambda done, call=call: call.end(done.result)


@bug("crossing", ClientRegistry, "answer")
def guess_whose_question_it_is(real, self, question, calls, client, **options):
    return real(self, question, calls[-1:], calls[-1].client if calls else client, **options)


@bug("roots", RootsGate, "is_closed")
def call_before_the_roots_are_in_force(real, self):
    return False


@bug("convergence", Subscriptions, "restore")
async def forget_a_subscription(real, self, connection):
    self.connection = connection


@bug("convergence", ListRefresher, "on_notification")
def ignore_list_changed(real, self, method):
    pass


@bug("backoff", actor, "decide")
def restart_without_backoff(real, *arguments, **options):
    decision = real(*arguments, **options)
    return attrs.evolve(decision, delay=0) if decision.state is State.RESTARTING else decision


@bug("busy", health, "excuses")
def end_a_busy_server(real, work, first_probe):
    return []


@bug("hung", health.HealthMonitor, "_shows_life")
async def never_find_a_hang(real, self):
    await trio.sleep(1)
    return True


@bug("deadline", Call, "hand_to")
def start_the_clock_late(real, self, holder, *, timeout, max_timeout):
    real(self, holder, timeout=timeout + 1, max_timeout=max_timeout + 1)


@bug("once", InboundRequest, "fail")
def answer_twice(real, self, error):
    was_open = self.open
    real(self, error)
    self.open = was_open and self.request.method == "tools/call"
    real(self, error)


@bug("isolation", Dispatcher, "submit")
async def hold_all_calls_while_one_server_restarts(real, self, call):
    await self.until(lambda: all(one.state != "restarting" for one in self.actors.values()))
    await real(self, call)


@bug("transition", Dispatcher, "emit")
def skip_a_state(real, self, event):
    if isinstance(event, StateChanged) and event.previous is State.STOPPING:
        event = attrs.evolve(event, previous=State.RESTARTING, state=State.STOPPED)
    real(self, event)


@bug("leftovers", Subscriptions, "subscribe")
def leak_a_task(real, self, *arguments):
    trio.lowlevel.spawn_system_task(trio.sleep, math.inf)
    real(self, *arguments)


def plant(name, monkeypatch):
    rule, owner, attribute, function = BUGS[name]
    real = getattr(owner, attribute)
    monkeypatch.setattr(owner, attribute, lambda *args, **options: function(real, *args, **options))
    return rule


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(name, monkeypatch):
    rule = plant(name, monkeypatch)
    assert any(one.rule == rule for seed in range(100) for one in check(simulate(seed)))


def test_a_failure_names_the_command_that_repeats_it(monkeypatch):
    plant("replay_every_call", monkeypatch)
    seed = next(seed for seed in range(100) if complaints(seed))
    assert complaints(seed)[-1].endswith(f"tests.simulation.run --seed {seed}")
