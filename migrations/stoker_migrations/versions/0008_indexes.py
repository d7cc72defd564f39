"""Indexes for every listing, and the heads of the queues that were there before revision 7.

This reads the whole table, so it runs outside a transaction and blocks no write. Each step is safe to repeat.
"""

from alembic import op
from sqlalchemy import text

revision = "8"
down_revision = "7"
transactional = False

_INDEXES = {
    "jobs_newest": "(tenant, status, kind, model, id)",
    "jobs_newest_in_group": "(tenant, group_name, status, kind, model, id) WHERE group_name IS NOT NULL",
    "jobs_ended": "(tenant, status, kind, model, finish_number) WHERE finish_number IS NOT NULL",
    "jobs_ended_in_group": """(tenant, group_name, status, kind, model, finish_number)
        WHERE group_name IS NOT NULL AND finish_number IS NOT NULL""",
    "jobs_by_batch": "(batch_id, status, finish_number) WHERE batch_id IS NOT NULL",
    "jobs_webhooks_by_tenant": "(tenant, webhook_due_at) WHERE webhook_due_at IS NOT NULL",
}
# Each starts as one of the new ones does.
_REPLACED = ("jobs_by_status", "jobs_groups", "jobs_of_batch")

_IS_VALID = text("SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass(:name)")

_FIND_HEADS = """
    INSERT INTO queue_heads (model, priority, tenant, created_at, job_id)
    SELECT DISTINCT ON (model, tenant, priority) model, priority, tenant, created_at, id FROM jobs
    WHERE status = 'queued' ORDER BY model, tenant, priority DESC, created_at, id
"""


def upgrade() -> None:
    op.execute(_FIND_HEADS)
    for name, definition in _INDEXES.items():
        if not op.get_bind().scalar(_IS_VALID, {"name": name}):
            # A build that was interrupted leaves an index that no query can use.
            op.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")
            op.execute(f"CREATE INDEX CONCURRENTLY {name} ON jobs {definition}")
    for name in _REPLACED:
        op.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")
