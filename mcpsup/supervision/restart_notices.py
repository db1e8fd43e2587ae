"""Who has yet to be told that a server has restarted."""

import weakref
from collections.abc import Iterable

from mcpsup.supervision.caller import Conversation
from mcpsup.supervision.request import CallRequest


class RestartNotices:
    """The generation of one server that each conversation last knew.

    A conversation that has not used the server yet knows what its client knew, since a host may
    make a new toolbox for each turn.
    """

    def __init__(self, server: str) -> None:
        self._server = server
        self._known: weakref.WeakKeyDictionary[Conversation, int] = weakref.WeakKeyDictionary()

    def note_use(self, request: CallRequest, generation: int) -> None:
        for one in _parties(request):
            if one not in self._known:
                self._known[one] = self._last_known(request, generation)

    def tell(self, request: CallRequest, generation: int, *, assume_restart: bool = False) -> bool:
        """Whether there is a restart to tell of, which is so once for each conversation.

        With `assume_restart`, a client from another process is taken to have used an older one.
        """
        if (
            request.conversation is None
            and self._known.get(request.client.conversation) == generation
        ):
            return False
        first = 0 if assume_restart and request.client.revived else generation
        is_news = self._last_known(request, first) != generation
        for one in _parties(request):
            self._known[one] = generation
        return is_news

    def note_removal(self, running: Iterable[CallRequest]) -> None:
        """Should the server be added again, that is a restart to those who have used it."""
        for one in {*self._known, *(party for request in running for party in _parties(request))}:
            one.note_removal(self._server)

    def _last_known(self, request: CallRequest, otherwise: int) -> int:
        for one in _parties(request):
            if (known := self._known.get(one)) is not None:
                return known
            if self._server in one.removed_servers:
                return 0
        return otherwise


def _parties(request: CallRequest) -> tuple[Conversation, ...]:
    own = request.client.conversation
    return (own,) if request.conversation is None else (request.conversation, own)
