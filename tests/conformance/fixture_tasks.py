"""The fixture server's tasks, as the extension `io.modelcontextprotocol/tasks` specifies them."""

import itertools
import threading
import uuid
from datetime import UTC, datetime

EXTENSION = "io.modelcontextprotocol/tasks"
ENDED = ("completed", "failed", "cancelled")
TTL_MS = 3_600_000  # longer than a run of the suite, so no task is ever discarded

tasks = {}


class Refusal(Exception):
    """Its arguments are a JSON-RPC error's code, message and data."""

    @property
    def error(self):
        return dict(zip(("code", "message", "data"), self.args, strict=False))


class Cancelled(Exception):
    pass


def now():
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def is_declared(capabilities):
    return EXTENSION in capabilities.get("extensions", {})


def require(capabilities):
    if not is_declared(capabilities):
        missing = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
        raise Refusal(-32021, "this needs the tasks extension", missing)


class Task:
    """One piece of work in a thread of its own. The work calls `wait` and `ask`."""

    def __init__(self):
        self.id, self.created_at = str(uuid.uuid4()), now()
        self.status, self.updated_at, self.details = "working", self.created_at, {}
        self._changed, self._numbers = threading.Condition(), itertools.count(1)
        self._answers = {}

    def summary(self):
        times = {"createdAt": self.created_at, "lastUpdatedAt": self.updated_at}
        times |= {"ttlMs": TTL_MS, "pollIntervalMs": 100}
        return {"taskId": self.id, "status": self.status, **times}

    def get(self):
        with self._changed:
            return self.summary() | self.details

    def become(self, status, **details):
        with self._changed:
            if self.status not in ENDED:
                self.status, self.details, self.updated_at = status, details, now()
                self._changed.notify_all()

    def update(self, responses):
        """Answers to questions that are not open are ignored."""
        with self._changed:
            asked = self.details.get("inputRequests", {})
            self._answers |= {key: responses[key] for key in asked if key in responses}
            if left := {key: one for key, one in asked.items() if key not in responses}:
                self.become("input_required", inputRequests=left)
            elif asked:
                self.become("working")

    def run(self, work):
        try:
            self.become("completed", result={"resultType": "complete", **work(self)})
        except Refusal as refusal:
            self.become("failed", error=refusal.error, statusMessage=refusal.error["message"])
        except Cancelled:
            pass

    def wait(self, seconds):
        with self._changed:
            if self._changed.wait_for(lambda: self.status == "cancelled", seconds):
                raise Cancelled

    def ask(self, **questions):
        # A key may be used only once in a task's life.
        asked = {f"{key}-{next(self._numbers)}": one for key, one in questions.items()}
        with self._changed:
            self.become("input_required", inputRequests=asked)
            self._changed.wait_for(lambda: self.status != "input_required")
            if self.status == "cancelled":
                raise Cancelled
            return [self._answers[key] for key in asked]


def create(work):
    task = Task()
    tasks[task.id] = task
    result = {"resultType": "task", **task.summary()}
    threading.Thread(target=task.run, args=[work], daemon=True).start()
    return result


def result_of(method, params, capabilities):
    require(capabilities)
    if (task := tasks.get(params.get("taskId"))) is None:
        raise Refusal(-32602, "Task not found")
    if method == "tasks/get":
        return task.get()
    if method == "tasks/update":
        task.update(params.get("inputResponses", {}))
    else:
        task.become("cancelled")
    return {}
