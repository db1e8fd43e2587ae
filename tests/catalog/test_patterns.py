from fnmatch import fnmatchcase

from mcpsup.catalog import patterns
from tests.support.memory import Server, names, outcome, supervise, tool


def test_a_name_with_a_bracket_matches_itself_as_well_as_what_it_globs():
    both = patterns.Patterns(("a[1]", "b*"))
    assert [both.match(name) for name in ("a[1]", "a1", "bc", "a")] == [True, True, True, False]


async def test_plain_names_in_a_long_list_are_not_tried_one_by_one(monkeypatch, autojump_clock):
    tried = []
    monkeypatch.setattr(
        patterns, "fnmatchcase", lambda *both: tried.append(both) or fnmatchcase(*both)
    )
    tools = [tool(f"t{number}") for number in range(400)]
    allowed = [f"t{number}" for number in range(0, 400, 2)]
    async with supervise(Server(tools=tools, allowTools=allowed, denyTools=["t1*"])) as sup:
        assert await names(sup) == [f"a__{one}" for one in allowed if not one.startswith("t1")]
    assert 0 < len(tried) < 20 * len(tools)


async def test_a_flood_of_typos_gets_suggestions_only_where_they_are_cheap(autojump_clock):
    for count, helped in [(10, 20), (1000, 5)]:
        async with supervise(Server(tools=[tool(f"tool{n}") for n in range(count)])) as sup:
            errors = [await outcome(sup.call_tool("a__tol1")) for _ in range(20)]
        assert sum("a__tool1" in str(error) for error in errors) == helped
