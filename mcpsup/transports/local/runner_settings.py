"""Reading what the user has told uv and npm, in arguments, variables and files."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Final

from mcpsup.config.model import ServerConfig
from mcpsup.platform import programs
from mcpsup.transports.local import environment
from mcpsup.transports.local.runners import DATE_VARIABLE, runner_of

_NPM_DATES: Final = ("before", "enjoy-by", "min-release-age")
# Also as a dotted key or in an inline table, but not in a comment.
_UV_DATE: Final = re.compile(r"""^[^#\n]*?\bexclude-newer["']?\s*=""", re.MULTILINE)
_NPM_SETTING: Final = re.compile(r"""^[ \t]*["']?([\w-]+)["']?[ \t]*=(.*)""", re.MULTILINE)


def has_own_date(config: ServerConfig) -> bool:
    """Whether the user limits the age of releases. In doubt it is true, so no limit is lifted."""
    if runner_of(config) == "npx":
        return any(npm_setting(config, name) for name in _NPM_DATES)
    env = environment.for_server(config, os.environ)
    if env.get(DATE_VARIABLE["uvx"]) or _option(config, "exclude-newer"):
        return True
    return any(_UV_DATE.search(_text_of(path)) for path in _uv_files(config, env))


def config_files(config: ServerConfig) -> list[Path]:
    """Those that its runner would read, whether or not they exist."""
    env = environment.for_server(config, os.environ)
    return list((_npm_files if runner_of(config) == "npx" else _uv_files)(config, env))


def npm_setting(config: ServerConfig, name: str) -> str | None:
    """Its value as written, from the source that npm would prefer."""
    env = environment.for_server(config, os.environ)
    if value := _given_to_npm(config, env, name):
        return value
    for path in _npm_files(config, env):
        if value := dict(_NPM_SETTING.findall(_text_of(path))).get(name, "").strip(" \t\r\"'"):
            return str(value)
    return None


def npm_variables(env: Mapping[str, str], name: str) -> list[str]:
    """The variables that hold a setting. npm takes them in any case, and with either dash."""
    return [key for key in env if key.lower().replace("_", "-") == f"npm-config-{name}"]


def as_path(config: ServerConfig, value: str) -> Path:
    """A setting's value, as the runner would take it."""
    env = environment.for_server(config, os.environ)
    value = re.sub(r"\$\{(\w+)\??\}", lambda found: env.get(found[1], ""), value)
    home = env.get("HOME") or os.path.expanduser("~")  # noqa: PTH111 (it never raises)
    return Path(config.cwd, home, value[2:]) if value.startswith("~/") else Path(config.cwd, value)


def _given_to_npm(config: ServerConfig, env: Mapping[str, str], name: str) -> str | None:
    values = (env[key] for key in npm_variables(env, name))
    return _option(config, name) or next(filter(None, values), None)


def _npm_files(config: ServerConfig, env: Mapping[str, str]) -> Iterator[Path]:
    prefix = _given_to_npm(config, env, "prefix") or env.get("PREFIX")
    for folder in _upwards(as_path(config, _option(config, "prefix") or ".")):
        yield folder / ".npmrc"
    yield (user := as_path(config, _given_to_npm(config, env, "userconfig") or "~/.npmrc"))
    written = {key: value.strip(" \t\r\"'") for key, value in _NPM_SETTING.findall(_text_of(user))}
    if named := _given_to_npm(config, env, "globalconfig") or written.get("globalconfig"):
        yield as_path(config, named)
    if prefix := prefix or written.get("prefix"):
        yield as_path(config, prefix) / "etc/npmrc"
    for program in ("node", config.command):
        if found := programs.find(program, Path(config.cwd), env):
            beside = Path(os.path.realpath(found)).parent  # which is the prefix on Windows
            yield from (beside / "etc/npmrc", beside / "node_modules/npm/npmrc")
            installed = beside.parent
            yield from (installed / "etc/npmrc", installed / "npmrc")
    if roaming := env.get("APPDATA"):
        yield Path(roaming, "npm/etc/npmrc")
    yield Path("/etc/npmrc")


def _uv_files(config: ServerConfig, env: Mapping[str, str]) -> Iterator[Path]:
    if named := _option(config, "config-file") or env.get("UV_CONFIG_FILE"):
        yield as_path(config, named)
    for folder in _upwards(Path(config.cwd)):
        yield folder / "uv.toml"
    shared = env.get("XDG_CONFIG_DIRS", "").split(os.pathsep)
    shared += [env[name] for name in ("APPDATA", "PROGRAMDATA") if name in env]
    for base in (env.get("XDG_CONFIG_HOME") or "~/.config", *shared, "/etc/xdg", "/etc"):
        yield as_path(config, base) / "uv/uv.toml"


def _option(config: ServerConfig, name: str) -> str | None:
    for word, following in zip(config.args, [*config.args[1:], ""], strict=False):
        flag, has_value, value = word.partition("=")
        if flag == f"--{name}":
            return value if has_value else following
    return None


def _upwards(folder: Path) -> list[Path]:
    return [folder.absolute(), *folder.absolute().parents]


def _text_of(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", "replace") if path.is_file() else ""
    except (OSError, ValueError):
        return ""  # the runner cannot read it either
