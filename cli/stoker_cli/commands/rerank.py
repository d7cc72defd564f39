"""`stoker rerank`."""

from typing import Annotated

import typer

from stoker_cli import options
from stoker_cli.app import App
from stoker_cli.commands.embed import Lines, Truncate, texts_from

app = App()


@app.command(rich_help_panel="Submit")
def rerank(
    query: Annotated[str, typer.Argument(help="What the documents should answer.")],
    documents: Annotated[list[str] | None, typer.Argument(help="The texts to rank.", show_default=False)] = None,
    lines: Lines = None,
    top_n: Annotated[int | None, typer.Option("--top-n", "-n", help="Print only this many.")] = None,
    truncate: Truncate = False,
    *,
    flags: options.KindSubmission,
) -> None:
    """Rank documents for a query, and print each one's score, index and text, best first."""
    input = flags.input(query=query, documents=texts_from(documents, lines), top_n=top_n, truncate=truncate)
    flags.deliver(flags.submit("rerank", input, flags.model))
