"""What programs and stored files rely on. Lines and samples may be added, but never changed."""

import json
import re
from pathlib import Path

import httpx

from mcpsup import discover_config, load_config, open_supervisor
from mcpsup.config import trust_store
from mcpsup.control import log_file
from mcpsup.importer import installation
from mcpsup.sidecar.http.session_ids import SignedSessionId, signing_key
from mcpsup.supervision.releases import good_starts
from tests.support.installs import record_of
from tests.surface.describe import PATH, describe

STORED = Path(__file__).with_name("version-1")
DOCS = "".join(page.read_text() for page in (PATH.parents[2] / "docs").glob("*.md"))


def place(sample, path, **texts):
    text = (STORED / sample).read_text()
    for name, value in texts.items():
        text = text.replace(f"/{name}", str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_the_surface_is_as_pinned():
    assert describe() == PATH.read_text().splitlines()


def test_all_of_it_is_documented():
    words = {re.split(r"[. ]", re.sub(r"\(.*| = .*", "", line))[-1] for line in describe()}
    code = " ".join(re.findall(r"`+([^`]+)`+", DOCS)).replace("_total", "")
    # In capitals are the states, and the names of arguments.
    wanted = {word for word in words if not word.isupper() or "MCPSUP" in word}
    assert wanted - set(re.findall(r"[\w-]+", code)) == set()


def test_the_routes_are_there(bench):
    url = bench.listen(bench.config()).url
    routes = ["/mcp", "/sse", "/servers/a/mcp", "/servers/a/sse", "/healthz", "/readyz", "/metrics"]
    statuses = {route: httpx.put(url + route).status_code for route in [*routes, "/other"]}
    assert statuses == dict.fromkeys(routes, 405) | {"/other": 404}


def test_a_config_opens():
    config = load_config(STORED / "config.json")
    assert not config.warnings and not any(one.problem for one in config.servers.values())
    assert (config.servers["local"].idle_stop, config.servers["remote"].auth.client_id) == (
        600,
        "me",
    )


def test_trust_opens(tmp_path):
    (project := tmp_path.resolve() / ".mcp.json").write_text('{"mcpServers": {}}\n')
    assert (
        trust_store.record_of(Path("/project/.mcp.json")).name
        == "06f111848d8c61a1583230892a805cc4.json"
    )
    place("trust.json", trust_store.record_of(project))
    assert discover_config(tmp_path).project_file.trusted


async def test_a_saved_catalog_opens(tmp_path):
    place("catalog.json", tmp_path / "home/catalogs/e5fecb7c57f4d966f591f595df2e6b1e.json")
    entry = {"command": "/no/such/server", "cwd": "/", "start": "lazy"}
    async with open_supervisor({"mcpServers": {"notes": entry}}) as sup:
        assert [tool.name for tool in await sup.list_tools()] == ["notes__search"]
        assert sup.status()["notes"].instructions == "Search first."


def test_a_record_of_good_starts_opens(tmp_path):
    place("starts.json", tmp_path / "home/starts/9367f74d77fe53bf4350f4afd06f5536.json")
    config = load_config({"mcpServers": {"git": {"command": "uvx", "args": ["mcp-server-git"]}}})
    assert good_starts.load(config.servers["git"]) == [1798567200.25, 1798480800.5]


async def test_the_key_and_a_session_id_open(tmp_path):
    place("secret.json", tmp_path / "home/secret.json")
    session_id = SignedSessionId.verified(
        (STORED / "session-id.txt").read_text().strip(), await signing_key(print)
    )
    assert (session_id.revision, session_id.capabilities) == ("2025-11-25", {"elicitation": {}})


def test_a_log_opens():
    place("log.jsonl", log_file.file_of("key"))
    assert [one["message"] for one in log_file.stored("key", "notes", 10)] == ["notes: ready"]


def test_an_install_is_undone(tmp_path):
    (host := tmp_path / "mcp.json").write_text('{"mcpServers": {"mcpsup": {"command": "x"}}}')
    place("install.json", record_of(host), project=tmp_path)
    installation.undo(*installation.installed())
    assert json.loads(host.read_text()) == {"mcpServers": {"notes": {"command": "notes-server"}}}


async def test_an_audit_log_goes_on_in_the_same_form(bench):
    path = place("audit.jsonl", bench.folder / "audit.jsonl")
    async with open_supervisor({**bench.config(), "auditLog": str(path)}) as sup:
        await sup.call_tool("a__echo")
    old, new = map(json.loads, path.read_text().splitlines())
    assert {key: type(new[key]) for key in old} == {key: type(one) for key, one in old.items()}
