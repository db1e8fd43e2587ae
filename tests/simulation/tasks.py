"""The tasks of a simulated server, in the form of each process's era."""

import math

import attrs
import trio

from mcpsup import ServerError
from tests.support.memory import META, text
from tests.support.tasks import EXTENSION, RELATED


@attrs.define
class _Task:
    id: str
    number: int  # of its call
    maker: int  # the process
    made: float
    due: float
    asks: bool
    is_cancelled: bool = False


def question_for(number):
    return {"message": str(number), "requestedSchema": {"type": "object", "properties": {}}}


def check_wanted(process, params):
    """The tool `job` runs only as a task."""
    if not process.server.modern:
        if "task" not in params:
            raise ServerError(-32601, "this needs a task")
    elif META + "tasks" not in params["_meta"][META + "clientCapabilities"].get("extensions", {}):
        raise ServerError(-32021, "this needs a task", {"requiredCapabilities": EXTENSION})


class SimulatedTasks:
    """Ids count from 1, so a process that does not inherit these gives the same ones again."""

    def __init__(self, server):
        self.server, self.history, self.tasks = server.name, server.world.history, {}
        self.cancelled = server.world.cancelled_at_servers

    def create(self, process, arguments):
        id, now, maker = str(len(self.tasks) + 1), trio.current_time(), process.record.number
        due = now + arguments["sleep"]
        task = self.tasks[id] = _Task(id, arguments["number"], maker, now, due, arguments["ask"])
        state = self._state(task, process.server.modern) | {"status": "working"}
        return {"resultType": "task", **state} if process.server.modern else {"task": state}

    async def answer(self, process, method, params):
        if (task := self.tasks.get(params["taskId"])) is None:
            raise ServerError(-32602, "unknown task")
        if self.history.processes[task.maker].ended == math.inf:
            what = f"the process that is asked about call {task.number}'s task"
            self.history.expect("crossing", self.server, what, task.maker, process.record.number)
        if method == "tasks/result":
            return await self._result(process, task)
        if method == "tasks/update":
            self._take_answer(task, params["inputResponses"]["q"])
        elif method == "tasks/cancel":
            if not task.asks:  # or else it is the refusal of its question
                self.cancelled.append(self.history.calls[task.number])
            task.is_cancelled = True
        state = self._state(task, process.server.modern)
        if not process.server.modern:
            return state
        asked = {"q": {"method": "elicitation/create", "params": question_for(task.number)}}
        details = {
            "completed": {"result": text(f"{task.number} {task.maker}")},
            "input_required": {"inputRequests": asked},
        }
        return state | details.get(state["status"], {}) if method == "tasks/get" else {}

    def _state(self, task, modern):
        status = "completed" if trio.current_time() >= task.due else "working"
        status = "cancelled" if task.is_cancelled else "input_required" if task.asks else status
        times = {"createdAt": str(task.made), "lastUpdatedAt": str(task.made)}
        return {"taskId": task.id, "status": status, "ttlMs" if modern else "ttl": None, **times}

    def _take_answer(self, task, answer):
        heard, task.asks = answer["content"]["number"], False
        what = "the task that an answer was for"
        self.history.expect("crossing", self.server, what, task.number, heard)

    async def _result(self, process, task):
        if task.asks:
            related = {"_meta": {RELATED: {"taskId": task.id}}}
            response = await process.ask("elicitation/create", question_for(task.number) | related)
            if "result" not in response:
                raise ServerError(-32000, "nobody answered")
            self._take_answer(task, response["result"])
        await trio.sleep_until(task.due)
        return text(f"{task.number} {task.maker}")
