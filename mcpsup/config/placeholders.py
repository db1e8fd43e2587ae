"""What stands for a secret in a loaded config, and putting the fetched value in its place.

Loading turns `${secret:NAME}` into a placeholder, which holds the name and a digest of the source.
So a config can be compared, shown and hashed without any secret in it. Only a worker that starts a
server has a *filled* config, whose `unfilled` is the one that it was made from.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final

import attrs
from msgspec.structs import replace

from mcpsup.config.model import Secret, ServerConfig, ToolCall

Values = Mapping[str, str]  # by the secret's id

# With "!" it begins a URL, and the scheme before it is only a stand-in for the value's own.
_PLACEHOLDER: Final = re.compile(
    r"(?:https?://(?=\{secret\.[\w.-]++!))?\{secret\.([\w.-]++)!?\}", re.ASCII
)


def of(secret: Secret) -> str:
    return f"{{secret.{secret.id}}}"


def as_url(text: Any, scheme: str) -> Any:
    """A URL that begins with a secret gets a scheme, so that it is a URL until it is filled."""
    found = _PLACEHOLDER.match(text) if isinstance(text, str) else None
    return f"{scheme}://{{secret.{found[1]}!}}{text[found.end() :]}" if found else text


def as_written(text: str) -> str:
    """For a message: with the references that the user wrote."""
    return _PLACEHOLDER.sub(lambda found: f"${{secret:{found[1].rpartition('.')[0]}}}", text)


def ids_in(value: Any) -> Iterator[str]:
    """Of the placeholders in a string, or at any depth in a list's or an object's values."""
    if isinstance(value, str):
        yield from _PLACEHOLDER.findall(value)
    elif isinstance(value, Mapping | list | tuple):
        for one in value.values() if isinstance(value, Mapping) else value:
            yield from ids_in(one)


def members_with_any(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if any(ids_in(value))}


def refuse_imitations(data: Any, secrets: Iterable[Secret], genuine: int = 0) -> None:
    """Raise ValueError if text that came as data would be filled, beside the `genuine` places."""
    if (found := list(ids_in(data))) and len(found) > genuine:
        ids = {one.id for one in secrets}
        if sum(one in ids for one in found) > genuine:
            raise ValueError("it holds mcpsup's own mark for a secret. Write ${secret:NAME}.")


def with_secrets(config: ServerConfig, available: Iterable[Secret]) -> ServerConfig:
    """The config, listing just those of these secrets that it still uses after any merge."""
    if not (by_id := {one.id: one for one in available}):
        return config
    calls = [*config.after_start, config.health.tool, *config.tool_overrides.values()]
    places: list[object] = [config.env, config.args, config.url, config.headers, config.proxy]
    places += [config.auth and attrs.astuple(config.auth), [one.arguments for one in calls if one]]
    used = sorted(by_id.keys() & set(ids_in(places)))
    return attrs.evolve(config, secrets=tuple(by_id[one] for one in used))


def fill(value: Any, secrets: Values) -> Any:
    """In one pass, so that nothing in a secret's value is taken for a placeholder."""
    if isinstance(value, str):
        return _PLACEHOLDER.sub(lambda found: secrets.get(found[1], found[0]), value)
    if isinstance(value, Mapping):
        return {key: fill(one, secrets) for key, one in value.items()}
    return [fill(one, secrets) for one in value] if isinstance(value, list | tuple) else value


def with_calls_filled(config: ServerConfig, secrets: Values) -> ServerConfig:
    """With the values in the arguments of `afterStart`, `health.tool` and `toolOverrides`."""

    def call(one: ToolCall) -> ToolCall:
        return replace(one, arguments=fill(one.arguments, secrets))

    return attrs.evolve(
        config,
        after_start=tuple(map(call, config.after_start)),
        health=attrs.evolve(config.health, tool=config.health.tool and call(config.health.tool)),
        tool_overrides={
            tool: replace(one, arguments=fill(one.arguments, secrets))
            for tool, one in config.tool_overrides.items()
        },
        secret_values=secrets,
    )
