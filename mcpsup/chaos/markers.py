"""The words that stand for `{id}` in a run's calls, and finding them again in a result."""

import base64
import contextlib
import re
import secrets
from collections import Counter
from typing import Final

from mcpsup.protocol.codec import Json, as_list, as_object, encode

PLACEHOLDER: Final = "{id}"


class Markers:
    """One run's markers, such as `m3f9c01ab7e42n0000017x` for call 17.

    They are letters and digits of one case, which no encoding, escaping or word splitting changes.
    The last letter keeps one from being part of another, and they sort in the order of the calls.
    """

    def __init__(self) -> None:
        # Not from the seed: a run that is repeated must not find the writes of the last one.
        self._prefix = f"m{secrets.token_hex(6)}n"
        self._pattern = re.compile(self._prefix.encode() + rb"(\d{7,12})x")

    def of(self, call: int) -> str:
        return f"{self._prefix}{call:07}x"

    def count_in(self, result: Json) -> Counter[int]:
        """How often each call's marker occurs, in any key or string, or in a resource's blob."""
        resources = (as_object(one).get("resource") for one in as_list(result.get("content")))
        texts = [encode(result), *(_decoded(as_object(one).get("blob")) for one in resources)]
        return Counter(int(call) for text in texts for call in self._pattern.findall(text.lower()))


def _decoded(blob: object) -> bytes:
    if isinstance(blob, str):
        with contextlib.suppress(ValueError):
            # Without its zero bytes, a marker in UTF-16 reads as one in any other encoding.
            return base64.b64decode(blob).replace(b"\0", b"")
    return b""
