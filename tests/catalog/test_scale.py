"""The catalog's indexes: they give the right answers, at a cost that other servers do not raise."""

import attrs
import pytest

from mcpsup.catalog.catalog import Catalog
from mcpsup.catalog.names import Naming
from mcpsup.config.model import ServerConfig
from mcpsup.protocol.revisions import RESOURCES, TEMPLATES, TOOLS
from tests.support.work import steps

# The prefix of server number n.
LAYOUTS = {
    "distinct": lambda n: f"s{n:04}",
    "no prefixes": lambda n: "",
    "pairs": lambda n: f"s{n // 2:04}",
    "first has none": lambda n: f"s{n:04}" if n else "",
    "every other has none": lambda n: f"s{n:04}" if n % 2 else "",
}


class Fleet:
    """A catalog of servers named "0", "1" and so on, each awaited until it is started."""

    def __init__(self, prefixes):
        self.configs = [ServerConfig(name=str(n), prefix=one) for n, one in enumerate(prefixes)]
        self.awaited = {config.name for config in self.configs}
        naming = Naming("{server}__{name}", 48)
        self.catalog = Catalog(naming, lambda *_: None, lambda name: name in self.awaited)
        for config in self.configs:
            self.catalog.add(config)

    def start(self, number, tool=None):
        """Returns the name that its tool would like to have."""
        name, tool = str(number), tool or f"t{number:04}"
        self.catalog.put(name, TOOLS, {tool: {}})
        self.catalog.put(name, RESOURCES, {f"r{number:04}://one": {}, "all://same": {}})
        self.catalog.put(name, TEMPLATES, {f"r{number:04}://t/{{id}}": {}, "all://{id}": {}})
        self.awaited.discard(name)
        return self.catalog.naming.plain(self.configs[number], tool)

    def owner(self, kind, name):
        entry = self.catalog.find(kind, name)
        return entry and entry.server


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_starting_servers_under_lookups_costs_the_same_for_each(layout, order):
    def start_all(size):
        fleet, names = Fleet(map(LAYOUTS[layout], range(size))), {}
        for number in order(range(size)):
            names[number] = fleet.start(number)
            fleet.owner(TOOLS, names[number])
            fleet.owner(RESOURCES, f"r{number:04}://one")
        assert all(fleet.owner(TOOLS, name) == str(number) for number, name in names.items())

    assert steps(start_all, 160) < 4.3 * steps(start_all, 40)


OPERATIONS = {
    "find a tool": lambda catalog: catalog.find(TOOLS, "s0007__t0007"),
    "miss a tool": lambda catalog: catalog.find(TOOLS, "s0007__absent"),
    "list tools": lambda catalog: catalog.entries(TOOLS, "7"),
    "list resources": lambda catalog: catalog.entries(RESOURCES, "7"),
    "find a listed URI": lambda catalog: catalog.find(RESOURCES, "r0007://one"),
    "match a template": lambda catalog: catalog.find(RESOURCES, "r0007://t/1"),
    "match a shared template": lambda catalog: catalog.find(RESOURCES, "all://1"),
    "guess": lambda catalog: catalog.resources.guess("r0007://other"),
    "link": lambda catalog: catalog.resources.link("7", "new://1"),
    "owners": lambda catalog: catalog.possible_owners("s0007__absent"),
    "version": lambda catalog: catalog.version,
    "reconfigure": lambda catalog: catalog.reconfigure(ServerConfig(name="7", prefix="s9999")),
    "remove": lambda catalog: catalog.remove("7"),
}


@pytest.mark.parametrize("first", ["started", "awaited"])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_work_on_one_server_does_not_grow_with_the_others(operation, first):
    def cost(size):
        fleet = Fleet(map(LAYOUTS["first has none"], range(size)))
        for number in range(first == "awaited", size):
            fleet.start(number)
        fleet.catalog.entries(TOOLS)
        return steps(OPERATIONS[operation], fleet.catalog)

    assert 1.3 * cost(20) > cost(100)  # the first run also fills Python's caches


def test_possible_owners_agrees_with_the_naming_through_every_change():
    fleet = Fleet(["a__b", "b", "", "a", "7", "x" * 60, "a"])
    catalog, configs = fleet.catalog, fleet.configs

    def check():
        for name in ["a__b__c", "a__", "a", "", "_7__t", "x" * 41 + "_123456", "b__t", "t_a"]:
            expected = [one.name for one in configs if catalog.naming.could_expose(one, name)]
            assert catalog.possible_owners(name) == expected

    assert catalog.possible_owners("a__b__c") == ["0", "2", "3", "6"]
    check()
    configs.reverse()
    catalog.reorder(one.name for one in configs)
    check()
    configs[0] = attrs.evolve(configs[0], prefix="b")
    catalog.reconfigure(configs[0])
    check()
    catalog.remove(configs.pop(3).name)
    check()
    catalog.rename(Naming("t_{server}{name}", 48))
    check()


@pytest.mark.parametrize("prefixes", [("a", ""), ("", "a")])
def test_the_earlier_rival_gets_a_name_even_if_the_later_is_listed_first(prefixes):
    fleet = Fleet(prefixes)
    for number in (1, 0):
        fleet.start(number, "t" if prefixes[number] else "a__t")
    assert fleet.catalog.entries(TOOLS, "1")[0].exposed != "a__t"
    assert fleet.owner(TOOLS, "a__t") == "0"


def test_a_server_that_is_started_by_hand_is_awaited_again():
    fleet = Fleet(["", "", ""])
    fleet.awaited.remove("0")
    assert fleet.owner(TOOLS, fleet.start(1)) == "1"
    fleet.awaited.add("0")
    fleet.catalog.hide("0", hidden=False)
    assert fleet.owner(TOOLS, fleet.start(2, "shared")) is None
    assert fleet.owner(TOOLS, fleet.start(0, "shared")) == "0"


@pytest.mark.parametrize("uri", ["all://same", "all://1"])
def test_a_shared_uri_follows_the_order_and_the_lists(uri):
    fleet = Fleet("abc")
    for number in (2, 0, 1):
        fleet.start(number)
    assert fleet.owner(RESOURCES, uri) == "0"
    fleet.catalog.reorder("210")
    assert fleet.owner(RESOURCES, uri) == "2"
    assert fleet.catalog.resources.guess(uri) is None
    fleet.catalog.remove("2")
    assert fleet.owner(RESOURCES, uri) == "1"
    for kind in (RESOURCES, TEMPLATES):
        fleet.catalog.put("1", kind, {})
    assert fleet.owner(RESOURCES, uri) == fleet.catalog.resources.guess(uri).server == "0"


def test_the_oldest_dropped_name_is_freed_first_and_a_removal_frees_the_rest(monkeypatch):
    monkeypatch.setattr("mcpsup.catalog.name_table._RETIRED_REMEMBERED", 2)
    fleet = Fleet([""] * 4)
    for tool in "abcd":
        assert fleet.owner(TOOLS, fleet.start(0, tool)) == "0"
    assert fleet.owner(TOOLS, fleet.start(1, "a")) == "1"
    assert fleet.owner(TOOLS, fleet.start(2, "b")) is None
    fleet.catalog.remove("0")
    assert fleet.owner(TOOLS, fleet.start(3, "c")) == "3"
