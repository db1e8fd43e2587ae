"""Calls with idempotency keys, which clients retry during the faults and after them."""

import math
import random

import trio

from mcpsup.chaos.history import CallRecord
from mcpsup.supervision.caller import Client
from mcpsup.supervision.request import IDEMPOTENCY_KEY
from tests.simulation.clients import SimulatedClient
from tests.support.memory import MODERN


class Retries:
    """Two seeds in five have such calls, beside the others."""

    def __init__(self, world, seed):
        self.world, self.chance = world, random.Random(f"keys {seed}")
        self.is_on = self.chance.random() < 0.4
        self.made = []

    async def keep_busy(self, until):
        if not self.is_on:
            return
        await self.world.gateway.waits.ready("calm")
        while not all(client.tools is not None for client in self.world.clients):
            await trio.sleep(1)
        async with trio.open_nursery() as nursery:
            while trio.current_time() < until:
                nursery.start_soon(self.call, self.chance.choice("ab"))
                await trio.sleep(self.chance.choice([0, 1, 3, 8]))

    async def call(self, server):
        """Its retries overlap it, follow at once, or come when it has long ended."""
        chance, history = self.chance, self.world.history
        tool, ask = chance.choice(["write", "write", "read", "job"]), chance.random() < 0.2
        record = CallRecord(
            number=len(history.calls),
            server=server,
            began=trio.current_time(),
            deadline=math.inf,
            is_write=tool != "read" or history.configs[server].stateful,
        )
        history.calls.append(record)
        sleep = chance.choice([0, 0.5, 2] + [10, 20] * (not ask))
        arguments = {"number": record.number, "sleep": sleep, "ask": ask, "roots": self.world.roots}
        call = record, tool, arguments, chance.choice(self.world.clients)
        self.made.append(call)
        async with trio.open_nursery() as nursery:
            for _ in range(chance.randint(1, 4)):
                nursery.start_soon(self.request, *call, chance.choice([0, 0.3, 3, 500, 500]))
                await trio.sleep(chance.choice([0, 0.1, 1, 5, 13]))

    async def retry_all(self):
        """After the healing."""
        async with trio.open_nursery() as nursery:
            for call in self.made:
                nursery.start_soon(self.request, *call, 500)

    async def request(self, record, tool, arguments, first, patience):
        world, config = self.world, self.world.history.configs[record.server]
        client = await self.choose_client(first, config, arguments["ask"])
        now, members = trio.current_time(), list(arguments.items())
        self.chance.shuffle(members)
        params = {
            "name": f"{record.server}__{tool}",
            "arguments": dict(members),
            "_meta": {IDEMPOTENCY_KEY: f"key {record.number}"},
        }
        if tool == "job" and client.revision != "2025-06-18" and self.chance.random() < 0.6:
            params["task"] = {}
        request = CallRecord(
            number=record.number,
            server=record.server,
            began=now,
            deadline=now + config.max_timeout,
            is_write=record.is_write,
        )
        record.requests.append(request)
        client.numbers.add(record.number)
        await client.see_through(request, params, patience)
        if client not in world.clients:
            client.numbers.clear()  # its request has ended, and the call is not its own
            client.leave()

    async def choose_client(self, first, config, asks):
        """Any, or a new connection. A stateful server's keys are each client's own."""
        world = self.world
        if config.stateful or not world.gateway.is_shared:
            return first
        if asks or self.chance.random() < 0.6:  # an `input_required` is for its own era
            is_modern = first.revision == MODERN
            same_era = [one for one in world.clients if (one.revision == MODERN) == is_modern]
            return self.chance.choice(same_era if asks else world.clients)
        visitor = SimulatedClient(world, Client(), is_rough=False)
        world.nursery.start_soon(visitor.read)
        await visitor.greet()
        return visitor
