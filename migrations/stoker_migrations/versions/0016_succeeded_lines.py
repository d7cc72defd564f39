"""The lines that are in a batch's output file, which its retry skips."""

from alembic import op

revision = "16"
down_revision = "15"


def upgrade() -> None:
    op.execute("ALTER TABLE batches ADD succeeded_lines integer[]")
