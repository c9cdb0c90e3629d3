"""Carries W3C trace context in headers. It is imported only once OpenTelemetry has been."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from . import _native
from ._message import Message

# Not the program's global propagator, whose baggage could leak to another agent.
_propagator = TraceContextTextMapPropagator()
_tracer = trace.get_tracer("mirrornet", _native.VERSION)


def trace_headers(given: Mapping[str, str]) -> list[tuple[str, str]]:
    """Those to add to the `given` ones. A `tracestate` means nothing under another's parent."""
    carrier: dict[str, str] = {}
    if "traceparent" not in given:
        _propagator.inject(carrier)
    return [(name, value) for name, value in carrier.items() if name not in given]


@contextmanager
def handler_span(message: Message) -> Iterator[None]:
    """A span for one attempt, in its sender's trace if the message names one."""
    # OpenTelemetry logs a malformed header as it stands, which must not drive a terminal.
    carrier = {name: value for name, value in message.headers.items() if value.isprintable()}
    parent = _propagator.extract(carrier, context.get_current())
    kind = trace.SpanKind.CONSUMER if message.reply_to is None else trace.SpanKind.SERVER
    attributes = {
        "messaging.system": "mirror",
        "messaging.destination.name": message.to,
        "messaging.message.id": message.id,
    }
    with _tracer.start_as_current_span(f"process {message.to}", parent, kind, attributes):
        yield
