"""Which waiting jobs and workflows are due for a look. Releasing or failing a job is a transition."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import text

from stoker_schemas.codec import Json, dumps
from stoker_schemas.config import Settings
from stoker_store.jobs.rows import WAITING, understood_needs
from stoker_store.postgres.database import Database

FETCHING = "fetch:"
"""A tenant's waiting jobs are one line. Its downloads are another, with this before the name, and hold up no others."""

ANY_DUE = """EXISTS (SELECT FROM ended_parents) OR EXISTS (SELECT FROM waits WHERE due_at <= now())
    OR EXISTS (SELECT FROM workflows WHERE due_at <= now())"""

_PARENTS_AT_ONCE, _CHILDREN_AT_ONCE = 256, 2048
_ENDED = "ANY(ARRAY(TABLE ended))"
_WAKE = "wakes = wakes + 1, due_at = coalesce(due_at, now())"
_LEASE = "now() + make_interval(secs => :seconds)"


def unfinished_in(workflow_id: str, step: str) -> str:
    """A subquery that is true if the step has an unfinished job, and otherwise null."""
    # The last item tends to end last. The job is a subquery too, so that the planner is left only its primary key.
    return f"""(SELECT true FROM workflow_jobs WHERE workflow_id = {workflow_id} AND step = {step} AND NOT ended
        AND (SELECT finished_at IS NULL FROM jobs WHERE id = job_id) ORDER BY item DESC LIMIT 1)"""


def has_waiting_child(job_id: str) -> str:
    """A condition that is true while a job has yet to read this one's result."""
    return f"""EXISTS (SELECT FROM job_parents WHERE parent_id = {job_id} AND (
        SELECT status = 'queued' AND starts_with(model, '{WAITING}') FROM jobs AS child WHERE child.id = child_id))"""


_FOLLOW = text(f"""
    WITH ended AS (
        SELECT job_id FROM ended_parents ORDER BY job_id LIMIT {_PARENTS_AT_ONCE} FOR UPDATE SKIP LOCKED
    ), noticed AS (
        UPDATE job_parents SET noticed = true WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM job_parents WHERE parent_id = {_ENDED} AND NOT noticed LIMIT {_CHILDREN_AT_ONCE}))
        RETURNING child_id
    ), children AS (
        UPDATE waits SET {_WAKE} WHERE job_id = ANY(ARRAY(
            SELECT job_id FROM waits WHERE job_id = ANY(ARRAY(TABLE noticed)) ORDER BY job_id FOR UPDATE))
    ), members AS (
        UPDATE workflow_jobs SET ended = true WHERE job_id = {_ENDED} RETURNING workflow_id, step
    ), finished AS (
        -- A job that this does not see as ended will be followed later, and then sees all of the others.
        SELECT workflow_id FROM (SELECT DISTINCT * FROM members) AS steps
        WHERE {unfinished_in("steps.workflow_id", "steps.step")} IS NULL
    ), woken AS (
        UPDATE workflows SET {_WAKE} WHERE id = ANY(ARRAY(
            SELECT id FROM workflows WHERE id = ANY(ARRAY(TABLE finished)) AND (finished_at IS NULL) IS TRUE
            ORDER BY id FOR NO KEY UPDATE))
    ), done AS (
        DELETE FROM ended_parents WHERE job_id = {_ENDED} AND (SELECT count(*) FROM noticed) < {_CHILDREN_AT_ONCE}
    )
    SELECT (SELECT count(*) FROM ended) AS parents, (SELECT count(*) FROM noticed) AS children
""")

