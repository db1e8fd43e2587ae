"""The ids of our server-sent events, which a client sends back in `Last-Event-ID`.

An id is `session.stream.number.rest`. `rest` says what was still to come after that event, so that
a process which no longer has the stream, or never had it, can still give the right answer.
"""

import base64
import re
from collections.abc import Sequence
from typing import Final

import attrs

from mcpsup.protocol import codec, messages
from mcpsup.protocol.messages import RequestId

# Values of `rest`. Any other is a list of request ids, as JSON in base64.
NOTHING: Final = "end"
UNSOLICITED: Final = "get"  # whatever belongs to no request
UNNAMED_ANSWERS: Final = "post"  # to requests whose ids are too long to repeat in each event

_LONGEST_IDS: Final = 192
_ID: Final = re.compile(r"([\w-]+)\.([\w-]+)\.([0-9]{1,18})\.([\w-]{1,256})", re.ASCII)


@attrs.frozen
class EventId:
    session: str
    stream: str
    number: int
    rest: str

    def __str__(self) -> str:
        return f"{self.session}.{self.stream}.{self.number}.{self.rest}"

    @classmethod
    def parse(cls, text: str) -> "EventId | None":
        found = _ID.fullmatch(text)
        return cls(found[1], found[2], int(found[3]), found[4]) if found else None

    @property
    def unanswered(self) -> list[RequestId]:
        """The requests whose answers were still to come, as far as the id names them."""
        try:
            named = codec.decode(base64.urlsafe_b64decode(self.rest + "=="))
        except ValueError:
            return []
        return [id for one in codec.as_list(named, 100) if (id := messages.as_id(one)) is not None]


def answers_to(requests: Sequence[RequestId]) -> str:
    """The `rest` of a stream that ends with the answers to these requests."""
    named = codec.encode(list(requests))
    if len(named) > _LONGEST_IDS:
        return UNNAMED_ANSWERS
    return base64.urlsafe_b64encode(named).rstrip(b"=").decode()
