"""`stoker transcribe`."""

import contextlib
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from stoker import Job, Stoker
from stoker.uploads import replacing
from stoker_cli import options
from stoker_cli.app import App
from stoker_cli.terminal import write
from stoker_cli.views.bar import Bar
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
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="Audio, or video with a sound track.")],
    format: Annotated[
        Format | None, typer.Option("--format", "-f", help="The default is the ending of --output, or txt.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", dir_okay=False, help="Write to this file.")] = None,
    language: Annotated[str | None, typer.Option("--language", "-l", help="Detected if not given.")] = None,
    translate: Annotated[bool, typer.Option("--translate", help="Write English, whatever is spoken.")] = False,
    words: Annotated[bool, typer.Option("--words", help="Time each word. Slower; subtitles fit better.")] = False,
    prompt: Annotated[str | None, typer.Option(help="Text whose spelling and style to follow.")] = None,
    hotword: Annotated[list[str] | None, typer.Option(help="A name or term to expect. Repeatable.")] = None,
    beams: Annotated[int | None, typer.Option(help="Search with this many beams.")] = None,
    *,
    flags: options.KindSubmission,
) -> None:
    """Transcribe a recording. Ctrl-C cancels the job, and keeps what is finished."""
    if flags.detach and (format or output):
        raise typer.BadParameter("A detached job is not waited for, so no transcript is written.")
    if flags.as_json and format and not output:
        raise typer.BadParameter("With --json, the transcript needs --output.", param_hint="--format")
    output = output and options.writable(output, file)
    format = format or Format.__members__.get(output.suffix[1:].lower() if output else "", Format.txt)
    input = flags.input(
        language=language,
        task="translate" if translate else None,
        word_timestamps=words or None,
        initial_prompt=prompt,
        hotwords=hotword or None,
        num_beams=beams,
    )
    input["file_id"] = _upload(flags.client, file)
    job = flags.submit("whisper", input, flags.model)
    if not output and format is Format.txt:
        flags.deliver(job, WhisperView())
        return
    try:
        job = flags.deliver(job, RecordingBar())
    except typer.Exit:
        _save(flags.client.get(job), format, output)
        raise
    _save(job, format, output)


def _upload(client: Stoker, file: Path) -> str:
    with contextlib.closing(Bar("Uploading")) as bar:
        return client.upload(file, on_progress=lambda sent, size: bar.show(sent, size, f"{sent / 1e6:.0f} MB")).id


def _save(job: Job, format: Format, output: Path | None) -> None:
    if not isinstance(job.result, WhisperResult):
        return
    text = render(job.result, format.value)
    if output is None:
        write(text)
        return
    with replacing(output) as target:
        target.write(text.encode())
