"""The shape of the package, and the docs' agreement with it."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import mcpsup
from mcpsup.config import keys
from mcpsup.observe.states import TRANSITIONS

ROOT = Path(__file__).parents[1]

# A package may import from itself and from the rows below it.
LAYERS = [
    {"__init__", "__main__"},
    {"adapters"},
    {"cli", "aio", "sync", "exports"},
    {"console"},
    {"testing"},
    {"daemon"},
    {"control", "chaos"},
    {"sidecar", "library", "importer"},
    {"routing"},
    {"telemetry"},
    {"supervision"},
    {"observe"},
    {"client"},
    {"catalog", "transports"},
    {"auth"},
    {"config"},
    {"protocol"},
    {"appender", "storage"},
    {"platform"},
    {"addresses", "errors", "nurseries", "token_bucket", "text", "version"},
]


def doc(name):
    return (ROOT / "docs" / name).read_text()


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            within = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (within + alias.name for alias in node.names)


def test_imports_point_down():
    depth = {name: number for number, layer in enumerate(LAYERS) for name in layer}
    for path in (ROOT / "mcpsup").rglob("*.py"):
        own = path.relative_to(ROOT / "mcpsup").parts[0].removesuffix(".py")
        for name in imported(path):
            if name.startswith("mcpsup."):
                other = name.split(".")[1]
                assert other == own or depth[other] > depth[own], f"{path} imports {name}"


def test_no_files_import_each_other_in_a_circle_even_for_types():
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path
        for path in (ROOT / "mcpsup").rglob("*.py")
    }
    graph = {
        module: {one for name in imported(path) for one in (name, name.rpartition(".")[0])}
        & files.keys()
        for module, path in files.items()
    }
    assert any(graph.values())
    graphlib.TopologicalSorter(graph).prepare()  # raises CycleError, which names the files


SYSTEM_SPECIFIC = re.compile(
    r"\bimport (fcntl|termios|resource|ctypes|select|pwd)\b|sys\.platform|/proc/"
    r"|AF_UNIX|(send|recv)_fds\(|open_unix_socket|\bsignal\.SIG|open_signal_receiver"
    r"|\bimport (psutil|signal|subprocess)\b|\bos\.([gs]et_blocking|fchmod|fsync|dup|pipe)\b"
    r"|\bos\.(fork|kill|killpg|getpgid|gete?uid|mkfifo|waitid|pidfd_open|setsid)\b"
)


def test_system_specific_modules_and_calls_stay_in_the_platform_package():
    sources = (ROOT / "mcpsup").rglob("*.py")
    knowing = {path for path in sources if SYSTEM_SPECIFIC.search(path.read_text())}
    assert {path.relative_to(ROOT).parts[1] for path in knowing} == {"platform"}, knowing


def test_the_public_names_are_in_the_reference():
    methods = [name for name in vars(mcpsup.Supervisor) if not name.startswith("_")]
    assert [
        name for name in [*mcpsup.__all__, *methods] if f"`{name}" not in doc("library.md")
    ] == []


def test_every_config_key_is_documented():
    every = [*keys.TOP, *keys.SERVER, *(key for table, _ in keys.NESTED.values() for key in table)]
    spellings = [spelling for key in every for spelling in key.spellings]
    assert [
        one for one in spellings if not re.search(rf"[`.]{one}[`.]", doc("configuration.md"))
    ] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text()):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in titles], link


def test_the_lifecycle_diagram_is_the_table():
    drawn = set(re.findall(r"^ +(\w+) --> (\w+)", doc("architecture.md"), re.MULTILINE))
    assert drawn == {(start, end) for start, ends in TRANSITIONS.items() for end in ends}


SAMPLES = sorted(
    path
    for path in (ROOT / "configs").iterdir()
    if path.suffix in (".json", ".toml") and not path.name.endswith(".schema.json")
)


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_the_sample_configs_are_sound(path):
    config = mcpsup.load_config(path)
    assert config.servers and not config.warnings
    assert [server.problem for server in config.servers.values() if server.problem] == []
