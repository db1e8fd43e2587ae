"""A model for four APIs, on loopback. It says what the test tells it to."""

import json
import queue
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Tool(NamedTuple):
    """A tool as a host offers it. Only the Responses API has namespaces."""

    namespace: str | None
    name: str

    def __str__(self):
        return f"{self.namespace or ''}{self.name}"


class Call(NamedTuple):
    id: str
    tool: Tool
    arguments: dict


def offered(tools, namespace=None):
    for tool in tools:
        if inner := tool.get("functionDeclarations") or tool.get("tools"):
            yield from offered(inner, tool.get("name"))
        elif name := tool.get("function", tool).get("name"):
            yield Tool(namespace, name)


def results(part):
    """The tool results in a conversation of any of the APIs, as JSON."""
    if isinstance(part, list):
        for one in part:
            yield from results(one)
    elif isinstance(part, dict):
        is_typed = part.get("type") in ("tool_result", "function_call_output")
        if is_typed or part.get("role") == "tool" or "functionResponse" in part:
            yield json.dumps(part)
        else:
            yield from results(list(part.values()))


def anthropic(call):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": call.id if call else "m", "type": "message", "role": "assistant"}
    yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    if call:
        block = {"type": "tool_use", "id": call.id, "name": call.tool.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "done"}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    stop = {"stop_reason": "tool_use" if call else "end_turn"}
    yield {"type": "message_delta", "delta": stop, "usage": usage}
    yield {"type": "message_stop"}


def responses(call):
    if call:
        item = {"type": "function_call", "call_id": call.id, **call.tool._asdict()}
        item["arguments"] = json.dumps(call.arguments)
    else:
        content = [{"type": "output_text", "text": "done"}]
        item = {"type": "message", "role": "assistant", "content": content}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": "r"}}


def chat(call):
    if call:
        function = {"name": call.tool.name, "arguments": json.dumps(call.arguments)}
        said = {
            "tool_calls": [{"index": 0, "id": call.id, "type": "function", "function": function}]
        }
    else:
        said = {"content": "done"}
    choice = {"index": 0, "delta": {"role": "assistant", **said}}
    choice["finish_reason"] = "tool_calls" if call else "stop"
    yield {"id": "c", "object": "chat.completion.chunk", "model": "m", "choices": [choice]}


def gemini(call):
    if call:
        part = {"functionCall": {"name": call.tool.name, "args": call.arguments}}
    else:
        part = {"text": "done"}
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


APIS = {"messages": anthropic, "responses": responses, "chat": chat, "models": gemini}


class Prompt:
    """One request of a host. It waits until `reply` gets a `Call`, or None to end the turn."""

    def __init__(self, body):
        self.tools = list(offered(body.pop("tools", [])))
        self.results = list(results(body))
        self.reply = queue.Queue()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        prompt = Prompt(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        call = None
        if prompt.tools:  # or else it is beside the conversation, such as a request for a title
            self.server.prompts.put(prompt)
            call = prompt.reply.get()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in next(api for word, api in APIS.items() if word in self.path)(call):
            kind = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{kind}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


class Model(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.prompts = queue.Queue()
