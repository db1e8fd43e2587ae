"""A sidecar's export of spans and durations, from its start to the last flush."""

import contextlib
import math
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, Final, TypeVar

import trio

from mcpsup.control.otel.sdk_log import SdkLog
from mcpsup.control.otel.variables import INSTALL, can_export
from mcpsup.errors import ConfigError
from mcpsup.observe.streams import Broadcast
from mcpsup.routing.gateway import Gateway, OpenLauncher
from mcpsup.transports.base import Launcher

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.trace import TracerProvider

T = TypeVar("T")

# The collector gets this long from when the servers begin to stop, and a little after their end.
FLUSH_WAIT: Final = 2
_LAST_WAIT: Final = 0.5


def start_export(broadcast: Broadcast) -> "Export | None":
    """None if it is not asked for, or cannot be done. The sidecar serves all the same."""
    if not can_export(broadcast):
        return None
    (log := SdkLog(broadcast)).install()
    try:
        from opentelemetry import propagate  # noqa: F401, which checks OTEL_PROPAGATORS

        from mcpsup.control.otel import providers

        resource = providers.resource()
    except Exception as error:
        log.warn(f"nothing is exported: {_explained(error)}")
        return None

    def attempt(what: str, build: Callable[..., T | None]) -> T | None:
        try:
            return build(resource)
        except Exception as error:
            log.warn(f"no {what} are exported: {_explained(error)}")
            return None

    tracers = attempt("spans", providers.for_traces)
    meters = attempt("metrics", providers.for_metrics)
    return Export(tracers, meters, log) if tracers or meters else None


def _explained(error: Exception) -> str:
    if isinstance(error, ConfigError):
        return str(error)
    remedy = INSTALL if isinstance(error, ImportError) else "Check the OTEL_ variables."
    return f"{str(error).rstrip('.')}. {remedy}"


class Export:
    """Holds the SDK's providers, whose own threads do all the sending."""

    def __init__(
        self, tracers: "TracerProvider | None", meters: "MeterProvider | None", log: SdkLog
    ) -> None:
        self._tracers = tracers
        self._meters = meters
        self._log = log
        self._deadline = -math.inf

    @contextlib.contextmanager
    def tracing(self, gateway: Gateway) -> Iterator[None]:
        """For as long as clients are served."""
        from opentelemetry.metrics import NoOpMeterProvider
        from opentelemetry.trace import NoOpTracerProvider

        from mcpsup.telemetry.client_requests import ClientSpans
        from mcpsup.telemetry.supervisor_spans import SupervisorSpans

        tracers, meters = self._tracers or NoOpTracerProvider(), self._meters or NoOpMeterProvider()
        tracing = SupervisorSpans(gateway.servers, gateway.warn, tracers, meters)
        gateway.calls.add_spans = tracing.on_call
        gateway.broadcast.listeners.append(tracing.on_event)
        gateway.client_spans = requests = ClientSpans(tracing)
        try:
            yield
        finally:
            requests.close()
            # Already now, since a host may kill us while a server is slow to stop.
            self._deadline = trio.current_time() + FLUSH_WAIT
            if self._tracers is not None:
                trio.lowlevel.start_thread_soon(self._tracers.force_flush, lambda _: None)

    @contextlib.asynccontextmanager
    async def around(self, open_launcher: OpenLauncher) -> AsyncIterator[Launcher]:
        """The launcher closes when every call and server has ended, and while the log is open."""
        try:
            async with open_launcher() as launcher:
                yield launcher
        finally:
            await self._shut_down()

    async def _shut_down(self) -> None:
        async def shut_down(provider: "TracerProvider | MeterProvider") -> None:
            with contextlib.suppress(Exception):  # which it has logged
                await trio.to_thread.run_sync(provider.shutdown, abandon_on_cancel=True)

        with trio.move_on_at(max(self._deadline, trio.current_time() + _LAST_WAIT)) as waiting:
            async with trio.open_nursery() as nursery:
                for provider in (self._tracers, self._meters):
                    if provider is not None:
                        nursery.start_soon(shut_down, provider)
        if waiting.cancelled_caught:
            self._log.warn("the collector has not taken the last spans or metrics; leaving anyway")
