"""The whole public library, which `mcpsup` hands out."""

from mcpsup.config.discovery import discover_config
from mcpsup.config.load import load_config
from mcpsup.config.model import Config, ProjectFile
from mcpsup.config.trust_store import trust
from mcpsup.errors import (
    CallFailed,
    Closed,
    ConfigError,
    Declined,
    Error,
    LoginFailed,
    NotFound,
    ServerError,
)
from mcpsup.library.opening import open_supervisor, run_supervisor
from mcpsup.library.server_check import Report, check_server
from mcpsup.library.starting import NewProcess
from mcpsup.library.supervisor import Supervisor
from mcpsup.library.toolbox.rendering import Attachment, Outcome
from mcpsup.library.toolbox.toolbox import Toolbox
from mcpsup.library.tracing import TraceLine, TraceStream
from mcpsup.library.values import (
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
from mcpsup.observe.events import (
    CallEnded,
    CallResent,
    CallStarted,
    CatalogChanged,
    ConfigReloaded,
    Draining,
    Event,
    EventsDropped,
    LogMessage,
    ProbeMissed,
    ResourceUpdated,
    ServerEnded,
    ServerHung,
    ServerOutput,
    StartupProgress,
    StateChanged,
    Warned,
)
from mcpsup.observe.states import State
from mcpsup.observe.status import ServerStatus
from mcpsup.observe.streams import EventStream
from mcpsup.supervision.caller import Question
from mcpsup.supervision.lock.changes import LockChange
from mcpsup.transports.base import CallInFlight, Failure
from mcpsup.version import __version__

__all__ = [
    "Attachment",
    "CallEnded",
    "CallFailed",
    "CallInFlight",
    "CallResent",
    "CallStarted",
    "CatalogChanged",
    "Closed",
    "Completion",
    "Config",
    "ConfigError",
    "ConfigReloaded",
    "Declined",
    "Draining",
    "Error",
    "Event",
    "EventStream",
    "EventsDropped",
    "Failure",
    "LockChange",
    "LogMessage",
    "LoginFailed",
    "NewProcess",
    "NotFound",
    "Outcome",
    "ProbeMissed",
    "Progress",
    "ProjectFile",
    "Prompt",
    "PromptResult",
    "Question",
    "Report",
    "Resource",
    "ResourceResult",
    "ResourceTemplate",
    "ResourceUpdated",
    "ServerEnded",
    "ServerError",
    "ServerHung",
    "ServerOutput",
    "ServerStatus",
    "StartupProgress",
    "State",
    "StateChanged",
    "Supervisor",
    "Tool",
    "ToolResult",
    "Toolbox",
    "TraceLine",
    "TraceStream",
    "Warned",
    "__version__",
    "check_server",
    "discover_config",
    "load_config",
    "open_supervisor",
    "run_supervisor",
    "trust",
]
