"""Properties of every parser. FUZZ_EXAMPLES and --hypothesis-seed give longer and other runs."""

import contextlib
import itertools
import json
import os
import re
import tempfile
from pathlib import Path

import jsonschema
import pytest
import tomlkit
import trio
import trio.testing
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mcpsup import ConfigError, load_config
from mcpsup.auth.discovery import Challenge
from mcpsup.catalog import templates
from mcpsup.catalog.catalog import Catalog
from mcpsup.catalog.names import Naming
from mcpsup.config import keys
from mcpsup.config.dialects.hosts import DIALECTS
from mcpsup.config.files import parse_document
from mcpsup.config.model import ServerConfig
from mcpsup.config.variables import Unset, Variables, literal
from mcpsup.importer.file_edit import edited
from mcpsup.library.toolbox import schemas
from mcpsup.protocol import codec, headers, messages, repair, revisions, syntax, translate
from mcpsup.protocol.framing import LineSplitter, Oversized
from mcpsup.sidecar.http.body_budget import BodyBudget
from mcpsup.sidecar.http.connection import HttpConnection
from mcpsup.sidecar.http.errors import ClientDisconnected, RequestRefused
from mcpsup.text import printable, whole_characters
from tests.support.memory import Server, answer, text
from tests.support.sessions import connect

EXAMPLES = os.environ.get("FUZZ_EXAMPLES")
fuzz = settings(
    max_examples=int(EXAMPLES or 25),
    derandomize=not EXAMPLES,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

TEXT = st.text(st.characters(exclude_categories=()), max_size=12)


def values(*words):
    """JSON in which these words are frequent, as keys and as text."""
    word = st.sampled_from(words)
    leaves = st.none() | st.booleans() | st.integers(-2, 2) | st.integers() | word | TEXT
    return st.recursive(
        leaves | st.floats(allow_nan=False, allow_infinity=False),
        lambda inner: (
            st.lists(inner, max_size=3) | st.dictionaries(word | word | TEXT, inner, max_size=5)
        ),
        max_leaves=15,
    )


def jumble(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=20).map("".join)


@st.composite
def damaged(draw, samples):
    data = bytearray(draw(samples))
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.integers(0, 4))] = draw(st.binary(max_size=3))
    return bytes(data)


def chunks(data, cuts):
    edges = sorted({0, len(data), *(cut % (len(data) + 1) for cut in cuts)})
    return [data[start:end] for start, end in itertools.pairwise(edges)]


CUTS = st.lists(st.integers(0, 1000), max_size=8)
RPC = values("jsonrpc", "2.0", "id", "method", "params", "result", "error", "code", "message")
CONTENT = values(
    *[
        "content",
        "contents",
        "messages",
        "type",
        "text",
        "image",
        "audio",
        "resource",
        "resource_link",
        "uri",
        "name",
        "blob",
        "data",
    ],
    *[
        "mimeType",
        "isError",
        "structuredContent",
        "annotations",
        "_meta",
        "role",
        "completion",
        "values",
        "resultType",
    ],
    *[
        "inputSchema",
        "outputSchema",
        "properties",
        "required",
        "description",
        "arguments",
        "uriTemplate",
        "icons",
    ],
)


@fuzz
@given(jumble("\n", "\r\n", " ", "abc", "x" * 9).map(str.encode), CUTS)
def test_framing_does_not_depend_on_the_chunks(data, cuts):
    splitter, limit = LineSplitter(10), 10
    found = [
        line for chunk in chunks(data, cuts) for line in splitter.feed(chunk)
    ] + splitter.finish()
    lines = [line.removesuffix(b"\r") for line in data.split(b"\n")]
    assert [line for line in found if not isinstance(line, Oversized)] == [
        line for line in lines if line.strip() and len(line) <= limit
    ]
    assert len(found) >= len([line for line in lines if line.strip()])


