"""A server's question on its way to a client, from the moment it comes until it is answered."""

from contextlib import nullcontext

import attrs
import trio

from mcpsup.client.exchange import Exchange
from mcpsup.errors import ServerError
from mcpsup.protocol.codec import Json
from mcpsup.protocol.messages import INTERNAL_ERROR
from mcpsup.supervision.call import Call
from mcpsup.supervision.caller import Client, Question


class InputRequest:
    """The actor decides whom it is for. The worker's task then asks, since that may take long."""

    def __init__(self, question: Question, about: Exchange | None) -> None:
        self.question = question
        self.about = about  # the request that it is known to concern
        self.calls: list[Call] = []  # that may be waiting for the answer
        self._is_for_its_call = False  # and for no call that its client has given up
        self._decided, self._decision = trio.open_memory_channel[Client | ServerError](1)
        self._scope = trio.CancelScope()

    def address(self, client: Client, calls: list[Call], *, has_other_cause: bool) -> None:
        self.calls, self._is_for_its_call = calls, len(calls) == 1 and not has_other_cause
        self._decided.send_nowait(client)

    def refuse(self, error: ServerError) -> None:
        self._decided.send_nowait(error)

    def on_call_failed(self) -> None:
        if all(call.reply.is_done for call in self.calls):
            self._scope.cancel()

    async def answer(self) -> Json:
        """Raises ServerError if there is none."""
        if isinstance(client := await self._decision.receive(), ServerError):
            raise client
        question, spans = self.question, self.calls[0].reply.spans if len(self.calls) == 1 else None
        with (
            self._scope,
            spans.asking(question.method, question.params) if spans else nullcontext(),
        ):
            await trio.lowlevel.checkpoint_if_cancelled()
            if self._is_for_its_call:
                if ask := self.calls[0].reply.asker:
                    return await ask(question)
                question = attrs.evolve(question, call=self.calls[0].request.id)
            return await client.ask(question, [call.reply for call in self.calls])
        raise ServerError(INTERNAL_ERROR, "the call that this question was for has been cancelled")
