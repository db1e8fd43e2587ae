"""Which methods a host may send to a server as they are."""

from typing import Final

from mcpsup.protocol import methods
from mcpsup.text import quoted

_ORDINARY_WAYS: Final = {
    "tools/call": "call_tool",
    "tools/list": "list_tools",
    "prompts/get": "get_prompt",
    "prompts/list": "list_prompts",
    "resources/read": "read_resource",
    "resources/list": "list_resources",
    "resources/templates/list": "list_resource_templates",
    "resources/subscribe": "subscribe",
    "resources/unsubscribe": "unsubscribe",
    "completion/complete": "complete",
    "logging/setLevel": "set_log_level",
    "ping": "ping",
}


def check_method(method: str) -> None:
    """MCP's own methods, however they are spelt, would get past filters, overrides and the lock."""
    if not method.strip():
        raise ValueError("a method must not be empty")
    if method.startswith("notifications/"):
        raise ValueError(f"{quoted(method)} is a notification, which a server would not answer")
    if not methods.is_unknown(method):
        way = _ORDINARY_WAYS.get(method)
        advice = f"Use {way}()." if way else "request() is for a server's own methods."
        raise ValueError(f"{quoted(method)} is one of MCP's methods. {advice}")
