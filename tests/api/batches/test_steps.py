"""A batch's steps, taken one at a time in this process: what they cost, and how they end when something is wrong."""

import asyncio
import json

import psycopg
import pytest

from stoker_api.batches.steps import MAX_TRIES
from stoker_api.state import AppState
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from tests.support.explain import record_plans, rows_read

OUTPUTS = {"outputs": [{"index": 0, "text": "Hi", "finish_reason": "eos"}]}
RESULT = OUTPUTS | {"usage": {"prompt_tokens": 1, "output_tokens": 1}}


class Service:
    """An API's parts with nothing started. The test ends the jobs."""

    def __init__(self, settings, connection):
        self.state = AppState(settings)
        self.batches, self.files = self.state.store.batches, self.state.store.files
        self.scheduler = self.state._batch_scheduler()
        self.sql = connection.execute

    async def start(self, count, tenant="default"):
        lines = [{"custom_id": f"c{n}", "url": "/v1/completions", "body": {"prompt": "a"}} for n in range(1, count + 1)]
        draft = await self.files.write(tenant, "\n".join(map(json.dumps, lines)).encode())
        await self.files.publish(draft, "in.jsonl", "application/jsonl", "batch")
        return await self.batches.create(tenant, {"input_file_id": draft.id, "endpoint": "/v1/jobs"}, None)

    async def step(self, batch):
        self.sql("UPDATE batches SET due_at = now() WHERE id = %s", [batch.id])
        await self.scheduler._take_turn(await self.scheduler._take())
        return await self.batches.find(batch.tenant, batch.id)

    async def step_until(self, batch, condition):
        for _ in range(3 * MAX_TRIES):
            if condition(batch := await self.step(batch)):
                return batch
        pytest.fail(f"The batch is stuck: {batch}")

    async def submitted(self, count):
        return await self.step_until(await self.start(count), lambda batch: batch.next_line is None)

    async def finish(self, batch):
        """The batch, its outputs and its errors."""
        batch = await self.step_until(batch, lambda batch: batch.finished_at)
        files = [self.path(id).read_text() if id else "" for id in (batch.output_file_id, batch.error_file_id)]
        return batch, *([json.loads(line) for line in file.splitlines()] for file in files)

    def succeed(self, batch, lines, result=RESULT):
        self.sql(
            """UPDATE jobs SET status = 'succeeded', result = %s, finished_at = now(), retained_until = now(),
               finish_number = next_finish_number() WHERE idempotency_key = ANY(%s)""",
            [json.dumps(result), [batch.key_of(line) for line in lines]],
        )

    def path(self, file_id):
        return self.files.blobs._folder / file_id[-2:] / file_id

    def input_of(self, batch):
        return self.path(batch.request["input_file_id"])


@pytest.fixture
async def service(servers, store, tmp_path):
    settings = Settings(**servers.settings(files_url=str(tmp_path / "files")))
    with psycopg.connect(settings.database_url, autocommit=True) as connection:
        service = Service(settings, connection)
        await service.state.fleet_view.refresh()
        yield service
        await service.scheduler._tasks.stop()
        await service.state._tasks.stop()
        await service.state.store.close()


async def test_a_result_with_no_usage_fails_its_line_alone(service):
    batch = await service.submitted(2)
    service.succeed(batch, [1], OUTPUTS)
    service.succeed(batch, [2])
    batch, [output], [error] = await service.finish(batch)
    assert (batch.stage, output["custom_id"], error["custom_id"]) == ("completed", "c2", "c1")
    assert "'usage'" in error["error"]["message"]
    assert error["response"]["request_id"] in error["error"]["message"]


@pytest.mark.parametrize(("lacks", "skipped"), [(None, [2, 3]), ("succeeded_lines", [1, 2]), ("output_file_id", [])])
async def test_a_retry_skips_the_lines_of_the_output_file(service, lacks, skipped):
    """An earlier release stores no `succeeded_lines`, and a batch that fails may have no output file."""
    batch = await service.submitted(3)
    service.succeed(batch, [1], OUTPUTS)
    service.succeed(batch, [2, 3])
    batch, _, _ = await service.finish(batch)
    service.sql("DELETE FROM jobs WHERE idempotency_key = %s", [batch.key_of(3)])
    if lacks:
        service.sql(f"UPDATE batches SET {lacks} = NULL")
    retry = await service.batches.create(batch.tenant, batch.request, None, retry_of=batch.id)
    assert sorted(retry.skipped_lines) == skipped


