"""Which exporters the usual variables ask for. The SDK reads all the other variables itself."""

import importlib.util
import os
from collections.abc import Mapping
from typing import Final, Literal

from mcpsup.observe.events import Warned
from mcpsup.observe.streams import Broadcast

Signal = Literal["TRACES", "METRICS"]

INSTALL: Final = "Install mcpsup with its extra, as mcpsup[otel]."
_MISSING: Final = (
    "OpenTelemetry: OTEL_ variables ask for an exporter, but the SDK is not installed, so mcpsup "
    f"exports nothing. {INSTALL}"
)


def exporters(signal: Signal, environment: Mapping[str, str]) -> list[str]:
    """The endpoint for all signals asks only for traces, since many backends take no metrics."""

    def value(name: str) -> str:
        return environment.get(f"OTEL_{name}", "").strip()

    if value("SDK_DISABLED").lower() == "true":
        return []
    has_endpoint = value(f"EXPORTER_OTLP_{signal}_ENDPOINT") or (
        signal == "TRACES" and value("EXPORTER_OTLP_ENDPOINT")
    )
    names = value(f"{signal}_EXPORTER").lower() or ("otlp" if has_endpoint else "")
    return [
        one for one in dict.fromkeys(map(str.strip, names.split(","))) if one not in ("", "none")
    ]


def protocol(signal: Signal, environment: Mapping[str, str]) -> str:
    """The default is the specification's. Python's SDK would take gRPC."""
    names = (f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    given = (environment.get(name, "").strip().lower() for name in names)
    return next(filter(None, given), "http/protobuf")


def is_wanted(environment: Mapping[str, str]) -> bool:
    return bool(exporters("TRACES", environment) or exporters("METRICS", environment))


def has_sdk() -> bool:
    try:
        return importlib.util.find_spec("opentelemetry.sdk") is not None
    except ImportError:
        return False


def can_export(broadcast: Broadcast) -> bool:
    """Whether this process is asked to, and is able to. It warns if it is only asked."""
    if not is_wanted(os.environ):
        return False
    if not (is_able := has_sdk()):
        broadcast.publish(Warned(server=None, message=_MISSING))
    return is_able
