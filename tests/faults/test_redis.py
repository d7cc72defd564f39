"""Jobs start, stream and end while Redis is full, or out of the API's reach."""

import pytest
import redis

from stoker_cli.stack.servers import free_port
from tests.support.cluster import scripted_model
from tests.support.faults import QUICK, Subscriber, long_script, numbers
from tests.support.redis_server import full, own_redis
from tests.support.scripted import script
from tests.support.waiting import until

pytestmark = pytest.mark.slow

SLOTS = 2


def most_at_once(jobs):
    return max(sum(other.started_at <= job.started_at < other.finished_at for other in jobs) for job in jobs)


def test_jobs_run_within_the_slots_while_redis_is_full_or_away_from_the_api(deploy, tmp_path):
    with own_redis(tmp_path) as server, redis.Redis.from_url(server.url) as admin:
        cluster = deploy(redis_url=server.url, models={"scripted": scripted_model(slots=SLOTS)}, **QUICK)
        gate = tmp_path / "gate"
        with full(admin):
            client = cluster.start().client
            streamed = Subscriber(
                client, client.submit("generation", long_script(40, then="pause", at=20, until=str(gate)))
            )
            jobs = [client.submit("generation", script(after=str(gate))) for _ in range(5)]
            until(lambda: len(streamed.text.split()) == 20 and client.get(jobs[0]).status == "running")
        # Tickets now reach a worker whose slots were filled without any.
        until(lambda: admin.info("commandstats").get("cmdstat_brpop", {}).get("calls", 0) >= SLOTS)
        gate.touch()
        jobs = [streamed.finish(), *(client.wait(job, 60) for job in jobs)]
        assert (numbers(jobs[0]), {job.status for job in jobs}) == (list(range(40)), {"succeeded"})
        assert most_at_once(jobs) == SLOTS
        logs = cluster.logs()
        # Once for the worker and once for the API, and for its keeper if that wrote meanwhile.
        assert (logs.count("OOM command not allowed") in (2, 3), "Traceback" in logs) == (True, False)

        cluster.apis[0].stop()
        cut_off = cluster.start_api(redis_url=f"redis://127.0.0.1:{free_port()}")
        with cluster.client_with(None, cut_off) as client:
            assert numbers(Subscriber(client, client.submit("generation", long_script(50))).finish()) == list(range(50))
