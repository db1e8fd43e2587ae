import pytest

from tests.support.memory import Server, supervise

DESCRIPTIONS = {
    "create_issue": "Open a ticket in the tracker.",
    "listIssues": "Show the open tickets.",
    "read_file": "Get the contents of a path.",
    "send_message": "Post to a channel, perhaps with a file.",
    "translate": "翻訳する",
}


def server():
    one = Server(tools=[{"name": k, "description": text} for k, text in DESCRIPTIONS.items()])
    one.resources = [{"uri": "notes://calendar", "name": "Team calendar"}]
    return one


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("create issue", "a__create_issue"),
        ("craete isue", "a__create_issue"),
        ("list the issues", "a__listIssues"),
        ("file", "a__read_file"),
        ("posting channels", "a__send_message"),
        ("翻訳", "a__translate"),
        ("calender", "Team calendar"),
        ("zebra", None),
        ("", None),
        ("(" * 100_000, None),
    ],
    ids=range(10),
)
async def test_the_best_fit_comes_first(query, best, autojump_clock):
    async with supervise(server()) as sup:
        assert next((one.name for one in await sup.search(query)), None) == best


async def test_a_search_follows_the_catalog_and_keeps_to_its_kind(autojump_clock):
    async with supervise(one := server()) as sup:
        assert await sup.search("calendar", kind="tools") == []
        one.tools.append({"name": "calendar"})
        await sup.refresh()
        assert [tool.name for tool in await sup.search("calendar", kind="tools")] == ["a__calendar"]
