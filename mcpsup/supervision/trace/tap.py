"""Copying one connection's messages, each with the secrets that are to be masked in it."""

import time
from collections.abc import Callable, Sequence
from typing import Final

import trio

from mcpsup.auth.masking import MASK
from mcpsup.client.exchange import Exchange
from mcpsup.observe.trace.buffer import Direction, Head
from mcpsup.observe.trace.masking import Secrets, finish, mask_start
from mcpsup.protocol import codec, messages
from mcpsup.protocol.codec import Json, as_object, as_scalar
from mcpsup.protocol.messages import Malformed, Message, Notification, Request, Response
from mcpsup.supervision.live_connections import LiveConnection
from mcpsup.supervision.send_rules import SendRules
from mcpsup.supervision.setup.setup_secrets import values_of
from mcpsup.supervision.trace.known_secrets import KnownSecrets
from mcpsup.supervision.trace.watcher import Watcher
from mcpsup.text import shorten
from mcpsup.transports.base import HoldsTokens

_PRIVATE_PARAMS: Final = ("arguments", "inputResponses", "requestState")
_LONGEST_NAME: Final = 200  # in a note
_LONGEST_CAUSE: Final = 2000


class ConnectionTap:
    """Gives what one connection sends and receives to the watchers of its server.

    A *setup call* is one of `restoreTools`, or a tool call that mcpsup makes itself. Its arguments
    may be passwords, so no copy is made of their values.
    """

    def __init__(
        self,
        live: LiveConnection,
        watchers: Sequence[Watcher],
        known: KnownSecrets,
        rules: SendRules,
        prune: Callable[[], None],
    ) -> None:
        self.watchers = watchers
        self._live = live
        self._server = live.config().name
        self._known = known
        self._rules = rules
        self._prune = prune  # forgets the watchers that have gone
        self._holder: HoldsTokens | bool | None = None  # False if its transport has no tokens
        self._sources: tuple[object, ...] = ()  # from which the next two were worked out
        self._for_calls: tuple[Secrets, ...] = ()
        self._for_others: tuple[Secrets, ...] = ()

    def on_sent(self, message: Json, about: Exchange | None) -> None:
        if about is not None and "params" in message and self._is_setup(about):
            message = {**message, "params": _without_values(message["params"])}
        elif "result" in message and "content" in message["result"] and self._is_in_setup(about):
            # What a user has entered for a login is as secret as its arguments.
            result = message["result"]
            message = {**message, "result": {**result, "content": _masked(result["content"])}}
        self._put("sent", message, about, self._secrets(about))

    def on_received(self, message: Message, about: Exchange | None) -> None:
        secrets = self._secrets(about)
        match message:
            case Response():
                if about is not None and self._is_setup(about):
                    secrets = (*secrets, self._echoes(about, message))
                self._put("received", _as_answer(message), about, secrets)
            case Request():
                asked = messages.request(message.id, message.method, message.params)
                self._put("received", asked, about, secrets)
            case Notification():
                told = messages.notification(message.method, message.params)
                self._put("received", told, about, secrets)
            case Malformed(is_bare=True) if message.id is not None:
                self._put("received", {"jsonrpc": "2.0", "id": message.id}, about, secrets)
            case Malformed(is_response=True) if about is not None:
                self.on_unanswered(about, f"its answer cannot be used: {message.reason}")

    def on_unanswered(self, exchange: Exchange, cause: str) -> None:
        self._note(self.watchers, "unanswered", id=exchange.id, cause=self._safe(cause))

    def on_end(self, cause: str) -> None:
        self._note(self.watchers, "ended", cause=self._safe(cause))

    def tell_open_requests(self, watcher: Watcher) -> None:
        """So that it can pair and time the answers to requests from before it came."""
        for one in self._live.connection.pending:
            tool = one.caller.route.name if one.caller and one.method == "tools/call" else ""
            self._note(
                [watcher],
                "open",
                id=one.id,
                method=shorten(one.method, _LONGEST_NAME),
                tool=self._safe(tool, _LONGEST_NAME),
                age=trio.current_time() - one.sent_at,
            )

    def secrets_of_calls(self) -> tuple[Secrets, ...]:
        self._secrets(None)
        return self._for_calls

    def _put(
        self,
        direction: Direction,
        message: Json,
        about: Exchange | None,
        secrets: tuple[Secrets, ...],
    ) -> None:
        try:
            data = codec.encode(message)
        except (TypeError, MemoryError):  # a trace must not be what ends a connection
            return
        now, call = time.time(), about.caller.request.id if about and about.caller else None
        for watcher in self.watchers:
            if watcher.buffer.is_closed:
                self._prune()
                continue
            watcher.introduce(self._server)
            head = Head(now, self._server, direction, self._live.number, call)
            watcher.buffer.put(head, data, message, secrets)

    def _note(self, watchers: Sequence[Watcher], event: str, **facts: object) -> None:
        place = {"time": time.time(), "server": self._server, "connection": self._live.number}
        for watcher in watchers:
            watcher.buffer.put_note({"event": event, **place, **facts})

    def _safe(self, text: str, size: int = _LONGEST_CAUSE) -> str:
        """For a note, which may quote the server."""
        return finish(mask_start(text.encode(errors="replace"), size, self._secrets(None)))

    def _is_setup(self, exchange: Exchange) -> bool:
        """Also for a request about such a call's task."""
        if (call := exchange.caller) is None:
            return exchange.method == "tools/call"
        is_tool = call.request.method == "tools/call"
        return is_tool and self._rules.is_setup_tool(self._live.config(), call.route.name)

    def _is_in_setup(self, about: Exchange | None) -> bool:
        return any(map(self._is_setup, [about] if about else self._live.connection.pending))

    def _secrets(self, about: Exchange | None) -> tuple[Secrets, ...]:
        config, setup = self._live.config(), self._live.setup_secrets.values
        shared, tokens = self._known.shared, self._tokens()
        # By identity, which the tuples' comparison tries first.
        if (sources := (config, setup, shared, tokens)) != self._sources:
            self._sources, of_arguments = sources, self._known.of_arguments
            probed = values_of(dict(config.health.tool.arguments)) if config.health.tool else ()
            own = self._known.own(config)
            every = (own, self._known.shared, Secrets(tokens), of_arguments(setup))
            self._for_calls = tuple(filter(None, every))
            self._for_others = tuple(filter(None, (*every, of_arguments(probed))))
        # A probe's arguments are often everyday values, which a client's call may have too.
        return self._for_calls if about and about.caller else self._for_others

    def _tokens(self) -> tuple[str, ...]:
        if self._holder is None:
            transport = getattr(self._live.connection, "transport", None)
            if transport is not None:
                self._holder = transport if isinstance(transport, HoldsTokens) else False
        holder = self._holder
        return () if holder is None or isinstance(holder, bool) else holder.tokens

    def _echoes(self, setup_call: Exchange, answer: Response) -> Secrets:
        """As in the log, even a short value is masked in the refusal of these very arguments."""
        is_error = isinstance(answer.result, dict) and as_scalar(answer.result.get("isError"))
        given = [setup_call.params.get(name) for name in ("arguments", "inputResponses")]
        return Secrets(values_of(given), masks_short=bool(answer.error or is_error))


def _as_answer(response: Response) -> Json:
    if response.error is not None:
        return messages.refusal(response.id, response.error)
    return {"jsonrpc": "2.0", "id": response.id, "result": response.result}


def _without_values(params: Json) -> Json:
    return params | {name: _masked(params[name]) for name in _PRIVATE_PARAMS if name in params}


def _masked(value: object) -> object:
    """An object keeps its names."""
    return dict.fromkeys(as_object(value), MASK) if codec.kind_of(value) is dict else MASK
