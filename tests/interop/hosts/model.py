"""A scripted model for four APIs. It calls every test tool that it is offered, once, and stops."""

import json
import re
from http.server import BaseHTTPRequestHandler

WANTED = re.compile(r"files.*(echo|write)$|git.*pid$|memory.*folder$")


def offered(tools, namespace=None):
    for tool in tools:
        if inner := tool.get("functionDeclarations") or tool.get("tools"):
            yield from offered(inner, tool.get("name"))
        elif WANTED.search(f"{namespace}{(name := tool.get('function', tool).get('name'))}"):
            yield namespace, name


def anthropic(calls):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    blocks = [{"type": "tool_use", "id": id, "name": name, "input": {}} for id, _, name in calls]
    for index, block in enumerate(blocks or [{"type": "text", "text": "done"}]):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": "tool_use" if calls else "end_turn"}
    yield {"type": "message_delta", "delta": delta, "usage": usage}
    yield {"type": "message_stop"}


def responses(calls):
    items = [
        {"type": "function_call", "call_id": id, "namespace": ns, "name": name, "arguments": "{}"}
        for id, ns, name in calls
    ]
    text = [{"type": "output_text", "text": "done"}]
    for item in items or [{"type": "message", "role": "assistant", "content": text}]:
        yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": "r"}}


def chat(calls):
    listed = [
        {"index": n, "id": id, "type": "function", "function": {"name": name, "arguments": "{}"}}
        for n, (id, _, name) in enumerate(calls)
    ]
    delta = {"role": "assistant"} | ({"tool_calls": listed} if calls else {"content": "done"})
    choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if calls else "stop"}
    yield {"id": "c", "object": "chat.completion.chunk", "model": "m", "choices": [choice]}


def gemini(calls):
    parts = [{"functionCall": {"name": name, "args": {}}} for *_, name in calls]
    content = {"role": "model", "parts": parts or [{"text": "done"}]}
    yield {"candidates": [{"content": content, "finishReason": "STOP"}]}


APIS = {"messages": anthropic, "responses": responses, "chat": chat, "models": gemini}


class Model(BaseHTTPRequestHandler):
    """One call a turn, with `write` last, since a host may end its run at a refusal."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        tools = set(offered(request.get("tools", []))) - self.server.called
        chosen = sorted(tools, key=lambda tool: (tool[1].endswith("write"), tool[1]))[:1]
        self.server.called.update(chosen)
        calls = [(f"call_{len(self.server.called)}", *tool) for tool in chosen]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in next(api for word, api in APIS.items() if word in self.path)(calls):
            kind = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{kind}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass
