import pytest

from mcpsup import NotFound
from mcpsup.catalog.templates import fit
from tests.support.memory import Server, answer, outcome, supervise


def holding(*uris, **options):
    server = Server(**options)
    server.resources = [{"uri": uri, "name": "n"} for uri in uris if "{" not in uri]
    server.resource_templates = [{"uriTemplate": uri, "name": "n"} for uri in uris if "{" in uri]
    return server


def reads(server):
    return [request["params"]["uri"] for request in server.received("resources/read")]


async def test_a_uri_that_two_servers_list_stays_with_the_first_and_the_other_gets_an_alias(
    autojump_clock,
):
    first, second = holding("x://same", "t://{id}"), holding("x://same", "x://own", "t://{id}")
    first.start_delay = 2
    async with supervise({"first": first, "2 nd": second}) as sup:
        kept, alias, own = [one.uri for one in await sup.list_resources()]
        assert (kept, own) == ("x://same", "x://own")
        assert (await sup.read_resource(alias)).contents[0]["uri"] == alias
        await sup.read_resource(kept)
        for template in await sup.list_resource_templates():
            await sup.read_resource(template.uri_template.format(id=template.server[0]))
    assert (reads(first), reads(second)) == (["x://same", "t://f"], ["x://same", "t://2"])


async def test_a_uri_goes_to_its_lister_then_the_best_template_then_its_schemes_only_user(
    autojump_clock,
):
    tables, rows, listed = (
        holding("db://{table}"),
        holding("db://{table}/{id}"),
        holding("db://t/0", "n://1"),
    )
    async with supervise({"tables": tables, "rows": rows, "listed": listed}) as sup:
        for uri in ("db://t", "db://t/1", "db://t/0", "n://2"):
            await sup.read_resource(uri)
        with pytest.raises(NotFound):
            await sup.read_resource("nobody://x")
    assert [reads(one) for one in (tables, rows, listed)] == [
        ["db://t"],
        ["db://t/1"],
        ["db://t/0", "n://2"],
    ]


async def test_a_link_in_a_result_leads_back_to_its_server(autojump_clock):
    links = [{"type": "resource_link", "name": "n", "uri": uri} for uri in ("new://1", "x://same")]
    first, linker = (
        holding("x://same"),
        holding("x://same", on={"tools/call": answer({"content": links})}),
    )
    async with supervise({"first": first, "linker": linker}) as sup:
        for link in (await sup.call_tool("linker__read")).content:
            await sup.read_resource(link["uri"])
    assert (reads(first), reads(linker)) == ([], ["new://1", "x://same"])


@pytest.mark.parametrize(
    ("template", "uri", "fits"),
    [
        ("file:///{+path}", "file:///a/b.txt", True),
        ("find://all{?q,limit}", "find://all?q=a/b", True),
        ("find://all{?q}", "find://all", True),
        ("a://{x}.md", "a://x.txt", False),
        ("a://{x}/b/{y}", "a://x/c/y", False),
        ("ab{x}bc", "abc", False),
        ("{a}x" * 200 + "y{b}", "x" * 100_000, False),
    ],
    ids=range(7),
)
def test_templates_match(template, uri, fits):
    assert (fit(template, uri) is not None) == fits


async def test_a_link_to_a_web_page_that_nobody_lists_is_never_changed(autojump_clock):
    links = {"content": [{"type": "resource_link", "name": "n", "uri": "https://example.com"}]}
    async with supervise({name: holding(on={"tools/call": answer(links)}) for name in "ab"}) as sup:
        assert [(await sup.call_tool(f"{name}__read")).raw for name in "ab"] == [links] * 2
        assert isinstance(await outcome(sup.read_resource("https://example.com")), NotFound)


async def test_a_subscription_is_not_guessed_away_from_a_server_that_has_yet_to_start():
    servers = {"a": Server(), "b": Server(start="manual")}
    async with supervise(servers) as sup:
        assert (await sup.read_resource("b://doc")).text == "data"
        assert isinstance(await outcome(sup.subscribe("b://doc")), NotFound)
    assert not servers["a"].received("resources/subscribe")


def linking(*listed):
    """It names out://report/1 wherever MCP allows a link."""
    uri = "out://report/1"
    link = {"type": "resource_link", "name": "n", "uri": uri}
    embedded = {"type": "resource", "resource": {"uri": uri, "text": "t"}}
    prompt = [{"role": "user", "content": one} for one in (link, embedded)]
    answers = {
        "tools/call": {"content": [link, embedded]},
        "prompts/get": {"messages": prompt},
        "resources/read": {"contents": [{"uri": uri, "text": "t"}]},
    }
    return holding(*listed, on={method: answer(one) for method, one in answers.items()})


async def links_of(sup, server):
    messages = (await sup.get_prompt(f"{server}__greet")).messages
    blocks = (await sup.call_tool(f"{server}__read")).content + [m["content"] for m in messages]
    parts = (await sup.read_resource(f"{server}://folder")).contents
    return [one.get("resource", one)["uri"] for one in blocks + parts]


@pytest.mark.parametrize("listed", [(), ("out://report/{id}",), ("out://report/1",)], ids=str)
@pytest.mark.parametrize("order", ["ab", "ba"])
async def test_each_of_two_copies_links_leads_to_its_own_server(listed, order, autojump_clock):
    servers = {name: linking(f"{name}://folder", *listed) for name in "ab"}
    async with supervise(servers) as sup:
        links = {name: await links_of(sup, name) for name in order}
        for name in order:
            for uri in links[name]:
                await sup.read_resource(uri)
            assert reads(servers[name]) == [f"{name}://folder"] + ["out://report/1"] * 5


async def test_a_link_does_not_pass_to_a_server_that_lists_it_later(autojump_clock):
    servers = {"a": holding(), "b": linking("b://folder")}
    async with supervise(servers) as sup:
        [uri] = set(await links_of(sup, "b"))
        servers["a"].resources = [{"uri": uri, "name": "n"}]
        await sup.refresh()
        await sup.read_resource(uri)
        await sup.remove_server("b")
        assert isinstance(await outcome(sup.read_resource(uri)), NotFound)
        assert reads(servers["a"]) == []
        await sup.read_resource((await sup.list_resources())[0].uri)
        assert reads(servers["a"]) == [uri]


async def test_links_lead_back_when_there_is_no_room_to_remember_them(monkeypatch, autojump_clock):
    monkeypatch.setattr("mcpsup.catalog.resources.MAX_LINKS", 0)
    servers = {name: linking(f"{name}://folder") for name in "ab"}
    async with supervise(servers) as sup:
        await sup.read_resource((await links_of(sup, "b"))[0])
    assert reads(servers["b"])[-1] == "out://report/1"
