"""An in-memory server of both eras."""

from mcpsup import ServerError
from tests.support.memory import META, Process, Server, text, tool


class BothEras(Server):
    """As in the official Python SDK, the first request to a process decides its era.

    Its tools answer with that era. With `is_exclusive`, a process exits if another is alive.
    """

    has_both_eras = True
    is_exclusive = False
    is_fixed_by_probe = True  # in the TypeScript SDK, `server/discover` decides nothing

    def _new_process(self, receiver):
        self.failing_starts += self.is_exclusive and bool(self.alive)
        return _Process(self, receiver)

    async def _call(self, process, params):
        await super()._call(process, params)
        return text(process.era)

    @property
    def eras(self):
        """Of the processes that are alive."""
        return [process.era for process in self.processes if process.is_alive]


class _InOneEra:
    """A server as one of its processes knows it."""

    def __init__(self, server, era):
        self._server, self.modern = server, era == "modern"

    def __getattr__(self, name):
        return getattr(self._server, name)


class ProcessOfEitherEra:
    """A mixin for a process whose first request decides its era, if its server has both."""

    era = None

    async def usual(self, request):
        is_modern = META + "protocolVersion" in request["params"].get("_meta", {})
        era = "modern" if is_modern else "legacy"
        if self.server.has_both_eras and self.era is None:
            self.server = _InOneEra(self.server, era)
            if request["method"] != "server/discover" or self.server.is_fixed_by_probe:
                self.era = era
        if self.era not in (None, era):
            raise ServerError(-32601 if is_modern else -32022, "wrong era")
        return await super().usual(request)


class _Process(ProcessOfEitherEra, Process):
    async def usual(self, request):
        result = await super().usual(request)
        if request["method"] == "tools/list":
            return {"tools": [*result["tools"], tool(f"only_{self.era}")]}
        return result
