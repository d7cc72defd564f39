"""The totals of the groups and batches that were there before revision 12, and an index on files.

This reads whole tables, so it runs outside a transaction and blocks no job. Each step is safe to repeat.
"""

from alembic import op

revision = "13"
down_revision = "12"
transactional = False

_MEASURES = "measures_of(status, prompt_tokens, output_tokens, counted, warnings)"
# One statement sees the jobs and the counts at one moment, so the difference is what the triggers have not counted.
_COUNT_GROUPS = f"""
    INSERT INTO group_counts (tenant, group_name, status, jobs)
    SELECT tenant, group_name, measure, sum(amount) FROM (
        SELECT tenant, group_name, measure, amount FROM jobs, {_MEASURES}
        WHERE group_name IS NOT NULL AND finish_number IS NOT NULL
        UNION ALL SELECT tenant, group_name, status, -jobs FROM group_counts
    ) AS uncounted GROUP BY tenant, group_name, measure HAVING sum(amount) <> 0
"""
# One that is still running goes on from `counted_to`.
_COUNT_BATCHES = f"""
    UPDATE batches SET totals = (
        SELECT coalesce(jsonb_object_agg(measure, amount), '{{}}') FROM (
            SELECT measure, sum(amount) AS amount FROM jobs, {_MEASURES}
            WHERE batch_id = batches.id AND (finish_number <= counted_to OR batches.finished_at IS NOT NULL) GROUP BY 1
        ) AS sums)
"""


def upgrade() -> None:
    op.execute(_COUNT_GROUPS)
    op.execute(_COUNT_BATCHES)
    # A build that was interrupted leaves an index that no query can use.
    op.execute("DROP INDEX CONCURRENTLY IF EXISTS files_idempotency")
    op.execute("""CREATE UNIQUE INDEX CONCURRENTLY files_idempotency ON files (tenant, idempotency_key)
        WHERE idempotency_key IS NOT NULL AND live_id IS NOT NULL""")
