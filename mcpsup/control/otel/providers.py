"""The SDK's providers, with the exporters that the variables name.

The SDK's classes read their own variables: endpoints, headers, sampler, resource, batching and
limits. Its all-in-one configurator is private, and takes other defaults only from `os.environ`,
which `wrap` passes on to its server.
"""

import importlib.metadata
import os
from typing import Any, Final

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from mcpsup.control.otel import variables
from mcpsup.control.otel.variables import Signal
from mcpsup.errors import ConfigError
from mcpsup.platform import own_process
from mcpsup.text import quoted
from mcpsup.version import __version__

_BY_PROTOCOL: Final = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def resource() -> Resource:
    found = Resource.create()
    if not str(found.attributes.get(SERVICE_NAME)).startswith("unknown_service"):
        return found
    return found.merge(Resource({SERVICE_NAME: "mcpsup", SERVICE_VERSION: __version__}))


def for_traces(resource: Resource) -> TracerProvider | None:
    if not (exporters := _exporters("TRACES")):
        return None
    # Its own handler at exit would wait half a minute for a collector that is down.
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    for exporter in exporters:
        provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


def for_metrics(resource: Resource) -> MeterProvider | None:
    readers = [
        one if isinstance(one, MetricReader) else PeriodicExportingMetricReader(one)
        for one in _exporters("METRICS")
    ]
    return MeterProvider(readers, resource, shutdown_on_exit=False) if readers else None


def _exporters(signal: Signal) -> list[Any]:
    return [_exporter(signal, name) for name in variables.exporters(signal, os.environ)]


def _exporter(signal: Signal, name: str) -> Any:
    if name == "otlp":
        if (protocol := variables.protocol(signal, os.environ)) not in _BY_PROTOCOL:
            known = " or ".join(_BY_PROTOCOL)
            raise ConfigError(f"OTEL_EXPORTER_OTLP_PROTOCOL is {quoted(protocol)}. Use {known}.")
        if protocol != "grpc":
            _check_endpoint(signal)
        name = _BY_PROTOCOL[protocol]
    group = f"opentelemetry_{signal.lower()}_exporter"
    for entry in importlib.metadata.entry_points(group=group, name=name):
        if name == "console":
            return entry.load()(out=_Stderr(), formatter=lambda one: f"{one.to_json(None)}\n")
        return entry.load()()
    remedy = f"Install its package, or set OTEL_{signal}_EXPORTER to otlp, console or none."
    if name in _BY_PROTOCOL.values():
        remedy = f"Install opentelemetry-exporter-{name.replace('_', '-')} beside mcpsup."
    raise ConfigError(f"there is no exporter {quoted(name)}. {remedy}")


def _check_endpoint(signal: Signal) -> None:
    """A bare `host:port` is usual for gRPC. Over HTTP each export would fail, and not say why."""
    names = (f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
    name = next(filter(os.environ.get, names), None)
    if name and not os.environ[name].strip().lower().startswith(("http://", "https://")):
        raise ConfigError(f"{name} must be a URL, such as http://localhost:4318.")


class _Stderr:
    """For the console exporter, since stdout may be a client's.

    It writes past `sys.stderr`, whose lock would block the exit if the exporter were stuck in it.
    """

    def write(self, text: str) -> None:
        own_process.write_stderr(text.encode(errors="backslashreplace"))

    def flush(self) -> None:
        """Nothing is buffered."""
