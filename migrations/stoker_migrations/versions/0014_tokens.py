"""Browser tokens that submit: how many jobs each has made, and which jobs and uploads are its own."""

from alembic import op

revision = "14"
down_revision = "13"


def upgrade() -> None:
    op.execute("""
        CREATE TABLE token_counts (
            token_id text COLLATE "C" PRIMARY KEY,
            jobs integer NOT NULL,
            max_jobs integer NOT NULL,
            expires_at timestamptz NOT NULL,
            CONSTRAINT within_max_jobs CHECK (jobs <= max_jobs)
        );
        CREATE INDEX token_counts_expiry ON token_counts (expires_at);
        ALTER TABLE jobs ADD token_id text COLLATE "C";
        ALTER TABLE files ADD token_id text COLLATE "C";
    """)
