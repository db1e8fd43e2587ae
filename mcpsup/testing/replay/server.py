"""An in-memory server that answers from a recording."""

import os
import warnings
from typing import Any

from mcpsup.config.files import user_path
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.revisions import PROMPTS, RESOURCES, TEMPLATES, TOOLS, Kind
from mcpsup.testing.replay import recording
from mcpsup.testing.replay.calls import Call
from mcpsup.testing.replay.player import Player
from mcpsup.testing.replay.process import Hooks, ReplayProcess
from mcpsup.testing.responder import Process
from mcpsup.testing.server import Server
from mcpsup.text import quoted
from mcpsup.transports.base import Receiver


class Replay(Server):
    """The server that `mcpsup trace -o` has recorded in a file. `server` names one of several.

    It speaks the era of the recording, and the supervisor translates for clients of the other.
    Raises ConfigError if the file cannot be used.
    """

    _HOW_TO_CHOOSE = 'server="NAME"'

    def __init__(
        self, path: str | os.PathLike[str], *, server: str | None = None, **settings: Any
    ) -> None:
        loaded = recording.load(user_path(path), server, self._HOW_TO_CHOOSE)
        super().__init__(modern=loaded.modern)
        self.settings |= {"protocol": "modern" if loaded.modern else "legacy", **settings}
        self._unrecorded: list[str] = []
        self._handshake, self._player = loaded.handshake, Player(loaded)
        self._called = {call.name for call in loaded.calls if call.method == "tools/call"}
        self.capabilities = dict(as_object(loaded.handshake.get("capabilities")))
        self.instructions = loaded.handshake.get("instructions")
        for kind, items in loaded.lists.items():
            self._set_list(kind, items)
        # A real server's list may change unannounced, as at a restart. Here that must be heard.
        for kind in {kind for call in loaded.calls for kind, _ in call.lists}:
            offered = as_object(self.capabilities.get(kind.capability))
            self.capabilities[kind.capability] = offered | {"listChanged": True}
        if loaded.flaws:
            flaws = " ".join(loaded.flaws)
            self._warn(f"{loaded.path}: {flaws} Some calls or answers may be missing.")

    @property
    def unrecorded(self) -> list[str]:
        """The error's message for each call that the recording could not answer."""
        return list(self._unrecorded)

    def _warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=3)

    def _on_unrecorded(self, reason: str) -> None:
        self._unrecorded.append(reason)

    def _on_unknown_name(self, method: str, name: str) -> None:
        self._on_unrecorded(f"{method} {quoted(name)} was not recorded, and is not listed.")

    def _new_process(self, receiver: Receiver) -> Process:
        hooks = Hooks(self._functions.__contains__, self._on_played, self._on_unrecorded)
        return ReplayProcess(self, receiver, self._handshake, self._player, hooks)

    def _runnable(self) -> list[str]:
        return [*super()._runnable(), *self._called]

    def _on_played(self, process: Process, call: Call) -> None:
        for kind, items in call.lists:
            self._set_list(kind, items)
        for one in self.processes:
            for capability in dict.fromkeys(kind.capability for kind, _ in call.lists):
                one.announce(capability)
            for uri in call.updated or ():
                one.touch(uri)
        if call.method == "tools/call":
            self._crash_if_fatal(process, call.name)

    def _set_list(self, kind: Kind, items: list[Any]) -> None:
        """The tools that the test has added as functions stay."""
        listed: list[Json] = [
            one for one in codec.plain(items, exact=True) if isinstance(one, dict)
        ]
        if kind is TOOLS:
            own = [one for one in self.tools if str(one.get("name")) in self._functions]
            listed = [one for one in listed if str(one.get("name")) not in self._functions] + own
        lists = {
            TOOLS: self.tools,
            PROMPTS: self.prompts,
            RESOURCES: self.resources,
            TEMPLATES: self.resource_templates,
        }
        lists[kind][:] = listed
