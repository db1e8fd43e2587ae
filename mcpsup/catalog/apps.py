"""What MCP Apps adds to a tool's `_meta`: the page that it shows, and who may call it."""

from collections.abc import Callable
from typing import Final, Literal

from mcpsup.protocol.codec import Json, as_object

SCHEME: Final = "ui://"
# Beside `ui.resourceUri`: its deprecated form, and ChatGPT's.
_FLAT_KEYS: Final = ("ui/resourceUri", "openai/outputTemplate")
WAY_OUT: Final = (
    "Give the page's server an entry of its own in the host: `mcpsup wrap`, "
    "or the address /servers/NAME/mcp."
)

Audience = Literal["model", "app"]


def is_visible(tool: Json, audience: Audience) -> bool:
    visibility = _ui(tool).get("visibility")
    audiences = visibility if isinstance(visibility, list) else [visibility]
    return visibility is None or audience in audiences


def is_app_only(tool: Json) -> bool:
    """Whether a tool is meant for a page, and not for the model."""
    return not is_visible(tool, "model")


def pages(tool: Json) -> list[str]:
    """The URIs by which a tool names its page."""
    if not (meta := as_object(tool.get("_meta"))):
        return []
    named = [_ui(tool).get("resourceUri"), *map(meta.get, _FLAT_KEYS)]
    return [uri for uri in named if isinstance(uri, str) and uri.startswith(SCHEME)]


def with_pages(tool: Json, expose: Callable[[str], str]) -> Json:
    """The tool, or a copy if `expose` changes the URI of its page."""
    changed = {uri: new for uri in pages(tool) if (new := expose(uri)) != uri}
    if not changed:
        return tool

    def rewritten(owner: Json, *keys: str) -> Json:
        return {
            key: changed.get(value, value) if key in keys and isinstance(value, str) else value
            for key, value in owner.items()
        }

    meta = rewritten(as_object(tool["_meta"]), *_FLAT_KEYS)
    if ui := _ui(tool):
        meta["ui"] = rewritten(ui, "resourceUri")
    return {**tool, "_meta": meta}


def for_pages_only(tool: Json) -> Json:
    """A copy that a host keeps from its model. It names no page, since a page's call opens none."""
    meta = {k: v for k, v in as_object(tool.get("_meta")).items() if k not in _FLAT_KEYS}
    ui = {key: value for key, value in _ui(tool).items() if key != "resourceUri"}
    return {**tool, "_meta": meta | {"ui": ui | {"visibility": ["app"]}}}


def _ui(tool: Json) -> Json:
    return as_object(as_object(tool.get("_meta")).get("ui"))
