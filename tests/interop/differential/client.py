"""A raw JSON-RPC client of either era, which keeps a transcript of one session.

A transcript maps the name of each step to what happened during it:

    result or error   the last answer
    earlier           the answers before it: pages, `input_required`, a task's creation
    questions         what the server asked, whether by a request or by `input_required`
    notifications     what else the server sent
    received          what reached the server, which `sessions.py` adds

The client leaves nothing out but the ids of requests, and polls that found nothing new.
"""

import contextlib
import itertools
import json
import queue
import threading
import time

M = "io.modelcontextprotocol/"
LEGACY, MODERN = "2025-11-25", "2026-07-28"
STEP = "example.com/step"  # in the `_meta` of each request, so that it can be found at the server
PATIENCE = 20
POLL_INTERVAL = 0.1
IDENTITY = {"name": "differential", "title": "The differential test", "version": "1.2.3"}
CAPABILITIES = {
    "elicitation": {"form": {}, "url": {}},
    "sampling": {"tools": {}},
    "roots": {},
    "experimental": {"example.com/trial": {"on": True}},
    "extensions": {
        M + "ui": {"mimeTypes": ["text/html;profile=mcp-app"]},
        "example.com/greetings": {"language": "en"},
    },
}
SAMPLE = {"role": "assistant", "content": {"type": "text", "text": "a sample"}, "model": "test"}
FORM = {"name": "Ada", "interpretation": "snake"}
OWN_TASK = {
    "taskId": "the-client's-task",
    "createdAt": "2026-01-01T00:00:00Z",
    "lastUpdatedAt": "2026-01-01T00:00:00Z",
    "ttl": None,
}


class Silence(Exception):
    """What a step waited for did not come."""


