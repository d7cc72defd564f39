"""The only SQL that writes a job's state: one statement for each transition, on the database's clock.

Every claim, requeue and ending raises the epoch, and a worker's writes name the epoch that it holds.
Statements that wait for several rows lock them in id order, so that they cannot deadlock.
"""

from sqlalchemy import TextClause, text

from stoker_store.jobs import order
from stoker_store.jobs.deliveries import DELETED
from stoker_store.jobs.large_values import without_large_values
from stoker_store.jobs.rows import COLUMNS, WAITING
from stoker_store.jobs.waits import FETCHING, has_waiting_child


def _after(seconds: str) -> str:
    return f"now() + make_interval(secs => {seconds})"


def _returning_jobs(update: str) -> TextClause:
    return text(f"WITH changed AS ({update} RETURNING {COLUMNS}) {without_large_values('changed')}")


def _unless_omitted(column: str, sent: str) -> str:
    return f"{column} = CASE WHEN held.result_omitted THEN jobs.{column} ELSE {sent} END"


_RETAINED_UNTIL = _after("least(retention_seconds, :retention)")
_FINISH = f"""finished_at = now(), finish_number = next_finish_number(), retained_until = {_RETAINED_UNTIL},
    webhook_due_at = CASE WHEN webhook IS NOT NULL THEN now() END"""
# A seq that no client holds, so that each gets a snapshot before the terminal event.
_UNSEEN_SEQ = "((jobs.epoch + 1)::bigint << 32) + 1"
_END_QUEUED = f"""epoch = epoch + 1, checkpoint = NULL, {_FINISH},
    result_seq = CASE WHEN attempts = '[]' THEN result_seq ELSE {_UNSEEN_SEQ} END"""
_PARTIALS = """json_to_recordset(CAST(:partials AS json)) AS sent(
    id text, epoch int, claim text, result text, result_omitted bool, result_seq bigint, stale bool, checkpoint text,
    progress jsonb, warnings jsonb, model_revision text, reason text, error jsonb, details text,
    prompt_tokens bigint, output_tokens bigint, counted jsonb, uncounted jsonb, share_left float8, cost_spent float8,
    first_output_seconds float8)"""
_STORE_PARTIAL = f"""{_unless_omitted("result", "held.result::json")},
    {_unless_omitted("details", "held.details::json")},
    stale = held.stale, progress = held.progress, warnings = held.warnings, model_revision = held.model_revision,
    first_output_seconds = held.first_output_seconds"""
_HOLDS_EPOCH = "jobs.epoch = sent.epoch AND jobs.status = 'running'"
# After a restore of Postgres, a new attempt can have the epoch of one that was lost and still runs.
_FENCE = f"{_HOLDS_EPOCH} AND jobs.attempts -> -1 ->> 'started_at' = sent.claim"

_NEW_JOBS = """json_to_recordset(CAST(:jobs AS json)) AS sent(
    id text, tenant text, kind text, model text, input text, needs text[], metadata text, priority int,
    group_name text, retry_of text, idempotency_key text, fingerprint text, deadline_seconds float8,
    files text[], cost float8, webhook jsonb, traceparent text, batch_id text,
    prefix_hashes bigint[], reorder_seconds float8, retention_seconds float8,
    waits bool, unresolved bool, fetches bool, start_at timestamptz, parents text[],
    workflow_id text, step text, item int, error jsonb, token_id text)"""
_AS_SENT = """id, tenant, kind, needs, priority, group_name, retry_of, idempotency_key, fingerprint, cost, webhook,
    traceparent, batch_id, retention_seconds, start_at, parents"""
_UNLESS_KEY_IS_TAKEN = """ORDER BY tenant, idempotency_key, id
    ON CONFLICT (tenant, idempotency_key) WHERE idempotency_key IS NOT NULL DO NOTHING"""
_ADD_TO_WORKFLOW = """
    INSERT INTO workflow_jobs SELECT workflow_id, step, item, id, error IS NOT NULL FROM sent
    WHERE workflow_id IS NOT NULL AND id IN (SELECT id FROM stored) ON CONFLICT DO NOTHING"""


