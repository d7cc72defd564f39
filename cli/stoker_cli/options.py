"""Flags that several commands share."""

import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import IO, Annotated, Any

import typer

from stoker import Job, Stoker
from stoker.uploads import is_stream, replacing
from stoker_cli.app import Flags
from stoker_cli.fields import json_or_text
from stoker_cli.following import deliver
from stoker_cli.stack.folder import DataFolder
from stoker_cli.views.base import View

DASH = Path("-")
"""Stdin or stdout, in place of a file."""

Url = Annotated[
    str | None, typer.Option(envvar="STOKER_URL", help="The API, or several with commas.", show_default=False)
]
Data = Annotated[Path | None, typer.Option(metavar="DIR", help="Use the local stack that runs in this folder.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Detach = Annotated[bool, typer.Option("--detach", "-d", help="Print the job's id and return at once.")]
ModelName = Annotated[str | None, typer.Option("--model", "-m", help="A configured model.")]
Priority = Annotated[int | None, typer.Option(help="-10 to 10. Higher runs first.")]
GroupName = Annotated[str | None, typer.Option("--group", help="Your name for a set of jobs.")]
Deadline = Annotated[float | None, typer.Option(metavar="SECONDS", help="Expire the job after this long.")]
StartAt = Annotated[
    datetime | None,
    typer.Option(
        parser=datetime.fromisoformat, metavar="TIME", help="Wait until then, such as 2030-01-31T22:00, local time."
    ),
]
After = Annotated[list[str] | None, typer.Option(metavar="JOB", help="Wait for this job to succeed. Repeatable.")]
Retention = Annotated[float | None, typer.Option(metavar="SECONDS", help="Keep it for only this long after its end.")]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Any other input option. The value is JSON, or else text."),
]


@dataclass(frozen=True)
class Connection(Flags):
    """For every command that talks to the API."""

    url: Url = None
    data: Data = None

    @cached_property
    def client(self) -> Stoker:
        return self.connect()

    def connect(self, retry_seconds: float = 3) -> Stoker:
        url = DataFolder(self.data).running()["api_url"] if self.data else self.url
        return Stoker(url, retry_seconds=retry_seconds)


@dataclass(frozen=True)
class Submission(Connection):
    """For every command that submits a job."""

    priority: Priority = None
    group: GroupName = None
    deadline: Deadline = None
    start_at: StartAt = None
    after: After = None
    retention: Retention = None
    detach: Detach = False
    as_json: AsJson = False

    def submit(self, kind: str, input: dict[str, Any], model: str | None) -> Job:
        options = {
            "priority": self.priority,
            "group": self.group,
            "deadline_seconds": self.deadline,
            "start_at": self.start_at,
            "after": self.after,
            "retention_seconds": self.retention,
        }
        # A server of an earlier release refuses even a null for an option that it lacks.
        chosen: Any = {name: value for name, value in options.items() if value is not None}
        return self.client.submit(kind, input, model=model, **chosen)

    def deliver(self, job: Job, view: View | None = None) -> Job:
        """Follow the job, or print its id. Exits unless the job succeeds."""
        return deliver(self.client, job, detach=self.detach, as_json=self.as_json, view=view)


@dataclass(frozen=True)
class KindSubmission(Submission):
    """For a command that submits one kind, and has flags of its own for the usual options."""

    settings: Set = None
    model: ModelName = None

    def input(self, **flags: Any) -> dict[str, Any]:
        return job_input(self.settings, **flags)


def check_folder(folder: Path) -> None:
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise typer.BadParameter(f"{folder} is not a folder that you can write to.", param_hint="--output")


def writable(output: Path, source: Path) -> Path:
    """Checked before the work starts, so that no result is left with nowhere to go."""
    if output == DASH or is_stream(output):
        return output
    check_folder((output.resolve() if output.is_symlink() else output).parent)
    if output.exists() and source.exists() and output.samefile(source):
        raise typer.BadParameter("That is the input itself.", param_hint="--output")
    return output


@contextlib.contextmanager
def writing(output: Path) -> Iterator[IO[bytes]]:
    """A file is replaced only once all of it has been written."""
    if output == DASH:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    else:
        with replacing(output) as target:
            yield target


def job_input(settings: list[str] | None, **flags: Any) -> dict[str, Any]:
    """The flags that were given, and then each `--set`."""
    input = {name: value for name, value in flags.items() if value is not None}
    for setting in settings or []:
        name, equals, value = setting.partition("=")
        if not equals:
            raise typer.BadParameter(f"Expected NAME=VALUE (got {setting!r}).", param_hint="--set")
        input[name] = json_or_text(value)
    return input
