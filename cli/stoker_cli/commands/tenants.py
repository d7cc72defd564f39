"""`stoker tenants` and `stoker usage`."""

from typing import Annotated

import typer

from stoker import Tenant
from stoker_cli import options
from stoker_cli.app import App
from stoker_cli.fields import typed_settings
from stoker_cli.terminal import out, plain, table, write_json
from stoker_schemas.access import TenantConfig

app = App(help="List tenants, and change their limits.")
usage_app = App()

Name = Annotated[str, typer.Argument(metavar="TENANT")]
_LIMITS = ("max_priority", "max_running", "max_queued", "max_sockets", "requests_per_second")


@app.default
def list_tenants(context: typer.Context, as_json: options.AsJson = False, *, connection: options.Connection) -> None:
    """List tenants, and change their limits."""
    if not context.invoked_subcommand:
        _show(connection.client.tenants(), as_json)


@app.command("set")
def set_limits(
    name: Name,
    limits: Annotated[
        list[str], typer.Argument(metavar="NAME=VALUE...", help="Such as max_running=8. NAME= lifts one.")
    ],
    *,
    connection: options.Connection,
) -> None:
    """Change some of a tenant's limits."""
    _show([connection.client.update_tenant(name, **typed_settings(limits, TenantConfig.model_json_schema()))])


@app.command()
def reset(name: Name, *, connection: options.Connection) -> None:
    """Go back to what the config file says of a tenant."""
    _show([connection.client.put_tenant(name)])


@usage_app.command(rich_help_panel="Fleet")
def usage(
    days: Annotated[int, typer.Option(help="Today counts as one.")] = 30,
    all_tenants: Annotated[bool, typer.Option("--all-tenants", help="For an admin.")] = False,
    as_json: options.AsJson = False,
    *,
    connection: options.Connection,
) -> None:
    """The work that was done, by day and model."""
    found = connection.client.usage(days, all_tenants)
    if as_json:
        for day in found:
            write_json(day)
        return
    listing = table("DAY", "TENANT", "MODEL", "JOBS", "PROMPT TOKENS", "OUTPUT TOKENS", "SECONDS", "OTHER")
    for day in found:
        counts = [f"{count:,.0f}" for count in (day.jobs, day.prompt_tokens, day.output_tokens, day.run_seconds)]
        units = ", ".join(f"{amount:,.0f} {unit}" for unit, amount in day.units.items())
        listing.add_row(str(day.day), day.tenant, day.model, *counts, plain(units))
    out.print(listing)


def _show(tenants: list[Tenant], as_json: bool = False) -> None:
    if as_json:
        for tenant in tenants:
            write_json(tenant)
        return
    listing = table("TENANT", "QUEUED", "RUNNING", "LIMITS", "MODELS", "CHANGED")
    for tenant in tenants:
        limits = " ".join(f"{name}={value:.10g}" for name in _LIMITS if (value := getattr(tenant, name)) is not None)
        models = "all" if tenant.models is None else ", ".join(tenant.models) or "none"
        listing.add_row(tenant.name, str(tenant.queued), str(tenant.running), limits, models, ", ".join(tenant.changed))
    out.print(listing)
