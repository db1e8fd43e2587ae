"""Paths and printed commands, as each system spells them."""

import pytest

from mcpsup.platform import spelling
from tests.support.processes import IS_WINDOWS


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        (r"C:\work\mcp.json", r"C:\work\mcp.json"),
        (r"C:\My Files\mcp.json", r'"C:\My Files\mcp.json"'),
        ("a;calc", '"a;calc"'),
        ("@args", '"@args"'),
        ("", '""'),
        ("$(calc)", "'$(calc)'"),
        ("it's `n", "'it''s `n'"),
        ("$a\u2019;calc", "'$a\u2019\u2019;calc'"),  # PowerShell takes these for quotes too
        ("\u201d;calc", "'\u201d;calc'"),
    ],
)
def test_a_word_stays_text_in_powershell(word, quoted):
    assert spelling.quote_for_powershell(word) == quoted


def test_backslashes_and_drives_count_only_on_windows():
    assert spelling.is_rooted("/a") and not spelling.is_rooted("a/b")
    assert spelling.is_rooted(r"C:\a") == spelling.is_rooted(r"\\host\share\a") == IS_WINDOWS
    assert (spelling.program_name(r"C:\bin\MCPSUP.exe") == "mcpsup") == IS_WINDOWS
    assert spelling.split(r'node a\b "c d"') == ["node", r"a\b" if IS_WINDOWS else "ab", "c d"]
