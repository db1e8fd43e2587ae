"""What `CatalogChanged` says."""

from mcpsup import CatalogChanged
from tests.support.memory import Server, supervise, tool


def latest(sup, kind):
    event = [one for one in sup.seen(CatalogChanged) if one.kind == kind][-1]
    return event.added, event.removed, event.changed


async def test_it_says_what_was_added_removed_and_changed(autojump_clock):
    async with supervise(server := Server()) as sup:
        assert latest(sup, "tools") == (("read", "write", "put"), (), ())
        server.tools = [tool("new\x1b"), tool("put", idempotentHint=True), tool("read")]
        server.prompts = [{"name": "greet", "description": "Hello."}]
        server.resources = [{"uri": "note://1", "name": "one"}]
        await sup.refresh()
        assert latest(sup, "tools") == (("new\x1b",), ("write",), ("read",))
        assert latest(sup, "prompts") == ((), (), ("greet",))
        assert latest(sup, "resources") == (("note://1",), (), ())
        said = r"a: its tools changed: added new\x1b; removed write; changed read"
        assert said in map(str, sup.seen(CatalogChanged))


async def test_it_follows_the_config_and_commands_too(autojump_clock):
    server = Server()
    server.resources = [{"uri": "note://1", "name": "one"}]
    server.resource_templates = [{"uriTemplate": "note://{id}", "name": "any"}]
    async with supervise(server) as sup:
        overrides = {"read": {"name": "look"}}
        await sup.rewrite({"a": {"denyTools": ["put"], "toolOverrides": overrides}})
        assert latest(sup, "tools") == ((), ("put",), ("read",))
        await sup.stop("a")
        assert latest(sup, "resources") == ((), ("note://1", "note://{id}"), ())
        await sup.start("a")
        assert latest(sup, "tools") == (("read", "write"), (), ())
        await sup.remove_server("a")
        assert latest(sup, "tools") == ((), ("read", "write"), ())
