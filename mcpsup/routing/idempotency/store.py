"""The keys in use, with the outcomes of their calls, within limits of number, bytes and age.

A record is small, and only its age removes it: when there is no room for one more, the new
call is refused. An outcome may be dropped earlier, but its record still says that the call ran.
The exception is a key that an adapter made up: no caller asked for it, so the oldest makes room.

Each record is charged to the client that made the call. A client may hold only as much as is still
free, so one alone gets half, and there is room for the next. Its outcomes displace only its own.
"""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Final

import trio
from msgspec import Struct, field

from mcpsup.errors import CallFailed, FailureKind, ServerError
from mcpsup.routing.idempotency import outcomes
from mcpsup.routing.idempotency.running_call import RunningCall
from mcpsup.supervision.caller import Client
from mcpsup.supervision.deadlines import Deadlines
from mcpsup.supervision.reply import Outcome, Restored

KEPT_FOR: Final = 3600  # seconds from the end of a call
MAX_KEYS: Final = 100_000
MAX_BYTES: Final = 64 * 2**20
MAX_OUTCOME_BYTES: Final = 16 * 2**20

# A key's digest, with the id of the one client that may use it, or None if any may.
ScopedKey = tuple[bytes, int | None]


class Record(Struct, eq=False):
    """One key's call, while it runs and after it has ended."""

    key: ScopedKey
    server: str
    call: bytes  # the digest of its tool and arguments
    payer: int | str
    is_automatic: bool = False  # an adapter made the key
    running: RunningCall | None = None
    has_ended: bool = False  # at least one round of it
    packed: bytes | None = None  # its outcome, while there is room for it
    failure: FailureKind | None = None  # if the outcome is not the server's
    notice: Restored | None = None  # of a restart before the call
    next_round: bytes | None = None  # if it asked for input: the digest of its `requestState`


class _Account(Struct):
    keys: int = 0
    size: int = 0
    kept: OrderedDict[Record, None] = field(default_factory=OrderedDict)  # oldest first
    automatic: OrderedDict[Record, None] = field(default_factory=OrderedDict)  # ended; likewise


class KeyStore:
    """Holds the records. Like the cache, it is shared and never waits."""

    def __init__(self, deadlines: Deadlines) -> None:
        self._deadlines = deadlines
        self._records: dict[ScopedKey, dict[str, Record]] = {}  # and then by server
        self._ended = OrderedDict[Record, float]()  # in the order in which they expire
        self._accounts: dict[int | str, _Account] = {}
        self._keys = self._size = 0
        self._has_timer = False

    def find(self, key: bytes, client: Client) -> Iterator[Record]:
        """Those with this key of which the client may know."""
        for owner in (client.id, None):
            for record in self._records.get((key, owner), {}).values():
                if client.sees(record.server) and client.endpoint in (None, record.server):
                    yield record

    def add(self, key: ScopedKey, server: str, call: bytes, client: Client) -> Record | None:
        """None if the client has its share of keys."""
        payer = client.name if client.anonymous else client.id
        account = self._accounts.get(payer) or _Account()
        while account.automatic and account.keys >= MAX_KEYS - self._keys:
            oldest = account.automatic.popitem(last=False)[0]
            if oldest.running is None:
                self._ended.pop(oldest, None)
                self._remove(oldest)
        if account.keys >= MAX_KEYS - self._keys:
            return None
        self._accounts[payer] = account
        account.keys += 1
        self._keys += 1
        record = self._records.setdefault(key, {})[server] = Record(key, server, call, payer)
        return record

    def keep(self, record: Record, outcome: Outcome) -> None:
        """Store the outcome of a call that may have run, in place of an earlier round's."""
        self._drop_outcome(record)
        record.has_ended = True
        if not isinstance(outcome, dict | ServerError):
            record.failure = outcome.kind if isinstance(outcome, CallFailed) else "outcome_unknown"
        self._ended[record] = trio.current_time() + KEPT_FOR
        self._ended.move_to_end(record)
        if record.is_automatic:
            self._accounts[record.payer].automatic[record] = None
        self._set_timer()
        try:
            packed = outcomes.pack(outcome)
        except (TypeError, MemoryError):
            return
        account, size = self._accounts[record.payer], len(packed)
        if size > min(MAX_OUTCOME_BYTES, MAX_BYTES - self._size + account.size):
            return
        while account.size + size > MAX_BYTES - self._size:
            self._drop_outcome(next(iter(account.kept)))
        record.packed, account.kept[record] = packed, None
        account.size += size
        self._size += size

    def outcome_of(self, record: Record) -> Outcome:
        """A fresh copy of what was kept, or else a failure that says what is known."""
        try:
            outcome = None if record.packed is None else outcomes.unpack(record.packed)
        except ValueError:
            outcome = None
        if outcome is None:
            message = (
                f"the call with this idempotency key {'may have' if record.failure else 'has'} "
                "run, and was not repeated. There was no room to keep its outcome, so check its "
                "effect."
            )
            return CallFailed(record.failure or "bad_reply", record.server, message)
        if record.failure is not None and isinstance(outcome, ServerError):
            return CallFailed(record.failure, record.server, outcome.message)
        return outcome

    def release(self, record: Record) -> None:
        """Its call did not run. That frees the key, unless an earlier round of it did."""
        if record not in self._ended:
            self._remove(record)

    def _remove(self, record: Record) -> None:
        self._drop_outcome(record)
        del self._records[record.key][record.server]
        if not self._records[record.key]:
            del self._records[record.key]
        self._keys -= 1
        account = self._accounts[record.payer]
        account.automatic.pop(record, None)
        account.keys -= 1
        if not account.keys:
            del self._accounts[record.payer]

    def _drop_outcome(self, record: Record) -> None:
        if record.packed is not None:
            account, size = self._accounts[record.payer], len(record.packed)
            del account.kept[record]
            account.size -= size
            self._size -= size
            record.packed = None

    def _set_timer(self) -> None:
        if self._ended and not self._has_timer:
            self._has_timer = True
            self._deadlines.add(next(iter(self._ended.values())), self._expire, None)

    def _expire(self, _: None) -> None:
        now, self._has_timer = trio.current_time(), False
        while self._ended and next(iter(self._ended.values())) <= now:
            record = self._ended.popitem(last=False)[0]
            if record.running is None:  # otherwise the end of that round decides
                self._remove(record)
        self._set_timer()
