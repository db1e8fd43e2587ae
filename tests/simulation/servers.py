"""Simulated servers, which keep their own record of every effect."""

import contextlib
import math

import trio

from mcpsup import ServerError, testing
from mcpsup.chaos.history import ProcessRecord
from mcpsup.protocol import codec
from mcpsup.testing.responder import SILENCE, Process
from tests.simulation.deliveries import Deliveries
from tests.simulation.setups import FIRST_TOOLS, SETUP_TOOLS, Setups
from tests.simulation.tasks import SimulatedTasks, check_wanted, question_for
from tests.support.eras import ProcessOfEitherEra
from tests.support.memory import text, tool
from tests.support.tasks import EXTENSION

URL = "http://127.0.0.1:1"  # which nothing connects to
FLAWS = ("exit", "silence", "listing", "setup")
ROOTS_CUES = {
    "never": (),
    "at start": ("notifications/initialized",),
    "always": ("notifications/initialized", "notifications/roots/list_changed"),
}


class SimulatedServer(testing.Server):
    def __init__(self, name, world, **settings):
        super().__init__(modern=world.chance.random() < 0.5, **settings)
        self.name, self.world, self.is_faulty = name, world, name != "calm"
        job = tool("job") | {"execution": {"taskSupport": "required"}}
        self.capabilities |= EXTENSION | {"tasks": {"requests": {"tools": {"call": {}}}}}
        self.has_both_eras = self.is_faulty and world.chance.random() < 0.4
        self.is_fixed_by_probe = world.chance.random() < 0.5 and "url" not in settings
        self.keeps_tasks, self.tasks = world.chance.random() < 0.3, None
        self.tools = [tool("read", readOnlyHint=True), tool("write"), job]
        if "afterStart" in settings or "restoreTools" in settings:
            self.tools += map(tool, FIRST_TOOLS + SETUP_TOOLS)
        self.usual_tools = self.tools
        self.setups, self.deliveries = Setups(self), Deliveries(self)
        self.resources = [{"uri": f"{name}://doc", "name": "doc"}]
        self.capabilities["resources"] = {"subscribe": True}
        self.asks_roots = world.chance.choice(list(ROOTS_CUES)) if self.is_faulty else "never"
        self.answer_times = []  # of calls
        self.hang_reports = []  # their times
        self.start_delay = world.chance.choice([0.001, 0.1, 1])

    @property
    def alive(self):
        return [process for process in self.processes if process.is_alive]

    @property
    def may_be_per_client(self):
        is_wanted = self.settings.get("stateful") or "url" in self.settings
        return bool(is_wanted) and not self.world.has_sole_client

    @property
    def needs_roots(self):
        return self.world.has_roots and self.asks_roots != "never"

    def release(self, name):
        """The settings for a new version. A name from FLAWS gives one that does not come up."""
        return {"url": f"{URL}/{name}"} if "url" in self.settings else {"args": [name]}

    def expect_one_client(self, process, number):
        """A modern remote server has no sessions, and the one for the lists is nobody's."""
        process.clients.update(filter(None, [self.world.owners.get(number)]))
        is_own = process.config.stateful or (process.has_served and not process.server.modern)
        if self.may_be_per_client and is_own:
            what = f"{process} has several clients, with call {number}"
            self.world.history.expect("crossing", self.name, what, False, len(process.clients) > 1)

    @contextlib.asynccontextmanager
    async def __call__(self, config, receiver):
        async with super().__call__(config, receiver) as process:
            process.config = config
            process.version = config.url.rpartition("/")[2] or "".join(config.args)
            process.flaw = process.version if process.version in FLAWS else None
            try:
                yield process
            finally:
                process.record.ended = trio.current_time()

    def _new_process(self, receiver):
        self.tasks = (self.keeps_tasks and self.tasks) or SimulatedTasks(self)
        has_sessions = "url" in self.settings and self.may_be_per_client
        if self.has_both_eras or has_sessions:  # copies start side by side: no lack of backoff
            self.world.history.commands.append((trio.current_time(), self.name))
        return SimulatedProcess(self, receiver)

    async def _call(self, process, params):
        if self.setups.is_own(params):
            return await self.setups.run(process, params)
        arguments = params["arguments"]
        number, modern = arguments["number"], process.server.modern
        self.setups.expect_complete(process, params)
        self.setups.apply(process, params)
        self.expect_one_client(process, number)
        if process.flaw:
            what = f"the flaw of the version that got call {number}"
            self.world.history.expect("overlap", self.name, what, None, process.flaw)
        question = question_for(number)
        if params["name"] == "job":
            check_wanted(process, params)
        elif arguments["ask"] and modern and "requestState" not in params:
            requests = {"q": {"method": "elicitation/create", "params": question}}
            state = str(process.record.number)
            return {
                "resultType": "input_required",
                "inputRequests": requests,
                "requestState": state,
            }
        self.world.history.effects[number].append(process.record.number)
        if self.world.has_roots and not modern and self.asks_roots != "never":
            is_current = process.roots >= arguments["roots"]
            self.world.history.expect(
                "roots", self.name, f"call {number} has them", True, is_current
            )
        if params["name"] == "job":
            return process.tasks.create(process, arguments)
        answer = params.get("inputResponses", {}).get("q")
        if arguments["ask"] and not modern:
            await trio.sleep(arguments["sleep"])
            if (
                answer := (await process.ask("elicitation/create", question)).get("result")
            ) is None:
                raise ServerError(-32000, "nobody answered")
        else:
            await trio.sleep(arguments["sleep"])
        if answer:
            heard = answer["content"]["number"]
            self.world.history.expect(
                "crossing", self.name, "the call that an answer was for", number, heard
            )
        self.setups.note_success(number)
        return text(f"{number} {process.record.number}")


