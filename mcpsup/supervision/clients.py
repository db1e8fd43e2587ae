"""What servers are told of their clients, and which client a server's question is for."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Final

import attrs
import trio

from mcpsup.config.files import user_path
from mcpsup.errors import ServerError
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import INTERNAL_ERROR, METHOD_NOT_FOUND
from mcpsup.protocol.revisions import QUESTIONS
from mcpsup.supervision.call import Call, Client, Question

# How long servers' handshakes wait for the one client to say what it can do.
_INTRODUCTION_WAIT: Final = 1
_MAX_VISITS: Final = 1024
NO_ADDRESSEE: Final = (
    "it cannot be known which client to ask, since the server is shared and does not say. "
    'Set "stateful": true, which gives each client a process of its own.'
)
_FOR_ANY_CLIENT: Final[Json] = {"elicitation": {"form": {}, "url": {}}, "sampling": {}}


def as_roots(written: Iterable[str | PathLike[str]], folder: Path) -> list[Json]:
    def root(one: str | PathLike[str]) -> Json:
        if isinstance(one, str) and re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", one):
            return {"uri": one}
        path = (folder / user_path(one)).resolve()
        return {"uri": path.as_uri(), "name": path.name}

    return list(map(root, written))


@attrs.define
class _OwnRoots:
    """The roots from the config or the library, as opposed to a client's."""

    of_all: list[Json] | None  # None if there are none to offer
    by_server: dict[str, list[Json]] = attrs.Factory(dict)


class ClientRegistry:
    """The clients of a server: either one that is known from the start, or any number.

    It decides which capabilities and roots the server is given, and who is asked its questions.
    """

    def __init__(self, sole: Client | None, roots: list[Json] | None) -> None:
        self.sole = sole
        self._roots = _OwnRoots(roots)
        self.logging: dict[Client, None] = {}  # the clients that have set a log level
        self._patience = trio.current_time() + _INTRODUCTION_WAIT
        self._visits: dict[tuple[str, str], Client] = {}  # who was sent to a URL, by its id

    def narrowed_to(self, client: Client) -> "ClientRegistry":
        """That of a process which this client has to itself. It follows changes to our roots."""
        clients = ClientRegistry(client, None)
        clients._roots, clients.logging[client] = self._roots, None
        return clients

    @property
    def offers_roots(self) -> bool:
        return self._roots.of_all is not None

    def has_roots(self, server: str) -> bool:
        """Whether a server that asks may be given any."""
        sole = self.sole
        is_theirs = sole and ("roots" in sole.capabilities or not sole.introduced.is_set())
        return bool(is_theirs or self._own_roots(server))

    def given_roots(self, server: str) -> list[Json] | None:
        return None if self.sole and "roots" in self.sole.capabilities else self._own_roots(server)

    @property
    def asks_roots_in_calls(self) -> bool:
        return bool(self.sole and self.sole.is_modern and "roots" in self.sole.capabilities)

    async def capabilities(self) -> Json:
        """What a server is told in its handshake."""
        if self.sole is None:
            return self._with_roots(_FOR_ANY_CLIENT)
        with trio.move_on_at(self._patience):
            await self.sole.introduced.wait()
        introduced = self.sole.introduced.is_set()
        unknown = _FOR_ANY_CLIENT | {"roots": {"listChanged": True}}
        return self._with_roots(self.sole.capabilities if introduced else unknown)

    def capabilities_for(self, call: Call) -> Json:
        """What a server that takes them with each request is told."""
        return self._with_roots(_of(call.client, [call]))

    def relays_input(self, call: Call) -> bool:
        """Whether the client can take a server's `input_required` as it is."""
        return call.capabilities is not None and not self._gives_roots(call.capabilities)

    def set_roots(self, roots: list[Json], server: str | None) -> None:
        if server is None:
            self._roots.of_all, self._roots.by_server = roots, {}
        else:
            self._roots.by_server[server] = roots

    def log_readers(self, server: str) -> list[tuple[Client, str]]:
        return [
            (client, level)
            for client in self.logging
            if client.sees(server) and (level := client.log_level(server))
        ]

    def addressee(self, suspects: set[Client]) -> Client | None:
        """The one client that a server's message can concern. It is never guessed."""
        return next(iter(suspects), self.sole) if len(suspects) < 2 else None

    async def answer(
        self, question: Question, calls: Sequence[Call], client: Client | None, *, per_request: bool
    ) -> Json:
        """Put a question to `client`, whose calls these are. With None, it is refused."""
        if question.method == "roots/list" and self.sole is not None and not per_request:
            client, calls = self.sole, [call for call in calls if call.client is self.sole]
        capabilities = _of(client, calls) if client else {}
        if question.method == "roots/list":
            # A shared server would remember one client's roots while it serves the others.
            private = self.sole is not None or per_request
            if not private or "roots" not in capabilities or self._gives_roots(capabilities):
                return {"roots": self._own_roots(question.server)}
        if client is None:
            raise ServerError(INTERNAL_ERROR, NO_ADDRESSEE)
        if lacking := _lacking(question, capabilities):
            raise ServerError(METHOD_NOT_FOUND, f"the client does not support {lacking}")
        self.note_visit(question.server, question.params, client)
        live = [call for call in calls if not call.ended]
        if question.method == "roots/list":
            return await client.ask(question, live)
        with trio.CancelScope() as scope, contextlib.ExitStack() as stack:

            def on_given_up() -> None:
                if all(call.ended for call in live):
                    scope.cancel()

            for call in live:
                # Of several calls, most are not waiting for this, and must keep their deadlines.
                stack.enter_context(call.asking(on_given_up, hold=len(live) == 1))
            return await client.ask(question, live)
        raise ServerError(INTERNAL_ERROR, "the call that this question was for has been cancelled")

    def note_visit(self, server: str, elicitation: Any, client: Client) -> None:
        if isinstance(id := as_object(elicitation).get("elicitationId"), str):
            self._visits[server, id] = client
            if len(self._visits) > _MAX_VISITS:
                del self._visits[next(iter(self._visits))]

    def on_visit_complete(self, server: str, params: Json) -> None:
        if client := self._visits.pop((server, str(params.get("elicitationId"))), None):
            client.notify(server, "notifications/elicitation/complete", params, ())

    def _own_roots(self, server: str) -> list[Json]:
        return self._roots.by_server.get(server, self._roots.of_all or [])

    def _gives_roots(self, capabilities: Json) -> bool:
        return self.offers_roots and (self.sole is None or "roots" not in capabilities)

    def _with_roots(self, capabilities: Json) -> Json:
        ours = {"roots": {"listChanged": True}} if self._gives_roots(capabilities) else {}
        return capabilities | ours


def _of(client: Client, calls: Sequence[Call]) -> Json:
    stated = calls[-1].capabilities if calls else None
    return client.capabilities if stated is None else stated


def _lacking(question: Question, capabilities: Json) -> str | None:
    name = QUESTIONS[question.method]
    if name not in capabilities:
        return name
    if name == "elicitation":
        mode = "url" if question.params.get("mode") == "url" else "form"
        return None if mode in (capabilities[name] or ["form"]) else f"{mode} elicitation"
    if question.params.get("tools") and "tools" not in capabilities[name]:
        return "sampling with tools"
    return None