def cut_short(path):
    path.write_bytes(path.read_bytes()[:100])


def make_unreadable(path):
    path.unlink()
    path.symlink_to(path)


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), cut_short, make_unreadable])
@pytest.mark.slow
async def test_a_batch_that_loses_its_file_fails_and_keeps_its_results(service, damage):
    batch = await service.submitted(3)
    service.succeed(batch, [1, 2, 3])
    damage(service.input_of(batch))
    batch, outputs, errors = await service.finish(batch)
    assert (batch.stage, batch.completed, errors) == ("failed", 3, [])
    assert batch.request["input_file_id"] in batch.errors[-1]["message"]
    assert [(output["line"], output["response"]["body"]["result"]) for output in outputs] == [
        (line, RESULT) for line in (1, 2, 3)
    ]


@pytest.mark.slow
async def test_the_jobs_of_a_batch_that_cannot_go_on_still_finish(service):
    batch = await service.submitted(3)
    service.sql("DELETE FROM jobs WHERE idempotency_key = %s", [batch.key_of(3)])
    service.sql("UPDATE batches SET next_line = 3")
    service.input_of(batch).unlink()
    batch = await service.step_until(batch, lambda batch: batch.next_line is None)
    assert (await service.step(batch)).stage == "in_progress"
    service.succeed(batch, [1, 2])
    batch, outputs, [error] = await service.finish(batch)
    assert (batch.stage, batch.completed, batch.failed, len(outputs)) == ("failed", 2, 1, 2)
    assert (error["line"], "missing from the file store" in error["error"]["message"]) == (3, True)


async def test_an_outage_of_any_length_fails_no_batch(service, tmp_path):
    batch = await service.submitted(1)
    service.succeed(batch, [1])
    await service.step_until(batch, lambda batch: batch.stage == "finalizing")
    (files := tmp_path / "files").rename(tmp_path / "away")
    files.symlink_to(files)
    for _ in range(2 * MAX_TRIES + 2):
        with pytest.raises(Failure) as raised:
            await service.step(batch)
        assert raised.value.code is Code.FILES_UNAVAILABLE
    files.unlink()
    (tmp_path / "away").rename(files)
    batch, [output], _ = await service.finish(batch)
    assert (batch.stage, batch.errors, output["custom_id"]) == ("completed", [], "c1")


async def test_a_step_that_keeps_killing_its_process_is_given_up(service):
    batch = await service.start(1)
    for _ in range(MAX_TRIES):
        service.sql("UPDATE batches SET due_at = now()")
        await service.batches.take()
    batch = await service.step(batch)
    assert (batch.stage, "cut off 10 times" in batch.errors[0]["message"]) == ("failed", True)


async def test_a_step_reads_only_the_jobs_that_are_new(service, monkeypatch):
    batch = await service.submitted(200)
    service.succeed(batch, range(1, 151))
    assert (await service.step(batch)).completed == 150
    service.succeed(batch, [151, 152])
    service.sql("VACUUM jobs")
    plans = record_plans(service.batches, service.state.settings.database_url, monkeypatch)
    assert (await service.step(batch)).completed == 152
    assert 0 < sum(rows_read(plan, "jobs") for plan in plans) <= 6


async def test_one_tenants_slow_batches_hold_up_no_other(service, monkeypatch):
    for _ in range(10):
        await service.start(1, "greedy")
    await service.start(1, "modest")
    begun = asyncio.Queue()

    async def never_ending(batch):
        begun.put_nowait(batch.tenant)
        await asyncio.Event().wait()

    monkeypatch.setattr(service.scheduler._steps, "run_next", never_ending)
    await service.scheduler.take_due()
    assert [await begun.get() for _ in range(3)] == ["greedy", "greedy", "modest"]
