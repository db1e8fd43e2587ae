"""What all spans of one supervisor are made with."""

import functools
import os
from collections.abc import Callable
from typing import Concatenate, Final, ParamSpec, Protocol, TypeVar

from opentelemetry import metrics, trace

from mcpsup.config.model import ServerConfig
from mcpsup.protocol.revisions import RESOURCES, Kind
from mcpsup.supervision.table import ServerTable
from mcpsup.telemetry import conventions
from mcpsup.telemetry.conventions import NAME_KEYS, Attributes, Operation
from mcpsup.transports.local import environment
from mcpsup.transports.redaction import Redactor
from mcpsup.version import __version__

Warn = Callable[[str | None, str], None]

_BUCKETS: Final = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)
_CAPTURE: Final = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class Recorder:
    """The tracer, the histograms, and what is known of the servers. Providers default to global."""

    def __init__(
        self,
        servers: ServerTable,
        warn: Warn,
        tracers: trace.TracerProvider | None,
        meters: metrics.MeterProvider | None,
    ) -> None:
        self.servers = servers
        self.tracer = trace.get_tracer("mcpsup", __version__, tracers)
        meter = metrics.get_meter("mcpsup", __version__, meters)
        self.client_operations = _histogram(meter, "client.operation", "A request to a server.")
        self.server_operations = _histogram(meter, "server.operation", "A client's request.")
        self.client_sessions = _histogram(meter, "client.session", "A session with a server.")
        self.server_sessions = _histogram(meter, "server.session", "A client's session.")
        capture = os.environ.get(_CAPTURE, "").strip().lower()
        self.captures_content = capture in ("true", "span_only", "span_and_event")
        self._warn = warn
        self._has_failed = False
        self._redactors: dict[str, tuple[ServerConfig, Redactor]] = {}

    def operation(
        self, method: str, kind: Kind | None, subject: str, server: str | None
    ) -> Operation:
        """With `server`, the subject is that server's own name for a tool or prompt."""
        if kind is None or kind not in NAME_KEYS:
            return Operation.of(method)
        is_listed = self.servers.catalog.find(kind, subject, server) is not None
        return Operation.of(method, kind, subject, is_listed=is_listed)

    def uri(self, kind: Kind | None, subject: str, server: str | None) -> Attributes:
        """The attribute for a resource, without the secrets of the server that it leads to.

        If it leads to none, as when it is misspelt, it may have been meant for any.
        """
        if kind is not RESOURCES or not subject:
            return {}
        uri, configs = conventions.bare_uri(subject), self.servers.configs
        for config in [configs[server]] if server and server in configs else configs.values():
            uri = self._redactor(config)(uri)
        return {"mcp.resource.uri": conventions.text(uri)}

    def cause(self, cause: str) -> str:
        """Why a server has ended, as far as that may be exported."""
        return conventions.text(cause if self.captures_content else conventions.own_words(cause))

    def report(self, error: Exception) -> None:
        """Once only, and without the error's text, which may quote a call."""
        if not self._has_failed:
            self._has_failed = True
            kind = type(error).__name__
            self._warn(None, f"OpenTelemetry: making a span failed ({kind}); some will be missing")

    def _redactor(self, config: ServerConfig) -> Redactor:
        known = self._redactors.get(config.name)
        if known is None or known[0] is not config:
            for gone in self._redactors.keys() - self.servers.configs.keys():
                del self._redactors[gone]
            redactor = Redactor(config, environment.for_server(config, os.environ))
            known = self._redactors[config.name] = config, redactor
        return known[1]


def _histogram(meter: metrics.Meter, name: str, description: str) -> metrics.Histogram:
    create = functools.partial(meter.create_histogram, f"mcp.{name}.duration", "s", description)
    try:
        return create(explicit_bucket_boundaries_advisory=_BUCKETS)
    except TypeError:  # a host's API may be older than 1.30
        return create()


class _Recording(Protocol):
    recorder: Recorder


S = TypeVar("S", bound=_Recording)
P = ParamSpec("P")
R = TypeVar("R")


def contained(method: Callable[Concatenate[S, P], R]) -> Callable[Concatenate[S, P], R | None]:
    """For a method that the core calls. A host's sampler or processor must not fail a call."""

    @functools.wraps(method)
    def guarded(self: S, /, *args: P.args, **options: P.kwargs) -> R | None:
        try:
            return method(self, *args, **options)
        except Exception as error:
            self.recorder.report(error)
            return None

    return guarded
