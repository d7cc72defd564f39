"""Commands that run the service."""

from pathlib import Path
from typing import Annotated

import typer

from stoker_cli import options
from stoker_cli.app import App
from stoker_cli.settings import Config, default_config, server_settings
from stoker_cli.signals import stop_on_hangup
from stoker_cli.stack.folder import DataFolder

app = App()

Host = Annotated[str | None, typer.Option(help="Where the API listens. The default is 127.0.0.1.")]
Port = Annotated[int | None, typer.Option(help="The API's port. The default is 8000.")]


@app.command(rich_help_panel="Serve")
def up(
    data: Annotated[Path, typer.Option(metavar="DIR", help="Where jobs and files are kept.")] = Path(".stoker"),
    config: Config = None,
    host: Host = None,
    port: Port = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Install the engine without asking.")] = False,
) -> None:
    """Run the whole service on this machine: Postgres, Redis, the API and workers."""
    config = config or default_config()
    settings = server_settings(config, None, host=host, port=port)
    from stoker_cli.stack.stack import run_stack

    stop_on_hangup()
    run_stack(settings, DataFolder(data), config, yes)


@app.command(rich_help_panel="Serve")
def api(config: Config = None, data: options.Data = None, host: Host = None, port: Port = None) -> None:
    """Run one API replica, with its keeper."""
    settings = server_settings(config, data, host=host, port=port)
    from stoker_api.server import serve

    stop_on_hangup()
    serve(settings)


@app.command(rich_help_panel="Serve")
def worker(
    model: Annotated[str, typer.Option(metavar="NAME", help="The configured model to serve.")],
    config: Config = None,
    data: options.Data = None,
    health_port: Annotated[int | None, typer.Option(help="Serve /readyz, which is 200 once the model is warm.")] = None,
    budget_gib: Annotated[float | None, typer.Option(hidden=True)] = None,
    worker_id: Annotated[str | None, typer.Option(hidden=True, help="From `stoker up`, like the next two.")] = None,
    may_sleep: Annotated[bool, typer.Option("--may-sleep", hidden=True)] = False,
    download_only: Annotated[bool, typer.Option("--download-only", hidden=True)] = False,
    # An earlier release's `stoker up` passes this in place of --budget-gib.
    gpu_share: Annotated[float | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run one worker. SIGTERM drains it, and a second one hands its jobs over at once."""
    settings = server_settings(config, data)
    from stoker_workers.core.orders import Launch
    from stoker_workers.core.worker import serve

    if gpu_share and model in settings.models:
        settings.models[model].engine.setdefault("gpu_memory_utilization", gpu_share)
    stop_on_hangup()
    launch = Launch(
        id=worker_id,
        budget_gib=budget_gib,
        supervised=worker_id is not None,
        may_sleep=may_sleep,
        download_only=download_only,
    )
    serve(settings, model, health_port, launch)


@app.command(rich_help_panel="Serve")
def migrate(config: Config = None, data: options.Data = None) -> None:
    """Bring the database's schema up to date."""
    settings = server_settings(config, data)
    import stoker_migrations
    from stoker_store.store import required_url

    before, after = stoker_migrations.migrate(required_url(settings, "database_url"))
    print(f"Migrated from revision {before} to {after}." if after != before else f"Already at revision {after}.")
