"""The claim as a function, which keeps jobs that share a prompt prefix together. Also a job's time to first output."""

from alembic import op

revision = "10"
down_revision = "9"

# A function keeps its plans, even behind a pooler. Those made while the tables were empty must still use the indexes.
_BY_INDEX = """SET plan_cache_mode = force_generic_plan SET jit = off
    SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off"""

_TABLES = """
    ALTER TABLE jobs ADD prefix_hashes bigint[], ADD cohort text, ADD first_output_seconds double precision;
    CREATE TABLE prefixes (
        hash bigint PRIMARY KEY,
        worker text NOT NULL,
        used_at timestamptz NOT NULL
    ) WITH (fillfactor = 70);
"""

# Each of a job's `prefix_hashes` covers a longer prefix than the last. So in their index, a job's neighbours are the
# jobs that share the most with it.
_PREFIXES = """
    CREATE TYPE recent_job AS (tenant text, hashes bigint[]);

    CREATE FUNCTION shared_hashes(hashes bigint[], others bigint[]) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$
    DECLARE
        shared int := 0;
    BEGIN
        WHILE hashes[shared + 1] = ANY(others) LOOP
            shared := shared + 1;
        END LOOP;
        RETURN shared;
    END $$;

    -- A batch, or a period of `reorder` seconds. A search stays within two, so it never reads the later backlog.
    CREATE FUNCTION cohort_of(batch text, submitted timestamptz, reorder float8) RETURNS text LANGUAGE sql AS $$
        SELECT coalesce(batch, floor(extract(epoch FROM submitted)::float8 / reorder)::text)
    $$;

    -- A job of the head's line that may overtake it, as it shares more with one of `recent` than the head does with
    -- any. `nth` says with which: the first that has such a job. `cached` holds all of their hashes.
    CREATE FUNCTION find_overtaker(
        pool text, head queue_place, recent recent_job[], cached bigint[], skipped text[], understood text[],
        reorder float8, OUT job_id text, OUT job_cost float8, OUT nth int
    ) LANGUAGE plpgsql AS $$
    DECLARE
        depth int;
        batch text;
        latest timestamptz;
        cohorts text[];
    BEGIN
        SELECT shared_hashes(prefix_hashes, cached), batch_id INTO depth, batch FROM jobs WHERE id = head.id;
        IF batch IS NULL THEN
            latest := head.created_at + make_interval(secs => reorder);
            cohorts := ARRAY[cohort_of(NULL, head.created_at, reorder), cohort_of(NULL, latest, reorder)];
        ELSE
            latest := 'infinity';
            cohorts := ARRAY[batch];
        END IF;

        SELECT best.id, best.cost_left, work.number INTO job_id, job_cost, nth
        FROM unnest(recent) WITH ORDINALITY AS work (tenant, hashes, number), LATERAL (
            SELECT near.id, near.cost_left FROM unnest(cohorts) AS searched, LATERAL (
                (SELECT id, cost_left, prefix_hashes, created_at, needs, deadline_at, suspect FROM jobs
                 WHERE (model, priority, tenant, cohort) = (pool, -head.rank, head.tenant, searched)
                    AND status = 'queued' AND id <> ALL(skipped)
                    AND prefix_hashes >= hashes AND prefix_hashes < hashes[:depth] || (hashes[depth + 1] + 1)
                 ORDER BY prefix_hashes, created_at, id LIMIT 8)
                UNION ALL
                (SELECT id, cost_left, prefix_hashes, created_at, needs, deadline_at, suspect FROM jobs
                 WHERE (model, priority, tenant, cohort) = (pool, -head.rank, head.tenant, searched)
                    AND status = 'queued' AND id <> ALL(skipped)
                    AND prefix_hashes < hashes AND prefix_hashes >= hashes[:depth + 1]
                 ORDER BY prefix_hashes DESC, created_at DESC, id DESC LIMIT 8)
            ) AS near
            WHERE created_at <= latest AND NOT suspect
                AND needs <@ understood AND (deadline_at IS NULL OR deadline_at > now())
            ORDER BY shared_hashes(prefix_hashes, hashes) DESC, created_at, id LIMIT 1
        ) AS best
        WHERE work.tenant = head.tenant AND cardinality(hashes) > depth
        LIMIT 1;
    END $$;

    -- Another worker that has more of this prompt than the claimer has, and room for it. `left_to` has a worker for
    -- each job that this claim has left to one, and `taken` is how many it has taken itself.
    CREATE FUNCTION better_worker(
        pool text, claimer text, hashes bigint[], cached bigint[], left_to text[], taken int
    ) RETURNS text LANGUAGE plpgsql AS $$
    DECLARE
        other text;
        its_slots int;
        its_jobs int;
        own_jobs int;
    BEGIN
        FOR depth IN REVERSE cardinality(hashes) .. shared_hashes(hashes, cached) + 1 LOOP
            SELECT worker INTO other FROM prefixes WHERE hash = hashes[depth];
            EXIT WHEN FOUND;
        END LOOP;
        SELECT slots INTO its_slots FROM workers
        WHERE id = other AND id <> claimer AND model = pool
            AND state IN ('ready', 'busy') AND NOT drain_requested AND alive_until > now();
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
        SELECT count(*) FILTER (WHERE worker = other) + cardinality(array_positions(left_to, other)),
               count(*) FILTER (WHERE worker = claimer) + taken
        INTO its_jobs, own_jobs FROM jobs WHERE model = pool AND worker IN (other, claimer) AND status = 'running';
        -- Without the second bound, one worker would get every job of a popular prefix while the others sat idle.
        RETURN CASE WHEN its_jobs < its_slots AND its_jobs < 2 * own_jobs + 8 THEN other END;
    END $$;
"""

