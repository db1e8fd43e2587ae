"""What `toolOverrides` does to a tool's definition, and to a call of it."""

from collections.abc import Iterator
from typing import Final

from mcpsup.config.model import ServerConfig
from mcpsup.config.values import fold
from mcpsup.protocol.codec import Json, as_object, open_members
from mcpsup.text import quoted, suggestion

_MAX_SUGGESTIONS: Final = 5  # each is a search through all the tools


def shown(config: ServerConfig, tool: Json) -> Json:
    """A definition from the server, as clients get it."""
    own = tool["name"]
    if own in config.tool_names:
        tool = {**tool, "name": config.tool_names[own]}
    if (override := config.tool_overrides.get(own)) is None:
        return tool
    if override.description is not None:
        tool = {**tool, "description": override.description}
    if override.read_only is not None:
        hints = {**tool.get("annotations", {}), "readOnlyHint": override.read_only}
        tool = {**tool, "annotations": hints}
    if override.arguments:
        from mcpsup.catalog import argument_schemas

        schema = argument_schemas.without(tool["inputSchema"], override.arguments)
        tool = {**tool, "inputSchema": schema}
    return tool


def with_fixed_arguments(config: ServerConfig, own: str, params: Json, tool: Json) -> Json:
    """The parameters of a call of this tool, as the server gets them.

    A lenient server takes "Path" for "path", and "Arguments" for "arguments". So other spellings
    are dropped, unless the schema has them as arguments of their own.
    """
    if not (fixed := config.fixed_arguments(own)):
        return params
    taken = set(map(_loosely, fixed))
    declared = as_object(as_object(tool.get("inputSchema")).get("properties"))
    given = open_members(params.get("arguments"))
    free = {
        name: value
        for name, value in given.items()
        if name in declared or _loosely(str(name)) not in taken
    }
    rest = {key: value for key, value in params.items() if _loosely(key) != "arguments"}
    return {**rest, "arguments": {**free, **fixed}}


def confine(config: ServerConfig) -> bool:
    """Whether a name that the server has not listed could be a way around the overrides."""
    return any(one.name or one.arguments for one in config.tool_overrides.values())


def warnings(config: ServerConfig, tools: dict[str, Json]) -> Iterator[str]:
    """One for each override that names no tool or no argument, and each name that one takes."""
    from mcpsup.catalog import argument_schemas

    unknown = [own for own in config.tool_overrides if own not in tools]
    for number, own in enumerate(unknown):
        advice = suggestion(own, tools, limit=1) if number < _MAX_SUGGESTIONS else ""
        yield f"toolOverrides: the server lists no tool {quoted(own)}.{advice}"
    for own, name in config.tool_names.items():
        if own in tools and not ((override := config.tool_overrides.get(own)) and override.name):
            yield f"toolOverrides: another tool gets {quoted(own)}, so that one is {quoted(name)}."
    for own in (one for one in config.tool_overrides if one in tools):
        declared = argument_schemas.names(tools[own]["inputSchema"])
        for name in (one for one in config.fixed_arguments(own) if one not in declared):
            advice = suggestion(name, declared, limit=1)
            yield f"toolOverrides: {quoted(own)} has no argument {quoted(name)}.{advice}"


def _loosely(name: str) -> str:
    return fold(name.casefold())
