"""Follows one job in the terminal."""

import contextlib
import threading
from collections.abc import Callable, Iterator

import typer

from stoker import Job, Status, Stoker, StokerError
from stoker_cli.terminal import notes, plain, write_json
from stoker_cli.views import VIEWS
from stoker_cli.views.base import View
from stoker_schemas.codec import Json

INTERRUPTED = 130
"""The exit status after Ctrl-C."""
# Once a job is stored, it is worth waiting out a restart of the API.
PATIENCE_SECONDS = 60
_REASONS = {
    "busy": "every slot is taken",
    "no_workers": "no worker is running yet",
    "loading": "the model is loading",
    "workers_failing": "the model fails to load",
    "model_removed": "the model has been removed from the config",
    "paused": "the pool is paused",
    "waiting_for_memory": "other models hold the memory that this one needs",
    "waiting_for_time": "its start time has not come",
    "waiting_for_parent": "it waits for another job",
    "waiting_for_file": "its file is being fetched",
    "tenant_limit": "your tenant runs as many jobs as it may",
}


def deliver(client: Stoker, job: Job, detach: bool, as_json: bool, view: View | None = None) -> Job:
    """What every submitting command does with its new job. Exits unless the job succeeds."""
    if detach:
        if as_json:
            write_json(job)
        else:
            print(job.id)
        raise typer.Exit
    try:
        job = follow(client, job, View() if as_json else view)
        failure_status = 1
    except KeyboardInterrupt:
        job = client.cancel(job)
        failure_status = INTERRUPTED
    if as_json:
        write_json(job)
    report(job, failure_status)
    return job


def follow(client: Stoker, job: Job, view: View | None = None) -> Job:
    view = view or VIEWS.get(job.kind, View)()
    result: Json | None = None
    with contextlib.closing(view), _showing_queue_place(client, job) as stop_showing_place:
        for event in client.stream(job, retry_seconds=PATIENCE_SECONDS):
            if event.type != "queued":
                stop_showing_place()
            result = event.fold(result)
            if result is not None or event.data.get("progress"):
                view.update(result or {}, event.data.get("progress"))
            job = event.job or job
        view.finish(job)
    return job


def report(job: Job, failure_status: int = 1) -> None:
    for warning in job.warnings:
        notes.print(f"Warning: {plain(warning.message)}", style="yellow")
    if job.status != Status.SUCCEEDED:
        ending = f": {plain(job.error.message)}" if job.error else "."
        notes.print(f"Job {job.id} {job.status}{ending}", style="red")
        raise typer.Exit(failure_status)


@contextlib.contextmanager
def _showing_queue_place(client: Stoker, job: Job) -> Iterator[Callable[[], None]]:
    over = threading.Event()
    line = notes.status("Queued")

    def poll() -> None:
        last_reason = None
        while not over.wait(1):
            with contextlib.suppress(StokerError):
                if (place := client.get(job).queue) and not over.is_set():
                    text = f"Queued at position {place.position}" if place.position else "Waiting"
                    text += f": {_REASONS.get(place.reason, place.reason)}"
                    text += f", about {place.eta_seconds:.0f} s to go" if place.eta_seconds else ""
                    if notes.is_terminal:
                        line.update(text)
                    elif last_reason != place.reason:
                        notes.print(text)
                    if place.reason == "workers_failing" and place.reason != last_reason:
                        _say_why_it_fails(client, job.model)
                    last_reason = place.reason

    def end() -> None:
        if not over.is_set():
            over.set()
            line.stop()

    if job.status == Status.QUEUED:
        line.start()
        threading.Thread(target=poll, daemon=True).start()
    try:
        yield end
    finally:
        end()


def _say_why_it_fails(client: Stoker, model: str) -> None:
    """The job itself fails only after minutes, in case the cause is put right."""
    for pool in client.pools():
        if pool.model == model and pool.error:
            notes.print(plain(pool.error), style="yellow")
