"""Telling whether two calls ask for the same, without keeping what they ask for."""

import decimal
import hashlib
import json

from msgspec import Raw

from mcpsup.protocol import codec

_EXACT_INTEGERS = 2**53


def digest(value: object) -> bytes:
    """The same for equal JSON values, whatever their member order, spacing and escapes.

    Raises TypeError if JSON cannot hold the value, and ValueError if memory cannot.
    """
    text = json.dumps(codec.plain(value, exact=True), sort_keys=True, default=_number)
    return hashlib.sha256(text.encode()).digest()


def _number(raw: Raw) -> object:
    """`1.0` is `1`, and `1.50` is `1.5`. What no float can hold is compared digit by digit."""
    text = bytes(raw).decode()
    nearest = float(text)
    try:
        is_exact = decimal.Decimal(text) == decimal.Decimal(repr(nearest))
    except decimal.InvalidOperation:
        is_exact = False
    if not is_exact:
        return {"\0number": text}
    return int(nearest) if nearest.is_integer() and abs(nearest) <= _EXACT_INTEGERS else nearest
