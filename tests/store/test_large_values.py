"""Statements that handle many jobs leave large values in Postgres, and each is then moved by itself."""

from sqlalchemy import text

from stoker_schemas.codec import dumps
from stoker_store.jobs.large_values import LARGE_BYTES, without_large_values
from stoker_store.jobs.rows import JobRow, new_id
from stoker_store.jobs.transitions import NewJob


def new_job(characters=0, tenant="a", **fields):
    given = dumps({"prompt": "x" * characters})
    return NewJob(new_id("job"), tenant, "generation", "scripted", given, ["generation"], **fields)


async def all_rows(store):
    return [JobRow(*row) for row in await store.database.fetch(text(without_large_values("jobs") + " ORDER BY id"))]


async def test_a_large_value_is_omitted_however_well_it_compresses_and_can_be_loaded(store):
    await store.transitions.submit([new_job(10), new_job(LARGE_BYTES)])
    small, large = await all_rows(store)
    assert (small.whole, small.input) == (True, {"prompt": "x" * 10})
    assert (large.input_omitted, large.result_omitted, large.input) == (True, False, {})
    loaded = await store.transitions.large_values.load(large)
    assert loaded.to_json()["input"] == {"prompt": "x" * LARGE_BYTES}


async def test_many_middling_values_do_not_add_up_to_a_large_answer(store):
    await store.transitions.submit([new_job(100_000) for _ in range(40)] + [new_job(1000)])
    assert [row.input_omitted for row in await all_rows(store)] == [True] * 40 + [False]
