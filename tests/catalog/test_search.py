import random

import pytest

from mcpsup.catalog.search import MAX_MENTIONS, Index, wording
from tests.support.memory import Server, supervise

DESCRIPTIONS = {
    "create_issue": "Open a ticket in the tracker.",
    "listIssues": "Show the open tickets.",
    "read_file": "Get the contents of a path.",
    "send_message": "Post to a channel, perhaps with a file.",
    "browse": "Show a folder.",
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
        ('send "issue tracker" as a message', "a__send_message"),
        ("show the directory", "a__browse"),
        ("calender", "Team calendar"),
        ("zebra", None),
        ("", None),
        ("(" * 100_000, None),
    ],
    ids=range(12),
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


CATALOG = {
    "get_github_trending": "The repositories that gain stars.",
    "hub_trending": "Trending models on the hub.",
    "git_log": "Show the commits of a git repository.",
    "postYouTubeClip": "Upload a video.",
    "git_lab_merge": "Accept a request.",
    "new_deck": "Create a PowerPoint presentation.",
    "find_charger": "Find a charging point by its power.",
    "npm_audit": "Check an npm package for known security vulnerabilities.",
    "npm_size": "Get the size of an npm package.",
    "set_value": "This is what you do when it does not have to be saved.",
    "getUserById": "One account.",
    "list_users": "Get each user, by name or id. A user has an id.",
    "read_config": "The settings.",
    "stop": "End a job.",
    "stop_stop_all": "Stop, stop and stop.",
    "query_sql": "Runs statements on PostgreSQL.",
    "tickets": "查询12306余票信息。",
    "weather": "获取天气预报。",
    "calendar": "カレンダーに予定を追加します",
    "flights": "ค้นหาเที่ยวบินราคาถูก",
    "news": "최신 뉴스를 검색합니다",
    "resume": "Crée un résumé de la réunion à Łódź.",
    "street": "Sucht eine Straße.",
    "tree": "Ёлка и её украшения.",
    "mausam": "आज का मौसम बताता है",
}


def listed(catalog, server="s"):
    items = [{"name": name, "description": text} for name, text in catalog.items()]
    return [(one["name"], wording(f"{server}__{one['name']}", server, one)) for one in items]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("GitHub trending", "get_github_trending"),
        ("git hub trending", "get_github_trending"),
        ("youtube", "postYouTubeClip"),
        ("you tube", "postYouTubeClip"),
        ("youtbe", "postYouTubeClip"),
        ("GitLab", "git_lab_merge"),
        ("PowerPoint", "new_deck"),
        ("power point presentation", "new_deck"),
        ("Does this npm package have any vulnerability that I should know about?", "npm_audit"),
        ("what do I do when it does not have to be so big, what is the size?", "npm_size"),
        ("vuln", "npm_audit"),
        ("gres", "query_sql"),
        ("configuration", "read_config"),
        ("running queries", "query_sql"),
        ("generate", "new_deck"),
        ("uploadvideo", "postYouTubeClip"),
        ("zorkPresentationQuux", "new_deck"),
        ("vulnerabilites", "npm_audit"),
        ("帮我查询明天的余票", "tickets"),
        ("查票", "tickets"),
        ("12306", "tickets"),
        ("气", "weather"),
        ("予定を追加したい", "calendar"),
        ("ｶﾚﾝﾀﾞｰ", "calendar"),
        ("เที่ยวบิน", "flights"),
        ("뉴스 검색", "news"),
        ("reunion", "resume"),
        ("RE\u0301UNION", "resume"),
        ("lodz", "resume"),
        ("“STRASSE”", "street"),
        ("елка", "tree"),
        ("मौसम", "mausam"),
        ("ｎｐｍ　ｓｉｚｅ", "npm_size"),  # noqa: RUF001
        ("\ud800 commits \0", "git_log"),
    ],
    ids=ascii,
)
def test_a_tool_is_found_however_it_is_asked_for(query, best):
    assert Index(listed(CATALOG)).search(query)[0] == best


@pytest.mark.parametrize(
    "query", ["GitHub trending", "YouTube", "PowerPoint", "GitLab", "ListUser"]
)
def test_the_case_of_a_brand_makes_no_difference(query):
    index = Index(listed(CATALOG))
    assert index.search(query) == index.search(query.lower()) == index.search(query.upper()) != []


def test_a_tool_comes_first_for_its_own_name():
    catalog = CATALOG | {"get_user_by_id": "Get user by id.", "a": "", "+": ""}
    index = Index(listed(catalog))
    for name in catalog:
        assert index.search(name)[0] == index.search(f"s__{name}")[0] == name
    assert index.search("`STOP`")[0] == "stop"


def test_arguments_are_searched_by_name_and_description():
    arguments = {"zipCode": {"description": "Where it rains"}, "odd": {"description": 1}, "x": True}
    item = {"name": "t", "description": "long " * 10_000, "inputSchema": {"properties": arguments}}
    index = Index([("t", wording("t", "s", item)), *listed(CATALOG)])
    assert index.search("code") == index.search("rains") == ["t"]


def test_an_index_that_followed_changes_answers_as_a_new_one():
    items, chance, index = listed(CATALOG), random.Random(1), Index()
    for size in (20, 3, 0, 25, 24, 10):
        index.replace(some := chance.sample(items, size))
        for query in ("get trending npm package", "comits", "stop", "查询天气", "user"):
            assert index.search(query) == Index(some).search(query)


def test_an_item_that_changed_is_found_by_its_new_words_only():
    index = Index(listed({"t": "Bakes bread."}))
    index.replace(listed({"t": "Brews tea."}))
    assert (index.search("bread"), index.search("tea")) == ([], ["t"])


def test_equal_items_are_not_read_again(monkeypatch):
    catalog = {"t": "Bakes bread.", "u": "Brews tea."}
    index = Index(listed(catalog))
    monkeypatch.setattr(Index, "_read", lambda *_: pytest.fail("it was read again"))
    index.replace(listed(catalog))
    assert (index.search("bread"), index.search("tea")) == (["t"], ["u"])


def test_a_question_full_of_common_words_keeps_its_rare_one():
    common = " ".join(f"word{letter}" for letter in "abcdefghijklmnopqrst")
    catalog = {f"t{number}": common for number in range(MAX_MENTIONS // 15)} | {"z": "zebra"}
    assert Index(listed(catalog)).search(f"{common} zebra") == ["z"]


async def test_a_toolbox_puts_a_tool_first_for_its_own_name_also_after_a_change(autojump_clock):
    one = Server(tools=[{"name": "stop_stop", "description": "Stop, stop."}], progressive=True)
    async with supervise(one) as sup:
        box = sup.toolbox()
        await box.run("mcpsup_search_tools", {"query": "zebra"})
        one.tools.append({"name": "stop"})
        await sup.refresh()
        await box.run("mcpsup_search_tools", {"query": "stop", "limit": 1})
        assert list(box.loaded) == ["a__stop"]
