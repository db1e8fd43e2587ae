"""Everything that mcpsup writes, to a client and to a server, against the official SDK's types."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from mcp_types import methods

from tests.support.processes import MCPSUP, META, Host

MODERN = "2026-07-28"
FIXTURE = str(Path(__file__).parents[1] / "conformance" / "fixture_server.py")
URI = "test://watched-resource"
CAPABILITIES = {"elicitation": {}, "sampling": {}, "roots": {}}
ANSWERS = {
    "elicitation/create": {"action": "decline"},
    "sampling/createMessage": {
        "role": "assistant",
        "content": {"type": "text", "text": "t"},
        "model": "m",
    },
    "roots/list": {"roots": []},
}
TOOLS = """
    audio_content multiple_content_types error_handling tool_with_logging tool_with_progress
    input_required_result_multiple_inputs trigger_tool_change
"""
REQUESTS = [
    *[(f"{kind}/list", {}) for kind in ("tools", "prompts", "resources", "resources/templates")],
    *[("tools/call", {"name": f"a__test_{name}"}) for name in TOOLS.split()],
    ("prompts/get", {"name": "a__test_prompt_with_image"}),
    ("resources/read", {"uri": URI}),
    (
        "completion/complete",
        {
            "ref": {"type": "ref/prompt", "name": "a__test_simple_prompt"},
            "argument": {"name": "n", "value": ""},
        },
    ),
    ("tools/list", {}),
]


class Judge(Host):
    """A client that validates all that it is sent."""

    def ask(self, method, params):
        meta = {"progressToken": "p"}
        if self.revision == MODERN:
            meta |= {
                META + "protocolVersion": MODERN,
                META + "clientCapabilities": CAPABILITIES,
                META + "logLevel": "info",
            }
        id = self.start(method, **params, _meta=meta)
        while "method" in (message := self.next()):
            self.others.append(message["method"])
            if "id" in message:
                methods.parse_server_request(message["method"], self.revision, message["params"])
                self.write(
                    json.dumps({"id": message["id"], "result": ANSWERS[message["method"]]}).encode()
                )
            else:
                methods.parse_server_notification(
                    message["method"], self.revision, message.get("params")
                )
                if message["method"].endswith("acknowledged"):
                    return
        assert (message["jsonrpc"], message["id"]) == ("2.0", id)
        methods.validate_server_result(method, self.revision, result := message["result"])
        if result.get("resultType") == "input_required":
            answers = {key: ANSWERS[one["method"]] for key, one in result["inputRequests"].items()}
            self.ask(
                method,
                {**params, "inputResponses": answers, "requestState": result["requestState"]},
            )


@pytest.mark.parametrize("revision", ["2025-06-18", "2025-11-25", MODERN])
def test_messages_fit_the_revision_of_whoever_gets_them(bench, revision, modern):
    server = shlex.join([sys.executable, FIXTURE, "modern" if modern else "legacy"])
    entry = {
        "command": "sh",
        "args": ["-c", f"tee sent | {server}"],
        "protocol": "modern" if modern else "legacy",
    }
    command = [*MCPSUP, "serve", "-c", bench.write({"mcpServers": {"a": entry}})]
    judge = Judge(bench.spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE), modern=False)
    judge.revision = revision
    if revision == MODERN:
        wanted = {"toolsListChanged": True, "resourceSubscriptions": [URI]}
        opening = [("server/discover", {}), ("subscriptions/listen", {"notifications": wanted})]
    else:
        hello = {"protocolVersion": revision, "capabilities": CAPABILITIES}
        opening = [
            ("initialize", hello),
            ("logging/setLevel", {"level": "info"}),
            ("resources/subscribe", {"uri": URI}),
        ]
    for method, params in opening + REQUESTS:
        judge.ask(method, params)
    judge.process.stdin.close()
    judge.process.wait(20)
    assert {
        f"notifications/{name}" for name in ("message", "progress", "tools/list_changed")
    } <= set(judge.others)

    theirs = MODERN if modern else "2025-11-25"
    sent = [json.loads(line) for line in (bench.folder / "sent").read_text().splitlines()]
    assert len(sent) > len(REQUESTS)
    for message in sent:
        assert message["jsonrpc"] == "2.0"
        if "method" in message:
            validate = (
                methods.validate_client_request
                if "id" in message
                else methods.validate_client_notification
            )
            validate(message["method"], theirs, message.get("params"))
