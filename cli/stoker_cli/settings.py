"""The settings of a command that runs on the server's side."""

import importlib.util
from pathlib import Path
from typing import Annotated, Any

import typer

from stoker_cli.stack.folder import DataFolder
from stoker_schemas.config import Settings
from stoker_schemas.config_loader import ConfigError, load_settings

Config = Annotated[
    Path | None,
    typer.Option(metavar="FILE", envvar="STOKER_CONFIG", help="Settings. The default is ./stoker.toml, if it exists."),
]


def default_config() -> Path | None:
    return file if (file := Path("stoker.toml")).is_file() else None


def require_server_extra() -> None:
    if not all(map(importlib.util.find_spec, ("celery", "fastapi", "psycopg"))):
        raise ConfigError('This is a client-only install. To run the service, install it with the "server" extra.')


def server_settings(config: Path | None, data: Path | None, **overrides: Any) -> Settings:
    require_server_extra()
    from stoker_store.runtime.logs import set_up_logging

    if data:
        stack = DataFolder(data).running()
        config = config or (Path(stack["config"]) if stack["config"] else None)
        overrides |= {name: value for name, value in stack.items() if name in Settings.model_fields}
    else:
        config = config or default_config()
    settings = load_settings(config, **overrides)
    set_up_logging(settings)
    return settings
