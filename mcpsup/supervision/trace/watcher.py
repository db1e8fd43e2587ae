"""One reader of a trace: which servers it wants, and which of them it has been introduced to."""

from collections.abc import Callable, Iterator

from mcpsup.observe.trace.buffer import Copy, TraceBuffer

# The preamble of a server, for this buffer. None if the server has not been ready yet.
Preamble = Callable[[str, TraceBuffer], Iterator[Copy] | None]


class Watcher:
    def __init__(
        self, buffer: TraceBuffer, servers: frozenset[str], preamble: Preamble | None
    ) -> None:
        self.buffer = buffer
        self._servers = servers  # none for all, also those that are added later
        self._preamble = preamble
        self._introduced: set[str] = set()

    def wants(self, server: str) -> bool:
        return not self._servers or server in self._servers

    def introduce(self, server: str) -> None:
        """Give it the server's preamble, if that is wanted, known and not given yet."""
        if self._preamble is None or server in self._introduced:
            return
        if (copies := self._preamble(server, self.buffer)) is not None:
            self._introduced.add(server)
            self.buffer.put_preamble(copies)
