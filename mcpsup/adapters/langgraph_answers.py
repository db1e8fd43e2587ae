"""Tying each answer to an `interrupt` in `approve` to the call that asked for it.

LangGraph hands a node's answers to its interrupts by their order, so one that was given for one
call could approve another. So `approve` never sees the node's answers. Its question gets an id that
is made from the call. The next run of the node finds in the checkpoint which question the person
was shown, and saves the new answer there under that id. A call whose id has no answer asks.

`approval_order` lets only one call of a node be at this at a time.
"""

import asyncio
import collections
import copy
import dataclasses
import itertools
import uuid
import weakref
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Final, TypeVar

from langchain_core.runnables.config import RunnableConfig, var_child_runnable_config
from langgraph.errors import GraphInterrupt

from mcpsup.routing.idempotency.digests import digest

T = TypeVar("T")

# LangGraph's own names, in a node's config and in a checkpoint's writes.
_SCRATCHPAD: Final = "__pregel_scratchpad"
_SEND: Final = "__pregel_send"
_CHECKPOINTER: Final = "__pregel_checkpointer"
_TASK_ID: Final = "__pregel_task_id"
_ANSWERS_BY_ID: Final = "__pregel_resume_map"
_INTERRUPT: Final = "__interrupt__"
_RESUME: Final = "__resume__"
_NO_TASK: Final = str(uuid.UUID(int=0))  # has the answer of a plain `Command(resume=...)`

_OURS: Final = b"mcps".hex()  # starts a question's id, which must be 32 hexadecimal digits


class _NodeRun:
    """What the calls share in one run of a node, with its retries."""

    def __init__(self) -> None:
        self.answers: dict[str, Any] | None = None  # by `_slot`, once they are read
        self._attempt: object = None
        self._counts = collections.Counter[bytes]()

    def count(self, call: bytes, attempt: object) -> int:
        """Tells apart equal calls that have no id."""
        if attempt is not self._attempt:
            self._attempt, self._counts = attempt, collections.Counter()
        self._counts[call] += 1
        return self._counts[call]


# By a function that LangGraph makes anew for each run of a node.
_runs: Final = weakref.WeakKeyDictionary[object, _NodeRun]()


async def run_with_own_answers(
    run: Callable[[], Awaitable[T]], tool: str, arguments: Any, id: str | None, *, is_blocking: bool
) -> T:
    """Make a call. If it interrupts with a question that has an answer, make it again with that.

    So a call that asks nobody costs no read of the checkpoint.
    """
    config = var_child_runnable_config.get() or {}
    if _SCRATCHPAD not in (node := config.get("configurable", {})):
        return await run()
    scratchpad = node[_SCRATCHPAD]
    shared = _runs.setdefault(scratchpad.get_null_resume, _NodeRun())
    call = _identity([node["checkpoint_ns"], tool, id], arguments)
    number = 0 if id else shared.count(call, scratchpad.interrupt_counter)
    answers: list[Any] = []
    while True:
        token = var_child_runnable_config.set(_seeing_only(answers, config))
        try:
            return await run()
        except GraphInterrupt as asked:
            if not asked.args[0]:
                raise
            question = copy.copy(asked.args[0][0])
        finally:
            var_child_runnable_config.reset(token)
        question.id = _OURS + digest([call.hex(), number, len(answers)]).hex()[:24]
        if shared.answers is None:
            shared.answers = await _read_answers(node, is_blocking)
        if (slot := _slot(question.id)) not in shared.answers:
            raise GraphInterrupt([question])
        answers.append(shared.answers[slot])


def _identity(names: list[str | None], arguments: Any) -> bytes:
    try:
        return digest([names, arguments])
    except (TypeError, ValueError):  # the toolbox refuses these arguments, and says why
        return digest(names)


def _seeing_only(answers: Sequence[Any], config: RunnableConfig) -> RunnableConfig:
    """A config in which `interrupt` returns these answers, and leaves the node's own alone."""
    node = config["configurable"]
    scratchpad = dataclasses.replace(
        node[_SCRATCHPAD],
        resume=list(answers),
        interrupt_counter=itertools.count().__next__,
        get_null_resume=lambda consume=False: None,
    )

    def send(writes: Sequence[tuple[str, Any]]) -> None:
        node[_SEND]([one for one in writes if one[0] != _RESUME])

    return {**config, "configurable": {**node, _SCRATCHPAD: scratchpad, _SEND: send}}


def _slot(question: str) -> str:
    """A checkpoint keeps writes by task. Each answer is saved as that of a task of its own."""
    return str(uuid.UUID(question))


def _graphs(node: dict[str, Any]) -> tuple[str, str]:
    """The namespaces of the outermost graph, and of the one whose checkpoint has the node."""
    checkpoints = node["checkpoint_map"]
    own = checkpoints[node["checkpoint_ns"].rpartition("|")[0]]
    # The caller of a `@task` is listed too, after its graph and with the same checkpoint.
    return next(iter(checkpoints)), next(one for one in checkpoints if checkpoints[one] == own)


async def _read_answers(node: dict[str, Any], is_blocking: bool) -> dict[str, Any]:
    """The saved answers, and the new one. Call it before this run of the node asks anything."""
    if not (checkpointer := node.get(_CHECKPOINTER)):
        return {}

    async def use(method: str, graph: str, *arguments: Any) -> Any:
        place = {"checkpoint_ns": graph, "checkpoint_id": node["checkpoint_map"][graph]}
        config = {"configurable": node | place}
        if not is_blocking:
            try:
                return await getattr(checkpointer, f"a{method}")(config, *arguments)
            except NotImplementedError:
                pass
        return await asyncio.to_thread(getattr(checkpointer, method), config, *arguments)

    outermost, own = _graphs(node)
    saved = await use("get_tuple", own)
    writes = (saved and saved.pending_writes) or []
    answers = {task: value for task, channel, value in writes if channel == _RESUME}
    shown = [
        one.id
        for task, channel, questions in writes
        if (task, channel) == (node[_TASK_ID], _INTERRUPT)
        for one in questions
    ]
    take_plain, by_id = node[_SCRATCHPAD].get_null_resume, node.get(_ANSWERS_BY_ID) or {}
    if take_plain(False) is not None:
        # LangGraph keeps a plain answer saved, and a later `invoke(None)` would give it again.
        await use("put_writes", outermost, [(_RESUME, None)], _NO_TASK)
    for question in (one for one in shown if one.startswith(_OURS)):
        answer = by_id.get(question) if by_id else take_plain(True)
        if (answer is not None or question in by_id) and (slot := _slot(question)) not in answers:
            await use("put_writes", own, [(_RESUME, answer)], slot)
            answers[slot] = answer
    return answers
