"""A toolbox as a toolset of Google's Agent Development Kit."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, Final

from mcpsup import aio
from mcpsup.adapters.source import MEDIA, Definition, Source, importing
from mcpsup.library.callbacks import invoke
from mcpsup.library.toolbox import rendering
from mcpsup.library.toolbox.framework_call import FrameworkCall
from mcpsup.library.values import Tool

if TYPE_CHECKING:
    from google.adk.tools.base_toolset import BaseToolset
    from google.adk.tools.tool_context import ToolContext

__all__ = ["toolset"]

_GEMINI_MEDIA: Final = tuple(kind for kind in MEDIA if kind != "image/gif")


def toolset(
    box: aio.Toolbox,
    *,
    require_confirmation: bool | Callable[[Tool, dict[str, Any]], bool | Awaitable[bool]] = False,
    media: Iterable[str] = _GEMINI_MEDIA,
    **options: Any,
) -> "BaseToolset":
    """For `Agent(tools=[...])`. Each request gets the tools as they are then.

    Args:
        require_confirmation: Whether a person must confirm a call, or a function of the tool
            and the arguments that says so.
        media: The MIME types of the attachments that the model gets, as patterns.
        options: Those of ADK's `BaseToolset`: `tool_filter` and `tool_name_prefix`.
    """
    source = Source(box, media, "gemini")
    with importing("google-adk"):
        from google.adk.tools.base_tool import BaseTool
        from google.adk.tools.base_toolset import BaseToolset
        from google.genai import types

    class McpsupTool(BaseTool):
        def __init__(self, one: Definition) -> None:
            about = {"server": one.tool.server, "annotations": one.hints}
            super().__init__(name=one.tool.name, description=one.description, custom_metadata=about)
            self._tool, self._schema = one.tool, one.schema

        def _get_declaration(self) -> types.FunctionDeclaration:
            return types.FunctionDeclaration(
                name=self.name, description=self.description, parameters_json_schema=self._schema
            )

        async def check_require_confirmation(
            self, args: dict[str, Any], tool_context: "ToolContext | None"
        ) -> bool:
            if callable(require_confirmation):
                return bool(await invoke(require_confirmation, self._tool, args))
            return bool(require_confirmation)

        async def run_async(
            self, *, args: dict[str, Any], tool_context: "ToolContext | None" = None
        ) -> Any:
            # ADK's runner has checked this, but a tool that wraps this one or a host has not.
            answer = getattr(tool_context, "tool_confirmation", None)
            if answer is None and await self.check_require_confirmation(args, tool_context):
                if tool_context is not None:
                    tool_context.request_confirmation(hint=f"Approve or reject {self.name}().")
                    tool_context.actions.skip_summarization = True
                return {"error": "This tool call requires confirmation, please approve or reject."}
            if answer is not None and not answer.confirmed:
                return {"error": "This tool call is rejected."}
            id = getattr(tool_context, "function_call_id", None)
            call = FrameworkCall(turn=_turn(tool_context) if id else None, id=id)
            outcome = await source.run(self._tool.name, args, call)
            # Gemini takes a "$ref" member for a reference to an attachment.
            is_text = not outcome.ok or '"$ref"' in outcome.output
            value = outcome.output if is_text else rendering.value(outcome)
            response = {"output" if outcome.ok else "error": value}
            parts = [
                types.Part.from_bytes(data=one.data, mime_type=one.mime_type)
                for one in source.media(outcome)
            ]
            return response | ({"media": parts} if parts else {})

    class McpsupToolset(BaseToolset):
        async def get_tools(self, readonly_context: Any = None) -> list[BaseTool]:
            every = map(McpsupTool, await source.definitions())
            return [one for one in every if self._is_tool_selected(one, readonly_context)]

        async def process_llm_request(self, *, tool_context: Any, llm_request: Any) -> None:
            if instructions := await source.instructions():
                llm_request.append_instructions([instructions])

    return McpsupToolset(disable_invocation_cache=True, **options)


def _turn(context: Any) -> str | None:
    """The id of the event that holds the call, since a confirmation comes in another invocation.

    A call that a host makes itself is in no event, and its context may have no session.
    """
    for event in reversed(context.session.events if hasattr(context, "session") else ()):
        calls = event.get_function_calls() if event.author == context.agent_name else ()
        if any(call.id == context.function_call_id for call in calls):
            return str(event.id)
    return getattr(context, "invocation_id", None)
