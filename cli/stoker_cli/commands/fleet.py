"""`stoker workers`, `drain`, `pause` and `resume`."""

import contextlib
import time
from typing import Annotated

import typer
from rich.console import Group
from rich.live import Live
from rich.table import Table

from stoker import Stoker, Worker
from stoker_cli import options
from stoker_cli.app import App
from stoker_cli.terminal import notes, out, plain, table, write_json

app = App()

_COLOURS = {
    "ready": "green",
    "busy": "cyan",
    "loading": "yellow",
    "failing": "red",
    "removed": "red",
    "draining": "yellow",
    "paused": "yellow",
    "waiting_for_memory": "yellow",
}


@app.command(rich_help_panel="Fleet")
def workers(
    once: Annotated[bool, typer.Option("--once", help="Print the table and exit, as it does in a pipe.")] = False,
    events: Annotated[bool, typer.Option("--events", help="Print what has happened to workers instead.")] = False,
    as_json: options.AsJson = False,
    *,
    connection: options.Connection,
) -> None:
    """A live table of pools and workers. Ctrl-C ends it."""
    client = connection.client
    if as_json:
        for row in client.worker_events() if events else client.workers():
            write_json(row)
    elif events:
        out.print(_events(client))
    elif once or not out.is_terminal:
        out.print(_tables(client))
    else:
        with contextlib.suppress(KeyboardInterrupt), Live(_tables(client), console=out, auto_refresh=False) as live:
            while True:
                live.update(_tables(client), refresh=True)
                time.sleep(1)


@app.command(rich_help_panel="Fleet")
def drain(
    worker_ids: Annotated[list[str], typer.Argument(metavar="WORKER...", help="Ids from `stoker workers`.")],
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Do not wait for their jobs to leave.")] = False,
    *,
    connection: options.Connection,
) -> None:
    """Empty workers without costing a job anything. They stay parked until they are resumed or stopped."""
    client = connection.client
    for worker_id in worker_ids:
        client.drain(worker_id)
    if detach:
        return
    with notes.status("Draining"):
        while not all(_is_drained(worker) for worker in client.workers() if worker.id in worker_ids):
            time.sleep(0.5)
    notes.print("Drained.")


@app.command(rich_help_panel="Fleet")
def pause(models: Annotated[list[str], typer.Argument(metavar="MODEL...")], *, connection: options.Connection) -> None:
    """Start no more of a pool's jobs. Running jobs finish, and new ones wait."""
    for model in models:
        pool = connection.client.pause(model)
        notes.print(f"Paused {pool.model}, with {pool.running} running and {pool.queued} queued.")


@app.command(rich_help_panel="Fleet")
def resume(
    names: Annotated[list[str], typer.Argument(metavar="MODEL_OR_WORKER...")], *, connection: options.Connection
) -> None:
    """Resume a paused pool, or a drained worker."""
    client = connection.client
    worker_ids = {worker.id for worker in client.workers()}
    for name in names:
        resumed = client.resume_worker(name).id if name in worker_ids else client.resume(name).model
        notes.print(f"Resumed {resumed}.")


def _is_drained(worker: Worker) -> bool:
    return not worker.running and worker.state not in ("ready", "busy")


def _events(client: Stoker) -> Table:
    listing = table("TIME", "WORKER", "EVENT", "")
    for one in reversed(client.worker_events()):
        listing.add_row(f"{one.at.astimezone():%m-%d %H:%M:%S}", one.worker, one.event, plain(one.detail or ""))
    return listing


def _tables(client: Stoker) -> Group:
    pools = table("POOL", "STATE", "QUEUED", "RUNNING", "WORKERS", "DESIRED", "")
    for pool in client.pools():
        pools.add_row(
            pool.model,
            pool.state,
            str(pool.queued),
            str(pool.running),
            str(pool.workers),
            str(pool.desired_workers),
            plain(pool.detail or pool.error or ""),
            style=_COLOURS.get(pool.state),
        )
    members = table("WORKER", "STATE", "SLOTS", "KV", "REVISION", "HOST", "")
    for worker in client.workers():
        state = "parked" if worker.parked and worker.state == "draining" and not worker.running else worker.state
        kv = f"{worker.engine['kv_usage']:.0%}" if "kv_usage" in worker.engine else ""
        members.add_row(
            worker.id,
            state,
            f"{worker.running}/{worker.slots}",
            kv,
            plain((worker.model_revision or "")[:8]),
            plain(f"{worker.host}:{worker.pid}"),
            plain(worker.detail or ""),
            style=_COLOURS.get(state),
        )
    return Group(pools, "", members)
