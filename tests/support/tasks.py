"""An in-memory server that runs tools as tasks, in the form of its era."""

import itertools

import trio

from mcpsup import ServerError
from tests.support.memory import META, Server, text, tool

EXTENSION = {"extensions": {META + "tasks": {}}}
RELATED = META + "related-task"
QUESTION = {"message": "Who?"}


class TaskServer(Server):
    """`job` needs a task, and `maybe` takes one. Both have these arguments.

    `work` is its length in seconds, `ask` a number of questions, and `outcome` may be "tool_error"
    or "error". Ids count from 1 in each process. With `is_durable`, tasks outlive their process.
    """

    is_durable = ignores_cancel = False

    def __init__(self, **settings):
        supports = {"job": "required", "maybe": "optional"}
        tools = [
            tool(name, readOnlyHint=True) | {"execution": {"taskSupport": support}}
            for name, support in supports.items()
        ]
        super().__init__(tools=[*tools, tool("read")], **settings)
        legacy = {"tasks": {"cancel": {}, "list": {}, "requests": {"tools": {"call": {}}}}}
        self.capabilities |= EXTENSION if self.modern else legacy
        self.tasks, self.ttl_ms = {}, 10**9
        self.on = {"tools/call": self._create, "tasks/get": self._get, "tasks/cancel": self._cancel}
        self.on |= {"tasks/update": self._update} if self.modern else {"tasks/result": self._result}

    def _new_process(self, receiver):
        if not (self.is_durable and self.processes):
            self.tasks, self._ids = {}, itertools.count(1)
        return super()._new_process(receiver)

    async def _create(self, process, request):
        params = request["params"]
        able = params.get("_meta", {}).get(META + "clientCapabilities", {})
        is_taken = META + "tasks" in able.get("extensions", {}) if self.modern else "task" in params
        if params["name"] == "job" and not is_taken:
            data = {"requiredCapabilities": EXTENSION}
            raise ServerError(-32021 if self.modern else -32601, "this needs a task", data)
        if params["name"] == "read" or not is_taken:
            return text("at once")
        id, arguments = str(next(self._ids)), params.get("arguments", {})
        self.tasks[id] = {
            "id": id,
            "made": trio.current_time(),
            "open": [f"k{number}" for number in range(arguments.get("ask", 0))],
            "answers": [],
            **arguments,
        }
        state = self._state(self.tasks[id]) | {"status": "working"}
        return {"resultType": "task", **state} if self.modern else {"task": state}

    def _find(self, request):
        if (task := self.tasks.get(request["params"]["taskId"])) is None:
            raise ServerError(-32602, "unknown task")
        return task

    def _state(self, task):
        is_over = trio.current_time() >= task["made"] + task.get("work", 0)
        fails = ("error",) if self.modern else ("error", "tool_error")
        status = "failed" if task.get("outcome") in fails else "completed"
        status = "input_required" if task["open"] else status if is_over else "working"
        times = ("ttlMs", "pollIntervalMs") if self.modern else ("ttl", "pollInterval")
        return {
            "taskId": task["id"],
            "status": "cancelled" if task.get("is_cancelled") else status,
            "createdAt": str(task["made"]),
            "lastUpdatedAt": str(task["made"]),
            **dict(zip(times, (self.ttl_ms, 5000), strict=True)),
        }

    def _outcome(self, task):
        result = text(" ".join(["done", *task["answers"]]))
        return result | {"isError": True} if task.get("outcome") == "tool_error" else result

    async def _get(self, process, request):
        state = self._state(task := self._find(request))
        asked = {key: {"method": "elicitation/create", "params": QUESTION} for key in task["open"]}
        details = {
            "completed": {"result": self._outcome(task)},
            "failed": {"error": {"code": -1, "message": "it broke"}},
            "input_required": {"inputRequests": asked},
        }
        return state | details.get(state["status"], {}) if self.modern else state

    async def _update(self, process, request):
        task = self._find(request)
        for key, answer in request["params"]["inputResponses"].items():
            task["open"].remove(key)
            task["answers"].append(answer["action"])
        return {}

    async def _cancel(self, process, request):
        task = self._find(request)
        task["is_cancelled"] = not self.ignores_cancel
        return {} if self.modern else self._state(task)

    async def _result(self, process, request):
        task = self._find(request)
        related = {"_meta": {RELATED: {"taskId": task["id"]}}}
        while task["open"]:
            answer = (await process.ask("elicitation/create", QUESTION | related))["result"]
            assert answer["_meta"] == related["_meta"]
            task["open"].pop()
            task["answers"].append(answer["action"])
        await trio.sleep_until(task["made"] + task.get("work", 0))
        if task.get("outcome") == "error":
            raise ServerError(-1, "it broke")
        return self._outcome(task) | related
