"""Answering a server's `roots/list`, which may need a client, and a call in which to ask it."""

import trio
from msgspec import Struct

from mcpsup.client.exchange import Exchange
from mcpsup.protocol.codec import Json
from mcpsup.supervision.call import Call
from mcpsup.supervision.call_queue import CallQueue
from mcpsup.supervision.caller import Question
from mcpsup.supervision.client_registry import ClientRegistry
from mcpsup.supervision.roots_gate import RootsGate


class RootsAnswers(Struct, frozen=True):
    """For one worker."""

    clients: ClientRegistry
    queue: CallQueue
    on_duty: trio.Event  # until then the queue's calls are another worker's

    async def answer(
        self, question: Question, about: Exchange | None, gate: RootsGate | None, *, in_setup: bool
    ) -> Json:
        clients, sent = self.clients, self.queue.sent
        calls: list[Call] = [about.caller] if about is not None and about.caller else []
        if (about is not None and about.rounds > 0) or gate is None:
            calls = await self._call_to_ask_in() if in_setup else calls
            return await clients.roots(question, calls, per_request=True)
        in_call = bool(calls)
        if not in_call and sent is not None and self.on_duty.is_set():
            causes = sent.causes()
            calls, in_call = causes.calls, bool(causes.clients)
        with gate.asking(in_call=in_call or in_setup):
            calls = calls if in_call else await self._call_to_ask_in()
            return await clients.roots(question, calls, per_request=False)

    async def _call_to_ask_in(self) -> list[Call]:
        """A modern client is asked for its roots in the answer to a call that waits for them."""
        clients, queue = self.clients, self.queue
        if clients.sole is not None:
            await clients.sole.introduced.wait()
        if not clients.asks_roots_in_calls:
            return []
        await self.on_duty.wait()
        await queue.until(lambda: queue.next_waiting)
        return list(filter(None, [queue.next_waiting]))
