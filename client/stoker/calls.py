"""Each request of the API as a value, for the sync and the async client to send."""

import hashlib
import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Generic, Literal, Protocol, TypedDict, TypeVar, Unpack
from urllib.parse import quote

from stoker.errors import ApiError
from stoker.steps import JobOptions, as_json
from stoker.uploads import Upload, paths_in
from stoker_schemas.access import BrowserToken, DayOfUsage, Scope, Tenant, TenantList, UsageList
from stoker_schemas.batches import Batch, BatchPage
from stoker_schemas.codec import dumps, loads
from stoker_schemas.files import File
from stoker_schemas.fleet import Model, ModelList, Pool, PoolList, Worker, WorkerList
from stoker_schemas.history import History, WorkerEvent, WorkerEventList
from stoker_schemas.inputs import JobInput
from stoker_schemas.jobs import Cancelled, Group, Job, JobPage, StatusName
from stoker_schemas.tokenize import Tokenized
from stoker_schemas.transcripts import TranscriptFormat
from stoker_schemas.workflows import Workflow, WorkflowPage


class Output(Protocol):
    """A part of a result that is a file, such as an image."""

    file_id: str


T = TypeVar("T")
JobRef = Job | str
BatchRef = Batch | str
WorkflowRef = Workflow | str
FileRef = File | Output | str
Input = Mapping[str, Any] | JobInput
Order = Literal["newest", "finished"]

# Well under the idle timeouts of proxies.
LONG_POLL_SECONDS = 25.0
# A large file takes a while to reach the disk after its last byte was sent.
_STORING_SECONDS = 60
# Cancelling a long backlog takes minutes, and a repeat would also cancel the jobs that came meanwhile.
_CANCELLING_SECONDS = 3600


class SubmitOptions(JobOptions, total=False):
    retention_seconds: float | None
    idempotency_key: str | None
    """Drawn for you if absent. Give your own to stay safe across restarts of your program."""


class WorkflowOptions(TypedDict, total=False):
    start_at: datetime | str | None
    retention_seconds: float | None
    metadata: dict[str, Any] | None
    webhook: dict[str, str] | None
    idempotency_key: str | None


class Filters(TypedDict, total=False):
    status: StatusName | None
    kind: str | None
    model: str | None
    group: str | None


class SearchFilters(Filters, total=False):
    q: str | None
    created_after: datetime | str | None
    created_before: datetime | str | None
    metadata: Mapping[str, Any] | None
    tenant: str | None
    all_tenants: bool | None


@dataclass(frozen=True)
class Call(Generic[T]):
    """Sending one twice does no more than sending it once."""

    method: str
    path: str
    read: Callable[[Any], T]
    body: Mapping[str, Any] | None = None
    query: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    wait: float = 0
    upload: Upload | None = None
    form: Mapping[str, str] | None = None
    raw: bool = False
    """`read` takes the answer's bytes, not its JSON."""

    def request(self, url: str, timeout: float) -> dict[str, Any]:
        """The arguments of httpx's `request`."""
        headers = {**self.headers, **({"Prefer": f"wait={self.wait:.3f}"} if self.wait else {})}
        # httpx's own encoder fails on lone surrogates.
        content = None if self.body is None else json.dumps(self.body, allow_nan=False)
        return {
            "method": self.method,
            "url": url + self.path,
            "params": {name: value for name, value in self.query.items() if value is not None},
            "headers": headers | {"Content-Type": "application/json"} if content else headers,
            "content": content,
            "files": {"file": (self.upload.filename, self.upload)} if self.upload else None,
            "data": self.form,
            "timeout": timeout + self.wait,
        }

    def answer(self, content: bytes) -> T:
        return self.read(content if self.raw else loads(content))

    def already_done(self, error: Exception) -> bool:
        """Whether this error, on a repeat, only shows that an earlier try got through."""
        return self.method == "DELETE" and isinstance(error, ApiError) and error.status == 404


def job_path(job: JobRef) -> str:
    return _path("jobs", job if isinstance(job, str) else job.id)


def file_id(file: FileRef) -> str:
    return file if isinstance(file, str) else file.id if isinstance(file, File) else file.file_id


def file_path(file: FileRef) -> str:
    return _path("files", file_id(file))


def batch_path(batch: BatchRef) -> str:
    return _path("batches", batch if isinstance(batch, str) else batch.id)


def workflow_path(workflow: WorkflowRef) -> str:
    return _path("workflows", workflow if isinstance(workflow, str) else workflow.id)


def local_files(input: Input) -> dict[str, Path]:
    """The paths that must be uploaded first, by their place in the input."""
    return {place: path for name, value in options_of(input).items() for place, path in paths_in(value, name)}


