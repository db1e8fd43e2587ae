"""Cutting the script of a `sh -c` into simple commands, so that one can be edited in place."""

import re
import shlex
from typing import Final

from msgspec import Struct

_EXPANSION: Final = r"\$\((?:[^()]|\([^()]*+\))*+\)|\$\{[^}]*+\}|`[^`]*+`"
_QUOTED: Final = rf"""'[^']*+'|"(?:\\.|{_EXPANSION}|[^"\\])*+\""""
_TOKEN: Final = re.compile(
    r"(?P<blank>[ \t\r]+|\\\n|\#[^\n]*)|(?P<end>[;&|()\n])"
    rf"""|(?P<word>(?:\\.|{_QUOTED}|{_EXPANSION}|[<>]&|[^\s;&|()'"\\`])++)""",
    re.DOTALL,
)
_KEYWORDS: Final = ("if", "then", "elif", "else", "do", "while", "until", "{", "!", "exec")
_ASSIGNMENT: Final = re.compile(r"[A-Za-z_]\w*=")
# What changes only the shell itself, so that running it again does no harm.
_SETTERS: Final = ("cd", "export", "unset", "set", "source", ".")


class Word(Struct, frozen=True):
    text: str  # as written
    end: int  # its place in the script

    @property
    def value(self) -> str:
        """Without its quotes. Variables are not expanded."""
        try:
            return " ".join(shlex.split(self.text.replace("\\\n", "")))
        except ValueError:
            return self.text


def commands(script: str) -> list[list[Word]]:
    """Its simple commands without leading keywords, up to any that cannot be read for sure."""
    found: list[list[Word]] = [[]]
    place = 0
    while place < len(script):
        token = _TOKEN.match(script, place)
        if token is None or token[0].startswith("<<"):  # an open quote, or a here-document
            found.pop()
            break
        place = token.end()
        if token["end"]:
            found.append([])
        elif token["word"] and (found[-1] or token[0] not in _KEYWORDS):
            found[-1].append(Word(token[0], place))
    return [command for command in found if command]


def is_assignment(word: str) -> bool:
    return _ASSIGNMENT.match(word) is not None


def only_sets_up(command: list[Word]) -> bool:
    """Whether it sets variables or the folder, on which the choice of an engine may depend."""
    if command[0].text == "eval":  # as with `minikube docker-env`
        return any("docker" in word.text and "env" in word.text for word in command)
    return command[0].text in _SETTERS or all(is_assignment(word.text) for word in command)
