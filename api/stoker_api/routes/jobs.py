"""Submit, poll, list, cancel, retry and delete."""

import re
from typing import Annotated, TypeVar

from fastapi import Body, Header, Query, Response

from stoker_api.auth.dependencies import Canceller, JobSender, KeyHolder, Reader
from stoker_api.http.bodies import JsonRoute
from stoker_api.http.errors import documented
from stoker_api.jobs.pages import encode_page
from stoker_api.jobs.search import Search
from stoker_api.jobs.service import JobService
from stoker_api.jobs.submit import Sender
from stoker_api.jobs.viewer import Viewer
from stoker_api.models.catalog import Catalog
from stoker_api.routes.dependencies import CatalogsDep, JobsDep, LongPollDep, QueriesDep, SettingsDep
from stoker_api.routes.router import Router
from stoker_api.streaming.long_poll import MAX_WAIT_SECONDS, EncodedJob
from stoker_schemas.base import Label, quoted
from stoker_schemas.errors import refused
from stoker_schemas.jobs import Cancelled, Deleted, Group, Job, JobPage, Status
from stoker_schemas.kinds import KINDS
from stoker_schemas.requests import AnyJobRequest, CancelRequest, JobFilter, JobQuery
from stoker_store.jobs.rows import is_id, time_of_id
from stoker_store.jobs.totals import totals_of

router = Router(prefix="/v1", tags=["jobs"], route_class=JsonRoute)

Prefer = Annotated[
    str | None,
    Header(description="`wait=N` holds the answer until the job ends, for up to 55 s.", examples=["wait=30"]),
]
IdempotencyKey = Annotated[
    Label | None, Header(description="A repeat of the request with this key is answered with what the first made.")
]
Filter = TypeVar("Filter", bound=JobFilter)

_EXAMPLES = {name: {"value": {"kind": name, "input": kind.example}} for name, kind in KINDS.items()}
_IN_TIME: dict[int | str, dict[str, object]] = {200: {"model": Job, "description": "It ended within `Prefer: wait`."}}


@router.post("/jobs", status_code=202, response_model=Job, responses=_IN_TIME | documented(404, 413, 429))
async def submit_job(
    caller: JobSender,
    long_poll: LongPollDep,
    request: Annotated[AnyJobRequest, Body(discriminator="kind", openapi_examples=_EXAMPLES)],
    prefer: Prefer = None,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Store a job and queue it. Once this has answered, the job ends in exactly one terminal state."""
    wait = seconds_to_wait(prefer)
    return _accepted(await long_poll.submit(Sender.of(caller), request, idempotency_key, wait), wait)


@router.get("/jobs", response_model=JobPage, responses=documented(404))
async def list_jobs(
    caller: Reader,
    jobs: JobsDep,
    queries: QueriesDep,
    catalogs: CatalogsDep,
    settings: SettingsDep,
    query: Annotated[JobQuery, Query()],
) -> Response:
    """Jobs that match every given filter, a page at a time. A page of large jobs, or of a search, may be short."""
    query = _canonical(catalogs.of(caller.tenant), query)
    viewer = Viewer.of(caller, query, settings)
    tenant, listings, after = caller.tenant, queries.listings, query.after
    if query.order == "finished":
        start = await _finish_number(jobs, tenant, after)
        page = await encode_page(await listings.finished(tenant, query, start), viewer, query, listings, jobs)
        return _json(page.to_json(f"end_{page.last.finish_number if page.last else start}"))
    if after is not None and not is_id("job", after):
        raise refused("after", f"Must be a job's id (got {quoted(after)}).")
    found, stopped_at = await Search(listings, viewer, query).newest()
    page = await encode_page(found, viewer, query, listings, jobs)
    if stopped_at and not page.is_full:
        return _json(page.to_json(stopped_at, time_of_id(stopped_at)))
    return _json(page.to_json(page.last.id if page.last and page.has_more else None))


@router.post("/jobs/cancel", responses=documented(413))
async def cancel_jobs(
    caller: KeyHolder,
    jobs: JobsDep,
    catalogs: CatalogsDep,
    request: Annotated[CancelRequest, Body(examples=[{"group": "nightly"}, {"all": True}])],
) -> Cancelled:
    """Cancel every unfinished job that matches."""
    match = _canonical(catalogs.of(caller.tenant), request)
    return Cancelled(cancelled=await jobs.cancel_matching(caller.tenant, match))


@router.get("/jobs/{job_id}", response_model=Job, responses=documented(404))
async def get_job(caller: Reader, long_poll: LongPollDep, job_id: str, prefer: Prefer = None) -> Response:
    """The job, with its partial `result` while it runs. A job that failed is still a 200."""
    return _json((await long_poll.get(caller.tenant, job_id, seconds_to_wait(prefer))).json)


@router.post("/jobs/{job_id}/cancel", response_model=Job, responses=documented(404))
async def cancel_job(caller: Canceller, long_poll: LongPollDep, job_id: str, prefer: Prefer = None) -> Response:
    """End a queued job now, or a running one within an engine step. It keeps what it had made. Idempotent."""
    return _json((await long_poll.cancel(caller.tenant, job_id, seconds_to_wait(prefer))).json)


@router.post(
    "/jobs/{job_id}/retry", status_code=202, response_model=Job, responses=_IN_TIME | documented(404, 409, 429)
)
async def retry_job(
    caller: KeyHolder,
    long_poll: LongPollDep,
    job_id: str,
    prefer: Prefer = None,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """A new job with the input, seed and settings of one that has ended."""
    wait = seconds_to_wait(prefer)
    return _accepted(await long_poll.retry(Sender.of(caller), job_id, idempotency_key, wait), wait)


@router.delete("/jobs/{job_id}", responses=documented(404, 409))
async def delete_job(caller: KeyHolder, jobs: JobsDep, job_id: str) -> Deleted:
    """Erase a job that has ended, with its events and outputs."""
    await jobs.delete(caller.tenant, job_id)
    return Deleted(id=job_id, deleted=True)


@router.get("/groups/{name:path}", responses=documented(404))
async def get_group(caller: KeyHolder, queries: QueriesDep, name: Label) -> Group:
    """How many of a group's jobs have each status, and their usage. All are 0 for a name that no job has."""
    sums = await queries.listings.group_counts(caller.tenant, name)
    counts = {status.value: sums.get(status, 0) for status in Status}
    return Group(name=name, total=sum(counts.values()), counts=counts, **totals_of(sums))


def seconds_to_wait(prefer: str | None) -> float:
    found = prefer and re.search(r'(?i)(?:^|,)\s*wait\s*(?:=\s*"?([^",;]*)|$)', prefer)
    if not found:
        return 0
    if found[1] is not None and not re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?\s*", found[1]):
        raise refused("Prefer", f"wait takes seconds (got {quoted(found[1])}).")
    return min(float(found[1] or MAX_WAIT_SECONDS), MAX_WAIT_SECONDS)


def _canonical(catalog: Catalog, match: Filter) -> Filter:
    return match.model_copy(update={"model": catalog.pool_name(match.model)}) if match.model else match


async def _finish_number(jobs: JobService, tenant: str, after: str | None) -> int:
    if after is None or re.fullmatch("end_[0-9]{1,18}", after):
        return int(after[4:]) if after else 0
    if (number := (await jobs.find(tenant, after)).finish_number) is None:
        raise refused("after", f"Job {after} has not ended.")
    return number


def _json(body: str, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(body, status, headers, "application/json")


def _accepted(job: EncodedJob, wait: float) -> Response:
    return _json(job.json, 200 if wait and job.ended else 202, {"Location": f"/v1/jobs/{job.id}"})
