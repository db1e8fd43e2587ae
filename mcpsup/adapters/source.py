"""A toolbox as every adapter uses it: tools to list, calls to make and media to pass on."""

import base64
import contextlib
import fnmatch
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final, Self

import attrs

from mcpsup import aio
from mcpsup.library.bridge import proxies
from mcpsup.library.toolbox.definitions import Api
from mcpsup.library.toolbox.framework_call import FrameworkCall
from mcpsup.library.toolbox.rendering import Attachment, Outcome
from mcpsup.library.toolbox.toolbox import Toolbox
from mcpsup.library.values import Tool
from mcpsup.protocol.codec import Json

# What the common model APIs take in a tool's result. Any other type can fail the whole request.
IMAGES: Final = ("image/png", "image/jpeg", "image/gif", "image/webp")
MEDIA: Final = (*IMAGES, "application/pdf")


@attrs.frozen
class Definition:
    """A tool, with the description and the repaired schema that a model is to get."""

    tool: Tool
    description: str
    schema: Json

    @property
    def hints(self) -> Json:
        return dict(self.tool.raw.get("annotations", {}))


class Source:
    """An adapter's handle on a toolbox, which lives on the supervisor's thread."""

    def __init__(self, box: aio.Toolbox, media: Iterable[str], api: Api = "anthropic") -> None:
        """Anthropic's form is the default since every API takes its schemas' keys."""
        if not isinstance(box, aio.Toolbox):
            kind = f"{type(box).__module__}.{type(box).__qualname__}"
            raise TypeError(
                f"an adapter takes an asyncio toolbox, not a {kind}. Open the supervisor with "
                "mcpsup.aio.open_supervisor, and pass its toolbox()."
            )
        if isinstance(media, str):
            raise TypeError('media must be a list, such as ["image/*"]')
        self.box = box
        self.asks = box._target._asks  # whether it has an `approve`
        self._media = tuple(pattern.lower() for pattern in media)
        self._api = api

    def __deepcopy__(self, memo: object) -> Self:
        """A host copies a framework's tool to change it, and the copy calls the same servers."""
        return self

    def tool_now(self, name: str) -> Tool | None:
        """The tool, or a placeholder if the toolbox can best say why there is no such tool."""
        return proxies.plain(Toolbox._tool_or_placeholder)(self.box, name)

    def definitions_now(self) -> list[Definition]:
        return proxies.plain(_definitions)(self.box, self._api)

    async def definitions(self) -> list[Definition]:
        """This waits for servers on their first start, so that a run does not begin without."""
        return await _cross_to_list(self.box, self._api)

    async def instructions(self) -> str:
        return await _cross_for_instructions(self.box)

    async def run(
        self,
        name: str,
        arguments: Mapping[str, Any] | None,
        call: FrameworkCall,
        meta: Json | None = None,
    ) -> Outcome:
        return await _cross_to_run(self.box, name, arguments, call, meta=meta)

    def media(self, outcome: Outcome) -> list[Attachment]:
        """The attachments that the model is to get. The output describes the others too."""
        typed = (attrs.evolve(one, mime_type=_bare(one.mime_type)) for one in outcome.attachments)
        return [
            one
            for one in typed
            if one.data and any(fnmatch.fnmatchcase(one.mime_type, kind) for kind in self._media)
        ]


@contextlib.contextmanager
def importing(package: str) -> Iterator[None]:
    """For an adapter's imports of its framework."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"this adapter needs a current {package} ({error}). "
            f"Install it with: pip install -U {package}",
            name=error.name,
        ) from error


def encoded(attachment: Attachment) -> str:
    return base64.b64encode(attachment.data).decode()


def _bare(mime_type: str) -> str:
    bare = mime_type.partition(";")[0].strip().lower()
    return "image/jpeg" if bare == "image/jpg" else bare


def _definitions(box: Toolbox, api: Api) -> list[Definition]:
    key = "parametersJsonSchema" if api == "gemini" else "input_schema"
    return [Definition(tool, one["description"], one[key]) for tool, one in box._listing(api)]


async def _list(box: Toolbox, api: Api) -> list[Definition]:
    await box._started()
    return _definitions(box, api)


async def _instructions(box: Toolbox) -> str:
    await box._started()
    return box.instructions()


_cross_to_list: Final = aio._awaited(_list)
_cross_for_instructions: Final = aio._awaited(_instructions)
_cross_to_run: Final = aio._awaited(Toolbox._run)
