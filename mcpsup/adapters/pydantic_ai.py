"""A toolbox as a toolset of Pydantic AI."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Final

from mcpsup import aio
from mcpsup.adapters.source import MEDIA, Definition, Source, importing
from mcpsup.library.toolbox import rendering
from mcpsup.library.toolbox.framework_call import FrameworkCall

if TYPE_CHECKING:
    from pydantic_ai import AbstractToolset, RunContext

__all__ = ["toolset"]

_MEDIA: Final = (*MEDIA, "audio/*")  # Pydantic AI keeps audio from a model that takes none


def toolset(
    box: aio.Toolbox, *, id: str | None = None, media: Iterable[str] = _MEDIA
) -> "AbstractToolset[Any]":
    """For `Agent(toolsets=[...])`. Each step of a run gets the tools as they are then.

    Args:
        id: The toolset's id in Pydantic AI.
        media: The MIME types of the attachments that the model gets, as patterns.
    """
    source = Source(box, media)
    with importing("pydantic-ai-slim"):
        import pydantic_ai as ai
        from pydantic_core import SchemaValidator, core_schema

    any_object = SchemaValidator(core_schema.dict_schema(core_schema.str_schema()))

    def define(one: Definition) -> ai.ToolDefinition:
        return ai.ToolDefinition(
            name=one.tool.name,
            description=one.description,
            parameters_json_schema=one.schema,
            strict=False,  # or for OpenAI an object with no listed members would have to be empty
            metadata={"server": one.tool.server, "annotations": one.hints},
            annotations=ai.ToolAnnotations(
                read_only=one.tool.read_only,
                destructive=one.hints.get("destructiveHint"),
                idempotent=one.hints.get("idempotentHint"),
                open_world=one.hints.get("openWorldHint"),
            ),
        )

    class McpsupToolset(ai.AbstractToolset[Any]):
        @property
        def id(self) -> str | None:
            return id

        async def get_instructions(self, ctx: ai.RunContext[Any]) -> str | None:
            return await source.instructions() or None

        async def get_tools(self, ctx: ai.RunContext[Any]) -> dict[str, ai.ToolsetTool[Any]]:
            return {
                one.tool.name: ai.ToolsetTool(
                    toolset=self,
                    tool_def=define(one),
                    max_retries=ctx.max_retries,
                    args_validator=any_object,
                )
                for one in await source.definitions()
            }

        async def call_tool(
            self,
            name: str,
            tool_args: dict[str, Any],
            ctx: ai.RunContext[Any],
            tool: ai.ToolsetTool[Any],
        ) -> Any:
            call = FrameworkCall(
                turn=_turn(ctx),
                id=ctx.tool_call_id,
                interrupts=(ai.ApprovalRequired, ai.CallDeferred),
                granted=(ai.ApprovalRequired,) if ctx.tool_call_approved else (),
            )
            outcome = await source.run(name, tool_args, call)
            if not outcome.ok:
                raise ai.ToolFailed(outcome.output)  # ModelRetry would end the run when repeated
            files = [
                ai.BinaryContent.narrow_type(ai.BinaryContent(one.data, media_type=one.mime_type))
                for one in source.media(outcome)
            ]
            value = [outcome.output, *files] if files else rendering.value(outcome)
            if outcome.result is None or outcome.result.structured is None:
                return value
            return ai.ToolReturn(value, metadata={"structured_content": outcome.result.structured})

    return McpsupToolset()


def _turn(ctx: "RunContext[Any]") -> str | None:
    """A resumed run has a new `run_id`, but its history has that of the run which made the call.

    The request before the response counts too, since a scripted model may reuse a response.
    """
    for place in reversed(range(len(ctx.messages))):
        if (response := ctx.messages[place]).kind == "response":
            if ctx.tool_call_id not in [call.tool_call_id for call in response.tool_calls]:
                break
            pair = ctx.messages[max(place - 1, 0) : place + 1]
            return " ".join(f"{one.run_id} {one.timestamp}" for one in pair)
    return ctx.run_id and f"{ctx.run_id} {ctx.run_step}"
