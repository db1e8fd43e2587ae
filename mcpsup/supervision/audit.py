"""The audit log: one JSON line for each call."""

import datetime
import time
from collections.abc import Callable
from typing import Final

from mcpsup.appending import Appender
from mcpsup.config.model import AuditConfig
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.supervision.call import Call
from mcpsup.supervision.events import CallEnded
from mcpsup.text import shorten

_VERSION: Final = 1
_SUBJECTS: Final = {"tools/call": "tool", "prompts/get": "prompt", "resources/read": "uri"}


class Audit:
    def __init__(self, config: AuditConfig, warn: Callable[[str], None]) -> None:
        self._config = config
        self.file = Appender(
            config.path,
            lambda trouble: warn(f"the audit log {trouble}"),
            lambda count: _line(time.time(), {"lost": count}),
        )

    def record(self, event: CallEnded, call: Call) -> None:
        if event.method not in _SUBJECTS:
            return
        fields = {
            "client": event.client,
            "client_id": call.client.id,
            "server": event.server,
            "method": event.method,
            _SUBJECTS[event.method]: shorten(event.target, 2048),
            "outcome": event.outcome,
            "duration": round(event.duration, 6),
            "attempts": event.attempts,
        }
        if self._config.arguments:
            fields["arguments"] = call.params.get("arguments", {})
        if self._config.output_chars:
            fields["output"] = shorten(_output(call), self._config.output_chars)
        try:
            self.file.append(_line(event.time, fields))
        except TypeError:  # a host's arguments that are not JSON, and so were never sent
            self.file.append(_line(event.time, fields | {"arguments": None}))


def _line(when: float, fields: Json) -> bytes:
    stamp = datetime.datetime.fromtimestamp(when, datetime.UTC).isoformat(timespec="milliseconds")
    line = codec.encode({"version": _VERSION, "time": stamp, **fields})
    for separator in "\x85\u2028\u2029":  # some readers would end the line there
        line = line.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return line


def _output(call: Call) -> str:
    if not isinstance(result := call.outcome, dict):
        return str(result)
    blocks = result.get("content") or result.get("contents") or []
    texts = [str(one["text"]) for one in blocks if "text" in as_object(one)]
    return "\n".join(texts) or codec.as_text(result)
