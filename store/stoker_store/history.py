"""Samples of the queues and of the work done, added up in steps of two sizes and kept for a day at most."""

from collections.abc import Sequence
from datetime import UTC, datetime

from sqlalchemy import func, select, text

from stoker_schemas.codec import dumps
from stoker_schemas.history import DAY_MINUTES, History, HistoryPoint, HistoryTotal
from stoker_store.jobs.deliveries import DELETED
from stoker_store.jobs.queries import Band
from stoker_store.jobs.rows import WAITING
from stoker_store.jobs.totals import CACHED
from stoker_store.postgres.database import Database

MINUTES_KEPT = {10: 60, 300: DAY_MINUTES}
"""By the seconds of a step."""

ANY_UNCOUNTED = """(SELECT max(finish_number) FROM jobs WHERE finish_number IS NOT NULL)
    > (SELECT counted_to FROM last_sample) IS TRUE"""

# What a bulk cancel or an outage has left is counted over several samples.
_JOBS_AT_ONCE = 20_000
_LEVELS = ("queued", "running")
_SUMS = ("seconds", "succeeded", "failed", "started", "wait_seconds", "prompt_tokens", "cached_tokens", "output_tokens")
_MEASURES = (*_LEVELS, *_SUMS)
_STEPS = f"(VALUES {', '.join(map(str, MINUTES_KEPT.items()))}) AS steps (step, minutes)"


def _measures(source: str, **given: str) -> str:
    return f"SELECT tenant, model, {', '.join(f'{given.get(name, 0)} AS {name}' for name in _MEASURES)} FROM {source}"


_ENDED = f"""(
    SELECT regexp_replace(tenant, '^{DELETED}', '') AS tenant, regexp_replace(model, '^{WAITING}', '') AS model,
        status, started_at - coalesce(released_at, created_at) AS wait, prompt_tokens, output_tokens, counted
    FROM jobs WHERE finish_number > (SELECT counted_to FROM previous) AND finish_number <= (TABLE counted_to)
) AS ended"""
# Output tokens count as they are written: those of unfinished jobs are added now, and taken back at the next sample.
_PARTS = [
    _measures("(VALUES ('', '')) AS nobody (tenant, model), previous", seconds="extract(epoch FROM now() - at)"),
    _measures("json_to_recordset(CAST(:queued AS json)) AS sent (tenant text, model text, jobs int)", queued="jobs"),
    _measures("started", running="(status = 'running')::int", output_tokens="tokens"),
    _measures("started_before", output_tokens="-tokens"),
    _measures(
        _ENDED,
        succeeded="(status = 'succeeded')::int",
        failed="(status = 'failed')::int",
        started="(wait IS NOT NULL)::int",
        wait_seconds="coalesce(extract(epoch FROM wait), 0)",
        prompt_tokens="prompt_tokens",
        cached_tokens=f"coalesce((counted ->> '{CACHED}')::float8, 0)",
        output_tokens="output_tokens",
    ),
]
_MERGE = [
    *(f"{name} = greatest(history.{name}, excluded.{name})" for name in _LEVELS),
    *(f"{name} = history.{name} + excluded.{name}" for name in _SUMS),
]
_SAMPLE = text(f"""
    WITH previous AS (
        -- The lock keeps two keepers from counting the same jobs.
        SELECT * FROM last_sample FOR UPDATE
    ), counted_to AS (
        SELECT least(greatest(counted_to, :horizon), counted_to + {_JOBS_AT_ONCE}) FROM previous
    ), started_before AS (
        SELECT one.* FROM previous,
            jsonb_to_recordset(started) AS one (id text COLLATE "C", tenant text, model text, tokens bigint)
    ), started AS (
        -- A job that goes back to the queue keeps its tokens, until its ending is counted.
        SELECT id, tenant, model, status,
            CASE WHEN progress ->> 'unit' = 'tokens' THEN (progress ->> 'done')::float8 ELSE 0 END::bigint AS tokens
        FROM jobs
        WHERE id = ANY(ARRAY(SELECT id FROM jobs WHERE status = 'running' UNION SELECT id FROM started_before))
            AND (finish_number <= (TABLE counted_to)) IS NOT TRUE
    ), noted AS (
        UPDATE last_sample SET at = now(), counted_to = (TABLE counted_to),
            started = (SELECT coalesce(jsonb_agg(one), '[]') FROM started AS one WHERE tokens > 0)
    ), sample AS (
        SELECT tenant, model, {", ".join(f"sum({name})" for name in _MEASURES)}
        FROM ({" UNION ALL ".join(_PARTS)}) AS parts GROUP BY tenant, model
    )
    INSERT INTO history (step, at, tenant, model, {", ".join(_MEASURES)})
    SELECT step, date_bin(make_interval(secs => step), now(), 'epoch'), sample.* FROM sample, {_STEPS}
    ON CONFLICT (step, at, tenant, model) DO UPDATE SET {", ".join(_MERGE)}
""")
_FORGET = text(f"""
    DELETE FROM history USING {_STEPS}
    WHERE history.step = steps.step AND at < now() - make_interval(mins => minutes)
""")

