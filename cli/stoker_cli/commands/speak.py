"""`stoker speak`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from stoker_cli import options
from stoker_cli.app import App
from stoker_cli.commands.generate import read_text
from stoker_cli.terminal import write
from stoker_cli.views.speech import SentenceBar, StreamView
from stoker_schemas.speech import MEDIA_TYPES, SpeechResult

app = App()

_FORMATS = {f".{name}": name for name in MEDIA_TYPES} | {".ogg": "opus"}


@app.command(rich_help_panel="Submit")
def speak(
    text: Annotated[str | None, typer.Argument(help="The text, or - to read it from stdin.")] = None,
    file: Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="Read the text from this.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", allow_dash=True, help="A file or folder, or - to stream to a player."),
    ] = None,
    voice: Annotated[str | None, typer.Option(help="One of the model's. The default is its first.")] = None,
    speed: Annotated[float | None, typer.Option(help="Times the voice's own pace.")] = None,
    format: Annotated[
        str | None, typer.Option("--format", "-f", help=f"{', '.join(MEDIA_TYPES)}. The default is --output's, or wav.")
    ] = None,
    *,
    flags: options.KindSubmission,
) -> None:
    """Speak a text of any length into a sound file. Ctrl-C cancels the job."""
    if (text is None) == (file is None):
        raise typer.BadParameter("Give either a text or --file.")
    if flags.detach and output:
        raise typer.BadParameter("A detached job is not waited for, so no sound is written.")
    source = file or (options.DASH if text == "-" else None)
    input = flags.input(text=read_text(source) if source else text, voice=voice, speed=speed, format=format)
    if output == options.DASH:
        if flags.as_json or sys.stdout.isatty():
            raise typer.BadParameter("- takes a pipe or file as stdout, and no --json.", param_hint="--output")
        flags.deliver(flags.submit("speech", input | {"chunks": True}, flags.model), StreamView(flags.client))
        return
    target = output or (None if flags.detach or flags.as_json else Path())
    if target:
        _prepare(target, source or options.DASH, input)
    job = flags.deliver(flags.submit("speech", input, flags.model), SentenceBar())
    if target and isinstance(job.result, SpeechResult) and job.result.audio:
        target = target / f"{job.id}.{input.get('format', 'wav')}" if target.is_dir() else target
        flags.client.save(job.result.audio.file_id, target)
        if not flags.as_json:
            write(f"{target}\n")


def _prepare(target: Path, source: Path, input: dict[str, Any]) -> None:
    """Takes the format from the file's name, and finds out now that nothing can be saved there."""
    options.writable(target / "sound" if target.is_dir() else target, source)
    if target.is_dir():
        return
    if (format := _FORMATS.get(target.suffix.lower())) is None and "format" not in input:
        reason = f"{target} is not a folder, and does not end in one of {', '.join(_FORMATS)}."
        raise typer.BadParameter(reason, param_hint="--output")
    if format and input.setdefault("format", format) != format:
        raise typer.BadParameter(f"{target.name} is no name for a {input['format']} file.", param_hint="--output")