class SimulatedProcess(ProcessOfEitherEra, Process):
    """It may crash at any step: on reading or on writing any message, its handshake's too."""

    deaf = has_had_calls = has_listed = has_served = has_failed_setup = False
    blocked_at = -math.inf
    roots = -1
    first_stalled = math.inf

    def __init__(self, server, receiver):
        super().__init__(server, receiver)
        self.world = world = server.world
        self.tasks = server.tasks
        self.record = ProcessRecord(
            number=len(world.history.processes), server=server.name, began=self.started
        )
        world.history.processes.append(self.record)
        is_doomed = server.is_faulty and world.chance.random() < world.crash_rate
        self.steps_left = world.chance.randrange(1, 30) if is_doomed else -1
        self.unanswered, self.blocks, self.call_ids = {}, [], set()
        self.deliveries, self.clients = {}, set()  # the former by id
        self.first_calls, self.settings = [], {}
        self.subscription_times = set()  # at which one made it busy for an instant

    def __str__(self):
        return f"process {self.record.number}"

    def send(self, message):
        receipt = super().send(message)
        if message.get("method") in ("resources/subscribe", "subscriptions/listen"):
            self.subscription_times.add(trio.current_time())
        if message.get("method") == "tools/call":
            params = codec.decode(codec.encode(message["params"]))
            if is_own := self.server.setups.is_own(params):
                self.server.setups.note_sent(params)
            self.has_served |= not is_own
            self.deliveries[message["id"]] = self.server.deliveries.note(
                self, params, is_own=is_own
            )
        return receipt

    @property
    def is_sound(self):
        """What it writes next is sure to arrive in time."""
        return self.first_stalled == math.inf and self.steps_left != 1 and not self.tears

    async def usual(self, request):
        if self.flaw == "exit":
            self.exit()
        if self.flaw in ("exit", "silence"):
            return SILENCE
        if request["method"] == "tools/list":
            if self.flaw == "listing":
                raise ServerError(-32603, "a broken release")
            self.has_listed = True
        if request["method"].startswith("tasks/"):
            return await self.tasks.answer(self, request["method"], request["params"])
        return await super().usual(request)

    @property
    def may_have_failed_to_start(self):
        record, crashed = self.record, self.stopped_gently is None
        harmed = min(record.ended if crashed else math.inf, self.first_stalled)
        # Setup calls make a start longer, and the first client's call shows that it is over.
        has_setup = self.server.usual_tools[3:]
        if self.flaw or (has_setup and not self.has_served and self._was_harmed(harmed)):
            return True
        return harmed < record.began + self.server.start_delay + 0.1

    def _was_harmed(self, when):
        return self.has_failed_setup or when < math.inf

    def stall(self, *, for_good):
        self.first_stalled = min(self.first_stalled, trio.current_time())
        if not self.record.is_frozen:
            self.record.stalled, self.record.is_frozen = trio.current_time(), for_good
            self.record.had_work = self.deaf or self.has_had_calls or self.config.is_remote

    def stop(self, *, gently):
        # Blocking past a call's deadline, or for one call after another, does count as a hang.
        is_suspect = self.is_alive and not (gently or self.has_failed_setup or self.flaw)
        is_hung = is_suspect and self._was_just_reported_hung()
        recent = [due for time, due in self.blocks if time > trio.current_time() - 12]
        is_fair = len(recent) > 1 or any(due <= trio.current_time() for due in recent)
        self.record.was_found_hung = is_hung and not is_fair
        super().stop(gently=gently)

    def _was_just_reported_hung(self):
        """The report does not say which process is meant, so each is matched with one stop."""
        reports = self.server.hang_reports
        return bool(reports) and reports.pop() == trio.current_time()

    def pollute(self):
        if not self.deaf:  # or that would be a sign of life
            super().pollute()

    def _step(self):
        self.steps_left -= 1
        if self.steps_left == 0 and not self.world.is_healed:
            self.exit()
        return self.is_alive

    def _end(self, failure):
        if self.is_alive and self.unanswered:
            self.world.nursery.start_soon(self._haunt)
        super()._end(failure)

    async def _haunt(self):
        """Its answers still turn up, as from a child that has outlived it."""
        await trio.sleep(self.world.chance.choice([0.0001, 0.5, 2]))
        for id, number in self.unanswered.items():
            Process._deliver(self, {"id": id, "result": text(f"{number} {self.record.number}")})

    def _deliver(self, message):
        if self._step() and not self.deaf:
            if "method" not in message:
                self.unanswered.pop(message["id"], None)
                if delivery := self.deliveries.get(message["id"]):
                    delivery.answered = trio.current_time()
                if message["id"] in self.call_ids:
                    self.server.answer_times.append(trio.current_time())
            elif message["method"].endswith("acknowledged"):  # the answer to a subscription
                self.server.answer_times.append(trio.current_time())
            super()._deliver(message)

    async def _take_roots(self):
        await trio.sleep(0.03)
        [root] = (await self.ask("roots/list"))["result"]["roots"]
        await trio.sleep(0.02)
        self.roots = max(self.roots, int(root["uri"].rpartition("/")[2]))

    async def _take(self, message, nursery):
        if self._step() and not self.deaf:
            is_for_task = message.get("method", "").startswith("tasks/")
            if is_for_task or "progressToken" in message.get("params", {}).get("_meta", {}):
                self.has_had_calls = True
                self.call_ids.add(message["id"])
            if message.get("method") in ROOTS_CUES[self.server.asks_roots] and self.world.has_roots:
                nursery.start_soon(self._take_roots)
            if message.get("method") == "tools/call":
                self.unanswered[message["id"]] = message["params"]["arguments"].get("number")
            await super()._take(message, nursery)
            if block := message.get("params", {}).get("arguments", {}).get("block"):
                call = self.world.history.calls[self.unanswered[message["id"]]]
                due = call.began + self.world.history.configs[call.server].timeout
                self.blocks.append((trio.current_time(), due))
                self.blocked_at = trio.current_time()
                self.delay(block)  # busy, and deaf to probes meanwhile
