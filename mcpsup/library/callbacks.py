"""Running a host's callbacks, plain or async, so that a slow or failing one harms nothing."""

import contextlib
import contextvars
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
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
OnUrl = Callable[[str], object]
OnQuestion = Callable[[Question], dict[str, Any] | Awaitable[dict[str, Any]]]

# How long a callback may go on with what is left for it, once the call or the supervisor is over.
GRACE: Final = 1
_PROGRESS_KEPT: Final = 256


async def invoke(callback: Callable[..., Any], *arguments: Any) -> Any:
    result = callback(*arguments)
    return await result if inspect.isawaitable(result) else result


async def _invoke_in(context: contextvars.Context, callback: OnQuestion, question: Question) -> Any:
    """In a task of its own, which has a copy of that context."""
    answers = []

    async def run() -> None:
        answers.append(await invoke(callback, question))

    async with open_plain_nursery() as nursery:
        context.run(nursery.start_soon, run)
    return answers[0]


def _failed(option: str, error: Exception, server: str | None = None) -> Warned:
    return Warned(server=server, message=f"the {option} callback failed: {error!r}")


@attrs.frozen
class CallbackRunner:
    """Puts servers' questions and notifications to the host.

    A question's callback has the context variables of the call that caused it. If that is not
    known it has none, since even those of whoever opened the supervisor may be one user's.
    """

    on_elicit: OnQuestion | None
    on_sample: OnQuestion | None
    broadcast: Broadcast
    _calls: dict[int | None, tuple[CallRequest, contextvars.Context]] = attrs.field(
        factory=dict, init=False
    )

    @contextlib.contextmanager
    def calling(self, request: CallRequest) -> Iterator[None]:
        """Keep the caller's context for as long as its call runs."""
        self._calls[request.id] = request, contextvars.copy_context()
        try:
            yield
        finally:
            del self._calls[request.id]

    @property
    def capabilities(self) -> Json:
        elicitation: Json = {"elicitation": {"form": {}, "url": {}}} if self.on_elicit else {}
        return elicitation | ({"sampling": {}} if self.on_sample else {})

    async def __call__(self, question: Question, calls: Sequence[Reply]) -> Json:
        option = "on_elicit" if question.method == "elicitation/create" else "on_sample"
        try:
            request, context = self._calls.get(question.call) or (None, contextvars.Context())
            question = _for_the_host(question, request)
            codec.check_writable(
                answer := await _invoke_in(context, getattr(self, option), question)
            )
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


def _for_the_host(question: Question, request: CallRequest | None) -> Question:
    """With copies of plain values, so that the host cannot change a call that is sent again."""
    plain = Question(question.server, question.method, codec.plain(question.params))
    if request is None:
        return plain
    sent = codec.plain(request.params)
    arguments, meta = as_object(sent.get("arguments")), as_object(sent.get("_meta"))
    return attrs.evolve(
        plain, call=request.id, target=request.target, arguments=arguments, meta=meta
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


def _keeping_context(request: CallRequest) -> contextlib.AbstractContextManager[None]:
    runner = request.client.ask
    if isinstance(runner, CallbackRunner) and (runner.on_elicit or runner.on_sample):
        return runner.calling(request)
    return contextlib.nullcontext()


async def call_with_progress(
    gateway: Gateway, request: CallRequest, reply: Reply, on_progress: OnProgress | None
) -> Json:
    """Make a call, with its progress and its questions going to the host's callbacks."""
    with _keeping_context(request):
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
