"""The stdio server that the conformance suite's scenarios describe.

It speaks both eras, and the first request decides which, as in the official Python SDK. With the
argument `legacy` or `modern`, it is a server of that era alone.
"""

import hmac
import itertools
import json
import os
import queue
import sys
import threading
import time

import fixture_features as features
import fixture_tasks as tasks
from fixture_tasks import Refusal

MODERN = "2026-07-28"
META = "io.modelcontextprotocol/"
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"subscribe": True},
    "logging": {},
    "completions": {},
}
IDENTITY = {"name": "fixture", "version": "1"}
KEY = os.urandom(16)
LEVELS_WITH_INFO = ("debug", "info")

lock = threading.Lock()


class NeedsInput(Exception):
    """Its arguments are the open questions and the request's state."""


def send(**message):
    with lock:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def signed(text):
    return f"{text}.{hmac.new(KEY, text.encode(), 'sha256').hexdigest()}"


def is_modern(params):
    return META + "protocolVersion" in params.get("_meta", {})


class Context:
    """What a tool or a prompt can do during one request. Each era has a subclass."""

    state = None

    def __init__(self, connection, params):
        self.connection = connection
        self.meta, self.arguments = params.get("_meta", {}), params.get("arguments", {})

    def log(self, text):
        if self.level in LEVELS_WITH_INFO:
            send(method="notifications/message", params={"level": "info", "data": text})

    def progress(self, done):
        if "progressToken" in self.meta:
            params = {"progressToken": self.meta["progressToken"], "progress": done, "total": 100}
            send(method="notifications/progress", params=params)

    def wait(self, seconds):
        time.sleep(seconds)


class LegacyContext(Context):
    """The session has the capabilities and the log level, and a question is a request."""

    def __init__(self, connection, params):
        super().__init__(connection, params)
        self.capabilities, self.level = connection.capabilities, connection.level

    def request(self, question):
        self.connection.waiting[id := next(self.connection.ids)] = slot = queue.Queue()
        send(id=id, **question)
        if "error" in (response := slot.get()):
            raise Refusal(-32603, f"the client refused: {response['error']['message']}")
        return response["result"]

    def ask(self, **questions):
        return [self.request(question) for question in questions.values()]

    def announce(self, what):
        send(method=f"notifications/{what}/list_changed")

    def start_task(self, work, *, required):
        """The extension does not apply in this era, so the call does the work itself."""
        return work(self)


class ModernContext(Context):
    """The request has the capabilities and the log level, and a question is its result."""

    def __init__(self, connection, params):
        super().__init__(connection, params)
        self.capabilities = self.meta.get(META + "clientCapabilities", {})
        self.level = self.meta.get(META + "logLevel")
        self.state = params.get("requestState")
        earlier = (self.state or "{}.").rpartition(".")[0]
        if self.state is not None and self.state != signed(earlier):
            raise Refusal(-32602, "the requestState has been tampered with")
        given = params.get("inputResponses")
        given = given.items() if isinstance(given, dict) else ()
        self.answers = json.loads(earlier) | {k: v for k, v in given if isinstance(v, dict)}

    def request(self, question):
        raise Refusal(-32603, f"a server cannot send {question['method']} on a modern connection")

    def ask(self, **questions):
        if missing := {key: one for key, one in questions.items() if key not in self.answers}:
            raise NeedsInput(missing, signed(json.dumps(self.answers)))
        return [self.answers[key] for key in questions]

    def announce(self, what):
        for id, wanted in list(self.connection.listeners.items()):
            if wanted.get(f"{what}ListChanged"):
                params = {"_meta": {META + "subscriptionId": id}}
                send(method=f"notifications/{what}/list_changed", params=params)

    def start_task(self, work, *, required):
        if required:
            tasks.require(self.capabilities)
        return tasks.create(work) if tasks.is_declared(self.capabilities) else work(self)


class LegacyConnection:
    def __init__(self, knows_modern):
        self.knows_modern = knows_modern
        self.capabilities, self.level = {}, "info"
        self.ids, self.waiting = itertools.count(1), {}

    def result_of(self, id, method, params):
        if is_modern(params):
            # The Python SDK calls this an invalid request. To an older server it is just unknown.
            raise Refusal(-32600 if self.knows_modern else -32601, "this connection is legacy")
        match method:
            case "initialize":
                self.capabilities = params.get("capabilities", {})
                about = {"serverInfo": IDENTITY, "capabilities": CAPABILITIES}
                return {"protocolVersion": params["protocolVersion"], **about}
            case "logging/setLevel":
                self.level = params["level"]
                return {}
            case "ping" | "resources/subscribe" | "resources/unsubscribe":
                return {}
        return features.result_of(method, params, LegacyContext(self, params))


class ModernConnection:
    def __init__(self):
        self.listeners = {}

    def result_of(self, id, method, params):
        if method == "initialize":
            versions = {"supported": [MODERN], "requested": params.get("protocolVersion")}
            raise Refusal(-32022, "this connection is modern", versions)
        if not is_modern(params):
            raise Refusal(-32601, "this connection is modern")
        if method == "subscriptions/listen":
            return self._listen(id, params["notifications"])
        result = {"resultType": "complete", **self._payload_of(method, params)}
        if method.endswith(("/discover", "/list", "/read")):
            result |= {"ttlMs": 0, "cacheScope": "private"}
        return result

    def _payload_of(self, method, params):
        context = ModernContext(self, params)
        match method:
            case "server/discover":
                return {
                    "supportedVersions": [MODERN],
                    "capabilities": CAPABILITIES | {"extensions": {tasks.EXTENSION: {}}},
                    "_meta": {META + "serverInfo": IDENTITY},
                }
            case "tasks/get" | "tasks/update" | "tasks/cancel":
                return tasks.result_of(method, params, context.capabilities)
        try:
            return features.result_of(method, params, context)
        except NeedsInput as needs:
            asked, state = needs.args
            return {"resultType": "input_required", "inputRequests": asked, "requestState": state}

    def _listen(self, id, wanted):
        """The request stays open. Tasks can only be polled."""
        agreed = self.listeners[id] = {key: one for key, one in wanted.items() if key != "taskIds"}
        acknowledged = {"notifications": agreed, "_meta": {META + "subscriptionId": id}}
        send(method="notifications/subscriptions/acknowledged", params=acknowledged)


def answer(connection, id, method, params):
    try:
        if (result := connection.result_of(id, method, params)) is not None:
            send(id=id, result=result)
    except Refusal as refusal:
        send(id=id, error=refusal.error)


def open_connection(only_era, first_params):
    if only_era == "modern" or (only_era is None and is_modern(first_params)):
        return ModernConnection()
    return LegacyConnection(knows_modern=only_era is None)


def main(only_era=None):
    connection = None
    for line in sys.stdin:
        message = json.loads(line)
        method, params = message.get("method"), message.get("params", {})
        if method is None:
            connection.waiting.pop(message["id"]).put(message)
        elif "id" in message:
            connection = connection or open_connection(only_era, params)
            request = connection, message["id"], method, params
            # Only these can take long. The others take effect in the order in which they came.
            if method in ("tools/call", "prompts/get"):
                threading.Thread(target=answer, args=request, daemon=True).start()
            else:
                answer(*request)


main(*sys.argv[1:])
