"""A claim prefers jobs whose prefix its worker has cached, within the limits of priority, turns and age."""

import pytest

from stoker_schemas.generation import GenerationInput
from stoker_store.fleet import WorkerRow
from stoker_store.jobs.rows import new_id
from stoker_store.jobs.transitions import ROUTING_SECONDS, Cache, NewJob, RecentJob
from stoker_store.store import Store
from tests.support.tables import reads_of, sql

REORDER = 10


def hashes_of(name, tenant="default"):
    """`a1` is question 1 on document a, which follows a system prompt. `-1` is a short prompt."""
    prompt = name if name[0] == "-" else "Be brief. " * 40 + name[0] * 2000 + name
    return GenerationInput(prompt=prompt).prefix_hashes(tenant, "scripted")


async def submit(store, names, tenant="default", **fields):
    jobs = [
        NewJob(
            new_id("job"),
            tenant,
            "generation",
            "scripted",
            group_name=name,
            prefix_hashes=hashes_of(name, tenant) or None,
            reorder_seconds=REORDER,
            **fields,
        )
        for name in names.split()
    ]
    await store.transitions.submit(jobs)


def backdate(settings, seconds):
    """Makes the jobs so far that much older."""
    earlier = "created_at - make_interval(secs => %s)"
    cohort = f"CASE WHEN cohort IS NOT NULL THEN cohort_of(batch_id, {earlier}, {REORDER}) END"
    sql(settings.database_url, f"UPDATE jobs SET created_at = {earlier}, cohort = {cohort}", seconds, seconds)


class Worker:
    def __init__(self, store, name="w", cached="", reorder=REORDER):
        self._store, self._name, self._reorder = store, name, reorder
        self._recent = [RecentJob("default", hashes_of(one)) for one in cached.split()]
        self.left_to = []

    async def claim(self, count=1):
        cache = Cache(self._recent, self._reorder, self.left_to.append)
        claims = await self._store.transitions.claim("scripted", self._name, "r", count, cache=cache)
        self._recent = [RecentJob(one.row.tenant, one.prefix_hashes) for one in claims if one.prefix_hashes] + (
            self._recent
        )
        return " ".join(claim.row.group_name for claim in claims)

    async def drain(self):
        names = []
        while name := await self.claim():
            names.append(name)
        return " ".join(names)


async def test_questions_on_one_document_start_one_after_another(store):
    await submit(store, "a1 b1 c1 b2 a2 c2 a3")
    assert await Worker(store).drain() == "a1 a2 a3 b1 b2 c1 c2"


async def test_one_claim_takes_whole_groups_too(store):
    await submit(store, "a1 b1 c1 b2 a2 c2 a3")
    assert await Worker(store).claim(5) == "a1 b1 b2 a2 a3"


async def test_jobs_that_share_only_what_all_share_keep_their_order(store):
    await submit(store, "e1 -1 d1 -2 c1 b1 a1")
    assert [name for name in (await Worker(store).drain()).split() if name[0] != "-"] == ["e1", "d1", "c1", "b1", "a1"]


async def test_zero_seconds_is_strict_age_order(store):
    await submit(store, "a1 b1 a2")
    assert await Worker(store, reorder=0).drain() == "a1 b1 a2"


@pytest.mark.parametrize("phase", [0, 2.5, 5, 7.5])
async def test_a_job_is_overtaken_only_by_those_that_came_within_the_limit(store, settings, phase):
    await submit(store, "b1")
    backdate(settings, REORDER - 2)
    await submit(store, "a1")
    backdate(settings, 3)
    await submit(store, "a2")
    backdate(settings, phase)
    assert await Worker(store, cached="a0").drain() == "a1 b1 a2"


async def test_a_batch_has_no_inner_order_and_does_not_overtake_older_jobs(store, settings):
    await submit(store, "c1")
    backdate(settings, 100)
    await submit(store, "b1", batch_id="batch_1")
    backdate(settings, 100)
    await submit(store, "a1", batch_id="batch_1")
    assert await Worker(store, cached="a0").drain() == "c1 a1 b1"


async def test_priority_and_turns_come_first_and_tenants_share_no_prefix(store):
    await submit(store, "b1 a1 a2")
    await submit(store, "c1 a8 a9", tenant="other")
    await submit(store, "d1", priority=1)
    assert await Worker(store, cached="a0").drain() == "d1 a1 c1 a2 a8 b1 a9"


async def test_a_job_that_the_worker_cannot_take_overtakes_nothing(store):
    await submit(store, "b1")
    await submit(store, "a1", needs=["generation.newer_option"])
    await submit(store, "a2", deadline_seconds=0)
    assert await Worker(store, cached="a0").drain() == "b1"


async def test_a_claim_reads_no_more_of_a_long_backlog(settings):
    store = Store(settings, connections=1)
    await submit(store, "b1 a1")
    backdate(settings, 2 * REORDER)
    columns = "tenant, kind, model, input, needs, metadata, priority, group_name, prefix_hashes"
    copies = f"""INSERT INTO jobs (id, {columns}, created_at, cohort)
        SELECT id || n, {columns}, at, cohort_of(NULL, at, {REORDER})
        FROM jobs, generate_series(1, 10000) AS n, LATERAL (SELECT created_at + n * interval '5 ms' AS at) AS later"""
    sql(settings.database_url, copies)
    reads = await reads_of(Worker(store, cached="c0 d0 e0 a0").claim(), store.database)
    await store.close()
    assert sql(settings.database_url, "SELECT group_name FROM jobs WHERE status = 'running'") == [("a1",)]
    assert reads.rows <= 40


class TestRouting:
    @pytest.fixture
    async def pair(self, store):
        """`first` runs a1, and has two slots."""
        await self.report(store, slots=2)
        first, second = Worker(store, "first"), Worker(store, "second")
        await submit(store, "a1")
        assert await first.claim() == "a1"
        await submit(store, "z1")
        assert (await second.claim(), second.left_to) == ("", ["first"])
        assert await Worker(store, "second", cached="y0").claim() == "z1"
        return first, Worker(store, "second", cached="z1")

    async def report(self, store, slots, state="ready"):
        await store.fleet.report(WorkerRow("first", "scripted", "host", 1, slots, state), 60)

    async def test_a_job_is_left_to_the_worker_that_has_its_prefix_while_that_has_room(self, store, pair):
        first, second = pair
        await submit(store, "a2 b1 a3")
        assert (await second.claim(3), second.left_to) == ("b1 a3", ["first"])
        assert (await first.claim(), first.left_to) == ("a2", [])

    async def test_not_to_one_that_is_draining(self, store, pair):
        await self.report(store, slots=2, state="draining")
        await submit(store, "a2")
        assert await pair[1].claim() == "a2"

    async def test_not_for_long(self, store, settings, pair):
        await submit(store, "a2")
        backdate(settings, ROUTING_SECONDS)
        assert await pair[1].claim() == "a2"

    async def test_a_popular_prefix_spreads_before_its_worker_is_full(self, store, pair):
        await self.report(store, slots=100)
        await submit(store, " ".join(f"a{number}" for number in range(2, 20)))
        assert len((await pair[1].claim(18)).split()) == 9

    async def test_old_prefixes_are_forgotten(self, store, settings, pair):
        sql(settings.database_url, "UPDATE prefixes SET used_at = now() - interval '1 hour' WHERE worker = 'first'")
        await store.fleet.forget_old_prefixes()
        assert sql(settings.database_url, "SELECT DISTINCT worker FROM prefixes") == [("second",)]
