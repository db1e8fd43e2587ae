"""The examples in the docs, with the real packages, against a scripted model."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import alive, send, wait_for

PAGE = (Path(__file__).parents[2] / "docs/toolbox.md").read_text()
EXAMPLES = dict(re.findall(r"## With `?(.+?)`?\n\n```python\n(.*?)```", PAGE, re.DOTALL))


def as_openai(id, call, text):
    message = {"role": "assistant", "content": text}
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        message["tool_calls"] = [{"id": id, "type": "function", "function": function}]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if call else "stop"}
    return {"id": id, "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}


def as_anthropic(id, call, text):
    block = {"type": "text", "text": text}
    if call:
        block = {"type": "tool_use", "id": id, "name": call[0], "input": call[1]}
    return {"id": id, "type": "message", "role": "assistant", "content": [block]}


@pytest.mark.parametrize("example", ["openai", "anthropic"])
def test_a_conversation_outlives_its_server(example, bench, remote):
    calls, outputs = [("a__pid", {}), ("a__pid", {}), ("a__exit", {"status": 3}), None], []

    def model(visit):
        request, call = visit.message, calls.pop(0)
        assert "a__pid" in [one.get("function", one)["name"] for one in request["tools"]]
        last = request["messages"][-1]["content"]
        outputs.append(last if isinstance(last, str) else last[0]["content"])
        if len(outputs) == 2:
            send(outputs[1], signal.SIGKILL)
            wait_for(lambda: not alive(outputs[1]))
        form = as_anthropic if example == "anthropic" else as_openai
        visit.reply(200, form(f"id{len(outputs)}", call, None if call else "It is noon."))

    remote.usual = model
    bench.write(bench.config())
    for api in ("OPENAI", "ANTHROPIC"):
        bench.env |= {f"{api}_BASE_URL": remote.base, f"{api}_API_KEY": "scripted"}
    process = bench.spawn([sys.executable, "-c", EXAMPLES[example]], stdout=subprocess.PIPE)
    assert process.stdout.read() == b"It is noon.\n", bench.log.read_text()
    _, old, after_the_kill, after_a_crash = outputs
    new, notice = after_the_kill.split("\n")
    assert new != old and "restarted" in notice and "may have run" in after_a_crash
    assert process.wait() == 0 and not any(alive(one["pid"]) for one in bench.journal())
