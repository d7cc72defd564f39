"""An attempt's span has a kind, a status and `gen_ai.*` attributes, and none of the user's text."""

import gzip

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from stoker_store.runtime.tracing import Tracer
from tests.support.receiver import receiver
from tests.support.scripted import script
from tests.workers.core.support import submit


async def test_spans_say_what_ran_and_how_it_ended(store, start_worker, monkeypatch):
    with receiver() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        store.tracer = Tracer()
        worker = await start_worker()
        for job_input in (script(text="private") | {"temperature": 0.5}, script(then="fail", message="private")):
            await submit(store, job_input)
            await worker.ticket()
        store.tracer.close()
    bodies = [gzip.decompress(got.body) if "Content-Encoding" in got.headers else got.body for got in collector.got]
    assert not any(b"private" in body for body in bodies)
    parts = [part for body in bodies for part in ExportTraceServiceRequest.FromString(body).resource_spans]
    good, bad = [span for part in parts for scope in part.scope_spans for span in scope.spans if span.name == "attempt"]
    said = {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in good.attributes}
    assert said.items() >= {
        ("gen_ai.operation.name", "text_completion"),
        ("gen_ai.request.model", "scripted"),
        ("gen_ai.request.temperature", 0.5),
        ("gen_ai.request.max_tokens", 3),
        ("gen_ai.usage.output_tokens", 3),
    }
    assert [value.string_value for value in said["gen_ai.response.finish_reasons"].values] == ["length"]
    assert (good.kind, good.status.code) == (good.SPAN_KIND_CONSUMER, good.status.STATUS_CODE_UNSET)
    assert bad.status.code == bad.status.STATUS_CODE_ERROR
    assert {item.key: item.value.string_value for item in bad.attributes}["error.type"] == "runner_failed"
