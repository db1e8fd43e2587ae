"""A toolbox as tools and middleware of LangChain and LangGraph."""

import asyncio
import functools
import mimetypes
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from mcpsup import aio
from mcpsup.adapters import approval_order
from mcpsup.adapters.source import MEDIA, Definition, Source, encoded, importing
from mcpsup.library.toolbox.framework_call import FrameworkCall
from mcpsup.library.toolbox.rendering import Attachment

if TYPE_CHECKING:
    from langchain.agents.middleware import AgentMiddleware
    from langchain_core.tools import BaseTool

__all__ = ["middleware", "tools"]


def tools(box: aio.Toolbox, *, media: Iterable[str] = MEDIA) -> "list[BaseTool]":
    """The tools as they are now, for `create_agent`, `bind_tools` or a `ToolNode`.

    Args:
        media: The MIME types of the attachments that the model gets, as patterns.
    """
    source, make = Source(box, media), _tool_maker()
    return [make(source, one) for one in source.definitions_now()]


def middleware(box: aio.Toolbox, *, media: Iterable[str] = MEDIA) -> "AgentMiddleware[Any, Any]":
    """For `create_agent(middleware=[...])`: each request gets the tools as they are then, and
    the servers' instructions. `media` is as for `tools`.
    """
    source = Source(box, media)
    with importing("langchain"):
        from langchain.agents import middleware as lc
        from langchain_core.messages import SystemMessage
    make = _tool_maker()

    def offer(
        request: lc.ModelRequest[Any], listed: list[Definition], instructions: str
    ) -> lc.ModelRequest[Any]:
        # What `tools` gave the agent may be out of date. The host's own tools keep their names.
        others = [one for one in request.tools if getattr(one, "box", None) is not box]
        taken = {getattr(one, "name", None) for one in others}
        ours = [make(source, one) for one in listed if one.tool.name not in taken]
        request = request.override(tools=[*others, *ours])
        if not instructions:
            return request
        system = request.system_message or SystemMessage("")
        if isinstance(system.content, str):
            content: Any = f"{system.content}\n\n{instructions}".lstrip()
        else:
            content = [*system.content, {"type": "text", "text": instructions}]
        return request.override(system_message=system.model_copy(update={"content": content}))

    def resolve(request: lc.ToolCallRequest) -> lc.ToolCallRequest:
        if request.tool is not None:
            return request
        tool = source.tool_now(request.tool_call["name"])
        if tool is None:  # it may be another middleware's
            return request
        return request.override(
            tool=make(source, Definition(tool, tool.description, tool.input_schema))
        )

    class McpsupMiddleware(lc.AgentMiddleware[Any, Any]):
        @property
        def name(self) -> str:
            return f"mcpsup-{id(box):x}"  # an agent refuses two of one name

        async def awrap_model_call(
            self, request: lc.ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]
        ) -> Any:
            listed, instructions = await source.definitions(), await source.instructions()
            return await handler(offer(request, listed, instructions))

        def wrap_model_call(
            self, request: lc.ModelRequest[Any], handler: Callable[[Any], Any]
        ) -> Any:
            return handler(offer(request, source.definitions_now(), box.instructions()))

        async def awrap_tool_call(
            self, request: lc.ToolCallRequest, handler: Callable[[Any], Awaitable[Any]]
        ) -> Any:
            return await handler(resolve(request))

        def wrap_tool_call(self, request: lc.ToolCallRequest, handler: Callable[[Any], Any]) -> Any:
            return handler(resolve(request))

    return McpsupMiddleware()


@functools.cache
def _tool_maker() -> "Callable[[Source, Definition], BaseTool]":
    with importing("langchain-core"):
        from langchain_core.messages import ToolMessage
        from langchain_core.runnables import RunnableConfig, ensure_config
        from langchain_core.tools import BaseTool
        from pydantic import PrivateAttr
    try:
        from langgraph.errors import GraphBubbleUp

        from mcpsup.adapters.langgraph_answers import run_with_own_answers

        interrupts: tuple[type[Exception], ...] = (GraphBubbleUp,)
    except ImportError:
        interrupts = ()

    class McpsupTool(BaseTool):
        _source: Source = PrivateAttr()
        _target: str = PrivateAttr()  # its name in the toolbox, since a host may rename it

        @property
        def box(self) -> aio.Toolbox:
            return self._source.box

        def _to_args_and_kwargs(
            self, tool_input: str | dict[str, Any], tool_call_id: str | None
        ) -> tuple[tuple[str, ...], dict[str, Any]]:
            """As one value, or an argument named `config` would be taken for LangChain's."""
            return (), {"arguments": tool_input, "id": tool_call_id}

        def _queued(self, config: RunnableConfig | None) -> AbstractContextManager[None]:
            asks = self._source.asks
            return approval_order.queued(_node(ensure_config(config)) if asks else None)

        def run(self, *args: Any, **options: Any) -> Any:
            with self._queued(options.get("config")):
                return super().run(*args, **options)

        async def arun(self, *args: Any, **options: Any) -> Any:
            with self._queued(options.get("config")):
                return await super().arun(*args, **options)

        async def _arun(
            self, arguments: Any, id: str | None, config: RunnableConfig, is_blocking: bool = False
        ) -> Any:
            source, target = self._source, self._target
            let_next = await approval_order.wait() if source.asks else None
            call = FrameworkCall(
                turn=_node(config), id=id, interrupts=interrupts, on_approved=let_next
            )
            run = functools.partial(source.run, target, arguments, call)
            if source.asks and interrupts:
                outcome = await run_with_own_answers(
                    run, target, arguments, id, is_blocking=is_blocking
                )
            else:
                outcome = await run()
            content: Any = outcome.output
            if blocks := [_block(one) for one in source.media(outcome)]:
                content = [{"type": "text", "text": content}, *blocks]
            if id is None:
                return content
            structured = outcome.result and outcome.result.structured
            return ToolMessage(
                content,
                artifact=None if structured is None else {"structured_content": structured},
                status="success" if outcome.ok else "error",
                name=self.name,
                tool_call_id=id,
            )

        def _run(self, arguments: Any, id: str | None, config: RunnableConfig) -> Any:
            _check_no_loop()
            return asyncio.run(self._arun(arguments, id, config, is_blocking=True))

    def make(source: Source, one: Definition) -> BaseTool:
        tool = McpsupTool(
            name=one.tool.name,
            description=one.description,
            args_schema=one.schema,
            metadata={"server": one.tool.server, "annotations": one.hints},
        )
        tool._source, tool._target = source, one.tool.name
        return tool

    return make


def _node(config: Any) -> str | None:
    """This holds the id of the node's task, which a resumed or retried node keeps."""
    return (config or {}).get("configurable", {}).get("checkpoint_ns") or None


def _block(attachment: Attachment) -> dict[str, Any]:
    mime_type = attachment.mime_type
    block = {"base64": encoded(attachment), "mime_type": mime_type}
    if (kind := mime_type.partition("/")[0]) in ("image", "audio", "video"):
        return {"type": kind, **block}
    name = f"attachment{mimetypes.guess_extension(mime_type) or ''}"  # OpenAI wants one
    return {"type": "file", **block, "extras": {"filename": name}}


def _check_no_loop() -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    raise RuntimeError("invoke would block the event loop. Use `await ....ainvoke(...)` here.")
