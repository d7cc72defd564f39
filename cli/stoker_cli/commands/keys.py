"""`stoker keys`. These talk to Postgres, so they need no key themselves."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from stoker_cli import options
from stoker_cli.app import App
from stoker_cli.settings import Config, server_settings
from stoker_cli.terminal import notes, out, table
from stoker_schemas.access import NAME, Role
from stoker_schemas.config_loader import ConfigError

if TYPE_CHECKING:
    from stoker_store.keys import Keys

T = TypeVar("T")

app = App(help="Create, list and revoke API keys.", no_args_is_help=True)


@app.command()
def create(
    tenant: Annotated[str, typer.Option(metavar="NAME", help="Whose jobs and files the key may use.")],
    admin: Annotated[bool, typer.Option("--admin", help="It may also change models, tenants and workers.")] = False,
    metrics: Annotated[bool, typer.Option("--metrics", help="It may only read /metrics and /v1/pools.")] = False,
    config: Config = None,
    data: options.Data = None,
) -> None:
    """Make a key and print it, this once. From the first key on, every caller needs one."""
    if not re.fullmatch(NAME, tenant):
        raise typer.BadParameter("Use up to 64 letters, digits, dots, dashes and underscores.", param_hint="--tenant")
    if admin and metrics:
        raise typer.BadParameter("A key has one role: give --admin or --metrics.")
    role = Role.ADMIN if admin else Role.METRICS if metrics else Role.TENANT
    print(_with_keys(config, data, lambda keys: keys.create(tenant, role)))


@app.command("list")
def list_keys(config: Config = None, data: options.Data = None) -> None:
    """List the keys. Each one starts with its id."""
    listing = table("ID", "TENANT", "ROLE", "CREATED", "REVOKED")
    for key in _with_keys(config, data, lambda keys: keys.all()):
        listing.add_row(key.id, key.tenant, key.role, _minute(key.created_at), _minute(key.revoked_at))
    out.print(listing)


@app.command()
def revoke(
    key: Annotated[str, typer.Argument(help="A key, or its id.")], config: Config = None, data: options.Data = None
) -> None:
    """End a key, its browser tokens and its open streams, within a second."""
    if not _with_keys(config, data, lambda keys: keys.revoke(key)):
        raise ConfigError("There is no such key. `stoker keys list` shows their ids.")
    notes.print("Revoked.")


def _minute(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M}" if moment else ""


def _with_keys(config: Path | None, data: Path | None, action: Callable[["Keys"], Awaitable[T]]) -> T:
    settings = server_settings(config, data)
    from stoker_store.keys import Keys
    from stoker_store.postgres.database import Database
    from stoker_store.store import required_url

    async def run() -> T:
        async with contextlib.aclosing(Database(required_url(settings, "database_url"))) as database:
            return await action(Keys(database))

    return asyncio.run(run())
