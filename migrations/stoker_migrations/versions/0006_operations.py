"""One replica at a time runs the keeper's passes."""

from alembic import op

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.execute("""
        CREATE TABLE leases (
            name text PRIMARY KEY,
            holder text NOT NULL,
            expires_at timestamptz NOT NULL
        );
    """)
