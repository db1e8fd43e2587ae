"""The exceptions that mcpsup raises."""

from typing import Any, Final, Literal, get_args

FailureKind = Literal[
    "unavailable",
    "overloaded",
    "needs_auth",
    "state_lost",
    "timeout",
    "outcome_unknown",
    "bad_reply",
]

FAILURE_KINDS: Final = frozenset(get_args(FailureKind))
_MAY_HAVE_RUN: Final = frozenset({"timeout", "outcome_unknown", "bad_reply"})


class Error(Exception):
    """The base of every exception that mcpsup raises."""


class CallFailed(Error):
    """A call ended without an answer from its server."""

    def __init__(self, kind: FailureKind, server: str, message: str) -> None:
        super().__init__(kind, server, message)
        self.kind = kind
        self.server = server
        self.message = message

    @property
    def may_have_run(self) -> bool:
        """False only when the server provably never saw the call."""
        return self.kind in _MAY_HAVE_RUN

    def __str__(self) -> str:
        return f"{self.server}: {self.message}"


class ServerError(Error):
    """A JSON-RPC error, as its sender wrote it."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(code, message, data)
        self.code = code
        self.message = message
        self.data = data

    def __str__(self) -> str:
        return f"{self.message} (error {self.code})"


class NotFound(Error):
    """There is no server, tool, prompt or resource of that name."""


class Declined(Error):
    """A toolbox's `approve` did not allow the call. It is found in an outcome, and never raised."""


class ConfigError(Error):
    """A config, or an entry in one, cannot be used."""


class LoginFailed(Error):
    """A login did not end in a token."""


class Closed(Error):
    """The supervisor has been closed."""

    def __init__(self, message: str = "the supervisor is closed") -> None:
        super().__init__(message)
