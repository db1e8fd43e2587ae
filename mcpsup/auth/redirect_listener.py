"""The loopback listener to which the browser returns from a login."""

import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Final
from urllib.parse import parse_qsl, urlsplit

import h11
import trio

from mcpsup.errors import LoginFailed
from mcpsup.nurseries import open_plain_nursery
from mcpsup.platform import forks

# Shows the user an address. It may return the address at which the browser ended up.
ShowUrl = Callable[[str], Awaitable[str | None]]

_REQUEST_WAIT: Final = 10


class RedirectListener:
    """Waits for the redirect that ends one login, and returns its query parameters."""

    def __init__(self, listener: trio.SocketListener, redirect_uri: str) -> None:
        self._listener = listener
        self.redirect_uri = redirect_uri
        self.state = secrets.token_urlsafe(24)
        self._found, self._answers = trio.open_memory_channel[dict[str, str]](1)

    async def receive(self, url: str, show_url: ShowUrl) -> dict[str, str]:
        """The parameters that come back: to the listener, or by hand, whichever is first."""

        async def by_hand() -> None:
            if (pasted := await show_url(url)) and not self._take(pasted.strip()):
                raise LoginFailed("that is not the address at which this login ended")

        async with open_plain_nursery() as nursery:
            nursery.start_soon(by_hand)
            nursery.start_soon(self._accept, nursery)
            answer = await self._answers.receive()
            nursery.cancel_scope.cancel()
        return answer

    def _parameters(self, address: str) -> dict[str, str] | None:
        parameters = dict(parse_qsl(address.partition("#")[0].partition("?")[2]))
        state = parameters.get("state", "").encode(errors="replace")
        return parameters if secrets.compare_digest(state, self.state.encode()) else None

    def _take(self, address: str) -> bool:
        if parameters := self._parameters(address):
            with contextlib.suppress(trio.WouldBlock):
                self._found.send_nowait(parameters)
        return parameters is not None

    async def _accept(self, nursery: trio.Nursery) -> None:
        while True:
            nursery.start_soon(self._serve, await self._listener.accept())

    async def _serve(self, stream: trio.SocketStream) -> None:
        """Answer one request. One without this login's state, such as for an icon, is ignored."""
        http, target = h11.Connection(h11.SERVER), ""
        with (
            stream.socket,
            trio.move_on_after(_REQUEST_WAIT),
            contextlib.suppress(h11.ProtocolError, trio.BrokenResourceError),
        ):
            while (event := http.next_event()) is h11.NEED_DATA:
                http.receive_data(await stream.receive_some())
            if isinstance(event, h11.Request):
                target = event.target.decode(errors="replace")
                ours = self._parameters(target) is not None
                text = (
                    b"The answer has arrived. You can close this tab.\n"
                    if ours
                    else b"Not found.\n"
                )
                headers = [("content-type", "text/plain"), ("content-length", str(len(text)))]
                head = h11.Response(status_code=200 if ours else 404, headers=headers)
                await stream.send_all(http.send(head) + text)
        self._take(target)


@contextlib.asynccontextmanager
async def open_redirect_listener(required: str, preferred: str) -> AsyncIterator[RedirectListener]:
    """Listen at the `required` URI if there is one; else at the `preferred` one, or at any port."""
    for uri in [required] if required else filter(None, [preferred, "http://127.0.0.1:0/callback"]):
        parts = urlsplit(uri)
        host = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname
        try:
            [listener] = await trio.open_tcp_listeners(
                80 if parts.port is None else parts.port, host=host
            )
        except OSError as error:
            problem = f"cannot listen at {uri} for the end of the login: {error.strerror}"
            continue
        with forks.withhold(listener.socket):
            port = listener.socket.getsockname()[1]
            yield RedirectListener(listener, uri.replace(":0/", f":{port}/"))
        return
    raise LoginFailed(problem)
