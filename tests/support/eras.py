"""An in-memory server of both eras."""

from mcpsup import ServerError
from tests.support.memory import META, Process, Server, text, tool


class BothEras(Server):
    """As in the official Python SDK, the first request to a process decides its era.

    Its tools answer with that era. With `is_exclusive`, a process exits if another is alive.
    """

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


class _Process(Process):
    era = None

    async def usual(self, request):
        method, params = request["method"], request["params"]
        era = "modern" if META + "protocolVersion" in params.get("_meta", {}) else "legacy"
        if method != "server/discover" or self.server.is_fixed_by_probe:
            self.era = self.era or era
        if self.era not in (era, None):
            raise ServerError(-32601 if era == "modern" else -32022, "wrong era")
        if method == "tools/list":
            return {"tools": [*self.server.tools, tool(f"only_{era}")]}
        if method == "tools/call":
            return await self.server._call(self, params)
        return self._plain_results(params).get(method, {})
