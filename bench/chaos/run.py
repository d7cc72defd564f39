"""The load, and the checks."""

import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from bench.chaos import workflows
from bench.chaos.faults import Faults
from bench.common import deployment
from stoker import Stoker, StokerError
from tests.support.cluster import STOKER, scripted_model
from tests.support.events import folded, rewinds
from tests.support.faults import Cable
from tests.support.scripted import script

CLIENTS, SLOTS, CANCELLED_SHARE = 64, 16, 0.1
# One job in this many has an input of 1 MB, and another a result of 0.6 MB.
LARGE_EVERY = 250
LARGE_INPUT, LARGE_TOKEN, LARGE_TOKENS = "i" * 1_000_000, "r" * 30_000, 20
# For this many jobs, there is also a workflow.
WORKFLOW_EVERY = 50
# How long jobs get to end after the last fault.
PATIENCE_SECONDS = 90

# Postgres itself records every ending, whatever Stoker believes that it wrote.
_AUDIT = """
    CREATE TABLE endings (id text);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO endings VALUES (NEW.id); RETURN NEW; END';
    CREATE TRIGGER note AFTER UPDATE ON jobs FOR EACH ROW WHEN (NEW.finished_at IS NOT NULL) EXECUTE FUNCTION note()
"""


@dataclass
class Seen:
    """What one client saw of one job."""

    tokens: int
    padding: str = ""
    """Only makes its input larger."""
    large_result: bool = False
    id: str | None = None
    before_the_end: dict | None = None
    end: dict | None = None
    in_order: bool = True
    rewinds: int = 0
    has_workflow: bool = False
    workflow_id: str | None = None


@dataclass
class Report:
    seconds: float
    faults: Counter
    workflows: int = 0
    statuses: Counter = field(default_factory=Counter)
    attempts: Counter = field(default_factory=Counter)
    violations: Counter = field(default_factory=Counter)
    taken_back: Counter = field(default_factory=Counter)

    def __str__(self):
        return "\n".join(
            [
                f"{self.statuses.total():,} jobs in {self.seconds:.0f} s: {dict(self.statuses)}",
                f"{self.workflows:,} workflows of {workflows.JOBS} jobs beside them",
                f"{self.faults.total()} faults: {dict(sorted(self.faults.items()))}",
                f"Attempts ended as: {dict(self.attempts)}",
                *(f"{count} {name}" for name, count in self.violations.items()),
                f"Text was taken back {self.taken_back.total()} times",
                *(f"  {count}: {why}" for why, count in self.taken_back.items()),
            ]
        )


