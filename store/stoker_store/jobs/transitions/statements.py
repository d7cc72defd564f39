"""The only SQL that writes a job's state: one statement for each transition, on the database's clock.

Every claim, requeue and ending raises the epoch, and a worker's writes name the epoch that it holds.
Statements that wait for several rows lock them in id order, so that they cannot deadlock.
"""

from sqlalchemy import text

from stoker_store.jobs import order
from stoker_store.jobs.rows import COLUMNS


def _after(seconds: str) -> str:
    return f"now() + make_interval(secs => {seconds})"


_FINISH = f"""finished_at = now(), finish_number = next_finish_number(), retained_until = {_after(":retention")},
    webhook_due_at = CASE WHEN webhook IS NOT NULL THEN now() END"""
# A seq that no client holds, so that each gets a snapshot before the terminal event.
_UNSEEN_SEQ = "((jobs.epoch + 1)::bigint << 32) + 1"
_END_QUEUED = f"""epoch = epoch + 1, checkpoint = NULL, {_FINISH},
    result_seq = CASE WHEN attempts = '[]' THEN result_seq ELSE {_UNSEEN_SEQ} END"""
_PARTIALS = """json_to_recordset(CAST(:partials AS json)) AS given(
    id text, epoch int, result text, result_seq bigint, stale bool, checkpoint text,
    progress jsonb, warnings jsonb, model_revision text, reason text, error jsonb,
    prompt_tokens bigint, output_tokens bigint, share_left float8)"""
_STORE_PARTIAL = """result = held.result::json, stale = held.stale, progress = held.progress,
    warnings = held.warnings, model_revision = held.model_revision"""
_FENCE = "jobs.epoch = given.epoch AND jobs.status = 'running'"

SUBMIT = text(f"""
    WITH given AS (
        SELECT * FROM json_to_recordset(CAST(:jobs AS json)) AS given(
            id text, tenant text, kind text, model text, input text, needs text[], metadata text, priority int,
            group_name text, retry_of text, idempotency_key text, fingerprint text, deadline_seconds float8,
            files text[], cost float8, webhook jsonb, traceparent text, batch_id text)
    ), stored AS (
        INSERT INTO jobs (id, tenant, kind, model, input, needs, metadata, priority, group_name, retry_of,
                          idempotency_key, fingerprint, cost, cost_left, webhook, traceparent, batch_id,
                          created_at, deadline_at)
        SELECT id, tenant, kind, model, input::json, needs, metadata::json, priority, group_name, retry_of,
               idempotency_key, fingerprint, cost, cost, webhook, traceparent, batch_id,
               now(), {_after("deadline_seconds")}
        FROM given ORDER BY tenant, idempotency_key, id
        ON CONFLICT (tenant, idempotency_key) WHERE idempotency_key IS NOT NULL DO NOTHING
        RETURNING {COLUMNS}
    ), pinned AS (
        INSERT INTO file_pins SELECT DISTINCT id, unnest(files) FROM given
        WHERE files <> '{{}}' AND id IN (SELECT id FROM stored)
    )
    TABLE stored
""")

