"""Jobs that wait for a time, a parent or a file; workflows; and more totals for groups and batches."""

from alembic import op

revision = "12"
down_revision = "11"

_WAITING = """
    ALTER TABLE jobs ADD start_at timestamptz, ADD released_at timestamptz, ADD parents text[],
        ADD retention_seconds double precision, ADD has_children boolean NOT NULL DEFAULT false;
    CREATE TABLE waits (
        job_id text COLLATE "C" PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
        line text NOT NULL,
        unresolved boolean NOT NULL,
        due_at timestamptz,
        wakes bigint NOT NULL DEFAULT 0
    );
    CREATE INDEX waits_due ON waits (due_at) WHERE due_at IS NOT NULL;
    CREATE INDEX waits_by_line ON waits (line, due_at) WHERE due_at IS NOT NULL;
    CREATE TABLE job_parents (
        child_id text COLLATE "C" REFERENCES jobs ON DELETE CASCADE,
        parent_id text COLLATE "C",
        noticed boolean NOT NULL DEFAULT false,
        PRIMARY KEY (child_id, parent_id)
    );
    CREATE INDEX job_parents_by_parent ON job_parents (parent_id, noticed);

    -- A trigger, so that an ending is noted whichever statement or release makes it. It only appends.
    CREATE TABLE ended_parents (job_id text COLLATE "C" PRIMARY KEY);
    CREATE FUNCTION note_ended_parent() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO ended_parents VALUES (NEW.id) ON CONFLICT DO NOTHING;
        RETURN NULL;
    END $$;
    CREATE TRIGGER parent_ended AFTER UPDATE OF status ON jobs
        FOR EACH ROW WHEN (NEW.has_children AND NEW.finished_at IS NOT NULL) EXECUTE FUNCTION note_ended_parent();
"""

_WORKFLOWS = """
    CREATE TABLE workflows (
        id text COLLATE "C" PRIMARY KEY,
        tenant text NOT NULL,
        definition json NOT NULL,
        definition_bytes integer NOT NULL,
        needs text[] NOT NULL,
        metadata json NOT NULL,
        idempotency_key text,
        fingerprint text,
        retry_of text COLLATE "C",
        steps json NOT NULL,
        ending text,
        cancel_requested boolean NOT NULL DEFAULT false,
        epoch bigint NOT NULL DEFAULT 0,
        wakes bigint NOT NULL DEFAULT 0,
        due_at timestamptz,
        traceparent text,
        webhook jsonb,
        webhook_due_at timestamptz,
        retention_seconds double precision NOT NULL,
        created_at timestamptz NOT NULL DEFAULT now(),
        start_at timestamptz,
        finished_at timestamptz,
        retained_until timestamptz
    );
    CREATE INDEX workflows_by_tenant ON workflows (tenant, id);
    CREATE INDEX workflows_unfinished ON workflows (tenant) WHERE finished_at IS NULL;
    CREATE INDEX workflows_due ON workflows (due_at) WHERE due_at IS NOT NULL;
    CREATE INDEX workflows_retention ON workflows (retained_until) WHERE retained_until IS NOT NULL;
    CREATE INDEX workflows_webhooks ON workflows (tenant, webhook_due_at) WHERE webhook_due_at IS NOT NULL;
    CREATE UNIQUE INDEX workflows_idempotency ON workflows (tenant, idempotency_key) WHERE idempotency_key IS NOT NULL;
    CREATE TABLE workflow_jobs (
        workflow_id text COLLATE "C" REFERENCES workflows ON DELETE CASCADE,
        step text,
        item integer,
        job_id text COLLATE "C" NOT NULL,
        ended boolean NOT NULL,
        PRIMARY KEY (workflow_id, step, item)
    );
    CREATE INDEX workflow_jobs_by_job ON workflow_jobs (job_id);
    CREATE INDEX workflow_jobs_open ON workflow_jobs (workflow_id, step, item) WHERE NOT ended;
    CREATE TABLE workflow_files (
        workflow_id text COLLATE "C" REFERENCES workflows ON DELETE CASCADE,
        file_id text COLLATE "C" REFERENCES files (live_id),
        PRIMARY KEY (workflow_id, file_id)
    );
    CREATE INDEX workflow_files_by_file ON workflow_files (file_id);
"""

_BATCHES_AND_FILES = """
    ALTER TABLE batches ADD totals jsonb NOT NULL DEFAULT '{}', ADD retry_of text COLLATE "C",
        ADD skipped_lines integer[] NOT NULL DEFAULT '{}', ADD webhook jsonb, ADD webhook_due_at timestamptz;
    CREATE INDEX batches_webhooks ON batches (tenant, webhook_due_at) WHERE webhook_due_at IS NOT NULL;
    ALTER TABLE files ADD idempotency_key text;
"""

# `group_counts.status` names any of these measures from now on.
_MEASURES = """
    -- What an ended job adds to the totals of its group, batch or workflow. Units are counted in thousandths.
    CREATE FUNCTION measures_of(status text, prompt bigint, output bigint, units jsonb, warnings jsonb)
    RETURNS TABLE (measure text, amount bigint) LANGUAGE sql IMMUTABLE AS $$
        VALUES (status, 1), ('prompt_tokens', prompt), ('output_tokens', output)
        UNION ALL SELECT 'unit:' || key, least(1e15, 1000 * value::float8)::bigint FROM jsonb_each_text(units)
        UNION ALL SELECT 'warning:' || (value ->> 'code'), 1 FROM jsonb_array_elements(warnings)
    $$;

    CREATE OR REPLACE FUNCTION count_groups() RETURNS trigger LANGUAGE plpgsql SET jit = off AS $$
    BEGIN
        IF TG_OP <> 'DELETE' THEN
            PERFORM add_to_group(tenant, group_name, measure, sum(amount)::bigint)
            FROM new_jobs, measures_of(status, prompt_tokens, output_tokens, counted, warnings)
            WHERE group_name IS NOT NULL AND finished_at IS NOT NULL AND amount > 0
            GROUP BY tenant, group_name, measure;
        END IF;
        IF TG_OP <> 'INSERT' THEN
            PERFORM add_to_group(tenant, group_name, measure, -sum(amount)::bigint)
            FROM old_jobs, measures_of(status, prompt_tokens, output_tokens, counted, warnings)
            WHERE group_name IS NOT NULL AND finished_at IS NOT NULL AND amount > 0
            GROUP BY tenant, group_name, measure;
        END IF;
        RETURN NULL;
    END $$;
"""


def upgrade() -> None:
    for statements in (_WAITING, _WORKFLOWS, _BATCHES_AND_FILES, _MEASURES):
        op.get_bind().exec_driver_sql(statements)
