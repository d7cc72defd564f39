"""`stoker workers` and `stoker drain`."""

import contextlib
import time
from typing import Annotated

import typer
from rich.console import Group
from rich.live import Live

from stoker import Stoker
from stoker_cli import options
from stoker_cli.app import App
from stoker_cli.terminal import notes, out, plain, table, write_json

app = App()

_COLOURS = {"ready": "green", "busy": "cyan", "loading": "yellow", "failing": "red", "draining": "yellow"}


@app.command(rich_help_panel="Fleet")
def workers(
    once: Annotated[bool, typer.Option("--once", help="Print the table and exit, as it does in a pipe.")] = False,
    as_json: options.AsJson = False,
    *,
    connection: options.Connection,
) -> None:
    """A live table of pools and workers. Ctrl-C ends it."""
    client = connection.client
    if as_json:
        for worker in client.workers():
            write_json(worker)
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
    """Empty workers without costing a job anything. They stay parked until they are stopped."""
    client = connection.client
    for worker_id in worker_ids:
        client.drain(worker_id)
    if detach:
        return
    with notes.status("Draining"):
        while any(w.running or w.state in ("ready", "busy") for w in client.workers() if w.id in worker_ids):
            time.sleep(0.5)
    notes.print("Drained.")


def _tables(client: Stoker) -> Group:
    pools = table("POOL", "STATE", "QUEUED", "RUNNING", "WORKERS", "DESIRED", "")
    for pool in client.pools():
        counts = map(str, (pool.queued, pool.running, pool.workers, pool.desired_workers))
        pools.add_row(pool.model, pool.state, *counts, plain(pool.error or ""), style=_COLOURS.get(pool.state))
    members = table("WORKER", "STATE", "SLOTS", "KV", "REVISION", "HOST", "")
    for w in client.workers():
        state = "parked" if w.parked and w.state == "draining" and not w.running else w.state
        kv = f"{w.engine['kv_usage']:.0%}" if "kv_usage" in w.engine else ""
        cells = (f"{w.running}/{w.slots}", kv, (w.model_revision or "")[:8], f"{w.host}:{w.pid}", w.detail or "")
        members.add_row(w.id, state, *map(plain, cells), style=_COLOURS.get(state))
    return Group(pools, "", members)
