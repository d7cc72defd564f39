"""Fills the jobs table directly, and measures what Postgres reads and locks in it."""

from typing import NamedTuple

import psycopg
from sqlalchemy import text

from stoker_schemas.kinds import understood

# The two oldest jobs are the only failed ones, and the only ones of their kind, model and group. Nine in ten of the
# rest are the default tenant's, and half are in the group `common`.
_ENDED = """
    INSERT INTO jobs (id, tenant, kind, model, input, needs, metadata, priority, group_name, status, epoch, result,
                      error, finished_at, finish_number, retained_until)
    SELECT 'job_' || lpad(to_hex(n), 28, '0'),
        CASE WHEN n <= 2 THEN 'default' WHEN n <= 60 THEN 'small' WHEN mod(n, 10) = 1 THEN 'other' ELSE 'default' END,
        CASE WHEN n <= 2 THEN 'beam' ELSE 'generation' END, CASE WHEN n <= 2 THEN 'rare' ELSE 'scripted' END,
        '{"prompt": "{}"}', '{generation}', '{}', 0,
        CASE WHEN n <= 2 THEN 'rare' WHEN mod(n, 2) = 0 THEN 'common' END,
        CASE WHEN n <= 2 THEN 'failed' ELSE 'succeeded' END, 2, '{"outputs": []}',
        CASE WHEN n <= 2 THEN '{"code": "runner_failed", "message": "On purpose."}'::jsonb END,
        now(), nextval('finish_numbers'), now() + interval '1 day'
    FROM generate_series(1, %s) AS n
"""
_WAITING = """
    INSERT INTO jobs (id, tenant, kind, model, input, needs, metadata, priority, created_at)
    SELECT 'job_f' || lpad(to_hex(n), 27, '0'), 'tenant-' || mod(n, %s), 'generation', 'scripted', '{"prompt": "{}"}',
        '{generation}', '{}', 0, now() - interval '1 hour' + n * interval '1 ms'
    FROM generate_series(1, %s) AS n
"""
_READ = text("""
    SELECT sum(pg_stat_get_tuples_returned(oid))::bigint, sum(pg_stat_get_blocks_fetched(oid))::bigint FROM pg_class
    WHERE oid = 'jobs'::regclass OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = 'jobs'::regclass)
""")


class Reads(NamedTuple):
    rows: int
    pages: int
    """These also show a walk along an index that returns few rows."""


def sql(url, statement, *parameters):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description is not None else None


def fill_ended(url, jobs):
    sql(url, _ENDED, jobs)
    if sql(url, "SELECT to_regclass('last_sample')") != [(None,)]:
        # History has counted them, as if they had ended over a long time.
        sql(url, "UPDATE last_sample SET counted_to = finish_horizon()")


def fill_waiting(url, jobs, tenants):
    sql(url, _WAITING, tenants, jobs)


async def reads_of(call, database):
    """What it reads of `jobs` and its indexes, by Postgres's own counters. All must run in one server session."""

    async def so_far():
        await database.fetch(text("SELECT pg_stat_force_next_flush()"))
        return (await database.fetch(_READ))[0]

    before = await so_far()
    await call
    return Reads(*(after - earlier for after, earlier in zip(await so_far(), before, strict=True)))


def claim_uncommitted(connection, count):
    """The ids of the jobs that it took."""
    claim = "SELECT id FROM claim_jobs('scripted', 'w', 'r', %s, 1, %s, '{}', 60, NULL, 0, 0)"
    return [job_id for (job_id,) in connection.execute(claim, [count, list(understood())])]


def locked_by_a_claim(url, count):
    """How many jobs a claim holds locked just before its commit. It is rolled back."""
    with psycopg.connect(url) as connection:
        assert len(claim_uncommitted(connection, count)) == count
        free = "SELECT count(*) FROM (SELECT FROM jobs FOR UPDATE SKIP LOCKED) AS free"
        [(locked,)] = sql(url, f"SELECT count(*) - ({free}) FROM jobs")
        connection.rollback()
    return locked
