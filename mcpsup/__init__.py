"""mcpsup keeps MCP servers running.

The names below are the whole public library. Every submodule is private.
"""

from mcpsup.config.load import load_config
from mcpsup.config.model import Config
from mcpsup.embed.opening import open_supervisor
from mcpsup.embed.supervisor import Supervisor
from mcpsup.embed.values import (
    Completion,
    Progress,
    Prompt,
    PromptResult,
    Resource,
    ResourceResult,
    ResourceTemplate,
    Tool,
    ToolResult,
)
from mcpsup.errors import CallFailed, Closed, ConfigError, Error, LoginFailed, NotFound, ServerError
from mcpsup.supervision.clients import Question
from mcpsup.supervision.events import (
    CallEnded,
    CallResent,
    CatalogChanged,
    Event,
    EventsDropped,
    LogMessage,
    ProbeMissed,
    ResourceUpdated,
    ServerEnded,
    ServerOutput,
    StateChanged,
    Warned,
)
from mcpsup.supervision.lifecycle import State
from mcpsup.supervision.status import ServerStatus
from mcpsup.supervision.streams import EventStream
from mcpsup.transports.base import Failure
from mcpsup.version import __version__

__all__ = [
    "CallEnded",
    "CallFailed",
    "CallResent",
    "CatalogChanged",
    "Closed",
    "Completion",
    "Config",
    "ConfigError",
    "Error",
    "Event",
    "EventStream",
    "EventsDropped",
    "Failure",
    "LogMessage",
    "LoginFailed",
    "NotFound",
    "ProbeMissed",
    "Progress",
    "Prompt",
    "PromptResult",
    "Question",
    "Resource",
    "ResourceResult",
    "ResourceTemplate",
    "ResourceUpdated",
    "ServerEnded",
    "ServerError",
    "ServerOutput",
    "ServerStatus",
    "State",
    "StateChanged",
    "Supervisor",
    "Tool",
    "ToolResult",
    "Warned",
    "__version__",
    "load_config",
    "open_supervisor",
]
