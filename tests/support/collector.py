"""A receiver of OTLP over HTTP on loopback, which decodes what it is sent."""

import http.server
import threading
import types

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.support.processes import wait_for

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"


def values(attributes):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in attributes}


class Collector:
    """With `is_stuck` it reads each request, and answers none."""

    def __init__(self, *, is_stuck=False):
        self.requests = []  # each with its path, headers and body
        self._closed = closed = threading.Event()
        requests = self.requests

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                requests.append((self.path, self.headers, body))
                if is_stuck:
                    closed.wait()
                    return
                self.send_response(200)
                self.send_header("content-length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def _bodies(self, signal):
        return [body for path, _, body in list(self.requests) if path == f"/v1/{signal}"]

    def spans(self, **wanted):
        """Those with these values, in the order in which they began."""
        found = [
            types.SimpleNamespace(
                name=span.name,
                kind=Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                links=[link.span_id.hex() for link in span.links],
                began=span.start_time_unix_nano,
                attributes=values(span.attributes),
                is_error=span.status.code == span.status.STATUS_CODE_ERROR,
                service=values(group.resource.attributes)["service.name"],
            )
            for body in self._bodies("traces")
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]
        chosen = [one for one in found if wanted.items() <= vars(one).items()]
        return sorted(chosen, key=lambda one: one.began)

    def span(self, **wanted):
        """The first such, waited for."""
        return wait_for(lambda: self.spans(**wanted))[0]

    def histograms(self):
        return {
            metric.name: metric
            for body in self._bodies("metrics")
            for group in ExportMetricsServiceRequest.FromString(body).resource_metrics
            for scope in group.scope_metrics
            for metric in scope.metrics
        }
