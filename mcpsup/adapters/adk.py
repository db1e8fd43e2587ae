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
            self, args: dict[str, Any], tool_context: "ToolContext"
        ) -> bool:
            if callable(require_confirmation):
                return bool(await invoke(require_confirmation, self._tool, args))
            return bool(require_confirmation)

        async def run_async(self, *, args: dict[str, Any], tool_context: "ToolContext") -> Any:
            # ADK checks this only while `require_confirmation` still says yes.
            if (answer := tool_context.tool_confirmation) is not None and not answer.confirmed:
                return {"error": "This tool call is rejected."}
            call = FrameworkCall(turn=_turn(tool_context), id=tool_context.function_call_id)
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


def _turn(context: "ToolContext") -> str | None:
    """The id of the event that holds the call. A confirmation comes in another invocation."""
    for event in reversed(context.session.events):
        calls = event.get_function_calls() if event.author == context.agent_name else ()
        if any(call.id == context.function_call_id for call in calls):
            return event.id
    return None
