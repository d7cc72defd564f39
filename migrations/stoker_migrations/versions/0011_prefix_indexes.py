"""The indexes that revision 10's claim reads. They are built outside a transaction, so they block no write."""

from alembic import op

revision = "11"
down_revision = "10"
transactional = False

_INDEXES = {
    "jobs_by_prefix": """(model, priority, tenant, cohort, prefix_hashes, created_at, id)
        WHERE status = 'queued' AND cohort IS NOT NULL""",
    "jobs_running_on": "(model, worker) WHERE status = 'running'",
}


def upgrade() -> None:
    for name, definition in _INDEXES.items():
        # A build that was interrupted leaves an index that no query can use.
        op.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")
        op.execute(f"CREATE INDEX CONCURRENTLY {name} ON jobs {definition}")
    op.execute("DROP INDEX CONCURRENTLY IF EXISTS jobs_running")
