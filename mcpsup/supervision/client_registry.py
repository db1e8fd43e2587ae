"""What a server is told of its clients, and what those clients can be asked."""

from collections.abc import Collection, Sequence
from typing import Any, Final

import trio

from mcpsup.client.negotiator import ClientProfile
from mcpsup.errors import ServerError
from mcpsup.protocol import methods
from mcpsup.protocol.capabilities import SHOWS_APPS
from mcpsup.protocol.codec import Json, as_list, as_object, is_empty
from mcpsup.protocol.messages import METHOD_NOT_FOUND
from mcpsup.protocol.revisions import (
    IDENTITY,
    LEGACY,
    MODERN,
    QUESTIONS,
    URL_ELICITATION_REQUIRED,
    Era,
)
from mcpsup.supervision.call import Call
from mcpsup.supervision.caller import Client, Question
from mcpsup.supervision.request import CallRequest
from mcpsup.text import quoted

# How long a handshake waits for the one client to say what it can do.
_INTRODUCTION_WAIT: Final = 1
_MAX_URL_ELICITATIONS: Final = 1024
_FOR_ANY_CLIENT: Final[Json] = {
    "elicitation": {"form": {}, "url": {}},
    "sampling": {},
    "extensions": SHOWS_APPS,
}


class ClientRegistry:
    """The clients of one child: either one that is known from the start, or any number.

    It decides which era, identity, capabilities and roots the server is given.
    """

    def __init__(
        self,
        server: str,
        sole: Client | None,
        log_clients: Collection[Client],
        roots: list[Json] | None,
    ) -> None:
        self.sole = sole
        self.is_session = False  # it is one of several, which all get our roots if there are any
        self.era: Era = "legacy"  # that a shared server is opened in, if it can be
        self._server = server
        self._log_clients = log_clients
        self._own_roots = roots  # from the config or the library; None if there are none to offer
        self._patience = trio.current_time() + _INTRODUCTION_WAIT
        self._url_elicitations: dict[
            str, Client
        ] = {}  # who was sent to a URL, by the elicitation's id

    async def until_introduced(self) -> None:
        if self.sole is not None:
            with trio.move_on_at(self._patience):
                await self.sole.introduced.wait()

    @property
    def profile(self) -> ClientProfile:
        """What the server is told in its handshake."""
        if (sole := self.sole) is None:
            revision = MODERN if self.era == "modern" else LEGACY[0]
            offered = self._with_roots(_FOR_ANY_CLIENT)
            return ClientProfile(IDENTITY, offered, revision)
        unknown = _FOR_ANY_CLIENT | {"roots": {"listChanged": True}}
        stated = sole.capabilities if sole.introduced.is_set() else unknown
        return ClientProfile(sole.identity, self._with_roots(stated), sole.revision)

    def takes_unknown(self, client: Client) -> bool:
        """Whether it gets this server's requests and notifications that mcpsup does not know."""
        is_host = client.revision is not None
        return is_host and (client.endpoint == self._server or client is self.sole)

    def check_can_answer(self, client: Client, calls: Sequence[Call], question: Question) -> None:
        """Raises ServerError if the client has not offered what the question needs."""
        if question.method in QUESTIONS:
            if lacking := _lacking(question, _capabilities(client, calls)):
                raise ServerError(METHOD_NOT_FOUND, f"the client does not support {lacking}")
            return
        # A legacy client may run tasks for its server.
        is_for_task = (
            methods.lookup(question.method).is_for_tasks and "tasks" in client.capabilities
        )
        is_passed = is_for_task or methods.is_unknown(question.method)
        if not (is_passed and self.takes_unknown(client)) or client.is_modern:
            raise unknown_method(question)

    def capabilities_for(self, request: CallRequest) -> Json:
        """What a server that takes them with each request is told."""
        stated = request.capabilities
        return self._with_roots(request.client.capabilities if stated is None else stated)

    def relays_input(self, request: CallRequest) -> bool:
        """Whether the client can take a server's `input_required` as it is."""
        return request.capabilities is not None and not self._gives_roots(request.capabilities)

    def log_readers(self) -> list[tuple[Client, str]]:
        return [
            (client, level)
            for client in self._log_clients
            if client.sees(self._server) and (level := client.log_level(self._server))
        ]

    # Roots.

    @property
    def given_roots(self) -> list[Json] | None:
        """The roots of ours that the server gets; None if it gets its client's."""
        return None if self._takes_clients_roots else self._own_roots or []

    @property
    def asks_roots_in_calls(self) -> bool:
        return bool(self.sole and self.sole.is_modern and self._takes_clients_roots)

    @property
    def _takes_clients_roots(self) -> bool:
        capabilities = self.sole.capabilities if self.sole else {}
        return "roots" in capabilities and not self._gives_roots(capabilities)

    def has_roots(self) -> bool:
        """Whether the server, if it asks, may be given any."""
        sole = self.sole
        is_theirs = sole and ("roots" in sole.capabilities or not sole.introduced.is_set())
        return bool(is_theirs or self._own_roots)

    def set_roots(self, roots: list[Json] | None) -> None:
        self._own_roots = roots

    async def roots(self, question: Question, calls: Sequence[Call], *, per_request: bool) -> Json:
        """The answer to `roots/list`, which may be asked within one request only."""
        # A shared server would remember one client's roots while it serves the others.
        client = calls[0].request.client if per_request and calls else self.sole
        calls = [call for call in calls if call.request.client is client]
        capabilities = _capabilities(client, calls) if client else {}
        if client is None or "roots" not in capabilities or self._gives_roots(capabilities):
            return {"roots": self._own_roots or []}
        return await client.ask(question, [one.reply for one in calls if not one.reply.is_done])

    def _gives_roots(self, capabilities: Json) -> bool:
        is_shared = self.sole is None or self.is_session
        return self._own_roots is not None and (is_shared or "roots" not in capabilities)

    def _with_roots(self, capabilities: Json) -> Json:
        ours = {"roots": {"listChanged": True}} if self._gives_roots(capabilities) else {}
        return capabilities | ours

    # Elicitations that send the user to a URL, whose end the server reports later.

    def note_url_elicitation(self, elicitation: Any, client: Client) -> None:
        if isinstance(id := as_object(elicitation).get("elicitationId"), str):
            self._url_elicitations[id] = client
            if len(self._url_elicitations) > _MAX_URL_ELICITATIONS:
                del self._url_elicitations[next(iter(self._url_elicitations))]

    def note_url_elicitations_in(self, error: ServerError, client: Client) -> None:
        if error.code == URL_ELICITATION_REQUIRED:
            for elicitation in as_list(
                as_object(error.data).get("elicitations"), _MAX_URL_ELICITATIONS
            ):
                self.note_url_elicitation(elicitation, client)

    def on_elicitation_complete(self, params: Json) -> None:
        if client := self._url_elicitations.pop(str(params.get("elicitationId")), None):
            client.notify(self._server, "notifications/elicitation/complete", params, ())


def unknown_method(question: Question) -> ServerError:
    return ServerError(METHOD_NOT_FOUND, f"unknown method {quoted(question.method)}")


def _capabilities(client: Client, calls: Sequence[Call]) -> Json:
    stated = calls[-1].request.capabilities if calls else None
    return client.capabilities if stated is None else stated


def _lacking(question: Question, capabilities: Json) -> str | None:
    name = QUESTIONS[question.method]
    if name not in capabilities:
        return name
    if name == "elicitation":
        mode = "url" if question.params.get("mode") == "url" else "form"
        return None if mode in (capabilities[name] or ["form"]) else f"{mode} elicitation"
    if not is_empty(question.params.get("tools")) and "tools" not in capabilities[name]:
        return "sampling with tools"
    return None