def _submit(more: str = "") -> TextClause:
    return text(f"""
        WITH sent AS (
            SELECT * FROM {_NEW_JOBS}
        ), stored AS (
            INSERT INTO jobs ({_AS_SENT}, model, input, metadata, cost_left, created_at, deadline_at, has_children,
                              prefix_hashes, cohort, token_id)
            SELECT {_AS_SENT}, CASE WHEN waits THEN '{WAITING}' || model ELSE model END, input::json, metadata::json,
                   cost, now(), {_after("deadline_seconds")}, workflow_id IS NOT NULL,
                   prefix_hashes,
                   CASE WHEN prefix_hashes IS NOT NULL THEN cohort_of(batch_id, now(), reorder_seconds) END, token_id
            FROM sent {_UNLESS_KEY_IS_TAKEN}
            RETURNING {COLUMNS}
        ), pinned AS (
            INSERT INTO file_pins SELECT DISTINCT id, unnest(files) FROM sent
            WHERE files <> '{{}}' AND id IN (SELECT id FROM stored)
        ), waiting AS (
            -- One with parents is looked at once, since they may have ended already.
            INSERT INTO waits (job_id, line, unresolved, due_at)
            SELECT id, CASE WHEN fetches THEN '{FETCHING}' || tenant ELSE tenant END, unresolved,
                   CASE WHEN parents IS NULL THEN greatest(now(), start_at) ELSE now() END
            FROM sent WHERE waits AND id IN (SELECT id FROM stored)
        ), linked AS (
            INSERT INTO job_parents SELECT id, unnest(parents) FROM stored
        ), added AS ({_ADD_TO_WORKFLOW}){more}
        {without_large_values("stored")}
    """)


SUBMIT = _submit()
# A job past the token's last breaks the count's CHECK, which undoes the whole statement. A repeat stores no job.
SUBMIT_COUNTED = _submit(""", counted AS (
    INSERT INTO token_counts (token_id, jobs, max_jobs, expires_at)
    SELECT token_id, 1, :max_jobs, to_timestamp(:expires) FROM sent WHERE id IN (SELECT id FROM stored)
    ON CONFLICT (token_id) DO UPDATE SET jobs = token_counts.jobs + 1
)""")

# A workflow's job that cannot run, as when its parent has failed. It is there to say why.
SUBMIT_FAILED = text(f"""
    WITH sent AS (
        SELECT * FROM {_NEW_JOBS}
    ), stored AS (
        INSERT INTO jobs ({_AS_SENT}, model, input, metadata, status, error, epoch,
                          finished_at, finish_number, retained_until, webhook_due_at)
        SELECT {_AS_SENT}, '{WAITING}' || model, input::json, metadata::json, 'failed', error, 1,
               now(), next_finish_number(), {_RETAINED_UNTIL}, CASE WHEN webhook IS NOT NULL THEN now() END
        FROM sent {_UNLESS_KEY_IS_TAKEN}
        RETURNING {COLUMNS}
    ), added AS ({_ADD_TO_WORKFLOW})
    {without_large_values("stored")}
""")

# Before a child is stored. Then each parent's ending is either noted by the trigger, or seen at the child's first look.
ADOPT = text("""
    WITH found AS (SELECT id FROM jobs WHERE id = ANY(:ids) AND (tenant = :tenant) IS TRUE), marked AS (
        UPDATE jobs SET has_children = true WHERE id = ANY(ARRAY(
            SELECT id FROM jobs WHERE id = ANY(ARRAY(TABLE found))
                AND (finished_at IS NULL AND NOT has_children) IS TRUE
            ORDER BY id FOR UPDATE))
    )
    TABLE found
""")

_IS_WAITING = f"(status = 'queued' AND starts_with(jobs.model, '{WAITING}')) IS TRUE"


