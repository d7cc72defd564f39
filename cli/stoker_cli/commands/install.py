"""`stoker install`."""

import logging
from typing import Annotated, Literal

import typer

from stoker_cli.app import App
from stoker_cli.settings import require_server_extra

app = App()


@app.command(rich_help_panel="Serve")
def install(
    engine: Annotated[
        Literal["cpu", "gpu"] | None, typer.Option(help="Which build. The default fits this machine.")
    ] = None,
) -> None:
    """Install vLLM and PyTorch into Stoker's environment, or bring them to this release's versions."""
    require_server_extra()
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    from stoker_cli.stack.engine import BUILDS, build_for_this_machine, install_engine

    install_engine(BUILDS[engine] if engine else build_for_this_machine())
