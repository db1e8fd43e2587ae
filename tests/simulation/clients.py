"""Simulated clients of real sessions, with a real outbox between them."""

import itertools
import math

import trio

from mcpsup.chaos.history import CallRecord
from mcpsup.protocol import codec, messages
from mcpsup.protocol.tasks import FINAL
from mcpsup.sidecar.http.outbox import Outbox
from mcpsup.sidecar.session import Session
from tests.simulation.deliveries import BLOCK
from tests.simulation.setups import SETUP_TOOLS
from tests.support.memory import META, MODERN
from tests.support.tasks import EXTENSION

CAPABILITIES = {"elicitation": {}}
SETTLING = 0.6  # in which a server is found not to ask for roots, at its start or on a change


class SimulatedClient:
    """Every client uses the same ids. A rough one reads slowly, cancels, and ignores questions."""

    def __init__(self, world, client, *, is_rough):
        self.world, self.chance, self.is_rough = world, world.chance, is_rough
        self.revision = self.chance.choice(["2025-06-18", "2025-11-25", MODERN])
        self.outbox, self.ids = Outbox(), itertools.count(1)
        self.session = Session(world.view, client, self.outbox.put, world.nursery)
        self.waiting, self.records, self.numbers = {}, {}, set()
        self.answered = set()
        self.subscribed, self.updated, self.tools, self.is_stale = set(), set(), None, True
        self.lag = self.chance.choice([0, 0.2, 1]) if is_rough else 0

    async def write(self, **message):
        parsed = messages.parse(codec.encode({"jsonrpc": "2.0", **message}))
        self.session.receive(parsed, self.finish)

    def finish(self, answer):
        """Calls are judged here, since a slow reader's delay is its own."""
        self.answered.add(answer and answer["id"])
        if answer and (record := self.records.get(answer["id"])):
            result = codec.plain(answer.get("result", {}))
            if result.get("resultType") != "input_required" and not task_id_in(result):
                judge(record, codec.plain(answer))
        self.outbox.put(answer)

    async def start(self, method, params, record=None):
        id = next(self.ids)
        if self.revision == MODERN:
            able = CAPABILITIES | (EXTENSION if params.keys() & {"task", "taskId"} else {})
            envelope = {META + "protocolVersion": MODERN, META + "clientCapabilities": able}
            params = {**params, "_meta": envelope | params.get("_meta", {})}
        self.waiting[id], answers = trio.open_memory_channel(2)
        if record:
            self.records[id] = record
        await self.write(id=id, method=method, params=params)
        return id, answers

    async def request(self, method, **params):
        return await (await self.start(method, params))[1].receive()

    async def read(self):
        while not self.outbox.ended:
            await self.outbox.wait(1e9)
            await trio.sleep(0 if self.world.is_healed else self.lag)
            while self.outbox:
                self.take(codec.decode(self.outbox.take()))

    def take(self, message):
        match message.get("method"):
            case None:
                self.waiting[message["id"]].send_nowait(message)
            case "elicitation/create":
                self.world.nursery.start_soon(self.respond, message)
            case "notifications/tools/list_changed":
                self.is_stale = True
            case "notifications/resources/updated":
                self.updated.add(message["params"]["uri"])
            case "notifications/subscriptions/acknowledged":
                self.subscribed.update(
                    message["params"]["notifications"].get("resourceSubscriptions", ())
                )

    async def think(self, question):
        number = int(question["params"]["message"])
        self.world.history.expect(
            "crossing", None, f"call {number} is this client's", True, number in self.numbers
        )
        await trio.sleep(self.chance.choice([0, 1, 20] if self.is_rough else [0]))
        return {"action": "accept", "content": {"number": number}}

    async def respond(self, question):
        await self.write(id=question["id"], result=await self.think(question))

    async def greet(self):
        if self.revision == MODERN:
            await self.request("server/discover")
            await self.start("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
        else:
            await self.request(
                "initialize", protocolVersion=self.revision, capabilities=CAPABILITIES
            )
            await self.write(method="notifications/initialized")
        await self.current_tools()

    async def current_tools(self):
        """It lists again only when it has been told to."""
        if self.is_stale:
            self.is_stale = False
            self.tools = [
                one["name"] for one in (await self.request("tools/list"))["result"]["tools"]
            ]
        return self.tools

    async def subscribe(self, uri):
        if self.revision == MODERN:
            await self.start(
                "subscriptions/listen", {"notifications": {"resourceSubscriptions": [uri]}}
            )
        elif "result" in await self.request("resources/subscribe", uri=uri):
            self.subscribed.add(uri)

    async def call(self, server, *, plain=False):
        chance, history, now = self.chance, self.world.history, trio.current_time()
        number, is_calm = len(history.calls), server == "calm"
        arguments = {"number": number, "sleep": 0, "ask": False, "roots": self.world.roots}
        if not plain:
            arguments["sleep"] = chance.choice([0, 0, 0.5, 2] + [12] * (not is_calm))
            arguments["ask"] = not is_calm and chance.random() < 0.2
            arguments["sleep"] = min(arguments["sleep"], 2 if arguments["ask"] else 12)
            # Within the timeout, and far beyond the health check's patience.
            arguments["block"] = BLOCK * (not is_calm and chance.random() < self.world.block_rate)
        tools = ["read", "write"] + ["job"] * (not is_calm and not plain)
        tools += SETUP_TOOLS * bool(history.configs[server].restore_tools and not plain)
        tool, config = chance.choice(tools), history.configs[server]
        if tool in SETUP_TOOLS:  # nobody could answer when it is repeated
            arguments |= {"ask": False, "block": 0, "sleep": min(arguments["sleep"], 2)}
        # A legacy server does not say which call a question is for, so any may be renewed by one.
        target = self.world.servers[server]
        is_renewable = (
            arguments["ask"] or tool == "job" or target.has_both_eras or not target.modern
        )
        limit = config.max_timeout if is_renewable else config.timeout
        limit = arguments["sleep"] + (SETTLING * self.world.has_roots) if is_calm else limit
        record = CallRecord(
            number=number,
            server=server,
            began=now,
            deadline=now + limit,
            is_write=tool != "read" or config.stateful,
            must_succeed=is_calm,
        )
        history.calls.append(record)
        self.numbers.add(number)
        self.world.owners[number] = self
        target.setups.note_made(number, tool)
        gives_up = self.is_rough and not is_calm and not plain and chance.random() < 0.2
        params = {"name": f"{server}__{tool}", "arguments": arguments}
        if tool == "job" and self.revision != "2025-06-18" and chance.random() < 0.6:
            params["task"] = {}
        await self.see_through(record, params, chance.choice([0, 0.3, 3]) if gives_up else 500)
        return record

    async def see_through(self, record, params, patience):
        """A modern client sends a round for each question, and each round has its own deadline."""
        config, rounds = self.world.history.configs[record.server], {}
        while True:
            (id, answers), result = await self.start("tools/call", params | rounds, record), None
            with trio.move_on_after(patience):
                result = (await answers.receive()).get("result", {})
            if result is None:
                is_open = id not in self.answered
                await self.write(method="notifications/cancelled", params={"requestId": id})
                if is_open and patience < 500:
                    record.end("cancelled", trio.current_time())
                if record.outcomes or is_open:
                    return
                result = (await answers.receive()).get("result", {})
            if task_id := task_id_in(result):
                await self.hold(record, task_id, patience)
            if result.get("resultType") != "input_required":
                return
            responses = {key: await self.think(one) for key, one in result["inputRequests"].items()}
            rounds = {"inputResponses": responses, "requestState": result["requestState"]}
            record.deadline = trio.current_time() + config.max_timeout

    async def hold(self, record, id, patience):
        """Poll a task to its end. It has no deadline, but the run has."""
        expect, record.deadline = self.world.history.expect, math.inf
        for other in self.world.clients:
            if other is not self and other.revision != "2025-06-18" and other.tools is not None:
                found = "result" in await other.request("tasks/get", taskId=id)
                expect("crossing", record.server, "another client finds a task", False, found)
        gives_up_at = trio.current_time() + patience
        while (state := (await self.request("tasks/get", taskId=id))["result"])[
            "status"
        ] not in FINAL:
            if trio.current_time() >= gives_up_at:
                self.world.given_up.add(record.number)
                await self.request("tasks/cancel", taskId=id)
            elif self.revision != MODERN and state["status"] == "input_required":
                await self.request("tasks/result", taskId=id)
            elif asked := state.get("inputRequests"):
                responses = {key: await self.think(one) for key, one in asked.items()}
                await self.request("tasks/update", taskId=id, inputResponses=responses)
            await trio.sleep(self.chance.choice([0.1, 2]))
        is_inline = self.revision == MODERN
        judge(record, state if is_inline else await self.request("tasks/result", taskId=id))
        later = (await self.request("tasks/get", taskId=id))["result"]["status"]
        expect("once", record.server, "a task's final status", state["status"], later)

    def leave(self):
        """With whatever it has open."""
        self.session.close()
        self.outbox.end()
        for record in (self.world.history.calls[number] for number in self.numbers):
            if not record.outcomes:
                record.must_succeed, record.deadline = False, math.inf  # it may have been thinking
                record.end("cancelled", trio.current_time())

    async def keep_busy(self, until):
        async with trio.open_nursery() as nursery:
            while trio.current_time() < until:
                server = self.chance.choice(list(self.world.servers))
                if self.chance.random() < 0.1:
                    nursery.start_soon(self.subscribe, f"{server}://doc")
                else:
                    nursery.start_soon(self.call, server)
                await trio.sleep(self.chance.choice([0, 0, 0.1, 1, 3, 8]))


def task_id_in(result):
    return result.get("task", result).get("taskId")


def judge(record, answer):
    record.end(outcome_of(answer), trio.current_time())
    if record.outcomes[-1] == "ok":
        said = answer["result"]["content"][0]["text"].split()
        record.answer_for, record.answer_by = map(int, said)


def outcome_of(answer):
    """Of a response, or of a modern task that has ended."""
    is_withdrawn = answer.get("error", {}).get("message") == "it was cancelled"  # a legacy task
    if answer.get("status") == "cancelled" or is_withdrawn:
        return "cancelled"
    if kind := answer.get("error", {}).get("data", {}).get("kind"):
        return kind
    if "error" in answer:
        return (
            "not_found" if answer["error"]["message"].startswith("Unknown tool") else "server_error"
        )
    failure = answer["result"].get("_meta", {}).get("mcpsup/failure")
    return failure["kind"] if failure else "ok"