def _release(changes: str, sent: str, more: str = "") -> TextClause:
    return text(f"""
        WITH sent AS ({sent}), held AS (
            SELECT id FROM jobs WHERE id = ANY(ARRAY(SELECT id FROM sent)) AND {_IS_WAITING} ORDER BY id FOR UPDATE
        ), released AS (
            UPDATE jobs SET released_at = now(), {changes} FROM sent
            WHERE jobs.id = ANY(ARRAY(TABLE held)) AND jobs.id = sent.id RETURNING jobs.id, jobs.model
        ), over AS (
            DELETE FROM waits WHERE job_id = ANY(ARRAY(SELECT id FROM released))
        ){more}
        TABLE released
    """)


RELEASE = _release(f"model = substr(model, {len(WAITING) + 1})", "SELECT unnest(CAST(:ids AS text[])) AS id")

RELEASE_RESOLVED = _release(
    """model = sent.model, input = sent.input::json, needs = sent.needs, cost = sent.cost, cost_left = sent.cost,
       prefix_hashes = sent.prefix_hashes, cohort = CASE WHEN sent.prefix_hashes IS NOT NULL
           THEN cohort_of(jobs.batch_id, created_at, reorder_seconds) END""",
    f"SELECT * FROM {_NEW_JOBS}",
    """, pinned AS (
        INSERT INTO file_pins SELECT DISTINCT id, unnest(files) FROM sent WHERE id IN (SELECT id FROM released)
        ON CONFLICT DO NOTHING)""",
)

REFUSE = text(f"""
    WITH sent AS (
        SELECT * FROM json_to_recordset(CAST(:errors AS json)) AS sent(id text, error jsonb)
    ), held AS (
        SELECT id FROM jobs WHERE id = ANY(ARRAY(SELECT id FROM sent)) AND {_IS_WAITING} ORDER BY id FOR UPDATE
    ), refused AS (
        UPDATE jobs SET status = 'failed', error = sent.error, {_END_QUEUED} FROM sent
        WHERE jobs.id = ANY(ARRAY(TABLE held)) AND jobs.id = sent.id RETURNING {COLUMNS}
    ), over AS (
        DELETE FROM waits WHERE job_id = ANY(ARRAY(SELECT id FROM refused))
    )
    {without_large_values("refused")}
""")

_SECONDS_LEFT = "extract(epoch FROM deadline_at - now())::float8 AS seconds_left"
_CONFIG_VERSION = "(SELECT version FROM config_changes) AS config_version"
# A function of migration 10, since it takes several steps to lock no job but those that it takes.
CLAIM = text(f"""
    WITH claimed AS (
        SELECT {COLUMNS}, prefix_hashes FROM claim_jobs(
            :model, :worker, :revision, CASE WHEN {order.PAUSED} THEN 0 ELSE CAST(:count AS int) END,
            CAST(:suspects AS int), CAST(:understood AS text[]), CAST(:max_running AS jsonb), CAST(:lease AS float8),
            CAST(:recent AS json), CAST(:reorder AS float8), CAST(:routing AS float8)
        ) AS jobs
    )
    {without_large_values("claimed", _SECONDS_LEFT, _CONFIG_VERSION, "prefix_hashes")}
""")

RENEW = text(f"""
    WITH held AS (
        SELECT jobs.id FROM jobs
        JOIN json_to_recordset(CAST(:jobs AS json)) AS sent(id text, epoch int) ON jobs.id = sent.id
        WHERE {_HOLDS_EPOCH} ORDER BY jobs.id FOR UPDATE OF jobs
    )
    UPDATE jobs SET lease_expires_at = {_after(":lease")} FROM held WHERE jobs.id = held.id
    RETURNING jobs.id, epoch, CASE WHEN cancel_requested THEN 'cancelled' WHEN displaced THEN 'preempted' END
""")

CLEAR = text("UPDATE jobs SET suspect = false WHERE id = :id AND epoch = :epoch AND status = 'running'")

