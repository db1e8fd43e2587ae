"""Taking the trace context from a request's `_meta`, and putting our own in its place."""

from collections.abc import Mapping
from typing import Any, Final

from opentelemetry import propagate
from opentelemetry.context import Context
from opentelemetry.trace import Link, get_current_span

from mcpsup.protocol.codec import Json, as_object, as_scalar

_MAX_FIELD: Final = 8192


def extract(fields: Mapping[str, Any], base: Context | None = None) -> Context:
    """The context in a `_meta` or in HTTP headers. What they lack is as in `base`."""
    carrier = {
        name: value
        for name in propagate.get_global_textmap().fields & fields.keys()
        if isinstance(value := as_scalar(fields[name]), str) and len(value) <= _MAX_FIELD
    }
    base = Context() if base is None else base
    return propagate.extract(carrier, base) if carrier else base


def inject(params: Json, context: Context) -> Json:
    """A copy of `params`. Its baggage stays as it is, since the SDK would drop parts of it."""
    meta = as_object(params.get("_meta"))
    propagate.inject(ours := dict[str, str](), context)
    if "baggage" in meta:
        ours.pop("baggage", None)
    return {**params, "_meta": meta | ours} if ours else params


def links_to(context: Context) -> list[Link]:
    """To its span, if it has one."""
    span = get_current_span(context).get_span_context()
    return [Link(span)] if span.is_valid else []
