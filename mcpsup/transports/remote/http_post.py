"""What the two HTTP transports share: each message is a POST, in a task of its own."""

import abc
import contextlib
import ssl
from typing import Final

import attrs
import httpx
import trio

from mcpsup.auth.web import read_some, reason
from mcpsup.protocol import codec, messages
from mcpsup.protocol.codec import Json
from mcpsup.protocol.headers import SESSION
from mcpsup.protocol.messages import Response
from mcpsup.protocol.revisions import TOOLS
from mcpsup.transports.base import (
    BrokenOff,
    Failure,
    LoginNeeded,
    Receiver,
    SessionLost,
    Unanswered,
)
from mcpsup.transports.remote import statuses
from mcpsup.transports.remote.base import STOPPED, OutboundMessage, RemoteTransport
from mcpsup.transports.remote.endpoint import Denied, Endpoint, Unreachable
from mcpsup.transports.remote.events import TooLarge

# What a connection that breaks in the middle of an exchange raises.
BROKEN: Final = (httpx.HTTPError, ssl.SSLError, trio.BrokenResourceError)

_ERROR_BODY: Final = 64 * 1024
_MAX_POSTS: Final = 4096
_RETRY_PAUSE: Final = 0.25


@attrs.frozen
class Refusal:
    """An HTTP error: the JSON-RPC error in it if there is one, and the failure otherwise."""

    status: int
    body: bytes
    answer: Response | None
    failure: Unanswered

    @property
    def code(self) -> int | None:
        """That of its JSON-RPC error."""
        return self.answer.error.code if self.answer and self.answer.error else None

    @property
    def speaks_of_session(self) -> bool:
        """In the words of the SDKs, or with the bare 404 of the specification."""
        is_bare = self.status == 404 and not self.body
        return is_bare or self.answer is not None or b"session" in self.body[:1024].lower()


class _Moved(Exception):
    """A call was redirected without being handled, and the endpoint now knows where to."""


