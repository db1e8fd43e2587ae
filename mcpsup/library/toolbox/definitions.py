"""A tool in the form of each model API."""

import json
from typing import Any, Final, Literal, get_args

from mcpsup.library.toolbox import schemas
from mcpsup.library.values import Tool
from mcpsup.protocol.codec import Json, check_writable
from mcpsup.text import whole_characters

Api = Literal["openai", "openai-responses", "anthropic", "gemini"]
OPENAI_MAX_TOOLS: Final = 128


def check_api(api: str) -> None:
    if api not in get_args(Api):
        raise ValueError(f"api must be one of {', '.join(get_args(Api))}")


def too_many(count: int) -> str:
    return (
        f"the toolbox offers {count} tools, and OpenAI's Chat Completions API takes at most "
        f'{OPENAI_MAX_TOOLS}. Set "progressive": true on the larger servers, so that the model '
        "searches for their tools, or choose fewer with toolbox(servers=...)."
    )


def definition(tool: Tool, api: Api) -> bytes:
    """As JSON, so that it can be kept and each caller given a copy."""
    about = {"name": tool.name, "description": f"[{tool.server}] {tool.description}".strip()}
    schema = schemas.repair(tool.input_schema, inline=api == "gemini")
    match api:
        case "openai":
            fields: Json = {"type": "function", "function": {**about, "parameters": schema}}
        case "openai-responses":
            # Strict is the default there, and makes the model fill in every optional argument.
            fields = {"type": "function", **about, "parameters": schema, "strict": False}
        case "anthropic":
            fields = {**about, "input_schema": schemas.with_portable_keys(schema)}
        case "gemini":
            fields = {**about, "parametersJsonSchema": schema}
    return whole_characters(json.dumps(fields, ensure_ascii=False)).encode()


def read_arguments(tool: Tool, given: Any) -> Json:
    """A model's arguments as the server wants them. Raises ValueError with a sentence for it."""
    try:
        if isinstance(given, str | bytes):
            given = json.loads(given, strict=False) if given.strip() else None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the arguments are not valid JSON ({error}).") from None
    if given is not None and not hasattr(given, "keys"):
        raise ValueError("the arguments must be a JSON object.")
    arguments = dict(given or {})
    try:
        check_writable(arguments)
    except TypeError as error:
        raise ValueError(f"the arguments {error}.") from None
    if arguments.keys() <= tool.input_schema.get("properties", {}).keys():
        return arguments
    renamed = schemas.renamed_keys(schemas.repair(tool.input_schema, inline=False))
    own = {stand_in: key for key, stand_in in renamed.items()}
    return {own.get(key, key): value for key, value in arguments.items()}