def options_of(input: Input) -> dict[str, Any]:
    return input.model_dump(exclude_unset=True) if isinstance(input, JobInput) else dict(input)


def submit(kind: str, input: Input, wait: float = 0, **options: Unpack[SubmitOptions]) -> Call[Job]:
    headers = _once(options.pop("idempotency_key", None))
    body = {"kind": kind, "input": options_of(input), **as_json(dict(options))}
    return Call("POST", "/v1/jobs", Job.model_validate, body, headers=headers, wait=wait)


def get(job: JobRef, wait: float = 0) -> Call[Job]:
    return Call("GET", job_path(job), Job.model_validate, wait=wait)


def cancel(job: JobRef, wait: float) -> Call[Job]:
    return Call("POST", f"{job_path(job)}/cancel", Job.model_validate, wait=wait)


def cancel_many(all: bool, filters: Filters) -> Call[int]:
    body = {"all": all, **filters}
    return Call(
        "POST",
        "/v1/jobs/cancel",
        lambda answer: Cancelled.model_validate(answer).cancelled,
        body,
        wait=_CANCELLING_SECONDS,
    )


def retry(job: JobRef, key: str | None) -> Call[Job]:
    return Call("POST", f"{job_path(job)}/retry", Job.model_validate, headers=_once(key))


def delete(job: JobRef) -> Call[None]:
    return Call("DELETE", job_path(job), lambda _: None)


def page(order: Order, after: str | None, filters: SearchFilters) -> Call[JobPage]:
    pairs = [
        f"{name}={value if isinstance(value, str) else dumps(value)}"
        for name, value in (filters.get("metadata") or {}).items()
    ]
    query = {"order": order, "after": after, "limit": 100, **as_json(dict(filters)), "metadata": pairs}
    return Call("GET", "/v1/jobs", JobPage.model_validate, query=query)


def group(name: str) -> Call[Group]:
    return Call("GET", _path("groups", name), Group.model_validate)


def upload(content: Upload, purpose: str, submit_key: str | None = None) -> Call[File]:
    """With the key of the submit that it is for, a repeat of that submit gets the same file, if it has not changed."""
    key = submit_key and hashlib.sha256(submit_key.encode() + content.digest()).hexdigest()
    form, headers = {"purpose": purpose}, _once(key)
    return Call(
        "POST", "/v1/files", File.model_validate, upload=content, form=form, headers=headers, wait=_STORING_SECONDS
    )


def file(file: FileRef) -> Call[File]:
    return Call("GET", file_path(file), File.model_validate)


def download(file: FileRef) -> Call[bytes]:
    return Call("GET", f"{file_path(file)}/content", bytes, raw=True)


def delete_file(file: FileRef) -> Call[None]:
    return Call("DELETE", file_path(file), lambda _: None)


def create_batch(
    file: FileRef, metadata: dict[str, str] | None, key: str | None, webhook: dict[str, str] | None = None
) -> Call[Batch]:
    body = {"input_file_id": file_id(file), "metadata": metadata} | ({"webhook": webhook} if webhook else {})
    return Call("POST", "/v1/batches", Batch.model_validate, body, headers=_once(key))


def batch(batch: BatchRef) -> Call[Batch]:
    return Call("GET", batch_path(batch), Batch.model_validate)


def cancel_batch(batch: BatchRef) -> Call[Batch]:
    return Call("POST", f"{batch_path(batch)}/cancel", Batch.model_validate)


def batch_page(after: str | None) -> Call[BatchPage]:
    return Call("GET", "/v1/batches", BatchPage.model_validate, query={"after": after, "limit": 100})


def retry_batch(batch: BatchRef, key: str | None) -> Call[Batch]:
    return Call("POST", f"{batch_path(batch)}/retry", Batch.model_validate, headers=_once(key))


def submit_workflow(steps: Mapping[str, Any], **options: Unpack[WorkflowOptions]) -> Call[Workflow]:
    headers = _once(options.pop("idempotency_key", None))
    body = {"steps": steps, **as_json(dict(options))}
    return Call("POST", "/v1/workflows", Workflow.model_validate, body, headers=headers)


def workflow(workflow: WorkflowRef, wait: float = 0) -> Call[Workflow]:
    return Call("GET", workflow_path(workflow), Workflow.model_validate, wait=wait)


def cancel_workflow(workflow: WorkflowRef) -> Call[Workflow]:
    return Call("POST", f"{workflow_path(workflow)}/cancel", Workflow.model_validate)


def retry_workflow(workflow: WorkflowRef, key: str | None) -> Call[Workflow]:
    return Call("POST", f"{workflow_path(workflow)}/retry", Workflow.model_validate, headers=_once(key))


