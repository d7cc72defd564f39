"""`stoker embed`."""

from pathlib import Path
from typing import Annotated

import typer

from stoker_cli import options
from stoker_cli.app import App
from stoker_cli.commands.generate import read_text

app = App()

Lines = Annotated[
    Path | None,
    typer.Option(exists=True, dir_okay=False, allow_dash=True, help="A file with a text on each line, or - for stdin."),
]
Truncate = Annotated[bool, typer.Option("--truncate", help="Cut texts that are too long for the model.")]


@app.command(rich_help_panel="Submit")
def embed(
    texts: Annotated[list[str] | None, typer.Argument(help="The texts.", show_default=False)] = None,
    lines: Lines = None,
    normalize: Annotated[bool, typer.Option(help="Scale each embedding to length 1.")] = True,
    truncate: Truncate = False,
    *,
    flags: options.KindSubmission,
) -> None:
    """Embed texts, and print each embedding as one line of JSON."""
    input = flags.input(texts=texts_from(texts, lines), normalize=normalize, truncate=truncate)
    job = flags.submit("embed", input, flags.model)
    flags.deliver(job)


def texts_from(texts: list[str] | None, lines: Path | None) -> list[str]:
    if bool(texts) == bool(lines):
        raise typer.BadParameter("Give either texts or --lines.")
    if not lines:
        return [read_text(options.DASH)] if texts == ["-"] else texts or []
    # Blank lines count, so that line N of the output belongs to line N of the file.
    content = read_text(lines).replace("\r\n", "\n").replace("\r", "\n")
    if not content:
        raise typer.BadParameter(f"{'stdin' if lines == options.DASH else lines} is empty.", param_hint="--lines")
    return content.removesuffix("\n").split("\n")
