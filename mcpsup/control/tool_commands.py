"""`tools` and `call`, the same in a running instance as in a supervisor of their own."""

from typing import Any

import trio

from mcpsup.errors import CallFailed, NotFound, ServerError
from mcpsup.library.callbacks import OnProgress
from mcpsup.library.supervisor import Supervisor
from mcpsup.library.values import Tool
from mcpsup.observe.states import AVAILABLE, COMING_UP, OFF
from mcpsup.protocol import codec, translate
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import INVALID_PARAMS


async def tools(sup: Supervisor, query: str) -> Json:
    """What was `found`, and why any server's tools may be `withheld` or `missing`."""
    found = await (sup.search(query, limit=20) if query else sup.list_tools())
    late = 'still starting. Raise "startupWait" to wait longer.'
    return {
        "found": [
            {
                **one.raw,
                "server": one.server,
                "read_only": not isinstance(one, Tool) or one.read_only,
            }
            for one in found
        ],
        "withheld": {
            name: one.withheld_reason for name, one in sup.status().items() if one.withheld_reason
        },
        "missing": {
            name: str(one.last_failure or late)
            for name, one in sup.status().items()
            if one.state in COMING_UP or (one.last_failure and one.state not in AVAILABLE | OFF)
        },
    }


async def call(sup: Supervisor, request: Json, patience: float, on_progress: OnProgress) -> Json:
    """The `result`. If there is none, that is the failure as MCP has it, and `failure` its text."""
    name, timeout = request["tool"], codec.as_number(request["timeout"])
    try:
        fields = (await _schema(sup, name, timeout or patience)).get("properties", {})
        typed = {
            key: _typed(text, as_object(fields.get(key))) for key, text in request["pairs"].items()
        }
        arguments = request["arguments"] | typed
        result = await sup.call_tool(name, arguments, timeout=timeout, on_progress=on_progress)
    except CallFailed as error:
        return {"result": translate.failed_result(error), "failure": str(error)}
    except (ServerError, NotFound) as error:
        refusal = (
            error if isinstance(error, ServerError) else ServerError(INVALID_PARAMS, str(error))
        )
        return {
            "result": {"error": translate.error(None, refusal, None)["error"]},
            "failure": str(error),
        }
    return {"result": result.raw, "failure": None}


async def _schema(sup: Supervisor, name: str, timeout: float) -> Json:
    """Raises CallFailed if the tool may belong to a server that is not up in time."""
    with trio.move_on_after(timeout):
        for _ in range(2):  # a listing waits only for `startupWait`
            for tool in await sup.list_tools():
                if tool.name == name:
                    return tool.input_schema
            await sup.wait_ready()
    await sup.wait_ready(timeout=0)
    return {}


def _typed(text: str, schema: Json) -> Any:
    """Text stays text where the tool takes text. Elsewhere it is read as JSON, if it is JSON."""
    choices = schema.get("anyOf")
    for option in [schema, *(choices if isinstance(choices, list) else [])]:
        types = as_object(option).get("type")
        if "string" in (types if isinstance(types, list) else [types]):
            return text
    try:
        value = codec.decode(text.encode(errors="replace"), exact=True)
    except ValueError:
        return text
    return text if value is None and text != "null" else value
