"""The clients: what servers are told of them, and which of them a server's question is for."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Final

import attrs
import trio

from mcpsup.errors import ServerError
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import INTERNAL_ERROR, METHOD_NOT_FOUND
from mcpsup.protocol.revisions import QUESTIONS
from mcpsup.supervision.call import Call

# How long servers' handshakes wait for the one client to say what it can do.
_INTRODUCTION_WAIT: Final = 1


@attrs.frozen
class Question:
    """A server's request for input: `elicitation/create` or `sampling/createMessage`."""

    server: str
    method: str
    params: Json


async def _refuse(question: Question, calls: Sequence[Call]) -> Json:
    raise ServerError(METHOD_NOT_FOUND, "there is no client to ask")


@attrs.define(eq=False)
class Client:
    # Gets a question with this client's calls that may have caused it. Refuses with ServerError.
    ask: Callable[[Question, Sequence[Call]], Awaitable[Json]] = _refuse
    capabilities: Json = attrs.Factory(dict)
    introduced: trio.Event = attrs.Factory(trio.Event)

    def introduce(self, capabilities: Json) -> None:
        self.capabilities = answerable(capabilities)
        self.introduced.set()


def answerable(capabilities: Json) -> Json:
    """The part of a client's capabilities that works through mcpsup."""
    return {
        name: as_object(capabilities[name])
        for name in QUESTIONS.values()
        if capabilities.get(name) not in (None, False)
    }


class Audience:
    def __init__(self, client: Client, roots: Sequence[Json]) -> None:
        self._client = client
        self._roots = list(roots)
        self._patience = trio.current_time() + _INTRODUCTION_WAIT

    async def capabilities(self) -> Json:
        """What a server that takes them once, in its handshake, is told."""
        with trio.move_on_at(self._patience):
            await self._client.introduced.wait()
        if self._client.introduced.is_set():
            return self._with_roots(self._client.capabilities)
        return self._with_roots({"elicitation": {}, "sampling": {}})

    def capabilities_for(self, call: Call) -> Json:
        """What a server that takes them with each request is told."""
        return self._with_roots(_of(call.client, [call]))

    async def answer(self, question: Question, calls: Sequence[Call]) -> Json:
        """Put a question to the client whose calls these are."""
        clients = {call.client for call in calls} or {self._client}
        if len(clients) > 1:
            raise ServerError(
                INTERNAL_ERROR, "it cannot be known which client this question is for"
            )
        [client] = clients
        capability = QUESTIONS[question.method]
        if capability not in _of(client, calls):
            if capability == "roots":
                return {"roots": self._roots}
            raise ServerError(METHOD_NOT_FOUND, f"the client does not support {capability}")
        with contextlib.ExitStack() as stack:
            for call in calls:
                stack.enter_context(call.asking())
            return await client.ask(question, calls)

    def _with_roots(self, capabilities: Json) -> Json:
        return {"roots": {}, **capabilities} if self._roots else capabilities


def _of(client: Client, calls: Sequence[Call]) -> Json:
    stated = calls[-1].capabilities if calls else None
    return client.capabilities if stated is None else stated
