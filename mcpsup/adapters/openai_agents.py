"""A toolbox as an MCP server of the OpenAI Agents SDK."""

import uuid
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Final

from mcpsup import aio
from mcpsup.adapters.source import IMAGES, Source, encoded, importing
from mcpsup.errors import NotFound
from mcpsup.library.callbacks import invoke
from mcpsup.library.toolbox.framework_call import FrameworkCall
from mcpsup.text import quoted

if TYPE_CHECKING:
    from agents import RunContextWrapper
    from agents.mcp import MCPServer, MCPToolMetaContext

__all__ = ["server"]

_CALL: Final = "mcpsup/call"  # in `_meta`, from the resolver to `call_tool` and no further
_RUN: Final = "mcpsup-run"


def server(
    box: aio.Toolbox, *, name: str = "mcpsup", media: Iterable[str] = IMAGES, **options: Any
) -> "MCPServer":
    """For `Agent(mcp_servers=[...])`. It needs no `connect`, and its `cleanup` stops nothing.

    Args:
        name: The server's name in the SDK.
        media: The MIME types of the images that the model gets, as patterns.
        options: Those of the SDK's `MCPServer`, such as `require_approval`.
    """
    source = Source(box, media)
    with importing("openai-agents"):
        from agents.mcp import MCPServer
        from mcp import types
    hosts_resolver = options.pop("tool_meta_resolver", None)

    async def resolve_meta(context: "MCPToolMetaContext") -> dict[str, Any]:
        """The one place where the SDK shows a server the call's id."""
        meta = await invoke(hosts_resolver, context) if hosts_resolver else None
        run = context.run_context
        return {**(meta or {}), _CALL: (_run_id(run), getattr(run, "tool_call_id", None))}

    class McpsupServer(MCPServer):
        @property
        def name(self) -> str:
            return name

        async def connect(self) -> None:
            """The supervisor owns the connections."""

        async def cleanup(self) -> None:
            """The supervisor owns the connections."""

        async def __aenter__(self) -> MCPServer:
            return self

        async def __aexit__(self, *_: object) -> None:
            """As `cleanup`."""

        async def list_tools(self, run_context: Any = None, agent: Any = None) -> list[types.Tool]:
            if run_context is not None and agent is not None:
                _give_run_id(run_context, agent)
            return [
                types.Tool.model_validate(
                    {
                        "name": one.tool.name,
                        "description": one.description,
                        "inputSchema": one.schema,
                        "annotations": _marks(one.hints) | {"readOnlyHint": one.tool.read_only},
                    }
                )
                for one in await source.definitions()
            ]

        async def call_tool(
            self,
            tool_name: str,
            arguments: dict[str, Any] | None,
            meta: dict[str, Any] | None = None,
        ) -> types.CallToolResult:
            meta = dict(meta or {})
            # The SDK lets no id stand for two calls of a run, so the run can stand for the turn.
            run, id = meta.pop(_CALL, (None, None))
            outcome = await source.run(tool_name, arguments, FrameworkCall(turn=run, id=id), meta)
            images = [
                {"type": "image", "data": encoded(one), "mimeType": one.mime_type}
                for one in source.media(outcome)
                if one.mime_type.startswith("image/")  # the SDK gives a model the rest as base64
            ]
            structured = outcome.result and outcome.result.structured
            # With `use_structured_content` that replaces the text's limit, the notice and images.
            has_more = outcome.truncated or images or (outcome.result and outcome.result.restarted)
            if not isinstance(structured, dict) or (self.use_structured_content and has_more):
                structured = None
            return types.CallToolResult.model_validate(
                {
                    "content": [{"type": "text", "text": outcome.output}, *images],
                    "structuredContent": structured,
                    "isError": not outcome.ok,
                }
            )

        async def list_prompts(self) -> types.ListPromptsResult:
            return types.ListPromptsResult(prompts=[])

        async def get_prompt(self, name: str, arguments: Any = None) -> types.GetPromptResult:
            raise NotFound(f"A toolbox has no prompt {quoted(name)}. Use Supervisor.get_prompt.")

    return McpsupServer(tool_meta_resolver=resolve_meta, **options)


def _marks(hints: dict[str, Any]) -> dict[str, bool]:
    """The SDK would refuse all the tools for one annotation of the wrong type."""
    return {key: one for key, one in hints.items() if key.endswith("Hint") and type(one) is bool}


def _run_id(context: "RunContextWrapper[Any]") -> str | None:
    return context.get_rejection_message(_RUN, _RUN)


def _give_run_id(context: "RunContextWrapper[Any]", agent: Any) -> None:
    """The SDK has no id for a run, and a saved `RunState` has no room for one but its approvals.

    So the id is kept as the reason for rejecting a call that no model has made or will see.
    """
    if _run_id(context) is None:
        from agents import ToolApprovalItem

        call = {"type": "function_call", "name": _RUN, "call_id": _RUN, "arguments": "{}"}
        context.reject_tool(ToolApprovalItem(agent, call), rejection_message=uuid.uuid4().hex)
