"""`stoker doctor`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from stoker_cli import options
from stoker_cli.app import App
from stoker_cli.settings import Config, server_settings
from stoker_cli.terminal import out, plain, table

if TYPE_CHECKING:
    from stoker_cli.doctor.report import Report

app = App()


@app.command(rich_help_panel="Serve")
def doctor(
    config: Config = None,
    data: options.Data = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the checks as JSON.")] = False,
) -> None:
    """Check that this machine can run the configured models, and show each one's share of memory."""
    settings = server_settings(config, data)
    from stoker_cli.doctor.report import examine

    report = examine(settings, data or Path(".stoker"), running=data is not None)
    if as_json:
        print(json.dumps(report.to_json(), indent=2))
    else:
        _show(report)
    raise typer.Exit(0 if report.ok else 1)


def _show(report: "Report") -> None:
    checks = table("CHECK", "RESULT", "DETAIL")
    for check in report.checks:
        result = Text("ok", "green") if check.ok else Text("FAILED", "bold red")
        checks.add_row(check.name, result, plain(check.detail if check.ok else f"{check.detail}\nFix: {check.fix}"))
    shares = table("MODEL", "SOURCE", "GPUS", "NEEDS GIB", "GETS GIB", "NEED BY PART")
    for share in report.shares:
        need = f"{share.need_gib:.1f}" if share.need_gib else "-"
        budget = "-" if share.budget_gib is None else f"{share.budget_gib:.1f}"
        shares.add_row(share.model, plain(share.source), ",".join(share.gpus) or "-", need, budget, share.parts)
    out.print(checks, "", shares)
