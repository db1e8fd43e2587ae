"""Reading a whole list from a server, page by page, and hearing when it changes."""

import math
from typing import Final

import trio
from msgspec import Struct, field

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import BadReply, Exchange
from mcpsup.errors import ServerError
from mcpsup.protocol import codec, repair
from mcpsup.protocol.codec import Json
from mcpsup.protocol.messages import METHOD_NOT_FOUND
from mcpsup.protocol.revisions import TOOLS, Kind
from mcpsup.text import count

MAX_PAGES: Final = 5_000
MAX_ITEMS: Final = 100_000
MAX_BYTES: Final = 64 * 2**20


class Listing(Struct):
    items: dict[str, Json] = field(default_factory=dict)
    ttl: float = math.inf
    warnings: list[str] = field(default_factory=list)


async def read_listing(connection: Connection, kind: Kind) -> Listing:
    """Raises ServerError or Unanswered if it cannot be read whole."""
    listing = Listing()
    cursors: set[str] = set()
    params: Json = {}
    size = skipped = 0
    while True:
        # An empty cursor is a cursor, but some servers mean the end by it. Asked for that page,
        # they refuse, or begin again.
        may_have_ended = params.get("cursor") == ""
        try:
            page = await connection.request(kind.method, params)
        except ServerError as error:
            if error.code == METHOD_NOT_FOUND and not params:
                return listing
            if may_have_ended:
                break
            raise
        try:
            skipped += _add_page(listing, kind, page, connection.note_mended)
        except (ValueError, MemoryError):
            raise BadReply(codec.TOO_WIDE) from None
        size += len(codec.encode(page))
        cursor = codec.plain(page.get("nextCursor"))
        if (not cursor and cursor != "") or (may_have_ended and str(cursor) in cursors):
            break
        if trouble := _runaway(str(cursor), cursors, len(listing.items), size):
            kept = count(len(listing.items), kind.noun)
            listing.warnings.append(f"{kind.method} {trouble}; keeping the first {kept}")
            break
        cursors.add(str(cursor))
        params = {"cursor": cursor}
    if kind is TOOLS:
        listing.items = connection.transport.accept_tools(listing.items)
    if skipped:
        listing.warnings.append(f'skipped {count(skipped, kind.noun)} without a "{kind.key}"')
    return listing


def _add_page(listing: Listing, kind: Kind, page: Json, note: repair.Note) -> int:
    """Add a page's items, each once, and return how many were unusable."""
    values = codec.as_list(given := page.get(kind.field))
    if codec.kind_of(given) is not list and not codec.is_empty(given):
        raise BadReply(f'its "{kind.field}" is not a list')
    if (ttl := codec.as_number(page.get("ttlMs"))) is not None:
        listing.ttl = min(listing.ttl, max(0, min(ttl, 10**12)) / 1000)
    room = MAX_ITEMS - len(listing.items)
    if len(values) > room:
        listing.warnings.append(
            f"{kind.method} goes past {MAX_ITEMS:,} items; the rest is left out"
        )
    items = [repair.item(kind, value, note) for value in values[:room]]
    for item in filter(None, items):
        listing.items.setdefault(item[kind.key], item)
    return items.count(None)


def _runaway(cursor: str, seen: set[str], items: int, size: int) -> str | None:
    if cursor in seen:
        return "repeats a cursor"
    if len(seen) + 1 >= MAX_PAGES:
        return f"goes past {MAX_PAGES:,} pages"
    if items >= MAX_ITEMS or size > MAX_BYTES:
        return f"goes past {MAX_ITEMS:,} items or {MAX_BYTES >> 20} MiB"
    return None


async def listen(connection: Connection, wanted: Json) -> None:
    """Have these notifications delivered until cancelled. Returns if the server ends that.

    A legacy server sends them unasked, and never ends it.
    """
    if not connection.modern or not wanted:
        await trio.sleep_forever()
    ended = trio.Event()
    exchange = Exchange("subscriptions/listen", {"notifications": wanted}, lambda _: ended.set())
    connection.start(exchange)
    await ended.wait()
