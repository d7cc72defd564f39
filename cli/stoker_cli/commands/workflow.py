"""`stoker workflow`."""

import contextlib
import json
from pathlib import Path
from typing import Annotated, Any

import typer

from stoker import Status, Stoker, Workflow
from stoker.steps import as_json as options_as_json
from stoker_cli import options
from stoker_cli.app import App
from stoker_cli.commands.generate import read_text
from stoker_cli.following import INTERRUPTED, PATIENCE_SECONDS
from stoker_cli.terminal import notes, write_json
from stoker_cli.views.workflow import WorkflowView

app = App()

_FILE = "$file"


@app.command(rich_help_panel="Submit")
def workflow(
    file: Annotated[str, typer.Argument(metavar="FILE|ID", help="A workflow as JSON, - for stdin, or the id of one.")],
    cancel: Annotated[bool, typer.Option("--cancel", help="With an id: stop it.")] = False,
    retry: Annotated[bool, typer.Option("--retry", help="With an id: run what did not succeed again.")] = False,
    start_at: options.StartAt = None,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Print its id and return at once.")] = False,
    as_json: options.AsJson = False,
    *,
    connection: options.Connection,
) -> None:
    """Run a workflow, and show its steps live. Ctrl-C leaves it running."""
    client = connection.client
    is_id = file.startswith("workflow_") and not Path(file).exists()
    if (cancel or retry) and not is_id:
        raise typer.BadParameter("--cancel and --retry take a workflow's id.")
    if cancel and retry:
        raise typer.BadParameter("Cannot be combined with --retry.", param_hint="--cancel")
    if start_at and is_id:
        raise typer.BadParameter("Takes a file, and not a workflow's id.", param_hint="--start-at")
    if cancel:
        flow = client.cancel_workflow(file)
    elif retry:
        flow = client.retry_workflow(file)
    elif is_id:
        flow = client.workflow(file)
    else:
        body = _read(Path(file)) | (options_as_json({"start_at": start_at}) if start_at else {})
        flow = client.submit_workflow(body.pop("steps"), **body)
    if not detach:
        flow = _follow(client, flow, quiet=as_json)
    if as_json:
        write_json(flow)
    elif detach:
        print(flow.id)
    if not detach and flow.status != Status.SUCCEEDED:
        notes.print(f"`stoker workflow {flow.id} --retry` runs what did not succeed again.")
        raise typer.Exit(1)


def _read(file: Path) -> dict[str, Any]:
    def with_paths(value: dict[str, Any]) -> Any:
        is_file = value.keys() == {_FILE} and isinstance(value[_FILE], str)
        return file.parent / value[_FILE] if is_file else value

    if not (file == options.DASH or file.is_file()):
        raise typer.BadParameter(f"There is no file {file}.")
    try:
        body = json.loads(read_text(file), object_hook=with_paths)
    except ValueError as error:
        raise typer.BadParameter(f"{file} is not JSON: {error}.") from None
    if not (isinstance(body, dict) and isinstance(body.get("steps"), dict)):
        raise typer.BadParameter(f'{file} must be an object with "steps", which has each step by its name.')
    return body


def _follow(client: Stoker, flow: Workflow, quiet: bool) -> Workflow:
    try:
        with contextlib.closing(WorkflowView()) as view:
            for event in client.stream_workflow(flow, retry_seconds=PATIENCE_SECONDS):
                view.update(flow := event.data)
    except KeyboardInterrupt:
        notes.print(f"It goes on. `stoker workflow {flow.id}` follows it again, and --cancel stops it.")
        raise typer.Exit(INTERRUPTED) from None
    if not quiet:
        view.finish(flow)
    return flow
