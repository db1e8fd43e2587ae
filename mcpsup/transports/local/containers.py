"""Reading a `docker run` command line, for what it needs from us and for what it lacks."""

import contextlib
import functools
import re
import shlex
from collections import deque
from collections.abc import Iterator
from typing import Final

from msgspec import Struct

from mcpsup.config.model import ServerConfig

RUNTIMES: Final = ("docker", "podman", "podman-remote", "nerdctl", "finch", "docker-compose")
SHELLS: Final = ("sh", "bash", "dash", "zsh")

# The options that take no value. Knowing them is the only way to tell where the image is.
_SHORT_SWITCHES: Final = "DPTdiqrt"
_LONG_SWITCHES: Final = frozenset(
    "build debug detach disable-content-trust env-host http-proxy init interactive "
    "no-deps no-healthcheck no-hosts no-TTY no-tty oom-kill-disable passwd privileged publish-all "
    "quiet quiet-pull read-only read-only-tmpfs remote remove-orphans replace rm rmi rootfs "
    "service-ports sig-proxy syslog tls tls-verify tlsverify tty unsetenv-all use-aliases "
    "use-api-socket all-resources compatibility dry-run experimental insecure-registry "
    "debug-full no-hostname no-ansi transient-store verbose".split()
)


class ContainerCommand(Struct, frozen=True):
    """A `run` or `exec` of a container runtime."""

    name: str  # such as "docker run"
    variables: tuple[str, ...]  # given as `-e NAME`, so the runtime looks their values up
    gets_input: bool


def program_name(word: str) -> str:
    """Without its folder and `.exe`, as any system writes them."""
    name = word.replace("\\", "/").rpartition("/")[2]
    return name[:-4].lower() if name.lower().endswith(".exe") else name


def container_command(config: ServerConfig) -> ContainerCommand | None:
    """The one that starts this server, also behind a wrapper such as `env` or `sh -c`."""
    return _find((config.command, *config.args))


def may_run_container(config: ServerConfig) -> bool:
    """A quick test, which spares other servers the import of `transports/containers`."""
    line = " ".join((config.command, *config.args))
    runtime = re.search(rf"(?i)\b({'|'.join(RUNTIMES)})(\.exe)?['\"]?\s", line)
    return runtime is not None and "run" in line[runtime.end() :].split()


@functools.lru_cache(256)
def _find(words: tuple[str, ...]) -> ContainerCommand | None:
    for place, word in enumerate(words):
        program, rest = program_name(word), words[place + 1 :]
        if program in RUNTIMES and (found := _parse(program, deque(rest))):
            return found
        if program in SHELLS and rest[1:] and rest[0].startswith("-") and "c" in rest[0]:
            with contextlib.suppress(ValueError):
                return _find(tuple(shlex.split(rest[1].replace("\\\n", ""))))
    return None


def _parse(runtime: str, words: deque[str]) -> ContainerCommand | None:
    verbs = [runtime]
    while verbs[-1] not in ("run", "exec"):
        list(take_options(words))
        if not words or words[0] not in ("container", "compose", "run", "exec"):
            return None
        verbs.append(words.popleft())
    variables, gets_input = [], any(verb.endswith("compose") for verb in verbs)
    for option, value in take_options(words):
        if option in ("e", "env") and value and "=" not in value:
            variables.append(value)
        elif option in ("i", "interactive"):
            gets_input = value.lower() not in ("false", "0")
    return ContainerCommand(" ".join(verbs), tuple(variables), gets_input)


def take_options(words: deque[str]) -> Iterator[tuple[str, str]]:
    """Remove the leading options, and give the name and the value of each."""
    while words and words[0].startswith("-"):
        word = words.popleft()
        if word == "--":
            return
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            is_whole = bool(equals) or name in _LONG_SWITCHES
        else:
            letters = word[1:]
            while letters[1:2] not in ("", "=") and letters[0] in _SHORT_SWITCHES:
                yield letters[0], ""
                letters = letters[1:]
            name, value = letters[:1], letters[1:].removeprefix("=")
            is_whole = bool(value) or name in _SHORT_SWITCHES
        yield name, value if is_whole or not words else words.popleft()
