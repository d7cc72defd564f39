"""One OpenTelemetry trace for each job. It is off, and costs nothing, unless an OTLP endpoint is set."""

import contextlib
import os
from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal

from stoker_schemas.codec import Json
from stoker_schemas.declarations import tokens_used
from stoker_schemas.errors import Failure
from stoker_schemas.gen_ai import GenAI, finish_reasons
from stoker_schemas.kinds import KINDS

Role = Literal["internal", "producer", "consumer"]


class Span:
    def __init__(self, span: Any = None, traceparent: str | None = None) -> None:
        self._span = span
        self.traceparent = traceparent

    def note(self, **attributes: str | int) -> None:
        if self._span:
            self._span.set_attributes({f"stoker.{name}": value for name, value in attributes.items()})

    def note_request(self, kind: str, model: str, job_input: Json) -> None:
        if self._span:
            declared = (KINDS[kind].gen_ai if kind in KINDS else None) or GenAI(operation=kind)
            common = {"stoker.kind": kind, "gen_ai.provider.name": "stoker", "gen_ai.request.model": model}
            self._span.set_attributes(common | declared.of_input(job_input))

    def note_response(self, job_id: str, model: str, result: Json | None, counted: tuple[int, int]) -> None:
        """`counted` is the tokens of earlier attempts, so that a job's spans add up to its usage."""
        if not self._span:
            return
        self._span.set_attributes({"gen_ai.response.id": job_id, "gen_ai.response.model": model})
        for name, before, now in zip(("input", "output"), counted, tokens_used(result), strict=True):
            if now:
                self._span.set_attribute(f"gen_ai.usage.{name}_tokens", max(0, now - before))
        if reasons := finish_reasons(result):
            self._span.set_attribute("gen_ai.response.finish_reasons", reasons)

    def fail(self, error_type: str) -> None:
        """With no message, since that could quote a prompt."""
        if self._span:
            from opentelemetry.trace import StatusCode

            self._span.set_status(StatusCode.ERROR)
            self._span.set_attribute("error.type", error_type)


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
    def span(
        self, name: str, parent: str | None, since: datetime | None = None, kind: Role = "internal"
    ) -> Iterator[Span]:
        """`parent` is a W3C `traceparent`. An exception gives the span an error status."""
        if self._provider is None:
            yield Span()
            return
        from opentelemetry.trace import SpanKind, set_span_in_context

        context = self._w3c.extract({"traceparent": parent or ""})
        start_time = int(since.timestamp() * 1e9) if since else None
        span = self._tracer.start_span(name, context, SpanKind[kind.upper()], start_time=start_time)
        carrier: dict[str, str] = {}
        self._w3c.inject(carrier, set_span_in_context(span))
        ours = Span(span, carrier.get("traceparent"))
        try:
            yield ours
        except Exception as error:
            ours.fail(error.code.value if isinstance(error, Failure) else type(error).__name__)
            raise
        finally:
            span.end()

    def close(self) -> None:
        if self._provider:
            self._provider.force_flush(2000)
