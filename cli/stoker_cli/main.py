"""Puts the commands together."""

import sys
from typing import Annotated

import typer

from stoker import StokerError, Unreachable, __version__
from stoker_cli.app import App
from stoker_cli.commands import (
    backup,
    batch,
    beam,
    doctor,
    embed,
    fleet,
    generate,
    image,
    inspect,
    install,
    jobs,
    keys,
    models,
    rerank,
    servers,
    speak,
    tenants,
    transcribe,
    workflow,
)
from stoker_cli.commands import run as run_command
from stoker_cli.terminal import plain
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.errors import Failure

app = App(no_args_is_help=True, pretty_exceptions_enable=False)
for module in (servers, install, backup, doctor):
    app.add_typer(module.app)
for module in (
    generate,
    beam,
    inspect,
    transcribe,
    speak,
    image,
    embed,
    rerank,
    run_command,
    batch,
    workflow,
    jobs,
    fleet,
):
    app.add_typer(module.app)
app.add_typer(keys.app, name="keys", rich_help_panel="Serve")
app.add_typer(models.app, name="models", rich_help_panel="Fleet")
app.add_typer(tenants.app, name="tenants", rich_help_panel="Fleet")
app.add_typer(tenants.usage_app)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"stoker {__version__}")
        raise typer.Exit


@app.callback()
def _main(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """A job service for AI inference: durable, cancellable, live."""


def run() -> None:
    try:
        app(prog_name="stoker")
    except Unreachable as error:
        sys.exit(f"stoker: {plain(str(error))}. Start it with `stoker up`, or give its address in STOKER_URL.")
    except (ConfigError, StokerError, Failure) as error:
        sys.exit(f"stoker: {plain(str(error))}")