def run(jobs, faults, seed, fencing=True):
    rng, models = random.Random(seed), {"scripted": scripted_model(slots=SLOTS, drain_seconds=0.1)}
    program = STOKER if fencing else [sys.executable, "-m", "bench.chaos.unfenced"]
    with deployment(program=program, models=models, lease_seconds=2, checkpoint_seconds=0.5) as cluster:
        cluster.sql(_AUDIT + ("" if fencing else "; DROP TRIGGER ended_is_final ON jobs"))
        cables = _start(cluster)
        breaker, started, began = Faults(cluster, cables, rng, faults), threading.Semaphore(0), time.monotonic()
        seen = [_plan(rng, number) for number in range(jobs)]
        urls, own, clients = [api.url for api in cluster.apis], threading.local(), []

        def follow(one, cancel_at):
            started.release()
            if not hasattr(own, "client"):
                clients.append(client := Stoker(random.sample(urls, 2), retry_seconds=PATIENCE_SECONDS))
                own.client = client
            _follow(own.client, one, cancel_at)

        pool = ThreadPoolExecutor(CLIENTS)
        following = [pool.submit(follow, one, rng.random() < CANCELLED_SHARE and rng.randint(1, 4)) for one in seen]
        # Faults are spread over the jobs, so that a slower machine gets as many under load.
        for fault in breaker.plan:
            for _ in range(jobs // (faults + 1)):
                started.acquire(timeout=1)
            breaker.start(*fault)
        breaker.finish()
        _await_all(following)
        pool.shutdown(wait=False, cancel_futures=True)
        for client in clients:
            client.close()
        # Time for a worker that has just woken up to try its late write.
        time.sleep(3)
        return _check(cluster, seen, Report(time.monotonic() - began, breaker.done))


def _start(cluster):
    """Two APIs and three workers. One of each reaches the servers over cables of its own, which it returns."""
    cables = []
    for start in (cluster.start_api, cluster.start_worker):
        postgres, redis = Cable(cluster.settings.database_url), Cable(cluster.settings.redis_url)
        start(wait=False, database_url=postgres.url, redis_url=redis.url)
        cables += [postgres, redis]
    cluster.start(apis=1, workers=[None] * 2)
    return cables


def _plan(rng, number):
    if number % LARGE_EVERY == 0:
        return Seen(tokens=40, padding=LARGE_INPUT)
    if number % LARGE_EVERY == LARGE_EVERY // 2:
        return Seen(tokens=LARGE_TOKENS, large_result=True)
    return Seen(tokens=rng.choice([1, 5, 10, 20, 40, 150]), has_workflow=number % WORKFLOW_EVERY == 1)


def _input(seen):
    if seen.large_result:
        return script(seen.tokens, step=0.1, text=LARGE_TOKEN)
    return script(seen.tokens, step=0.01, signed=True, padding=seen.padding)


def _has_each_token_once(seen, job):
    if seen.large_result:
        numbers = job.result.model_dump()["outputs"][0]["token_ids"] if job.text else []
        if job.text != LARGE_TOKEN * len(numbers):
            return False
    else:
        numbers = [int(token.partition("@")[0]) for token in job.text.split()]
    return numbers == list(range(seen.tokens if job.status == "succeeded" else len(numbers)))


def _follow(client, seen, cancel_at):
    if seen.has_workflow:
        seen.workflow_id = client.submit_workflow(workflows.steps()).id
    seen.id, events = client.submit("generation", _input(seen)).id, []
    for event in client.stream(seen.id):
        events.append(event)
        if len(events) == cancel_at:
            client.cancel(seen.id, wait=0)
    seen.before_the_end, seen.end, seen.rewinds = folded(events[:-1]), events[-1].data, rewinds(events)
    seen.in_order = [event.seq for event in events] == sorted({event.seq for event in events})
    if seen.has_workflow:
        client.wait_workflow(seen.workflow_id)


def _await_all(following):
    for future in following:
        try:
            future.result(PATIENCE_SECONDS)
        except StokerError as error:
            print("A client gave up:", error)
        except TimeoutError:
            return


def _check(cluster, seen, report):
    stored = {job.id: job for job in cluster.client.jobs()}
    endings = Counter(job_id for (job_id,) in cluster.sql("SELECT id FROM endings"))
    for workflow_id in filter(None, (one.workflow_id for one in seen)):
        report.workflows += 1
        report.violations.update(workflows.violations_of(cluster.client.workflow(workflow_id), stored, endings))
    expected = len(seen) + workflows.JOBS * sum(one.has_workflow for one in seen)
    report.violations["submits that were never accepted, or made two jobs"] = abs(len(stored) - expected)
    for one in seen:
        report.violations["lost"] += one.id is not None and one.id not in stored
        if not (job := stored.get(one.id)):
            continue
        result = job.result and job.result.model_dump(exclude_unset=True)
        report.statuses[job.status.value] += 1
        report.attempts.update(attempt.reason for attempt in job.attempts)
        other_end = one.end is not None and (one.end["status"], one.end["result"]) != (job.status, result)
        report.violations.update(
            {
                "with two results": endings[job.id] > 1 or other_end,
                "stuck": not (job.ended and one.end),
                "subscribers whose events differ from the result": one.before_the_end != result or not one.in_order,
                "with a token missing or repeated": not _has_each_token_once(one, job),
                "with another input than was sent": job.input["prompt"] != _input(one)["prompt"],
                "rewinds with no warning": one.rewinds > 0 and not job.warnings,
            }
        )
        if one.rewinds:
            report.taken_back[job.warnings[0].message if job.warnings else "No reason was given."] += one.rewinds
    report.violations = Counter({name: int(count) for name, count in report.violations.items()})
    return report