def delete_workflow(workflow: WorkflowRef) -> Call[None]:
    return Call("DELETE", workflow_path(workflow), lambda _: None)


def workflow_page(after: str | None) -> Call[WorkflowPage]:
    return Call("GET", "/v1/workflows", WorkflowPage.model_validate, query={"after": after})


def transcript(job: JobRef, format: TranscriptFormat) -> Call[str]:
    return Call("GET", f"{job_path(job)}/transcript", bytes.decode, query={"format": format}, raw=True)


def tokenize(body: Mapping[str, Any]) -> Call[Tokenized]:
    return Call("POST", "/v1/tokenize", Tokenized.model_validate, body)


def models() -> Call[list[Model]]:
    return Call("GET", "/v1/models", lambda answer: ModelList.model_validate(answer).data)


def model(name: str) -> Call[Model]:
    return Call("GET", _path("models", name), Model.model_validate)


def put_model(name: str, table: Mapping[str, Any]) -> Call[Model]:
    return Call("PUT", _path("models", name), Model.model_validate, table)


def update_model(name: str, patch: Mapping[str, Any]) -> Call[Model]:
    return Call("PATCH", _path("models", name), Model.model_validate, patch)


def remove_model(name: str) -> Call[None]:
    return Call("DELETE", _path("models", name), lambda _: None)


def reset_model(name: str) -> Call[Model]:
    return Call("POST", f"{_path('models', name)}/reset", Model.model_validate)


def tenants() -> Call[list[Tenant]]:
    return Call("GET", "/v1/tenants", lambda answer: TenantList.model_validate(answer).data)


def put_tenant(name: str, limits: Mapping[str, Any]) -> Call[Tenant]:
    return Call("PUT", _path("tenants", name), Tenant.model_validate, limits)


def update_tenant(name: str, limits: Mapping[str, Any]) -> Call[Tenant]:
    return Call("PATCH", _path("tenants", name), Tenant.model_validate, limits)


def pause(model: str) -> Call[Pool]:
    return Call("POST", f"{_path('pools', model)}/pause", Pool.model_validate)


def resume(model: str) -> Call[Pool]:
    return Call("POST", f"{_path('pools', model)}/resume", Pool.model_validate)


def pools() -> Call[list[Pool]]:
    return Call("GET", "/v1/pools", lambda answer: PoolList.model_validate(answer).data)


def workers() -> Call[list[Worker]]:
    return Call("GET", "/v1/workers", lambda answer: WorkerList.model_validate(answer).data)


def drain(worker_id: str) -> Call[Worker]:
    return Call("POST", f"{_path('workers', worker_id)}/drain", Worker.model_validate)


def resume_worker(worker_id: str) -> Call[Worker]:
    return Call("POST", f"{_path('workers', worker_id)}/resume", Worker.model_validate)


def token(
    jobs: Sequence[JobRef],
    scopes: Sequence[Scope],
    ttl_seconds: int,
    all_jobs: bool,
    models: Sequence[str] = (),
    max_jobs: int | None = None,
    files: Sequence[str | File] = (),
) -> Call[BrowserToken]:
    ids = [job if isinstance(job, str) else job.id for job in jobs]
    body = {"job_ids": ids, "scopes": list(scopes), "ttl_seconds": ttl_seconds, "all_jobs": all_jobs}
    # Only if given, since an older server refuses a field that it does not know.
    if models:
        body["models"] = [models] if isinstance(models, str) else list(models)
    if max_jobs is not None:
        body["max_jobs"] = max_jobs
    if files:
        body["file_ids"] = [file if isinstance(file, str) else file.id for file in files]
    return Call("POST", "/v1/tokens", BrowserToken.model_validate, body)


def usage(days: int, all_tenants: bool) -> Call[list[DayOfUsage]]:
    query = {"days": days, "all_tenants": all_tenants}
    return Call("GET", "/v1/usage", lambda answer: UsageList.model_validate(answer).data, query=query)


def history(minutes: int, model: str | None, tenant: str | None, all_tenants: bool) -> Call[History]:
    query = {"minutes": minutes, "model": model, "tenant": tenant, "all_tenants": all_tenants}
    return Call("GET", "/v1/history", History.model_validate, query=query)


def worker_events(model: str | None, limit: int) -> Call[list[WorkerEvent]]:
    query = {"model": model, "limit": limit}
    return Call("GET", "/v1/history/workers", lambda answer: WorkerEventList.model_validate(answer).data, query=query)


def _path(collection: str, name: str) -> str:
    # A name of dots alone would be read as a step up.
    return f"/v1/{collection}/{quote(name, safe='').replace('.', '%2E')}"


def _once(key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": key or uuid.uuid4().hex}
