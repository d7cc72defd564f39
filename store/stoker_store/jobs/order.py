"""The order of a pool's queue, as pieces of SQL: priority, then the tenant's turn, then age.

Turns are start-time fair queuing. Each job that a tenant starts puts its next turn later by the job's cost, and a
tenant that has been idle joins at the pool's clock, which is the latest turn taken. It can bank nothing.
"""

from stoker_schemas.codec import Json, dumps
from stoker_schemas.config import Settings
from stoker_schemas.kinds import understood

BY_AGE = "ORDER BY priority DESC, created_at, id"
BY_TURN = "ORDER BY priority DESC, turn, created_at, id"
QUEUED = "model = :model AND status = 'queued'"
CLAIMABLE = f"{QUEUED} AND needs <@ CAST(:understood AS text[]) AND (deadline_at IS NULL OR deadline_at > now())"
HEAD = "id, tenant, priority, created_at, cost_left"

_NEXT_TENANT = f"SELECT tenant FROM jobs WHERE {QUEUED} {{}} ORDER BY tenant, priority DESC, created_at, id LIMIT 1"

# Skips along the index from one tenant to the next, so that no backlog is read.
WAITING = f"""waiting(tenant) AS (
    ({_NEXT_TENANT.format("")}) UNION ALL
    SELECT next.tenant FROM waiting, LATERAL ({_NEXT_TENANT.format("AND jobs.tenant > waiting.tenant")}) AS next
)"""


def parameters(settings: Settings) -> Json:
    """For `CLAIMABLE` and `eligible`."""
    return {"understood": "{" + ",".join(understood()) + "}", "max_running": dumps(settings.max_running)}


def eligible(most: str, locking: bool = False) -> str:
    """`eligible(tenant, room)`: how many jobs each waiting tenant may start under `:max_running`, up to `most`."""
    limit = "(CAST(:max_running AS jsonb) ->> tenant)::int"
    counted = "(SELECT count(*) FROM jobs WHERE jobs.tenant = waiting.tenant AND status = 'running')"
    running = "running_under_lock(tenant)" if locking else counted
    return f"""{WAITING}, eligible AS MATERIALIZED (
        SELECT tenant, CASE WHEN {limit} IS NULL THEN {most}
            ELSE least({most}, greatest(0, {limit} - {running})) END AS room
        FROM waiting
    )"""


def heads(where: str, lock: str = "") -> str:
    """The first `room` jobs of each tenant in `eligible`."""
    return f"""SELECT head.* FROM eligible, LATERAL (
        SELECT {HEAD} FROM jobs WHERE {where} AND jobs.tenant = eligible.tenant {BY_AGE} LIMIT eligible.room {lock}
    ) AS head"""


# The rows of `heads`, each with the turn that it would get and its place in its own tenant's line.
IN_TURN = """in_turn AS (
    SELECT heads.*, row_number() OVER line AS nth,
        greatest(0, next_turn, clock) + coalesce(sum(cost_left) OVER ahead, 0) AS turn
    FROM heads
    LEFT JOIN (SELECT * FROM turns WHERE model = :model) AS own USING (priority, tenant)
    LEFT JOIN (SELECT priority, max(last_turn) AS clock FROM turns WHERE model = :model GROUP BY 1) AS pool
        USING (priority)
    WINDOW line AS (PARTITION BY tenant ORDER BY priority DESC, created_at, id),
        ahead AS (PARTITION BY tenant, priority ORDER BY created_at, id
                  ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
)"""
