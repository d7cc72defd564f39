"""The schema. Users' data is `json`, because `jsonb` and `text` refuse NUL and lone surrogates."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Date,
    DateTime,
    Double,
    ForeignKey,
    Identity,
    Index,
    Integer,
    MetaData,
    SmallInteger,
    Table,
    Text,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSON, JSONB

# The newest migration. Revisions are numbers, so that old code can tell a newer schema from an unknown one.
SCHEMA_REVISION = 16

metadata = MetaData()
_Id = Text(collation="C")
_Time = DateTime(timezone=True)


def _required(name: str, type_: Any, default: str | None = None) -> Column[Any]:
    return Column(name, type_, nullable=False, server_default=None if default is None else text(default))


def _partial(name: str, *columns: Any, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, postgresql_where=text(where))


jobs = Table(
    "jobs",
    metadata,
    Column("id", _Id, primary_key=True),
    _required("tenant", Text),
    _required("kind", Text),
    _required("model", Text),
    _required("input", JSON),
    _required("needs", ARRAY(Text)),
    _required("metadata", JSON),
    _required("priority", SmallInteger),
    Column("group_name", Text),
    Column("retry_of", _Id),
    Column("idempotency_key", Text),
    Column("fingerprint", Text),
    _required("status", Text, "'queued'"),
    _required("epoch", Integer, "0"),
    _required("cancel_requested", Boolean, "false"),
    Column("worker", Text),
    Column("lease_expires_at", _Time),
    _required("attempts", JSONB, "'[]'"),
    _required("losses", Integer, "0"),
    _required("crashes", Integer, "0"),
    _required("suspect", Boolean, "false"),
    # The partial result: the job's events folded up to `result_seq`.
    Column("result", JSON),
    _required("result_seq", BigInteger, "1"),
    # Clients may have seen more than `result` holds.
    _required("stale", Boolean, "false"),
    Column("checkpoint", JSON),
    Column("progress", JSONB),
    _required("warnings", JSONB, "'[]'"),
    Column("model_revision", Text),
    Column("error", JSONB),
    _required("created_at", _Time, "now()"),
    Column("deadline_at", _Time),
    Column("started_at", _Time),
    Column("finished_at", _Time),
    Column("finish_number", BigInteger),
    Column("retained_until", _Time),
    # The estimated work of the whole job, and of what a next attempt would still have to do.
    _required("cost", Double, "1"),
    _required("cost_left", Double, "1"),
    # A more urgent job needs its slot.
    _required("displaced", Boolean, "false"),
    # What `usage` has counted so far.
    _required("prompt_tokens", BigInteger, "0"),
    _required("output_tokens", BigInteger, "0"),
    Column("traceparent", Text),
    Column("webhook", JSONB),
    Column("webhook_due_at", _Time),
    # Retention leaves the job alone for as long as its batch is kept.
    Column("batch_id", _Id),
    # The job's own fields that its events fill, such as `logs`. Folded up to `result_seq`, as `result` is.
    Column("details", JSON),
    # What `usage_units` has counted so far, by unit.
    Column("counted", JSONB),
    # Of ever longer prefixes of its prompt. The claim looks for shared ones within a cohort: see migration 10.
    Column("prefix_hashes", ARRAY(BigInteger)),
    Column("cohort", Text),
    Column("first_output_seconds", Double),
    Column("start_at", _Time),
    # When it joined its queue, if it had to wait for that.
    Column("released_at", _Time),
    Column("parents", ARRAY(Text)),
    Column("retention_seconds", Double),
    # A job or a workflow waits for it, so a trigger notes its ending in `ended_parents`.
    _required("has_children", Boolean, "false"),
    # The browser token that submitted it.
    Column("token_id", _Id),
    CheckConstraint("status IN ('queued', 'running', 'succeeded', 'failed', 'cancelled', 'expired')", "known_status"),
    CheckConstraint("priority BETWEEN -10 AND 10", "priority_in_range"),
    CheckConstraint(
        "num_nonnulls(finished_at, finish_number, retained_until)"
        " = CASE WHEN status IN ('queued', 'running') THEN 0 ELSE 3 END",
        "ended_has_finish",
    ),
    CheckConstraint("(status = 'running') = (lease_expires_at IS NOT NULL)", "running_has_lease"),
    CheckConstraint("status <> 'running' OR worker IS NOT NULL", "running_has_worker"),
    CheckConstraint("status <> 'succeeded' OR result IS NOT NULL", "success_has_result"),
    CheckConstraint("(status = 'failed') = (error IS NOT NULL)", "failure_has_error"),
    CheckConstraint("NOT (status = 'queued' AND cancel_requested)", "cancelled_is_not_queued"),
    CheckConstraint("result_seq >> 32 <= epoch", "result_is_not_ahead"),
    Index(
        "jobs_queue",
        "model",
        "tenant",
        text("priority DESC"),
        "created_at",
        "id",
        postgresql_include=["cost_left"],
        postgresql_where=text("status = 'queued'"),
    ),
    _partial("jobs_webhooks", "webhook_due_at", where="webhook_due_at IS NOT NULL"),
    _partial(
        "jobs_suspects", "model", text("priority DESC"), "created_at", "id", where="status = 'queued' AND suspect"
    ),
    _partial(
        "jobs_by_prefix",
        *("model", "priority", "tenant", "cohort", "prefix_hashes", "created_at", "id"),
        where="status = 'queued' AND cohort IS NOT NULL",
    ),
    _partial("jobs_running_on", "model", "worker", where="status = 'running'"),
    _partial("jobs_deadlines", "deadline_at", where="status = 'queued' AND deadline_at IS NOT NULL"),
    _partial("jobs_finished", "finish_number", where="finish_number IS NOT NULL"),
    _partial("jobs_retention", "retained_until", where="retained_until IS NOT NULL AND batch_id IS NULL"),
    _partial("jobs_by_batch", "batch_id", "status", "finish_number", where="batch_id IS NOT NULL"),
    _partial("jobs_webhooks_by_tenant", "tenant", "webhook_due_at", where="webhook_due_at IS NOT NULL"),
    _partial("jobs_idempotency", "tenant", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True),
    Index("jobs_newest", "tenant", "status", "kind", "model", "id"),
    _partial(
        "jobs_newest_in_group", "tenant", "group_name", "status", "kind", "model", "id", where="group_name IS NOT NULL"
    ),
    _partial("jobs_ended", "tenant", "status", "kind", "model", "finish_number", where="finish_number IS NOT NULL"),
    _partial(
        "jobs_ended_in_group",
        *("tenant", "group_name", "status", "kind", "model", "finish_number"),
        where="group_name IS NOT NULL AND finish_number IS NOT NULL",
    ),
)

# Triggers on `jobs` write these two. Migration 7 explains them.
queue_heads = Table(
    "queue_heads",
    metadata,
    Column("model", Text, primary_key=True),
    Column("priority", SmallInteger, primary_key=True),
    Column("tenant", Text, primary_key=True),
    Column("part", BigInteger, Identity(), primary_key=True),
    Column("created_at", _Time),
    Column("job_id", _Id),
)

group_counts = Table(
    "group_counts",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("group_name", Text, primary_key=True),
    Column("status", Text, primary_key=True),
    Column("part", BigInteger, Identity(), primary_key=True),
    _required("jobs", BigInteger),
)

# The worker that last started a job with each prefix.
prefixes = Table(
    "prefixes",
    metadata,
    Column("hash", BigInteger, primary_key=True, autoincrement=False),
    _required("worker", Text),
    _required("used_at", _Time),
)

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    _required("model", Text),
    Column("model_revision", Text),
    _required("host", Text),
    _required("pid", Integer),
    _required("state", Text),
    Column("detail", Text),
    _required("slots", Integer),
    _required("running", Integer),
    Column("job_seconds", Double),
    _required("engine", JSONB),
    _required("started_at", _Time, "now()"),
    _required("alive_until", _Time),
    _required("drain_requested", Boolean, "false"),
    _required("metrics", Text, "''"),
    # Names the subscription that the worker holds in Redis. Null while it has none.
    Column("presence", Text),
    Column("idle_seconds", Double),
    _required("memory", JSONB, "'[]'"),
)

worker_events = Table(
    "worker_events",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    _required("at", _Time, "now()"),
    _required("worker", Text),
    _required("model", Text),
    _required("event", Text),
    Column("detail", Text),
)

# Each step that was sampled has a row with no tenant and no model, which holds only `seconds`.
history = Table(
    "history",
    metadata,
    Column("step", Integer, primary_key=True, autoincrement=False),
    Column("at", _Time, primary_key=True),
    Column("tenant", Text, primary_key=True),
    Column("model", Text, primary_key=True),
    _required("seconds", Double),
    _required("queued", BigInteger),
    _required("running", BigInteger),
    _required("succeeded", BigInteger),
    _required("failed", BigInteger),
    _required("started", BigInteger),
    _required("wait_seconds", Double),
    _required("prompt_tokens", BigInteger),
    _required("cached_tokens", BigInteger),
    _required("output_tokens", BigInteger),
)

last_sample = Table(
    "last_sample",
    metadata,
    Column("only_row", Boolean, primary_key=True, server_default="true"),
    _required("at", _Time),
    # History holds the jobs with a `finish_number` up to this, and the tokens that these unfinished jobs had written.
    _required("counted_to", BigInteger),
    _required("started", JSONB),
)

config_changes = Table(
    "config_changes",
    metadata,
    Column("only_row", Boolean, primary_key=True, server_default="true"),
    # Random, since a counter would repeat itself after a restore.
    _required("version", Text),
    _required("document", Text),
)

pools = Table(
    "pools",
    metadata,
    Column("model", Text, primary_key=True),
    _required("paused", Boolean, "false"),
    # What `stoker up` last said of the memory that it waits for, and until when that holds.
    Column("waits_for", Text),
    Column("waits_until", _Time),
)

models = Table(
    "models",
    metadata,
    Column("name", Text, primary_key=True),
    _required("source", Text),
    Column("revision", Text),
    Column("limits", JSONB),
    Column("tokenizer", Text),
    Column("loaded_at", _Time),
    Column("error", Text),
    Column("failed_at", _Time),
    # The first failure since a worker last served.
    Column("failing_since", _Time),
    Column("loaded_with", Text),
    _required("preemptions", BigInteger, "0"),
)

files = Table(
    "files",
    metadata,
    Column("id", _Id, primary_key=True),
    # Null while the file is being written, and once it is deleted.
    Column("live_id", _Id, unique=True),
    _required("tenant", Text),
    _required("filename", Text, "''"),
    _required("content_type", Text, "''"),
    _required("purpose", Text, "''"),
    _required("bytes", BigInteger, "0"),
    Column("job_id", _Id, ForeignKey("jobs.id", ondelete="SET NULL")),
    _required("created_at", _Time, "now()"),
    _required("retained_until", _Time),
    # Why the bytes of a deleted file are still there.
    Column("erase_error", Text),
    Column("idempotency_key", Text),
    # The browser token that uploaded it, if that token can submit.
    Column("token_id", _Id),
    CheckConstraint("live_id = id", "live_id_is_id"),
    Index("files_by_purpose", "tenant", "purpose", "live_id"),
    _partial(
        "files_idempotency",
        "tenant",
        "idempotency_key",
        where="idempotency_key IS NOT NULL AND live_id IS NOT NULL",
        unique=True,
    ),
    _partial("files_unerasable", "id", where="erase_error IS NOT NULL"),
    Index("files_by_tenant", "tenant", "live_id"),
    _partial("files_of_job", "job_id", where="job_id IS NOT NULL"),
    _partial("files_retention", "retained_until", where="job_id IS NULL"),
)

file_pins = Table(
    "file_pins",
    metadata,
    Column("job_id", _Id, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("file_id", _Id, ForeignKey("files.live_id"), primary_key=True),
    Index("file_pins_by_file", "file_id"),
)

large_events = Table(
    "large_events",
    metadata,
    Column("job_id", _Id, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    _required("line", Text),
    _required("checkpoint", Text),
    _required("created_at", _Time, "now()"),
    Index("large_events_by_age", "created_at"),
)

batches = Table(
    "batches",
    metadata,
    Column("id", _Id, primary_key=True),
    _required("tenant", Text),
    _required("request", JSON),
    Column("idempotency_key", Text),
    # The input file, until the batch has ended.
    Column("pinned_id", _Id, ForeignKey("files.live_id")),
    _required("stage", Text, "'validating'"),
    # Raised each time that a replica takes the batch for a step.
    _required("epoch", BigInteger, "0"),
    Column("due_at", _Time),
    # The line to submit next, and where it starts in the file. Null once all have been.
    Column("next_line", Integer, server_default=text("1")),
    _required("next_byte", BigInteger, "0"),
    _required("total", Integer, "0"),
    _required("completed", Integer, "0"),
    _required("failed", Integer, "0"),
    _required("errors", JSON, "'[]'::json"),
    Column("output_file_id", _Id),
    Column("error_file_id", _Id),
    _required("created_at", _Time, "now()"),
    Column("in_progress_at", _Time),
    Column("finalizing_at", _Time),
    Column("cancelling_at", _Time),
    Column("finished_at", _Time),
    # How often the next step has been begun.
    _required("tries", Integer, "0"),
    # Running totals: its refusals, and its jobs that ended with a `finish_number` up to `counted_to`.
    _required("refused", Integer, "0"),
    _required("jobs_succeeded", Integer, "0"),
    _required("jobs_failed", Integer, "0"),
    _required("counted_to", BigInteger, "0"),
    _required("totals", JSONB, "'{}'"),
    Column("retry_of", _Id),
    # Those that succeeded in an earlier batch.
    _required("skipped_lines", ARRAY(Integer), "'{}'"),
    # Those in its output file. Null if an earlier release wrote that.
    Column("succeeded_lines", ARRAY(Integer)),
    Column("webhook", JSONB),
    Column("webhook_due_at", _Time),
    _partial("batches_webhooks", "tenant", "webhook_due_at", where="webhook_due_at IS NOT NULL"),
    CheckConstraint("stage IN ('validating', 'in_progress', 'finalizing', 'completed', 'failed')", "known_stage"),
    CheckConstraint("num_nonnulls(finished_at, due_at) = 1", "due_until_finished"),
    Index("batches_by_tenant", "tenant", "id"),
    _partial("batches_unfinished", "tenant", where="finished_at IS NULL"),
    _partial("batches_due", "due_at", where="due_at IS NOT NULL"),
    _partial("batches_finished", "finished_at", where="finished_at IS NOT NULL"),
    _partial("batches_pins", "pinned_id", where="pinned_id IS NOT NULL"),
    _partial("batches_idempotency", "tenant", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True),
)

batch_refusals = Table(
    "batch_refusals",
    metadata,
    Column("batch_id", _Id, ForeignKey("batches.id", ondelete="CASCADE"), primary_key=True),
    Column("line", Integer, primary_key=True),
    _required("error", JSON),
)

waits = Table(
    "waits",
    metadata,
    Column("job_id", _Id, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    # Its tenant, after `fetch:` if it has files to download.
    _required("line", Text),
    # Its input has references or addresses.
    _required("unresolved", Boolean),
    # When to look at it next. Null while only a parent's ending can change anything.
    Column("due_at", _Time),
    # Counts those endings, so that one which comes during a look is not lost.
    _required("wakes", BigInteger, "0"),
    _partial("waits_due", "due_at", where="due_at IS NOT NULL"),
    _partial("waits_by_line", "line", "due_at", where="due_at IS NOT NULL"),
)

job_parents = Table(
    "job_parents",
    metadata,
    Column("child_id", _Id, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("parent_id", _Id, primary_key=True),
    # The child has been woken for this parent's ending.
    _required("noticed", Boolean, "false"),
    Index("job_parents_by_parent", "parent_id", "noticed"),
)

ended_parents = Table("ended_parents", metadata, Column("job_id", _Id, primary_key=True))

workflows = Table(
    "workflows",
    metadata,
    Column("id", _Id, primary_key=True),
    _required("tenant", Text),
    # The steps as they were given. `steps` has how far each has got.
    _required("definition", JSON),
    _required("definition_bytes", Integer),
    _required("needs", ARRAY(Text)),
    _required("metadata", JSON),
    Column("idempotency_key", Text),
    Column("fingerprint", Text),
    Column("retry_of", _Id),
    _required("steps", JSON),
    Column("ending", Text),
    _required("cancel_requested", Boolean, "false"),
    # As for a batch, and then as for a waiting job.
    _required("epoch", BigInteger, "0"),
    _required("wakes", BigInteger, "0"),
    Column("due_at", _Time),
    Column("traceparent", Text),
    Column("webhook", JSONB),
    Column("webhook_due_at", _Time),
    _required("retention_seconds", Double),
    _required("created_at", _Time, "now()"),
    Column("start_at", _Time),
    Column("finished_at", _Time),
    Column("retained_until", _Time),
    Index("workflows_by_tenant", "tenant", "id"),
    _partial("workflows_unfinished", "tenant", where="finished_at IS NULL"),
    _partial("workflows_due", "due_at", where="due_at IS NOT NULL"),
    _partial("workflows_retention", "retained_until", where="retained_until IS NOT NULL"),
    _partial("workflows_webhooks", "tenant", "webhook_due_at", where="webhook_due_at IS NOT NULL"),
    _partial("workflows_idempotency", "tenant", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True),
)

# A job outside the workflow that a step waits for is here too, with its id as the step's name.
workflow_jobs = Table(
    "workflow_jobs",
    metadata,
    Column("workflow_id", _Id, ForeignKey("workflows.id", ondelete="CASCADE"), primary_key=True),
    Column("step", Text, primary_key=True),
    Column("item", Integer, primary_key=True, autoincrement=False),
    _required("job_id", _Id),
    # Set a moment after the job's end. It only narrows the search for one that has not ended.
    _required("ended", Boolean),
    Index("workflow_jobs_by_job", "job_id"),
    _partial("workflow_jobs_open", "workflow_id", "step", "item", where="NOT ended"),
)

# The files that its steps name, until it has ended.
workflow_files = Table(
    "workflow_files",
    metadata,
    Column("workflow_id", _Id, ForeignKey("workflows.id", ondelete="CASCADE"), primary_key=True),
    Column("file_id", _Id, ForeignKey("files.live_id"), primary_key=True),
    Index("workflow_files_by_file", "file_id"),
)

# The jobs of the dialects' calls that were cut off, and whose clients may try again.
parked_calls = Table(
    "parked_calls",
    metadata,
    Column("id", _Id, primary_key=True),
    # Of the request. Null once its jobs are being cancelled.
    Column("digest", Text),
    _required("job_ids", ARRAY(Text)),
    _required("expires_at", _Time),
    Index("parked_calls_by_digest", "digest", "id"),
    Index("parked_calls_expiry", "expires_at"),
)

replicas = Table(
    "replicas",
    metadata,
    Column("id", Text, primary_key=True),
    # What the keeper needs to know of each model in this replica's config.
    _required("models", JSONB),
    _required("has_redis", Boolean),
    _required("schema_revision", Integer),
    _required("alive_until", _Time),
)

# Models that have queued jobs, and that no replica is configured with and no worker serves.
removed_models = Table(
    "removed_models",
    metadata,
    Column("name", Text, primary_key=True),
    _required("since", _Time, "now()"),
)

leases = Table(
    "leases",
    metadata,
    Column("name", Text, primary_key=True),
    _required("holder", Text),
    _required("expires_at", _Time),
)

secrets = Table("secrets", metadata, Column("name", Text, primary_key=True), _required("value", Text))

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("hash", Text, nullable=False, unique=True),
    _required("tenant", Text),
    _required("role", Text),
    _required("created_at", _Time, "now()"),
    Column("revoked_at", _Time),
)

turns = Table(
    "turns",
    metadata,
    Column("model", Text, primary_key=True),
    Column("priority", SmallInteger, primary_key=True),
    Column("tenant", Text, primary_key=True),
    _required("last_turn", Double),
    _required("next_turn", Double),
)

# A token has a row from its first job on. Deleting a job gives nothing back.
token_counts = Table(
    "token_counts",
    metadata,
    Column("token_id", _Id, primary_key=True),
    _required("jobs", Integer),
    _required("max_jobs", Integer),
    _required("expires_at", _Time),
    CheckConstraint("jobs <= max_jobs", "within_max_jobs"),
    Index("token_counts_expiry", "expires_at"),
)

usage = Table(
    "usage",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("day", Date, primary_key=True),
    Column("model", Text, primary_key=True),
    _required("jobs", BigInteger),
    _required("prompt_tokens", BigInteger),
    _required("output_tokens", BigInteger),
    _required("run_seconds", Double),
)

usage_units = Table(
    "usage_units",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("day", Date, primary_key=True),
    Column("model", Text, primary_key=True),
    Column("unit", Text, primary_key=True),
    _required("amount", Double),
)
