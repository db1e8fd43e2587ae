"""The stdio server that the conformance suite's scenarios describe. Its argument is its era."""

import hmac
import itertools
import json
import os
import queue
import sys
import threading

import fixture_features as features

MODERN = sys.argv[1] == "modern"
META = "io.modelcontextprotocol/"
ABOUT = {
    "capabilities": {
        "tools": {"listChanged": True},
        "prompts": {"listChanged": True},
        "resources": {"subscribe": True},
        "logging": {},
        "completions": {},
    }
}
IDENTITY = {"name": "fixture", "version": "1"}
KEY = os.urandom(16)

lock, ids, waiting, listeners = threading.Lock(), itertools.count(1), {}, {}


class NeedsInput(Exception):
    pass


def send(**message):
    with lock:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def signed(text):
    return f"{text}.{hmac.new(KEY, text.encode(), 'sha256').hexdigest()}"


class Context:
    """What a tool or a prompt can do, the same in both eras."""

    def __init__(self, params):
        self.meta, self.arguments = params.get("_meta", {}), params.get("arguments", {})
        self.capabilities = self.meta.get(META + "clientCapabilities", {})
        self.state = params.get("requestState")
        earlier = (self.state or "{}.").rpartition(".")[0]
        if self.state is not None and self.state != signed(earlier):
            raise features.Refusal(-32602, "the requestState has been tampered with")
        given = params.get("inputResponses")
        given = given.items() if isinstance(given, dict) else ()
        self.answers = json.loads(earlier) | {k: v for k, v in given if isinstance(v, dict)}

    def ask(self, **questions):
        if not MODERN:
            for key, question in questions.items():
                waiting[id := next(ids)] = slot = queue.Queue()
                send(id=id, **question)
                self.answers[key] = slot.get()["result"]
        elif missing := {key: one for key, one in questions.items() if key not in self.answers}:
            raise NeedsInput(missing, signed(json.dumps(self.answers)))
        return [self.answers[key] for key in questions]

    def log(self, text):
        if not MODERN or META + "logLevel" in self.meta:
            send(method="notifications/message", params={"level": "info", "data": text})

    def progress(self, done):
        if "progressToken" in self.meta:
            params = {"progressToken": self.meta["progressToken"], "progress": done, "total": 100}
            send(method="notifications/progress", params=params)

    def announce(self, what):
        method = f"notifications/{what}/list_changed"
        if not MODERN:
            send(method=method)
        for id, wanted in listeners.items():
            if wanted.get(f"{what}ListChanged"):
                send(method=method, params={"_meta": {META + "subscriptionId": id}})


def result_of(id, method, params):
    if (META + "protocolVersion" in params.get("_meta", {})) != MODERN:
        raise features.Refusal(-32601, "Method not found")
    match method:
        case "initialize":
            return {"protocolVersion": params["protocolVersion"], "serverInfo": IDENTITY, **ABOUT}
        case "server/discover":
            meta = {META + "serverInfo": IDENTITY}
            return {"supportedVersions": ["2026-07-28"], "_meta": meta, **ABOUT}
        case "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe":
            return {}
        case "subscriptions/listen":
            agreed = listeners[id] = params["notifications"]
            acknowledged = {"notifications": agreed, "_meta": {META + "subscriptionId": id}}
            send(method="notifications/subscriptions/acknowledged", params=acknowledged)
            return None
    return features.result_of(method, params, Context(params))


def answer(id, method, params):
    try:
        if (result := result_of(id, method, params)) is not None:
            send(id=id, result={"resultType": "complete", **result} if MODERN else result)
    except NeedsInput as needs:
        requests, state = needs.args
        result = {"resultType": "input_required", "inputRequests": requests, "requestState": state}
        send(id=id, result=result)
    except features.Refusal as refusal:
        send(id=id, error=dict(zip(("code", "message", "data"), refusal.args, strict=False)))


for line in sys.stdin:
    message = json.loads(line)
    if "method" not in message:
        waiting.pop(message["id"]).put(message)
    elif "id" in message:
        request = message["id"], message["method"], message.get("params", {})
        threading.Thread(target=answer, args=request, daemon=True).start()
