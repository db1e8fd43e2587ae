"""The kinds of fault, and what they are injected into."""

from typing import Final, Protocol

FAULTS: Final = ("kill", "freeze", "delay", "cut", "tear", "pollute", "slow", "slice")
FATAL: Final = ("kill", "freeze", "cut", "tear")  # to a local server
SUDDEN: Final = ("kill", "freeze", "tear")  # those of them that leave it no time to save
THROTTLING: Final = ("slow", "slice")

# What servers really print by mistake, and answers that nobody waits for.
JUNK: Final = (
    b"Server listening on stdio...",
    b'{"level": "info", "id": 7, "msg": "a log record"}',
    b'{"jsonrpc": "2.0", "id": 999999999, "result": {"content": []}}',
    b'{"jsonrpc": "2.0", "id": null, "error": {"code": -32700, "message": "Parse error"}}',
    b'{"jsonrpc": "2.0", "method": "notifications/unheard_of"}',
    b'{"unfinished": [',
    b"\xff\xfe\x1b[2J\x00",
)


class FaultTarget(Protocol):
    """What a fault is injected into: a server's process, or the proxy in front of it."""

    async def inject(self, fault: str, seconds: float) -> None:
        """Inject a fault, and return once it has taken effect. A passing one lasts `seconds`."""