# Each line is found by one step through the index, so a million jobs in another cost it nothing.
_TAKE = text(f"""
    WITH RECURSIVE lines AS (
        SELECT min(line) AS line FROM waits WHERE due_at IS NOT NULL
        UNION ALL
        SELECT (SELECT min(line) FROM waits WHERE due_at IS NOT NULL AND line > lines.line)
        FROM lines WHERE line IS NOT NULL
    ), due AS (
        SELECT first.job_id FROM lines, LATERAL (
            SELECT job_id FROM waits WHERE line = lines.line AND due_at <= now()
            ORDER BY due_at LIMIT coalesce((CAST(:room AS jsonb) ->> lines.line)::int, :usual_room)
            FOR UPDATE SKIP LOCKED
        ) AS first LIMIT :most
    ), seen AS MATERIALIZED (
        SELECT job_id, line, unresolved, wakes, job.*, parents.* FROM waits, LATERAL (
            SELECT status = 'queued' AND starts_with(model, '{WAITING}') AS is_waiting, start_at,
                needs <@ CAST(:understood AS text[]) AS is_understood
            FROM jobs WHERE id = job_id OFFSET 0
        ) AS job, LATERAL (
            SELECT coalesce(bool_or(status IN ('queued', 'running')), false) AS any_unfinished,
                min(parent_id || ' ' || status) FILTER (WHERE status NOT IN ('queued', 'running', 'succeeded'))
                    AS failed
            FROM (
                SELECT parent_id, coalesce((SELECT status FROM jobs WHERE id = parent_id), 'deleted') AS status
                FROM job_parents WHERE child_id = job_id OFFSET 0
            ) AS statuses
        ) AS parents
        WHERE job_id = ANY(ARRAY(TABLE due))
    ), judged AS (
        SELECT *, failed IS NOT NULL OR NOT (any_unfinished OR coalesce(start_at > now(), false)) AS is_due FROM seen
    ), put_off AS (
        UPDATE waits SET due_at = CASE
            WHEN is_due THEN {_LEASE}
            -- A parent ended after this statement's view of them.
            WHEN waits.wakes <> judged.wakes THEN now()
            WHEN NOT any_unfinished THEN start_at END
        FROM judged WHERE waits.job_id = ANY(ARRAY(TABLE due)) AND waits.job_id = judged.job_id AND is_waiting
    ), over AS (
        DELETE FROM waits WHERE job_id = ANY(ARRAY(SELECT job_id FROM judged WHERE NOT is_waiting))
    )
    SELECT job_id, line, unresolved, failed, is_waiting AND is_due AND (is_understood OR NOT unresolved) AS is_due
    FROM judged
""")
_RENEW = text(f"""
    UPDATE waits SET due_at = {_LEASE} WHERE job_id = ANY(ARRAY(
        SELECT job_id FROM waits WHERE job_id = ANY(:ids) FOR UPDATE SKIP LOCKED))
""")


class Wait(NamedTuple):
    job_id: str
    line: str
    unresolved: bool
    failed_parent: str | None
    """Its id, a space and its status."""
    is_due: bool
    """It is to be released or failed. Otherwise it has been put off again."""

    @property
    def tenant(self) -> str:
        return self.line.removeprefix(FETCHING)


class Waits:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._fetch = database.fetch
        self._lease_seconds = settings.lease_seconds
        self._understood = understood_needs()

    async def follow_endings(self) -> int:
        """Make the children and the workflows of some ended jobs due. Returns how many rows that took."""
        return int(sum((await self._fetch(_FOLLOW))[0]))

    async def take(self, room: Mapping[str, int], usual_room: int, most: int) -> list[Wait]:
        """Each line's earliest, as many as its room. They are due again after a lease, in case this replica dies."""
        limits: Json = {"room": dumps(room), "usual_room": usual_room, "most": most}
        found = await self._fetch(_TAKE, understood=self._understood, seconds=self._lease_seconds, **limits)
        return [Wait(*row) for row in found]

    async def renew(self, ids: Collection[str], seconds: float | None = None) -> None:
        """They are due again after a lease, or else after `seconds`."""
        await self._fetch(_RENEW, ids=list(ids), seconds=seconds or self._lease_seconds)
