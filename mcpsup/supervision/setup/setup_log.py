"""The calls of `restoreTools` that a server's processes are to have run, kept in memory only."""

import bisect
import math
import weakref
from collections.abc import Callable
from typing import Final
from urllib.parse import urlsplit

import trio
from msgspec import Struct
from msgspec.structs import replace

from mcpsup.config.model import ServerConfig
from mcpsup.supervision.caller import Conversation
from mcpsup.supervision.request import CallRequest
from mcpsup.supervision.setup.setup_secrets import SetupSecrets

MAX_CALLS: Final = 64
MAX_BYTES: Final = 2**20  # of the arguments of them all
# A fault may pass, but an expired code never will, and a wrong password may lock its account.
MAX_FAILURES: Final = 3


class Recipient(Struct, frozen=True):
    """The server that a call was meant for. Its next release may have the call, but no other."""

    origin: tuple[str, str] | None  # of a remote one
    is_stateful: bool
    file: object
    command: tuple[str, ...]

    @classmethod
    def of(cls, config: ServerConfig) -> "Recipient":
        origin = None if config.command else urlsplit(config.url)[:2]
        return cls(origin, config.stateful, config.file, (config.command, *config.args))

    def is_same(self, other: "Recipient") -> bool:
        """Another file, such as another project's, may use the name for another program."""
        is_same_entry = self.file == other.file or self.command == other.command
        return (self.origin, self.is_stateful) == (
            other.origin,
            other.is_stateful,
        ) and is_same_entry


class Loss:
    """Why a call cannot be made again, and who has been told."""

    def __init__(self, cause: str, users: weakref.WeakSet[Conversation]) -> None:
        self.cause = cause
        self._told_at = weakref.WeakKeyDictionary((one, math.inf) for one in users)
        self._first_told_at = math.inf

    def is_news_to(self, request: CallRequest) -> bool:
        """Whether it was made before its caller was told. A newcomer is told only if nobody was."""
        times = (self._told_at.get(one) for one in request.conversations)
        return request.created < next(
            (one for one in times if one is not None), self._first_told_at
        )

    def note_told(self, request: CallRequest) -> None:
        now = trio.current_time()
        self._first_told_at = min(self._first_told_at, now)
        for one in request.conversations:
            self._told_at[one] = min(self._told_at.get(one, now), now)


class RememberedCall(Struct, eq=False):
    """The latest successful call of one tool. A row of a `SetupLog`, which alone changes it."""

    tool: str
    arguments: bytes | None  # as JSON; None once it is not to be made again
    recipient: Recipient
    sent_at: float
    duration: float
    asked: bool  # the server asked its caller a question
    caller: weakref.ref[Conversation]
    failures: int = 0  # in a row
    loss: Loss | None = None  # if it was given up against the user's will

    def __repr__(self) -> str:
        return f"RememberedCall({self.tool!r})"


class SetupLog:
    """The remembered calls, in the order in which they were made.

    Any number of workers may share one. Each follows it, and runs what it lacks. A call that has
    been given up stays without its arguments, so that later processes can say what they lack.
    """

    def __init__(self) -> None:
        self.calls: list[RememberedCall] = []
        self.version = 0  # rises with each call that is recorded
        self.secrets = SetupSecrets(lambda: [one.arguments for one in self.calls if one.arguments])
        self._users = weakref.WeakSet[Conversation]()
        self._followers: dict[Callable[[], None], None] = {}
        self._branches = weakref.WeakKeyDictionary[Conversation, SetupLog]()

    def branch(self, client: Conversation) -> "SetupLog":
        """For a client that gets a session of its own, and may have relied on this log so far.

        So it is when a remote server that kept no sessions begins to, or is met in its other era.
        The client keeps its own calls, and is told that it has lost the others'.
        """
        log = self._branches[client] = SetupLog()
        if client in self._users:
            log._users.add(client)
            log.calls = [replace(one) for one in self.calls]
            for call in (one for one in log.calls if one.arguments and one.caller() is not client):
                log._lose(call, "another client made it, and each now has a session of its own")
        return log

    def follow(self, on_record: Callable[[], None]) -> None:
        self._followers[on_record] = None

    def unfollow(self, on_record: Callable[[], None]) -> None:
        self._followers.pop(on_record, None)

    def note_user(self, request: CallRequest) -> None:
        """Its caller relies on the setup from now on."""
        self._users.update(request.conversations)

    def record(self, call: RememberedCall) -> None:
        """It replaces any earlier call of its tool. Past a limit, the oldest calls give way."""
        if (caller := call.caller()) and (branch := self._branches.get(caller)):
            branch.record(replace(call))  # it was made before its caller had a session
        self.calls = [one for one in self.calls if one.tool != call.tool]
        bisect.insort(self.calls, call, key=lambda one: one.sent_at)
        if len(call.arguments or b"") > MAX_BYTES:
            self._lose(call, "its arguments were too large to keep")
        kept = [one for one in self.calls if one.arguments is not None]
        while len(kept) > MAX_CALLS or sum(len(one.arguments or b"") for one in kept) > MAX_BYTES:
            self._lose(kept.pop(0), "there were too many setup calls to keep")
        for old in [one for one in self.calls if one.arguments is None][:-MAX_CALLS]:
            self.calls.remove(old)
        self.version += 1
        self.secrets.note_change()
        for on_record in list(self._followers):
            on_record()

    def note_success(self, call: RememberedCall) -> None:
        call.failures = 0

    def note_failure(self, call: RememberedCall, *, is_final: bool) -> bool:
        """True if it is given up."""
        call.failures += 1
        if call.arguments is not None and (is_final or call.failures >= MAX_FAILURES):
            self._lose(call, "it failed on the new process")
        return call.arguments is None

    def withdraw(self, call: RememberedCall) -> None:
        """The config no longer lets it be made."""
        call.arguments = call.loss = None

    def forget(self, call: RememberedCall) -> None:
        """Its tool no longer counts as setup."""
        self.calls.remove(call)

    def _lose(self, call: RememberedCall, cause: str) -> None:
        call.arguments, call.loss = None, Loss(cause, self._users)
