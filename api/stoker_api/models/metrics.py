"""The whole fleet's metrics from any replica. Workers leave theirs in Postgres, so they need no scrape of their own."""

import time
from collections.abc import Iterator, Mapping, Sized
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families

from stoker_api.models.fleet_view import FleetView
from stoker_api.models.health import HealthCheck
from stoker_store.files.records import Files
from stoker_store.fleet import Fleet
from stoker_store.redis.connection import RedisConnection

_POOL_GAUGES = {
    "stoker_jobs_queued": ("queued", "Jobs that wait."),
    "stoker_jobs_running": ("running", "Jobs that run."),
    "stoker_workers": ("workers", "Workers that have reported within a lease, and are not parked."),
    "stoker_desired_workers": ("desired_workers", "Workers that the claimable and running jobs need."),
}
_ENGINE_GAUGES = {"kv_usage": "The share of the KV cache in use.", "batch": "Sequences in the batch."}


class _Collected:
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


class Metrics:
    def __init__(
        self,
        *,
        fleet_view: FleetView,
        fleet: Fleet,
        files: Files,
        redis: RedisConnection,
        health: HealthCheck,
        sockets: Sized,
    ) -> None:
        self._fleet_view = fleet_view
        self._fleet = fleet
        self._files = files
        self._redis = redis
        self._health = health
        self._sockets = sockets

    async def render(self) -> bytes:
        await self._fleet_view.refresh()
        merged: dict[str, Metric] = {}
        for worker, model, text in await self._fleet.metrics():
            for family in text_string_to_metric_families(text):
                into = merged.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                for sample in family.samples:
                    into.add_sample(sample.name, sample.labels | {"model": model, "worker": worker}, sample.value)
        gauges = [*self._pool_gauges(), *self._engine_gauges(), *self._replica_gauges()]
        meaning = "Deleted files whose bytes the file store refuses to erase."
        gauges.append(GaugeMetricFamily("stoker_files_unerasable", meaning, await self._files.count_unerasable()))
        return generate_latest(_Collected([*gauges, *merged.values()]))

    def _pool_gauges(self) -> Iterator[Metric]:
        pools = [self._fleet_view.pool(model) for model in self._fleet_view.pool_names()]
        for name, (field, meaning) in _POOL_GAUGES.items():
            yield _gauge(name, meaning, ["model"], {(pool.model,): getattr(pool, field) for pool in pools})
        failing = {(pool.model,): float(pool.state == "failing") for pool in pools}
        yield _gauge("stoker_pool_failing", "1 while the model cannot be loaded.", ["model"], failing)
        removed = {(pool.model,): float(pool.state == "removed") for pool in pools}
        yield _gauge("stoker_pool_removed", "1 while jobs wait for a model that is in no config.", ["model"], removed)
        paused = {(pool.model,): float(pool.state == "paused") for pool in pools}
        yield _gauge("stoker_pool_paused", "1 while the pool is paused.", ["model"], paused)
        waits = {(pool.model,): self._longest_wait(pool.model) for pool in pools}
        yield _gauge("stoker_oldest_queued_seconds", "The age of the oldest job that waits.", ["model"], waits)

    def _engine_gauges(self) -> Iterator[Metric]:
        workers = self._fleet_view.workers
        for name, meaning in _ENGINE_GAUGES.items():
            values = {(worker.model, worker.id): worker.engine[name] for worker in workers if name in worker.engine}
            yield _gauge(f"stoker_engine_{name}", meaning, ["model", "worker"], values)

    def _replica_gauges(self) -> Iterator[Metric]:
        health = self._health
        conditions = [
            ("stoker_postgres_writable", "Postgres is neither read-only nor full", not health.postgres_problem()),
            ("stoker_redis_up", "this replica reaches Redis", self._redis.reachable),
            ("stoker_redis_writable", "Redis takes and keeps this replica's writes", not health.redis_problem()),
            ("stoker_keeper_up", "a replica leads the keepers, and no step fails here", not health.keeper_problem()),
            ("stoker_keeper_leader", "this replica runs the keeper's passes", health.keeper.leads),
        ]
        for name, meaning, holds in conditions:
            yield GaugeMetricFamily(name, f"1 while {meaning}.", float(holds))
        yield GaugeMetricFamily("stoker_sockets", "WebSockets and SSE streams on this replica.", len(self._sockets))

    def _longest_wait(self, model: str) -> float:
        since = self._fleet_view.oldest(model)
        return time.time() - since.timestamp() if since else 0


def _gauge(name: str, meaning: str, labels: list[str], values: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family
