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


async def test_a_link_that_nobody_lists_is_never_changed(autojump_clock):
    links = {"content": [{"type": "resource_link", "name": "n", "uri": "https://example.com"}]}
    async with supervise({name: holding(on={"tools/call": answer(links)}) for name in "ab"}) as sup:
        assert [(await sup.call_tool(f"{name}__read")).raw for name in "ab"] == [links] * 2


async def test_a_subscription_is_not_guessed_away_from_a_server_that_has_yet_to_start():
    servers = {"a": Server(), "b": Server(start="manual")}
    async with supervise(servers) as sup:
        assert (await sup.read_resource("b://doc")).text == "data"
        assert isinstance(await outcome(sup.subscribe("b://doc")), NotFound)
    assert not servers["a"].received("resources/subscribe")
