"""Commands that may take long, such as a call or a login. A page starts one and then asks after it.

So none holds one of a browser's few connections, and none is cancelled by a look at another page.
"""

from typing import Final

import trio
from msgspec import Struct, field

from mcpsup.console import excerpts
from mcpsup.console.ids import fresh_ids
from mcpsup.control.client import Gone, InstanceClient
from mcpsup.errors import Error, NotFound
from mcpsup.protocol.codec import Json

MAX_ANSWER_BYTES: Final = 64 * 2**20  # of all but the latest
MAX_JOBS: Final = 256

_HOLD: Final = 0.4  # seconds for which a question about a job waits for its end


class Job(Struct):
    """One command to an instance."""

    id: int
    nonce: str
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    done: trio.Event = field(default_factory=trio.Event)
    news: Json | None = None  # its latest item: progress, what it waits for, or a login's address
    outcome: Json = field(default_factory=dict)
    answer: bytes = b""  # the server's, as JSON

    async def describe(self) -> Json:
        with trio.move_on_after(_HOLD):
            await self.done.wait()
        about = {"id": self.id, "is_done": self.done.is_set(), "news": self.news, **self.outcome}
        return about | {"answer": excerpts.of_answer(self.answer)} if self.answer else about


class Jobs:
    """Runs jobs, and keeps the latest outcomes."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._by_id: dict[int, Job] = {}
        self._ids = fresh_ids()

    def start(self, instance: InstanceClient, command: str, fields: Json, nonce: str = "") -> Job:
        """A `nonce` that is known gives its job, and starts nothing.

        A browser repeats a POST by itself if its connection breaks before the answer.
        """
        for job in self._by_id.values():
            if nonce and job.nonce == nonce:
                return job
        self._forget_old()
        if len(self._by_id) >= MAX_JOBS:
            raise Error(f"{MAX_JOBS} commands are still running. Cancel some, or wait.")
        job = Job(next(self._ids), nonce)
        self._by_id[job.id] = job
        self._nursery.start_soon(self._run, job, instance, command, fields)
        return job

    def get(self, id: int) -> Job:
        if id not in self._by_id:
            raise NotFound("This result is no longer kept, since newer ones needed its room.")
        return self._by_id[id]

    async def _run(self, job: Job, instance: InstanceClient, command: str, fields: Json) -> None:
        def note(item: Json) -> None:
            job.news = item

        began, is_call = trio.current_time(), command == "use"
        outcome: Json = {
            "failure": "It was cancelled.",
            "may_have_run": is_call,
            "is_cancelled": True,
        }
        with job.scope:
            try:
                outcome = await instance.ask(command, note, **fields)
            except Error as error:
                outcome = {
                    "failure": str(error),
                    "may_have_run": is_call and isinstance(error, Gone),
                }
        job.answer = outcome.pop("answer", "").encode()
        job.outcome = outcome | {"duration": trio.current_time() - began}
        job.done.set()
        self._by_id[job.id] = self._by_id.pop(job.id)  # it is the latest now
        self._forget_old()

    def _forget_old(self) -> None:
        ended = [job for job in self._by_id.values() if job.done.is_set()][:-1]
        size = sum(len(job.answer) for job in ended)
        for job in ended:
            if size <= MAX_ANSWER_BYTES and len(self._by_id) < MAX_JOBS:
                break
            size -= len(job.answer)
            del self._by_id[job.id]