class Client:
    """The client of `process`. With `is_portable`, it does only what both eras can express."""

    def __init__(self, process, revision, root, is_portable):
        self.is_modern = revision == MODERN
        self.is_portable = is_portable
        self.prefix = ""
        self.root = root
        self.transcript = {}
        self._process = process
        self._lines = queue.Queue()
        self._answers = {}
        threading.Thread(target=self._read, daemon=True).start()

    @contextlib.contextmanager
    def step(self, name):
        """Record under `name` all that arrives within the block."""
        assert name not in self.transcript
        self._name, self._ids = name, itertools.count(1)
        self.record = self.transcript[name] = {"earlier": [], "questions": [], "notifications": []}
        try:
            yield self.record
        except Silence as silence:
            self.record["never came"] = str(silence)

    def greet(self):
        if self.is_modern:
            self.request("server/discover")
            return
        params = {"capabilities": self._capabilities(), "clientInfo": IDENTITY}
        self.request("initialize", protocolVersion=LEGACY, **params)
        self._write({"method": "notifications/initialized"})

    def request(self, method, /, **params):
        """Send a request, and again for as long as it needs input. Return the result, or {}."""
        result = self._keep(self.exchange(method, **params))
        while result.get("resultType") == "input_required":
            again = {"inputResponses": self._answer_all(result.get("inputRequests", {}))}
            if "requestState" in result:
                again["requestState"] = result["requestState"]
            result = self._keep(self.exchange(method, **params, **again))
        return result

    def list(self, method):
        page = self.request(method)
        while "nextCursor" in page:
            page = self.request(method, cursor=page["nextCursor"])

    def call(self, tool, /, **arguments):
        return self.request("tools/call", name=self.prefix + tool, arguments=arguments)

    def start_task(self, tool, /, **arguments):
        """Return the task's id, or None if the call was answered at once."""
        if self.is_modern:
            return self.call(tool, **arguments).get("taskId")
        params = {"name": self.prefix + tool, "arguments": arguments, "task": {"ttl": 60_000}}
        return self.request("tools/call", **params).get("task", {}).get("taskId")

    def finish_task(self, task):
        """Answer a task's questions until it ends, and get its outcome."""
        if not self.is_modern:
            self.request("tasks/result", taskId=task)
            return
        answered = set()
        for _ in self.polls("the end of the task"):
            answer = self.exchange("tasks/get", taskId=task)
            state = answer.get("result", {})
            if state.get("status") not in ("working", "input_required"):
                self._keep(answer)
                return
            asked = state.get("inputRequests", {})
            if new := {key: asked[key] for key in asked if key not in answered}:
                answered.update(new)
                self.request("tasks/update", taskId=task, inputResponses=self._answer_all(new))

    def listen(self, **wanted):
        self.send("subscriptions/listen", notifications=wanted)
        self.expect("notifications/subscriptions/acknowledged")

    def expect(self, method):
        """Wait until this step has had such a notification."""
        while not any(one["method"] == method for one in self.record["notifications"]):
            self._receive(method)

    def forget_answers(self):
        self._keep({})
        self.record["earlier"].clear()

    def polls(self, what):
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            yield
            time.sleep(POLL_INTERVAL)
        raise Silence(what)

    def exchange(self, method, /, **params):
        """Send a request and return its answer, without recording that."""
        id = self.send(method, **params)
        while id not in self._answers:
            self._receive(f"the answer to {method}")
        return self._answers.pop(id)

    def send(self, method, /, **params):
        """Send a request. With `_meta={}`, it is left out of what the step has `received`."""
        id = f"{self._name} {next(self._ids)}"
        meta = dict(params.pop("_meta", {STEP: self._name}))
        if method == "tools/call":
            meta["progressToken"] = self._name
        if self.is_modern:
            meta[M + "protocolVersion"] = MODERN
            meta[M + "clientInfo"] = IDENTITY
            meta[M + "clientCapabilities"] = self._capabilities()
            meta[M + "logLevel"] = "info"
        self._write({"id": id, "method": method, "params": {**params, "_meta": meta}})
        return id

    def notify(self, method, /, **params):
        self._write({"method": method, "params": {**params, "_meta": {STEP: self._name}}})

    def cancel(self, id):
        self._write({"method": "notifications/cancelled", "params": {"requestId": id}})

    def _capabilities(self):
        if self.is_modern:
            return {**CAPABILITIES, "extensions": {**CAPABILITIES["extensions"], M + "tasks": {}}}
        if self.is_portable:
            return CAPABILITIES
        tasks = {"requests": {"sampling": {"createMessage": {}}}}
        return {**CAPABILITIES, "roots": {"listChanged": True}, "tasks": tasks}

    def _keep(self, answer):
        for kind in ("result", "error"):
            if kind in self.record:
                self.record["earlier"].append({kind: self.record.pop(kind)})
        self.record.update(answer)
        return answer.get("result", {})

    def _answer_all(self, questions):
        return {key: self._answer(question).get("result") for key, question in questions.items()}

    def _answer(self, question):
        self.record["questions"].append(question)
        params = question.get("params", {})
        results = {
            "roots/list": {"roots": [{"uri": self.root.as_uri(), "name": "the root"}]},
            "elicitation/create": {"action": "accept"}
            | ({} if params.get("mode") == "url" else {"content": _fill(params)}),
            "sampling/createMessage": {"task": {**OWN_TASK, "status": "working"}}
            if "task" in params
            else SAMPLE,
            "tasks/get": {**OWN_TASK, "status": "completed"},
            "tasks/result": SAMPLE,
            "ping": {},
        }
        if question["method"] in results:
            return {"result": results[question["method"]]}
        return {"error": {"code": -32601, "message": "Method not found"}}

    def _receive(self, awaited):
        try:
            line = self._lines.get(timeout=PATIENCE)
        except queue.Empty:
            raise Silence(awaited) from None
        if not line:
            self._lines.put(line)
            raise Silence(f"{awaited}, since the output ended")
        message = json.loads(line)
        assert message.pop("jsonrpc") == "2.0"
        if "method" not in message:
            self._answers[message.pop("id")] = message
        elif "id" in message:
            id = message.pop("id")
            self._write({"id": id, **self._answer(message)})
        else:
            self.record["notifications"].append(message)

    def _write(self, message):
        with contextlib.suppress(BrokenPipeError):  # the step then sees that the output ended
            self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            self._process.stdin.flush()

    def _read(self):
        with self._process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(b"")


def _fill(params):
    fields = params.get("requestedSchema", {}).get("properties", {})
    return {field: value for field, value in FORM.items() if field in fields}
