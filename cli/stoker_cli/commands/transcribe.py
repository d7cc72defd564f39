"""`stoker transcribe`."""

from collections.abc import Iterator
from enum import StrEnum
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any

import typer

from stoker import ApiError, Job, Status, Stoker, StokerError, Unreachable
from stoker.uploads import replacing
from stoker_cli import options
from stoker_cli.app import App
from stoker_cli.following import INTERRUPTED, PATIENCE_SECONDS, follow
from stoker_cli.recordings import Recording, find_recordings, transcript_paths
from stoker_cli.terminal import notes, plain, write, write_json
from stoker_cli.views.whisper import RecordingBar, WhisperView
from stoker_schemas.transcripts import render
from stoker_schemas.whisper import WhisperResult

app = App()


class Format(StrEnum):
    txt = "txt"
    srt = "srt"
    vtt = "vtt"


@app.command(rich_help_panel="Submit")
def transcribe(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Audio or video: files, folders, addresses, or - for stdin.")
    ],
    format: Annotated[
        Format | None, typer.Option("--format", "-f", help="The default is the ending of --output, or txt.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", allow_dash=True, help="Write to this file, or for several, into this folder."),
    ] = None,
    language: Annotated[str | None, typer.Option("--language", "-l", help="Detected if not given.")] = None,
    translate: Annotated[bool, typer.Option("--translate", help="Write English, whatever is spoken.")] = False,
    words: Annotated[bool, typer.Option("--words", help="Time each word. Slower; subtitles fit better.")] = False,
    prompt: Annotated[str | None, typer.Option(help="Text whose spelling and style to follow.")] = None,
    hotword: Annotated[list[str] | None, typer.Option(help="A name or term to expect. Repeatable.")] = None,
    beams: Annotated[int | None, typer.Option(help="Search with this many beams.")] = None,
    multilingual: Annotated[bool, typer.Option("--multilingual", help="Follow changes of language.")] = False,
    track: Annotated[int | None, typer.Option(help="The audio track to hear, from 1.")] = None,
    split_channels: Annotated[bool, typer.Option("--split-channels", help="Hear each channel alone.")] = False,
    *,
    flags: options.KindSubmission,
) -> None:
    """Transcribe recordings. Several get a transcript beside each. Ctrl-C cancels, and keeps what is finished."""
    if flags.detach and (format or output):
        raise typer.BadParameter("A detached job is not waited for, so no transcript is written.")
    recordings = find_recordings(files)
    input = flags.input(
        language=language,
        task="translate" if translate else None,
        word_timestamps=words or None,
        initial_prompt=prompt,
        hotwords=hotword or None,
        num_beams=beams,
        multilingual=multilingual or None,
        track=track,
        channels="split" if split_channels else None,
    )
    if len(files) > 1 or Path(files[0]).is_dir() or (output and output.is_dir()):
        _transcribe_all(recordings, input, format or Format.txt, output, flags)
        return
    output = None if output == options.DASH else output and options.writable(output, Path(files[0]))
    if flags.as_json and format and not output:
        raise typer.BadParameter("With --json, the transcript needs --output.", param_hint="--format")
    format = format or Format.__members__.get(output.suffix[1:].lower() if output else "", Format.txt)
    job = flags.submit("whisper", input | {"file_id": recordings[0].file_id(flags.client)}, flags.model)
    if not output and format is Format.txt:
        flags.deliver(job, WhisperView())
        return
    try:
        job = flags.deliver(job, RecordingBar())
    except typer.Exit:
        _save(flags.client.get(job), format, output)
        raise
    _save(job, format, output)


def _transcribe_all(
    recordings: list[Recording],
    input: dict[str, Any],
    format: Format,
    folder: Path | None,
    flags: options.KindSubmission,
) -> None:
    """One that fails does not stop the others."""
    paths = [] if flags.detach else transcript_paths(recordings, format.value, folder)
    targets = dict(zip(recordings, paths, strict=False))
    client, succeeded = flags.connect(PATIENCE_SECONDS), 0
    jobs: dict[Recording, Job] = {}
    try:
        for recording, job in _submitted(client, recordings, input, flags):
            jobs[recording] = job
            if flags.detach and flags.as_json:
                write_json(job)
            elif flags.detach:
                print(job.id, flush=True)
        for recording in () if flags.detach else jobs:
            job = follow(client, jobs[recording], RecordingBar())
            _save(job, format, targets[recording])
            if flags.as_json:
                write_json(job)
            elif job.result:
                write(f"{targets[recording]}\n")
            succeeded += _report(recording, job)
    except KeyboardInterrupt:
        # The last first, so that none starts in the place of one that was stopped.
        stopped = {recording: client.cancel(job) for recording, job in reversed(jobs.items())}
        for recording in () if flags.detach else stopped:
            _save(stopped[recording], format, targets[recording])
        raise typer.Exit(INTERRUPTED) from None
    if failed := len(recordings) - (len(jobs) if flags.detach else succeeded):
        notes.print(f"{failed} of {len(recordings)} failed.", style="red")
        raise typer.Exit(1)


def _submitted(
    client: Stoker, recordings: list[Recording], input: dict[str, Any], flags: options.KindSubmission
) -> Iterator[tuple[Recording, Job]]:
    """Skips a file that is refused, and stops at a refusal that the rest would get too."""
    has_jobs = False
    for recording in recordings:
        try:
            job = flags.submit("whisper", input | {"file_id": recording.file_id(client)}, flags.model)
        except StokerError as error:
            is_general = _is_general(error)
            if is_general and not has_jobs:
                raise
            notes.print(plain(f"{recording.source}: {error}"), style="red")
            if is_general:
                notes.print("No more files are sent.", style="red")
                return
        else:
            has_jobs = True
            yield recording, job


def _is_general(error: StokerError) -> bool:
    if isinstance(error, ApiError):
        return error.status != HTTPStatus.REQUEST_ENTITY_TOO_LARGE and error.param not in ("file", "input.file_id")
    return isinstance(error, Unreachable)


def _report(recording: Recording, job: Job) -> bool:
    for warning in job.warnings:
        notes.print(plain(f"{recording.source}: {warning.message}"), style="yellow")
    if job.status != Status.SUCCEEDED:
        notes.print(plain(f"{recording.source}: {job.error.message if job.error else job.status}"), style="red")
    return job.status == Status.SUCCEEDED


def _save(job: Job, format: Format, output: Path | None) -> None:
    if not isinstance(job.result, WhisperResult):
        return
    text = render(job.result, format.value)
    if output is None:
        write(text)
        return
    with replacing(output) as target:
        target.write(text.encode())
