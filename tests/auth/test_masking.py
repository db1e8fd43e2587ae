"""A secret that a logger has wrapped."""

import hashlib
import itertools
import textwrap

import pytest

from mcpsup.auth.masking import MASK, Masker

TOKEN = "".join(hashlib.sha256(bytes([number])).hexdigest() for number in range(3))


@pytest.mark.parametrize("width", [16, 24, 37, 48])
def test_each_line_of_a_wrapped_token_is_masked(width):
    lines = [line for line in textwrap.wrap(TOKEN, width) if len(line) >= 16]
    mask = Masker([TOKEN])
    assert {mask(f"  | {line} server.py:7") for line in lines} == {f"  | {MASK} server.py:7"}


def test_a_short_piece_of_its_middle_is_left_alone():
    text = f"commit {TOKEN[40:52]}zzzzzzzz"
    assert Masker([TOKEN])(text) == text


@pytest.mark.parametrize("other", ["", "%41", "¤", "\x1b[0m"])
def test_a_mask_is_in_its_place_after_any_run_of_escapes(other):
    mask = Masker(['QZ"7\\Z'])
    for run in itertools.product(["\\", "\\\\", "n", '"', "\n", "\t"], repeat=4):
        before = other + "".join(run) + " "
        assert mask(before + r"QZ\"7\\Z.") == f"{before}{MASK}."
