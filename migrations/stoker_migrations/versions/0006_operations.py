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
        CREATE TABLE removed_models (
            name text PRIMARY KEY,
            since timestamptz NOT NULL DEFAULT now()
        );
        ALTER TABLE workers ADD COLUMN presence text;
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
