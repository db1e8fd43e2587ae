"""The setup calls of a simulated server, and what a process must have had before any other call."""

import itertools
import math
from collections import Counter

import trio

from mcpsup import ServerError
from tests.simulation.deliveries import BLOCK
from tests.simulation.tasks import question_for
from tests.support.memory import text

FIRST_TOOLS = ("login", "unlock")  # of `afterStart`
SETUP_TOOLS = ("use_x", "use_y")  # of `restoreTools`
TRIES = 3  # after which a remembered call is given up


class Setups:
    """Runs the setup calls that mcpsup makes, and judges each process when a client's call comes.

    `process.settings` has, for each setup tool, the call that it ran last, oldest first.
    """

    def __init__(self, server):
        self.server, self.world = server, server.world
        self.failures_due = 0
        self._calls = {}  # the tool of each setup call of a client, by its number
        self._due = {}  # for each call, the setup calls that were acknowledged when it was made
        self.succeeded = {}  # when each of those did. To get it again is a repetition.
        self._failed_repeats = Counter()

    def is_own(self, params):
        """Whether mcpsup has made this call, rather than a client."""
        return params["name"] in FIRST_TOOLS or params["arguments"]["number"] in self.succeeded

    def note_made(self, number, tool):
        calls = self.world.history.calls
        self._due[number] = [one for one in self._calls if calls[one].outcomes == ("ok",)]
        if tool in SETUP_TOOLS:
            self._calls[number] = tool

    def note_sent(self, params):
        self._failed_repeats[params["arguments"].get("number")] += 1  # until it has succeeded

    def note_success(self, number):
        if number in self._calls:
            self.succeeded.setdefault(number, trio.current_time())

    async def run(self, process, params):
        tool, arguments, chance = params["name"], params["arguments"], self.world.chance
        if tool in SETUP_TOOLS:
            self._expect_first_calls(process, f"the repetition of call {arguments['number']}")
            call = self.world.history.calls[number := arguments["number"]]
            was_open = call.ended >= self.succeeded[number]
            self._expect(f"call {number} is repeated, and had not been given up", True, was_open)
            self.server.expect_one_client(process, number)
        if self.failures_due or process.flaw == "setup":
            self.failures_due, process.has_failed_setup = max(self.failures_due - 1, 0), True
            return await self._fail(process, chance.choice(["result", "error", "silence", "ask"]))
        self.apply(process, params)
        await trio.sleep(arguments["sleep"])
        if tool in FIRST_TOOLS:
            process.first_calls.append(tool)
        elif process.is_sound and trio.current_time() - process.blocked_at > BLOCK:
            self._failed_repeats[arguments["number"]] -= 1
        return text("done")

    async def _fail(self, process, how):
        if how == "error":
            raise ServerError(-32000, "wrong password")
        if how == "silence":
            await trio.sleep(math.inf)
        # Beside a client's call, a legacy server's question is taken to be about that.
        if how == "ask" and not process.server.modern and not process.has_served:
            await process.ask("elicitation/create", question_for(-1))
        return text("wrong password") | {"isError": True}

    def apply(self, process, params):
        if (tool := params["name"]) in SETUP_TOOLS:
            process.settings.pop(tool, None)
            process.settings[tool] = params["arguments"]["number"]

    def expect_complete(self, process, params):
        """A call that was running before a setup failed may go on with its next round."""
        number, calls = params["arguments"]["number"], self.world.history.calls
        self._expect_first_calls(process, f"call {number}")
        if "requestState" not in params:
            self._expect(f"a setup failed before call {number}", False, process.has_failed_setup)
        due = [one for one in self._due.get(number, ()) if self._concerns(one, number)]
        for tool in {self._calls[one] for one in due}:
            latest = max(calls[one].began for one in due if self._calls[one] == tool)
            # Of calls that overlap, any may count as the latest.
            good = [one for one, its in self._calls.items() if its == tool]
            good = [one for one in good if calls[one].ended >= latest]
            if not any(map(self._may_be_given_up, good)) and not self._was_replaced(good, number):
                found = process.settings.get(tool)
                what = f"the {tool} of process {process.record.number} before call {number}"
                self._expect(what, good, good if found in good else found)
        for first, second in itertools.pairwise(process.settings.values()):
            is_reversed = calls[second].ended < calls[first].began and calls[first].is_answered
            is_late = is_reversed and first in due
            self._expect(f"call {second} ran after {first}, before call {number}", False, is_late)

    def _concerns(self, setup, number):
        owners = self.world.owners
        return not self.server.may_be_per_client or owners[setup] is owners.get(number)

    def _was_replaced(self, setups, number):
        """By another client's call, on a connection that they shared before they had sessions."""
        history, everyone = self.world.history, self.server.processes
        shared = {one.record.number for one in everyone if one.config.url and one.server.modern}
        others = (one for one in setups if not self._concerns(one, number))
        return any(shared.intersection(history.effects.get(one, ())) for one in others)

    def _may_be_given_up(self, number):
        """One that follows a call that was given up gets no second try."""
        failed = self._failed_repeats
        return failed[number] > 0 and any(failed[one] >= TRIES for one in self._calls)

    def _expect_first_calls(self, process, before):
        wanted = [one.tool for one in process.config.after_start]
        self._expect(f"the afterStart calls before {before}", wanted, list(process.first_calls))

    def _expect(self, what, expected, found):
        if expected != found:
            self.world.history.expect("setup", self.server.name, what, expected, found)