CHECKPOINT = text(f"""
    WITH held AS (
        SELECT sent.* FROM jobs JOIN {_PARTIALS} ON jobs.id = sent.id
        WHERE {_FENCE} AND jobs.result_seq <= sent.result_seq ORDER BY jobs.id FOR UPDATE OF jobs
    )
    UPDATE jobs SET {_STORE_PARTIAL}, result_seq = held.result_seq,
        {_unless_omitted("checkpoint", "held.checkpoint::json")}
    FROM held WHERE jobs.id = held.id
    RETURNING jobs.id
""")

# Settling an attempt is one statement, so that it is all or nothing. These are its parts.

# What becomes of each job whose epoch is still the attempt's.
_OUTCOMES = f"""
    SELECT sent.*, jobs.tenant, jobs.model, jobs.priority,
        CASE
            WHEN reason IN ('succeeded', 'failed', 'cancelled', 'expired') THEN reason
            WHEN cancel_requested THEN 'cancelled'
            WHEN deadline_at <= now() THEN 'expired'
            WHEN reason = 'lost' AND losses + 1 >= :max_losses THEN 'failed'
            WHEN reason = 'crashed' AND crashes + 1 >= :max_crashes THEN 'failed'
            ELSE 'queued'
        END AS status,
        jsonb_array_length(attempts) = 1 AS first_attempt,
        extract(epoch FROM now() - (attempts -> -1 ->> 'started_at')::timestamptz) AS seconds,
        greatest(0, sent.prompt_tokens - jobs.prompt_tokens) AS more_prompt,
        greatest(0, sent.output_tokens - jobs.output_tokens) AS more_output,
        least(cost_left, cost * share_left, greatest(0, cost - cost_spent)) AS unused
    FROM jobs JOIN {_PARTIALS} ON jobs.id = sent.id
    WHERE {_FENCE} ORDER BY jobs.id FOR UPDATE OF jobs
"""

_END_OR_REQUEUE = f"""
    UPDATE jobs SET status = held.status, epoch = jobs.epoch + 1, lease_expires_at = NULL, displaced = false,
        {_STORE_PARTIAL},
        result_seq = CASE WHEN held.status IN ('queued', reason) THEN held.result_seq ELSE {_UNSEEN_SEQ} END,
        checkpoint = CASE
            WHEN held.status <> 'queued' THEN NULL
            WHEN held.result_omitted THEN jobs.checkpoint
            ELSE held.checkpoint::json
        END,
        error = CASE WHEN held.status = 'failed' THEN held.error END,

        cost_left = unused,
        prompt_tokens = jobs.prompt_tokens + more_prompt,
        output_tokens = jobs.output_tokens + more_output,
        counted = held.counted,

        losses = losses + (reason = 'lost')::int,
        crashes = crashes + (reason = 'crashed')::int,
        -- A job that keeps losing workers may be killing them, so it too is kept from its batch-mates.
        suspect = suspect OR reason = 'suspected' OR (reason = 'lost' AND 2 * (losses + 1) >= :max_losses),
        attempts = jsonb_set(attempts, '{{-1}}', (attempts -> -1) || jsonb_build_object(
            'ended_at', now(), 'reason', reason, 'error', held.error -> 'message')),

        worker = CASE WHEN held.status <> 'queued' THEN worker END,
        finished_at = CASE WHEN held.status <> 'queued' THEN now() END,
        finish_number = CASE WHEN held.status <> 'queued' THEN next_finish_number() END,
        retained_until = CASE WHEN held.status <> 'queued' THEN {_RETAINED_UNTIL} END,
        webhook_due_at = CASE WHEN held.status <> 'queued' AND webhook IS NOT NULL THEN now() END
    FROM held WHERE jobs.id = held.id
    RETURNING {COLUMNS}
"""

# The claim charged the tenant for the whole job. What was not done does not count against its turn.
_REFUND_TURNS = """
    INSERT INTO turns
    SELECT model, priority, tenant, 0, -sum(unused) FROM held WHERE unused > 0
    GROUP BY model, priority, tenant ORDER BY model, priority, tenant
    ON CONFLICT (model, priority, tenant) DO UPDATE SET next_turn = turns.next_turn + excluded.next_turn
"""

