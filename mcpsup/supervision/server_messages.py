"""What a worker's server sends besides answers: questions, notifications and output."""

from typing import TYPE_CHECKING, Protocol

import trio

from mcpsup.client.exchange import Exchange
from mcpsup.errors import ServerError
from mcpsup.observe.events import ServerOutput
from mcpsup.protocol import methods
from mcpsup.protocol.codec import Json
from mcpsup.protocol.messages import INTERNAL_ERROR
from mcpsup.protocol.revisions import QUESTIONS, RESOURCES, TOOLS
from mcpsup.supervision import messages
from mcpsup.supervision.caller import Question
from mcpsup.supervision.context import Context
from mcpsup.supervision.input_request import InputRequest
from mcpsup.supervision.list_refresher import ListRefresher
from mcpsup.supervision.roots_answers import RootsAnswers
from mcpsup.supervision.roots_gate import RootsGate
from mcpsup.supervision.setup.process_setup import ProcessSetup
from mcpsup.supervision.worker_context import WorkerContext
from mcpsup.transports.base import Stream

if TYPE_CHECKING:
    from mcpsup.supervision.health.tool_probe import ToolProbe


class Receiver(Protocol):
    """The worker, whose parts come and go during its life."""

    number: int
    setup: ProcessSetup
    roots: RootsGate | None
    probe: "ToolProbe | None"
    refresher: ListRefresher | None

    def hold_calls(self, lists: ListRefresher) -> None: ...

    async def relist_tools(self) -> None: ...

    def on_drained(self) -> None: ...

    def warn(self, message: str) -> None: ...


class ServerMessages:
    """The `Owner` of a worker's connection. It passes on to the actor what clients may get.

    It keeps back what a standby, a setup call or a health tool has caused.
    """

    def __init__(
        self,
        worker: Receiver,
        name: str,
        context: Context,
        parent: WorkerContext,
        on_duty: trio.Event,
    ) -> None:
        self._worker = worker
        self._setup = worker.setup
        self._name = name
        self._context = context
        self._parent = parent
        self._on_duty = on_duty
        self.relist_tools = worker.relist_tools
        self.on_drained = worker.on_drained
        self.warn = worker.warn

    async def answer(self, method: str, params: Json, about: Exchange | None) -> Json:
        question = Question(self._name, method, params)
        if method == "roots/list":
            roots = RootsAnswers(self._parent.clients, self._parent.queue, self._on_duty)
            with self._setup.asking_roots():
                in_setup = self._setup.has_caused(about)
                return await roots.answer(question, about, self._worker.roots, in_setup=in_setup)
        if method in QUESTIONS and self._setup.fails_for_question(method, about):
            raise ServerError(INTERNAL_ERROR, "nobody can be asked during a setup call")
        if (probe := self._worker.probe) is not None:
            await probe.refuse_own_question(about)
        self._report(messages.Asked(asked := InputRequest(question, about)))
        try:
            answer = await asked.answer()
            self._setup.note_answered(asked.calls, answer)
            return answer
        finally:
            self._report(messages.AskEnded(asked))

    def on_notification(self, method: str, params: Json, about: Exchange | None) -> None:
        probe = self._worker.probe
        if not self._on_duty.is_set() or (probe and probe.withholds(method, about)):
            return
        if method == "notifications/resources/updated":
            self._context.cache.forget(self._name, str(params.get("uri")))
        elif method == RESOURCES.changed:
            self._context.cache.forget(self._name)
        elif methods.is_private(method) and self._setup.may_tell_of_a_client(about):
            return
        elif method == "notifications/message" and self._setup.work():
            params = self._parent.setup_log.secrets.mask_log(params)
        if (lists := self._worker.refresher) is not None:
            lists.on_notification(method)
            if method == TOOLS.changed and self._name in self._context.rules.locks.by_server:
                self._worker.hold_calls(lists)
        self._report(messages.Notified(method, params, about))

    def on_output(self, stream: Stream, line: str) -> None:
        line = self._parent.setup_log.secrets.mask(line)
        self._context.emit(ServerOutput(server=self._name, stream=stream, line=line))

    def on_late_answer(self, id: int, *, is_result: bool) -> None:
        self._report(messages.AnsweredLate(id, is_result))

    def _report(self, news: messages.WorkerNews) -> None:
        self._parent.post(messages.FromWorker(self._worker.number, news))
