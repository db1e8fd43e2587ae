"""Reading JSON with comments, TOML and env files, and finding the line that a key is on."""

import functools
import io
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Final

import attrs

from mcpsup.errors import ConfigError
from mcpsup.platform import privacy
from mcpsup.platform.open_writers import writers_kept_out
from mcpsup.text import printable

MAX_FILE_SIZE: Final = 16 * 2**20
MAX_DEPTH: Final = 64

KeyPath = tuple[str, ...]

# A string or comment that is never closed still matches, or each later quote would rescan it.
_STRING: Final = r'"(?:[^"\\\n]++|\\.)*+"?'
_COMMENT: Final = re.compile(rf"{_STRING}|(//[^\n]*|/\*(?s:.*?)\*/)|/\*(?s:.*)")
_TRAILING_COMMA: Final = re.compile(rf"{_STRING}|(,)(?=\s*+[\]}}])")
_STRUCTURE: Final = re.compile(rf"({_STRING})(\s*+:)?|[\[\]{{}}]")
_YAML_START: Final = re.compile(r"(?:\s*+#.*+)*+\s*+(---|[\w-]++:(?:\s|$))")

_HINTS: Final = {
    "'": "JSON strings take double quotes.",
    "\\": "Write a backslash twice in a JSON string.",
    "#": "A JSON comment starts with //.",
    "\n": "A string must end on the line where it starts.",
    **dict.fromkeys("\u201c\u201d\u201e\u2018\u2019", 'That is a curly quote: type " instead.'),
    **dict.fromkeys("\xa0\u202f\u200b\ufeff", "That is an invisible character: delete it."),
}


@attrs.frozen(slots=False)
class Document:
    """A config's data, and where it came from."""

    data: Any
    path: Path | None = None
    text: str = ""
    lines: dict[KeyPath, int] = attrs.field(factory=dict)
    repeated: frozenset[KeyPath] = frozenset()

    def where(self, keys: KeyPath) -> str:
        """The file, line and key, for the start of a message."""
        dotted = printable(".".join(keys))
        if self.path is None:
            return dotted or "config"
        line = self._line(keys)
        place = f"{self.path}:{line}" if line else str(self.path)
        return f"{place}: {dotted}" if dotted else place

    def _line(self, keys: KeyPath) -> int | None:
        lines = self.lines or self._toml_lines
        return next((lines[keys[:n]] for n in range(len(keys), 0, -1) if keys[:n] in lines), None)

    @functools.cached_property
    def _toml_lines(self) -> dict[KeyPath, int]:
        lines: dict[KeyPath, int] = {}
        table: KeyPath = ()
        for number, line in enumerate(self.text.split("\n"), 1):
            found = re.match(r"""\s*(\[*)((?:"[^"]*"|'[^']*'|[\w. -])++)[\]=]""", line)
            if found:
                parts = re.findall(r""""[^"]*"|'[^']*'|[\w-]+""", found[2])
                keys = tuple(part.strip("\"'") for part in parts)
                table = keys if found[1] else table
                lines.setdefault(table if found[1] else table + keys, number)
        return lines


class _Written(float):
    """A number that is still as it was written when it becomes text: 3.10 may be a version."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def user_path(written: str | os.PathLike[str]) -> Path:
    """A path with its `~` expanded. Unlike `Path.expanduser`, an unknown user is no error."""
    return Path(os.path.expanduser(written))  # noqa: PTH111


def read_text(path: Path) -> str:
    """The file's text with plain line ends, be it UTF-8, UTF-16 or UTF-32."""
    return decoded(path, read_bytes(path))


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_SIZE + 1)
    except OSError as error:
        said = (f"{path}: cannot be read: {error.strerror}", privacy.advice_for_error(error, path))
        raise ConfigError(". ".join(filter(None, said))) from None
    if len(data) > MAX_FILE_SIZE:
        raise ConfigError(f"{path}: is larger than the limit of {MAX_FILE_SIZE >> 20} MiB")
    return data


