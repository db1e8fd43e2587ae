"""Comparing what one server says with its pins."""

import os
import re
from typing import Any, Final

from mcpsup.auth import fetched_secrets
from mcpsup.config.model import ServerConfig
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json
from mcpsup.supervision.lock import definitions
from mcpsup.supervision.lock.definitions import Definition
from mcpsup.supervision.lock.file_format import Pins
from mcpsup.transports.local.environment import named
from mcpsup.transports.redaction import Redactor

_MASK: Final = "[redacted]"
_SPARE_VERDICTS: Final = 1000  # beyond two for each pin
_SHORTEST_SECRET: Final = 6
_SHORTEST_FETCHED: Final = 4  # of `secrets`, which are masked whatever they look like
_PLAIN_WORD: Final = re.compile(r"[A-Za-z]?[a-z]{0,11}")  # such as the password "postgres"


class ServerLock:
    """Says whether a tool or the instructions are as they were accepted.

    With a `problem`, nothing is. A secret from the config that the server repeats is masked before
    a text is pinned or compared, so the file has none, and a new key is no change.
    """

    def __init__(self, config: ServerConfig, pins: Pins | None, problem: str | None = None) -> None:
        self.config = config
        self.pins = pins
        self.accepted = pins.definitions if pins else {}
        self.problem = problem
        self._fetched = fetched_secrets.of(config)
        self._secrets = _secrets(config)
        self._verdicts: dict[bytes, bool] = {}  # by the tool as it was listed

    def definition(self, name: str | None, said: Json | str) -> Definition:
        """A listed tool, or under None the instructions, as they are pinned."""
        self._notice_fetches()
        plain = said if isinstance(said, str) else definitions.of_tool(said)
        if self._secrets is None or definitions.identity(plain) in self.accepted.get(name, ()):
            return plain
        masked: Definition = _masked(plain, self._secrets)
        return masked

    def admits(self, tool: Json) -> bool:
        self._notice_fetches()
        if (verdict := self._verdicts.get(listed := codec.encode(tool))) is None:
            if len(self._verdicts) > 2 * len(self.accepted) + _SPARE_VERDICTS:
                self._verdicts.clear()
            verdict = self._verdicts[listed] = self._is_pinned(tool["name"], tool)
        return verdict

    def admits_instructions(self, text: str) -> bool:
        return not text.strip() or self._is_pinned(None, text)

    def _notice_fetches(self) -> None:
        if (fetched := fetched_secrets.of(self.config)) != self._fetched:
            self._fetched, self._secrets = fetched, _secrets(self.config)
            self._verdicts.clear()

    def _is_pinned(self, name: str | None, said: Json | str) -> bool:
        if self.problem is not None or name not in self.accepted:
            return False
        return definitions.identity(self.definition(name, said)) in self.accepted[name]


def _secrets(config: ServerConfig) -> re.Pattern[str] | None:
    inherited = {name: os.environ[name] for name in named(config) if name in os.environ}
    certain, _ = Redactor(config, {**inherited, **config.env}).secrets
    found = [
        one for one in certain if len(one) >= _SHORTEST_SECRET and not _PLAIN_WORD.fullmatch(one)
    ]
    found += [one for one in fetched_secrets.of(config) if len(one) >= _SHORTEST_FETCHED]
    longest_first = sorted(found, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first))) if found else None


def _masked(value: Any, secrets: re.Pattern[str]) -> Any:
    if isinstance(value, dict):
        return {key: _masked(one, secrets) for key, one in value.items()}
    if isinstance(value, list):
        return [_masked(one, secrets) for one in value]
    return secrets.sub(_MASK, value) if isinstance(value, str) else value
