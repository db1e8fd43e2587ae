"""A model on loopback that speaks OpenAI's Responses API and Gemini's, and notes what it gets."""

import itertools
import json
import uuid

ANSWER = "It is noon."


class Model:
    """Each turn of its script is a call, a list of calls, or a function that returns either.

    A call is a tool's name, or that and its arguments. None, or the script's end, is the answer.
    """

    def __init__(self):
        self.script, self.requests = [], []
        self.ids = (f"call_{number}" for number in itertools.count())

    def __call__(self, visit):
        self.requests.append(request := visit.message)
        turn = self.script.pop(0) if self.script else None
        turn = turn() if callable(turn) else turn
        calls = [
            (next(self.ids), *((one, {}) if isinstance(one, str) else one))
            for one in (turn if isinstance(turn, list) else filter(None, [turn]))
        ]
        visit.reply(200, as_gemini(calls) if "contents" in request else as_openai(calls))

    def offered(self, number=-1):
        """Pydantic AI adds a new tool to the input, so that the prompt's cache stays good."""
        request = self.requests[number]
        added = [tool for one in request.get("input", []) for tool in one.get("tools", [])]
        tools = [*request["tools"], *added]
        return [one["name"] for tool in tools for one in tool.get("functionDeclarations", [tool])]

    def results(self):
        """The tools' results in the last request, each as JSON text."""
        request = self.requests[-1]
        parts = [part for one in request.get("contents", []) for part in one["parts"]]
        found = [part["functionResponse"] for part in parts if "functionResponse" in part]
        found += [
            one for one in request.get("input", []) if one.get("type") == "function_call_output"
        ]
        return list(map(json.dumps, found))


def as_openai(calls):
    output = [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
        | {"arguments": json.dumps(arguments), "status": "completed"}
        for id, name, arguments in calls
    ]
    text = {"type": "output_text", "text": ANSWER, "annotations": []}
    message = {"type": "message", "id": "msg", "role": "assistant", "status": "completed"}
    about = {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": 1,
        "model": "gpt-5",
    }
    return about | {"status": "completed", "output": output or [message | {"content": [text]}]}


def as_gemini(calls):
    parts = [{"functionCall": {"id": id, "name": name, "args": args}} for id, name, args in calls]
    content = {"role": "model", "parts": parts or [{"text": ANSWER}]}
    return {"candidates": [{"content": content, "finishReason": "STOP"}]}
