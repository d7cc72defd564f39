"""The order of a pool's queue, as pieces of SQL: priority, then the tenant's turn, then age.

Turns are start-time fair queuing. Each job that a tenant starts puts its next turn later by the job's cost, and a
tenant that has been idle joins at the pool's clock, which is the latest turn taken. It can bank nothing.

These pieces tell positions and demand. The claim keeps the same order in `lock_best_jobs`, of migration 10,
except that a job which shares a prefix with its worker's recent work may overtake others of its own line.
"""

BY_AGE = "ORDER BY priority DESC, created_at, id"
BY_TURN = "ORDER BY priority DESC, turn, created_at, id"
QUEUED = "model = :model AND status = 'queued'"
CLAIMABLE = f"{QUEUED} AND needs <@ CAST(:understood AS text[]) AND (deadline_at IS NULL OR deadline_at > now())"
PAUSED = "EXISTS (SELECT FROM pools WHERE pools.model = :model AND paused)"
HEAD = "id, tenant, priority, created_at, cost_left"

_NEXT_TENANT = f"SELECT tenant FROM jobs WHERE {QUEUED} {{}} ORDER BY tenant, priority DESC, created_at, id LIMIT 1"

# Skips along the index from one tenant to the next, so that no backlog is read.
WAITING = f"""waiting(tenant) AS (
    ({_NEXT_TENANT.format("")}) UNION ALL
    SELECT next.tenant FROM waiting, LATERAL ({_NEXT_TENANT.format("AND jobs.tenant > waiting.tenant")}) AS next
)"""
# Only those who may have a job above `:lowest`, which is found without reading any job.
URGENT = """waiting(tenant) AS (
    SELECT DISTINCT tenant FROM queue_heads WHERE model = :model AND priority > :lowest AND job_id IS NOT NULL
)"""


def eligible(most: str, waiting: str = WAITING) -> str:
    """`eligible(tenant, room)`: how many jobs each waiting tenant may start under `:max_running`, up to `most`."""
    limit = "(CAST(:max_running AS jsonb) ->> tenant)::int"
    running = "(SELECT count(*) FROM jobs WHERE jobs.tenant = waiting.tenant AND status = 'running')"
    return f"""{waiting}, eligible AS MATERIALIZED (
        SELECT tenant, CASE WHEN {limit} IS NULL THEN {most}
            ELSE least({most}, greatest(0, {limit} - {running})) END AS room
        FROM waiting WHERE NOT {PAUSED}
    )"""


def heads(where: str) -> str:
    """The first `room` jobs of each tenant in `eligible`."""
    return f"""SELECT head.* FROM eligible, LATERAL (
        SELECT {HEAD} FROM jobs WHERE {where} AND jobs.tenant = eligible.tenant {BY_AGE} LIMIT eligible.room
    ) AS head"""


# The rows of `heads`, each with the turn that it would get.
IN_TURN = """in_turn AS (
    SELECT heads.*, greatest(0, next_turn, clock) + coalesce(sum(cost_left) OVER ahead, 0) AS turn
    FROM heads
    LEFT JOIN (SELECT * FROM turns WHERE model = :model) AS own USING (priority, tenant)
    LEFT JOIN (SELECT priority, max(last_turn) AS clock FROM turns WHERE model = :model GROUP BY 1) AS pool
        USING (priority)
    WINDOW ahead AS (PARTITION BY tenant, priority ORDER BY created_at, id
                     ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
)"""
