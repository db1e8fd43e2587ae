"""The tasks that a legacy client runs for servers, such as a long sampling request."""

from typing import Final

from mcpsup.errors import ServerError
from mcpsup.protocol import messages, methods
from mcpsup.protocol.codec import Json, as_list, as_object, as_scalar
from mcpsup.supervision.caller import Question

_MAX_REMEMBERED: Final = 10_000


class ClientRunTasks:
    """Keeps each to the server that asked for it, since the client takes all servers for one."""

    def __init__(self) -> None:
        self._servers: dict[str, str] = {}  # by the task's id

    def server_of(self, task: Json) -> str | None:
        id = as_scalar(task.get("taskId"))
        return self._servers.get(id) if isinstance(id, str) else None

    def check(self, question: Question) -> None:
        """Raises ServerError if it is about another server's task."""
        is_about_one = (
            methods.lookup(question.method).is_for_tasks and question.method != "tasks/list"
        )
        if is_about_one and self.server_of(question.params) != question.server:
            raise ServerError(messages.INVALID_PARAMS, "the task is unknown, or has expired")

    def on_answer(self, question: Question, answer: Json) -> Json:
        """Returns what the server may see of it."""
        if question.method == "tasks/list":
            listed = as_list(answer.get("tasks"))
            own = [one for one in listed if self.server_of(as_object(one)) == question.server]
            return answer | {"tasks": own}
        id = as_object(answer.get("task")).get("taskId")
        if "task" in question.params and isinstance(id, str):
            self._servers[id] = question.server
            if len(self._servers) > _MAX_REMEMBERED:
                del self._servers[next(iter(self._servers))]
        return answer
