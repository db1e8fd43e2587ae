"""Windows command lines, read back by a model of cmd and of the C runtime."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpsup.platform.windows import command_line
from mcpsup.platform.windows.command_line import Unpassable
from mcpsup.transports.base import Failure
from mcpsup.transports.local import exit_status

SCRIPT = r"C:\Program Files (x86)\a&b\run.cmd"
ARGUMENTS = st.lists(st.text(' \t"\\&|<>^()!,;=aü', max_size=8), max_size=4)


def after_cmd(line):
    """What cmd hands to a batch file. It knows no escape for a quote: each one toggles."""
    before, _, rest = line.partition(" /s /c ")
    assert "/v:OFF" in before and "/d" in before and rest[0] == rest[-1] == '"'
    outside_quotes = "".join(rest[1:-1].split('"')[::2])
    assert rest.count('"') % 2 == 0 and not set(outside_quotes) & set("&|<>^(),;=")
    return rest[1:-1]


def parsed(line):
    """By "Parsing C command-line arguments" in Microsoft's documentation."""
    words, word, is_quoted, at = [], None, False, 0
    while at < len(line):
        slashes = len(line[at:]) - len(line[at:].lstrip("\\"))
        if line[at] in " \t" and not is_quoted:
            words, word, at = [*words, word], None, at + 1
        elif line[at + slashes : at + slashes + 1] != '"':
            word, at = (word or "") + line[at], at + 1
        else:
            word, at = (word or "") + "\\" * (slashes // 2), at + slashes + 1
            if slashes % 2:
                word += '"'
            elif is_quoted and line[at : at + 1] == '"':
                word, at = word + '"', at + 1
            else:
                is_quoted = not is_quoted
    return [one for one in (*words, word) if one is not None]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(ARGUMENTS)
def test_every_argument_arrives_as_its_text_and_nothing_is_run(arguments):
    command = [SCRIPT, *arguments]
    assert parsed(after_cmd(command_line.for_batch_file(command))) == command
    assert parsed(command_line.for_program(command)) == command


def test_plain_words_get_no_quotes_so_that_a_batch_file_can_compare_them():
    line = command_line.for_batch_file(["run.cmd", "-y", "@scope/name@1.2", r"C:\data"])
    assert after_cmd(line) == r'"run.cmd" -y @scope/name@1.2 C:\data'


@pytest.mark.parametrize("argument", ["%PATH%", "secret%40", "secret\nb", "secret\r", "secret\0"])
def test_what_cmd_would_change_is_refused_by_its_number_without_being_shown(argument):
    with pytest.raises(Unpassable, match="argument 2 holds") as caught:
        command_line.for_batch_file([SCRIPT, "a", argument])
    assert "secret" not in str(caught.value) and '"command"' in caught.value.remedy


@pytest.mark.parametrize("command", [[r"C:\%OS%\run.cmd"], [SCRIPT, "a" * 8191]])
def test_a_path_or_a_length_that_cmd_cannot_take_is_refused(command):
    with pytest.raises(Unpassable, match="batch file"):
        command_line.for_batch_file(command)


def test_a_batch_file_is_known_by_every_spelling():
    assert all(map(command_line.is_batch_file, ["a.cmd", "A.BAT", "a.cmd. .", "a.exe.bat "]))
    assert not any(map(command_line.is_batch_file, ["a.exe", "cmd", r"a.cmd\b.exe"]))


@pytest.mark.parametrize(
    ("status", "shown", "advice"),
    [
        (3, "3", ""),
        (9009, "9009", "PATH"),
        (0xC0000005, "0xC0000005 (an access violation)", ""),
        (0xC0000135, "0xC0000135 (a DLL is missing)", "Reinstall"),
        (0xE0434352, "0xE0434352", ""),
        (0xFFFFFFFF, "-1", ""),
    ],
)
def test_a_windows_exit_status_reads_as_people_know_it(status, shown, advice):
    assert exit_status.cause(status) == f"it exited with status {shown}"
    remedy = exit_status.remedy(status, Failure(cause=""))
    assert advice in remedy and bool(advice) == bool(remedy)
