"""Which calls a server was given, for the rule `effects`.

Over HTTP this does not ask the transport, whose verdict on a request is what is being checked.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Final

from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.transports.base import Transport

if TYPE_CHECKING:
    import httpx

TAG: Final = "mcpsup/chaos"  # in `_meta`: the number of a call

# With any other status, or none, a request counts as run. These can be true refusals: of its
# credentials, form or rate; of a forgotten session; or for an endpoint that has moved.
_MAY_BE_REFUSALS: Final = {307, 308, 400, 401, 403, 404, 407, 411, 414, 415, 417, 421, 425, 426}
_MAY_BE_REFUSALS.update((429, 431))


def call_number(message: Json) -> int | None:
    """The number of the run's call that this message begins, if it begins one."""
    params = as_object(message.get("params"))
    is_first_round = "inputResponses" not in params and "requestState" not in params
    return as_object(params.get("_meta")).get(TAG) if is_first_round else None


class RequestRecord:
    """Every call that one HTTP client has sent, and that was not refused."""

    def __init__(self, http: httpx.AsyncClient) -> None:
        self._run: dict[httpx.Request, int] = {}
        http.event_hooks = {"request": [self._on_request], "response": [self._on_response]}

    def calls_read(self) -> list[int]:
        return list(self._run.values())

    async def _on_request(self, request: httpx.Request) -> None:
        if TAG.encode() not in request.content:
            return
        number, trace = call_number(codec.decode(request.content)), request.extensions["trace"]

        async def note(event: str, info: dict[str, Any]) -> None:
            await trace(event, info)
            is_ours = event.endswith("send_request_body.started")
            if is_ours and info["request"].method != b"CONNECT" and number is not None:
                self._run[request] = number

        request.extensions["trace"] = note

    async def _on_response(self, response: httpx.Response) -> None:
        if response.status_code in _MAY_BE_REFUSALS:
            self._run.pop(response.request, None)


class MessageRecord:
    """Every call that was written to a pipe or a WebSocket, and read there."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._send = transport.send
        self._receipts: dict[int, int] = {}
        self._withdraw = transport.withdraw
        vars(transport).update(send=self._note_sending, withdraw=self._note_withdrawal)

    def calls_read(self) -> list[int]:
        """The numbers of the calls that the server read. Ask once the transport has ended."""
        was_read = self._transport.was_read
        return [number for receipt, number in self._receipts.items() if was_read(receipt)]

    def _note_sending(self, message: Json) -> int:
        receipt = self._send(message)
        if (number := call_number(message)) is not None:
            self._receipts[receipt] = number
        return receipt

    def _note_withdrawal(self, receipt: int) -> bool:
        if is_withdrawn := self._withdraw(receipt):
            self._receipts.pop(receipt, None)
        return is_withdrawn