class PostingTransport(RemoteTransport):
    """The base of the HTTP transports. It sends each POST and judges whether it was run."""

    _nursery: trio.Nursery

    def __init__(self, endpoint: Endpoint, receiver: Receiver) -> None:
        super().__init__(endpoint, receiver)
        self.http = endpoint.http
        self._limit = endpoint.config.max_message_size
        self._open = trio.Event()  # cleared while something must go before all that follows
        self._posting: set[OutboundMessage] = set()
        self._posted = trio.Event()

    @property
    def backlog(self) -> int:
        return len(self._posting) if len(self._posting) > _MAX_POSTS else 0

    async def run(self) -> Failure:
        async with trio.open_nursery() as self._nursery:
            self._nursery.start_soon(self._begin)
            await self._ending.wait()
            # Calls in flight may yet be answered, or refused, which proves that they did not run.
            with trio.move_on_after(self._endpoint.config.stop_timeout):
                while any(map(_is_awaited, self._posting)):
                    self._posted = trio.Event()
                    await self._posted.wait()
            self._nursery.cancel_scope.cancel()
        if self._failure is STOPPED:
            with trio.move_on_after(1), contextlib.suppress(Unreachable, Unanswered, *BROKEN):
                await self._take_leave()
        return self._failure or STOPPED

    @abc.abstractmethod
    async def _begin(self) -> None:
        """Set `_open` once messages can be sent."""

    @abc.abstractmethod
    async def _post(self, outbound: OutboundMessage) -> None: ...

    @abc.abstractmethod
    def _target(self) -> tuple[str, dict[str, str]]:
        """The URL and the headers of a POST in this session."""

    async def _take_leave(self) -> None:
        """Tell the server that we have gone, if it keeps anything for us."""

    def _dispatch(self, outbound: OutboundMessage) -> None:
        before = self._open
        if outbound.method == "notifications/initialized":
            self._open = trio.Event()
        self._posting.add(outbound)
        self._nursery.start_soon(self._carry, outbound, before, self._open)

    async def _carry(
        self, outbound: OutboundMessage, before: trio.Event, after: trio.Event
    ) -> None:
        if outbound.id is None:  # nobody waits for it, so nobody would withdraw it
            outbound.scope.relative_deadline = self._endpoint.config.connect_timeout
        try:
            with outbound.scope:
                if not before.is_set() or outbound.scope.cancel_called:  # or else save a turn
                    await before.wait()
                problem = None if self._ending.is_set() else await self._attempt(outbound)
                if problem is not None and outbound.id is not None and not outbound.answered:
                    self._receiver.on_unanswered(outbound.id, problem)
        finally:
            if after is not before:
                after.set()
            if not self._ending.is_set():
                self._parcels.pop(outbound.receipt, None)
            self._posting.remove(outbound)
            self._posted.set()
            self._receiver.on_drained()

    async def _attempt(self, outbound: OutboundMessage) -> Unanswered | None:
        try:
            await self._persist(outbound)
        except Unreachable as error:
            self.end(error.failure)
        except Unanswered as error:
            return error
        except TooLarge as error:
            return Unanswered("bad_reply", str(error))
        except BROKEN as error:
            why = self.redact(reason(error))
            if outbound.method == "initialize" and self._endpoint.url.startswith("http:"):
                why = f"{why.rstrip('.')}. If that port speaks TLS, write https:// in the URL"
            return BrokenOff(f"the connection to {self._endpoint.shown} broke: {why}")
        return None

    async def _persist(self, outbound: OutboundMessage) -> None:
        while not self._ending.is_set():
            try:
                await self._post(outbound)
                return
            except _Moved:
                pass
            except Unreachable as error:
                is_alone = isinstance(error, Denied) and await self._is_denied_alone(outbound)
                if not (is_alone or self._must_outlast(error.failure, outbound)):
                    raise
                if outbound.delivery.accepted:
                    raise Unanswered("outcome_unknown", str(error)) from None
                if is_alone or isinstance(error.failure, LoginNeeded):
                    raise Unanswered("needs_auth", str(error.failure)) from None
            await trio.sleep(_RETRY_PAUSE)

    async def _is_denied_alone(self, outbound: OutboundMessage) -> bool:
        """After a 401: whether the server guards only some requests, so the connection is of use.

        That is so if it lets a listing of its tools through, if only to say that it has none.
        """
        if outbound.method in ("initialize", TOOLS.method):
            return False
        if outbound.method == "server/discover" and outbound.receipt == 1:
            return self._endpoint.config.protocol == "auto"  # `initialize` follows, and will tell
        with contextlib.suppress(Unreachable, Unanswered, *BROKEN):
            async with self._ping(*self._target(), TOOLS.method) as response:
                if response.is_success:
                    return True
                return (await self._read_refusal(response)).code == messages.METHOD_NOT_FOUND
        return False

    def _must_outlast(self, failure: Failure, failed: OutboundMessage | None = None) -> bool:
        """One request's trouble does not end the connection under calls that were accepted."""
        others = (one for one in self._posting if one is not failed)
        return not isinstance(failure, SessionLost) and any(map(_is_awaited, others))

    async def _check_session(
        self, outbound: OutboundMessage, refusal: Refusal, url: str, sent: dict[str, str]
    ) -> None:
        """Raise if a refusal means that our session is gone. A ping tells: no server objects to it.

        The specification says 404. Servers built from the SDK's example say 400, as others do for
        a call that they dislike. A gateway whose server died during the call may say either, to
        everything. So the call counts as refused only if the refusal is the server's own.
        """
        if refusal.status not in (400, 404) or refusal.code == messages.METHOD_NOT_FOUND:
            return
        again = await self._refusal_of_ping(url, sent)
        if not again or again.status != refusal.status or again.code == messages.METHOD_NOT_FOUND:
            return
        is_servers = refusal.speaks_of_session
        if not is_servers and SESSION in sent and refusal.body == again.body:
            plain = {name: value for name, value in sent.items() if name != SESSION}
            without = await self._refusal_of_ping(url, plain)
            is_servers = bool(without and without.status in {200, 400} - {refusal.status})
        outbound.delivery.accepted = not is_servers
        raise self._session_lost()

    async def _refusal_of_ping(self, url: str, sent: dict[str, str]) -> Refusal | None:
        with contextlib.suppress(Unanswered, *BROKEN):
            async with self._ping(url, sent) as response:
                return await self._read_refusal(response)
        return None

    async def _check_moved(
        self, outbound: OutboundMessage, redirect: httpx.Response, url: str, headers: dict[str, str]
    ) -> None:
        """Raise if a call was redirected because the whole endpoint has moved.

        That is so if a ping is sent to the same place. Otherwise the call itself was the cause.
        """
        if redirect.status_code not in (307, 308) or not redirect.has_redirect_location:
            return
        with contextlib.suppress(Unanswered, httpx.InvalidURL, *BROKEN):
            target = redirect.url.join(redirect.headers["location"])
            async with self._ping(url, headers):
                pass
            if target != redirect.url and str(target) == self._endpoint.location("POST", url):
                outbound.delivery.accepted = False
                raise _Moved

    def _ping(
        self, url: str, headers: dict[str, str], method: str | None = None
    ) -> contextlib.AbstractAsyncContextManager[httpx.Response]:
        """A request without effects, to compare its answer with a call's."""
        method, params, mirrored = self._probe(method)
        body = codec.encode(messages.request(f"check-{next(self._receipts)}", method, params))
        return self._endpoint.request("POST", headers | mirrored, url=url, content=body)

    def _probe(self, method: str | None) -> tuple[str, Json, dict[str, str]]:
        """The method, parameters and further headers of a ping, in this connection's era."""
        return method or "ping", {}, {}

    def _pass_on(self, outbound: OutboundMessage, refusal: Refusal) -> None:
        """Deliver the JSON-RPC error in a refusal as the answer, or else raise its failure."""
        answer = refusal.answer
        if answer is None or outbound.id is None or (refusal.status >= 500 and answer.id is None):
            raise refusal.failure
        answer.id, outbound.answered = outbound.id, True
        self._receiver.on_message(answer)

    def _session_lost(self) -> Unreachable:
        return Unreachable(SessionLost(cause=f"{self._endpoint.shown} has forgotten our session"))

    async def _read_refusal(self, response: httpx.Response) -> Refusal:
        body = await read_some(response, _ERROR_BODY)
        parsed = messages.parse(body, from_server=True)
        is_error = isinstance(parsed, Response) and parsed.error and b'"code"' in body
        status, headers = response.status_code, response.headers
        if response.has_redirect_location:
            said = self._endpoint.describe_redirect(response)
        else:
            said = self._endpoint.describe(status, headers.get("content-type", ""), body)
        failure = Unanswered(
            "unavailable" if statuses.proves_refusal(status, headers) else "outcome_unknown",
            said,
            retry_after=statuses.retry_after(status, headers, 0),
        )
        answer = parsed if is_error and isinstance(parsed, Response) else None
        return Refusal(status, body, answer, failure)


def _is_awaited(outbound: OutboundMessage) -> bool:
    return outbound.delivery.is_call and outbound.delivery.accepted and not outbound.answered