CLAIM = text(f"""
    WITH RECURSIVE {order.eligible(":count", locking=True)}, suspected AS (
        SELECT {order.HEAD} FROM jobs
        WHERE {order.CLAIMABLE} AND suspect AND tenant = ANY(ARRAY(SELECT tenant FROM eligible WHERE room > 0))
        {order.BY_AGE} LIMIT :suspects FOR UPDATE SKIP LOCKED
    ), heads AS (
        {order.heads(f"{order.CLAIMABLE} AND NOT suspect", "FOR UPDATE SKIP LOCKED")} UNION ALL TABLE suspected
    ), {order.IN_TURN}, best AS (
        SELECT in_turn.* FROM in_turn JOIN eligible USING (tenant) WHERE nth <= room {order.BY_TURN} LIMIT :count
    ), charges AS (
        SELECT priority, tenant, min(turn) AS first, max(turn) AS last, sum(cost_left) AS cost FROM best GROUP BY 1, 2
    ), charged AS (
        INSERT INTO turns SELECT :model, priority, tenant, last, first + cost FROM charges ORDER BY priority, tenant
        ON CONFLICT (model, priority, tenant) DO UPDATE SET (last_turn, next_turn) = (
            SELECT greatest(turns.last_turn, last), greatest(turns.next_turn, first) + cost FROM charges
            WHERE (charges.priority, charges.tenant) = (turns.priority, turns.tenant))
    )
    UPDATE jobs SET status = 'running', epoch = epoch + 1, worker = CAST(:worker AS text),
        lease_expires_at = {_after(":lease")}, started_at = coalesce(started_at, now()),
        model_revision = coalesce(model_revision, :revision),
        attempts = attempts || jsonb_build_object(
            'attempt', jsonb_array_length(attempts) + 1, 'worker', CAST(:worker AS text), 'started_at', now(),
            'ended_at', NULL, 'reason', NULL, 'error', NULL)
    WHERE id = ANY(ARRAY(SELECT id FROM best))
    RETURNING {COLUMNS}, extract(epoch FROM deadline_at - now())::float8
""")

RENEW = text(f"""
    WITH held AS (
        SELECT jobs.id FROM jobs
        JOIN json_to_recordset(CAST(:jobs AS json)) AS given(id text, epoch int) ON jobs.id = given.id
        WHERE {_FENCE} ORDER BY jobs.id FOR UPDATE OF jobs
    )
    UPDATE jobs SET lease_expires_at = {_after(":lease")} FROM held WHERE jobs.id = held.id
    RETURNING jobs.id, epoch, CASE WHEN cancel_requested THEN 'cancelled' WHEN displaced THEN 'preempted' END
""")

CHECKPOINT = text(f"""
    WITH held AS (
        SELECT given.* FROM jobs JOIN {_PARTIALS} ON jobs.id = given.id
        WHERE {_FENCE} AND jobs.result_seq <= given.result_seq ORDER BY jobs.id FOR UPDATE OF jobs
    )
    UPDATE jobs SET {_STORE_PARTIAL}, result_seq = held.result_seq, checkpoint = held.checkpoint::json
    FROM held WHERE jobs.id = held.id
    RETURNING jobs.id
""")