_COUNT_USAGE = """
    INSERT INTO usage
    SELECT tenant, current_date, model,
        count(*) FILTER (WHERE first_attempt), sum(more_prompt), sum(more_output), sum(seconds)
    FROM held GROUP BY tenant, model ORDER BY tenant, model
    ON CONFLICT (tenant, day, model) DO UPDATE SET
        jobs = usage.jobs + excluded.jobs,
        prompt_tokens = usage.prompt_tokens + excluded.prompt_tokens,
        output_tokens = usage.output_tokens + excluded.output_tokens,
        run_seconds = usage.run_seconds + excluded.run_seconds
"""

_COUNT_UNITS = """
    INSERT INTO usage_units
    SELECT tenant, current_date, model, unit, sum(amount::float8)
    FROM held, jsonb_each_text(uncounted) AS units (unit, amount)
    GROUP BY tenant, model, unit ORDER BY tenant, model, unit
    ON CONFLICT (tenant, day, model, unit) DO UPDATE SET amount = usage_units.amount + excluded.amount
"""

SETTLE = text(f"""
    WITH held AS ({_OUTCOMES}),
        settled AS ({_END_OR_REQUEUE}),
        refunded AS ({_REFUND_TURNS}),
        counted_usage AS ({_COUNT_USAGE}),
        counted_units AS ({_COUNT_UNITS})
    {without_large_values("settled")}
""")

# Pairs the most urgent claimable jobs with the lowest running ones. Free slots, and those about to be, come first.
PREEMPT = text(f"""
    WITH RECURSIVE serving AS (
        SELECT id, slots FROM workers WHERE model = :model AND state IN ('ready', 'busy') AND alive_until > now()
    ), running AS (
        SELECT id, priority, kind, started_at, displaced OR cancel_requested AS leaving FROM jobs
        WHERE model = :model AND status = 'running' AND worker IN (SELECT id FROM serving)
    ), capacity AS (
        SELECT coalesce(sum(slots), 0)::int AS slots FROM serving
    ), {order.eligible("(TABLE capacity)", order.URGENT)}, urgent AS (
        SELECT priority, row_number() OVER (ORDER BY priority DESC)
            - ((TABLE capacity) - (SELECT count(*) FROM running WHERE NOT leaving)) AS nth
        FROM ({order.heads(f"{order.CLAIMABLE} AND NOT suspect AND priority > :lowest")}) AS heads
    ), lowest AS (
        SELECT id, priority, row_number() OVER (ORDER BY priority, started_at DESC, id DESC) AS nth
        FROM running WHERE NOT leaving AND kind = ANY(:resumable)
    ), chosen AS (
        SELECT id FROM lowest JOIN urgent USING (nth) WHERE lowest.priority < urgent.priority
    ), decided AS (
        -- Of two keepers that looked at the same moment, only one gets past this.
        UPDATE models SET preemptions = preemptions + 1
        WHERE name = :model AND preemptions = (SELECT preemptions FROM models WHERE name = :model)
            AND EXISTS (TABLE chosen)
        RETURNING name
    )
    UPDATE jobs SET displaced = true WHERE id = ANY(ARRAY(
        SELECT id FROM jobs WHERE id = ANY(ARRAY(TABLE chosen)) AND status = 'running' AND EXISTS (TABLE decided)
        FOR UPDATE SKIP LOCKED))
    RETURNING id, epoch
""")

# Ends the leases of workers whose connection has closed. One that lives has reported another presence since, or none.
FORFEIT = text("""
    WITH gone AS (
        UPDATE workers SET presence = NULL, alive_until = now()
        WHERE presence = ANY(:presences) AND alive_until > now() RETURNING id
    ), lapsed AS (
        UPDATE jobs SET lease_expires_at = 'epoch' WHERE id = ANY(ARRAY(
            SELECT id FROM jobs WHERE status = 'running' AND worker IN (TABLE gone) ORDER BY id FOR UPDATE))
    )
    TABLE gone
""")

