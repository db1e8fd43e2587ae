"""An in-memory server whose processes each have a memory."""

from tests.support.eras import BothEras
from tests.support.memory import Server, text, tool


class Remembers:
    """A mixin. `login` and `cd` keep their `to`, and any other tool says what is kept.

    A call whose `to` is in `refused` is an error that echoes it.
    """

    def __init__(self, **settings):
        super().__init__(tools=[tool("login"), tool("cd"), tool("work")], **settings)
        self.refused, self.memory = set(), {}

    async def _call(self, process, params):
        await super()._call(process, params)
        memory, name = self.memory.setdefault(process.pid, {}), params["name"]
        if (to := params.get("arguments", {}).get("to")) in self.refused:
            return text(f"{to} is not accepted") | {"isError": True}
        if name != "work":
            memory[name] = to
        return text(" ".join(f"{key}={memory[key]}" for key in sorted(memory)))

    def ran(self, pid):
        """Each call that this process has read, as its tool and its `to`."""
        calls = [one["params"] for one in self.received("tools/call") if one["pid"] == pid]
        return [f"{one['name']} {one.get('arguments', {}).get('to', '')}".strip() for one in calls]


class Accounts(Remembers, Server):
    pass


class AccountsOfBothEras(Remembers, BothEras):
    pass