@fuzz
@given(RPC)
def test_json_comes_back_as_it_went(value):
    data = codec.encode(value)
    assert b"\n" not in data and codec.decode(data) == json.loads(json.dumps(value))


SYNTAX = values(
    "\\", '"', '\\"', "[", "]]", "{", "n", "NaN", "-Infinity", "\t", "\\ud800", "\udc00"
)


@fuzz
@given(SYNTAX, st.integers(0, 4), st.booleans())
def test_nesting_is_measured_whatever_the_strings_hold(value, limit, is_ascii):
    def depth(value):
        if not isinstance(value, dict | list):
            return 0
        return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)

    data = json.dumps(value, ensure_ascii=is_ascii).encode(errors="replace")
    assert syntax.is_deeper(data, limit) == (depth(value) > limit)


@fuzz
@given(damaged(st.tuples(SYNTAX, st.floats()).map(json.dumps).map(str.encode)), st.booleans())
def test_sloppy_json_is_read_as_the_standard_library_reads_it(data, mend_halves):
    try:
        expected = codec.decode(data)
    except ValueError:
        with pytest.raises(ValueError):
            codec.read(data, mend_halves=mend_halves)
        return
    if mend_halves:
        expected = json.loads(whole_characters(json.dumps(expected, ensure_ascii=False)))
    assert codec.plain(codec.read(data, mend_halves=mend_halves)[0]) == expected


@fuzz
@given(damaged(RPC.map(codec.encode)))
def test_any_line_is_a_message_or_a_malformed_one(line):
    for parsed in (messages.parse(line), messages.parse(Oversized(line[:20], line[-20:], 1))):
        for message in [
            *(parsed if isinstance(parsed, list) else [parsed]),
            *messages.salvage(line),
        ]:
            assert isinstance(message, messages.Message)
            assert type(getattr(message, "id", None)) in (int, str, type(None))


@fuzz
@given(
    st.sampled_from(["tools/call", "resources/read", "prompts/get", "completion/complete"]),
    st.sampled_from(revisions.SUPPORTED),
    st.fixed_dictionaries(
        {}, optional=dict.fromkeys(["content", "contents", "messages"], st.lists(CONTENT))
    )
    | CONTENT,
)
def test_any_result_is_refused_or_fits_any_revision(method, revision, result):
    line = codec.encode({"jsonrpc": "2.0", "id": 1, "result": result})
    try:
        mended = repair.result(method, messages.parse(line, from_server=True).result, print)
    except ValueError:
        return
    fitted = codec.decode(
        codec.encode(translate.result(method, mended, revision, revisions.IDENTITY))
    )
    if method == "tools/call" and fitted.get("resultType", "complete") == "complete":
        assert all(isinstance(block["type"], str) for block in fitted["content"])


@fuzz
@given(
    st.sampled_from(revisions.KINDS),
    st.dictionaries(
        st.sampled_from(
            [
                "name",
                "uri",
                "uriTemplate",
                "description",
                "inputSchema",
                "annotations",
                "arguments",
                "_meta",
            ]
        ),
        CONTENT,
    ),
)
def test_any_listed_item_is_dropped_or_sound(kind, value):
    if (item := repair.item(kind, value, print)) is not None:
        assert isinstance(item[kind.key], str) and isinstance(item.get("description", ""), str)
        assert isinstance(item.get("annotations", {}), dict) and isinstance(
            item.get("_meta", {}), dict
        )


