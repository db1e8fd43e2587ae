import json

import pytest

from mcpsup.console import excerpts


def excerpt(*content, **others):
    return excerpts.of_answer(json.dumps({"content": content, **others}).encode())


def test_a_large_answer_is_cut_however_it_is_large():
    text = {"type": "text", "text": "x" * 60_000}
    shown = excerpt(
        *[text] * 3, *[{"type": "text", "text": ""}] * 999, structuredContent=[0] * 10**5
    )
    assert [one["is_cut"] for one in shown["blocks"][:3]] == [False, True, True]
    assert shown["has_more_blocks"] and shown["structured"]["is_cut"] and shown["json"]["is_cut"]
    assert len(json.dumps(shown)) < 5 * excerpts.MAX_TEXT


def test_numbers_keep_their_digits():
    digits = "[12345678901234567890123,0.10000000000000000001]"
    shown = excerpts.of_answer(b'{"content":[],"structuredContent":%b}' % digits.encode())
    assert "".join(shown["structured"]["text"].split()) == digits


@pytest.mark.parametrize(
    ("mime_type", "data", "kind"),
    [
        ("image/PNG", "AAAA", "image"),
        ("audio/wav", "AA==", "audio"),
        ("image/svg+xml", "AAAA", "binary"),
        ("text/html", "AAAA", "binary"),
        ("image/png,<svg>", "AAAA", "binary"),
        ("image/png", '"><b>', "binary"),
    ],
)
def test_only_media_that_cannot_hold_a_script_get_an_address(mime_type, data, kind):
    [block] = excerpt({"type": "image", "mimeType": mime_type, "data": data})["blocks"]
    assert (block["kind"], "url" in block) == (kind, kind != "binary")


def test_a_block_of_an_unknown_type_is_shown_as_json():
    assert excerpt({"type": "video"})["blocks"][0]["text"] == '{"type":"video"}'


def test_json_that_is_both_deep_and_wide_is_not_indented():
    assert "\n" not in excerpts.of_json(b"[" * 250 + b"0," * 500_000 + b"0" + b"]" * 250)["text"]
    assert excerpts.of_json(b"[0]")["text"] == "[\n  0\n]"
