"""Commands about jobs that already exist."""

import itertools
from datetime import UTC, datetime
from typing import Annotated, cast

import typer

from stoker import Job, Status
from stoker.calls import Filters
from stoker_cli import options
from stoker_cli.app import App
from stoker_cli.following import PATIENCE_SECONDS, deliver, follow, report
from stoker_cli.terminal import STATUS_COLOURS, out, plain, table, write_json

app = App()

_TIMES = ["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M:%S%z"]
_SINCE_HELP = "Submitted then or later, such as 2026-03-01 or '2026-03-01 14:30', in local time."

JobId = Annotated[str, typer.Argument(metavar="JOB", help="A job's id.")]
StatusFilter = Annotated[Status | None, typer.Option(help="Only jobs with this status.")]
KindFilter = Annotated[str | None, typer.Option(help="Only jobs of this kind.")]


@app.command(rich_help_panel="Jobs")
def jobs(
    status: StatusFilter = None,
    kind: KindFilter = None,
    model: options.ModelName = None,
    group: options.GroupName = None,
    search: Annotated[str | None, typer.Option("--search", "-q", help="Text in the input or the group's name.")] = None,
    since: Annotated[datetime | None, typer.Option(formats=_TIMES, metavar="TIME", help=_SINCE_HELP)] = None,
    before: Annotated[datetime | None, typer.Option(formats=_TIMES, metavar="TIME", help="Submitted before.")] = None,
    metadata: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="May be repeated.")] = None,
    tenant: Annotated[str | None, typer.Option(help="For an admin: this tenant's jobs.")] = None,
    all_tenants: Annotated[bool, typer.Option("--all-tenants", help="For an admin.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 20,
    as_json: options.AsJson = False,
    *,
    connection: options.Connection,
) -> None:
    """List jobs, newest first."""
    matching = connection.client.jobs(
        **_filters(status, kind, model, group),
        q=search,
        created_after=since and since.astimezone(),
        created_before=before and before.astimezone(),
        metadata=dict(map(_pair, metadata or [])),
        tenant=tenant,
        all_tenants=all_tenants or None,
    )
    found = itertools.islice(matching, limit)
    if as_json:
        for job in found:
            write_json(job)
        return
    listing = table("ID", "KIND", "MODEL", "STATUS", "AGE", "PROGRESS", *["TENANT"] * all_tenants)
    for job in found:
        cells = [job.id, job.kind, job.model, job.status, _age(job), _progress(job)]
        listing.add_row(*cells, *[job.tenant or "(yours)"] * all_tenants, style=STATUS_COLOURS.get(job.status))
    out.print(listing)


@app.command(rich_help_panel="Jobs")
def get(job_id: JobId, as_json: options.AsJson = False, *, connection: options.Connection) -> None:
    """Print a job with its result so far, as indented JSON. With --json, on one line."""
    write_json(connection.client.get(job_id), indent=None if as_json else 2)


@app.command(rich_help_panel="Jobs")
def watch(job_id: JobId, as_json: options.AsJson = False, *, connection: options.Connection) -> None:
    """Follow a job from its start. With --json, print its events. Ctrl-C leaves the job running."""
    client = connection.client
    job = client.get(job_id)
    if as_json:
        for event in client.stream(job, retry_seconds=PATIENCE_SECONDS):
            write_json(event)
            job = event.job or job
    report(job if as_json else follow(client, job))


@app.command(rich_help_panel="Jobs")
def cancel(
    job_ids: Annotated[list[str] | None, typer.Argument(metavar="[JOB]...", help="Ids, or else use filters.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Cancel every unfinished job.")] = False,
    status: StatusFilter = None,
    kind: KindFilter = None,
    model: options.ModelName = None,
    group: options.GroupName = None,
    as_json: options.AsJson = False,
    *,
    connection: options.Connection,
) -> None:
    """Cancel jobs. They keep what they have made."""
    client = connection.client
    filters = _filters(status, kind, model, group)
    if bool(job_ids) == (everything or any(filters.values())):
        raise typer.BadParameter("Give either job ids, or filters such as --group, or --all.")
    for job_id in job_ids or []:
        job = client.cancel(job_id)
        if as_json:
            write_json(job)
        else:
            print(job.id, job.status)
    if not job_ids:
        count = client.cancel_many(all=everything, **filters)
        print(f'{{"cancelled": {count}}}' if as_json else f"Cancelled {count} job{'' if count == 1 else 's'}.")


@app.command(rich_help_panel="Jobs")
def retry(
    job_id: JobId,
    detach: options.Detach = False,
    as_json: options.AsJson = False,
    *,
    connection: options.Connection,
) -> None:
    """Run an ended job again, as a new job."""
    client = connection.client
    deliver(client, client.retry(job_id), detach=detach, as_json=as_json)


def _filters(status: Status | None, kind: str | None, model: str | None, group: str | None) -> Filters:
    return cast(Filters, {"status": status and status.value, "kind": kind, "model": model, "group": group})


def _pair(argument: str) -> tuple[str, str]:
    name, equals, value = argument.partition("=")
    if not equals:
        raise typer.BadParameter(f"Must be NAME=VALUE (got {argument!r}).", param_hint="--metadata")
    return name, value


def _age(job: Job) -> str:
    seconds = max(0, (datetime.now(UTC) - job.created_at).total_seconds())
    for unit, size in {"d": 86_400, "h": 3600, "m": 60}.items():
        if seconds >= size:
            return f"{seconds // size:.0f}{unit}"
    return f"{int(seconds)}s"


def _progress(job: Job) -> str:
    if job.queue:
        return f"position {job.queue.position}" if job.queue.position else "waiting"
    if job.error:
        return plain(job.error.code)
    return f"{job.progress.done:.0f} {job.progress.unit}" if job.progress else ""
