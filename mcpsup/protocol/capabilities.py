"""Reading a peer's capabilities, and fitting them to the era of the other side."""

from typing import Final

from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.revisions import APPS, QUESTIONS, TASKS

SHOWS_APPS: Final[Json] = {APPS: {"mimeTypes": ["text/html;profile=mcp-app"]}}
# What mcpsup offers of the 2025-11-25 form of tasks.
LEGACY_TASKS: Final[Json] = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
MAX_SIZE: Final = 64 * 1024  # of a client's capabilities or identity, which its session keeps
_READ: Final = (*QUESTIONS.values(), "extensions")


def of_client(stated: Json) -> Json:
    """What servers are told of a client's capabilities, opened as far as mcpsup reads them."""
    if len(codec.encode(stated)) > MAX_SIZE:
        stated = {name: stated[name] for name in QUESTIONS.values() if name in stated}
    return {
        name: as_object(value) if name in _READ else value
        for name, value in stated.items()
        if value not in (None, False)
    }


def identity_of(stated: Json) -> Json | None:
    """A client's `clientInfo`, if a server can use it."""
    is_usable = isinstance(stated.get("name"), str) and len(codec.encode(stated)) <= MAX_SIZE
    return {**stated, "version": stated.get("version", "")} if is_usable else None


def has_extension(capabilities: Json, name: str) -> bool:
    return "extensions" in capabilities and name in as_object(capabilities["extensions"])


def with_extensions(capabilities: Json, extensions: Json) -> Json:
    """Those that it has already keep their settings."""
    return capabilities | {"extensions": extensions | as_object(capabilities.get("extensions"))}


def runs_tasks(capabilities: Json, *, modern: bool) -> bool:
    """Whether a server can run a tool as a task, in the form of that era."""
    if modern:
        return has_extension(capabilities, TASKS)
    requests = as_object(as_object(capabilities.get("tasks")).get("requests"))
    return "call" in as_object(requests.get("tools"))


def for_era(capabilities: Json, *, modern: bool) -> Json:
    """Without the other era's form of tasks."""
    if modern and "tasks" in capabilities:
        return {name: value for name, value in capabilities.items() if name != "tasks"}
    if modern or not has_extension(capabilities, TASKS):
        return capabilities
    rest = {name: value for name, value in capabilities.items() if name != "extensions"}
    extensions = {k: v for k, v in as_object(capabilities["extensions"]).items() if k != TASKS}
    return rest | {"extensions": extensions} if extensions else rest
