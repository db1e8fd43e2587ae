"""Edits of a config's text, whatever its layout."""

import codecs
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpsup.config.files import decoded, parse_document
from mcpsup.importer.file_edit import edited

seeded = settings(derandomize=True, database=None, max_examples=120, deadline=None)
TEXT = st.text("a \"'\\/*#{}[],:=\né😀", max_size=5)
ENTRY = st.fixed_dictionaries(
    {"command": TEXT},
    optional={"args": st.lists(TEXT, max_size=2), "env": st.dictionaries(TEXT, TEXT, max_size=2)},
)
ENCODING = st.sampled_from(
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (b"\xff\xfe", "utf-16-le"),
        (b"\xfe\xff", "utf-16-be"),
    ]
)
LINE_ENDS = st.sampled_from([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"]])
GAP = st.sampled_from(
    ["", " ", "\n", "\n\t", " \n\n    ", ' /* <"}, */ ', " // <{\n  ", "\n// <,\n"]
)


@st.composite
def json_files(draw):
    def table(members):
        parts = [f'{draw(GAP)}"{key}":{draw(GAP)}{value}{draw(GAP)}' for key, value in members]
        trailing = draw(st.sampled_from(["", f",{draw(GAP)}"]))
        return (
            "{"
            + (",".join(parts) + trailing if parts else draw(st.sampled_from(["", "// <\n"])))
            + "}"
        )

    servers = table([(name, '{"command": "},"}') for name in "abc"[: draw(st.integers(0, 3))]])
    return draw(GAP) + table(draw(st.permutations([("s", servers), ("z", "[1.10]")]))) + draw(GAP)


@st.composite
def toml_files(draw):
    forms = [
        '[s.{0}]\ncommand = "x"',
        "[ s . '{0}' ]\nargs = [\n'[s.new]',\n]\n\n[s.{0}.env]\nK = 'v'",
    ]
    parts = [draw(st.sampled_from(forms)).format(name) for name in "abc"[: draw(st.integers(1, 3))]]
    parts = ["z = 1.10 # <", *draw(st.permutations([*parts, "[other]"]))]
    text = "".join(
        part + draw(st.sampled_from(["\n", "\n\n", "\n\n# <\n", "\n\n\n"])) for part in parts
    )
    return text[:-1] if draw(st.booleans()) else text


@st.composite
def files(draw):
    name, text = draw(
        st.tuples(st.just("x.json"), json_files()) | st.tuples(st.just("x.toml"), toml_files())
    )
    (mark, encoding), ends = draw(ENCODING), draw(LINE_ENDS)
    text = re.sub("\n", lambda found: ends[found.start() % len(ends)], text)
    return Path(name), mark + text.encode(encoding)


def read(path, data):
    text = decoded(path, data)
    return parse_document(path, text).data, text.count("<")  # each comment holds one


@seeded
@given(files(), ENTRY)
def test_adding_only_inserts_and_removing_gives_the_same_bytes_back(file, entry):
    path, before = file
    after, (data, comments) = edited(path, before, ("s",), [], {"new": entry}), read(*file)
    assert read(path, after) == (data | {"s": data["s"] | {"new": entry}}, comments)
    rest = iter(after)
    assert all(byte in rest for byte in before)
    assert edited(path, after, ("s",), ["new"], {}) == before


@seeded
@given(files(), st.sampled_from("abc"))
def test_removing_keeps_the_other_members_and_the_comments_around_it(file, name):
    path, before = file
    before_data, comments = read(*file)
    data, left = read(path, edited(path, before, ("s",), [name], {}))
    before_data["s"].pop(name, None)
    assert {"s": {}} | data == before_data
    assert comments - 1 <= left <= comments  # one may be inside the member, after its colon


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        (
            "x.json",
            '{\r\n\t"s": {\r\n\t\t"a": 1 // one\r\n\t}\r\n}',
            '{\r\n\t"s": {\r\n\t\t"a": 1, // one\r\n'
            '\t\t"n": {\r\n\t\t\t"k": ["v"]\r\n\t\t}\r\n\t}\r\n}',
        ),
        ("x.json", '{"s": {"a": 1}}', '{"s": {"a": 1, "n": {"k": ["v"]}}}'),
        ("x.json", '{"s": {"a": 1,}}', '{"s": {"a": 1, "n": {"k": ["v"]},}}'),
        ("x.toml", "[s.a]\n", '[s.a]\n\n[s.n]\nk = ["v"]\n'),
        ("no-suffix", "[s]\n", '[s]\n\n[s.n]\nk = ["v"]\n'),
    ],
)
def test_a_new_member_looks_like_its_neighbours(name, before, after):
    assert edited(Path(name), before.encode(), ("s",), [], {"n": {"k": ["v"]}}).decode() == after
    assert edited(Path(name), after.encode(), ("s",), ["n"], {}).decode() == before


def test_an_inline_table_stays_one_and_keeps_its_comment():
    path, before = Path("x.toml"), b"s = {a = 1} # <\r\nz = 2\r\n"
    after = edited(path, before, ("s",), [], {"n": {"env": {"K": "v"}}})
    assert read(path, after) == ({"s": {"a": 1, "n": {"env": {"K": "v"}}}, "z": 2}, 1)
    assert edited(path, after, ("s",), ["n"], {}) == before
