import json
import random

import pytest
from msgspec import Raw
from msgspec.structs import replace

from mcpsup.protocol import codec, messages
from mcpsup.protocol.framing import LineSplitter, Oversized
from mcpsup.protocol.messages import Malformed, Notification, Request, Response, parse, salvage


@pytest.mark.parametrize("seed", range(20))
def test_lines_come_out_the_same_however_the_bytes_are_cut(seed):
    data = b"one\r\n\n  \n" + b"x" * 50 + b"\r\n" + b"y" * 51 + b"\n" + b"z" * 5000 + b"\nlast"
    chance, splitter, lines = random.Random(seed), LineSplitter(50), []
    while data:
        size = chance.choice([1, 2, 7, 51, 3000])
        lines += splitter.feed(data[:size])
        data = data[size:]
    lines += splitter.finish()
    kinds = [line.head[:1] * 2 if isinstance(line, Oversized) else line for line in lines]
    assert kinds == [b"one", b"x" * 50, b"yy", b"zz", b"last"]


@pytest.mark.parametrize(
    "line",
    [
        b'{"jsonrpc": "2.0", "id": 5, "result": {"id": 9, "text": "%b", "id": 8}}',
        b'{"result":{"id":9,"text":"%b \\"id\\": 7}"},"jsonrpc":"2.0","id":5}',
        b'{"error":{"message":"%b"},"id":5,"jsonrpc":"2.0"}\r',
    ],
)
def test_the_owner_of_an_oversized_answer_is_found_at_either_end(line):
    [oversized] = LineSplitter(4000).feed(line % (b"x" * 9000) + b"\n")
    found = parse(oversized)
    assert (found.id, found.is_response) == (5, True) and "4,000 bytes" in found.reason


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (b'{"id": 1.0, "method": "m", "params": null}', Request(1, "m", {})),
        (b'\xef\xbb\xbf{"jsonrpc": "2.0", "id": "", "method": "m"}', Request("", "m", {})),
        (b'{"id": null, "method": "notifications/x"}', Notification("notifications/x", {})),
        (b'{"id": 1, "result": [NaN, 1e999], "error": null}', Response(1, Raw(b"[null, 1e999]"))),
        (b'{"id": 1, "result": "\xff\\ud800\t"}', Response(1, "\ufffd\ud800\t")),
        (
            b'{"id": 1, "result": 123456789012345678901234}',
            Response(1, Raw(b"123456789012345678901234")),
        ),
    ],
)
def test_what_can_be_understood_is(line, expected):
    assert replace(parse(line), mended=()) == expected


@pytest.mark.parametrize(
    ("line", "code", "id"),
    [
        (b"hello", -32700, None),
        (b'{"id": 3, "method": "m", "params": {', -32700, 3),
        (b"[" * 100_000, -32700, None),
        (b"[]", -32600, None),
        (b"7", -32600, None),
        (b'{"id": true, "method": "m"}', -32600, None),
        (b'{"id": 3, "method": 7}', -32600, 3),
        (b'{"id": 3, "method": "m", "params": [1]}', -32602, 3),
        (b'{"level": "error", "id": 3, "error": "a log record"}', -32600, 3),
    ],
    ids=range(9),
)
def test_what_cannot_gets_the_right_code(line, code, id):
    found = parse(line)
    assert isinstance(found, Malformed) and (found.code, found.id, found.is_response) == (
        code,
        id,
        False,
    )


def test_a_sloppy_error_is_made_sound():
    errors = [parse(b'{"id": 1, "error": %b}' % one).error for one in (b'"bad"', b'{"code": "-5"}')]
    assert [(one.code, one.message[:3]) for one in errors] == [(-32603, "bad"), (-5, "an ")]


def test_only_answers_are_salvaged_from_behind_a_banner():
    assert salvage(b'Loading...{"jsonrpc": "2.0", "id": 1, "result": {}}') == [Response(1, {})]
    two = salvage(b'{"jsonrpc": "2.0", "id": 1, "error": "e"}{"id": 2, "result": {}} done')
    assert [answer.id for answer in two] == [1, 2]
    assert salvage(b'got {"jsonrpc": "2.0", "id": 1, "method": "ping"}') == []


def test_nesting_is_limited_exactly():
    assert codec.decode(b"[" * codec.MAX_DEPTH + b"1" + b"]" * codec.MAX_DEPTH)
    with pytest.raises(ValueError, match="nested more than 256"):
        codec.decode(b"[" * (codec.MAX_DEPTH + 1) + b"]" * (codec.MAX_DEPTH + 1))


def test_any_text_is_written_as_one_line_of_utf8():
    value = {"text": "a\nb\u2028\ud800é"}
    line = codec.encode(value)
    assert b"\n" not in line and json.loads(line.decode()) == value


def test_a_message_that_exhausts_the_memory_is_refused_by_its_id(monkeypatch):
    def decode(data, real=messages._decode_envelope):
        if len(data) > 1000:
            raise MemoryError
        return real(data)

    monkeypatch.setattr(messages, "_decode_envelope", decode)
    refused = parse(b'{"id": 7, "method": "ping", "params": [%b{}]}' % (b"{}," * 1000))
    assert refused.id == 7 and "memory" in refused.reason
