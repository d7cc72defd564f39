"""The blocking client. Generated from async_client.py by `make reference`."""

import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self, Unpack

import httpx

from stoker import calls
from stoker.calls import (
    LONG_POLL_SECONDS,
    BatchRef,
    Call,
    FileRef,
    Filters,
    Input,
    JobRef,
    Order,
    SearchFilters,
    SubmitOptions,
    T,
    WorkflowOptions,
    WorkflowRef,
)
from stoker.errors import WaitTimeout
from stoker.retrying import RETRYABLE, Replicas, Tries, check
from stoker.sse import AnyEvent, EventReader
from stoker.uploads import OnProgress, Source, Upload, replacing, with_file_ids
from stoker_schemas.access import BrowserToken, DayOfUsage, Scope, Tenant
from stoker_schemas.batches import Batch
from stoker_schemas.events import Event
from stoker_schemas.files import File
from stoker_schemas.fleet import Model, Pool, Worker
from stoker_schemas.history import History, WorkerEvent
from stoker_schemas.jobs import Group, Job, ResultT
from stoker_schemas.tokenize import Tokenized
from stoker_schemas.transcripts import TranscriptFormat
from stoker_schemas.workflows import Workflow, WorkflowEvent


class Stoker:
    """Safe to share between threads.

    `url` is one replica or several; it and `api_key` default to STOKER_URL and STOKER_API_KEY. A request that
    gets no answer, a 429 or a 503 is sent again for up to `retry_seconds`, and never makes a second job.
    """

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        api_key: str | None = None,
        *,
        retry_seconds: float = 60,
        timeout: float = 15,
    ) -> None:
        self._replicas = Replicas(url, api_key, retry_seconds)
        self._timeout = timeout
        self._http = httpx.Client(headers=self._replicas.headers, limits=httpx.Limits(max_connections=None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def submit(self, kind: str, input: Input, **options: Unpack[SubmitOptions]) -> Job:
        """Store a job, and return at once. Each `Path` in the input is uploaded, and becomes the file's id."""
        return self._send(calls.submit(kind, self._uploaded(input, options.get("idempotency_key")), **options))

    def run(self, kind: str, input: Input, **options: Unpack[SubmitOptions]) -> Job:
        """Submit a job, and return it when it has ended."""
        call = calls.submit(
            kind, self._uploaded(input, options.get("idempotency_key")), wait=LONG_POLL_SECONDS, **options
        )
        return self.wait(self._send(call))

    def get(self, job: Job[ResultT] | str) -> Job[ResultT]:
        return self._send(calls.get(job))

    def wait(self, job: Job[ResultT] | str, timeout: float | None = None) -> Job[ResultT]:
        """The job once it has ended, however that was. Raises `WaitTimeout` after `timeout` seconds."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not (isinstance(job, Job) and job.ended):
            left = max(0, deadline - time.monotonic())
            call = calls.get(job, wait=min(LONG_POLL_SECONDS, left))
            job = self._send(call, retry_seconds=min(left, self._replicas.retry_seconds))
            if not job.ended and time.monotonic() >= deadline:
                raise WaitTimeout(job)
        return job

    def stream(self, job: JobRef, after: int = 0, retry_seconds: float | None = None) -> Iterator[Event]:
        """The job's events up to the terminal one, each exactly once, through any number of reconnects."""
        yield from self._events(EventReader(calls.job_path(job), Event, after), retry_seconds)

    def cancel(self, job: Job[ResultT] | str, wait: float = 10) -> Job[ResultT]:
        """Stop a job, and give it up to `wait` seconds to end with what it has made."""
        return self._send(calls.cancel(job, wait))

    def cancel_many(self, *, all: bool = False, **filters: Unpack[Filters]) -> int:
        """Cancel the jobs that match, and return how many there were."""
        return self._send(calls.cancel_many(all, filters))

    def retry(self, job: Job[ResultT] | str, idempotency_key: str | None = None) -> Job[ResultT]:
        """A new job from one that has ended."""
        return self._send(calls.retry(job, idempotency_key))

    def delete(self, job: JobRef) -> None:
        """Erase a job that has ended."""
        return self._send(calls.delete(job))

    def jobs(
        self, order: Order = "newest", after: str | None = None, **filters: Unpack[SearchFilters]
    ) -> Iterator[Job]:
        """Every job that matches, fetched a page at a time."""
        while True:
            page = self._send(calls.page(order, after, filters))
            yield from page.data
            if not page.has_more:
                return
            after = page.next

    def group(self, name: str) -> Group:
        return self._send(calls.group(name))

    def upload(
        self,
        source: Source,
        filename: str | None = None,
        on_progress: OnProgress | None = None,
        purpose: str = "user_data",
    ) -> File:
        """Store a file, given as a path or as bytes, for jobs to name."""
        with Upload(source, filename, on_progress) as content:
            return self._send(calls.upload(content, purpose))

    def file(self, file: FileRef) -> File:
        """Its name, size and a signed URL."""
        return self._send(calls.file(file))

    def download(self, file: FileRef) -> bytes:
        return self._send(calls.download(file))

    def save(self, file: FileRef, to: str | os.PathLike[str]) -> None:
        """Download a file of any size. If that fails, `to` stays as it was."""
        tries = Tries(self._replicas)
        while True:
            try:
                with self._http.stream(**calls.download(file).request(tries.url, self._timeout)) as response:
                    if not response.is_success:
                        response.read()
                        check(response)
                    with replacing(to) as target:
                        for chunk in response.iter_bytes():
                            target.write(chunk)
                return
            except RETRYABLE as error:
                time.sleep(tries.pause_after(error))

    def delete_file(self, file: FileRef) -> None:
        return self._send(calls.delete_file(file))

    def create_batch(
        self,
        file: FileRef,
        metadata: dict[str, str] | None = None,
        idempotency_key: str | None = None,
        webhook: dict[str, str] | None = None,
    ) -> Batch:
        """Run each line of an uploaded JSONL file as a job."""
        return self._send(calls.create_batch(file, metadata, idempotency_key, webhook))

    def batch(self, batch: BatchRef) -> Batch:
        return self._send(calls.batch(batch))

    def cancel_batch(self, batch: BatchRef) -> Batch:
        return self._send(calls.cancel_batch(batch))

    def retry_batch(self, batch: BatchRef, idempotency_key: str | None = None) -> Batch:
        """A new batch of the lines that did not succeed."""
        return self._send(calls.retry_batch(batch, idempotency_key))

    def batches(self) -> Iterator[Batch]:
        """Newest first, fetched a page at a time."""
        after = None
        while True:
            page = self._send(calls.batch_page(after))
            yield from page.data
            if not page.has_more:
                return
            after = page.data[-1].id

    def submit_workflow(self, steps: Mapping[str, Any], **options: Unpack[WorkflowOptions]) -> Workflow:
        """Store a workflow, and return at once. `steps` is `Steps`, or their JSON. Each `Path` in them is uploaded."""
        uploaded = calls.options_of(self._uploaded(steps, options.get("idempotency_key")))
        return self._send(calls.submit_workflow(uploaded, **options))

    def run_workflow(self, steps: Mapping[str, Any], **options: Unpack[WorkflowOptions]) -> Workflow:
        return self.wait_workflow(self.submit_workflow(steps, **options))

    def workflow(self, workflow: WorkflowRef) -> Workflow:
        return self._send(calls.workflow(workflow))

    def wait_workflow(self, workflow: WorkflowRef) -> Workflow:
        """The workflow once it has ended, however that was."""
        while not (isinstance(workflow, Workflow) and workflow.ended):
            workflow = self._send(calls.workflow(workflow, wait=LONG_POLL_SECONDS))
        return workflow

    def stream_workflow(self, workflow: WorkflowRef, retry_seconds: float | None = None) -> Iterator[WorkflowEvent]:
        """Its state now, and after each change, up to its end."""
        yield from self._events(EventReader(calls.workflow_path(workflow), WorkflowEvent), retry_seconds)

    def cancel_workflow(self, workflow: WorkflowRef) -> Workflow:
        return self._send(calls.cancel_workflow(workflow))

    def retry_workflow(self, workflow: WorkflowRef, idempotency_key: str | None = None) -> Workflow:
        """A new workflow that runs only what did not succeed in this one."""
        return self._send(calls.retry_workflow(workflow, idempotency_key))

    def delete_workflow(self, workflow: WorkflowRef) -> None:
        """Erase one that has ended, and soon after, its jobs."""
        return self._send(calls.delete_workflow(workflow))

    def workflows(self) -> Iterator[Workflow]:
        """Newest first, without the ids of their jobs."""
        after = None
        while True:
            page = self._send(calls.workflow_page(after))
            yield from page.data
            if not page.has_more:
                return
            after = page.data[-1].id

    def transcript(self, job: JobRef, format: TranscriptFormat = "txt") -> str:
        """A transcription as subtitles or as plain text."""
        return self._send(calls.transcript(job, format))

    def tokenize(self, **body: Any) -> Tokenized:
        """The tokens of a `prompt` or of `messages`, for a `model`."""
        return self._send(calls.tokenize(body))

    def models(self) -> list[Model]:
        return self._send(calls.models())

    def model(self, name: str) -> Model:
        """By its name, an alias or its source."""
        return self._send(calls.model(name))

    def put_model(self, name: str, /, **table: Any) -> Model:
        """Add a model or replace its settings, which are those of its table in the config file."""
        return self._send(calls.put_model(name, table))

    def update_model(self, name: str, /, **settings: Any) -> Model:
        """Change only these. None unsets one, and `engine` and `adapters` change key by key."""
        return self._send(calls.update_model(name, settings))

    def remove_model(self, name: str) -> None:
        """It takes no new jobs, and finishes those that it has."""
        return self._send(calls.remove_model(name))

    def reset_model(self, name: str) -> Model:
        """Go back to the config file's settings."""
        return self._send(calls.reset_model(name))

    def tenants(self) -> list[Tenant]:
        return self._send(calls.tenants())

    def put_tenant(self, name: str, /, **limits: Any) -> Tenant:
        """Replace any earlier change. None lifts a limit, and the rest follow the config file."""
        return self._send(calls.put_tenant(name, limits))

    def update_tenant(self, name: str, /, **limits: Any) -> Tenant:
        """Change only these."""
        return self._send(calls.update_tenant(name, limits))

    def pause(self, model: str) -> Pool:
        """None of the pool's jobs starts until `resume`."""
        return self._send(calls.pause(model))

    def resume(self, model: str) -> Pool:
        return self._send(calls.resume(model))

    def pools(self) -> list[Pool]:
        return self._send(calls.pools())

    def workers(self) -> list[Worker]:
        return self._send(calls.workers())

    def drain(self, worker_id: str) -> Worker:
        return self._send(calls.drain(worker_id))

    def resume_worker(self, worker_id: str) -> Worker:
        """Put a drained worker back to work."""
        return self._send(calls.resume_worker(worker_id))

    def token(
        self,
        *jobs: JobRef,
        scopes: Sequence[Scope] = ("read",),
        ttl_seconds: int = 600,
        all_jobs: bool = False,
        models: Sequence[str] = (),
        max_jobs: int | None = None,
        files: Sequence[str | File] = (),
    ) -> BrowserToken:
        """A short-lived token that lets a web page do only this much. The scope `submit` takes the last three."""
        return self._send(
            calls.token(
                jobs,
                scopes=scopes,
                ttl_seconds=ttl_seconds,
                all_jobs=all_jobs,
                models=models,
                max_jobs=max_jobs,
                files=files,
            )
        )

    def usage(self, days: int = 30, all_tenants: bool = False) -> list[DayOfUsage]:
        return self._send(calls.usage(days, all_tenants))

    def history(
        self, minutes: int = 60, *, model: str | None = None, tenant: str | None = None, all_tenants: bool = False
    ) -> History:
        """Queue depth, waits, throughput, failures and cache hits, for up to a day."""
        return self._send(calls.history(minutes, model, tenant, all_tenants))

    def worker_events(self, *, model: str | None = None, limit: int = 100) -> list[WorkerEvent]:
        """Workers starting, failing, being evicted and stopping, newest first."""
        return self._send(calls.worker_events(model, limit))

    def _uploaded(self, input: Input, key: str | None) -> Input:
        options = calls.options_of(input)
        file_ids = {}
        for path in calls.local_files(options).values():
            if path not in file_ids:
                with Upload(path, None, None) as content:
                    file = self._send(calls.upload(content, "user_data", key))
                file_ids[path] = file.id
        return with_file_ids(options, file_ids) if file_ids else options

    def _events(self, reader: EventReader[AnyEvent], retry_seconds: float | None) -> Iterator[AnyEvent]:
        tries = Tries(self._replicas, retry_seconds)
        while True:
            try:
                with self._http.stream(**reader.request(tries.url)) as response:
                    if response.status_code != httpx.codes.OK:
                        response.read()
                        check(response)
                        return
                    for chunk in response.iter_bytes():
                        tries.succeeded()
                        yield from reader.feed(chunk)
                raise httpx.ReadError("the stream ended early")
            except RETRYABLE as error:
                if reader.finished:
                    return
                time.sleep(tries.pause_after(error))

    def _send(self, call: Call[T], retry_seconds: float | None = None) -> T:
        tries = Tries(self._replicas, retry_seconds)
        while True:
            try:
                response = self._http.request(**call.request(tries.url, self._timeout))
                check(response)
                return call.answer(response.content)
            except RETRYABLE as error:
                if tries.repeated and call.already_done(error):
                    return call.read(None)
                time.sleep(tries.pause_after(error))
