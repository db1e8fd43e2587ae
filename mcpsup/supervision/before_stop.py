"""Calling a server's `beforeStop` tool."""

from typing import Final

import trio

from mcpsup.client.connection import Connection
from mcpsup.errors import ServerError
from mcpsup.text import quoted, seconds
from mcpsup.transports.base import Unanswered

BEFORE_STOP_WAIT: Final = 10


async def call_before_stop(connection: Connection, tool: str) -> None:
    """The stop goes on whatever comes of it."""
    problem: str | None = f"gave no answer in {seconds(BEFORE_STOP_WAIT)}"
    with trio.move_on_after(BEFORE_STOP_WAIT):
        try:
            result = await connection.request("tools/call", {"name": tool, "arguments": {}})
            problem = "reported an error" if result.get("isError") else None
        except (ServerError, Unanswered) as error:
            problem = f"failed: {error}"
    if problem:
        connection.warn(f"the beforeStop tool {quoted(tool)} {problem}")