_SINCE = "step = :step AND at > now() - make_interval(mins => :minutes)"
_CHOSEN = """(CAST(:tenant AS text) IS NULL OR tenant = :tenant) AND (CAST(:model AS text) IS NULL OR model = :model)"""
_POINTS = text(f"""
    WITH sampled AS (
        SELECT at, seconds FROM history WHERE {_SINCE} AND tenant = '' AND seconds > 0
    ), chosen AS (
        SELECT at, {", ".join(f"sum({name})::float8 AS {name}" for name in _MEASURES if name != "seconds")}
        FROM history WHERE {_SINCE} AND {_CHOSEN} GROUP BY at
    )
    SELECT at, coalesce(queued, 0) AS queued, coalesce(running, 0) AS running,
        coalesce(succeeded, 0) / seconds AS succeeded_per_second,
        coalesce(failed, 0) / seconds AS failed_per_second,
        -- A job that starts again from nothing takes its tokens back.
        greatest(output_tokens, 0) / seconds AS tokens_per_second,
        wait_seconds / nullif(started, 0) AS wait_seconds,
        cached_tokens / nullif(prompt_tokens, 0) AS cache_hit_rate
    FROM sampled LEFT JOIN chosen USING (at) ORDER BY at
""")
_TOTALS = text(f"""
    SELECT tenant, model, sum(succeeded)::bigint AS succeeded, sum(failed)::bigint AS failed
    FROM history WHERE {_SINCE} AND {_CHOSEN} AND succeeded + failed > 0
    GROUP BY tenant, model ORDER BY tenant, model
""")


class QueueHistory:
    def __init__(self, database: Database) -> None:
        self._fetch = database.fetch

    async def sample(self, backlog: Sequence[Band], any_ended: bool = True) -> None:
        """Record this backlog, the running jobs, and those that have ended since the last sample."""
        queued = [band._asdict() for band in backlog if not band.model.startswith(WAITING)]
        horizon = (await self._fetch(select(func.finish_horizon())))[0][0] if any_ended else 0
        await self._fetch(_SAMPLE, queued=dumps(queued), horizon=horizon)

    async def forget_old(self) -> None:
        await self._fetch(_FORGET)

    async def read(self, *, reader: str, minutes: int, tenant: str | None, model: str | None) -> History:
        """With no tenant or no model, all are added up."""
        step = min(step for step, kept in MINUTES_KEPT.items() if kept >= minutes)
        points, totals = [
            await self._fetch(statement, reader=reader, step=step, minutes=minutes, tenant=tenant, model=model)
            for statement in (_POINTS, _TOTALS)
        ]
        return History(
            until=datetime.now(UTC),
            step_seconds=step,
            data=[HistoryPoint(**row._asdict()) for row in points],
            totals=[HistoryTotal(**row._asdict()) for row in totals],
        )
