"""Running a host's callbacks, plain or async, so that a slow or failing one harms nothing."""

import contextlib
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, Final

import attrs
import trio

from mcpsup.errors import ServerError
from mcpsup.library.values import Progress
from mcpsup.nurseries import open_plain_nursery
from mcpsup.observe.events import Event, LogMessage, ResourceUpdated, Warned
from mcpsup.observe.streams import Broadcast
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import INTERNAL_ERROR
from mcpsup.routing.gateway import Gateway
from mcpsup.supervision.caller import Question
from mcpsup.supervision.reply import Reply
from mcpsup.supervision.request import CallRequest

OnEvent = Callable[[Event], object]
OnProgress = Callable[[Progress], object]
OnQuestion = Callable[[Question], dict[str, Any] | Awaitable[dict[str, Any]]]

# How long a callback may go on with what is left for it, once the call or the supervisor is over.
GRACE: Final = 1
_PROGRESS_KEPT: Final = 256


async def invoke(callback: Callable[..., Any], *arguments: Any) -> Any:
    result = callback(*arguments)
    return await result if inspect.isawaitable(result) else result


def _failed(option: str, error: Exception, server: str | None = None) -> Warned:
    return Warned(server=server, message=f"the {option} callback failed: {error!r}")


@attrs.frozen
class CallbackRunner:
    """Puts servers' questions and notifications to the host."""

    on_elicit: OnQuestion | None
    on_sample: OnQuestion | None
    broadcast: Broadcast

    @property
    def capabilities(self) -> Json:
        elicitation: Json = {"elicitation": {"form": {}, "url": {}}} if self.on_elicit else {}
        return elicitation | ({"sampling": {}} if self.on_sample else {})

    async def __call__(self, question: Question, calls: Sequence[Reply]) -> Json:
        option = "on_elicit" if question.method == "elicitation/create" else "on_sample"
        try:
            question = attrs.evolve(question, params=codec.plain(question.params))
            codec.check_writable(answer := await invoke(getattr(self, option), question))
            answer = codec.decode(codec.encode(answer))
            if not isinstance(answer, dict):
                raise TypeError("it must return a dict")
        except ServerError:
            raise
        except Exception as error:
            self.broadcast.publish(_failed(option, error, question.server))
            raise ServerError(INTERNAL_ERROR, "the client could not answer") from None
        return _with_defaults(answer, question) if answer.get("action") == "accept" else answer

    def notify(self, server: str, method: str, params: Json, calls: Sequence[Reply]) -> None:
        if method == "notifications/resources/updated":
            self.broadcast.publish(ResourceUpdated(server=server, uri=params["uri"]))
        elif method == "notifications/message":
            with contextlib.suppress(ValueError):  # it does not fit into memory
                severity, logger = params["level"], params.get("logger")
                data = codec.plain(params["data"])
                self.broadcast.publish(
                    LogMessage(server=server, severity=severity, logger=logger, data=data)
                )


def _with_defaults(answer: Json, question: Question) -> Json:
    """A form's defaults stand for the fields that the host left out."""
    fields = as_object(as_object(question.params.get("requestedSchema")).get("properties"))
    defaults = {name: one["default"] for name, one in fields.items() if "default" in as_object(one)}
    return (
        {**answer, "content": defaults | as_object(answer.get("content"))} if defaults else answer
    )


@contextlib.asynccontextmanager
async def _feeding(feed: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """Run `feed` beside the block, and let it finish afterwards, for a short while."""
    scope = trio.CancelScope()

    async def run() -> None:
        with scope:
            await feed()

    async with open_plain_nursery() as nursery:
        nursery.start_soon(run)
        try:
            yield
        finally:
            scope.deadline = trio.current_time() + GRACE


@contextlib.asynccontextmanager
async def relay_events(on_event: OnEvent | None, broadcast: Broadcast) -> AsyncIterator[None]:
    if on_event is None:
        yield
        return
    stream = broadcast.subscribe("info")

    async def feed() -> None:
        report = None
        async for event in stream:
            try:
                await invoke(on_event, event)
            except Exception as error:
                # Once only, or a callback that always fails would be fed its own failures.
                if report is None:
                    broadcast.publish(report := _failed("on_event", error))

    async with _feeding(feed):
        with stream:
            yield


async def call_with_progress(
    gateway: Gateway, request: CallRequest, reply: Reply, on_progress: OnProgress | None
) -> Json:
    if on_progress is None:
        return await gateway.calls.call(request, reply)
    async with _relay_progress(on_progress, gateway.broadcast) as report:
        reply.follow_progress(report)
        return await gateway.calls.call(request, reply)


@contextlib.asynccontextmanager
async def _relay_progress(
    on_progress: OnProgress, broadcast: Broadcast
) -> AsyncIterator[Callable[[Json], None]]:
    """Gives a function that never blocks. A callback that falls behind misses the oldest."""
    sender, receiver = trio.open_memory_channel[Json](_PROGRESS_KEPT)

    def report(params: Json) -> None:
        if sender.statistics().current_buffer_used == _PROGRESS_KEPT:
            receiver.receive_nowait()
        sender.send_nowait(params)

    async def feed() -> None:
        async for params in receiver:
            amount = codec.as_number(params["progress"]) or 0
            progress = Progress(amount, codec.as_number(params.get("total")), params.get("message"))
            try:
                await invoke(on_progress, progress)
            except Exception as error:
                broadcast.publish(_failed("on_progress", error))

    async with _feeding(feed):
        with sender:
            yield report
