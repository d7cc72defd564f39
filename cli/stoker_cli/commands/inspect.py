"""`stoker inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from stoker_cli import options
from stoker_cli.app import App
from stoker_cli.commands.generate import Prompt, System, prompt_input
from stoker_schemas.inspect import InspectResult

app = App()


@app.command(rich_help_panel="Submit")
def inspect(
    prompt: Prompt,
    chat: Annotated[bool, typer.Option("--chat", help="Put the text in the chat template, as a user's turn.")] = False,
    system: System = None,
    lens: Annotated[int | None, typer.Option(help="Show this many of each layer's guesses at the next token.")] = None,
    attention: Annotated[bool, typer.Option("--attention", help="Save each layer's and head's attention.")] = False,
    hidden_states: Annotated[bool, typer.Option("--hidden-states", help="Save each layer's output.")] = False,
    logits: Annotated[bool, typer.Option("--logits", help="Save the scores of the whole vocabulary.")] = False,
    layer: Annotated[list[int] | None, typer.Option(help="Only this layer, from 0. Repeatable.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", dir_okay=False, help="The safetensors file to save those in.")
    ] = None,
    *,
    flags: options.KindSubmission,
) -> None:
    """Print how likely a model finds each token of a text, and look into its layers."""
    input = prompt_input(flags, prompt, raw=not (chat or system), system=system) | flags.input(
        lens=lens,
        attention=attention or None,
        hidden_states=hidden_states or None,
        logits=logits or None,
        layers=layer or None,
    )
    if output and (flags.detach or not any(map(input.get, ("attention", "hidden_states", "logits")))):
        raise typer.BadParameter(
            "Needs --attention, --hidden-states or --logits, and no --detach.", param_hint="--output"
        )
    output = output and options.writable(output, options.DASH)
    job = flags.deliver(flags.submit("inspect", input, flags.model))
    if output and isinstance(job.result, InspectResult) and job.result.tensors:
        flags.client.save(job.result.tensors.file_id, output)
