"""The names and attributes of spans, and what is kept out of them."""

import re
from collections.abc import Callable
from typing import Final

from msgspec import Struct
from opentelemetry.trace import Span, StatusCode

from mcpsup.addresses import origin
from mcpsup.config.model import ServerConfig
from mcpsup.errors import ServerError
from mcpsup.protocol import codec
from mcpsup.protocol.methods import METHODS
from mcpsup.protocol.revisions import PROMPTS, QUESTIONS, TOOLS, Kind
from mcpsup.supervision.reply import Reply
from mcpsup.text import printable, shorten

Attributes = dict[str, str | int | bool]

MAX_TEXT: Final = 512
MAX_CONTENT: Final = 16_384
OTHER: Final = "_OTHER"
NAME_KEYS: Final = {TOOLS: "gen_ai.tool.name", PROMPTS: "gen_ai.prompt.name"}
PIPE: Final[Attributes] = {"network.transport": "pipe"}

# A password may hold a bare "/", "?" or "@". Digits and a "/" after the colon are a port.
_USERINFO: Final = re.compile(r"(?<=://)(?:[^/:@]*+:(?!\d+/|//).*|[^/?#]*)@")
_BARE_USERINFO: Final = re.compile(r"^([\w+.-]++:)[^/@:]*+:[^/@]*+@")  # as in sip:me:word@host
_QUOTATION: Final = re.compile(r"(?<!could not start): | \(")
_URI: Final = re.compile(r'\b[\w+.-]{1,32}://[^\s"]+')


class Operation(Struct, frozen=True):
    """What a request asks for. A client may send any name, so few of them may name a span."""

    name: str
    labels: Attributes  # those that have few values, and so suit a histogram
    details: Attributes

    @classmethod
    def of(
        cls, method: str, kind: Kind | None = None, subject: str = "", *, is_listed: bool = False
    ) -> "Operation":
        """`subject` is the name of its tool or prompt, if it is about one."""
        name = method if method in METHODS or method in QUESTIONS else OTHER
        labels: Attributes = {"mcp.method.name": name}
        details: Attributes = {"mcp.method.name": text(method)}
        if method == "tools/call":
            labels["gen_ai.operation.name"] = "execute_tool"
        if kind is not None and kind in NAME_KEYS and subject:
            (labels if is_listed else details)[NAME_KEYS[kind]] = text(subject)
            name = f"{name} {text(subject)}" if is_listed else name
        return cls(name, labels, details)

    @property
    def attributes(self) -> Attributes:
        return self.labels | self.details


def text(value: str) -> str:
    """Someone else's text, short, and such that it can be encoded and shown."""
    return printable(shorten(value, MAX_TEXT))


def bare_uri(uri: str) -> str:
    """Without the parts that hold passwords, keys or data. It is not shortened yet."""
    if uri[:5].lower() == "data:":
        return "data:"
    uri = _BARE_USERINFO.sub(r"\1", _USERINFO.sub("", uri[:MAX_CONTENT]))
    return re.split(r"[?#;]", uri, maxsplit=1)[0]


def own_words(cause: str) -> str:
    """A failure's cause, up to where it may go on to quote the server or a tool's result."""
    end = _QUOTATION.search(cause)
    return _URI.sub(lambda found: bare_uri(found[0]), cause[: end.start()] if end else cause)


def content(value: object, redact: Callable[[str], str]) -> str:
    """Arguments, a result or an error's text. Secrets are masked before it is cut."""
    whole = value if isinstance(value, str) else codec.as_text(value)
    return printable(shorten(redact(whole[: 2 * MAX_CONTENT]), MAX_CONTENT))


def network_of(config: ServerConfig) -> Attributes:
    if not config.url:
        return PIPE
    protocol: Attributes = {"network.protocol.name": "http", "network.protocol.version": "1.1"}
    if config.type == "ws":
        protocol = {"network.protocol.name": "websocket"}
    found: Attributes = {"network.transport": "tcp", **protocol}
    if (where := origin(config.url)) is not None:
        found["server.address"] = text(where[1])
        found |= {"server.port": where[2]} if where[2] else {}
    return found


def error_code(code: object) -> Attributes:
    return {"error.type": text(str(code)), "rpc.response.status_code": text(str(code))}


def error_of(reply: Reply) -> Attributes:
    """Nothing, if it has a result."""
    if isinstance(reply.outcome, ServerError):
        return error_code(reply.outcome.code)
    return {} if (verdict := reply.verdict) == "ok" else {"error.type": verdict}


def finish(span: Span, attributes: Attributes, description: str | None = None) -> None:
    span.set_attributes(attributes)
    if "error.type" in attributes:
        span.set_status(StatusCode.ERROR, description)
    span.end()
