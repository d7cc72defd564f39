"""The whole fleet's metrics from any replica. Workers leave theirs in Postgres, so they need no scrape of their own."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families

from stoker_api.state import Service

_POOL_GAUGES = {
    "stoker_jobs_queued": ("queued", "Jobs that wait."),
    "stoker_jobs_running": ("running", "Jobs that run."),
    "stoker_workers": ("workers", "Workers that have reported within a lease, and are not parked."),
    "stoker_desired_workers": ("desired_workers", "Workers that the claimable and running jobs need."),
}


class _Collected:
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


async def render(service: Service) -> bytes:
    await service.desk.fleet_view.refresh()
    merged: dict[str, Metric] = {}
    for worker, model, text in await service.store.fleet.metrics():
        for family in text_string_to_metric_families(text):
            into = merged.setdefault(family.name, Metric(family.name, family.documentation, family.type))
            for sample in family.samples:
                into.add_sample(sample.name, sample.labels | {"model": model, "worker": worker}, sample.value)
    return generate_latest(_Collected([*_gauges(service), *merged.values()]))


def _gauges(service: Service) -> Iterator[Metric]:
    fleet_view = service.desk.fleet_view
    pools = [fleet_view.pool(model) for model in service.settings.models]
    for name, (field, meaning) in _POOL_GAUGES.items():
        yield _gauge(name, meaning, ["model"], {(pool.model,): getattr(pool, field) for pool in pools})
    failing = {(pool.model,): float(pool.state == "failing") for pool in pools}
    yield _gauge("stoker_pool_failing", "1 while the model cannot be loaded.", ["model"], failing)
    waits = {(p.model,): time.time() - since.timestamp() if (since := fleet_view.oldest(p.model)) else 0 for p in pools}
    yield _gauge("stoker_oldest_queued_seconds", "The age of the oldest job that waits.", ["model"], waits)
    for gauge, meaning in (("kv_usage", "The share of the KV cache in use."), ("batch", "Sequences in the batch.")):
        values = {(w.model, w.id): w.engine[gauge] for w in fleet_view.workers if gauge in w.engine}
        yield _gauge(f"stoker_engine_{gauge}", meaning, ["model", "worker"], values)
    yield GaugeMetricFamily("stoker_redis_up", "1 while this replica reaches Redis.", float(service.store.redis.up))
    yield GaugeMetricFamily("stoker_sockets", "WebSockets and SSE streams on this replica.", len(service.sockets))


def _gauge(name: str, meaning: str, labels: list[str], values: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family
