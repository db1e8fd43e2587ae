"""The `Toolbox` that a host puts between a model and a supervisor."""

import itertools
import json
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import attrs
import trio

from mcpsup.catalog import disclosure
from mcpsup.errors import CallFailed, Declined, Error, NotFound, ServerError
from mcpsup.library.callbacks import OnProgress, call_with_progress, invoke
from mcpsup.library.toolbox import definitions, extras, offers, rendering
from mcpsup.library.toolbox.definitions import Api
from mcpsup.library.toolbox.lengths import Length, most_characters
from mcpsup.library.toolbox.offers import Offer
from mcpsup.library.toolbox.rendering import Attachment, Outcome
from mcpsup.library.toolbox.spill import Spill
from mcpsup.library.values import PromptResult, Tool, ToolResult
from mcpsup.observe.states import AVAILABLE
from mcpsup.protocol import translate
from mcpsup.protocol.codec import Json, check_writable
from mcpsup.protocol.repair import text_block
from mcpsup.protocol.revisions import RESOURCES
from mcpsup.protocol.translate import error_result
from mcpsup.routing.gateway import Gateway
from mcpsup.supervision.caller import Client, Conversation
from mcpsup.supervision.reply import Reply, Withdrawn
from mcpsup.supervision.request import IDEMPOTENCY_KEY, CallRequest, check_timeout, meta_with_key
from mcpsup.text import quoted, suggestion, summary

if TYPE_CHECKING:
    from mcpsup.catalog.live_index import LiveIndex
    from mcpsup.catalog.search import Wording
    from mcpsup.library.toolbox.framework_call import FrameworkCall

Approve = Callable[[Tool, dict[str, Any]], bool | Awaitable[bool]]

_OFFERS_PER_SLICE: Final = 32


@attrs.frozen(kw_only=True)
class Options:
    servers: frozenset[str] | None
    reserved: frozenset[str]
    max_chars: int
    length: Length | None
    spill_dir: Path | None
    approve: Approve | None
    prompts_as_tools: bool
    extras: tuple[Json, ...]


