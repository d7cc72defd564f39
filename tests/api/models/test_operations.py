"""Draining, replacing and watching workers."""

import gzip
import json
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import command
from tests.support.cluster import ROOT, scripted_model
from tests.support.faults import QUICK, Subscriber, long_script, numbers, reasons
from tests.support.receiver import receiver
from tests.support.scripted import script
from tests.support.waiting import until


@pytest.fixture
def cluster(keyed):
    return keyed


def metric(http, name, **labels):
    samples = [s for family in text_string_to_metric_families(http.get("/metrics").text) for s in family.samples]
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


@pytest.mark.slow
def test_metrics_count_what_the_fleet_did(cluster, client, http):
    names = ["queue_wait_seconds_count", "time_to_first_token_seconds_count", "run_seconds_count", "attempts_total"]

    def counts():
        tokens = metric(http, "stoker_tokens_total", model="second", type="output")
        return [tokens, *(metric(http, f"stoker_{name}", model="second") for name in names)]

    ended = "SELECT count(*) FROM jobs WHERE model = 'second' AND started_at IS NOT NULL"
    until(lambda: counts()[-1] == cluster.sql(ended)[0][0])
    before = counts()
    client.run("generation", script(7), model="second")
    until(lambda: [new - old for new, old in zip(counts(), before, strict=True)] == [7, 1, 1, 1, 1])
    assert [metric(http, "stoker_desired_workers", model=pool.model) for pool in client.pools()] == [1, 1, 1]


def test_logs_are_json_with_job_ids_and_without_prompts_or_keys(cluster, tenant):
    caller = tenant("logged")
    job = caller.run("generation", script(then="fail", message="a private prompt"))
    until(lambda: "failed after" in cluster.logs())
    lines = [json.loads(line) for line in cluster.logs().splitlines() if line and not line.startswith("---")]
    until(lambda: cluster.logs().count(job.id) >= 4)
    assert {"job_id": job.id, "level": "error"}.items() <= next(x for x in lines if x.get("job_id") == job.id).items()
    assert '"tenant":"logged"' in cluster.logs()
    assert not [secret for secret in ("a private prompt", caller.key, "admin-key") if secret in cluster.logs()]


@pytest.mark.slow
def test_one_trace_runs_from_the_caller_to_the_finish(deploy):
    cluster, trace_id = deploy(), "12345678" * 4
    with receiver() as collector:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "50", "NO_PROXY": "127.0.0.1"}
        cluster.start_api(env=env), cluster.start_worker(env=env)
        body, headers = {"kind": "generation", "input": script()}, {"traceparent": f"00-{trace_id}-{'1' * 16}-01"}
        cluster.http.post("/v1/jobs", json=body, headers=headers)

        def spans():
            bodies = [gzip.decompress(g.body) if "Content-Encoding" in g.headers else g.body for g in collector.got]
            batches = [part for raw in bodies for part in ExportTraceServiceRequest.FromString(raw).resource_spans]
            return {span.name: span for batch in batches for scope in batch.scope_spans for span in scope.spans}

        until(lambda: {"submit", "queued", "attempt"} <= spans().keys())
    submit, queued, attempt = (spans()[name] for name in ("submit", "queued", "attempt"))
    assert {span.trace_id.hex() for span in (submit, queued, attempt)} == {trace_id}
    assert queued.parent_span_id == attempt.parent_span_id == submit.span_id
    assert {item.key: item.value.string_value for item in attempt.attributes}["stoker.reason"] == "succeeded"


@pytest.mark.slow
def test_a_drained_worker_hands_over_and_stays_parked(deploy):
    cluster = deploy(**QUICK, models={"m": scripted_model(drain_seconds=0)}).start(workers=[None, None])
    client = cluster.client

    def stoker(*arguments):
        return command.output(*arguments, env=os.environ | {"STOKER_URL": cluster.url})

    subscriber = Subscriber(client, job := client.submit("generation", long_script(50_000)))
    process, worker_id = cluster.worker_of(job), client.get(job).worker
    stoker("drain", worker_id)
    assert [worker_id, "parked", "0/8"] in [line.split()[:3] for line in stoker("workers").splitlines()]
    assert worker_id not in {client.run("generation", script()).worker for _ in range(20)}
    client.cancel(job)
    assert (reasons(subscriber.finish()), process.alive) == (["drained", "cancelled"], True)
    process.process.send_signal(signal.SIGTERM)
    assert process.process.wait(30) == 0


@pytest.mark.slow
def test_replacing_every_worker_and_switching_weights_under_load_fails_and_mixes_nothing(deploy):
    old = {"v1": scripted_model(drain_seconds=0.1, aliases=["chat"]), "v2": scripted_model()}
    new = {"v1": scripted_model(drain_seconds=0.1), "v2": scripted_model(aliases=["chat"])}
    cluster = deploy(lease_seconds=30, max_losses=1, models=old).start(workers=["v1", "v1"])
    done, client = threading.Event(), cluster.client

    def load():
        jobs = []
        while not done.is_set():
            jobs.append(client.run("generation", long_script(150), model="chat"))
        return jobs

    with ThreadPoolExecutor(12) as pool:
        loads = [pool.submit(load) for _ in range(12)]
        try:
            for worker in cluster.workers[:2]:
                cluster.start_worker("v1")
                until(lambda worker=worker: {w.pid: w.running for w in client.workers()}.get(worker.process.pid))
                worker.process.send_signal(signal.SIGTERM)
                assert worker.process.wait(30) == 0
            cluster.start_worker("v2", env={"SCRIPTED_REVISION": "r2"})
            client = type(client)(cluster.start_api(models=new).url)
            until(lambda: next(client.jobs(model="v2"), None))
        finally:
            done.set()
    jobs = [job for future in loads for job in future.result()]
    assert all((job.status, numbers(job), job.warnings) == ("succeeded", list(range(150)), []) for job in jobs)
    assert {(job.model, job.model_revision) for job in jobs} == {("v1", "r1"), ("v2", "r2")}
    assert "drained" in {reason for job in jobs for reason in reasons(job)}


@pytest.mark.slow
def test_workers_on_one_gpu_load_one_at_a_time(deploy, tmp_path):
    fake_driver = ROOT / "tests/workers/hosts/nvml.c"
    subprocess.run(["gcc", "-shared", "-fPIC", fake_driver, "-o", tmp_path / "libnvidia-ml.so.1"], check=True)
    (gate := tmp_path / "gate").touch()
    cluster = deploy(models={"m": scripted_model(engine={"load_while_exists": str(gate)})}).start(workers=[])
    env = {
        "LD_LIBRARY_PATH": f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}",
        "FAKE_CARDS": "24000,24000,89,0",
        "XDG_CACHE_HOME": str(tmp_path),
        "CUDA_VISIBLE_DEVICES": "0",
    }
    for _ in range(2):
        cluster.start_worker(wait=False, env=env)
    waits = {"waiting at the gate", "waiting for another worker on this GPU to load"}
    until(lambda: {worker.detail for worker in cluster.client.workers()} == waits, 60)
    gate.unlink()
    until(lambda: [worker.state for worker in cluster.client.workers()] == ["ready", "ready"])
