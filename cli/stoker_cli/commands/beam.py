"""`stoker beam`."""

from typing import Annotated

import typer

from stoker_cli import options
from stoker_cli.app import App
from stoker_cli.commands.generate import MaxNewTokens, Prompt, Raw, System, prompt_input

app = App()


@app.command(rich_help_panel="Submit")
def beam(
    prompt: Prompt,
    num_beams: Annotated[int, typer.Option("--num-beams", "--beams", "-b", help="The search's width.")] = 4,
    num_return_sequences: Annotated[
        int | None, typer.Option("--num-return-sequences", "-n", help="How many to print. The default is all.")
    ] = None,
    num_beam_groups: Annotated[int | None, typer.Option(help="Split the beams into groups that differ.")] = None,
    diversity_penalty: Annotated[float | None, typer.Option(help="How much groups avoid each other.")] = None,
    length_penalty: Annotated[float | None, typer.Option(help="Higher favours longer outputs.")] = None,
    words: Annotated[bool, typer.Option("--words", help="Suggest the text's next word.")] = False,
    heal: Annotated[bool, typer.Option("--heal", help="The text may end inside a word.")] = False,
    raw: Raw = False,
    system: System = None,
    max_new_tokens: MaxNewTokens = None,
    stop: Annotated[list[str] | None, typer.Option(help="End a beam at this string. Repeatable.")] = None,
    *,
    flags: options.KindSubmission,
) -> None:
    """Search for the likeliest texts, and show the beams as they change. Ctrl-C cancels the job."""
    input = prompt_input(flags, prompt, raw=raw or ((words or heal) and not system), system=system)
    if words:
        input |= {"end_on_whitespace": True, "distinct": True, "length_penalty": 0.0}
    input |= flags.input(
        num_beams=num_beams,
        num_return_sequences=num_return_sequences,
        num_beam_groups=num_beam_groups,
        diversity_penalty=diversity_penalty,
        length_penalty=length_penalty,
        max_new_tokens=max_new_tokens,
        stop=stop or None,
        heal=heal or None,
    )
    input.setdefault("num_return_sequences", input["num_beams"])
    job = flags.submit("beam", input, flags.model)
    flags.deliver(job)
