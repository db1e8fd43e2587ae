import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


class Unfinished(SpanProcessor):
    def __init__(self):
        self.names = {}

    def on_start(self, span, parent_context=None):
        self.names[span.context.span_id] = span.name

    def on_end(self, span):
        del self.names[span.context.span_id]


class Recorded:
    """A provider that keeps its spans in memory."""

    def __init__(self, monkeypatch):
        self._monkeypatch = monkeypatch
        self._exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.provider.add_span_processor(unfinished := Unfinished())
        self.unfinished = unfinished.names
        self.current = self.provider.get_tracer("host").start_as_current_span

    def install(self):
        """The API lets a process set its provider only once."""
        self._monkeypatch.setattr(trace, "_TRACER_PROVIDER", self.provider)

    def all(self):
        return sorted(self._exporter.get_finished_spans(), key=lambda one: one.start_time)

    def named(self, name):
        return [one for one in self.all() if one.name == name]

    def under(self, parent):
        id = parent.get_span_context().span_id
        return [one for one in self.all() if one.parent and one.parent.span_id == id]

    def text(self):
        return "".join(one.to_json() for one in self.all())


@pytest.fixture
def later(monkeypatch):
    yield (recorded := Recorded(monkeypatch))
    assert not recorded.unfinished


@pytest.fixture
def spans(later):
    later.install()
    return later