SETTLE = text(f"""
    WITH held AS (
        SELECT given.*, CASE
            WHEN reason IN ('succeeded', 'failed', 'cancelled', 'expired') THEN reason
            WHEN cancel_requested THEN 'cancelled'
            WHEN deadline_at <= now() THEN 'expired'
            WHEN reason = 'lost' AND losses + 1 >= :max_losses THEN 'failed'
            WHEN reason = 'crashed' AND crashes + 1 >= :max_crashes THEN 'failed'
            ELSE 'queued' END AS status,
            jobs.tenant, jobs.model, jobs.priority, jsonb_array_length(attempts) = 1 AS first_attempt,
            greatest(0, given.prompt_tokens - jobs.prompt_tokens) AS more_prompt,
            greatest(0, given.output_tokens - jobs.output_tokens) AS more_output,
            -- A prompt that was read stays paid for, however short its answer.
            least(cost_left, cost * share_left,
                  greatest(0, cost - given.prompt_tokens / 10.0 - given.output_tokens)) AS unused,
            extract(epoch FROM now() - (attempts -> -1 ->> 'started_at')::timestamptz) AS seconds
        FROM jobs JOIN {_PARTIALS} ON jobs.id = given.id
        WHERE {_FENCE} ORDER BY jobs.id FOR UPDATE OF jobs
    ), settled AS (
        UPDATE jobs SET status = held.status, epoch = jobs.epoch + 1, lease_expires_at = NULL, {_STORE_PARTIAL},
            result_seq = CASE WHEN held.status IN ('queued', reason) THEN held.result_seq ELSE {_UNSEEN_SEQ} END,
            displaced = false, cost_left = unused,
            prompt_tokens = jobs.prompt_tokens + more_prompt, output_tokens = jobs.output_tokens + more_output,
            checkpoint = CASE WHEN held.status = 'queued' THEN held.checkpoint::json END,
            worker = CASE WHEN held.status <> 'queued' THEN worker END,
            error = CASE WHEN held.status = 'failed' THEN held.error END,
            losses = losses + (reason = 'lost')::int,
            crashes = crashes + (reason = 'crashed')::int,
            -- A job that keeps losing workers may be killing them, so it too is kept from its batch-mates.
            suspect = suspect OR reason = 'suspected' OR (reason = 'lost' AND 2 * (losses + 1) >= :max_losses),
            attempts = jsonb_set(attempts, '{{-1}}', (attempts -> -1) || jsonb_build_object(
                'ended_at', now(), 'reason', reason, 'error', held.error -> 'message')),
            finished_at = CASE WHEN held.status <> 'queued' THEN now() END,
            webhook_due_at = CASE WHEN held.status <> 'queued' AND webhook IS NOT NULL THEN now() END,
            finish_number = CASE WHEN held.status <> 'queued' THEN next_finish_number() END,
            retained_until = CASE WHEN held.status <> 'queued' THEN {_after(":retention")} END
        FROM held WHERE jobs.id = held.id
        RETURNING {COLUMNS}
    ), refunded AS (
        -- The claim charged the tenant for the whole job. What was not done does not count against its turn.
        INSERT INTO turns SELECT model, priority, tenant, 0, -sum(unused) FROM held WHERE unused > 0
        GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
        ON CONFLICT (model, priority, tenant) DO UPDATE SET next_turn = turns.next_turn + excluded.next_turn
    ), counted AS (
        INSERT INTO usage SELECT tenant, current_date, model,
            count(*) FILTER (WHERE first_attempt), sum(more_prompt), sum(more_output), sum(seconds)
        FROM held GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
        ON CONFLICT (tenant, day, model) DO UPDATE SET jobs = usage.jobs + excluded.jobs,
            prompt_tokens = usage.prompt_tokens + excluded.prompt_tokens,
            output_tokens = usage.output_tokens + excluded.output_tokens,
            run_seconds = usage.run_seconds + excluded.run_seconds
    )
    TABLE settled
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
    ), {order.eligible("(TABLE capacity)")}, urgent AS (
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

REVOKE = text(f"""
    UPDATE jobs SET epoch = epoch + 1, lease_expires_at = {_after(":lease")}
    WHERE id = ANY(ARRAY(
        SELECT id FROM jobs WHERE status = 'running' AND lease_expires_at < :before
        LIMIT :limit FOR UPDATE SKIP LOCKED))
    RETURNING {COLUMNS}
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
    TABLE ended UNION ALL TABLE flagged
""")

EXPIRE = text(f"""
    UPDATE jobs SET status = 'expired', {_END_QUEUED}
    WHERE id = ANY(ARRAY(
        SELECT id FROM jobs WHERE status = 'queued' AND deadline_at <= now()
        ORDER BY deadline_at LIMIT :limit FOR UPDATE SKIP LOCKED))
    RETURNING {COLUMNS}
""")

ABANDON = text(f"""
    UPDATE jobs SET status = 'failed', error = CAST(:error AS jsonb), {_END_QUEUED}
    WHERE id = ANY(ARRAY(
        SELECT id FROM jobs WHERE model = :model AND status = 'queued' AND created_at < :before
        LIMIT :limit FOR UPDATE SKIP LOCKED))
    RETURNING {COLUMNS}
""")

DELETE = text("""
    DELETE FROM jobs WHERE id = :id AND finished_at IS NOT NULL
        AND NOT EXISTS (SELECT FROM batches WHERE batches.id = jobs.batch_id AND batches.finished_at IS NULL)
    RETURNING id
""")

PURGE = text("""
    DELETE FROM jobs WHERE id = ANY(ARRAY(
        SELECT id FROM jobs WHERE retained_until < now() AND batch_id IS NULL AND webhook_due_at IS NULL
        ORDER BY retained_until LIMIT :limit FOR UPDATE SKIP LOCKED))
    RETURNING id
""")
