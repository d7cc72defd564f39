"""One replica at a time runs the keeper's passes."""

from alembic import op

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.execute("""
        CREATE TABLE replicas (
            id text PRIMARY KEY,
            models jsonb NOT NULL,
            has_redis boolean NOT NULL,
            schema_revision integer NOT NULL,
            alive_until timestamptz NOT NULL
        );
        CREATE TABLE parked_calls (
            id text COLLATE "C" PRIMARY KEY,
            digest text,
            job_ids text[] NOT NULL,
            expires_at timestamptz NOT NULL
        );
        CREATE INDEX parked_calls_by_digest ON parked_calls (digest, id);
        CREATE INDEX parked_calls_expiry ON parked_calls (expires_at);
        CREATE TABLE removed_models (
            name text PRIMARY KEY,
            since timestamptz NOT NULL DEFAULT now()
        );
        ALTER TABLE workers ADD COLUMN presence text;
        ALTER TABLE batches
            ADD tries integer NOT NULL DEFAULT 0,
            ADD refused integer NOT NULL DEFAULT 0,
            ADD jobs_succeeded integer NOT NULL DEFAULT 0,
            ADD jobs_failed integer NOT NULL DEFAULT 0,
            ADD counted_to bigint NOT NULL DEFAULT 0;
        UPDATE batches SET refused = (SELECT count(*) FROM batch_refusals WHERE batch_id = batches.id)
        WHERE finished_at IS NULL;
        CREATE INDEX batches_unfinished ON batches (tenant) WHERE finished_at IS NULL;

        ALTER TABLE files ADD erase_error text;
        CREATE INDEX files_by_purpose ON files (tenant, purpose, live_id);
        CREATE INDEX files_unerasable ON files (id) WHERE erase_error IS NOT NULL;
    """)
    op.execute("""
        CREATE TABLE leases (
            name text PRIMARY KEY,
            holder text NOT NULL,
            expires_at timestamptz NOT NULL
        );
    """)
    op.execute("""
        CREATE TABLE large_events (
            job_id text COLLATE "C" NOT NULL REFERENCES jobs ON DELETE CASCADE,
            seq bigint NOT NULL,
            line text NOT NULL,
            checkpoint text NOT NULL,
            created_at timestamptz NOT NULL DEFAULT now(),
            PRIMARY KEY (job_id, seq)
        );
        CREATE INDEX large_events_by_age ON large_events (created_at);
    """)
