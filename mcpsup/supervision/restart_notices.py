"""Who has yet to be told that a server has restarted."""

import weakref
from collections.abc import Iterable

from mcpsup.supervision.caller import Conversation
from mcpsup.supervision.reply import Restored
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
        for one in request.conversations:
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
        is_news = self._last_known(request, first) < generation
        for one in request.conversations:  # a replaced process may answer after its successor
            self._known[one] = max(generation, self._known.get(one, 0))
        return is_news

    def has_lost_state(
        self, request: CallRequest, generation: int, restored: Restored, *, remembers: bool
    ) -> bool:
        """Whether a `stateful` server is to refuse this call. If not, its result has any notice.

        What a server `remembers` for a client is gone if that client knew another child of it.
        """
        known = self._last_known(request, 0 if request.client.revived else generation)
        if restored.tools and not restored.missing and not (known == 0 and remembers):
            self.note_use(request, known)
            return False
        return self.tell(request, generation, assume_restart=True)

    def note_removal(self, running: Iterable[CallRequest]) -> None:
        """Should the server be added again, that is a restart to those who have used it."""
        for one in {
            *self._known,
            *(party for request in running for party in request.conversations),
        }:
            one.note_removal(self._server)

    def _last_known(self, request: CallRequest, otherwise: int) -> int:
        for one in request.conversations:
            if (known := self._known.get(one)) is not None:
                return known
            if self._server in one.removed_servers:
                return 0
        return otherwise