class Toolbox:
    """One agent's tools. Get it from `Supervisor.toolbox`.

    It follows the catalog, so ask for `definitions` again before each request to the model.
    """

    def __init__(self, gateway: Gateway, client: Client, options: Options) -> None:
        self._gateway = gateway
        self._client = client
        self._options = options
        self._spill = Spill(options.spill_dir, lambda message: gateway.warn(None, message))
        self._names = offers.Names(options.reserved)
        self._basis: object = None  # what the table was made from
        self._table: dict[str, Offer] = {}
        self._index: LiveIndex[Tool] | None = None  # of the table's deferred tools
        self._defined: dict[tuple[str, Api], bytes] = {}  # the table's definitions, as JSON
        self._loaded: dict[str, None] = {}
        self._conversation = Conversation()
        self._has_warned_of_count = False

    def __contains__(self, name: object) -> bool:
        """Whether this name is for `run`, even if its tool is not loaded or its server stopped."""
        return name in self._offers()

    def __getitem__(self, name: str) -> Tool:
        return self._offers()[name].tool

    def __iter__(self) -> Iterator[str]:
        return iter([tool.name for tool in self.tools()])

    def tools(self) -> list[Tool]:
        """What the model is offered now. Found tools come last, which spares a prompt cache."""
        table = self._offers()
        self._gateway.lists.note_use()
        shown = [offer for offer in table.values() if not offer.is_deferred]
        shown += [table[name] for name in self._loaded if name in table and table[name].is_deferred]
        return [offer.tool for offer in shown if offer.is_listed]

    def definitions(self, api: Api = "openai") -> list[Any]:
        """`tools()` in the form that a model API takes, with schemas that it accepts.

        Each is a dict. The type is `Any` so that they pass for the API package's own TypedDicts.
        """
        definitions.check_api(api)
        tools = self.tools()
        if api == "openai":
            self._check_count(tools)
        return self._define(tools, api)

    def _check_count(self, tools: list[Tool]) -> None:
        if len(tools) > definitions.OPENAI_MAX_TOOLS and not self._has_warned_of_count:
            self._has_warned_of_count = True
            self._gateway.warn(None, definitions.too_many(len(tools)))

    def _define(self, tools: list[Tool], api: Api) -> list[Any]:
        for tool in tools:
            if (tool.name, api) not in self._defined:
                self._defined[tool.name, api] = definitions.definition(tool, api)
        return [json.loads(self._defined[tool.name, api]) for tool in tools]

    def instructions(self) -> str:
        """The servers' instructions as one block for a system prompt; empty if there are none."""
        texts, servers = self._gateway.servers.instructions(), set(self._servers())
        return rendering.instructions_block({k: text for k, text in texts.items() if k in servers})

    @property
    def loaded(self) -> list[str]:
        """The tools that have been found, to be saved with a conversation."""
        return list(self._loaded)

    def load(self, names: Iterable[str]) -> None:
        """Add tools of `progressive` servers to the definitions, as a search does."""
        if isinstance(names, str):
            raise TypeError("names must be a list")
        self._loaded |= dict.fromkeys(names)

    async def run(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
        meta: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> Outcome:
        """Make a model's tool call. Every failure is an outcome, but for a closed supervisor.

        Calls with the same `idempotency_key` run once, and all get that outcome.
        """
        return await self._run(name, arguments, None, timeout, on_progress, meta, idempotency_key)

    async def _run(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None,
        framework: "FrameworkCall | None",
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
        meta: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> Outcome:
        """`run`, which is also how an adapter makes a framework's call."""
        self._gateway.servers.check_open()
        limit = None  # the server's own
        try:
            check_timeout(timeout)
            check_writable(meta := meta_with_key(meta, idempotency_key))
            offer = await self._find(str(name), timeout)
            if self._options.approve is not None and offer.kind == "tool":
                # What `approve` is shown must be the word of the process that will run the call.
                await self._wake(offer, timeout)
                offer = await self._find(str(name), timeout)
            given = self._read(offer, arguments)
            limit = self._servers_limit(offer, given)
            await self._approve(offer, given, framework)
            key = None if framework is None else _approved(framework, offer, given, meta)
            if is_attended := key is not None:
                meta = meta_with_key(meta, key)
            result = await self._call(offer, given, meta, timeout, on_progress, is_attended)
        except (ValueError, TypeError) as error:
            return await self._fail(Error(f"the call did not run: {error}"), limit)
        except Error as error:
            return await self._fail(error, limit)
        return await self._present(result, offer.tool.server, limit)

    def _listing(self, api: Api) -> list[tuple[Tool, Json]]:
        """For an adapter: the tools with their definitions, both of the same moment."""
        tools = self.tools()
        if api != "gemini":  # the framework may pass them on to any model
            self._check_count(tools)
        return list(zip(tools, self._define(tools, api), strict=True))

    def _tool_or_placeholder(self, name: str) -> Tool | None:
        """For an adapter. A withheld tool, or a name with a server's prefix, is ours to refuse."""
        if (offer := self._offers().get(name)) is not None:
            return offer.tool
        owners, servers = self._gateway.catalog.possible_owners, self._servers()
        prefixed = set(owners(name)) - set(owners(""))
        if prefixed.isdisjoint(servers) and not self._gateway.servers.lock_refusal(name, servers):
            return None
        return offers.own_offer({"name": name, "inputSchema": {"type": "object"}}).tool

    async def _started(self) -> None:
        """For an adapter: wait for the servers' first starts, as `list_tools` does."""
        await self._gateway.waits.started()

    @property
    def _asks(self) -> bool:
        return self._options.approve is not None

    def _servers(self) -> list[str]:
        chosen = self._options.servers
        return [
            one.name
            for one in self._gateway.servers.configs.values()
            if chosen is None or one.name in chosen
        ]

    def _offers(self) -> dict[str, Offer]:
        if self._basis != (basis := self._gateway.catalog.version):
            self._table = self._names.table(self._current_offers())
            self._basis, self._defined = basis, {}
        return self._table

    def _current_offers(self) -> Iterator[Offer]:
        servers, own = self._servers(), list(self._options.extras)
        if hiding := disclosure.progressive_servers(map(self._gateway.servers.config_of, servers)):
            own.insert(0, disclosure.search_tool(hiding, "What it finds can then be called."))
        yield from map(offers.own_offer, own)
        yield from offers.servers_offers(self._gateway, servers, self._options.prompts_as_tools)

    async def _update_in_slices(self) -> None:
        """Do the work of `_offers` while other calls go on. It gives up if the catalog changes."""
        catalog, table = self._gateway.catalog, dict[str, Offer]()
        basis, left = catalog.version, self._current_offers()
        while self._basis != basis == catalog.version:
            if some := self._names.table(itertools.islice(left, _OFFERS_PER_SLICE)):
                table |= some
                await trio.lowlevel.checkpoint()
            else:
                self._table, self._basis, self._defined = table, basis, {}

    async def _find(self, name: str, timeout: float | None) -> Offer:
        if name == disclosure.SEARCH:  # the sign of a large catalog
            await self._update_in_slices()
        if name not in self._offers():
            await self._gateway.lists.expect_tool(name, timeout)
        if name not in (table := self._offers()):
            advice = suggestion(name, table) + self._likely_owner(name)
            withheld = self._gateway.servers.lock_refusal(name, self._servers())
            error = withheld or NotFound(f"Unknown tool {quoted(name)}.{advice}")
            self._record(self._own_call(name, None, {}), error)
            raise error
        if table[name].is_deferred:
            self.load([name])
        return table[name]

    async def _wake(self, offer: Offer, timeout: float | None) -> None:
        try:
            await self._gateway.lists.wake(offer.tool.server, timeout)
        except CallFailed as error:
            self._record(self._own_call(offer.target, offer.tool.server, {}), error)
            raise

    def _read(self, offer: Offer, arguments: object) -> Json:
        try:
            return definitions.read_arguments(offer.tool, arguments)
        except ValueError as error:
            self._record(
                self._own_call(offer.target, offer.tool.server, {}), error_result(str(error))
            )
            raise

    def _servers_limit(self, offer: Offer, arguments: Json) -> int | None:
        server = offer.tool.server
        if offer.kind == "own":
            uri = arguments.get("uri") if offer.target == extras.READ_RESOURCE else None
            if not (entry := isinstance(uri, str) and self._gateway.catalog.find(RESOURCES, uri)):
                return None
            server = entry.server
        return self._gateway.servers.config_of(server).max_result_chars

    def _likely_owner(self, name: str) -> str:
        """A server that has never been up has no tools, though a model may remember them."""
        gateway, chosen = self._gateway, self._options.servers
        for actor in map(gateway.servers.actor, gateway.catalog.possible_owners(name)):
            if (chosen is None or actor.name in chosen) and actor.state not in AVAILABLE:
                return f" It may belong to {quoted(actor.name)}: {actor.why_not_ready()}"
        return ""

    async def _approve(
        self, offer: Offer, arguments: Json, framework: "FrameworkCall | None"
    ) -> None:
        if (approve := self._options.approve) is None:
            return
        try:
            if (verdict := await invoke(approve, offer.tool, arguments)) is True:
                return
            if verdict:
                kind = type(verdict).__name__
                self._gateway.warn(None, f"approve returned a {kind}, and only True approves")
            refusal = Declined("the call did not run: it was not approved. Do not repeat it.")
        except Exception as error:
            if framework is not None and isinstance(error, framework.granted):
                return
            if framework is not None and isinstance(error, framework.interrupts):
                raise
            self._gateway.warn(None, f"the approve callback failed: {error!r}")
            refusal = Declined("the call did not run: asking for its approval failed.")
        self._record(self._own_call(offer.target, offer.tool.server, arguments), refusal)
        raise refusal

    def _own_call(self, name: str, server: str | None, arguments: Json) -> CallRequest:
        """One that no server sees, which the events and the audit log must have all the same."""
        return CallRequest(
            self._client, "tools/call", {"name": name, "arguments": arguments}, server
        )

    def _record(self, request: CallRequest, outcome: Json | Error) -> None:
        reply = Reply()
        if self._gateway.calls.add_spans is not None:
            self._gateway.calls.add_spans(request, reply)
        reply.set(outcome)
        self._gateway.calls.announce(request)
        self._gateway.calls.record(request, reply)

    async def _call(
        self,
        offer: Offer,
        arguments: Json,
        meta: Json,
        timeout: float | None,
        on_progress: OnProgress | None,
        is_attended: bool,
    ) -> ToolResult:
        if offer.kind == "tool":
            request = self._request("tools/call", offer, arguments, meta, timeout, is_attended)
            reply = Reply()
            return ToolResult._of(await self._send(request, reply, on_progress), reply)
        if offer.kind == "prompt":
            request = self._request(
                "prompts/get", offer, offers.prompt_arguments(arguments), meta, timeout
            )
            prompt = PromptResult(await self._send(request, Reply(), on_progress))
            turns = [(text_block(f"[{one['role']}]"), one["content"]) for one in prompt.messages]
            return ToolResult({"content": [block for turn in turns for block in turn]})
        request = self._own_call(offer.target, offer.tool.server, arguments)
        outcome: Json | Error = Withdrawn()
        try:
            result = await self._answer(offer.target, arguments, timeout, on_progress)
            outcome = result.raw
        except (Error, ValueError) as error:
            outcome = error_result(str(error))
            raise
        finally:
            self._record(request, outcome)
        return result

    def _request(
        self,
        method: str,
        offer: Offer,
        arguments: Json,
        meta: Json,
        timeout: float | None,
        is_attended: bool = False,
    ) -> CallRequest:
        is_approved = offer.kind == "tool" and self._options.approve is not None
        return CallRequest(
            self._client,
            method,
            {"name": offer.target, "arguments": arguments} | ({"_meta": meta} if meta else {}),
            timeout=timeout,
            conversation=self._conversation,
            approved_hints=offer.hints if is_approved else None,
            audience="model",
            is_attended=is_attended,
        )

    async def _send(
        self, request: CallRequest, reply: Reply, on_progress: OnProgress | None
    ) -> Json:
        """It returns only when `definitions` has any change that the call has made."""
        try:
            result = await call_with_progress(self._gateway, request, reply, on_progress)
        except ServerError:
            await self._catch_up(reply)
            raise
        await self._catch_up(reply)
        return result

    async def _catch_up(self, reply: Reply) -> None:
        if reply.route is not None:
            await self._gateway.lists.catch_up(reply.route.server)

    async def _answer(
        self, name: str, arguments: Json, timeout: float | None, on_progress: OnProgress | None
    ) -> ToolResult:
        async def read(uri: str, server: str | None) -> Json:
            client, conversation = self._client, self._conversation
            request = CallRequest(
                client, "resources/read", {"uri": uri}, server, timeout, conversation=conversation
            )
            return await call_with_progress(self._gateway, request, Reply(), on_progress)

        if name == disclosure.SEARCH:
            await self._gateway.waits.started()
            await self._update_in_slices()
            return await self._search(*disclosure.read_search(arguments))
        tools = extras.Extras(self._gateway, self._servers, read)
        result: ToolResult = await getattr(tools, name.removeprefix(extras.PREFIX))(arguments)
        return result

    def _searched(self) -> "Iterator[tuple[Tool, Wording]]":
        from mcpsup.catalog.search import wording

        hidden = [one for one in self._offers().values() if one.is_deferred and one.is_listed]
        return ((one.tool, wording(one.tool.name, one.tool.server, one.searched)) for one in hidden)

    async def _search(self, query: str, limit: int) -> ToolResult:
        if self._index is None:
            from mcpsup.catalog.live_index import LiveIndex  # most toolboxes never search

            self._index = LiveIndex(lambda: self._gateway.catalog.version, self._searched)
        found = (await self._index.search(query))[:limit]
        self.load(tool.name for tool in found)
        lines = [f"{tool.name}: {summary(tool.description, 200)}" for tool in found]
        text = "\n".join(["These tools can be called now:", *lines])
        return extras.said(text if found else disclosure.NOTHING_FOUND)

    async def _present(self, result: ToolResult, server: str, limit: int | None) -> Outcome:
        parts = [await self._saved(part) for part in rendering.parts(result)]
        text = rendering.as_text(parts, is_error=result.is_error)
        notice = ""
        if result.restarted:
            notice = f"\n{translate.restart_notice(server, result.restored, result.not_restored)}"
        attachments = tuple(part for part in parts if isinstance(part, Attachment))
        whole = Outcome(ok=not result.is_error, output=text, result=result, attachments=attachments)
        return await self._fitted(whole, notice, limit)

    async def _fail(self, error: Error, limit: int | None) -> Outcome:
        whole = Outcome(ok=False, output=rendering.error_text(error), error=error)
        return await self._fitted(whole, "", limit)

    async def _fitted(self, whole: Outcome, notice: str, limit: int | None) -> Outcome:
        """`limit` is the server's. It replaces `max_chars`, unless that is in the host's unit."""
        text = whole.output + notice
        if len(text) <= await self._room(text, limit, lambda most: text[:most]):
            return attrs.evolve(whole, output=text)
        path = await self._spill.save(whole.output.encode(), "text/plain")

        def cut(most: int) -> str:
            return rendering.cut(whole.output, notice, most, path)

        output = cut(min(await self._room(text, limit, cut), len(text) - 1))
        return attrs.evolve(whole, output=output, truncated=True, path=path)

    async def _room(self, text: str, limit: int | None, shortened: Callable[[int], str]) -> int:
        """How many characters the output may have."""
        length, budget = self._options.length, self._options.max_chars
        if length is None:
            return limit or budget
        size = min(limit or len(text), len(text))
        try:  # on another thread, since a tokenizer may be slow
            return await trio.to_thread.run_sync(
                most_characters, shortened, size, budget, length, abandon_on_cancel=True
            )
        except Exception as error:
            self._gateway.warn(None, f"the length callback failed: {error!r}")
            return min(limit or budget, budget)

    async def _saved(self, part: str | Attachment) -> str | Attachment:
        if isinstance(part, str):
            return part
        return attrs.evolve(part, path=await self._spill.save(part.data, part.mime_type))


def _approved(framework: "FrameworkCall", offer: Offer, arguments: Json, meta: Json) -> str | None:
    """Tell the adapter, and return the key to add. A read gets none, as it can run twice."""
    if framework.on_approved is not None:
        framework.on_approved()
    if offer.tool.read_only or meta.get(IDEMPOTENCY_KEY) is not None:
        return None
    return framework.key(offer.target, arguments)
