"""Splitting text into the words that a search compares, whatever their case, accents or script."""

import functools
import operator
import re
import unicodedata
from typing import Final

# Words of a question that say nothing about what is wanted. "up", "out" and "all" do, in a name.
_STOP_WORDS: Final = """
    a about also am an and any are as at be been but by can could d did do does for from had has
    have he her his how i if in into is it its just ll m may me might must my need of on or our
    please re s shall she should so some t than that the their them then there these they this
    those to us ve want was we were what when where which who whom why will with would you your
"""
STOP_WORDS: Final = frozenset(_STOP_WORDS.split())

_HAN: Final = "\u3400-\u9fff\U00020000-\U0003ffff"
# Also Thai, Lao, Tibetan, Myanmar, Khmer, kana, and Hangul, whose particles follow without a space.
_UNSPACED: Final = f"[{_HAN}\u0e00-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\uac00-\ud7af]"
# The accents of Latin, Greek and Cyrillic, and the vowel marks of Hebrew and Arabic.
_ACCENT: Final = "[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\ufe00-\ufe0f]"
_PLAIN_LETTERS: Final = {"æ": "ae", "đ": "d", "\u0131": "i", "ł": "l", "ø": "o", "œ": "oe"}
_FOLDED_BYTES: Final = bytes(
    byte if byte > 127 or chr(byte).isalnum() else ord(" ") for byte in range(256)
).lower()
_HUMP: Final = re.compile(r"[A-Z](?:(?<=[a-z0-9].)|(?<=[A-Z].)(?=[a-z]{2}))")
# Something in quotes, or a path, an address or a number.
_VALUE: Final = re.compile(r"""(?<!\w)(["'`]).{1,200}?\1(?!\w)|(?<!\S)(?=\S*?[/\\@\d])[!-~]+""")


def split(text: str) -> list[str]:
    """In lower case and without accents.

    In a script without spaces, any two neighbouring characters may be a word, and so each pair is.
    """
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.replace("™", " "))
        text = re.sub(f"[^\0-\x7f{_HAN}]+", lambda run: "".join(map(_folded, run[0])), text)
        text = re.sub(f"{_UNSPACED}+", _in_pairs, text)
    return text.encode().translate(_FOLDED_BYTES).decode().split()


def in_values(query: str) -> set[str]:
    """The words that a query has only in what looks like an argument's value."""
    return set(split(query)) - set(split(_VALUE.sub(" ", query)))


def without_humps(name: str) -> str:
    """`getHTTPStatus` as `get HTTP Status`."""
    return name if name.islower() else _HUMP.sub(lambda hump: f" {hump[0]}", name)


def is_unspaced(word: str) -> bool:
    return not word.isascii() and re.match(_UNSPACED, word) is not None


def ideographs(word: str) -> list[str]:
    """Its Chinese characters, each of which has a meaning by itself."""
    return re.findall(f"[{_HAN}]", word)


def _in_pairs(run: re.Match[str]) -> str:
    return f" {' '.join(map(operator.add, run[0], run[0][1:])) or run[0]} "


@functools.lru_cache(maxsize=8192)
def _folded(character: str) -> str:
    if unicodedata.category(character)[0] not in "LMN":
        return " "
    bare = re.sub(_ACCENT, "", unicodedata.normalize("NFKD", character).casefold())
    return _PLAIN_LETTERS.get(bare) or unicodedata.normalize("NFC", bare)