_CLAIM = f"""
    -- Locks the pool's best jobs, and no others, by merging the lines. A line is read only once its head is next.
    -- A job that is under `routing` seconds old may be left to a better worker.
    CREATE FUNCTION lock_best_jobs(
        pool text, claimer text, most int, suspects int, understood text[], max_running jsonb,
        recent recent_job[], reorder float8, routing float8, OUT taken queue_place[], OUT left_to text[]
    ) LANGUAGE plpgsql AS $$
    DECLARE
        lines refcursor := open_lines(pool);
        line queue_place;
        place queue_place;
        -- The next job of each line that has been read, in order.
        ready queue_place[] := '{{}}';
        seen queue_place[] := '{{}}';
        seen_names text[] := '{{}}';
        takers text[] := '{{}}';
        ahead int;
        cached bigint[] := ARRAY(SELECT unnest(hashes) FROM unnest(recent));
        -- Jobs that have been dealt with. Until the claim's end, they still look queued.
        skipped text[] := '{{}}';
        overtaker record;
        chosen queue_place;
        job record;
        better text;
    BEGIN
        taken := '{{}}';
        left_to := '{{}}';
        FETCH lines INTO line;
        WHILE cardinality(taken) < most AND (line.id IS NOT NULL OR ready <> '{{}}') LOOP
            IF line.id IS NOT NULL AND (ready = '{{}}' OR line < ready[1]) THEN
                place := line;
                FETCH lines INTO line;
                CONTINUE WHEN place.rank || ' ' || place.tenant = ANY(seen_names);
                seen_names := seen_names || (place.rank || ' ' || place.tenant);
                CONTINUE WHEN NOT has_room(place.tenant, takers, max_running);
                seen := seen || place;
                place.id := '';
            ELSE
                place := ready[1];
                ready := ready[2:];
                CONTINUE WHEN NOT has_room(place.tenant, takers, max_running);

                chosen := place;
                IF reorder > 0 AND recent <> '{{}}' THEN
                    overtaker := find_overtaker(pool, place, recent, cached, skipped, understood, reorder);
                    -- Those that had none are not tried again, which bounds the claim's work.
                    recent := ARRAY(
                        SELECT (tenant, hashes)::recent_job
                        FROM unnest(recent) WITH ORDINALITY AS work (tenant, hashes, number)
                        WHERE tenant <> place.tenant OR number >= overtaker.nth);
                    IF overtaker.job_id IS NOT NULL THEN
                        chosen.id := overtaker.job_id;
                        chosen.cost := overtaker.job_cost;
                        chosen.suspect := false;
                    END IF;
                END IF;
                skipped := skipped || chosen.id;

                -- IS TRUE hides these conditions from the planner, which leaves it only the primary key.
                SELECT prefix_hashes, extract(epoch FROM clock_timestamp() - created_at) AS age INTO job FROM jobs
                WHERE id = chosen.id AND (status = 'queued' AND model = pool AND (NOT suspect OR suspects > 0)) IS TRUE
                FOR UPDATE SKIP LOCKED;
                IF FOUND THEN
                    better := NULL;
                    IF job.prefix_hashes IS NOT NULL AND job.age < routing THEN
                        better := better_worker(pool, claimer, job.prefix_hashes, cached, left_to, cardinality(taken));
                    END IF;
                    IF better IS NOT NULL THEN
                        left_to := left_to || better;
                    ELSE
                        taken := taken || chosen;
                        takers := takers || chosen.tenant;
                        suspects := suspects - chosen.suspect::int;
                        place.turn := place.turn + chosen.cost;
                        EXIT WHEN cardinality(taken) = most;
                        IF job.prefix_hashes IS NOT NULL THEN
                            recent := (chosen.tenant, job.prefix_hashes)::recent_job || recent;
                            cached := cached || job.prefix_hashes;
                        END IF;
                    END IF;
                END IF;
            END IF;

            -- A job that was overtaken stays the next of its line.
            IF place.id = '' OR place.id = chosen.id THEN
                SELECT place.rank, place.turn, created_at, id, tenant, cost_left, suspect INTO place FROM jobs
                WHERE (model, priority, tenant) = (pool, -place.rank, place.tenant) AND status = 'queued'
                    AND (created_at, id) > (place.created_at, place.id) AND id <> ALL(skipped)
                    AND needs <@ understood AND (deadline_at IS NULL OR deadline_at > now())
                    AND (NOT suspect OR suspects > 0)
                ORDER BY created_at, id LIMIT 1;
                CONTINUE WHEN NOT FOUND;
            END IF;
            ahead := width_bucket(place, ready);
            ready := ready[:ahead] || place || ready[ahead + 1:];
        END LOOP;
        CLOSE lines;

        -- Lines that gave nothing had a head that was too early, as after a cancel.
        FOREACH place IN ARRAY seen LOOP
            IF NOT EXISTS (SELECT FROM unnest(taken) WHERE (rank, tenant) = (place.rank, place.tenant)) THEN
                PERFORM raise_queue_head(pool, -place.rank, place.tenant);
            END IF;
        END LOOP;
    END $$;

    -- Returns the jobs that it took. For each that it left to another worker, it returns a row with only `worker` set.
    -- `recent` is the claimer's latest work, the newest first, or null if it has no cache.
    CREATE FUNCTION claim_jobs(
        pool text, claimer text, revision text, most int, suspects int, understood text[], max_running jsonb,
        lease float8, recent json, reorder float8, routing float8
    ) RETURNS SETOF jobs LANGUAGE plpgsql {_BY_INDEX} AS $$
    DECLARE
        taken queue_place[];
        ids text[];
        left_to text[];
        left_job jobs;
        line record;
    BEGIN
        -- One claim at a time in each pool, so that each sees the turns that the last one took.
        PERFORM pg_advisory_xact_lock(1398033233, hashtext(pool));
        SELECT * INTO taken, left_to FROM lock_best_jobs(
            pool, claimer, most, suspects, understood, max_running,
            ARRAY(SELECT work FROM json_populate_recordset(NULL::recent_job, recent) AS work), reorder, routing);
        FOREACH left_job.worker IN ARRAY left_to LOOP
            RETURN NEXT left_job;
        END LOOP;
        IF taken = '{{}}' THEN
            RETURN;
        END IF;

        ids := ARRAY(SELECT id FROM unnest(taken));
        RETURN QUERY
            UPDATE jobs SET status = 'running', epoch = epoch + 1, worker = claimer,
                lease_expires_at = clock_timestamp() + make_interval(secs => lease),
                started_at = coalesce(started_at, now()),
                model_revision = coalesce(model_revision, revision),
                attempts = attempts || jsonb_build_object(
                    'attempt', jsonb_array_length(attempts) + 1, 'worker', claimer, 'started_at', now(),
                    'ended_at', NULL, 'reason', NULL, 'error', NULL)
            WHERE id = ANY(ids)
            RETURNING *;

        IF recent IS NOT NULL THEN
            INSERT INTO prefixes
            SELECT DISTINCT unnest(prefix_hashes), claimer, now() FROM jobs WHERE id = ANY(ids) ORDER BY 1
            ON CONFLICT (hash) DO UPDATE SET worker = claimer, used_at = now();
        END IF;

        -- In the order in which every other statement locks turns.
        FOR line IN
            SELECT -rank AS priority, tenant, min(turn) AS first, max(turn) AS last, sum(cost) AS cost
            FROM unnest(taken) GROUP BY 1, 2 ORDER BY 1, 2
        LOOP
            INSERT INTO turns VALUES (pool, line.priority, line.tenant, line.last, line.first + line.cost)
            ON CONFLICT (model, priority, tenant) DO UPDATE SET
                last_turn = greatest(turns.last_turn, line.last),
                next_turn = greatest(turns.next_turn, line.first) + line.cost;
            PERFORM raise_queue_head(pool, line.priority, line.tenant);
        END LOOP;
    END $$;
"""


def upgrade() -> None:
    for statements in (_TABLES, _PREFIXES, _CLAIM):
        op.get_bind().exec_driver_sql(statements)