@fuzz
@given(
    st.sampled_from(revisions.SUPPORTED),
    st.sampled_from(
        [
            "initialize",
            "tools/call",
            "tools/list",
            "resources/read",
            "resources/subscribe",
            "resources/unsubscribe",
            "prompts/get",
            "completion/complete",
            "logging/setLevel",
            "server/discover",
        ]
    ),
    st.dictionaries(
        st.sampled_from(
            [
                "name",
                "uri",
                "arguments",
                "ref",
                "level",
                "cursor",
                "requestState",
                "capabilities",
                "_meta",
            ]
        ),
        values(
            "a__read", "a__greet", "type", "ref/prompt", "name", "uri", "progressToken", "debug"
        ),
    ),
)
def test_any_request_gets_an_answer_that_is_no_bug(revision, method, params):
    async def main():
        async with connect(Server(on={"tools/call": answer(text(1))}), revision) as peer:
            await peer.write(id="x", method=method, params=params)
            return await peer.expect(id="x")

    reply = trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    assert "inside mcpsup" not in json.dumps(reply)


REQUESTS = [
    b"POST /mcp HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\nExpect: 100-continue\r\n\r\nhello",
    b"POST /mcp?x HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n",
    b"GET /sse HTTP/1.0\r\nA: 1\r\nA: 2\r\nContent-Length: 0\r\n\r\n",
]


@fuzz
@given(damaged(st.sampled_from(REQUESTS)), CUTS)
def test_any_http_request_is_read_or_refused_in_time(data, cuts):
    async def main():
        ours, theirs = trio.testing.memory_stream_pair()
        for chunk in chunks(data, cuts):
            await theirs.send_all(chunk)
        connection = HttpConnection(ours)
        try:
            assert (
                len(await connection.read_body(await connection.read_head(), 4, BodyBudget())) <= 4
            )
        except RequestRefused as refusal:
            assert refusal.status in (400, 408, 413, 431, 501)
        except ClientDisconnected:
            pass
        assert trio.current_time() <= 21

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


@fuzz
@given(st.text(), jumble("Bearer ", "scope", "=", '"', "\\", ",", "error"))
def test_a_header_is_safe_and_says_what_was_put_in(value, challenge):
    encoded = headers.encode(value)
    assert encoded.isascii() and encoded.isprintable()
    assert headers.mismatch({"mcp-name": value}, {"mcp-name": encoded}) is None
    assert Challenge.parse(challenge).scope in challenge


SETTINGS = values(
    *(one for key in (*keys.SERVER, *keys.RESTART, *keys.AUTH) for one in key.spellings),
    "5s",
    "${X}",
    "http://a",
    "oauth",
)
SAMPLES = [
    path.read_bytes()
    for path in sorted(Path(__file__).parents[2].glob("configs/**/*"))
    if path.suffix in (".json", ".jsonc", ".toml") and "schema" not in path.name
]


@fuzz
@given(
    st.dictionaries(
        st.sampled_from([key.spellings[0] for key in keys.SERVER]), SETTINGS, max_size=3
    ),
    st.sampled_from(DIALECTS),
)
def test_any_entry_is_sound_or_fails_alone(entry, dialect):
    servers = {"a": {"command": "x", **entry}, "b": {"command": "x"}}
    places = (
        ("mcpServers", "servers", "context_servers", "mcp")
        if dialect != "codex"
        else ("mcp_servers",)
    )
    assert load_config(dict.fromkeys(places, servers), dialect=dialect).servers["b"].problem is None


@fuzz
@given(damaged(st.sampled_from(SAMPLES)))
def test_any_config_file_loads_or_is_named_in_the_error(data):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        try:
            load_config(file.name)
        except ConfigError as error:
            assert file.name in str(error)


@fuzz
@given(
    st.dictionaries(st.text("ab/*", max_size=2), RPC, max_size=4),
    st.sampled_from([None, 2, "\t"]),
    RPC,
)
def test_an_edit_changes_only_its_members(table, indent, value):
    data, path = {"z": value, "s": table}, Path("x.json")
    result = edited(path, json.dumps(data, indent=indent).encode(), ("s",), ["a"], {"b": value})
    expected = {key: one for key, one in table.items() if key != "a"} | {"b": value}
    assert parse_document(path, result.decode()).data == json.loads(
        json.dumps(data | {"s": expected})
    )


