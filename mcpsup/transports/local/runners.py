"""Recognising the package runners, which resolve a server's packages when they start it."""

import itertools
from typing import Final, Literal

from mcpsup.config.model import ServerConfig

Runner = Literal["uvx", "npx"]

# With this variable, a runner ignores every release that came after a date.
DATE_VARIABLE: Final[dict[Runner, str]] = {"uvx": "UV_EXCLUDE_NEWER", "npx": "npm_config_before"}


def runner_of(config: ServerConfig) -> Runner | None:
    """`uv tool run` is uvx, and `npm exec` is npx. Either may come after `cmd /c`."""
    command, args = config.command, list(config.args)
    if _name(command) == "cmd":
        command, *args = [*itertools.dropwhile(lambda word: word.startswith("/"), args)] or [""]
    words = list(itertools.takewhile(lambda word: word != "--", args))
    # Options may come before the subcommand. What follows `run` belongs to another program.
    before_run = list(itertools.takewhile(lambda word: word not in ("run", "run-script"), words))
    match _name(command):
        case "uvx":
            return "uvx"
        case "uv" if "run" in words and before_run[-1:] == ["tool"]:
            return "uvx"
        case "npx":
            return "npx"
        case "npm" if "exec" in before_run or "x" in before_run:
            return "npx"
    return None


def _name(command: str) -> str:
    program = command.replace("\\", "/").rpartition("/")[2].lower()
    return program.removesuffix(".exe").removesuffix(".cmd")
