"""What a worker tells of each attempt: metrics, a log line and spans. None of them holds a job's input."""

import contextlib
import logging
import time
from collections.abc import Iterator
from datetime import datetime

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics, generate_latest

from stoker_schemas.declarations import tokens_used
from stoker_store.fleet import WorkerRow
from stoker_store.jobs.transitions.values import Reason
from stoker_store.runtime.tracing import Tracer
from stoker_workers.core.attempt import Attempt

log = logging.getLogger(__name__)

_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, 7200)
_SMOOTHING = 0.05
_ERRORS = (Reason.FAILED, Reason.EXPIRED, Reason.LOST, Reason.CRASHED, Reason.SUSPECTED)


class Telemetry:
    def __init__(self, me: WorkerRow, tracer: Tracer) -> None:
        self._me, self._tracer, self._registry = me, tracer, CollectorRegistry()
        disable_created_metrics()  # type: ignore[no-untyped-call]

        def seconds(name: str, meaning: str) -> Histogram:
            return Histogram(f"stoker_{name}_seconds", meaning, buckets=_BUCKETS, registry=self._registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"stoker_{name}", meaning, labels, registry=self._registry)

        self._wait = seconds("queue_wait", "From submit to a job's first start.")
        self._first = seconds("time_to_first_token", "From submit to a job's first progress.")
        self._run = seconds("run", "How long an attempt held its slot.")
        self._retries = counter("retries", "Attempts after a job's first, by why the one before ended.", "reason")
        attempts = counter("attempts", "Attempts, by why they ended.", "reason")
        tokens = counter("tokens", "Tokens of the attempts that have ended.", "type")
        # Every series exists from the start, or `rate` would miss its first step.
        self._attempts = {reason: attempts.labels(reason) for reason in Reason}
        self._tokens = [tokens.labels("prompt"), tokens.labels("output")]
        for reason in (Reason.LOST, Reason.CRASHED, Reason.SUSPECTED, Reason.DRAINED, Reason.PREEMPTED):
            self._retries.labels(reason)

    def share(self) -> None:
        """Leave the metrics for the next heartbeat to store."""
        self._me.metrics = generate_latest(self._registry).decode()

    @contextlib.contextmanager
    def observing(self, attempt: Attempt) -> Iterator[None]:
        row, began = attempt.row, time.monotonic()
        earlier = row.attempts[-2] if len(row.attempts) > 1 else None
        waited = (row.started_at - row.created_at).total_seconds() if row.started_at else 0
        if earlier:
            self._retries.labels(earlier["reason"]).inc()
        else:
            self._wait.observe(waited)
        since = datetime.fromisoformat(earlier["ended_at"]) if earlier else row.created_at
        with self._tracer.span("queued", row.traceparent, since) as span:
            span.note(job_id=row.id)
        with self._tracer.span("attempt", row.traceparent, kind="consumer") as span:
            yield
            reason, took = attempt.outcome, time.monotonic() - began
            facts = {"job_id": row.id, "tenant": row.tenant, "model": row.model, "worker": self._me.id}
            span.note(**facts, attempt=len(row.attempts), reason=reason.value)
            span.note_request(row.kind, row.model, row.input)
            span.note_response(row.id, row.model, row.result, attempt.tokens_before)
            if reason in _ERRORS:
                span.fail(attempt.error.code.value if attempt.error else reason.value)
        extra = facts | {"attempt": len(row.attempts), "reason": reason, "seconds": round(took, 3)}
        log.info("Job %s: %s after %.1f s", row.id, reason, took, extra=extra)
        self._attempts[reason].inc()
        self._run.observe(took)
        if attempt.first_report_at and not earlier:
            self._first.observe(waited + attempt.first_report_at - began)
        for counter, old, new in zip(self._tokens, attempt.tokens_before, tokens_used(row.result), strict=True):
            counter.inc(max(0, new - old))
        if reason is Reason.SUCCEEDED and not earlier:
            usual = self._me.job_seconds
            self._me.job_seconds = took if usual is None else usual + _SMOOTHING * (took - usual)
