"""A nursery for code that hosts call."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio


@asynccontextmanager
async def open_plain_nursery() -> AsyncIterator[trio.Nursery]:
    """A nursery from which a lone exception comes out as itself, not inside a group."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
        return
    except BaseExceptionGroup as group:
        errors = [one for one in group.exceptions if not isinstance(one, trio.Cancelled)]
        if len(errors) > 1:
            raise
        error = errors[0] if errors else group.exceptions[0]
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context  # raising it again has made the group its context
