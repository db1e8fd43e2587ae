"""Which process was given which call and when, and the rules for replicas and overlap.

A server cannot see that one of its processes is ready, or draining. But one that is given a call
before some moment and another after it was in service then, so these rules are judged in hindsight.
"""

import math
from collections import defaultdict

import attrs
import trio

from mcpsup import StateChanged
from tests.support.memory import MODERN

INSTANT = 0.0005  # shorter than anything that a simulated server or client does
ROOTS_WAIT = 2.5
BLOCK = 5  # for which a call may keep a process from reading


@attrs.define(eq=False)
class Delivery:
    process: object
    number: int | None  # of the client's call, or None for a setup call of mcpsup's
    sent: float
    asker: int | None  # the process whose question it answers
    may_go_on: bool  # after this answer, as a task or in another round
    answered: float = math.inf


class Deliveries:
    """The record of one server."""

    def __init__(self, server):
        self.server, self.world = server, server.world
        self.commands = []  # each is a time and a name
        self.limits = [(0, server.settings.get("maxConcurrency", math.inf))]
        self._by_call, self._by_process = defaultdict(list), defaultdict(list)

    def note(self, process, params, *, is_own):
        number = None if is_own else params["arguments"]["number"]
        asker = int(params["requestState"]) if "requestState" in params else None
        may_go_on = params["name"] == "job" or params["arguments"].get("ask", False)
        delivery = Delivery(process, number, trio.current_time(), asker, may_go_on)
        self._by_call[number].append(delivery)
        self._by_process[process].append(delivery)
        return delivery

    def judge(self):
        config = self.world.history.configs[self.server.name]
        calls = (self.world.history.calls[number] for number in self.world.owners)
        for call in (one for one in calls if one.server == self.server.name):
            given = self._by_call[call.number]
            if config.replicas > 1 or config.restart.overlap:
                self._expect_own_crash(call, given)
            if config.replicas > 1 and not self.server.may_be_per_client:
                self._expect_free_replica(call, given)
                self._expect_asker(call, given)
            if config.restart.overlap:
                self._expect_no_gap(call, given, config)

    def _expect_own_crash(self, call, given):
        if call.outcomes != ("outcome_unknown",):
            return
        ended = [one.process for one in given if one.process.record.ended <= call.ended]
        if all(
            one.stopped_gently and not self._commanded(one.started, call.ended, "now")
            for one in ended
        ):
            self._complain("isolation", call, "was cut off, though its process did not fail")

    def _expect_free_replica(self, call, given):
        for time in self._waits(call, given):
            if self._may_wait_for_its_era(call, time):
                continue
            for process in self._in_service(call, given, time):
                if self._load(process, time) < self._limit(time):
                    self._complain("replicas", call, f"waited at {time} with {process} free")
        if given and self._has_live_call(given[0].process, time := given[0].sent):
            for process in self._in_service(call, given, time):
                if self._is_at_rest(process, time):
                    self._complain("replicas", call, f"went to a busy process with {process} idle")

    def _expect_asker(self, call, given):
        for one in given:
            if one.asker not in (None, one.process.record.number):
                asker = next(it for it in self._by_process if it.record.number == one.asker)
                if self._serves(asker, one.sent) and asker.era == one.process.era:
                    self._complain("replicas", call, f"was answered past {asker}, which had asked")

    def _expect_no_gap(self, call, given, config):
        """From one call to the next the server stays up, but for reasons other than an upgrade."""
        server, owners = self.server, self.world.owners
        if config.idle_stop or (server.has_both_eras and not self.world.has_sole_client):
            return
        for time in self._waits(call, given):
            since = max(
                (
                    one.sent
                    for number, every in self._by_call.items()
                    if number is not None
                    and (not server.may_be_per_client or owners.get(number) is owners[call.number])
                    for one in every[:1]  # later rounds go on in a drain
                    if one.sent < call.began
                ),
                default=None,
            )
            is_new_era = not any(
                every and every[0].sent < time and self._is_translated(number)
                for number, every in self._by_call.items()
            )
            if (is_new_era or self._tries_an_era(time)) and self._may_wait_for_its_era(call, time):
                continue
            if since is not None and not self._is_excused(since, time):
                self._complain("overlap", call, f"found no process at {time}")

    def _is_excused(self, since, time):
        every = [one for one in self.server.processes if one.has_listed and not one.flaw]
        return (
            self._commanded(since - INSTANT, time, "stop_and_start", "disable", "resize")
            or (self.server.needs_roots and self._commanded(0, time, "set_roots"))
            or any(since <= one.record.ended <= time and not one.stopped_gently for one in every)
            or any(one.has_served and self._is_held_up(one, time) for one in every)
            or any(self._repeats_late(one, time) for one in every)
            or sum(self._load(one, time) for one in every) >= self._limit(time)
        )

    def _tries_an_era(self, time):
        """A restart gives a second copy that had failed another try."""
        return any(
            isinstance(event, StateChanged) and "legacy era" in (event.role or "")
            for at, event in self.world.history.events
            if event.server == self.server.name and time - self.server.start_delay <= at <= time
        )

    def _is_translated(self, number):
        is_legacy = number in self.world.owners and self.world.owners[number].revision != MODERN
        return is_legacy and self.server.modern and not self.world.has_sole_client

    def _may_wait_for_its_era(self, call, time):
        """Only a new process shows that a modern server does not speak the legacy era too."""
        return self._is_translated(call.number) and any(
            one.started <= time <= one.record.ended and not one.has_listed
            for one in self.server.processes
        )

    def _waits(self, call, given):
        """Some moments at which mcpsup held it back, or the one at which it refused it."""
        if not given and call.deadline == math.inf:
            return []  # its client may have learnt of its end much later, by polling a task
        until = min(given[0].sent if given else math.inf, call.ended)
        if until - call.began > 2 * INSTANT:
            return [call.began + INSTANT, (call.began + until) / 2, until - INSTANT]
        return [until + INSTANT] if not given and call.outcomes == ("unavailable",) else []

    def _in_service(self, call, given, time):
        """The processes that could have had this call."""
        era = "modern" if self.world.owners[call.number].revision == MODERN else "legacy"
        for process in self._by_process:
            is_its_era = given and process.era == given[0].process.era == era
            is_its_pool = is_its_era or not self.server.has_both_eras
            if is_its_pool and self._serves(process, time) and not self._is_held_up(process, time):
                yield process

    def _serves(self, process, time):
        """The rounds of a running call go on while a process drains, so they prove nothing."""
        every = self._by_process[process]
        sent = [one.sent for one in every if one.number is not None and one.asker is None]
        is_leaving = self._commanded(process.started, time, "disable")  # and may yet be kept
        return bool(sent) and sent[0] < time - INSTANT and time < sent[-1] and not is_leaving

    def _is_held_up(self, process, time):
        """By a fault, by new roots, or by a setup call that it lacks."""
        if not process.started <= time <= process.record.ended:
            return False
        if self.world.has_roots and self._commanded(time - ROOTS_WAIT - 12, time, "set_roots"):
            return True
        if any(since <= time <= since + BLOCK for since, _ in process.blocks):
            return True  # a subscription that it has not answered may have taken the last place
        every = self._by_process[process]
        later = (one for one in every if one.answered >= time - INSTANT and one.asker is None)
        upcoming = next((one for one in later if one.number is None or one.sent > time), None)
        if upcoming is None:  # it may have ended before it could catch up
            return process.first_stalled <= time or self._may_be_behind(process, time)
        return process.first_stalled <= time or upcoming.number is None

    def _may_be_behind(self, process, time):
        """A setup call has succeeded elsewhere since it was last given anything."""
        last = max((one.sent for one in self._by_process[process]), default=process.started)
        return any(last <= at <= time for at in self.server.setups.succeeded.values())

    def _repeats_late(self, process, time):
        """A setup call ended on the old process as this one took over, or after that."""
        calls = self.world.history.calls
        return process.started <= time <= process.record.ended and any(
            process.started <= calls[number].ended <= time and self._is_held_up(process, time)
            for number in self.server.setups.succeeded
        )

    def _load(self, process, time):
        own = sum(self._is_open(one, time) for one in self._by_process.get(process, ()))
        return own + self._inherited_tasks(process, time)

    def _inherited_tasks(self, process, time):
        """Those of an earlier process, which this one may be polled for."""
        if not (self.server.keeps_tasks and process.started <= time <= process.record.ended):
            return 0
        calls = self.world.history.calls
        return sum(
            one.may_go_on and one.process.record.ended <= time <= calls[one.number].ended
            for every in self._by_process.values()
            for one in every
            if one.number is not None
        )

    def _is_open(self, delivery, time):
        """As far as mcpsup may think so. A task or a question keeps a call open past its answer."""
        if delivery.number is None or time > delivery.process.record.ended:
            return False
        ended = self.world.history.calls[delivery.number].ended
        if delivery.number not in self.world.owners:  # a keyed call outlives its callers
            ended = math.inf if delivery.may_go_on else delivery.answered
        return delivery.sent <= time <= ended

    def _has_live_call(self, process, time):
        return any(
            self._is_open(one, time + INSTANT) and one.sent < time < one.answered - INSTANT
            for one in self._by_process[process]
            if one.number in self.world.owners
        )

    def _is_at_rest(self, process, time):
        """A call that was given up may keep it busy, until it has answered a later one."""
        *_, last = before = [one for one in self._by_process[process] if one.sent <= time]
        is_done = last.number is None or self.world.history.calls[last.number].is_answered
        is_open = any(self._is_open(one, time) or one.answered >= time for one in before)
        return is_done and not is_open and time not in process.subscription_times

    def _limit(self, time):
        """A process that is being replaced keeps its old one."""
        return min(limit for since, limit in self.limits if since <= time)

    def _commanded(self, since, until, *names):
        return any(since <= time <= until and name in names for time, name in self.commands)

    def _complain(self, rule, call, what):
        self.world.history.expect(rule, self.server.name, f"call {call.number} {what}", False, True)
