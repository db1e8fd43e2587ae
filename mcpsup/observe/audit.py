"""The audit log: one JSON line for each call."""

import datetime
import itertools
import time
from collections.abc import Callable
from typing import Final

import trio

from mcpsup.appender import Appender
from mcpsup.auth import fetched_secrets
from mcpsup.config.model import AuditConfig
from mcpsup.observe.events import CallEnded
from mcpsup.protocol import codec, methods
from mcpsup.protocol.codec import Json, open_members
from mcpsup.text import shorten

_VERSION: Final = 1


class Audit:
    """Writes each call that has ended to the audit log, if one is configured."""

    def __init__(self, nursery: trio.Nursery, warn: Callable[[str], None]) -> None:
        self._nursery = nursery
        self._warn = warn
        self._config: AuditConfig | None = None
        self._file: Appender | None = None

    def configure(self, config: AuditConfig | None) -> None:
        """None closes the log."""
        old, self._config = self._config, config
        if (old and old.path) == (config and config.path):
            return
        if self._file is not None:
            self._file.close()
        self._file = None
        if config is not None:
            self._file = Appender(
                config.path,
                lambda trouble: self._warn(f"the audit log {trouble}"),
                lambda count: _line(time.time(), {"lost": count}),
            )
            self._nursery.start_soon(self._file.run)

    @property
    def is_on(self) -> bool:
        return self._file is not None

    def record(
        self,
        event: CallEnded,
        client: int,
        params: Json,
        outcome: object,
        *,
        is_secret: bool = False,
    ) -> None:
        """`client` is the caller's id, and `outcome` a result or an exception.

        With `is_secret`, its arguments are left out, and so is its output, which may echo them.
        """
        method = methods.lookup(event.method)
        if self._config is None or self._file is None or not (method.is_use and method.routed_by):
            return
        subject = "uri" if method.routed_by.key == "uri" else method.routed_by.noun
        fields = {
            "client": event.client,
            "client_id": client,
            "server": event.server,
            "method": event.method,
            subject: _shown(event.target, 2048),
            "outcome": event.outcome,
            "duration": round(event.duration, 6),
            "attempts": event.attempts,
        }
        if self._config.arguments and not is_secret:
            fields["arguments"] = params.get("arguments", {})
        if self._config.output_chars and not is_secret:
            fields["output"] = _output(outcome, self._config.output_chars)
        try:
            if "arguments" in fields and fetched_secrets.every():
                fields["arguments"] = _masked(fields["arguments"])
            self._file.append(_line(event.time, fields))
        except TypeError:  # a host's arguments that are not JSON, and so were never sent
            self._file.append(_line(event.time, fields | {"arguments": None}))


def _line(when: float, fields: Json) -> bytes:
    stamp = datetime.datetime.fromtimestamp(when, datetime.UTC).isoformat(timespec="milliseconds")
    line = codec.encode({"version": _VERSION, "time": stamp, **fields})
    for separator in "\x85\u2028\u2029":  # some readers would end the line there
        line = line.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return line


def _output(result: object, limit: int) -> str:
    if not isinstance(result, dict):
        return _shown(str(result), limit)
    blocks = codec.as_list(result.get("content") or result.get("contents"))
    texts = (codec.as_scalar(open_members(block).get("text")) for block in blocks)
    # Each text adds at least its line break, so no more than these can show.
    text = "\n".join(itertools.islice((one for one in texts if isinstance(one, str)), limit + 2))
    return _shown(text or codec.as_text(result), limit)


def _masked(arguments: object) -> object:
    """Those without a secret stay as they came, to the last digit."""
    plain = codec.plain(arguments)
    return arguments if (masked := fetched_secrets.mask_within(plain)) == plain else masked


def _shown(text: str, limit: int) -> str:
    """Masked before it is cut, with room for the rest of a secret that the cut would halve."""
    return shorten(fetched_secrets.mask(text[: limit + 1024]), limit)
