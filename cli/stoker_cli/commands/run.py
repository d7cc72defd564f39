"""`stoker run`."""

import itertools
import os
from pathlib import Path
from typing import Annotated

import typer

from stoker import Job, Stoker
from stoker_cli import options
from stoker_cli.app import App
from stoker_cli.fields import typed_input
from stoker_cli.terminal import notes
from stoker_cli.views.custom import CustomBar, live_logs, write_result
from stoker_schemas.codec import Json
from stoker_schemas.kinds import RESULT_FILES
from stoker_schemas.places import at, put

app = App()

_FIELDS_HELP = "The model's input. A file is @PATH. Repeat a name for a list, or give JSON."
_OUTPUT_HELP = "A folder for the result's files. The default is a new one, named after the job."


@app.command(rich_help_panel="Submit")
def run(
    model: Annotated[str, typer.Argument(help="A model with task custom.")],
    fields: Annotated[list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", help=_FIELDS_HELP)] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", file_okay=False, help=_OUTPUT_HELP)] = None,
    *,
    flags: options.Submission,
) -> None:
    """Run your own model, save its files, and print its result. With --json, files are saved only with --output."""
    if output and flags.detach:
        raise typer.BadParameter("A detached job is not waited for, so nothing is saved.", param_hint="--output")
    if output:
        _check_writable(output)
    input = typed_input(fields or [], _input_schema(flags.client, model))

    job = flags.submit("custom", input, model)
    if flags.detach or flags.as_json:
        job = flags.deliver(job)
        if output:
            _save_files(flags.client, job, output)
        return
    with live_logs(flags.client, job) as finish_logs:
        job = flags.deliver(job, CustomBar(before_end=finish_logs))
    write_result(_save_files(flags.client, job, output or Path(job.id)))


def _input_schema(client: Stoker, name: str) -> Json | None:
    """For a name that is no custom model's, the API explains at submit."""
    found = [model for model in client.models() if name in (model.id, *model.aliases, model.source)]
    if found and "custom" in found[0].kinds and found[0].input_schema is None:
        notes.print(f"No worker has loaded {name} yet, so each value is read as JSON, or else as text.", style="dim")
    return found[0].input_schema if found else None


def _check_writable(folder: Path) -> None:
    """Now, and not after the work. The folder itself is made when there is a file for it."""
    options.check_folder(next(path for path in (folder, *folder.absolute().parents) if path.exists()))


def _save_files(client: Stoker, job: Job, folder: Path) -> Json:
    """Returns the result, with each file's path in its place."""
    result: Json = job.model_dump()["result"]
    saved: dict[str, Path] = {}
    for place in getattr(job, RESULT_FILES, ()):
        file_id = at(result, place)["file_id"]
        if file_id not in saved:
            _check_writable(folder)
            folder.mkdir(parents=True, exist_ok=True)
            file = client.file(file_id)
            saved[file_id] = _unused(folder / (Path(file.filename).name or file_id))
            client.save(file_id, saved[file_id])
        put(result, place, str(saved[file_id]))
    return result


def _unused(path: Path) -> Path:
    """The model chose the name, so it replaces nothing: it could be the input's."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(candidate for candidate in itertools.chain([path], numbered) if not os.path.lexists(candidate))
