"""One OpenTelemetry trace for each job. It is off, and costs nothing, unless an OTLP endpoint is set."""

import contextlib
import os
from collections.abc import Iterator
from datetime import datetime
from typing import Any


class Span:
    def __init__(self, span: Any = None, traceparent: str | None = None) -> None:
        self._span, self.traceparent = span, traceparent

    def note(self, **attributes: str | int) -> None:
        if self._span:
            self._span.set_attributes({f"stoker.{name}": value for name, value in attributes.items()})


class Tracer:
    def __init__(self) -> None:
        self._provider: Any = None
        if os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
            from opentelemetry.sdk.resources import Resource
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import BatchSpanProcessor
            from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

            resource = Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "stoker")})
            self._provider, self._w3c = TracerProvider(resource=resource), TraceContextTextMapPropagator()
            self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
            self._tracer = self._provider.get_tracer("stoker")

    @contextlib.contextmanager
    def span(self, name: str, parent: str | None, since: datetime | None = None) -> Iterator[Span]:
        """`parent` is a W3C `traceparent`. No exception is recorded, since its text could quote a prompt."""
        if self._provider is None:
            yield Span()
            return
        from opentelemetry.trace import set_span_in_context

        context = self._w3c.extract({"traceparent": parent or ""})
        span = self._tracer.start_span(name, context, start_time=int(since.timestamp() * 1e9) if since else None)
        carrier: dict[str, str] = {}
        self._w3c.inject(carrier, set_span_in_context(span))
        try:
            yield Span(span, carrier.get("traceparent"))
        finally:
            span.end()

    def close(self) -> None:
        if self._provider:
            self._provider.force_flush(2000)
