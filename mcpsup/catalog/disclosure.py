"""Progressive disclosure: which tools are held back, and the tools by which a model finds them."""

from collections.abc import Iterable
from typing import Any, Final

from mcpsup.catalog.patterns import matches
from mcpsup.config.model import ServerConfig
from mcpsup.protocol.codec import Json, as_number

SEARCH: Final = "mcpsup_search_tools"
CALL: Final = "mcpsup_call_tool"

USUAL_FINDS: Final = 5
MOST_FINDS: Final = 20
NOTHING_FOUND: Final = "No tool fits that. Try other words."

CALL_TOOL: Final[Json] = {
    "name": CALL,
    "description": f"Call a tool that {SEARCH} has found.",
    "inputSchema": {
        "type": "object",
        "properties": {
            "name": {"type": "string", "description": "The tool's name"},
            "arguments": {"type": "object", "description": "As the tool's inputSchema says"},
        },
        "required": ["name"],
    },
}


def is_deferred(config: ServerConfig, own: str, *exposed: str) -> bool:
    """Whether the tool with these names has to be searched for."""
    patterns = config.always_load
    return config.progressive and not matches(patterns, own, config.tool_name(own), *exposed)


def progressive_servers(configs: Iterable[ServerConfig]) -> list[str]:
    return [config.name for config in configs if config.progressive and not config.is_off]


def search_tool(servers: Iterable[str], how_to_call: str) -> Json:
    return {
        "name": SEARCH,
        "description": f"Find further tools of these servers: {', '.join(servers)}. {how_to_call}",
        "inputSchema": {
            "type": "object",
            "properties": {
                "query": {"type": "string", "description": "A few words on what it should do"},
                "limit": {"type": "integer", "minimum": 1, "maximum": MOST_FINDS},
            },
            "required": ["query"],
        },
        "annotations": {"readOnlyHint": True},
    }


def read_search(arguments: Json) -> tuple[str, int]:
    """The query and the limit. Raises ValueError with a sentence for the model."""
    query: Any = arguments.get("query")
    if not isinstance(query, str) or not query.strip():
        raise ValueError('"query" must be a few words on what the tool should do.')
    limit = as_number(arguments.get("limit"))
    return query, USUAL_FINDS if limit is None else int(max(1, min(limit, MOST_FINDS)))
