"""`stoker models`."""

import os
import time
from pathlib import Path
from typing import Annotated

import typer

from stoker import Model, Pool, Stoker, StokerError
from stoker_cli import options
from stoker_cli.app import App
from stoker_cli.fields import typed_settings
from stoker_cli.terminal import notes, out, plain, table, write_json
from stoker_schemas.codec import Json
from stoker_schemas.model_config import ModelConfig

app = App(help="List, add, change and remove models.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The model's name.")]
NoWait = Annotated[bool, typer.Option("--detach", "-d", help="Do not wait for it to load.")]
_SETTINGS_HELP = "Such as slots=8, engine.dtype=float32 or adapters.legal=./legal. NAME= unsets one."

# `stoker up` starts a worker well within this.
_NO_WORKER_SECONDS = 90


@app.default
def list_models(context: typer.Context, as_json: options.AsJson = False, *, connection: options.Connection) -> None:
    """List, add, change and remove models."""
    if context.invoked_subcommand:
        return
    models = connection.client.models()
    if as_json:
        for model in models:
            write_json(model)
        return
    states = {pool.model: pool.state for pool in connection.client.pools()}
    listing = table("NAME", "TASK", "STATE", "SOURCE", "ALIASES", "ADAPTERS", "CHANGED")
    for model in models:
        adapters = (model.config or {}).get("adapters") or (model.limits and model.limits.adapters) or ()
        lists = [", ".join(names) for names in (model.aliases, adapters, model.changed or ())]
        listing.add_row(model.id, model.task, states.get(model.id), *map(plain, (model.source, *lists)))
    out.print(listing)


@app.command()
def add(
    name: Name,
    source: Annotated[str, typer.Argument(help="A Hugging Face name, a folder, a .gguf file or owner/repo:QUANT.")],
    settings: Annotated[list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", help=_SETTINGS_HELP)] = None,
    task: Annotated[
        str | None, typer.Option(help="text, whisper, speech, image, embed or rerank. The default is text.")
    ] = None,
    alias: Annotated[list[str] | None, typer.Option(help="Another name for it. Can be repeated.")] = None,
    detach: NoWait = False,
    *,
    connection: options.Connection,
) -> None:
    """Add a model, or replace its settings, and follow its download and first load."""
    client = connection.client
    from_flags = {"source": source} | ({"task": task} if task else {}) | ({"aliases": alias} if alias else {})
    config = _with_absolute_paths(from_flags | typed_settings(settings or [], ModelConfig.model_json_schema()))
    is_new = name not in (model.id for model in client.models())
    if detach or not is_new:
        client.put_model(name, **config)
        return _follow(client, name, detach)
    # Aliases move last, so that a model that does not load takes no jobs from one that does.
    aliases = config.pop("aliases", None)
    client.put_model(name, **config)
    try:
        _follow(client, name, detach=False)
    except _CannotLoad as error:
        client.remove_model(name)
        raise StokerError(f"{error} It was not added.") from None
    except (StokerError, KeyboardInterrupt):
        for waiting in aliases or ():
            command = f"stoker models alias {waiting} {name}"
            notes.print(plain(f"{name} was added, but the alias {waiting} has not moved to it. To move it: {command}"))
        raise
    if aliases:
        client.update_model(name, aliases=aliases)
    return None


@app.command("set")
def set_settings(
    name: Name,
    settings: Annotated[list[str], typer.Argument(metavar="NAME=VALUE...", help=_SETTINGS_HELP)],
    detach: NoWait = False,
    *,
    connection: options.Connection,
) -> None:
    """Change some of a model's settings, or add or remove an adapter."""
    patch = _with_absolute_paths(typed_settings(settings, ModelConfig.model_json_schema()))
    connection.client.update_model(name, **patch)
    _follow(connection.client, name, detach)


@app.command("alias")
def move_alias(
    alias: Annotated[str, typer.Argument(help="The name that clients use.")],
    name: Name,
    *,
    connection: options.Connection,
) -> None:
    """Point an alias at a model. Jobs that are already accepted stay with the one that it named before."""
    model = connection.client.model(name)
    connection.client.update_model(model.id, aliases=list(dict.fromkeys([*model.aliases, alias])))
    notes.print(plain(f"{alias} now names {model.id}."))


@app.command()
def remove(name: Name, *, connection: options.Connection) -> None:
    """Take no new jobs for a model. Those that it has are finished, and its files stay on disk."""
    connection.client.remove_model(name)
    left = sum(pool.queued + pool.running for pool in connection.client.pools() if pool.model == name)
    notes.print(f"Removed {name}." + (f" Jobs that it has yet to finish: {left}" if left else ""))


@app.command()
def reset(name: Name, *, connection: options.Connection) -> None:
    """Go back to what the config file says of a model."""
    connection.client.reset_model(name)
    notes.print(f"{name} follows the config file again.")


class _CannotLoad(StokerError):
    pass


def _with_absolute_paths(table: Json) -> Json:
    def locate(source: object) -> object:
        if isinstance(source, str) and (source.startswith((".", "~")) or os.path.lexists(source)):
            return str(Path(source).expanduser().resolve())
        return source

    if "source" in table:
        table["source"] = locate(table["source"])
    if isinstance(table.get("adapters"), dict):
        table["adapters"] = {name: locate(source) for name, source in table["adapters"].items()}
    return table


def _follow(client: Stoker, name: str, detach: bool) -> None:
    """Show each step until a worker has the model's present settings. Raises if it cannot load them."""
    shown, seen_at = "", time.monotonic()
    with notes.status("") as status:
        while not detach:
            model = client.model(name)
            pool = next(pool for pool in client.pools() if pool.model == name)
            if model.loaded:
                return _report_loaded(model)
            if pool.error:
                raise _CannotLoad(f"{name} cannot be loaded: {pool.error}")
            if step := _step(client, pool):
                seen_at = time.monotonic()
            elif pool.state == "paused" or not pool.desired_workers or time.monotonic() > seen_at + _NO_WORKER_SECONDS:
                break
            step = plain(f"{name}: {step or 'waiting for a worker'}")
            status.update(step)
            if step != shown and not notes.is_terminal:
                notes.print(shown := step)
            time.sleep(0.3)
    notes.print(f"The settings of {name} are stored. Its next worker will load them.")
    return None


def _step(client: Stoker, pool: Pool) -> str | None:
    workers = [worker for worker in client.workers() if worker.model == pool.model and not worker.parked]
    return next((worker.detail for worker in workers if worker.detail), pool.detail or (workers and "loading") or None)


def _report_loaded(model: Model) -> None:
    if errors := model.limits and model.limits.adapter_errors:
        lines = [f"Adapter {adapter!r} cannot be used. {reason}" for adapter, reason in errors.items()]
        removal = " ".join(f"adapters.{adapter}=" for adapter in errors)
        raise StokerError(
            "\n".join([*lines, f"The model serves without it. To drop it: stoker models set {model.id} {removal}"])
        )
    notes.print(f"{model.id} is ready.")