def decoded(path: Path, data: bytes) -> str:
    try:
        return re.sub(r"\r+\n?", "\n", data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        column = error.start - data.rfind(b"\n", 0, error.start)
        raise _syntax_error(path, line, column, "this is not UTF-8. Save it as UTF-8.") from None


def read_whole_text(path: Path) -> str:
    """Read a file that could pass for whole when half written. Raises if it has a writer."""
    with writers_kept_out(path):
        return read_text(path)


def read_document(path: Path) -> Document:
    text = read_text(path)
    # JSON that has been cut short does not parse.
    return parse_document(
        path, read_whole_text(path) if is_toml(path, text) and path.is_file() else text
    )


def parse_document(path: Path, text: str) -> Document:
    if not text.strip():
        raise _syntax_error(path, 1, 1, 'the file is empty. It needs an "mcpServers" object.')
    if text.startswith("```"):
        raise _syntax_error(path, 1, 1, "this is a Markdown code fence. Delete the ``` lines.")
    try:
        return (_read_toml if is_toml(path, text) else _read_json)(path, text)
    except ConfigError:
        is_named_so = path.suffix.lower() in (".yaml", ".yml") and not text.lstrip().startswith("{")
        if not ((found := _YAML_START.match(text)) or is_named_so):
            raise
        reason = "this is YAML, which mcpsup does not read. Write it as JSON or TOML."
        raise _syntax_error(
            path, *_position(text, found.start(1) if found else 0), reason
        ) from None


def is_toml(path: Path, text: str) -> bool:
    looks_so = re.match(r"\s*[\[#\w]", text) and not path.suffix.lower().startswith(".json")
    return path.suffix.lower() == ".toml" or bool(looks_so)


def read_env_file(path: Path, warn: Callable[[str], object]) -> dict[str, str]:
    from dotenv.parser import parse_stream

    values = {}
    for binding in parse_stream(io.StringIO(read_whole_text(path))):
        written = binding.original.string
        line = binding.original.line + written.removesuffix(written.lstrip()).count("\n")
        if binding.error:
            raise ConfigError(f"{path}:{line}: expected NAME=value")
        if binding.key and binding.value is not None:
            values[binding.key] = binding.value
        elif binding.key:
            warn(f"{path}:{line}: this line is ignored, since it is not NAME=value.")
    return values


def _read_toml(path: Path, text: str) -> Document:
    import tomllib

    try:
        return Document(tomllib.loads(text, parse_float=_Written), path, text)
    except RecursionError:
        raise ConfigError(f"{path}: is nested too deeply") from None
    except ValueError as error:
        found = re.fullmatch(
            r"(.*) \(at (?:line (\d+), column (\d+)|end of document)\)", str(error)
        )
        if found and found[2]:
            raise _syntax_error(path, int(found[2]), int(found[3]), f"{found[1]}.") from None
        reason = found[1] if found else str(error)
        raise _syntax_error(path, *_position(text, len(text)), f"{reason}.") from None


def without_comments(text: str) -> str:
    """The text with its comments blanked, so that every line and column stays where it was."""
    return _COMMENT.sub(_blank, text)


def _read_json(path: Path, text: str) -> Document:
    plain = _TRAILING_COMMA.sub(_blank, without_comments(text))
    try:
        lines: dict[KeyPath, int] = {}
        repeated = []
        for keys, line in _keys(plain):
            if keys in lines:
                repeated.append(keys)
            lines[keys] = line
        return Document(
            json.loads(plain, parse_float=_Written), path, lines=lines, repeated=frozenset(repeated)
        )
    except json.JSONDecodeError as error:
        reason = error.msg.removesuffix(" at").removesuffix(" starting")
        hint = _HINTS.get(plain[error.pos : error.pos + 1], "")
        raise _syntax_error(path, error.lineno, error.colno, f"{reason}. {hint}") from None
    except ValueError:
        raise ConfigError(f"{path}: holds a number with too many digits") from None


def _blank(found: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", found[1]) if found[1] else found[0]


def _keys(plain: str) -> Iterator[tuple[KeyPath, int]]:
    """The path and line of every key that is not inside a list."""
    stack: list[str | None] = []  # the latest key of each open object; None for a list
    line, counted = 1, 0
    for token in _STRUCTURE.finditer(plain):
        if token[0] in "[{":
            stack.append(None if token[0] == "[" else "")
            if len(stack) > MAX_DEPTH:
                reason = f"Nested more than {MAX_DEPTH} levels deep"
                raise json.JSONDecodeError(reason, plain, token.start())
        elif token[0] in "]}":
            del stack[-1:]
        elif token[2] and stack and None not in stack:
            line += plain.count("\n", counted, token.start())
            counted = token.start()
            stack[-1] = token[1][1:-1]
            yield tuple(map(str, stack)), line


def _position(text: str, offset: int) -> tuple[int, int]:
    return text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)


def _syntax_error(path: Path, line: int, column: int, reason: str) -> ConfigError:
    return ConfigError(f"{path}: line {line}, column {column}: {printable(reason.strip())}")
