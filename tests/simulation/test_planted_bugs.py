"""The checker must notice each of these, under the rule that it breaks."""

import math
import weakref

import pytest
import trio
from msgspec.structs import replace

from mcpsup.chaos.checker import check
from mcpsup.client.connection import Connection
from mcpsup.client.task_follower import TaskFollowers
from mcpsup.observe import states
from mcpsup.observe.states import State
from mcpsup.protocol import repair
from mcpsup.sidecar import task_store
from mcpsup.sidecar.inbound_request import InboundRequest
from mcpsup.supervision import call_failures, call_queue
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.call import Timeout
from mcpsup.supervision.exchanges import Exchanges
from mcpsup.supervision.health import hangs
from mcpsup.supervision.lifecycle import transitions
from mcpsup.supervision.list_refresher import ListRefresher
from mcpsup.supervision.messages import Submit
from mcpsup.supervision.pools.balancer import Balancer
from mcpsup.supervision.pools.eras import Eras
from mcpsup.supervision.pools.overlap import Overlap
from mcpsup.supervision.pools.pool import Pool
from mcpsup.supervision.recent_callers import RecentCallers
from mcpsup.supervision.roots_gate import RootsGate
from mcpsup.supervision.setup import setup_calls
from mcpsup.supervision.setup.process_setup import ProcessSetup
from mcpsup.supervision.setup.setup_log import SetupLog
from mcpsup.supervision.subscriptions import Subscriptions
from tests.simulation.world import RECOVERY_EVERY, complaints, simulate

BUGS = {}
ACTORS = weakref.WeakSet()


def bug(rule, owner, name):
    """The function replaces `owner.name`, and gets the real one first."""

    def register(function):
        BUGS[function.__name__] = rule, owner, name, function

    return register


@bug("effects", call_queue, "may_resend")
def replay_every_call(real, **facts):
    return True


@bug("effects", call_failures, "cut_off")
def say_that_a_call_which_was_cut_off_did_not_run(real, server, why):
    return call_failures.did_not_run(server, why)


@bug("crossing", Connection, "start")
def accept_an_old_generations_reply(real, self, exchange, **options):
    real(self, exchange, **options)
    if call := exchange.caller:
        deliver = self.on_message

        def on_message(message, related=None):
            if self.is_closed and getattr(message, "id", None) == exchange.id:
                call.reply.set(repair.result(exchange.method, message.result, print))
            return deliver(message, related)

        self.on_message = on_message


@bug("crossing", RecentCallers, "candidates")
def guess_whose_question_it_is(real, self, waiting):
    return set(sorted(waiting, key=lambda client: client.id)[-1:])


@bug("crossing", TaskFollowers, "confirm")
def take_any_task_with_that_id(real, self, exchange, state):
    self._by_task[exchange.task.id] = exchange
    return True


@bug("crossing", task_store.TaskStore, "find")
def show_a_task_to_any_client(real, self, client, id):
    owners = [owner for owner, held in self._by_owner.items() if id in held]
    return real(self, owners[0] if owners else client, id)


@bug("effects", Exchanges, "new")
def make_a_lost_task_again(real, self, call, connection):
    call.task = None
    return real(self, call, connection)


@bug("convergence", Eras, "arrange")
def serve_both_eras_in_one(real, self, **options):
    pass


@bug("roots", RootsGate, "is_closed")
def call_before_the_roots_are_in_force(real, self):
    return False


@bug("convergence", Subscriptions, "restore")
def forget_a_subscription(real, self, connection, restored, **options):
    restored.set()


@bug("convergence", ListRefresher, "on_notification")
def ignore_list_changed(real, self, method):
    pass


@bug("backoff", transitions, "decide")
def restart_without_backoff(real, *arguments, **options):
    decision = real(*arguments, **options)
    return replace(decision, delay=0) if decision.state is State.RESTARTING else decision


@bug("busy", hangs, "blocking_calls")
def end_a_busy_server(real, work, first_probe):
    return []


@bug("hung", hangs.HealthMonitor, "until_hung")
async def never_find_a_hang(real, self):
    await trio.sleep_forever()


@bug("deadline", Timeout, "of")
def start_the_clock_late(real, request, timeout, max_timeout):
    return real(request, timeout + 1, max_timeout + 1)


@bug("once", InboundRequest, "fail")
def answer_twice(real, self, error):
    was_open = self.open
    real(self, error)
    self.open = was_open and self.request.method == "tools/call"
    real(self, error)


@bug("isolation", Actor, "send")
def hold_all_calls_while_one_server_restarts(real, self, message):
    async def send_later():
        while any(one.state is State.RESTARTING for one in ACTORS):
            await trio.sleep(0.1)
        real(self, message)

    ACTORS.add(self)
    if isinstance(message, Submit):
        trio.lowlevel.spawn_system_task(send_later)
    else:
        real(self, message)


@bug("transition", states, "path")
def skip_a_state(real, start, end):
    return real(start, end)[-1:]


@bug("leftovers", Subscriptions, "subscribe")
def leak_a_task(real, self, *arguments):
    trio.lowlevel.spawn_system_task(trio.sleep, math.inf)
    real(self, *arguments)


@bug("setup", ProcessSetup, "_begin")
async def skip_the_first_calls(real, self):
    self._begun = True


@bug("setup", setup_calls, "check")
def go_on_after_a_failed_setup_call(real, tool, arguments, result):
    pass


@bug("setup", SetupLog, "record")
def remember_only_a_tools_first_call(real, self, call):
    if all(one.tool != call.tool for one in self.calls):
        real(self, call)


@bug("replicas", Balancer, "balance")
def leave_a_call_with_its_first_replica(real, self):
    pass


@bug("replicas", Balancer, "_asker")
def give_an_answer_to_any_replica(real, self, request):
    return None


@bug("overlap", Pool, "_can_overlap")
def stop_the_old_process_first(real, self, child):
    return False


@bug("isolation", Overlap, "begin")
def cut_off_calls_at_a_takeover(real, self, old, config, *, drain):
    real(self, old, config, drain=False)


# Few seeds show these, so the search begins at one that is known to. A change may move it on.
FIRST_SEEDS = {
    "ignore_list_changed": 108,
    "skip_the_first_calls": 1,
    "go_on_after_a_failed_setup_call": 33,
    "remember_only_a_tools_first_call": 33,
    "leave_a_call_with_its_first_replica": 57,
    "give_an_answer_to_any_replica": 81,
    "stop_the_old_process_first": 25,
    "cut_off_calls_at_a_takeover": 17,
}


def plant(name, monkeypatch):
    rule, owner, attribute, function = BUGS[name]
    real = getattr(owner, attribute)
    monkeypatch.setattr(owner, attribute, lambda *args, **options: function(real, *args, **options))
    return rule


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(name, monkeypatch):
    rule = plant(name, monkeypatch)
    seeds = range(FIRST_SEEDS[name], 2000, RECOVERY_EVERY) if name in FIRST_SEEDS else range(100)
    assert any(one.rule == rule for seed in seeds for one in check(simulate(seed)))


def test_a_failure_names_the_command_that_repeats_it(monkeypatch):
    plant("replay_every_call", monkeypatch)
    seed = next(seed for seed in range(100) if complaints(seed))
    assert complaints(seed)[-1].endswith(f"tests.simulation.run --seed {seed}")