REASSIGN = text("""
    UPDATE jobs SET model = :new WHERE id = ANY(ARRAY(
        SELECT id FROM jobs WHERE model = :old AND status = 'queued'
            AND kind = ANY(:kinds) AND tenant <> ALL(CAST(:barred_tenants AS text[]))
        LIMIT :limit FOR UPDATE SKIP LOCKED))
    RETURNING id
""")

REVOKE = _returning_jobs(f"""
    UPDATE jobs SET epoch = epoch + 1, lease_expires_at = {_after(":lease")}
    WHERE id = ANY(ARRAY(
        SELECT id FROM jobs WHERE status = 'running' AND lease_expires_at < :before
        LIMIT :limit FOR UPDATE SKIP LOCKED))
""")

CANCEL = text(f"""
    WITH held AS (
        SELECT id, status FROM jobs
        WHERE id = ANY(:ids) AND finished_at IS NULL AND NOT cancel_requested ORDER BY id FOR UPDATE
    ), ended AS (
        UPDATE jobs SET cancel_requested = true, status = 'cancelled', {_END_QUEUED}
        FROM held WHERE jobs.id = held.id AND held.status = 'queued' RETURNING {COLUMNS}
    ), flagged AS (
        UPDATE jobs SET cancel_requested = true
        FROM held WHERE jobs.id = held.id AND held.status = 'running' RETURNING {COLUMNS}
    )
    {without_large_values("(TABLE ended UNION ALL TABLE flagged)")}
""")

EXPIRE = _returning_jobs(f"""
    UPDATE jobs SET status = 'expired', {_END_QUEUED}
    WHERE id = ANY(ARRAY(
        SELECT id FROM jobs WHERE status = 'queued' AND deadline_at <= now()
        ORDER BY deadline_at LIMIT :limit FOR UPDATE SKIP LOCKED))
""")

ABANDON = _returning_jobs(f"""
    UPDATE jobs SET status = 'failed', error = CAST(:error AS jsonb), {_END_QUEUED}
    WHERE id = ANY(ARRAY(
        SELECT id FROM jobs WHERE model = :model AND status = 'queued' AND coalesce(released_at, created_at) < :before
        LIMIT :limit FOR UPDATE SKIP LOCKED))
""")

_IN_USE = f"""(EXISTS (SELECT FROM workflow_jobs WHERE job_id = jobs.id AND (step <> job_id OR (
        SELECT finished_at IS NULL FROM workflows WHERE id = workflow_id)))
    OR {has_waiting_child("jobs.id")})"""

# A job whose webhook is pending is hidden at once, and left for PURGE to erase once the webhook is done.
DELETE = text(f"""
    WITH held AS (
        SELECT id, webhook_due_at IS NOT NULL AS pending FROM jobs
        WHERE id = :id AND finished_at IS NOT NULL AND NOT starts_with(tenant, '{DELETED}')
            AND NOT EXISTS (SELECT FROM batches WHERE batches.id = jobs.batch_id AND batches.finished_at IS NULL)
            AND NOT {_IN_USE}
        FOR UPDATE
    ), hidden AS (
        UPDATE jobs SET tenant = '{DELETED}' || tenant, idempotency_key = NULL, batch_id = NULL, retained_until = now()
        WHERE id = (SELECT id FROM held WHERE pending)
    ), erased AS (
        DELETE FROM jobs WHERE id = (SELECT id FROM held WHERE NOT pending)
    )
    SELECT id FROM held
""")

IS_IN_USE = text(f"SELECT {_IN_USE} FROM jobs WHERE id = :id")

PURGE = text(f"""
    DELETE FROM jobs WHERE id = ANY(ARRAY(
        SELECT id FROM jobs WHERE retained_until < now() AND batch_id IS NULL AND webhook_due_at IS NULL
            AND NOT {_IN_USE}
        ORDER BY retained_until LIMIT :limit FOR UPDATE SKIP LOCKED))
    RETURNING id
""")
