"""Finding the errors that `restart.onError` names as signs of a broken server."""

from fnmatch import fnmatchcase
from typing import Final

from mcpsup.client.exchange import Exchange
from mcpsup.errors import ServerError
from mcpsup.protocol.codec import as_scalar, open_members
from mcpsup.protocol.messages import INVALID_PARAMS, METHOD_NOT_FOUND

# By these the server says that the fault is the caller's, and it often quotes the caller's words.
_BAD_INPUT: Final = (INVALID_PARAMS, METHOD_NOT_FOUND)


def error_texts(exchange: Exchange) -> list[str]:
    """An error's message, or the text blocks of an `isError` result. Any other answer has none."""
    if exchange.error is not None:
        return [exchange.error.message] if isinstance(exchange.error, ServerError) else []
    if not is_error_result(exchange):
        return []
    blocks = (open_members(block, ("type",)) for block in exchange.result["content"])
    return [as_scalar(block["text"]) for block in blocks if block["type"] == "text"]


def is_error_result(exchange: Exchange) -> bool:
    is_final = exchange.method == "tools/call" and "resultType" not in exchange.result
    return is_final and bool(exchange.result.get("isError"))


def matching_pattern(patterns: tuple[str, ...], exchange: Exchange) -> str | None:
    """The first pattern that matches the server's error: all of its text, or one block of it."""
    error = exchange.error
    if exchange.is_given_up or (isinstance(error, ServerError) and error.code in _BAD_INPUT):
        return None
    texts = [text.strip() for text in error_texts(exchange)]
    texts += ["\n".join(texts)] if len(texts) > 1 else []
    return next((one for one in patterns if any(_matches(one, text) for text in texts)), None)


def _matches(pattern: str, text: str) -> bool:
    """SDKs put words of their own in front of an error, so plain text may stand anywhere.

    fnmatch never backtracks past a "*", so the cost is linear in the text.
    """
    return fnmatchcase(text, pattern if {"*", "?"} & set(pattern) else f"*{pattern}*")
