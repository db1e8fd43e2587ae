import base64

import pytest

from mcpsup import ToolResult, Warned
from mcpsup.library.toolbox import rendering
from tests.support.homes import is_owners_only
from tests.support.memory import Server, answer, refuse, supervise, text
from tests.support.processes import until

IMAGE = {"type": "image", "mimeType": "image/png", "data": "AAEC"}


def answering(result, **settings):
    return Server(on={"tools/call": answer(result)}, **settings)


def blocks(*content):
    return {"content": list(content)}


def embedded(**resource):
    return {"type": "resource", "resource": resource}


async def run(server, **options):
    async with supervise(server) as sup:
        return await sup.toolbox(**options).run("a__read")


@pytest.mark.parametrize(
    ("result", "output"),
    [
        (blocks("one", "two"), "one\ntwo"),
        (blocks(), "(no output)"),
        (text(" \n"), "(no output)"),
        (text("half \ud83d"), "half \ufffd"),
        (text("no such file") | {"isError": True}, "Error: no such file"),
        (text("Error 404") | {"isError": True}, "Error 404"),
        (blocks() | {"isError": True}, "Error: the tool failed without saying why."),
        (blocks() | {"structuredContent": {"n": 1}}, '{"n":1}'),
        (text("Found one.") | {"structuredContent": {"n": 1}}, 'Found one.\n{"n":1}'),
        (text('{ "n": 1 }') | {"structuredContent": {"n": 1}}, '{ "n": 1 }'),
        (text("plain") | {"structuredContent": {"result": "plain"}}, "plain"),
        (blocks(embedded(uri="x://1", text="body")), "[resource x://1]\nbody"),
        (
            blocks({"type": "resource_link", "uri": "x://1", "name": "log", "description": "Long"}),
            "[link to log: x://1] Long",
        ),
        (blocks(IMAGE | {"data": "A"}), "[image/png that is not valid base64]"),
        (blocks({"type": "hologram", "depth": 3}), '{"type":"hologram","depth":3}'),
    ],
)
async def test_a_result_as_text(result, output):
    outcome = await run(answering(result))
    assert (outcome.output, outcome.ok) == (output, not result.get("isError"))


async def test_binary_data_is_described_and_still_reachable():
    outcome = await run(answering(blocks(IMAGE, "and", embedded(uri="x://1", blob="/w"))))
    assert outcome.output.splitlines() == [
        "[attachment 1: image/png, 3 bytes]",
        "and",
        "[attachment 2: application/octet-stream, 1 bytes, from x://1]",
    ]
    assert [one.data for one in outcome.attachments] == [b"\0\1\2", b"\xff"]
    assert outcome.result.content[0] == IMAGE


@pytest.mark.parametrize("limit", [1, 11, 12, 60, 200, 1000])
async def test_the_cap_holds_for_the_whole_output_with_its_notice(limit):
    async with supervise(answering(blocks("x" * 700, "y" * 700))) as sup:
        box = sup.toolbox(max_chars=limit)
        await box.run("a__read")
        await sup.restart("a")
        outcome = await box.run("a__read")
    assert outcome.ok and outcome.truncated and len(outcome.output) == limit
    assert ("[Truncated" in outcome.output) == (limit >= 12)
    assert outcome.output.endswith("is gone.") == (limit >= 200)


async def test_an_output_that_just_fits_is_whole():
    outcome = await run(answering(text("x" * 100)), max_chars=100)
    assert (outcome.output, outcome.truncated) == ("x" * 100, False)


async def test_a_failure_is_capped_too():
    outcome = await run(Server(on={"tools/call": refuse(1, "x" * 900)}), max_chars=100)
    assert not outcome.ok and outcome.truncated and len(outcome.output) == 100


@pytest.mark.parametrize("own", [100, 300])
async def test_a_servers_own_cap_replaces_the_toolboxes(own):
    server = answering(text("x" * 900), maxResultChars=own)
    server.resources = [{"uri": "x://1"}]
    server.on["resources/read"] = answer({"contents": [{"uri": "x://1", "text": "x" * 900}]})
    async with supervise(server) as sup:
        box = sup.toolbox(max_chars=200, resources_as_tools=True)
        assert len((await box.run("a__read")).output) == own
        assert len((await box.run("mcpsup_read_resource", {"uri": "x://1"})).output) == own


async def test_what_does_not_fit_goes_to_a_private_file_that_the_output_names(tmp_path):
    outcome = await run(answering(text("é" * 900)), max_chars=400, spill_dir=tmp_path / "new")
    assert len(outcome.output) == 400 and str(outcome.path) in outcome.output
    assert outcome.path.read_text("utf-8") == "é" * 900
    assert is_owners_only(outcome.path) and is_owners_only(tmp_path / "new")


async def test_a_server_has_no_say_in_a_spill_path(tmp_path):
    sly = embedded(uri="file:///../sly", mimeType="x/../../sly", blob="AA")
    outcome = await run(answering(blocks(IMAGE, sly)), spill_dir=tmp_path / "spill")
    paths = [one.path for one in outcome.attachments]
    assert set(paths) == set((tmp_path / "spill").iterdir()) and outcome.path is None
    assert [path.suffix for path in paths] == [".png", ".bin"] and "sly" not in paths[1].name
    assert paths[0].read_bytes() == b"\0\1\2" and str(paths[0]) in outcome.output


async def test_a_spill_folder_that_cannot_be_written_costs_only_the_file(tmp_path):
    (tmp_path / "taken").touch()
    async with supervise(answering(text("x" * 900))) as sup:
        outcome = await sup.toolbox(max_chars=200, spill_dir=tmp_path / "taken").run("a__read")
        [warning] = await until(lambda: sup.seen(Warned))
    assert outcome.ok and outcome.truncated and outcome.path is None
    assert "cannot be saved" in warning.message


@pytest.mark.parametrize("encoded", ["+/+/", "-_-_"])
def test_both_base64_alphabets_are_decoded_without_altchars(encoded, monkeypatch):
    """Python 3.15 warns when `altchars` meets the standard alphabet."""
    decode = base64.b64decode
    monkeypatch.setattr(base64, "b64decode", lambda text: decode(text))
    [attachment] = rendering.parts(ToolResult({"content": [IMAGE | {"data": encoded}]}))
    assert attachment.data == b"\xfb\xff\xbf"
