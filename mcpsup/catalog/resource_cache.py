"""The results of `resources/read`, for as long as their servers allow."""

from msgspec import Raw, Struct

from mcpsup.config.model import CacheConfig
from mcpsup.protocol import codec, repair
from mcpsup.protocol.codec import Json, as_number
from mcpsup.protocol.revisions import is_within

# The server, its own URI, and the client that a private result belongs to.
_Key = tuple[str, str, int | None]


class Read(Struct, frozen=True):
    """A read on its way to a server."""

    server: str
    uri: str
    client: int | None  # None for one that will not come back
    usual_ttl: float
    began: float
    epoch: object


class ResourceCache:
    """A size-limited store of read results, shared or for one client as the server says."""

    def __init__(self, config: CacheConfig) -> None:
        self.config = config
        self._kept: dict[_Key, tuple[bytes, float]] = {}  # least recently used first
        self._keys: dict[str, set[_Key]] = {}  # of those, by server
        self._size = 0
        self._epochs: dict[str, object] = {}  # by server, a token that lasts until its next change

    def begin(
        self, server: str, uri: str, client: int | None, usual_ttl: float, now: float
    ) -> Read:
        return Read(server, uri, client, usual_ttl, now, self._epochs.setdefault(server, object()))

    def get(self, read: Read) -> Json | None:
        for key in ((read.server, read.uri, read.client), (read.server, read.uri, None)):
            data, expires = self._take(key)
            if read.began < expires:
                self._keep(key, data, expires)
                result = repair.result("resources/read", Raw(data), lambda change: None)
                left = {"ttlMs": int((expires - read.began) * 1000)} if "ttlMs" in result else {}
                return result | left
        return None

    def put(self, read: Read, result: Json) -> None:
        is_public = result.get("cacheScope") == "public"
        self._take((read.server, read.uri, read.client))
        self._take((read.server, read.uri, None))
        stated = as_number(result.get("ttlMs"))
        ttl = read.usual_ttl if stated is None else max(0, min(stated, 10**12)) / 1000
        # A change that was announced during the read may have come after the server's answer.
        is_current = read.epoch is self._epochs.get(read.server)
        is_whole = "resultType" not in result  # or it is a question for a modern client
        if ttl and is_current and is_whole and (is_public or read.client is not None):
            key = (read.server, read.uri, None if is_public else read.client)
            self._keep(key, codec.encode(result), read.began + ttl)

    def forget(self, server: str, uri: str | None = None) -> None:
        """Drop all of a server's results, or those above and below one URI."""
        self._epochs.pop(server, None)
        for key in list(self._keys.get(server, ())):
            if uri is None or is_within(uri, key[1]) or is_within(key[1], uri):
                self._take(key)

    def _take(self, key: _Key) -> tuple[bytes, float]:
        if key not in self._kept:
            return b"", float("-inf")
        self._size -= len(self._kept[key][0]) + len(key[1])
        self._keys[key[0]].remove(key)
        if not self._keys[key[0]]:
            del self._keys[key[0]]
        return self._kept.pop(key)

    def _keep(self, key: _Key, data: bytes, expires: float) -> None:
        if (size := len(data) + len(key[1])) > self.config.max_size:
            return
        self._kept[key] = data, expires
        self._keys.setdefault(key[0], set()).add(key)
        self._size += size
        while len(self._kept) > self.config.max_entries or self._size > self.config.max_size:
            self._take(next(iter(self._kept)))
