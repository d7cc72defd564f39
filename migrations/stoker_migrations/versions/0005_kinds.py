"""Usage in each kind's own units, and the job's fields that a kind's events fill."""

from alembic import op

revision = "5"
down_revision = "4"


def upgrade() -> None:
    op.execute("""
        ALTER TABLE jobs ADD COLUMN details json, ADD COLUMN counted jsonb;

        CREATE TABLE usage_units (
            tenant text,
            day date,
            model text,
            unit text,
            amount float8 NOT NULL,
            PRIMARY KEY (tenant, day, model, unit)
        );
    """)
