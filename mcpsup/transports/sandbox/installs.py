"""Installing the packages of an `npx` or `uvx` server that may not use the network.

The runner does that once, in a sandbox of its own. That one has the network, but none of the
server's files, arguments or secrets. It always begins with an empty cache, so that nothing which
the server has written ever runs with a network.
"""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final

from mcpsup.config.model import ServerConfig
from mcpsup.transports.local import environment
from mcpsup.transports.local.runners import runner_of

OFFLINE: Final = {"npm_config_offline": "true", "UV_OFFLINE": "1"}

# The options that take a value. Knowing them is the only way to tell where the package is.
_WITH_VALUE: Final = {
    "npx": """
        -p --package -c --call --registry --cache --userconfig --globalconfig --prefix --before
        --min-release-age --loglevel --node-options --script-shell --shell -w --workspace
    """.split(),
    "uvx": """
        --from -w --with --with-editable --with-requirements -c --constraints -b
        --build-constraints --overrides --env-file --python-platform --torch-backend --index
        --default-index -i --index-url --extra-index-url -f --find-links --index-strategy
        --keyring-provider -P --upgrade-package --resolution --prerelease --fork-strategy
        --exclude-newer --exclude-newer-package --reinstall-package --link-mode -C --config-setting
        --no-build-package --no-binary-package --no-build-isolation-package --cache-dir
        --refresh-package -p --python --color --allow-insecure-host --directory --project
        --config-file
    """.split(),
}
_SUBCOMMANDS: Final = {"npm": ("exec", "x"), "uv": ("tool", "run")}
_NOT_FOR_INSTALLS: Final = ("--call", "--env-file", "--node-options")


def command(config: ServerConfig) -> list[str] | None:
    """The arguments with which its runner installs it and does not run it. None if it need not."""
    if (runner := runner_of(config)) is None:
        return None
    options, package = _split(config, _WITH_VALUE[runner])
    left_out = (*_NOT_FOR_INSTALLS, "-c") if runner == "npx" else _NOT_FOR_INSTALLS
    words = [word for name, written in options if name not in left_out for word in written]
    names = {name for name, _ in options}
    if runner == "uvx":
        source = [] if "--from" in names else ["--from", package]
        return [*words, *source, "python", "-c", ""] if package else None
    if names.isdisjoint(("-p", "--package")):
        if not package or _is_in_project(package, Path(config.cwd)):
            return None
        words.append(f"--package={package}")
    return [*words, "--call", "true"]


def _split(
    config: ServerConfig, with_value: Sequence[str]
) -> tuple[list[tuple[str, list[str]]], str]:
    """The runner's own words, each option with its value, and the word that follows them."""
    options, words = list[tuple[str, list[str]]](), iter(config.args)
    subcommands = _SUBCOMMANDS.get(Path(config.command).name, ())
    for word in words:
        if word == "--":
            return options, next(words, "")
        if not word.startswith("-") and word not in subcommands:
            return options, word
        value = [next(words, "")] if word in with_value else []
        options.append((word.partition("=")[0], [word, *value]))
    return options, ""


def _is_in_project(package: str, cwd: Path) -> bool:
    folders = (one / "node_modules" for one in (cwd, *cwd.parents))
    return any(os.path.exists(one / sub / package) for one in folders for sub in ("", ".bin"))


def settings(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that are the runner's own."""
    return {name: value for name, value in env.items() if re.match("(?i)npm_config_|uv_", name)}


def variables(env: Mapping[str, str]) -> dict[str, str]:
    usual = {name: value for name, value in env.items() if environment.passes_by_default(name)}
    return usual | settings(env)


def without_credentials(text: bytes) -> bytes:
    """An .npmrc or uv.toml, so that the user's registry and limits hold in the sandbox too."""
    secret = re.compile(rb"(?i)^[^=]*(auth|password|token|secret|\bkey\b)[^=]*=")
    lines = (one for one in text.splitlines(keepends=True) if not secret.match(one))
    kept = b"".join(one for one in lines if not one.lstrip().startswith((b"#", b";")))
    return re.sub(rb"://[^/\s\"']*@", b"://", kept)
