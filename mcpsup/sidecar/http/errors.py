"""The two ways in which serving a request ends early."""

from collections.abc import Mapping


class RequestRefused(Exception):
    """A request is not run. Its client gets this status, and the message as a JSON-RPC error."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = dict(headers or {})


class ClientDisconnected(Exception):
    """The client has closed the connection, or stopped reading."""
