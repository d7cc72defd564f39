"""Changes of the config at run time, paused pools, and pools that wait for memory."""

from alembic import op

revision = "9"
down_revision = "8"


def upgrade() -> None:
    op.execute("""
        CREATE TABLE config_changes (
            only_row boolean PRIMARY KEY DEFAULT true,
            version text NOT NULL,
            document text NOT NULL
        );
        INSERT INTO config_changes (version, document) VALUES ('', '{}');
        CREATE TABLE pools (
            model text PRIMARY KEY,
            paused boolean NOT NULL DEFAULT false,
            waits_for text,
            waits_until timestamptz
        );
        ALTER TABLE workers ADD idle_seconds double precision;
    """)
