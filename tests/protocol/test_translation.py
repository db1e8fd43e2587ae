import pytest

from mcpsup import ServerError
from mcpsup.protocol import codec, repair, translate
from mcpsup.protocol.repair import text_block
from mcpsup.protocol.revisions import IDENTITY, MODERN, SERVER_INFO

AUDIO = {"type": "audio", "data": "AA==", "mimeType": "audio/wav"}
LINK = {"type": "resource_link", "name": "n", "uri": "x://y"}


def repaired(method, result, note=lambda change: None):
    return repair.result(method, codec.scan(codec.encode(result)), note)


def fitted(method, result, revision):
    return codec.plain(translate.result(method, repaired(method, result), revision, IDENTITY))


@pytest.mark.parametrize(
    ("revision", "types"),
    [
        ("2024-11-05", ["text", "text"]),
        ("2025-03-26", ["audio", "text"]),
        ("2025-06-18", ["audio", "resource_link"]),
    ],
)
def test_content_that_a_revision_lacks_becomes_text(revision, types):
    content = fitted("tools/call", {"content": [AUDIO, LINK]}, revision)["content"]
    assert [block["type"] for block in content] == types and "x://y" in str(content[1])
    messages = [{"role": "user", "content": AUDIO}]
    [message] = fitted("prompts/get", {"messages": messages}, revision)["messages"]
    assert message["content"]["type"] == types[0]


def test_structured_content_that_a_legacy_client_cannot_take_is_not_lost():
    assert fitted("tools/call", {"structuredContent": [1]}, "2025-11-25") == {
        "content": [text_block("[1]")]
    }
    assert fitted("tools/call", {"structuredContent": [1]}, MODERN)["structuredContent"] == [1]
    tool = {
        "name": "t",
        "inputSchema": {"properties": {"a": True}},
        "outputSchema": {"type": "array"},
    }
    listed = translate.result("tools/list", {"tools": [tool]}, "2025-11-25", IDENTITY)
    assert listed["tools"] == [{"name": "t", "inputSchema": {"properties": {"a": {}}}}]


def test_the_envelope_is_the_clients_era_and_unknown_fields_pass():
    theirs = {"resultType": "complete", "ttlMs": 5, "cacheScope": "public", "contents": [], "x": 1}
    legacy = fitted("resources/read", {**theirs, "_meta": {SERVER_INFO: {}, "y": 2}}, "2025-06-18")
    assert legacy == {"contents": [], "x": 1, "_meta": {"y": 2}}
    assert fitted("resources/read", dict(theirs), MODERN) == {
        **theirs,
        "_meta": {SERVER_INFO: IDENTITY},
    }
    bare = fitted("resources/read", {"contents": []}, MODERN)
    assert (bare["resultType"], bare["ttlMs"], bare["cacheScope"]) == ("complete", 0, "private")


@pytest.mark.parametrize(
    ("result", "texts"),
    [
        ({}, []),
        ({"content": "plain"}, ["plain"]),
        ({"toolResult": {"a": 1}}, ['{"a":1}']),
        (
            {"content": [None, 7, {"text": "untyped"}, {"type": "text", "text": [1]}]},
            ["7", "untyped", "[1]"],
        ),
        ({"content": [{"type": "text", "text": "t", "annotations": None}]}, ["t"]),
        ({"content": [{"type": "image"}]}, ['{"type":"image"}']),
    ],
)
def test_sloppy_content_is_mended(result, texts):
    notes = []
    content = codec.plain(repaired("tools/call", result, notes.append))["content"]
    assert content == [text_block(text) for text in texts] and notes


def test_a_code_is_translated_only_where_the_revision_forbids_it():
    def code(number, revision):
        return translate.error(1, ServerError(number, "m"), revision)["error"]["code"]

    assert [code(-32002, "2025-11-25"), code(-32002, MODERN), code(-32001, MODERN)] == [
        -32002,
        -32602,
        -32001,
    ]