TOML_WORD = st.sampled_from(["a", "b", "s"]) | st.text("as.\"'#=[]\\\n é", max_size=4)
TOML_TABLE = st.dictionaries(
    TOML_WORD, TOML_WORD | st.dictionaries(TOML_WORD, st.lists(TOML_WORD, max_size=2)), max_size=3
)


@fuzz
@given(TOML_TABLE, TOML_TABLE, TOML_TABLE)
def test_an_edit_of_toml_changes_only_its_members(rest, table, value):
    path, written = Path("x.toml"), tomlkit.dumps(rest | {"s": table})
    result = edited(path, written.encode(), ("s",), ["a"], {"b": value})
    expected = {key: one for key, one in table.items() if key != "a"} | {"b": value}
    assert parse_document(path, result.decode()).data == rest | {"s": expected}


@fuzz
@given(jumble("$", "{", "}", "${", "$${", "A", "B", ":-", "env:", "input:"))
def test_expansion_ends_and_a_literal_is_left_alone(written):
    variables = Variables({"A": "${B}"}, str, set())
    assert variables.expand(literal(written)) == written
    assert variables.expand(f"${{A}}{literal(written)}") == "${B}" + written
    with contextlib.suppress(Unset):
        assert "${" in written or variables.expand(written) == written


@fuzz
@given(
    st.lists(st.tuples(st.text("ab/:.*", max_size=3), st.text("ab/", max_size=3)), max_size=4),
    jumble("{", "}", "a", "/"),
)
def test_a_uri_fits_the_template_that_it_was_made_from(parts, other):
    template, uri = "".join(f"{text}{{x}}" for text, _ in parts), "".join(map("".join, parts))
    assert templates.fit(template, uri) is not None
    assert templates.fit(f"s:{other}", f"t:{uri}") is None


@fuzz
@given(
    st.dictionaries(
        jumble("a", "_", "."),
        st.sets(jumble("a", "_", ".", "b" * 30).filter(bool), max_size=4),
        max_size=3,
    ),
    st.integers(16, 64),
)
def test_names_are_valid_distinct_and_lead_back(servers, limit):
    catalog = Catalog(Naming("{server}__{name}", limit), lambda *_: None, lambda _: False)
    for server, tools in servers.items():
        catalog.add(ServerConfig(name=server))
        catalog.put(server, revisions.TOOLS, {name: {"name": name} for name in tools})
    entries = catalog.entries(revisions.TOOLS)
    assert len({one.exposed for one in entries}) == sum(map(len, servers.values()))
    for entry in entries:
        assert (
            re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]*", entry.exposed) and len(entry.exposed) <= limit
        )
        assert catalog.find(revisions.TOOLS, entry.exposed) == entry


KEYWORDS = [
    "type",
    "properties",
    "required",
    "items",
    "prefixItems",
    "oneOf",
    "anyOf",
    "allOf",
    "not",
    "enum",
    "const",
    "$ref",
    "$defs",
    "additionalProperties",
    "pattern",
    "minimum",
    "object",
    "array",
    "string",
    "a",
    "#",
    "#/$defs/a",
    "#/properties/a",
]


@fuzz
@given(st.dictionaries(st.sampled_from(KEYWORDS), values(*KEYWORDS)), st.booleans())
def test_any_schema_is_repaired_to_a_valid_one(schema, inline):
    repaired = schemas.repair(schema, inline=inline)
    jsonschema.Draft202012Validator.check_schema(repaired, format_checker=None)
    assert repaired["type"] == "object" and "properties" in repaired
    assert not {"oneOf", "anyOf", "allOf", "not", "enum"} & repaired.keys()


@fuzz
@given(jumble("\x1b", "[", "31", "m", "\n", "\r", "\x9b", "\u202e", "\ud800"))
def test_printable_text_is_one_harmless_line(written):
    assert not re.search(
        "[\x00-\x08\x0a-\x1f\x7f-\x9f\u202e]", printable(written).encode().decode()
    )
